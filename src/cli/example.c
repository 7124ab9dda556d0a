#include "cli/example.h"

#include "base/log.h"
#include "model/discovery/library.h"
#include "model/discovery/python_search.h"
#include "os/file.h"

#include <stdio.h>

#define EXAMPLES "share/thalassa/examples/"

static bool prefers_numpy(thal_arena *arena, const thal_runtime *runtime)
{
    thal_library library;
    thal_status status = thal_library_open(runtime, "onnxruntime", "libonnxruntime.so.1", &library);
    thal_python_packages *packages = THAL_ARENA_NEW(arena, thal_python_packages, 1);
    bool chosen = status && thal_status_code(status) == THAL_NOT_FOUND && packages;
    if (chosen) {
        char numpy[PATH_MAX];
        thal_library_find_packages(runtime, packages);
        chosen = thal_python_find_file(packages, "numpy/__init__.py", numpy);
    }
    if (chosen)
        thal_log(THAL_LOG_INFO, "The example runs as a Python model. %s",
                 thal_status_message(status));
    thal_status_free(status);
    return chosen;
}

thal_status thal_example_find(thal_arena *arena, const thal_backend_setting *settings,
                              size_t setting_count, const char **out_path)
{
    const thal_runtime runtime = {.settings = settings, .setting_count = setting_count};
    *out_path = thal_path_in_prefix(arena, prefers_numpy(arena, &runtime) ? EXAMPLES "numpy_models"
                                                                          : EXAMPLES "models");
    if (*out_path && thal_path_is_directory(*out_path))
        return THAL_OK;
    return thal_fail(THAL_NOT_FOUND,
                     "the example is not at '%s'; install Thalassa again, and link to its binary "
                     "instead of copying it",
                     *out_path ? *out_path : EXAMPLES);
}

thal_status thal_example_invite(thal_arena *arena, const thal_ports *ports)
{
    const thal_port *http = &ports->each[THAL_PORT_HTTP];
    const char *path = thal_path_in_prefix(arena, EXAMPLES "iris-request.json");
    if (!http->listener || !path)
        return THAL_OK;
    char *request;
    size_t size;
    THAL_TRY(thal_file_read(arena, path, 1 << 12, &request, &size));
    thal_text line = {0};
    thal_port_add_local_url(http, &line);
    thal_text_add(&line, "/v2/models/iris/infer -d '");
    while (request)
        thal_text_add(&line, strsep(&request, "\n"));
    printf("\nClassify a flower from another terminal (Ctrl-C here stops the server):\n\n"
           "  curl %s'\n\n",
           thal_text_string(&line));
    fflush(stdout);
    thal_text_deinit(&line);
    return THAL_OK;
}
