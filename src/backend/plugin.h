/* Finds and opens backends and the frameworks behind them. Each is opened with RTLD_LOCAL, because
 * frameworks bundle clashing libraries, and is never closed, because few survive that. */
#ifndef THAL_PLUGIN_H
#define THAL_PLUGIN_H

#include "backend/runtime.h"

/* Sets the model's `backend`, with the entries that it is too old to have as NULL. A backend that
 * is a Python file runs inside the Python one, and sets `info.script` too. */
THAL_MUST_USE thal_status thal_plugin_open(thal_model *model);

/* See open_runtime in backend.h. */
THAL_MUST_USE thal_status thal_plugin_open_runtime(thal_model *model, const char *file_name,
                                                   void **out_library);

#endif
