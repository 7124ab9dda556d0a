/* The labels and columns are perf_analyzer's, because scripts and model-analyzer read them. */
#include "base/clock.h"
#include "tools/perf/sweep.h"

#include <stdlib.h>

static uintmax_t us(uint64_t ns)
{
    return ns / THAL_NS_PER_US;
}

static uint64_t remainder_ns(uint64_t whole, uint64_t part)
{
    return whole > part ? whole - part : 0;
}

static uint64_t compute_ns(const thal_perf_server *server)
{
    return server->input_ns + server->infer_ns + server->output_ns;
}

static bool is_composed(const thal_perf_result *result, size_t index)
{
    return index + 1 < result->server_count &&
           result->servers[index + 1].depth > result->servers[index].depth;
}

/* An ensemble with the times of the plain models below it. */
static thal_perf_server add_up(const thal_perf_result *result, size_t index)
{
    thal_perf_server sum = result->servers[index];
    sum.queue_ns = sum.input_ns = sum.infer_ns = sum.output_ns = 0;
    for (size_t i = index + 1; i < result->server_count && result->servers[i].depth > sum.depth;
         i++) {
        if (is_composed(result, i))
            continue;
        sum.queue_ns += result->servers[i].queue_ns;
        sum.input_ns += result->servers[i].input_ns;
        sum.infer_ns += result->servers[i].infer_ns;
        sum.output_ns += result->servers[i].output_ns;
    }
    return sum;
}

thal_sweep_row thal_sweep_make_row(double level, const thal_perf_result *result, bool ensemble)
{
    thal_sweep_row row = {.level = level, .result = *result};
    if (result->server_count)
        row.server = ensemble ? add_up(result, 0) : result->servers[0];
    row.result.servers = NULL;
    row.result.server_count = 0;
    return row;
}

static void print_windows(const thal_perf_options *perf)
{
    if (perf->request_count) {
        printf("  Sending a total of %ju requests\n", (uintmax_t)perf->request_count);
        return;
    }
    printf("  Using \"%s_windows\" mode for stabilization\n",
           perf->window_requests ? "count" : "time");
    if (perf->percentile)
        printf("  Stabilizing using p%u latency and throughput\n", perf->percentile);
    else
        puts("  Stabilizing using average latency and throughput");
    if (perf->window_requests)
        printf("  Minimum number of samples in each window: %ju\n",
               (uintmax_t)perf->window_requests);
    else
        printf("  Measurement window: %ju msec\n",
               (uintmax_t)(perf->window_ns / 6 * 5 / THAL_NS_PER_MS));
}

void thal_sweep_print_settings(const thal_sweep_options *options)
{
    const thal_perf_options *perf = &options->perf;
    printf("*** Measurement Settings ***\n  Batch size: %u\n  Service Kind: TRITON\n",
           perf->batch_size);
    if (perf->warmup_count)
        printf("  Sending %ju warmup requests\n", (uintmax_t)perf->warmup_count);
    print_windows(perf);
    if (perf->latency_limit_ns)
        printf("  Latency limit: %ju msec\n", (uintmax_t)(perf->latency_limit_ns / THAL_NS_PER_MS));
    if (options->end > options->start)
        printf(options->open_loop ? "  Request Rate limit: %g requests per second\n"
                                  : "  Concurrency limit: %g concurrent requests\n",
               options->end);
    if (options->binary_search)
        puts("  Using Binary Search algorithm");
    if (options->open_loop && !options->load.interval_count)
        printf("  Using %s distribution on request generation\n",
               options->load.poisson ? "poisson" : "uniform");
    printf("  Using asynchronous calls for inference%s\n\n", perf->streaming ? ", streamed" : "");
}

void thal_sweep_print_load(const thal_sweep_options *options, double level)
{
    printf(options->open_loop ? "Request Rate: %g inference requests per second\n"
                              : "Request concurrency: %g\n",
           level);
    fflush(stdout);
}

