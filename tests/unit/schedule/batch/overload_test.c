/* A model and its clients, simulated a millisecond at a time around the real queue and policy. */
#include "schedule/batch/overload.h"

#include "base/checked.h"
#include "base/clock.h"
#include "schedule/policy.h"

#include <stdlib.h>

#include <cmocka.h>

#define MS THAL_NS_PER_MS

enum {
    WARM_UP_MS = 5000,
    END_MS = 25000,
    MOST_INSTANCES = 3,
    MOST_ROWS = 32
};

typedef struct model_costs {
    uint32_t max_rows;
    uint64_t batch_ms; /* A run takes this, and `row_ms` for each row. */
    uint64_t row_ms;
    size_t instance_count;
} model_costs;

typedef enum fate {
    WAITING,
    RUNNING,
    ANSWERED,
    REFUSED,
    LOST
} fate;

typedef struct client {
    thal_request *request;
    uint64_t leaves_ms;
    uint64_t ended_ms;
    fate outcome;
} client;

typedef struct execution {
    client *clients[MOST_ROWS];
    size_t count;
    uint64_t ends_ms;
} execution;

typedef struct world {
    model_costs model;
    uint64_t now_ms;
    unsigned seed;
    thal_queue queue;
    thal_run_times times;
    thal_overload overload;
    thal_capacity capacity;
    execution runs[MOST_INSTANCES];
    client clients[100000];
    size_t count;
    size_t first_open; /* Every client before this one has an outcome, or never leaves. */
} world;

static world *begin(model_costs model)
{
    world *self = calloc(1, sizeof *self);
    self->model = model;
    self->now_ms = self->seed = 1;
    self->capacity = (thal_capacity){&self->times, model.max_rows, model.instance_count};
    thal_queue_init(&self->queue, &(thal_queue_rules){0});
    return self;
}

static void end(world *self)
{
    assert_int_equal(self->queue.count, 0);
    assert_int_equal(self->queue.rows, 0);
    assert_int_equal(self->queue.deferred_count, 0);
    thal_queue_deinit(&self->queue);
    for (size_t i = 0; i < self->count; i++)
        thal_request_release(self->clients[i].request);
    free(self);
}

static uint64_t run_ms(const model_costs *model, size_t rows)
{
    return model->batch_ms + model->row_ms * rows;
}

static double rows_a_millisecond(const model_costs *model)
{
    return (double)(model->instance_count * model->max_rows) /
           (double)run_ms(model, model->max_rows);
}

static void conclude(world *self, client *its, fate outcome)
{
    its->outcome = outcome;
    its->ended_ms = self->now_ms;
}

/* A patience of 0 is endless. */
static client *send(world *self, bool states_deadline, uint64_t patience_ms)
{
    assert_true(self->count < THAL_COUNT(self->clients));
    client *its = &self->clients[self->count++];
    thal_request *request = its->request = thal_request_create();
    its->leaves_ms = patience_ms ? self->now_ms + patience_ms : 0;
    request->context = its;
    request->rows = 1;
    request->timing.queued_ns = self->now_ms * MS;
    request->deadline_ns = states_deadline ? its->leaves_ms * MS : 0;
    request->may_hang_up = !states_deadline;
    if (thal_overload_admits(&self->overload, &self->capacity, &self->queue, request))
        assert_null(thal_queue_push(&self->queue, request));
    else
        conclude(self, its, REFUSED);
    return its;
}

/* Arrivals at random, `load` times as often as the model can answer. */
static void send_load(world *self, double load, bool states_deadline, uint64_t patience_ms)
{
    enum {
        CHANCES = 20
    };
    for (int i = 0; i < CHANCES; i++) {
        if (rand_r(&self->seed) < RAND_MAX * load * rows_a_millisecond(&self->model) / CHANCES)
            send(self, states_deadline, patience_ms);
    }
}

static void let_clients_leave(world *self)
{
    for (size_t i = self->first_open; i < self->count; i++) {
        client *its = &self->clients[i];
        if (its->outcome <= RUNNING && its->leaves_ms == self->now_ms) {
            if (its->outcome == WAITING)
                thal_queue_remove(&self->queue, its->request);
            conclude(self, its, LOST);
            thal_overload_note_loss(&self->overload, &self->times, its->request, self->now_ms * MS);
        }
        if (i == self->first_open && (its->outcome > RUNNING || !its->leaves_ms))
            self->first_open++;
    }
}

