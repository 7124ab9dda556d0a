/* One run of `thalassa infer`, for the files of this folder. */
#ifndef THAL_INFER_INTERNAL_H
#define THAL_INFER_INTERNAL_H

#include "tools/infer/infer.h"
#include "tools/infer/values.h"

#define THAL_INFER_LARGEST_FILE ((size_t)1 << 31)

typedef struct thal_infer_job {
    const thal_infer_options *options;
    thal_arena arena;
    thal_client *client;
    thal_pb metadata;
    thal_pb config; /* Empty if the server does not give one. */

    /* One of each for every input of the model. An input that was not given has no name. */
    thal_input_spec *specs;
    thal_tensor *inputs;
    size_t input_count;

    /* Files that go to one input as pixels, a batch at a time. */
    const char **pictures;
    size_t picture_count;
    size_t picture_input;

    /* Of the request being sent. */
    thal_wanted_output *outputs;
    size_t output_count;
    size_t request_number;
} thal_infer_job;

/* arguments.c: reads the metadata, --shape and the inputs into the job. */
THAL_MUST_USE thal_status thal_infer_gather(thal_infer_job *job);
/* The input of that name in the model's config; empty if there is none. */
thal_pb thal_infer_configured(const thal_infer_job *job, const char *name);

/* batch.c: the path of a row of the request being sent; the last batch wraps round. */
const char *thal_infer_picture_path(const thal_infer_job *job, size_t row);
/* Makes that request's pictures the job's picture input. */
THAL_MUST_USE thal_status thal_infer_load_batch(thal_infer_job *job);

/* print.c: each appends one form of an answer. */
THAL_MUST_USE thal_status thal_infer_write_text(const thal_infer_job *job,
                                                const thal_response *response, thal_text *text);
THAL_MUST_USE thal_status thal_infer_write_json(const thal_infer_job *job,
                                                const thal_response *response, thal_text *text);

#endif
