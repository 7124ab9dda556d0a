/* ONNX Runtime's arena grows to the largest run that it has seen, and stays so. It can shrink only
 * at the end of a run, and doing that after each one would make the next fault its pages in again.
 * So an idle session gets a run that is interrupted before its first node. */
#include "session.h"

/* On a GPU, even that run could replay a captured CUDA graph. */
static bool can_shrink(const onnx_session *self)
{
    return self->has_arena && self->place->kind != THAL_KIND_GPU && self->signature.output_count;
}

/* An arena never frees its first region, so a request must not be the one to size that. */
thal_status onnx_prepare_arena(const onnx_session *self)
{
    if (!can_shrink(self))
        return THAL_OK;
    OrtAllocator *arena;
    THAL_TRY(ONNX_CALL(self, CreateAllocator, self->session, self->host_memory, &arena));
    void *block;
    thal_status status = ONNX_CALL(self, AllocatorAlloc, arena, 1, &block);
    if (!status)
        status = ONNX_CALL(self, AllocatorFree, arena, block);
    self->api->ReleaseAllocator(arena);
    return status;
}

static thal_status run_nothing(const onnx_session *self, OrtRunOptions *options)
{
    THAL_TRY(ONNX_CALL(self, AddRunConfigEntry, options, ONNX_SHRINK_KEY, "cpu:0"));
    THAL_TRY(ONNX_CALL(self, RunOptionsSetRunLogSeverityLevel, options, ORT_LOGGING_LEVEL_FATAL));
    THAL_TRY(ONNX_CALL(self, RunOptionsSetTerminate, options));
    OrtValue *output = NULL;
    self->api->ReleaseStatus(self->api->Run(self->session, options, NULL, NULL, 0,
                                            &self->signature.outputs[0].name, 1, &output));
    self->api->ReleaseValue(output);
    return THAL_OK;
}

thal_status onnx_shrink_arena(const onnx_session *self)
{
    if (!can_shrink(self))
        return THAL_OK;
    OrtRunOptions *options;
    THAL_TRY(ONNX_CALL(self, CreateRunOptions, &options));
    thal_status status = run_nothing(self, options);
    self->api->ReleaseRunOptions(options);
    return status;
}
