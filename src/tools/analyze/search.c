/* The search climbs one knob at a time, and sweeps the load on each config that it visits. Where
 * it meets a trial that has not been measured, it notes the first as the next to run and goes on
 * with a guess, which counts the trials that are left. */
#include "tools/analyze/search.h"

#include "base/checked.h"

#include <math.h>
#include <string.h>

#define NOISE 1.03   /* A smaller gain is no reason to change anything. */
#define PLATEAU 1.05 /* A sweep ends when PLATEAU_LOADS loads in a row gain less than this. */
#define PLATEAU_LOADS 4
#define PATIENCE 2 /* Steps along a knob that may gain nothing. */
#define MAX_VARIANTS 512
#define MAX_GUESSES 1024

typedef struct replay {
    const thal_search *search;
    const thal_measurement *history;
    size_t count;
    thal_search_state state;
    thal_measurement peaks[MAX_VARIANTS]; /* Each visited variant at its best load. */
    size_t peak_count;
    thal_trial guessed[MAX_GUESSES]; /* The first `trials_left`, so that none counts twice. */
} replay;

bool thal_variant_equal(thal_variant a, thal_variant b)
{
    return memcmp(a.knobs, b.knobs, sizeof a.knobs) == 0;
}

bool thal_variant_is_default(thal_variant variant)
{
    return thal_variant_equal(variant, (thal_variant){0});
}

bool thal_values_add(thal_values *values, uint32_t value)
{
    size_t at = 0;
    while (at < values->count && values->items[at] < value)
        at++;
    if (at < values->count && values->items[at] == value)
        return true;
    if (values->count == THAL_SEARCH_MAX_VALUES)
        return false;
    memmove(&values->items[at + 1], &values->items[at], (values->count - at) * sizeof value);
    values->items[at] = value;
    values->count++;
    return true;
}

thal_values thal_values_doubling(uint32_t low, uint32_t high)
{
    thal_values values = {0};
    for (uint64_t value = low; value && value < high; value *= 2)
        thal_values_add(&values, (uint32_t)value);
    thal_values_add(&values, high);
    return values;
}

static double excess(double value, double limit)
{
    return limit > 0 && value > limit ? value / limit - 1 : 0;
}

/* By how much the goal is missed; 0 if it is met. */
static double shortfall(const thal_goal *goal, const thal_measurement *m)
{
    if (m->failed || m->throughput <= 0)
        return INFINITY;
    return excess(m->p99_ms, goal->latency_ms) + excess(goal->throughput, m->throughput) +
           excess(m->memory_bytes, goal->memory_bytes) +
           excess(m->gpu_memory_bytes, goal->gpu_memory_bytes);
}

bool thal_goal_is_met(const thal_goal *goal, const thal_measurement *measurement)
{
    return shortfall(goal, measurement) == 0;
}

static bool beats(const replay *run, const thal_measurement *a, const thal_measurement *b,
                  double margin)
{
    double missed_a = shortfall(&run->search->goal, a);
    double missed_b = shortfall(&run->search->goal, b);
    if (missed_a > 0 || missed_b > 0)
        return missed_a * margin < missed_b;
    return a->throughput > b->throughput * margin;
}

static bool is_too_slow(const replay *run, const thal_measurement *m)
{
    return excess(m->p99_ms, run->search->goal.latency_ms) > 0;
}

static bool is_same_trial(thal_trial a, thal_trial b)
{
    return a.load == b.load && a.request_batch == b.request_batch && a.confirms == b.confirms &&
           thal_variant_equal(a.variant, b.variant);
}

static void note_missing(replay *run, thal_trial trial)
{
    size_t count = run->state.trials_left;
    for (size_t i = 0; i < THAL_MIN(count, MAX_GUESSES); i++) {
        if (is_same_trial(run->guessed[i], trial))
            return;
    }
    if (count < MAX_GUESSES)
        run->guessed[count] = trial;
    run->state.trials_left++;
    run->state.next = run->guessed[0];
}

