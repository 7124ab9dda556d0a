#include "cli/launcher.h"

#include "os/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static void *watch(void *context)
{
    thal_launcher *launcher = context;
    char ignored[64];
    for (ssize_t count = 1; count > 0 || (count < 0 && errno == EINTR);)
        count = read(launcher->fd, ignored, sizeof ignored);
    if (!launcher->closing)
        kill(getpid(), SIGTERM);
    return NULL;
}

thal_status thal_launcher_init(thal_launcher *launcher, int fd)
{
    *launcher = (thal_launcher){0};
    if (!fd)
        return THAL_OK;
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISSOCK(info.st_mode))
        return thal_fail(THAL_INVALID_ARG,
                         "--launcher-fd: descriptor %d is not a socket; let the server inherit one "
                         "end of a socket pair",
                         fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
    launcher->fd = fd;
    thal_status status = thal_thread_start("launcher", watch, launcher, &launcher->thread);
    if (status)
        launcher->fd = 0;
    return status;
}

void thal_launcher_announce(thal_launcher *launcher, const thal_ports *ports)
{
    if (!launcher->fd)
        return;
    thal_text text = {0};
    for (size_t i = 0; i < THAL_PORT_COUNT; i++) {
        if (!ports->each[i].listener)
            continue;
        thal_text_printf(&text, "%s ", ports->each[i].label);
        thal_port_add_local_url(&ports->each[i], &text);
        thal_text_add(&text, "\n");
    }
    /* It fails only if the launcher has gone, which the watching thread sees too. */
    dprintf(launcher->fd, "%s\n", thal_text_string(&text));
    thal_text_deinit(&text);
}

void thal_launcher_deinit(thal_launcher *launcher)
{
    if (!launcher->fd)
        return;
    launcher->closing = true;
    shutdown(launcher->fd, SHUT_RD);
    pthread_join(launcher->thread, NULL);
}
