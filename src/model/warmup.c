/* A sample of batch_size N is run as N requests of one row, as clients would send it. */
#include "model/warmup.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "config/inputs.h"
#include "model/sample.h"
#include "request/element.h"
#include "request/response.h"

#define REQUEST_OVERHEAD_BYTES 1024

typedef struct warmup_run {
    thal_feeder feeder;
    thal_latch done; /* Counts the batch and each of its requests. */
    _Atomic(thal_status) error;
} warmup_run;

/* Random bytes would be NaNs and wild indices, so only floats vary, between 0 and 1. */
static void fill_random(const thal_tensor *input)
{
    uint32_t state = 1;
    size_t width = thal_datatype_size(input->datatype);
    for (size_t at = 0; at < input->size && thal_datatype_is_real(input->datatype); at += width) {
        state = state * 1664525U + 1013904223U;
        thal_element_set((char *)input->data + at, input->datatype,
                         (double)(state >> 8) / (1 << 24));
    }
}

static thal_status fill_input(const thal_config *config, thal_pb spec, thal_tensor *input)
{
    size_t size;
    if (!thal_sample_size(input, &size) || size > THAL_SAMPLE_MAX_BYTES)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has shape %s; give real sizes, not -1, for at most 2 GiB",
                         input->name, thal_shape_text(input->shape, input->rank).text);
    if (thal_pb_has(spec, "input_data_file"))
        return thal_sample_read(input, config->directory, "warmup",
                                thal_pb_view(spec, "input_data_file"), size);
    THAL_TRY(thal_sample_fill(input, NULL, size));
    if (thal_pb_int(spec, "random_data"))
        fill_random(input);
    return THAL_OK;
}

static thal_status read_input(const thal_config *config, thal_pb spec, thal_arena *arena,
                              thal_tensor *input)
{
    size_t lead = config->max_batch_size ? 1 : 0;
    size_t rank = lead + thal_pb_count(spec, "dims");
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, rank);
    if (!shape)
        return thal_fail_memory();
    for (size_t i = 0; i < rank; i++)
        shape[i] = i < lead ? 1 : thal_pb_int_at(spec, "dims", i - lead);
    input->datatype = (thal_datatype)thal_pb_int(spec, "data_type");
    input->rank = (uint32_t)rank;
    input->shape = shape;
    return fill_input(config, spec, input);
}

/* Controls and states that the sample leaves out are those of a sequence of one request. */
static thal_status add_sequence_inputs(const thal_model *model, thal_pb sample,
                                       thal_request *request)
{
    thal_request_body *body = &request->body;
    size_t first = body->input_count;
    body->sequence_flags = THAL_SEQUENCE_START | THAL_SEQUENCE_END;
    THAL_TRY(thal_sequence_inputs_add(&model->sequence, NULL, request));
    for (size_t i = first; i < body->input_count; i++) {
        thal_pb given = thal_pb_find(sample, "inputs", body->inputs[i].name);
        if (given.message) {
            THAL_TRY(read_input(model->config, given, &request->arena, &body->inputs[i]));
            THAL_TRY(thal_tensor_check(&body->inputs[i], "input"));
        }
    }
    return THAL_OK;
}

static thal_status build_request(const thal_model *model, thal_pb sample, thal_request *request)
{
    const thal_config *config = model->config;
    for (thal_pb_entry entry = {0}; thal_pb_next(sample, "inputs", &entry);) {
        if (thal_sequence_inputs_has(&model->sequence, entry.key) &&
            !thal_config_input(config, thal_pb_keep(sample, entry.key)))
            continue;
        thal_tensor *input;
        THAL_TRY(thal_request_add_input(request, entry.key.data, entry.key.size, &input));
        const thal_config_tensor *declared = thal_config_input(config, input->name);
        if (declared && config->max_batch_size &&
            thal_pb_count(entry.child, "dims") == (size_t)declared->rank + 1)
            return thal_fail(THAL_INVALID_ARG,
                             "input '%s' has a dimension too many; batch_size gives the batch "
                             "dimension, so leave that out of dims",
                             input->name);
        THAL_TRY(read_input(config, entry.child, &request->arena, input));
    }
    request->body.model_name = config->name;
    THAL_TRY(thal_config_admit(config, request));
    return model->sequence.config ? add_sequence_inputs(model, sample, request) : THAL_OK;
}

