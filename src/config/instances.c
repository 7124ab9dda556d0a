/* Instance groups: where a model's copies run, and how many there are. */
#include "config/internal.h"

#include "os/file.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MOST_INSTANCES = 4096
};

/* Where one group runs. It is the same before and after the group's defaults are filled in. */
typedef struct placement {
    int64_t kind;        /* Never THAL_GROUP_AUTO. */
    int64_t count;       /* On each device. */
    size_t device_count; /* 1 unless the kind is THAL_GROUP_GPU. */
    char obstacle[1024]; /* Why a group that could have had a GPU has none; else "". */
} placement;

static const thal_gpus *gpus_of(const thal_config *config)
{
    static const thal_gpus none = {.absence = "none is visible"};
    const thal_gpus *gpus = thal_config_state_of(config)->options.gpus;
    return gpus ? gpus : &none;
}

static void explain_missing_gpu(const thal_gpus *gpus, int64_t number, placement *place)
{
    thal_text usable = {0};
    for (size_t i = 0; i < gpus->count; i++)
        thal_text_printf(&usable, "%s%d", i ? ", " : "", gpus->devices[i].number);
    snprintf(place->obstacle, sizeof place->obstacle,
             "there is no usable GPU %" PRId64 ", so choose from gpus: [%s], which counts only "
             "what CUDA_VISIBLE_DEVICES shows",
             number, thal_text_string(&usable));
    thal_text_deinit(&usable);
}

static bool can_use_gpus(const thal_config *config, thal_pb group, placement *place)
{
    const thal_gpus *gpus = gpus_of(config);
    const char *obstacle = gpus->count ? thal_config_state_of(config)->gpu_obstacle : gpus->absence;
    if (obstacle) {
        snprintf(place->obstacle, sizeof place->obstacle, "%s", obstacle);
        return false;
    }
    for (size_t i = 0; i < thal_pb_count(group, "gpus"); i++) {
        int64_t number = thal_pb_int_at(group, "gpus", i);
        if (!thal_gpus_find(gpus, number)) {
            explain_missing_gpu(gpus, number, place);
            return false;
        }
    }
    return true;
}

static void place_group(const thal_config *config, thal_pb group, placement *place)
{
    int64_t asked = thal_pb_int(group, "kind");
    *place = (placement){.kind = asked, .count = thal_pb_int(group, "count"), .device_count = 1};
    if (asked == THAL_GROUP_AUTO || asked == THAL_GROUP_GPU)
        place->kind = can_use_gpus(config, group, place) ? THAL_GROUP_GPU : THAL_GROUP_CPU;
    if (place->kind == THAL_GROUP_GPU)
        place->device_count =
            thal_pb_has(group, "gpus") ? thal_pb_count(group, "gpus") : gpus_of(config)->count;
    if (place->count > 0)
        return;
    /* A group that was meant for a GPU keeps the count that it would have had there. */
    bool doubled = config->traits.has_two_cpu_instances;
    place->count = doubled && place->kind == THAL_GROUP_CPU && asked != THAL_GROUP_GPU ? 2 : 1;
}

static thal_status check_group(const thal_config *config, thal_pb group, const placement *place)
{
    int64_t kind = thal_pb_int(group, "kind");
    if (kind < 0 || kind > THAL_GROUP_MODEL)
        return thal_config_fail(config, group, "kind", "unknown kind; write kind: KIND_CPU");
    if (kind == THAL_GROUP_GPU && place->kind != kind &&
        !thal_config_state_of(config)->options.gpu_fallback)
        return thal_config_fail(
            config, group, "kind", "KIND_GPU needs a GPU, but %s%s", place->obstacle,
            config->traits.needs_gpu ? ""
                                     : ". To run on the CPU, write kind: KIND_CPU, or start "
                                       "the server with --gpu-fallback=cpu");
    if (kind != THAL_GROUP_GPU && kind != THAL_GROUP_AUTO && thal_pb_has(group, "gpus"))
        return thal_config_fail(config, group, "gpus",
                                "only a KIND_GPU group can list gpus; remove them");
    if (thal_pb_has(group, "profile") && !config->traits.takes_engine_fields)
        return thal_config_fail(config, group, "profile",
                                "only TensorRT models have a profile; remove it");
    return THAL_OK;
}

thal_status thal_config_check_instances(const thal_config *config)
{
    int64_t total = 0;
    THAL_CONFIG_EACH (group, config->message, "instance_group") {
        placement place;
        place_group(config, group, &place);
        THAL_TRY(check_group(config, group, &place));
        total += place.count * (int64_t)THAL_MIN(place.device_count, MOST_INSTANCES + 1);
        if (total > MOST_INSTANCES)
            return thal_config_fail(config, group, "count",
                                    "a model can have at most %d instances; lower the count",
                                    MOST_INSTANCES);
    }
    return THAL_OK;
}

thal_status thal_config_decline_gpu(thal_config *config, thal_status reason)
{
    thal_config_state *state = (thal_config_state *)config;
    state->gpu_obstacle = thal_arena_string(&config->arena, thal_status_message(reason));
    state->is_cpu_only = thal_status_code(reason) == THAL_UNSUPPORTED;
    thal_status_free(reason);
    return state->gpu_obstacle ? THAL_OK : thal_fail_memory();
}

