/* A backend that does what each request's parameters tell it, asynchronously, through the host
 * table. Every response is INPUT0 as OUTPUT0, with an integer parameter `index`.
 *
 *   responses=N         how many to send (1); more or fewer than 1 need a decoupled model
 *   delay_ms=N          the wait before each
 *   fail_at=N           that response is an INVALID_ARG error, "scripted failure"
 *   separate_final=true the final flag comes on its own, after the last response
 *   hold=true           the instance stays busy until the request ends
 *   serial=true         add a parameter `serial`: how many responses the model sent before
 *   call="MODEL"        relay the responses of a call to that model instead
 *   down_ms=N           the instance is down for that long, from now
 *   recover_ms=N        the same, but recovering rather than down
 *
 * It honours back-pressure and cancellation, and counts responses in script_responses_total. */
#include <thalassa/backend.h>

#include <stdlib.h>
#include <string.h>

typedef struct script {
    const thal_host *host;
    thal_instance *instance;
    thal_timer *recovery;
    thal_metric *sent;
} script;

typedef struct job {
    const thal_host *host;
    thal_metric *sent;
    thal_request *request;
    thal_batch *held;
    thal_timer *timer;
    int64_t index;
    bool started;
} job;

static const thal_parameter *find(const thal_request_body *body, const char *name)
{
    for (size_t i = 0; i < body->parameter_count; i++) {
        if (strcmp(body->parameters[i].name, name) == 0)
            return &body->parameters[i];
    }
    return NULL;
}

static int64_t number(const thal_request_body *body, const char *name, int64_t otherwise)
{
    const thal_parameter *found = find(body, name);
    if (!found)
        return otherwise;
    return found->kind == THAL_PARAMETER_BOOL ? found->as.boolean : found->as.integer;
}

static void finish(job *self, const thal_response_body *body)
{
    job done = *self;
    done.host->request_watch(done.request, NULL, NULL);
    done.host->timer_destroy(done.timer);
    free(self);
    done.host->respond(done.request, body, true);
    if (done.held)
        done.host->batch_finish(done.held);
}

static void wait_for_next(job *self)
{
    int64_t delay_ms = number(self->host->request_body(self->request), "delay_ms", 0);
    self->host->timer_start(self->timer, (uint64_t)delay_ms * 1000000);
    /* That may have put off the timer that a cancellation had just set. */
    if (self->host->is_cancelled(self->request))
        self->host->timer_start(self->timer, 0);
}

static void on_change(void *context)
{
    job *self = context;
    self->host->timer_start(self->timer, 0);
}

static void on_timer(void *context)
{
    job *self = context;
    const thal_host *host = self->host;
    const thal_request_body *asked = host->request_body(self->request);
    int64_t count = number(asked, "responses", 1);
    if (host->is_cancelled(self->request)) {
        finish(self, &(thal_response_body){.error = host->fail(THAL_CANCELLED, "cancelled")});
        return;
    }
    if (!self->started) {
        self->started = true;
        host->request_watch(self->request, on_change, self);
        wait_for_next(self);
        return;
    }
    if (self->index >= count) {
        finish(self, NULL);
        return;
    }
    if (host->is_congested(self->request))
        return;

    thal_tensor output = asked->inputs[0];
    output.name = "OUTPUT0";
    thal_parameter parameters[] = {
        {"index", THAL_PARAMETER_INT, {.integer = self->index}},
        {"serial", THAL_PARAMETER_INT, {.integer = (int64_t)host->metric_value(self->sent)}},
    };
    thal_response_body body = {THAL_OK, &output, 1, parameters, number(asked, "serial", 0) ? 2 : 1};
    if (self->index++ == number(asked, "fail_at", -1))
        body.error = host->fail(THAL_INVALID_ARG, "scripted failure");
    host->status_free(host->metric_add(self->sent, 1));
    if (self->index == count && !number(asked, "separate_final", 0)) {
        finish(self, &body);
        return;
    }
    host->respond(self->request, &body, false);
    wait_for_next(self);
}

static void relay(void *context, thal_response *response, bool final)
{
    job *self = context;
    const thal_host *host = self->host;
    thal_response_body body = response ? *host->response_body(response) : (thal_response_body){0};
    if (body.error)
        body.error =
            host->fail(host->status_code(body.error), "%s", host->status_message(body.error));
    if (final)
        finish(self, response ? &body : NULL);
    else
        host->respond(self->request, &body, false);
    host->response_destroy(response);
}

static void start(job *self)
{
    const thal_host *host = self->host;
    thal_request_body body = *host->request_body(self->request);
    const thal_parameter *callee = find(&body, "call");
    if (!callee) {
        host->timer_start(self->timer, 0);
        return;
    }
    body.model_name = callee->as.string;
    body.model_version = THAL_LATEST_VERSION;
    thal_status status = host->infer(host, &body, self->request, relay, self, NULL);
    if (status)
        finish(self, &(thal_response_body){.error = status});
}

static void recover(void *context)
{
    script *self = context;
    self->host->instance_health(self->instance, THAL_HEALTH_UP, NULL);
}

static void report_health(script *self, thal_health health, int64_t duration_ms)
{
    if (!duration_ms)
        return;
    self->host->instance_health(self->instance, health, "the script said so");
    self->host->timer_start(self->recovery, (uint64_t)duration_ms * 1000000);
}

static void execute(void *instance_state, thal_batch *batch, thal_request *const *requests,
                    size_t count)
{
    script *self = instance_state;
    const thal_host *host = self->host;
    bool held = false;
    for (size_t i = 0; i < count; i++) {
        const thal_request_body *body = host->request_body(requests[i]);
        report_health(self, THAL_HEALTH_DOWN, number(body, "down_ms", 0));
        report_health(self, THAL_HEALTH_RECOVERING, number(body, "recover_ms", 0));
        job *next = malloc(sizeof *next);
        if (!next)
            abort();
        held = i + 1 == count && number(body, "hold", 0);
        *next = (job){host,
                      self->sent,
                      requests[i],
                      held ? batch : NULL,
                      host->timer_create(host, on_timer, next),
                      0,
                      false};
        start(next);
    }
    if (!held)
        host->batch_finish(batch);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    script *self = *out_model_state = calloc(1, sizeof *self);
    if (!self)
        abort();
    self->host = host;
    thal_pair label = {"model", host->model_info(model)->name};
    thal_metric_spec spec = {.name = "script_responses_total",
                             .help = "Responses sent",
                             .kind = THAL_METRIC_COUNTER,
                             .labels = &label,
                             .label_count = 1};
    return host->metric_create(host, &spec, &self->sent);
}

static void unload(void *model_state)
{
    script *self = model_state;
    self->host->metric_destroy(self->sent);
    free(self);
}

static thal_status create_instance(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state)
{
    (void)info;
    script *self = *out_instance_state = malloc(sizeof *self);
    if (!self)
        abort();
    *self = *(script *)model_state;
    self->instance = instance;
    self->recovery = self->host->timer_create(self->host, recover, self);
    return THAL_OK;
}

static void destroy_instance(void *instance_state)
{
    script *self = instance_state;
    self->host->timer_destroy(self->recovery);
    free(self);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_NONBLOCKING,
        .load = load,
        .unload = unload,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .execute = execute,
    };
    return &backend;
}
