#include "base/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_ANCESTORS = 16,
    MAX_PROCESSES = 1 << 16,
};

/* The executable exports it, so that a plug-in's copy of this file can find the executable too. */
__attribute__((visibility("default"))) const char thal_os_anchor = 0;

/* Starts a program with `fd` as its descriptor `number`, and at most one environment variable.
 * Returns 0 or an errno. */
static int start(const char *const *words, char *variable, int fd, int number,
                 const posix_spawnattr_t *attributes, pid_t *out_pid)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, fd, number);
    if (!error)
        error = thal_os_spawn(out_pid, words[0], &actions, attributes, (char *const *)words,
                              (char *const[]){variable, NULL});
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

#define GUARD_VARIABLE "THALASSA_IS_A_GUARD"

/* Before `main`, so that any program which can tether can also be the guard. */
__attribute__((constructor)) static void guard_if_asked(void)
{
    if (!getenv(GUARD_VARIABLE))
        return;
    char byte;
    while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR)
        continue;
    kill(0, SIGKILL);
}

/* The guard is this program started again: a process, since the child's own threads may all be
 * stuck; and not a fork, which would keep a copy of our memory. With signals blocked, it outlasts
 * those that ask a whole container to stop. */
int thal_os_tether(int read_end, pid_t group, pid_t *out_guard)
{
    char program[PATH_MAX];
    const char *const words[] = {program, NULL};
    posix_spawnattr_t attributes;
    int error = thal_os_program_path(program) == 0 ? posix_spawnattr_init(&attributes) : ENOENT;
    if (!error) {
        sigset_t all;
        sigfillset(&all);
        posix_spawnattr_setsigmask(&attributes, &all);
        posix_spawnattr_setpgroup(&attributes, group);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
        error = start(words, GUARD_VARIABLE "=1", read_end, STDIN_FILENO, &attributes, out_guard);
        posix_spawnattr_destroy(&attributes);
    }
    if (!error)
        return 0;
    *out_guard = 0;
    errno = error;
    return -1;
}

typedef struct process {
    long pid;
    long parent;
    uint64_t resident_bytes;
} process;

/* Only ps can tell this everywhere. Returns how many it listed. */
static size_t list_processes(process out_list[MAX_PROCESSES])
{
    static const char *const words[] = {"/bin/ps", "-A", "-opid=", "-oppid=", "-orss=", NULL};
    int ends[2];
    if (thal_os_pipe(ends) != 0)
        return 0;
    pid_t pid;
    int error = start(words, NULL, ends[1], STDOUT_FILENO, NULL, &pid);
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    size_t count = 0;
    for (char line[128]; output && count < MAX_PROCESSES && fgets(line, sizeof line, output);) {
        char *cursor = line;
        process *next = &out_list[count++];
        next->pid = strtol(cursor, &cursor, 10);
        next->parent = strtol(cursor, &cursor, 10);
        next->resident_bytes = strtoull(cursor, &cursor, 10) * 1024;
    }
    if (output)
        fclose(output);
    else
        close(ends[0]);
    while (!error && waitpid(pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    return count;
}

static long parent_of(const process *list, size_t count, long pid)
{
    for (size_t i = 0; i < count; i++) {
        if (list[i].pid == pid)
            return list[i].parent;
    }
    return 0;
}

static uint64_t resident_bytes(pid_t pid, int generations)
{
    process *list = malloc(MAX_PROCESSES * sizeof *list);
    size_t count = list ? list_processes(list) : 0;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        long ancestor = list[i].pid;
        for (int j = 0; j < generations && ancestor > 1 && ancestor != pid; j++)
            ancestor = parent_of(list, count, ancestor);
        total += ancestor == pid ? list[i].resident_bytes : 0;
    }
    free(list);
    return total;
}

uint64_t thal_os_resident_bytes(pid_t pid)
{
    return resident_bytes(pid, 0);
}

uint64_t thal_os_family_bytes(pid_t pid)
{
    return resident_bytes(pid, MAX_ANCESTORS);
}

static int find_on_path(const char *name, char *out_path)
{
    for (const char *folder = getenv("PATH"); folder;) {
        int length = (int)strcspn(folder, ":");
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name) <
                (int)sizeof path &&
            access(path, X_OK) == 0 && realpath(path, out_path))
            return 0;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    errno = ENOENT;
    return -1;
}

/* The loader may know only the name that the program was started by. We never change folder. */
int thal_os_program_path(char *out_path)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    const char *name = thal_os_library_path(program, "thal_os_anchor");
    dlclose(program);
    if (strchr(name, '/'))
        return realpath(name, out_path) ? 0 : -1;
    errno = ENOENT;
    return name[0] ? find_on_path(name, out_path) : -1;
}

const char *thal_os_library_path(void *handle, const char *symbol)
{
    void *address = symbol ? dlsym(handle, symbol) : NULL;
    Dl_info info;
    return address && dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}
