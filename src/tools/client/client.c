/* The blocking calls. Each takes a new connection, so that none is ever found stale. */
#include "base/checked.h"
#include "base/clock.h"
#include "proto/wire.h"
#include "tools/client/codec.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    STOP_CHECK_MS = 50,
    MAX_LISTED_MODELS = 20,
};

struct thal_client {
    thal_endpoint endpoint;
    thal_connection connection;
    thal_schema *schema;
    thal_text path; /* These two are the call that is being put together. */
    thal_text body;
};

thal_status thal_client_create(const thal_client_options *options, thal_client **out_client)
{
    *out_client = NULL;
    thal_client *client = calloc(1, sizeof *client);
    if (!client)
        return thal_fail_memory();
    thal_connection_init(&client->connection, &client->endpoint, thal_os_poller_create());
    thal_status status = !client->connection.poller
                             ? thal_fail_errno(errno, "cannot create a client")
                             : thal_endpoint_init(&client->endpoint, options);
    if (!status)
        status = thal_schema_create(&client->schema);
    if (status)
        thal_client_destroy(client);
    else
        *out_client = client;
    return status;
}

void thal_client_destroy(thal_client *client)
{
    if (!client)
        return;
    thal_connection_deinit(&client->connection);
    thal_os_poller_destroy(client->connection.poller);
    if (client->schema)
        thal_schema_destroy(client->schema);
    thal_endpoint_deinit(&client->endpoint);
    thal_text_deinit(&client->path);
    thal_text_deinit(&client->body);
    free(client);
}

const char *thal_client_address(const thal_client *client)
{
    return client->endpoint.address;
}

const thal_endpoint *thal_client_endpoint(const thal_client *client)
{
    return &client->endpoint;
}

static thal_status attempt(thal_client *client, const thal_client_call *call)
{
    thal_connection *connection = &client->connection;
    const thal_client_options *options = &client->endpoint.options;
    uint64_t deadline_ns = thal_deadline(thal_now_ns(), options->timeout_ns, 1);
    THAL_TRY(thal_connection_start(connection, call));
    while (connection->busy) {
        thal_os_event events[THAL_OS_MAX_EVENTS];
        if (thal_os_poller_wait(connection->poller, events, STOP_CHECK_MS))
            THAL_TRY(thal_connection_handle(connection, events[0].flags));
        else if (options->stop && atomic_load(options->stop))
            return thal_fail(THAL_CANCELLED, "interrupted");
        if (connection->busy && thal_now_ns() > deadline_ns)
            return thal_fail(THAL_UNAVAILABLE, "%s did not answer within %g s",
                             client->endpoint.address, (double)options->timeout_ns / THAL_NS_PER_S);
    }
    return THAL_OK;
}

/* Sends `path` and `body`, to each of the host's addresses until one accepts the connection. */
static thal_status send_call(thal_client *client, bool post, size_t binary_size)
{
    thal_endpoint *endpoint = &client->endpoint;
    thal_client_call call = {.path = thal_text_string(&client->path),
                             .post = post,
                             .tail = {client->body.data, client->body.size},
                             .binary_size = binary_size};
    client->connection.refused = false;
    if (client->path.failed || client->body.failed)
        return thal_fail_memory();
    for (endpoint->chosen = endpoint->candidates;; endpoint->chosen = endpoint->chosen->ai_next) {
        thal_status status = attempt(client, &call);
        thal_connection_close(&client->connection);
        if (!status || client->connection.connected || !endpoint->chosen->ai_next)
            return status;
        thal_status_free(status);
    }
}

static bool is_grpc(const thal_client *client)
{
    return client->endpoint.options.protocol == THAL_CLIENT_GRPC;
}

/* Starts a call. True for gRPC, whose path is then complete. */
static bool begin(thal_client *client, const char *method)
{
    client->path.size = client->body.size = 0;
    if (is_grpc(client))
        thal_text_printf(&client->path, THAL_GRPC_SERVICE "%s", method);
    return is_grpc(client);
}

static void begin_for_model(thal_client *client, const char *method, const char *model,
                            const char *version, const char *ending)
{
    if (begin(client, method)) {
        thal_wire_add_string(&client->body, 1, model ? model : "");
        thal_wire_add_string(&client->body, 2, model && version ? version : "");
    } else {
        thal_add_model_path(&client->path, model, version);
        thal_text_add(&client->path, ending);
    }
}

