/* Joins a workload's steps into batches and encodes them, with their data in shared memory if the
 * options ask for that. One region holds every input, and one place for each output. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/io.h"
#include "tools/perf/workload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ALIGNMENT = 64,
};

static thal_status fail_too_large(void)
{
    return thal_fail(THAL_INVALID_ARG, "the requests are over 2 GiB; lower -b, or use less data");
}

static thal_status open_memory(thal_workload *self)
{
    const char *key = thal_arena_printf(&self->arena, "/thalassa_perf_%d_%ju", (int)getpid(),
                                        (uintmax_t)thal_now_ns());
    if (!key)
        return thal_fail_memory();
    self->memory.fd = shm_open(key, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (self->memory.fd < 0)
        return thal_fail_errno(errno, "cannot create shared memory in /dev/shm");
    self->memory.key = key;
    return THAL_OK;
}

/* `data` is NULL for an output. */
static thal_status place(thal_workload *self, const void *data, size_t size, thal_shm_slice *out)
{
    if (size > THAL_WORKLOAD_MAX_SIZE || self->memory.size > THAL_WORKLOAD_MAX_SIZE)
        return fail_too_large();
    *out = (thal_shm_slice){self->memory.key + 1, self->memory.size, size};
    self->memory.size += size / ALIGNMENT * ALIGNMENT + ALIGNMENT;
    int error = posix_fallocate(self->memory.fd, 0, (off_t)self->memory.size);
    if (!error && data)
        error = thal_write_all_at(self->memory.fd, data, size, out->offset);
    return error ? thal_fail_errno(error, "cannot fit %zu bytes in /dev/shm", self->memory.size)
                 : THAL_OK;
}

static thal_status place_output(thal_workload *self, const thal_workload_tensor *output,
                                thal_shm_slice *out_slice)
{
    size_t each = thal_datatype_size(output->datatype) * self->options->batch_size;
    size_t size;
    if (!each || !thal_shape_count(output->shape, output->rank, &size))
        size = self->options->output_memory_size;
    else if (!thal_size_mul(size, each, &size))
        return fail_too_large();
    return place(self, NULL, size, out_slice);
}

/* The rows of one input, from the step `first` on. Nameless if they leave it out. */
static thal_status join_rows(const thal_workload *self, thal_arena *arena,
                             const thal_workload_stream *stream, size_t first, size_t input,
                             thal_tensor *out_tensor)
{
    const thal_tensor *lead = &stream->steps[first % stream->step_count].inputs[input];
    *out_tensor = *lead;
    if (!self->batched || self->inputs[input].is_shape)
        return THAL_OK;
    size_t size = 0;
    for (size_t i = 0; i < self->options->batch_size; i++) {
        const thal_tensor *row = &stream->steps[(first + i) % stream->step_count].inputs[input];
        if (row->name != lead->name ||
            !thal_shape_equal(row->shape, row->rank, lead->shape, lead->rank))
            return thal_fail(THAL_INVALID_ARG,
                             "input '%s' differs in shape between the steps of a batch; use -b 1",
                             self->inputs[input].name);
        size += row->size;
        if (size > THAL_WORKLOAD_MAX_SIZE)
            return fail_too_large();
    }
    if (!lead->name)
        return THAL_OK;
    char *data = thal_arena_alloc(arena, size + 1, 1);
    int64_t *shape = THAL_ARENA_NEW(arena, int64_t, lead->rank + 1);
    if (!data || !shape)
        return thal_fail_memory();
    shape[0] = self->options->batch_size;
    memcpy(shape + 1, lead->shape, lead->rank * sizeof *shape);
    *out_tensor =
        (thal_tensor){lead->name, lead->datatype, lead->rank + 1, shape, data, .size = size};
    for (size_t i = 0; i < self->options->batch_size; i++) {
        const thal_tensor *row = &stream->steps[(first + i) % stream->step_count].inputs[input];
        data = mempcpy(data, row->data, row->size);
    }
    return THAL_OK;
}

