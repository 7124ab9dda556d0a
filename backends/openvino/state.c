/* A graph with ReadValue and Assign keeps state in its infer request, which the C interface can
 * neither read nor reset. So each sequence gets an infer request of its own, and so does each batch
 * that belongs to no sequence. */
#include "network.h"

#include <stdlib.h>
#include <string.h>

/* Only the profile lists a model's operations, and only the CPU gives one before any run. */
thal_status openvino_find_state(openvino_network *self, const ov_compiled_model_t *on_cpu)
{
    ov_infer_request_t *request;
    THAL_TRY(OPENVINO_CALL(self, ov_compiled_model_create_infer_request, on_cpu, &request));
    ov_profiling_info_list_t profile = {0};
    thal_status status =
        OPENVINO_CALL(self, ov_infer_request_get_profiling_info, request, &profile);
    for (size_t i = 0; i < profile.size; i++) {
        const char *type = profile.profiling_infos[i].node_type;
        self->is_stateful |= strstr(type, "ReadValue") || strcmp(type, "Assign") == 0;
    }
    self->api.ov_profiling_info_list_free(&profile);
    self->api.ov_infer_request_free(request);
    return status;
}

thal_status openvino_create_runner(const openvino_network *self, openvino_runner **out_runner)
{
    ov_infer_request_t *request;
    THAL_TRY(OPENVINO_CALL(self, ov_compiled_model_create_infer_request, self->compiled, &request));
    *out_runner = malloc(sizeof **out_runner);
    if (!*out_runner) {
        self->api.ov_infer_request_free(request);
        return openvino_fail_memory(self);
    }
    **out_runner = (openvino_runner){.network = self, .request = request};
    return THAL_OK;
}

void openvino_destroy_runner(void *runner)
{
    openvino_runner *self = runner;
    self->network->api.ov_infer_request_free(self->request);
    free(self);
}

static void set_borrowed(openvino_instance *instance, openvino_runner *runner)
{
    pthread_mutex_lock(&instance->lock);
    instance->borrowed = runner;
    pthread_mutex_unlock(&instance->lock);
}

static thal_status run_borrowed(openvino_instance *instance, openvino_runner *runner,
                                thal_batch *batch, const thal_run *tensors)
{
    set_borrowed(instance, runner);
    thal_status status = openvino_infer(runner, batch, tensors);
    set_borrowed(instance, NULL);
    return status;
}

static thal_status run_in_sequence(openvino_instance *instance, thal_batch *batch,
                                   const thal_run *tensors)
{
    const openvino_network *self = instance->network;
    thal_sequence_state *state = tensors->sequence_state;
    if (!state->context) {
        openvino_runner *runner = NULL;
        thal_status status = openvino_create_runner(self, &runner);
        if (!runner)
            return status;
        *state = (thal_sequence_state){runner, openvino_destroy_runner};
    }
    openvino_runner *runner = state->context;
    if (runner->has_failed)
        return self->host->fail(THAL_INVALID_ARG,
                                "an earlier request of this sequence failed inside OpenVINO, and "
                                "may have changed a part of its state; start the sequence again");
    return run_borrowed(instance, runner, batch, tensors);
}

thal_status openvino_run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    openvino_instance *instance = instance_state;
    const openvino_network *self = instance->network;
    if (!self->is_stateful)
        return openvino_infer(instance->own, batch, tensors);
    if (tensors->sequence_state)
        return run_in_sequence(instance, batch, tensors);
    openvino_runner *runner = NULL;
    thal_status status = openvino_create_runner(self, &runner);
    if (!runner)
        return status;
    status = run_borrowed(instance, runner, batch, tensors);
    openvino_destroy_runner(runner);
    return status;
}

/* The CPU device stops between operations, but not inside a loop. */
void openvino_interrupt(void *instance_state)
{
    openvino_instance *instance = instance_state;
    pthread_mutex_lock(&instance->lock);
    const openvino_runner *runner = instance->borrowed ? instance->borrowed : instance->own;
    instance->network->api.ov_infer_request_cancel(runner->request);
    pthread_mutex_unlock(&instance->lock);
}

/* An infer request keeps its largest outputs, and the compiled model its largest intermediates.
 * `release_memory` throws if the model is in use, and a sequence's runner is freed at any time, so
 * a stateful model is left alone. */
void openvino_trim(void *instance_state)
{
    openvino_instance *instance = instance_state;
    const openvino_network *self = instance->network;
    if (self->is_stateful || !self->is_on_cpu)
        return;
    openvino_runner *fresh = NULL;
    self->host->status_free(openvino_create_runner(self, &fresh));
    if (fresh) {
        openvino_destroy_runner(instance->own);
        instance->own = fresh;
    }
    /* The C handle holds one shared_ptr, whose first word is the C++ object. */
    if (self->release_memory)
        self->release_memory(*(void **)self->compiled);
}
