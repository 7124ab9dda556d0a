/* Libraries of custom operations. TensorFlow never unloads one, and refuses a second that has the
 * same operations, so each is opened once for the whole process. */
#include "model.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct opened_library {
    struct opened_library *next;
    struct stat info;
    char path[PATH_MAX]; /* Of the user's file, without links. */
} opened_library;

static struct {
    pthread_mutex_t lock;
    opened_library *first;
    /* NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables) */
} opened = {.lock = PTHREAD_MUTEX_INITIALIZER};

static thal_status open_copy(const tf_model *self, const char *path)
{
    THAL_TRY(self->host->model_keep_library(self->model, path, &path));
    TF_Status *status = self->api->NewStatus();
    self->api->DeleteLibraryHandle(self->api->LoadLibrary(path, status));
    return tf_check(self, status, "load the config's op_library_filename");
}

static thal_status open_once(const tf_model *self, const char *path)
{
    opened_library wanted = {.next = opened.first};
    if (!strchr(path, '/') || !realpath(path, wanted.path) || stat(path, &wanted.info) != 0)
        return open_copy(self, path);
    for (const opened_library *each = opened.first; each; each = each->next) {
        if (strcmp(each->path, wanted.path) != 0)
            continue;
        if (each->info.st_size == wanted.info.st_size &&
            memcmp(&each->info.st_mtim, &wanted.info.st_mtim, sizeof wanted.info.st_mtim) == 0)
            return THAL_OK;
        return self->host->fail(THAL_UNSUPPORTED,
                                "'%s' has changed since TensorFlow opened it, and TensorFlow "
                                "cannot replace its operations; restart the server",
                                path);
    }
    opened_library *library = malloc(sizeof *library);
    if (!library)
        return tf_fail_memory(self);
    thal_status status = open_copy(self, path);
    if (status) {
        free(library);
        return status;
    }
    *library = wanted;
    opened.first = library;
    return THAL_OK;
}

thal_status tf_load_custom_operations(const tf_model *self)
{
    for (int i = 0;; i++) {
        char setting[64];
        snprintf(setting, sizeof setting, "model_operations.op_library_filename.%d", i);
        const char *path = self->host->model_setting(self->model, setting);
        if (!path)
            return THAL_OK;
        pthread_mutex_lock(&opened.lock);
        thal_status status = open_once(self, path);
        pthread_mutex_unlock(&opened.lock);
        THAL_TRY(status);
    }
}
