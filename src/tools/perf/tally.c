#include "tools/perf/tally.h"

#include "base/checked.h"
#include "base/clock.h"

#include <math.h>
#include <stdlib.h>

void thal_tally_add(thal_tally *sum, const thal_tally *part)
{
    thal_text_append(&sum->latencies, part->latencies.data, part->latencies.size);
    sum->latencies.failed |= part->latencies.failed;
    sum->response_count += part->response_count;
    sum->sequence_count += part->sequence_count;
    sum->delayed_count += part->delayed_count;
    sum->send_ns += part->send_ns;
    sum->wait_ns += part->wait_ns;
    sum->receive_ns += part->receive_ns;
}

void thal_tally_clear(thal_tally *tally)
{
    *tally = (thal_tally){.latencies = tally->latencies};
    tally->latencies.size = 0;
}

static int compare_latencies(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t percentile(const uint64_t *sorted, size_t count, uint32_t percent)
{
    return sorted[(THAL_MIN(percent, 100) * (count - 1) + 50) / 100];
}

static void describe_latencies(const uint64_t *sorted, size_t count, thal_perf_result *result)
{
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)sorted[i];
    double mean = sum / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += ((double)sorted[i] - mean) * ((double)sorted[i] - mean);
    result->mean_ns = (uint64_t)mean;
    result->deviation_ns = count > 1 ? (uint64_t)sqrt(squares / (double)(count - 1)) : 0;
    result->p50_ns = percentile(sorted, count, 50);
    result->p90_ns = percentile(sorted, count, 90);
    result->p95_ns = percentile(sorted, count, 95);
    result->p99_ns = percentile(sorted, count, 99);
}

thal_status thal_tally_summarise(const thal_perf_options *options, thal_tally *tally,
                                 uint64_t duration_ns, thal_perf_result *out_result)
{
    size_t count = thal_tally_count(tally);
    *out_result = (thal_perf_result){.duration_ns = duration_ns, .request_count = count};
    if (tally->latencies.failed)
        return thal_fail_memory();
    if (!count)
        return THAL_OK;
    uint64_t *latencies = (void *)tally->latencies.data;
    qsort(latencies, count, sizeof *latencies, compare_latencies);
    describe_latencies(latencies, count, out_result);
    out_result->latency_ns = options->percentile ? percentile(latencies, count, options->percentile)
                                                 : out_result->mean_ns;
    out_result->throughput =
        (double)count * options->batch_size * THAL_NS_PER_S / (double)duration_ns;
    out_result->response_count = tally->response_count;
    out_result->sequence_count = tally->sequence_count;
    out_result->delayed_count = tally->delayed_count;
    out_result->send_ns = tally->send_ns / count;
    out_result->wait_ns = tally->wait_ns / count;
    out_result->receive_ns = tally->receive_ns / count;
    return THAL_OK;
}
