#include "schedule/policy.h"

#include "base/checked.h"
#include "base/clock.h"

/* The longest run of requests at the front of the queue that fits in one batch. */
typedef struct scan {
    size_t count;
    size_t preferred_count; /* How many make up the best preferred size; 0 if none is reached. */
    bool can_grow;
    uint64_t oldest_ns;
} scan;

bool thal_policy_can_join(const thal_config *config, const thal_request *a, const thal_request *b)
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
        if (!thal_shape_equal(x->shape + 1, x->rank - 1, y->shape + 1, y->rank - 1) &&
            !thal_config_is_ragged(config, x->name))
            return false;
    }
    return true;
}

static bool is_preferred(const thal_batch_policy *policy, uint64_t rows)
{
    for (size_t i = 0; i < policy->preferred_count; i++) {
        if (policy->preferred_rows[i] == rows)
            return true;
    }
    return false;
}

static scan scan_queue(const thal_batch_policy *policy, const thal_queue *queue)
{
    uint32_t largest = policy->preferred_count ? 0 : policy->max_rows;
    for (size_t i = 0; i < policy->preferred_count; i++)
        largest = THAL_MAX(largest, policy->preferred_rows[i]);

    scan found = {.oldest_ns = THAL_NEVER};
    uint64_t rows = 0;
    const thal_request *first = thal_queue_first(queue);
    for (const thal_request *request = first; request; request = thal_queue_next(queue, request)) {
        uint64_t grown = rows + THAL_MAX(request->rows, 1);
        if (found.count) {
            if (grown > largest && !found.preferred_count)
                found.preferred_count = found.count;
            if (grown > policy->max_rows || !thal_policy_can_join(policy->config, first, request))
                return found;
        }
        rows = grown;
        found.count++;
        found.oldest_ns = THAL_MIN(found.oldest_ns, request->timing.queued_ns);
        if (is_preferred(policy, rows))
            found.preferred_count = found.count;
    }
    found.can_grow = rows < largest;
    return found;
}

thal_decision thal_policy_decide(const thal_batch_policy *policy, const thal_queue *queue,
                                 uint64_t now_ns)
{
    if (!queue->count)
        return (thal_decision){0, THAL_NEVER};
    scan found = scan_queue(policy, queue);
    uint64_t due_ns = thal_deadline(found.oldest_ns, policy->delay_us, THAL_NS_PER_US);
    bool overdue = policy->delay_us && now_ns >= due_ns;
    if (found.preferred_count && !overdue)
        return (thal_decision){found.preferred_count, THAL_NEVER};
    if (overdue || !policy->delay_us || !found.can_grow)
        return (thal_decision){found.count, THAL_NEVER};
    return (thal_decision){0, due_ns};
}

thal_decision thal_policy_decide_rows(const thal_batch_policy *policy, uint32_t least_rows,
                                      const thal_queue *queue, uint64_t now_ns)
{
    const thal_request *first = thal_queue_first(queue);
    if (!first)
        return (thal_decision){0, THAL_NEVER};
    size_t count = 1;
    for (const thal_request *request = first; (request = thal_queue_next(queue, request));)
        count += thal_policy_can_join(policy->config, first, request);
    uint64_t due_ns = thal_deadline(first->timing.queued_ns, policy->delay_us, THAL_NS_PER_US);
    if (count >= least_rows || !policy->delay_us || now_ns >= due_ns)
        return (thal_decision){count, THAL_NEVER};
    return (thal_decision){0, due_ns};
}
