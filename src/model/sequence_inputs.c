#include "model/sequence_inputs.h"

#include "base/checked.h"
#include "model/sample.h"

static void read_control(thal_pb message, const char *name, thal_control *control)
{
    *control =
        (thal_control){.name = name, .datatype = (thal_datatype)thal_pb_int(message, "data_type")};
    for (size_t i = 0; i < 2; i++) {
        if (thal_pb_has(message, "int32_false_true")) {
            int32_t value = (int32_t)thal_pb_int_at(message, "int32_false_true", i);
            control->datatype = THAL_TYPE_INT32;
            memcpy(control->false_true[i], &value, sizeof value);
        } else if (thal_pb_has(message, "fp32_false_true")) {
            float value = (float)thal_pb_double_at(message, "fp32_false_true", i);
            control->datatype = THAL_TYPE_FP32;
            memcpy(control->false_true[i], &value, sizeof value);
        } else if (thal_pb_has(message, "bool_false_true")) {
            control->datatype = THAL_TYPE_BOOL;
            control->false_true[i][0] = (char)thal_pb_int_at(message, "bool_false_true", i);
        }
    }
}

static thal_status read_file(const thal_config *config, thal_pb initial, size_t needed,
                             thal_tensor *tensor)
{
    thal_view name = thal_pb_view(initial, "data_file");
    thal_status status = thal_sample_read(tensor, config->directory, "initial_state", name, needed);
    if (!status)
        status = thal_tensor_check(tensor, "input");
    if (!status)
        return THAL_OK;
    thal_status located = thal_config_fail(config, initial, "data_file",
                                           "cannot use this initial_state's data_file: %s",
                                           thal_status_message(status));
    thal_status_free(status);
    return located;
}

static thal_status read_shapes(const thal_config *config, thal_pb state, thal_pb initial,
                               thal_state_spec *spec)
{
    size_t lead = config->max_batch_size ? 1 : 0;
    size_t rank = lead + thal_pb_count(state, "dims");
    if (rank > THAL_MAX_RANK)
        return thal_config_fail(config, state, "dims", "a state can have at most %zu dims",
                                THAL_MAX_RANK - lead);
    bool fits = !initial.message || lead + thal_pb_count(initial, "dims") == rank;
    int64_t *shape = spec->initial.shape;
    for (size_t i = 0; i < rank && fits; i++) {
        spec->pattern[i] = i < lead ? 1 : thal_pb_int_at(state, "dims", i - lead);
        shape[i] = spec->pattern[i] == -1 ? 1 : spec->pattern[i];
        if (initial.message && i >= lead)
            shape[i] = thal_pb_int_at(initial, "dims", i - lead);
    }
    if (!fits || !thal_shape_matches(shape, rank, spec->pattern, rank))
        return thal_config_fail(config, initial, "dims",
                                "initial_state must have the dims of its state; write those, with "
                                "a size in place of each -1");
    spec->initial.tensor.rank = (uint32_t)rank;
    spec->initial.tensor.shape = shape;
    return THAL_OK;
}

static thal_status read_state(const thal_config *config, thal_pb state, thal_state_spec *spec)
{
    thal_pb initial = thal_pb_has(state, "initial_state")
                          ? thal_pb_child_at(state, "initial_state", 0)
                          : (thal_pb){0};
    thal_tensor *tensor = &spec->initial.tensor;
    spec->output_name = thal_pb_string(state, "output_name");
    tensor->name = thal_pb_string(state, "input_name");
    tensor->datatype = (thal_datatype)thal_pb_int(state, "data_type");
    THAL_TRY(read_shapes(config, state, initial, spec));
    size_t size;
    if (!thal_sample_size(tensor, &size) || size > THAL_SAMPLE_MAX_BYTES)
        return thal_config_fail(config, initial.message ? initial : state, "dims",
                                "state '%s' would start with the shape %s; write real sizes, for "
                                "at most 2 GiB",
                                tensor->name, thal_shape_text(tensor->shape, tensor->rank).text);
    if (initial.message && thal_pb_has(initial, "data_file"))
        return read_file(config, initial, size, tensor);
    return thal_sample_fill(tensor, NULL, size);
}

