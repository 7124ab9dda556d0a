/* The ONNX Runtime backend. */
#include "file.h"

#include <assert.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static void close_session(onnx_session *self)
{
    onnx_free_signature(self);
    if (self->api) {
        onnx_close_event_loop(self);
        self->api->ReleaseSession(self->session);
        self->api->ReleaseMemoryInfo(self->host_memory);
    }
    thal_text_deinit(&self->batching_obstacle);
    pthread_mutex_destroy(&self->loop.lock);
    free(self);
}

static void unload(void *model_state)
{
    for (onnx_session *session = model_state, *next; session; session = next) {
        next = session->next;
        close_session(session);
    }
}

static thal_status fail_division(const onnx_session *self, const char *fix)
{
    return self->host->fail(
        THAL_INVALID_ARG, "model '%s' divided an integer by zero, or the lowest integer by -1; %s",
        self->host->model_info(self->model)->name, fix);
}

typedef struct creation {
    onnx_session *session;
    const onnx_file *file;
    const OrtSessionOptions *options;
    OrtStatus *status;
} creation;

static void attempt_creation(void *context)
{
    creation *job = context;
    onnx_session *self = job->session;
    const thal_text *model = &job->file->rewritten;
    self->api->ReleaseStatus(job->status);
    self->api->ReleaseSession(self->session);
    self->session = NULL;
    job->status = model->size
                      ? self->api->CreateSessionFromArray(self->environment, model->data,
                                                          model->size, job->options, &self->session)
                      : self->api->CreateSession(self->environment, job->file->path, job->options,
                                                 &self->session);
}

/* Runs under the division guard, because constant folding can divide too. */
static thal_status create_session(onnx_session *self, const onnx_file *file,
                                  OrtSessionOptions *options)
{
    char folder[PATH_MAX];
    memcpy(folder, file->path, sizeof folder);
    if (file->rewritten.size)
        THAL_TRY(ONNX_CALL(self, AddSessionConfigEntry, options,
                           "session.model_external_initializers_file_folder_path",
                           dirname(folder)));
    creation job = {self, file, options, NULL};
    if (thal_division_run(attempt_creation, &job))
        return onnx_check(self, job.status);
    self->api->ReleaseStatus(job.status);
    return fail_division(self, "correct its constants, and export it again");
}

static thal_status open_file(onnx_session *self, onnx_file *file)
{
    THAL_TRY(onnx_read_file(self, file));
    THAL_TRY(onnx_open_library(self));
    THAL_TRY(ONNX_CALL(self, GetAllocatorWithDefaultOptions, &self->allocator));
    THAL_TRY(ONNX_CALL(self, CreateCpuMemoryInfo, OrtArenaAllocator, OrtMemTypeDefault,
                       &self->host_memory));
    OrtSessionOptions *options;
    THAL_TRY(ONNX_CALL(self, CreateSessionOptions, &options));
    thal_status status = onnx_configure(self, options);
    if (!status)
        status = create_session(self, file, options);
    self->api->ReleaseSessionOptions(options);
    THAL_TRY(status);
    THAL_TRY(onnx_read_signature(self));
    THAL_TRY(onnx_plan_event_loop(self, file));
    return onnx_prepare_arena(self);
}

static thal_status open_session(onnx_session *self)
{
    onnx_file file;
    thal_status status = open_file(self, &file);
    thal_text_deinit(&file.rewritten);
    thal_text_deinit(&file.original);
    return status;
}

/* The link to the session on that instance's device, or to NULL at the end of the list. */
static onnx_session **find_session(onnx_session **link, const thal_instance_info *place)
{
    for (; *link; link = &(*link)->next) {
        const thal_instance_info *other = (*link)->place;
        if ((other->kind == THAL_KIND_GPU) == (place->kind == THAL_KIND_GPU) &&
            other->device == place->device)
            break;
    }
    return link;
}

static thal_status open_sessions(const thal_host *host, thal_model *model, onnx_session **sessions)
{
    const thal_instance_info *place;
    for (size_t i = 0; (place = host->model_instance(model, i)); i++) {
        onnx_session **link = find_session(sessions, place);
        if (*link)
            continue;
        *link = malloc(sizeof **link);
        if (!*link)
            return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
        **link = (onnx_session){
            .host = host, .model = model, .place = place, .loop.lock = PTHREAD_MUTEX_INITIALIZER};
        THAL_TRY(open_session(*link));
    }
    return THAL_OK;
}

static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    onnx_session *sessions = NULL;
    thal_status status = open_sessions(host, model, &sessions);
    if (status)
        unload(sessions);
    else
        *out_model_state = sessions;
    return status;
}

static thal_status check_gpu(const thal_host *host, thal_model *model)
{
    onnx_session trial = {.host = host, .model = model};
    trial.place = onnx_first_gpu(&trial);
    THAL_TRY(onnx_open_library(&trial));
    return onnx_check_cuda(&trial);
}

static void destroy_instance(void *instance_state)
{
    onnx_instance *self = instance_state;
    self->session->api->ReleaseRunOptions(self->run_options);
    free(self);
}

