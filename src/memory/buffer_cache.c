#include "memory/buffer_cache.h"

#include "base/clock.h"
#include "os/thread.h"

#include <stdlib.h>
#include <string.h>

#define LIFE_NS (2 * THAL_NS_PER_S)

/* To AddressSanitizer, touching a cached block is a use after free. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(block, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(block, size) (void)0
#endif

enum {
    MOST_ENTRIES = 32
};

typedef struct entry {
    void *block;
    size_t size;
    uint64_t expiry_ns;
} entry;

typedef struct buffer_cache {
    pthread_mutex_t lock;
    entry items[MOST_ENTRIES]; /* Oldest first. */
    size_t count;
    bool has_sweeper;
} buffer_cache;

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
static buffer_cache cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static entry remove_at(size_t index)
{
    entry item = cache.items[index];
    memmove(&cache.items[index], &cache.items[index + 1], (--cache.count - index) * sizeof item);
    ASAN_UNPOISON_MEMORY_REGION(item.block, item.size);
    return item;
}

/* Returns its size. The lock is dropped meanwhile, since a large block takes a while. */
static size_t free_oldest(void)
{
    entry oldest = remove_at(0);
    pthread_mutex_unlock(&cache.lock);
    free(oldest.block);
    pthread_mutex_lock(&cache.lock);
    return oldest.size;
}

static void *sweep(void *context)
{
    pthread_cond_t never;
    thal_cond_init(&never);
    pthread_mutex_lock(&cache.lock);
    while (cache.count) {
        if (cache.items[0].expiry_ns <= thal_now_ns())
            free_oldest();
        else
            thal_cond_wait_until(&never, &cache.lock, cache.items[0].expiry_ns);
    }
    cache.has_sweeper = false;
    pthread_mutex_unlock(&cache.lock);
    pthread_cond_destroy(&never);
    return context;
}

static bool ensure_sweeper(void)
{
    if (cache.has_sweeper)
        return true;
    pthread_t thread;
    thal_status status = thal_thread_start("buffer-cache", sweep, NULL, &thread);
    cache.has_sweeper = !status;
    if (!status)
        pthread_detach(thread);
    thal_status_free(status);
    return cache.has_sweeper;
}

static void evict(size_t size)
{
    for (size_t freed = 0; freed < size && cache.count;)
        freed += free_oldest();
}

void thal_buffer_cache_evict(size_t size)
{
    pthread_mutex_lock(&cache.lock);
    evict(size);
    pthread_mutex_unlock(&cache.lock);
}

void *thal_buffer_cache_take(size_t *size)
{
    if (*size < THAL_SMALLEST_CACHED_BLOCK)
        return NULL;
    entry found = {.size = *size};
    pthread_mutex_lock(&cache.lock);
    /* The newest is the likeliest to be in the processor's cache. */
    for (size_t i = cache.count; i-- && !found.block;)
        if (cache.items[i].size >= *size && cache.items[i].size - *size <= *size / 4)
            found = remove_at(i);
    if (!found.block)
        evict(*size);
    pthread_mutex_unlock(&cache.lock);
    *size = found.size;
    return found.block;
}

void thal_buffer_cache_put(void *block, size_t size)
{
    bool kept = false;
    if (size >= THAL_SMALLEST_CACHED_BLOCK) {
        pthread_mutex_lock(&cache.lock);
        kept = cache.count < MOST_ENTRIES && ensure_sweeper();
        if (kept) {
            ASAN_POISON_MEMORY_REGION(block, size);
            cache.items[cache.count++] = (entry){block, size, thal_now_ns() + LIFE_NS};
        }
        pthread_mutex_unlock(&cache.lock);
    }
    if (!kept)
        free(block);
}
