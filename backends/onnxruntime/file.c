/* Finds and reads a model's file. */
#include "file.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* A model with external weights is a folder, whose graph is model.onnx or its only .onnx file. */
static thal_status find_graph(const onnx_session *self, char path[PATH_MAX])
{
    const char *given = self->place->path;
    struct stat info;
    snprintf(path, PATH_MAX, "%s", given);
    if (stat(path, &info) != 0)
        return self->host->fail(THAL_NOT_FOUND,
                                "there is no '%s'; put the model there, or name its file in the "
                                "config's default_model_filename",
                                given);
    if (!S_ISDIR(info.st_mode))
        return THAL_OK;
    snprintf(path, PATH_MAX, "%s/model.onnx", given);
    if (stat(path, &info) == 0)
        return THAL_OK;

    glob_t found;
    snprintf(path, PATH_MAX, "%s/*.onnx", given);
    bool is_only = glob(path, 0, NULL, &found) == 0 && found.gl_pathc == 1;
    if (is_only)
        snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
    return is_only ? THAL_OK
                   : self->host->fail(THAL_NOT_FOUND,
                                      "the folder '%s' must hold the graph as model.onnx", given);
}

/* These operators take one quantization scale from a whole tensor, which mixes rows. The row check
 * can miss that if the outputs are labels. */
static bool quantizes_dynamically(thal_view node)
{
    thal_view type = proto_find(node, NODE_TYPE);
    return thal_view_is(type, "DynamicQuantizeLinear") ||
           thal_view_is(type, "DynamicQuantizeMatMul") || thal_view_is(type, "DynamicQuantizeLSTM");
}

static thal_status find_batching_obstacle(onnx_session *self, thal_view graph)
{
    PROTO_EACH (node, graph, GRAPH_NODE) {
        if (!quantizes_dynamically(node))
            continue;
        thal_text_printf(&self->batching_obstacle, "its %.*s takes one scale from all the rows",
                         THAL_VIEW(proto_find(node, NODE_TYPE)));
        return *thal_text_string(&self->batching_obstacle) ? THAL_OK : onnx_fail_memory(self);
    }
    return onnx_compare_batch_names(self, graph);
}

static thal_status examine(onnx_session *self, thal_view model, onnx_file *file)
{
    THAL_TRY(find_batching_obstacle(self, proto_find(model, MODEL_GRAPH)));
    onnx_replace_zipmaps(model, &file->rewritten);
    file->is_bounded = onnx_is_bounded(self, model);
    if (file->is_bounded && model.size <= ONNX_LARGEST_COPY)
        thal_text_append(&file->original, model.data, model.size);
    return file->rewritten.failed || file->original.failed ? onnx_fail_memory(self) : THAL_OK;
}

/* The file is read, because a mapping would end the server with SIGBUS if it were truncated. */
static thal_status read_stream(onnx_session *self, FILE *stream, onnx_file *file)
{
    struct stat info;
    if (fstat(fileno(stream), &info) != 0 || info.st_size > INT_MAX) /* Protobuf's own limit. */
        return THAL_OK;
    char *memory = malloc((size_t)info.st_size + 1);
    if (!memory)
        return onnx_fail_memory(self);
    thal_view model = {memory, fread(memory, 1, (size_t)info.st_size, stream)};
    thal_status status = proto_is_whole(model) ? examine(self, model, file) : THAL_OK;
    free(memory);
    return status;
}

thal_status onnx_read_file(onnx_session *self, onnx_file *out_file)
{
    *out_file = (onnx_file){0};
    THAL_TRY(find_graph(self, out_file->path));
    FILE *stream = fopen(out_file->path, "rbe");
    if (!stream)
        return THAL_OK; /* ONNX Runtime will say why. */
    thal_status status = read_stream(self, stream, out_file);
    fclose(stream);
    return status;
}
