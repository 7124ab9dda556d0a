#include "observe/trace/json.h"

#include "base/checked.h"
#include "base/number.h"
#include "request/half.h"

#include <inttypes.h>

enum {
    PIECE_SIZE = 64 << 10, /* A tensor's text can be many times its size, so it leaves in pieces. */
};

typedef struct writer {
    FILE *file;
    thal_text text;
} writer;

static void flush(writer *out)
{
    if (out->text.size)
        fwrite(out->text.data, 1, out->text.size, out->file);
    out->text.size = 0;
}

static void add_string(thal_text *text, const char *string)
{
    thal_text_add_json_string(text, string, strlen(string));
}

static void add_number(thal_text *text, thal_datatype datatype, const char *at)
{
    union {
        uint64_t bits;
        float single;
        double real;
    } value = {0};
    size_t size = thal_datatype_size(datatype);
    memcpy(&value, at, size);
    uint64_t sign = UINT64_C(1) << (size * 8 - 1);
    if (datatype <= THAL_TYPE_UINT64)
        thal_text_add_u64(text, value.bits);
    else if (datatype <= THAL_TYPE_INT64)
        thal_text_add_i64(text, (int64_t)((value.bits ^ sign) - sign));
    else if (datatype == THAL_TYPE_FP64)
        thal_text_add_double(text, value.real);
    else if (datatype == THAL_TYPE_FP32)
        thal_text_add_float(text, value.single);
    else if (datatype == THAL_TYPE_FP16)
        thal_text_add_float(text, thal_fp16_to_float((uint16_t)value.bits));
    else
        thal_text_add_float(text, thal_bf16_to_float((uint16_t)value.bits));
    if (text->size > 2 && memcmp(text->data + text->size - 2, ".0", 2) == 0)
        text->size -= 2;
}

static void add_numbers(writer *out, const thal_tensor *tensor)
{
    size_t step = thal_datatype_size(tensor->datatype);
    for (size_t at = 0; step && at + step <= tensor->size; at += step) {
        thal_text_add(&out->text, at ? "," : "");
        add_number(&out->text, tensor->datatype, (const char *)tensor->data + at);
        if (out->text.size > PIECE_SIZE)
            flush(out);
    }
}

/* Each element is in quotes, inside the one string that holds them all. */
static void add_elements(writer *out, const thal_tensor *tensor)
{
    thal_text quoted = {0};
    const char *element;
    size_t size;
    for (size_t at = 0, i = 0; thal_bytes_next(tensor, &at, &element, &size); i++) {
        quoted.size = 0;
        thal_text_add_json_string(&quoted, element, size);
        thal_text_add(&out->text, i ? ",\\\"" : "\\\"");
        if (!quoted.failed)
            thal_text_append(&out->text, quoted.data + 1, quoted.size - 2);
        thal_text_add(&out->text, "\\\"");
        if (out->text.size > PIECE_SIZE)
            flush(out);
    }
    thal_text_deinit(&quoted);
}

static void add_tensor(writer *out, const thal_trace_record *record, size_t index)
{
    thal_text *text = &out->text;
    const thal_tensor *tensor = &record->tensors[index];
    thal_text_printf(text,
                     ",{\"id\":%" PRIu64 ",\"activity\":\"%s\",\"tensor\":{\"name\":", record->id,
                     index < record->input_count ? "TENSOR_QUEUE_INPUT" : "TENSOR_BACKEND_OUTPUT");
    add_string(text, tensor->name);
    thal_text_add(text, ",\"data\":\"");
    if (tensor->datatype == THAL_TYPE_BYTES)
        add_elements(out, tensor);
    else
        add_numbers(out, tensor);
    thal_text_add(text, "\",\"shape\":\"");
    for (uint32_t i = 0; i < tensor->rank; i++)
        thal_text_printf(text, "%s%" PRId64, i ? "," : "", tensor->shape[i]);
    thal_text_printf(text, "\",\"dtype\":\"%s\"}}", thal_datatype_name(tensor->datatype));
}

static void add_model(thal_text *text, const thal_trace_record *record)
{
    thal_text_printf(text, "{\"id\":%" PRIu64 ",\"model_name\":", record->id);
    add_string(text, record->model_name);
    thal_text_printf(text, ",\"model_version\":%" PRId64, record->model_version);
    if (*record->request_id) {
        thal_text_add(text, ",\"request_id\":");
        add_string(text, record->request_id);
    }
    if (record->parent_id)
        thal_text_printf(text, ",\"parent_id\":%" PRIu64, record->parent_id);
    thal_text_add(text, "}");
}

static void add_timestamps(thal_text *text, const thal_trace_record *record)
{
    for (thal_trace_moment moment = 0; moment < THAL_TRACE_MOMENT_COUNT; moment++) {
        if (record->ns[moment])
            thal_text_printf(
                text, ",{\"id\":%" PRIu64 ",\"timestamps\":[{\"name\":\"%s\",\"ns\":%" PRIu64 "}]}",
                record->id, thal_trace_moment_name(moment, record->protocol), record->ns[moment]);
    }
}

void thal_trace_write_json(const thal_trace *trace, FILE *file)
{
    writer out = {.file = file};
    THAL_LIST_EACH (link, &trace->records) {
        const thal_trace_record *record = THAL_CONTAINER(link, thal_trace_record, link);
        thal_text_add(&out.text, record->parent_id ? "," : "");
        add_model(&out.text, record);
        if (trace->values.of[THAL_TRACE_LEVEL] & THAL_TRACE_TIMESTAMPS)
            add_timestamps(&out.text, record);
        for (size_t i = 0; i < record->tensor_count; i++)
            add_tensor(&out, record, i);
        flush(&out);
    }
    thal_text_deinit(&out.text);
}
