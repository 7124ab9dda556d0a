/* `thalassa perf`, which is also what the binary does under the name perf_analyzer. */
#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags/perf_flags.h"
#include "cli/signals.h"
#include "os/text_file.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_RATE = 100000000,
    MAX_INTERVALS_SIZE = 64 << 20,
};

static const char usage[] =
    "Usage: thalassa perf -m MODEL [FLAG...]\n\n"
    "Measures the throughput and latency of a model on any KServe v2 server.\n"
    "It takes perf_analyzer's flags.\n\n"
    "Examples:\n"
    "  thalassa perf -m iris\n"
    "  thalassa perf -m resnet -i grpc -b 4 --concurrency-range 1:16:3 -f out.csv\n"
    "  thalassa perf -m bert --shape ids:128 --request-rate-range 100 --percentile 99\n"
    "  thalassa perf -m resnet --concurrency-range 1:64 --binary-search -l 50\n"
    "  thalassa perf -m iris -u https://host:8000 --ssl-https-ca-certificates-file ca.pem\n";

/* Reads a number that is not negative off the front of *text. */
static bool take_number(const char **text, double *out_number)
{
    char *end;
    if (!isdigit((unsigned char)**text) && **text != '.')
        return false;
    *out_number = strtod(*text, &end);
    bool valid = end != *text && isfinite(*out_number);
    *text = end;
    return valid;
}

static thal_status read_percent(const char *flag, const char *text, double *out_percent)
{
    const char *rest = text;
    if (take_number(&rest, out_percent) && !*rest && *out_percent <= 1e6)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG, "--%s: '%s' is not a percentage; write one such as 10", flag,
                     text);
}

static thal_status read_range(const char *text, thal_sweep_options *sweep)
{
    double highest = sweep->open_loop ? MAX_RATE : THAL_PERF_MAX_CONCURRENCY;
    double lowest = sweep->open_loop ? 0.001 : 1;
    double values[3] = {0, -1, 1};
    const char *rest = text;
    bool valid = true;
    for (size_t i = 0; valid && i < THAL_COUNT(values) && (!i || *rest == ':'); i++) {
        rest += i > 0;
        valid = take_number(&rest, &values[i]) && values[i] <= highest &&
                (values[i] >= lowest || (i == 1 && values[i] == 0)) &&
                (sweep->open_loop || values[i] == floor(values[i]));
    }
    sweep->start = values[0];
    sweep->end = values[1] < 0 ? values[0] : values[1];
    sweep->step = values[2];
    if (!valid || *rest || (sweep->end > 0 && sweep->end < sweep->start))
        return thal_fail(THAL_INVALID_ARG,
                         "--%s-range: '%s' is not a range; write START[:END[:STEP]], rising, with "
                         "numbers from %g to %g",
                         sweep->open_loop ? "request-rate" : "concurrency", text, lowest, highest);
    if ((sweep->end == 0 || sweep->binary_search) && !sweep->perf.latency_limit_ns)
        return thal_fail(THAL_INVALID_ARG, "%s needs a latency limit; add -l MS",
                         sweep->binary_search ? "--binary-search" : "a range that ends with 0");
    if (sweep->end == 0 && sweep->binary_search)
        return thal_fail(THAL_INVALID_ARG, "--binary-search needs a range with an END above 0");
    return THAL_OK;
}

static thal_status read_intervals(thal_arena *arena, const char *path, thal_sweep_options *sweep)
{
    char *text;
    size_t size;
    THAL_TRY(thal_text_file_read(arena, path, MAX_INTERVALS_SIZE, &text, &size));
    uint64_t *intervals = NULL;
    size_t count = 0;
    double total_ns = 0;
    for (char *word; (word = strsep(&text, " \t\r\n"));) {
        uint64_t gap_us;
        if (!word[0])
            continue;
        if (!thal_parse_u64(word, strlen(word), &gap_us) || gap_us > UINT32_MAX)
            return thal_fail(THAL_INVALID_ARG, "%s: '%.40s' is not a count of microseconds", path,
                             word);
        intervals = thal_arena_grow(arena, intervals, count, sizeof *intervals);
        if (!intervals)
            return thal_fail_memory();
        intervals[count++] = gap_us * THAL_NS_PER_US;
        total_ns += (double)(gap_us * THAL_NS_PER_US);
    }
    if (total_ns == 0)
        return thal_fail(THAL_INVALID_ARG, "%s needs at least one gap above 0", path);
    sweep->load = (thal_perf_load){.intervals_ns = intervals, .interval_count = count};
    sweep->start = sweep->end = (double)count * THAL_NS_PER_S / total_ns;
    sweep->step = 1;
    return THAL_OK;
}

static thal_status read_load(thal_arena *arena, thal_perf_flags *given)
{
    if (!!given->concurrency_range + !!given->rate_range + !!given->intervals_path > 1)
        return thal_fail(THAL_INVALID_ARG, "give only one of --concurrency-range, "
                                           "--request-rate-range and --request-intervals");
    given->sweep.open_loop = given->rate_range || given->intervals_path;
    if (given->intervals_path)
        return read_intervals(arena, given->intervals_path, &given->sweep);
    const char *range = given->rate_range ? given->rate_range : given->concurrency_range;
    return read_range(range ? range : "1", &given->sweep);
}

