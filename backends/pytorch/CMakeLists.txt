thalassa_hosted_backend(pytorch)

# Without libtorch every PyTorch model runs in the Python worker. `make pytorch` sets this.
set(THALASSA_LIBTORCH "" CACHE PATH "A folder that holds libtorch's lib and include")
find_library(LIBTORCH_LIBRARY torch_cpu HINTS ${THALASSA_LIBTORCH}/lib NO_CACHE)
if(NOT LIBTORCH_LIBRARY)
  return()
endif()
get_filename_component(libraries ${LIBTORCH_LIBRARY} DIRECTORY)
find_path(LIBTORCH_INCLUDE torch/script.h HINTS ${libraries}/../include NO_CACHE)
if(NOT LIBTORCH_INCLUDE)
  return()
endif()
file(SIZE ${LIBTORCH_LIBRARY} library_size)

# It works with this one libtorch only, so `make dist` and `make install` leave its component out.
thalassa_backend(pytorch backend.c files.c library.c names.c options.c ../common/division.c
                 COMPONENT libtorch)
target_link_libraries(thalassa_pytorch PRIVATE thalassa_helpers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(thalassa_pytorch PRIVATE THAL_LIBTORCH_PATH="${LIBTORCH_LIBRARY}"
                           THAL_LIBTORCH_SIZE=${library_size})

add_library(thalassa_pytorch_bridge MODULE bridge.cc)
add_dependencies(thalassa_pytorch thalassa_pytorch_bridge)
target_include_directories(thalassa_pytorch_bridge PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(thalassa_pytorch_bridge SYSTEM PRIVATE ${LIBTORCH_INCLUDE})
target_link_libraries(thalassa_pytorch_bridge PRIVATE ${LIBTORCH_LIBRARY} ${libraries}/libc10.so)
# These shorten a slow compilation, and NDEBUG matches libtorch's own build.
target_compile_definitions(thalassa_pytorch_bridge PRIVATE AT_PER_OPERATOR_HEADERS NDEBUG)
target_compile_options(thalassa_pytorch_bridge PRIVATE -O1 -g1)
get_target_property(folder thalassa_pytorch LIBRARY_OUTPUT_DIRECTORY)
set_target_properties(thalassa_pytorch_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
thalassa_run_path(thalassa_pytorch_bridge ${libraries})
install(TARGETS thalassa_pytorch_bridge DESTINATION ${THALASSA_BACKENDS}/pytorch COMPONENT libtorch)
