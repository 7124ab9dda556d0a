/* All that a backend sees of Thalassa. backends/identity is the sample to start from.
 *
 * A backend is a shared library, BACKEND_DIRECTORY/NAME/libthalassa_NAME.so, that exports
 * thal_backend_entry. It links against nothing of the server: it is handed a table of functions.
 *
 * A model lives through these calls, which may block:
 *     load -> describe -> create_instance (each) -> batches -> destroy_instance (each) -> unload
 * Models and instances are created and called concurrently; one instance has one batch at a time.
 *
 * There are two ways to run a batch, and a backend provides one of them:
 *   run      Tensors in, tensors out. The server joins the requests and splits the result.
 *   execute  Requests in. The backend answers each one, whenever and as often as it likes.
 *
 * Both tables only grow at the end, so a built plug-in keeps working with later servers. */
#ifndef THALASSA_BACKEND_H
#define THALASSA_BACKEND_H

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define THAL_BACKEND_VERSION 1

typedef struct thal_model thal_model;       /* One version of a model. */
typedef struct thal_instance thal_instance; /* One executor of a model. */
typedef struct thal_batch thal_batch;
typedef struct thal_request thal_request;
typedef struct thal_response thal_response;
typedef struct thal_metric thal_metric;
typedef struct thal_timer thal_timer;
typedef struct thal_watch thal_watch;

typedef enum thal_instance_kind {
    THAL_KIND_GPU = 1,
    THAL_KIND_CPU,
    THAL_KIND_MODEL, /* The model places itself, on as many devices as it likes. */
} thal_instance_kind;

/* Valid from `create_instance` until `destroy_instance` returns. */
typedef struct thal_instance_info {
    const char *name; /* Repeats on each GPU of an instance group. */
    thal_instance_kind kind;
    int32_t device;   /* CUDA's number of the GPU; 0 for the other kinds. */
    const char *path; /* The model file for this device, which cc_model_filenames can choose. */
    bool passive;     /* It gets no requests. */
} thal_instance_info;

/* Valid from `load` until `unload` returns. */
typedef struct thal_model_info {
    const char *name;
    int64_t version;
    const char *directory;
    const char *version_directory;
    const char *path;   /* The first instance's model file or folder. It may not exist. */
    uint32_t cpu_count; /* The cores that the cgroup and the affinity mask leave to the server. */
    bool auto_complete; /* Whether the backend may amend the config. */
    bool decoupled;     /* Final only from `create_instance` on. */
    const char *script; /* For the Python backend: NULL, or a hosted backend's Python file. */
    /* For the Python backend: NULL, or the folder that holds copies of the model's files, each
     * under its absolute path. Other backends are given a copy as `version_directory` and `path`.
     */
    const char *snapshot;
} thal_model_info;

typedef enum thal_health {
    THAL_HEALTH_UP,
    THAL_HEALTH_RECOVERING, /* It gets no batches; requests wait for it. */
    THAL_HEALTH_DOWN,       /* With every instance down, requests fail and readiness drops. */
} thal_health;

/* A backend's own state for one sequence, zeroed at its start. When the sequence ends, the server
 * calls `release`: on any thread, and before the model unloads. `release` must not block. */
typedef struct thal_sequence_state {
    void *context;
    void (*release)(void *context);
} thal_sequence_state;

/* The joined inputs of a batch, aligned for their types, and the outputs that are needed. */
typedef struct thal_run {
    const thal_tensor *inputs;
    size_t input_count;
    const char *const *output_names;
    size_t output_count;
    /* NULL unless the model `keeps_state` and the request is part of a sequence. */
    thal_sequence_state *sequence_state;
    /* EXECUTION_TIME_LIMIT_SECONDS, or 0, for a framework that takes a timeout but has no way to
     * `interrupt`. */
    uint64_t time_limit_ns;
    bool is_on_event_loop; /* See `allow_event_loop`. */
} thal_run;

typedef void thal_callback(void *context);

/* Receives each response to a request, and owns it. Called on any thread, never concurrently for
 * one request, and must not block. The last call has `final` set; only its response can be NULL. */
typedef void thal_response_callback(void *context, thal_response *response, bool final);

/* The server's side. Every function may be called from any thread, and returns promptly unless
 * it says otherwise. Arguments are borrowed unless it says otherwise. */
