/* One model under analysis: its config, the space to search and what has been measured. */
#ifndef THAL_ANALYZE_STUDY_H
#define THAL_ANALYZE_STUDY_H

#include "base/arena.h"
#include "proto/message.h"
#include "tools/analyze/analyze.h"

typedef struct thal_study {
    const thal_analyze_options *options;
    thal_arena *arena; /* Borrowed, as is the config's store. */
    const char *model;
    const char *directory; /* The model's folder, or NULL if it is not on this machine. */
    const char *checkpoint_path;
    const char *report_path;

    thal_pb config;       /* The unchanged one, as the server completed it. */
    uint64_t fingerprint; /* Of all that a measurement depends on, apart from its trial. */
    thal_search search;
    thal_measurement *history;
    size_t count;
    thal_search_state state;
} thal_study;

/* Sets `search` from the options and from what `config` allows. */
THAL_MUST_USE thal_status thal_study_plan(thal_study *study);

THAL_MUST_USE thal_status thal_study_record(thal_study *study, const thal_measurement *measured);

/* A changed copy of the config, in the same store. */
thal_pb thal_study_config(const thal_study *study, thal_variant variant);

/* What a variant comes to, with the knobs that it leaves alone read from the config. */
typedef struct thal_variant_facts {
    const char *name;       /* MODEL_config_default, or MODEL_config_N in the order of measuring. */
    const char *short_name; /* "default" or "config N" */
    uint32_t instances;
    bool on_gpu;
    uint32_t max_batch_size;
    bool is_limit_measured; /* By the server, in place of max_batch_size. */
    bool dynamic_batching;
    uint64_t delay_us;
    uint32_t threads; /* 0 for the backend's own choice. */
} thal_variant_facts;
thal_variant_facts thal_study_facts(const thal_study *study, thal_variant variant);

/* Appends words such as "2 instances, batches of up to 8". */
void thal_variant_describe(const thal_variant_facts *facts, thal_text *text);

/* The unchanged config's place in the ranking, or NULL if it failed. */
const thal_measurement *thal_study_baseline(const thal_study *study);

#endif