static thal_status create_instance(void *model_state, thal_instance *instance,
                                   const thal_instance_info *info, void **out_instance_state)
{
    (void)instance;
    onnx_session *sessions = model_state;
    onnx_session *session = *find_session(&sessions, info);
    assert(session);
    onnx_instance *self = calloc(1, sizeof *self);
    if (!self)
        return onnx_fail_memory(session);
    self->session = session;
    thal_status status = ONNX_CALL(session, CreateRunOptions, &self->run_options);
    if (!status && session->shrunk_arenas)
        status = ONNX_CALL(session, AddRunConfigEntry, self->run_options, ONNX_SHRINK_KEY,
                           session->shrunk_arenas);
    if (status)
        destroy_instance(self);
    else
        *out_instance_state = self;
    return status;
}

/* ONNX Runtime looks at the flag between nodes, those of a loop's body included. */
static void interrupt(void *instance_state)
{
    const onnx_instance *self = instance_state;
    const OrtApi *api = self->session->api;
    api->ReleaseStatus(api->RunOptionsSetTerminate(self->run_options));
}

static void trim(void *instance_state)
{
    const onnx_session *session = ((onnx_instance *)instance_state)->session;
    session->host->status_free(onnx_shrink_arena(session));
}

static const thal_signature *describe(void *model_state)
{
    return &((onnx_session *)model_state)->signature;
}

static const char *batching_obstacle(void *model_state)
{
    return ((onnx_session *)model_state)->batching_obstacle.data;
}

/* ONNX's own operators keep nothing from one run to the next. Others may. */
static bool is_repeatable(void *model_state)
{
    return !((onnx_session *)model_state)->has_custom_operators;
}

static bool allow_event_loop(void *instance_state)
{
    return onnx_open_event_loop(((onnx_instance *)instance_state)->session);
}

typedef struct running {
    const onnx_session *session;
    const OrtRunOptions *options;
    const thal_run *tensors;
    const char **input_names;
    OrtValue **values; /* The inputs, then the outputs. */
    OrtStatus *status;
} running;

static void attempt_run(void *context)
{
    running *job = context;
    const onnx_session *self = job->session;
    const thal_run *tensors = job->tensors;
    OrtValue **outputs = job->values + tensors->input_count;
    self->api->ReleaseStatus(job->status);
    for (size_t i = 0; i < tensors->output_count; i++) {
        self->api->ReleaseValue(outputs[i]);
        outputs[i] = NULL;
    }
    OrtSession *session = tensors->is_on_event_loop ? self->loop.session : self->session;
    job->status = self->api->Run(session, job->options, job->input_names,
                                 (const OrtValue *const *)job->values, tensors->input_count,
                                 tensors->output_names, tensors->output_count, outputs);
}

/* Newer releases check the divisor themselves, but call it a general failure. */
static bool reports_zero_divisor(const onnx_session *self, const OrtStatus *status)
{
    const char *message = self->api->GetErrorMessage(status);
    return strstr(message, "Integer division by zero") || strstr(message, "Integer modulo by zero");
}

static thal_status run_session(running *job)
{
    const onnx_session *self = job->session;
    bool is_alone = job->tensors->is_on_event_loop;
    if ((is_alone ? thal_division_run_alone : thal_division_run)(attempt_run, job) &&
        !(job->status && reports_zero_divisor(self, job->status)))
        return onnx_check(self, job->status);
    self->api->ReleaseStatus(job->status);
    return fail_division(self, "check the inputs for such values");
}

static thal_status run_values(const onnx_instance *instance, thal_batch *batch,
                              const thal_run *tensors, const char **input_names, OrtValue **values)
{
    const onnx_session *self = instance->session;
    THAL_TRY(ONNX_CALL(self, RunOptionsUnsetTerminate, instance->run_options));
    OrtValue **outputs = values + tensors->input_count;
    for (size_t i = 0; i < tensors->input_count; i++)
        input_names[i] = tensors->inputs[i].name;
    THAL_TRY(onnx_make_inputs(self, tensors, values));
    THAL_TRY(
        run_session(&(running){self, instance->run_options, tensors, input_names, values, NULL}));
    for (size_t i = 0; i < tensors->output_count; i++) {
        OrtValue *output = outputs[i];
        outputs[i] = NULL;
        THAL_TRY(onnx_give_output(self, batch, tensors, tensors->output_names[i], output));
    }
    return THAL_OK;
}

static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    const onnx_instance *instance = instance_state;
    const onnx_session *self = instance->session;
    size_t count = tensors->input_count + tensors->output_count;
    const char **input_names = calloc(tensors->input_count + 1, sizeof(char *));
    OrtValue **values = calloc(count + 1, sizeof(OrtValue *));
    thal_status status = input_names && values
                             ? run_values(instance, batch, tensors, input_names, values)
                             : onnx_fail_memory(self);
    for (size_t i = 0; i < count && values; i++)
        self->api->ReleaseValue(values[i]);
    free(values);
    free(input_names);
    return status;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .load = load,
        .unload = unload,
        .describe = describe,
        .create_instance = create_instance,
        .destroy_instance = destroy_instance,
        .run = run,
        .check_gpu = check_gpu,
        .is_repeatable = is_repeatable,
        .batching_obstacle = batching_obstacle,
        .interrupt = interrupt,
        .trim = trim,
        .allow_event_loop = allow_event_loop,
    };
    return &backend;
}
