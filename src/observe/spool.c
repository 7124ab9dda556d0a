#include "observe/spool.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/log.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    FLUSH_MS = 3000,
    GIVING_UP_MS =
        3000, /* Time for a consumer to see that it is overdue; libcurl checks each second. */
    NOTICE_INTERVAL_MS = 10000,
};

struct thal_spool {
    thal_spool_options options;
    pthread_t thread;
    thal_latch ended;
    _Atomic(uint64_t) overdue_ns; /* THAL_NEVER until it is being destroyed. */
    atomic_size_t dropped;
    atomic_size_t unfinished; /* Items that are queued, or with `consume`. */
    uint64_t next_notice_ns;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    thal_link items;
    size_t weight;
    uint64_t due_ns;
    bool has_dropped;
};

static void report_drops(thal_spool *spool)
{
    size_t count = atomic_exchange(&spool->dropped, 0);
    if (count)
        thal_log(THAL_LOG_WARNING, "dropped %zu %s", count, spool->options.drop_notice);
}

/* Waits for a batch, and returns its length: 0 only when the spool is being destroyed. */
static size_t take_batch(thal_spool *spool, thal_link *batch)
{
    size_t count = 0;
    size_t enough = spool->options.batch_weight;
    pthread_mutex_lock(&spool->lock);
    while (spool->overdue_ns == THAL_NEVER && spool->weight < enough) {
        uint64_t due_ns = thal_list_is_empty(&spool->items) ? THAL_NEVER : spool->due_ns;
        if (!thal_cond_wait_until(&spool->changed, &spool->lock, due_ns))
            break;
    }
    for (size_t taken = 0; taken < enough && !thal_list_is_empty(&spool->items);) {
        thal_spool_item *item = THAL_CONTAINER(spool->items.next, thal_spool_item, link);
        thal_list_remove(&item->link);
        thal_list_insert(batch, &item->link);
        taken += item->weight;
        spool->weight -= item->weight;
        count++;
    }
    pthread_mutex_unlock(&spool->lock);
    return count;
}

static void *run(void *context)
{
    thal_spool *spool = context;
    for (;;) {
        thal_link batch;
        thal_list_init(&batch);
        size_t count = take_batch(spool, &batch);
        if (!count)
            break;
        spool->options.consume(spool->options.context, &batch);
        spool->unfinished -= count;
        if (spool->dropped && thal_now_ns() >= spool->next_notice_ns) {
            spool->next_notice_ns = thal_now_ns() + NOTICE_INTERVAL_MS * THAL_NS_PER_MS;
            report_drops(spool);
        }
    }
    if (spool->options.finish)
        spool->options.finish(spool->options.context);
    thal_latch_count_down(&spool->ended);
    return NULL;
}

static void free_spool(thal_spool *spool)
{
    thal_latch_deinit(&spool->ended);
    pthread_cond_destroy(&spool->changed);
    pthread_mutex_destroy(&spool->lock);
    free(spool);
}

thal_status thal_spool_create(const thal_spool_options *options, thal_spool **out_spool)
{
    *out_spool = NULL;
    thal_spool *spool = malloc(sizeof *spool);
    if (!spool)
        return thal_fail_memory();
    *spool = (thal_spool){
        .options = *options, .overdue_ns = THAL_NEVER, .lock = PTHREAD_MUTEX_INITIALIZER};
    thal_latch_init(&spool->ended, 1);
    thal_cond_init(&spool->changed);
    thal_list_init(&spool->items);
    thal_status status = thal_thread_start(options->thread_name, run, spool, &spool->thread);
    if (status)
        free_spool(spool);
    else
        *out_spool = spool;
    return status;
}

bool thal_spool_push(thal_spool *spool, thal_spool_item *item)
{
    const thal_spool_options *options = &spool->options;
    pthread_mutex_lock(&spool->lock);
    bool first = thal_list_is_empty(&spool->items);
    bool fits = first || spool->weight + item->weight <= options->capacity;
    if (fits) {
        thal_list_insert(&spool->items, &item->link);
        spool->weight += item->weight;
        spool->unfinished++;
        if (first)
            spool->due_ns = thal_deadline(thal_now_ns(), options->delay_ms, THAL_NS_PER_MS);
        if (first || spool->weight >= options->batch_weight)
            pthread_cond_signal(&spool->changed);
    } else {
        spool->dropped++;
    }
    /* The counts come from the spool's thread, which may be stuck. */
    bool must_warn = !fits && !spool->has_dropped;
    spool->has_dropped |= !fits;
    pthread_mutex_unlock(&spool->lock);
    if (must_warn)
        thal_log(THAL_LOG_WARNING, "starting to drop %s", options->drop_notice);
    return fits;
}

bool thal_spool_is_overdue(const thal_spool *spool)
{
    return thal_now_ns() >= spool->overdue_ns;
}

bool thal_spool_destroy(thal_spool *spool)
{
    if (!spool)
        return true;
    pthread_mutex_lock(&spool->lock);
    spool->overdue_ns = thal_now_ns() + FLUSH_MS * THAL_NS_PER_MS;
    pthread_cond_signal(&spool->changed);
    pthread_mutex_unlock(&spool->lock);
    bool ended = thal_latch_wait(&spool->ended, spool->overdue_ns + GIVING_UP_MS * THAL_NS_PER_MS);
    report_drops(spool);
    if (!ended) {
        thal_log(THAL_LOG_WARNING,
                 "up to %zu %s and the end of their file are lost, because it takes no more",
                 (size_t)spool->unfinished, spool->options.thread_name);
        pthread_detach(spool->thread);
        return false;
    }
    pthread_join(spool->thread, NULL);
    free_spool(spool);
    return true;
}
