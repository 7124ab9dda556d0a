/* The thread that starts a worker's process, listens to it, and starts it again when it dies. */
#include "worker.h"

#include "base/checked.h"
#include "base/clock.h"
#include "python/protocol.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#define FIRST_BACK_OFF_NS (100 * THAL_NS_PER_MS)
#define LONGEST_BACK_OFF_NS (30 * THAL_NS_PER_S)
#define STEADY_AFTER_NS (10 * THAL_NS_PER_S)
#define FINALIZE_LIMIT_NS (30 * THAL_NS_PER_S)
#define TRIM_AFTER_NS (5 * THAL_NS_PER_S)

enum {
    FAILED_STARTS_UNTIL_DOWN = 3
};

typedef struct supervision {
    python_worker *worker;
    bool has_run;            /* Some process has got through `initialize`. */
    uint64_t running_ns;     /* When this one did, or 0. */
    uint64_t give_up_ns;     /* When requests stop waiting for a restart. */
    uint64_t finalize_by_ns; /* THAL_NEVER until it has been told to finalize. */
    bool initialize_sent;
    unsigned failed_starts;
    uint64_t back_off_ns;
} supervision;

static const char *name_of(const python_worker *worker)
{
    return worker->instance_info ? worker->instance_info->name : worker->model->info->name;
}

static void marshal_path(thal_text *out, const char *path)
{
    marshal_bytes(out, path, strlen(path));
}

/* Three items: what a hosted framework needs before it can load. */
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

static thal_status start_process(python_worker *worker, bool is_restart)
{
    const python_model *model = worker->model;
    python_process process;
    process_init(&process);
    int error =
        process_start(&process, &model->interpreter, model->worker_script, model->info->name);
    if (error) {
        process_close(&process);
        return worker->host->fail(THAL_UNAVAILABLE, "cannot start %s: %s", model->interpreter.path,
                                  strerror(error));
    }
    thal_text *message = &worker->event;
    channel_begin(message, WORK_START, 14);
    marshal_int(message, PROTOCOL_VERSION);
    marshal_path(message, model->info->script ? model->info->script : model->first.path);
    marshal_bool(message, model->info->script != NULL);
    marshal_path(message, model->info->directory);
    marshal_path(message, model->info->version_directory);
    marshal_string(message, worker->draft_json);
    marshal_bool(message, model->info->auto_complete);
    marshal_path(message, model->info->snapshot ? model->info->snapshot : "");
    marshal_bool(message, is_restart);
    marshal_int(message, model->info->cpu_count);
    marshal_bool(message, model->is_offered_gpu);
    marshal_place(message, model, &model->first);
    worker->draft_json = NULL;

    pthread_mutex_lock(&worker->lock);
    worker->process = process;
    bool sent = worker_send(worker, &worker->process.work, message);
    pthread_mutex_unlock(&worker->lock);
    return sent ? THAL_OK : worker_fail_memory(worker->host);
}

/* With the lock held. */
static bool send_initialize(python_worker *worker)
{
    thal_text *message = &worker->event;
    channel_begin(message, WORK_INITIALIZE, 8);
    marshal_string(message, worker->config_json);
    marshal_string(message, worker->model->info->name);
    marshal_int(message, worker->model->info->version);
    marshal_string(message, worker->instance_info->name);
    marshal_place(message, worker->model, worker->instance_info);
    marshal_bool(message, worker->model->concurrency > 0);
    return worker_send(worker, &worker->process.work, message);
}

/* Sends what is due, and returns when the oldest open request runs out of time. */
static uint64_t advance(supervision *self)
{
    python_worker *worker = self->worker;
    pthread_mutex_lock(&worker->lock);
    if (worker->instance && !self->initialize_sent)
        self->initialize_sent = send_initialize(worker);
    if (worker->state == WORKER_RUNNING && !self->running_ns) {
        self->has_run = true;
        self->running_ns = thal_now_ns();
        self->give_up_ns = THAL_NEVER;
    }
    if (worker->closing && self->finalize_by_ns == THAL_NEVER) {
        channel_begin(&worker->event, WORK_FINALIZE, 0);
        bool told = self->running_ns && worker_send(worker, &worker->process.work, &worker->event);
        self->finalize_by_ns = told ? thal_now_ns() + FINALIZE_LIMIT_NS : 0;
    }
    uint64_t limit_ns = worker->model->execution_limit_ns;
    uint64_t due_ns =
        limit_ns ? thal_deadline(requests_oldest_ns(worker), limit_ns, 1) : THAL_NEVER;
    pthread_mutex_unlock(&worker->lock);
    return due_ns;
}

