/* Opens TensorFlow, once a process, and turns its errors into ours. */
#include "model.h"

#include "os/symbols.h"

#include <dlfcn.h>

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): TensorFlow's state is global.
static struct {
    pthread_mutex_t lock;
    bool is_open;
    tf_api api;
    void (*buffer_release)(thal_buffer *buffer);
    int intra_threads;
    int inter_threads;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

const tf_api *tf_shared_api(void)
{
    return &shared.api;
}

void tf_release_buffer(thal_buffer *buffer)
{
    shared.buffer_release(buffer);
}

thal_status tf_fail_memory(const tf_model *self)
{
    return self->host->fail(THAL_UNAVAILABLE, "the server is out of memory");
}

thal_status tf_check(const tf_model *self, TF_Status *status, const char *purpose)
{
    TF_Code code = self->api->GetCode(status);
    thal_code ours = code == TF_INVALID_ARGUMENT || code == TF_OUT_OF_RANGE ? THAL_INVALID_ARG
                     : code == TF_RESOURCE_EXHAUSTED                        ? THAL_UNAVAILABLE
                                                                            : THAL_INTERNAL;
    thal_status result = THAL_OK;
    if (code != TF_OK && purpose)
        result = self->host->fail(ours, "TensorFlow %s cannot %s: %s", self->api->Version(),
                                  purpose, self->api->Message(status));
    else if (code != TF_OK)
        result = self->host->fail(ours, "TensorFlow: %s", self->api->Message(status));
    self->api->DeleteStatus(status);
    return result;
}

static thal_status find_functions(const tf_model *self)
{
#define ENTRY(result, name, ...) THAL_SYMBOL("TF_" #name, shared.api.name)
    const thal_symbol symbols[] = {TF_FUNCTIONS(ENTRY)};
#undef ENTRY
    void *library;
    THAL_TRY(self->host->open_runtime(self->model, "libtensorflow.so.2", &library));
    const char *missing = THAL_SYMBOLS_BIND(library, symbols);
    if (missing)
        return self->host->fail(THAL_UNAVAILABLE,
                                "the library that was opened has no %s, so it is not "
                                "TensorFlow or is too old; run `pip install -U tensorflow`, "
                                "or check --backend-config=tensorflow,library",
                                missing);
    shared.buffer_release = self->host->buffer_release;
    shared.is_open = true;
    return THAL_OK;
}

thal_status tf_open_library(tf_model *self)
{
    pthread_mutex_lock(&shared.lock);
    thal_status status = shared.is_open ? THAL_OK : find_functions(self);
    pthread_mutex_unlock(&shared.lock);
    self->api = status ? NULL : &shared.api;
    return status;
}

static void settle(const tf_model *self, const char *key, int *pool_size, int *asked)
{
    const thal_model_info *info = self->host->model_info(self->model);
    if (!*pool_size)
        *pool_size = *asked ? *asked : (int)info->cpu_count;
    if (*asked && *asked != *pool_size)
        self->host->log(THAL_LOG_WARNING,
                        "model '%s' sets %s to %d, but TensorFlow has one such pool for all "
                        "models, and an earlier one made it %d; give them all the same value",
                        info->name, key, *asked, *pool_size);
    *asked = *pool_size;
}

/* TensorFlow sizes its pools for the first session, and by default counts the machine's cores
 * whatever the cgroup allows. */
void tf_settle_threads(tf_model *self)
{
    tf_options *options = &self->options;
    pthread_mutex_lock(&shared.lock);
    settle(self, "TF_NUM_INTRA_THREADS", &shared.intra_threads, &options->intra_threads);
    if (!options->own_threads)
        settle(self, "TF_NUM_INTER_THREADS", &shared.inter_threads, &options->inter_threads);
    else if (!options->inter_threads)
        options->inter_threads = (int)self->host->model_info(self->model)->cpu_count;
    pthread_mutex_unlock(&shared.lock);
}
