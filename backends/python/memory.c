/* Inbound blocks have sizes that are powers of two and are never split or merged: the file is
 * sparse, so the slack costs nothing, and reusing a block saves both sides its page faults. */
#include "memory.h"

#include "base/io.h"
#include "os/os.h"
#include "protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LARGEST_BLOCK (UINT64_C(1) << 44)

enum {
    SMALLEST_BLOCK = 64 << 10,
    FIRST_FILE_SIZE = 64 << 20,
    LARGEST_CACHE = 256 << 20,
};

typedef struct memory_block {
    uint64_t offset;
    uint64_t capacity;
    bool busy;
    bool cached;
} memory_block;

int memory_open(python_memory *memory)
{
    *memory =
        (python_memory){.inbound_fd = thal_os_anonymous_file("thalassa-inbound", FIRST_FILE_SIZE),
                        .outbound_fd = -1,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .inbound_size = FIRST_FILE_SIZE,
                        .inbound_used = SLOT_COUNT};
    if (memory->inbound_fd < 0)
        return errno;
    memory->outbound_fd = thal_os_anonymous_file("thalassa-outbound", 0);
    if (memory->outbound_fd < 0)
        return errno;
    void *flags = mmap(NULL, SLOT_COUNT, PROT_READ | PROT_WRITE, MAP_SHARED, memory->inbound_fd, 0);
    if (flags == MAP_FAILED)
        return errno;
    memory->flags = flags;
    return 0;
}

void memory_close(python_memory *memory)
{
    if (memory->flags)
        munmap(memory->flags, SLOT_COUNT);
    if (memory->inbound_fd >= 0)
        close(memory->inbound_fd);
    if (memory->outbound_fd >= 0)
        close(memory->outbound_fd);
    free(memory->blocks);
    *memory = (python_memory){.inbound_fd = -1, .outbound_fd = -1};
}

static int add_block(python_memory *memory, uint64_t capacity)
{
    uint64_t size = memory->inbound_size;
    while (size < memory->inbound_used + capacity)
        size *= 2;
    if (size != memory->inbound_size && ftruncate(memory->inbound_fd, (off_t)size) != 0)
        return errno;
    memory->inbound_size = size;
    memory_block *blocks = reallocarray(memory->blocks, memory->block_count + 1, sizeof *blocks);
    if (!blocks)
        return ENOMEM;
    blocks[memory->block_count++] = (memory_block){memory->inbound_used, capacity, false, false};
    memory->blocks = blocks;
    memory->inbound_used += capacity;
    return 0;
}

static int claim(python_memory *memory, uint64_t capacity, size_t *out_block, uint64_t *out_offset)
{
    size_t found = memory->block_count;
    for (size_t i = 0; i < memory->block_count; i++) {
        const memory_block *block = &memory->blocks[i];
        if (block->busy || block->capacity != capacity)
            continue;
        found = i;
        if (block->cached)
            break;
    }
    int error = found == memory->block_count ? add_block(memory, capacity) : 0;
    if (error)
        return error;
    memory_block *block = &memory->blocks[found];
    memory->cached_size -= block->cached ? capacity : 0;
    block->busy = true;
    block->cached = false;
    *out_block = found;
    *out_offset = block->offset;
    return 0;
}

int memory_put(python_memory *memory, const void *bytes, size_t size, size_t *out_block,
               uint64_t *out_offset)
{
    if (size > LARGEST_BLOCK)
        return EFBIG;
    uint64_t capacity = SMALLEST_BLOCK;
    while (capacity < size)
        capacity *= 2;
    pthread_mutex_lock(&memory->lock);
    int error = claim(memory, capacity, out_block, out_offset);
    pthread_mutex_unlock(&memory->lock);
    if (error)
        return error;
    error = thal_write_all_at(memory->inbound_fd, bytes, size, *out_offset);
    if (error)
        memory_release(memory, *out_block);
    return error;
}

/* With the lock held. Blocks of `kept_capacity` stay. */
static void drop_cached(python_memory *memory, uint64_t kept_capacity)
{
    for (size_t i = 0; i < memory->block_count; i++) {
        memory_block *block = &memory->blocks[i];
        if (!block->cached || block->capacity == kept_capacity)
            continue;
        thal_os_drop_pages(memory->inbound_fd, block->offset, block->capacity);
        block->cached = false;
        memory->cached_size -= block->capacity;
    }
}

bool memory_release(python_memory *memory, size_t index)
{
    pthread_mutex_lock(&memory->lock);
    memory_block *block = index < memory->block_count ? &memory->blocks[index] : NULL;
    bool held = block && block->busy;
    /* Make room by freeing the cached blocks of other sizes, which are less likely to recur. */
    if (held && memory->cached_size + block->capacity > LARGEST_CACHE)
        drop_cached(memory, block->capacity);
    if (held && memory->cached_size + block->capacity > LARGEST_CACHE) {
        /* Freeing gigabytes takes a while, and an event loop may want the lock. */
        memory_block dropped = *block;
        pthread_mutex_unlock(&memory->lock);
        thal_os_drop_pages(memory->inbound_fd, dropped.offset, dropped.capacity);
        pthread_mutex_lock(&memory->lock);
        memory->blocks[index].busy = false;
    } else if (held) {
        block->busy = false;
        block->cached = true;
        memory->cached_size += block->capacity;
    }
    pthread_mutex_unlock(&memory->lock);
    return held;
}

bool memory_has_cache(python_memory *memory)
{
    pthread_mutex_lock(&memory->lock);
    bool has_cache = memory->cached_size > 0;
    pthread_mutex_unlock(&memory->lock);
    return has_cache;
}

void memory_trim(python_memory *memory)
{
    pthread_mutex_lock(&memory->lock);
    drop_cached(memory, 0);
    pthread_mutex_unlock(&memory->lock);
}

bool memory_holds(const python_memory *memory, uint64_t offset, uint64_t size)
{
    struct stat info;
    return fstat(memory->outbound_fd, &info) == 0 && offset <= (uint64_t)info.st_size &&
           size <= (uint64_t)info.st_size - offset;
}

bool memory_get(const python_memory *memory, uint64_t offset, void *out_bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(memory->outbound_fd, (char *)out_bytes + done, size - done,
                              (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}

void memory_trim_outbound(const python_memory *memory, uint64_t extent)
{
    thal_os_drop_pages(memory->outbound_fd, 0, extent);
}

void memory_done_reading(const python_memory *memory, uint64_t extent)
{
    if (extent > LARGEST_CACHE)
        memory_trim_outbound(memory, extent);
}
