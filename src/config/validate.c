/* The rules that hold whatever the model's tensors turn out to be. */
#include "config/internal.h"

#include "os/file.h"

static thal_status check_sizes(const thal_config *config)
{
    static const char *const lists[] = {"input", "output", "batch_input", "batch_output"};
    thal_pb message = config->message;
    if (thal_pb_int(message, "max_batch_size") < 0)
        return thal_config_fail(config, message, "max_batch_size",
                                "max_batch_size is negative; write the largest batch to accept, "
                                "or 0 for a model that does not batch");
    for (size_t i = 0; i < THAL_COUNT(lists); i++) {
        if (thal_pb_count(message, lists[i]) > THAL_CONFIG_MOST_TENSORS)
            return thal_config_fail(config, message, lists[i], "'%s' has more than %d entries",
                                    lists[i], THAL_CONFIG_MOST_TENSORS);
    }
    return THAL_OK;
}

static thal_status check_file_names(const thal_config *config)
{
    thal_pb message = config->message;
    if (strchr(config->backend, '/') || config->backend[0] == '.')
        return thal_config_fail(config, message, "backend",
                                "backend \"%s\" is a path; write only its name, and pass its "
                                "parent folder as --backend-directory",
                                config->backend);
    THAL_TRY(thal_config_check_file_name(config, message, "default_model_filename"));
    THAL_TRY(thal_config_check_file_name(config, message, "runtime"));
    THAL_CONFIG_EACH (output, message, "output")
        THAL_TRY(thal_config_check_file_name(config, output, "label_filename"));
    thal_pb sequence = thal_pb_child(message, "sequence_batching");
    THAL_CONFIG_EACH (state, sequence, "state") {
        THAL_CONFIG_EACH (initial, state, "initial_state")
            THAL_TRY(thal_config_check_file_name(config, initial, "data_file"));
    }
    for (thal_pb_entry entry = {0}; thal_pb_next(message, "cc_model_filenames", &entry);) {
        if (!thal_path_stays_inside(thal_pb_keep(message, entry.value)))
            return thal_config_fail(config, message, "cc_model_filenames",
                                    "\"%.*s\" leaves the model's folder; name a file in the "
                                    "version folder",
                                    THAL_VIEW(entry.value));
    }
    return THAL_OK;
}

static thal_status check_version_policy(const thal_config *config)
{
    thal_pb policy = thal_pb_child(config->message, "version_policy");
    thal_pb latest = thal_pb_child(policy, "latest");
    if (latest.message && !thal_pb_has(latest, "num_versions"))
        return thal_config_fail(config, latest, "num_versions",
                                "version_policy selects no version; write latest { num_versions: "
                                "1 }");
    thal_pb specific = thal_pb_child(policy, "specific");
    if (specific.message && !thal_pb_has(specific, "versions"))
        return thal_config_fail(config, specific, "versions",
                                "version_policy selects no version; list some, as in specific { "
                                "versions: [1] }");
    return THAL_OK;
}

static thal_status check_warmup_input(const thal_config *config, thal_view name, thal_pb input)
{
    if (!thal_pb_has(input, "data_type"))
        return thal_config_fail(config, input, NULL,
                                "warm-up input '%.*s' has no data_type; give it the input's own",
                                THAL_VIEW(name));
    if (!thal_pb_has(input, "zero_data") && !thal_pb_has(input, "random_data") &&
        !thal_pb_has(input, "input_data_file"))
        return thal_config_fail(config, input, NULL,
                                "warm-up input '%.*s' has no data; add zero_data: true, "
                                "random_data: true or an input_data_file",
                                THAL_VIEW(name));
    for (size_t i = 0; i < thal_pb_count(input, "dims"); i++) {
        if (thal_pb_int_at(input, "dims", i) < 0)
            return thal_config_fail(config, input, "dims",
                                    "warm-up input '%.*s' has a variable dimension; write the "
                                    "size to warm up with",
                                    THAL_VIEW(name));
    }
    return thal_config_check_file_name(config, input, "input_data_file");
}

static thal_status check_warmup(const thal_config *config)
{
    THAL_CONFIG_EACH (sample, config->message, "model_warmup") {
        for (thal_pb_entry entry = {0}; thal_pb_next(sample, "inputs", &entry);)
            THAL_TRY(check_warmup_input(config, entry.key, entry.child));
    }
    return THAL_OK;
}

