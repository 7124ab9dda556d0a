#include "observe/trace/traceparent.h"

#include <inttypes.h>

/* version-trace-span-flags */
enum {
    TRACE_AT = 3,
    SPAN_AT = 36,
    FLAGS_AT = 53,
    SIZE = 55,
    LONGEST_STATE = 512,
};

static bool read_hex(const char *text, size_t size, uint64_t *out_value)
{
    static const char digits[] = "0123456789abcdef";
    *out_value = 0;
    for (size_t i = 0; i < size; i++) {
        const char *digit = memchr(digits, text[i], sizeof digits - 1);
        if (!digit)
            return false;
        *out_value = *out_value << 4 | (uint64_t)(digit - digits);
    }
    return true;
}

bool thal_traceparent_parse(thal_view text, thal_traceparent *out_parent)
{
    const char *at = text.data;
    thal_traceparent parent;
    uint64_t version;
    uint64_t flags;
    if (text.size < SIZE || at[TRACE_AT - 1] != '-' || at[SPAN_AT - 1] != '-' ||
        at[FLAGS_AT - 1] != '-' || !read_hex(at, 2, &version) ||
        !read_hex(at + TRACE_AT, 16, &parent.trace_id[0]) ||
        !read_hex(at + TRACE_AT + 16, 16, &parent.trace_id[1]) ||
        !read_hex(at + SPAN_AT, 16, &parent.span_id) || !read_hex(at + FLAGS_AT, 2, &flags))
        return false;
    /* Only a later version may have more fields. */
    if (version == 0xff || (text.size > SIZE && (version == 0 || at[SIZE] != '-')))
        return false;
    if (!parent.span_id || !(parent.trace_id[0] | parent.trace_id[1]))
        return false;
    parent.sampled = flags & 1;
    *out_parent = parent;
    return true;
}

bool thal_tracestate_is_valid(thal_view text)
{
    if (text.size > LONGEST_STATE)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        if ((text.data[i] < ' ' && text.data[i] != '\t') || text.data[i] > '~')
            return false;
    }
    return true;
}

void thal_traceparent_write_json(const thal_traceparent *parent, const char *state,
                                 thal_text *out_text)
{
    thal_text_printf(out_text,
                     "{\"traceparent\":\"00-%016" PRIx64 "%016" PRIx64 "-%016" PRIx64 "-0%d\"",
                     parent->trace_id[0], parent->trace_id[1], parent->span_id, parent->sampled);
    if (*state) {
        thal_text_add(out_text, ",\"tracestate\":");
        thal_text_add_json_string(out_text, state, strlen(state));
    }
    thal_text_add(out_text, "}");
}
