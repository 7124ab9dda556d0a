#include "tools/analyze/study.h"

#include "base/checked.h"
#include "model/discovery/traits.h"
#include "os/system.h"

#include <inttypes.h>
#include <stdio.h>

#define KIND_GPU 1

static const char *thread_parameter(thal_pb config)
{
    return thal_backend_traits_of(thal_pb_string(config, "backend"))->thread_parameter;
}

static uint32_t configured_threads(thal_pb config)
{
    const char *key = thread_parameter(config);
    if (!key)
        return 0;
    thal_view text = thal_pb_view(thal_pb_find(config, "parameters", key), "string_value");
    uint64_t count;
    return thal_parse_u64(text.data, text.size, &count) && count <= UINT32_MAX ? (uint32_t)count
                                                                               : 0;
}

static uint32_t last(const thal_values *values)
{
    return values->items[values->count - 1];
}

static void plan_batching(thal_study *study, uint32_t max_batch_size)
{
    const thal_analyze_options *options = study->options;
    thal_search *search = &study->search;
    uint32_t rows = last(&search->request_batches);
    uint32_t low = THAL_MAX(options->batch.low, rows);
    /* No batch can hold more rows than are in flight. */
    uint64_t in_flight = THAL_MAX((uint64_t)rows * last(&search->loads), max_batch_size);
    uint32_t high = (uint32_t)THAL_MAX(THAL_MIN(options->batch.high, in_flight), low);
    search->knobs[THAL_KNOB_BATCH] = thal_values_doubling(low, high);
    if (max_batch_size > low && max_batch_size < high)
        thal_values_add(&search->knobs[THAL_KNOB_BATCH], max_batch_size);
    /* The search starts above 1: a batch of 2 often gains nothing, which would end it too early. */
    search->origin.knobs[THAL_KNOB_BATCH] = THAL_MAX(max_batch_size, 4 * rows);

    thal_values *delays = &search->knobs[THAL_KNOB_DELAY];
    thal_values_add(delays, 0);
    for (uint64_t delay_us = 200; delay_us < options->max_delay_us; delay_us *= 5)
        thal_values_add(delays, (uint32_t)delay_us);
    thal_values_add(delays, options->max_delay_us);
}

static void plan_threads(thal_study *study)
{
    uint32_t cores = thal_system_cpu_count();
    uint32_t most = study->options->max_threads ? study->options->max_threads : cores;
    uint32_t present = configured_threads(study->config);
    thal_values *threads = &study->search.knobs[THAL_KNOB_THREADS];
    *threads = thal_values_doubling(1, most);
    if (!present)
        thal_values_add(threads, 0);
    study->search.origin.knobs[THAL_KNOB_THREADS] = present;
}

thal_status thal_study_plan(thal_study *study)
{
    const thal_analyze_options *options = study->options;
    thal_search *search = &study->search;
    *search = options->search;
    thal_variant_facts facts = thal_study_facts(study, (thal_variant){0});
    uint32_t rows = last(&search->request_batches);
    if (rows > THAL_MAX(facts.max_batch_size, 1))
        return thal_fail(THAL_INVALID_ARG,
                         "--batch-sizes has %u, but the model's max_batch_size is %u; lower the "
                         "one or raise the other",
                         rows, facts.max_batch_size);
    if (options->default_only)
        return THAL_OK;
    if (thal_pb_has(study->config, "ensemble_scheduling")) {
        fprintf(stderr,
                "Note: '%s' is an ensemble, so only its load is varied; name its steps in "
                "--profile-models to tune them\n",
                study->model);
        return THAL_OK;
    }
    for (uint32_t count = options->instances.low; count <= options->instances.high; count++)
        thal_values_add(&search->knobs[THAL_KNOB_INSTANCES], count);
    search->origin.knobs[THAL_KNOB_INSTANCES] = facts.instances;
    if (facts.max_batch_size && !thal_pb_has(study->config, "sequence_batching"))
        plan_batching(study, facts.max_batch_size);
    if (thread_parameter(study->config) && !facts.on_gpu)
        plan_threads(study);
    return THAL_OK;
}

thal_status thal_study_record(thal_study *study, const thal_measurement *measured)
{
    thal_measurement *grown =
        thal_arena_grow(study->arena, study->history, study->count, sizeof *grown);
    if (!grown)
        return thal_fail_memory();
    grown[study->count++] = *measured;
    study->history = grown;
    return THAL_OK;
}

