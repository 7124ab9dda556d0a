/* Creates, prepares, shares and runs sessions. */
#include "model.h"

#include "base/clock.h"
#include "common/settings.h"

#include <stdlib.h>
#include <string.h>

enum {
    RUN_OPTIONS_TIMEOUT_MS = 2, /* A field number in TensorFlow's config.proto. */
};

/* The arguments of one run: the inputs, then the outputs. */
typedef struct tf_call {
    TF_Output *ports;
    TF_Tensor **tensors;
    const char **output_names;
    size_t input_count;
    size_t output_count;
    thal_text options; /* A RunOptions message, or empty. */
} tf_call;

/* It has room for `outputs`, but starts with none. */
static thal_status call_init(const tf_model *self, tf_call *call, size_t inputs, size_t outputs)
{
    *call = (tf_call){.ports = calloc(inputs + outputs + 1, sizeof(TF_Output)),
                      .tensors = calloc(inputs + outputs + 1, sizeof(TF_Tensor *)),
                      .output_names = calloc(outputs + 1, sizeof(char *)),
                      .input_count = inputs};
    return call->ports && call->tensors && call->output_names ? THAL_OK : tf_fail_memory(self);
}

static void call_deinit(const tf_model *self, tf_call *call)
{
    for (size_t i = 0; call->tensors && i < call->input_count + call->output_count; i++)
        self->api->DeleteTensor(call->tensors[i]);
    free(call->tensors);
    free(call->ports);
    free(call->output_names);
    thal_text_deinit(&call->options);
}

static thal_status call_run(const tf_session *session, tf_call *call, const TF_Operation *target,
                            const char *purpose)
{
    const tf_api *api = session->model->api;
    TF_Status *status = api->NewStatus();
    TF_Buffer options = {.data = call->options.data, .length = call->options.size};
    api->SessionRun(session->session, options.length ? &options : NULL, call->ports, call->tensors,
                    (int)call->input_count, call->ports + call->input_count,
                    call->tensors + call->input_count, (int)call->output_count, &target,
                    target != NULL, NULL, status);
    return tf_check(session->model, status, purpose);
}

static thal_status fail_missing(const tf_model *self, const char *name)
{
    return self->host->fail(THAL_INVALID_ARG, "the graph has no '%s'; check the config", name);
}

static thal_status find_port(const tf_session *session, const char *name, TF_Output *out_port)
{
    *out_port = tf_find_tensor(session->model, session->graph, name);
    return out_port->oper ? THAL_OK : fail_missing(session->model, name);
}

static thal_status take_steps(const tf_session *session, tf_call *call)
{
    const tf_model *self = session->model;
    THAL_TRY(call_init(self, call, self->feed_count, 0));
    for (size_t i = 0; i < self->feed_count; i++) {
        THAL_TRY(find_port(session, self->feeds[i].tensor, &call->ports[i]));
        THAL_TRY(tf_make_text(self, self->feeds[i].text, &call->tensors[i]));
    }
    for (const tf_step *step = self->steps; step; step = step->next) {
        const TF_Operation *target = tf_find_operation(self, session->graph, step->operation);
        THAL_TRY(target ? call_run(session, call, target, step->purpose)
                        : fail_missing(self, step->operation));
    }
    return THAL_OK;
}

/* A graph's device is fixed as it is imported, so each GPU needs a copy. */
static thal_status choose_graph(tf_session *session)
{
    const tf_model *self = session->model;
    if (session->device < 0) {
        session->graph = self->graph;
        return THAL_OK;
    }
    session->owns_graph = true;
    tf_source source;
    thal_status status = tf_read_source(self, &source);
    if (!status)
        status = tf_import(self, source.graph_def, session->device, &session->graph);
    free(source.memory);
    return status;
}

static thal_status open_session(tf_session *session)
{
    const tf_model *self = session->model;
    TF_SessionOptions *options;
    thal_status result = tf_session_options(self, session->device, &options);
    if (!result) {
        TF_Status *status = self->api->NewStatus();
        session->session = self->api->NewSession(session->graph, options, status);
        result = tf_check(self, status, "create a session");
    }
    self->api->DeleteSessionOptions(options);
    return result;
}

static thal_status prepare_session(tf_session *session)
{
    if (!session->graph)
        THAL_TRY(choose_graph(session));
    THAL_TRY(open_session(session));
    tf_call call;
    thal_status status = take_steps(session, &call);
    call_deinit(session->model, &call);
    return status;
}

static void close_session(tf_session *session)
{
    const tf_api *api = session->model->api;
    if (session->session) {
        TF_Status *status = api->NewStatus();
        api->CloseSession(session->session, status);
        api->DeleteSession(session->session, status);
        api->DeleteStatus(status);
    }
    if (session->owns_graph)
        api->DeleteGraph(session->graph);
}

