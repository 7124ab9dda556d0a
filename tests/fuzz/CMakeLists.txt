# Each NAME_fuzz.c is a libFuzzer program. To keep the build short, only the parsers and what they
# call are compiled, and the linker drops the functions that would need the rest of the server.
add_compile_options(-fsanitize=fuzzer-no-link -fprofile-instr-generate -fcoverage-mapping
                    -gline-tables-only -ffunction-sections -fdata-sections)
add_compile_definitions(THAL_EXACT_ARENAS)
add_link_options(-fsanitize=fuzzer -fprofile-instr-generate
                 LINKER:--gc-sections,-z,start-stop-gc,--as-needed)

include(${PROJECT_SOURCE_DIR}/cmake/Schema.cmake)

set(patterns
    base/*.c base/*.cc os/*.c os/linux/*.c memory/*.c json/*.c json/*.cc device/gpu.c
    proto/*.c request/*.c config/*.c net/compress.c net/http1/parser.c net/tls/*.c
    model/discovery/detect.c model/discovery/file_kind.c model/discovery/traits.c
    model/discovery/trees.c
    observe/trace/traceparent.c service/models.c repository/storage/s3/address.c
    repository/storage/s3/listing.c repository/storage/s3/xml.c
    api/grpc/contents.c api/grpc/decode.c api/grpc/encode.c api/grpc/framing.c api/http/routes.c
    api/kserve/decode*.c api/kserve/encode.c api/kserve/generate_codec.c api/kserve/tensor_json_*.c
    tools/client/connection.c tools/client/decode.c tools/client/elements.c tools/client/encode.c
    tools/client/http?.c tools/client/transport.c tools/infer/npy.c
    ../backends/python/channel.c ../backends/python/marshal.c ../backends/python/memory.c
    ../backends/python/wire.c ../backends/common/protobuf.c ../backends/tensorflow/*.c)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/src/)
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX "/os/(child|program|pool|timer|watch)\\.c$")

add_library(fuzzed STATIC ${sources} ${THALASSA_SCHEMA_SOURCE} fuzz.c round_trip.c)
target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                           ${PROJECT_SOURCE_DIR}/backends)
target_include_directories(fuzzed SYSTEM PUBLIC ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIRS})
target_compile_definitions(fuzzed PRIVATE THAL_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuzzed PUBLIC PkgConfig::LIBS Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB programs CONFIGURE_DEPENDS *_fuzz.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzzed)
endforeach()
