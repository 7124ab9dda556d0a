/* Inference requests and responses as the messages of grpc_service.proto.
 * These are plain functions of their arguments, and may run on any thread. */
#ifndef THAL_API_GRPC_CODEC_H
#define THAL_API_GRPC_CODEC_H

#include "api/grpc/framing.h"
#include "request/response.h"

#include <uv.h>

/* Whether decoding may take too long for an event loop. Raw contents cost nothing, however big. */
bool thal_grpc_is_slow_to_decode(thal_view message);

/* Fills an empty request from a ModelInferRequest. Raw contents become slices of the message's
 * buffer; tensors built from typed contents are charged to the budget. On failure the request is
 * only good for releasing, and for its id. */
THAL_MUST_USE thal_status thal_grpc_decode_infer(const thal_grpc_message *message,
                                                 thal_budget *budget, thal_request *request,
                                                 bool *out_wants_empty_final);

/* Gives an input whose datatype and shape are set the typed contents of its InferInputTensor. */
THAL_MUST_USE thal_status thal_grpc_decode_contents(thal_view input_message, thal_budget *budget,
                                                    thal_tensor *input);

/* One answer to a request. */
typedef struct thal_grpc_answer {
    bool streamed;   /* A ModelStreamInferResponse, and not a ModelInferResponse. */
    bool from_model; /* If streamed, it names the model and says whether it is `final`. */
    bool final;
    const char *error; /* Only if streamed. May be NULL. */
    const char *id;
    const char *model_name;
    int64_t model_version;
    thal_response *response; /* May be NULL. */
} thal_grpc_answer;

/* Appends the answer to `text`, all but the data of its outputs. Where there is any, the whole
 * text and that data are listed in order in `*out_pieces`, which is in the response's arena;
 * otherwise `*out_count` is 0. */
THAL_MUST_USE thal_status thal_grpc_encode_infer(const thal_grpc_answer *answer, thal_text *text,
                                                 uv_buf_t **out_pieces, size_t *out_count);

#endif
