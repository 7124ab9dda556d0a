/* The TensorFlow backend. */
#include "model.h"

#include "common/settings.h"

#include <stdlib.h>
#include <string.h>

static void unload(void *model_state)
{
    tf_model *self = model_state;
    tf_close_sessions(self);
    if (self->graph)
        self->api->DeleteGraph(self->graph);
    thal_arena_deinit(&self->arena);
    pthread_mutex_destroy(&self->sessions_lock);
    free(self);
}

/* A model with control inputs tells its sequences apart itself, by row or by id. */
static void allow_for_side_effects(tf_model *self, const char *writer)
{
    const thal_host *host = self->host;
    bool has_sequences = thal_setting_has_sequences(host, self->model);
    bool has_controls = host->model_setting(self->model, "sequence_batching.control_input.0.name");
    self->has_side_effects = true;
    self->keeps_state = has_sequences && !has_controls;
    if (has_controls && !self->options.share_count)
        self->options.share_count = 1;
    host->log(has_sequences ? THAL_LOG_INFO : THAL_LOG_WARNING,
              "model '%s' has side effects (%s), so a batch that fails is not run again%s",
              host->model_info(self->model)->name, writer,
              has_sequences ? ""
                            : ", and all clients share what it keeps; add sequence_batching to "
                              "its config to give each sequence a state of its own");
}

static thal_status examine(tf_model *self, tf_source *source)
{
    THAL_TRY(tf_read_source(self, source));
    THAL_TRY(tf_import(self, source->graph_def, TF_CPU, &self->graph));
    THAL_TRY(self->folder ? tf_describe_saved_model(self, source->meta_graph)
                          : tf_describe_graph(self));
    THAL_TRY(tf_read_init_ops(self));

    tf_effects effects;
    THAL_TRY(tf_find_effects(self, source->graph_def, &effects));
    if (self->lacks_checkpoint && effects.uses_variables)
        return self->host->fail(THAL_NOT_FOUND,
                                "the model's weights are missing: '%s' has no "
                                "variables/variables.index; copy the whole SavedModel folder",
                                self->folder);
    if (effects.writer)
        allow_for_side_effects(self, effects.writer);
    return THAL_OK;
}

/* Whether TensorFlow has a GPU shows only once the library is open, in `load`. */
static thal_status check_gpu(const thal_host *host, thal_model *model)
{
    (void)host, (void)model;
    return THAL_OK;
}

/* Declines a GPU that TensorFlow does not see: with soft placement it would silently use the
 * CPU. */
static thal_status confirm_gpus(const tf_model *self)
{
    const thal_host *host = self->host;
    int needed = 0;
    const thal_instance_info *each;
    for (size_t i = 0; (each = host->model_instance(self->model, i)); i++) {
        if (each->kind == THAL_KIND_GPU && each->device >= needed)
            needed = each->device + 1;
    }
    int count = 0;
    thal_status reason = needed ? tf_count_gpus(self, &count) : THAL_OK;
    if (!reason && count < needed)
        reason = host->fail(THAL_UNAVAILABLE,
                            "TensorFlow %s does not see GPU %d; run `pip install "
                            "'tensorflow[and-cuda]'` in place of tensorflow-cpu",
                            self->api->Version(), needed - 1);
    return reason ? host->model_decline_gpu(self->model, reason) : THAL_OK;
}

static thal_status open_model(tf_model *self)
{
    THAL_TRY(tf_locate(self));
    THAL_TRY(tf_read_options(self));
    THAL_TRY(tf_open_library(self));
    THAL_TRY(tf_load_custom_operations(self));
    tf_settle_threads(self);
    THAL_TRY(confirm_gpus(self));
    tf_source source = {0};
    thal_status status = examine(self, &source);
    free(source.memory);
    return status;
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    tf_model *self = calloc(1, sizeof *self);
    if (!self)
        return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
    self->host = host;
    self->model = model;
    pthread_mutex_init(&self->sessions_lock, NULL);
    thal_status status = open_model(self);
    if (status)
        unload(self);
    else
        *out_model_state = self;
    return status;
}

static const thal_signature *describe(void *model_state)
{
    const tf_model *self = model_state;
    return self->is_described ? &self->signature : NULL;
}

static bool is_repeatable(void *model_state)
{
    return !((const tf_model *)model_state)->has_side_effects;
}

static bool keeps_state(void *model_state)
{
    return ((const tf_model *)model_state)->keeps_state;
}

static thal_status create_instance(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state)
{
    (void)instance;
    int device = info->kind == THAL_KIND_CPU ? TF_CPU : TF_AS_SAVED;
    if (info->kind == THAL_KIND_GPU)
        device = info->device;
    tf_session *session = NULL;
    THAL_TRY(tf_join_session(model_state, device, &session));
    *out_instance_state = session;
    return THAL_OK;
}

static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    const tf_session *session = instance_state;
    if (tensors->sequence_state)
        THAL_TRY(tf_sequence_session(session, tensors->sequence_state, &session));
    return tf_run(session, batch, tensors);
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
        .run = run,
        .check_gpu = check_gpu,
        .is_repeatable = is_repeatable,
        .keeps_state = keeps_state,
    };
    return &backend;
}
