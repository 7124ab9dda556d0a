#include "service/outputs.h"

#include "base/log.h"
#include "config/inputs.h"
#include "service/classify.h"

static bool is_as_declared(const thal_config_tensor *declared, const thal_tensor *output,
                           uint32_t lead)
{
    return output->datatype == declared->datatype && output->rank >= lead &&
           thal_shape_matches(output->shape + lead, output->rank - lead, declared->dims,
                              declared->rank);
}

static void warn_mismatch(const thal_config *config, const thal_config_tensor *declared,
                          const thal_tensor *output, const thal_request *request)
{
    bool batched = config->max_batch_size > 0;
    bool has_rows = batched && output->rank && output->shape[0] == request->rows;
    uint32_t lead = has_rows ? 1 : 0;
    thal_log(THAL_LOG_WARNING,
             "model '%s' gave output '%s' as %s %s, but its config declares %s %s. It is passed on "
             "as it is. To match it, write: output { name: \"%s\" data_type: %s dims: %s%s }%s",
             config->name, output->name, thal_datatype_name(output->datatype),
             thal_shape_text(output->shape, output->rank).text,
             thal_datatype_name(declared->datatype), thal_config_shape_text(config, declared).text,
             output->name, thal_datatype_config_name(output->datatype),
             output->rank > lead ? thal_shape_text(output->shape + lead, output->rank - lead).text
                                 : "[1]",
             has_rows && output->rank == 1 ? " reshape: { shape: [] }" : "",
             batched && !has_rows ? ", and return it with the batch dimension first" : "");
}

static bool is_state(const thal_model *model, const char *name)
{
    for (size_t i = 0; model && i < model->sequence.state_count; i++) {
        if (strcmp(model->sequence.states[i].output_name, name) == 0)
            return true;
    }
    return false;
}

/* Usually a misspelt name, which would otherwise show only as an answer without that output. */
static void warn_undeclared(thal_version *version, const char *name)
{
    const thal_config *config = version->config;
    if (!atomic_exchange(&version->output_warned[config->output_count], true))
        thal_log(THAL_LOG_WARNING,
                 "model '%s' gave output '%s', which its config does not list, so it is dropped. "
                 "Correct the name, or add it under output",
                 config->name, name);
}

static thal_status present(thal_version *version, const thal_config_tensor *declared,
                           const thal_request *request, thal_arena *arena, thal_tensor *output)
{
    const thal_config *config = version->config;
    bool batched = config->max_batch_size > 0;
    if (declared->has_reshape)
        THAL_TRY(thal_tensor_reshape(arena, output, declared->model_dims, declared->model_rank,
                                     declared->dims, declared->rank, batched));
    if (!is_as_declared(declared, output, batched ? 1 : 0) &&
        !atomic_exchange(&version->output_warned[declared - config->outputs], true))
        warn_mismatch(config, declared, output, request);

    const thal_wanted_output *wanted = thal_request_find_output(request, output->name);
    if (wanted && wanted->class_count)
        return thal_classify(declared, batched, wanted->class_count, arena, output);
    return THAL_OK;
}

void thal_outputs_prepare(thal_version *version, const thal_request *request,
                          thal_response *response)
{
    thal_response_body *body = &response->body;
    thal_status status = THAL_OK;
    size_t kept = 0;
    for (size_t i = 0; i < body->output_count; i++) {
        thal_tensor output = body->outputs[i];
        const thal_config_tensor *declared = thal_config_output(version->config, output.name);
        if (!declared && !is_state(version->model, output.name))
            warn_undeclared(version, output.name);
        if (status || !declared || !thal_request_wants(request, output.name)) {
            thal_buffer_release(output.buffer);
            continue;
        }
        status = present(version, declared, request, &response->arena, &output);
        body->outputs[kept++] = output;
    }
    body->output_count = kept;
    if (status)
        thal_response_set_error(response, status);
}
