/* A workload's steps: generated, from a folder of raw files, or from JSON files. */
#include "base/base64.h"
#include "base/checked.h"
#include "os/file.h"
#include "os/text_file.h"
#include "tools/perf/workload.h"

#include <stdlib.h>

enum {
    MAX_JSON_SIZE = 256 << 20,
    RANDOM_INTEGER_LIMIT = 100,
};

typedef struct reader {
    thal_workload *workload;
    thal_text bytes; /* Of the tensor that is being read. */
    unsigned short random[3];
} reader;

static thal_status add_stream(thal_workload *self)
{
    thal_workload_stream *streams =
        thal_arena_grow(&self->arena, self->streams, self->stream_count, sizeof *streams);
    if (!streams)
        return thal_fail_memory();
    self->streams = streams;
    streams[self->stream_count++] = (thal_workload_stream){0};
    return THAL_OK;
}

/* To the last stream. Returns its inputs, or NULL when memory is short. */
static thal_tensor *add_step(thal_workload *self)
{
    thal_workload_stream *stream = &self->streams[self->stream_count - 1];
    thal_workload_step *steps =
        thal_arena_grow(&self->arena, stream->steps, stream->step_count, sizeof *steps);
    thal_tensor *inputs = THAL_ARENA_NEW(&self->arena, thal_tensor, self->input_count + 1);
    if (!steps || !inputs)
        return NULL;
    stream->steps = steps;
    steps[stream->step_count++].inputs = inputs;
    return inputs;
}

static void add_dimensions(thal_text *text, const thal_workload_tensor *input, int64_t length)
{
    thal_text_add(text, input->name);
    for (uint32_t i = 0; i < input->rank; i++)
        thal_text_printf(text, "%s%jd", i ? "," : ":",
                         (intmax_t)(input->shape[i] < 0 ? length : input->shape[i]));
}

/* Gives each variable dimension the default length, if there is one. */
static thal_status settle_shape(thal_workload *self, thal_workload_tensor *input)
{
    size_t count;
    if (thal_shape_count(input->shape, input->rank, &count))
        return THAL_OK;
    int64_t length = self->options->default_length;
    const char *earlier = self->facts.assumed_shapes;
    thal_text text = {0};
    add_dimensions(&text, input, length ? length : 16);
    thal_status status = THAL_OK;
    if (!length) {
        status = thal_fail(THAL_INVALID_ARG,
                           "input '%s' has the variable shape %s; give its size, as in --shape %s",
                           input->name, thal_shape_text(input->shape, input->rank).text,
                           thal_text_string(&text));
    } else {
        self->facts.assumed_shapes = thal_arena_printf(
            &self->arena, "%s%s%s", earlier, earlier[0] ? " " : "", thal_text_string(&text));
        status = self->facts.assumed_shapes ? THAL_OK : thal_fail_memory();
        for (uint32_t i = 0; i < input->rank; i++)
            input->shape[i] = input->shape[i] < 0 ? length : input->shape[i];
    }
    thal_text_deinit(&text);
    return status;
}

/* Moves the reader's bytes into a tensor. */
static thal_status keep(reader *self, const thal_workload_tensor *input, thal_tensor *out_tensor)
{
    thal_arena *arena = &self->workload->arena;
    if (arena->size + self->bytes.size > THAL_WORKLOAD_MAX_SIZE)
        return thal_fail(THAL_INVALID_ARG, "the input data is over 2 GiB; use less");
    *out_tensor = (thal_tensor){
        .name = input->name,
        .datatype = input->datatype,
        .rank = input->rank,
        .shape = thal_arena_copy(arena, input->shape, input->rank * sizeof(int64_t)),
        .data = thal_arena_copy(arena, thal_text_string(&self->bytes), self->bytes.size),
        .size = self->bytes.size,
    };
    self->bytes.size = 0;
    if (self->bytes.failed || !out_tensor->shape || !out_tensor->data)
        return thal_fail_memory();
    return thal_tensor_check(out_tensor, "input");
}