static void give_up_waiting(supervision *self)
{
    python_worker *worker = self->worker;
    self->give_up_ns = THAL_NEVER;
    pthread_mutex_lock(&worker->lock);
    bool changed = worker->state != WORKER_RUNNING;
    if (changed)
        worker->state = WORKER_DOWN;
    pthread_mutex_unlock(&worker->lock);
    if (!changed)
        return;
    worker->host->instance_health(worker->instance, THAL_HEALTH_DOWN,
                                  worker->host->status_message(worker->failure));
    requests_resume(worker);
}

/* Waits for something to happen, serves the channels and the calls, and returns whether the
 * process has reported. With no process, its descriptors are -1 and poll skips them. */
static bool wait_until(supervision *self, uint64_t deadline_ns)
{
    python_worker *worker = self->worker;
    python_process *process = &worker->process;
    pthread_mutex_lock(&worker->lock);
    /* Waking for each answer of a series would undo its gain. A slow one is read a moment late. */
    bool dozing = worker->dozing;
    worker->dozing = false;
    struct pollfd fds[] = {
        {process->reports.fd, dozing ? 0 : POLLIN, 0},
        {worker->waker, POLLIN, 0},
        {process->work.fd, channel_has_unsent(&process->work) ? POLLIN | POLLOUT : POLLIN, 0},
        {channel_has_unsent(&process->events) ? process->events.fd : -1, POLLOUT, 0},
    };
    pthread_mutex_unlock(&worker->lock);

    deadline_ns = THAL_MIN(deadline_ns, self->give_up_ns);
    int timeout_ms = -1;
    if (deadline_ns != THAL_NEVER) {
        uint64_t now_ns = thal_now_ns();
        uint64_t left_ms = deadline_ns > now_ns ? (deadline_ns - now_ns) / THAL_NS_PER_MS + 1 : 0;
        timeout_ms = (int)THAL_MIN(left_ms, INT_MAX);
    }
    poll(fds, THAL_COUNT(fds), dozing && timeout_ms ? 1 : timeout_ms);

    char knocks[16];
    bool closed =
        (fds[2].revents & POLLIN) && recv(fds[2].fd, knocks, sizeof knocks, MSG_DONTWAIT) == 0;
    if (closed)
        shutdown(process->reports.fd, SHUT_RD); /* It can take no more work, so it has ended. */

    if (fds[1].revents) {
        thal_os_waker_clear(worker->waker);
        calls_deliver(worker);
    }
    if ((fds[2].revents & POLLOUT) || fds[3].revents) {
        pthread_mutex_lock(&worker->lock);
        channel_flush(&process->work);
        channel_flush(&process->events);
        pthread_mutex_unlock(&worker->lock);
    }
    if (self->give_up_ns != THAL_NEVER && thal_now_ns() >= self->give_up_ns)
        give_up_waiting(self);
    return fds[0].revents || (dozing && process->child.pid);
}

/* Returns when the process has gone, or with the reason why it must be ended. */
static thal_status attend(supervision *self)
{
    python_worker *worker = self->worker;
    const thal_host *host = worker->host;
    python_memory *memory = &worker->process.memory;
    for (;;) {
        uint64_t overdue_ns = advance(self);
        uint64_t trim_ns = memory_has_cache(memory) ? thal_now_ns() + TRIM_AFTER_NS : THAL_NEVER;
        uint64_t deadline_ns = THAL_MIN(THAL_MIN(overdue_ns, trim_ns), self->finalize_by_ns);
        if (wait_until(self, deadline_ns)) {
            if (!channel_receive(&worker->process.reports))
                return THAL_OK;
            if (!worker_read_reports(worker))
                return host->fail(THAL_INTERNAL, "sent a malformed message; the model's code must "
                                                 "leave descriptors 3 to 8 alone");
            overdue_ns = deadline_ns == THAL_NEVER ? THAL_NEVER : advance(self);
        }
        uint64_t now_ns = deadline_ns == THAL_NEVER ? 0 : thal_now_ns();
        if (now_ns >= self->finalize_by_ns)
            return host->fail(THAL_INTERNAL, "did not finish `finalize` in time");
        if (now_ns >= overdue_ns)
            return host->fail(THAL_INTERNAL,
                              "was ended because a request ran past EXECUTION_TIME_LIMIT_SECONDS");
        if (now_ns >= trim_ns)
            memory_trim(memory);
    }
}

