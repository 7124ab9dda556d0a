#include "process.h"

#include "protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FIRST_FD = 3
};

void process_init(python_process *process)
{
    *process = (python_process){.lifeline_fd = -1,
                                .work.fd = -1,
                                .events.fd = -1,
                                .reports.fd = -1,
                                .memory = {.inbound_fd = -1, .outbound_fd = -1}};
}

/* A copy above the numbers that the worker's descriptors get, so that none overwrites another. */
static int raise_fd(int fd, int *out_copy)
{
    *out_copy = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FD + FD_COUNT);
    return *out_copy < 0 ? errno : 0;
}

static int open_pair(bool is_pipe, int *out_ours, int *out_theirs)
{
    int fds[2];
    if (is_pipe ? pipe2(fds, O_CLOEXEC) : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
        return errno;
    *out_ours = fds[1];
    int error = raise_fd(fds[0], out_theirs);
    close(fds[0]);
    return error;
}

static int open_descriptors(python_process *process, int theirs[FD_COUNT])
{
    int error = memory_open(&process->memory);
    if (!error)
        error = raise_fd(process->memory.inbound_fd, &theirs[FD_INBOUND]);
    if (!error)
        error = raise_fd(process->memory.outbound_fd, &theirs[FD_OUTBOUND]);
    if (!error)
        error = open_pair(false, &process->work.fd, &theirs[FD_WORK]);
    if (!error)
        error = open_pair(false, &process->events.fd, &theirs[FD_EVENTS]);
    if (!error)
        error = open_pair(false, &process->reports.fd, &theirs[FD_REPORTS]);
    return error ? error : open_pair(true, &process->lifeline_fd, &theirs[FD_LIFELINE]);
}

static int spawn(pid_t *out_pid, char *const *arguments, char *const *environment,
                 const int theirs[FD_COUNT])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int i = 0; i < FD_COUNT && !error; i++)
        error = posix_spawn_file_actions_adddup2(&actions, theirs[i], FIRST_FD + i);

    /* In a group of its own: Ctrl-C is for the server, and one kill ends all that it started. */
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    if (!error)
        error = posix_spawn(out_pid, arguments[0], &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Has the kernel kill the worker's group when the pipe's writing end closes, as it does however
 * the server ends. The parent-death signal would miss the worker's children, and would tie the
 * worker to the thread that started it. */
static void arm_lifeline(int fd, pid_t group)
{
    fcntl(fd, F_SETOWN, -group);
    fcntl(fd, F_SETSIG, SIGKILL);
    fcntl(fd, F_SETFL, O_ASYNC);
}

int process_start(python_process *process, const python_interpreter *interpreter,
                  const char *script, const char *label)
{
    int theirs[FD_COUNT];
    for (int i = 0; i < FD_COUNT; i++)
        theirs[i] = -1;
    char *arguments[] = {interpreter->path, "-u", (char *)script, (char *)label, NULL};
    pid_t pid = 0;
    int error = open_descriptors(process, theirs);
    if (!error)
        error = spawn(&pid, arguments, interpreter->environment, theirs);
    if (!error) {
        process->pid = pid;
        arm_lifeline(theirs[FD_LIFELINE], pid);
    }
    for (int i = 0; i < FD_COUNT; i++) {
        if (theirs[i] >= 0)
            close(theirs[i]);
    }
    return error;
}

uint64_t process_resident_bytes(const python_process *process)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", (int)process->pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    const char *second = fgets(text, sizeof text, file) ? strchr(text, ' ') : NULL;
    fclose(file);
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

process_ending process_end(const python_process *process)
{
    process_ending ending = {"ended"};
    if (!process->pid)
        return ending;
    /* One that has begun to exit keeps its own status. */
    kill(-process->pid, SIGKILL);
    kill(process->pid, SIGKILL);
    int status;
    pid_t reaped;
    while ((reaped = waitpid(process->pid, &status, 0)) < 0 && errno == EINTR)
        continue;
    if (reaped > 0 && WIFEXITED(status))
        snprintf(ending.text, sizeof ending.text, "exited with status %d", WEXITSTATUS(status));
    else if (reaped > 0)
        snprintf(ending.text, sizeof ending.text, "was ended by signal %d (%s)%s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)),
                 WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    return ending;
}

void process_close(python_process *process)
{
    if (process->lifeline_fd >= 0)
        close(process->lifeline_fd);
    channel_close(&process->work);
    channel_close(&process->events);
    channel_close(&process->reports);
    memory_close(&process->memory);
    process_init(process);
}