static void add_string(thal_text *bytes, const char *string, size_t size)
{
    thal_text_append(bytes, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    thal_text_append(bytes, string, size);
}

static void add_generated_string(reader *self, bool zero)
{
    const thal_perf_options *options = self->workload->options;
    if (options->string_data) {
        add_string(&self->bytes, options->string_data, strlen(options->string_data));
        return;
    }
    thal_text_append(&self->bytes, &options->string_length, sizeof(uint32_t));
    for (uint32_t i = 0; i < options->string_length; i++)
        thal_text_append(&self->bytes,
                         &(char){(char)(zero ? '0' : 'a' + nrand48(self->random) % 26)}, 1);
}

/* Random bytes would hold NaNs and wild indices, which change what a model costs. */
static thal_status add_generated_number(reader *self, thal_datatype datatype, bool zero)
{
    thal_json value = {.kind = THAL_JSON_INT};
    if (!zero && datatype >= THAL_TYPE_FP16)
        value = (thal_json){.kind = THAL_JSON_DOUBLE, .as.real = erand48(self->random)};
    else if (!zero && !self->workload->options->zero_integers)
        value.as.integer =
            nrand48(self->random) % (datatype == THAL_TYPE_BOOL ? 2 : RANDOM_INTEGER_LIMIT);
    return thal_add_json_elements(&self->bytes, datatype, &value);
}

static thal_status generate(reader *self, const thal_workload_tensor *input, bool zero)
{
    const thal_perf_options *options = self->workload->options;
    size_t each = thal_datatype_size(input->datatype);
    if (!each)
        each = 4 + (options->string_data ? strlen(options->string_data) : options->string_length);
    size_t count;
    size_t size;
    if (!thal_shape_count(input->shape, input->rank, &count) ||
        !thal_size_mul(count, each, &size) || size > THAL_WORKLOAD_MAX_SIZE)
        return thal_fail(THAL_INVALID_ARG, "input '%s' would be over 2 GiB; give a smaller --shape",
                         input->name);
    if (input->is_shape)
        return thal_fail(
            THAL_INVALID_ARG,
            "input '%s' holds a shape, which cannot be made up; give --input-data FILE",
            input->name);
    for (size_t i = 0; i < count; i++) {
        if (input->example && !(input->datatype == THAL_TYPE_BYTES && options->string_data))
            THAL_TRY(thal_add_json_elements(&self->bytes, input->datatype, input->example));
        else if (input->datatype == THAL_TYPE_BYTES)
            add_generated_string(self, zero);
        else
            THAL_TRY(add_generated_number(self, input->datatype, zero));
    }
    return THAL_OK;
}

/* A file of strings has one on each line. */
static thal_status read_raw(reader *self, const thal_workload_tensor *input, const char *path)
{
    thal_arena arena = {0};
    char *bytes = NULL;
    size_t size = 0;
    thal_status status =
        (input->datatype == THAL_TYPE_BYTES ? thal_text_file_read : thal_file_read)(
            &arena, path, THAL_WORKLOAD_MAX_SIZE, &bytes, &size);
    if (!status && input->datatype != THAL_TYPE_BYTES)
        thal_text_append(&self->bytes, bytes, size);
    for (size_t at = 0; !status && input->datatype == THAL_TYPE_BYTES && at < size;) {
        const char *end = memchr(bytes + at, '\n', size - at);
        size_t length = end ? (size_t)(end - bytes) - at : size - at;
        add_string(&self->bytes, bytes + at, length);
        at += length + 1;
    }
    thal_arena_deinit(&arena);
    return status;
}

/* `source` is "random", "zero" or a folder. */
static thal_status read_single_step(reader *self, const char *source, bool is_folder)
{
    thal_workload *workload = self->workload;
    THAL_TRY(add_stream(workload));
    thal_tensor *step = add_step(workload);
    if (!step)
        return thal_fail_memory();
    for (size_t i = 0; i < workload->input_count; i++) {
        thal_workload_tensor *input = &workload->inputs[i];
        const char *path = thal_path_join(&workload->arena, source, input->name);
        size_t count;
        if (!path)
            return thal_fail_memory();
        if (is_folder && !thal_path_stays_inside(input->name))
            return thal_fail(THAL_INVALID_ARG, "no file in %s can be named '%s'; use a JSON file",
                             source, input->name);
        if (input->optional && (is_folder ? !thal_path_exists(path)
                                          : !thal_shape_count(input->shape, input->rank, &count)))
            continue;
        THAL_TRY(settle_shape(workload, input));
        THAL_TRY(is_folder ? read_raw(self, input, path) : generate(self, input, source[0] == 'z'));
        THAL_TRY(keep(self, input, &step[i]));
    }
    return THAL_OK;
}

static thal_status read_shape(const thal_json *value, thal_workload_tensor *input)
{
    bool valid = value->kind == THAL_JSON_ARRAY && value->size == input->rank;
    for (size_t i = 0; valid && i < value->size; i++) {
        valid = value->as.items[i].kind == THAL_JSON_INT && value->as.items[i].as.integer >= 0;
        input->shape[i] = value->as.items[i].as.integer;
    }
    return valid ? THAL_OK
                 : thal_fail(THAL_INVALID_ARG,
                             "\"shape\" must be a list of %u sizes, without the batch dimension",
                             input->rank);
}

static thal_status read_content(reader *self, thal_datatype datatype, const thal_json *content)
{
    const thal_json *encoded = thal_json_member(content, "b64");
    if (!encoded)
        return thal_add_json_elements(&self->bytes, datatype, content);
    if (encoded->kind != THAL_JSON_STRING)
        return thal_fail(THAL_INVALID_ARG, "\"b64\" must be a string");
    char *bytes = thal_text_reserve(&self->bytes, encoded->size);
    if (!bytes)
        return thal_fail_memory();
    if (!thal_base64_decode(encoded->as.string, encoded->size, bytes, &self->bytes.size))
        return thal_fail(THAL_INVALID_ARG, "\"b64\" is not base64");
    return THAL_OK;
}

static thal_status read_value(reader *self, thal_workload_tensor *input, const thal_json *value,
                              thal_tensor *out_tensor)
{
    const thal_json *content = thal_json_member(value, "content");
    const thal_json *shape = thal_json_member(value, "shape");
    if (!shape)
        THAL_TRY(settle_shape(self->workload, input));
    thal_workload_tensor shaped = *input;
    thal_status status = shape ? read_shape(shape, &shaped) : THAL_OK;
    if (!status)
        status = read_content(self, input->datatype, content ? content : value);
    THAL_TRY(thal_status_prefix(status, "input '%s'", input->name));
    return keep(self, &shaped, out_tensor);
}

static thal_status read_step(reader *self, const thal_json *item)
{
    thal_workload *workload = self->workload;
    if (item->kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "a step must be an object that maps inputs to values");
    thal_tensor *step = add_step(workload);
    if (!step)
        return thal_fail_memory();
    for (size_t i = 0; i < workload->input_count; i++) {
        thal_workload_tensor *input = &workload->inputs[i];
        const thal_json *value = thal_json_member(item, input->name);
        if (value)
            THAL_TRY(read_value(self, input, value, &step[i]));
        else if (!input->optional)
            return thal_fail(THAL_INVALID_ARG, "input '%s' is missing", input->name);
    }
    return THAL_OK;
}

static thal_status read_entry(reader *self, const thal_json *item, bool is_first)
{
    thal_workload *workload = self->workload;
    bool is_list = item->kind == THAL_JSON_ARRAY;
    if (!workload->stream_count || (workload->facts.sequences && (is_list || is_first)))
        THAL_TRY(add_stream(workload));
    if (!is_list || !item->size)
        return read_step(self, item);
    for (size_t i = 0; i < item->size; i++)
        THAL_TRY(read_step(self, &item->as.items[i]));
    return THAL_OK;
}

static thal_status read_file(reader *self, thal_arena *arena, const char *path)
{
    char *text;
    size_t size;
    const thal_json *root;
    THAL_TRY(thal_status_prefix(thal_text_file_read(arena, path, MAX_JSON_SIZE, &text, &size),
                                "--input-data is random, zero, one folder or JSON files"));
    THAL_TRY(thal_status_prefix(thal_json_parse(arena, text, size, &root), "%s", path));
    const thal_json *data = thal_json_member(root, "data");
    if (!data || data->kind != THAL_JSON_ARRAY || !data->size)
        return thal_fail(THAL_INVALID_ARG,
                         "%s has no steps; write {\"data\": [{\"NAME\": [1, 2]}]}", path);
    self->workload->facts.has_validation_data |= thal_json_member(root, "validation_data") != NULL;
    for (size_t i = 0; i < data->size; i++)
        THAL_TRY(thal_status_prefix(read_entry(self, &data->as.items[i], i == 0), "%s: data[%zu]",
                                    path, i));
    return THAL_OK;
}

thal_status thal_workload_read_data(thal_workload *workload)
{
    thal_perf_strings sources = workload->options->input_data;
    const char *first = sources.count ? sources.items[0] : "random";
    bool generated = strcmp(first, "random") == 0 || strcmp(first, "zero") == 0;
    reader self = {.workload = workload, .random = {1, 2, 3}};
    thal_status status = THAL_OK;
    workload->has_own_lengths = sources.count > 1 || !(generated || thal_path_is_directory(first));
    if (!workload->has_own_lengths)
        status = read_single_step(&self, first, !generated);
    for (size_t i = 0; workload->has_own_lengths && !status && i < sources.count; i++) {
        thal_arena arena = {0};
        status = read_file(&self, &arena, sources.items[i]);
        thal_arena_deinit(&arena);
    }
    thal_text_deinit(&self.bytes);
    return status;
}
