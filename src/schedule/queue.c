/* A level exists only while it holds requests, so priority_levels can be any number. Each keeps
 * one list: the requests that are on time, then from `first_delayed` on those that have
 * been delayed by their timeout, or deferred. */
#include "schedule/queue.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdlib.h>

typedef struct thal_queue_level {
    thal_link link;
    uint64_t priority;
    const thal_queue_policy *policy;
    thal_link requests;
    thal_link *first_delayed; /* The list's head if there is none. */
    size_t count;
    uint64_t rows;
} level;

static thal_request *request_of(const thal_link *link)
{
    return THAL_CONTAINER(link, thal_request, queue_link);
}

void thal_queue_init(thal_queue *queue, const thal_queue_rules *rules)
{
    *queue = (thal_queue){.rules = *rules};
    thal_list_init(&queue->levels);
    thal_list_init(&queue->expiring);
}

void thal_queue_deinit(thal_queue *queue)
{
    free(queue->cached_level);
}

static uint64_t priority_of(const thal_queue *queue, const thal_request *request)
{
    uint64_t priority = request->body.priority;
    return priority && priority <= queue->rules.level_count ? priority
                                                            : queue->rules.default_priority;
}

/* The level for `priority`, else NULL and the place where it belongs. */
static level *find_level(const thal_queue *queue, uint64_t priority, thal_link **out_place)
{
    thal_link *link = queue->levels.next;
    while (link != &queue->levels && THAL_CONTAINER(link, level, link)->priority < priority)
        link = link->next;
    *out_place = link;
    bool found = link != &queue->levels && THAL_CONTAINER(link, level, link)->priority == priority;
    return found ? THAL_CONTAINER(link, level, link) : NULL;
}

static level *add_level(thal_queue *queue, uint64_t priority, thal_link *place)
{
    level *added = queue->cached_level ? queue->cached_level : malloc(sizeof *added);
    if (!added)
        return NULL;
    queue->cached_level = NULL;
    *added = (level){.priority = priority,
                     .policy = &queue->rules.default_policy,
                     .first_delayed = &added->requests};
    for (size_t i = 0; i < queue->rules.policy_count; i++) {
        if (queue->rules.policies[i].priority == priority)
            added->policy = &queue->rules.policies[i];
    }
    thal_list_init(&added->requests);
    thal_list_insert(place, &added->link);
    return added;
}

uint32_t thal_queue_limit_reached(const thal_queue *queue, const thal_request *request)
{
    thal_link *place;
    const level *its = find_level(queue, priority_of(queue, request), &place);
    return its && its->count >= its->policy->max_size ? its->policy->max_size : 0;
}

thal_queue_extent thal_queue_ahead_of(const thal_queue *queue, const thal_request *request)
{
    thal_queue_extent ahead = {0};
    uint64_t priority = priority_of(queue, request);
    THAL_LIST_EACH (link, &queue->levels) {
        const level *each = THAL_CONTAINER(link, level, link);
        if (each->priority > priority)
            break;
        ahead.count += each->count;
        ahead.rows += each->rows;
    }
    return ahead;
}

/* A request's own timeout applies where the model sets none, and may shorten one that allows it. */
static uint64_t timeout_for(const thal_queue_policy *policy, const thal_request *request)
{
    uint64_t own = request->body.timeout_us;
    if (!policy->timeout_us)
        return own;
    return policy->allow_timeout_override && own ? THAL_MIN(own, policy->timeout_us)
                                                 : policy->timeout_us;
}

static void schedule_expiry(thal_queue *queue, thal_request *request, uint64_t timeout_us)
{
    thal_list_init(&request->expiry_link);
    if (!timeout_us)
        return;
    request->expiry_ns = thal_deadline(request->timing.queued_ns, timeout_us, THAL_NS_PER_US);
    /* Search from the back, because with equal timeouts the newest request expires last. */
    thal_link *place = &queue->expiring;
    while (place->previous != &queue->expiring &&
           THAL_CONTAINER(place->previous, thal_request, expiry_link)->expiry_ns >
               request->expiry_ns)
        place = place->previous;
    thal_list_insert(place, &request->expiry_link);
}

thal_status thal_queue_push(thal_queue *queue, thal_request *request)
{
    uint64_t priority = priority_of(queue, request);
    thal_link *place;
    level *its = find_level(queue, priority, &place);
    if (!its)
        its = add_level(queue, priority, place);
    if (!its)
        return thal_fail_memory();
    request->queue_level = its;
    thal_list_insert(its->first_delayed, &request->queue_link);
    its->count++;
    its->rows += request->rows;
    queue->count++;
    queue->rows += request->rows;
    schedule_expiry(queue, request, timeout_for(its->policy, request));
    return THAL_OK;
}

