/* The files of XGBoost and LightGBM models. These have no suffix of their own, so they are known by
 * their first bytes. See thal_backend_traits for the two functions. */
#ifndef THAL_MODEL_DISCOVERY_TREES_H
#define THAL_MODEL_DISCOVERY_TREES_H

#include "proto/message.h"

bool thal_trees_is_model_file(const char *name, const char *path);
const char *thal_trees_default_file(thal_pb config);

#endif
