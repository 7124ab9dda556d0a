#include "schedule/policy.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    /* These bound the search for requests that suit the first, which holds the queue's lock. */
    SEARCHED_BATCHES = 16,
    MOST_SEARCHED = 512,
    /* Joining a batch saves a request the fixed cost of a run, so it is worth that much padding. A
     * good budget is the size at which that cost stops mattering, so it is taken to be this part.
     */
    BUDGET_PER_RUN_COST = 32,
};

/* The requests that fit in one batch with the first. */
typedef struct group {
    size_t count;
    uint64_t rows;
    size_t preferred_count; /* How many make up the best preferred size; 0 if none is reached. */
    uint64_t oldest_ns;
    thal_close_reason reason; /* Why it has no more. */
} group;

static bool has_shape_of(const thal_config *config, const thal_tensor *x, const thal_tensor *y,
                         bool pads)
{
    if (thal_shape_equal(x->shape + 1, x->rank - 1, y->shape + 1, y->rank - 1))
        return true;
    const thal_config_tensor *declared = thal_config_input(config, x->name);
    if (!declared || declared->ragged)
        return declared != NULL;
    for (uint32_t at = 1; at < x->rank && pads; at++)
        pads =
            x->rank == y->rank && (x->shape[at] == y->shape[at] || declared->padded_dims >> at & 1);
    return pads;
}

static bool can_join(const thal_config *config, const thal_request *a, const thal_request *b,
                     bool pads)
{
    if (a->body.input_count != b->body.input_count)
        return false;
    for (size_t i = 0; i < a->body.input_count; i++) {
        const thal_tensor *x = &a->body.inputs[i];
        const thal_tensor *y = &b->body.inputs[i];
        if (strcmp(x->name, y->name) != 0 || x->datatype != y->datatype)
            return false;
        if (config->takes_any_rows && (x->shape[0] != a->rows || y->shape[0] != b->rows))
            return false;
        if (!has_shape_of(config, x, y, pads))
            return false;
    }
    return true;
}

bool thal_policy_can_join(const thal_config *config, const thal_request *a, const thal_request *b)
{
    return can_join(config, a, b, false);
}

static uint64_t rows_of(const thal_request *request)
{
    return THAL_MAX(request->rows, 1);
}

static uint32_t largest_preferred(const thal_batch_policy *policy)
{
    uint32_t largest = policy->preferred_count ? 0 : policy->max_rows;
    for (size_t i = 0; i < policy->preferred_count; i++)
        largest = THAL_MAX(largest, policy->preferred_rows[i]);
    return largest;
}

static size_t most_searched(const thal_batch_policy *policy)
{
    return THAL_MIN((size_t)policy->max_rows * SEARCHED_BATCHES, (size_t)MOST_SEARCHED);
}

static void add(const thal_batch_policy *policy, group *found, thal_request *request,
                thal_request **out_requests)
{
    if (out_requests)
        out_requests[found->count] = request;
    found->count++;
    found->rows += rows_of(request);
    found->oldest_ns = THAL_MIN(found->oldest_ns, request->timing.queued_ns);
    for (size_t i = 0; i < policy->preferred_count; i++) {
        if (policy->preferred_rows[i] == found->rows)
            found->preferred_count = found->count;
    }
}

static bool is_in_a_sequence(const thal_request *request)
{
    return request->body.sequence_id || request->body.sequence_name;
}

/* No step of a sequence passes another, since a stateful model may come next in an ensemble. */
static group group_equal_shapes(const thal_batch_policy *policy, const thal_queue *queue,
                                thal_request **out_requests)
{
    uint32_t largest = largest_preferred(policy);
    group found = {.oldest_ns = THAL_NEVER, .reason = THAL_CLOSED_QUEUE_EMPTY};
    thal_request *first = thal_queue_first(queue);
    add(policy, &found, first, out_requests);
    size_t skipped = 0;
    bool has_skipped_a_step = false;
    for (thal_request *request = first; found.rows < policy->max_rows;) {
        request = skipped ? thal_queue_next_peer(request) : thal_queue_next(queue, request);
        if (!request)
            return found;
        if (out_requests && thal_request_is_cancelled(request))
            continue;
        if (request->length != first->length || (has_skipped_a_step && is_in_a_sequence(request)) ||
            !can_join(policy->config, first, request, false)) {
            has_skipped_a_step |= is_in_a_sequence(request);
            found.reason = THAL_CLOSED_SHAPES;
            if (!out_requests || ++skipped == most_searched(policy))
                return found;
            continue;
        }
        uint64_t grown = found.rows + rows_of(request);
        if (grown > largest && !found.preferred_count)
            found.preferred_count = found.count;
        if (grown > policy->max_rows)
            break;
        add(policy, &found, request, out_requests);
    }
    found.reason = THAL_CLOSED_FULL;
    return found;
}

/* The requests that could be padded to share a batch with the first, which is among them. */
typedef struct candidates {
    thal_request *requests[MOST_SEARCHED];
    bool is_chosen[MOST_SEARCHED];
    size_t count;
    uint64_t rows; /* These two are of the chosen. */
    uint64_t length;
} candidates;

/* Chooses the request that adds the least padding, and the oldest of equals. If none may be added,
 * returns NULL, and raises *reason to the cause. */
