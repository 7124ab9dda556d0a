/* Answers as people read them, as image_client prints them, and as JSON. */
#include "api/kserve/tensor_json.h"
#include "base/checked.h"
#include "base/utf8.h"
#include "tools/infer/internal.h"

/* Appends a server's text, with control characters replaced. */
static void add_shown(thal_text *text, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        thal_text_append(text, (unsigned char)bytes[i] < ' ' ? "?" : &bytes[i], 1);
}

/* SCORE:INDEX[:LABEL] becomes SCORE (INDEX) = LABEL. */
static void add_class(thal_text *text, const char *element, size_t size)
{
    static const char *const openings[] = {"    ", " (", " = "};
    const char *end = element + size;
    for (size_t part = 0; element && part < THAL_COUNT(openings); part++) {
        const char *colon = part < 2 ? memchr(element, ':', (size_t)(end - element)) : NULL;
        thal_text_add(text, openings[part]);
        add_shown(text, element, (size_t)((colon ? colon : end) - element));
        thal_text_add(text, part == 1 ? ")" : "");
        element = colon ? colon + 1 : NULL;
    }
    thal_text_add(text, "\n");
}

static void write_classes(const thal_infer_job *job, const thal_tensor *output, thal_text *text)
{
    size_t row_size = output->rank ? (size_t)output->shape[output->rank - 1] : 1;
    size_t offset = 0;
    const char *element;
    size_t size;
    for (size_t i = 0; row_size && thal_bytes_next(output, &offset, &element, &size); i++) {
        if (i % row_size == 0 && job->picture_count)
            thal_text_printf(text, "Image '%s':\n", thal_infer_picture_path(job, i / row_size));
        else if (i % row_size == 0)
            thal_text_printf(text, "Row %zu:\n", i / row_size);
        add_class(text, element, size);
    }
}

static void write_strings(const thal_tensor *output, thal_text *text)
{
    size_t offset = 0;
    const char *element;
    size_t size;
    while (thal_bytes_next(output, &offset, &element, &size)) {
        thal_text_add(text, "    ");
        if (thal_utf8_valid_prefix(element, size) == size)
            thal_text_add_json_string(text, element, size);
        else
            thal_text_printf(text, "(%zu bytes that are not text)", size);
        thal_text_add(text, "\n");
    }
}

/* A line for each run of the last dimension. */
static thal_status write_numbers(const thal_tensor *output, thal_text *text)
{
    int64_t length = output->rank ? output->shape[output->rank - 1] : 1;
    thal_tensor row = {.name = output->name,
                       .datatype = output->datatype,
                       .rank = 1,
                       .shape = &length,
                       .size = (size_t)length * thal_datatype_size(output->datatype)};
    for (size_t offset = 0; offset < output->size; offset += row.size) {
        row.data = (const char *)output->data + offset;
        thal_text_add(text, "    ");
        THAL_TRY(thal_tensor_write_json(&row, text));
        thal_text_add(text, "\n");
    }
    return THAL_OK;
}

thal_status thal_infer_write_text(const thal_infer_job *job, const thal_response *response,
                                  thal_text *text)
{
    const thal_response_body *body = &response->body;
    bool classified = job->output_count && job->outputs[0].class_count;
    if (job->picture_count)
        thal_text_printf(text, "Request %zu, batch size %u\n", job->request_number,
                         job->options->batch_size);
    for (size_t i = 0; job->picture_count && !classified && i < job->options->batch_size; i++)
        thal_text_printf(text, "Image '%s'\n", thal_infer_picture_path(job, i));
    for (size_t i = 0; i < body->output_count; i++) {
        const thal_tensor *output = &body->outputs[i];
        if (!classified || body->output_count > 1) {
            add_shown(text, output->name, strlen(output->name));
            thal_text_printf(text, " %s %s\n", thal_datatype_name(output->datatype),
                             thal_shape_text(output->shape, output->rank).text);
        }
        if (output->datatype != THAL_TYPE_BYTES)
            THAL_TRY(write_numbers(output, text));
        else if (classified)
            write_classes(job, output, text);
        else
            write_strings(output, text);
    }
    return THAL_OK;
}

static void add_string(thal_text *text, const char *before, const char *string)
{
    thal_text_add(text, before);
    thal_text_add_json_string(text, string, strlen(string));
}

static thal_status write_output(const thal_tensor *output, thal_text *text)
{
    add_string(text, "{\"name\":", output->name);
    add_string(text, ",\"datatype\":", thal_datatype_name(output->datatype));
    thal_text_add(text, ",\"shape\":[");
    for (uint32_t i = 0; i < output->rank; i++)
        thal_text_printf(text, "%s%jd", i ? "," : "", (intmax_t)output->shape[i]);
    thal_text_add(text, "],\"data\":[");
    THAL_TRY(thal_tensor_write_json(output, text));
    thal_text_add(text, "]}");
    return THAL_OK;
}

thal_status thal_infer_write_json(const thal_infer_job *job, const thal_response *response,
                                  thal_text *text)
{
    add_string(text, "{\"model_name\":", job->options->model);
    if (response->model_version >= 0)
        thal_text_printf(text, ",\"model_version\":\"%jd\"", (intmax_t)response->model_version);
    for (size_t i = 0; job->picture_count && i < job->options->batch_size; i++)
        add_string(text, i ? "," : ",\"images\":[", thal_infer_picture_path(job, i));
    thal_text_add(text, job->picture_count ? "],\"outputs\":[" : ",\"outputs\":[");
    for (size_t i = 0; i < response->body.output_count; i++) {
        thal_text_add(text, i ? "," : "");
        THAL_TRY(write_output(&response->body.outputs[i], text));
    }
    thal_text_add(text, "]}\n");
    return THAL_OK;
}
