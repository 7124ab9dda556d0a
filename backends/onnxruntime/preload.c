/* pip puts NVIDIA's libraries in packages of their own, where the dynamic loader does not look.
 * Opened first by path, they are there when a provider asks for them by name. */
#include "session.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `pattern` starts in site-packages, if the runtime is the one in its onnxruntime/capi. */
static void preload(const onnx_session *self, const char *pattern)
{
    Dl_info library;
    char runtime[PATH_MAX];
    if (!dladdr(self->api, &library) || !realpath(library.dli_fname, runtime))
        return;
    char *package = strstr(runtime, "/onnxruntime/capi/");
    if (!package)
        return;
    snprintf(package, sizeof runtime - (size_t)(package - runtime), "/%s", pattern);
    glob_t found = {0};
    glob(runtime, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (!dlopen(found.gl_pathv[i], RTLD_LAZY | RTLD_LOCAL))
            self->host->log(THAL_LOG_VERBOSE, "cannot preload %s", dlerror());
    }
    globfree(&found);
}

/* A glob's braces keep their order, so each library is opened after those that it needs. */
void onnx_preload_cuda(const onnx_session *self)
{
    preload(self,
            "nvidia/*/lib/lib{cudart,nvJitLink,nvrtc,cublasLt,cublas,curand,cufft,cudnn}.so.*");
}

void onnx_preload_tensorrt(const onnx_session *self)
{
    preload(self, "tensorrt_libs/lib{nvinfer,nvinfer_plugin,nvonnxparser}.so.*");
}
