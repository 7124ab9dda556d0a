/* A model in OpenVINO. It is compiled once, and each instance has only an infer request. */
#ifndef THAL_OPENVINO_NETWORK_H
#define THAL_OPENVINO_NETWORK_H

#include "api.h"

#include "base/try.h"

#include <thalassa/backend.h>

#include <pthread.h>

/* What a spec points to. */
typedef struct openvino_port {
    char *name;
    int64_t shape[THAL_MAX_RANK];
} openvino_port;

typedef struct openvino_network {
    const thal_host *host;
    thal_model *model;
    openvino_api api;
    ov_core_t *core;
    ov_model_t *graph; /* Only while loading. */
    ov_compiled_model_t *compiled;
    /* ov::CompiledModel::release_memory, which the C interface lacks. May be NULL. */
    void (*release_memory)(void *compiled_model);
    bool is_on_cpu;
    int64_t fixed_rows; /* Above 0, the only batch size that the compiled model takes. */
    bool pads;          /* Smaller batches are filled up to that with zeros. */
    bool is_stateful;
    bool has_sequences;
    bool has_extension;
    /* The inputs, then the outputs, each in the order of OpenVINO's indexes. */
    openvino_port *ports;
    thal_tensor_spec *specs;
    thal_signature signature;
} openvino_network;

/* An instance's, or for a stateful model a sequence's. */
typedef struct openvino_runner {
    const openvino_network *network;
    ov_infer_request_t *request;
    bool has_failed; /* A run failed inside OpenVINO, so its state may be half updated. */
} openvino_runner;

typedef struct openvino_instance {
    const openvino_network *network;
    openvino_runner *own;
    pthread_mutex_t lock;      /* Guards `borrowed`. */
    openvino_runner *borrowed; /* The runner of a stateful model's run, while that lasts. */
} openvino_instance;

/* Calls a function of OpenVINO's and gives its result as a thal_status. */
#define OPENVINO_CALL(self, function, ...)                                                         \
    openvino_check(self, (self)->api.function(__VA_ARGS__), THAL_INTERNAL, "OpenVINO error")

/* library.c. Opening sets `api` and `core`. A failed check reads "`context`: OpenVINO's reason". */
thal_status openvino_open_library(openvino_network *self);
thal_status openvino_check(const openvino_network *self, ov_status_e result, thal_code code,
                           const char *context);
thal_status openvino_fail_memory(const openvino_network *self);

/* options.c, in the order of loading. Reshaping needs the signature, and leaves it out of date. */
thal_status openvino_add_extension(openvino_network *self);
thal_status openvino_examine(openvino_network *self);
thal_status openvino_reshape(openvino_network *self);
thal_status openvino_compile(openvino_network *self);

/* signature.c. Reading replaces any earlier signature. */
thal_status openvino_read_signature(openvino_network *self);
void openvino_free_signature(openvino_network *self);
ov_element_type_e openvino_from_datatype(thal_datatype datatype);

/* state.c. Finding sets `is_stateful`. Running chooses the runner. */
thal_status openvino_find_state(openvino_network *self, const ov_compiled_model_t *on_cpu);
thal_status openvino_create_runner(const openvino_network *self, openvino_runner **out_runner);
void openvino_destroy_runner(void *runner);
thal_status openvino_run(void *instance_state, thal_batch *batch, const thal_run *tensors);
void openvino_interrupt(void *instance_state);
void openvino_trim(void *instance_state);

/* ranges.c. Refuses a value that OpenVINO would change. */
thal_status openvino_check_range(const openvino_network *self, const thal_tensor *input);

/* run.c */
thal_status openvino_infer(openvino_runner *runner, thal_batch *batch, const thal_run *tensors);

#endif
