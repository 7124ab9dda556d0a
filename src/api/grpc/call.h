/* One gRPC call on one HTTP/2 stream: metadata and deadline (call.c), messages in (inbound.c) and
 * out (outbound.c). What the messages mean is up to its method.
 *
 * Threading: everything runs on the call's loop, except the `work` of thal_grpc_call_offload.
 * Ownership: the stream holds a reference, and so does whatever will come back to the call. */
#ifndef THAL_API_GRPC_CALL_H
#define THAL_API_GRPC_CALL_H

#include "api/forward.h"
#include "api/grpc/framing.h"
#include "api/grpc/server.h"
#include "net/compress.h"
#include "net/http2/server.h"

struct thal_grpc_server {
    thal_service *service;
    thal_budget *budget;
    const thal_tracer *tracer;
    thal_access_log *access_log; /* May be NULL. */
    thal_grpc_options options;
    thal_http2_options http2;
    thal_forward *forward;
    thal_listener *listener;

    pthread_mutex_t lock;
    pthread_cond_t emptied;
    size_t peer_count;
};

/* A connection, for as long as it or any of its calls lasts. */
typedef struct thal_grpc_peer {
    thal_grpc_server *server;
    thal_loop *loop;
    size_t references;
    uint32_t stream_count; /* Its streaming calls that are not over. */
    bool over_limit;
    thal_peer_name name; /* Only for an access log. */
} thal_grpc_peer;

void thal_grpc_peer_release(thal_grpc_peer *peer);

typedef struct thal_grpc_call thal_grpc_call;

typedef struct thal_grpc_method {
    /* Otherwise the client must send exactly one message, which is passed on at its half-close. */
    bool client_streams;
    bool server_streams;
    /* Takes the message, which is never compressed. */
    void (*on_message)(thal_grpc_call *call, thal_grpc_message message);
    /* If the client streams: it has half-closed, after its last message. */
    void (*on_end)(thal_grpc_call *call);
    /* Optional. The server will stop before long. */
    void (*on_leaving)(thal_grpc_call *call);
    /* Optional. The server is stopping. A client's stream needs no handler: it ends once it is
     * idle. */
    void (*on_stop)(thal_grpc_call *call);
    /* Optional. The call has just become `over`, for whatever reason. */
    void (*on_over)(thal_grpc_call *call);
} thal_grpc_method;

typedef void thal_grpc_step(thal_grpc_call *call, void *context);

struct thal_grpc_call {
    thal_grpc_server *server;
    thal_loop *loop;
    bool over; /* Finished or cancelled: no more messages pass, either way. */

    /* From the metadata. These do not change once the method is running. */
    const thal_grpc_method *method;
    const thal_operation *operation;
    thal_api api;
    thal_pair *forwarded;
    size_t forwarded_count;
    bool errors_end_stream;
    thal_view traceparent;
    thal_view tracestate;

    /* For the method. */
    thal_link exchanges;
    bool retiring;
    void *state;
    bool half_closed; /* `on_end` has been called. */

    /* Private: call.c. */
    thal_http2_stream stream;
    thal_grpc_peer *peer;
    size_t references;
    bool closed;  /* The stream is gone. */
    bool counted; /* In the peer's `stream_count`. */
    thal_arena arena;
    size_t metadata_size;
    thal_credentials credentials;
    bool is_post;
    bool is_grpc;
    thal_status refusal;
    thal_grpc_code refusal_code;
    uint64_t timeout_ms;
    uv_timer_t *deadline;
    thal_access *access; /* NULL without an access log. */

    /* Private: inbound.c. */
    thal_coding coding_in;
    thal_grpc_deframer deframer;
    thal_grpc_message held;
    thal_status inflate_error;
    bool inflated_too_large;
    thal_buffer *backlog; /* What came while the call was paused. */
    size_t backlog_start;
    size_t backlog_end;
    bool input_ended;
    bool stopping;
    bool pumping;
    size_t load_count;
    size_t load_bytes;
    struct {
        thal_task task;
        thal_grpc_step *work;
        thal_grpc_step *then; /* NULL unless a job is under way. */
        void *context;
    } job;

    /* Private: outbound.c. */
    thal_coding coding_out;
    thal_link outbox; /* Replies that are being compressed, or wait behind one that is. */
    bool responded;
    thal_pair trailers[2];
    size_t trailer_count;
    char code_text[4];
    thal_text status_message;
};

/* With a thal_grpc_peer as their context. */
extern const thal_http2_handlers thal_grpc_stream_handlers;

/* Sets the call's method and API, and its operation if it has one. False for an unknown path. */
bool thal_grpc_route(thal_grpc_call *call, const char *path);

void thal_grpc_call_retain(thal_grpc_call *call);
void thal_grpc_call_release(thal_grpc_call *call);

/* Names the model and id of the call's first request in its `access`. */
void thal_grpc_call_note_request(thal_grpc_call *call, const thal_request_body *body);

/* Ends the call after the replies that it has been given, unless it is over. Takes `status`. */
void thal_grpc_call_finish(thal_grpc_call *call, thal_status status);
void thal_grpc_call_finish_as(thal_grpc_call *call, thal_grpc_code code, thal_status status);

/* From `on_message`: runs `work` on the compute pool and `then` back on the loop, even if the call
 * is over by then. No further message is passed on meanwhile, so a stream keeps its order. */
void thal_grpc_call_offload(thal_grpc_call *call, thal_grpc_step *work, thal_grpc_step *then,
                            void *context);

/* Count one piece of work in flight, which holds `size` bytes and a reference to the call. Too
 * much of it pauses the call's stream, so removing some may pass messages on. */
void thal_grpc_call_add_load(thal_grpc_call *call, size_t size);
void thal_grpc_call_remove_load(thal_grpc_call *call, size_t size);

/* One message to the client. */
typedef struct thal_grpc_reply {
    thal_text text;   /* Room for the prefix, to which the message is appended. */
    uv_buf_t *pieces; /* Optional: the text, with other data spliced in. */
    size_t piece_count;
    thal_response *response; /* Optional. Destroyed when the socket has taken the message. */
    bool compressible;

    /* Private. */
    thal_grpc_call *call;
    thal_http2_chunk chunk;
    thal_link link;
    uv_buf_t whole;
    size_t size;
    bool ready;
} thal_grpc_reply;

/* When memory is short, finishes the call and returns NULL. */
thal_grpc_reply *thal_grpc_reply_create(thal_grpc_call *call);
void thal_grpc_reply_destroy(thal_grpc_reply *reply);
/* Takes the reply. Replies leave in the order of these calls, and are dropped if it is over. */
void thal_grpc_reply_send(thal_grpc_reply *reply);
void thal_grpc_call_send_bytes(thal_grpc_call *call, thal_view message);

/* Between the call's own files. */
void thal_grpc_inbound_data(thal_grpc_call *call, thal_view bytes);
void thal_grpc_inbound_pump(thal_grpc_call *call);
void thal_grpc_inbound_deinit(thal_grpc_call *call);
void thal_grpc_outbound_finish(thal_grpc_call *call, thal_grpc_code code, const char *message);

#endif
