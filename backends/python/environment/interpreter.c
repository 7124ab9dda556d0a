#include "interpreter.h"

#include "archive.h"
#include "base/io.h"
#include "interpreter_variables.h"
#include "model/discovery/python_search.h"

#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MODEL_DIRECTORY "$$TRITON_MODEL_DIRECTORY"

/* The choice for models that name no environment, which is the same for the whole process.
 * A failure is not kept, so that a load after `pip install` succeeds. */
static struct {
    pthread_mutex_t lock;
    bool settled;
    char setting[PATH_MAX]; /* --python, or empty. */
    thal_python_search search;
    /* NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables) */
} common = {.lock = PTHREAD_MUTEX_INITIALIZER};

static thal_status fail_memory(const thal_host *host)
{
    return host->fail(THAL_UNAVAILABLE, "out of memory while choosing a Python");
}

static void write_fix(FILE *text, const thal_python_search *search)
{
    for (size_t i = 0; i < search->count; i++) {
        if (search->tried[i].verdict == THAL_PYTHON_NO_NUMPY) {
            fprintf(text, "run: %s -m pip install numpy", search->tried[i].path);
            return;
        }
    }
    fprintf(text,
            "name Python 3.%d or later, or its environment's folder, with --python or "
            "EXECUTION_ENV_PATH, and run: python3 -m pip install numpy",
            THAL_PYTHON_OLDEST_MINOR);
}

static thal_status fail_search(const thal_host *host, const thal_python_search *search)
{
    char *message = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&message, &size);
    if (!text)
        return fail_memory(host);
    for (size_t i = 0; i < search->count; i++) {
        const thal_python_candidate *it = &search->tried[i];
        fprintf(text, "%s (%s) %s; ", it->path, it->origin, it->problem);
    }
    write_fix(text, search);
    thal_status status = fclose(text) == 0 && message
                             ? host->fail(THAL_UNAVAILABLE, "no usable Python: %s", message)
                             : fail_memory(host);
    free(message);
    return status;
}

/* Takes the last candidate of a search, if it fits. */
static thal_status choose(const thal_host *host, thal_model *model,
                          const thal_python_search *search, python_interpreter *interpreter)
{
    const thal_python_candidate *it = &search->tried[search->count - 1];
    if (it->verdict != THAL_PYTHON_FITS)
        return fail_search(host, search);
    host->log(THAL_LOG_INFO, "model '%s' runs on Python %d.%d at %s (%s)",
              host->model_info(model)->name, it->major, it->minor, it->path, it->origin);
    interpreter->path = strdup(it->path);
    return interpreter->path ? THAL_OK : fail_memory(host);
}

static void search_common(const thal_host *host, const char *setting)
{
    thal_python_search *search = &common.search;
    if (setting[0]) {
        thal_python_examine(setting, "from --python", environ, &search->tried[0]);
        search->count = 1;
    } else {
        thal_python_search_default(search);
    }
    snprintf(common.setting, sizeof common.setting, "%s", setting);
    common.settled = search->tried[search->count - 1].verdict == THAL_PYTHON_FITS;
    for (size_t i = 0; common.settled && i + 1 < search->count; i++) {
        const thal_python_candidate *it = &search->tried[i];
        host->log(THAL_LOG_INFO, "passing over %s (%s): it %s", it->path, it->origin, it->problem);
    }
}

static thal_status find_common(const thal_host *host, thal_model *model,
                               python_interpreter *interpreter)
{
    const char *setting = host->backend_setting(model, "interpreter");
    setting = setting ? setting : "";
    interpreter->environment = python_variables_create(NULL);
    if (!interpreter->environment)
        return fail_memory(host);
    pthread_mutex_lock(&common.lock);
    if (!common.settled || strcmp(common.setting, setting) != 0)
        search_common(host, setting);
    thal_status status = choose(host, model, &common.search, interpreter);
    pthread_mutex_unlock(&common.lock);
    return status;
}

