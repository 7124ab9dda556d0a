/* The output repository: each model's winner under the model's own name, with a copy of its files,
 * and the finalists as MODEL_config_N, with links to that copy. */
#ifndef THAL_ANALYZE_OUTPUT_H
#define THAL_ANALYZE_OUTPUT_H

#include "tools/analyze/study.h"

/* Fails unless the folder may be written; otherwise it exists and is marked, and is not emptied. */
THAL_MUST_USE thal_status thal_output_claim(thal_arena *arena, const thal_analyze_options *options);

/* Replaces what the folder holds. Each study's search must be over, with a ranking. */
THAL_MUST_USE thal_status thal_output_write(const thal_study *studies, size_t count);

#endif
