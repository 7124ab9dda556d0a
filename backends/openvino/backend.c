/* The OpenVINO backend.
 *
 * Its CPU device gives the thread that opens it a signal stack, and later frees that on whichever
 * thread closes it. Loading and unloading put the thread's own back, so that none is left with a
 * stack that is gone. */
#include "network.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void unload(void *model_state)
{
    openvino_network *self = model_state;
    stack_t own;
    sigaltstack(NULL, &own);
    openvino_free_signature(self);
    if (self->compiled)
        self->api.ov_compiled_model_free(self->compiled);
    if (self->graph)
        self->api.ov_model_free(self->graph);
    if (self->core)
        self->api.ov_core_free(self->core);
    sigaltstack(&own, NULL);
    free(self);
}

static bool has_xml_suffix(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix && strcmp(suffix, ".xml") == 0;
}

/* Given anything else as an .xml, OpenVINO opens the readers of all its formats to try them. */
static bool starts_as_graph(const char *path)
{
    char head[4096];
    FILE *file = fopen(path, "rbe");
    if (!file)
        return true; /* OpenVINO will say why. */
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return memmem(head, size, "<net", strlen("<net")) != NULL;
}

/* Asked only after a failure, because a graph without constants needs no weights. */
static bool lacks_weights(const char *path)
{
    if (!has_xml_suffix(path))
        return false;
    char weights[PATH_MAX];
    snprintf(weights, sizeof weights, "%.*s.bin", (int)(strlen(path) - strlen(".xml")), path);
    return access(weights, F_OK) != 0;
}

static thal_status read_graph(openvino_network *self)
{
    const char *path = self->host->model_info(self->model)->path;
    if (access(path, F_OK) != 0)
        return self->host->fail(THAL_NOT_FOUND,
                                "there is no '%s'; put the model there, or name its file in the "
                                "config's default_model_filename",
                                path);
    if (has_xml_suffix(path) && !starts_as_graph(path))
        return self->host->fail(
            THAL_INVALID_ARG, "'%s' has no <net> element; write it with openvino.save_model", path);
    THAL_TRY(openvino_open_library(self));
    THAL_TRY(openvino_add_extension(self));
    ov_status_e result = self->api.ov_core_read_model(self->core, path, NULL, &self->graph);
    char context[PATH_MAX + 128];
    snprintf(context, sizeof context, "OpenVINO cannot read '%s'; %s", path,
             lacks_weights(path) ? "put its weights beside it, under the same name with .bin"
                                 : "it or its weights may be truncated or of another format");
    return openvino_check(self, result, THAL_INVALID_ARG, context);
}

static thal_status open_network(openvino_network *self)
{
    THAL_TRY(read_graph(self));
    THAL_TRY(openvino_read_signature(self));
    THAL_TRY(openvino_examine(self));
    THAL_TRY(openvino_reshape(self));
    THAL_TRY(openvino_read_signature(self));
    THAL_TRY(openvino_compile(self));
    self->api.ov_model_free(self->graph);
    self->graph = NULL;
    if (self->is_stateful && !self->has_sequences)
        self->host->log(
            THAL_LOG_WARNING,
            "model '%s' keeps state, and each request will start from the initial "
            "state; add sequence_batching to its config to carry state through a sequence",
            self->host->model_info(self->model)->name);
    return THAL_OK;
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    openvino_network *self = calloc(1, sizeof *self);
    if (!self)
        return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
    self->host = host;
    self->model = model;
    stack_t own;
    sigaltstack(NULL, &own);
    thal_status status = open_network(self);
    sigaltstack(&own, NULL);
    if (status)
        unload(self);
    else
        *out_model_state = self;
    return status;
}

static const thal_signature *describe(void *model_state)
{
    return &((openvino_network *)model_state)->signature;
}

static thal_status create_instance(void *model_state, thal_instance *handle,
                                   const thal_instance_info *info, void **out_instance_state)
{
    (void)handle, (void)info;
    openvino_instance *self = malloc(sizeof *self);
    if (!self)
        return openvino_fail_memory(model_state);
    *self = (openvino_instance){.network = model_state, .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_status status = openvino_create_runner(model_state, &self->own);
    if (status)
        free(self);
    else
        *out_instance_state = self;
    return status;
}

static void destroy_instance(void *instance_state)
{
    openvino_instance *self = instance_state;
    openvino_destroy_runner(self->own);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static bool keeps_state(void *model_state)
{
    const openvino_network *self = model_state;
    return self->is_stateful && self->has_sequences;
}

/* Nothing is known of what an extension's operations keep. */
static bool is_repeatable(void *model_state)
{
    return !keeps_state(model_state) && !((openvino_network *)model_state)->has_extension;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .load = load,
        .unload = unload,
        .describe = describe,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .run = openvino_run,
        .is_repeatable = is_repeatable,
        .keeps_state = keeps_state,
        .interrupt = openvino_interrupt,
        .trim = openvino_trim,
    };
    return &backend;
}
