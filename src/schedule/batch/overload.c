#include "schedule/batch/overload.h"

#include "base/checked.h"
#include "base/clock.h"

enum {
    /* Clients that hang up now and then must not change the order for the rest. Two wasted runs in
     * short succession reach the limit, and so does a lasting share of over one in eight. */
    WASTE_OF_A_LOSS = 8,
    MOST_WASTE = 11,
    LEAST_WASTE_MS = 50,
    LEAST_MEMORY_S = 5,
};

static uint64_t memory_ns(const thal_losses *losses)
{
    return THAL_MAX(LEAST_MEMORY_S * THAL_NS_PER_S, 4 * losses->longest.ns);
}

static bool is_overloaded(const thal_losses *losses, uint64_t now_ns)
{
    return now_ns < losses->until_ns && losses->is_overloaded;
}

static void prolong(thal_losses *losses, uint64_t now_ns)
{
    losses->until_ns = THAL_MAX(losses->until_ns, now_ns + memory_ns(losses));
}

/* The steps of a sequence must all run, and in order. A stream is often stopped on purpose. */
static bool is_exempt(const thal_request *request)
{
    return request->body.sequence_id || request->body.sequence_name || request->decoupled;
}

static void add_patience(thal_losses *losses, thal_patience patience)
{
    uint64_t stale_ns = thal_minus(patience.seen_ns, memory_ns(losses));
    if (patience.ns >= losses->longest.ns || losses->longest.seen_ns < stale_ns)
        losses->longest = patience;
    uint64_t usual_ns = losses->usual_ns;
    losses->usual_ns =
        THAL_MIN(THAL_MAX(patience.ns, usual_ns - usual_ns / 32), usual_ns + usual_ns / 4);
    prolong(losses, patience.seen_ns);
}

/* Counts a request that ran for nobody, and returns whether that has become the rule. Many clients
 * that leave at one moment, as when a job is stopped, are no sign of overload. */
static bool add_waste(thal_overload *self, thal_patience patience)
{
    if (!self->waste)
        self->waste_since_ns = patience.seen_ns;
    self->waste += WASTE_OF_A_LOSS;
    uint64_t span_ns = THAL_MAX(patience.ns / 4, LEAST_WASTE_MS * THAL_NS_PER_MS);
    return self->waste > MOST_WASTE && patience.seen_ns >= self->waste_since_ns + span_ns;
}

void thal_overload_note_loss(thal_overload *self, const thal_run_times *times,
                             const thal_request *request, uint64_t now_ns)
{
    thal_patience patience = {thal_minus(now_ns, request->timing.queued_ns), now_ns};
    /* A client that would not have waited for an idle model says nothing about the load. */
    if (is_exempt(request) || !(request->deadline_ns || request->may_hang_up) ||
        patience.ns <= thal_run_times_typical(times, request->rows))
        return;

    thal_losses *losses = request->deadline_ns ? &self->deadlines : &self->hang_ups;
    bool is_evidence = request->deadline_ns
                           ? now_ns < losses->until_ns
                           : request->timing.compute_start_ns && add_waste(self, patience);
    if (!is_overloaded(losses, now_ns))
        *losses = (thal_losses){.is_overloaded = is_evidence, .usual_ns = patience.ns};
    add_patience(losses, patience);
}

void thal_overload_note_run(thal_overload *self, size_t request_count)
{
    self->waste = THAL_MIN(thal_minus(self->waste, request_count), (uint64_t)MOST_WASTE);
}

uint64_t thal_overload_patience_ns(const thal_overload *self, uint64_t now_ns)
{
    if (is_overloaded(&self->deadlines, now_ns))
        return self->deadlines.usual_ns;
    return is_overloaded(&self->hang_ups, now_ns) ? self->hang_ups.usual_ns : 0;
}

/* A client that has waited this long is not like those that hung up. */
static uint64_t patient_from_ns(const thal_overload *self, const thal_request *request)
{
    uint64_t longest_ns = self->hang_ups.longest.ns;
    return request->timing.queued_ns + longest_ns + longest_ns / 4;
}

/* The time from the request's arrival until its client gives up, or THAL_NEVER if clients like it
 * have not been giving up. */
static uint64_t allowed_ns(const thal_overload *self, const thal_request *request, uint64_t now_ns)
{
    if (is_exempt(request))
        return THAL_NEVER;
    if (request->deadline_ns) {
        uint64_t allowed = thal_minus(request->deadline_ns, request->timing.queued_ns);
        return is_overloaded(&self->deadlines, now_ns) && allowed <= 2 * self->deadlines.longest.ns
                   ? allowed
                   : THAL_NEVER;
    }
    return request->may_hang_up && is_overloaded(&self->hang_ups, now_ns) &&
                   now_ns < patient_from_ns(self, request)
               ? self->hang_ups.usual_ns
               : THAL_NEVER;
}

