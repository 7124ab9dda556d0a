find_path(BENCH_ONNXRUNTIME_INCLUDE onnxruntime_c_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(BENCH_ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(bare_onnx programs/bare_onnx.c)
target_include_directories(bare_onnx SYSTEM PRIVATE ${BENCH_ONNXRUNTIME_INCLUDE})
target_link_libraries(bare_onnx PRIVATE ${BENCH_ONNXRUNTIME_LIBRARY})
set_target_properties(bare_onnx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

pkg_check_modules(BENCH_NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
add_executable(grpc_load programs/grpc_load.c)
target_link_libraries(grpc_load PRIVATE PkgConfig::BENCH_NGHTTP2)
set_target_properties(grpc_load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

pkg_check_modules(BENCH_SIMDJSON REQUIRED IMPORTED_TARGET simdjson)
add_executable(bare_json programs/bare_json.cc)
target_link_libraries(bare_json PRIVATE PkgConfig::BENCH_SIMDJSON)
set_target_properties(bare_json PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
