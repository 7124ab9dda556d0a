#include "os/os.h"

#include "base/checked.h"
#include "os/linux/cgroup.h"
#include "os/linux/proc.h"

#include <sched.h>

enum {
    MOST_CPUS = 8192,
};

/* The columns of the first line of /proc/stat that add up to all time. */
enum {
    IDLE_COLUMN = 3,
    IO_WAIT_COLUMN = 4,
    COLUMN_COUNT = 8,
};

/* 0 if unknown. */
static uint32_t allowed_cores(void)
{
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE];
    bool known = sched_getaffinity(getpid(), sizeof mask, mask) == 0;
    return known ? (uint32_t)CPU_COUNT_S(sizeof mask, mask) : 0;
}

thal_os_limits thal_os_own_limits(void)
{
    thal_os_limits limits = thal_cgroup_limits("");
    uint32_t cores = allowed_cores();
    if (cores)
        limits.cpu_count = limits.cpu_count ? THAL_MIN(limits.cpu_count, cores) : cores;
    return limits;
}

void thal_os_give_way_on_one_core(void)
{
    /* A policy that the operator has chosen stays. */
    if (allowed_cores() == 1 && sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

bool thal_os_cpu_ticks(uint64_t *out_busy, uint64_t *out_total)
{
    char text[256];
    thal_proc_read("/proc/stat", text, sizeof text);
    char *cursor = text + strcspn(text, " ");
    *out_busy = *out_total = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        uint64_t ticks = strtoull(cursor, &cursor, 10);
        *out_total += ticks;
        *out_busy += column == IDLE_COLUMN || column == IO_WAIT_COLUMN ? 0 : ticks;
    }
    return text[0];
}

bool thal_os_memory_use(uint64_t *out_used_bytes, uint64_t *out_total_bytes)
{
    char text[256];
    thal_proc_read("/proc/meminfo", text, sizeof text);
    uint64_t total = thal_proc_figure(text, "MemTotal:") * 1024;
    uint64_t available = thal_proc_figure(text, "MemAvailable:") * 1024;
    *out_used_bytes = total - THAL_MIN(available, total);
    *out_total_bytes = total;
    return text[0];
}
