/* The least that a program can do to get one answer from an ONNX model: the yardstick for the
 * server's start-up time and memory.
 *
 * Usage: bare_onnx MODEL VALUE...
 *
 * Feeds the values to INPUT0 as one FP32 row, prints the first element of OUTPUT0, then waits for
 * a signal so that its memory can be read. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_VALUES = 64
};

static void check(const OrtApi *ort, OrtStatus *status)
{
    if (status) {
        fprintf(stderr, "bare_onnx: %s\n", ort->GetErrorMessage(status));
        exit(EXIT_FAILURE);
    }
}

static OrtSession *load(const OrtApi *ort, const char *path)
{
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort, ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "bare_onnx", &env));
    check(ort, ort->CreateSessionOptions(&options));
    /* The default pool ignores the affinity mask, and would make the yardstick easier to beat. */
    check(ort, ort->SetIntraOpNumThreads(options, 1));
    check(ort, ort->CreateSession(env, path, options, &session));
    return session;
}

static float run(const OrtApi *ort, OrtSession *session, float *values, int count)
{
    const char *input_name = "INPUT0", *output_name = "OUTPUT0";
    const int64_t shape[] = {1, count};
    OrtMemoryInfo *memory;
    OrtValue *input, *output = NULL;
    void *answer;
    check(ort, ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    check(ort, ort->CreateTensorWithDataAsOrtValue(memory, values, count * sizeof *values, shape, 2,
                                                   ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    const OrtValue *inputs[] = {input};
    check(ort, ort->Run(session, NULL, &input_name, inputs, 1, &output_name, 1, &output));
    check(ort, ort->GetTensorMutableData(output, &answer));
    return *(float *)answer;
}

int main(int argc, char **argv)
{
    int count = argc - 2;
    if (count < 1 || count > MAX_VALUES) {
        fprintf(stderr, "usage: bare_onnx MODEL VALUE... (at most %d values)\n", MAX_VALUES);
        return EXIT_FAILURE;
    }
    float values[MAX_VALUES];
    for (int i = 0; i < count; i++)
        values[i] = strtof(argv[i + 2], NULL);

    const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    printf("answer %.9g\n", run(ort, load(ort, argv[1]), values, count));
    fflush(stdout);
    pause();
    return EXIT_SUCCESS;
}