thal_status thal_sequence_inputs_init(thal_sequence_inputs *inputs, thal_config *config)
{
    *inputs = (thal_sequence_inputs){0};
    thal_pb batcher = thal_pb_child(config->message, "sequence_batching");
    if (!batcher.message)
        return THAL_OK;
    inputs->config = config;
    for (size_t i = 0; i < thal_pb_count(batcher, "control_input"); i++) {
        thal_pb input = thal_pb_child_at(batcher, "control_input", i);
        for (size_t j = 0; j < thal_pb_count(input, "control"); j++) {
            thal_pb control = thal_pb_child_at(input, "control", j);
            read_control(control, thal_pb_string(input, "name"),
                         &inputs->controls[thal_pb_int(control, "kind")]);
        }
    }
    size_t count = thal_pb_count(batcher, "state");
    inputs->states = THAL_ARENA_NEW(&config->arena, thal_state_spec, count);
    if (!inputs->states)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        thal_pb state = thal_pb_child_at(batcher, "state", i);
        thal_view name = thal_pb_view(state, "input_name");
        if (thal_sequence_inputs_has(inputs, name))
            return thal_config_fail(config, state, "input_name",
                                    "input '%.*s' is already a state or a control; rename one",
                                    THAL_VIEW(name));
        THAL_TRY(read_state(config, state, &inputs->states[inputs->state_count++]));
    }
    return config->message.store->failed ? thal_fail_memory() : THAL_OK;
}

void thal_sequence_inputs_deinit(thal_sequence_inputs *inputs)
{
    for (size_t i = 0; i < inputs->state_count; i++)
        thal_buffer_release(inputs->states[i].initial.tensor.buffer);
}

bool thal_sequence_inputs_has(const thal_sequence_inputs *inputs, thal_view name)
{
    for (size_t i = 0; i < THAL_CONTROL_KINDS; i++) {
        if (inputs->controls[i].name && thal_view_is(name, inputs->controls[i].name))
            return true;
    }
    for (size_t i = 0; i < inputs->state_count; i++) {
        if (thal_view_is(name, inputs->states[i].initial.tensor.name))
            return true;
    }
    return false;
}

/* An empty input of that name, in place of any that the request had. */
static thal_status claim_input(thal_request *request, const char *name, thal_tensor **out_input)
{
    *out_input = thal_tensors_find(request->body.inputs, request->body.input_count, name);
    if (!*out_input)
        THAL_TRY(thal_request_add_input(request, "", 0, out_input));
    thal_buffer_release((*out_input)->buffer);
    **out_input = (thal_tensor){.name = name};
    return THAL_OK;
}

static thal_status fill_id(thal_tensor *input, const thal_request_body *body)
{
    if (input->datatype != THAL_TYPE_BYTES)
        return thal_sample_fill(input, &body->sequence_id, thal_datatype_size(input->datatype));
    uint32_t length = body->sequence_name ? (uint32_t)strlen(body->sequence_name) : 0;
    char *data = thal_tensor_allocate(input, sizeof length + length);
    if (!data)
        return thal_fail_memory();
    memcpy(data, &length, sizeof length);
    if (length)
        memcpy(data + sizeof length, body->sequence_name, length);
    return THAL_OK;
}

static thal_status add_controls(const thal_sequence_inputs *inputs, bool ready,
                                thal_request *request)
{
    static const int64_t ones[] = {1, 1};
    const bool values[THAL_CONTROL_KINDS] = {
        [THAL_CONTROL_START] = request->body.sequence_flags & THAL_SEQUENCE_START,
        [THAL_CONTROL_READY] = ready,
        [THAL_CONTROL_END] = request->body.sequence_flags & THAL_SEQUENCE_END,
    };
    /* Models that take their inputs by position expect them in this order. */
    static const thal_control_kind order[] = {THAL_CONTROL_START, THAL_CONTROL_END,
                                              THAL_CONTROL_READY, THAL_CONTROL_ID};
    for (size_t i = 0; i < THAL_COUNT(order); i++) {
        const thal_control *control = &inputs->controls[order[i]];
        if (!control->name)
            continue;
        thal_tensor *input;
        THAL_TRY(claim_input(request, control->name, &input));
        input->datatype = control->datatype;
        input->rank = inputs->config->max_batch_size ? 2 : 1;
        input->shape = ones;
        THAL_TRY(order[i] == THAL_CONTROL_ID
                     ? fill_id(input, &request->body)
                     : thal_sample_fill(input, control->false_true[values[order[i]]],
                                        thal_datatype_size(input->datatype)));
    }
    return THAL_OK;
}

static thal_status ask_for(thal_request *request, const char *name)
{
    thal_wanted_output *output;
    return thal_request_find_output(request, name)
               ? THAL_OK
               : thal_request_add_output(request, name, strlen(name), &output);
}

