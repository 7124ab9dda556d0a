/* What is sent to a model: its description, the input data, and the requests, encoded once.
 * Once it is encoded, any number of threads may read it. */
#ifndef THAL_PERF_WORKLOAD_H
#define THAL_PERF_WORKLOAD_H

#include "tools/client/codec.h"
#include "tools/perf/perf.h"

/* The most bytes of input data, and again of encoded requests. */
#define THAL_WORKLOAD_MAX_SIZE ((size_t)INT32_MAX)

/* An input or output, without the batch dimension. */
typedef struct thal_workload_tensor {
    const char *name;
    thal_datatype datatype;
    uint32_t rank;
    int64_t shape[THAL_MAX_RANK];
    bool optional;
    bool is_shape;            /* It holds a shape, which a batch shares. */
    const thal_json *example; /* NULL, or a valid value for a column that takes only some. */
} thal_workload_tensor;

/* One row of a batch: a tensor for each of the model's inputs, nameless if it is left out. */
typedef struct thal_workload_step {
    thal_tensor *inputs;
} thal_workload_step;

typedef struct thal_workload_request {
    thal_text tail;
    size_t binary_size;
} thal_workload_request;

/* A model without sequences has one stream. */
typedef struct thal_workload_stream {
    thal_workload_step *steps;
    size_t step_count;
    thal_workload_request *requests;
    size_t request_count;
} thal_workload_stream;

typedef struct thal_workload {
    const thal_perf_options *options;
    thal_client *client;
    thal_arena arena;
    thal_perf_facts facts;

    bool batched;
    thal_workload_tensor *inputs;
    size_t input_count;
    thal_workload_tensor *outputs;
    size_t output_count;

    thal_workload_stream *streams;
    size_t stream_count;
    bool has_own_lengths; /* The streams came from files. */

    thal_text path;
    thal_request_body common; /* All but the tensors and the sequence's controls. */
    thal_text head;           /* That, encoded. */
    size_t encoded_size;

    struct {
        const char *key; /* NULL until the object exists. Without its slash, the region's name. */
        int fd;
        size_t size;
        bool registered;
    } memory;
} thal_workload;

/* `config` is absent if the server has none. Deinitialise it after a failure too. */
THAL_MUST_USE thal_status thal_workload_init(thal_workload *workload,
                                             const thal_perf_options *options, thal_client *client,
                                             thal_pb metadata, thal_pb config);
void thal_workload_deinit(thal_workload *workload);

/* The next two stages: the steps of each stream, and then its requests. */
THAL_MUST_USE thal_status thal_workload_read_data(thal_workload *workload);
THAL_MUST_USE thal_status thal_workload_encode(thal_workload *workload);

#endif