static thal_status fetch(thal_client *client, thal_pb_store *store, const char *type,
                         thal_pb *out_message)
{
    *out_message = thal_pb_create(store, type);
    THAL_TRY(send_call(client, false, 0));
    thal_view reply = client->connection.reply;
    thal_status status = is_grpc(client)
                             ? thal_pb_decode(*out_message, reply.data, reply.size, false)
                             : thal_pb_read_known_json(*out_message, reply.data, reply.size);
    return thal_status_prefix(status, "%s does not answer as a KServe v2 server",
                              client->endpoint.address);
}

thal_status thal_client_ready(thal_client *client, const char *model, const char *version,
                              bool *out_ready)
{
    *out_ready = false;
    if (model)
        begin_for_model(client, "ModelReady", model, version, "/ready");
    else if (!begin(client, "ServerReady"))
        thal_text_add(&client->path, "/v2/health/ready");
    thal_status status = send_call(client, false, 0);
    if (status && !client->connection.refused)
        return status;
    thal_wire_reader reader = {.rest = client->connection.reply};
    *out_ready = !status && (!is_grpc(client) || (thal_wire_next(&reader) && reader.value));
    thal_status_free(status);
    return THAL_OK;
}

thal_status thal_client_server_metadata(thal_client *client, thal_pb_store *store,
                                        thal_pb *out_metadata)
{
    if (!begin(client, "ServerMetadata"))
        thal_text_add(&client->path, "/v2");
    return fetch(client, store, "inference.ServerMetadataResponse", out_metadata);
}

/* A RepositoryIndexResponse. */
static thal_status fetch_index(thal_client *client, thal_pb_store *store, thal_pb *out_index)
{
    const char *type = "inference.RepositoryIndexResponse";
    if (begin(client, "RepositoryIndex"))
        return fetch(client, store, type, out_index);
    *out_index = thal_pb_create(store, type);
    thal_text_add(&client->path, "/v2/repository/index");
    thal_text_add(&client->body, "{}");
    THAL_TRY(send_call(client, true, 0));
    thal_text *json = &client->body;
    json->size = 0;
    thal_text_printf(json, "{\"models\":%.*s}", THAL_VIEW(client->connection.reply));
    return json->failed ? thal_fail_memory()
                        : thal_pb_read_known_json(*out_index, json->data, json->size);
}

/* Takes the refusal, and adds the names of the server's models to it if `model` is not one. */
static thal_status list_models(thal_client *client, const char *model, thal_pb_store *store,
                               thal_status refusal)
{
    thal_pb index;
    thal_status status = fetch_index(client, store, &index);
    size_t count = status ? 0 : thal_pb_count(index, "models");
    thal_status_free(status);
    thal_text names = {0};
    thal_view last = {"", 0};
    thal_view more = {"and more", 8};
    bool known = false;
    for (size_t i = 0, listed = 0; i < count; i++) {
        thal_view name = thal_pb_view(thal_pb_child_at(index, "models", i), "name");
        known |= thal_view_is(name, model);
        if (!thal_view_equal(name, last) && listed++ <= MAX_LISTED_MODELS)
            thal_text_printf(&names, "%s%.*s", names.size ? ", " : "",
                             THAL_VIEW(listed > MAX_LISTED_MODELS ? more : name));
        last = name;
    }
    if (names.size && !known) {
        status = thal_fail(THAL_NOT_FOUND, "%s has no model '%s'; its models are: %s",
                           client->endpoint.address, model, thal_text_string(&names));
        thal_status_free(refusal);
        refusal = status;
    }
    thal_text_deinit(&names);
    return refusal;
}

thal_status thal_client_model_metadata(thal_client *client, const char *model, const char *version,
                                       thal_pb_store *store, thal_pb *out_metadata)
{
    begin_for_model(client, "ModelMetadata", model, version, "");
    thal_status status = fetch(client, store, "inference.ModelMetadataResponse", out_metadata);
    return status && client->connection.refused ? list_models(client, model, store, status)
                                                : status;
}

