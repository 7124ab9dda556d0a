/* Admits every inference request: those of clients, of ensemble steps and of models that call
 * models. Every response leaves through `deliver`. */
#include "service/state.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/offload.h"
#include "config/inputs.h"
#include "request/placement.h"
#include "request/retry.h"
#include "service/cache/lookup.h"
#include "service/classify.h"
#include "service/outputs.h"
#include "service/shm/shared_tensors.h"
#include "service/waiting.h"

enum {
    REQUEST_OVERHEAD_BYTES = 1024,
};

/* What an accepted request holds until its final response. */
typedef struct admission {
    thal_service *service;
    thal_version *version;
    thal_version **steps; /* For an ensemble: one for each of its dependencies. */
    size_t step_count;
    thal_version *outermost; /* For an ensemble: itself or the one that it is nested in. Pinned. */
    size_t charged;
    thal_tracked tracked; /* Its request is NULL where no version is ever replaced. */
    uint64_t response_count;
    uint64_t last_response_ns;
    thal_outcome outcome;
    bool is_stateful;     /* Its run is counted as in retry.h. */
    thal_response *early; /* The one response, if it came before the request's end. */
    thal_lookup *lookup;  /* NULL unless it goes through the cache. */
} admission;

static thal_outcome outcome_of(const thal_request *request, thal_status error)
{
    if (thal_status_code(error) == THAL_CANCELLED)
        return THAL_OUTCOME_CANCELLED;
    if (request->timing.compute_start_ns)
        return THAL_OUTCOME_BACKEND;
    return thal_status_code(error) == THAL_UNAVAILABLE ? THAL_OUTCOME_REJECTED : THAL_OUTCOME_OTHER;
}

static void record_response(admission *held, const thal_request *request,
                            const thal_response *response, uint64_t now_ns)
{
    thal_stats *stats = held->version->stats;
    thal_status error = response ? response->body.error : THAL_OK;
    if (error)
        held->outcome = outcome_of(request, error);
    else if (response && held->response_count == 0)
        thal_stats_record_first_response(stats, now_ns - request->timing.received_ns);

    if (request->decoupled && request->timing.compute_start_ns) {
        thal_response_kind kind = !response ? THAL_RESPONSE_EMPTY
                                  : !error  ? THAL_RESPONSE_SUCCESS
                                  : held->outcome == THAL_OUTCOME_CANCELLED
                                      ? THAL_RESPONSE_CANCELLED
                                      : THAL_RESPONSE_FAILED;
        uint64_t start_ns =
            held->response_count ? held->last_response_ns : request->timing.compute_start_ns;
        thal_stats_record_response(stats, held->response_count, kind, start_ns, now_ns);
    }
    held->response_count++;
    held->last_response_ns = now_ns;
}

/* A backend that answers requests itself records only their start, so the rest counts as compute.
 */
static void record_end(const admission *held, const thal_request *request, uint64_t now_ns)
{
    thal_timing timing = request->timing;
    if (!timing.compute_end_ns && timing.compute_start_ns) {
        timing.input_end_ns = timing.compute_start_ns;
        timing.output_start_ns = timing.compute_end_ns = now_ns;
    }
    thal_stats_record_request(held->version->stats, &timing, now_ns, request->rows, held->outcome);
}

/* The admission of the ensemble whose step this request is, or NULL. */
static const admission *ensemble_of(const thal_request *request)
{
    const admission *caller = request->parent ? request->parent->admission : NULL;
    return caller && caller->step_count ? caller : NULL;
}

/* An ensemble's request ends on the versions that it began with, whatever is loaded meanwhile. They
 * may be newer than its plan, or than the plan of an ensemble around it. */
static thal_status pin_steps(admission *held, thal_request *request)
{
    const thal_dependencies *steps = &held->version->dependencies;
    if (!steps->count)
        return THAL_OK;
    held->steps = THAL_ARENA_NEW(&request->arena, thal_version *, steps->count);
    if (!held->steps)
        return thal_fail_memory();
    for (size_t i = 0; i < steps->count; i++, held->step_count++) {
        thal_status status =
            thal_repository_route(held->service->repository, steps->items[i].name,
                                  steps->items[i].number, &request->body, &held->steps[i]);
        if (status)
            return thal_status_prefix(status, "in ensemble '%s'", held->version->config->name);
    }
    const admission *outer = ensemble_of(request);
    held->outermost = outer ? outer->outermost : held->version;
    thal_pins_add(&held->outermost->pins);
    return thal_repository_check_steps(held->service->repository, held->outermost);
}

