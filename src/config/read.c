/* Finds and reads a model's config file, and fills in what needs no model. */
#include "config/internal.h"

#include "base/log.h"
#include "os/file.h"
#include "os/text_file.h"

#include <strings.h>
#include <sys/stat.h>

enum {
    LARGEST_FILE = 4 << 20
};

/* A dangling link counts, so that it is reported and not taken for a model without a config. */
static bool is_present(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

static thal_status find_file(thal_config *config, const char *config_name)
{
    const char *path = NULL;
    if (config_name && *config_name) {
        path = thal_arena_printf(&config->arena, "%s/configs/%s.pbtxt", config->directory,
                                 config_name);
        if (!path)
            return thal_fail_memory();
    }
    if (!path || !is_present(path))
        path = thal_path_join(&config->arena, config->directory, "config.pbtxt");
    if (!path)
        return thal_fail_memory();
    config->path = is_present(path) ? path : NULL;
    return THAL_OK;
}

/* Warns of a misnamed or misplaced config, which the model would silently do without. Notepad adds
 * ".txt", Explorer hides it, and a config often lands beside the model file. */
static void warn_of_stray_file(const char *directory, const char *fix)
{
    thal_arena scratch = {0};
    const char **names = NULL;
    size_t count = 0;
    thal_status_free(thal_directory_list(&scratch, directory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        if (strcasestr(names[i], ".pbtx") || strcasecmp(names[i], "config.txt") == 0)
            thal_log(THAL_LOG_WARNING, "'%s/%s' is not read; if it is the model's config, %s",
                     directory, names[i], fix);
    }
    thal_arena_deinit(&scratch);
}

thal_status thal_config_parse_file(const char *path, thal_pb out_message)
{
    thal_arena scratch = {0};
    char *text;
    size_t size;
    thal_status status = thal_text_file_read(&scratch, path, LARGEST_FILE, &text, &size);
    if (!status)
        status = thal_pb_read_text(out_message, path, text, size);
    thal_arena_deinit(&scratch);
    return status;
}

static thal_status read_message(thal_config_state *state, const thal_config_source *source,
                                const char *config_name)
{
    thal_config *config = &state->config;
    if (source->json) {
        state->origin = "the load request's config";
        thal_status status = thal_pb_read_json(config->message, source->json, strlen(source->json));
        if (source->file_name && !thal_pb_has(config->message, "default_model_filename"))
            thal_pb_set_string(config->message, "default_model_filename", source->file_name);
        return thal_status_prefix(status, "%s", state->origin);
    }
    if (source->file_name) {
        const char *folder = source->version_directory ? source->version_directory : ".";
        state->origin = thal_path_join(&config->arena, folder, source->file_name);
        state->options.auto_complete = true; /* Nothing else could describe a lone file. */
        thal_pb_set_string(config->message, "default_model_filename", source->file_name);
        return state->origin ? THAL_OK : thal_fail_memory();
    }
    THAL_TRY(find_file(config, config_name));
    if (config->path) {
        state->origin = config->path;
        return thal_config_parse_file(config->path, config->message);
    }
    warn_of_stray_file(config->directory, "rename it to config.pbtxt");
    if (source->version_directory && strcmp(source->version_directory, config->directory) != 0)
        warn_of_stray_file(source->version_directory,
                           "move it up to the model's folder, as config.pbtxt");
    if (!state->options.auto_complete)
        return thal_fail(THAL_INVALID_ARG,
                         "%s has no config.pbtxt and auto-complete is off; write one, or drop "
                         "--disable-auto-complete-config and --strict-model-config",
                         config->directory);
    state->origin = thal_arena_printf(&config->arena, "%s (no config.pbtxt)", config->directory);
    return state->origin ? THAL_OK : thal_fail_memory();
}

/* ModelMesh names a folder NAME__isvc-HASH or NAME__ksp-HASH, which no config can foresee. It takes
 * the name out of a config, but not out of one with a field that it does not know. */
static bool is_named_by_modelmesh(const char *folder)
{
    return strstr(folder, "__isvc-") || strstr(folder, "__ksp-");
}

static thal_status fill_name(thal_config *config)
{
    thal_view name = thal_pb_view(config->message, "name");
    if (name.size && !thal_view_is(name, config->name) && !is_named_by_modelmesh(config->name))
        return thal_config_fail(config, config->message, "name",
                                "the name \"%.*s\" differs from the model's folder, '%s'; write "
                                "name: \"%s\", remove the line, or rename the folder",
                                THAL_VIEW(name), config->name, config->name);
    thal_pb_set_string(config->message, "name", config->name);
    return THAL_OK;
}

static void fill_version_policy(thal_pb message)
{
    thal_pb policy = thal_pb_mutable(message, "version_policy");
    if (!thal_pb_has(policy, "latest") && !thal_pb_has(policy, "all") &&
        !thal_pb_has(policy, "specific"))
        thal_pb_set_int(thal_pb_mutable(policy, "latest"), "num_versions", 1);
}

static thal_status settle_backend(thal_config *config, const thal_config_source *source)
{
    thal_pb message = config->message;
    const char *backend = thal_pb_string(message, "backend");
    const char *platform = thal_pb_string(message, "platform");
    bool has_steps = thal_pb_has(message, "ensemble_scheduling");
    if (!has_steps && strcmp(platform, "ensemble") != 0)
        return thal_config_state_of(config)->options.detect_backend(config, source);
    if (!has_steps)
        return thal_config_fail(config, message, "platform",
                                "an ensemble needs steps; add ensemble_scheduling { step [...] }");
    if (*backend || (*platform && strcmp(platform, "ensemble") != 0))
        return thal_config_fail(config, message, *backend ? "backend" : "platform",
                                "a model with ensemble_scheduling has no backend of its own; "
                                "write platform: \"ensemble\" in place of this line");
    thal_pb_set_string(message, "platform", "ensemble");
    return THAL_OK;
}

static thal_status read_config(thal_config_state *state, const thal_config_source *source,
                               const char *config_name)
{
    thal_config *config = &state->config;
    config->name = thal_arena_string(&config->arena, source->name);
    config->directory = thal_arena_string(&config->arena, source->directory);
    if (!config->name || !config->directory)
        return thal_fail_memory();
    THAL_TRY(read_message(state, source, config_name));
    thal_status status = fill_name(config);
    if (status && !state->options.every_problem)
        return status;
    fill_version_policy(config->message);
    thal_status detection = settle_backend(config, source);
    if (detection)
        return thal_config_join(status, detection);
    config->backend = thal_pb_string(config->message, "backend");
    config->platform = thal_pb_string(config->message, "platform");
    config->model_filename = thal_pb_string(config->message, "default_model_filename");
    THAL_TRY(thal_config_survey(config, thal_config_join(status, thal_config_validate(config))));
    return state->store.failed ? thal_fail_memory() : THAL_OK;
}

thal_status thal_config_read(const thal_schema *schema, const thal_config_source *source,
                             const thal_config_options *options, thal_config **out_config)
{
    thal_config_state *state;
    thal_status status = thal_config_create(schema, options, &state);
    if (!status)
        status = read_config(state, source, options->config_name);
    if (status)
        thal_config_destroy((thal_config *)state);
    *out_config = status ? NULL : &state->config;
    return status;
}
