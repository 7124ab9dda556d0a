/* A key is everything that an answer may depend on, written so that it could be read back: lists
 * start with their length and strings end with a NUL. So different requests have different keys. */
#include "service/cache/lookup.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/offload.h"

#include <stdlib.h>

bool thal_lookup_applies(const thal_version *version, const thal_request *request, unsigned flags)
{
    const thal_config *config = version->config;
    if (!config->cached || config->decoupled || request->body.sequence_id ||
        request->body.sequence_name)
        return false;
    /* With preserve_ordering, a client's stream skips the cache: a hit would overtake earlier
     * requests. */
    bool on_stream = (flags & THAL_INFER_STREAMING) && !request->body.call_depth;
    return !on_stream ||
           !thal_pb_int(thal_pb_child(config->message, "dynamic_batching"), "preserve_ordering");
}

static void add_number(thal_text *key, uint64_t number)
{
    thal_text_append(key, &number, sizeof number);
}

static void add_string(thal_text *key, const char *string)
{
    thal_text_append(key, string, strlen(string) + 1);
}

/* The repository may reset the id to 0 at any moment, so it is read only once. */
static uint64_t cache_id_of(thal_service *service, thal_version *version)
{
    uint64_t id = atomic_load(&version->cache_id);
    if (id)
        return id;
    uint64_t fresh = thal_cache_new_id(service->cache);
    return atomic_compare_exchange_strong(&version->cache_id, &id, fresh) ? fresh : id;
}

/* Adds the version's id, which is new for each load, and for an ensemble those of its steps.
 * `steps` is NULL for a nested ensemble, whose steps are the versions that are loaded now. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is capped. */
static bool add_identity(thal_text *key, thal_service *service, thal_version *version,
                         thal_version *const *steps, unsigned depth)
{
    add_number(key, cache_id_of(service, version));
    bool complete = depth <= THAL_MAX_CALL_DEPTH;
    for (size_t i = 0; i < version->dependencies.count && complete; i++) {
        thal_dependency named = version->dependencies.items[i];
        thal_version *step = steps ? steps[i] : NULL;
        if (!steps)
            thal_status_free(
                thal_repository_acquire(service->repository, named.name, named.number, &step));
        complete = step && add_identity(key, service, step, NULL, depth + 1);
        if (step && !steps)
            thal_pins_remove(&step->pins);
    }
    return complete;
}

static int compare_names(const void *left, const void *right)
{
    const thal_parameter *a = *(const thal_parameter *const *)left;
    const thal_parameter *b = *(const thal_parameter *const *)right;
    int order = strcmp(a->name, b->name);
    return order ? order : (a > b) - (a < b);
}

static void add_parameter(thal_text *key, const thal_parameter *parameter)
{
    add_string(key, parameter->name);
    add_number(key, parameter->kind);
    if (parameter->kind == THAL_PARAMETER_STRING)
        add_string(key, parameter->as.string);
    else if (parameter->kind == THAL_PARAMETER_BOOL)
        add_number(key, parameter->as.boolean);
    else
        add_number(key, parameter->as.unsigned_integer);
}

/* In order of name, because gRPC clients send a map's entries in any order. */
static bool add_parameters(thal_text *key, thal_request *request)
{
    size_t count = request->body.parameter_count;
    add_number(key, count);
    if (!count)
        return true;
    const thal_parameter **sorted = THAL_ARENA_NEW(&request->arena, const thal_parameter *, count);
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &request->body.parameters[i];
    qsort(sorted, count, sizeof(const thal_parameter *), compare_names);
    for (size_t i = 0; i < count; i++)
        add_parameter(key, sorted[i]);
    return true;
}

