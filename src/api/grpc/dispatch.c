#include "api/grpc/dispatch.h"

#include "api/grpc/methods.h"
#include "base/checked.h"

#include <inttypes.h>

#define INFERENCE "/inference.GRPCInferenceService/"

/* Any other method of the inference service is one of the service's operations. */
static const struct {
    const char *path;
    const thal_grpc_method *method;
    thal_api api;
} routes[] = {
    {INFERENCE "ModelInfer", &thal_grpc_infer, THAL_API_INFERENCE},
    {INFERENCE "ModelStreamInfer", &thal_grpc_stream_infer, THAL_API_INFERENCE},
    {"/grpc.health.v1.Health/Check", &thal_grpc_health_check, THAL_API_HEALTH},
    {"/grpc.health.v1.Health/Watch", &thal_grpc_health_watch, THAL_API_HEALTH},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", &thal_grpc_reflection,
     THAL_API_METADATA},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", &thal_grpc_reflection,
     THAL_API_METADATA},
};

static void route(thal_grpc_call *call, const char *path)
{
    for (size_t i = 0; i < THAL_COUNT(routes); i++) {
        if (strcmp(path, routes[i].path) == 0) {
            call->method = routes[i].method;
            call->api = routes[i].api;
            return;
        }
    }
    if (strncmp(path, INFERENCE, strlen(INFERENCE)) == 0)
        call->operation = thal_service_operation(path + strlen(INFERENCE));
    call->api = thal_operation_api(call->operation);
    if (call->operation)
        call->method = &thal_grpc_operation;
    else
        thal_grpc_metadata_refuse(
            &call->metadata, THAL_GRPC_UNIMPLEMENTED,
            thal_fail(THAL_UNSUPPORTED,
                      "this server does not implement the method '%.200s'; inference is " INFERENCE
                      "ModelInfer",
                      path));
}

static thal_http2_stream *on_open(void *context)
{
    thal_grpc_call *call = thal_grpc_call_create(context);
    return call ? &call->stream : NULL;
}

static void on_header(thal_http2_stream *stream, thal_view name, thal_view value)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    thal_grpc_metadata_read(&call->metadata, call->server, &call->arena, name, value);
    if (!thal_view_is(name, ":path"))
        return;
    route(call, value.data);
    const char *copy = call->access ? thal_arena_copy(&call->arena, value.data, value.size) : NULL;
    if (copy)
        call->access->path = (thal_view){copy, value.size};
}

static bool check_credentials(thal_grpc_call *call)
{
    static const thal_grpc_code codes[] = {
        [THAL_REFUSAL_UNAUTHENTICATED] = THAL_GRPC_UNAUTHENTICATED,
        [THAL_REFUSAL_RESTRICTED] = THAL_GRPC_UNAVAILABLE,
        [THAL_REFUSAL_NO_API] = THAL_GRPC_INTERNAL,
    };
    thal_refusal refusal;
    thal_status status = thal_auth_admit(call->server->options.auth, call->api,
                                         &call->metadata.credentials, &refusal);
    if (!status)
        return true;
    thal_grpc_call_finish_as(call, codes[refusal], status);
    return false;
}

/* Enforces the limits on connections and on streams. A health check passes both. */
static bool check_limits(thal_grpc_call *call)
{
    thal_grpc_peer *peer = call->peer;
    const thal_grpc_options *options = &call->server->options;
    if (peer->over_limit && (call->api != THAL_API_HEALTH || call->method->server_streams)) {
        thal_grpc_call_finish(call, thal_connection_limit_explain(options->address.limit));
        return false;
    }
    if (call->method->server_streams && peer->stream_count == options->max_streams) {
        thal_grpc_call_finish_as(call, THAL_GRPC_RESOURCE_EXHAUSTED,
                                 thal_fail(THAL_UNAVAILABLE,
                                           "this connection has %" PRIu32 " streams, which is the "
                                           "limit; close one, or raise --grpc-max-streams",
                                           options->max_streams));
        return false;
    }
    return true;
}

static void on_headers_end(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    const thal_grpc_metadata *metadata = &call->metadata;
    if (call->over)
        return;
    if (!metadata->is_grpc || !metadata->is_post)
        thal_grpc_call_refuse_plain_http(call);
    else if (metadata->refusal)
        thal_grpc_call_finish_as(call, metadata->refusal_code,
                                 thal_status_clone(metadata->refusal));
    else if (check_limits(call) && check_credentials(call))
        thal_grpc_call_start(call);
}

static void on_data(thal_http2_stream *stream, const char *bytes, size_t size)
{
    thal_grpc_call_receive(thal_grpc_call_of(stream), (thal_view){bytes, size});
}

static void on_stall(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    thal_grpc_call_finish_as(call, THAL_GRPC_DEADLINE_EXCEEDED,
                             thal_fail(THAL_CANCELLED,
                                       "too little of the request came within %" PRIu64
                                       " ms; send it without pauses or raise --idle-timeout-secs",
                                       call->server->options.idle_timeout_ms));
}

static void on_leaving(thal_http2_stream *stream)
{
    thal_grpc_call *call = thal_grpc_call_of(stream);
    if (!call->over && stream->has_headers && call->method->on_leaving)
        call->method->on_leaving(call);
}

static void on_disconnected(void *context)
{
    thal_grpc_peer_release(context);
}

const thal_http2_handlers thal_grpc_stream_handlers = {
    .on_open = on_open,
    .on_header = on_header,
    .on_headers_end = on_headers_end,
    .on_data = on_data,
    .on_end = thal_grpc_call_on_end,
    .on_stall = on_stall,
    .on_leaving = on_leaving,
    .on_stop = thal_grpc_call_on_stop,
    .on_closed = thal_grpc_call_on_closed,
    .on_disconnected = on_disconnected,
};
