#include "os/child.h"

#include "os/os.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FIRST_FD = 3
};

static int spawn(const thal_child_options *options, const int *fds, int count, pid_t *out_pid)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    int errors = options->errors ? options->errors : options->output;
    if (options->output)
        error = posix_spawn_file_actions_adddup2(&actions, options->output, STDOUT_FILENO);
    if (errors && !error)
        error = posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int i = 0; i < count && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, fds[i], FIRST_FD + i);

    posix_spawnattr_t attributes;
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    if (!error)
        error =
            posix_spawnp(out_pid, options->arguments[0], &actions, &attributes,
                         (char *const *)options->arguments, (char *const *)options->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* The descriptors are first copied above the numbers that the child will know them by, so that no
 * dup2 overwrites another's source. */
static int spawn_with_copies(const thal_child_options *options, int lifeline, pid_t *out_pid)
{
    assert(options->descriptor_count <= THAL_CHILD_MAX_DESCRIPTORS);
    int copies[THAL_CHILD_MAX_DESCRIPTORS + 1];
    int total = (int)options->descriptor_count + 1;
    int count = 0;
    for (; count < total; count++) {
        int fd = count == total - 1 ? lifeline : options->descriptors[count];
        if ((copies[count] = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FD + total)) < 0)
            break;
    }
    int error = count < total ? errno : spawn(options, copies, count, out_pid);
    while (count)
        close(copies[--count]);
    return error;
}

int thal_child_start(thal_child *child, const thal_child_options *options)
{
    *child = (thal_child){0};
    int ends[2];
    if (thal_os_pipe(ends) != 0)
        return errno;
    thal_child started = {.lifeline = ends[1]};
    int error = spawn_with_copies(options, ends[0], &started.pid);
    if (error) {
        close(ends[1]);
    } else {
        thal_os_kill_group_on_close(ends[0], started.pid);
        *child = started;
    }
    close(ends[0]);
    return error;
}

static int reap(pid_t pid)
{
    int status;
    pid_t reaped;
    while ((reaped = waitpid(pid, &status, 0)) < 0 && errno == EINTR)
        continue;
    return reaped > 0 ? status : -1;
}

int thal_child_end(const thal_child *child)
{
    if (!child->pid)
        return -1;
    /* A child that has begun to exit keeps its own exit status. */
    kill(-child->pid, SIGKILL);
    kill(child->pid, SIGKILL);
    close(child->lifeline);
    return reap(child->pid);
}
