/* An ensemble gives each step the same sequence id and flags. Two steps on one sequence model would
 * therefore share a state, reset it at the start, and end it before the second had run. */
#ifndef THAL_SEQUENCE_STEPS_H
#define THAL_SEQUENCE_STEPS_H

#include "repository/steps.h"

/* Fails if the ensemble reaches a version of a sequence model twice, also through other ensembles,
 * as they are loaded now. Steps that are not loaded are passed over. */
THAL_MUST_USE thal_status thal_sequence_steps_check(const thal_step_finder *finder,
                                                    const thal_config *config);

#endif
