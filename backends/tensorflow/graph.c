/* Imports a graph, and finds its tensors and operations by name. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_NAME_LENGTH = 4095
};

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

thal_status tf_add_step(tf_model *self, thal_view operation, const char *purpose)
{
    tf_step *step = tf_keep(self, 1, sizeof *step);
    const char *name = thal_arena_printf(&self->arena, "%.*s", THAL_VIEW(operation));
    if (!step || !name)
        return tf_fail_memory(self);
    if (!tf_find_operation(self, self->graph, name))
        return self->host->fail(THAL_INVALID_ARG, "cannot %s: the graph has no operation '%s'",
                                purpose, name);
    *step = (tf_step){.operation = name, .purpose = purpose};
    tf_step **end = &self->steps;
    while (*end)
        end = &(*end)->next;
    *end = step;
    return THAL_OK;
}

void tf_names_add(tf_names *names, thal_view name)
{
    size_t used = strlen(names->text);
    size_t room = sizeof names->text - used;
    if ((size_t)snprintf(names->text + used, room, "%s'%.*s'", used ? ", " : "", THAL_VIEW(name)) >=
        room)
        memcpy(names->text + sizeof names->text - sizeof "...", "...", sizeof "...");
}
