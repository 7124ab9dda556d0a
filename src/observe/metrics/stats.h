/* One model version's statistics, for the statistics API and for /metrics.
 * Recording is on every request's path: it is thread-safe and costs tens of nanoseconds. */
#ifndef THAL_OBSERVE_METRICS_STATS_H
#define THAL_OBSERVE_METRICS_STATS_H

#include "observe/metrics/metrics.h"
#include "proto/message.h"
#include "request/request.h"

typedef struct thal_stats thal_stats;

typedef enum thal_outcome {
    THAL_OUTCOME_SUCCESS,
    THAL_OUTCOME_REJECTED, /* For lack of time or room. */
    THAL_OUTCOME_CANCELLED,
    THAL_OUTCOME_BACKEND,
    THAL_OUTCOME_OTHER,
} thal_outcome;

typedef enum thal_response_kind {
    THAL_RESPONSE_SUCCESS,
    THAL_RESPONSE_FAILED,
    THAL_RESPONSE_EMPTY,
    THAL_RESPONSE_CANCELLED,
} thal_response_kind;

/* Why the dynamic batcher added no more requests to a batch. Of the first five, a later one is the
 * stronger reason, and from the fourth on no arrival could join. */
typedef enum thal_close_reason {
    THAL_CLOSED_QUEUE_EMPTY,
    THAL_CLOSED_SHAPES,
    THAL_CLOSED_LENGTHS, /* The rest would need too much padding. */
    THAL_CLOSED_PADDED_ELEMENTS,
    THAL_CLOSED_FULL,
    THAL_CLOSED_PREFERRED_SIZE,
    THAL_CLOSED_DELAY,
    THAL_CLOSED_LATENCY_TARGET,
    THAL_CLOSED_OVERLOAD,
    THAL_CLOSE_REASON_COUNT,
} thal_close_reason;

/* `config` is the completed inference.ModelConfig, read only during this call. The series appear
 * in `metrics` from thal_stats_publish until thal_stats_destroy. */
THAL_MUST_USE thal_status thal_stats_create(thal_metrics *metrics, thal_pb config, int64_t version,
                                            thal_stats **out_stats);
void thal_stats_publish(thal_stats *stats, uint64_t load_duration_ns);
void thal_stats_withdraw(thal_stats *stats); /* Hides the series of a version that is replaced. */
void thal_stats_destroy(thal_stats *stats);  /* Accepts NULL. */

/* Requests that have been accepted and have not started to run. */
void thal_stats_add_pending(thal_stats *stats, int64_t change);

/* Instances whose run should have ended, and goes on. */
void thal_stats_add_stuck(thal_stats *stats, int64_t change);

/* A request has ended. On success every point of `timing` is set, in order, unless it
 * was a cache hit. */
void thal_stats_record_request(thal_stats *stats, const thal_timing *timing, uint64_t end_ns,
                               uint32_t rows, thal_outcome outcome);

/* A request was not accepted: for lack of room if `overloaded`, and otherwise for its own fault. */
void thal_stats_record_refusal(thal_stats *stats, bool overloaded);

/* Response number `index` of a decoupled request, produced from `start_ns` to `end_ns`. */
void thal_stats_record_response(thal_stats *stats, uint64_t index, thal_response_kind kind,
                                uint64_t start_ns, uint64_t end_ns);
/* How long after its arrival a request got its first response. */
void thal_stats_record_first_response(thal_stats *stats, uint64_t duration_ns);

/* A batch of `rows` counts as executed; and, separately, how long its compute phases took. */
void thal_stats_record_execution(thal_stats *stats, uint32_t rows);
void thal_stats_record_batch(thal_stats *stats, uint32_t rows, const thal_timing *timing);

/* One of those batches ran on an event loop. */
void thal_stats_record_loop_execution(thal_stats *stats);

/* The dynamic batcher has formed a batch. `elements` is its rows times its padded length. */
void thal_stats_record_closing(thal_stats *stats, thal_close_reason reason, uint64_t elements,
                               uint64_t padding_elements);

/* Fills an inference.ModelStatistics. */
void thal_stats_describe(thal_stats *stats, thal_pb out_statistics);

#endif
