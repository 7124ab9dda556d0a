/* Output. Frames are gathered into a batch and leave in one write. Small pieces are copied into
 * the batch; large ones go to the kernel from where they lie. At most one write is under way, so
 * what a slow reader has not taken stays with its streams, where it counts as back-pressure. */
#include "net/http2/connection.h"

#include "base/checked.h"

#include <assert.h>
#include <stdlib.h>

enum {
    FRAME_HEADER_SIZE = 9,
    FRAME_SIZE = 16 << 10, /* The most that nghttp2 puts in a DATA frame. */
    SMALLEST_BORROWED = 2 << 10,
    SEGMENTS_PER_FRAME = 2 * (FRAME_SIZE / SMALLEST_BORROWED) + 2,
    BATCH_SEGMENTS = 160,
    BATCH_SIZE = 1 << 20,
    KEPT_CAPACITY = 32 << 10,
};

/* A segment without a base stands for the next bytes of `copied`, which may still move. */
typedef struct thal_http2_batch {
    uv_buf_t segments[BATCH_SEGMENTS];
    size_t count;
    size_t size;
} thal_http2_batch;

static bool is_full(const thal_http2_batch *batch)
{
    return batch->size >= BATCH_SIZE || batch->count + SEGMENTS_PER_FRAME > BATCH_SEGMENTS;
}

static void add_copy(thal_http2_connection *connection, const void *bytes, size_t size)
{
    thal_http2_batch *batch = connection->batch;
    if (batch->count == 0 || batch->segments[batch->count - 1].base)
        batch->segments[batch->count++] = (uv_buf_t){0};
    batch->segments[batch->count - 1].len += size;
    batch->size += size;
    thal_text_append(&connection->copied, bytes, size);
}

static void add_body(thal_http2_connection *connection, char *bytes, size_t size)
{
    thal_http2_batch *batch = connection->batch;
    if (size < SMALLEST_BORROWED) {
        add_copy(connection, bytes, size);
    } else {
        batch->segments[batch->count++] = (uv_buf_t){.base = bytes, .len = size};
        batch->size += size;
    }
}

static void check(thal_http2_stream *stream, int result)
{
    if (result != 0)
        thal_http2_abort(stream->connection);
    thal_http2_flush_soon(stream->connection);
}

static void submit_fields(thal_http2_stream *stream, const thal_pair *fields, size_t count,
                          bool end)
{
    nghttp2_nv list[THAL_HTTP2_MAX_FIELDS];
    assert(count <= THAL_COUNT(list));
    for (size_t i = 0; i < count; i++)
        list[i] = (nghttp2_nv){(uint8_t *)fields[i].key, (uint8_t *)fields[i].value,
                               strlen(fields[i].key), strlen(fields[i].value), 0};
    check(stream, nghttp2_submit_headers(stream->connection->session,
                                         end ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE,
                                         stream->id, NULL, list, count, NULL));
}

/* A stream has a data source only while it has bytes, so trailers never wait for its window. */
static nghttp2_ssize measure_data(nghttp2_session *session, int32_t id, uint8_t *buffer,
                                  size_t room, uint32_t *flags, nghttp2_data_source *source,
                                  void *context)
{
    (void)session;
    (void)id;
    (void)buffer;
    (void)context;
    const thal_http2_stream *stream = source->ptr;
    size_t size = THAL_MIN(THAL_MIN(room, FRAME_SIZE), stream->queued);
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (size == stream->queued ? NGHTTP2_DATA_FLAG_EOF : 0);
    return (nghttp2_ssize)size;
}

int thal_http2_write_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                          size_t size, nghttp2_data_source *source, void *context)
{
    (void)session;
    (void)frame;
    thal_http2_connection *connection = context;
    thal_http2_stream *stream = source->ptr;
    add_copy(connection, header, FRAME_HEADER_SIZE);
    stream->queued -= size;
    stream->sent_ms = thal_http2_now_ms(connection);
    while (size) {
        const thal_http2_chunk *chunk =
            THAL_CONTAINER(stream->chunks.first, thal_http2_chunk, done);
        const uv_buf_t *piece = &chunk->pieces[stream->piece];
        size_t taken = THAL_MIN(size, piece->len - stream->offset);
        add_body(connection, piece->base + stream->offset, taken);
        size -= taken;
        stream->offset += taken;
        if (stream->offset < piece->len)
            break;
        stream->offset = 0;
        if (++stream->piece == chunk->piece_count) {
            stream->piece = 0;
            thal_task_push(&connection->finished, thal_task_pop(&stream->chunks));
        }
    }
    if (!stream->queued && stream->trailers)
        submit_fields(stream, stream->trailers, stream->trailer_count, true);
    return is_full(connection->batch) ? NGHTTP2_ERR_PAUSE : 0;
}

static bool fill_batch(thal_http2_connection *connection)
{
    while (!is_full(connection->batch)) {
        const uint8_t *bytes;
        nghttp2_ssize size = nghttp2_session_mem_send2(connection->session, &bytes);
        if (size <= 0)
            return size == 0 && !connection->copied.failed;
        add_copy(connection, bytes, (size_t)size);
    }
    return !connection->copied.failed;
}

