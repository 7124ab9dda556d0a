/* Decides which input each argument is for, and what kind of thing it is. */
#include "base/checked.h"
#include "model/discovery/traits.h"
#include "os/file.h"
#include "os/text_file.h"
#include "tools/infer/internal.h"
#include "tools/infer/npy.h"

#include <stdio.h>

enum {
    LARGEST_JSON = 64 << 20
};

thal_pb thal_infer_configured(const thal_infer_job *job, const char *name)
{
    for (size_t i = 0; i < thal_pb_count(job->config, "input"); i++) {
        thal_pb input = thal_pb_child_at(job->config, "input", i);
        if (thal_view_is(thal_pb_view(input, "name"), name))
            return input;
    }
    return thal_pb_create(job->metadata.store, "inference.ModelInput");
}

static thal_status read_spec(thal_infer_job *job, thal_pb input, thal_input_spec *spec)
{
    thal_view datatype = thal_pb_view(input, "datatype");
    size_t rank = thal_pb_count(input, "shape");
    int64_t *shape = THAL_ARENA_NEW(&job->arena, int64_t, THAL_MAX_RANK);
    if (!shape)
        return thal_fail_memory();
    *spec = (thal_input_spec){.name = thal_pb_string(input, "name"),
                              .datatype = thal_datatype_parse(datatype.data, datatype.size),
                              .rank = (uint32_t)rank,
                              .shape = shape};
    const char *platform = thal_pb_string(job->metadata, "platform");
    spec->is_cell = thal_backend_traits_of(platform)->config.is_table;
    if (spec->datatype == THAL_TYPE_INVALID || rank > THAL_MAX_RANK)
        return thal_fail(THAL_UNSUPPORTED,
                         "the server describes input '%s' as '%.*s' with %zu dimensions, which "
                         "cannot be sent",
                         spec->name, THAL_VIEW(datatype), rank);
    for (size_t i = 0; i < rank; i++)
        shape[i] = THAL_MAX(thal_pb_int_at(input, "shape", i), -1);
    return THAL_OK;
}

/* The input's index, or input_count if there is none of that name. */
static size_t find(const thal_infer_job *job, const char *name, size_t size)
{
    size_t index = 0;
    while (index < job->input_count &&
           !thal_view_is((thal_view){name, size}, job->specs[index].name))
        index++;
    return index;
}

/* Takes `problem`, and adds what the model takes. */
static thal_status with_inputs(const thal_infer_job *job, thal_status problem)
{
    thal_text list = {0};
    for (size_t i = 0; i < job->input_count; i++) {
        const thal_input_spec *spec = &job->specs[i];
        thal_text_printf(&list, "\n  %s %s %s", spec->name, thal_datatype_name(spec->datatype),
                         thal_shape_text(spec->shape, spec->rank).text);
    }
    thal_status status =
        thal_fail(THAL_INVALID_ARG, "%s. Model '%s' takes%s%s", thal_status_message(problem),
                  job->options->model, list.size ? ":" : " no input", thal_text_string(&list));
    thal_text_deinit(&list);
    thal_status_free(problem);
    return status;
}

static thal_status fail_unknown(const thal_infer_job *job, const char *name, size_t size)
{
    return with_inputs(job,
                       thal_fail(THAL_INVALID_ARG, "there is no input '%.*s'", (int)size, name));
}

static thal_status force_shape(thal_infer_job *job, thal_input_spec *spec, const int64_t *dims,
                               uint32_t rank)
{
    int64_t *shape = THAL_ARENA_NEW(&job->arena, int64_t, THAL_MAX_RANK + 1);
    if (!shape)
        return thal_fail_memory();
    /* As in perf_analyzer, the batch dimension may be left out. */
    uint32_t lead = spec->rank == rank + 1;
    shape[0] = spec->shape[0];
    memcpy(shape + lead, dims, rank * sizeof *dims);
    if (!thal_shape_matches(dims, rank, spec->shape + lead, spec->rank - lead))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has the shape %s, which %s does not match; keep its fixed "
                         "dimensions, and give a size for each -1",
                         spec->name, thal_shape_text(spec->shape, spec->rank).text,
                         thal_shape_text(dims, rank).text);
    spec->shape = shape;
    spec->is_forced = true;
    return THAL_OK;
}

