/* Returns to the system what frameworks have freed, and malloc would keep. That visits the whole
 * heap, so however many models ask, it is done seldom. */
#ifndef THAL_MODEL_HEAP_TRIMMER_H
#define THAL_MODEL_HEAP_TRIMMER_H

#include "os/pool.h"
#include "os/timer.h"

typedef struct thal_heap_trimmer thal_heap_trimmer;

/* The timers and the pool must outlive it. */
THAL_MUST_USE thal_status thal_heap_trimmer_create(thal_timers *timers, thal_pool *pool,
                                                   thal_heap_trimmer **out_trimmer);

/* Blocks briefly. Accepts NULL. */
void thal_heap_trimmer_destroy(thal_heap_trimmer *trimmer);

/* Has the heap trimmed soon. From any thread; never blocks. */
void thal_heap_trimmer_ask(thal_heap_trimmer *trimmer);

#endif
