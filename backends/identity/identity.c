/* Answers INPUTn as OUTPUTn. It is the sample for backend authors, and builds on its own:
 *
 *     cc -shared -fPIC -I include identity.c -o backends/identity/libthalassa_identity.so
 *
 * The config parameter execute_delay_ms makes each batch take that long. */
#include <thalassa/backend.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct identity {
    const thal_host *host;
    struct timespec delay;
} identity;

/* What `load` returns as the model's state is handed to every later call. */
static thal_status load(const thal_host *host, thal_model *model, void **out_model_state)
{
    long delay_ms = 0;
    const char *text = host->model_parameter(model, "execute_delay_ms");
    if (text) {
        char *end;
        errno = 0;
        delay_ms = strtol(text, &end, 10);
        if (end == text || *end || errno || delay_ms < 0)
            return host->fail(THAL_INVALID_ARG,
                              "parameter execute_delay_ms is '%s'; give whole milliseconds", text);
    }
    identity *self = malloc(sizeof *self);
    if (!self)
        return host->fail(THAL_UNAVAILABLE, "out of memory");
    *self = (identity){host, {delay_ms / 1000, delay_ms % 1000 * 1000000}};
    *out_model_state = self;
    return THAL_OK;
}

static void unload(void *model_state)
{
    free(model_state);
}

/* What follows the letters of a name: "0" for both "INPUT0" and "OUTPUT0". */
static const char *suffix(const char *name, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 ? name + length : name;
}

/* Runs on a thread of the server's and may block. Instances call it concurrently. */
static thal_status run(void *instance_state, thal_batch *batch, const thal_run *tensors)
{
    const identity *self = instance_state;
    if (self->delay.tv_sec || self->delay.tv_nsec)
        nanosleep(&self->delay, NULL);

    /* Inputs mostly have their outputs' order, so each search starts at the last match. */
    size_t j = 0;
    for (size_t i = 0; i < tensors->output_count; i++) {
        const char *name = tensors->output_names[i];
        for (size_t left = tensors->input_count; left; left--, j = (j + 1) % tensors->input_count) {
            if (strcmp(suffix(tensors->inputs[j].name, "INPUT"), suffix(name, "OUTPUT")) != 0)
                continue;
            /* The output shares the input's buffer. For new data, fill one from `buffer_create`,
             * give it in the same way, and then release it. */
            thal_tensor output = tensors->inputs[j];
            output.name = name;
            thal_status status = self->host->batch_output(batch, &output);
            if (status)
                return status;
            break;
        }
    }
    return THAL_OK;
}

const thal_backend *thal_backend_entry(void)
{
    static const thal_backend backend = {
        .version = THAL_BACKEND_VERSION,
        .size = sizeof backend,
        .flags = THAL_BACKEND_REPEATABLE,
        .load = load,
        .unload = unload,
        .run = run,
    };
    return &backend;
}
