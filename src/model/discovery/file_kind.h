/* Tells what a file seems to be from its content, and whether it has its end. */
#ifndef THAL_MODEL_DISCOVERY_FILE_KIND_H
#define THAL_MODEL_DISCOVERY_FILE_KIND_H

#include "base/status.h"

typedef struct thal_file_kind {
    const char *title;    /* Such as "a NumPy array". */
    const char *backends; /* Those that may read it, each between spaces. */
    const char *fix;      /* For a backend that does not. */
    bool is_guess;        /* Other files may look like it, so it must not refuse a model. */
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
