#include "os/os.h"

#include "base/checked.h"
#include "os/linux/proc.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>

enum {
    MAX_ANCESTORS = 16
};

/* The kernel sends the signal. The parent-death signal would miss the group's other members, and
 * would tie the child to the thread that started it. This signal can miss only a process that is
 * being forked at that instant. */
void thal_os_kill_group_on_close(int read_end, pid_t group)
{
    /* Some sandboxes lack these, and a child that might be left behind is better than none. */
    fcntl(read_end, F_SETOWN, -group);
    fcntl(read_end, F_SETSIG, SIGKILL);
    fcntl(read_end, F_SETFL, O_ASYNC);
}

static uint64_t status_figure(pid_t pid, const char *key)
{
    char path[64];
    char text[4096];
    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    thal_proc_read(path, text, sizeof text);
    return thal_proc_figure(text, key);
}

uint64_t thal_os_resident_bytes(pid_t pid)
{
    return status_figure(pid, "\nVmRSS:") * 1024;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    for (int i = 0; i < MAX_ANCESTORS && pid > 1 && pid != ancestor; i++)
        pid = (pid_t)status_figure(pid, "\nPPid:");
    return pid == ancestor;
}

/* This avoids the kernel's PSS, which shrinks when an unrelated process maps the same libraries. */
uint64_t thal_os_family_bytes(pid_t pid)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    uint64_t total = thal_os_resident_bytes(pid);
    uint64_t most_mapped = 0;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t other = (pid_t)strtol(entry->d_name, NULL, 10);
        if (other == pid || !descends_from(other, pid))
            continue;
        uint64_t mapped = status_figure(other, "\nRssFile:") * 1024;
        uint64_t resident = thal_os_resident_bytes(other);
        total += resident - THAL_MIN(mapped, resident);
        most_mapped = THAL_MAX(most_mapped, mapped);
    }
    closedir(processes);
    return total + most_mapped;
}

int thal_os_program_path(char *out_path)
{
    /* Not realpath, which would fail once an upgrade has replaced the file. */
    ssize_t length = readlink("/proc/self/exe", out_path, PATH_MAX - 1);
    if (length < 0)
        return -1;
    out_path[length] = '\0';
    const char *mark = " (deleted)";
    char *end = out_path + length - THAL_MIN((size_t)length, strlen(mark));
    if (strcmp(end, mark) == 0)
        *end = '\0';
    return 0;
}

const char *thal_os_library_path(void *handle)
{
    struct link_map *map = NULL;
    return dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : "";
}
