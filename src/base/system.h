/* What the machine and the container allow this process. */
#ifndef THAL_SYSTEM_H
#define THAL_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The affinity mask's cores, capped by the cgroup's quota rounded up. At least 1. */
uint32_t thal_system_cpu_count(void);

/* Physical memory, capped by the cgroup's limit. */
uint64_t thal_system_memory_bytes(void);

/* The limits of cgroup v1 or v2, the tightest from the process's group up to the root; 0 means
 * none. `root` is put before /proc and /sys, and is "" outside tests. */
typedef struct thal_cgroup_limits {
    uint32_t cpu_count;
    uint64_t memory_bytes;
} thal_cgroup_limits;
thal_cgroup_limits thal_system_cgroup_limits(const char *root);

/* The folder that holds the running binary. False if unknown or longer than `size`. */
bool thal_system_binary_directory(char *out_path, size_t size);

/* Asks that the calling thread's timed waits end on time, not up to 50 µs late. */
void thal_system_sharpen_timers(void);

#endif
