/* Calls the host entries that no other backend does. It answers INPUT0 as OUTPUT0 after a round
 * trip through a socket pair: one watch writes a byte once it is told that it may, and the other
 * answers when that arrives. Its model must get one request at a time.
 *
 * Each response has two parameters:
 *   previous_id    the id of the request before, read through a reference that outlived its answer
 *   timers_fired   1 for a timer that was left running, plus 10 if a stopped one fired too */
#include <thalassa/backend.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct relay {
    const thal_host *host;
    int sockets[2];
    thal_watch *writer;
    thal_watch *reader;
    thal_timer *starter;
    thal_timer *stopped;
    thal_timer *running;
    atomic_int timers_fired;
    _Atomic(thal_request *) current;
    thal_request *previous;
} relay;

static void execute(void *state, thal_batch *batch, thal_request *const *requests, size_t count)
{
    relay *self = state;
    if (count != 1)
        abort();
    self->timers_fired = 0;
    self->current = requests[0];
    self->host->timer_start(self->starter, 0);
    self->host->batch_finish(batch);
}

/* Timers share a thread, so neither of these can fire before this returns. */
static void on_start(void *context)
{
    relay *self = context;
    self->host->timer_start(self->stopped, 0);
    self->host->timer_start(self->running, 1000);
    self->host->timer_stop(self->stopped);
}

static void on_stopped_timer(void *context)
{
    ((relay *)context)->timers_fired += 10;
}

static void on_running_timer(void *context)
{
    relay *self = context;
    self->timers_fired += 1;
    self->host->watch_writable(self->writer, true);
}

static void on_writable(void *context)
{
    relay *self = context;
    self->host->watch_writable(self->writer, false);
    if (write(self->sockets[0], "", 1) != 1)
        abort();
}

static void on_readable(void *context)
{
    relay *self = context;
    const thal_host *host = self->host;
    thal_request *request = atomic_exchange(&self->current, NULL);
    thal_request *previous = self->previous;
    char byte;
    if (read(self->sockets[1], &byte, 1) != 1 || !request)
        abort();
    thal_tensor output = host->request_body(request)->inputs[0];
    output.name = "OUTPUT0";
    thal_parameter parameters[] = {
        {"previous_id",
         THAL_PARAMETER_STRING,
         {.string = previous ? host->request_body(previous)->id : "none"}},
        {"timers_fired", THAL_PARAMETER_INT, {.integer = self->timers_fired}},
    };
    host->request_retain(request);
    self->previous = request;
    host->respond(request, &(thal_response_body){THAL_OK, &output, 1, parameters, 2}, true);
    if (previous)
        host->request_release(previous);
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    (void)model;
    relay *self = *out_model_state = calloc(1, sizeof *self);
    if (!self || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, self->sockets))
        abort();
    self->host = host;
    self->starter = host->timer_create(host, on_start, self);
    self->stopped = host->timer_create(host, on_stopped_timer, self);
    self->running = host->timer_create(host, on_running_timer, self);
    self->writer = host->watch_create(host, self->sockets[0], on_writable, self);
    self->reader = host->watch_create(host, self->sockets[1], on_readable, self);
    return THAL_OK;
}

/* A watch that outlived this would call back for its closed peer, and abort. */
static void unload(void *model_state)
{
    relay *self = model_state;
    const thal_host *host = self->host;
    host->timer_destroy(self->starter);
    host->timer_destroy(self->stopped);
    host->timer_destroy(self->running);
    host->watch_destroy(self->writer);
    host->watch_destroy(self->reader);
    close(self->sockets[0]);
    close(self->sockets[1]);
    if (self->previous)
        host->request_release(self->previous);
    free(self);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {THAL_BACKEND_VERSION, sizeof backend, .load = load,
                                         .unload = unload, .execute = execute};
    return &backend;
}
