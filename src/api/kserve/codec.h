/* Inference requests and responses in HTTP bodies: JSON, with the binary and raw extensions.
 * These are plain functions of their arguments, and may run on any thread. */
#ifndef THAL_API_KSERVE_CODEC_H
#define THAL_API_KSERVE_CODEC_H

#include "base/text.h"
#include "config/config.h"
#include "request/response.h"
#include "json/json.h"

/* Readable bytes that must follow a body. Their values do not matter. */
#define THAL_BODY_PADDING 64

typedef struct thal_kserve_body {
    thal_buffer *buffer; /* Binary inputs become slices of it. */
    const char *bytes;
    size_t size;
    size_t json_size; /* Inference-Header-Content-Length if it was sent, else `size`. Not 0. */
} thal_kserve_body;

static inline thal_json_limits thal_kserve_json_limits(thal_request_limits limits,
                                                       thal_budget *budget)
{
    return (thal_json_limits){.depth = limits.json_depth,
                              .depth_advice = "flatten it, or raise --http-max-json-depth",
                              .budget = budget};
}

/* What the request said about the form of its answer, beyond each wanted output's `tag`. */
typedef struct thal_kserve_reply_form {
    bool binary_by_default;
} thal_kserve_reply_form;

/* Fills in the request's id, inputs, outputs and parameters. Tensors that it builds from JSON are
 * charged to the budget, as is the parser's memory meanwhile. On failure the request is partly
 * filled, and only good for releasing. */
THAL_MUST_USE thal_status thal_kserve_decode_infer(const thal_kserve_body *body,
                                                   thal_budget *budget, thal_request *request,
                                                   thal_kserve_reply_form *out_form);

/* The body of a reply: `json`, then the data of each tensor in `binary`. */
typedef struct thal_kserve_reply {
    thal_text json;
    const thal_tensor **binary; /* The non-empty binary outputs, in the response's arena. */
    size_t binary_count;
} thal_kserve_reply;

/* How many bytes of tensor data would be printed as JSON, to judge where encoding should run. */
size_t thal_kserve_json_output_size(const thal_response *response, thal_kserve_reply_form form);

/* Appends a delivered response without an error to a zeroed reply. The caller deinits `json`,
 * also on failure. */
THAL_MUST_USE thal_status thal_kserve_encode_infer(thal_response *response,
                                                   thal_kserve_reply_form form,
                                                   thal_kserve_reply *out_reply);

/* Fills in a request from the flat JSON of `generate`, whose keys are the inputs that `config`
 * names, or else parameters. Budget and failure are as for thal_kserve_decode_infer. */
THAL_MUST_USE thal_status thal_kserve_decode_generate(const thal_kserve_body *body,
                                                      const thal_config *config,
                                                      thal_budget *budget, thal_request *request);

/* Appends a delivered response, or its error, as flat JSON on one line. Bytes that are not UTF-8
 * become U+FFFD, so all that can go wrong is json->failed. */
void thal_kserve_encode_generate(const thal_response *response, thal_text *json);

#endif
