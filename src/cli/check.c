/* `thalassa check`: the flags of `serve` that affect loading, and a report. */
#include "tools/check/check.h"
#include "base/checked.h"
#include "base/io.h"
#include "cli/commands.h"
#include "cli/flags/serve_options.h"
#include "cli/signals.h"
#include "config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct check_options {
    thal_serve_options serve; /* First, so that serve's flag offsets apply here too. */
    bool print_config;
    bool parse_config;
    bool json;
} check_options;

static const char *const borrowed_flags[] = {
    "help",
    "model-repository",
    "python",
    "gpu-fallback",
    "backend-directory",
    "backend-config",
    "model-config-name",
    "disable-auto-complete-config",
    "strict-model-config",
    "model-load-thread-count",
    "min-supported-compute-capability",
};

static const thal_flag_type switch_type = {.kind = THAL_FLAG_SWITCH};
static const thal_flag own_flags[] = {
    {.help = "Flags"},
    {.name = "print-config",
     .type = &switch_type,
     .help =
         "Writes the completed config.pbtxt to standard output, and the report to standard error",
     .target = THAL_FLAG_TARGET(check_options, print_config)},
    {.name = "parse-config",
     .type = &switch_type,
     .help = "Loads no model: takes each PATH for a config.pbtxt, and writes it as a line of JSON",
     .target = THAL_FLAG_TARGET(check_options, parse_config)},
    {.name = "json",
     .type = &switch_type,
     .help = "Writes the report as JSON",
     .target = THAL_FLAG_TARGET(check_options, json)},
};

enum {
    FLAG_COUNT = THAL_COUNT(own_flags) + THAL_COUNT(borrowed_flags)
};

static thal_flag_table fill_table(thal_flag rows[FLAG_COUNT])
{
    memcpy(rows, own_flags, sizeof own_flags);
    size_t count = THAL_COUNT(own_flags);
    thal_flag_table serve = thal_serve_flags();
    for (size_t i = 0; i < THAL_COUNT(borrowed_flags); i++) {
        for (size_t j = 0; j < serve.count; j++) {
            if (serve.rows[j].name && strcmp(serve.rows[j].name, borrowed_flags[i]) == 0)
                rows[count++] = serve.rows[j];
        }
    }
    return (thal_flag_table){rows, count};
}

static thal_status parse(check_options *options, thal_flag_table table, char *const *arguments,
                         size_t count)
{
    thal_serve_options *serve = &options->serve;
    thal_flag_parser parser = {.table = thal_serve_flags(),
                               .arena = &serve->arena,
                               .options = options,
                               .positionals = &serve->given.loose_paths};
    THAL_TRY(thal_flags_parse(&parser, NULL, 0)); /* For the defaults. */
    parser.table = table;
    serve->help = count == 1 && strcmp(arguments[0], "-h") == 0;
    THAL_TRY(thal_flags_parse(&parser, arguments, serve->help ? 0 : count));
    if (serve->help)
        return THAL_OK;
    if (!serve->given.loose_paths.count && !serve->given.repositories.count)
        return thal_fail(THAL_INVALID_ARG,
                         "name what to check: thalassa check PATH, where PATH is a model "
                         "repository, one model's folder or a model file");
    return thal_serve_options_complete(serve, false);
}

static const char usage[] =
    "Usage: thalassa check PATH... [FLAG...]\n\n"
    "Loads a model repository, one model's folder or a model file as `serve` would,\n"
    "without opening a port, and lists every problem. Exits with 1 if there is one.\n"
    "\nExamples:\n"
    "  thalassa check models/\n"
    "  thalassa check models/bert --python=.venv --gpu-fallback=cpu\n"
    "  thalassa check model.onnx --print-config > config.pbtxt\n";

static thal_status print_text(const thal_text *text, int fd)
{
    int error = text->failed ? ENOMEM : thal_write_all(fd, text->data, text->size);
    return error ? thal_fail_errno(error, "cannot print the result") : THAL_OK;
}

static thal_status print(const thal_check_report *report,
                         void (*form)(const thal_check_report *report, thal_text *text), int fd)
{
    thal_text text = {0};
    form(report, &text);
    thal_status status = print_text(&text, fd);
    thal_text_deinit(&text);
    return status;
}

static thal_status check_into(const check_options *options, int output, bool *out_passed)
{
    thal_signals signals;
    THAL_TRY(thal_signals_init(&signals));
    signal(SIGPIPE, SIG_IGN);
    thal_check_report report;
    thal_status status = thal_check_run(&options->serve.service, &report);
    thal_signals_deinit(&signals);
    if (!status && options->print_config)
        status = print(&report, thal_check_write_configs, output);
    if (!status)
        status = print(&report, options->json ? thal_check_write_json : thal_check_write_text,
                       options->print_config ? STDERR_FILENO : output);
    *out_passed = !thal_check_problem_count(&report);
    thal_check_report_deinit(&report);
    return status;
}

/* What models print goes to standard error, so that standard output holds only the result. */
static thal_status check(const check_options *options, bool *out_passed)
{
    int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (output < 0)
        return thal_fail_errno(errno, "cannot use standard output");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    thal_status status = check_into(options, output, out_passed);
    close(output);
    return status;
}

/* thalassa.testing reads configs this way, so that it needs no parser of its own. */
static thal_status parse_configs(const thal_flag_list *paths)
{
    thal_schema *schema;
    THAL_TRY(thal_schema_create(&schema));
    thal_pb_store store;
    thal_pb_store_init(&store, schema);
    thal_text text = {0};
    thal_status status = THAL_OK;
    for (size_t i = 0; i < paths->count && !status; i++) {
        thal_pb config = thal_pb_create(&store, "inference.ModelConfig");
        status = thal_config_parse_file(paths->items[i], config);
        thal_pb_write_json(config, &text);
        thal_text_add(&text, "\n");
    }
    if (!status)
        status = store.failed ? thal_fail_memory() : print_text(&text, STDOUT_FILENO);
    thal_text_deinit(&text);
    thal_pb_store_deinit(&store);
    thal_schema_destroy(schema);
    return status;
}

int thal_command_check(char *const *arguments, size_t count)
{
    thal_flag rows[FLAG_COUNT];
    thal_flag_table table = fill_table(rows);
    check_options options = {0};
    bool passed = true;
    thal_status status = parse(&options, table, arguments, count);
    if (!status && options.serve.help)
        thal_flags_print_help(usage, table);
    else if (!status && options.parse_config)
        status = parse_configs(&options.serve.given.loose_paths);
    else if (!status)
        status = check(&options, &passed);
    if (status)
        fprintf(stderr, "thalassa: %s\n", thal_status_message(status));
    int result = !status && passed ? EXIT_SUCCESS : EXIT_FAILURE;
    thal_status_free(status);
    thal_serve_options_deinit(&options.serve);
    return result;
}
