#include "output.h"

#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 16 << 10,
    MOST_READS = 4, /* Enough to empty a pipe, but a model that never stops cannot hold us. */
};

static bool streams_are_one_file(void)
{
    struct stat first;
    struct stat second;
    return fstat(STDOUT_FILENO, &first) == 0 && fstat(STDERR_FILENO, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int open_pipe(int *out_ours, int *out_theirs)
{
    int ends[2];
    if (thal_os_pipe(ends) != 0)
        return errno;
    *out_ours = ends[0];
    *out_theirs = ends[1];
    return fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 ? 0 : errno;
}

int output_open(python_output *output, int *out_standard, int *out_errors)
{
    *output = (python_output){.standard = -1, .errors = -1};
    *out_standard = *out_errors = -1;
    int error = open_pipe(&output->errors, out_errors);
    return error || streams_are_one_file() ? error : open_pipe(&output->standard, out_standard);
}

static void close_pipe(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void output_close(python_output *output)
{
    close_pipe(&output->standard);
    close_pipe(&output->errors);
}

static void empty_pipe(python_output *output, int *fd, FILE *stream)
{
    char text[READ_SIZE];
    ssize_t size = READ_SIZE;
    for (int i = 0; *fd >= 0 && size == READ_SIZE && i < MOST_READS; i++) {
        size = read(*fd, text, sizeof text);
        if (size == 0)
            close_pipe(fd);
        if (size <= 0)
            return;
        output->is_used = true;
        fwrite(text, 1, (size_t)size, stream);
        fflush(stream);
    }
}

void output_pass_on(python_output *output)
{
    empty_pipe(output, &output->standard, stdout);
    empty_pipe(output, &output->errors, stderr);
}