static void start_run(world *self, execution *run)
{
    uint64_t now_ns = self->now_ms * MS;
    thal_link late;
    thal_list_init(&late);
    thal_queue_expire(&self->queue, now_ns, NULL);
    thal_batch_policy policy = {.max_rows = thal_overload_shed(&self->overload, &self->capacity,
                                                               &self->queue, now_ns, &late)};
    THAL_LIST_EACH (link, &late)
        conclude(self, THAL_CONTAINER(link, thal_request, queue_link)->context, REFUSED);
    run->count = thal_policy_decide(&policy, &self->queue, now_ns, NULL).count;
    run->ends_ms = self->now_ms + run_ms(&self->model, run->count);
    for (size_t i = 0; i < run->count; i++) {
        run->clients[i] = thal_queue_first(&self->queue)->context;
        run->clients[i]->outcome = RUNNING;
        run->clients[i]->request->timing.compute_start_ns = now_ns;
        thal_queue_remove(&self->queue, run->clients[i]->request);
    }
}

/* Returns whether anything runs. */
static bool tick(world *self)
{
    bool is_busy = false;
    let_clients_leave(self);
    for (execution *run = self->runs; run < self->runs + self->model.instance_count; run++) {
        if (run->count && run->ends_ms == self->now_ms) {
            thal_run_times_add(&self->times, (uint32_t)run->count,
                               run_ms(&self->model, run->count) * MS);
            thal_overload_note_run(&self->overload, run->count);
            while (run->count) {
                if (run->clients[--run->count]->outcome == RUNNING)
                    conclude(self, run->clients[run->count], ANSWERED);
            }
        }
        if (!run->count)
            start_run(self, run);
        is_busy |= run->count != 0;
    }
    self->now_ms++;
    return is_busy;
}

static void drain(world *self)
{
    while (tick(self))
        continue;
}

static size_t count_of(const world *self, fate outcome, uint64_t from_ms, uint64_t to_ms)
{
    size_t count = 0;
    for (const client *its = self->clients; its < self->clients + self->count; its++)
        count += its->outcome == outcome && its->ended_ms >= from_ms && its->ended_ms < to_ms;
    return count;
}

static const model_costs models[] = {
    {1, 100, 0, 1}, {1, 10, 0, 1}, {1, 300, 0, 3}, {8, 200, 0, 1}, {32, 0, 25, 1}, {16, 40, 10, 2},
};

static void answers_in_time_stay_near_capacity_under_any_load(void **state)
{
    (void)state;
    static const double loads[] = {1.5, 2, 10};
    for (size_t i = 0; i < THAL_COUNT(models) * THAL_COUNT(loads) * 2; i++) {
        world *self = begin(models[i / 2 / THAL_COUNT(loads)]);
        bool states_deadline = i % 2;
        while (self->now_ms < END_MS) {
            send_load(self, loads[i / 2 % THAL_COUNT(loads)], states_deadline, 1000);
            tick(self);
        }
        drain(self);
        double capacity = rows_a_millisecond(&self->model) * (END_MS - WARM_UP_MS);
        assert_uint_in_range(count_of(self, ANSWERED, WARM_UP_MS, END_MS), 0.95 * capacity,
                             1.05 * capacity);
        /* A deadline that will be missed is told so, and a client that gave none never is. */
        if (states_deadline)
            assert_int_equal(count_of(self, LOST, WARM_UP_MS, END_MS), 0);
        else
            assert_int_equal(count_of(self, REFUSED, 0, UINT64_MAX), 0);
        end(self);
    }
}

static void a_missed_deadline_is_refused_on_arrival(void **state)
{
    (void)state;
    world *self = begin(models[1]);
    while (self->now_ms < END_MS) {
        send_load(self, 10, true, 1000);
        tick(self);
    }
    drain(self);
    for (const client *its = self->clients; its < self->clients + self->count; its++) {
        if (its->outcome == REFUSED && its->ended_ms > WARM_UP_MS)
            assert_int_equal(its->ended_ms * MS, its->request->timing.queued_ns);
    }
    assert_true(count_of(self, REFUSED, WARM_UP_MS, END_MS) > self->count / 2);
    end(self);
}

static void assert_answered_in_order(client *const *clients, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(clients[i]->outcome, ANSWERED);
        assert_true(!i || clients[i - 1]->ended_ms <= clients[i]->ended_ms);
    }
}

static void patient_clients_are_answered_among_others_that_give_up(void **state)
{
    (void)state;
    for (size_t i = 0; i < THAL_COUNT(models) * 4; i++) {
        world *self = begin(models[i / 4]);
        client *patient[END_MS / 500];
        size_t count = 0;
        while (self->now_ms < END_MS) {
            send_load(self, 3, i & 1, 1000);
            if (self->now_ms % 500 == 0)
                patient[count++] = i & 2 ? send(self, true, 600000) : send(self, false, 0);
            tick(self);
        }
        drain(self);
        /* Without deadlines, only time tells a patient client from the rest. */
        if (i % 4)
            assert_answered_in_order(patient, count);
        for (size_t n = 0; n < count; n++) {
            assert_int_equal(patient[n]->outcome, ANSWERED);
            assert_true(patient[n]->ended_ms - patient[n]->request->timing.queued_ns / MS < 3000);
        }
        end(self);
    }
}

