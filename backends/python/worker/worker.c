/* Creates and destroys a worker, from outside its supervising thread. */
#include "worker.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

void worker_wake(python_worker *worker)
{
    thal_os_waker_wake(worker->waker);
}

bool worker_send(python_worker *worker, python_channel *channel, thal_text *message)
{
    bool sent = channel_send(channel, message);
    if (channel_has_unsent(channel))
        worker_wake(worker);
    return sent;
}

/* Waits until the worker has left `state`. No limit applies: models download gigabytes here. */
static thal_status wait_to_leave(python_worker *worker, worker_state state)
{
    pthread_mutex_lock(&worker->lock);
    while (worker->state == state)
        pthread_cond_wait(&worker->changed, &worker->lock);
    thal_status status = worker->state == WORKER_FAILED
                             ? worker_copy_status(worker->host, worker->failure)
                             : THAL_OK;
    pthread_mutex_unlock(&worker->lock);
    return status;
}

static void free_worker(python_worker *worker)
{
    if (worker->waker >= 0)
        close(worker->waker);
    requests_deinit(worker);
    thal_text_deinit(&worker->event);
    worker->host->status_free(worker->failure);
    thal_arena_deinit(&worker->arena);
    pthread_cond_destroy(&worker->changed);
    free(worker);
}

static int start_thread(python_worker *worker)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&worker->thread, NULL, worker_supervise, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        thal_os_name_thread(worker->thread, "python");
    return error;
}

thal_status worker_create(python_model *model, const char *draft_json, python_worker **out_worker)
{
    *out_worker = NULL;
    python_worker *worker = malloc(sizeof *worker);
    if (!worker)
        return worker_fail_memory(model->host);
    *worker = (python_worker){.model = model,
                              .host = model->host,
                              .send_lock = PTHREAD_MUTEX_INITIALIZER,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .draft_json = draft_json};
    worker->waker = thal_os_waker_create();
    int error = worker->waker < 0 ? errno : 0;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &monotonic);
    process_init(&worker->process);
    thal_list_init(&worker->open_slots);
    thal_list_init(&worker->free_slots);
    thal_list_init(&worker->calls);
    thal_list_init(&worker->calls_with_news);
    if (!error)
        error = start_thread(worker);
    if (error) {
        free_worker(worker);
        return model->host->fail(THAL_UNAVAILABLE, "cannot start a Python worker: %s",
                                 strerror(error));
    }
    thal_status status = wait_to_leave(worker, WORKER_STARTING);
    if (status)
        worker_destroy(worker);
    else
        *out_worker = worker;
    return status;
}

thal_status worker_initialize(python_worker *worker, thal_instance *instance,
                              const thal_instance_info *info)
{
    const char *config_json = worker->host->model_config_json(worker->model->model);
    if (!config_json)
        return worker_fail_memory(worker->host);
    pthread_mutex_lock(&worker->lock);
    worker->instance = instance;
    worker->instance_info = info;
    worker->config_json = config_json;
    pthread_mutex_unlock(&worker->lock);
    worker_wake(worker);
    return wait_to_leave(worker, WORKER_IMPORTED);
}

void worker_destroy(python_worker *worker)
{
    if (!worker)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->closing = true;
    pthread_mutex_unlock(&worker->lock);
    worker_wake(worker);
    pthread_join(worker->thread, NULL);
    free_worker(worker);
}
