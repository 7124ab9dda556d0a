/* A config's life cycle. */
#include "config/internal.h"

#include "base/log.h"
#include "json/json.h"

#include <inttypes.h>
#include <stdlib.h>

thal_status thal_config_create(const thal_schema *schema, const thal_config_options *options,
                               thal_config_state **out_state)
{
    thal_config_state *state = calloc(1, sizeof *state);
    *out_state = state;
    if (!state)
        return thal_fail_memory();
    thal_pb_store_init(&state->store, schema);
    state->config.message = thal_pb_create(&state->store, "inference.ModelConfig");
    state->options = *options;
    state->options.config_name = NULL; /* Borrowed, and needed only to find the file. */
    return state->store.failed ? thal_fail_memory() : THAL_OK;
}

void thal_config_destroy(thal_config *config)
{
    if (!config)
        return;
    thal_pb_store_deinit(config->message.store);
    thal_arena_deinit(&config->arena);
    free(config);
}

static bool copy_string(thal_arena *arena, const char *string, const char **out_copy)
{
    *out_copy = string ? thal_arena_string(arena, string) : NULL;
    return *out_copy || !string;
}

static thal_status copy_state(thal_config_state *to, const thal_config_state *from)
{
    thal_config *copy = &to->config;
    const thal_config *config = &from->config;
    thal_arena *arena = &copy->arena;
    copy->traits = config->traits;
    thal_pb_copy(copy->message, config->message);
    bool copied = copy_string(arena, from->origin, &to->origin) &&
                  copy_string(arena, config->name, &copy->name) &&
                  copy_string(arena, config->path, &copy->path) &&
                  copy_string(arena, config->directory, &copy->directory) &&
                  copy_string(arena, config->backend, &copy->backend) &&
                  copy_string(arena, config->platform, &copy->platform) &&
                  copy_string(arena, config->model_filename, &copy->model_filename);
    return copied && !to->store.failed ? THAL_OK : thal_fail_memory();
}

thal_status thal_config_clone(const thal_config *config, thal_config **out_config)
{
    const thal_config_state *from = thal_config_state_of(config);
    thal_config_state *to;
    thal_status status = thal_config_create(from->store.schema, &from->options, &to);
    if (!status)
        status = copy_state(to, from);
    if (status)
        thal_config_destroy((thal_config *)to);
    *out_config = status ? NULL : &to->config;
    return status;
}

static thal_status amend(thal_config *config, const char *json, thal_arena *scratch)
{
    const thal_json *root;
    THAL_TRY(thal_json_parse(scratch, json, strlen(json), &root));
    if (root->kind != THAL_JSON_OBJECT)
        return thal_fail(THAL_INVALID_ARG, "expected a JSON object, but found %s",
                         thal_json_describe(root).text);
    thal_pb changes = thal_pb_create(config->message.store, "inference.ModelConfig");
    THAL_TRY(thal_pb_read_json(changes, json, strlen(json)));
    for (size_t i = 0; i < root->size; i++) {
        if (!thal_pb_copy_field(config->message, changes, root->as.items[i].key))
            return thal_fail(THAL_INVALID_ARG, "a config has no field '%s'", root->as.items[i].key);
    }
    return config->message.store->failed ? thal_fail_memory() : THAL_OK;
}

thal_status thal_config_amend(thal_config *config, const char *json)
{
    thal_arena scratch = {0};
    bool had_limit = thal_pb_has(config->message, "max_batch_size");
    thal_status status = amend(config, json, &scratch);
    ((thal_config_state *)config)->is_limit_amended |=
        !had_limit && thal_pb_has(config->message, "max_batch_size");
    thal_arena_deinit(&scratch);
    return thal_status_prefix(status, "cannot amend the config of '%s'", config->name);
}

/* Pinned memory is on unless it is turned off, and clients expect /config to say so. */
static void fill_optimization(thal_config *config)
{
    static const char *const buffers[] = {"input_pinned_memory", "output_pinned_memory"};
    thal_pb optimization = thal_pb_mutable(config->message, "optimization");
    for (size_t i = 0; i < THAL_COUNT(buffers); i++) {
        if (!thal_pb_has(optimization, buffers[i]))
            thal_pb_set_int(thal_pb_mutable(optimization, buffers[i]), "enable", true);
    }
}

static thal_status complete(thal_config *config, const thal_signature *signature)
{
    thal_pb message = config->message;
    THAL_TRY(thal_config_validate(config));
    THAL_TRY(thal_config_read_automatic_batching(config));
    if (signature) {
        THAL_TRY(thal_config_survey(config, thal_config_check_names(config, signature)));
        if (thal_config_state_of(config)->options.auto_complete)
            THAL_TRY(thal_config_autocomplete(config, signature));
    }
    config->max_batch_size = (uint32_t)thal_pb_int(message, "max_batch_size");
    config->cached = thal_config_state_of(config)->options.has_cache &&
                     thal_pb_int(thal_pb_child(config->message, "response_cache"), "enable");
    config->decoupled =
        thal_pb_int(thal_pb_child(message, "model_transaction_policy"), "decoupled");
    thal_status status = thal_config_build_tensors(config);
    if (signature && !status)
        status = thal_config_check_signature(config, signature);
    THAL_CONFIG_ALSO(config, status, thal_config_settle_scheduler(config));
    THAL_TRY(status);
    THAL_TRY(thal_config_settle_table(config));
    THAL_TRY(thal_config_settle_padding(config));
    if (!thal_pb_has(message, "ensemble_scheduling")) {
        thal_config_settle_instances(config);
        fill_optimization(config);
    }
    return THAL_OK;
}

thal_status thal_config_complete(thal_config *config, const thal_signature *signature)
{
    thal_status status = complete(config, signature);
    if (!config->message.store->failed)
        return status;
    thal_status_free(status);
    return thal_fail_memory();
}

static bool lists_version(thal_pb specific, int64_t version)
{
    for (size_t i = 0; i < thal_pb_count(specific, "versions"); i++) {
        if (thal_pb_int_at(specific, "versions", i) == version)
            return true;
    }
    return false;
}

static void warn_of_missing_versions(const thal_config *config, thal_pb specific,
                                     const int64_t *versions, size_t count)
{
    for (size_t i = 0; i < thal_pb_count(specific, "versions"); i++) {
        int64_t wanted = thal_pb_int_at(specific, "versions", i);
        size_t at = 0;
        while (at < count && versions[at] != wanted)
            at++;
        if (at == count)
            thal_log(THAL_LOG_WARNING,
                     "version_policy of model '%s' lists version %" PRId64
                     ", which has no folder; add one, or take it off the list",
                     config->name, wanted);
    }
}

size_t thal_config_select_versions(const thal_config *config, int64_t *versions, size_t count)
{
    thal_pb policy = thal_pb_child(config->message, "version_policy");
    size_t latest = (size_t)thal_pb_int(thal_pb_child(policy, "latest"), "num_versions");
    warn_of_missing_versions(config, thal_pb_child(policy, "specific"), versions, count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (thal_pb_has(policy, "all") || count - i <= latest ||
            lists_version(thal_pb_child(policy, "specific"), versions[i]))
            versions[kept++] = versions[i];
    }
    return kept;
}

bool thal_config_keeps_sequences(const thal_config *config)
{
    thal_pb batching = thal_pb_child(config->message, "sequence_batching");
    return batching.message && !thal_pb_int(batching, "iterative_sequence");
}
