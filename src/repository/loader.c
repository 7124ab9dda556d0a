#include "repository/loader.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>

static void destroy_versions(thal_load *load)
{
    for (size_t i = 0; i < load->count; i++) {
        thal_version_destroy(load->versions[i]);
        load->versions[i] = NULL;
    }
}

static thal_status load_versions(const thal_loader *loader, const thal_location *location,
                                 const thal_config *config, thal_load *load)
{
    for (size_t i = 0; i < load->count; i++) {
        uint64_t start_ns = thal_now_ns();
        const char *directory = thal_version_directory(&load->arena, location, load->numbers[i]);
        if (!directory)
            return thal_fail_memory();
        thal_status status = thal_version_create(loader->runtime, &loader->steps, config,
                                                 load->numbers[i], directory, &load->versions[i]);
        if (status && load->count > 1)
            return thal_status_prefix(status, "version %" PRId64, load->numbers[i]);
        THAL_TRY(status);
        thal_log(THAL_LOG_INFO, "successfully loaded '%s' version %" PRId64 " in %" PRIu64 " ms",
                 location->name, load->numbers[i], (thal_now_ns() - start_ns) / THAL_NS_PER_MS);
    }
    thal_config_warn_unused(load->versions[0]->config);
    return THAL_OK;
}

static thal_status select_and_load(const thal_loader *loader, const thal_location *location,
                                   const thal_config *config, size_t found_count, thal_load *load)
{
    size_t count = thal_config_select_versions(config, load->numbers, found_count);
    if (!count)
        return thal_config_fail(config, config->message, "version_policy",
                                "version_policy selects none of the version folders in '%s'",
                                location->directory);
    load->versions = THAL_ARENA_NEW(&load->arena, thal_version *, count);
    if (!load->versions)
        return thal_fail_memory();
    load->count = count;
    thal_status status = load_versions(loader, location, config, load);
    if (status)
        destroy_versions(load);
    return status;
}

static thal_status attempt(const thal_loader *loader, const thal_location *location,
                           thal_load *load)
{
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
    };
    thal_config *config;
    THAL_TRY(thal_config_read(loader->schema, &source, &loader->config, &config));
    thal_status status = thal_steps_list(config, &load->arena, &load->dependencies);
    load->postponed = load->dependencies.count && !loader->steps.acquire;
    if (!status && !load->postponed)
        status = select_and_load(loader, location, config, found_count, load);
    thal_config_destroy(config);
    return status;
}

void thal_loader_load(const thal_loader *loader, const thal_location *location, thal_load *out_load)
{
    *out_load = (thal_load){0};
    for (uint32_t tries = 0;; tries++) {
        out_load->error = attempt(loader, location, out_load);
        if (!out_load->error)
            return;
        bool again = tries < loader->retry_count;
        thal_log(again ? THAL_LOG_WARNING : THAL_LOG_ERROR, "failed to load '%s'%s: %s",
                 location->name, again ? ", trying again" : "",
                 thal_status_message(out_load->error));
        if (!again)
            return;
        thal_load_deinit(out_load);
    }
}

void thal_load_deinit(thal_load *load)
{
    destroy_versions(load);
    thal_status_free(load->error);
    thal_arena_deinit(&load->arena);
    *load = (thal_load){0};
}