static thal_status take_shape(thal_infer_job *job, const char *text)
{
    const char *colon = strrchr(text, ':');
    int64_t dims[THAL_MAX_RANK];
    uint32_t rank = 0;
    bool valid = colon;
    for (const char *at = colon; valid && *at; at += 1 + strcspn(at + 1, ",")) {
        uint64_t size;
        valid = rank < THAL_MAX_RANK && thal_parse_u64(at + 1, strcspn(at + 1, ","), &size) &&
                size <= INT64_MAX;
        if (valid)
            dims[rank++] = (int64_t)size;
    }
    if (!valid)
        return thal_fail(THAL_INVALID_ARG, "'%s' is not a shape; write it as in INPUT:3,224,224",
                         text);
    size_t index = find(job, text, (size_t)(colon - text));
    if (index == job->input_count)
        return fail_unknown(job, text, (size_t)(colon - text));
    return force_shape(job, &job->specs[index], dims, rank);
}

static bool is_given(const thal_infer_job *job, size_t index)
{
    return job->inputs[index].name || (job->picture_count && job->picture_input == index);
}

static thal_status check_free(const thal_infer_job *job, size_t index)
{
    if (index == job->input_count)
        return with_inputs(job, thal_fail(THAL_INVALID_ARG,
                                          "there are more arguments than inputs; join one input's "
                                          "values with commas, as in 1,2,3"));
    if (is_given(job, index))
        return thal_fail(THAL_INVALID_ARG, "input '%s' is given twice; keep one",
                         job->specs[index].name);
    return THAL_OK;
}

static thal_status take_json_value(thal_infer_job *job, size_t index, const thal_json *value)
{
    THAL_TRY(check_free(job, index));
    return thal_input_from_json(&job->arena, &job->specs[index], value, &job->inputs[index]);
}

/* One of the "inputs" of a request as the HTTP API takes it. */
static thal_status take_request_input(thal_infer_job *job, const thal_json *item)
{
    const thal_json *name = thal_json_member(item, "name");
    const thal_json *data = thal_json_member(item, "data");
    const thal_json *shape = thal_json_member(item, "shape");
    int64_t dims[THAL_MAX_RANK];
    bool valid = name && name->kind == THAL_JSON_STRING && data &&
                 (!shape || (shape->kind == THAL_JSON_ARRAY && shape->size <= THAL_MAX_RANK));
    for (size_t i = 0; valid && shape && i < shape->size; i++) {
        valid = shape->as.items[i].kind == THAL_JSON_INT && shape->as.items[i].as.integer >= 0;
        dims[i] = shape->as.items[i].as.integer;
    }
    if (!valid)
        return thal_fail(THAL_INVALID_ARG,
                         "write each of \"inputs\" as in {\"name\": \"INPUT\", \"shape\": [1, 2], "
                         "\"data\": [3, 4]}");
    size_t index = find(job, name->as.string, name->size);
    if (index == job->input_count)
        return fail_unknown(job, name->as.string, name->size);
    if (shape)
        THAL_TRY(force_shape(job, &job->specs[index], dims, (uint32_t)shape->size));
    return take_json_value(job, index, data);
}

static thal_status take_json_object(thal_infer_job *job, const thal_json *root)
{
    const thal_json *list = thal_json_member(root, "inputs");
    if (list && list->kind == THAL_JSON_ARRAY && list->size &&
        list->as.items[0].kind == THAL_JSON_OBJECT) {
        for (size_t i = 0; i < list->size; i++)
            THAL_TRY(take_request_input(job, &list->as.items[i]));
        if (root->size > 1)
            fputs("thalassa: only the \"inputs\" of the request file are sent\n", stderr);
        return THAL_OK;
    }
    for (size_t i = 0; i < root->size; i++) {
        const thal_json *member = &root->as.items[i];
        size_t index = find(job, member->key, member->key_size);
        if (index == job->input_count)
            return fail_unknown(job, member->key, member->key_size);
        THAL_TRY(take_json_value(job, index, member));
    }
    return THAL_OK;
}

static thal_status take_json(thal_infer_job *job, size_t index, const char *bytes, size_t size)
{
    const thal_json *root;
    THAL_TRY(thal_json_parse(&job->arena, bytes, size, &root));
    return root->kind == THAL_JSON_OBJECT ? take_json_object(job, root)
                                          : take_json_value(job, index, root);
}

static thal_status take_npy(thal_infer_job *job, size_t index, const char *bytes, size_t size)
{
    THAL_TRY(check_free(job, index));
    thal_tensor array = {.name = job->specs[index].name};
    THAL_TRY(thal_npy_read(&job->arena, bytes, size, &array));
    return thal_input_from_array(&job->arena, &job->specs[index], &array, &job->inputs[index]);
}

static thal_status take_raw(thal_infer_job *job, size_t index, const char *bytes, size_t size)
{
    THAL_TRY(check_free(job, index));
    return thal_input_from_bytes(&job->arena, &job->specs[index], bytes, size, &job->inputs[index]);
}

