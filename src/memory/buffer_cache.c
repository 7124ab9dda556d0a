#include "memory/buffer_cache.h"

#include "base/clock.h"
#include "os/thread.h"

#include <stdlib.h>
#include <string.h>

#define LIFE_NS (2 * THAL_NS_PER_S)

/* To AddressSanitizer, touching a spare is a use after free. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(block, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(block, size) (void)0
#endif

enum {
    MOST_SPARES = 32
};

typedef struct spare {
    void *block;
    size_t size;
    uint64_t expiry_ns;
} spare;

typedef struct spare_list {
    pthread_mutex_t lock;
    spare items[MOST_SPARES]; /* Oldest first. */
    size_t count;
    bool has_sweeper;
} spare_list;

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
static spare_list spares = {.lock = PTHREAD_MUTEX_INITIALIZER};

static spare remove_at(size_t index)
{
    spare item = spares.items[index];
    memmove(&spares.items[index], &spares.items[index + 1], (--spares.count - index) * sizeof item);
    ASAN_UNPOISON_MEMORY_REGION(item.block, item.size);
    return item;
}

/* Returns its size. The lock is dropped meanwhile, since a large block takes a while. */
static size_t free_oldest(void)
{
    spare oldest = remove_at(0);
    pthread_mutex_unlock(&spares.lock);
    free(oldest.block);
    pthread_mutex_lock(&spares.lock);
    return oldest.size;
}

static void *sweep(void *context)
{
    pthread_cond_t never;
    thal_cond_init(&never);
    pthread_mutex_lock(&spares.lock);
    while (spares.count) {
        if (spares.items[0].expiry_ns <= thal_now_ns())
            free_oldest();
        else
            thal_cond_wait_until(&never, &spares.lock, spares.items[0].expiry_ns);
    }
    spares.has_sweeper = false;
    pthread_mutex_unlock(&spares.lock);
    pthread_cond_destroy(&never);
    return context;
}

static bool ensure_sweeper(void)
{
    if (spares.has_sweeper)
        return true;
    pthread_t thread;
    thal_status status = thal_thread_start("spares", sweep, NULL, &thread);
    spares.has_sweeper = !status;
    if (!status)
        pthread_detach(thread);
    thal_status_free(status);
    return spares.has_sweeper;
}

static void make_way(size_t size)
{
    for (size_t freed = 0; freed < size && spares.count;)
        freed += free_oldest();
}

void thal_spares_make_way(size_t size)
{
    pthread_mutex_lock(&spares.lock);
    make_way(size);
    pthread_mutex_unlock(&spares.lock);
}

void *thal_spares_take(size_t *size)
{
    if (*size < THAL_SMALLEST_SPARE)
        return NULL;
    spare found = {.size = *size};
    pthread_mutex_lock(&spares.lock);
    /* The newest is the likeliest to be in the processor's cache. */
    for (size_t i = spares.count; i-- && !found.block;)
        if (spares.items[i].size >= *size && spares.items[i].size - *size <= *size / 4)
            found = remove_at(i);
    if (!found.block)
        make_way(*size);
    pthread_mutex_unlock(&spares.lock);
    *size = found.size;
    return found.block;
}

void thal_spares_give(void *block, size_t size)
{
    bool kept = false;
    if (size >= THAL_SMALLEST_SPARE) {
        pthread_mutex_lock(&spares.lock);
        kept = spares.count < MOST_SPARES && ensure_sweeper();
        if (kept) {
            ASAN_POISON_MEMORY_REGION(block, size);
            spares.items[spares.count++] = (spare){block, size, thal_now_ns() + LIFE_NS};
        }
        pthread_mutex_unlock(&spares.lock);
    }
    if (!kept)
        free(block);
}
