/* Responses by key, within a size; the least recently used go first. Thread-safe.
 *
 * An entry keeps its whole key, and a hit compares every byte, so the hash only says where to look.
 * Nothing whose cost grows with a key or a response happens under the lock. */
#ifndef THAL_SERVICE_CACHE_CACHE_H
#define THAL_SERVICE_CACHE_CACHE_H

#include "observe/metrics/metrics.h"
#include "request/response.h"

typedef struct thal_cache thal_cache;

typedef struct thal_cache_key {
    char *bytes; /* From malloc. */
    size_t size;
    uint32_t hash;
} thal_cache_key;

THAL_MUST_USE thal_status thal_cache_create(size_t capacity, thal_cache **out_cache);
void thal_cache_destroy(thal_cache *cache); /* Accepts NULL. */

/* They live as long as the cache. */
const thal_cache_totals *thal_cache_totals_of(const thal_cache *cache);

/* A number above 0 that it never gives again, for keys to tell their owners apart by. */
uint64_t thal_cache_new_id(thal_cache *cache);

/* Sets the key's hash. Returns a new response that shares the entry's data, or NULL. */
thal_response *thal_cache_find(thal_cache *cache, thal_cache_key *key);

/* Takes a key that was not found. Keeps a copy of those outputs that `request` wants, since an
 * output may be a slice of a whole batch's buffer. Does nothing if there is no room or memory. */
void thal_cache_store(thal_cache *cache, thal_cache_key key, const thal_request *request,
                      const thal_response_body *body);

#endif