static thal_request *choose_closest(const thal_batch_policy *policy, candidates *all,
                                    thal_close_reason *reason)
{
    uint64_t budget = policy->max_padded_elements;
    uint64_t least_padding = budget / BUDGET_PER_RUN_COST + 1;
    size_t best = 0;
    thal_close_reason cause = *reason;
    for (size_t i = 1; i < all->count && least_padding; i++) {
        if (all->is_chosen[i])
            continue;
        const thal_request *request = all->requests[i];
        uint64_t rows = all->rows + request->rows;
        uint64_t length = THAL_MAX(all->length, request->length);
        if (rows > policy->max_rows) {
            cause = THAL_CLOSED_FULL;
            continue;
        }
        uint64_t padding =
            (length - all->length) * all->rows + (length - request->length) * request->rows;
        if (padding >= least_padding) {
            cause = THAL_MAX(cause, THAL_CLOSED_LENGTHS);
        } else if (rows * length > budget) {
            cause = THAL_MAX(cause, THAL_CLOSED_PADDED_ELEMENTS);
        } else {
            least_padding = padding;
            best = i;
        }
    }
    if (!best) {
        *reason = cause;
        return NULL;
    }
    all->is_chosen[best] = true;
    all->rows += all->requests[best]->rows;
    all->length = THAL_MAX(all->length, all->requests[best]->length);
    return all->requests[best];
}

static group group_similar_lengths(const thal_batch_policy *policy, const thal_queue *queue,
                                   thal_request **out_requests)
{
    group found = {.oldest_ns = THAL_NEVER, .reason = THAL_CLOSED_QUEUE_EMPTY};
    thal_request *request = thal_queue_first(queue);
    candidates all = {{request}, {true}, 1, request->rows, request->length};
    for (size_t seen = 1; seen < most_searched(policy) && (request = thal_queue_next_peer(request));
         seen++) {
        if (!request->length || !can_join(policy->config, all.requests[0], request, true))
            found.reason = THAL_CLOSED_SHAPES;
        else if (!thal_request_is_cancelled(request))
            all.requests[all.count++] = request;
    }
    for (request = all.requests[0]; request; request = choose_closest(policy, &all, &found.reason))
        add(policy, &found, request, out_requests);
    if (found.rows >= policy->max_rows)
        found.reason = THAL_CLOSED_FULL;
    else if ((found.rows + 1) * all.length > policy->max_padded_elements)
        found.reason = THAL_CLOSED_PADDED_ELEMENTS;
    return found;
}

/* Whether later arrivals might make it a better batch. Requests that it left behind wait for it, so
 * it does not wait once the queue holds a batch's worth. */
static bool can_grow(const thal_batch_policy *policy, const thal_queue *queue, const group *found,
                     bool skips)
{
    if (found->rows >= largest_preferred(policy) || found->reason >= THAL_CLOSED_PADDED_ELEMENTS)
        return false;
    return skips ? queue->rows < largest_preferred(policy)
                 : found->reason == THAL_CLOSED_QUEUE_EMPTY;
}

thal_decision thal_policy_decide(const thal_batch_policy *policy, const thal_queue *queue,
                                 uint64_t now_ns, thal_request **out_requests)
{
    if (!queue->count)
        return (thal_decision){.wait_ns = THAL_NEVER};
    group found = out_requests && policy->max_padded_elements && thal_queue_first(queue)->length
                      ? group_similar_lengths(policy, queue, out_requests)
                      : group_equal_shapes(policy, queue, out_requests);
    uint64_t due_ns = thal_deadline(found.oldest_ns, policy->delay_us, THAL_NS_PER_US);
    bool overdue = policy->delay_us && now_ns >= due_ns;
    if (found.preferred_count && !overdue) {
        bool is_full = found.preferred_count == found.count && found.reason == THAL_CLOSED_FULL;
        return (thal_decision){found.preferred_count, THAL_NEVER,
                               is_full ? THAL_CLOSED_FULL : THAL_CLOSED_PREFERRED_SIZE};
    }
    if (!policy->delay_us || !can_grow(policy, queue, &found, out_requests != NULL))
        return (thal_decision){found.count, THAL_NEVER, found.reason};
    return overdue ? (thal_decision){found.count, THAL_NEVER, THAL_CLOSED_DELAY}
                   : (thal_decision){.wait_ns = due_ns};
}

thal_decision thal_policy_decide_rows(const thal_batch_policy *policy, uint32_t least_rows,
                                      const thal_queue *queue, uint64_t now_ns)
{
    const thal_request *first = thal_queue_first(queue);
    if (!first)
        return (thal_decision){.wait_ns = THAL_NEVER};
    size_t count = 1;
    for (const thal_request *request = first; (request = thal_queue_next(queue, request));)
        count += thal_policy_can_join(policy->config, first, request);
    uint64_t due_ns = thal_deadline(first->timing.queued_ns, policy->delay_us, THAL_NS_PER_US);
    if (count >= least_rows || !policy->delay_us || now_ns >= due_ns)
        return (thal_decision){.count = count, .wait_ns = THAL_NEVER};
    return (thal_decision){.wait_ns = due_ns};
}
