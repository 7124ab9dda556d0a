/* Finds and opens the library of a framework. Like a plug-in, it is opened with RTLD_LOCAL and
 * never closed. Every function blocks, and may run on any thread. */
#ifndef THAL_MODEL_DISCOVERY_LIBRARY_H
#define THAL_MODEL_DISCOVERY_LIBRARY_H

#include "model/discovery/framework.h"
#include "model/discovery/python_packages.h"
#include "model/runtime.h"

typedef struct thal_library {
    void *handle;
    const char *path; /* Lives as long as the process. */
} thal_library;

/* Tries the configured path, the user's Python, our prefix and the system, and logs what it opens
 * for the first time. Only the runtime's settings are used. On failure *out_library is zeroed. */
THAL_MUST_USE thal_status thal_library_open(const thal_runtime *runtime, const char *backend,
                                            const char *file_name, thal_library *out_library);

/* The packages of --python, or of the default Python. */
void thal_library_find_packages(const thal_runtime *runtime, thal_python_packages *out_packages);

/* Appends the words that tell how to install a framework there. */
void thal_library_explain_install(const thal_runtime *runtime, const thal_python_packages *packages,
                                  const thal_framework *framework, thal_text *out_text);

#endif
