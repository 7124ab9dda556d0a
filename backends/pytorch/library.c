/* libtorch has no stable ABI, and opening the wrong one could not be undone. So it is known by the
 * size of its file, which tells builds apart without running any of their code. */
#include "script.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static thal_status open_libtorch(const thal_host *host, thal_model *model)
{
    const char *path = host->backend_setting(model, "library");
    if (!path)
        path = THAL_LIBTORCH_PATH;
    struct stat info;
    if (stat(path, &info) != 0)
        return host->fail(THAL_UNAVAILABLE, "there is no %s; `make pytorch` installs it", path);
    if (info.st_size != THAL_LIBTORCH_SIZE)
        return host->fail(THAL_UNAVAILABLE,
                          "%s is not the libtorch that the plug-in was built for; `make pytorch` "
                          "builds a pair that match",
                          path);
    if (!dlopen(path, RTLD_LAZY | RTLD_LOCAL))
        return host->fail(THAL_UNAVAILABLE, "cannot open libtorch: %s", dlerror());
    return THAL_OK;
}

thal_status torch_open_bridge(const thal_host *host, thal_model *model,
                              const torch_bridge **out_bridge)
{
    TORCH_TRY(open_libtorch(host, model));
    static const char anchor = 0;
    Dl_info plugin;
    const char *slash = dladdr(&anchor, &plugin) ? strrchr(plugin.dli_fname, '/') : NULL;
    if (!slash)
        return host->fail(THAL_INTERNAL, "cannot tell where the PyTorch backend is installed");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libthalassa_pytorch_bridge.so",
             (int)(slash - plugin.dli_fname), plugin.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const torch_bridge *(*entry)(void) = NULL;
    if (library)
        *(void **)&entry = dlsym(library, "torch_bridge_entry");
    if (!entry)
        return host->fail(THAL_UNAVAILABLE, "cannot open the bridge to libtorch: %s", dlerror());
    *out_bridge = entry();
    thal_division_guard((*out_bridge)->landmark);
    return THAL_OK;
}
