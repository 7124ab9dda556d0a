#include "schedule/batch/latency_target.h"

#include "base/checked.h"

enum {
    LONGEST_BACKOFF = 255
};

/* When a batch of `rows` must start for its oldest request to be on time. A tenth of the target is
 * left for the request's way in and out. */
static uint64_t latest_start_ns(const thal_latency_target *self, const thal_run_times *times,
                                uint32_t rows, uint64_t oldest_ns)
{
    uint64_t usable_ns = self->target_ns - self->target_ns / 10;
    return oldest_ns + thal_minus(usable_ns, thal_run_times_slow(times, rows));
}

/* What one batch saves over two. */
static uint64_t saving_ns(const thal_run_times *times, uint32_t rows, uint32_t first_rows)
{
    return thal_minus(thal_run_times_typical(times, first_rows) +
                          thal_run_times_typical(times, rows - first_rows),
                      thal_run_times_typical(times, rows));
}

uint32_t thal_latency_target_rows(const thal_latency_target *self, const thal_run_times *times,
                                  thal_ready_batch ready, uint64_t now_ns)
{
    /* Only a run of this size can show what it saves. */
    if (!thal_run_times_has_seen(times, ready.rows))
        return ready.rows;
    uint32_t rows = ready.rows;
    while (rows && latest_start_ns(self, times, rows, ready.oldest_ns) < now_ns)
        rows -= THAL_MAX(rows / 4, 1);
    bool is_cheap =
        rows && rows < ready.rows &&
        saving_ns(times, ready.rows, rows) <= thal_run_times_typical(times, ready.rows) / 20;
    return is_cheap ? rows : ready.rows;
}

uint64_t thal_latency_target_wait(thal_latency_target *self, const thal_run_times *times,
                                  thal_ready_batch ready, uint64_t now_ns)
{
    if (self->running_count >= self->instance_count)
        return ready.oldest_ns + self->target_ns;
    uint32_t expected = self->expected_rows;
    if (ready.rows >= expected || self->backoff_left)
        return 0;
    bool is_known =
        thal_run_times_has_seen(times, ready.rows) && thal_run_times_has_seen(times, expected);
    uint64_t gain_ns =
        is_known ? saving_ns(times, expected, ready.rows) : thal_run_times_typical(times, expected);
    /* Clients return one after another, so each arrival renews the wait. */
    uint64_t until_ns = THAL_MIN(THAL_MAX(self->ended_ns, ready.newest_ns) + gain_ns / 2,
                                 self->ended_ns + thal_run_times_typical(times, expected) / 2);
    /* If the oldest is late anyway, merging is what puts later ones on time. */
    uint64_t latest_ns = latest_start_ns(self, times, expected, ready.oldest_ns);
    if (latest_ns > self->ended_ns)
        until_ns = THAL_MIN(until_ns, latest_ns);
    self->is_waiting |= until_ns > now_ns;
    return until_ns;
}

void thal_latency_target_note_start(thal_latency_target *self, uint32_t rows)
{
    self->running_count++;
    self->running_rows += rows;
    if (self->is_waiting) {
        self->backoff =
            rows >= self->expected_rows ? 0 : THAL_MIN(2 * self->backoff + 1, LONGEST_BACKOFF);
        /* One slow client is no reason to stop. */
        self->backoff_left = self->backoff / 2;
    } else if (self->backoff_left) {
        self->backoff_left--;
    }
    self->is_waiting = false;
}

void thal_latency_target_note_end(thal_latency_target *self, uint32_t rows, uint64_t queued_rows,
                                  uint32_t max_rows, uint64_t now_ns)
{
    uint64_t share =
        (self->running_rows + queued_rows + self->instance_count - 1) / self->instance_count;
    self->expected_rows = (uint32_t)THAL_MIN(THAL_MIN(share, rows + queued_rows), max_rows);
    self->running_count--;
    self->running_rows -= rows;
    self->ended_ns = now_ns;
}
