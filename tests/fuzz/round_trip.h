/* Sends a decoded request round again: from the client's encoder to the server's decoder, and its
 * inputs as outputs from the server's encoder to the client's decoder. */
#ifndef THAL_ROUND_TRIP_H
#define THAL_ROUND_TRIP_H

#include "fuzz.h"
#include "request/request.h"

/* Far more than any input needs, so a decoder that runs into it has believed a declared size. */
#define FUZZ_BUDGET ((size_t)16 << 20)

typedef enum fuzz_encoding {
    FUZZ_JSON,
    FUZZ_BINARY,
    FUZZ_GRPC,
} fuzz_encoding;

/* Both add a refusal's message to the transcript, which may be NULL, and then give NULL. */
thal_request *fuzz_decode_http(thal_view body, size_t json_size, char padding, thal_budget *budget,
                               thal_text *transcript);
thal_request *fuzz_decode_grpc(thal_view message, thal_budget *budget, thal_text *transcript);

/* Adds the id, the inputs and the wanted outputs, and if asked all the parameters. */
void fuzz_add_request(thal_text *transcript, const thal_request *request, bool with_parameters);

/* Does nothing for a request that the service would refuse for its tensors, or that uses shared
 * memory. Parameters go along only if asked, because each protocol reserves names of its own. */
void fuzz_round_trip(thal_request *request, fuzz_encoding encoding, bool with_parameters);

#endif