thal_status tf_count_gpus(const tf_model *self, int *out_count)
{
    const tf_api *api = self->api;
    tf_session probe = {
        .model = self, .device = TF_AS_SAVED, .graph = api->NewGraph(), .owns_graph = true};
    *out_count = 0;
    thal_status result = open_session(&probe);
    if (!result) {
        TF_Status *status = api->NewStatus();
        TF_DeviceList *devices = api->SessionListDevices(probe.session, status);
        for (int i = 0; i < api->DeviceListCount(devices); i++)
            *out_count += strcmp(api->DeviceListType(devices, i, status), "GPU") == 0;
        api->DeleteDeviceList(devices);
        result = tf_check(self, status, "list its devices");
    }
    close_session(&probe);
    return result;
}

static void destroy_session(void *session)
{
    close_session(session);
    free(session);
}

/* `graph` is optional, and is borrowed. */
static thal_status create_session(const tf_model *self, int device, TF_Graph *graph,
                                  tf_session **out_session)
{
    tf_session *session = malloc(sizeof *session);
    if (!session)
        return tf_fail_memory(self);
    *session = (tf_session){.model = self, .device = device, .graph = graph};
    thal_status status = prepare_session(session);
    if (status)
        destroy_session(session);
    else
        *out_session = session;
    return status;
}

thal_status tf_sequence_session(const tf_session *instance, thal_sequence_state *state,
                                const tf_session **out_session)
{
    if (!state->context) {
        tf_session *session = NULL;
        THAL_TRY(create_session(instance->model, instance->device, instance->graph, &session));
        *state = (thal_sequence_state){session, destroy_session};
    }
    *out_session = state->context;
    return THAL_OK;
}

static thal_status join_locked(tf_model *self, int device, tf_session **out_session)
{
    int limit = self->options.share_count;
    tf_session *session = self->sessions;
    while (session && (session->device != device || (limit && session->user_count == limit)))
        session = session->next;
    if (!session) {
        thal_status status = create_session(self, device, NULL, &session);
        if (!session)
            return status;
        session->next = self->sessions;
        self->sessions = session;
    }
    session->user_count++;
    *out_session = session;
    return THAL_OK;
}

thal_status tf_join_session(tf_model *self, int device, tf_session **out_session)
{
    pthread_mutex_lock(&self->sessions_lock);
    thal_status status = join_locked(self, device, out_session);
    pthread_mutex_unlock(&self->sessions_lock);
    return status;
}

void tf_close_sessions(tf_model *self)
{
    while (self->sessions) {
        tf_session *session = self->sessions;
        self->sessions = session->next;
        destroy_session(session);
    }
}

/* A name that the signature lacks is the graph's own. TensorFlow refuses to fetch a tensor that is
 * fed, so such an output is the input itself. */
static thal_status fetch_or_echo(const tf_session *session, tf_call *call, thal_batch *batch,
                                 const thal_run *run, const char *name, size_t *cursor)
{
    const tf_model *self = session->model;
    const thal_signature *signature = &self->signature;
    size_t at = thal_spec_index(signature->outputs, signature->output_count, name, cursor);
    TF_Output port;
    THAL_TRY(
        find_port(session, at < signature->output_count ? self->output_tensors[at] : name, &port));
    for (size_t i = 0; i < call->input_count; i++) {
        if (tf_is_same_tensor(call->ports[i], port)) {
            thal_tensor output = run->inputs[i];
            output.name = name;
            return self->host->batch_output(batch, &output);
        }
    }
    call->ports[call->input_count + call->output_count] = port;
    call->output_names[call->output_count++] = name;
    return THAL_OK;
}

static thal_status run_batch(const tf_session *session, tf_call *call, thal_batch *batch,
                             const thal_run *run)
{
    const tf_model *self = session->model;
    const thal_signature *signature = &self->signature;
    THAL_TRY(call_init(self, call, run->input_count, run->output_count));
    for (size_t i = 0, cursor = 0; i < run->input_count; i++) {
        const thal_tensor *input = &run->inputs[i];
        size_t at =
            thal_spec_index(signature->inputs, signature->input_count, input->name, &cursor);
        bool known = at < signature->input_count;
        THAL_TRY(
            find_port(session, known ? self->input_tensors[at] : input->name, &call->ports[i]));
        THAL_TRY(tf_make_input(self, input, known && signature->inputs[at].rank == 0,
                               &call->tensors[i]));
    }
    for (size_t i = 0, cursor = 0; i < run->output_count; i++)
        THAL_TRY(fetch_or_echo(session, call, batch, run, run->output_names[i], &cursor));
    /* Only closing a session interrupts its runs, and with it go its variables. */
    if (run->time_limit_ns)
        thal_wire_add_integer(&call->options, RUN_OPTIONS_TIMEOUT_MS,
                              run->time_limit_ns / THAL_NS_PER_MS + 1);
    if (call->options.failed)
        return tf_fail_memory(self);
    if (call->output_count)
        THAL_TRY(call_run(session, call, NULL, NULL));
    for (size_t i = 0; i < call->output_count; i++) {
        TF_Tensor *output = call->tensors[run->input_count + i];
        call->tensors[run->input_count + i] = NULL;
        THAL_TRY(tf_give_output(self, batch, call->output_names[i], output));
    }
    return THAL_OK;
}

thal_status tf_run(const tf_session *session, thal_batch *batch, const thal_run *run)
{
    tf_call call;
    thal_status status = run_batch(session, &call, batch, run);
    call_deinit(session->model, &call);
    return status;
}
