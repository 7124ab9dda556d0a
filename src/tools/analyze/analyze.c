#include "tools/analyze/analyze.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/spelling.h"
#include "config/config.h"
#include "os/file.h"
#include "repository/fingerprint.h"
#include "tools/analyze/checkpoint.h"
#include "tools/analyze/files.h"
#include "tools/analyze/output.h"
#include "tools/analyze/plot.h"
#include "tools/analyze/profiler.h"
#include "tools/analyze/report.h"

#include <stdio.h>
#include <sys/stat.h>

typedef struct analysis {
    const thal_analyze_options *options;
    thal_arena arena;
    thal_pb_store store;
    thal_profiler profiler;
    thal_study *studies;
    const char *csv_path;
    uint64_t spent_ns; /* On the trials of this run. */
    size_t trial_count;
} analysis;

static thal_status fail_unknown_model(thal_study *study)
{
    const char **names;
    size_t count;
    const char *repository = study->options->repository;
    THAL_TRY(thal_directory_list(study->arena, repository, &names, &count));
    thal_spelling spelling = {.typed = study->model};
    for (size_t i = 0; i < count; i++)
        thal_spelling_offer(&spelling, names[i]);
    if (spelling.best)
        return thal_fail(THAL_NOT_FOUND, "'%s' has no model '%s'; did you mean '%s'?", repository,
                         study->model, spelling.best);
    return thal_fail(THAL_NOT_FOUND,
                     "'%s' has no model '%s'; --profile-models takes the names of its folders",
                     repository, study->model);
}

/* Refuses a source model that links into the output folder, since that folder will be emptied. */
static thal_status check_links(const thal_study *study)
{
    const char **names;
    size_t count;
    THAL_TRY(thal_directory_list(study->arena, study->directory, &names, &count));
    for (size_t i = 0; i < count; i++) {
        const char *path = thal_path_join(study->arena, study->directory, names[i]);
        if (!path)
            return thal_fail_memory();
        if (thal_path_is_within(path, study->options->output_repository))
            return thal_fail(THAL_INVALID_ARG,
                             "'%s' lies in the output repository, which gets emptied; give another "
                             "--output-model-repository-path",
                             path);
    }
    return THAL_OK;
}

static thal_status locate(thal_study *study)
{
    const thal_analyze_options *options = study->options;
    if (study->model[0] == '.' || strchr(study->model, '/'))
        return thal_fail(THAL_INVALID_ARG, "'%s' is a path; --profile-models takes models' names",
                         study->model);
    if (!options->repository)
        return THAL_OK;
    study->directory = thal_path_join(study->arena, options->repository, study->model);
    if (!study->directory)
        return thal_fail_memory();
    if (!thal_path_is_directory(study->directory))
        return fail_unknown_model(study);
    if (thal_path_is_within(options->output_repository, study->directory) ||
        thal_path_is_within(study->directory, options->output_repository) ||
        thal_path_is_within(options->export_path, study->directory) ||
        thal_path_is_within(options->checkpoint_directory, study->directory))
        return thal_fail(THAL_INVALID_ARG,
                         "the results would change the source folder '%s'; keep "
                         "--output-model-repository-path, --export-path and "
                         "--checkpoint-directory apart from it",
                         study->directory);
    return check_links(study);
}

/* Makes the folder, and checks that the file in it may be written. */
static thal_status reserve(thal_arena *arena, const char *folder, const char *name,
                           const char *signature, const char *flag, const char **out_path)
{
    *out_path = folder && name ? thal_path_join(arena, folder, name) : NULL;
    if (!*out_path)
        return thal_fail_memory();
    THAL_TRY(thal_folder_make(arena, folder));
    return thal_file_claim(*out_path, signature, flag);
}

static thal_status reserve_files(thal_study *study)
{
    const thal_analyze_options *options = study->options;
    thal_arena *arena = study->arena;
    THAL_TRY(reserve(arena, options->checkpoint_directory,
                     thal_arena_printf(arena, "%s.json", study->model), THAL_CHECKPOINT_SIGNATURE,
                     "--checkpoint-directory", &study->checkpoint_path));
    if (options->skip_report)
        return THAL_OK;
    const char *folder =
        thal_arena_printf(arena, "%s/reports/summaries/%s", options->export_path, study->model);
    return reserve(arena, folder, "result_summary.html", THAL_REPORT_SIGNATURE, "--export-path",
                   &study->report_path);
}

