/* Asks a backend's `is_ready` on behalf of everyone who wants to know. A model has one question at
 * a time, on a thread of its own, so a check that hangs costs one thread and delays no other model.
 * Thread-safe. The caller keeps the model pinned. */
#ifndef THAL_MODEL_PROBE_H
#define THAL_MODEL_PROBE_H

#include "model/model.h"

/* After the instances have been created. *out_probe is NULL if the model has no check. */
THAL_MUST_USE thal_status thal_probe_create(thal_model *model, thal_probe **out_probe);

/* Once the model's `activity` has drained. Accepts NULL. */
void thal_probe_destroy(thal_probe *probe);

/* Asks, unless a question is open, and runs `waiter` when the answer comes or is late: on any
 * thread, perhaps before this returns. A `patient` waiter waits longer if there has never been an
 * answer to fall back on. Never blocks. */
void thal_probe_ask(thal_probe *probe, thal_task *waiter, bool patient);

/* The latest answer. False before the first, and once an instance has taken too long. */
bool thal_probe_passes(thal_probe *probe);

#endif
