/* What the server knows of each built-in backend without loading it. A backend that is not listed
 * works too: its models name it in their configs, and get no special treatment. */
#ifndef THAL_MODEL_DISCOVERY_TRAITS_H
#define THAL_MODEL_DISCOVERY_TRAITS_H

#include "config/config.h"

enum {
    THAL_MAX_FORMATS = 3,
    THAL_LAST_FORMAT_TIER = 2,
};

/* A way to store a model that its file's name gives away. */
typedef struct thal_model_format {
    const char *file_name;    /* The default. Its suffix identifies other files of the format. */
    const char *platform;     /* May be "". */
    const char *other_suffix; /* May be NULL. */
    /* If a folder holds several formats, the lowest tier wins, and then the earlier backend. */
    int tier;
} thal_model_format;

/* Only `name` is required. */
typedef struct thal_backend_traits {
    const char *name;
    thal_config_traits config;
    const char *thread_parameter; /* The config parameter that sets an instance's thread count. */

    /* For detecting the backend. */
    thal_model_format formats[THAL_MAX_FORMATS];
    const char *part_of; /* Another backend, which configs often name for this one's files. */
    /* In place of `formats`, for files that only their content identifies. `path` may be NULL. */
    bool (*is_model_file)(const char *name, const char *path);
    const char *(*default_file)(thal_pb config);

    /* For checking a model's file. Without a title, the backend may read anything, or no file. */
    const char *model_title;
    unsigned reads;             /* A mask of thal_file_type. */
    const char *inner_file;     /* If the model may be a folder: its main file. */
    const char *weights_suffix; /* If its weights lie beside it. */
} thal_backend_traits;

/* NULL past the last. */
const thal_backend_traits *thal_backend_traits_at(size_t index);

/* Never NULL: a backend that is not listed gets a row with nothing set, not even its name. */
const thal_backend_traits *thal_backend_traits_of(const char *name);

#endif
