/* The wait for a load counts as time in the model's queue, and has the same rules: a request leaves
 * when it is cancelled or times out, and is charged to the byte budget until then.
 *
 * A waiter belongs to whoever takes it off the repository's list: the thread that has loaded the
 * model, or its own timer. */
#include "service/waiting.h"

#include "base/checked.h"
#include "base/clock.h"
#include "request/placement.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct waiting {
    thal_waiter waiter;
    thal_service *service;
    thal_task *task;       /* If set, this runs afterwards, and the request is not submitted. */
    thal_request *request; /* A reference. May be NULL with `task`. */
    thal_wait_terms terms;
    size_t charged;
    thal_timer *timer; /* NULL if it cannot leave early. */
} waiting;

static waiting *create(thal_service *service, thal_waiter waiter, thal_request *request)
{
    waiting *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (waiting){.waiter = waiter, .service = service, .request = request};
    if (request)
        thal_request_retain(request);
    return self;
}

static void stop_watching(waiting *self)
{
    if (self->timer)
        thal_request_watch(self->request, NULL, NULL);
    thal_timer_destroy(self->timer);
    self->timer = NULL;
    thal_budget_refund(&self->service->budget, self->charged);
    self->charged = 0;
}

static void destroy(waiting *self)
{
    stop_watching(self);
    thal_request_release(self->request);
    free(self);
}

/* Answers a request that never reached a scheduler. */
static void fail(waiting *self, thal_status error, bool is_refusal)
{
    thal_response *response = thal_response_create_error(error);
    if (response) {
        response->final = true;
        response->is_refusal = is_refusal;
        thal_response_bind(response, self->request, &self->service->budget);
    }
    thal_request_release_regions(self->request);
    thal_request_retain(self->request);
    thal_request_respond(self->request, response, true);
    thal_pins_remove(&self->service->requests);
}

static void release_model(thal_request *request)
{
    thal_version *version = request->admission;
    request->admission = NULL;
    request->on_free = NULL;
    if (version)
        thal_pins_remove(&version->pins);
}

/* Keeps the model from being evicted before a request that is yet to be decoded has read its
 * config. */
static void hold_model(thal_service *service, thal_request *request)
{
    thal_version *version = NULL;
    if (request->admission)
        return;
    thal_status_free(thal_repository_acquire(service->repository, request->body.model_name,
                                             THAL_LATEST_VERSION, &version));
    request->admission = version;
    request->on_free = release_model;
}

static void run_task(waiting *self)
{
    thal_task *task = self->task;
    destroy(self);
    task->run(task);
}

static void resume(thal_waiter *waiter)
{
    waiting *self = THAL_CONTAINER(waiter, waiting, waiter);
    if (self->task) {
        if (self->request)
            hold_model(self->service, self->request);
        run_task(self);
        return;
    }
    stop_watching(self);
    thal_status refusal = self->terms.admit(self->service, self->request, self->terms.flags);
    if (refusal)
        fail(self, refusal, true);
    thal_request_release(self->request);
    free(self);
}

static void discard(void *context, thal_response *response, bool final)
{
    (void)context;
    (void) final;
    thal_response_destroy(response);
}

/* The later steps of a sequence must not run without one that has left. So a cancelled copy keeps
 * its place, and the model's scheduler ends the sequence on reaching it. NULL if memory is short.
 */
static waiting *create_stand_in(const waiting *self)
{
    thal_request *copy;
    thal_status_free(thal_request_create_from(&self->request->body, NULL, &copy));
    if (!copy)
        return NULL;
    copy->on_response = discard;
    copy->timing.queued_ns = copy->timing.received_ns;
    thal_request_cancel(copy);
    waiting *stand_in =
        create(self->service, (thal_waiter){.body = &copy->body, .resume = resume}, copy);
    thal_request_release(copy);
    if (stand_in) {
        stand_in->terms = self->terms;
        stand_in->terms.flags = THAL_INFER_STREAMING;
        stand_in->charged = self->charged;
        thal_budget_force(&self->service->budget, stand_in->charged);
        thal_pins_add(&self->service->requests);
    }
    return stand_in;
}

/* Returns false if it is being resumed, or has to stay until it is. */
static bool leave(waiting *self)
{
    thal_service *service = self->service;
    const thal_request_body *body = &self->request->body;
    bool is_step = !self->task && (body->sequence_id || body->sequence_name);
    waiting *stand_in = is_step ? create_stand_in(self) : NULL;
    if (is_step && !stand_in)
        return false;
    if (thal_repository_stop_waiting(service->repository, &self->waiter,
                                     stand_in ? &stand_in->waiter : NULL))
        return true;
    if (stand_in) {
        destroy(stand_in);
        thal_pins_remove(&service->requests);
    }
    return false;
}

