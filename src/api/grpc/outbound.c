/* From a method's replies to the stream: headers, messages in their order, and the status. */
#include "api/grpc/call.h"

#include "base/checked.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SMALLEST_COMPRESSED = 1024, /* Less saves no packet, and is not worth another thread's time. */
};

#define ACCEPTED_ENCODINGS "identity,deflate,gzip"

static void respond(thal_grpc_call *call, bool with_trailers)
{
    thal_pair fields[THAL_HTTP2_MAX_FIELDS] = {
        {":status", "200"},
        {"content-type", "application/grpc"},
        {"grpc-accept-encoding", ACCEPTED_ENCODINGS},
    };
    size_t count = 3;
    if (with_trailers) {
        for (size_t i = 0; i < call->trailer_count; i++)
            fields[count++] = call->trailers[i];
    } else if (call->coding_out != THAL_CODING_IDENTITY) {
        fields[count++] = (thal_pair){"grpc-encoding", thal_coding_name(call->coding_out)};
    }
    call->responded = true;
    thal_http2_respond(&call->stream, fields, count, with_trailers);
}

static void send_trailers(thal_grpc_call *call)
{
    if (call->responded)
        thal_http2_finish(&call->stream, call->trailers, call->trailer_count);
    else
        respond(call, true);
}

void thal_grpc_outbound_finish(thal_grpc_call *call, thal_grpc_code code, const char *message)
{
    call->trailers[call->trailer_count++] = (thal_pair){"grpc-status", "0"};
    if (code != THAL_GRPC_OK) {
        snprintf(call->code_text, sizeof call->code_text, "%d", (int)code);
        call->trailers[0].value = call->code_text;
    }
    if (message) {
        thal_grpc_add_status_message(&call->status_message, message);
        call->trailers[call->trailer_count++] =
            (thal_pair){"grpc-message", thal_text_string(&call->status_message)};
    }
    if (thal_list_is_empty(&call->outbox))
        send_trailers(call);
}

static void reserve_prefix(thal_text *text)
{
    static const char blank[THAL_GRPC_PREFIX_SIZE];
    thal_text_append(text, blank, sizeof blank);
}

thal_grpc_reply *thal_grpc_reply_create(thal_grpc_call *call)
{
    thal_grpc_reply *reply = malloc(sizeof *reply);
    if (!reply) {
        thal_grpc_call_finish(call, thal_fail_memory());
        return NULL;
    }
    *reply = (thal_grpc_reply){.call = call};
    reserve_prefix(&reply->text);
    return reply;
}

void thal_grpc_reply_destroy(thal_grpc_reply *reply)
{
    thal_response_destroy(reply->response);
    thal_text_deinit(&reply->text);
    free(reply);
}

static void on_sent(thal_task *task)
{
    thal_grpc_reply *reply = THAL_CONTAINER(task, thal_grpc_reply, chunk.done);
    thal_grpc_call *call = reply->call;
    size_t size = reply->size;
    thal_budget_refund(call->server->budget, reply->text.capacity);
    thal_grpc_reply_destroy(reply);
    thal_grpc_call_remove_load(call, size);
}

static void send_ready(thal_grpc_call *call)
{
    THAL_LIST_EACH (link, &call->outbox) {
        thal_grpc_reply *reply = THAL_CONTAINER(link, thal_grpc_reply, link);
        if (!reply->ready)
            return;
        thal_list_remove(link);
        reply->chunk = (thal_http2_chunk){{.run = on_sent}, reply->pieces, reply->piece_count};
        thal_budget_force(call->server->budget, reply->text.capacity);
        if (call->closed) {
            thal_loop_post(call->loop, &reply->chunk.done);
            continue;
        }
        if (!call->responded)
            respond(call, false);
        thal_http2_send(&call->stream, &reply->chunk);
    }
    if (call->trailer_count && !call->closed)
        send_trailers(call);
}

static void use_whole_text(thal_grpc_reply *reply)
{
    reply->whole = (uv_buf_t){.base = reply->text.data, .len = reply->text.size};
    reply->pieces = &reply->whole;
    reply->piece_count = 1;
}

static void on_compressed(thal_task *task)
{
    thal_grpc_reply *reply = THAL_CONTAINER(task, thal_grpc_reply, chunk.done);
    reply->ready = true;
    send_ready(reply->call);
}

/* A message that does not shrink, or for which memory is short, goes as it is. */
static void compress_reply(thal_task *task)
{
    thal_grpc_reply *reply = THAL_CONTAINER(task, thal_grpc_reply, chunk.done);
    thal_text packed = {0};
    reserve_prefix(&packed);
    uv_buf_t first = reply->pieces[0];
    reply->pieces[0].base += THAL_GRPC_PREFIX_SIZE;
    reply->pieces[0].len -= THAL_GRPC_PREFIX_SIZE;
    thal_status status =
        thal_deflate(reply->call->coding_out, reply->pieces, reply->piece_count, &packed);
    reply->pieces[0] = first;
    if (!status && packed.size < reply->size) {
        thal_grpc_put_prefix(packed.data, true, (uint32_t)(packed.size - THAL_GRPC_PREFIX_SIZE));
        thal_text_deinit(&reply->text);
        reply->text = packed;
        use_whole_text(reply);
    } else {
        thal_text_deinit(&packed);
    }
    thal_status_free(status);
    task->run = on_compressed;
    thal_loop_post(reply->call->loop, task);
}

void thal_grpc_reply_send(thal_grpc_reply *reply)
{
    thal_grpc_call *call = reply->call;
    if (reply->text.failed)
        thal_grpc_call_finish(call, thal_fail_memory());
    if (call->over) {
        thal_grpc_reply_destroy(reply);
        return;
    }
    if (!reply->piece_count)
        use_whole_text(reply);
    for (size_t i = 0; i < reply->piece_count; i++)
        reply->size += reply->pieces[i].len;
    thal_grpc_put_prefix(reply->text.data, false, (uint32_t)(reply->size - THAL_GRPC_PREFIX_SIZE));
    thal_grpc_call_add_load(call, reply->size);
    thal_list_insert(&call->outbox, &reply->link);
    if (reply->compressible && call->coding_out != THAL_CODING_IDENTITY &&
        reply->size >= SMALLEST_COMPRESSED) {
        reply->chunk.done.run = compress_reply;
        thal_pool_submit(thal_service_compute_pool(call->server->service), &reply->chunk.done);
    } else {
        reply->ready = true;
        send_ready(call);
    }
}

void thal_grpc_call_send_bytes(thal_grpc_call *call, thal_view message)
{
    thal_grpc_reply *reply = thal_grpc_reply_create(call);
    if (reply) {
        thal_text_append(&reply->text, message.data, message.size);
        thal_grpc_reply_send(reply);
    }
}
