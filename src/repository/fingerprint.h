/* Tells whether a model's files have changed, from their names, sizes and times. Blocks. */
#ifndef THAL_FINGERPRINT_H
#define THAL_FINGERPRINT_H

#include "repository/scan.h"

typedef struct thal_fingerprint {
    uint64_t hash;
    uint64_t bytes;
} thal_fingerprint;

/* What one version is loaded from: its own folder, and the model's other files but its configs. */
thal_fingerprint thal_fingerprint_version(const thal_location *location, const char *directory);

/* The whole model, on disk or remote. */
THAL_MUST_USE thal_status thal_fingerprint_model(const thal_location *location, uint64_t *out_hash);

#endif