/* Python's calls have no parent, so a model counts as stateful once it has called one that is. */
static bool is_stateful(const thal_service *service, const thal_version *version)
{
    return version->statefulness == THAL_STATEFUL ||
           (version->statefulness == THAL_STATEFUL_BY_CALLS &&
            thal_name_sets_may_meet(&version->model->callees, &service->stateful_models));
}

/* Counts the request's run if its model is stateful. Returns false if it is too late for that. */
static bool count_stateful_run(admission *held, thal_request *request)
{
    if (held->is_stateful || !is_stateful(held->service, held->version))
        return true;
    const thal_request *root = request;
    while (root->parent)
        root = root->parent;
    thal_name_set_add(&held->service->stateful_models, root->body.model_name);
    held->is_stateful = thal_retry_count_run(request);
    return held->is_stateful;
}

/* A model's calls may have made it stateful since the request's admission. */
static void vet_response(admission *held, thal_request *request, thal_response *response,
                         bool final)
{
    if (request->timing.compute_start_ns)
        count_stateful_run(held, request);
    else if (final && held->is_stateful)
        thal_retry_uncount_run(request);
    if (response && response->body.error)
        response->body.error = thal_retry_vet(request, response->body.error);
}

/* Undoes an admission. The caller's pins on the service and the version stay. */
static void withdraw(admission *held)
{
    for (size_t i = 0; i < held->step_count; i++)
        thal_pins_remove(&held->steps[i]->pins);
    if (held->outermost)
        thal_pins_remove(&held->outermost->pins);
    if (held->tracked.request)
        thal_version_untrack(held->version, &held->tracked);
    thal_budget_refund(&held->service->budget, held->charged);
}

static void release(admission *held)
{
    withdraw(held);
    thal_pins_remove(&held->version->pins);
    thal_pins_remove(&held->service->requests);
}

static void deliver(thal_request *request, thal_response *response, bool final)
{
    admission *held = request->admission;
    if (request->backlog) {
        response = thal_backlog_filter(request, response, final);
        if (final)
            thal_backlog_remove(request);
        else if (!response)
            return;
    }
    if (response) {
        if (!response->body.error)
            thal_outputs_prepare(held->version, request, response);
        if (request->placement_count)
            thal_shared_tensors_write(request, response);
        response->final = final;
        thal_response_bind(response, request, &held->service->budget);
    }
    uint64_t now_ns = thal_now_ns();
    record_response(held, request, response, now_ns);
    vet_response(held, request, response, final);
    if (final) {
        record_end(held, request, now_ns);
        thal_scheduler *scheduler = held->version->scheduler;
        if (thal_request_is_cancelled(request) && scheduler->note_cancelled)
            scheduler->note_cancelled(scheduler, request);
        thal_request_release_regions(request);
    }
    if (request->trace)
        thal_trace_response(request, response, final);
    request->on_response(request->context, response, final);
    if (final)
        release(held);
}

/* Refuses an answer that the budget has no room for. Small requests can ask for large answers,
 * which would otherwise pile up behind a client that does not read. */
static void shed_if_over_budget(admission *held, thal_response *response)
{
    size_t size = 0;
    for (size_t i = 0; i < response->body.output_count; i++)
        size += response->body.outputs[i].size;
    thal_response_shed(response, &held->service->budget, size);
}

/* A model that is not decoupled gives exactly one response, marked final, even if its backend
 * sends none, several, or the final flag on its own. */
static void deliver_once(thal_request *request, thal_response *response, bool final)
{
    admission *held = request->admission;
    if (held->early)
        thal_response_destroy(response);
    else
        held->early = response;
    if (!final)
        return;
    if (!held->early) {
        held->outcome = THAL_OUTCOME_BACKEND;
        held->early = thal_response_create_error(
            thal_fail(THAL_INTERNAL, "model '%s' ended the request without an answer",
                      request->body.model_name));
    }
    if (held->lookup)
        thal_lookup_finish(held->lookup, held->early);
    if (held->early && !request->parent)
        shed_if_over_budget(held, held->early);
    deliver(request, held->early, true);
}

