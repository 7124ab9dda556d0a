/* The one count of bytes that are incoming, queued or unsent. Thread-safe. */
#ifndef THAL_MEMORY_BUDGET_H
#define THAL_MEMORY_BUDGET_H

#include "base/status.h"

#include <stdatomic.h>

typedef struct thal_budget {
    size_t limit;
    atomic_size_t used;
} thal_budget;

/* Counts `size` bytes, or counts nothing and fails with THAL_UNAVAILABLE. */
THAL_MUST_USE thal_status thal_budget_charge(thal_budget *budget, size_t size);

/* Counts bytes that already exist, such as a model's output, even past the limit. */
void thal_budget_force(thal_budget *budget, size_t size);

/* Fails with THAL_UNAVAILABLE if an answer of `size` bytes must be dropped: when it is large, and
 * forced bytes other than its `own_size` have taken the budget a quarter past its limit. */
THAL_MUST_USE thal_status thal_budget_check_answer(thal_budget *budget, size_t size,
                                                   size_t own_size);

void thal_budget_refund(thal_budget *budget, size_t size);

#endif
