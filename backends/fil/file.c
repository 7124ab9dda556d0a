/* Reads a model file, and hands it to the library that its content calls for. */
#include "forest.h"

#include "base/io.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    HEAD_SIZE = 256,
};

#define LARGEST_FILE ((off_t)16 << 30)

static bool starts_with(const char *bytes, const char *prefix)
{
    return strncmp(bytes, prefix, strlen(prefix)) == 0;
}

static thal_status choose_engine(fil_forest *self, const char *bytes, size_t size)
{
    size_t head = size < HEAD_SIZE ? size : HEAD_SIZE;
    if (starts_with(bytes, "tree\n") || starts_with(bytes, "tree\r\n"))
        self->engine = &fil_lightgbm;
    else if (bytes[0] == '{' ? memmem(bytes, head, "learner", strlen("learner"))
                             : memmem(bytes, head, "\0gbtree", sizeof "gbtree"))
        self->engine = &fil_xgboost;
    else
        return fil_fail_file(self,
                             "is not a model that XGBoost or LightGBM saved; write one with the "
                             "booster's save_model(), not with a dump or a pickle");
    return THAL_OK;
}

static thal_status load_bytes(fil_forest *self, char *bytes, size_t size)
{
    THAL_TRY(choose_engine(self, bytes, size));
    THAL_TRY(self->host->open_runtime(self->model, self->engine->library_name, &self->library));
    *(void **)&self->openmp_get_threads = dlsym(self->library, "omp_get_max_threads");
    *(void **)&self->openmp_set_threads = dlsym(self->library, "omp_set_num_threads");
    int before = fil_swap_openmp_threads(self, 1);
    thal_status status = self->engine->load(self, bytes, size);
    fil_swap_openmp_threads(self, before);
    return status;
}

static thal_status load_descriptor(fil_forest *self, int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size > LARGEST_FILE)
        return fil_fail_file(self, "must be a regular file of at most 16 GiB");
    size_t size = (size_t)info.st_size;
    char *bytes = malloc(size + 1);
    if (!bytes)
        return fil_fail_memory(self);
    size_t filled = 0;
    ssize_t count;
    while (filled < size && (count = read(fd, bytes + filled, size - filled)) > 0)
        filled += (size_t)count;
    bytes[filled] = '\0';
    thal_status status = filled == size ? load_bytes(self, bytes, size) : fil_fail_truncated(self);
    free(bytes);
    return status;
}

thal_status fil_load_file(fil_forest *self)
{
    const char *path = self->host->model_info(self->model)->path;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        char reason[128];
        return self->host->fail(THAL_NOT_FOUND,
                                "cannot open '%s' (%s); put the model there, or name its file in "
                                "the config's default_model_filename",
                                path, thal_errno_text(errno, reason, sizeof reason));
    }
    thal_status status = load_descriptor(self, fd);
    close(fd);
    return status;
}
