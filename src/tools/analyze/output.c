#include "tools/analyze/output.h"

#include "os/file.h"
#include "tools/analyze/files.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static thal_status check_overlap(const thal_analyze_options *options)
{
    const char *output = options->output_repository;
    const char *kept[] = {options->repository, options->export_path, options->checkpoint_directory};
    const char *flags[] = {"--model-repository", "--export-path", "--checkpoint-directory"};
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++) {
        if (kept[i] && thal_path_is_within(kept[i], output))
            return thal_fail(THAL_INVALID_ARG,
                             "the output repository '%s' gets emptied, but holds %s '%s'; give "
                             "another --output-model-repository-path",
                             output, flags[i], kept[i]);
    }
    return THAL_OK;
}

thal_status thal_output_claim(thal_arena *arena, const thal_analyze_options *options)
{
    const char *path = options->output_repository;
    THAL_TRY(thal_folder_make(arena, path));
    THAL_TRY(check_overlap(options));
    if (!thal_folder_has_content(path))
        return thal_folder_mark(arena, path);
    if (!thal_folder_is_marked(arena, path))
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' was not made by thalassa analyze, so it will not be overwritten; "
                         "move it, or give another --output-model-repository-path",
                         path);
    if (!options->override_output)
        return thal_fail(THAL_INVALID_ARG,
                         "'%s' holds the results of an earlier run; add "
                         "--override-output-model-repository to replace them",
                         path);
    return THAL_OK;
}

static thal_status add_files(const thal_study *study, const char *folder, bool as_links)
{
    thal_arena *arena = study->arena;
    const char **names;
    size_t count;
    THAL_TRY(thal_directory_list(arena, study->directory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], "config.pbtxt") == 0)
            continue;
        const char *to = thal_path_join(arena, folder, names[i]);
        const char *from = as_links ? thal_arena_printf(arena, "../%s/%s", study->model, names[i])
                                    : thal_path_join(arena, study->directory, names[i]);
        if (!to || !from)
            return thal_fail_memory();
        if (!as_links)
            THAL_TRY(thal_tree_copy(from, to));
        else if (symlink(from, to) != 0)
            return thal_fail_errno(errno, "cannot make the link '%s'", to);
    }
    return THAL_OK;
}

static thal_status add_model(const thal_study *study, thal_variant variant, const char *name)
{
    const char *folder = thal_path_join(study->arena, study->options->output_repository, name);
    const char *path = folder ? thal_path_join(study->arena, folder, "config.pbtxt") : NULL;
    thal_pb config = thal_study_config(study, variant);
    thal_pb_set_string(config, "name", name);
    if (!path || config.store->failed)
        return thal_fail_memory();
    if (mkdir(folder, 0777) != 0)
        return thal_fail_errno(errno, "cannot make the folder '%s'", folder);
    thal_text text = {0};
    thal_pb_write_text(config, &text);
    THAL_TRY(thal_file_publish(path, &text));
    return study->directory ? add_files(study, folder, strcmp(name, study->model) != 0) : THAL_OK;
}

thal_status thal_output_write(const thal_study *studies, size_t count)
{
    THAL_TRY(thal_output_claim(studies->arena, studies->options));
    THAL_TRY(thal_folder_empty(studies->options->output_repository));
    for (const thal_study *study = studies; study < studies + count; study++) {
        const thal_search_state *state = &study->state;
        THAL_TRY(add_model(study, state->ranking[0].trial.variant, study->model));
        for (size_t i = 0; i < state->ranked_count; i++) {
            thal_variant variant = state->ranking[i].trial.variant;
            THAL_TRY(add_model(study, variant, thal_study_facts(study, variant).name));
        }
    }
    return THAL_OK;
}
