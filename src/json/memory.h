/* Counts the memory of cursor.cc's parser in a budget. That file is C++, which cannot include
 * budget.h. */
#ifndef THAL_JSON_MEMORY_H
#define THAL_JSON_MEMORY_H

#include "base/status.h"

struct thal_budget;

/* Charges at least what parsing `text` will touch. *out_charged is 0 on failure. */
THAL_MUST_USE thal_status thal_json_memory_charge(struct thal_budget *budget, const char *text,
                                                  size_t size, size_t *out_charged);
void thal_json_memory_refund(struct thal_budget *budget, size_t charged);

#endif
