file(GLOB sources CONFIGURE_DEPENDS *.c)
thalassa_backend(python ${sources})
target_link_libraries(thalassa_python PRIVATE thalassa_helpers Threads::Threads ${CMAKE_DL_LIBS})

# The worker's Python files lie beside the plug-in.
get_target_property(folder thalassa_python LIBRARY_OUTPUT_DIRECTORY)
file(MAKE_DIRECTORY ${folder})
foreach(name start_optimize.py start_worker.py thalassa triton_python_backend_utils)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/${name} ${folder}/${name} SYMBOLIC)
endforeach()
