#include "supervisor.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/os.h"
#include "python/protocol.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

#define FIRST_BACK_OFF_NS (100 * THAL_NS_PER_MS)
#define LONGEST_BACK_OFF_NS (30 * THAL_NS_PER_S)
#define STEADY_AFTER_NS (10 * THAL_NS_PER_S)
#define FINALIZE_LIMIT_NS (30 * THAL_NS_PER_S)
#define TRIM_AFTER_NS (5 * THAL_NS_PER_S)

enum {
    FAILED_STARTS_UNTIL_DOWN = 3
};

struct python_supervisor {
    python_worker worker;
    pthread_t thread;

    /* Under the connection's lock. */
    const char *config_json; /* The completed config, once there is an instance. */
    bool closing;

    /* Only the thread uses these. */
    const char *draft_json;  /* For the first process only. */
    bool has_run;            /* Some process has got through `initialize`. */
    uint64_t running_ns;     /* When this one did, or 0. */
    uint64_t give_up_ns;     /* When requests stop waiting for a restart. */
    uint64_t finalize_by_ns; /* THAL_NEVER until it has been told to finalize. */
    bool initialize_sent;
    unsigned failed_starts;
    uint64_t back_off_ns;
};

static const char *name_of(const python_connection *connection)
{
    const thal_instance_info *instance = connection->instance_info;
    return instance ? instance->name : connection->model->info->name;
}

/* Sends what is due, and returns when the oldest open request runs out of time. */
static uint64_t advance(python_supervisor *self)
{
    python_connection *connection = &self->worker.connection;
    pthread_mutex_lock(&connection->lock);
    if (connection->instance && !self->initialize_sent)
        self->initialize_sent = startup_send_initialize(connection, self->config_json);
    if (connection->state == WORKER_RUNNING && !self->running_ns) {
        self->has_run = true;
        self->running_ns = thal_now_ns();
        self->give_up_ns = THAL_NEVER;
    }
    if (self->closing && self->finalize_by_ns == THAL_NEVER) {
        channel_begin(&connection->event, WORK_FINALIZE, 0);
        bool told = self->running_ns &&
                    connection_send(connection, &connection->process.work, &connection->event);
        self->finalize_by_ns = told ? thal_now_ns() + FINALIZE_LIMIT_NS : 0;
    }
    uint64_t due_ns = requests_deadline_ns(&self->worker.requests);
    pthread_mutex_unlock(&connection->lock);
    return due_ns;
}

static void give_up_waiting(python_supervisor *self)
{
    python_connection *connection = &self->worker.connection;
    self->give_up_ns = THAL_NEVER;
    pthread_mutex_lock(&connection->lock);
    bool changed = connection->state != WORKER_RUNNING;
    if (changed)
        connection->state = WORKER_DOWN;
    pthread_mutex_unlock(&connection->lock);
    if (!changed)
        return;
    connection->host->instance_health(connection->instance, THAL_HEALTH_DOWN,
                                      connection->host->status_message(connection->failure));
    requests_resume(&self->worker.requests);
}

/* Waits for something to happen, serves the channels and the calls, and returns whether the
 * process has reported. With no process, its descriptors are -1 and poll skips them. */
static bool wait_until(python_supervisor *self, uint64_t deadline_ns)
{
    python_connection *connection = &self->worker.connection;
    python_process *process = &connection->process;
    pthread_mutex_lock(&connection->lock);
    bool defer = requests_take_deferral(&self->worker.requests);
    struct pollfd fds[] = {
        {process->reports.fd, defer ? 0 : POLLIN, 0},
        {connection->waker, POLLIN, 0},
        {process->work.fd, channel_has_unsent(&process->work) ? POLLIN | POLLOUT : POLLIN, 0},
        {channel_has_unsent(&process->events) ? process->events.fd : -1, POLLOUT, 0},
        {process->output.standard, POLLIN, 0},
        {process->output.errors, POLLIN, 0},
    };
    pthread_mutex_unlock(&connection->lock);

    deadline_ns = THAL_MIN(deadline_ns, self->give_up_ns);
    int timeout_ms = -1;
    if (deadline_ns != THAL_NEVER) {
        uint64_t now_ns = thal_now_ns();
        uint64_t left_ms = deadline_ns > now_ns ? (deadline_ns - now_ns) / THAL_NS_PER_MS + 1 : 0;
        timeout_ms = (int)THAL_MIN(left_ms, INT_MAX);
    }
    poll(fds, THAL_COUNT(fds), defer && timeout_ms ? 1 : timeout_ms);

    /* The process writes a byte here when a prefetched batch ends, to cut the deferral short. */
    char wakeups[16];
    bool closed =
        (fds[2].revents & POLLIN) && recv(fds[2].fd, wakeups, sizeof wakeups, MSG_DONTWAIT) == 0;
    if (closed)
        shutdown(process->reports.fd, SHUT_RD); /* It can take no more work, so it has ended. */

    if (fds[4].revents || fds[5].revents)
        output_pass_on(&process->output);
    if (fds[1].revents) {
        thal_os_waker_clear(connection->waker);
        calls_deliver(&self->worker.calls);
    }
    if ((fds[2].revents & POLLOUT) || fds[3].revents) {
        pthread_mutex_lock(&connection->lock);
        channel_flush(&process->work);
        channel_flush(&process->events);
        pthread_mutex_unlock(&connection->lock);
    }
    if (self->give_up_ns != THAL_NEVER && thal_now_ns() >= self->give_up_ns)
        give_up_waiting(self);
    return fds[0].revents || (defer && process->child.pid);
}

