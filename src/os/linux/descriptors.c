#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

int thal_os_socket(int family)
{
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int thal_os_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

/* Until something is sent, the kernel counts that time from the end of the TCP handshake. */
uint32_t thal_os_backlog_wait_ms(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 ? info.tcpi_last_data_sent : 0;
}

int thal_os_socket_pair(int out_fds[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, out_fds);
}

int thal_os_pipe(int out_fds[2])
{
    return pipe2(out_fds, O_CLOEXEC);
}

int thal_os_anonymous_file(const char *name, off_t size)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || (ftruncate(fd, size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

void thal_os_drop_pages(int fd, uint64_t offset, uint64_t size)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int thal_os_copy_file(int from, int to)
{
    ssize_t count;
    while ((count = sendfile(to, from, NULL, 1 << 30)) > 0)
        continue;
    return (int)count;
}

bool thal_os_clone_file(int from, int to)
{
    return ioctl(to, FICLONE, from) == 0;
}

void thal_os_sync_files(int fd)
{
    syncfs(fd);
}

int thal_os_waker_create(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void thal_os_waker_wake(int waker)
{
    eventfd_write(waker, 1);
}

void thal_os_waker_clear(int waker)
{
    eventfd_t count;
    eventfd_read(waker, &count);
}
