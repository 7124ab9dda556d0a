#include "schedule/ensemble/lineup.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/hash.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKET_BITS = 10
};

struct thal_lineup {
    pthread_mutex_t lock;
    uint64_t seed;                       /* Clients choose the ids. */
    thal_link buckets[1 << BUCKET_BITS]; /* Each is oldest first. */
};

thal_status thal_lineup_create(thal_lineup **out_lineup)
{
    thal_lineup *lineup = *out_lineup = malloc(sizeof *lineup);
    if (!lineup)
        return thal_fail_memory();
    pthread_mutex_init(&lineup->lock, NULL);
    lineup->seed = THAL_HASH_START ^ thal_now_ns();
    for (size_t i = 0; i < 1 << BUCKET_BITS; i++)
        thal_list_init(&lineup->buckets[i]);
    return THAL_OK;
}

void thal_lineup_destroy(thal_lineup *lineup)
{
    if (lineup)
        pthread_mutex_destroy(&lineup->lock);
    free(lineup);
}

static const char *sequence_name(const thal_request_body *body)
{
    return body->sequence_name ? body->sequence_name : "";
}

/* The nearest place of the same ensemble and sequence, or NULL. With the lock held. */
static thal_lineup_place *find_neighbour(const thal_lineup_place *place, bool is_later)
{
    const thal_request_body *body = place->body;
    for (const thal_link *at = &place->link;;) {
        thal_link *link = is_later ? at->next : at->previous;
        if (link == place->bucket)
            return NULL;
        thal_lineup_place *other = THAL_CONTAINER(link, thal_lineup_place, link);
        if (other->body->sequence_id == body->sequence_id &&
            strcmp(sequence_name(other->body), sequence_name(body)) == 0 &&
            strcmp(other->body->model_name, body->model_name) == 0)
            return other;
        at = link;
    }
}

void thal_lineup_join(thal_lineup *lineup, thal_lineup_place *place)
{
    const thal_request_body *body = place->body;
    const char *name = sequence_name(body);
    if (!body->sequence_id && !*name)
        return;
    uint64_t hash = thal_hash(lineup->seed, name, strlen(name));
    hash = thal_hash(hash, &body->sequence_id, sizeof body->sequence_id);
    place->bucket = &lineup->buckets[hash >> (64 - BUCKET_BITS)];
    pthread_mutex_lock(&lineup->lock);
    thal_list_insert(place->bucket, &place->link);
    atomic_store(&place->is_behind, find_neighbour(place, false) != NULL);
    pthread_mutex_unlock(&lineup->lock);
}

void thal_lineup_leave(thal_lineup *lineup, thal_lineup_place *place)
{
    if (!place->bucket)
        return;
    pthread_mutex_lock(&lineup->lock);
    thal_lineup_place *next = atomic_load(&place->is_behind) ? NULL : find_neighbour(place, true);
    thal_list_remove(&place->link);
    place->bucket = NULL;
    if (next) {
        atomic_store(&next->is_behind, false);
        next->wake(next->context);
    }
    pthread_mutex_unlock(&lineup->lock);
}