static thal_status read_sequence_ids(const char *text, thal_perf_options *perf)
{
    size_t size = strcspn(text, ":");
    uint64_t end = INT64_MAX;
    if (!thal_parse_u64(text, size, &perf->first_sequence_id) ||
        (text[size] && !thal_parse_u64(text + size + 1, strlen(text + size + 1), &end)) ||
        !perf->first_sequence_id || end <= perf->first_sequence_id)
        return thal_fail(THAL_INVALID_ARG,
                         "--sequence-id-range: write START[:END], with 0 < START < END, not '%s'",
                         text);
    perf->last_sequence_id = end - 1;
    return THAL_OK;
}

static thal_perf_strings strings(thal_flag_list list)
{
    return (thal_perf_strings){list.items, list.count};
}

/* Each protocol has its own flags. */
static void choose_tls(const thal_perf_flags *given, thal_client_options *client)
{
    static const thal_tls_flag_names grpc_flags = {"--ssl-grpc-root-certifications-file",
                                                   "--ssl-grpc-certificate-chain-file",
                                                   "--ssl-grpc-private-key-file"};
    static const thal_tls_flag_names https_flags = {"--ssl-https-ca-certificates-file",
                                                    "--ssl-https-client-certificate-file",
                                                    "--ssl-https-private-key-file"};
    if (client->protocol == THAL_CLIENT_GRPC) {
        client->use_tls = given->grpc_uses_tls;
        client->tls = given->grpc_tls;
        client->tls.flags = &grpc_flags;
        if (thal_tls_client_has_files(&given->https_tls) || !given->verify_peer ||
            !given->verify_host)
            thal_log(THAL_LOG_WARNING,
                     "the --ssl-https flags are not used over gRPC, which has --ssl-grpc flags");
        return;
    }
    client->tls = given->https_tls;
    client->tls.flags = &https_flags;
    client->tls.skips_chain = !given->verify_peer;
    client->tls.skips_name = !given->verify_host;
    if (thal_tls_client_has_files(&given->grpc_tls) || given->grpc_uses_tls)
        thal_log(THAL_LOG_WARNING, "the --ssl-grpc flags are not used over HTTP; add -i grpc");
}

static thal_status complete(thal_arena *arena, thal_perf_flags *given)
{
    thal_perf_options *perf = &given->sweep.perf;
    if (!perf->model)
        return thal_fail(THAL_INVALID_ARG, "name the model with -m MODEL; -h lists the flags");
    if (given->sync && given->async)
        return thal_fail(THAL_INVALID_ARG, "give only one of --sync and --async");
    choose_tls(given, &perf->client);
    perf->client.headers = given->headers.items;
    perf->client.header_count = given->headers.count;
    perf->composing_models = strings(given->composing_models);
    perf->parameters = strings(given->parameters);
    perf->shapes = strings(given->shapes);
    perf->input_data = strings(given->input_data);
    perf->settle_for_throughput = given->async || (perf->streaming && !given->sync);
    perf->latency_limit_ns = given->latency_limit_ms * THAL_NS_PER_MS;
    uint64_t interval_ns = given->interval_ms * THAL_NS_PER_MS;
    if (given->count_windows) {
        perf->window_requests = given->window_requests;
        perf->window_ns = interval_ns ? interval_ns : THAL_NS_PER_S;
    } else if (interval_ns) {
        perf->window_ns = interval_ns / 5 * 6;
    }
    THAL_TRY(read_percent("stability-percentage", given->stability, &perf->stability_percent));
    THAL_TRY(read_percent("sequence-length-variation", given->variation,
                          &perf->sequence_variation_percent));
    if (given->sequence_ids)
        THAL_TRY(read_sequence_ids(given->sequence_ids, perf));
    return read_load(arena, given);
}

static thal_status run(thal_arena *arena, char *const *arguments, size_t count, int *exit_status)
{
    thal_perf_flags given = {.sweep.perf = thal_perf_defaults()};
    thal_flag_parser parser = {.table = thal_perf_flag_table, .arena = arena, .options = &given};
    THAL_TRY(thal_flags_parse(&parser, arguments, count));
    if (given.help) {
        thal_flags_print_help(usage, thal_perf_flag_table);
        return THAL_OK;
    }
    if (given.version) {
        thal_command_version(NULL, 0);
        return THAL_OK;
    }
    THAL_TRY(complete(arena, &given));
    thal_flags_warn(&parser);

    thal_signals signals;
    THAL_TRY(thal_signals_init(&signals));
    thal_signals_expect(&signals);
    given.sweep.perf.client.stop = &signals.stopping;
    thal_status status = thal_sweep_run(&given.sweep, exit_status);
    thal_signals_deinit(&signals);
    return status;
}

int thal_command_perf(char *const *arguments, size_t count)
{
    thal_arena arena = {0};
    int exit_status = THAL_SWEEP_FAILED;
    thal_status status = run(&arena, arguments, count, &exit_status);
    thal_arena_deinit(&arena);
    if (!status)
        return EXIT_SUCCESS;
    fprintf(stderr, "thalassa perf: %s\n", thal_status_message(status));
    thal_status_free(status);
    return exit_status;
}
