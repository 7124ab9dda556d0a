/* ONNX Runtime as its GPU build appears: the real one, which MOCK_REAL_RUNTIME names, with CUDA and
 * TensorRT providers that only print what they are asked. Sessions still run on the CPU. Like the
 * real providers, they need libcudnn.so.9 and libnvinfer.so.10. */
#include <onnxruntime_c_api.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    MOST_SESSIONS = 64,
    TEXT_SIZE = 1024,
};

static const OrtApiBase *real_base;
static const OrtApi *real;
static OrtApi api;
static _Thread_local char providers[2 * TEXT_SIZE]; /* Of the options that this thread fills. */
static struct {
    _Atomic(const OrtSession *) session;
    char providers[sizeof providers];
} sessions[MOST_SESSIONS];
static atomic_size_t session_count;

static OrtStatus *list_providers(char ***out_names, int *out_count)
{
    static char *names[] = {"TensorrtExecutionProvider", "CUDAExecutionProvider"};
    *out_names = names;
    *out_count = 2;
    return NULL;
}

static OrtStatus *release_providers(char **names, int count)
{
    (void)names, (void)count;
    return NULL;
}

static OrtStatus *create_options(OrtSessionOptions **out_options)
{
    providers[0] = '\0';
    return real->CreateSessionOptions(out_options);
}

static OrtStatus *update(char *text, const char *library, const char *const *keys,
                         const char *const *values, size_t count)
{
    if (!dlopen(library, RTLD_LAZY))
        return real->CreateStatus(ORT_FAIL, dlerror());
    for (size_t i = 0; i < count; i++)
        snprintf(text + strlen(text), TEXT_SIZE - strlen(text), " %s=%s", keys[i], values[i]);
    return NULL;
}

static OrtStatus *append(const char *name, const char *text)
{
    size_t size = strlen(providers);
    snprintf(providers + size, sizeof providers - size, "[%s%s]", name, text);
    return NULL;
}

/* A provider's options are their text. */
#define PROVIDER(NAME, library)                                                                    \
    static OrtStatus *create_##NAME(Ort##NAME##ProviderOptionsV2 **out_options)                    \
    {                                                                                              \
        *out_options = calloc(1, TEXT_SIZE);                                                       \
        return NULL;                                                                               \
    }                                                                                              \
    static OrtStatus *update_##NAME(Ort##NAME##ProviderOptionsV2 *options,                         \
                                    const char *const *keys, const char *const *values,            \
                                    size_t count)                                                  \
    {                                                                                              \
        return update((char *)options, library, keys, values, count);                              \
    }                                                                                              \
    static OrtStatus *append_##NAME(OrtSessionOptions *session,                                    \
                                    const Ort##NAME##ProviderOptionsV2 *options)                   \
    {                                                                                              \
        (void)session;                                                                             \
        return append(#NAME, (const char *)options);                                               \
    }                                                                                              \
    static void release_##NAME(Ort##NAME##ProviderOptionsV2 *options)                              \
    {                                                                                              \
        free(options);                                                                             \
    }
PROVIDER(CUDA, "libcudnn.so.9")
PROVIDER(TensorRT, "libnvinfer.so.10")

static OrtStatus *create_session(const OrtEnv *environment, const char *path,
                                 const OrtSessionOptions *options, OrtSession **out_session)
{
    fprintf(stderr, "mock session %s %s\n", path, providers);
    OrtStatus *status = real->CreateSession(environment, path, options, out_session);
    size_t index = session_count++ % MOST_SESSIONS;
    memcpy(sessions[index].providers, providers, sizeof providers);
    sessions[index].session = *out_session;
    return status;
}

static OrtStatus *run(OrtSession *session, const OrtRunOptions *options,
                      const char *const *input_names, const OrtValue *const *inputs,
                      size_t input_count, const char *const *output_names, size_t output_count,
                      OrtValue **outputs)
{
    for (size_t i = 0; i < MOST_SESSIONS; i++) {
        if (sessions[i].session == session)
            fprintf(stderr, "mock run %s\n", sessions[i].providers);
    }
    return real->Run(session, options, input_names, inputs, input_count, output_names, output_count,
                     outputs);
}

static void open_real(void)
{
    const OrtApiBase *(*get_base)(void);
    *(void **)&get_base = dlsym(dlopen(getenv("MOCK_REAL_RUNTIME"), RTLD_LAZY), "OrtGetApiBase");
    real_base = get_base();
    real = real_base->GetApi(ORT_API_VERSION);
    api = *real;
    api.GetAvailableProviders = list_providers;
    api.ReleaseAvailableProviders = release_providers;
    api.CreateSessionOptions = create_options;
    api.CreateCUDAProviderOptions = create_CUDA;
    api.UpdateCUDAProviderOptions = update_CUDA;
    api.SessionOptionsAppendExecutionProvider_CUDA_V2 = append_CUDA;
    api.ReleaseCUDAProviderOptions = release_CUDA;
    api.CreateTensorRTProviderOptions = create_TensorRT;
    api.UpdateTensorRTProviderOptions = update_TensorRT;
    api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = append_TensorRT;
    api.ReleaseTensorRTProviderOptions = release_TensorRT;
    api.CreateSession = create_session;
    api.Run = run;
}

static const OrtApi *get_api(uint32_t version)
{
    (void)version;
    return &api;
}

static const char *get_version(void)
{
    return real_base->GetVersionString();
}

const OrtApiBase *OrtGetApiBase(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const OrtApiBase base = {get_api, get_version};
    pthread_once(&once, open_real);
    return &base;
}
