#include "repository/loader.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "repository/fingerprint.h"

#include <inttypes.h>

typedef struct loading {
    const thal_loader *loader;
    const thal_load *serving;
    thal_load *load;
    thal_config *config;
    uint64_t config_hash;
} loading;

bool thal_load_holds(const thal_load *load, const thal_version *version)
{
    for (size_t i = 0; i < load->count; i++) {
        if (load->versions[i] == version)
            return true;
    }
    return false;
}

/* All of the config that a version depends on, and for an ensemble the steps it is planned for. */
static thal_status hash_config(loading *self)
{
    thal_config *copy;
    THAL_TRY(thal_config_clone(self->config, &copy));
    thal_pb_clear(copy->message, "version_policy");
    thal_text json = {0};
    thal_pb_write_json(copy->message, &json);
    self->config_hash = thal_hash(THAL_HASH_START, json.data, json.size);
    bool failed = json.failed;
    thal_text_deinit(&json);
    thal_config_destroy(copy);

    const thal_step_finder *finder = &self->loader->steps;
    for (size_t i = 0; i < self->load->dependencies.count; i++) {
        thal_version *step = NULL;
        thal_status_free(
            finder->acquire(finder->context, self->load->dependencies.items[i], &step));
        uint64_t identity = step ? step->loaded_ns : 0;
        self->config_hash = thal_hash(self->config_hash, &identity, sizeof identity);
        if (step)
            thal_pins_remove(&step->pins);
    }
    return failed ? thal_fail_memory() : THAL_OK;
}

/* A snapshot also knows of modules and libraries outside the model's folder. */
static thal_version *find_unchanged(const thal_load *serving, int64_t number, uint64_t fingerprint)
{
    for (size_t i = 0; i < serving->count; i++) {
        thal_version *version = serving->versions[i];
        if (serving->numbers[i] == number && version->fingerprint == fingerprint &&
            !(version->model && thal_snapshots_are_outdated(version->model->snapshots)))
            return version;
    }
    return NULL;
}

static thal_status load_version(const loading *self, int64_t number, thal_version **out_version)
{
    const thal_loader *loader = self->loader;
    const thal_origin *origin = &self->load->origin;
    const char *directory = thal_version_directory(&self->load->arena, &origin->location, number);
    if (!directory)
        return thal_fail_memory();
    thal_fingerprint files = {0};
    if (loader->can_reload) {
        files = thal_fingerprint_version(&origin->location, directory);
        files.hash = thal_hash(files.hash, &self->config_hash, sizeof self->config_hash);
        *out_version = find_unchanged(self->serving, number, files.hash);
        if (*out_version)
            return THAL_OK;
    }
    if (loader->make_room)
        THAL_TRY(loader->make_room(loader->room_context, files.bytes));
    thal_model_source source = {.version_directory = directory,
                                .is_lone_file = origin->location.file_name,
                                .is_private = origin->workspace};
    THAL_TRY(thal_version_create(loader->runtime, &loader->steps, self->config, number, &source,
                                 out_version));
    thal_version *version = *out_version;
    version->fingerprint = files.hash;
    version->file_bytes = files.bytes;
    version->workspace = origin->workspace;
    thal_workspace_retain(origin->workspace);
    thal_log(THAL_LOG_INFO, "successfully loaded '%s' version %" PRId64 " in %" PRIu64 " ms",
             origin->location.name, number, version->load_duration_ns / THAL_NS_PER_MS);
    return THAL_OK;
}

static thal_status load_versions(const loading *self)
{
    thal_load *load = self->load;
    const thal_version *fresh = NULL;
    for (size_t i = 0; i < load->count; i++) {
        thal_status status = load_version(self, load->numbers[i], &load->versions[i]);
        if (status && load->count > 1)
            return thal_status_prefix(status, "version %" PRId64, load->numbers[i]);
        THAL_TRY(status);
        if (!thal_load_holds(self->serving, load->versions[i]))
            fresh = load->versions[i];
    }
    if (fresh)
        thal_config_warn_unused(fresh->config);
    return THAL_OK;
}

static thal_status select_and_load(loading *self, size_t found_count)
{
    thal_load *load = self->load;
    const thal_config *config = self->config;
    size_t count = thal_config_select_versions(config, load->numbers, found_count);
    if (!count)
        return thal_config_fail(config, config->message, "version_policy",
                                "version_policy selects none of the version folders in '%s'",
                                config->directory);
    load->versions = THAL_ARENA_NEW(&load->arena, thal_version *, count);
    if (!load->versions)
        return thal_fail_memory();
    load->count = count;
    if (self->loader->can_reload)
        THAL_TRY(hash_config(self));
    thal_status status = load_versions(self);
    for (size_t i = 0; i < count && status; i++) {
        if (!thal_load_holds(self->serving, load->versions[i]))
            thal_version_destroy(load->versions[i]);
        load->versions[i] = NULL;
    }
    return status;
}

static thal_status copy_origin(thal_load *load, const thal_origin *origin)
{
    thal_origin copy = *origin;
    const char **strings[] = {&copy.location.name, &copy.location.directory,
                              &copy.location.file_name, &copy.location.twin, &copy.config_json};
    for (size_t i = 0; i < sizeof strings / sizeof *strings; i++) {
        if (!*strings[i])
            continue;
        *strings[i] = thal_arena_string(&load->arena, *strings[i]);
        if (!*strings[i])
            return thal_fail_memory();
    }
    thal_workspace_retain(copy.workspace);
    load->origin = copy;
    return THAL_OK;
}

static thal_status attempt(loading *self, const thal_origin *origin)
{
    thal_load *load = self->load;
    const thal_location *location = &origin->location;
    THAL_TRY(copy_origin(load, origin));
    if (location->twin)
        return thal_fail(THAL_INVALID_ARG,
                         "there are two models called '%s', in '%s' and in '%s'; rename one",
                         location->name, location->directory, location->twin);
    size_t found_count;
    THAL_TRY(thal_scan_versions(&load->arena, location, &load->numbers, &found_count));
    thal_config_source source = {
        .name = location->name,
        .directory = location->directory,
        .version_directory =
            thal_version_directory(&load->arena, location, load->numbers[found_count - 1]),
        .file_name = location->file_name,
        .json = origin->config_json,
    };
    thal_status status =
        thal_config_read(self->loader->schema, &source, &self->loader->config, &self->config);
    load->config_is_unreadable = status;
    THAL_TRY(status);
    status = thal_steps_list(self->config, &load->arena, &load->dependencies);
    load->postponed = !status && load->dependencies.count && !self->loader->steps.acquire;
    if (!status && !load->postponed)
        status = select_and_load(self, found_count);
    thal_config_destroy(self->config);
    return status;
}

void thal_loader_load(const thal_loader *loader, const thal_origin *origin,
                      const thal_load *serving, thal_load *out_load)
{
    *out_load = (thal_load){0};
    for (uint32_t tries = 0;; tries++) {
        loading self = {.loader = loader, .serving = serving, .load = out_load};
        out_load->error = attempt(&self, origin);
        if (!out_load->error)
            return;
        bool again = tries < loader->retry_count;
        thal_log(again ? THAL_LOG_WARNING : THAL_LOG_ERROR, "failed to load '%s'%s: %s",
                 origin->location.name, again ? ", trying again" : "",
                 thal_status_message(out_load->error));
        if (!again)
            return;
        thal_load_deinit(out_load);
    }
}

void thal_load_deinit(thal_load *load)
{
    thal_workspace_release(load->origin.workspace);
    thal_status_free(load->error);
    thal_arena_deinit(&load->arena);
    *load = (thal_load){0};
}
