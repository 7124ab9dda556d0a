/* Looks after a model whose backend has `run`. It interrupts a run whose clients have all gone or
 * whose time is up, reports one that goes on all the same as stuck, and has the backend give back
 * spare memory when the model is idle. */
#ifndef THAL_MODEL_WATCHDOG_H
#define THAL_MODEL_WATCHDOG_H

#include "model/instance.h"

/* Reads the model's time limit. After its instances have been created, and before any batch. */
THAL_MUST_USE thal_status thal_watchdog_create(thal_model *model, thal_watchdog **out_watchdog);

/* After the last batch, and before the instances are destroyed. Blocks briefly. Accepts NULL. */
void thal_watchdog_destroy(thal_watchdog *watchdog);

/* Between the instance's runs. True promises that a run which starts now does not wait for the
 * model to be trimmed. */
bool thal_watchdog_keep_awake(thal_instance *instance);

/* Calls the backend's `run` for `requests`, which are a stretch of the instance's batch. If the run
 * was cut short, the error says why. If it sets the batch's `is_answered`, those requests and all
 * that follow them in the batch have had their final responses, and the caller has only a
 * reference to each, to release. */
THAL_MUST_USE thal_status thal_watchdog_run(thal_instance *instance, thal_request *const *requests,
                                            size_t count, thal_run *run, bool *out_was_cut_short);

#endif