/* Checks that the results can be written, before any time is spent on measuring. */
static thal_status prepare(analysis *self)
{
    const thal_analyze_options *options = self->options;
    self->studies = THAL_ARENA_NEW(&self->arena, thal_study, options->models.count);
    if (!self->studies)
        return thal_fail_memory();
    for (size_t i = 0; i < options->models.count; i++) {
        self->studies[i] = (thal_study){
            .options = options, .arena = &self->arena, .model = options->models.items[i]};
        THAL_TRY(locate(&self->studies[i]));
    }
    THAL_TRY(thal_output_claim(&self->arena, options));
    for (size_t i = 0; i < options->models.count; i++)
        THAL_TRY(reserve_files(&self->studies[i]));
    return reserve(&self->arena, thal_path_join(&self->arena, options->export_path, "results"),
                   "metrics-model-inference.csv", THAL_CSV_SIGNATURE, "--export-path",
                   &self->csv_path);
}

static void describe_words(thal_words words, thal_text *text)
{
    for (size_t i = 0; i < words.count; i++)
        thal_text_printf(text, "%s\n", words.items[i]);
    thal_text_add(text, "\n");
}

/* Leaves out the AUTOMATIC_BATCHING parameter, which the server adds, so that a checkpoint matches
 * whichever server completed the config. */
static void describe_config(thal_pb config, thal_text *text)
{
    thal_pb copy = thal_pb_create(config.store, "inference.ModelConfig");
    thal_pb_copy(copy, config);
    thal_pb_clear(copy, "parameters");
    for (thal_pb_entry entry = {0}; thal_pb_next(config, "parameters", &entry);) {
        if (!thal_view_is(entry.key, THAL_AUTOMATIC_BATCHING))
            thal_pb_copy(thal_pb_put(copy, "parameters", thal_pb_keep(copy, entry.key)),
                         entry.child);
    }
    thal_pb_write_text(copy, text);
}

static thal_status take_fingerprint(thal_study *study, const char *program)
{
    const thal_analyze_options *options = study->options;
    uint64_t hash = THAL_HASH_START;
    if (study->directory)
        THAL_TRY(thal_fingerprint_model(
            &(thal_location){.name = study->model, .directory = study->directory}, &hash));
    thal_text text = {0};
    describe_config(study->config, &text);
    thal_text_printf(&text, "%d %d %u %s\n", options->grpc, options->by_rate, options->window_ms,
                     program ? program : "");
    if (options->remote)
        thal_text_add(&text, options->grpc ? options->grpc_address : options->http_address);
    describe_words(options->server_flags, &text);
    describe_words(options->shapes, &text);
    describe_words(options->input_data, &text);
    for (size_t i = 0; i < options->input_data.count; i++) {
        struct stat info;
        if (stat(options->input_data.items[i], &info) == 0)
            hash = thal_hash(hash, &info.st_mtim, sizeof info.st_mtim);
    }
    study->fingerprint = thal_hash(hash, text.data, text.size);
    bool failed = text.failed;
    thal_text_deinit(&text);
    return failed ? thal_fail_memory() : THAL_OK;
}

static void show_variant(const thal_study *study, thal_trial trial)
{
    thal_variant_facts facts = thal_study_facts(study, trial.variant);
    thal_text text = {0};
    thal_variant_describe(&facts, &text);
    fprintf(stderr, "%s %s: %s\n", trial.confirms ? "Confirming" : "Measuring", facts.name,
            thal_text_string(&text));
    thal_text_deinit(&text);
}

static void show_progress(const analysis *self, const thal_study *study, thal_status failure)
{
    const thal_measurement *m = &study->history[study->count - 1];
    size_t left = study->state.trials_left;
    fprintf(stderr, "  [%3zu/%-3zu] %s %-4u ", study->count, study->count + left,
            self->options->by_rate ? "rate" : "concurrency", m->trial.load);
    if (failure) {
        fprintf(stderr, "failed: %s\n", thal_status_message(failure));
        return;
    }
    unsigned left_s = (unsigned)(self->spent_ns / self->trial_count * left / THAL_NS_PER_S);
    fprintf(stderr, "%8s infer/s, p99 %6s ms; about %u:%02u left\n",
            thal_figure_of(m->throughput).text, thal_figure_of(m->p99_ms).text, left_s / 60,
            left_s % 60);
}

/* A config that does not load, or fails under load, is dropped from the search. A failure of the
 * very first trial ends the run, because the requests are then at fault. */
