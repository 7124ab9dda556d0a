/* Chooses what to measure next. It is pure: each call plays the whole search again over the
 * measurements so far, so resuming needs nothing but those. */
#ifndef THAL_ANALYZE_SEARCH_H
#define THAL_ANALYZE_SEARCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define THAL_SEARCH_MAX_VALUES 64
#define THAL_SEARCH_MAX_FINALISTS 16

typedef enum thal_knob {
    THAL_KNOB_BATCH, /* max_batch_size, with dynamic batching. */
    THAL_KNOB_INSTANCES,
    THAL_KNOB_THREADS,
    THAL_KNOB_DELAY, /* Microseconds. */
    THAL_KNOB_COUNT,
} thal_knob;

/* A config to try. A knob at 0 stays as the model has it, except that the delay of a variant with
 * a batch size is then none. So a zeroed variant is the unchanged config. */
typedef struct thal_variant {
    uint32_t knobs[THAL_KNOB_COUNT];
} thal_variant;

typedef struct thal_trial {
    thal_variant variant;
    uint32_t request_batch; /* Rows in each request. */
    uint32_t load;          /* A concurrency, or requests a second. */
    bool confirms;          /* It is a second, longer look at a finalist. */
} thal_trial;

typedef struct thal_measurement {
    thal_trial trial;
    bool failed;
    double throughput; /* Inferences a second. */
    double p50_ms;
    double p99_ms;
    double memory_bytes;     /* 0 if unknown. */
    double gpu_memory_bytes; /* 0 without a GPU. */
    double gpu_utilization;  /* From 0 to 1. */
} thal_measurement;

typedef struct thal_values {
    uint32_t items[THAL_SEARCH_MAX_VALUES]; /* Ascending. */
    size_t count;
} thal_values;

/* 0 sets no limit. */
typedef struct thal_goal {
    double latency_ms;
    double throughput;
    double memory_bytes;
    double gpu_memory_bytes;
} thal_goal;

typedef struct thal_search {
    thal_values knobs[THAL_KNOB_COUNT]; /* An empty one is not searched. */
    thal_variant origin;                /* The search starts at the values nearest to these. */
    thal_values request_batches;        /* Not empty. */
    thal_values loads;                  /* Not empty. */
    bool every_load;                    /* Goes on past a plateau or the latency budget. */
    bool grid;                          /* Crosses batch sizes, instance counts and loads. */
    size_t finalist_count;              /* From 1 to THAL_SEARCH_MAX_FINALISTS. */
    thal_goal goal;
} thal_search;

typedef struct thal_search_state {
    size_t trials_left; /* An estimate, which is 0 only when the search is over. */
    thal_trial next;
    /* Once it is over: the finalists and the unchanged config as confirmed, best first. */
    thal_measurement ranking[THAL_SEARCH_MAX_FINALISTS + 1];
    size_t ranked_count;
} thal_search_state;

thal_search_state thal_search_advance(const thal_search *search, const thal_measurement *history,
                                      size_t count);

bool thal_goal_is_met(const thal_goal *goal, const thal_measurement *measurement);
bool thal_variant_equal(thal_variant a, thal_variant b);
bool thal_variant_is_default(thal_variant variant);

/* Keeps them ascending and distinct. False if there is no room. */
bool thal_values_add(thal_values *values, uint32_t value);
/* `low`, which is at least 1, its doubles below `high`, and `high`. */
thal_values thal_values_doubling(uint32_t low, uint32_t high);

#endif
