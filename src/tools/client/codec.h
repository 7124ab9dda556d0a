/* Inference requests and replies as a client sends and receives them. Any thread may call these.
 *
 * A request is encoded in two parts. The tail holds the tensors, and can be sent again and again;
 * the head holds the id and the parameters, and so the sequence's controls. */
#ifndef THAL_CLIENT_CODEC_H
#define THAL_CLIENT_CODEC_H

#include "tools/client/connection.h"
#include "json/json.h"

/* Where a tensor lies in registered shared memory. */
typedef struct thal_shm_slice {
    const char *region;
    size_t offset;
    size_t size;
} thal_shm_slice;

/* Both append. A lack of memory shows in the text. */
void thal_client_encode_head(const thal_client_options *options, const thal_request_body *request,
                             bool streamed, thal_text *head);

/* `slices` is NULL, or has an entry for each input and then for each output. */
THAL_MUST_USE thal_status thal_client_encode_tail(const thal_client_options *options,
                                                  const thal_request_body *request,
                                                  const thal_shm_slice *slices, thal_text *tail,
                                                  size_t *out_binary_size);

/* Appends the path of the call that carries the request. */
void thal_client_encode_path(const thal_client_options *options, const char *model,
                             const char *version, bool streamed, thal_text *path);

/* Reads the connection's reply. The caller destroys *out_response, after a failure too. */
THAL_MUST_USE thal_status thal_client_decode(const thal_connection *connection,
                                             thal_pb_store *store, thal_response **out_response);

/* Appends one element, or those of an array that is flattened, as a tensor's bytes. */
THAL_MUST_USE thal_status thal_add_json_elements(thal_text *bytes, thal_datatype datatype,
                                                 const thal_json *value);

#endif