static thal_status resolve(const thal_host *host, thal_model *model, const char *written,
                           char out_path[PATH_MAX])
{
    char path[PATH_MAX];
    const char *mark = strstr(written, MODEL_DIRECTORY);
    int length = mark ? snprintf(path, sizeof path, "%.*s%s%s", (int)(mark - written), written,
                                 host->model_info(model)->directory, mark + strlen(MODEL_DIRECTORY))
                      : snprintf(path, sizeof path, "%s", written);
    errno = ENAMETOOLONG;
    if (length < PATH_MAX && realpath(path, out_path))
        return THAL_OK;
    char reason[128];
    return host->fail(THAL_INVALID_ARG,
                      "cannot open EXECUTION_ENV_PATH '%s': %s; name a venv, a conda environment "
                      "or a conda-pack archive, with " MODEL_DIRECTORY " for the model's folder",
                      path, thal_errno_text(errno, reason, sizeof reason));
}

/* Whether it ends in /bin/python and a version, if any. */
static bool names_an_interpreter(const char *path)
{
    const char *ending = "/bin/python";
    size_t end = strlen(path);
    while (end && strchr("0123456789.t", path[end - 1]))
        end--;
    return end >= strlen(ending) &&
           memcmp(path + end - strlen(ending), ending, strlen(ending)) == 0;
}

/* Turns EXECUTION_ENV_PATH into a folder. */
static thal_status open_environment(const thal_host *host, thal_model *model, const char *written,
                                    char out_prefix[PATH_MAX], int *out_lease)
{
    char path[PATH_MAX];
    struct stat info;
    thal_status status = resolve(host, model, written, path);
    if (status)
        return status;
    if (stat(path, &info) != 0 || !(S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)))
        return host->fail(THAL_INVALID_ARG,
                          "EXECUTION_ENV_PATH '%s' must be a folder or an archive", path);
    if (S_ISDIR(info.st_mode)) {
        memcpy(out_prefix, path, strlen(path) + 1);
        return THAL_OK;
    }
    if (names_an_interpreter(written))
        return host->fail(THAL_INVALID_ARG,
                          "EXECUTION_ENV_PATH '%s' is an interpreter; name the folder that holds "
                          "its bin",
                          written);
    return python_archive_open(host, path, out_prefix, out_lease);
}

static void warn_of_scripts(const thal_host *host, thal_model *model, const char *prefix)
{
    char pattern[PATH_MAX + 32];
    glob_t scripts = {0};
    snprintf(pattern, sizeof pattern, "%s/etc/conda/activate.d/*.sh", prefix);
    if (glob(pattern, GLOB_NOSORT, NULL, &scripts) == 0)
        host->log(THAL_LOG_WARNING,
                  "model '%s': %s is not run; if the model needs a variable from there, set it "
                  "for the server",
                  host->model_info(model)->name, pattern);
    globfree(&scripts);
}

static thal_status find_own(const thal_host *host, thal_model *model, const char *written,
                            python_interpreter *interpreter)
{
    char prefix[PATH_MAX];
    thal_status status = open_environment(host, model, written, prefix, &interpreter->lease);
    if (status)
        return status;
    interpreter->environment = python_variables_create(prefix);
    if (!interpreter->environment)
        return fail_memory(host);
    thal_python_search search = {.count = 1};
    thal_python_examine(prefix, "from EXECUTION_ENV_PATH", interpreter->environment,
                        &search.tried[0]);
    warn_of_scripts(host, model, prefix);
    return choose(host, model, &search, interpreter);
}

thal_status python_interpreter_find(const thal_host *host, thal_model *model,
                                    python_interpreter *out_interpreter)
{
    *out_interpreter = (python_interpreter){0};
    const char *written = host->model_parameter(model, "EXECUTION_ENV_PATH");
    thal_status status = written && written[0] ? find_own(host, model, written, out_interpreter)
                                               : find_common(host, model, out_interpreter);
    if (status)
        python_interpreter_deinit(out_interpreter);
    return status;
}

void python_interpreter_deinit(python_interpreter *interpreter)
{
    free(interpreter->path);
    python_variables_destroy(interpreter->environment);
    if (interpreter->lease)
        close(interpreter->lease);
    *interpreter = (python_interpreter){0};
}
