/* A KServe v2 client over HTTP/1.1 or gRPC, for any server. Every call here blocks; the calls that
 * do not are in connection.h. One thread at a time may use a client.
 *
 * A server that cannot be reached is THAL_UNAVAILABLE, with the address and what to try. A refusal
 * carries the server's own words. Setting `stop` ends a call with THAL_CANCELLED. */
#ifndef THAL_TOOLS_CLIENT_CLIENT_H
#define THAL_TOOLS_CLIENT_CLIENT_H

#include "net/tls/client_options.h"
#include "proto/message.h"
#include "request/response.h"

typedef enum thal_client_protocol {
    THAL_CLIENT_HTTP,
    THAL_CLIENT_GRPC,
} thal_client_protocol;

/* Zeroed, it is HTTP on localhost:8000. All that it points to must outlive the client. */
typedef struct thal_client_options {
    thal_client_protocol protocol;
    const char *url; /* [http[s]://]HOST[:PORT][/PATH]. NULL is localhost:8000 or 8001. */
    const char *const *headers; /* Each is NAME:VALUE. */
    size_t header_count;
    bool json_inputs; /* Over HTTP, tensors as JSON, for servers without the binary extension. */
    bool json_outputs;
    bool use_tls; /* So does an https:// url, or any file in `tls`. */
    thal_tls_client_options tls;
    uint64_t timeout_ns;     /* For each call. 0 is ten minutes. */
    const atomic_bool *stop; /* May be NULL. */
} thal_client_options;

typedef struct thal_client thal_client;

/* Resolves the address, and connects only when it is first called. With TLS, it reads the files and
 * makes the process ignore SIGPIPE. */
THAL_MUST_USE thal_status thal_client_create(const thal_client_options *options,
                                             thal_client **out_client);
void thal_client_destroy(thal_client *client); /* Accepts NULL. */

/* "HOST:PORT", for messages. */
const char *thal_client_address(const thal_client *client);

/* Below, a `version` that is NULL or "" leaves the choice to the server. Messages live in `store`,
 * and have the types of grpc_service.proto whichever the protocol. */

/* Whether the model is ready, or the server if `model` is NULL. */
THAL_MUST_USE thal_status thal_client_ready(thal_client *client, const char *model,
                                            const char *version, bool *out_ready);

/* A ServerMetadataResponse. */
THAL_MUST_USE thal_status thal_client_server_metadata(thal_client *client, thal_pb_store *store,
                                                      thal_pb *out_metadata);

/* A ModelMetadataResponse. The failure for an unknown model lists those that the server has. */
THAL_MUST_USE thal_status thal_client_model_metadata(thal_client *client, const char *model,
                                                     const char *version, thal_pb_store *store,
                                                     thal_pb *out_metadata);

/* A ModelConfig. This is an extension: a plain KServe server fails it. */
THAL_MUST_USE thal_status thal_client_model_config(thal_client *client, const char *model,
                                                   const char *version, thal_pb_store *store,
                                                   thal_pb *out_config);

/* A ModelStatisticsResponse, for every model if `model` is NULL. */
THAL_MUST_USE thal_status thal_client_statistics(thal_client *client, const char *model,
                                                 const char *version, thal_pb_store *store,
                                                 thal_pb *out_statistics);

/* `config_json` takes the place of the model's own config. It may be NULL. */
THAL_MUST_USE thal_status thal_client_load(thal_client *client, const char *model,
                                           const char *config_json);
THAL_MUST_USE thal_status thal_client_unload(thal_client *client, const char *model);

/* System shared memory: the first `size` bytes of the object that shm_open knows as `key`. */
THAL_MUST_USE thal_status thal_client_register_memory(thal_client *client, const char *name,
                                                      const char *key, size_t size);
THAL_MUST_USE thal_status thal_client_unregister_memory(thal_client *client, const char *name);

/* The body of a plain HTTP GET of the path in the client's url, such as a page of metrics. It is
 * appended to *out_body. */
THAL_MUST_USE thal_status thal_client_get(thal_client *client, thal_text *out_body);

/* Sends one request, whose `id` may be NULL. The caller destroys *out_response, which holds no
 * error: a refusal is this call's failure. Its `model_name` and `model_version` are set. */
THAL_MUST_USE thal_status thal_client_infer(thal_client *client, const thal_request_body *request,
                                            thal_response **out_response);

#endif
