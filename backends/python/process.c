#include "process.h"

#include "base/checked.h"
#include "os/os.h"
#include "protocol.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

void process_init(python_process *process)
{
    *process = (python_process){.work.fd = -1,
                                .events.fd = -1,
                                .reports.fd = -1,
                                .answers.fd = -1,
                                .memory = {.inbound_fd = -1, .outbound_fd = -1},
                                .output = {.standard = -1, .errors = -1}};
}

static int open_channel(python_channel *channel, int *out_theirs)
{
    int fds[2];
    if (thal_os_socket_pair(fds) != 0)
        return errno;
    *out_theirs = fds[0];
    channel->fd = fds[1];
    return 0;
}

int process_start(python_process *process, const python_interpreter *interpreter,
                  const char *script, const char *label)
{
    int error = memory_open(&process->memory);
    int theirs[FD_LIFELINE] = {[FD_WORK] = -1,
                               [FD_EVENTS] = -1,
                               [FD_REPORTS] = -1,
                               [FD_ANSWERS] = -1,
                               [FD_INBOUND] = process->memory.inbound_fd,
                               [FD_OUTBOUND] = process->memory.outbound_fd};
    if (!error)
        error = open_channel(&process->work, &theirs[FD_WORK]);
    if (!error)
        error = open_channel(&process->events, &theirs[FD_EVENTS]);
    if (!error)
        error = open_channel(&process->reports, &theirs[FD_REPORTS]);
    if (!error)
        error = open_channel(&process->answers, &theirs[FD_ANSWERS]);
    int standard = -1;
    int errors = -1;
    if (!error)
        error = output_open(&process->output, &standard, &errors);
    thal_child_options options = {
        .arguments = (const char *const[]){interpreter->path, "-u", script, label, NULL},
        .environment = (const char *const *)interpreter->environment,
        .output = standard >= 0 ? standard : errors,
        .errors = errors,
        .descriptors = theirs,
        .descriptor_count = FD_LIFELINE,
    };
    if (!error)
        error = thal_child_start(&process->child, &options);
    const int given[] = {theirs[FD_WORK],    theirs[FD_EVENTS], theirs[FD_REPORTS],
                         theirs[FD_ANSWERS], standard,          errors};
    for (size_t i = 0; i < THAL_COUNT(given); i++) {
        if (given[i] >= 0)
            close(given[i]);
    }
    return error;
}

process_ending process_end(python_process *process)
{
    process_ending ending = {"ended"};
    int status = thal_child_end(&process->child);
    output_pass_on(&process->output);
    if (status != -1 && WIFEXITED(status))
        snprintf(ending.text, sizeof ending.text, "exited with status %d", WEXITSTATUS(status));
    else if (status != -1)
        snprintf(ending.text, sizeof ending.text, "was ended by signal %d (%s)%s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)),
                 WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    return ending;
}

void process_close(python_process *process)
{
    channel_close(&process->work);
    channel_close(&process->events);
    channel_close(&process->reports);
    channel_close(&process->answers);
    output_close(&process->output);
    memory_close(&process->memory);
    process_init(process);
}
