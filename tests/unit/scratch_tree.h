/* A temporary folder as a cmocka fixture. The test's state is its path. */
#ifndef THAL_TEST_SCRATCH_TREE_H
#define THAL_TEST_SCRATCH_TREE_H

#include "expect.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static inline int scratch_create(void **state)
{
    char path[] = P_tmpdir "/thalassa-test-XXXXXX";
    *state = mkdtemp(path) ? strdup(path) : NULL;
    return *state ? 0 : -1;
}

static inline int scratch_remove_one(const char *path, const struct stat *info, int kind,
                                     struct FTW *place)
{
    (void)info;
    (void)kind;
    (void)place;
    return remove(path);
}

static inline int scratch_destroy(void **state)
{
    int result = nftw(*state, scratch_remove_one, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

/* Creates the folders on the way. */
static inline void scratch_write(const char *root, const char *name, const char *content)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    if (!file) {
        fail_msg("cannot write %s", path);
        return;
    }
    fputs(content, file);
    fclose(file);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_destroy)

#endif
