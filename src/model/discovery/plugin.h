/* Finds and opens backends. Each is opened with RTLD_LOCAL, because
 * frameworks bundle clashing libraries, and is never closed, because few survive that. */
#ifndef THAL_MODEL_DISCOVERY_PLUGIN_H
#define THAL_MODEL_DISCOVERY_PLUGIN_H

#include "model/runtime.h"

#define THAL_BUILT_IN_BACKENDS "lib/thalassa/backends" /* Below the prefix. */

/* Sets the model's `backend`, with the entries that it is too old to have as NULL. A backend that
 * is a Python file runs inside the Python one, and sets `info.script` too. */
THAL_MUST_USE thal_status thal_plugin_open(thal_model *model);

/* Opens the plug-in at `path` and checks its table. */
THAL_MUST_USE thal_status thal_plugin_read(const char *path, thal_backend *out_backend);

#endif
