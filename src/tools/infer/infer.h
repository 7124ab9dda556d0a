/* Sends a model what the command line gives, and prints the answers. */
#ifndef THAL_INFER_TOOL_H
#define THAL_INFER_TOOL_H

#include "tools/client/client.h"
#include "tools/infer/picture.h"

typedef struct thal_infer_words {
    const char *const *items;
    size_t count;
} thal_infer_words;

/* All of it is borrowed. */
typedef struct thal_infer_options {
    thal_client_options client;
    const char *model;
    int64_t version;          /* Or THAL_LATEST_VERSION. */
    thal_infer_words inputs;  /* Each is [NAME=]VALUES. */
    thal_infer_words shapes;  /* Each is NAME:DIM,DIM... */
    thal_infer_words outputs; /* None means all. */
    uint32_t class_count;     /* 0 gives tensors, but a picture's best class where it has one. */
    uint32_t batch_size;      /* Pictures a request; at least 1. */
    thal_scaling scaling;
    const char *dump_path; /* Takes the first picture as the model sees it. May be NULL. */
    bool json;
    bool verbose;
} thal_infer_options;

/* Blocks, and writes to standard output. */
THAL_MUST_USE thal_status thal_infer_run(const thal_infer_options *options);

#endif
