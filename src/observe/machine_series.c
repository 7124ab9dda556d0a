/* The series that belong to no model: the machine's load and the byte budget. */
#include "base/checked.h"
#include "base/clock.h"
#include "observe/exposition.h"
#include "observe/registry.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The columns of the first line of /proc/stat that add up to all time. */
enum {
    IDLE_COLUMN = 3,
    IO_WAIT_COLUMN = 4,
    COLUMN_COUNT = 8,
};

/* Files in /proc report no size, and all that is needed here stands at their start. */
static void read_start(const char *path, char *out_text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = fd < 0 ? 0 : read(fd, out_text, size - 1);
    out_text[THAL_MAX(count, 0)] = '\0';
    if (fd >= 0)
        close(fd);
}

void thal_cpu_meter_update(thal_cpu_meter *meter)
{
    char text[256];
    read_start("/proc/stat", text, sizeof text);
    char *cursor = text + strcspn(text, " ");
    uint64_t busy = 0;
    uint64_t total = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        uint64_t ticks = strtoull(cursor, &cursor, 10);
        total += ticks;
        busy += column == IDLE_COLUMN || column == IO_WAIT_COLUMN ? 0 : ticks;
    }
    if (total <= meter->total_ticks)
        return;
    double share =
        ((double)busy - (double)meter->busy_ticks) / (double)(total - meter->total_ticks);
    *meter = (thal_cpu_meter){thal_now_ns(), busy, total, THAL_MIN(THAL_MAX(share, 0), 1)};
}

static uint64_t meminfo_bytes(const char *meminfo, const char *key)
{
    const char *line = strstr(meminfo, key);
    return line ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

static void write_gauge(thal_text *text, const char *name, double value, const char *help)
{
    thal_exposition_family(text, name, "gauge", help);
    thal_series_real((thal_series){text, name, ""}, "", value);
}

static void write_cpu(thal_metrics *metrics, thal_text *text)
{
    if (thal_now_ns() >= thal_deadline(metrics->cpu.read_ns, metrics->interval_ms, THAL_NS_PER_MS))
        thal_cpu_meter_update(&metrics->cpu);
    write_gauge(text, "nv_cpu_utilization", metrics->cpu.utilization,
                "Share of time that the machine's cores were busy, from 0 to 1");

    char meminfo[256];
    read_start("/proc/meminfo", meminfo, sizeof meminfo);
    uint64_t total = meminfo_bytes(meminfo, "MemTotal:");
    uint64_t available = meminfo_bytes(meminfo, "MemAvailable:");
    write_gauge(text, "nv_cpu_memory_total_bytes", (double)total, "The machine's memory");
    write_gauge(text, "nv_cpu_memory_used_bytes", (double)(total - THAL_MIN(available, total)),
                "The machine's memory that is in use");
}

void thal_machine_series_write(thal_metrics *metrics, thal_text *text)
{
    if (metrics->cpu_metrics)
        write_cpu(metrics, text);
    /* The server pins no memory, but dashboards expect these two. */
    write_gauge(text, "nv_pinned_memory_pool_total_bytes", 0, "Size of the pinned memory pool");
    write_gauge(text, "nv_pinned_memory_pool_used_bytes", 0, "Pinned memory that is in use");
    write_gauge(text, "thalassa_byte_budget_limit_bytes", (double)metrics->budget->limit,
                "The most bytes that may be incoming, queued or unsent");
    write_gauge(text, "thalassa_byte_budget_used_bytes", (double)metrics->budget->used,
                "Bytes that are incoming, queued or unsent");
}
