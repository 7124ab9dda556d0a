#include "api/http/server.h"

#include "api/http/access.h"
#include "api/http/routes.h"

#include <stdlib.h>

static void pick_headers(thal_view lines, thal_http_headers *headers)
{
    for (thal_view name, value; thal_http1_next_header(&lines, &name, &value);) {
        if (thal_view_is_any_case(name, "inference-header-content-length"))
            headers->json_size = value;
        else if (thal_view_is_any_case(name, "accept-encoding"))
            headers->accept_encoding = value;
        else if (thal_view_is_any_case(name, "content-encoding"))
            headers->content_encoding = value;
        else if (thal_view_is_any_case(name, "origin"))
            headers->origin = value;
        else if (thal_view_is_any_case(name, "access-control-request-method"))
            headers->preflight_method = value;
        else if (thal_view_is_any_case(name, "access-control-request-headers"))
            headers->preflight_headers = value;
    }
}

static void on_head(void *state, thal_exchange *exchange, thal_body_plan *out_plan)
{
    thal_http_job *job = state;
    *job = (thal_http_job){.server = thal_exchange_context(exchange), .exchange = exchange};
    pick_headers(thal_exchange_head(exchange)->headers, &job->headers);
    if (!thal_http_admit_origin(job) || !thal_http_route_job(job) || !thal_http_admit_client(job))
        return;

    const thal_http_handler *handler = job->route->handler;
    memset(job->state, 0, handler->state_size);
    if (job->route->methods == THAL_HTTP_GET)
        *out_plan = THAL_HTTP_SMALL_BODY;
    else
        *out_plan = (thal_body_plan){.limit = job->server->options.max_input_size,
                                     .limit_advice = "raise --http-max-input-size"};
    thal_status status = handler->plan ? handler->plan(job, out_plan) : THAL_OK;
    if (status)
        thal_http_job_fail(job, status);
}

static void on_request(void *state, thal_exchange_body body)
{
    thal_http_job *job = state;
    job->body = body;
    job->route->handler->start(job);
}

static void on_cancel(void *state)
{
    thal_http_job *job = state;
    if (job->request)
        thal_request_cancel(job->request);
}

static void on_finished(void *state)
{
    thal_http_job *job = state;
    if (job->route->handler->finish)
        job->route->handler->finish(job);
    thal_http_job_finish(job);
}

static void log_access(void *context, const thal_http1_answer *answer)
{
    const thal_http_server *server = context;
    const thal_http1_head *head = answer->head;
    const thal_http_job *job = answer->state;
    thal_access access = {.protocol = "http",
                          .client = answer->client,
                          .status = answer->status,
                          .start_ns = answer->start_ns};
    if (head) {
        access.method = head->method;
        access.path = head->path;
    }
    if (job && job->request) {
        access.model = job->request->body.model_name;
        access.request_id = job->request->body.id;
    }
    thal_access_log_add(thal_service_access_log(server->service), &access);
}

static thal_status start(thal_http_server *server, thal_loops *loops)
{
    const thal_http_options *options = &server->options;
    server->handlers =
        (thal_http1_handlers){sizeof(thal_http_job) + thal_http_largest_state(options), on_head,
                              on_request, on_cancel, on_finished};
    THAL_TRY(thal_status_prefix(thal_forward_create(options->forward_pattern, &server->forward),
                                "--http-header-forward-pattern"));
    if (options->metrics_only)
        THAL_TRY(thal_pool_create("metrics", 1, &server->metrics_pool));
    thal_address address = options->address;
    address.port_flag = options->metrics_only ? "--metrics-port" : "--http-port";
    thal_http1_options http1 = {.handlers = &server->handlers,
                                .context = server,
                                .budget = thal_service_budget(server->service),
                                .max_head_size = options->max_header_size,
                                .idle_timeout_ms = options->idle_timeout_ms};
    server->tracer = thal_service_tracer(server->service);
    if (thal_service_access_log(server->service) && !options->metrics_only)
        http1.on_answer = log_access;
    return thal_http1_server_create(loops, &address, &http1, &server->http1);
}

thal_status thal_http_server_create(thal_service *service, thal_loops *loops,
                                    const thal_http_options *options, thal_http_server **out_server)
{
    *out_server = NULL;
    thal_http_server *server = malloc(sizeof *server);
    if (!server)
        return thal_fail_memory();
    *server = (thal_http_server){.options = *options, .service = service};
    thal_status status = start(server, loops);
    if (status)
        thal_http_server_destroy(server);
    else
        *out_server = server;
    return status;
}

thal_listener *thal_http_server_listener(thal_http_server *server)
{
    return thal_http1_server_listener(server->http1);
}

void thal_http_server_destroy(thal_http_server *server)
{
    if (!server)
        return;
    thal_http1_server_destroy(server->http1);
    thal_pool_destroy(server->metrics_pool);
    thal_forward_destroy(server->forward);
    free(server);
}
