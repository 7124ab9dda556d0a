#include "api/grpc/framing.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    ALIGNMENT = alignof(max_align_t),
    GROWTH = 4,
    TIMEOUT_DIGITS = 8,
};

thal_grpc_code thal_grpc_code_of(thal_status status)
{
    if (!status)
        return THAL_GRPC_OK;
    switch (thal_status_code(status)) {
    case THAL_INTERNAL:
        return THAL_GRPC_INTERNAL;
    case THAL_NOT_FOUND:
        return THAL_GRPC_NOT_FOUND;
    case THAL_INVALID_ARG:
        return THAL_GRPC_INVALID_ARGUMENT;
    case THAL_UNAVAILABLE:
        return THAL_GRPC_UNAVAILABLE;
    case THAL_UNSUPPORTED:
        return THAL_GRPC_UNIMPLEMENTED;
    case THAL_ALREADY_EXISTS:
        return THAL_GRPC_ALREADY_EXISTS;
    case THAL_CANCELLED:
        return THAL_GRPC_CANCELLED;
    default:
        return THAL_GRPC_UNKNOWN;
    }
}

void thal_grpc_add_status_message(thal_text *text, const char *message)
{
    static const char hex[] = "0123456789ABCDEF";
    static const char cut_mark[] = "...";
    const size_t longest_character = 4 * strlen("%00");
    size_t limit = text->size + THAL_GRPC_MAX_STATUS_MESSAGE - strlen(cut_mark);
    for (const char *at = message; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        bool continues = (byte & 0xc0) == 0x80;
        if (text->size + (continues ? strlen("%00") : longest_character) > limit) {
            thal_text_add(text, cut_mark);
            return;
        }
        /* HTTP/2 forbids a space at either end of a value. */
        bool at_edge = at == message || !at[1];
        if (byte < ' ' || byte > '~' || byte == '%' || (byte == ' ' && at_edge)) {
            char escape[] = {'%', hex[byte >> 4], hex[byte & 15]};
            thal_text_append(text, escape, sizeof escape);
        } else {
            thal_text_append(text, at, 1);
        }
    }
}

bool thal_grpc_parse_timeout(thal_view value, uint64_t *out_ms)
{
    static const char units[] = {'H', 'M', 'S', 'm', 'u', 'n'};
    static const uint64_t unit_ns[] = {3600 * THAL_NS_PER_S, 60 * THAL_NS_PER_S, THAL_NS_PER_S,
                                       THAL_NS_PER_MS,       THAL_NS_PER_US,     1};
    uint64_t count;
    if (value.size < 2 || value.size > TIMEOUT_DIGITS + 1 ||
        !thal_parse_u64(value.data, value.size - 1, &count))
        return false;
    const char *unit = memchr(units, value.data[value.size - 1], sizeof units);
    if (unit)
        *out_ms = thal_deadline(THAL_NS_PER_MS - 1, count, unit_ns[unit - units]) / THAL_NS_PER_MS;
    return unit != NULL;
}

void thal_grpc_put_prefix(char *prefix, bool compressed, uint32_t size)
{
    prefix[0] = (char)compressed;
    for (int i = 0; i < 4; i++)
        prefix[1 + i] = (char)(size >> (24 - 8 * i));
}

static void take(thal_view *input, void *to, size_t size)
{
    if (size)
        memcpy(to, input->data, size);
    input->data += size;
    input->size -= size;
}

static thal_status read_prefix(thal_grpc_deframer *deframer, thal_grpc_code *out_code)
{
    const unsigned char *prefix = deframer->prefix;
    if (prefix[0] > 1) {
        *out_code = THAL_GRPC_INTERNAL;
        return thal_fail(THAL_INVALID_ARG,
                         "a message starts with the byte %u, but gRPC needs a compression flag of "
                         "0 or 1 and a 4-byte length before each message",
                         prefix[0]);
    }
    deframer->size = 0;
    for (int i = 1; i < THAL_GRPC_PREFIX_SIZE; i++)
        deframer->size = deframer->size << 8 | prefix[i];
    if (deframer->size > deframer->max_size) {
        *out_code = THAL_GRPC_RESOURCE_EXHAUSTED;
        return thal_fail(THAL_INVALID_ARG,
                         "the message has %zu bytes, but the limit is %zu; send less or raise "
                         "--grpc-max-message-size",
                         deframer->size, deframer->max_size);
    }
    return THAL_OK;
}

/* Raw contents come last in a request, so aligning the message's end aligns the last tensor. */
static size_t padding(const thal_grpc_deframer *deframer)
{
    return -deframer->size % ALIGNMENT;
}

static thal_status make_room(thal_grpc_deframer *deframer, size_t size)
{
    size_t needed = padding(deframer) + deframer->received + size;
    size_t whole = padding(deframer) + deframer->size;
    size_t capacity = needed > whole / GROWTH ? whole : needed * GROWTH;
    if (deframer->size < deframer->uncharged_below) {
        if (!deframer->buffer)
            deframer->buffer = thal_buffer_create(whole);
        return deframer->buffer ? THAL_OK : thal_fail_memory();
    }
    if (!deframer->buffer)
        deframer->buffer = thal_buffer_reuse(deframer->budget, whole);
    if (!deframer->buffer)
        return thal_buffer_create_charged(deframer->budget, capacity, &deframer->buffer);
    if (needed <= deframer->buffer->charged)
        return THAL_OK;
    return thal_buffer_resize(&deframer->buffer, capacity);
}

thal_status thal_grpc_deframe(thal_grpc_deframer *deframer, thal_view *input,
                              thal_grpc_message *out_message, thal_grpc_code *out_code)
{
    *out_message = (thal_grpc_message){0};
    *out_code = THAL_GRPC_UNAVAILABLE;
    if (deframer->prefix_size < THAL_GRPC_PREFIX_SIZE) {
        size_t size = THAL_MIN(THAL_GRPC_PREFIX_SIZE - deframer->prefix_size, input->size);
        take(input, deframer->prefix + deframer->prefix_size, size);
        deframer->prefix_size += size;
        if (deframer->prefix_size < THAL_GRPC_PREFIX_SIZE)
            return THAL_OK;
        THAL_TRY(read_prefix(deframer, out_code));
    }
    size_t size = THAL_MIN(deframer->size - deframer->received, input->size);
    THAL_TRY(make_room(deframer, size));
    char *start = deframer->buffer->bytes + padding(deframer);
    take(input, start + deframer->received, size);
    deframer->received += size;
    if (deframer->received == deframer->size) {
        *out_message =
            (thal_grpc_message){deframer->buffer, {start, deframer->size}, deframer->prefix[0]};
        deframer->buffer = NULL;
        deframer->prefix_size = deframer->received = 0;
    }
    return THAL_OK;
}

void thal_grpc_deframer_deinit(thal_grpc_deframer *deframer)
{
    thal_buffer_release(deframer->buffer);
    deframer->buffer = NULL;
}