typedef struct thal_host {
    size_t size; /* Of the server's table: check it before using a function added later. */

    /* Errors and the log. */
    thal_status (*fail)(thal_code code, const char *format, ...) THAL_PRINTF(2, 3);
    thal_code (*status_code)(thal_status status);
    const char *(*status_message)(thal_status status);
    void (*status_free)(thal_status status);
    void (*log)(thal_log_level level, const char *format, ...) THAL_PRINTF(2, 3);

    /* Tensor memory. Both constructors give one reference, or NULL when memory is short.
     * A wrapped buffer calls `release` when its last reference goes, which can be after the model
     * has unloaded; if wrapping fails, it is called at once. */
    thal_buffer *(*buffer_create)(size_t size, void **out_data);
    thal_buffer *(*buffer_wrap)(thal_callback *release, void *context);
    void (*buffer_retain)(thal_buffer *buffer);
    void (*buffer_release)(thal_buffer *buffer);

    /* Configuration. Returned strings live as long as the model, and are NULL when not set.
     * Only `model_info` may be called outside `load`, `describe` and `create_instance`. */
    const thal_model_info *(*model_info)(const thal_model *model);
    /* An entry of the config's `parameters`. The server warns of entries that are never read. */
    const char *(*model_parameter)(thal_model *model, const char *key);
    /* Any scalar as text, by a path such as "optimization.graph.level" or "input.0.name".
     * A map's keys are at "metric_tags.#0" and so on. */
    const char *(*model_setting)(thal_model *model, const char *path);
    /* The whole config as the HTTP API prints it. Counts as asking for every parameter. */
    const char *(*model_config_json)(thal_model *model);
    /* --backend-config for this model's backend, or else the one given for all backends. */
    const char *(*backend_setting)(thal_model *model, const char *key);
    /* During `load`: replaces those top-level config fields that the JSON object holds. */
    thal_status (*model_amend_config)(thal_model *model, const char *json);
    /* dlopens a framework's library: the backend setting "library", else the wheel in the user's
     * Python if the server knows the framework, else `file_name` in the server's prefix, else on
     * the system's path. It stays loaded. Blocks. */
    thal_status (*open_runtime)(thal_model *model, const char *file_name, void **out_library);

    /* For `run`: gives one output. The name and shape are copied and the buffer is retained. */
    thal_status (*batch_output)(thal_batch *batch, const thal_tensor *tensor);

    /* For `execute`: frees the instance for its next batch. Its requests may still be open.
     * That next batch can arrive on this thread before the call returns, so hold no lock. */
    void (*batch_finish)(thal_batch *batch);
    /* Input shapes are as the model wants them, after `reshape`. */
    const thal_request_body *(*request_body)(const thal_request *request);
    /* Copies `body`, retains its buffers and takes its error. `final` hands the request back, and
     * must be given exactly once; only then may `body` be NULL. A model that is not decoupled
     * gives one body. Never call it concurrently for one request. The receiver runs on this
     * thread, so hold no lock that it may need. */
    void (*respond)(thal_request *request, const thal_response_body *body, bool final);
    bool (*is_cancelled)(const thal_request *request);
    /* True while too much of this request's output is unread. Stop producing until it clears. If
     * that keeps other requests waiting, the server clears it, or else cancels the request. */
    bool (*is_congested)(const thal_request *request);
    /* Calls back when the request is cancelled or its congestion clears, until its final response
     * or a NULL callback; and before it returns, if the request is cancelled already. The callback
     * must not block, nor call anything on a request or response but `is_cancelled` and
     * `is_congested`. */
    void (*request_watch)(thal_request *request, thal_callback *callback, void *context);
    /* `reason` is shown to clients while the instance is down. Hold no lock. */
    void (*instance_health)(thal_instance *instance, thal_health health, const char *reason);

    /* Calls a model as a client would. `body` is copied and its buffers retained. Cancelling
     * `parent` (optional) cancels the call. On failure no callback runs; on success one may run
     * before this returns, and *out_request (optional) is a reference for `request_release`. */
    thal_status (*infer)(const struct thal_host *host, const thal_request_body *body,
                         thal_request *parent, thal_response_callback *callback, void *context,
                         thal_request **out_request);
    void (*cancel)(thal_request *request);
    void (*request_retain)(thal_request *request);
    void (*request_release)(thal_request *request);
    const thal_response_body *(*response_body)(const thal_response *response);
    void (*response_destroy)(thal_response *response);

    /* Model control, under the rules of the repository API. These block. */
    bool (*model_is_ready)(const struct thal_host *host, const char *name, int64_t version);
    thal_status (*model_load)(const struct thal_host *host, const char *name,
                              const char *config_json, const thal_tensor *files, size_t file_count);
    thal_status (*model_unload)(const struct thal_host *host, const char *name, bool dependents);

    /* Series on the metrics port. `metric_add` increments, or observes for a histogram. */
    thal_status (*metric_create)(const struct thal_host *host, const thal_metric_spec *spec,
                                 thal_metric **out_metric);
    thal_status (*metric_add)(thal_metric *metric, double value);
    thal_status (*metric_set)(thal_metric *metric, double value);
    double (*metric_value)(const thal_metric *metric);
    void (*metric_destroy)(thal_metric *metric);

    /* One-shot timers, and watches on non-blocking descriptors. Callbacks run on threads that all
     * models share and must not block. Destroying waits for a callback running on another thread.
     * Constructors return NULL when resources are short. */
    thal_timer *(*timer_create)(const struct thal_host *host, thal_callback *callback,
                                void *context);
    void (*timer_start)(thal_timer *timer, uint64_t delay_ns);
    void (*timer_stop)(thal_timer *timer);
    void (*timer_destroy)(thal_timer *timer);
    /* Calls back for as long as `fd` is readable or closed, or writable if that was asked for. */
    thal_watch *(*watch_create)(const struct thal_host *host, int fd, thal_callback *callback,
                                void *context);
    void (*watch_writable)(thal_watch *watch, bool wanted);
    void (*watch_destroy)(thal_watch *watch);

    /* For a backend's own threads: between these two calls, the thread wake-ups that responses and
     * finished batches cause are merged into one. Do not block in between, and hold no lock at the
     * end. */
    void (*turn_begin)(void);
    void (*turn_end)(void);

    /* From `load` on: where an instance will run, or NULL past the last. There is always a first,
     * and `load` can put the weights straight on its device. Lives as long as the model. */
    const thal_instance_info *(*model_instance)(const thal_model *model, size_t index);
    /* During `load`, for a backend that learns only then what `check_gpu` would have said. Takes
     * `reason` and places the instances anew. If it fails, `load` must return that status. */
    thal_status (*model_decline_gpu)(thal_model *model, thal_status reason);
    /* For `execute`, before the final response: when the model began and ended its work on the
     * request, on CLOCK_MONOTONIC. Statistics count the time before as compute_input, and the time
     * after as compute_output. Two zeros say that the model never got it, so a retry is safe. */
    void (*request_times)(thal_request *request, uint64_t start_ns, uint64_t end_ns);
    /* Allows prefetching, for a model so quick that handing it a request costs more than running
     * it. Where clients cannot notice, up to `count` requests that would each run alone then come
     * in one batch, for which `batch_is_series` is true. Run them one by one, in order, and skip
     * those that are cancelled. */
    void (*instance_run_ahead)(thal_instance *instance, uint32_t count);
    bool (*batch_is_series)(const thal_batch *batch);
    /* The keys of every --backend-config, for `backend_setting`; NULL past the last. */
    const char *(*backend_setting_key)(const thal_model *model, size_t index);
    /* For `execute` under iterative_sequence, before the final response: asks to get the request
     * again in a later batch. That response then ends only this iteration, unless it is an
     * error. */
    void (*request_reschedule)(thal_request *request);
    /* During `load`: copies a library that the config names, so that overwriting the original
     * cannot harm the server, and gives the copy's path. That lives as long as the model.
     * Blocks. */
    thal_status (*model_keep_library)(thal_model *model, const char *path, const char **out_path);
    /* Records that this model's answers depend on the named model, so that its cached responses are
     * dropped when that one changes. Call it before an `infer` that has no `parent`, and before
     * asking about another model. */
    void (*model_depends_on)(thal_model *model, const char *name);
    /* If this thread is one of the server's event loops, as it can be in a nonblocking `execute`,
     * the watch's callback runs on it from now on. An answer then reaches its client with no
     * change of thread, so keep the callback short. */
    void (*watch_move_here)(thal_watch *watch);
    /* Whether `respond` may take long for one of its requests, even with small outputs, because of
     * shared memory or classification. Do not answer such a batch from a watch's callback. */
    bool (*batch_is_slow_to_answer)(const thal_batch *batch);
} thal_host;