static thal_measurement look_up(replay *run, thal_trial trial)
{
    thal_measurement guess = {.throughput = trial.load};
    for (size_t i = 0; i < run->count; i++) {
        const thal_measurement *known = &run->history[i];
        if (is_same_trial(known->trial, trial))
            return *known;
        if (!known->failed && known->trial.load == trial.load &&
            known->trial.request_batch == trial.request_batch)
            guess = *known;
    }
    note_missing(run, trial);
    guess.trial = trial;
    return guess;
}

static bool is_plateau(const double *throughputs, size_t count)
{
    if (count < PLATEAU_LOADS)
        return false;
    const double *last = throughputs + count - PLATEAU_LOADS;
    for (size_t i = 1; i < PLATEAU_LOADS; i++) {
        if (last[i] > last[0] * PLATEAU)
            return false;
    }
    return true;
}

/* The first value that is at least `value`, or else the last. */
static size_t index_near(const thal_values *values, uint32_t value)
{
    size_t index = 0;
    while (index + 1 < values->count && values->items[index] < value)
        index++;
    return index;
}

static thal_measurement try_load(replay *run, thal_trial trial, size_t index,
                                 thal_measurement *peak)
{
    trial.load = run->search->loads.items[index];
    thal_measurement measured = look_up(run, trial);
    if (beats(run, &measured, peak, NOISE))
        *peak = measured;
    return measured;
}

/* Upward from loads[first], after going down from there for as long as that is too slow. */
static void sweep_loads(replay *run, thal_trial trial, size_t first, thal_measurement *peak)
{
    const thal_search *search = run->search;
    for (; first; first--) {
        thal_measurement measured = try_load(run, trial, first, peak);
        if (!is_too_slow(run, &measured))
            break;
    }
    double throughputs[THAL_SEARCH_MAX_VALUES];
    size_t too_slow = 0; /* One slow load alone may be noise. */
    for (size_t i = 0; first + i < search->loads.count; i++) {
        thal_measurement measured = try_load(run, trial, first + i, peak);
        throughputs[i] = measured.throughput;
        too_slow = is_too_slow(run, &measured) ? too_slow + 1 : 0;
        if (measured.failed ||
            (!search->every_load && (too_slow == 2 || is_plateau(throughputs, i + 1))))
            return;
    }
}

/* A load far below the best so far will not give a winner. */
static size_t first_useful_load(const replay *run)
{
    const thal_measurement *best = &run->peaks[0];
    for (size_t i = 1; i < run->peak_count; i++) {
        if (beats(run, &run->peaks[i], best, NOISE))
            best = &run->peaks[i];
    }
    size_t index = index_near(&run->search->loads, best->trial.load);
    return index && !run->search->every_load && !run->search->grid ? index - 1 : 0;
}

static thal_measurement visit(replay *run, thal_variant variant)
{
    for (size_t i = 0; i < run->peak_count; i++) {
        if (thal_variant_equal(run->peaks[i].trial.variant, variant))
            return run->peaks[i];
    }
    thal_measurement peak = {.trial.variant = variant, .failed = true};
    if (run->peak_count == MAX_VARIANTS)
        return peak;
    const thal_values *batches = &run->search->request_batches;
    for (size_t i = 0; i < batches->count; i++)
        sweep_loads(run, (thal_trial){.variant = variant, .request_batch = batches->items[i]},
                    first_useful_load(run), &peak);
    run->peaks[run->peak_count++] = peak;
    return peak;
}

