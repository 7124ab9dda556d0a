#include "model/files/model_file.h"

#include "model/discovery/file_kind.h"
#include "model/discovery/traits.h"
#include "os/file.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum {
    MAX_DEPTH = 3,
    MAX_FILES = 1000,
};

/* NULL if nothing is known of what the model's file should hold. */
static const thal_backend_traits *format_of(const thal_model *model)
{
    /* A model that brings its own code decides for itself what its file holds. */
    if (strstr(thal_pb_string(model->config->message, "runtime"), ".py"))
        return NULL;
    const thal_backend_traits *traits = thal_backend_traits_of(model->config->backend);
    return traits->model_title ? traits : NULL;
}

static thal_status check_pointer(const char *path)
{
    thal_file_verdict verdict;
    bool is_pointer = thal_file_judge(path, &verdict) && verdict.is_lfs_pointer;
    return is_pointer ? thal_file_check_substance(path) : THAL_OK;
}

static thal_status check_content(thal_model *model, const thal_backend_traits *expected,
                                 bool may_guess)
{
    const char *path = model->info.path;
    if (expected->inner_file && thal_path_is_directory(path))
        path = thal_path_join(&model->arena, path, expected->inner_file);
    if (!path)
        return thal_fail_memory();
    thal_file_verdict verdict;
    if (!thal_file_judge(path, &verdict))
        return THAL_OK;
    THAL_TRY(thal_file_check_substance(path));

    const thal_file_kind *kind = verdict.kind;
    if (!may_guess && (!kind || kind->is_guess))
        return THAL_OK;
    if (!kind)
        return thal_fail(THAL_INVALID_ARG, "'%s' may not be %s at all; check how it was saved",
                         path, expected->model_title);
    if (!(expected->reads & kind->type))
        return thal_fail(THAL_INVALID_ARG, "'%s' seems to be %s, not %s; %s", path, kind->title,
                         expected->model_title, kind->fix);
    if (verdict.is_truncated)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' is truncated: it breaks off after %" PRIu64
                         " bytes; copy or download it again",
                         path, verdict.size);
    return THAL_OK;
}

/* The length of a path without its suffix. */
static int stem_length(const char *path)
{
    const char *dot = strrchr(thal_path_basename(path), '.');
    return (int)(dot ? (size_t)(dot - path) : strlen(path));
}

thal_status thal_model_file_check(thal_model *model)
{
    const thal_backend_traits *expected = format_of(model);
    if (!expected)
        return THAL_OK;
    THAL_TRY(check_content(model, expected, false));
    if (!expected->weights_suffix)
        return THAL_OK;
    const char *path = model->info.path;
    path = thal_arena_printf(&model->arena, "%.*s%s", stem_length(path), path,
                             expected->weights_suffix);
    return path ? check_pointer(path) : thal_fail_memory();
}

/* Frameworks call such a file missing, or give a bare error number. */
static thal_status check_access(const char *path)
{
    int needed = thal_path_is_directory(path) ? R_OK | X_OK : R_OK;
    return access(path, needed) != 0 && errno == EACCES
               ? thal_fail_errno(EACCES, "cannot read '%s'", path)
               : THAL_OK;
}

/* Looks at the entries of `folder` whose names start with `stem`, and at all below them. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static thal_status find_bad_file(thal_arena *arena, const char *folder, const char *stem, int depth,
                                 int *files_left)
{
    const char **names = NULL;
    size_t count = 0;
    thal_status_free(thal_directory_list(arena, folder, &names, &count));
    for (size_t i = 0; i < count && *files_left > 0; i++) {
        const char *path = thal_path_join(arena, folder, names[i]);
        if (!path || strncmp(names[i], stem, strlen(stem)) != 0)
            continue;
        --*files_left;
        THAL_TRY(check_access(path));
        THAL_TRY(check_pointer(path));
        if (depth < MAX_DEPTH && thal_path_is_directory(path))
            THAL_TRY(find_bad_file(arena, path, "", depth + 1, files_left));
    }
    return THAL_OK;
}

static thal_status find_cause(thal_model *model)
{
    THAL_TRY(check_access(model->info.version_directory));
    const thal_backend_traits *expected = format_of(model);
    if (expected)
        THAL_TRY(check_content(model, expected, true));
    /* Weights are named after the model's file, unless its own code loads them. */
    const char *name = thal_path_basename(model->info.path);
    const char *stem = thal_arena_copy(&model->arena, name, expected ? stem_length(name) : 0);
    int files_left = MAX_FILES;
    return stem ? find_bad_file(&model->arena, model->info.version_directory, stem, 1, &files_left)
                : THAL_OK;
}

thal_status thal_model_file_explain(thal_model *model, thal_status failure)
{
    thal_status cause = failure ? find_cause(model) : THAL_OK;
    if (cause)
        failure = thal_status_prefix(failure, "%s. The backend says", thal_status_message(cause));
    thal_status_free(cause);
    return thal_snapshots_name_originals(model->snapshots, failure);
}
