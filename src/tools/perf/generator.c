/* A caller is one simulated client: a connection with at most one request in flight, and the
 * sequence that it is in. Each worker thread polls its own callers. A closed loop sends on every
 * idle caller at once. An open loop sends on a schedule, adding callers as needed; a request that
 * finds none waits. Its latency counts from the scheduled time, which avoids coordinated omission.
 */
#include "tools/perf/generator.h"

#include "base/checked.h"
#include "base/clock.h"
#include "os/os.h"
#include "os/system.h"
#include "os/thread.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_OPEN_LOOP_CALLERS = 1024,
    CHECK_MS = 20,
    DRAIN_S = 30,
    DEFAULT_SEQUENCE_LENGTH = 20,
};

typedef struct caller {
    thal_connection connection;
    struct caller *next_idle;
    struct caller *next;
    thal_text head;
    uint64_t due_ns;
    uint64_t started_ns;
    bool counted; /* False for a request that only ends its sequence. */
    const thal_workload_stream *stream;
    size_t position;
    uint64_t sequence_id;
    uint64_t left; /* Requests of its sequence that are not yet sent. */
} caller;

typedef struct worker {
    thal_generator *owner;
    pthread_t thread;
    thal_os_poller *poller;
    thal_arena arena;
    caller *callers;
    caller *first_idle;
    caller *last_idle;
    uint32_t caller_count;
    uint32_t caller_limit;
    uint32_t busy_count;
    uint64_t progress_ns;
    size_t position;
    unsigned short random[3];

    /* Each worker works out the whole schedule, and takes every nth time of it. */
    double due_offset_ns;
    uint64_t tick;
    unsigned short schedule_random[3];

    thal_status failure;
    pthread_mutex_t lock; /* Guards the tally. */
    thal_tally tally;
} worker;

struct thal_generator {
    const thal_workload *workload;
    const thal_endpoint *endpoint;
    thal_perf_load load;
    uint64_t start_ns;
    uint64_t request_count;
    atomic_uint_fast64_t taken_count;
    atomic_uint_fast64_t sequences_begun;
    atomic_bool ending;
    thal_latch running;
    uint32_t started_count;
    uint32_t worker_count;
    worker workers[];
};

static void advance_schedule(worker *self, uint32_t count)
{
    const thal_perf_load *load = &self->owner->load;
    for (uint32_t i = 0; !load->concurrency && i < count; i++, self->tick++) {
        if (load->interval_count)
            self->due_offset_ns += (double)load->intervals_ns[self->tick % load->interval_count];
        else
            self->due_offset_ns += (load->poisson ? -log1p(-erand48(self->schedule_random)) : 1) *
                                   THAL_NS_PER_S / load->rate;
    }
}

/* Sequences take turns. Otherwise the most recently used connection goes first. */
static void make_idle(worker *self, caller *item)
{
    item->next_idle = NULL;
    if (!self->first_idle) {
        self->first_idle = self->last_idle = item;
    } else if (self->owner->workload->facts.sequences) {
        self->last_idle = self->last_idle->next_idle = item;
    } else {
        item->next_idle = self->first_idle;
        self->first_idle = item;
    }
}

static caller *take_caller(worker *self)
{
    caller *item = self->first_idle;
    if (item &&
        (!self->owner->workload->facts.sequences || self->caller_count == self->caller_limit)) {
        self->first_idle = item->next_idle;
        return item;
    }
    item = THAL_ARENA_NEW(&self->arena, caller, 1);
    if (item) {
        thal_connection_init(&item->connection, self->owner->endpoint, self->poller);
        item->next = self->callers;
        self->callers = item;
        self->caller_count++;
    }
    return item;
}

static bool is_sequence_open(const worker *self, uint64_t id)
{
    for (const caller *item = self->callers; item; item = item->next) {
        if (item->sequence_id == id && (item->left || item->connection.busy))
            return true;
    }
    return false;
}