static thal_status check(const thal_config *config, thal_request *request, unsigned flags)
{
    if (config->decoupled && request->body.refuse_decoupled)
        return thal_fail(THAL_INVALID_ARG,
                         "model '%s' is decoupled, so it can answer many times; call it with "
                         "decoupled=True",
                         config->name);
    if (config->decoupled && !(flags & THAL_INFER_STREAMING))
        return thal_fail(THAL_UNSUPPORTED,
                         "model '%s' has a decoupled transaction policy, so it can answer many "
                         "times; call it over a stream: HTTP's generate_stream or gRPC's "
                         "ModelStreamInfer",
                         config->name);
    if (request->body.call_depth > THAL_MAX_CALL_DEPTH)
        return thal_fail(THAL_INVALID_ARG,
                         "models have called each other %d deep, most recently '%s'; check them "
                         "for a cycle",
                         THAL_MAX_CALL_DEPTH, config->name);
    if (flags & THAL_INFER_RAW)
        THAL_TRY(thal_config_describe_raw(config, request));
    THAL_TRY(thal_config_admit(config, request));
    return thal_classify_check(config, request);
}

/* Front ends charge for what they read; this covers the rest. A nested call's inputs are counted
 * as part of the request or response that they came from. */
static size_t uncounted_bytes(const thal_request *request)
{
    size_t size = REQUEST_OVERHEAD_BYTES + request->arena.size;
    for (size_t i = 0; i < request->body.input_count && !request->parent; i++) {
        const thal_tensor *input = &request->body.inputs[i];
        size += input->buffer && input->buffer->budget ? 0 : input->size;
    }
    return size;
}

static thal_status submit(admission *held, thal_request *request, unsigned flags)
{
    thal_version *version = held->version;
    if (version->model && version->model->backlogs)
        THAL_TRY(thal_backlogs_add(version->model->backlogs, request));
    if (!count_stateful_run(held, request))
        return thal_fail(THAL_CANCELLED,
                         "stateful model '%s' was not run, because the request that led to this "
                         "call has already been told to retry",
                         version->config->name);
    if (!thal_lookup_applies(version, request, flags))
        return version->scheduler->submit(version->scheduler, request);
    held->lookup = THAL_ARENA_NEW(&request->arena, thal_lookup, 1);
    if (!held->lookup)
        return thal_fail_memory();
    *held->lookup = (thal_lookup){
        .service = held->service, .version = version, .steps = held->steps, .request = request};
    return thal_lookup_submit(held->lookup);
}

/* On success the request holds the caller's pins on the service and the version. */
static thal_status admit(thal_service *service, thal_version *version, thal_request *request,
                         unsigned flags)
{
    THAL_TRY(check(version->config, request, flags));
    admission *held = THAL_ARENA_NEW(&request->arena, admission, 1);
    if (!held)
        return thal_fail_memory();
    *held =
        (admission){.service = service, .version = version, .charged = uncounted_bytes(request)};
    /* One that has waited for a load has its place in the budget, and its time in the queue. */
    bool has_waited = request->timing.queued_ns != 0;
    if (has_waited)
        thal_budget_force(&service->budget, held->charged);
    else
        THAL_TRY(thal_budget_charge(&service->budget, held->charged));

    request->admission = held;
    request->budget = &service->budget;
    request->decoupled = version->config->decoupled;
    request->deliver = request->decoupled ? deliver : deliver_once;
    int64_t asked_for = request->body.model_version;
    request->body.model_version = version->number;
    uint64_t now_ns = thal_now_ns();
    if (!has_waited)
        request->timing.queued_ns = now_ns;
    else if (request->decoupled && (flags & THAL_INFER_TELL_DECOUPLED))
        request->on_response(request->context, NULL, false);
    thal_trace_begin(&service->tracer, request, version->dependencies.count > 0);
    if (service->options.models.mode != THAL_CONTROL_NONE || service->options.models.on_demand) {
        held->tracked.request = request;
        thal_version_track(version, &held->tracked, now_ns);
    }

    /* The request can end on another thread while the scheduler is still in use on this one. */
    thal_pins_add(&version->pins);
    thal_request_retain(request);
    thal_status status = pin_steps(held, request);
    if (!status)
        status = submit(held, request, flags);
    if (!status && (request->body.sequence_flags & THAL_SEQUENCE_START))
        thal_repository_supersede(service->repository, version, asked_for, &request->body);
    thal_pins_remove(&version->pins);
    if (status) {
        if (request->trace)
            thal_trace_refusal(request, status);
        if (request->backlog)
            thal_backlog_remove(request);
        if (held->is_stateful)
            thal_retry_uncount_run(request);
        request->deliver = NULL;
        request->decoupled = false;
        withdraw(held);
        thal_request_release(request);
    }
    return status;
}

