/* What the machine and the container allow this process. */
#ifndef THAL_OS_SYSTEM_H
#define THAL_OS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The affinity mask's cores, capped by the cgroup's quota rounded up. At least 1. */
uint32_t thal_system_cpu_count(void);

/* Physical memory, capped by the cgroup's limit. */
uint64_t thal_system_memory_bytes(void);

/* The folder that holds the running binary. False if unknown or longer than `size`. */
bool thal_system_binary_directory(char *out_path, size_t size);

/* An environment variable, or NULL if it is unset or empty. */
const char *thal_system_variable(const char *name);

#endif
