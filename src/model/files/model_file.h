/* Says what is wrong with a model's file, in the same words for every backend. Both block. */
#ifndef THAL_MODEL_FILES_MODEL_FILE_H
#define THAL_MODEL_FILES_MODEL_FILE_H

#include "model/model.h"

/* Call it before loading. Refuses a plainly bad file, since some frameworks crash on one. */
THAL_MUST_USE thal_status thal_model_file_check(thal_model *model);

/* Takes a backend's failure to load, and puts before it what seems to be the cause, if anything.
 * The result names the user's files, not their copies. */
THAL_MUST_USE thal_status thal_model_file_explain(thal_model *model, thal_status failure);

#endif
