/* Tells what a file seems to be from its content, and whether it is truncated. */
#ifndef THAL_MODEL_DISCOVERY_FILE_KIND_H
#define THAL_MODEL_DISCOVERY_FILE_KIND_H

#include "base/status.h"

/* Those that some backend reads. */
typedef enum thal_file_type {
    THAL_FILE_UNREADABLE = 0,
    THAL_FILE_XML = 1 << 0,
    THAL_FILE_JSON = 1 << 1, /* Or UBJSON. */
    THAL_FILE_ZIP = 1 << 2,
    THAL_FILE_GZIP = 1 << 3,
    THAL_FILE_HDF5 = 1 << 4,
    THAL_FILE_PICKLE = 1 << 5,
    THAL_FILE_PROTOBUF = 1 << 6, /* An ONNX model or a SavedModel, which start alike. */
    THAL_FILE_GRAPHDEF = 1 << 7,
    THAL_FILE_LIGHTGBM = 1 << 8,
    THAL_FILE_TENSORRT = 1 << 9,
    THAL_FILE_ORT = 1 << 10,
    THAL_FILE_TFLITE = 1 << 11,
} thal_file_type;

typedef struct thal_file_kind {
    const char *title; /* Such as "a NumPy array". */
    thal_file_type type;
    const char *fix; /* For a backend that does not read it. */
    bool is_guess;   /* Other files may look like it, so it must not refuse a model. */
} thal_file_kind;

typedef struct thal_file_verdict {
    const thal_file_kind *kind; /* NULL if it is none that we know. */
    uint64_t size;
    bool is_lfs_pointer;
    bool is_web_page;
    bool is_truncated;
} thal_file_verdict;

/* Blocks. False if `path` is not a regular file that can be read. */
bool thal_file_judge(const char *path, thal_file_verdict *out_verdict);

/* Blocks. Fails for a file that no backend could read: one that is empty, a Git LFS pointer or a
 * web page. Anything that is not a regular file passes. */
THAL_MUST_USE thal_status thal_file_check_substance(const char *path);

#endif
