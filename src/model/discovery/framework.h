/* The frameworks behind the built-in backends: what each is called, wherever it is installed. */
#ifndef THAL_MODEL_DISCOVERY_FRAMEWORK_H
#define THAL_MODEL_DISCOVERY_FRAMEWORK_H

#include "base/text.h"

typedef struct thal_framework {
    const char *name; /* Also its key in --backend-config. */
    const char *title;
    const char *backend;
    const char *package;  /* For `pip install`. */
    const char *in_wheel; /* A glob below site-packages: its library, or else its Python package. */
    const char *metadata; /* A glob for how the names of its installers' records start. */

    /* The rest is unset for one that runs in the Python worker. */
    const char *file_name; /* Of its library outside a wheel. */
    const char *symbol;    /* A function that only this library has. */
    /* Optional. Appends the version, given the address of `symbol`. */
    void (*read_version)(void *symbol, thal_text *out_text);
    bool uses_protobuf; /* conda-forge's build links the libprotobuf of its environment. */
} thal_framework;

/* NULL past the last. */
const thal_framework *thal_framework_at(size_t index);

/* The one whose library has this name up to the first dot, or NULL. */
const thal_framework *thal_framework_of_library(const char *file_name);

#endif
