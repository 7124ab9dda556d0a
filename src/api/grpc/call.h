/* One gRPC call on one HTTP/2 stream. What its messages mean is up to its method.
 *
 * Threading: everything runs on the call's loop, except the `work` of thal_grpc_call_offload.
 * Ownership: the stream holds a reference, and so does whatever will come back to the call. */
#ifndef THAL_API_GRPC_CALL_H
#define THAL_API_GRPC_CALL_H

#include "api/grpc/inbound.h"
#include "api/grpc/metadata.h"
#include "api/grpc/outbound.h"
#include "base/checked.h"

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
    /* Optional. The call is about to end with a status that invites a retry. If this returns false,
     * it ends with INTERNAL instead. */
    bool (*allow_retry)(thal_grpc_call *call);
} thal_grpc_method;

typedef void thal_grpc_step(thal_grpc_call *call, void *context);

struct thal_grpc_call {
    thal_grpc_server *server;
    thal_grpc_peer *peer;
    thal_loop *loop;
    thal_http2_stream stream;
    thal_arena arena;
    thal_access *access; /* NULL without an access log. */

    /* Set by dispatch.c from the headers. These do not change once the call has started. */
    const thal_grpc_method *method;
    const thal_operation *operation; /* Only for thal_grpc_operation. */
    thal_api api;
    thal_grpc_metadata metadata;

    void *state; /* The method's own, from malloc. It is freed with the call. */

    /* Only call.c changes the rest. */
    bool over;        /* Finished or cancelled: no more messages pass, either way. */
    bool half_closed; /* The method has been told that the input has ended. */
    bool counted;     /* In the peer's `stream_count`. */
    size_t references;
    uv_timer_t *deadline;
    uint64_t deadline_ns; /* 0 without one. */
    thal_grpc_inbound in;
    thal_grpc_outbound out;
    struct {
        bool input_ended;
        bool stopping;
        bool pumping;
        size_t load_count;
        size_t load_bytes;
    } flow;
    struct {
        thal_task task;
        thal_grpc_step *work;
        thal_grpc_step *then; /* NULL unless a job is under way. */
        void *context;
    } job;
};

/* For methods. */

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

/* When memory is short, finishes the call and returns NULL. */
thal_grpc_reply *thal_grpc_call_create_reply(thal_grpc_call *call);
/* Takes the reply. Replies leave in the order of these calls, and are dropped if it is over. */
void thal_grpc_call_send(thal_grpc_call *call, thal_grpc_reply *reply);
void thal_grpc_call_send_bytes(thal_grpc_call *call, thal_view message);

/* For dispatch.c. */

static inline thal_grpc_call *thal_grpc_call_of(thal_http2_stream *stream)
{
    return THAL_CONTAINER(stream, thal_grpc_call, stream);
}

/* The call has one reference, which thal_grpc_call_on_closed drops. NULL when memory is short. */
thal_grpc_call *thal_grpc_call_create(thal_grpc_peer *peer);
/* After the headers, the call is started, finished, or refused as plain HTTP. */
void thal_grpc_call_start(thal_grpc_call *call);
void thal_grpc_call_refuse_plain_http(thal_grpc_call *call);
void thal_grpc_call_receive(thal_grpc_call *call, thal_view bytes);
void thal_grpc_call_on_end(thal_http2_stream *stream);
void thal_grpc_call_on_stop(thal_http2_stream *stream);
void thal_grpc_call_on_closed(thal_http2_stream *stream);

#endif