/* Returns whether there may be more to send. */
static bool write_batch(thal_http2_connection *connection)
{
    thal_http2_batch batch;
    batch.count = batch.size = 0;
    connection->batch = &batch;
    bool filled = fill_batch(connection);
    connection->batch = NULL;
    if (!filled)
        thal_http2_abort(connection);
    if (!filled || !batch.count)
        return false;

    char *copied = connection->copied.data;
    for (size_t i = 0; i < batch.count; i++) {
        if (!batch.segments[i].base) {
            batch.segments[i].base = copied;
            copied += batch.segments[i].len;
        }
    }
    if (!thal_socket_write(connection->socket, batch.segments, batch.count, &connection->written)) {
        connection->writing = true;
        connection->write_moved_ms = thal_http2_now_ms(connection);
        connection->write_left = thal_socket_unsent(connection->socket);
        thal_http2_watch(connection);
    }
    return is_full(&batch);
}

static void release_written(thal_http2_connection *connection)
{
    connection->copied.size = 0;
    if (connection->copied.capacity > KEPT_CAPACITY)
        thal_text_deinit(&connection->copied);
    for (thal_task *done; (done = thal_task_pop(&connection->finished));)
        done->run(done);
}

static void destroy(thal_http2_connection *connection)
{
    release_written(connection);
    connection->options->handlers.on_disconnected(connection->context);
    thal_text_deinit(&connection->copied);
    free(connection);
}

static void flush(thal_task *task)
{
    thal_http2_connection *connection = THAL_CONTAINER(task, thal_http2_connection, flush);
    if (!connection->session) {
        destroy(connection);
        return;
    }
    bool more = false;
    if (!connection->closing && !connection->writing && thal_http2_has_preface(connection))
        more = write_batch(connection);
    connection->flush_pending = false;
    if (connection->writing)
        return;
    release_written(connection);
    if (more) {
        thal_http2_flush_soon(connection);
    } else if (!connection->closing && !nghttp2_session_want_read(connection->session) &&
               !nghttp2_session_want_write(connection->session)) {
        connection->closing = true;
        thal_socket_close(connection->socket);
    }
}

static void on_written(thal_task *task)
{
    thal_http2_connection *connection = THAL_CONTAINER(task, thal_http2_connection, written);
    connection->writing = false;
    release_written(connection);
    thal_http2_flush_soon(connection);
}

void thal_http2_output_init(thal_http2_connection *connection)
{
    connection->flush.run = flush;
    connection->written.run = on_written;
}

void thal_http2_flush_soon(thal_http2_connection *connection)
{
    if (!connection->flush_pending) {
        connection->flush_pending = true;
        thal_turn_defer(&connection->flush);
    }
}

void thal_http2_drop_output(thal_http2_stream *stream)
{
    for (thal_task *done; (done = thal_task_pop(&stream->chunks));)
        thal_task_push(&stream->connection->finished, done);
    stream->queued = 0;
}

void thal_http2_reset(thal_http2_stream *stream, uint32_t code)
{
    check(stream, nghttp2_submit_rst_stream(stream->connection->session, 0, stream->id, code));
}

void thal_http2_respond(thal_http2_stream *stream, const thal_pair *fields, size_t count, bool end)
{
    submit_fields(stream, fields, count, end);
}

void thal_http2_send(thal_http2_stream *stream, thal_http2_chunk *chunk)
{
    bool idle = stream->queued == 0;
    for (size_t i = 0; i < chunk->piece_count; i++)
        stream->queued += chunk->pieces[i].len;
    thal_task_push(&stream->chunks, &chunk->done);
    if (idle) {
        stream->sent_ms = thal_http2_now_ms(stream->connection);
        const nghttp2_data_provider2 source = {.source.ptr = stream, .read_callback = measure_data};
        check(stream, nghttp2_submit_data2(stream->connection->session, 0, stream->id, &source));
    }
}

void thal_http2_finish(thal_http2_stream *stream, const thal_pair *trailers, size_t count)
{
    stream->trailers = trailers;
    stream->trailer_count = count;
    if (!stream->queued)
        submit_fields(stream, trailers, count, true);
}

void thal_http2_go_away(thal_http2_connection *connection)
{
    int32_t last = nghttp2_session_get_last_proc_stream_id(connection->session);
    if (!thal_http2_has_preface(connection) ||
        nghttp2_submit_goaway(connection->session, 0, last, NGHTTP2_NO_ERROR, NULL, 0) != 0)
        thal_http2_abort(connection);
    thal_http2_flush_soon(connection);
}

void thal_http2_go_away_once(thal_http2_connection *connection)
{
    if (!connection->goaway_sent)
        thal_http2_go_away(connection);
    connection->goaway_sent = true;
}

void thal_http2_abort(thal_http2_connection *connection)
{
    connection->closing = true;
    thal_socket_abort(connection->socket);
}

void thal_http2_watch(thal_http2_connection *connection)
{
    /* Through the timer, so that no limit is enforced from inside one of nghttp2's callbacks. */
    if (!connection->watching && !connection->closing)
        thal_socket_set_timeout(connection->socket, 1);
    connection->watching = true;
}
