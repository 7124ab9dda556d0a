/* The response cache as a whole, under the names that Triton's local cache has. */
#include "base/clock.h"
#include "observe/metrics/exposition.h"
#include "observe/metrics/registry.h"

void thal_cache_series_write(const thal_cache_totals *totals, thal_text *text)
{
    if (!totals)
        return;
    double hits = (double)totals->hits;
    double misses = (double)totals->misses;
    thal_exposition_gauge(text, "nv_cache_num_entries", (double)totals->entries,
                          "Responses in the cache");
    thal_exposition_gauge(text, "nv_cache_num_lookups", hits + misses, "Lookups in the cache");
    thal_exposition_gauge(text, "nv_cache_num_hits", hits, "Lookups that found a response");
    thal_exposition_gauge(text, "nv_cache_num_misses", misses, "Lookups that found none");
    thal_exposition_gauge(text, "nv_cache_num_evictions", (double)totals->evictions,
                          "Responses dropped to make room");
    thal_exposition_gauge(text, "nv_cache_lookup_duration",
                          (double)totals->lookup_ns / THAL_NS_PER_US,
                          "Microseconds spent looking up");
    thal_exposition_gauge(text, "nv_cache_insertion_duration",
                          (double)totals->insertion_ns / THAL_NS_PER_US,
                          "Microseconds spent storing");
    thal_exposition_gauge(text, "nv_cache_util", (double)totals->size / (double)totals->capacity,
                          "The share of the cache that is in use, from 0 to 1");
}