/* A config with no groups has one, of all defaults. */
static size_t group_count(const thal_config *config)
{
    return THAL_MAX(thal_pb_count(config->message, "instance_group"), 1);
}

static thal_pb group_at(const thal_config *config, size_t index)
{
    if (thal_pb_has(config->message, "instance_group"))
        return thal_pb_child_at(config->message, "instance_group", index);
    return thal_pb_create(config->message.store, "inference.ModelInstanceGroup");
}

static const char *group_name(thal_config *config, thal_pb group, size_t index)
{
    if (thal_pb_has(group, "name"))
        return thal_pb_string(group, "name");
    if (!thal_pb_has(config->message, "instance_group"))
        return config->name;
    const char *name = thal_arena_printf(&config->arena, "%s_%zu", config->name, index);
    group.store->failed |= !name;
    return name ? name : "";
}

static const thal_gpu *gpu_at(const thal_config *config, thal_pb group, size_t index)
{
    const thal_gpus *gpus = gpus_of(config);
    return thal_pb_has(group, "gpus") ? thal_gpus_find(gpus, thal_pb_int_at(group, "gpus", index))
                                      : &gpus->devices[index];
}

static const char *file_for(const thal_config *config, const thal_gpu *gpu)
{
    thal_pb message = config->message;
    for (thal_pb_entry entry = {0}; gpu && thal_pb_next(message, "cc_model_filenames", &entry);) {
        if (thal_view_is(entry.key, gpu->capability))
            return thal_pb_keep(message, entry.value);
    }
    return config->model_filename;
}

static bool plan_group(thal_config *config, size_t index, const char *version_directory,
                       thal_config_plan *plan)
{
    thal_arena *arena = &config->arena;
    thal_pb group = group_at(config, index);
    placement place;
    place_group(config, group, &place);
    const char *name = group_name(config, group, index);
    for (size_t i = 0; i < (size_t)place.count * place.device_count; i++) {
        const thal_gpu *gpu =
            place.kind == THAL_GROUP_GPU ? gpu_at(config, group, i % place.device_count) : NULL;
        thal_instance_info *instances =
            thal_arena_grow(arena, plan->instances, plan->count, sizeof *instances);
        thal_instance_info info = {
            .name = thal_arena_printf(arena, "%s_%zu", name, i / place.device_count),
            .kind = (thal_instance_kind)place.kind,
            .device = gpu ? gpu->number : 0,
            .path = thal_path_join(arena, version_directory, file_for(config, gpu)),
            .passive = thal_pb_int(group, "passive"),
        };
        if (!instances || !info.name || !info.path)
            return false;
        instances[plan->count++] = info;
        plan->instances = instances;
        plan->uses_gpu |= gpu != NULL;
    }
    return true;
}

thal_status thal_config_plan_instances(thal_config *config, const char *version_directory,
                                       thal_config_plan *out_plan)
{
    *out_plan = (thal_config_plan){0};
    THAL_TRY(thal_config_check_instances(config));
    for (size_t i = 0; i < group_count(config); i++) {
        if (!plan_group(config, i, version_directory, out_plan) || config->message.store->failed)
            return thal_fail_memory();
    }
    return THAL_OK;
}

static void warn_of_cpu(const thal_config *config, thal_pb group, const char *obstacle)
{
    const thal_config_state *state = thal_config_state_of(config);
    if (thal_pb_int(group, "kind") == THAL_GROUP_GPU)
        thal_config_warn(config, group, "kind",
                         "KIND_GPU runs on the CPU, because of --gpu-fallback=cpu: %s", obstacle);
    else if (thal_pb_has(group, "gpus"))
        thal_config_warn(config, group, "gpus", "this runs on the CPU, because %s", obstacle);
    else if (gpus_of(config)->count && !state->is_cpu_only)
        thal_config_warn(config, group, "kind",
                         "a GPU is visible, but the model runs on the CPU, because %s. If the CPU "
                         "is what you want, write instance_group { kind: KIND_CPU }",
                         obstacle);
}

static void settle_group(const thal_config *config, thal_pb group)
{
    placement place;
    place_group(config, group, &place);
    if (place.obstacle[0]) {
        warn_of_cpu(config, group, place.obstacle);
        thal_pb_clear(group, "gpus");
    } else if (place.kind == THAL_GROUP_GPU && !thal_pb_has(group, "gpus")) {
        for (size_t i = 0; i < place.device_count; i++)
            thal_pb_add_int(group, "gpus", gpus_of(config)->devices[i].number);
    }
    thal_pb_set_int(group, "kind", place.kind);
    thal_pb_set_int(group, "count", place.count);
}

void thal_config_settle_instances(thal_config *config)
{
    thal_pb message = config->message;
    if (!thal_pb_has(message, "instance_group"))
        thal_pb_set_string(thal_pb_add_child(message, "instance_group"), "name", config->name);
    for (size_t i = 0; i < thal_pb_count(message, "instance_group"); i++) {
        thal_pb group = thal_pb_child_at(message, "instance_group", i);
        thal_pb_set_string(group, "name", group_name(config, group, i));
        settle_group(config, group);
    }
}
