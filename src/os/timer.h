/* One-shot timers with microsecond precision, which an event loop's millisecond timers lack.
 * One thread runs all the callbacks, each as a turn, so they must not block. Thread-safe. */
#ifndef THAL_OS_TIMER_H
#define THAL_OS_TIMER_H

#include "base/status.h"

typedef struct thal_timers thal_timers;
typedef struct thal_timer thal_timer;

THAL_MUST_USE thal_status thal_timers_create(thal_timers **out_timers);

/* After every timer has been destroyed. Accepts NULL. */
void thal_timers_destroy(thal_timers *timers);

/* NULL when memory is short. */
thal_timer *thal_timer_create(thal_timers *timers, void (*callback)(void *context), void *context);

/* Replaces the deadline; THAL_NEVER stops the timer. Never waits, so any lock may be held. */
void thal_timer_set(thal_timer *timer, uint64_t deadline_ns);

/* Waits for the callback if it is running on another thread. Accepts NULL. */
void thal_timer_destroy(thal_timer *timer);

#endif