void thal_sweep_print_window(void *options, uint32_t number, const thal_perf_result *window)
{
    uint32_t percentile = ((const thal_sweep_options *)options)->perf.percentile;
    printf("  Pass [%u] throughput: %g infer/sec. ", number, window->throughput);
    if (percentile)
        printf("p%u latency: %ju usec\n", percentile, us(window->latency_ns));
    else
        printf("Avg latency: %ju usec (std %ju usec).\n", us(window->mean_ns),
               us(window->deviation_ns));
    fflush(stdout);
}

static bool has_own_percentile(const thal_sweep_options *options)
{
    uint32_t percentile = options->perf.percentile;
    return percentile && percentile != 50 && percentile != 90 && percentile != 95 &&
           percentile != 99;
}

typedef struct percentiles {
    struct {
        uint32_t percent;
        uint64_t ns;
    } items[5];
    size_t count;
} percentiles;

/* The usual four and the one that was asked for, in order. */
static percentiles list_percentiles(const thal_sweep_options *options,
                                    const thal_perf_result *result)
{
    percentiles list = {
        {{50, result->p50_ns}, {90, result->p90_ns}, {95, result->p95_ns}, {99, result->p99_ns}},
        4};
    if (!has_own_percentile(options))
        return list;
    size_t at = list.count++;
    for (; at && list.items[at - 1].percent > options->perf.percentile; at--)
        list.items[at] = list.items[at - 1];
    list.items[at].percent = options->perf.percentile;
    list.items[at].ns = result->latency_ns;
    return list;
}

static void print_client(const thal_sweep_options *options, thal_perf_facts facts,
                         const thal_perf_result *result)
{
    double seconds = (double)result->duration_ns / THAL_NS_PER_S;
    printf("  Client: \n    Request count: %ju\n", (uintmax_t)result->request_count);
    if (result->delayed_count * 100 > result->request_count)
        printf("    Delayed Request Count: %ju (sent late; the wait is part of their latency)\n",
               (uintmax_t)result->delayed_count);
    if (facts.sequences)
        printf("    Sequence count: %ju (%g seq/sec)\n", (uintmax_t)result->sequence_count,
               (double)result->sequence_count / seconds);
    printf("    Throughput: %g infer/sec\n", result->throughput);
    if (facts.decoupled)
        printf("    Response Throughput: %g infer/sec\n", (double)result->response_count / seconds);
    if (!options->perf.percentile)
        printf("    Avg latency: %ju usec (standard deviation %ju usec)\n", us(result->mean_ns),
               us(result->deviation_ns));
    percentiles list = list_percentiles(options, result);
    for (size_t i = 0; i < list.count; i++)
        printf("    p%u latency: %ju usec\n", list.items[i].percent, us(list.items[i].ns));
    bool grpc = options->perf.client.protocol == THAL_CLIENT_GRPC;
    uint64_t transfer_ns = result->send_ns + result->receive_ns;
    printf("    Avg %s time: %ju usec (%s %ju usec + response wait %ju usec)\n",
           grpc ? "gRPC" : "HTTP", us(transfer_ns + result->wait_ns),
           grpc ? "(un)marshal request/response" : "send/recv", us(transfer_ns),
           us(result->wait_ns));
}

static void print_server(const thal_perf_result *result, size_t index, bool ensemble)
{
    thal_perf_server server = ensemble ? add_up(result, index) : result->servers[index];
    int indent = 4 + 2 * (int)server.depth;
    if (server.depth)
        printf("%*s%s, version: %s\n", indent - 4, "", server.model, server.version);
    printf("%*sInference count: %ju\n", indent, "", (uintmax_t)server.inference_count);
    printf("%*sExecution count: %ju\n", indent, "", (uintmax_t)server.execution_count);
    if (server.cache_hit_count)
        printf("%*sCache hit count: %ju\n", indent, "", (uintmax_t)server.cache_hit_count);
    printf("%*sSuccessful request count: %ju\n", indent, "", (uintmax_t)server.success_count);
    printf("%*sAvg request latency: %ju usec (overhead %ju usec + queue %ju usec + ", indent, "",
           us(server.request_ns),
           us(remainder_ns(server.request_ns, server.queue_ns + compute_ns(&server))),
           us(server.queue_ns));
    if (ensemble)
        printf("compute %ju usec)\n\n", us(compute_ns(&server)));
    else
        printf("compute input %ju usec + compute infer %ju usec + compute output %ju usec)\n\n",
               us(server.input_ns), us(server.infer_ns), us(server.output_ns));
    if (is_composed(result, index))
        printf("%*sComposing models: \n", indent - 2, "");
}

