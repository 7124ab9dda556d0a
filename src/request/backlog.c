#include "request/backlog.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "memory/budget.h"

#include <stdlib.h>

/* The allowances of a chain of calls are added up, and must not overflow. */
#define UNLIMITED (SIZE_MAX >> 16)

enum {
    LARGEST_STEP = 8 << 20, /* How far a backlog may grow in one tick. */
    STEPS_IN_BUDGET = 32,
    /* Reading shows only when a whole response has left, so a large one is given more time. */
    RESPONSE_BYTES_PER_TICK = 25 << 10,
};

typedef struct instance_state {
    bool has_served;        /* Since the last tick, it has answered a client that keeps up. */
    bool has_other_request; /* One that is not paused. */
    uint64_t blocked_ticks;
} instance_state;

struct thal_backlogs {
    thal_timer *timer;
    pthread_mutex_t lock;
    bool is_ticking;
    size_t queued_count;
    thal_link started;
    size_t instance_count;
    instance_state instances[];
};

typedef struct thal_backlog {
    thal_backlogs *all;
    thal_request *request;
    atomic_bool has_responded; /* Since the last tick. */
    atomic_bool is_ended;
    atomic_size_t largest_response;

    /* Under the lock. */
    thal_link link;
    instance_state *instance; /* NULL while it is queued. */
    bool is_behind;           /* It is paused, or would be without its allowance. */
    unsigned read_count;
    uint64_t unread_ticks;
} thal_backlog;

static void on_timer(void *context)
{
    thal_backlogs_tick(context);
}

thal_status thal_backlogs_create(thal_timers *timers, size_t instance_count,
                                 thal_backlogs **out_backlogs)
{
    *out_backlogs = NULL;
    thal_backlogs *self = calloc(1, sizeof *self + instance_count * sizeof(instance_state));
    if (!self || (timers && !(self->timer = thal_timer_create(timers, on_timer, self)))) {
        free(self);
        return thal_fail_memory();
    }
    pthread_mutex_init(&self->lock, NULL);
    thal_list_init(&self->started);
    self->instance_count = instance_count;
    *out_backlogs = self;
    return THAL_OK;
}

void thal_backlogs_destroy(thal_backlogs *backlogs)
{
    if (!backlogs)
        return;
    thal_timer_destroy(backlogs->timer);
    pthread_mutex_destroy(&backlogs->lock);
    free(backlogs);
}

/* With the lock held. */
static void plan_tick(thal_backlogs *self)
{
    self->is_ticking = !thal_list_is_empty(&self->started);
    if (self->is_ticking && self->timer)
        thal_timer_set(self->timer, thal_now_ns() + THAL_BACKLOG_TICK_MS * THAL_NS_PER_MS);
}

thal_status thal_backlogs_add(thal_backlogs *backlogs, thal_request *request)
{
    thal_backlog *self = THAL_ARENA_NEW(&request->arena, thal_backlog, 1);
    if (!self)
        return thal_fail_memory();
    *self = (thal_backlog){.all = backlogs, .request = request};
    request->backlog = self;
    pthread_mutex_lock(&backlogs->lock);
    backlogs->queued_count++;
    pthread_mutex_unlock(&backlogs->lock);
    return THAL_OK;
}

void thal_backlog_start(thal_request *request, size_t instance)
{
    thal_backlog *self = request->backlog;
    if (!self && request->parent)
        self = request->parent->backlog;
    if (!self)
        return;
    thal_backlogs *all = self->all;
    pthread_mutex_lock(&all->lock);
    if (!self->instance) {
        all->queued_count--;
        thal_list_insert(&all->started, &self->link);
    }
    self->instance = &all->instances[instance];
    if (!all->is_ticking)
        plan_tick(all);
    pthread_mutex_unlock(&all->lock);
}

void thal_backlog_remove(thal_request *request)
{
    thal_backlog *self = request->backlog;
    thal_backlogs *all = self->all;
    pthread_mutex_lock(&all->lock);
    if (self->instance) {
        thal_list_remove(&self->link);
        self->instance->has_served |= !self->is_behind;
    } else {
        all->queued_count--;
    }
    pthread_mutex_unlock(&all->lock);
    request->backlog = NULL;
}

static thal_status explain_end(const thal_request *request)
{
    return thal_fail(THAL_CANCELLED,
                     "a stream was ended early, because its client stopped reading while other "
                     "requests waited for model '%s'; read responses as they come",
                     request->body.model_name);
}

