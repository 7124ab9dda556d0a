# Compiles src/proto/*.proto into one descriptor set and embeds it as thal_schema_bytes. The
# server builds its message layouts from that at start-up, and gRPC reflection serves it.
if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  file(WRITE ${OUTPUT} "#include <stddef.h>\n"
       "const unsigned char thal_schema_bytes[] = {${bytes}};\n"
       "const size_t thal_schema_size = sizeof thal_schema_bytes;\n")
  return()
endif()

find_program(PROTOC protoc REQUIRED)
file(GLOB_RECURSE protos CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/proto/*.proto)
set(descriptors ${PROJECT_BINARY_DIR}/schema.binpb)
set(THALASSA_SCHEMA_SOURCE ${PROJECT_BINARY_DIR}/schema.c)
add_custom_command(OUTPUT ${THALASSA_SCHEMA_SOURCE} ${descriptors}
  COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR}/src/proto --include_imports -o ${descriptors} ${protos}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${descriptors} -DOUTPUT=${THALASSA_SCHEMA_SOURCE}
          -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${protos} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Compiling the protobuf schema")