/* A request waits for one batch and runs in the next, so each may take half of its time. Rows that
 * add little to a batch of one are always worth it. */
static uint32_t batch_rows(const thal_capacity *capacity, uint64_t allowed)
{
    uint64_t one_ns = thal_run_times_typical(capacity->times, 1);
    return thal_run_times_most_rows(capacity->times, THAL_MAX(allowed / 2, one_ns + one_ns / 4),
                                    capacity->max_rows);
}

bool thal_overload_admits(thal_overload *self, const thal_capacity *capacity,
                          const thal_queue *queue, const thal_request *request)
{
    uint64_t now_ns = request->timing.queued_ns;
    if (!queue->count)
        self->last_empty_ns = now_ns;
    uint64_t allowed = request->deadline_ns ? allowed_ns(self, request, now_ns) : THAL_NEVER;
    if (allowed == THAL_NEVER)
        return true;
    uint32_t rows = batch_rows(capacity, allowed);
    uint64_t run_ns = thal_run_times_typical(capacity->times, THAL_MAX(rows, request->rows));
    uint64_t slack_ns = thal_minus(allowed, run_ns);
    /* With so little time, only the latest arrivals can run next, so none can be turned away. */
    if (!run_ns || slack_ns < 3 * run_ns)
        return true;

    /* A burst may use all its time. A queue that never empties only adds latency, so it gets half,
     * which also leaves time for an ensemble's later steps. */
    if (thal_minus(now_ns, self->last_empty_ns) > 2 * allowed)
        slack_ns = THAL_MAX(slack_ns / 2, 2 * run_ns);
    thal_queue_extent ahead = thal_queue_ahead_of(queue, request);
    uint64_t batches = capacity->max_rows == 1 ? ahead.count : ahead.rows / rows;
    if (batches / capacity->instance_count < slack_ns / run_ns)
        return true;
    prolong(&self->deadlines, now_ns);
    return false;
}

/* Returns false if the request has left the front of the queue. `rows` is the batch's size. */
static bool keep(thal_overload *self, const thal_capacity *capacity, thal_queue *queue,
                 thal_request *request, uint32_t rows, uint64_t now_ns, thal_link *out_late)
{
    uint64_t slack_ns =
        thal_minus(allowed_ns(self, request, now_ns), thal_run_times_slow(capacity->times, rows));
    uint64_t waited_ns = thal_minus(now_ns, request->timing.queued_ns);
    if (!request->deadline_ns)
        return waited_ns <= slack_ns / 2 ||
               !thal_queue_defer(queue, request, patient_from_ns(self, request));
    /* An eighth is kept for the answer's way back. A request that never had enough time runs if no
     * other waits, since the prediction may be wrong and only a run can correct it. */
    if (slack_ns ? waited_ns <= slack_ns - slack_ns / 8 : queue->count == 1)
        return true;
    prolong(&self->deadlines, now_ns);
    thal_queue_remove(queue, request);
    thal_list_insert(out_late, &request->queue_link);
    return false;
}

uint32_t thal_overload_shed(thal_overload *self, const thal_capacity *capacity, thal_queue *queue,
                            uint64_t now_ns, thal_link *out_late)
{
    uint32_t limit = capacity->max_rows;
    if (!is_overloaded(&self->deadlines, now_ns) && !is_overloaded(&self->hang_ups, now_ns))
        return limit;
    uint64_t kept_rows = 0;
    bool has_young = false;
    for (thal_request *request = thal_queue_first(queue), *next; request && kept_rows < limit;
         request = next) {
        next = thal_queue_next(queue, request);
        /* Deferred requests are probably lost, so they must not lengthen the others' batch. */
        if (request->deferred_until_ns && has_young)
            return (uint32_t)kept_rows;
        uint64_t allowed = allowed_ns(self, request, now_ns);
        if (allowed != THAL_NEVER) {
            uint32_t most = THAL_MIN(batch_rows(capacity, allowed), limit);
            uint32_t rows = THAL_MAX((uint32_t)THAL_MIN(most, queue->rows), request->rows);
            if (!keep(self, capacity, queue, request, rows, now_ns, out_late))
                continue;
            limit = (uint32_t)THAL_MAX(most, kept_rows);
        }
        has_young |= !request->deferred_until_ns;
        kept_rows += THAL_MAX(request->rows, 1);
    }
    return limit;
}
