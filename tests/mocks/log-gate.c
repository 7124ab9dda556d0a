/* Preloaded, it makes each thread that dates a log entry wait while a test holds a lock on the file
 * that LOG_GATE names. That stops the server at a known line. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
struct tm *gmtime_r(const time_t *seconds, struct tm *out_time)
{
    const char *path = getenv("LOG_GATE");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        flock(fd, LOCK_SH);
        close(fd);
    }
    struct tm *(*next)(const time_t *, struct tm *);
    void *symbol = dlsym(RTLD_NEXT, "gmtime_r");
    memcpy((void *)&next, (const void *)&symbol, sizeof next);
    return next(seconds, out_time);
}
