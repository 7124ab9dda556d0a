# What `cmake --install` copies, besides the backends. The server finds all of it from its own
# place, so the folders' names are fixed. scripts/release adds the libraries that it needs.
thalassa_run_path(thalassa $ORIGIN/../lib/thalassa/lib)
install(TARGETS thalassa DESTINATION bin)
install(FILES ${PROJECT_BINARY_DIR}/bin/tritonserver DESTINATION bin)
install(DIRECTORY include/thalassa DESTINATION include)
install(FILES LICENSE DESTINATION share/thalassa)
thalassa_data(share/thalassa/examples ${PROJECT_SOURCE_DIR}/examples/models
              ${PROJECT_SOURCE_DIR}/examples/numpy_models
              ${PROJECT_SOURCE_DIR}/examples/iris-request.json)

# How a server in the build tree finds its dependencies: THAL_DEPS_LINK in src/os/installed.h.
file(CREATE_LINK ${LIBS_libuv_PREFIX} ${PROJECT_BINARY_DIR}/thalassa-deps SYMBOLIC)
