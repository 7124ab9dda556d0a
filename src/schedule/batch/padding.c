#include "schedule/batch/padding.h"

#include "base/checked.h"
#include "base/log.h"
#include "request/resize.h"
#include "schedule/batch/check/row_compare.h"

#include <inttypes.h>

/* Floats reveal any effect of the padding, but a label changes only near a tie. */
enum {
    ENOUGH_FLOATS = 8,
    ENOUGH_LABELS = 256
};

/* Lives in the client's request's arena. */
typedef struct padded {
    thal_padding *padding;
    thal_request *request;
    uint32_t length;
    thal_request *copy;      /* A reference to the one that is running. */
    thal_response *response; /* Its response, until its end. */
    thal_response *trimmed;  /* The padded answer, while the request runs again to check it. */
} padded;

static bool is_padded(const thal_config_tensor *declared, uint32_t dimension)
{
    return declared && declared->padded_dims >> dimension & 1;
}

/* The first output whose shape may depend on more than the length, or NULL. */
static const thal_config_tensor *find_variable_output(const thal_config *config)
{
    for (size_t i = 0; i < config->output_count; i++) {
        const thal_config_tensor *output = &config->outputs[i];
        for (uint32_t at = 0; at < THAL_MIN(output->model_rank, THAL_MAX_RANK - 1); at++) {
            if (output->model_dims[at] == -1 && !is_padded(output, at + 1))
                return output;
        }
    }
    return NULL;
}

bool thal_padding_fixes_outputs(const thal_config *config)
{
    return !find_variable_output(config);
}

void thal_padding_init(thal_padding *self, const thal_model *model, thal_own_runner *runner)
{
    *self = (thal_padding){.model = model, .runner = runner};
    thal_config *config = model->config;
    if (!config->is_padded)
        return;
    self->agreed_counts = THAL_ARENA_NEW(&config->arena, atomic_uint, config->output_count);
    self->changes_answers = !self->agreed_counts; /* What cannot be checked is not done. */
    const thal_config_tensor *output = find_variable_output(config);
    if (output && !thal_model_is_repeatable(model))
        thal_log(THAL_LOG_WARNING,
                 "model '%s' pads its inputs, but does not trim the variable dimension of output "
                 "'%s'; if that follows the inputs' length, add output { name: \"%s\" } to padding",
                 config->name, output->name, output->name);
}

/* A request's inputs are in the config's order. */
static bool lacks_a_padded_input(const thal_config *config, const thal_request_body *body)
{
    for (size_t i = 0, given = 0; i < config->input_count; i++) {
        const thal_config_tensor *declared = &config->inputs[i];
        if (given < body->input_count && strcmp(body->inputs[given].name, declared->name) == 0)
            given++;
        else if (declared->padded_dims)
            return true;
    }
    return false;
}

uint32_t thal_padding_length_of(const thal_config *config, const thal_request *request)
{
    const thal_request_body *body = &request->body;
    if (body->sequence_id || body->sequence_name || lacks_a_padded_input(config, body))
        return 0;
    int64_t length = 0;
    for (size_t i = 0; i < request->body.input_count; i++) {
        const thal_tensor *input = &request->body.inputs[i];
        const thal_config_tensor *declared = thal_config_input(config, input->name);
        for (uint32_t at = 1; at < input->rank; at++) {
            if (!is_padded(declared, at))
                continue;
            if (!input->size || (length && length != input->shape[at]))
                return 0;
            length = input->shape[at];
        }
    }
    return length <= UINT32_MAX ? (uint32_t)length : 0;
}

