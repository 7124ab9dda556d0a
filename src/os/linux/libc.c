#include "os/os.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>

void thal_os_name_thread(pthread_t thread, const char *name)
{
    pthread_setname_np(thread, name);
}

void thal_os_sharpen_timers(void)
{
    prctl(PR_SET_TIMERSLACK, 1UL);
}

void thal_os_trim_heap(void)
{
    malloc_trim(0);
}

void thal_os_limit_heaps(unsigned count)
{
    const char *tunables = getenv("GLIBC_TUNABLES");
    if (!getenv("MALLOC_ARENA_MAX") && !(tunables && strstr(tunables, "arena_max")))
        mallopt(M_ARENA_MAX, (int)count);
}

void thal_os_rwlock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

bool thal_os_random(void *out_bytes, size_t size)
{
    return getrandom(out_bytes, size, GRND_NONBLOCK) == (ssize_t)size;
}
