/* A backend whose answers show their order. INPUT0 is one FP32 number, N.
 *
 * A decoupled model answers 0 to N - 1, all at once; the parameter open_sequence=ID has each start
 * that sequence. Any other model answers N after a wait that lets later numbers overtake it, or
 * fails if the parameter refuse is N. */
#include <thalassa/backend.h>

#include <stdlib.h>
#include <string.h>

typedef struct counter {
    const thal_host *host;
    const thal_model_info *info;
} counter;

typedef struct job {
    const thal_host *host;
    thal_request *request;
    thal_timer *timer;
} job;

static int64_t parameter(const thal_request_body *body, const char *name)
{
    for (size_t i = 0; i < body->parameter_count; i++) {
        if (strcmp(body->parameters[i].name, name) == 0)
            return body->parameters[i].as.integer;
    }
    return -1;
}

static int64_t input_of(const thal_request_body *body)
{
    float value;
    memcpy(&value, body->inputs[0].data, sizeof value);
    return (int64_t)value;
}

static void answer(const thal_host *host, thal_request *request, int64_t value, bool final)
{
    thal_tensor output = host->request_body(request)->inputs[0];
    void *data;
    output.name = "OUTPUT0";
    output.buffer = host->buffer_create(sizeof(float), &data);
    if (!data)
        abort();
    *(float *)data = (float)value;
    output.data = data;
    int64_t sequence = final ? -1 : parameter(host->request_body(request), "open_sequence");
    thal_parameter start[] = {
        {"sequence_id", THAL_PARAMETER_INT, {.integer = sequence}},
        {"sequence_start", THAL_PARAMETER_BOOL, {.boolean = true}},
    };
    host->respond(request, &(thal_response_body){THAL_OK, &output, 1, start, sequence > 0 ? 2 : 0},
                  final);
    host->buffer_release(output.buffer);
}

static void on_timer(void *context)
{
    job done = *(job *)context;
    const thal_host *host = done.host;
    const thal_request_body *body = host->request_body(done.request);
    host->timer_destroy(done.timer);
    free(context);
    if (input_of(body) == parameter(body, "refuse"))
        host->respond(done.request,
                      &(thal_response_body){.error = host->fail(THAL_INVALID_ARG, "refused")},
                      true);
    else
        answer(host, done.request, input_of(body), true);
}

static void start(const counter *self, thal_request *request)
{
    const thal_host *host = self->host;
    int64_t number = input_of(host->request_body(request));
    if (self->info->decoupled) {
        for (int64_t i = 0; i < number; i++)
            answer(host, request, i, false);
        host->respond(request, NULL, true);
        return;
    }
    job *next = malloc(sizeof *next);
    if (!next)
        abort();
    *next = (job){host, request, host->timer_create(host, on_timer, next)};
    host->timer_start(next->timer, (uint64_t)(3 - number % 4) * 2000000);
}

static void execute(void *instance_state, thal_batch *batch, thal_request *const *requests,
                    size_t count)
{
    const counter *self = instance_state;
    for (size_t i = 0; i < count; i++)
        start(self, requests[i]);
    self->host->batch_finish(batch);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    counter *self = *out_model_state = malloc(sizeof *self);
    if (!self)
        abort();
    *self = (counter){host, host->model_info(model)};
    return THAL_OK;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .load = load,
        .unload = free,
        .execute = execute,
    };
    return &backend;
}
