#include "cli/ports.h"

#include "api/kserve/routes.h"
#include "base/checked.h"

void thal_ports_init(thal_ports *ports, const thal_serve_options *options)
{
    *ports = (thal_ports){.options = options};
    ports->each[THAL_PORT_HTTP] = (thal_port){
        "HTTP", "HTTPService", "http://", "", options->allow_http ? &options->http.address : NULL,
        NULL};
    ports->each[THAL_PORT_GRPC] = (thal_port){
        "gRPC", "GRPCInferenceService", "", "", options->allow_grpc ? &options->grpc.address : NULL,
        NULL};
    ports->each[THAL_PORT_METRICS] =
        (thal_port){"Metrics",
                    "Metrics Service",
                    "http://",
                    "/metrics",
                    options->allow_metrics ? &options->metrics.address : NULL,
                    NULL};
}

static bool is_wildcard(const char *host)
{
    return strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0 || strcmp(host, "[::]") == 0;
}

static bool overlap(const thal_address *a, const thal_address *b)
{
    return a->port && a->port == b->port &&
           (strcmp(a->host, b->host) == 0 || is_wildcard(a->host) || is_wildcard(b->host));
}

thal_status thal_ports_check(const thal_ports *ports)
{
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        const thal_address *address = ports->each[i].address;
        if (!address)
            continue;
        for (size_t j = i + 1; j < THAL_PORT_COUNT; j++) {
            const thal_address *other = ports->each[j].address;
            if (other && overlap(address, other))
                return thal_fail(THAL_INVALID_ARG, "%s and %s are both %u; change one of them",
                                 address->port_flag, other->port_flag, address->port);
        }
        THAL_TRY(thal_address_check(address));
    }
    return THAL_OK;
}

static void warn_of_plain_keys(const thal_serve_options *options)
{
    if (options->allow_metrics && options->given.api_key_file &&
        !options->allow_metrics_without_key)
        thal_log(THAL_LOG_WARNING, "the metrics port needs an API key but has no TLS, so scrapers "
                                   "send their key unencrypted; add --metrics-use-ssl=true");
}

thal_status thal_ports_protect(thal_ports *ports)
{
    THAL_TRY(thal_protection_init(&ports->protection, ports->options));
    if (ports->protection.http_tls)
        ports->each[THAL_PORT_HTTP].scheme = "https://";
    if (ports->protection.grpc_tls)
        ports->each[THAL_PORT_GRPC].path = " (TLS)";
    if (ports->protection.metrics_tls)
        ports->each[THAL_PORT_METRICS].scheme = "https://";
    else if (ports->protection.http_tls || ports->protection.grpc_tls)
        warn_of_plain_keys(ports->options);
    return THAL_OK;
}

static void add_host_and_port(thal_text *text, const char *host, const thal_port *port)
{
    bool bare_ipv6 = strchr(host, ':') && host[0] != '[';
    thal_text_printf(text, bare_ipv6 ? "[%s]:%u" : "%s:%u", host,
                     thal_listener_port(port->listener));
}

static void add_endpoint(thal_text *text, const thal_port *port)
{
    add_host_and_port(text, port->address->host, port);
}

void thal_port_add_local_url(const thal_port *port, thal_text *out_text)
{
    const char *host = port->address->host;
    thal_text_add(out_text, port->scheme);
    add_host_and_port(out_text, is_wildcard(host) ? "localhost" : host, port);
}

static void announce(thal_port *port, thal_listener *listener)
{
    port->listener = listener;
    thal_text endpoint = {0};
    add_endpoint(&endpoint, port);
    thal_log(THAL_LOG_INFO, "Started %s at %s", port->service_name, thal_text_string(&endpoint));
    thal_text_deinit(&endpoint);
}

static void post_to_loop(void *loop, thal_task *task)
{
    thal_loop_post(loop, task);
}

static void post_to_pool(void *pool, thal_task *task)
{
    thal_pool_submit(pool, task);
}

/* A loop reads each request, and the compute pool decodes the large ones. */
static thal_status fill_intake(thal_ports *ports, thal_service *service)
{
    ports->intake = thal_service_intake(service);
    for (size_t i = 0; i < thal_loops_count(ports->loops); i++)
        THAL_TRY(thal_intake_add(ports->intake, post_to_loop, thal_loops_at(ports->loops, i)));
    return thal_intake_add(ports->intake, post_to_pool, thal_service_compute_pool(service));
}

/* HTTP opens last: whoever polls it for readiness may then use any port. */
thal_status thal_ports_open(thal_ports *ports, thal_service *service)
{
    const thal_serve_options *options = ports->options;
    THAL_TRY(thal_loops_create(options->loop_count, &ports->loops));
    THAL_TRY(fill_intake(ports, service));
    thal_connection_limit_init(&ports->connections, options->max_connections);
    if (options->allow_metrics) {
        thal_http_options metrics = options->metrics;
        metrics.address.tls = ports->protection.metrics_tls;
        metrics.address.limit = &ports->connections;
        metrics.auth = options->allow_metrics_without_key ? NULL : ports->protection.auth;
        THAL_TRY(thal_http_server_create(service, ports->loops, &metrics, &ports->metrics));
        announce(&ports->each[THAL_PORT_METRICS], thal_http_server_listener(ports->metrics));
    }
    if (options->allow_grpc) {
        thal_grpc_options grpc = options->grpc;
        grpc.address.tls = ports->protection.grpc_tls;
        grpc.address.limit = &ports->connections;
        grpc.auth = ports->protection.auth;
        THAL_TRY(thal_grpc_server_create(service, ports->loops, &grpc, &ports->grpc));
        announce(&ports->each[THAL_PORT_GRPC], thal_grpc_server_listener(ports->grpc));
    }
    if (options->allow_http) {
        static const thal_http_api *const apis[] = {&thal_kserve_api};
        thal_http_options http = options->http;
        http.apis = apis;
        http.api_count = THAL_COUNT(apis);
        http.address.tls = ports->protection.http_tls;
        http.address.limit = &ports->connections;
        http.auth = ports->protection.auth;
        THAL_TRY(thal_http_server_create(service, ports->loops, &http, &ports->http));
        announce(&ports->each[THAL_PORT_HTTP], thal_http_server_listener(ports->http));
    }
    return THAL_OK;
}

void thal_ports_describe(const thal_ports *ports, thal_text *out_text)
{
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        const thal_port *port = &ports->each[i];
        if (!port->listener)
            continue;
        thal_text_printf(out_text, "%-7s  %s", port->label, port->scheme);
        add_endpoint(out_text, port);
        thal_text_printf(out_text, "%s\n", port->path);
    }
}

void thal_ports_announce_leaving(thal_ports *ports)
{
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        if (ports->each[i].listener)
            thal_listener_announce_leaving(ports->each[i].listener);
    }
}

bool thal_ports_drain(thal_ports *ports, uint64_t deadline_ns)
{
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        if (ports->each[i].listener)
            thal_listener_stop(ports->each[i].listener);
    }
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        if (ports->each[i].listener && !thal_listener_drain(ports->each[i].listener, deadline_ns))
            return false;
    }
    return true;
}

void thal_ports_deinit(thal_ports *ports)
{
    thal_http_server_destroy(ports->http);
    thal_grpc_server_destroy(ports->grpc);
    thal_http_server_destroy(ports->metrics);
    thal_intake_close(ports->intake);
    thal_loops_destroy(ports->loops);
    thal_connection_limit_deinit(&ports->connections);
    thal_protection_deinit(&ports->protection);
}
