#include "service/shm/region.h"

#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LONGEST_NAME = 1024,
};

static void destroy(void *context)
{
    thal_region *region = context;
    if (region->descriptor >= 0)
        close(region->descriptor);
    thal_cuda_memory_close(region->cuda);
    free(region->name);
    free(region->key);
    free(region);
}

static thal_status copy_text(thal_pb request, const char *field, char **out_text)
{
    thal_view text = thal_pb_view(request, field);
    if (!text.size || text.size > LONGEST_NAME || memchr(text.data, '\0', text.size))
        return thal_fail(THAL_INVALID_ARG, "the %s must have 1 to %d bytes, none of them NUL",
                         field, LONGEST_NAME);
    *out_text = strndup(text.data, text.size);
    return *out_text ? THAL_OK : thal_fail_memory();
}

/* The C library keeps named semaphores in the same folder, as "sem.NAME". */
static thal_status check_key(const char *key)
{
    const char *name = key + strspn(key, "/");
    if (*name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
        strcmp(name, "..") != 0 && strncmp(name, "sem.", 4) != 0)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "the key '%s' is not the name of a POSIX shared memory object; give what was "
                     "passed to shm_open, such as '/input'",
                     key);
}

static thal_status open_system(thal_region *region, thal_pb request)
{
    region->offset = (uint64_t)thal_pb_int(request, "offset");
    THAL_TRY(copy_text(request, "key", &region->key));
    THAL_TRY(check_key(region->key));
    region->descriptor = shm_open(region->key, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0);
    struct stat file;
    if (region->descriptor < 0 || fstat(region->descriptor, &file) != 0)
        return thal_status_prefix(
            thal_fail_errno(errno, "the key '%s'", region->key),
            "Unable to open shared memory region; the server must see the client's /dev/shm, and "
            "its user must be allowed to read and write the object");
    if (!S_ISREG(file.st_mode))
        return thal_fail(THAL_INVALID_ARG,
                         "the key '%s' is not a shared memory object; create one with shm_open",
                         region->key);
    uint64_t length = (uint64_t)file.st_size;
    if (region->offset > length || region->size > length - region->offset)
        return thal_fail(THAL_INVALID_ARG,
                         "invalid args: offset %" PRIu64 " and byte_size %" PRIu64 " pass the end "
                         "of '%s', which has %" PRIu64 " bytes; enlarge it or register less",
                         region->offset, region->size, region->key, length);
    return THAL_OK;
}

static thal_status init(thal_region *region, thal_pb request, const thal_gpus *gpus)
{
    THAL_TRY(copy_text(request, "name", &region->name));
    region->size = (uint64_t)thal_pb_int(request, "byte_size");
    if (!gpus)
        return open_system(region, request);
    thal_view handle = thal_pb_view(request, "raw_handle");
    region->device = thal_pb_int(request, "device_id");
    return thal_cuda_memory_open(gpus, region->device, handle.data, handle.size, region->size,
                                 &region->cuda);
}

thal_status thal_region_open(thal_pb request, const thal_gpus *gpus, thal_region **out_region)
{
    thal_region *region = malloc(sizeof *region);
    if (!region)
        return thal_fail_memory();
    *region = (thal_region){.descriptor = -1};
    thal_status status = init(region, request, gpus);
    if (status) {
        status = thal_status_prefix(status, "failed to register shared memory region '%s'",
                                    region->name ? region->name : "");
        destroy(region);
        return status;
    }
    thal_buffer *holder = thal_buffer_wrap(destroy, region);
    if (!holder)
        return thal_fail_memory();
    region->holder = holder;
    *out_region = region;
    return THAL_OK;
}

thal_status thal_region_check(const thal_region *region, uint64_t offset, uint64_t size)
{
    if (offset <= region->size && size <= region->size - offset)
        return THAL_OK;
    return thal_fail(THAL_INVALID_ARG,
                     "Invalid offset + byte size for shared memory region: '%s' has %" PRIu64
                     " bytes, too few for %" PRIu64 " at offset %" PRIu64 "; register a larger one",
                     region->name, region->size, size, offset);
}

static thal_status fail_shrunk(const thal_region *region)
{
    return thal_fail(THAL_INVALID_ARG,
                     "shared memory region '%s' has shrunk since it was registered; restore its "
                     "size, or register it again",
                     region->name);
}

thal_status thal_region_read(const thal_region *region, uint64_t offset, char *out_bytes,
                             size_t size)
{
    if (region->cuda)
        return size ? thal_cuda_memory_read(region->cuda, offset, out_bytes, size) : THAL_OK;
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(region->descriptor, out_bytes + done, size - done,
                              (off_t)(region->offset + offset + done));
        if (count == 0)
            return fail_shrunk(region);
        if (count < 0 && errno != EINTR)
            return thal_fail_errno(errno, "cannot read shared memory region '%s'", region->name);
        done += count > 0 ? (size_t)count : 0;
    }
    return THAL_OK;
}

thal_status thal_region_write(const thal_region *region, uint64_t offset, const char *bytes,
                              size_t size)
{
    if (region->cuda)
        return size ? thal_cuda_memory_write(region->cuda, offset, bytes, size) : THAL_OK;
    /* Writing past the end would silently make the object grow again. */
    struct stat file;
    if (fstat(region->descriptor, &file) == 0 &&
        (uint64_t)file.st_size < region->offset + offset + size)
        return fail_shrunk(region);
    int error = thal_write_all_at(region->descriptor, bytes, size, region->offset + offset);
    if (error)
        return thal_fail_errno(error, "cannot write shared memory region '%s' (is /dev/shm full?)",
                               region->name);
    return THAL_OK;
}
