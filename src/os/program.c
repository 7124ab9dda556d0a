#include "os/program.h"

#include "base/io.h"
#include "os/os.h"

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
static int spawn_with(const thal_program *program, const posix_spawn_file_actions_t *actions,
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
    sigdelset(&signals, SIGHUP); /* Sent to a server's process group, it is meant for the server. */
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    error = posix_spawnp(out_pid, program->arguments[0], actions, &attributes,
                         (char *const *)program->arguments, program->environment);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static int spawn(const thal_program *program, int output, pid_t *out_pid)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error =
        program->input
            ? posix_spawn_file_actions_adddup2(&actions, program->input, STDIN_FILENO)
            : posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!error)
        error = spawn_with(program, &actions, out_pid);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* False if the program stayed silent for too long. */
static bool collect(thal_program *program, int fd)
{
    const size_t capacity = sizeof program->output - 1;
    int limit_ms = program->silence_limit_s ? program->silence_limit_s * 1000 : -1;
    size_t size = 0;
    for (;;) {
        if (size == capacity) {
            size = capacity / 2;
            memmove(program->output, program->output + capacity - size, size);
        }
        int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, limit_ms);
        if (ready == 0)
            return false;
        ssize_t count = ready < 0 ? -1 : read(fd, program->output + size, capacity - size);
        if (count > 0)
            size += (size_t)count;
        else if (count == 0 || errno != EINTR)
            break;
    }
    while (size && program->output[size - 1] == '\n')
        size--;
    program->output[size] = '\0';
    return true;
}

static bool finish(thal_program *program, pid_t pid, int fd)
{
    bool answered = collect(program, fd);
    if (!answered)
        kill(pid, SIGKILL);
    int status = W_EXITCODE(255, 0);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        ;
    char *output = program->output;
    if (!answered)
        snprintf(output, sizeof program->output, "no answer in %d s", program->silence_limit_s);
    else if (WIFSIGNALED(status))
        snprintf(output, sizeof program->output, "ended by signal %d", WTERMSIG(status));
    else if (status && !output[0])
        snprintf(output, sizeof program->output, "exit status %d", WEXITSTATUS(status));
    return answered && status == 0;
}

bool thal_program_run(thal_program *program)
{
    int ends[2];
    pid_t pid = 0;
    bool succeeded = false;
    int error = thal_os_pipe(ends) == 0 ? 0 : errno;
    if (!error) {
        error = spawn(program, ends[1], &pid);
        close(ends[1]);
        succeeded = !error && finish(program, pid, ends[0]);
        close(ends[0]);
    }
    if (error) {
        char reason[128];
        snprintf(program->output, sizeof program->output, "cannot start %s: %s",
                 program->arguments[0], thal_errno_text(error, reason, sizeof reason));
    }
    return succeeded;
}

const char *thal_program_last_line(const thal_program *program)
{
    const char *newline = strrchr(program->output, '\n');
    return newline ? newline + 1 : program->output;
}
