/* An inference response as JSON, and the list of tensors that follow it in binary. */
#include "api/kserve/codec_private.h"

#include "api/kserve/tensor_json.h"
#include "base/number.h"

static void add_string(thal_text *json, const char *string)
{
    thal_text_add_json_string(json, string, strlen(string));
}

/* An output that the request lists has its own setting, whatever `binary_data_output` says. */
static bool is_binary(const thal_response *response, size_t index, thal_kserve_reply_form form)
{
    const thal_wanted_output *wanted =
        thal_request_find_output(response->request, response->body.outputs[index].name);
    return wanted ? wanted->tag == THAL_OUTPUT_BINARY : form.binary_by_default;
}

size_t thal_kserve_json_output_size(const thal_response *response, thal_kserve_reply_form form)
{
    size_t size = 0;
    for (size_t i = 0; i < response->body.output_count; i++) {
        if (!is_binary(response, i, form))
            size += response->body.outputs[i].size;
    }
    return size;
}

void thal_encode_parameter(thal_text *json, const thal_parameter *parameter)
{
    add_string(json, parameter->name);
    thal_text_add(json, ":");
    switch (parameter->kind) {
    case THAL_PARAMETER_BOOL:
        thal_text_add(json, parameter->as.boolean ? "true" : "false");
        break;
    case THAL_PARAMETER_INT:
        thal_text_add_i64(json, parameter->as.integer);
        break;
    case THAL_PARAMETER_UINT:
        thal_text_add_u64(json, parameter->as.unsigned_integer);
        break;
    case THAL_PARAMETER_DOUBLE:
        thal_text_add_double(json, parameter->as.real);
        break;
    case THAL_PARAMETER_STRING:
        add_string(json, parameter->as.string);
        break;
    }
}

void thal_encode_identity(thal_text *json, const thal_response *response)
{
    const char *id = response->request->body.id;
    thal_text_add(json, "{");
    if (*id) {
        thal_text_add(json, "\"id\":");
        add_string(json, id);
        thal_text_add(json, ",");
    }
    thal_text_add(json, "\"model_name\":");
    add_string(json, response->model_name);
    thal_text_add(json, ",\"model_version\":\"");
    thal_text_add_i64(json, response->model_version);
    thal_text_add(json, "\"");
}

static void add_envelope(thal_text *json, const thal_response *response)
{
    thal_encode_identity(json, response);
    for (size_t i = 0; i < response->body.parameter_count; i++) {
        thal_text_add(json, i ? "," : ",\"parameters\":{");
        thal_encode_parameter(json, &response->body.parameters[i]);
    }
    if (response->body.parameter_count)
        thal_text_add(json, "}");
}

static void add_description(thal_text *json, const thal_tensor *output)
{
    thal_text_add(json, "\"name\":");
    add_string(json, output->name);
    thal_text_add(json, ",\"datatype\":\"");
    thal_text_add(json, thal_datatype_name(output->datatype));
    thal_text_add(json, "\",\"shape\":[");
    for (size_t i = 0; i < output->rank; i++) {
        if (i)
            thal_text_add(json, ",");
        thal_text_add_i64(json, output->shape[i]);
    }
    thal_text_add(json, "]");
}

static thal_status add_binary(thal_response *response, const thal_tensor *output,
                              thal_kserve_reply *reply)
{
    thal_text_add(&reply->json, ",\"parameters\":{\"binary_data_size\":");
    thal_text_add_u64(&reply->json, output->size);
    thal_text_add(&reply->json, "}");
    if (output->size == 0)
        return THAL_OK;
    if (!reply->binary)
        reply->binary =
            THAL_ARENA_NEW(&response->arena, const thal_tensor *, response->body.output_count);
    if (!reply->binary)
        return thal_fail_memory();
    reply->binary[reply->binary_count++] = output;
    return THAL_OK;
}

thal_status thal_kserve_encode_infer(thal_response *response, thal_kserve_reply_form form,
                                     thal_kserve_reply *out_reply)
{
    thal_text *json = &out_reply->json;
    add_envelope(json, response);
    thal_text_add(json, ",\"outputs\":[");
    for (size_t i = 0; i < response->body.output_count; i++) {
        const thal_tensor *output = &response->body.outputs[i];
        thal_text_add(json, i ? ",{" : "{");
        add_description(json, output);
        if (is_binary(response, i, form)) {
            THAL_TRY(add_binary(response, output, out_reply));
        } else if (output->memory != THAL_MEMORY_SHARED) {
            thal_text_add(json, ",\"data\":[");
            THAL_TRY(thal_tensor_write_json(output, json));
            thal_text_add(json, "]");
        }
        thal_text_add(json, "}");
    }
    thal_text_add(json, "]}");
    return json->failed ? thal_fail_memory() : THAL_OK;
}
