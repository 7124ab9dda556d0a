/* What the files behind codec.h share. */
#ifndef THAL_API_KSERVE_CODEC_PRIVATE_H
#define THAL_API_KSERVE_CODEC_PRIVATE_H

#include "api/kserve/codec.h"
#include "json/cursor.h"

/* A wanted output's `tag`. */
enum {
    THAL_OUTPUT_JSON,
    THAL_OUTPUT_BINARY,
};

typedef struct thal_decoder {
    const thal_kserve_body *body;
    thal_budget *budget;
    thal_request *request;
    thal_json_cursor *cursor;
    size_t binary_offset; /* Where in the body the next binary input starts. */
    bool postponed;       /* Some input's "data" awaits the second pass. */
} thal_decoder;

/* Keeps `member` in the zeroed *slot if it has that key and is the first to. A null counts as
 * absent, because generated clients write one for each field that is not set. */
static inline bool thal_decode_claim(const thal_json *member, const char *key, thal_json *slot)
{
    if (!thal_json_has_key(member, key) || slot->key || member->kind == THAL_JSON_NULL)
        return false;
    *slot = *member;
    return true;
}

/* Reads the members of the object that has just been entered, as item `index` of "inputs". */
THAL_MUST_USE thal_status thal_decode_input(thal_decoder *decoder, size_t index);

/* The same in the second pass, where it reads "data" if the first one did not. */
THAL_MUST_USE thal_status thal_decode_postponed_input(thal_decoder *decoder, size_t index);

/* thal_tensor_read_json_cells, which leaves any refusal in the request for its model to decide. */
THAL_MUST_USE thal_status thal_decode_elements(thal_request *request, thal_tensor *input,
                                               thal_json_cursor *cursor, const thal_json *value,
                                               size_t expected_count, thal_budget *budget,
                                               size_t *out_count);

/* Checks the "name" of item `index` of `list`. It is zeroed if none came. */
THAL_MUST_USE thal_status thal_decode_check_name(const thal_json *name, const char *list,
                                                 size_t index);

/* Reads a member that has just been read as a parameter, whose strings go in the request's arena.
 * It is not added to the request. */
THAL_MUST_USE thal_status thal_decode_parameter(thal_request *request, const thal_json *member,
                                                thal_parameter *out_parameter);

THAL_MUST_USE thal_status thal_decode_id(thal_request *request, const thal_json *id);

/* Opens an object, and adds "id" if there is one, "model_name" and "model_version". */
void thal_encode_identity(thal_text *json, const thal_response *response);

/* Adds `"name":value`. */
void thal_encode_parameter(thal_text *json, const thal_parameter *parameter);

/* The "parameters" of an input or output. Each is zeroed if it did not come. */
typedef struct thal_tensor_parameters {
    thal_json whole;
    thal_json binary_data_size;
    thal_json binary_data;
    thal_json classification;
    thal_json region;
    thal_json region_size;
    thal_json region_offset;
} thal_tensor_parameters;

/* Reads or skips the contents of parameters->whole, which has just been read. */
void thal_decode_tensor_parameters(thal_json_cursor *cursor, thal_tensor_parameters *parameters);

/* The checks that inputs and outputs have in common. `role` is "input" or "output". */
THAL_MUST_USE thal_status thal_decode_check_parameters(const thal_tensor_parameters *parameters,
                                                       const char *role, const char *name);

static inline bool thal_decode_is_shared(const thal_tensor_parameters *parameters)
{
    return parameters->region.key || parameters->region_size.key || parameters->region_offset.key;
}

/* For the input or output that was added last, if it is in shared memory. */
THAL_MUST_USE thal_status thal_decode_placement(thal_request *request, bool is_output,
                                                const char *name,
                                                const thal_tensor_parameters *parameters);

#endif
