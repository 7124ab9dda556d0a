# Nothing of TensorFlow's is needed to build: api.h declares what is called.
thalassa_backend(tensorflow backend.c effects.c graph.c graph_signature.c init_ops.c library.c
                 operations.c options.c saved_model.c session.c source.c values.c
                 ../common/protobuf.c)
target_link_libraries(thalassa_tensorflow PRIVATE thalassa_helpers)
