#include "api/grpc/outbound.h"

#include "base/checked.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SMALLEST_COMPRESSED = 1024, /* Compressing less saves no packet. */
    READING_NOTE_INTERVAL_MS = 2000,
};

#define ACCEPTED_ENCODINGS "identity,deflate,gzip"

void thal_grpc_outbound_init(thal_grpc_outbound *out)
{
    thal_list_init(&out->outbox);
    thal_list_init(&out->streamed);
}

void thal_grpc_outbound_deinit(thal_grpc_outbound *out)
{
    thal_text_deinit(&out->status_message);
}

static void respond(thal_grpc_outbound *out, bool with_trailers)
{
    thal_pair fields[THAL_HTTP2_MAX_FIELDS] = {
        {":status", "200"},
        {"content-type", "application/grpc"},
        {"grpc-accept-encoding", ACCEPTED_ENCODINGS},
    };
    size_t count = 3;
    if (with_trailers) {
        for (size_t i = 0; i < out->trailer_count; i++)
            fields[count++] = out->trailers[i];
    } else if (out->coding != THAL_CODING_IDENTITY) {
        fields[count++] = (thal_pair){"grpc-encoding", thal_coding_name(out->coding)};
    }
    out->responded = true;
    thal_http2_respond(out->stream, fields, count, with_trailers);
}

static void send_trailers(thal_grpc_outbound *out)
{
    if (out->responded)
        thal_http2_finish(out->stream, out->trailers, out->trailer_count);
    else
        respond(out, true);
}

void thal_grpc_outbound_finish(thal_grpc_outbound *out, thal_grpc_code code, const char *message)
{
    out->trailers[out->trailer_count++] = (thal_pair){"grpc-status", "0"};
    if (code != THAL_GRPC_OK) {
        snprintf(out->code_text, sizeof out->code_text, "%d", (int)code);
        out->trailers[0].value = out->code_text;
    }
    if (message) {
        thal_grpc_add_status_message(&out->status_message, message);
        out->trailers[out->trailer_count++] =
            (thal_pair){"grpc-message", thal_text_string(&out->status_message)};
    }
    if (thal_list_is_empty(&out->outbox))
        send_trailers(out);
}

static void reserve_prefix(thal_text *text)
{
    static const char blank[THAL_GRPC_PREFIX_SIZE];
    thal_text_append(text, blank, sizeof blank);
}

thal_grpc_reply *thal_grpc_reply_create(void)
{
    thal_grpc_reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    *reply = (thal_grpc_reply){0};
    reserve_prefix(&reply->text);
    return reply;
}

void thal_grpc_reply_destroy(thal_grpc_reply *reply)
{
    thal_response_destroy(reply->response);
    thal_text_deinit(&reply->text);
    free(reply);
}

/* A call's requests share one stream, so one's responses can wait long behind another's. Its client
 * must not then be taken for one that has stopped reading. */
static void note_reading(thal_grpc_outbound *out)
{
    uint64_t now_ms = uv_now(thal_loop_uv(out->peer->loop));
    if (now_ms < out->next_note_ms)
        return;
    out->next_note_ms = now_ms + READING_NOTE_INTERVAL_MS;
    THAL_LIST_EACH (link, &out->streamed)
        thal_request_note_reading(THAL_CONTAINER(link, thal_grpc_reply, link)->response->request);
}

static void on_sent(thal_task *task)
{
    thal_grpc_reply *reply = THAL_CONTAINER(task, thal_grpc_reply, chunk.done);
    thal_grpc_outbound *out = reply->out;
    size_t size = reply->size;
    thal_list_remove(&reply->link);
    if (!thal_list_is_empty(&out->streamed))
        note_reading(out);
    thal_budget_refund(out->peer->server->budget, reply->text.capacity);
    thal_grpc_reply_destroy(reply);
    out->on_sent(out, size);
}

static void send_ready(thal_grpc_outbound *out)
{
    THAL_LIST_EACH (link, &out->outbox) {
        thal_grpc_reply *reply = THAL_CONTAINER(link, thal_grpc_reply, link);
        if (!reply->ready)
            return;
        thal_list_remove(link);
        if (reply->response && reply->response->unread)
            thal_list_insert(&out->streamed, link);
        reply->chunk = (thal_http2_chunk){{.run = on_sent}, reply->pieces, reply->piece_count};
        thal_budget_force(out->peer->server->budget, reply->text.capacity);
        if (!out->stream) {
            thal_loop_post(out->peer->loop, &reply->chunk.done);
            continue;
        }
        if (!out->responded)
            respond(out, false);
        thal_http2_send(out->stream, &reply->chunk);
    }
    if (out->trailer_count && out->stream)
        send_trailers(out);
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
    send_ready(reply->out);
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
        thal_deflate(reply->out->coding, reply->pieces, reply->piece_count, &packed);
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
    thal_loop_post(reply->out->peer->loop, task);
}

size_t thal_grpc_reply_frame(thal_grpc_reply *reply)
{
    if (!reply->piece_count)
        use_whole_text(reply);
    for (size_t i = 0; i < reply->piece_count; i++)
        reply->size += reply->pieces[i].len;
    thal_grpc_put_prefix(reply->text.data, false, (uint32_t)(reply->size - THAL_GRPC_PREFIX_SIZE));
    return reply->size;
}

void thal_grpc_outbound_send(thal_grpc_outbound *out, thal_grpc_reply *reply)
{
    reply->out = out;
    thal_list_insert(&out->outbox, &reply->link);
    if (reply->compressible && out->coding != THAL_CODING_IDENTITY &&
        reply->size >= SMALLEST_COMPRESSED) {
        reply->chunk.done.run = compress_reply;
        thal_pool_submit(thal_service_compute_pool(out->peer->server->service), &reply->chunk.done);
    } else {
        reply->ready = true;
        send_ready(out);
    }
}