static thal_status trim_output(const padded *self, thal_tensor *output)
{
    const thal_config *config = self->padding->model->config;
    const thal_config_tensor *declared = thal_config_output(config, output->name);
    if (!declared || !declared->padded_dims)
        return THAL_OK;
    int64_t shape[THAL_MAX_RANK];
    bool fits = output->rank == declared->model_rank + 1;
    for (uint32_t at = 0; at < output->rank && fits; at++) {
        fits = !is_padded(declared, at) || output->shape[at] == self->length;
        shape[at] = is_padded(declared, at) ? self->request->length : output->shape[at];
    }
    if (!fits)
        return thal_fail(THAL_INTERNAL,
                         "output '%s' has shape %s for inputs of length %u, so it cannot be "
                         "trimmed; correct its entry in the padding of model '%s'",
                         output->name, thal_shape_text(output->shape, output->rank).text,
                         self->length, config->name);
    size_t size;
    thal_tensor trimmed = *output;
    trimmed.buffer = NULL;
    char *data = thal_resize_bound(output, shape, (thal_view){0}, &size)
                     ? thal_tensor_allocate(&trimmed, size)
                     : NULL;
    if (!data)
        return thal_fail_memory();
    trimmed.size = thal_resize(output, shape, (thal_view){0}, data);
    thal_buffer_release(output->buffer);
    *output = trimmed;
    /* A response's shapes are in its own arena. */
    memcpy((int64_t *)output->shape, shape, output->rank * sizeof *shape);
    return THAL_OK;
}

static void trim(const padded *self, thal_response *response)
{
    thal_status status = THAL_OK;
    for (size_t i = 0; i < response->body.output_count && !status; i++) {
        status = thal_tensor_check(&response->body.outputs[i], "output");
        if (!status)
            status = trim_output(self, &response->body.outputs[i]);
    }
    if (status)
        thal_response_set_error(response, status);
}

static bool is_same(const padded *self, const thal_tensor *output, const thal_tensor *alone)
{
    if (!output || !thal_shape_equal(output->shape, output->rank, alone->shape, alone->rank))
        return false;
    thal_view expected = {alone->data, alone->size};
    return thal_row_is_close((thal_view){output->data, output->size}, expected, alone->datatype,
                             self->padding->model->plan.uses_gpu ? THAL_CLOSE_LOW_PRECISION
                                                                 : THAL_CLOSE_OTHER_KERNELS,
                             thal_row_magnitude(expected, alone->datatype));
}

/* NULL for an output that the config does not list, which no client gets. */
static atomic_uint *agreed_count_of(const thal_padding *padding, const thal_tensor *output)
{
    const thal_config *config = padding->model->config;
    const thal_config_tensor *declared = thal_config_output(config, output->name);
    return declared ? &padding->agreed_counts[declared - config->outputs] : NULL;
}

static bool has_unchecked_output(const thal_padding *padding, const thal_response_body *body)
{
    for (size_t i = 0; i < body->output_count; i++) {
        const atomic_uint *agreed = agreed_count_of(padding, &body->outputs[i]);
        unsigned enough =
            thal_datatype_is_real(body->outputs[i].datatype) ? ENOUGH_FLOATS : ENOUGH_LABELS;
        if (agreed && atomic_load(agreed) < enough)
            return true;
    }
    return false;
}

/* A mistake in the config would otherwise show only as a model that runs everything again. */
static void report_failure(const padded *self)
{
    const thal_model_info *model = &self->padding->model->info;
    if (!atomic_exchange(&self->padding->has_reported_failure, true))
        thal_log(THAL_LOG_WARNING,
                 "a request to model '%s' version %" PRId64 " ran again, because it failed when it "
                 "was padded from %u to %u, and not alone; unless that is too long for the model, "
                 "check the pad values and the trimmed outputs: %s",
                 model->name, model->version, self->request->length, self->length,
                 thal_status_message(self->trimmed->body.error));
}

static void judge(const padded *self, const thal_response_body *alone)
{
    thal_padding *padding = self->padding;
    const thal_response_body *trimmed = &self->trimmed->body;
    for (size_t i = 0; i < alone->output_count; i++) {
        const thal_tensor *output = &alone->outputs[i];
        if (is_same(self, thal_tensors_find(trimmed->outputs, trimmed->output_count, output->name),
                    output))
            continue;
        if (!atomic_exchange(&padding->changes_answers, true))
            thal_log(THAL_LOG_WARNING,
                     "model '%s' version %" PRId64 " now batches only equal shapes, because output "
                     "'%s' changed when a request was padded from %u to %u; pad the model's mask "
                     "too, check the pad values, and trim each output that follows the length",
                     padding->model->info.name, padding->model->info.version, output->name,
                     self->request->length, self->length);
        return;
    }
    for (size_t i = 0; i < alone->output_count; i++) {
        atomic_uint *agreed = agreed_count_of(padding, &alone->outputs[i]);
        if (agreed)
            atomic_fetch_add(agreed, 1);
    }
}

