#include "os/linux/cgroup.h"

#include "base/checked.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* cgroup v1 writes "no limit" as the largest multiple of the page size. */
#define UNLIMITED_BYTES (UINT64_C(1) << 62)

static FILE *open_in(const char *directory, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", directory, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The file's word number `index` as a number. 0 if it is absent or is none, as "max" and "-1". */
static uint64_t read_number(const char *directory, const char *name, int index)
{
    FILE *file = open_in(directory, name);
    if (!file)
        return 0;
    char words[2][32];
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    uint64_t value;
    return index < count && thal_parse_u64(words[index], strlen(words[index]), &value) ? value : 0;
}

static uint64_t tighter(uint64_t a, uint64_t b)
{
    return a && b ? THAL_MIN(a, b) : a | b;
}

static void add_quota(thal_os_limits *limits, uint64_t quota, uint64_t period)
{
    if (quota && period) {
        uint64_t cores = THAL_MIN((quota - 1) / period + 1, UINT32_MAX);
        limits->cpu_count = (uint32_t)tighter(limits->cpu_count, cores);
    }
}

static void add_memory(thal_os_limits *limits, uint64_t bytes)
{
    if (bytes < UNLIMITED_BYTES)
        limits->memory_bytes = tighter(limits->memory_bytes, bytes);
}

static void read_unified(thal_os_limits *limits, const char *group)
{
    add_quota(limits, read_number(group, "cpu.max", 0), read_number(group, "cpu.max", 1));
    add_memory(limits, read_number(group, "memory.max", 0));
}

static void read_v1_cpu(thal_os_limits *limits, const char *group)
{
    add_quota(limits, read_number(group, "cpu.cfs_quota_us", 0),
              read_number(group, "cpu.cfs_period_us", 0));
}

static void read_v1_memory(thal_os_limits *limits, const char *group)
{
    add_memory(limits, read_number(group, "memory.limit_in_bytes", 0));
}

/* Reads the group and its ancestors. In a container the process's own group is often mounted as
 * the top, under a path that names the host's groups; those folders are then simply absent. */
static void read_upwards(thal_os_limits *limits, const char *root, const char *mount,
                         const char *group, void (*read_group)(thal_os_limits *, const char *))
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s", root, mount,
                          strcmp(group, "/") == 0 ? "" : group);
    if (length >= (int)sizeof path)
        return;
    char *below_top = path + strlen(root) + strlen("/sys/fs/cgroup") + strlen(mount);
    for (;;) {
        read_group(limits, path);
        char *slash = strrchr(below_top, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

/* One line of /proc/self/cgroup: "ID:CONTROLLER,...:GROUP", with no controller for v2. */
static void read_membership(thal_os_limits *limits, const char *root, char *line)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    const char *group = strsep(&line, "\n");
    if (!group)
        return;
    if (!controllers[0])
        read_upwards(limits, root, "", group, read_unified);
    for (const char *controller; (controller = strsep(&controllers, ","));) {
        if (strcmp(controller, "cpu") == 0) {
            read_upwards(limits, root, "/cpu", group, read_v1_cpu);
            read_upwards(limits, root, "/cpu,cpuacct", group, read_v1_cpu);
        } else if (strcmp(controller, "memory") == 0) {
            read_upwards(limits, root, "/memory", group, read_v1_memory);
        }
    }
}

thal_os_limits thal_cgroup_limits(const char *root)
{
    thal_os_limits limits = {0};
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return limits;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0)
        read_membership(&limits, root, line);
    free(line);
    fclose(file);
    return limits;
}