thal_status thal_sequence_inputs_add(const thal_sequence_inputs *inputs, const thal_state *states,
                                     thal_request *request)
{
    THAL_TRY(add_controls(inputs, true, request));
    if (inputs->state_count && !request->body.output_count) {
        for (size_t i = 0; i < inputs->config->output_count; i++) {
            const char *name = inputs->config->outputs[i].name;
            thal_wanted_output *output;
            THAL_TRY(thal_request_add_output(request, name, strlen(name), &output));
        }
        THAL_TRY(thal_request_index_outputs(request));
    }
    for (size_t i = 0; i < inputs->state_count; i++) {
        const thal_state_spec *spec = &inputs->states[i];
        const thal_state *state = states && states[i].tensor.name ? &states[i] : &spec->initial;
        thal_tensor *input;
        THAL_TRY(claim_input(request, state->tensor.name, &input));
        THAL_TRY(thal_tensor_share(&request->arena, &state->tensor, input));
        THAL_TRY(ask_for(request, spec->output_name));
    }
    return THAL_OK;
}

thal_status thal_sequence_inputs_pad(const thal_sequence_inputs *inputs, const thal_request *like,
                                     thal_request *request)
{
    request->body.model_name = inputs->config->name;
    request->body.model_version = like->body.model_version;
    request->rows = 1;
    for (size_t i = 0; i < like->body.input_count; i++) {
        thal_tensor *input;
        THAL_TRY(thal_request_add_input(request, "", 0, &input));
        THAL_TRY(thal_tensor_share(&request->arena, &like->body.inputs[i], input));
        size_t size;
        THAL_TRY(thal_sample_size(input, &size) ? thal_sample_fill(input, NULL, size)
                                                : thal_fail_memory());
    }
    for (size_t i = 0; i < like->body.output_count; i++)
        THAL_TRY(ask_for(request, like->body.outputs[i].name));
    return add_controls(inputs, false, request);
}

/* The shape in which to store `output`: its own, or else the declared one if that is fixed and has
 * as many elements. NULL if neither fits. */
static const int64_t *shape_for(const thal_state_spec *spec, const thal_tensor *output)
{
    const thal_tensor *initial = &spec->initial.tensor;
    size_t declared;
    size_t given;
    if (output->datatype != initial->datatype)
        return NULL;
    if (thal_shape_matches(output->shape, output->rank, spec->pattern, initial->rank))
        return output->rank ? output->shape : spec->pattern;
    bool is_as_large = thal_shape_count(spec->pattern, initial->rank, &declared) &&
                       thal_shape_count(output->shape, output->rank, &given) && given == declared;
    return is_as_large ? spec->pattern : NULL;
}

static void keep(const thal_sequence_inputs *inputs, const thal_state_spec *spec,
                 const thal_tensor *output, thal_state *state)
{
    thal_tensor *tensor = &state->tensor;
    thal_buffer_release(tensor->buffer);
    *tensor = *output;
    thal_buffer_retain(tensor->buffer);
    tensor->name = spec->initial.tensor.name;
    tensor->rank = spec->initial.tensor.rank;
    tensor->shape = memcpy(state->shape, shape_for(spec, output), tensor->rank * sizeof(int64_t));

    /* Copy a slice, which would keep its whole batch alive. If memory is short, keep it anyway. */
    bool is_slice = inputs->config->max_batch_size > 1 && output->size;
    thal_buffer *copy = is_slice ? thal_buffer_create(output->size) : NULL;
    if (copy) {
        tensor->data = memcpy(copy->bytes, output->data, output->size);
        thal_buffer_release(tensor->buffer);
        tensor->buffer = copy;
    }
}

thal_status thal_states_update(const thal_sequence_inputs *inputs, const thal_response_body *answer,
                               thal_state *states)
{
    for (size_t i = 0; i < inputs->state_count; i++) {
        const thal_state_spec *spec = &inputs->states[i];
        const thal_tensor *output =
            thal_tensors_find(answer->outputs, answer->output_count, spec->output_name);
        if (output && !shape_for(spec, output))
            return thal_fail(THAL_INTERNAL,
                             "model '%s' gave state '%s' as %s %s, but its config declares %s %s; "
                             "change one to match the other",
                             inputs->config->name, output->name,
                             thal_datatype_name(output->datatype),
                             thal_shape_text(output->shape, output->rank).text,
                             thal_datatype_name(spec->initial.tensor.datatype),
                             thal_shape_text(spec->pattern, spec->initial.tensor.rank).text);
    }
    for (size_t i = 0; i < inputs->state_count; i++) {
        const thal_tensor *output =
            thal_tensors_find(answer->outputs, answer->output_count, inputs->states[i].output_name);
        if (output)
            keep(inputs, &inputs->states[i], output, &states[i]);
    }
    return THAL_OK;
}

void thal_states_reset(const thal_sequence_inputs *inputs, thal_state *states)
{
    for (size_t i = 0; i < inputs->state_count; i++) {
        thal_buffer_release(states[i].tensor.buffer);
        states[i].tensor = (thal_tensor){0};
    }
}