static thal_status take_file(thal_infer_job *job, size_t index, const char *path,
                             thal_status (*take)(thal_infer_job *, size_t, const char *, size_t))
{
    char *bytes;
    size_t size;
    THAL_TRY(take == take_json
                 ? thal_text_file_read(&job->arena, path, LARGEST_JSON, &bytes, &size)
                 : thal_file_read(&job->arena, path, THAL_INFER_LARGEST_FILE, &bytes, &size));
    return thal_status_prefix(take(job, index, bytes, size), "%s", path);
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

static bool is_picture_name(const char *path)
{
    return has_extension(path, "jpg") || has_extension(path, "jpeg") || has_extension(path, "png");
}

static thal_status add_picture(thal_infer_job *job, const char *path)
{
    job->pictures =
        thal_arena_grow(&job->arena, job->pictures, job->picture_count, sizeof *job->pictures);
    if (!job->pictures || !path)
        return thal_fail_memory();
    job->pictures[job->picture_count++] = path;
    return THAL_OK;
}

static thal_status take_pictures(thal_infer_job *job, size_t index, const char *path)
{
    if (job->picture_count && job->picture_input != index)
        return thal_fail(THAL_INVALID_ARG,
                         "only one input can take pictures; give the others as .npy files");
    if (!job->picture_count)
        THAL_TRY(check_free(job, index));
    job->picture_input = index;
    if (!thal_path_is_directory(path))
        return add_picture(job, path);
    const char **names;
    size_t count;
    size_t before = job->picture_count;
    THAL_TRY(thal_directory_list(&job->arena, path, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (is_picture_name(names[i]))
            THAL_TRY(add_picture(job, thal_path_join(&job->arena, path, names[i])));
    }
    if (job->picture_count == before)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' holds no .jpg, .jpeg or .png file; name a folder of pictures", path);
    return THAL_OK;
}

/* A model that takes a string or a row of bytes decodes a picture itself. */
static bool takes_pixels(const thal_infer_job *job, size_t index)
{
    if (index == job->input_count)
        return true;
    const thal_input_spec *spec = &job->specs[index];
    return spec->datatype != THAL_TYPE_BYTES &&
           (spec->datatype != THAL_TYPE_UINT8 || spec->rank > 2);
}

static thal_status take_argument(thal_infer_job *job, const char *text)
{
    size_t name_size = strcspn(text, "=");
    size_t index = text[name_size] ? find(job, text, name_size) : job->input_count;
    bool named = index < job->input_count;
    if (named)
        text += name_size + 1;
    else
        for (index = 0; index < job->input_count && is_given(job, index);)
            index++;
    bool is_text = index < job->input_count && job->specs[index].datatype == THAL_TYPE_BYTES;
    if (!named && !is_text && text[name_size] && !thal_path_exists(text))
        return fail_unknown(job, text, name_size);

    if (text[0] == '@')
        return take_file(job, index, text + 1, take_raw);
    if (has_extension(text, "json"))
        return take_file(job, index, text, take_json);
    if (has_extension(text, "npy"))
        return take_file(job, index, text, take_npy);
    if (is_picture_name(text) || (!is_text && thal_path_is_directory(text))) {
        index = !named && job->picture_count ? job->picture_input : index;
        return takes_pixels(job, index) ? take_pictures(job, index, text)
                                        : take_file(job, index, text, take_raw);
    }
    THAL_TRY(check_free(job, index));
    return thal_input_from_words(&job->arena, &job->specs[index], text, &job->inputs[index]);
}

thal_status thal_infer_gather(thal_infer_job *job)
{
    size_t count = thal_pb_count(job->metadata, "inputs");
    job->specs = THAL_ARENA_NEW(&job->arena, thal_input_spec, count + 1);
    job->inputs = THAL_ARENA_NEW(&job->arena, thal_tensor, count + 1);
    if (!job->specs || !job->inputs)
        return thal_fail_memory();
    job->input_count = count;
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_spec(job, thal_pb_child_at(job->metadata, "inputs", i), &job->specs[i]));
    for (size_t i = 0; i < job->options->shapes.count; i++)
        THAL_TRY(thal_status_prefix(take_shape(job, job->options->shapes.items[i]), "--shape"));
    for (size_t i = 0; i < job->options->inputs.count; i++)
        THAL_TRY(take_argument(job, job->options->inputs.items[i]));

    for (size_t i = 0; i < count; i++) {
        const char *name = job->specs[i].name;
        if (!is_given(job, i) && !thal_pb_has(thal_infer_configured(job, name), "optional"))
            return with_inputs(job, thal_fail(THAL_INVALID_ARG,
                                              "input '%s' is missing; add %s=VALUES or %s=FILE",
                                              name, name, name));
    }
    return THAL_OK;
}
