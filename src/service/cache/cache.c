#include "service/cache/cache.h"

#include "base/checked.h"
#include "base/clock.h"
#include "request/parameter.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    ENTRY_OVERHEAD_BYTES = 768, /* The entry, its node in the tree and an empty response. */
};

typedef struct cache_entry {
    thal_cache_key key;
    thal_response *response;
    size_t size;
    atomic_size_t references;
    thal_link link;
    struct cache_entry *next_evicted;
} entry;

struct thal_cache {
    thal_cache_totals totals; /* Its size changes only under the lock. */
    _Atomic(uint64_t) last_id;
    pthread_mutex_t lock; /* Guards the rest. */
    void *tree;           /* By hash. Of two keys with one hash, the later replaces the earlier. */
    thal_link uses;       /* The least recently used is first. */
};

static int compare(const void *left, const void *right)
{
    uint32_t a = ((const entry *)left)->key.hash;
    uint32_t b = ((const entry *)right)->key.hash;
    return (a > b) - (a < b);
}

static void release(void *item)
{
    entry *self = item;
    if (atomic_fetch_sub(&self->references, 1) > 1)
        return;
    free(self->key.bytes);
    thal_response_destroy(self->response);
    free(self);
}

thal_status thal_cache_create(size_t capacity, thal_cache **out_cache)
{
    thal_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return thal_fail_memory();
    *cache = (thal_cache){.totals.capacity = capacity, .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_list_init(&cache->uses);
    *out_cache = cache;
    return THAL_OK;
}

void thal_cache_destroy(thal_cache *cache)
{
    if (!cache)
        return;
    THAL_LIST_EACH (link, &cache->uses) {
        entry *self = THAL_CONTAINER(link, entry, link);
        tdelete(self, &cache->tree, compare);
        release(self);
    }
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

const thal_cache_totals *thal_cache_totals_of(const thal_cache *cache)
{
    return &cache->totals;
}

uint64_t thal_cache_new_id(thal_cache *cache)
{
    return atomic_fetch_add(&cache->last_id, 1) + 1;
}

static thal_status share_body(const thal_response_body *from, const thal_request *filter,
                              thal_response *response)
{
    thal_response_body *body = &response->body;
    for (size_t i = 0; i < from->output_count; i++) {
        if (filter && !thal_request_wants(filter, from->outputs[i].name))
            continue;
        THAL_TRY(thal_tensor_share(&response->arena, &from->outputs[i],
                                   &body->outputs[body->output_count]));
        body->output_count++;
    }
    for (size_t i = 0; i < from->parameter_count; i++)
        THAL_TRY(thal_parameters_add(&response->arena, &body->parameters, &body->parameter_count,
                                     &from->parameters[i]));
    return THAL_OK;
}

/* With a `filter`, only the outputs that it wants. NULL when memory is short. */
static thal_response *share(const thal_response_body *from, const thal_request *filter)
{
    thal_response *response = thal_response_create(from->output_count);
    thal_status status = response ? share_body(from, filter, response) : THAL_OK;
    if (!status)
        return response;
    thal_status_free(status);
    thal_response_destroy(response);
    return NULL;
}

static entry *find(const thal_cache *cache, uint32_t hash)
{
    entry **node = tfind(&(entry){.key.hash = hash}, &cache->tree, compare);
    return node ? *node : NULL;
}

static thal_response *look_up(thal_cache *cache, thal_cache_key *key)
{
    key->hash = (uint32_t)crc32_z(0, (const unsigned char *)key->bytes, key->size);
    pthread_mutex_lock(&cache->lock);
    entry *found = find(cache, key->hash);
    if (found) {
        atomic_fetch_add(&found->references, 1);
        thal_list_remove(&found->link);
        thal_list_insert(&cache->uses, &found->link);
    }
    pthread_mutex_unlock(&cache->lock);
    if (!found)
        return NULL;
    bool same =
        found->key.size == key->size && memcmp(found->key.bytes, key->bytes, key->size) == 0;
    thal_response *response = same ? share(&found->response->body, NULL) : NULL;
    release(found);
    return response;
}

thal_response *thal_cache_find(thal_cache *cache, thal_cache_key *key)
{
    uint64_t start_ns = thal_now_ns();
    thal_response *response = look_up(cache, key);
    atomic_fetch_add(response ? &cache->totals.hits : &cache->totals.misses, 1);
    cache->totals.lookup_ns += thal_now_ns() - start_ns;
    return response;
}

static bool copy_data(thal_tensor *output)
{
    thal_tensor shared = *output;
    output->buffer = NULL;
    void *data = thal_tensor_allocate(output, shared.size);
    if (data && shared.size)
        memcpy(data, shared.data, shared.size);
    thal_buffer_release(shared.buffer);
    return data != NULL;
}

static bool fill(entry *self, const thal_request *request, const thal_response_body *from,
                 size_t capacity)
{
    self->response = share(from, request);
    if (!self->response)
        return false;
    thal_response_body *body = &self->response->body;
    self->size = ENTRY_OVERHEAD_BYTES + self->key.size + self->response->arena.size;
    for (size_t i = 0; i < body->output_count; i++)
        self->size += sizeof(thal_buffer) + body->outputs[i].size;
    bool filled = self->size <= capacity;
    for (size_t i = 0; i < body->output_count && filled; i++)
        filled = copy_data(&body->outputs[i]);
    return filled;
}

static void evict(thal_cache *cache, entry *self, entry **evicted)
{
    tdelete(self, &cache->tree, compare);
    cache->totals.size -= self->size;
    cache->totals.entries--;
    cache->totals.evictions++;
    thal_list_remove(&self->link);
    self->next_evicted = *evicted;
    *evicted = self;
}

static bool insert(thal_cache *cache, entry *self, entry **evicted)
{
    entry *collision = find(cache, self->key.hash);
    if (collision)
        evict(cache, collision, evicted);
    while (self->size > cache->totals.capacity - cache->totals.size)
        evict(cache, THAL_CONTAINER(cache->uses.next, entry, link), evicted);
    if (!tsearch(self, &cache->tree, compare))
        return false;
    cache->totals.size += self->size;
    cache->totals.entries++;
    thal_list_insert(&cache->uses, &self->link);
    return true;
}

void thal_cache_store(thal_cache *cache, thal_cache_key key, const thal_request *request,
                      const thal_response_body *body)
{
    uint64_t start_ns = thal_now_ns();
    entry *self = malloc(sizeof *self);
    if (!self) {
        free(key.bytes);
        return;
    }
    *self = (entry){.key = key, .references = 1};
    entry *evicted = NULL;
    bool kept = fill(self, request, body, cache->totals.capacity);
    if (kept) {
        pthread_mutex_lock(&cache->lock);
        kept = insert(cache, self, &evicted);
        pthread_mutex_unlock(&cache->lock);
    }
    if (!kept)
        release(self);
    for (entry *next; evicted; evicted = next) {
        next = evicted->next_evicted;
        release(evicted);
    }
    cache->totals.insertion_ns += thal_now_ns() - start_ns;
}
