#include "api/grpc/metadata.h"

enum {
    FIELD_OVERHEAD = 32, /* What HTTP/2 counts for each header, besides its text. */
};

void thal_grpc_metadata_refuse(thal_grpc_metadata *metadata, thal_grpc_code code,
                               thal_status status)
{
    if (metadata->refusal) {
        thal_status_free(status);
        return;
    }
    metadata->refusal = status;
    metadata->refusal_code = code;
}

static thal_view keep_view(thal_arena *arena, thal_view view)
{
    const char *copy = thal_arena_copy(arena, view.data, view.size);
    return copy ? (thal_view){copy, view.size} : (thal_view){"", 0};
}

static void keep_forwarded(thal_grpc_metadata *metadata, thal_arena *arena, thal_view name,
                           thal_view value)
{
    thal_pair pair = {thal_arena_copy(arena, name.data, name.size),
                      thal_arena_copy(arena, value.data, value.size)};
    thal_pair *pairs =
        thal_arena_grow(arena, metadata->forwarded, metadata->forwarded_count, sizeof *pairs);
    if (!pairs || !pair.key || !pair.value) {
        thal_grpc_metadata_refuse(metadata, THAL_GRPC_UNAVAILABLE, thal_fail_memory());
        return;
    }
    metadata->forwarded = pairs;
    pairs[metadata->forwarded_count++] = pair;
}

static thal_coding choose_coding(const char *accepted)
{
    if (strstr(accepted, "gzip"))
        return THAL_CODING_GZIP;
    return strstr(accepted, "deflate") ? THAL_CODING_DEFLATE : THAL_CODING_IDENTITY;
}

static void read_grpc_header(thal_grpc_metadata *metadata, const thal_grpc_server *server,
                             const char *name, thal_view value)
{
    if (strcmp(name, "grpc-timeout") == 0) {
        if (!thal_grpc_parse_timeout(value, &metadata->timeout_ms))
            thal_grpc_metadata_refuse(
                metadata, THAL_GRPC_INVALID_ARGUMENT,
                thal_fail(THAL_INVALID_ARG,
                          "grpc-timeout is '%.40s', but must be up to 8 digits and one of the "
                          "units H, M, S, m, u and n",
                          value.data));
    } else if (strcmp(name, "grpc-encoding") == 0) {
        if (!thal_coding_parse(value, &metadata->request_coding))
            thal_grpc_metadata_refuse(
                metadata, THAL_GRPC_UNIMPLEMENTED,
                thal_fail(THAL_UNSUPPORTED,
                          "grpc-encoding '%.40s' is not supported; use gzip, deflate or identity",
                          value.data));
    } else if (server->options.compression_level && metadata->reply_coding != THAL_CODING_GZIP &&
               strcmp(name, "grpc-accept-encoding") == 0) {
        thal_coding coding = choose_coding(value.data);
        if (coding != THAL_CODING_IDENTITY)
            metadata->reply_coding = coding;
    }
}

static bool is_grpc_type(const char *type)
{
    size_t size = strlen("application/grpc");
    return strncasecmp(type, "application/grpc", size) == 0 && strchr("+;", type[size]);
}

void thal_grpc_metadata_read(thal_grpc_metadata *metadata, const thal_grpc_server *server,
                             thal_arena *arena, thal_view name, thal_view value)
{
    if (thal_view_is(name, "content-type"))
        metadata->is_grpc = is_grpc_type(value.data);
    else if (thal_view_is(name, ":method"))
        metadata->is_post = thal_view_is(value, "POST");
    if (metadata->refusal)
        return;

    /* These two may also be forwarded. */
    if (thal_view_is(name, "traceparent"))
        metadata->traceparent = keep_view(arena, value);
    else if (thal_view_is(name, "tracestate"))
        metadata->tracestate = keep_view(arena, value);

    const thal_grpc_options *options = &server->options;
    metadata->size += name.size + value.size + FIELD_OVERHEAD;
    if (metadata->size > options->max_header_size)
        thal_grpc_metadata_refuse(
            metadata, THAL_GRPC_RESOURCE_EXHAUSTED,
            thal_fail(THAL_INVALID_ARG,
                      "the call's metadata has more than %zu bytes; send less or raise "
                      "--max-header-size",
                      options->max_header_size));
    else if (thal_auth_is_secret(options->auth, name))
        thal_auth_read_header(options->auth, name, value, &metadata->credentials);
    else if (strncmp(name.data, "grpc-", strlen("grpc-")) == 0)
        read_grpc_header(metadata, server, name.data, value);
    else if (thal_view_is(name, "triton_grpc_error"))
        metadata->errors_end_stream = thal_view_is_any_case(value, "true");
    else if (name.data[0] != ':' && thal_forward_matches(server->forward, name))
        keep_forwarded(metadata, arena, name, value);
}