static thal_status fail_malformed(const thal_host *host)
{
    return host->fail(THAL_INTERNAL, "sent a malformed message; the model's code must leave "
                                     "descriptors 3 to 9 alone");
}

/* Returns when the process has gone, or with the reason why it must be ended. */
static thal_status watch_process(python_supervisor *self)
{
    python_connection *connection = &self->worker.connection;
    const thal_host *host = connection->host;
    python_memory *memory = &connection->process.memory;
    for (uint64_t trim_ns = THAL_NEVER;;) {
        uint64_t overdue_ns = advance(self);
        if (trim_ns == THAL_NEVER && memory_has_cache(memory))
            trim_ns = thal_now_ns() + TRIM_AFTER_NS;
        uint64_t deadline_ns = THAL_MIN(THAL_MIN(overdue_ns, trim_ns), self->finalize_by_ns);
        if (wait_until(self, deadline_ns)) {
            if (!channel_receive(&connection->process.reports))
                return self->worker.answers.is_malformed ? fail_malformed(host) : THAL_OK;
            trim_ns = THAL_NEVER;
            /* What a model printed before it answered comes out before the answer. */
            if (connection->process.output.is_used)
                output_pass_on(&connection->process.output);
            if (!worker_read_reports(&self->worker))
                return fail_malformed(host);
        }
        /* Requests may have been answered meanwhile, here or on an event loop. */
        overdue_ns = deadline_ns == THAL_NEVER ? THAL_NEVER : advance(self);
        uint64_t now_ns = deadline_ns == THAL_NEVER ? 0 : thal_now_ns();
        if (now_ns >= self->finalize_by_ns)
            return host->fail(THAL_INTERNAL, "did not finish `finalize` in time");
        if (now_ns >= overdue_ns)
            return host->fail(THAL_INTERNAL,
                              "was ended because a request ran past EXECUTION_TIME_LIMIT_SECONDS");
        if (now_ns >= trim_ns) {
            memory_trim(memory);
            trim_ns = THAL_NEVER;
        }
    }
}

/* Ends the process, and returns what to tell clients. Takes `cause`. */
static thal_status reap(python_supervisor *self, thal_status cause)
{
    python_connection *connection = &self->worker.connection;
    const thal_host *host = connection->host;
    process_ending ending = process_end(&connection->process);
    thal_status failure = self->worker.exit_reason;
    self->worker.exit_reason = THAL_OK;
    pthread_mutex_lock(&connection->send_lock);
    pthread_mutex_lock(&connection->lock);
    if (!failure)
        failure = host->fail(THAL_INTERNAL, "the Python worker of '%s' %s", name_of(connection),
                             cause ? host->status_message(cause) : ending.text);
    if (connection->state == WORKER_RUNNING)
        connection->state = WORKER_STARTING;
    host->status_free(connection->failure);
    connection->failure = host->fail(THAL_UNAVAILABLE, "%s", host->status_message(failure));
    pthread_mutex_unlock(&connection->lock);
    pthread_mutex_unlock(&connection->send_lock);

    /* A last answer may bring on the next batch, which now waits for the next process. */
    answers_stop(&self->worker.answers);

    pthread_mutex_lock(&connection->send_lock);
    pthread_mutex_lock(&connection->lock);
    if (!cause)
        requests_keep_unstarted(&self->worker.requests);
    python_process closed = connection->process;
    process_init(&connection->process);
    probe_finish(&self->worker.probe, false);
    pthread_mutex_unlock(&connection->lock);
    pthread_mutex_unlock(&connection->send_lock);

    process_close(&closed);
    calls_cancel_all(&self->worker.calls);
    metrics_close_all(&self->worker.metrics);
    host->status_free(cause);
    return failure;
}

/* A process that had answered or stayed up is restarted at once, others with growing back-off. */
static void plan_restart(python_supervisor *self, thal_status failure)
{
    python_connection *connection = &self->worker.connection;
    uint64_t now_ns = thal_now_ns();
    bool was_steady = self->running_ns && (self->worker.requests.has_answered ||
                                           now_ns - self->running_ns > STEADY_AFTER_NS);
    self->back_off_ns = was_steady ? 0
                                   : THAL_MIN(THAL_MAX(2 * self->back_off_ns, FIRST_BACK_OFF_NS),
                                              LONGEST_BACK_OFF_NS);
    self->failed_starts = self->running_ns ? 0 : self->failed_starts + 1;
    connection->host->log(THAL_LOG_ERROR,
                          "%s\nRestarting the Python worker of '%s' in %" PRIu64 " ms",
                          connection->host->status_message(failure), name_of(connection),
                          self->back_off_ns / THAL_NS_PER_MS);
    if (self->running_ns) {
        self->give_up_ns = thal_deadline(now_ns, connection->model->restart_wait_ns, 1);
        connection->host->instance_health(connection->instance, THAL_HEALTH_RECOVERING, NULL);
    } else if (self->failed_starts >= FAILED_STARTS_UNTIL_DOWN) {
        give_up_waiting(self);
    }
}