static thal_status run_trial(analysis *self, thal_study *study)
{
    uint64_t start_ns = thal_now_ns();
    thal_measurement measured;
    thal_status failure =
        thal_profiler_measure(&self->profiler, study, study->state.next, &measured);
    if (failure &&
        (!study->count || *self->options->interrupted || !thal_profiler_is_usable(&self->profiler)))
        return failure;
    self->spent_ns += thal_now_ns() - start_ns;
    self->trial_count++;
    thal_status status = thal_study_record(study, &measured);
    if (!status)
        status = thal_checkpoint_write(study);
    if (!status) {
        study->state = thal_search_advance(&study->search, study->history, study->count);
        show_progress(self, study, failure);
    }
    thal_status_free(failure);
    return status;
}

static thal_status search(analysis *self, thal_study *study)
{
    THAL_TRY(thal_profiler_begin(&self->profiler, study, &self->store));
    THAL_TRY(thal_study_plan(study));
    THAL_TRY(take_fingerprint(study, self->profiler.program));
    THAL_TRY(thal_checkpoint_read(study));
    study->state = thal_search_advance(&study->search, study->history, study->count);
    thal_trial previous = {0};
    while (study->state.trials_left) {
        thal_trial trial = study->state.next;
        if (!previous.load || previous.confirms != trial.confirms ||
            !thal_variant_equal(previous.variant, trial.variant))
            show_variant(study, trial);
        previous = trial;
        THAL_TRY(run_trial(self, study));
    }
    if (!study->state.ranked_count)
        return thal_fail(THAL_UNAVAILABLE, "no config could be measured twice; see above for why");
    if (study->search.goal.gpu_memory_bytes > 0 && study->state.ranking[0].gpu_memory_bytes == 0)
        fputs("Warning: the server reports no GPU, so --gpu-memory-budget limits nothing\n",
              stderr);
    return THAL_OK;
}

static thal_status print_results(const analysis *self)
{
    const thal_analyze_options *options = self->options;
    thal_text text = {0};
    if (options->json) {
        thal_report_json(self->studies, options->models.count, &text);
    } else {
        for (const thal_study *study = self->studies; study < self->studies + options->models.count;
             study++) {
            thal_report_summary(study, &text);
            thal_text_printf(&text, "\nBest config   %s/%s/config.pbtxt\n",
                             options->output_repository, study->model);
            if (study->report_path)
                thal_text_printf(&text, "Report        %s\n", study->report_path);
        }
        thal_text_printf(&text, "Measurements  %s\n", self->csv_path);
    }
    fputs(thal_text_string(&text), stdout);
    fflush(stdout);
    bool failed = text.failed || self->store.failed;
    thal_text_deinit(&text);
    return failed ? thal_fail_memory() : THAL_OK;
}

static thal_status write_results(const analysis *self)
{
    size_t count = self->options->models.count;
    thal_text csv = {0};
    thal_report_csv(self->studies, count, &csv);
    THAL_TRY(thal_file_publish(self->csv_path, &csv));
    for (size_t i = 0; i < count && !self->options->skip_report; i++) {
        thal_text html = {0};
        thal_report_html(&self->studies[i], &html);
        THAL_TRY(thal_file_publish(self->studies[i].report_path, &html));
    }
    THAL_TRY(thal_output_write(self->studies, count));
    return print_results(self);
}

static thal_status run(analysis *self)
{
    THAL_TRY(prepare(self));
    const thal_study *end = self->studies + self->options->models.count;
    for (thal_study *study = self->studies; study < end; study++) {
        thal_status status = search(self, study);
        thal_profiler_end(&self->profiler, study);
        if (status && *self->options->interrupted) {
            thal_status_free(status);
            return thal_fail(THAL_CANCELLED,
                             "interrupted with %zu measurements of '%s' saved; run the same "
                             "command to resume",
                             study->count, study->model);
        }
        THAL_TRY(thal_status_prefix(status, "model '%s'", study->model));
    }
    THAL_TRY(write_results(self));
    for (const thal_study *study = self->studies; study < end; study++) {
        if (!thal_goal_is_met(&study->search.goal, &study->state.ranking[0]))
            return thal_fail(THAL_INVALID_ARG,
                             "no config of '%s' meets the limits; loosen them and run again, "
                             "which reuses the measurements",
                             study->model);
    }
    return THAL_OK;
}

thal_status thal_analyze(const thal_analyze_options *options)
{
    thal_schema *schema;
    THAL_TRY(thal_schema_create(&schema));
    analysis self = {
        .options = options,
        .profiler = {.options = options, .program = options->remote ? NULL : options->server_path}};
    thal_pb_store_init(&self.store, schema);
    thal_status status = run(&self);
    thal_pb_store_deinit(&self.store);
    thal_arena_deinit(&self.arena);
    thal_schema_destroy(schema);
    return status;
}