static thal_status explain_leaving(const thal_request *request)
{
    const thal_request_body *body = &request->body;
    if (thal_request_is_cancelled(request))
        return thal_fail(THAL_CANCELLED, "the request was cancelled before model '%s' ran it",
                         body->model_name);
    return thal_fail(THAL_UNAVAILABLE,
                     "Request timeout expired: model '%s' was still loading after %" PRIu64
                     " microseconds; retry, allow longer, or name it in --load-model",
                     body->model_name, body->timeout_us);
}

static void on_timer(void *context)
{
    waiting *self = context;
    if (!leave(self))
        return;
    if (self->task) {
        run_task(self);
        return;
    }
    stop_watching(self);
    fail(self, explain_leaving(self->request), false);
    thal_request_release(self->request);
    free(self);
}

/* Runs under the request's lock, so it can only set a timer. */
static void on_request_change(void *context)
{
    const waiting *self = context;
    if (thal_request_is_cancelled(self->request))
        thal_timer_set(self->timer, thal_now_ns());
}

static void start_watching(thal_waiter *waiter)
{
    waiting *self = THAL_CONTAINER(waiter, waiting, waiter);
    thal_request *request = self->request;
    request->timing.queued_ns = thal_now_ns();
    if (request->body.timeout_us)
        thal_timer_set(self->timer, thal_deadline(request->timing.queued_ns,
                                                  request->body.timeout_us, THAL_NS_PER_US));
    thal_request_watch(request, on_request_change, self);
}

/* Takes `self`, which may be NULL. */
static thal_status join(waiting *self, const char *name, bool *out_waits)
{
    *out_waits = false;
    if (!self)
        return thal_fail_memory();
    thal_service *service = self->service;
    size_t size = self->terms.size;
    thal_status status = size ? thal_budget_charge(&service->budget, size) : THAL_OK;
    self->charged = status ? 0 : size;
    self->waiter.resume = resume;
    if (!status && self->request) {
        self->waiter.on_listed = start_watching;
        self->timer = thal_timer_create(service->runtime.timers, on_timer, self);
        status = self->timer ? THAL_OK : thal_fail_memory();
    }
    if (!status)
        status = thal_repository_wait(service->repository, name, &self->waiter, out_waits);
    if (!*out_waits)
        destroy(self);
    return status;
}

thal_status thal_service_wait_for_load(thal_service *service, thal_request *request,
                                       thal_wait_terms terms, bool *out_waits)
{
    const char *name = request->body.model_name;
    thal_waiter waiter = {.body = &request->body,
                          .has_version = terms.has_version,
                          .limit = service->options.default_max_queue_size};
    *out_waits = false;
    if (!thal_repository_must_wait(service->repository, name, &waiter))
        return THAL_OK;
    waiting *self = create(service, waiter, request);
    if (self)
        self->terms = terms;
    return join(self, name, out_waits);
}

static bool await(thal_service *service, const char *name, thal_request *request, thal_task *task)
{
    if (!thal_repository_must_wait(service->repository, name, &(thal_waiter){0}))
        return false;
    waiting *self = create(service, (thal_waiter){0}, request);
    if (self)
        self->task = task;
    bool waits;
    thal_status_free(join(self, name, &waits));
    return waits;
}

bool thal_service_await_model(thal_service *service, const char *name, thal_task *waiter)
{
    return await(service, name, NULL, waiter);
}

bool thal_service_await_model_of(thal_service *service, thal_request *request, thal_task *waiter)
{
    if (!service->options.models.on_demand)
        return false;
    hold_model(service, request);
    if (await(service, request->body.model_name, request, waiter))
        return true;
    hold_model(service, request); /* It may have just been loaded. */
    return false;
}

thal_status thal_service_read_config_of(thal_service *service, thal_request *request,
                                        thal_status (*read)(void *context,
                                                            const thal_config *config),
                                        void *context)
{
    const thal_request_body *body = &request->body;
    const thal_version *held = request->admission;
    thal_status status = held && body->model_version == THAL_LATEST_VERSION
                             ? read(context, held->config)
                             : thal_service_read_config(service, body->model_name,
                                                        body->model_version, read, context);
    release_model(request);
    request->timing.queued_ns = 0; /* It had no tensors, so it has no place in the budget yet. */
    return status;
}
