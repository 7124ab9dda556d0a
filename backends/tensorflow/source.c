/* Finds and reads a model's file. Of a SavedModel, it chooses the graph by its tags. */
#include "model.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Field numbers in TensorFlow's graph.proto, saved_model.proto and meta_graph.proto. */
enum {
    GRAPH_NODE = 1,
    SAVED_MODEL_META_GRAPH = 2,
    META_GRAPH_INFO = 1,
    META_GRAPH_GRAPH_DEF = 2,
    INFO_TAG = 4,
};

enum {
    MAX_TAGS = 16
};

static const char *const saved_model_files[] = {"saved_model.pb", "saved_model.pbtxt"};

static bool find_saved_model(tf_model *self, const char *folder)
{
    for (size_t i = 0; folder && i < THAL_COUNT(saved_model_files); i++) {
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
    for (size_t i = 0; i < THAL_COUNT(saved_model_files); i++) {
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

typedef struct tag_set {
    char text[256];
    const char *tags[MAX_TAGS];
    size_t count;
} tag_set;

static thal_status split_tags(const tf_model *self, tag_set *set)
{
    const char *text = self->options.tags ? self->options.tags : "serve";
    if (strlen(text) >= sizeof set->text)
        return self->host->fail(THAL_INVALID_ARG, "TF_GRAPH_TAG is too long");
    memcpy(set->text, text, strlen(text) + 1);
    set->count = 0;
    char *rest = NULL;
    for (char *tag = strtok_r(set->text, ", ", &rest); tag && set->count < MAX_TAGS;
         tag = strtok_r(NULL, ", ", &rest))
        set->tags[set->count++] = tag;
    return THAL_OK;
}

static bool has_tags(thal_view meta_graph, const tag_set *set)
{
    thal_view info = proto_find(meta_graph, META_GRAPH_INFO);
    size_t matches = 0;
    PROTO_EACH (tag, info, INFO_TAG) {
        for (size_t i = 0; i < set->count; i++)
            matches += thal_view_is(tag, set->tags[i]);
    }
    return matches == set->count && matches == proto_count(info, INFO_TAG);
}

static thal_status choose_meta_graph(const tf_model *self, thal_view file, const tag_set *set,
                                     thal_view *out_meta_graph)
{
    size_t count = proto_is_whole(file) ? proto_count(file, SAVED_MODEL_META_GRAPH) : 0;
    if (!count)
        return self->host->fail(
            THAL_INVALID_ARG,
            "'%s' is cut short, or is not a SavedModel; copy it again. A frozen "
            "graph goes in the version's folder as model.graphdef",
            self->file);
    tf_names tags = {0};
    PROTO_EACH (meta_graph, file, SAVED_MODEL_META_GRAPH) {
        *out_meta_graph = meta_graph;
        if (has_tags(meta_graph, set) || (count == 1 && !self->options.tags))
            return THAL_OK;
        PROTO_EACH (tag, proto_find(meta_graph, META_GRAPH_INFO), INFO_TAG)
            tf_names_add(&tags, tag);
    }
    return self->host->fail(THAL_INVALID_ARG,
                            "the SavedModel has no graph tagged '%s'; its tags are %s. Set the "
                            "parameter TF_GRAPH_TAG to all the tags of one graph, with commas",
                            self->options.tags ? self->options.tags : "serve", tags.text);
}

/* Only TensorFlow's own loader reads the text format. Its session is thrown away. */
static thal_status convert_text(const tf_model *self, const TF_SessionOptions *options,
                                const tag_set *set, tf_source *out_source)
{
    const tf_api *api = self->api;
    TF_Graph *graph = api->NewGraph();
    TF_Buffer *binary = api->NewBuffer();
    TF_Status *status = api->NewStatus();
    TF_Session *session = api->LoadSessionFromSavedModel(options, NULL, self->folder, set->tags,
                                                         (int)set->count, graph, binary, status);
    if (session) {
        api->DeleteSession(session, status);
        out_source->memory = malloc(binary->length + 1);
    }
    if (out_source->memory) {
        memcpy(out_source->memory, binary->data, binary->length);
        out_source->meta_graph = (thal_view){out_source->memory, binary->length};
    }
    api->DeleteBuffer(binary);
    api->DeleteGraph(graph);
    THAL_TRY(tf_check(self, status, "load saved_model.pbtxt"));
    return out_source->memory ? THAL_OK : tf_fail_memory(self);
}

static thal_status read_meta_graph(const tf_model *self, tf_source *out_source)
{
    tag_set set = {0};
    THAL_TRY(split_tags(self, &set));
    if (strcmp(strrchr(self->file, '.'), ".pbtxt") == 0) {
        TF_SessionOptions *options;
        thal_status status = tf_session_options(self, TF_CPU, &options);
        if (!status)
            status = convert_text(self, options, &set, out_source);
        self->api->DeleteSessionOptions(options);
        return status;
    }
    size_t size;
    THAL_TRY(tf_read_file(self, self->file, &out_source->memory, &size));
    return choose_meta_graph(self, (thal_view){out_source->memory, size}, &set,
                             &out_source->meta_graph);
}

thal_status tf_read_source(const tf_model *self, tf_source *out_source)
{
    *out_source = (tf_source){0};
    if (self->folder) {
        THAL_TRY(read_meta_graph(self, out_source));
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