static thal_status create_copy(padded *self, thal_response_callback *on_response)
{
    THAL_TRY(thal_own_copy(self->request, &self->copy));
    self->copy->rows = self->request->rows;
    self->copy->on_response = on_response;
    self->copy->context = self;
    return THAL_OK;
}

static void end_copy(padded *self)
{
    if (!self->copy->is_trial)
        thal_timing_extend(&self->request->timing, &self->copy->timing);
    thal_request_release(self->copy);
}

static void on_unpadded_response(void *context, thal_response *response, bool final)
{
    padded *self = context;
    response = thal_own_response(&self->response, response, final);
    if (!final)
        return;
    end_copy(self);
    bool has_succeeded = response && !response->body.error;
    if (has_succeeded && self->trimmed->body.error)
        report_failure(self);
    else if (has_succeeded)
        judge(self, &response->body);
    thal_response_destroy(self->trimmed);
    thal_request_respond(self->request, response, true);
}

static bool must_run_unpadded(const padded *self, const thal_response *response)
{
    const thal_padding *padding = self->padding;
    return thal_model_is_repeatable(padding->model) && !thal_request_is_cancelled(self->request) &&
           (response->body.error || has_unchecked_output(padding, &response->body) ||
            atomic_load(&padding->changes_answers));
}

static void on_padded_response(void *context, thal_response *response, bool final)
{
    padded *self = context;
    response = thal_own_response(&self->response, response, final);
    if (!final)
        return;
    end_copy(self);
    if (response && !response->body.error)
        trim(self, response);
    if (!response || !must_run_unpadded(self, response)) {
        thal_request_respond(self->request, response, true);
        return;
    }
    thal_status status = create_copy(self, on_unpadded_response);
    if (status) {
        thal_response_destroy(response);
        thal_request_fail(self->request, status);
        return;
    }
    self->trimmed = response;
    self->copy->is_trial = !response->body.error;
    thal_request_retain(self->copy);
    self->padding->runner->run(self->padding->runner, self->copy);
}

static thal_status grow_input(const padded *self, const thal_tensor *from, thal_tensor *input)
{
    const thal_config_tensor *declared =
        thal_config_input(self->padding->model->config, from->name);
    if (!declared || !declared->padded_dims)
        return THAL_OK;
    /* A copy's shapes are in its own arena. */
    int64_t *shape = (int64_t *)input->shape;
    for (uint32_t at = 1; at < input->rank; at++) {
        if (is_padded(declared, at))
            shape[at] = self->length;
    }
    size_t size;
    return thal_resize_bound(from, shape, declared->pad_element, &size) &&
                   thal_tensor_allocate(input, size)
               ? THAL_OK
               : thal_fail_memory();
}

thal_status thal_padding_begin(thal_padding *self, thal_request *request, uint32_t length,
                               thal_request **out_copy)
{
    padded *its = THAL_ARENA_NEW(&request->arena, padded, 1);
    if (!its)
        return thal_fail_memory();
    *its = (padded){.padding = self, .request = request, .length = length};
    THAL_TRY(create_copy(its, on_padded_response));
    for (size_t i = 0; i < request->body.input_count; i++) {
        thal_status status = grow_input(its, &request->body.inputs[i], &its->copy->body.inputs[i]);
        if (status) {
            thal_request_release(its->copy);
            return status;
        }
    }
    thal_request_retain(its->copy);
    *out_copy = its->copy;
    return THAL_OK;
}

void thal_padding_fill(thal_request *request)
{
    if (request->on_response != on_padded_response)
        return;
    const padded *self = request->context;
    for (size_t i = 0; i < request->body.input_count; i++) {
        thal_tensor *input = &request->body.inputs[i];
        const thal_config_tensor *declared =
            thal_config_input(self->padding->model->config, input->name);
        if (declared && declared->padded_dims)
            thal_resize(&self->request->body.inputs[i], input->shape, declared->pad_element,
                        (char *)input->data);
    }
}
