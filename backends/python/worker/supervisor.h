/* Owns a worker, and the thread that starts its process, reads its reports, and starts it again
 * when it dies. Creating, initializing and destroying one all block. */
#ifndef THAL_PYTHON_SUPERVISOR_H
#define THAL_PYTHON_SUPERVISOR_H

#include "worker.h"

typedef struct python_supervisor python_supervisor;

/* Starts a process and has it import the model. `draft_json` is the config to complete, or NULL. */
thal_status supervisor_create(const python_model *model, const char *draft_json,
                              python_supervisor **out_supervisor);

/* Gives the worker to an instance, and runs the model's `initialize`. */
thal_status supervisor_initialize(python_supervisor *self, thal_instance *instance,
                                  const thal_instance_info *info);

/* Runs `finalize` if the model was initialized, and ends the process. Accepts NULL. */
void supervisor_destroy(python_supervisor *self);

python_worker *supervisor_worker(python_supervisor *self);

#endif
