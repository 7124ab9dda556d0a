# thalassa_backend(NAME SOURCES... [DIRECTORY dir]) builds dir/NAME/libthalassa_NAME.so.
# The default directory is where the server looks: ../lib/thalassa/backends from its binary.
function(thalassa_backend name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DIRECTORY "")
  if(NOT arg_DIRECTORY)
    set(arg_DIRECTORY ${PROJECT_BINARY_DIR}/lib/thalassa/backends)
  endif()
  add_library(thalassa_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(thalassa_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/backends)
  set_target_properties(thalassa_${name} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY}/${name})
endfunction()

# thalassa_hosted_backend(NAME) puts this folder's Python files, model.py among them, where the
# server looks for backend NAME.
function(thalassa_hosted_backend name)
  set(folder ${PROJECT_BINARY_DIR}/lib/thalassa/backends/${name})
  file(MAKE_DIRECTORY ${folder})
  file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
  foreach(script ${scripts})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${folder}/${script} SYMBOLIC)
  endforeach()
endfunction()