static void begin_sequence(worker *self, caller *item)
{
    const thal_workload *workload = self->owner->workload;
    const thal_perf_options *options = workload->options;
    uint64_t span = options->last_sequence_id - options->first_sequence_id + 1;
    uint64_t number;
    do {
        number = atomic_fetch_add(&self->owner->sequences_begun, 1);
    } while (number >= span && is_sequence_open(self, options->first_sequence_id + number % span));
    item->sequence_id = options->first_sequence_id + number % span;
    item->stream = &workload->streams[number % workload->stream_count];
    item->position = 0;
    double length = options->sequence_length ? options->sequence_length : DEFAULT_SEQUENCE_LENGTH;
    length *= 1 + (2 * erand48(self->random) - 1) * options->sequence_variation_percent / 100;
    item->left = workload->has_own_lengths && !options->sequence_length
                     ? item->stream->request_count
                     : (uint64_t)fmax(1, round(length));
}

static thal_status send_request(worker *self, caller *item, uint64_t due_ns, bool counted)
{
    const thal_workload *workload = self->owner->workload;
    const thal_perf_options *options = workload->options;
    const thal_text *head = &workload->head;
    const thal_workload_stream *stream = workload->streams;
    size_t position = self->position++;
    if (workload->facts.sequences) {
        if (!item->left)
            begin_sequence(self, item);
        thal_request_body body = workload->common;
        stream = item->stream;
        position = item->position++;
        item->left = counted ? item->left - 1 : 0;
        body.sequence_id = item->sequence_id;
        body.sequence_flags =
            (position ? 0 : THAL_SEQUENCE_START) | (item->left ? 0 : THAL_SEQUENCE_END);
        item->head.size = 0;
        thal_client_encode_head(&options->client, &body, options->streaming, &item->head);
        head = &item->head;
    }
    if (head->failed)
        return thal_fail_memory();
    const thal_workload_request *request = &stream->requests[position % stream->request_count];
    thal_client_call call = {.path = workload->path.data,
                             .post = true,
                             .streamed = options->streaming,
                             .head = {head->data, head->size},
                             .tail = {request->tail.data, request->tail.size},
                             .binary_size = request->binary_size};
    item->counted = counted;
    item->started_ns = thal_now_ns();
    item->due_ns = due_ns ? due_ns : item->started_ns;
    if (!self->busy_count++)
        self->progress_ns = item->started_ns;
    return thal_connection_start(&item->connection, &call);
}

static void record(worker *self, const caller *item, uint64_t now_ns)
{
    const thal_connection *connection = &item->connection;
    uint64_t answered_ns = connection->answered_ns ? connection->answered_ns : now_ns;
    uint64_t sent_ns =
        connection->sent_ns ? THAL_MIN(connection->sent_ns, answered_ns) : answered_ns;
    uint64_t latency_ns = now_ns - item->due_ns;
    thal_tally *tally = &self->tally;
    pthread_mutex_lock(&self->lock);
    thal_text_append(&tally->latencies, &latency_ns, sizeof latency_ns);
    tally->response_count += connection->response_count;
    tally->sequence_count += item->sequence_id && !item->left;
    tally->delayed_count += item->started_ns - item->due_ns > THAL_NS_PER_MS;
    tally->send_ns += sent_ns - item->started_ns;
    tally->wait_ns += answered_ns - sent_ns;
    tally->receive_ns += now_ns - answered_ns;
    pthread_mutex_unlock(&self->lock);
}

static bool is_exhausted(const thal_generator *owner)
{
    return owner->request_count && atomic_load(&owner->taken_count) >= owner->request_count;
}

static bool is_stopped(const thal_generator *owner)
{
    const atomic_bool *stop = owner->endpoint->options.stop;
    return stop && atomic_load(stop);
}

static bool is_ending(const thal_generator *owner)
{
    return atomic_load(&owner->ending) || is_stopped(owner) || is_exhausted(owner);
}