static void a_long_backlog_keeps_its_order_while_other_clients_give_up(void **state)
{
    (void)state;
    static client *patient[50000];
    world *self = begin((model_costs){MOST_ROWS, 2, 0, 1});
    for (size_t i = 0; i < THAL_COUNT(patient); i++) {
        patient[i] = send(self, false, 0);
        if (i % 100 == 0)
            send(self, false, 200);
        if (i % 50 == 0)
            tick(self);
    }
    drain(self);
    assert_answered_in_order(patient, THAL_COUNT(patient));
    assert_true(count_of(self, LOST, 0, UINT64_MAX) > 2);
    end(self);
}

static void a_burst_that_fits_its_deadline_is_answered_after_an_overload(void **state)
{
    (void)state;
    world *self = begin(models[1]);
    while (self->now_ms < WARM_UP_MS) {
        send_load(self, 2, true, 1000);
        tick(self);
    }
    drain(self);
    client *burst[80];
    for (size_t i = 0; i < THAL_COUNT(burst); i++)
        burst[i] = send(self, true, 1000);
    drain(self);
    assert_answered_in_order(burst, THAL_COUNT(burst));
    end(self);
}

static void clients_that_all_leave_at_once_change_nothing(void **state)
{
    (void)state;
    world *self = begin(models[5]);
    for (int job = 0; job < 5; job++) {
        for (int i = 0; i < 200; i++)
            send(self, false, 700);
        drain(self);
        assert_int_equal(thal_overload_patience_ns(&self->overload, self->now_ms * MS), 0);
    }
    assert_true(count_of(self, LOST, 0, UINT64_MAX) > 100);
    end(self);
}

static void a_few_clients_that_leave_early_do_not_shrink_the_batches(void **state)
{
    (void)state;
    world *self = begin(models[5]);
    while (self->now_ms < END_MS) {
        send_load(self, 2, false, self->now_ms % 20 ? 1000 : 80);
        tick(self);
    }
    drain(self);
    double capacity = rows_a_millisecond(&self->model) * (END_MS - WARM_UP_MS);
    assert_uint_in_range(count_of(self, ANSWERED, WARM_UP_MS, END_MS), 0.9 * capacity, capacity);
    end(self);
}

static void a_model_that_was_slow_for_a_while_is_tried_again(void **state)
{
    (void)state;
    world *self = begin((model_costs){1, 900, 0, 1});
    while (self->now_ms < END_MS) {
        self->model.batch_ms = self->now_ms < WARM_UP_MS ? 900 : 10;
        if (self->now_ms % 100 == 0)
            send(self, true, 500);
        tick(self);
    }
    drain(self);
    assert_int_equal(count_of(self, ANSWERED, 2 * WARM_UP_MS, END_MS),
                     (END_MS - 2 * WARM_UP_MS) / 100);
    end(self);
}

static void run_times_are_interpolated_and_old_sizes_forgotten(void **state)
{
    (void)state;
    thal_run_times times = {0};
    assert_int_equal(thal_run_times_typical(&times, 4), 0);
    thal_run_times_add(&times, 2, 1000);
    thal_run_times_add(&times, 10, 2000);
    assert_int_equal(thal_run_times_typical(&times, 6), 1500);
    assert_int_equal(thal_run_times_typical(&times, 20), 4000);
    assert_int_equal(thal_run_times_most_rows(&times, 1500, 64), 6);
    assert_int_equal(thal_run_times_most_rows(&times, 1, 64), 1);
    assert_int_equal(thal_run_times_slow(&times, 2), 1000);
    for (int i = 0; i < 200; i++)
        thal_run_times_add(&times, 2, i % 2 ? 900 : 1100);
    assert_uint_in_range(thal_run_times_slow(&times, 2), 1100, 1300);
    assert_uint_in_range(thal_run_times_typical(&times, 10), 4900, 5100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_in_time_stay_near_capacity_under_any_load),
        cmocka_unit_test(a_missed_deadline_is_refused_on_arrival),
        cmocka_unit_test(patient_clients_are_answered_among_others_that_give_up),
        cmocka_unit_test(a_long_backlog_keeps_its_order_while_other_clients_give_up),
        cmocka_unit_test(a_burst_that_fits_its_deadline_is_answered_after_an_overload),
        cmocka_unit_test(clients_that_all_leave_at_once_change_nothing),
        cmocka_unit_test(a_few_clients_that_leave_early_do_not_shrink_the_batches),
        cmocka_unit_test(a_model_that_was_slow_for_a_while_is_tried_again),
        cmocka_unit_test(run_times_are_interpolated_and_old_sizes_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