static thal_status acquire(thal_service *service, const thal_request *request,
                           thal_version **out_version)
{
    const thal_request_body *body = &request->body;
    const admission *caller = request->parent ? request->parent->admission : NULL;
    if (caller && caller->version->model)
        thal_name_set_add(&caller->version->model->callees, body->model_name);
    for (size_t i = 0; caller && i < caller->step_count; i++) {
        thal_dependency step = caller->version->dependencies.items[i];
        if (step.number == body->model_version && strcmp(step.name, body->model_name) == 0) {
            /* Its sequence may have begun since the steps were pinned, or have another id. */
            *out_version = thal_repository_follow(service->repository, body);
            if (!*out_version) {
                *out_version = caller->steps[i];
                thal_pins_add(&caller->steps[i]->pins);
            }
            return THAL_OK;
        }
    }
    return thal_repository_route(service->repository, body->model_name, body->model_version, body,
                                 out_version);
}

/* As on Triton, a refusal does not count as a failure, unless the request was already cancelled. */
static void record_refusal(thal_stats *stats, const thal_request *request, thal_status error)
{
    thal_outcome outcome = outcome_of(request, error);
    if (outcome == THAL_OUTCOME_CANCELLED)
        thal_stats_record_request(stats, &request->timing, thal_now_ns(), request->rows, outcome);
    else
        thal_stats_record_refusal(stats, outcome == THAL_OUTCOME_REJECTED);
}

/* Takes the pin on the version. */
static thal_status enter(thal_service *service, thal_version *version, thal_request *request,
                         unsigned flags)
{
    thal_status status = admit(service, version, request, flags);
    if (status) {
        record_refusal(version->stats, request, status);
        thal_pins_remove(&version->pins);
    }
    return status;
}

static thal_status resume(thal_service *service, thal_request *request, unsigned flags)
{
    thal_version *version;
    THAL_TRY(acquire(service, request, &version));
    return enter(service, version, request, flags);
}

/* Pins the request's version, unless it fails or has to wait. An ensemble's step never waits: its
 * version is loaded, and pinned only until the ensemble answers. */
static thal_status acquire_or_wait(thal_service *service, thal_request *request, unsigned flags,
                                   thal_version **out_version)
{
    thal_status status = acquire(service, request, out_version);
    if (!service->options.models.on_demand || ensemble_of(request) ||
        (!status && !thal_repository_has_waiters(service->repository)))
        return status;
    bool waits;
    thal_wait_terms terms = {
        .flags = flags, .has_version = !status, .size = uncounted_bytes(request), .admit = resume};
    thal_status refusal = thal_service_wait_for_load(service, request, terms, &waits);
    if (!refusal && !waits)
        return status;
    if (!status)
        thal_pins_remove(&(*out_version)->pins);
    *out_version = NULL;
    thal_status_free(status);
    return refusal;
}

static thal_status route(thal_service *service, thal_request *request, unsigned flags)
{
    thal_version *version;
    thal_status status = acquire_or_wait(service, request, flags, &version);
    if (status && service->options.models.on_demand) {
        /* Its model may have finished loading just after it was not found. */
        thal_status_free(status);
        status = acquire_or_wait(service, request, flags, &version);
    }
    return version ? enter(service, version, request, flags) : status;
}

bool thal_service_should_offload(thal_service *service, const thal_request *request, unsigned flags)
{
    /* Validation scans BYTES tensors, and copies a raw body that turns out to be one. */
    const thal_request_body *body = &request->body;
    size_t size = flags & THAL_INFER_RAW ? body->inputs[0].size
                                         : thal_tensors_check_cost(body->inputs, body->input_count);
    return thal_should_offload(THAL_WORK_BYTES, size) ||
           thal_shared_tensors_should_offload(service, request);
}

thal_status thal_service_infer(thal_service *service, thal_request *request, unsigned flags)
{
    bool refused = atomic_load(&service->phase) == THAL_PHASE_STOPPING && !request->body.call_depth;
    if (refused || !thal_pins_try_add(&service->requests))
        return thal_fail(THAL_UNAVAILABLE, "the server is shutting down; retry on another one");
    thal_status status = thal_shared_tensors_read(service, request);
    if (!status)
        status = route(service, request, flags);
    if (status)
        thal_pins_remove(&service->requests);
    return status;
}
