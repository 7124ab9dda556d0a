/* What sequence_batching adds to a request before a model sees it: control inputs and implicit
 * state. It does not change once it is read, so it may be shared between threads. */
#ifndef THAL_MODEL_SEQUENCE_INPUTS_H
#define THAL_MODEL_SEQUENCE_INPUTS_H

#include "config/config.h"
#include "request/request.h"

/* Numbered like Control.Kind in model_config.proto. */
typedef enum thal_control_kind {
    THAL_CONTROL_START,
    THAL_CONTROL_READY,
    THAL_CONTROL_END,
    THAL_CONTROL_ID,
    THAL_CONTROL_KINDS,
} thal_control_kind;

typedef struct thal_control {
    const char *name; /* NULL if the model does not take this kind. */
    thal_datatype datatype;
    char false_true[2][sizeof(int32_t)];
} thal_control;

/* One state of one sequence. Zeroed, it stands for the initial value. It must not move. */
typedef struct thal_state {
    thal_tensor tensor;
    int64_t shape[THAL_MAX_RANK];
} thal_state;

typedef struct thal_state_spec {
    const char *output_name;
    int64_t pattern[THAL_MAX_RANK]; /* With the batch dimension, of the initial value's rank. */
    thal_state initial;             /* Has the input's name. */
} thal_state_spec;

typedef struct thal_sequence_inputs {
    const thal_config *config; /* NULL without sequence_batching. */
    thal_control controls[THAL_CONTROL_KINDS];
    thal_state_spec *states;
    size_t state_count;
} thal_sequence_inputs;

/* Reads a complete config, in whose arena it lives, and the initial_state files. Blocks. It needs
 * deinit even after a failure. */
THAL_MUST_USE thal_status thal_sequence_inputs_init(thal_sequence_inputs *inputs,
                                                    thal_config *config);
void thal_sequence_inputs_deinit(thal_sequence_inputs *inputs);

/* Whether `name` is a control input or a state's input. */
bool thal_sequence_inputs_has(const thal_sequence_inputs *inputs, thal_view name);

/* Adds the controls and states to an admitted request, and has it ask for the states' outputs.
 * `states` has one item for each state; NULL means the initial values. */
THAL_MUST_USE thal_status thal_sequence_inputs_add(const thal_sequence_inputs *inputs,
                                                   const thal_state *states, thal_request *request);

/* Turns an empty request into padding: zeros in the shapes of `like`, with READY false. */
THAL_MUST_USE thal_status thal_sequence_inputs_pad(const thal_sequence_inputs *inputs,
                                                   const thal_request *like, thal_request *request);

/* Replaces those of `states` that the answer holds. If one does not match its config, none
 * changes. */
THAL_MUST_USE thal_status thal_states_update(const thal_sequence_inputs *inputs,
                                             const thal_response_body *answer, thal_state *states);

/* Back to the initial values. */
void thal_states_reset(const thal_sequence_inputs *inputs, thal_state *states);

#endif