/* Ends the process, and returns what to tell clients. Takes `cause`. */
static thal_status bury(python_worker *worker, thal_status cause)
{
    const thal_host *host = worker->host;
    process_ending ending = process_end(&worker->process);
    thal_status failure = worker->last_words;
    worker->last_words = THAL_OK;
    pthread_mutex_lock(&worker->send_lock);
    pthread_mutex_lock(&worker->lock);
    if (!failure)
        failure = host->fail(THAL_INTERNAL, "the Python worker of '%s' %s", name_of(worker),
                             cause ? host->status_message(cause) : ending.text);
    if (worker->state == WORKER_RUNNING)
        worker->state = WORKER_STARTING;
    if (!cause)
        requests_keep_unstarted(worker);
    python_process closed = worker->process;
    process_init(&worker->process);
    host->status_free(worker->failure);
    worker->failure = host->fail(THAL_UNAVAILABLE, "%s", host->status_message(failure));
    worker->probe_result = false;
    worker->probes_answered = worker->probes_sent;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    pthread_mutex_unlock(&worker->send_lock);

    process_close(&closed);
    calls_cancel_all(worker);
    metrics_close_all(worker);
    host->status_free(cause);
    return failure;
}

/* A process that had served, or had stayed up, is restarted at once; others ever more slowly. */
static void plan_restart(supervision *self, thal_status failure)
{
    python_worker *worker = self->worker;
    uint64_t now_ns = thal_now_ns();
    bool was_steady =
        self->running_ns && (worker->has_answered || now_ns - self->running_ns > STEADY_AFTER_NS);
    self->back_off_ns = was_steady ? 0
                                   : THAL_MIN(THAL_MAX(2 * self->back_off_ns, FIRST_BACK_OFF_NS),
                                              LONGEST_BACK_OFF_NS);
    self->failed_starts = self->running_ns ? 0 : self->failed_starts + 1;
    worker->host->log(THAL_LOG_ERROR, "%s\nRestarting the Python worker of '%s' in %" PRIu64 " ms",
                      worker->host->status_message(failure), name_of(worker),
                      self->back_off_ns / THAL_NS_PER_MS);
    if (self->running_ns) {
        self->give_up_ns = thal_deadline(now_ns, worker->model->restart_wait_ns, 1);
        worker->host->instance_health(worker->instance, THAL_HEALTH_RECOVERING, NULL);
    } else if (self->failed_starts >= FAILED_STARTS_UNTIL_DOWN) {
        give_up_waiting(self);
    }
}

static bool is_closing(python_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    bool closing = worker->closing;
    pthread_mutex_unlock(&worker->lock);
    return closing;
}

/* Runs one process from start to end. Returns whether another should follow. */
static bool run_process(supervision *self)
{
    python_worker *worker = self->worker;
    self->running_ns = 0;
    self->initialize_sent = false;
    worker->has_answered = false;
    thal_status cause = start_process(worker, self->has_run);
    if (!cause)
        cause = attend(self);
    bool overstayed = cause && self->running_ns && self->finalize_by_ns != THAL_NEVER;
    thal_status failure = bury(worker, cause);
    bool again = self->has_run && !is_closing(worker);
    if (again)
        plan_restart(self, failure);
    else if (overstayed)
        worker->host->log(THAL_LOG_WARNING, "%s", worker->host->status_message(failure));
    requests_fail_open(worker, failure);
    worker->host->status_free(failure);
    return again;
}

void *worker_supervise(void *context)
{
    python_worker *worker = context;
    supervision self = {.worker = worker, .give_up_ns = THAL_NEVER, .finalize_by_ns = THAL_NEVER};
    while (run_process(&self)) {
        uint64_t restart_ns = thal_now_ns() + self.back_off_ns;
        while (thal_now_ns() < restart_ns && !is_closing(worker))
            wait_until(&self, restart_ns);
        if (is_closing(worker))
            break;
    }
    pthread_mutex_lock(&worker->lock);
    worker->state = WORKER_FAILED;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    self.give_up_ns = THAL_NEVER;
    while (!thal_list_is_empty(&worker->calls))
        wait_until(&self, THAL_NEVER);
    return NULL;
}
