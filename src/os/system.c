#include "os/system.h"

#include "base/checked.h"
#include "os/os.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint32_t thal_system_cpu_count(void)
{
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    uint32_t cores = (uint32_t)THAL_MAX(online, 1);
    uint32_t limit = thal_os_own_limits().cpu_count;
    return limit ? THAL_MIN(limit, cores) : cores;
}

uint64_t thal_system_memory_bytes(void)
{
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = thal_os_own_limits().memory_bytes;
    return limit ? THAL_MIN(limit, physical) : physical;
}

bool thal_system_binary_directory(char *out_path, size_t size)
{
    char path[PATH_MAX];
    char *slash = thal_os_program_path(path) == 0 ? strrchr(path, '/') : NULL;
    if (!slash)
        return false;
    slash[slash == path] = '\0';
    return (size_t)snprintf(out_path, size, "%s", path) < size;
}

const char *thal_system_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}
