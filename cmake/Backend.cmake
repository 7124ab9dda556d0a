# thalassa_backend(NAME SOURCES... [DIRECTORY dir]) builds dir/NAME/libthalassa_NAME.so.
# The default directory is where the server looks: ../lib/thalassa/backends from its binary.
function(thalassa_backend name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DIRECTORY "")
  if(NOT arg_DIRECTORY)
    set(arg_DIRECTORY ${PROJECT_BINARY_DIR}/lib/thalassa/backends)
  endif()
  add_library(thalassa_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(thalassa_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(thalassa_${name} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY}/${name})
endfunction()
