/* The series that belong to no model: the machine's load and the byte budget. */
#include "base/checked.h"
#include "base/clock.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"
#include "os/os.h"

void thal_cpu_meter_update(thal_cpu_meter *meter)
{
    uint64_t busy;
    uint64_t total;
    if (!thal_os_cpu_ticks(&busy, &total) || total <= meter->total_ticks)
        return;
    double share =
        ((double)busy - (double)meter->busy_ticks) / (double)(total - meter->total_ticks);
    *meter = (thal_cpu_meter){thal_now_ns(), busy, total, THAL_MIN(THAL_MAX(share, 0), 1)};
}

static void write_cpu(thal_metrics *metrics, thal_text *text)
{
    uint64_t used;
    uint64_t total;
    if (!thal_os_memory_use(&used, &total))
        return;
    if (thal_now_ns() >= thal_deadline(metrics->cpu.read_ns, metrics->interval_ms, THAL_NS_PER_MS))
        thal_cpu_meter_update(&metrics->cpu);
    thal_exposition_gauge(text, "nv_cpu_utilization", metrics->cpu.utilization,
                          "Share of time that the machine's cores were busy, from 0 to 1");
    thal_exposition_gauge(text, "nv_cpu_memory_total_bytes", (double)total, "The machine's memory");
    thal_exposition_gauge(text, "nv_cpu_memory_used_bytes", (double)used,
                          "The machine's memory that is in use");
}

void thal_machine_series_write(thal_metrics *metrics, thal_text *text)
{
    if (metrics->cpu_metrics)
        write_cpu(metrics, text);
    /* The server pins no memory, but dashboards expect these two. */
    thal_exposition_gauge(text, "nv_pinned_memory_pool_total_bytes", 0,
                          "Size of the pinned memory pool");
    thal_exposition_gauge(text, "nv_pinned_memory_pool_used_bytes", 0,
                          "Pinned memory that is in use");
    thal_exposition_gauge(text, "thalassa_byte_budget_limit_bytes", (double)metrics->budget->limit,
                          "The most bytes that may be incoming, queued or unsent");
    thal_exposition_gauge(text, "thalassa_byte_budget_used_bytes", (double)metrics->budget->used,
                          "Bytes that are incoming, queued or unsent");
}
