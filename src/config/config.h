/* A model's configuration: read as the user wrote it, then completed and checked.
 *
 * Every failure names the file, the line where there is one, and the fix. A completed config is
 * only read, and so may be shared between threads; thal_pb_string on it counts as a write. */
#ifndef THAL_CONFIG_H
#define THAL_CONFIG_H

#include "base/arena.h"
#include "base/view.h"
#include "device/gpu.h"
#include "proto/message.h"
#include "request/name_map.h"
#include "thalassa/backend.h"

/* An input or output. Neither shape includes the batch dimension. */
typedef struct thal_config_tensor {
    const char *name;
    thal_datatype datatype;
    const int64_t *dims; /* What clients see. */
    uint32_t rank;
    bool has_reshape;
    const int64_t *model_dims; /* What the model sees: reshape.shape, else `dims`. */
    uint32_t model_rank;
    bool optional;
    bool ragged;
    bool any_datatype;         /* The backend converts, or refuses, whichever a client sends. */
    const char *const *labels; /* The lines of label_filename. */
    size_t label_count;
    /* A bit for each dimension that is padded or trimmed, as the model sees them. Bit 0 stands for
     * the batch dimension, and is never set. */
    uint32_t padded_dims;
    thal_view pad_element; /* Of a padded input, as a tensor holds it. */
} thal_config_tensor;

/* Numbered like BatchInput.Kind in model_config.proto. */
typedef enum thal_batch_input_kind {
    THAL_BATCH_ELEMENT_COUNT,
    THAL_BATCH_ACCUMULATED_ELEMENT_COUNT,
    THAL_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO,
    THAL_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE,
    THAL_BATCH_ITEM_SHAPE,
    THAL_BATCH_ITEM_SHAPE_FLATTEN,
} thal_batch_input_kind;

/* One for each target_name of each batch_input or batch_output. */
typedef struct thal_config_batch_tensor {
    const char *name;
    const thal_config_tensor *source; /* An input that is not optional. */
    thal_batch_input_kind kind;       /* These two are only for a batch_input. */
    thal_datatype datatype;
} thal_config_batch_tensor;

/* The parameter with which auto-complete marks the batching that it added. A saved copy of the
 * config, from `analyze` or `check --print-config`, then behaves as the original did. */
#define THAL_AUTOMATIC_BATCHING "AUTOMATIC_BATCHING"
/* Its value where nobody chose the max_batch_size, which is then Triton's default. */
#define THAL_MEASURED_BATCHING "measured"
#define THAL_DEFAULT_MAX_BATCH_SIZE 4

/* How the rules differ for a model's backend. model/discovery/traits.c has each backend's. */
typedef struct thal_config_traits {
    /* Auto-complete adds inputs and batching even to a config that spells out all its tensors. */
    bool extends_whole_configs;
    bool has_two_cpu_instances; /* The default count of a CPU group is 2, not 1. */
    bool needs_gpu;
    bool takes_accelerators;  /* optimization.execution_accelerators */
    bool takes_engine_fields; /* profile, is_shape_tensor and is_non_linear_format_io */
    bool sees_input_order;    /* A model can read a request's inputs by position. */
    /* It scores rows of a table, whose cells may be missing. Its optional inputs are the columns
     * that it ignores. */
    bool is_table;
    /* A raw request to a table of one column fills that column, which may be text, not `matrix`. */
    bool takes_raw_column;
} thal_config_traits;

typedef struct thal_config {
    thal_pb message; /* inference.ModelConfig */
    thal_arena arena;

    /* Set once it is read. */
    const char *name;
    const char *path;      /* The config file, or NULL if there is none. */
    const char *directory; /* The model's folder. */
    const char *backend;   /* "" for an ensemble. */
    const char *platform;  /* May be "". */
    const char *model_filename;
    thal_config_traits traits;

    /* Set once it is complete. */
    uint32_t max_batch_size;
    /* The user set no max_batch_size, so it bounds batches only. A request may have any number of
     * rows, and its inputs may differ in their first dimensions. */
    bool takes_any_rows;
    bool batches_unasked; /* Auto-complete added the batching, so the row check must pass first. */
    bool is_padded;       /* It has dynamic_batching.padding. */
    bool measures_batch_limit; /* That check also finds the limit, in place of max_batch_size. */
    bool decoupled;
    bool has_sequence_step; /* An ensemble with a step that keeps sequences, at any depth. */
    bool cached;            /* It asks for the response cache, and the server has one. */
    const thal_config_tensor *inputs;
    size_t input_count;
    /* NULL, or an unlisted input that holds all of a table's columns and is sent in their place. */
    const thal_config_tensor *matrix;
    const thal_config_tensor *outputs;
    size_t output_count;
    const thal_config_batch_tensor *batch_inputs;
    size_t batch_input_count;
    const thal_config_batch_tensor *batch_outputs;
    size_t batch_output_count;
    thal_name_map inputs_by_name;
    thal_name_map outputs_by_name;
} thal_config;

/* Where one model lies. */
typedef struct thal_config_source {
    const char *name;
    const char *directory;
    const char *version_directory; /* Looked into to detect the backend. May be NULL. */
    const char *file_name; /* For a lone file in version_directory: no config file is read. */
    const char *json;      /* In place of the config file. May be NULL. */
} thal_config_source;