static bool is_closing(python_supervisor *self)
{
    python_connection *connection = &self->worker.connection;
    pthread_mutex_lock(&connection->lock);
    bool closing = self->closing;
    pthread_mutex_unlock(&connection->lock);
    return closing;
}

/* Runs one process from start to end. Returns whether another should follow. */
static bool run_process(python_supervisor *self)
{
    python_connection *connection = &self->worker.connection;
    self->running_ns = 0;
    self->initialize_sent = false;
    self->worker.requests.has_answered = false;
    thal_status cause = startup_launch(connection, self->draft_json, self->has_run);
    self->draft_json = NULL;
    if (!cause)
        cause = answers_start(&self->worker.answers);
    if (!cause)
        cause = watch_process(self);
    bool finalize_failed = cause && self->running_ns && self->finalize_by_ns != THAL_NEVER;
    thal_status failure = reap(self, cause);
    bool again = self->has_run && !is_closing(self);
    if (again)
        plan_restart(self, failure);
    else if (finalize_failed)
        connection->host->log(THAL_LOG_WARNING, "%s", connection->host->status_message(failure));
    requests_fail_open(&self->worker.requests, failure);
    connection->host->status_free(failure);
    return again;
}

static void *supervise(void *context)
{
    python_supervisor *self = context;
    python_connection *connection = &self->worker.connection;
    while (run_process(self)) {
        uint64_t restart_ns = thal_now_ns() + self->back_off_ns;
        while (thal_now_ns() < restart_ns && !is_closing(self))
            wait_until(self, restart_ns);
        if (is_closing(self))
            break;
    }
    pthread_mutex_lock(&connection->lock);
    connection->state = WORKER_FAILED;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    self->give_up_ns = THAL_NEVER;
    while (!thal_list_is_empty(&self->worker.calls.open))
        wait_until(self, THAL_NEVER);
    return NULL;
}

/* Waits until the worker has left `state`. No limit applies: models download gigabytes here. */
static thal_status wait_to_leave(python_supervisor *self, worker_state state)
{
    python_connection *connection = &self->worker.connection;
    pthread_mutex_lock(&connection->lock);
    while (connection->state == state)
        pthread_cond_wait(&connection->changed, &connection->lock);
    thal_status status = connection->state == WORKER_FAILED
                             ? python_copy_status(connection->host, connection->failure)
                             : THAL_OK;
    pthread_mutex_unlock(&connection->lock);
    return status;
}

static int start_thread(python_supervisor *self)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&self->thread, NULL, supervise, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        thal_os_name_thread(self->thread, "python");
    return error;
}

thal_status supervisor_create(const python_model *model, const char *draft_json,
                              python_supervisor **out_supervisor)
{
    *out_supervisor = NULL;
    python_supervisor *self = malloc(sizeof *self);
    if (!self)
        return python_fail_memory(model->host);
    *self = (python_supervisor){
        .draft_json = draft_json, .give_up_ns = THAL_NEVER, .finalize_by_ns = THAL_NEVER};
    int error = worker_init(&self->worker, model);
    if (!error)
        error = start_thread(self);
    if (error) {
        worker_deinit(&self->worker);
        free(self);
        return model->host->fail(THAL_UNAVAILABLE, "cannot start a Python worker: %s",
                                 strerror(error));
    }
    thal_status status = wait_to_leave(self, WORKER_STARTING);
    if (status)
        supervisor_destroy(self);
    else
        *out_supervisor = self;
    return status;
}

thal_status supervisor_initialize(python_supervisor *self, thal_instance *instance,
                                  const thal_instance_info *info)
{
    python_connection *connection = &self->worker.connection;
    const char *config_json = connection->host->model_config_json(connection->model->model);
    if (!config_json)
        return python_fail_memory(connection->host);
    pthread_mutex_lock(&connection->lock);
    connection->instance = instance;
    connection->instance_info = info;
    self->config_json = config_json;
    pthread_mutex_unlock(&connection->lock);
    connection_wake(connection);
    return wait_to_leave(self, WORKER_IMPORTED);
}

void supervisor_destroy(python_supervisor *self)
{
    if (!self)
        return;
    python_connection *connection = &self->worker.connection;
    pthread_mutex_lock(&connection->lock);
    self->closing = true;
    pthread_mutex_unlock(&connection->lock);
    connection_wake(connection);
    pthread_join(self->thread, NULL);
    worker_deinit(&self->worker);
    free(self);
}

python_worker *supervisor_worker(python_supervisor *self)
{
    return &self->worker;
}