static thal_status check_metric(const thal_config *config, thal_pb control)
{
    if (!thal_pb_has(thal_pb_child(control, "metric_identifier"), "family"))
        return thal_config_fail(config, control, "metric_identifier",
                                "this metric_control names no metric; add metric_identifier { "
                                "family: \"nv_inference_first_response_histogram_ms\" }");
    thal_pb options = thal_pb_child(control, "histogram_options");
    size_t count = thal_pb_count(options, "buckets");
    if (!count)
        return thal_config_fail(config, control, "histogram_options",
                                "this metric_control has no buckets; add some, as in "
                                "histogram_options { buckets: [1, 10, 100] }");
    for (size_t i = 1; i < count; i++) {
        if (!(thal_pb_double_at(options, "buckets", i - 1) <
              thal_pb_double_at(options, "buckets", i)))
            return thal_config_fail(config, options, "buckets",
                                    "the buckets are out of order; make each larger than the one "
                                    "before");
    }
    return THAL_OK;
}

static thal_status check_cache(const thal_config *config)
{
    thal_pb message = config->message;
    if (!thal_pb_has(thal_pb_child(message, "response_cache"), "enable"))
        return THAL_OK;
    bool decoupled = thal_pb_has(thal_pb_child(message, "model_transaction_policy"), "decoupled");
    if (decoupled || thal_pb_has(message, "sequence_batching"))
        return thal_config_fail(config, message, "response_cache",
                                "the answers of a %s model cannot be cached; remove response_cache",
                                decoupled ? "decoupled" : "sequence");
    return THAL_OK;
}

static thal_status check_ensemble(const thal_config *config, thal_pb ensemble)
{
    static const char *const foreign[] = {"instance_group", "optimization", "model_warmup"};
    static const thal_pair needed[] = {
        {"model_name", "model_name: \"NAME\""},
        {"input_map", "input_map { key: \"ITS_INPUT\" value: \"ENSEMBLE_TENSOR\" }"},
        {"output_map", "output_map { key: \"ITS_OUTPUT\" value: \"ENSEMBLE_TENSOR\" }"},
    };
    for (size_t i = 0; i < THAL_COUNT(foreign); i++) {
        if (thal_pb_has(config->message, foreign[i]))
            return thal_config_fail(config, config->message, foreign[i],
                                    "an ensemble runs nothing itself; move '%s' to the configs of "
                                    "its steps",
                                    foreign[i]);
    }
    if (!thal_pb_has(ensemble, "step"))
        return thal_config_fail(config, ensemble, "step",
                                "the ensemble has no steps; add step { model_name: ... }");
    THAL_CONFIG_EACH (step, ensemble, "step") {
        for (size_t i = 0; i < THAL_COUNT(needed); i++) {
            if (!thal_pb_has(step, needed[i].key))
                return thal_config_fail(config, step, NULL, "this step has no %s; add %s",
                                        needed[i].key, needed[i].value);
        }
    }
    return THAL_OK;
}

thal_status thal_config_validate(const thal_config *config)
{
    THAL_TRY(check_sizes(config));
    thal_status status = check_file_names(config);
    THAL_CONFIG_ALSO(config, status, check_version_policy(config));
    THAL_CONFIG_ALSO(config, status, check_cache(config));
    THAL_CONFIG_EACH (control, thal_pb_child(config->message, "model_metrics"), "metric_control")
        THAL_CONFIG_ALSO(config, status, check_metric(config, control));
    thal_pb ensemble = thal_pb_child(config->message, "ensemble_scheduling");
    THAL_CONFIG_ALSO(config, status,
                     ensemble.message ? check_ensemble(config, ensemble) : check_warmup(config));
    if (!ensemble.message)
        THAL_CONFIG_ALSO(config, status, thal_config_check_instances(config));
    return status;
}

/* Building the tensors reads label files and trusts list sizes, so those checks must pass first. */
static bool is_safe_to_build(const thal_config *config)
{
    thal_status status = check_sizes(config);
    if (!status)
        status = check_file_names(config);
    bool safe = !status;
    thal_status_free(status);
    return safe;
}

thal_status thal_config_survey(thal_config *config, thal_status status)
{
    if (!status || !thal_config_state_of(config)->options.every_problem ||
        !is_safe_to_build(config))
        return status;
    /* Incomplete tensors are not checked, since the model might have filled them in. */
    config->max_batch_size = (uint32_t)thal_pb_int(config->message, "max_batch_size");
    if (thal_config_spells_out(config, "input") && thal_config_spells_out(config, "output"))
        status = thal_config_join(status, thal_config_build_tensors(config));
    if (config->max_batch_size)
        status = thal_config_join(status, thal_config_settle_scheduler(config));
    return status;
}