typedef struct thal_config_options {
    /* Required. For a model that is no ensemble, it settles backend, platform and
     * default_model_filename in the message, and sets `traits`. */
    thal_status (*detect_backend)(thal_config *config, const thal_config_source *source);

    bool auto_complete;
    const char *config_name;         /* Prefer configs/NAME.pbtxt. May be NULL. */
    uint32_t default_max_batch_size; /* For a model that can batch and does not say how far. */
    bool measures_batch_limits;      /* The user did not choose that default. */
    bool gpu_fallback;               /* KIND_GPU becomes KIND_CPU where no GPU can be used. */
    bool has_cache;
    bool every_problem;    /* A failure lists all that were found; see below. */
    const thal_gpus *gpus; /* Borrowed. May be NULL. */
} thal_config_options;

/* With `every_problem`, this stands between the problems in a failure's message. */
#define THAL_CONFIG_SEPARATOR "\x1e"

/* Reads the config file if there is one, checks what can be checked without the model, and fills
 * in name, backend, platform, default_model_filename and version_policy. The options are copied;
 * the schema must outlive the config. */
THAL_MUST_USE thal_status thal_config_read(const thal_schema *schema,
                                           const thal_config_source *source,
                                           const thal_config_options *options,
                                           thal_config **out_config);

/* Parses a config.pbtxt into an empty inference.ModelConfig. It fills in and validates nothing. */
THAL_MUST_USE thal_status thal_config_parse_file(const char *path, thal_pb out_message);

/* Copies a config that is not complete yet. Each version of a model completes its own copy. */
THAL_MUST_USE thal_status thal_config_clone(const thal_config *config, thal_config **out_config);

void thal_config_destroy(thal_config *config); /* Accepts NULL. */

/* Keeps those of the ascending `versions` that version_policy selects, and returns how many. */
size_t thal_config_select_versions(const thal_config *config, int64_t *versions, size_t count);

/* Before completion: replaces those top-level fields that the JSON object holds. */
THAL_MUST_USE thal_status thal_config_amend(thal_config *config, const char *json);

/* Every instance of a model, group by group. It lives as long as the config. */
typedef struct thal_config_plan {
    thal_instance_info *instances;
    size_t count; /* At least 1. */
    bool uses_gpu;
} thal_config_plan;

/* Works out the instances as completion will settle them, and leaves the groups as they are. */
THAL_MUST_USE thal_status thal_config_plan_instances(thal_config *config,
                                                     const char *version_directory,
                                                     thal_config_plan *out_plan);

/* Before completion: the backend cannot use a GPU. Takes `reason`; see `check_gpu` in backend.h. */
THAL_MUST_USE thal_status thal_config_decline_gpu(thal_config *config, thal_status reason);

/* Fills in tensors, max_batch_size and dynamic batching from `signature` (which may be NULL), and
 * preferred batch sizes and each instance group's name, kind and count; checks everything, against
 * the signature too; and reads the labels. */
THAL_MUST_USE thal_status thal_config_complete(thal_config *config,
                                               const thal_signature *signature);

/* Takes the outcome of a load that ended before completion, and returns it. With `every_problem`, a
 * failure gains what else is wrong with the config whatever the model is like. */
THAL_MUST_USE thal_status thal_config_survey(thal_config *config, thal_status status);

/* Logs one warning for each field that is set but that this server does not act on. */
void thal_config_warn_unused(const thal_config *config);

/* A THAL_INVALID_ARG that starts with the file and the line of `field` in `message`, a part of
 * this config; of the message itself if `field` is NULL or was not written. */
THAL_MUST_USE thal_status thal_config_fail(const thal_config *config, thal_pb message,
                                           const char *field, const char *format, ...)
    THAL_PRINTF(4, 5);

/* Logs a warning that starts in the same way. */
void thal_config_warn(const thal_config *config, thal_pb message, const char *field,
                      const char *format, ...) THAL_PRINTF(4, 5);

/* NULL if there is none of that name. `matrix` counts as an input. */
const thal_config_tensor *thal_config_input(const thal_config *config, const char *name);
const thal_config_tensor *thal_config_output(const thal_config *config, const char *name);

/* The most rows that a request may have, by the config that a server reports; 0 for no limit. */
static inline int64_t thal_config_row_limit(thal_pb message)
{
    bool is_automatic = thal_pb_find(message, "parameters", THAL_AUTOMATIC_BATCHING).message;
    return is_automatic ? 0 : thal_pb_int(message, "max_batch_size");
}

/* What it sets, or else the default for the device; 0 without padding. */
uint64_t thal_config_max_padded_elements(const thal_config *config, bool uses_gpu);

static inline bool thal_config_has_ragged_batches(const thal_config *config)
{
    bool found = config->batch_input_count || config->batch_output_count;
    for (size_t i = 0; i < config->input_count; i++)
        found |= config->inputs[i].ragged;
    return found;
}

/* Whether a completed config leaves the batch limit to the row check. False for a copy of it in
 * which someone has since chosen a size. */
bool thal_config_asks_for_measured_limit(thal_pb message);

/* False also for an input that the config does not list, such as a sequence's state. */
static inline bool thal_config_is_ragged(const thal_config *config, const char *name)
{
    const thal_config_tensor *input = thal_config_input(config, name);
    return input && input->ragged;
}

/* Whether it has sequences that outlast a request. An iterative model's do not. */
bool thal_config_keeps_sequences(const thal_config *config);

#endif
