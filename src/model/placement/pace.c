#include "model/placement/pace.h"

#include "base/checked.h"

enum {
    MOST_SETBACKS = 12,
    /* A slow run after this many quick ones on a loop is put down to the machine, not the model. */
    TRUSTED_RUNS = 1024,
};

void thal_pace_note(thal_pace *self, uint32_t rows, uint64_t run_ns, bool was_on_loop)
{
    if (run_ns <= THAL_QUICK_RUN_NS) {
        self->quick_count += self->quick_count < UINT32_MAX;
        self->quick_rows = THAL_MAX(self->quick_rows, rows);
    } else if (run_ns > THAL_SLOW_RUN_NS && rows <= self->quick_rows) {
        if (self->quick_count >= (THAL_QUICK_RUNS_NEEDED << self->setbacks) + TRUSTED_RUNS)
            self->setbacks = 0;
        else if (was_on_loop && self->setbacks < MOST_SETBACKS)
            self->setbacks++;
        self->quick_count = self->quick_rows = 0;
    }
}