void thal_sweep_print_level(const thal_sweep_options *options, thal_perf_facts facts,
                            const thal_perf_result *result)
{
    print_client(options, facts, result);
    if (result->server_count)
        puts("  Server: ");
    for (size_t i = 0; i < result->server_count; i++)
        print_server(result, i, i ? is_composed(result, i) : facts.ensemble);
    fflush(stdout);
}

void thal_sweep_print_summary(const thal_sweep_options *options, const thal_sweep_row *rows,
                              size_t count)
{
    if (options->perf.percentile)
        printf("Inferences/Second vs. Client p%u Batch Latency\n", options->perf.percentile);
    else
        puts("Inferences/Second vs. Client Average Batch Latency");
    for (size_t i = 0; i < count; i++)
        printf("%s: %g, throughput: %g infer/sec, latency %ju usec\n",
               options->open_loop ? "Request Rate" : "Concurrency", rows[i].level,
               rows[i].result.throughput, us(rows[i].result.latency_ns));
    fflush(stdout);
}

static int compare_throughputs(const void *left, const void *right)
{
    double a = ((const thal_sweep_row *)left)->result.throughput;
    double b = ((const thal_sweep_row *)right)->result.throughput;
    return (a > b) - (a < b);
}

static void write_row(const thal_sweep_options *options, const thal_sweep_row *row, FILE *file)
{
    const thal_perf_result *result = &row->result;
    const thal_perf_server *server = &row->server;
    uint64_t transfer_ns = result->send_ns + result->receive_ns;
    uint64_t network_ns = remainder_ns(result->wait_ns, server->queue_ns + compute_ns(server));
    fprintf(file, "%g,%g,%ju,%ju,%ju,%ju,%ju,%ju,%ju", row->level, result->throughput,
            us(result->send_ns), us(network_ns), us(server->queue_ns), us(server->input_ns),
            us(server->infer_ns), us(server->output_ns), us(result->receive_ns));
    percentiles list = list_percentiles(options, result);
    for (size_t i = 0; i < list.count; i++)
        fprintf(file, ",%ju", us(list.items[i].ns));
    if (options->verbose_csv && !options->perf.percentile)
        fprintf(file, ",%ju", us(result->mean_ns));
    if (options->verbose_csv)
        fprintf(file, ",%ju,%ju", us(transfer_ns), us(result->wait_ns));
    fputs("\n", file);
}

void thal_sweep_write_csv(const thal_sweep_options *options, thal_sweep_row *rows, size_t count,
                          FILE *file)
{
    fprintf(file,
            "%s,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,"
            "Server Compute Input,Server Compute Infer,Server Compute Output,Client Recv",
            options->open_loop ? "Request Rate" : "Concurrency");
    percentiles list = list_percentiles(options, &rows[0].result);
    for (size_t i = 0; i < list.count; i++)
        fprintf(file, ",p%u latency", list.items[i].percent);
    if (options->verbose_csv)
        fprintf(file, "%s,request/response,response wait",
                options->perf.percentile ? "" : ",Avg latency");
    fputs("\n", file);
    qsort(rows, count, sizeof *rows, compare_throughputs);
    for (size_t i = 0; i < count; i++)
        write_row(options, &rows[i], file);
}