/* `outputs` is NULL without shared memory. */
static thal_status encode_request(thal_workload *self, thal_arena *arena,
                                  const thal_workload_stream *stream, size_t index,
                                  const thal_shm_slice *outputs)
{
    thal_request_body body = self->common;
    body.inputs = THAL_ARENA_NEW(arena, thal_tensor, self->input_count + 1);
    thal_shm_slice *slices =
        THAL_ARENA_NEW(arena, thal_shm_slice, self->input_count + self->output_count + 1);
    if (!body.inputs || !slices)
        return thal_fail_memory();
    for (size_t i = 0; i < self->input_count; i++) {
        thal_tensor *input = &body.inputs[body.input_count];
        THAL_TRY(join_rows(self, arena, stream, index * self->options->batch_size, i, input));
        if (input->name && outputs)
            THAL_TRY(place(self, input->data, input->size, &slices[body.input_count]));
        body.input_count += input->name != NULL;
    }
    if (outputs)
        memcpy(slices + body.input_count, outputs, self->output_count * sizeof *outputs);
    thal_workload_request *request = &stream->requests[index];
    THAL_TRY(thal_client_encode_tail(&self->options->client, &body, outputs ? slices : NULL,
                                     &request->tail, &request->binary_size));
    self->encoded_size += request->tail.size;
    return self->encoded_size > THAL_WORKLOAD_MAX_SIZE ? fail_too_large() : THAL_OK;
}

/* As many batches as it takes to use each step. The last one wraps around. */
static thal_status encode_stream(thal_workload *self, thal_workload_stream *stream,
                                 const thal_shm_slice *outputs)
{
    size_t count = (stream->step_count - 1) / self->options->batch_size + 1;
    stream->requests = THAL_ARENA_NEW(&self->arena, thal_workload_request, count);
    if (!stream->requests)
        return thal_fail_memory();
    stream->request_count = count;
    for (size_t i = 0; i < count; i++) {
        thal_arena arena = {0};
        thal_status status = encode_request(self, &arena, stream, i, outputs);
        thal_arena_deinit(&arena);
        THAL_TRY(status);
    }
    return THAL_OK;
}

static thal_status place_outputs(thal_workload *self, thal_shm_slice **out_slices)
{
    THAL_TRY(open_memory(self));
    *out_slices = THAL_ARENA_NEW(&self->arena, thal_shm_slice, self->output_count + 1);
    self->common.outputs = THAL_ARENA_NEW(&self->arena, thal_wanted_output, self->output_count + 1);
    if (!*out_slices || !self->common.outputs)
        return thal_fail_memory();
    self->common.output_count = self->output_count;
    for (size_t i = 0; i < self->output_count; i++) {
        self->common.outputs[i].name = self->outputs[i].name;
        THAL_TRY(place_output(self, &self->outputs[i], &(*out_slices)[i]));
    }
    return THAL_OK;
}

thal_status thal_workload_encode(thal_workload *workload)
{
    const thal_perf_options *options = workload->options;
    thal_shm_slice *outputs = NULL;
    if (options->shared_memory)
        THAL_TRY(place_outputs(workload, &outputs));
    for (size_t i = 0; i < workload->stream_count; i++)
        THAL_TRY(encode_stream(workload, &workload->streams[i], outputs));
    thal_client_encode_path(&options->client, options->model, options->version, options->streaming,
                            &workload->path);
    thal_client_encode_head(&options->client, &workload->common, options->streaming,
                            &workload->head);
    thal_text_string(&workload->path);
    if (workload->path.failed || workload->head.failed)
        return thal_fail_memory();
    if (!options->shared_memory)
        return THAL_OK;
    const char *key = workload->memory.key;
    THAL_TRY(thal_status_prefix(
        thal_client_register_memory(workload->client, key + 1, key, workload->memory.size),
        "cannot register shared memory, for which the server must allow it and share this user "
        "and /dev/shm"));
    workload->memory.registered = true;
    return THAL_OK;
}
