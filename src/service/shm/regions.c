#include "service/shm/regions.h"

#include "service/operations.h"

#include <stdlib.h>
#include <sys/resource.h>

enum {
    MOST_REGIONS = 1 << 16,
};

void thal_regions_init(thal_regions *regions, bool allowed)
{
    *regions = (thal_regions){.allowed = allowed, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void thal_regions_deinit(thal_regions *regions)
{
    for (size_t i = 0; i < regions->count; i++)
        thal_buffer_release(regions->items[i]->holder);
    free(regions->items);
    pthread_mutex_destroy(&regions->lock);
}

static thal_status check_allowed(const thal_regions *regions)
{
    if (regions->allowed)
        return THAL_OK;
    return thal_fail(THAL_UNSUPPORTED,
                     "client shared memory is disabled; start the server with "
                     "--allow-client-shm=true, or send the tensors in the request");
}

/* With the lock: the region of that name or NULL, and where it is or would be. */
static thal_region *find(const thal_regions *regions, const char *name, size_t *out_place)
{
    size_t low = 0;
    for (size_t high = regions->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(regions->items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *out_place = low;
    bool found = low < regions->count && strcmp(regions->items[low]->name, name) == 0;
    return found ? regions->items[low] : NULL;
}

thal_status thal_regions_acquire(thal_regions *regions, const char *name, thal_region **out_region)
{
    THAL_TRY(check_allowed(regions));
    size_t place;
    pthread_mutex_lock(&regions->lock);
    thal_region *region = find(regions, name, &place);
    if (region)
        thal_buffer_retain(region->holder);
    pthread_mutex_unlock(&regions->lock);
    if (!region)
        return thal_fail(THAL_NOT_FOUND,
                         "Unable to find shared memory region: '%s'; register it first, and again "
                         "whenever the server has restarted",
                         name);
    *out_region = region;
    return THAL_OK;
}

bool thal_regions_has_cuda(thal_regions *regions, const char *name)
{
    size_t place;
    pthread_mutex_lock(&regions->lock);
    const thal_region *region = find(regions, name, &place);
    bool is_cuda = region && region->cuda;
    pthread_mutex_unlock(&regions->lock);
    return is_cuda;
}

/* Each region holds a file descriptor, so half of the limit is left for connections. */
static size_t most_regions(void)
{
    struct rlimit limit;
    bool is_low = getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur / 2 < MOST_REGIONS;
    return is_low ? limit.rlim_cur / 2 : MOST_REGIONS;
}

static thal_status insert(thal_regions *regions, thal_region *region)
{
    size_t place;
    if (find(regions, region->name, &place))
        return thal_fail(THAL_ALREADY_EXISTS,
                         "shared memory region '%s' already in manager; unregister it, or choose "
                         "another name",
                         region->name);
    if (regions->count >= most_regions())
        return thal_fail(THAL_UNAVAILABLE,
                         "%zu shared memory regions are registered, which is the limit; unregister "
                         "some, or put several tensors in one",
                         regions->count);
    thal_region **items = reallocarray(regions->items, regions->count + 1, sizeof(thal_region *));
    if (!items)
        return thal_fail_memory();
    memmove(items + place + 1, items + place, (regions->count++ - place) * sizeof(thal_region *));
    items[place] = region;
    regions->items = items;
    return THAL_OK;
}

static thal_status add(thal_regions *regions, thal_pb request, const thal_gpus *gpus)
{
    THAL_TRY(check_allowed(regions));
    thal_region *region = NULL;
    THAL_TRY(thal_region_open(request, gpus, &region));
    pthread_mutex_lock(&regions->lock);
    thal_status status = insert(regions, region);
    pthread_mutex_unlock(&regions->lock);
    if (status)
        thal_buffer_release(region->holder);
    return status;
}

/* An empty name selects every region of the kind. */
static bool is_selected(const thal_region *region, thal_view name, bool cuda)
{
    return (region->cuda != NULL) == cuda && (!name.size || thal_view_is(name, region->name));
}

static thal_region *take_one(thal_regions *regions, thal_view name, bool cuda)
{
    thal_region *taken = NULL;
    pthread_mutex_lock(&regions->lock);
    for (size_t i = regions->count; i-- && !taken;) {
        thal_region **item = &regions->items[i];
        if (is_selected(*item, name, cuda)) {
            taken = *item;
            memmove(item, item + 1, (--regions->count - i) * sizeof(thal_region *));
        }
    }
    pthread_mutex_unlock(&regions->lock);
    return taken;
}

/* Closes each region outside the lock, because closing can be slow and event loops take the lock.
 */
static thal_status drop(thal_regions *regions, thal_pb request, bool cuda)
{
    THAL_TRY(check_allowed(regions));
    for (thal_region *each; (each = take_one(regions, thal_pb_view(request, "name"), cuda));)
        thal_buffer_release(each->holder);
    return THAL_OK;
}

static void describe(const thal_region *region, thal_pb out)
{
    thal_pb_set_string(out, "name", region->name);
    thal_pb_set_int(out, "byte_size", (int64_t)region->size);
    if (region->cuda) {
        thal_pb_set_int(out, "device_id", region->device);
    } else {
        thal_pb_set_string(out, "key", region->key);
        thal_pb_set_int(out, "offset", (int64_t)region->offset);
    }
}

static thal_status list(thal_regions *regions, thal_pb request, thal_pb response, bool cuda)
{
    THAL_TRY(check_allowed(regions));
    thal_view name = thal_pb_view(request, "name");
    bool found = false;
    pthread_mutex_lock(&regions->lock);
    for (size_t i = 0; i < regions->count; i++) {
        const thal_region *region = regions->items[i];
        if (is_selected(region, name, cuda)) {
            describe(region, thal_pb_put(response, "regions", region->name));
            found = true;
        }
    }
    pthread_mutex_unlock(&regions->lock);
    if (found || !name.size)
        return THAL_OK;
    return thal_fail(THAL_NOT_FOUND,
                     "Unable to find %s shared memory region: '%.*s'; ask without a name to list "
                     "those that are registered",
                     cuda ? "cuda" : "system", THAL_VIEW(name));
}

thal_status thal_operation_system_status(thal_service *service, thal_pb request, thal_pb response)
{
    return list(&service->regions, request, response, false);
}

thal_status thal_operation_cuda_status(thal_service *service, thal_pb request, thal_pb response)
{
    return list(&service->regions, request, response, true);
}

thal_status thal_operation_system_register(thal_service *service, thal_pb request, thal_pb response)
{
    (void)response;
    return add(&service->regions, request, NULL);
}

thal_status thal_operation_cuda_register(thal_service *service, thal_pb request, thal_pb response)
{
    (void)response;
    return add(&service->regions, request, &service->runtime.gpus);
}

thal_status thal_operation_system_unregister(thal_service *service, thal_pb request,
                                             thal_pb response)
{
    (void)response;
    return drop(&service->regions, request, false);
}

thal_status thal_operation_cuda_unregister(thal_service *service, thal_pb request, thal_pb response)
{
    (void)response;
    return drop(&service->regions, request, true);
}
