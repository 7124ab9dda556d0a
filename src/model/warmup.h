#ifndef THAL_MODEL_WARMUP_H
#define THAL_MODEL_WARMUP_H

#include "model/instance.h"

/* Runs the config's model_warmup samples on an instance that has no feeder yet. Blocks. */
THAL_MUST_USE thal_status thal_instance_warm_up(thal_instance *instance);

#endif
