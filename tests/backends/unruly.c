/* Does what frameworks do behind the server's back. A request's parameters say what:
 *   "lines"  how many numbered lines of 1 KiB to write
 *   "to"     where: "log", "stderr" or "stdout"
 *   "then"   "abort", "crash" or "exit" to end the process, or "hang_at_exit" */
#include "thalassa/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static thal_status load(const thal_host *host, thal_model *model, void **out_state)
{
    (void)model;
    *out_state = (void *)host;
    return THAL_OK;
}

static void unload(void *state)
{
    (void)state;
}

static void hang(void)
{
    for (;;)
        pause();
}

static const char *parameter(const thal_request_body *body, const char *name)
{
    for (size_t i = 0; i < body->parameter_count; i++) {
        if (strcmp(body->parameters[i].name, name) == 0)
            return body->parameters[i].as.string;
    }
    return "";
}

static void misbehave(const thal_host *host, const thal_request_body *body)
{
    const char *to = parameter(body, "to");
    for (long i = 0, count = strtol(parameter(body, "lines"), NULL, 10); i < count; i++) {
        if (strcmp(to, "log") == 0)
            host->log(THAL_LOG_INFO, "line %ld %01000d", i, 0);
        else
            fprintf(strcmp(to, "stdout") == 0 ? stdout : stderr, "line %ld %01000d\n", i, 0);
    }
    const char *then = parameter(body, "then");
    if (strcmp(then, "abort") == 0)
        abort();
    if (strcmp(then, "crash") == 0)
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    if (strcmp(then, "exit") == 0)
        exit(3);
    if (strcmp(then, "hang_at_exit") == 0)
        atexit(hang);
}

static void execute(void *state, thal_batch *batch, thal_request *const *requests, size_t count)
{
    const thal_host *host = state;
    for (size_t i = 0; i < count; i++) {
        misbehave(host, host->request_body(requests[i]));
        host->respond(requests[i], &(thal_response_body){0}, true);
    }
    host->batch_finish(batch);
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {THAL_BACKEND_VERSION, sizeof backend, .load = load,
                                         .unload = unload, .execute = execute};
    return &backend;
}