static thal_status send_what_is_due(worker *self)
{
    thal_generator *owner = self->owner;
    while ((self->first_idle || self->caller_count < self->caller_limit) && !is_ending(owner)) {
        uint64_t due_ns = 0;
        if (!owner->load.concurrency) {
            due_ns = owner->start_ns + (uint64_t)self->due_offset_ns;
            if (due_ns > thal_now_ns()) {
                thal_os_poller_alarm(self->poller, due_ns);
                break;
            }
            advance_schedule(self, owner->worker_count);
        }
        if (owner->request_count &&
            atomic_fetch_add(&owner->taken_count, 1) >= owner->request_count)
            break;
        caller *item = take_caller(self);
        THAL_TRY(item ? send_request(self, item, due_ns, true) : thal_fail_memory());
    }
    return THAL_OK;
}

static thal_status handle(worker *self, const thal_os_event *event)
{
    if (!event->data)
        return send_what_is_due(self);
    caller *item = THAL_CONTAINER(event->data, caller, connection);
    bool was_busy = item->connection.busy;
    thal_status status = thal_connection_handle(&item->connection, event->flags);
    if (!was_busy || item->connection.busy)
        return status;
    self->busy_count--;
    self->progress_ns = thal_now_ns();
    THAL_TRY(status);
    if (item->counted)
        record(self, item, self->progress_ns);
    make_idle(self, item);
    return send_what_is_due(self);
}

static thal_status poll_once(worker *self)
{
    thal_os_event events[THAL_OS_MAX_EVENTS];
    size_t count = thal_os_poller_wait(self->poller, events, CHECK_MS);
    for (size_t i = 0; i < count; i++)
        THAL_TRY(handle(self, &events[i]));
    uint64_t timeout_ns = self->owner->endpoint->options.timeout_ns;
    if (self->busy_count && thal_now_ns() - self->progress_ns > timeout_ns)
        return thal_fail(THAL_UNAVAILABLE, "no request has ended for %g s",
                         (double)timeout_ns / THAL_NS_PER_S);
    return THAL_OK;
}

/* A sequence that is left open would hold its slot through the next measurement. */
static thal_status end_sequences(worker *self)
{
    while (self->first_idle) {
        caller *item = self->first_idle;
        self->first_idle = item->next_idle;
        if (item->left)
            THAL_TRY(send_request(self, item, 0, false));
    }
    return THAL_OK;
}

static thal_status work(worker *self)
{
    thal_generator *owner = self->owner;
    THAL_TRY(send_what_is_due(self));
    while (!is_ending(owner))
        THAL_TRY(poll_once(self));
    for (uint64_t deadline_ns = THAL_NEVER;;) {
        uint64_t now_ns = thal_now_ns();
        if (is_stopped(owner) || atomic_load(&owner->ending))
            deadline_ns =
                THAL_MIN(deadline_ns, now_ns + (is_stopped(owner) ? 1 : DRAIN_S) * THAL_NS_PER_S);
        THAL_TRY(end_sequences(self));
        if (!self->busy_count || now_ns > deadline_ns)
            return THAL_OK;
        THAL_TRY(poll_once(self));
    }
}

static void *run(void *context)
{
    worker *self = context;
    thal_os_sharpen_timers();
    self->failure = work(self);
    if (self->failure)
        atomic_store(&self->owner->ending, true);
    for (caller *item = self->callers; item; item = item->next) {
        thal_connection_deinit(&item->connection);
        thal_text_deinit(&item->head);
    }
    thal_latch_count_down(&self->owner->running);
    return NULL;
}

static thal_status start_worker(worker *self)
{
    self->poller = thal_os_poller_create();
    if (!self->poller)
        return thal_fail_errno(errno, "cannot start the load");
    return thal_thread_start("thal-load", run, self, &self->thread);
}