enum {
    /* `run` has no side effects, so a failed batch is run again a request at a time, and one
     * request's bad values cannot fail its neighbours. */
    THAL_BACKEND_REPEATABLE = 1,
    /* `execute` never blocks, so small batches are handed to it with no change of thread. */
    THAL_BACKEND_NONBLOCKING = 2,
};

/* The backend's side. `model_state` and `instance_state` are whatever it made of them. */
typedef struct thal_backend {
    uint32_t version; /* THAL_BACKEND_VERSION */
    size_t size;      /* sizeof(thal_backend) */
    uint32_t flags;

    /* The config is still as the user wrote it. On failure nothing else is called. */
    thal_status (*load)(const thal_host *host, thal_model *model, void **out_model_state);
    void (*unload)(void *model_state);

    /* Optional. The server completes the config from the signature, and checks it against it.
     * The signature must live as long as the model. */
    const thal_signature *(*describe)(void *model_state);

    /* Optional: without them an instance's state is the model's. The config is complete.
     * `destroy_instance` must finish the batch and every request that the instance still holds. */
    thal_status (*create_instance)(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state);
    void (*destroy_instance)(void *instance_state);

    /* Gives outputs through `batch_output`. An error fails every request of the batch. */
    thal_status (*run)(void *instance_state, thal_batch *batch, const thal_run *run);

    /* Takes the requests; the array itself lasts until `batch_finish`. */
    void (*execute)(void *instance_state, thal_batch *batch, thal_request *const *requests,
                    size_t count);

    /* Optional, asked when a client checks readiness, also during a batch. May block, but an answer
     * that takes more than 5 seconds counts as false. */
    bool (*is_ready)(void *instance_state);

    /* Optional, asked before `load`. True leaves the model to the model.py in the backend's folder,
     * which is also what happens when the plug-in itself cannot be opened. */
    bool (*declines)(const thal_host *host, thal_model *model);

    /* Optional, asked before `load` if a GPU is there for the model. Without it, or if it fails,
     * KIND_AUTO means the CPU and KIND_GPU is refused. The message follows the word "because", and
     * gives cause and fix; it is logged as a warning unless the code is THAL_UNSUPPORTED. */
    thal_status (*check_gpu)(const thal_host *host, thal_model *model);

    /* Optional, for when THAL_BACKEND_REPEATABLE is true of some models only. Must not block. */
    bool (*is_repeatable)(void *model_state);

    /* Optional: the bytes of memory that a new instance holds, for --model-memory-budget. A model
     * counts as the sum of these or the size of its files, whichever is more. */
    uint64_t (*memory_used)(void *instance_state);

    /* Optional, asked just after `describe`: NULL, or the reason why the model file's first
     * dimension is not a batch of independent rows. The server then batches requests only if the
     * config asks for it. The text follows the word "because", and lives as long as the model. */
    const char *(*batching_obstacle)(void *model_state);

    /* Optional, for `run` under sequence_batching: whether the framework keeps one state for the
     * whole batch rather than one for each row. Each request then runs alone, with its
     * `sequence_state`. */
    bool (*keeps_state)(void *model_state);

    /* Optional, for when `is_ready` has something to check for some models only. Asked once, of the
     * first instance. */
    bool (*has_readiness_check)(void *instance_state);

    /* Optional, for `run`: makes the instance's run fail soon, because all of its clients have gone
     * or its time is up. Called on another thread, ten times a second until `run` returns, and must
     * not block. A call can come just before `run` begins or just after it ends, so `run` should
     * first clear what an earlier call has left. */
    void (*interrupt)(void *instance_state);

    /* Optional, for `run`: frees the memory that the instance keeps only to make later runs faster.
     * Called when the model has been idle for some seconds; none of its instances runs meanwhile.
     */
    void (*trim)(void *instance_state);

    /* Optional, for `run`. Asked once, between runs, of a CPU instance whose inputs have fixed
     * sizes and whose runs have taken microseconds; it may block. True lets the server call `run`
     * on an event loop, and promises two things: the shapes of the inputs bound the work, whatever
     * their values; and with `is_on_event_loop` set, `run` waits for no other thread, device or
     * file. */
    bool (*allow_event_loop)(void *instance_state);
} thal_backend;

/* The one symbol that a backend exports. The table must stay valid; a plug-in is never unloaded. */
__attribute__((visibility("default"))) const thal_backend *thal_backend_entry(void);

#ifdef __cplusplus
}
#endif

#endif
