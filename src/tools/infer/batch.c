/* Works out how a model wants its pictures, and makes a batch of them. */
#include "base/checked.h"
#include "config/config.h"
#include "os/file.h"
#include "tools/infer/internal.h"

#include <errno.h>
#include <stdio.h>

/* Numbered like ModelInput.Format. */
enum {
    FORMAT_NHWC = 1,
    FORMAT_NCHW = 2,
};

const char *thal_infer_picture_path(const thal_infer_job *job, size_t row)
{
    return job
        ->pictures[(job->request_number * job->options->batch_size + row) % job->picture_count];
}

static bool can_be_channels(int64_t size)
{
    return size == 1 || size == 3;
}

static thal_status find_channels(const thal_infer_job *job, const thal_input_spec *spec,
                                 thal_picture_layout *layout)
{
    const int64_t *dims = spec->shape + spec->rank - 3;
    int64_t format = thal_pb_int(thal_infer_configured(job, spec->name), "format");
    bool is_stated = format == FORMAT_NCHW || format == FORMAT_NHWC;
    if (!is_stated && can_be_channels(dims[0]) == can_be_channels(dims[2]))
        return thal_fail(THAL_INVALID_ARG,
                         "the shape of input '%s', %s, does not show where its 1 or 3 channels "
                         "are; add format: FORMAT_NCHW or FORMAT_NHWC to the input in "
                         "config.pbtxt, or pass --shape %s:DIMS",
                         spec->name, thal_shape_text(spec->shape, spec->rank).text, spec->name);
    layout->channels_first = is_stated ? format == FORMAT_NCHW : can_be_channels(dims[0]);
    int64_t channels = dims[layout->channels_first ? 0 : 2];
    if (channels != -1 && !can_be_channels(channels))
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has %jd channels, but a picture has 1 or 3; check its format "
                         "in config.pbtxt, or give a .npy file",
                         spec->name, (intmax_t)channels);
    layout->channels = channels == 1 ? 1 : 3;
    /* An open size stays 0 until the first picture has been read. */
    layout->height = (size_t)THAL_MAX(dims[layout->channels_first], 0);
    layout->width = (size_t)THAL_MAX(dims[layout->channels_first + 1], 0);
    return THAL_OK;
}

static thal_status check_batch_size(const thal_infer_job *job, const thal_input_spec *spec)
{
    int64_t size = job->options->batch_size;
    int64_t fixed = spec->rank == 4 ? spec->shape[0] : 1;
    int64_t most = thal_config_row_limit(job->config);
    if (fixed != -1 && fixed != size)
        return thal_fail(THAL_INVALID_ARG, "model '%s' takes only batches of %jd; pass -b %jd",
                         job->options->model, (intmax_t)fixed, (intmax_t)fixed);
    if (most > 0 && size > most)
        return thal_fail(THAL_INVALID_ARG, "model '%s' has a max_batch_size of %jd; lower -b",
                         job->options->model, (intmax_t)most);
    return THAL_OK;
}

static thal_status plan(const thal_infer_job *job, const thal_input_spec *spec,
                        thal_picture_layout *layout)
{
    *layout = (thal_picture_layout){.datatype = spec->datatype, .scaling = job->options->scaling};
    if (spec->rank != 3 && spec->rank != 4)
        return thal_fail(THAL_INVALID_ARG,
                         "input '%s' has the shape %s, but a picture needs channels, a height and "
                         "a width; give its values, or a .npy file",
                         spec->name, thal_shape_text(spec->shape, spec->rank).text);
    if (!thal_picture_can_be(layout->datatype, layout->scaling))
        return thal_fail(THAL_INVALID_ARG, "input '%s' is %s, which cannot hold %s", spec->name,
                         thal_datatype_name(spec->datatype),
                         layout->scaling ? "scaled pixels; remove -s" : "pixels; give a .npy file");
    THAL_TRY(check_batch_size(job, spec));
    return find_channels(job, spec, layout);
}

static thal_status allocate(thal_infer_job *job, const thal_picture_layout *layout,
                            thal_tensor *input)
{
    const thal_input_spec *spec = &job->specs[job->picture_input];
    int64_t *shape = THAL_ARENA_NEW(&job->arena, int64_t, 4);
    if (!shape)
        return thal_fail_memory();
    shape[0] = job->options->batch_size;
    shape[layout->channels_first ? 1 : 3] = (int64_t)layout->channels;
    shape[1 + layout->channels_first] = (int64_t)layout->height;
    shape[2 + layout->channels_first] = (int64_t)layout->width;
    size_t size;
    if (!thal_shape_count(shape, 4, &size) ||
        !thal_size_mul(size, thal_datatype_size(spec->datatype), &size) ||
        size > THAL_INFER_LARGEST_FILE)
        return thal_fail(THAL_INVALID_ARG,
                         "a batch of the shape %s takes more than 2 GiB; lower -b or --shape",
                         thal_shape_text(shape, 4).text);
    input->name = spec->name;
    input->datatype = spec->datatype;
    input->rank = spec->rank;
    input->shape = shape + 4 - spec->rank;
    return thal_tensor_allocate(input, size) ? THAL_OK : thal_fail_memory();
}

/* Only once a batch has been allocated, which checks the product. */
static size_t row_size(const thal_picture_layout *layout)
{
    return layout->channels * layout->height * layout->width * thal_datatype_size(layout->datatype);
}

static thal_status load_row(thal_infer_job *job, size_t row, thal_picture_layout *layout,
                            thal_arena *scratch)
{
    const char *path = thal_infer_picture_path(job, row);
    char *bytes;
    size_t size;
    thal_picture picture = {0};
    THAL_TRY(thal_file_read(scratch, path, THAL_INFER_LARGEST_FILE, &bytes, &size));
    THAL_TRY(thal_status_prefix(thal_picture_decode(scratch, bytes, size, &picture), "%s", path));
    thal_tensor *input = &job->inputs[job->picture_input];
    if (row == 0) {
        layout->height = layout->height ? layout->height : picture.height;
        layout->width = layout->width ? layout->width : picture.width;
        THAL_TRY(allocate(job, layout, input));
    }
    thal_picture_render(&picture, layout, (char *)input->data + row * row_size(layout));
    return THAL_OK;
}

static thal_status dump(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wbe");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    if ((file && fclose(file) != 0) || !written)
        return thal_fail_errno(errno, "cannot write '%s'; give -p a path that is writable", path);
    return THAL_OK;
}

thal_status thal_infer_load_batch(thal_infer_job *job)
{
    const thal_infer_options *options = job->options;
    thal_picture_layout layout;
    THAL_TRY(plan(job, &job->specs[job->picture_input], &layout));
    for (size_t row = 0; row < options->batch_size; row++) {
        thal_arena scratch = {0};
        thal_status status = load_row(job, row, &layout, &scratch);
        thal_arena_deinit(&scratch);
        THAL_TRY(status);
    }
    const thal_tensor *input = &job->inputs[job->picture_input];
    if (options->dump_path && job->request_number == 0)
        return dump(options->dump_path, input->data, row_size(&layout));
    return THAL_OK;
}
