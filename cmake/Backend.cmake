set(THALASSA_BACKENDS lib/thalassa/backends)

# thalassa_run_path(TARGET PATH) is for whatever is installed. CMake would otherwise make room for
# PATH with empty entries, and the loader takes those for the current directory.
function(thalassa_run_path target path)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${path} BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# thalassa_backend(NAME SOURCES... [DIRECTORY dir]) builds dir/NAME/libthalassa_NAME.so. The default
# directory is where the server looks, and only a backend that is built there is installed.
function(thalassa_backend name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DIRECTORY "")
  add_library(thalassa_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
  if(NOT arg_DIRECTORY)
    set(arg_DIRECTORY ${PROJECT_BINARY_DIR}/${THALASSA_BACKENDS})
    thalassa_run_path(thalassa_${name} $ORIGIN/../../lib)
    install(TARGETS thalassa_${name} DESTINATION ${THALASSA_BACKENDS}/${name})
  endif()
  target_include_directories(thalassa_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/backends ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(thalassa_${name} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY}/${name})
endfunction()

# thalassa_data(FOLDER PATHS...) puts source files and folders into FOLDER below the prefix: as
# links in the build tree, so that an edit needs no build, and as copies in an install.
function(thalassa_data folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  foreach(path ${ARGN})
    get_filename_component(name ${path} NAME)
    file(CREATE_LINK ${path} ${PROJECT_BINARY_DIR}/${folder}/${name} SYMBOLIC)
    if(IS_DIRECTORY ${path})
      install(DIRECTORY ${path} DESTINATION ${folder} PATTERN __pycache__ EXCLUDE)
    else()
      install(FILES ${path} DESTINATION ${folder})
    endif()
  endforeach()
endfunction()

# thalassa_hosted_backend(NAME) puts this folder's Python files, model.py among them, where the
# server looks for backend NAME.
function(thalassa_hosted_backend name)
  file(GLOB scripts CONFIGURE_DEPENDS *.py)
  thalassa_data(${THALASSA_BACKENDS}/${name} ${scripts})
endfunction()
