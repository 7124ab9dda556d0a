/* An event loop must not wait for ONNX Runtime's thread pool, and a session's pool cannot be turned
 * off for one run. So where the pool has threads, runs on a loop use a second session that has
 * none. Few models ever need it, so it is made on demand, from a copy of the file. */
#include "file.h"

thal_status onnx_plan_event_loop(onnx_session *self, onnx_file *file)
{
    const thal_host *host = self->host;
    if (!file->is_bounded || self->has_custom_operators || self->asks_for_threads ||
        self->shrunk_arenas || self->place->kind != THAL_KIND_CPU ||
        host->model_setting(self->model,
                            "optimization.execution_accelerators.cpu_execution_accelerator.0.name"))
        return THAL_OK;
    if (self->thread_count == 1) {
        self->loop.session = self->session;
        return THAL_OK;
    }
    thal_text *model = file->rewritten.size ? &file->rewritten : &file->original;
    if (!model->size || model->size > ONNX_LARGEST_COPY)
        return THAL_OK;
    self->loop.model = *model;
    *model = (thal_text){0};
    THAL_TRY(ONNX_CALL(self, CreateSessionOptions, &self->loop.options));
    return onnx_configure_unthreaded(self, self->loop.options);
}

static void attempt_creation(void *context)
{
    onnx_session *self = context;
    onnx_loop_session *loop = &self->loop;
    self->api->ReleaseStatus(self->api->CreateSessionFromArray(
        self->environment, loop->model.data, loop->model.size, loop->options, &loop->session));
}

static void drop_plan(onnx_session *self)
{
    self->api->ReleaseSessionOptions(self->loop.options);
    self->loop.options = NULL;
    thal_text_deinit(&self->loop.model);
}

bool onnx_open_event_loop(onnx_session *self)
{
    pthread_mutex_lock(&self->loop.lock);
    /* The first session has shown that no constant divides by zero. */
    if (self->loop.options)
        thal_division_run_alone(attempt_creation, self);
    drop_plan(self);
    bool is_open = self->loop.session != NULL;
    pthread_mutex_unlock(&self->loop.lock);
    return is_open;
}

void onnx_close_event_loop(onnx_session *self)
{
    drop_plan(self);
    if (self->loop.session != self->session)
        self->api->ReleaseSession(self->loop.session);
}