thal_pb thal_study_config(const thal_study *study, thal_variant variant)
{
    const uint32_t *knobs = variant.knobs;
    thal_pb config = thal_pb_create(study->config.store, "inference.ModelConfig");
    thal_pb_copy(config, study->config);
    if (knobs[THAL_KNOB_INSTANCES]) {
        if (!thal_pb_count(config, "instance_group"))
            thal_pb_add_child(config, "instance_group");
        for (size_t i = 0; i < thal_pb_count(config, "instance_group"); i++)
            thal_pb_set_int(thal_pb_child_at(config, "instance_group", i), "count",
                            knobs[THAL_KNOB_INSTANCES]);
    }
    if (knobs[THAL_KNOB_BATCH]) {
        thal_pb_set_int(config, "max_batch_size", knobs[THAL_KNOB_BATCH]);
        thal_pb batching = thal_pb_mutable(config, "dynamic_batching");
        thal_pb_clear(batching, "preferred_batch_size");
        thal_pb_set_int(batching, "max_queue_delay_microseconds", knobs[THAL_KNOB_DELAY]);
        /* The row check stays, but the limit is now this one. */
        if (thal_pb_find(config, "parameters", THAL_AUTOMATIC_BATCHING).message)
            thal_pb_set_string(thal_pb_put(config, "parameters", THAL_AUTOMATIC_BATCHING),
                               "string_value", "true");
    }
    const char *key = thread_parameter(config);
    if (knobs[THAL_KNOB_THREADS] && key) {
        char count[16];
        snprintf(count, sizeof count, "%u", knobs[THAL_KNOB_THREADS]);
        thal_pb_set_string(thal_pb_put(config, "parameters", key), "string_value", count);
    }
    return config;
}

/* Whether history[index] is the first measurement of its variant. */
static bool introduces(const thal_study *study, size_t index)
{
    for (size_t i = index; i > 0; i--) {
        if (thal_variant_equal(study->history[i - 1].trial.variant,
                               study->history[index].trial.variant))
            return false;
    }
    return true;
}

static void name_variant(const thal_study *study, thal_variant variant, thal_variant_facts *facts)
{
    size_t number = 0;
    for (size_t i = 0; i < study->count; i++) {
        thal_variant earlier = study->history[i].trial.variant;
        if (thal_variant_equal(earlier, variant))
            break;
        number += !thal_variant_is_default(earlier) && introduces(study, i);
    }
    thal_arena *arena = study->arena;
    bool is_default = thal_variant_is_default(variant);
    const char *name = is_default ? thal_arena_printf(arena, "%s_config_default", study->model)
                                  : thal_arena_printf(arena, "%s_config_%zu", study->model, number);
    const char *short_name =
        is_default ? "default" : thal_arena_printf(arena, "config %zu", number);
    study->config.store->failed |= !name || !short_name;
    facts->name = name ? name : "";
    facts->short_name = short_name ? short_name : "";
}

thal_variant_facts thal_study_facts(const thal_study *study, thal_variant variant)
{
    const uint32_t *knobs = variant.knobs;
    thal_pb config = study->config;
    thal_pb group = thal_pb_count(config, "instance_group")
                        ? thal_pb_child_at(config, "instance_group", 0)
                        : (thal_pb){0};
    thal_variant_facts facts = {
        .instances = group.message ? (uint32_t)thal_pb_int(group, "count") : 0,
        .on_gpu = group.message && thal_pb_int(group, "kind") == KIND_GPU,
        .max_batch_size = (uint32_t)thal_pb_int(config, "max_batch_size"),
        .is_limit_measured = !knobs[THAL_KNOB_BATCH] && thal_config_asks_for_measured_limit(config),
        .dynamic_batching = thal_pb_has(config, "dynamic_batching"),
        .delay_us = (uint64_t)thal_pb_int(thal_pb_child(config, "dynamic_batching"),
                                          "max_queue_delay_microseconds"),
        .threads = knobs[THAL_KNOB_THREADS] ? knobs[THAL_KNOB_THREADS] : configured_threads(config),
    };
    if (knobs[THAL_KNOB_INSTANCES])
        facts.instances = knobs[THAL_KNOB_INSTANCES];
    if (knobs[THAL_KNOB_BATCH]) {
        facts.max_batch_size = knobs[THAL_KNOB_BATCH];
        facts.dynamic_batching = true;
        facts.delay_us = knobs[THAL_KNOB_DELAY];
    }
    name_variant(study, variant, &facts);
    return facts;
}

void thal_variant_describe(const thal_variant_facts *facts, thal_text *text)
{
    if (facts->instances)
        thal_text_printf(text, "%u instance%s, ", facts->instances,
                         facts->instances == 1 ? "" : "s");
    if (facts->is_limit_measured)
        thal_text_add(text, "batches of a measured size");
    else if (facts->dynamic_batching)
        thal_text_printf(text, "batches of up to %u", facts->max_batch_size);
    else
        thal_text_add(text, "no dynamic batching");
    if (facts->delay_us)
        thal_text_printf(text, ", a queue delay of %" PRIu64 " µs", facts->delay_us);
    if (facts->threads)
        thal_text_printf(text, ", %u thread%s", facts->threads, facts->threads == 1 ? "" : "s");
}

const thal_measurement *thal_study_baseline(const thal_study *study)
{
    for (size_t i = 0; i < study->state.ranked_count; i++) {
        if (thal_variant_is_default(study->state.ranking[i].trial.variant))
            return &study->state.ranking[i];
    }
    return NULL;
}
