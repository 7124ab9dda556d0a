#include "request/request.h"

#include "base/checked.h"
#include "base/clock.h"
#include "request/name_map.h"
#include "request/parameter.h"
#include "request/placement.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A small request and its arena are one allocation, small enough for malloc's thread cache.
     * When that is empty, any larger size would make glibc merge its free chunks each time. */
    ALLOCATION_SIZE = 1000,
    FEW_OUTPUTS = 16,
};

thal_request *thal_request_create(void)
{
    _Static_assert(sizeof(thal_request) < ALLOCATION_SIZE, "the arena needs room");
    thal_request *request = malloc(ALLOCATION_SIZE);
    if (!request)
        return NULL;
    *request = (thal_request){
        .body = {.model_name = "", .model_version = THAL_LATEST_VERSION, .id = ""},
        .timing.received_ns = thal_now_ns(),
        .limits.tensor_count = THAL_MAX_TENSORS,
        .references = 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    thal_arena_init(&request->arena, request + 1, ALLOCATION_SIZE - sizeof *request);
    thal_list_init(&request->children);
    return request;
}

static thal_status copy_body(thal_request *request, const thal_request_body *from)
{
    thal_arena *arena = &request->arena;
    thal_request_body *body = &request->body;
    *body = (thal_request_body){
        .model_name = thal_arena_string(arena, from->model_name),
        .model_version = from->model_version,
        .id = thal_arena_string(arena, from->id ? from->id : ""),
        .priority = from->priority,
        .timeout_us = from->timeout_us,
        .sequence_id = from->sequence_id,
        .sequence_name = from->sequence_name ? thal_arena_string(arena, from->sequence_name) : NULL,
        .sequence_flags = from->sequence_flags,
        .call_depth = from->call_depth,
        .refuse_decoupled = from->refuse_decoupled,
        .trace_id = from->trace_id,
    };
    if (!body->model_name || !body->id || !body->sequence_name != !from->sequence_name)
        return thal_fail_memory();

    for (size_t i = 0; i < from->input_count; i++) {
        thal_tensor *input;
        THAL_TRY(thal_request_add_input(request, "", 0, &input));
        THAL_TRY(thal_tensor_share(arena, &from->inputs[i], input));
    }
    for (size_t i = 0; i < from->output_count; i++) {
        const thal_wanted_output *wanted = &from->outputs[i];
        thal_wanted_output *output;
        THAL_TRY(thal_request_add_output(request, wanted->name, strlen(wanted->name), &output));
        output->class_count = wanted->class_count;
        output->tag = wanted->tag;
    }
    for (size_t i = 0; i < from->parameter_count; i++)
        THAL_TRY(thal_parameters_add(arena, &body->parameters, &body->parameter_count,
                                     &from->parameters[i]));
    return THAL_OK;
}

thal_status thal_request_create_from(const thal_request_body *body, thal_request *parent,
                                     thal_request **out_request)
{
    *out_request = NULL;
    thal_request *request = thal_request_create();
    if (!request)
        return thal_fail_memory();
    request->limits.tensor_count =
        UINT16_MAX; /* Limits are for clients' requests, as they are decoded. */
    thal_status status = copy_body(request, body);
    /* A scheduler's copy of an admitted request is not admitted again. */
    if (!status && parent && parent->output_index && body->outputs == parent->body.outputs)
        status = thal_request_index_outputs(request);
    if (status) {
        thal_request_release(request);
        return status;
    }
    if (parent) {
        thal_request_retain(parent);
        request->parent = parent;
        request->body.call_depth = parent->body.call_depth + 1;
        request->deadline_ns = parent->deadline_ns;
        request->may_hang_up = parent->may_hang_up;
        pthread_mutex_lock(&parent->lock);
        thal_list_insert(&parent->children, &request->sibling_link);
        pthread_mutex_unlock(&parent->lock);
    }
    *out_request = request;
    return THAL_OK;
}

void thal_request_retain(thal_request *request)
{
    atomic_fetch_add_explicit(&request->references, 1, memory_order_relaxed);
}

void thal_request_release(thal_request *request)
{
    while (request &&
           atomic_fetch_sub_explicit(&request->references, 1, memory_order_acq_rel) == 1) {
        if (request->on_free)
            request->on_free(request);
        thal_request *parent = request->parent;
        if (parent) {
            pthread_mutex_lock(&parent->lock);
            thal_list_remove(&request->sibling_link);
            pthread_mutex_unlock(&parent->lock);
        }
        thal_tensors_release(request->body.inputs, request->body.input_count);
        thal_request_release_regions(request);
        thal_arena_deinit(&request->arena);
        pthread_mutex_destroy(&request->lock);
        free(request);
        request = parent;
    }
}

static thal_status fail_too_many(const thal_request *request, const char *what)
{
    return thal_fail(THAL_INVALID_ARG,
                     "the request has more than %d %s; send fewer, or raise --max-tensor-count",
                     request->limits.tensor_count, what);
}

static thal_status copy_name(thal_request *request, const char *name, size_t size,
                             const char **out_name)
{
    if (size && memchr(name, '\0', size))
        return thal_fail(THAL_INVALID_ARG, "the tensor name that starts '%s' holds a NUL byte",
                         name);
    *out_name = size ? thal_arena_copy(&request->arena, name, size) : "";
    return *out_name ? THAL_OK : thal_fail_memory();
}

thal_status thal_request_add_input(thal_request *request, const char *name, size_t name_size,
                                   thal_tensor **out_input)
{
    thal_request_body *body = &request->body;
    if (body->input_count == request->limits.tensor_count)
        return fail_too_many(request, "inputs");
    THAL_TRY(copy_name(request, name, name_size, &name));
    thal_tensor *inputs =
        thal_arena_grow(&request->arena, body->inputs, body->input_count, sizeof *inputs);
    if (!inputs)
        return thal_fail_memory();
    body->inputs = inputs;
    body->input_order = NULL;
    *out_input = &inputs[body->input_count++];
    (*out_input)->name = name;
    return THAL_OK;
}

thal_status thal_request_add_output(thal_request *request, const char *name, size_t name_size,
                                    thal_wanted_output **out_output)
{
    thal_request_body *body = &request->body;
    if (body->output_count == request->limits.tensor_count)
        return fail_too_many(request, "requested outputs");
    THAL_TRY(copy_name(request, name, name_size, &name));
    thal_wanted_output *outputs =
        thal_arena_grow(&request->arena, body->outputs, body->output_count, sizeof *outputs);
    if (!outputs)
        return thal_fail_memory();
    body->outputs = outputs;
    *out_output = &outputs[body->output_count++];
    (*out_output)->name = name;
    return THAL_OK;
}

thal_status thal_request_add_parameter(thal_request *request, const thal_parameter *parameter)
{
    thal_request_body *body = &request->body;
    bool taken;
    THAL_TRY(thal_parameter_take_known(&request->arena, parameter, body, &taken));
    if (taken)
        return THAL_OK;
    if (body->parameter_count == request->limits.tensor_count)
        return fail_too_many(request, "parameters");
    return thal_parameters_add(&request->arena, &body->parameters, &body->parameter_count,
                               parameter);
}

void thal_request_respond(thal_request *request, thal_response *response, bool final)
{
    if (final) {
        if (request->watcher)
            thal_request_watch(request, NULL, NULL);
        /* Before the answer leaves, so that a client's next request finds the budget free. */
        thal_tensors_release(request->body.inputs, request->body.input_count);
    }
    if (request->deliver)
        request->deliver(request, response, final);
    else
        request->on_response(request->context, response, final);
    if (final)
        thal_request_release(request);
}

/* Covers the first `count` outputs. Adding more may move them, but leaves `outputs` in the arena.
 */
typedef struct thal_output_index {
    thal_name_map map;
    const thal_wanted_output *outputs;
    size_t count;
} output_index;

thal_status thal_request_index_outputs(thal_request *request)
{
    const thal_request_body *body = &request->body;
    if (body->output_count <= FEW_OUTPUTS)
        return THAL_OK;
    output_index *index = THAL_ARENA_NEW(&request->arena, output_index, 1);
    if (!index)
        return thal_fail_memory();
    *index = (output_index){.outputs = body->outputs, .count = body->output_count};
    /* Backwards, so that the first of two with the same name is found. */
    for (size_t i = body->output_count; i-- > 0;) {
        if (!thal_name_map_put(&index->map, &request->arena, body->outputs[i].name,
                               &body->outputs[i]))
            return thal_fail_memory();
    }
    request->output_index = index;
    return THAL_OK;
}

const thal_wanted_output *thal_request_find_output(const thal_request *request, const char *name)
{
    const output_index *index = request->output_index;
    const thal_wanted_output *found =
        index ? thal_name_map_get(&index->map, thal_view_of(name)) : NULL;
    if (found)
        return &request->body.outputs[found - index->outputs];
    for (size_t i = index ? index->count : 0; i < request->body.output_count; i++) {
        if (strcmp(request->body.outputs[i].name, name) == 0)
            return &request->body.outputs[i];
    }
    return NULL;
}

bool thal_request_wants(const thal_request *request, const char *name)
{
    return request->body.output_count == 0 || thal_request_find_output(request, name);
}

/* Calls the watchers of the request and its descendants. The service caps their depth. */
static void notify(thal_request *request) /* NOLINT(misc-no-recursion) */
{
    pthread_mutex_lock(&request->lock);
    if (request->watcher)
        request->watcher(request->watcher_context);
    THAL_LIST_EACH (link, &request->children)
        notify(THAL_CONTAINER(link, thal_request, sibling_link));
    pthread_mutex_unlock(&request->lock);
}

void thal_request_cancel(thal_request *request)
{
    uint64_t not_yet = 0;
    if (atomic_compare_exchange_strong(&request->cancelled_ns, &not_yet, thal_now_ns()))
        notify(request);
}

uint64_t thal_request_cancelled_ns(const thal_request *request)
{
    uint64_t cancelled_ns = 0;
    for (; request && !cancelled_ns; request = request->parent)
        cancelled_ns = atomic_load(&request->cancelled_ns);
    return cancelled_ns;
}

bool thal_request_is_cancelled(const thal_request *request)
{
    return thal_request_cancelled_ns(request) != 0;
}

bool thal_request_is_congested(const thal_request *request)
{
    size_t limit = THAL_CONGESTION_BYTES;
    for (; request; request = request->parent) {
        limit += atomic_load(&request->allowance);
        if (atomic_load(&request->unread_bytes) > limit)
            return true;
    }
    return false;
}

void thal_request_watch(thal_request *request, thal_callback *callback, void *context)
{
    pthread_mutex_lock(&request->lock);
    request->watcher = callback;
    request->watcher_context = context;
    if (callback && thal_request_is_cancelled(request))
        callback(context);
    pthread_mutex_unlock(&request->lock);
}

void thal_request_add_unread(thal_request *request, size_t size)
{
    atomic_fetch_add(&request->unread_bytes, size);
}

void thal_request_remove_unread(thal_request *request, size_t size)
{
    thal_request_note_reading(request);
    size_t before = atomic_fetch_sub(&request->unread_bytes, size);
    if (before > THAL_CONGESTION_BYTES && before - size <= THAL_CONGESTION_BYTES)
        notify(request);
}

void thal_request_note_reading(thal_request *request)
{
    atomic_fetch_add_explicit(&request->read_count, 1, memory_order_relaxed);
}

void thal_request_allow_unread(thal_request *request, size_t size)
{
    atomic_store(&request->allowance, size);
    if (!thal_request_is_congested(request))
        notify(request);
}