/* All but the inputs' data. Admission has put the inputs in the config's order. */
static bool describe(thal_text *key, const thal_lookup *self)
{
    const thal_request_body *body = &self->request->body;
    if (!add_identity(key, self->service, self->version, self->steps, 0))
        return false;
    add_number(key, body->output_count);
    for (size_t i = 0; i < body->output_count; i++) {
        add_string(key, body->outputs[i].name);
        add_number(key, body->outputs[i].class_count);
    }
    add_number(key, body->input_count);
    for (size_t i = 0; i < body->input_count; i++) {
        const thal_tensor *input = &body->inputs[i];
        add_string(key, input->name);
        add_number(key, input->datatype);
        add_number(key, input->rank);
        thal_text_append(key, input->shape, input->rank * sizeof *input->shape);
        add_number(key, input->size);
    }
    return add_parameters(key, self->request) && !key->failed;
}

static size_t data_size(const thal_request_body *body)
{
    size_t size = 0;
    for (size_t i = 0; i < body->input_count; i++)
        size += body->inputs[i].size;
    return size;
}

/* Joins the description and the inputs' data. The key stays empty if the cache, the budget or
 * memory has no room for it. */
static void build_key(thal_lookup *self, const thal_text *description)
{
    const thal_request_body *body = &self->request->body;
    size_t size = description->size + data_size(body);
    if (size > self->service->options.cache_size)
        return;
    thal_status refusal = thal_budget_charge(&self->service->budget, size);
    if (refusal) {
        thal_status_free(refusal);
        return;
    }
    char *bytes = malloc(size);
    if (!bytes) {
        thal_budget_refund(&self->service->budget, size);
        return;
    }
    char *end = mempcpy(bytes, description->data, description->size);
    for (size_t i = 0; i < body->input_count; i++) {
        if (body->inputs[i].size)
            end = mempcpy(end, body->inputs[i].data, body->inputs[i].size);
    }
    self->key = (thal_cache_key){.bytes = bytes, .size = size};
}

static thal_cache_key take_key(thal_lookup *self)
{
    thal_cache_key key = self->key;
    self->key = (thal_cache_key){0};
    thal_budget_refund(&self->service->budget, key.size);
    return key;
}

static thal_status look_up(thal_lookup *self)
{
    thal_request *request = self->request;
    uint64_t start_ns = thal_now_ns();
    thal_text description = {0};
    if (describe(&description, self))
        build_key(self, &description);
    thal_text_deinit(&description);
    thal_response *hit = self->key.bytes ? thal_cache_find(self->service->cache, &self->key) : NULL;
    request->timing.cache_result = hit ? THAL_CACHE_HIT : THAL_CACHE_MISS;
    request->timing.cache_ns = thal_now_ns() - start_ns;
    if (hit) {
        free(take_key(self).bytes);
        thal_request_respond(request, hit, true);
        return THAL_OK;
    }
    thal_status status = self->version->scheduler->submit(self->version->scheduler, request);
    if (status)
        free(take_key(self).bytes);
    return status;
}

static void look_up_in_pool(thal_task *task)
{
    thal_lookup *self = THAL_CONTAINER(task, thal_lookup, task);
    /* The request can end on another thread while the scheduler is still in use on this one. */
    thal_version *version = self->version;
    thal_pins_add(&version->pins);
    thal_status status = look_up(self);
    if (status)
        thal_request_fail(self->request, status);
    thal_pins_remove(&version->pins);
}

thal_status thal_lookup_submit(thal_lookup *lookup)
{
    const thal_request *request = lookup->request;
    if (!thal_should_offload(THAL_WORK_BYTES, data_size(&request->body) + request->arena.size))
        return look_up(lookup);
    lookup->task.run = look_up_in_pool;
    thal_pool_submit(lookup->service->compute_pool, &lookup->task);
    return THAL_OK;
}

void thal_lookup_finish(thal_lookup *lookup, const thal_response *response)
{
    if (!lookup->key.bytes)
        return;
    thal_cache_key key = take_key(lookup);
    /* A model that sees a cancellation may cut its work short, and still report success. */
    if (!response || response->body.error || thal_request_is_cancelled(lookup->request)) {
        free(key.bytes);
        return;
    }
    uint64_t start_ns = thal_now_ns();
    thal_cache_store(lookup->service->cache, key, lookup->request, &response->body);
    lookup->request->timing.cache_ns += thal_now_ns() - start_ns;
}
