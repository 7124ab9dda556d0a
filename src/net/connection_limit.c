/* Clients get three quarters of the descriptors at most. If models hold more than an eighth,
 * clients get fewer, so that the last eighth stays free for loads, for restarting workers and for
 * connections over the limit. If even that is used up, a small reserve lets health checks in. */
#include "net/connection_limit.h"

#include "base/checked.h"
#include "base/log.h"
#include "os/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    USUAL_MOST = 65536,
    DESCRIPTORS_PER_OVER_LIMIT = 64,
    LEAST_OVER_LIMIT = THAL_RESERVED_DESCRIPTORS / 3, /* Each port's part of the reserve. */
    MOST_OVER_LIMIT = 256,
};

static bool fill_reserve(thal_connection_limit *limit)
{
    while (limit->reserved_count < THAL_RESERVED_DESCRIPTORS) {
        int descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (descriptor < 0)
            return errno != EMFILE && errno != ENFILE;
        limit->reserved[limit->reserved_count++] = descriptor;
    }
    return true;
}

void thal_connection_limit_init(thal_connection_limit *limit, size_t most)
{
    struct rlimit files;
    size_t total = getrlimit(RLIMIT_NOFILE, &files) ? INT_MAX : THAL_MIN(files.rlim_cur, INT_MAX);
    size_t share = total / 4 * 3;
    if (most > share)
        thal_log(THAL_LOG_WARNING,
                 "--max-connections=%zu is lowered to %zu, which leaves a quarter of the %zu "
                 "descriptors for models and health checks; raise `ulimit -Hn`",
                 most, share, total);
    size_t over_limit = THAL_MAX(total / DESCRIPTORS_PER_OVER_LIMIT, LEAST_OVER_LIMIT);
    *limit = (thal_connection_limit){.most = THAL_MIN(most ? most : USUAL_MOST, share),
                                     .most_over_limit = THAL_MIN(over_limit, MOST_OVER_LIMIT),
                                     .scarce_descriptor =
                                         (int)(total - total / 8) + THAL_RESERVED_DESCRIPTORS};
    fill_reserve(limit);
}

void thal_connection_limit_deinit(thal_connection_limit *limit)
{
    while (limit->reserved_count)
        close(limit->reserved[--limit->reserved_count]);
}

bool thal_connection_limit_is_reached(thal_connection_limit *limit)
{
    if (!fill_reserve(limit) || limit->count >= limit->most)
        return true;
    /* A few clients are served even so, since the models alone may hold that many. */
    if (!limit->was_scarce || !limit->reserved_count || limit->count < limit->most_over_limit)
        return false;
    int next = fcntl(limit->reserved[0], F_DUPFD_CLOEXEC, 0);
    if (next >= 0)
        close(next);
    limit->was_scarce = next < 0 || next >= limit->scarce_descriptor;
    return limit->was_scarce;
}

size_t thal_connection_limit_most_over(const thal_connection_limit *limit)
{
    return limit->reserved_count < THAL_RESERVED_DESCRIPTORS ? LEAST_OVER_LIMIT
                                                             : limit->most_over_limit;
}

int thal_connection_limit_accept(thal_connection_limit *limit, int listener, bool *over_limit)
{
    int descriptor = thal_os_accept(listener);
    if (descriptor < 0 && (errno == EMFILE || errno == ENFILE) && limit->reserved_count) {
        close(limit->reserved[--limit->reserved_count]);
        *over_limit = true;
        descriptor = thal_os_accept(listener);
        int error = errno;
        if (descriptor < 0)
            fill_reserve(limit);
        errno = error;
        return descriptor;
    }
    /* A new descriptor is the lowest free one, so all below it are in use. */
    limit->was_scarce |= descriptor >= limit->scarce_descriptor;
    return descriptor;
}

thal_status thal_connection_limit_explain(const thal_connection_limit *limit)
{
    return thal_fail(THAL_UNAVAILABLE,
                     "the server has %zu connections, and no room for more; retry later, use "
                     "fewer, or raise --max-connections and `ulimit -n`",
                     atomic_load(&limit->count));
}
