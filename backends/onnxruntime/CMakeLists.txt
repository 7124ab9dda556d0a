# Only the header is needed to build; the library is opened at run time.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_c_api.h
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE)
  message(WARNING "onnxruntime_c_api.h was not found, so the ONNX backend is left out")
  return()
endif()

thalassa_backend(onnxruntime arena.c backend.c batch_names.c bounded.c event_loop.c file.c library.c
                 options.c preload.c providers.c signature.c values.c zipmap.c
                 ../common/division.c ../common/protobuf.c)
target_include_directories(thalassa_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(thalassa_onnxruntime PRIVATE thalassa_helpers)
