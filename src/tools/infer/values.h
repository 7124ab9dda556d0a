/* Turns what a user gives for an input into a tensor that the model takes.
 *
 * Each function fills in `out_input`, whose name and shape live in `arena`. The caller releases its
 * buffer, also on failure. */
#ifndef THAL_INFER_VALUES_H
#define THAL_INFER_VALUES_H

#include "request/tensor.h"
#include "json/json.h"

/* An input as the model's metadata has it: -1 in the shape is any size. */
typedef struct thal_input_spec {
    const char *name;
    thal_datatype datatype;
    uint32_t rank;
    const int64_t *shape;
    bool is_forced; /* The user gave the shape, so it holds however the values are nested. */
    bool is_cell;   /* Of a table, so null is a missing value. */
} thal_input_spec;

/* From one value, or from arrays of them. */
THAL_MUST_USE thal_status thal_input_from_json(thal_arena *arena, const thal_input_spec *spec,
                                               const thal_json *value, thal_tensor *out_input);

/* From the command line: JSON, or values between commas, or for BYTES one plain string. */
THAL_MUST_USE thal_status thal_input_from_words(thal_arena *arena, const thal_input_spec *spec,
                                                const char *words, thal_tensor *out_input);

/* From an array of any datatype whose values fit the input's. It must outlive `out_input`. */
THAL_MUST_USE thal_status thal_input_from_array(thal_arena *arena, const thal_input_spec *spec,
                                                const thal_tensor *array, thal_tensor *out_input);

/* From bytes as they are: one BYTES element, or else the elements' own bytes. */
THAL_MUST_USE thal_status thal_input_from_bytes(thal_arena *arena, const thal_input_spec *spec,
                                                const char *bytes, size_t size,
                                                thal_tensor *out_input);

#endif
