/* Frameworks divide integers unchecked, and on x86 a zero divisor traps, as does the lowest integer
 * by -1: one request's value would end the server. So a trap inside the guarded library is given a
 * quotient of 0, and is noted so that the run can be failed. */
#include "division.h"

#include "base/os.h"

#include <stdatomic.h>
#include <stdbool.h>

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler has no context.
static atomic_uint pool_traps; /* On the framework's own threads, which work for any run. */
static _Thread_local struct {
    volatile bool running;
    volatile bool trapped;
    unsigned pool_traps_before;
} this_thread;

// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

static void note_trap(void)
{
    if (this_thread.running)
        this_thread.trapped = true;
    else
        atomic_fetch_add(&pool_traps, 1);
}

void thal_division_guard(void *function)
{
    thal_os_survive_divisions(function, note_trap);
}

void thal_division_begin(void)
{
    this_thread.running = true;
    this_thread.trapped = false;
    this_thread.pool_traps_before = atomic_load(&pool_traps);
}

thal_division thal_division_end(void)
{
    this_thread.running = false;
    if (this_thread.trapped)
        return THAL_DIVISION_TRAPPED;
    return atomic_load(&pool_traps) == this_thread.pool_traps_before ? THAL_DIVISION_CLEAN
                                                                     : THAL_DIVISION_SUSPECT;
}
