/* Frameworks divide integers unchecked, and on x86 a zero divisor traps, as does the lowest integer
 * by -1: one request's value would end the server. So a trap inside the guarded library is given a
 * quotient of 0, and is noted so that the run can be failed.
 *
 * A trap on the run's own thread is that run's. One on the framework's shared threads could belong
 * to any run under way, so each of those is repeated; one that then sees no trap is right. The
 * rest queue for a lock, and cause no more traps while they wait. Its holder repeats its run until
 * it sees no trap, or sees one that made nobody else join the queue and so was its own. Each thread
 * can join only once meanwhile, so that ends. Runs that see no trap never wait. */
#include "division.h"

#include "os/os.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler has no context.
static atomic_uint shared_traps;
/* During an attempt, its thread's flag for a trap. A thread-local variable of a plug-in would be
 * allocated on its first use, which for a shared thread is inside the signal handler. */
static pthread_key_t own_trap;
static bool has_key;

static struct {
    /* The runs that have neither ended nor queued. New ones are counted under `phase`. */
    atomic_uint counts[2];
    atomic_uint phase;
    atomic_uint queued_total;
    pthread_mutex_t lock;
} runs = {.lock = PTHREAD_MUTEX_INITIALIZER};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

/* Where divisions trapped during an attempt; 0 if none did. */
enum {
    OWN_THREAD = 1,
    SHARED_THREAD = 2,
};

static void note_trap(void)
{
    atomic_bool *trapped = pthread_getspecific(own_trap);
    if (trapped)
        atomic_store(trapped, true);
    else
        atomic_fetch_add(&shared_traps, 1);
}

bool thal_division_guard(void *function)
{
    has_key = has_key || pthread_key_create(&own_trap, NULL) == 0;
    if (has_key)
        thal_os_survive_divisions(function, note_trap);
    return has_key;
}

static unsigned traps_during(void (*attempt)(void *context), void *context)
{
    unsigned before = atomic_load(&shared_traps);
    atomic_bool trapped = false;
    pthread_setspecific(own_trap, &trapped); /* Should it fail, a trap counts as shared. */
    attempt(context);
    pthread_setspecific(own_trap, NULL);
    return (atomic_load(&trapped) ? OWN_THREAD : 0) |
           (atomic_load(&shared_traps) != before ? SHARED_THREAD : 0);
}

bool thal_division_run_alone(void (*attempt)(void *context), void *context)
{
    return !(traps_during(attempt, context) & OWN_THREAD);
}

/* Until each run that began before now has ended or queued. One may be in either count. */
static void wait_for_earlier_runs(void)
{
    for (int i = 0; i < 2; i++) {
        unsigned phase = atomic_fetch_xor(&runs.phase, 1);
        while (atomic_load(&runs.counts[phase]))
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    }
}

/* A run that is known to have trapped queues too, or its client could go on causing traps. */
static unsigned repeat_in_turn(unsigned traps, void (*attempt)(void *context), void *context)
{
    pthread_mutex_lock(&runs.lock);
    while (traps == SHARED_THREAD) {
        unsigned queued_before = atomic_load(&runs.queued_total);
        traps = traps_during(attempt, context);
        if (traps == SHARED_THREAD)
            wait_for_earlier_runs();
        if (atomic_load(&runs.queued_total) == queued_before)
            break;
    }
    pthread_mutex_unlock(&runs.lock);
    return traps;
}

bool thal_division_run(void (*attempt)(void *context), void *context)
{
    atomic_uint *count = &runs.counts[atomic_load(&runs.phase)];
    atomic_fetch_add(count, 1);
    unsigned first = traps_during(attempt, context);
    unsigned traps = first == SHARED_THREAD ? traps_during(attempt, context) : first;
    bool queues = traps && (first & SHARED_THREAD);
    if (queues)
        atomic_fetch_add(&runs.queued_total, 1);
    atomic_fetch_sub(count, 1);
    return !(queues ? repeat_in_turn(traps, attempt, context) : traps);
}
