#include "interpreter_command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The server's threads block and ignore signals that a child must get. */
static int spawn_with(const python_command *command, const posix_spawn_file_actions_t *actions,
                      pid_t *out_pid)
{
    posix_spawnattr_t attributes;
    int error = posix_spawnattr_init(&attributes);
    if (error)
        return error;
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    error = posix_spawnp(out_pid, command->arguments[0], actions, &attributes,
                         (char *const *)command->arguments, command->environment);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static int spawn(const python_command *command, int output, pid_t *out_pid)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error =
        command->input
            ? posix_spawn_file_actions_adddup2(&actions, command->input, STDIN_FILENO)
            : posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!error)
        error = spawn_with(command, &actions, out_pid);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* False if the program stayed silent for too long. */
static bool collect(python_command *command, int fd)
{
    const size_t capacity = sizeof command->output - 1;
    int limit_ms = command->silence_limit_s ? command->silence_limit_s * 1000 : -1;
    size_t size = 0;
    for (;;) {
        if (size == capacity) {
            size = capacity / 2;
            memmove(command->output, command->output + capacity - size, size);
        }
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, limit_ms);
        if (ready == 0)
            return false;
        ssize_t count = ready < 0 ? -1 : read(fd, command->output + size, capacity - size);
        if (count > 0)
            size += (size_t)count;
        else if (count == 0 || errno != EINTR)
            break;
    }
    while (size && command->output[size - 1] == '\n')
        size--;
    command->output[size] = '\0';
    return true;
}

static bool finish(python_command *command, pid_t pid, int fd)
{
    bool answered = collect(command, fd);
    if (!answered)
        kill(pid, SIGKILL);
    int status = W_EXITCODE(255, 0);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        ;
    char *output = command->output;
    if (!answered)
        snprintf(output, sizeof command->output, "no answer in %d s", command->silence_limit_s);
    else if (WIFSIGNALED(status))
        snprintf(output, sizeof command->output, "ended by signal %d", WTERMSIG(status));
    else if (status && !output[0])
        snprintf(output, sizeof command->output, "exit status %d", WEXITSTATUS(status));
    return answered && status == 0;
}

bool python_command_run(python_command *command)
{
    int ends[2];
    pid_t pid = 0;
    bool succeeded = false;
    int error = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;
    if (!error) {
        error = spawn(command, ends[1], &pid);
        close(ends[1]);
        succeeded = !error && finish(command, pid, ends[0]);
        close(ends[0]);
    }
    if (error) {
        char reason[128];
        snprintf(command->output, sizeof command->output, "cannot start %s: %s",
                 command->arguments[0], strerror_r(error, reason, sizeof reason));
    }
    return succeeded;
}

const char *python_command_last_line(const python_command *command)
{
    const char *newline = strrchr(command->output, '\n');
    return newline ? newline + 1 : command->output;
}