thal_status thal_client_model_config(thal_client *client, const char *model, const char *version,
                                     thal_pb_store *store, thal_pb *out_config)
{
    begin_for_model(client, "ModelConfig", model, version, "/config");
    if (!is_grpc(client))
        return fetch(client, store, "inference.ModelConfig", out_config);
    thal_pb response;
    thal_status status = fetch(client, store, "inference.ModelConfigResponse", &response);
    *out_config = thal_pb_child(response, "config");
    return status;
}

thal_status thal_client_statistics(thal_client *client, const char *model, const char *version,
                                   thal_pb_store *store, thal_pb *out_statistics)
{
    begin_for_model(client, "ModelStatistics", model, version, "/stats");
    return fetch(client, store, "inference.ModelStatisticsResponse", out_statistics);
}

/* Starts a POST to `collection`/NAME/`action`, or a gRPC call with the name in `field`. */
static bool begin_action(thal_client *client, const char *method, uint32_t field,
                         const char *collection, const char *name, const char *action)
{
    if (begin(client, method)) {
        thal_wire_add_string(&client->body, field, name);
        return true;
    }
    thal_text_add(&client->path, collection);
    thal_add_path_segment(&client->path, name);
    thal_add_path_segment(&client->path, action);
    return false;
}

thal_status thal_client_load(thal_client *client, const char *model, const char *config_json)
{
    thal_text *body = &client->body;
    bool grpc =
        begin_action(client, "RepositoryModelLoad", 2, "/v2/repository/models", model, "load");
    if (config_json && grpc) {
        size_t entry = thal_wire_begin(body, 3);
        thal_wire_add_string(body, 1, "config");
        size_t value = thal_wire_begin(body, 2);
        thal_wire_add_string(body, 3, config_json);
        thal_wire_end(body, value, 0);
        thal_wire_end(body, entry, 0);
    } else if (config_json) {
        thal_text_add(body, "{\"parameters\":{\"config\":");
        thal_text_add_json_string(body, config_json, strlen(config_json));
        thal_text_add(body, "}}");
    }
    return send_call(client, true, 0);
}

thal_status thal_client_unload(thal_client *client, const char *model)
{
    begin_action(client, "RepositoryModelUnload", 2, "/v2/repository/models", model, "unload");
    return send_call(client, true, 0);
}

thal_status thal_client_register_memory(thal_client *client, const char *name, const char *key,
                                        size_t size)
{
    thal_text *body = &client->body;
    if (begin_action(client, "SystemSharedMemoryRegister", 1, "/v2/systemsharedmemory/region", name,
                     "register")) {
        thal_wire_add_string(body, 2, key);
        thal_wire_add_integer(body, 4, size);
    } else {
        thal_text_add(body, "{\"key\":");
        thal_text_add_json_string(body, key, strlen(key));
        thal_text_printf(body, ",\"offset\":0,\"byte_size\":%zu}", size);
    }
    return send_call(client, true, 0);
}

thal_status thal_client_unregister_memory(thal_client *client, const char *name)
{
    begin_action(client, "SystemSharedMemoryUnregister", 1, "/v2/systemsharedmemory/region", name,
                 "unregister");
    return send_call(client, true, 0);
}

thal_status thal_client_get(thal_client *client, thal_text *out_body)
{
    client->path.size = client->body.size = 0;
    THAL_TRY(send_call(client, false, 0));
    thal_text_append(out_body, client->connection.reply.data, client->connection.reply.size);
    return out_body->failed ? thal_fail_memory() : THAL_OK;
}

thal_status thal_client_infer(thal_client *client, const thal_request_body *request,
                              thal_response **out_response)
{
    const thal_client_options *options = &client->endpoint.options;
    char version[24] = "";
    size_t binary_size;
    *out_response = NULL;
    if (request->model_version != THAL_LATEST_VERSION)
        snprintf(version, sizeof version, "%jd", (intmax_t)request->model_version);
    client->path.size = client->body.size = 0;
    thal_client_encode_path(options, request->model_name, version, false, &client->path);
    thal_client_encode_head(options, request, false, &client->body);
    THAL_TRY(thal_client_encode_tail(options, request, NULL, &client->body, &binary_size));
    THAL_TRY(send_call(client, true, binary_size));

    thal_pb_store store;
    thal_pb_store_init(&store, client->schema);
    thal_status status = thal_client_decode(&client->connection, &store, out_response);
    thal_pb_store_deinit(&store);
    if (status) {
        thal_response_destroy(*out_response);
        *out_response = NULL;
    }
    return status;
}
