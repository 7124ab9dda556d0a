#include "startup.h"

#include "python/protocol.h"

static void marshal_path(thal_text *out, const char *path)
{
    marshal_bytes(out, path, strlen(path));
}

/* Writes three items that a hosted framework needs to load: device, model file and settings. */
static void marshal_place(thal_text *out, const python_model *model,
                          const thal_instance_info *instance)
{
    static const char *const kinds[] = {
        [THAL_KIND_GPU] = "GPU", [THAL_KIND_CPU] = "CPU", [THAL_KIND_MODEL] = "MODEL"};
    marshal_tuple(out, 2);
    marshal_string(out, kinds[instance->kind]);
    marshal_int(out, instance->device);
    marshal_path(out, instance->path);
    marshal_tuple(out, model->setting_count);
    for (size_t i = 0; i < model->setting_count; i++) {
        marshal_tuple(out, 2);
        marshal_path(out, model->settings[i].key);
        marshal_path(out, model->settings[i].value);
    }
}

thal_status startup_launch(python_connection *connection, const char *draft_json, bool is_restart)
{
    const python_model *model = connection->model;
    python_process process;
    process_init(&process);
    int error =
        process_start(&process, &model->interpreter, model->worker_script, model->info->name);
    if (error) {
        process_close(&process);
        return connection->host->fail(THAL_UNAVAILABLE, "cannot start %s: %s",
                                      model->interpreter.path, strerror(error));
    }
    thal_text *message = &connection->event;
    channel_begin(message, WORK_START, 14);
    marshal_int(message, PROTOCOL_VERSION);
    marshal_path(message, model->info->script ? model->info->script : model->first.path);
    marshal_bool(message, model->info->script != NULL);
    marshal_path(message, model->info->directory);
    marshal_path(message, model->info->version_directory);
    marshal_string(message, draft_json);
    marshal_bool(message, model->info->auto_complete);
    marshal_path(message, model->info->snapshot ? model->info->snapshot : "");
    marshal_bool(message, is_restart);
    marshal_int(message, model->info->cpu_count);
    marshal_bool(message, model->is_offered_gpu);
    marshal_place(message, model, &model->first);

    pthread_mutex_lock(&connection->lock);
    connection->process = process;
    bool sent = connection_send(connection, &connection->process.work, message);
    pthread_mutex_unlock(&connection->lock);
    return sent ? THAL_OK : python_fail_memory(connection->host);
}

void startup_on_imported(python_connection *connection, wire_reader *reader,
                         python_import *out_import)
{
    marshal_reader *in = &reader->in;
    python_import import = {.amendment_json = marshal_read_string(in)};
    import.gpu_obstacle = marshal_skip_none(in) ? NULL : marshal_read_string(in);
    import.has_signature = !marshal_skip_none(in);
    if (import.has_signature) {
        marshal_expect(in, 4);
        import.signature.inputs = wire_read_specs(in, &import.signature.input_count);
        import.signature.outputs = wire_read_specs(in, &import.signature.output_count);
        import.repeatable = marshal_read_bool(in);
        import.batching_obstacle = marshal_skip_none(in) ? NULL : marshal_read_string(in);
    }
    if (!connection_end_report(connection, reader))
        return;
    pthread_mutex_lock(&connection->lock);
    if (!connection->instance && connection->state == WORKER_STARTING) {
        import.arena = *in->arena;
        *in->arena = (thal_arena){0};
        *out_import = import;
        connection->state = WORKER_IMPORTED;
        pthread_cond_broadcast(&connection->changed);
    }
    pthread_mutex_unlock(&connection->lock);
}

bool startup_send_initialize(python_connection *connection, const char *config_json)
{
    thal_text *message = &connection->event;
    channel_begin(message, WORK_INITIALIZE, 8);
    marshal_string(message, config_json);
    marshal_string(message, connection->model->info->name);
    marshal_int(message, connection->model->info->version);
    marshal_string(message, connection->instance_info->name);
    marshal_place(message, connection->model, connection->instance_info);
    marshal_bool(message, connection->model->concurrency > 0);
    return connection_send(connection, &connection->process.work, message);
}
