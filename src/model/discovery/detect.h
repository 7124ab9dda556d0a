/* Works out which backend runs a model: from `backend`, `platform`, the name of the model file,
 * the files in the version folder, their content, or the model's own name, in that order. */
#ifndef THAL_MODEL_DISCOVERY_DETECT_H
#define THAL_MODEL_DISCOVERY_DETECT_H

#include "config/config.h"

/* The `detect_backend` of thal_config_options, for the backends of traits.h. */
THAL_MUST_USE thal_status thal_backend_detect(thal_config *config,
                                              const thal_config_source *source);

#endif
