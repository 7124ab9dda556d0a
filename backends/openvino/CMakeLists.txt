# OpenVINO is opened at run time; api.h declares what is called.
thalassa_backend(openvino backend.c library.c options.c ranges.c run.c signature.c state.c)
target_link_libraries(thalassa_openvino PRIVATE ${CMAKE_DL_LIBS})
