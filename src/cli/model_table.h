#ifndef THAL_MODEL_TABLE_H
#define THAL_MODEL_TABLE_H

#include "service/service.h"

/* Appends the repository index as a table: model, version, and state with its reason.
 * *out_ready_count counts the models that have a ready version. Blocks. */
THAL_MUST_USE thal_status thal_model_table_write(thal_service *service, thal_text *out_text,
                                                 size_t *out_ready_count);

#endif