static thal_status count_callers(const thal_workload *workload, thal_perf_load load,
                                 uint32_t *out_callers, uint32_t *out_workers)
{
    const thal_perf_options *options = workload->options;
    bool sequences = workload->facts.sequences;
    uint64_t span = options->last_sequence_id - options->first_sequence_id + 1;
    *out_callers = load.concurrency ? load.concurrency
                   : sequences      ? options->sequence_count
                                    : MAX_OPEN_LOOP_CALLERS;
    /* Half of the cores are left to a server on the same machine. */
    *out_workers = THAL_MIN(options->max_threads, thal_system_cpu_count() / 2);
    *out_workers = THAL_MAX(1, THAL_MIN(*out_workers, *out_callers));
    /* Sequence ids that may wrap around need a single worker, which knows those in use. */
    if (sequences && span <= UINT32_MAX)
        *out_workers = 1;
    if (sequences && span < *out_callers)
        return thal_fail(THAL_INVALID_ARG,
                         "%u sequences at once need as many ids; widen --sequence-id-range",
                         *out_callers);
    if (!*out_callers || *out_callers > THAL_PERF_MAX_CONCURRENCY ||
        !(load.concurrency || load.interval_count || load.rate > 0))
        return thal_fail(THAL_INVALID_ARG, "the load must be above 0, with at most %d in flight",
                         THAL_PERF_MAX_CONCURRENCY);
    return THAL_OK;
}

thal_status thal_generator_start(const thal_workload *workload, thal_perf_load load,
                                 uint64_t request_count, thal_generator **out_generator)
{
    uint32_t callers;
    uint32_t count;
    *out_generator = NULL;
    THAL_TRY(count_callers(workload, load, &callers, &count));
    thal_generator *self = calloc(1, sizeof *self + count * sizeof(worker));
    if (!self)
        return thal_fail_memory();
    self->workload = workload;
    self->endpoint = thal_client_endpoint(workload->client);
    self->load = load;
    self->request_count = request_count;
    self->worker_count = count;
    self->start_ns = thal_now_ns();
    thal_latch_init(&self->running, count);
    for (uint32_t i = 0; i < count; i++) {
        self->workers[i] = (worker){.owner = self,
                                    .caller_limit = callers / count + (i < callers % count),
                                    .position = i,
                                    .random = {(unsigned short)i, 1, 2},
                                    .schedule_random = {3, 4, 5}};
        pthread_mutex_init(&self->workers[i].lock, NULL);
        advance_schedule(&self->workers[i], i + 1);
    }
    for (; self->started_count < count; self->started_count++) {
        thal_status status = start_worker(&self->workers[self->started_count]);
        if (status) {
            thal_status_free(thal_generator_finish(self));
            return status;
        }
    }
    *out_generator = self;
    return THAL_OK;
}

bool thal_generator_wait(thal_generator *generator, uint64_t deadline_ns)
{
    return thal_latch_wait(&generator->running, deadline_ns);
}

void thal_generator_collect(thal_generator *generator, thal_tally *tally)
{
    for (uint32_t i = 0; i < generator->worker_count; i++) {
        worker *each = &generator->workers[i];
        pthread_mutex_lock(&each->lock);
        thal_tally_add(tally, &each->tally);
        thal_tally_clear(&each->tally);
        pthread_mutex_unlock(&each->lock);
    }
}

thal_status thal_generator_finish(thal_generator *generator)
{
    thal_status status = THAL_OK;
    atomic_store(&generator->ending, true);
    for (uint32_t i = 0; i < generator->worker_count; i++) {
        worker *each = &generator->workers[i];
        if (i < generator->started_count)
            pthread_join(each->thread, NULL);
        if (status)
            thal_status_free(each->failure);
        else
            status = each->failure;
        thal_os_poller_destroy(each->poller);
        pthread_mutex_destroy(&each->lock);
        thal_text_deinit(&each->tally.latencies);
        thal_arena_deinit(&each->arena);
    }
    thal_latch_deinit(&generator->running);
    status = thal_status_prefix(status, "a request failed");
    if (is_stopped(generator)) {
        thal_status_free(status);
        status = thal_fail(THAL_CANCELLED, "interrupted");
    }
    free(generator);
    return status;
}
