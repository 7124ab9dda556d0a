/* The requests that an instance runs together, and the tensors of that run. Each instance reuses
 * one batch. It has one owner at a time. */
#ifndef THAL_MODEL_BATCH_H
#define THAL_MODEL_BATCH_H

#include "request/request.h"

typedef struct thal_batch_output {
    thal_tensor tensor;
    size_t offset; /* How many bytes have been given to requests. */
} thal_batch_output;

struct thal_batch {
    thal_request **requests;
    size_t count;
    size_t capacity;
    uint32_t rows;
    bool is_prefetched; /* Its requests run one by one; see instance_run_ahead. */
    bool is_trial;      /* See thal_request. */
    bool is_answered;   /* See thal_watchdog_run. */
    thal_timing timing;

    /* For backends that take joined tensors. */
    thal_arena arena;
    thal_tensor *inputs;
    size_t input_count;
    thal_batch_output *outputs;
    size_t output_count;
};

THAL_MUST_USE thal_status thal_batch_init(thal_batch *batch);
void thal_batch_deinit(thal_batch *batch);

/* Makes room in an empty batch for `count` requests, and returns how many it has room for: fewer
 * when memory is short, but at least one. */
size_t thal_batch_reserve(thal_batch *batch, size_t count);

void thal_batch_add(thal_batch *batch, thal_request *request);

/* The bytes of all its requests' inputs. */
size_t thal_batch_input_size(const thal_batch *batch);

/* See batch_is_slow_to_answer in backend.h. */
bool thal_batch_is_slow_to_answer(const thal_batch *batch);

/* See batch_output in backend.h. */
THAL_MUST_USE thal_status thal_batch_add_output(thal_batch *batch, const thal_tensor *tensor);

void thal_batch_drop_tensors(thal_batch *batch);

/* Drops the tensors and forgets the requests. */
void thal_batch_clear(thal_batch *batch);

#endif
