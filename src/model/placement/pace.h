/* Whether an instance's runs have lately been quick enough for an event loop, and up to what size.
 * It never extrapolates, since time need not be proportional to rows. It has no lock or clock of
 * its own. Zeroed, it allows nothing. */
#ifndef THAL_MODEL_PLACEMENT_PACE_H
#define THAL_MODEL_PLACEMENT_PACE_H

#include <stdbool.h>
#include <stdint.h>

/* A hand-over to an executor and back costs some tens of microseconds, which a longer run hides. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define THAL_QUICK_RUN_NS UINT64_C(1000000) /* A sanitizer slows both by up to ten times. */
#else
#define THAL_QUICK_RUN_NS UINT64_C(100000)
#endif
#define THAL_SLOW_RUN_NS (5 * THAL_QUICK_RUN_NS)
#define THAL_QUICK_RUNS_NEEDED 16U

typedef struct thal_pace {
    /* These two are of the quick runs since the last slow one. */
    uint32_t quick_count;
    uint32_t quick_rows;
    unsigned setbacks; /* Each doubles the quick runs that are needed. */
} thal_pace;

void thal_pace_note(thal_pace *self, uint32_t rows, uint64_t run_ns, bool was_on_loop);

static inline bool thal_pace_allows(const thal_pace *self, uint32_t rows)
{
    return self->quick_count >= THAL_QUICK_RUNS_NEEDED << self->setbacks &&
           rows <= self->quick_rows;
}

#endif
