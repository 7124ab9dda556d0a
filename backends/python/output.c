#include "output.h"

#include "base/checked.h"
#include "base/io.h"
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 16 << 10,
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

/* Leaves at most `spare` bytes, which it moves to the front and counts. */
static size_t write_lines(char *text, size_t size, size_t spare, FILE *stream)
{
    size_t done = 0;
    while (size - done > spare) {
        size_t piece = thal_line_piece_size(text + done, size - done);
        fwrite(text + done, 1, piece, stream);
        done += piece;
    }
    memmove(text, text + done, size - done);
    return size - done;
}

/* Takes just what the pipe holds now. That ends where one of the model's writes did, so no other
 * output lands inside a line, and a model that never stops cannot hold us. */
static void empty_pipe(python_output *output, int *fd, FILE *stream)
{
    char text[READ_SIZE];
    ssize_t count = *fd >= 0 ? read(*fd, text, sizeof text) : -1;
    if (count == 0)
        close_pipe(fd);
    if (count <= 0)
        return;
    output->is_used = true;
    size_t size = (size_t)count;
    int left = 0;
    if (size == sizeof text)
        ioctl(*fd, FIONREAD, &left);
    for (; left > 0; left -= (int)count) {
        size = write_lines(text, size, PIPE_BUF, stream);
        count = read(*fd, text + size, THAL_MIN((size_t)left, sizeof text - size));
        if (count <= 0)
            break;
        size += (size_t)count;
    }
    write_lines(text, size, 0, stream);
    fflush(stream);
}

void output_pass_on(python_output *output)
{
    empty_pipe(output, &output->standard, stdout);
    empty_pipe(output, &output->errors, stderr);
}
