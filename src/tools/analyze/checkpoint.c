#include "tools/analyze/checkpoint.h"

#include "base/checked.h"
#include "base/number.h"
#include "os/file.h"
#include "tools/analyze/files.h"
#include "json/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define FORMAT_VERSION 1
#define MAX_BYTES (8 << 20)

typedef struct field {
    const char *key;
    size_t offset;
} field;

static const field counts[] = {
    {"max_batch_size", offsetof(thal_measurement, trial.variant.knobs[THAL_KNOB_BATCH])},
    {"instances", offsetof(thal_measurement, trial.variant.knobs[THAL_KNOB_INSTANCES])},
    {"threads", offsetof(thal_measurement, trial.variant.knobs[THAL_KNOB_THREADS])},
    {"queue_delay_us", offsetof(thal_measurement, trial.variant.knobs[THAL_KNOB_DELAY])},
    {"request_batch", offsetof(thal_measurement, trial.request_batch)},
    {"load", offsetof(thal_measurement, trial.load)},
};

static const field figures[] = {
    {"throughput", offsetof(thal_measurement, throughput)},
    {"p50_ms", offsetof(thal_measurement, p50_ms)},
    {"p99_ms", offsetof(thal_measurement, p99_ms)},
    {"memory_bytes", offsetof(thal_measurement, memory_bytes)},
    {"gpu_memory_bytes", offsetof(thal_measurement, gpu_memory_bytes)},
    {"gpu_utilization", offsetof(thal_measurement, gpu_utilization)},
};

static bool read_measurement(const thal_json *object, thal_measurement *out)
{
    const thal_json *confirms = thal_json_member(object, "confirms");
    if (!confirms || confirms->kind != THAL_JSON_BOOL)
        return false;
    *out = (thal_measurement){.trial.confirms = confirms->as.boolean};
    for (size_t i = 0; i < THAL_COUNT(counts); i++) {
        const thal_json *member = thal_json_member(object, counts[i].key);
        uint64_t count;
        if (!member || !thal_json_to_u64(member, &count) || count > INT32_MAX)
            return false;
        *(uint32_t *)(void *)((char *)out + counts[i].offset) = (uint32_t)count;
    }
    for (size_t i = 0; i < THAL_COUNT(figures); i++) {
        const thal_json *member = thal_json_member(object, figures[i].key);
        double *figure = (void *)((char *)out + figures[i].offset);
        if (!member || !thal_json_to_double(member, figure) || !isfinite(*figure) || *figure < 0)
            return false;
    }
    return out->throughput > 0;
}

static bool has_number(const thal_json *root, const char *key, uint64_t expected)
{
    const thal_json *member = thal_json_member(root, key);
    uint64_t number;
    return member && thal_json_to_u64(member, &number) && number == expected;
}

static thal_status read_file(thal_study *study, thal_arena *scratch)
{
    char *bytes;
    size_t size;
    const thal_json *root;
    THAL_TRY(thal_file_read(scratch, study->checkpoint_path, MAX_BYTES, &bytes, &size));
    THAL_TRY(thal_json_parse(scratch, bytes, size, &root));
    if (!has_number(root, "thalassa_analyze_checkpoint", FORMAT_VERSION))
        return thal_fail(THAL_INVALID_ARG, "its format is not version %d", FORMAT_VERSION);
    if (!has_number(root, "fingerprint", study->fingerprint)) {
        fprintf(stderr,
                "Note: the model or the way of measuring has changed since %s was written; "
                "starting afresh\n",
                study->checkpoint_path);
        return THAL_OK;
    }
    const thal_json *list = thal_json_member(root, "measurements");
    if (!list || list->kind != THAL_JSON_ARRAY)
        return thal_fail(THAL_INVALID_ARG, "it has no list of measurements");
    for (size_t i = 0; i < list->size; i++) {
        thal_measurement measured;
        if (!read_measurement(&list->as.items[i], &measured))
            return thal_fail(THAL_INVALID_ARG, "measurement %zu is damaged", i + 1);
        THAL_TRY(thal_study_record(study, &measured));
    }
    fprintf(stderr, "Resuming with %zu measurements from %s; delete it to measure afresh\n",
            study->count, study->checkpoint_path);
    return THAL_OK;
}

thal_status thal_checkpoint_read(thal_study *study)
{
    if (!thal_path_exists(study->checkpoint_path))
        return THAL_OK;
    thal_arena scratch = {0};
    thal_status status = read_file(study, &scratch);
    thal_arena_deinit(&scratch);
    return thal_status_prefix(status, "cannot resume from '%s' (delete it to start afresh)",
                              study->checkpoint_path);
}

static void write_measurement(const thal_measurement *measured, thal_text *text)
{
    const char *base = (const char *)measured;
    thal_text_printf(text, "\n{\"confirms\":%s", measured->trial.confirms ? "true" : "false");
    for (size_t i = 0; i < THAL_COUNT(counts); i++)
        thal_text_printf(text, ",\"%s\":%u", counts[i].key,
                         *(const uint32_t *)(const void *)(base + counts[i].offset));
    for (size_t i = 0; i < THAL_COUNT(figures); i++) {
        thal_text_printf(text, ",\"%s\":", figures[i].key);
        thal_text_add_double(text, *(const double *)(const void *)(base + figures[i].offset));
    }
    thal_text_add(text, "}");
}

thal_status thal_checkpoint_write(const thal_study *study)
{
    thal_text text = {0};
    thal_text_printf(&text,
                     THAL_CHECKPOINT_SIGNATURE "%d,\"fingerprint\":%" PRIu64 ",\"measurements\":[",
                     FORMAT_VERSION, study->fingerprint);
    const char *separator = "";
    for (size_t i = 0; i < study->count; i++) {
        if (study->history[i].failed)
            continue;
        thal_text_add(&text, separator);
        write_measurement(&study->history[i], &text);
        separator = ",";
    }
    thal_text_add(&text, "\n]}\n");
    return thal_file_publish(study->checkpoint_path, &text);
}