thal_response *thal_backlog_filter(thal_request *request, thal_response *response, bool final)
{
    thal_backlog *self = request->backlog;
    if (self->is_ended) {
        if (final && response) {
            thal_response_set_error(response, explain_end(request));
            return response;
        }
        thal_response_destroy(response);
        return final ? thal_response_create_error(explain_end(request)) : NULL;
    }
    atomic_store_explicit(&self->has_responded, true, memory_order_relaxed);
    size_t size =
        response ? thal_tensors_size(response->body.outputs, response->body.output_count) : 0;
    if (size > self->largest_response)
        self->largest_response = size;
    return response;
}

/* The client's own request, of which this one may be a step. */
static thal_request *root_of(thal_request *request)
{
    while (request->parent)
        request = request->parent;
    return request;
}

/* In an ensemble, responses wait at any level between the step and the client. */
static size_t most_unread(const thal_request *request)
{
    size_t most = 0;
    for (; request; request = request->parent)
        most = THAL_MAX(most, atomic_load(&request->unread_bytes));
    return most;
}

static void observe(thal_backlog *self)
{
    thal_request *request = self->request;
    bool has_responded = atomic_exchange(&self->has_responded, false);
    self->is_behind = most_unread(request) > THAL_CONGESTION_BYTES;
    self->instance->has_served |= has_responded && !self->is_behind;
    self->instance->has_other_request |= !self->is_behind && !thal_request_is_cancelled(request);
}

/* Notes whether the client has read anything, and tells whether it has stopped. */
static bool has_stalled(thal_backlog *self)
{
    thal_request *root = root_of(self->request);
    unsigned read_count = root->read_count;
    bool is_idle = root->unread_bytes > THAL_CONGESTION_BYTES && read_count == self->read_count;
    self->read_count = read_count;
    self->unread_ticks = is_idle ? self->unread_ticks + 1 : 0;
    return self->unread_ticks >=
           THAL_BACKLOG_STALLED_TICKS + self->largest_response / RESPONSE_BYTES_PER_TICK;
}

static void end_stream(thal_backlog *self)
{
    thal_log_status(THAL_LOG_WARNING, explain_end(self->request));
    self->is_ended = true;
    thal_request_cancel(self->request);
    /* What it still sends is dropped, so a backend that ignores cancellation need not pause. */
    thal_request_allow_unread(self->request, UNLIMITED);
}

/* `*promised` counts the room that this tick has given away. Backlogs stay within half of the
 * budget, which leaves the rest to other requests. */
static void adjust(thal_backlog *self, size_t *promised)
{
    thal_request *request = self->request;
    const thal_budget *budget = request->budget;
    bool is_stalled = has_stalled(self);
    uint64_t blocked_ticks = self->is_behind ? self->instance->blocked_ticks : 0;
    bool is_in_the_way = blocked_ticks >= THAL_BACKLOG_EXTEND_AFTER_TICKS;
    size_t before = request->allowance;
    if (!is_in_the_way && !before)
        return;

    size_t step = THAL_MIN((size_t)LARGEST_STEP, budget->limit / STEPS_IN_BUDGET);
    size_t allowance = 0;
    if (self->is_behind && budget->used + *promised + step <= budget->limit / 2) {
        allowance = THAL_MIN(most_unread(request) + step, is_in_the_way ? SIZE_MAX : before);
        allowance = THAL_MIN(allowance, (size_t)THAL_BACKLOG_LIMIT - THAL_CONGESTION_BYTES);
    }
    /* This also wakes a producer whose reader has made room. */
    thal_request_allow_unread(request, allowance);
    if (!thal_request_is_congested(request))
        *promised += allowance ? step : 0;
    else if (is_stalled && blocked_ticks >= THAL_BACKLOG_END_AFTER_TICKS)
        end_stream(self);
}

void thal_backlogs_tick(thal_backlogs *backlogs)
{
    pthread_mutex_lock(&backlogs->lock);
    THAL_LIST_EACH (link, &backlogs->started)
        observe(THAL_CONTAINER(link, thal_backlog, link));
    for (size_t i = 0; i < backlogs->instance_count; i++) {
        instance_state *each = &backlogs->instances[i];
        bool is_blocked = !each->has_served && (each->has_other_request || backlogs->queued_count);
        *each = (instance_state){.blocked_ticks = is_blocked ? each->blocked_ticks + 1 : 0};
    }
    size_t promised = 0;
    THAL_LIST_EACH (link, &backlogs->started) {
        thal_backlog *each = THAL_CONTAINER(link, thal_backlog, link);
        if (!each->is_ended)
            adjust(each, &promised);
    }
    plan_tick(backlogs);
    pthread_mutex_unlock(&backlogs->lock);
}
