#include "net/compress.h"

#include "base/checked.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
    LARGEST_STEP = 1 << 30, /* zlib counts in 32 bits. */
    OUTPUT_STEP = 16 << 10,
    SMALLEST_WINDOW_BITS = 10,
    WINDOW_BITS_OVER_MEMORY_LEVEL = 7, /* As in zlib's defaults. */
    GZIP_WRAPPER = 16,
};

static const char *const names[] = {"identity", "gzip", "deflate"};

const char *thal_coding_name(thal_coding coding)
{
    return names[coding];
}

bool thal_coding_parse(thal_view name, thal_coding *out_coding)
{
    for (size_t i = 0; i < THAL_COUNT(names); i++) {
        if (thal_view_is_any_case(name, names[i])) {
            *out_coding = (thal_coding)i;
            return true;
        }
    }
    return false;
}

static int with_wrapper(int window_bits, thal_coding coding)
{
    return window_bits + (coding == THAL_CODING_GZIP ? GZIP_WRAPPER : 0);
}

/* Tops up the stream's input from the `*left` bytes that follow what it has. */
static void feed(z_stream *stream, size_t *left)
{
    size_t step = THAL_MIN(*left, (size_t)LARGEST_STEP - stream->avail_in);
    stream->avail_in += (uInt)step;
    *left -= step;
}

static thal_status resize(const thal_inflate_options *options, size_t capacity, thal_inflated *out)
{
    size_t size;
    if (!thal_size_add(capacity, options->lead + options->padding, &size))
        return thal_fail_memory();
    return out->buffer ? thal_buffer_resize(&out->buffer, size)
                       : thal_buffer_create_charged(options->budget, size, &out->buffer);
}

static thal_status damaged(thal_coding coding, const char *reason)
{
    return thal_fail(THAL_INVALID_ARG,
                     "the data is not valid %s (%s); compress it as its encoding header says, or "
                     "leave that header out",
                     names[coding], reason);
}

static thal_status inflate_all(z_stream *stream, size_t left, const thal_inflate_options *options,
                               thal_inflated *out)
{
    /* One byte past the limit tells a stream that just fits from one that does not. */
    size_t most = THAL_MIN(options->limit, (size_t)PTRDIFF_MAX) + 1;
    size_t capacity = 0;
    for (;;) {
        if (out->size == capacity) {
            size_t step = capacity ? capacity : THAL_MAX(left, (size_t)OUTPUT_STEP);
            capacity += THAL_MIN(step, most - capacity);
            THAL_TRY(resize(options, capacity, out));
        }
        feed(stream, &left);
        uInt room = (uInt)THAL_MIN(capacity - out->size, (size_t)LARGEST_STEP);
        stream->next_out = (Bytef *)out->buffer->bytes + options->lead + out->size;
        stream->avail_out = room;
        int result = inflate(stream, Z_NO_FLUSH);
        out->size += room - stream->avail_out;

        out->too_large = out->size == most;
        if (out->too_large)
            return thal_fail(THAL_INVALID_ARG, "the data inflates to more than %zu bytes",
                             options->limit);
        if (result == Z_STREAM_END) {
            if (!stream->avail_in && !left)
                return resize(options, out->size, out);
            if (options->coding != THAL_CODING_GZIP)
                return damaged(options->coding, "bytes follow its end");
            inflateReset(stream); /* gzip members may be concatenated. */
        } else if (result == Z_MEM_ERROR) {
            return thal_fail_memory();
        } else if (result != Z_OK) {
            return damaged(options->coding, stream->msg ? stream->msg : "it is cut short");
        }
    }
}

thal_status thal_inflate(const void *bytes, size_t size, const thal_inflate_options *options,
                         thal_inflated *out_inflated)
{
    *out_inflated = (thal_inflated){0};
    z_stream stream = {.next_in = bytes};
    if (inflateInit2(&stream, with_wrapper(MAX_WBITS, options->coding)) != Z_OK)
        return thal_fail_memory();
    thal_status status = inflate_all(&stream, size, options, out_inflated);
    inflateEnd(&stream);
    if (status) {
        thal_buffer_release(out_inflated->buffer);
        *out_inflated = (thal_inflated){.too_large = out_inflated->too_large};
        return status;
    }
    out_inflated->bytes = out_inflated->buffer->bytes + options->lead;
    return THAL_OK;
}

static void deflate_piece(z_stream *stream, uv_buf_t piece, int flush, thal_text *text)
{
    stream->next_in = (const Bytef *)piece.base;
    size_t left = piece.len;
    do {
        stream->next_out = (Bytef *)thal_text_reserve(text, OUTPUT_STEP);
        if (!stream->next_out)
            return;
        stream->avail_out = OUTPUT_STEP;
        feed(stream, &left);
        deflate(stream, flush);
        text->size += OUTPUT_STEP - stream->avail_out;
    } while (left || stream->avail_in || !stream->avail_out);
}

thal_status thal_deflate(thal_coding coding, const uv_buf_t *pieces, size_t count,
                         thal_text *out_text)
{
    /* Setting up zlib's full tables would take longer than compressing a small reply. */
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].len;
    int bits = SMALLEST_WINDOW_BITS;
    while (bits < MAX_WBITS && size > (size_t)1 << (bits - 1))
        bits++;
    /* The fastest level: a client is waiting, and higher ones shrink tensors little more. */
    z_stream stream = {0};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, with_wrapper(bits, coding),
                     bits - WINDOW_BITS_OVER_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++)
        deflate_piece(&stream, pieces[i], Z_NO_FLUSH, out_text);
    deflate_piece(&stream, (uv_buf_t){0}, Z_FINISH, out_text);
    deflateEnd(&stream);
    return out_text->failed ? thal_fail_memory() : THAL_OK;
}