static thal_request *first_of_level(const thal_queue *queue, const thal_link *link)
{
    if (link == &queue->levels)
        return NULL;
    return request_of(THAL_CONTAINER(link, level, link)->requests.next);
}

thal_request *thal_queue_first(const thal_queue *queue)
{
    return first_of_level(queue, queue->levels.next);
}

thal_request *thal_queue_next(const thal_queue *queue, const thal_request *request)
{
    const level *its = request->queue_level;
    if (request->queue_link.next == &its->requests)
        return first_of_level(queue, its->link.next);
    return request_of(request->queue_link.next);
}

thal_request *thal_queue_next_peer(const thal_request *request)
{
    const level *its = request->queue_level;
    const thal_link *next = request->queue_link.next;
    return next == &its->requests || next == its->first_delayed ? NULL : request_of(next);
}

static void end_deferral(thal_queue *queue, thal_request *request)
{
    queue->deferred_count -= request->deferred_until_ns != 0;
    request->deferred_until_ns = 0;
}

void thal_queue_remove(thal_queue *queue, thal_request *request)
{
    level *its = request->queue_level;
    if (its->first_delayed == &request->queue_link)
        its->first_delayed = request->queue_link.next;
    thal_list_remove(&request->queue_link);
    thal_list_remove(&request->expiry_link);
    end_deferral(queue, request);
    queue->count--;
    queue->rows -= request->rows;
    its->rows -= request->rows;
    if (--its->count == 0) {
        thal_list_remove(&its->link);
        free(queue->cached_level);
        queue->cached_level = its;
    }
}

static void move_to_back(level *its, thal_request *request)
{
    thal_list_remove(&request->queue_link);
    thal_list_insert(&its->requests, &request->queue_link);
    if (its->first_delayed == &its->requests)
        its->first_delayed = &request->queue_link;
}

bool thal_queue_defer(thal_queue *queue, thal_request *request, uint64_t until_ns)
{
    level *its = request->queue_level;
    if (queue->rules.preserve_ordering || its->policy->delay_on_timeout ||
        request->deferred_until_ns || request->queue_link.next == its->first_delayed)
        return false;
    move_to_back(its, request);
    request->deferred_until_ns = until_ns;
    queue->deferred_count++;
    return true;
}

/* Those that came back earlier go first, so none comes back while an older one is at the front. */
static void bring_back(thal_queue *queue, level *its, uint64_t now_ns)
{
    thal_link *front = its->requests.next;
    bool in_place = front == its->first_delayed;
    while (its->first_delayed != &its->requests) {
        thal_request *request = request_of(its->first_delayed);
        if (!request->deferred_until_ns || request->deferred_until_ns > now_ns ||
            (!in_place && request_of(front)->timing.queued_ns < request->timing.queued_ns))
            return;
        its->first_delayed = request->queue_link.next;
        end_deferral(queue, request);
        if (!in_place) {
            thal_list_remove(&request->queue_link);
            thal_list_insert(front, &request->queue_link);
        }
    }
}

uint64_t thal_queue_next_expiry(const thal_queue *queue)
{
    if (thal_list_is_empty(&queue->expiring))
        return THAL_NEVER;
    return thal_queue_next_to_expire(queue)->expiry_ns;
}

thal_request *thal_queue_next_to_expire(const thal_queue *queue)
{
    return THAL_CONTAINER(queue->expiring.next, thal_request, expiry_link);
}

void thal_queue_expire(thal_queue *queue, uint64_t now_ns, thal_link *out_expired)
{
    while (thal_queue_next_expiry(queue) <= now_ns) {
        thal_request *request = thal_queue_next_to_expire(queue);
        level *its = request->queue_level;
        if (!its->policy->delay_on_timeout) {
            thal_queue_remove(queue, request);
            thal_list_insert(out_expired, &request->queue_link);
            continue;
        }
        thal_list_remove(&request->expiry_link);
        move_to_back(its, request);
    }
    if (!queue->deferred_count)
        return;
    THAL_LIST_EACH (link, &queue->levels)
        bring_back(queue, THAL_CONTAINER(link, level, link), now_ns);
}

void thal_queue_sweep(thal_queue *queue, size_t live_count, thal_link *out_cancelled)
{
    for (thal_request *request = thal_queue_first(queue), *next; request && live_count;
         request = next) {
        next = thal_queue_next(queue, request);
        if (thal_request_is_cancelled(request)) {
            thal_queue_remove(queue, request);
            thal_list_insert(out_cancelled, &request->queue_link);
        } else {
            live_count--;
        }
    }
}
