/* Finds and reads a model's file, and makes a graph of it. */
#include "model.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    GRAPH_NODE = 1,
    META_GRAPH_GRAPH_DEF = 2,
    MAX_NAME_LENGTH = 4095,
};

static const char *const saved_model_files[] = {"saved_model.pb", "saved_model.pbtxt"};

static bool find_saved_model(tf_model *self, const char *folder)
{
    for (size_t i = 0; folder && i < TF_COUNT(saved_model_files); i++) {
        const char *file = thal_arena_printf(&self->arena, "%s/%s", folder, saved_model_files[i]);
        if (file && access(file, F_OK) == 0) {
            self->folder = folder;
            self->file = file;
            return true;
        }
    }
    return false;
}

thal_status tf_locate(tf_model *self)
{
    const thal_model_info *info = self->host->model_info(self->model);
    const char *name = strrchr(info->path, '/') + 1;
    struct stat found;
    if (stat(info->path, &found) != 0) {
        /* TensorFlow Serving's layout, in which the version's folder is the SavedModel. */
        if (strcmp(name, "model.savedmodel") == 0 &&
            find_saved_model(self, info->version_directory))
            return THAL_OK;
        return self->host->fail(THAL_NOT_FOUND,
                                "there is no '%s'; put the model there, or name it in the config's "
                                "default_model_filename",
                                info->path);
    }
    if (S_ISDIR(found.st_mode)) {
        if (find_saved_model(self, info->path))
            return THAL_OK;
        return self->host->fail(THAL_NOT_FOUND,
                                "the folder '%s' has no saved_model.pb; it must be the very folder "
                                "that tf.saved_model.save or model.export wrote",
                                info->path);
    }
    if (strcmp(name, "model.savedmodel") == 0)
        return self->host->fail(THAL_INVALID_ARG,
                                "'%s' is a file, but a SavedModel is a folder that holds "
                                "saved_model.pb and variables/",
                                info->path);
    self->file = info->path;
    for (size_t i = 0; i < TF_COUNT(saved_model_files); i++) {
        if (strcmp(name, saved_model_files[i]) != 0)
            continue;
        self->folder =
            thal_arena_printf(&self->arena, "%.*s", (int)(name - 1 - info->path), info->path);
        return self->folder ? THAL_OK : tf_fail_memory(self);
    }
    return THAL_OK;
}

static thal_status read_stream(const tf_model *self, const char *path, FILE *stream,
                               char **out_memory, size_t *out_size)
{
    struct stat info;
    if (fstat(fileno(stream), &info) != 0 || info.st_size > INT_MAX)
        return self->host->fail(THAL_INVALID_ARG,
                                "'%s' is over the 2 GiB that TensorFlow can read; export a "
                                "SavedModel that keeps its weights as variables",
                                path);
    *out_size = (size_t)info.st_size;
    *out_memory = calloc(*out_size + 1, 1);
    if (!*out_memory)
        return tf_fail_memory(self);
    if (fread(*out_memory, 1, *out_size, stream) != *out_size)
        return self->host->fail(THAL_INTERNAL, "cannot read all of '%s'; is it still being copied?",
                                path);
    return THAL_OK;
}

thal_status tf_read_file(const tf_model *self, const char *path, char **out_memory,
                         size_t *out_size)
{
    *out_memory = NULL;
    *out_size = 0;
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return self->host->fail(THAL_NOT_FOUND, "cannot open '%s': %s", path, strerror(errno));
    thal_status status = read_stream(self, path, stream, out_memory, out_size);
    fclose(stream);
    return status;
}

thal_status tf_read_source(const tf_model *self, tf_source *out_source)
{
    *out_source = (tf_source){0};
    if (self->folder) {
        THAL_TRY(tf_read_meta_graph(self, out_source));
        out_source->graph_def = proto_find(out_source->meta_graph, META_GRAPH_GRAPH_DEF);
        return THAL_OK;
    }
    THAL_TRY(tf_read_file(self, self->file, &out_source->memory, &out_source->graph_def.size));
    out_source->graph_def.data = out_source->memory;
    if (proto_is_whole(out_source->graph_def) && proto_count(out_source->graph_def, GRAPH_NODE))
        return THAL_OK;
    return self->host->fail(THAL_INVALID_ARG,
                            "'%s' is cut short, or is not a binary GraphDef; copy it again, or "
                            "write it with tf.io.write_graph(..., as_text=False)",
                            self->file);
}

thal_status tf_import(const tf_model *self, thal_view graph_def, int device, TF_Graph **out_graph)
{
    const tf_api *api = self->api;
    TF_ImportGraphDefOptions *options = api->NewImportGraphDefOptions();
    if (device >= 0) {
        char name[32];
        snprintf(name, sizeof name, "/device:GPU:%d", device);
        api->ImportGraphDefOptionsSetDefaultDevice(options, name);
    }
    *out_graph = api->NewGraph();
    TF_Status *status = api->NewStatus();
    TF_Buffer buffer = {.data = graph_def.data, .length = graph_def.size};
    api->GraphImportGraphDef(*out_graph, &buffer, options, status);
    api->DeleteImportGraphDefOptions(options);
    return tf_check(self, status, "read the model's graph");
}

thal_view tf_node_name(thal_view name)
{
    if (name.size && name.data[0] == '^')
        name = (thal_view){name.data + 1, name.size - 1};
    const char *colon = name.size ? memchr(name.data, ':', name.size) : NULL;
    return colon ? (thal_view){name.data, (size_t)(colon - name.data)} : name;
}

TF_Operation *tf_find_operation(const tf_model *self, TF_Graph *graph, const char *name)
{
    char node[MAX_NAME_LENGTH + 1];
    thal_view part = tf_node_name(thal_view_of(name));
    if (part.size > MAX_NAME_LENGTH)
        return NULL;
    memcpy(node, part.data, part.size);
    node[part.size] = '\0';
    return self->api->GraphOperationByName(graph, node);
}

TF_Output tf_find_tensor(const tf_model *self, TF_Graph *graph, const char *name)
{
    TF_Operation *operation = tf_find_operation(self, graph, name);
    const char *colon = strchr(name, ':');
    char *end = NULL;
    long index = colon ? strtol(colon + 1, &end, 10) : 0;
    if (!operation || (end && *end) || index < 0 ||
        index >= self->api->OperationNumOutputs(operation))
        return (TF_Output){0};
    return (TF_Output){operation, (int)index};
}

void tf_names_add(tf_names *names, thal_view name)
{
    size_t used = strlen(names->text);
    size_t room = sizeof names->text - used;
    if ((size_t)snprintf(names->text + used, room, "%s'%.*s'", used ? ", " : "", THAL_VIEW(name)) >=
        room)
        memcpy(names->text + sizeof names->text - sizeof "...", "...", sizeof "...");
}