static bool walk(replay *run, thal_knob knob, bool upward, thal_measurement *best)
{
    const thal_values *values = &run->search->knobs[knob];
    thal_variant variant = best->trial.variant;
    size_t index = index_near(values, variant.knobs[knob]);
    bool moved = false;
    size_t patience = upward || !thal_goal_is_met(&run->search->goal, best) ? PATIENCE : 1;
    for (size_t misses = 0; misses < patience && (upward ? index + 1 < values->count : index);) {
        index = upward ? index + 1 : index - 1;
        variant.knobs[knob] = values->items[index];
        thal_measurement peak = visit(run, variant);
        bool gained = beats(run, &peak, best, NOISE);
        if (gained)
            *best = peak;
        moved |= gained;
        misses = gained ? 0 : misses + 1;
    }
    return moved;
}

static void cross(replay *run, thal_measurement *best)
{
    const thal_values *counts = &run->search->knobs[THAL_KNOB_INSTANCES];
    const thal_values *sizes = &run->search->knobs[THAL_KNOB_BATCH];
    thal_variant variant = best->trial.variant;
    for (size_t i = 0; i < counts->count; i++) {
        variant.knobs[THAL_KNOB_INSTANCES] = counts->items[i];
        for (size_t j = 0; j < THAL_MAX(sizes->count, 1); j++) {
            variant.knobs[THAL_KNOB_BATCH] = sizes->count ? sizes->items[j] : 0;
            thal_measurement peak = visit(run, variant);
            if (beats(run, &peak, best, NOISE))
                *best = peak;
        }
    }
}

static void explore(replay *run)
{
    const thal_search *search = run->search;
    thal_variant start = {0};
    for (thal_knob knob = 0; knob < THAL_KNOB_COUNT; knob++) {
        const thal_values *values = &search->knobs[knob];
        if (values->count)
            start.knobs[knob] = values->items[index_near(values, search->origin.knobs[knob])];
    }
    thal_measurement best = visit(run, start);
    if (search->grid)
        cross(run, &best);
    for (thal_knob knob = 0; knob < THAL_KNOB_COUNT; knob++) {
        if (!walk(run, knob, true, &best))
            walk(run, knob, false, &best);
    }
}

/* A finalist that misses the latency budget this time gets another chance at a lower load. */
static thal_measurement confirm(replay *run, thal_trial trial)
{
    const thal_values *loads = &run->search->loads;
    trial.confirms = true;
    thal_measurement best = look_up(run, trial);
    size_t index = index_near(loads, trial.load);
    for (size_t tries = 0; tries < PATIENCE && index && is_too_slow(run, &best); tries++) {
        trial.load = loads->items[--index];
        thal_measurement lower = look_up(run, trial);
        if (beats(run, &lower, &best, 1))
            best = lower;
    }
    return best;
}

static void rank(replay *run, thal_measurement entrant)
{
    thal_search_state *state = &run->state;
    if (entrant.failed)
        return;
    size_t at = state->ranked_count++;
    for (; at; at--) {
        const thal_measurement *above = &state->ranking[at - 1];
        if (!beats(run, &entrant, above, thal_variant_is_default(above->trial.variant) ? NOISE : 1))
            break;
        state->ranking[at] = *above;
    }
    state->ranking[at] = entrant;
}

/* The best of many noisy measurements is biased upward, so the finalists are measured again. */
static void hold_final(replay *run)
{
    if (!run->peaks[0].failed)
        rank(run, confirm(run, run->peaks[0].trial));
    for (size_t round = 0; round < run->search->finalist_count; round++) {
        thal_measurement *best = NULL;
        for (size_t i = 1; i < run->peak_count; i++) {
            if (!run->peaks[i].failed && (!best || beats(run, &run->peaks[i], best, 1)))
                best = &run->peaks[i];
        }
        if (!best)
            return;
        sweep_loads(run, best->trial, 0, best); /* The report plots a finalist's whole curve. */
        rank(run, confirm(run, best->trial));
        *best = run->peaks[--run->peak_count];
    }
}

thal_search_state thal_search_advance(const thal_search *search, const thal_measurement *history,
                                      size_t count)
{
    replay run = {.search = search, .history = history, .count = count};
    visit(&run, (thal_variant){0});
    explore(&run);
    hold_final(&run);
    return run.state;
}
