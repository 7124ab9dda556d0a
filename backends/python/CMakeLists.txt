file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
thalassa_backend(python ${sources})
target_link_libraries(thalassa_python PRIVATE thalassa_helpers Threads::Threads ${CMAKE_DL_LIBS})

# The worker's Python files lie beside the plug-in.
set(files start_optimize.py start_worker.py thalassa triton_python_backend_utils)
list(TRANSFORM files PREPEND ${PROJECT_SOURCE_DIR}/python/)
thalassa_data(${THALASSA_BACKENDS}/python ${files})
