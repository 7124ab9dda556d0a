/* A model in ONNX Runtime. Run is thread-safe, so a model's instances on one device share one
 * session, and with it one copy of the weights. */
#ifndef THAL_ONNX_SESSION_H
#define THAL_ONNX_SESSION_H

#include "base/text.h"
#include "base/try.h"
#include "common/division.h"

#include <thalassa/backend.h>

#include <onnxruntime_c_api.h>
#include <pthread.h>

/* For runs on an event loop; see event_loop.c. */
typedef struct onnx_loop_session {
    pthread_mutex_t lock;
    OrtSession *session;        /* It may be the model's only one. */
    OrtSessionOptions *options; /* These two are set while it is still to be made. */
    thal_text model;
} onnx_loop_session;

typedef struct onnx_session {
    const thal_host *host;
    thal_model *model;
    const thal_instance_info *place; /* The first instance on its device. */
    struct onnx_session *next;       /* The model's session on another device. */
    const OrtApi *api;
    bool has_shape_query; /* Whether the library has TensorTypeAndShape_HasShape. */
    OrtEnv *environment;
    OrtAllocator *allocator;
    OrtMemoryInfo *host_memory;
    OrtSession *session;
    const char *shrunk_arenas; /* The devices whose arenas shrink after each run, or NULL. */
    bool has_arena;
    thal_tensor_spec *specs; /* The inputs, then the outputs. */
    thal_signature signature;
    thal_text batching_obstacle; /* A C string, or empty. */
    bool has_custom_operators;
    int thread_count;      /* That a run may use. */
    bool asks_for_threads; /* The config does, for this model. */
    onnx_loop_session loop;
} onnx_session;

/* Each has run options of its own, so that interrupting it leaves the session's other runs alone.
 */
typedef struct onnx_instance {
    onnx_session *session;
    OrtRunOptions *run_options;
} onnx_instance;

#define ONNX_SHRINK_KEY "memory.enable_memory_arena_shrinkage"

/* Calls a function of ONNX Runtime's and gives its result as a thal_status. */
#define ONNX_CALL(self, function, ...) onnx_check(self, (self)->api->function(__VA_ARGS__))

/* library.c. Opening sets `api`, `environment` and `thread_count`, which the process shares. */
thal_status onnx_open_library(onnx_session *self);
thal_status onnx_check(const onnx_session *self, OrtStatus *status);
thal_status onnx_fail_memory(const onnx_session *self);

/* options.c */
thal_status onnx_configure(onnx_session *self, OrtSessionOptions *options);
/* The same, but with no thread pool, arena or accelerator. */
thal_status onnx_configure_unthreaded(onnx_session *self, OrtSessionOptions *options);

/* event_loop.c. Opening sets `loop.session` if it returns true. It may block, and is thread-safe.
 */
bool onnx_open_event_loop(onnx_session *self);
void onnx_close_event_loop(onnx_session *self);

/* arena.c. Prepare a session once, before it runs. */
thal_status onnx_prepare_arena(const onnx_session *self);
thal_status onnx_shrink_arena(const onnx_session *self);

/* providers.c */
thal_status onnx_append_providers(const onnx_session *self, OrtSessionOptions *options);
/* NULL if no instance of the model is on a GPU. */
const thal_instance_info *onnx_first_gpu(const onnx_session *self);
/* Whether CUDA works, as `check_gpu` in backend.h tells it. Needs only the library and `place`. */
thal_status onnx_check_cuda(const onnx_session *self);

/* preload.c: opens whichever of NVIDIA's libraries pip has installed beside the runtime. */
void onnx_preload_cuda(const onnx_session *self);
void onnx_preload_tensorrt(const onnx_session *self);

/* signature.c */
thal_status onnx_read_signature(onnx_session *self);
void onnx_free_signature(onnx_session *self);
thal_datatype onnx_to_datatype(ONNXTensorElementDataType type);
ONNXTensorElementDataType onnx_from_datatype(thal_datatype datatype);
size_t onnx_element_size(thal_datatype datatype);

/* values.c. The caller releases the values that are set, also on failure. */
thal_status onnx_make_inputs(const onnx_session *self, const thal_run *run, OrtValue **out_values);
/* Takes `value`. */
thal_status onnx_give_output(const onnx_session *self, thal_batch *batch, const thal_run *run,
                             const char *name, OrtValue *value);

#endif
