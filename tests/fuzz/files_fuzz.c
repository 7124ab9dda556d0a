/* Files that users bring: NumPy arrays, any model file as it is sniffed, and TensorFlow's. */
#include "fuzz.h"

#include "model/discovery/file_kind.h"
#include "tensorflow/model.h"
#include "tools/infer/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The data is the end of the file, and one byte less is no array. */
static void npy(thal_view input)
{
    thal_arena arena = {0};
    thal_tensor tensor = {.name = "x"};
    if (fuzz_accepted(thal_npy_read(&arena, input.data, input.size, &tensor))) {
        REQUIRE_OK(thal_tensor_check(&tensor, "input"));
        REQUIRE((const char *)tensor.data + tensor.size == input.data + input.size);
        REQUIRE(!fuzz_accepted(thal_npy_read(&arena, input.data, input.size - 1, &tensor)));
    }
    thal_arena_deinit(&arena);
}

/* The path of a file in memory, which holds the input until the next call. */
static const char *as_file(thal_view input)
{
    static int fd;
    static char path[64];
    if (!*path) {
        REQUIRE((fd = memfd_create("input", MFD_CLOEXEC)) >= 0);
        /* The dot is for readers that look for an extension. */
        snprintf(path, sizeof path, "/proc/self/fd/./%d", fd);
    }
    REQUIRE(pwrite(fd, input.data, input.size, 0) == (ssize_t)input.size);
    REQUIRE(ftruncate(fd, (off_t)input.size) == 0);
    return path;
}

static void sniffed(thal_view input)
{
    const char *path = as_file(input);
    thal_file_verdict verdict;
    REQUIRE(thal_file_judge(path, &verdict) && verdict.size == input.size);
    REQUIRE(verdict.kind || !verdict.is_truncated);
    REQUIRE(fuzz_accepted(thal_file_check_substance(path)) ==
            (input.size && !verdict.is_lfs_pointer && !verdict.is_web_page));
}

/* In place of TensorFlow, a graph that has every node but those whose names start with '?'. */
static TF_Operation *find_operation(TF_Graph *graph, const char *name)
{
    static max_align_t operation;
    (void)graph;
    return *name && *name != '?' ? (TF_Operation *)&operation : NULL;
}

static int count_outputs(TF_Operation *operation)
{
    (void)operation;
    return 2;
}

static TF_DataType output_type(TF_Output output)
{
    return (TF_DataType)(1 + output.index);
}

static TF_Buffer *new_buffer(void)
{
    static TF_Buffer buffer;
    return &buffer;
}

static void delete_buffer(TF_Buffer *buffer)
{
    *buffer = (TF_Buffer){0};
}

static TF_Status *new_status(void)
{
    return NULL;
}

static void delete_status(TF_Status *status)
{
    (void)status;
}

/* A type's name serves as its definition, so that the input decides that too. */
static void define(TF_Graph *graph, const char *type, TF_Buffer *buffer, TF_Status *status)
{
    (void)graph, (void)status;
    *buffer = (TF_Buffer){.data = type, .length = strlen(type)};
}

static const char *no_setting(thal_model *model, const char *path)
{
    (void)model, (void)path;
    return NULL;
}

static void check_specs(const thal_tensor_spec *specs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        REQUIRE(specs[i].name && specs[i].rank >= -1 && specs[i].rank <= THAL_MAX_RANK);
        for (int32_t dim = 0; dim < specs[i].rank; dim++)
            REQUIRE(specs[i].shape[dim] >= -1);
    }
}

static void saved_model(thal_view input)
{
    static const thal_host host = {.fail = thal_fail, .model_setting = no_setting};
    static const tf_api api = {.GraphOperationByName = find_operation,
                               .OperationNumOutputs = count_outputs,
                               .OperationOutputType = output_type,
                               .GraphGetOpDef = define,
                               .NewBuffer = new_buffer,
                               .DeleteBuffer = delete_buffer,
                               .NewStatus = new_status,
                               .DeleteStatus = delete_status};
    uint8_t choice = fuzz_take_byte(&input);
    tf_model model = {.host = &host,
                      .api = &api,
                      .options = {.tags = choice & 1 ? "serve,gpu" : NULL,
                                  .signature = choice & 2 ? "other" : NULL},
                      .folder = choice & 4 ? NULL : "/nonexistent",
                      .file = as_file(input)};
    tf_source source;
    if (fuzz_accepted(tf_read_source(&model, &source)) &&
        (!model.folder || fuzz_accepted(tf_describe_saved_model(&model, source.meta_graph)))) {
        check_specs(model.signature.inputs, model.signature.input_count);
        check_specs(model.signature.outputs, model.signature.output_count);
        REQUIRE_OK(tf_find_effects(&model, source.graph_def, &(tf_effects){0}));
    }
    free(source.memory);
    thal_arena_deinit(&model.arena);
}

FUZZ_PARSERS(npy, sniffed, saved_model);
