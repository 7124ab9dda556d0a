/* Chooses the files that a loaded version would still depend on, and takes a snapshot of them, so
 * that overwriting the originals changes no answer and crashes nothing. These block. */
#ifndef THAL_MODEL_FILES_KEPT_FILES_H
#define THAL_MODEL_FILES_KEPT_FILES_H

#include "model/model.h"

/* Call it once the plug-in is open. Sets `info.snapshot` for the Python backend, and for any other
 * moves `info.version_directory` to the copy. Does neither if there is nothing to keep. */
THAL_MUST_USE thal_status thal_model_keep_files(thal_model *model, const thal_model_source *source);

/* The host's `model_keep_library`. */
THAL_MUST_USE thal_status thal_model_keep_library(thal_model *model, const char *path,
                                                  const char **out_path);

#endif
