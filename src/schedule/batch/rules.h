/* Reads a config's dynamic_batching block. Without one, the rules are the default scheduler's:
 * one request at a time, oldest first. */
#ifndef THAL_SCHEDULE_BATCH_RULES_H
#define THAL_SCHEDULE_BATCH_RULES_H

#include "model/model.h"
#include "schedule/policy.h"

typedef struct thal_batching_rules {
    thal_queue_rules queue;
    thal_batch_policy batch;
    uint64_t latency_target_us; /* 0 for none. */
    bool is_dynamic;            /* The config has dynamic_batching. */
    bool is_plain;              /* The default scheduler, with no limit on its queue. */
} thal_batching_rules;

/* The rules point into the arena and the config. */
THAL_MUST_USE thal_status thal_batching_rules_read(const thal_model *model, thal_arena *arena,
                                                   thal_batching_rules *out_rules);

#endif