static void on_response(void *context, thal_response *response, bool final)
{
    warmup_run *self = context;
    thal_status none = THAL_OK;
    if (response && response->body.error &&
        atomic_compare_exchange_strong(&self->error, &none, response->body.error))
        response->body.error = THAL_OK;
    thal_response_destroy(response);
    if (final)
        thal_latch_count_down(&self->done);
}

static bool on_finish(thal_feeder *feeder, thal_instance *instance)
{
    atomic_store(&instance->feeder, NULL);
    thal_latch_count_down(&THAL_CONTAINER(feeder, warmup_run, feeder)->done);
    return false;
}

static thal_status fill_batch(thal_batch *batch, const thal_request *sample, size_t count,
                              warmup_run *self)
{
    if (thal_batch_reserve(batch, count) < count)
        return thal_fail_memory();
    for (size_t i = 0; i < count; i++) {
        thal_request *request;
        THAL_TRY(thal_request_create_from(&sample->body, NULL, &request));
        request->rows = 1;
        request->on_response = on_response;
        request->context = self;
        thal_batch_add(batch, request);
    }
    return THAL_OK;
}

static thal_status run_once(thal_instance *instance, const thal_request *sample, size_t count)
{
    warmup_run self = {.feeder.on_finish = on_finish};
    thal_batch *batch = &instance->batch;
    thal_status status = fill_batch(batch, sample, count, &self);
    if (status) {
        for (size_t i = 0; i < batch->count; i++)
            thal_request_release(batch->requests[i]);
        thal_batch_clear(batch);
        return status;
    }
    thal_latch_init(&self.done, count + 1);
    atomic_store(&instance->feeder, &self.feeder);
    thal_instance_start(instance);
    thal_latch_wait(&self.done, THAL_NEVER);
    thal_latch_deinit(&self.done);
    return atomic_load(&self.error);
}

static thal_status check_batch_size(const thal_request *sample, size_t rows)
{
    size_t row_size =
        REQUEST_OVERHEAD_BYTES + thal_tensors_size(sample->body.inputs, sample->body.input_count);
    if (rows > 1 && rows > THAL_SAMPLE_MAX_BYTES / row_size)
        return thal_fail(THAL_INVALID_ARG, "batch_size %zu needs more than 2 GiB; lower it", rows);
    return THAL_OK;
}

static thal_status run_sample(thal_instance *instance, thal_pb sample)
{
    const thal_config *config = instance->model->config;
    size_t rows = config->max_batch_size ? (size_t)thal_pb_int(sample, "batch_size") : 1;
    int64_t repeats = THAL_MAX(thal_pb_int(sample, "count"), 1);
    thal_request *request = thal_request_create();
    thal_status status =
        request ? build_request(instance->model, sample, request) : thal_fail_memory();
    if (!status)
        status = check_batch_size(request, rows);
    for (int64_t i = 0; i < repeats && !status; i++)
        status = run_once(instance, request, THAL_MAX(rows, 1));
    thal_request_release(request);
    return status;
}

thal_status thal_instance_warm_up(thal_instance *instance)
{
    const thal_config *config = instance->model->config;
    for (size_t i = 0; i < thal_pb_count(config->message, "model_warmup"); i++) {
        thal_pb sample = thal_pb_child_at(config->message, "model_warmup", i);
        thal_view name = thal_pb_view(sample, "name");
        thal_status cause = run_sample(instance, sample);
        if (cause) {
            thal_status status = thal_config_fail(config, sample, NULL, "warm-up '%.*s' failed: %s",
                                                  THAL_VIEW(name), thal_status_message(cause));
            thal_status_free(cause);
            return status;
        }
        thal_log(THAL_LOG_VERBOSE, "%s ran warm-up '%.*s'", instance->info.name, THAL_VIEW(name));
    }
    return THAL_OK;
}
