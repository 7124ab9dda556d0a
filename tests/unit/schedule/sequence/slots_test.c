#include "schedule/sequence/state.h"

#include "base/clock.h"
#include "model/mock_model.h"
#include "request/digits.h"

#define MODEL(slots, instances, strategy)                                                          \
    "max_batch_size: " #slots " instance_group { count: " #instances " } "                         \
    "input { name: 'x' data_type: TYPE_INT32 dims: 1 } "                                           \
    "output { name: 'y' data_type: TYPE_INT32 dims: 1 } "                                          \
    "sequence_batching { max_sequence_idle_microseconds: 1000000 " strategy "}"

enum {
    NEXT = 0,
    START = THAL_SEQUENCE_START,
    END = THAL_SEQUENCE_END,
};

/* The test stands where sequence.c does: it sets the time, and runs the batches. */
typedef struct test_state {
    mock_server server;
    thal_arena arena;
    thal_pins pins;
    thal_slots slots;
    thal_sequence_entry entries[16];
    size_t entry_count;
    uint64_t timeout_us; /* For the requests that are sent. */
} test_state;

static int set_up(void **state)
{
    test_state *self = *state = calloc(1, sizeof *self);
    if (!self)
        return -1;
    mock_server_init(&self->server);
    thal_pins_init(&self->pins);
    return 0;
}

static size_t live_count(const test_state *self)
{
    return self->pins.count - 1;
}

static int tear_down(void **state)
{
    test_state *self = *state;
    for (size_t i = 0; i < self->entry_count; i++)
        thal_request_cancel(self->entries[i].request);
    thal_slots_review_all(&self->slots);
    thal_slots_close(&self->slots);
    assert_int_equal(live_count(self), 0);
    for (size_t i = 0; i < self->entry_count; i++) {
        thal_status_free(self->entries[i].error);
        thal_request_release(self->entries[i].request);
    }
    thal_slots_deinit(&self->slots);
    thal_pins_deinit(&self->pins);
    thal_arena_deinit(&self->arena);
    mock_server_deinit(&self->server);
    free(self);
    return 0;
}

static test_state *load_model(void **state, const char *config)
{
    test_state *self = *state;
    thal_model *model = mock_load(&self->server, "m", config, (thal_backend){0}, NULL);
    self->slots = (thal_slots){.model = model, .pins = &self->pins};
    expect_ok(thal_slots_init(&self->slots, &self->arena, 1));
    expect_ok(thal_sequence_rules_read(model, &self->arena, &self->slots.rules));
    return self;
}

static void set_time(test_state *self, uint64_t now_us)
{
    self->slots.now_ns = now_us * THAL_NS_PER_US;
    thal_slots_update(&self->slots);
}

/* Lets time pass on a server that is never paused. */
static void idle_until(test_state *self, uint64_t until_us)
{
    thal_slots *slots = &self->slots;
    thal_idle_clock_run(&slots->idle_clock, slots->now_ns, thal_slots_idle_us(slots));
    while (slots->idle_clock.next_ns <= until_us * THAL_NS_PER_US) {
        slots->now_ns = slots->idle_clock.next_ns;
        thal_idle_clock_tick(&slots->idle_clock, slots->now_ns, THAL_NEVER);
        thal_slots_update(slots);
    }
    set_time(self, until_us);
}

static thal_status try_submit(test_state *self, uint64_t id, uint32_t flags)
{
    thal_request *request = digits_request("1", NULL);
    request->body.sequence_id = id;
    request->body.sequence_flags = flags;
    request->body.timeout_us = self->timeout_us;
    request->timing.queued_ns = self->slots.now_ns;
    thal_sequence_entry *entry = &self->entries[self->entry_count++];
    *entry = (thal_sequence_entry){.request = request, .slots = &self->slots};
    thal_status status = thal_slots_accept(&self->slots, entry);
    thal_slots_update(&self->slots);
    return status;
}

static thal_sequence_entry *submit(test_state *self, uint64_t id, uint32_t flags)
{
    expect_ok(try_submit(self, id, flags));
    return &self->entries[self->entry_count - 1];
}

/* Runs an instance's next batch. `ids` has the sequence in each of its rows, and 0 for padding. */
static void expect_batch(test_state *self, size_t index, const char *ids)
{
    thal_sequence_instance *instance = &self->slots.instances[index];
    thal_batch *batch = &instance->base->batch;
    size_t count = thal_slots_decide(&self->slots, instance).count;
    if (count)
        thal_slots_fill(&self->slots, instance, count);
    char found[16] = "";
    for (size_t i = 0; i < batch->count; i++) {
        thal_request *step = batch->requests[i];
        thal_sequence_entry *entry = step->context;
        found[i] = (char)('0' + step->body.sequence_id);
        thal_request_release(step);
        if (entry) {
            entry->step = NULL;
            thal_slots_finish_step(&self->slots, entry->sequence, NULL, false);
        }
    }
    thal_batch_clear(batch);
    thal_slots_update(&self->slots);
    assert_string_equal(found, ids);
}

static void expect_dropped(const thal_sequence_entry *entry, thal_code code, const char *part)
{
    expect_failure(thal_status_clone(entry->error), code, part);
}

static void a_sequence_needs_an_id_and_a_start(void **state)
{
    test_state *self = load_model(state, MODEL(2, 1, ""));
    expect_failure(try_submit(self, 0, START), THAL_INVALID_ARG, "non-zero or non-empty");
    expect_failure(try_submit(self, 1, NEXT), THAL_INVALID_ARG, "must specify the START flag");
    submit(self, 1, START | END);
    expect_failure(try_submit(self, 1, NEXT), THAL_INVALID_ARG, "must specify the START flag");
    expect_batch(self, 0, "1");
    assert_int_equal(live_count(self), 0);
}

static void direct_keeps_each_sequence_in_its_row_and_reuses_the_lowest(void **state)
{
    test_state *self = load_model(state, MODEL(4, 1, ""));
    for (uint64_t id = 1; id <= 3; id++)
        submit(self, id, START);
    submit(self, 3, NEXT);
    expect_batch(self, 0, "123");
    submit(self, 1, END);
    expect_batch(self, 0, "103");
    submit(self, 2, NEXT);
    submit(self, 4, START);
    expect_batch(self, 0, "42");
    expect_batch(self, 0, "");
}

static void oldest_batches_one_step_of_each_sequence_in_order_of_arrival(void **state)
{
    test_state *self = load_model(state, MODEL(2, 1, "oldest { max_candidate_sequences: 3 }"));
    submit(self, 3, START);
    submit(self, 3, NEXT);
    submit(self, 1, START);
    submit(self, 2, START);
    expect_batch(self, 0, "31");
    expect_batch(self, 0, "23");
}

static void sequences_spread_over_instances_and_then_wait_in_the_backlog(void **state)
{
    test_state *self = load_model(state, MODEL(2, 2, ""));
    for (uint64_t id = 1; id <= 6; id++)
        submit(self, id, START);
    expect_batch(self, 0, "13");
    expect_batch(self, 1, "24");
    submit(self, 4, END);
    expect_batch(self, 1, "04");
    expect_batch(self, 0, "");
    expect_batch(self, 1, "05");
}

static void an_idle_sequence_loses_its_slot(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    submit(self, 1, START);
    submit(self, 2, START);
    idle_until(self, 500000);
    expect_batch(self, 0, "1");
    idle_until(self, 1500000);
    expect_batch(self, 0, "");
    idle_until(self, 1600000);
    expect_batch(self, 0, "2");
    expect_failure(try_submit(self, 1, NEXT), THAL_INVALID_ARG, "after 1000000 idle microseconds");
}

static void a_timeout_in_the_backlog_ends_the_rest_of_its_sequence(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    submit(self, 2, START);
    self->timeout_us = 200;
    const thal_sequence_entry *late = submit(self, 1, START);
    self->timeout_us = 0;
    const thal_sequence_entry *next = submit(self, 1, NEXT);
    set_time(self, 199);
    assert_null(late->error);
    set_time(self, 200);
    expect_dropped(late, THAL_UNAVAILABLE, "within 200 microseconds");
    expect_dropped(next, THAL_UNAVAILABLE, "an earlier request could not be run");
    assert_int_equal(live_count(self), 1);
}

static void a_timeout_does_not_apply_in_a_slot(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    self->timeout_us = 200;
    submit(self, 1, START);
    submit(self, 1, END);
    set_time(self, 1000);
    submit(self, 2, START);
    submit(self, 2, END);
    expect_batch(self, 0, "1");
    expect_batch(self, 0, "1");
    assert_int_equal(thal_slots_next_deadline(&self->slots), THAL_NEVER);
    set_time(self, 2000);
    expect_batch(self, 0, "2");
    expect_batch(self, 0, "2");
}

static void a_start_behind_an_end_times_out_only_if_it_finds_no_slot(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    self->timeout_us = 200;
    submit(self, 1, START | END);
    submit(self, 1, START | END);
    const thal_sequence_entry *late = submit(self, 1, START | END);
    set_time(self, 1000);
    expect_batch(self, 0, "1");
    submit(self, 2, START);
    expect_batch(self, 0, "1");
    expect_dropped(late, THAL_UNAVAILABLE, "no free slot for sequence 1");
    expect_batch(self, 0, "2");
}

static void a_cancellation_drops_what_follows_up_to_the_next_start(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    submit(self, 1, START);
    const thal_sequence_entry *cancelled = submit(self, 1, NEXT);
    const thal_sequence_entry *next = submit(self, 1, END);
    submit(self, 1, START);
    thal_request_cancel(cancelled->request);
    thal_slots_review_all(&self->slots);
    expect_dropped(cancelled, THAL_CANCELLED, "before model 'm' ran it");
    expect_dropped(next, THAL_CANCELLED, "an earlier request was cancelled");
    expect_batch(self, 0, "1");
    expect_batch(self, 0, "1");
    expect_batch(self, 0, "");
}

static void the_backlog_and_each_slot_have_a_limit_of_their_own(void **state)
{
    test_state *self = load_model(state, MODEL(1, 1, ""));
    self->slots.rules.max_waiting = 2;
    for (uint64_t id = 1; id <= 3; id++)
        submit(self, id, START);
    expect_failure(try_submit(self, 4, START), THAL_UNAVAILABLE, "waiting for a sequence slot");
    submit(self, 1, NEXT);
    expect_failure(try_submit(self, 1, NEXT), THAL_UNAVAILABLE, "waiting in this sequence");
}

static void an_instance_that_dies_ends_only_its_own_sequences(void **state)
{
    test_state *self = load_model(state, MODEL(2, 2, ""));
    const thal_sequence_entry *lost = submit(self, 1, START);
    submit(self, 2, START);
    thal_instance_set_health(self->slots.instances[0].base, THAL_HEALTH_DOWN, "it crashed");
    thal_slots_check_health(&self->slots);
    expect_dropped(lost, THAL_UNAVAILABLE, "it crashed");
    submit(self, 3, START);
    expect_batch(self, 1, "23");
}

static void closing_lets_queued_requests_run(void **state)
{
    test_state *self = load_model(state, MODEL(2, 1, ""));
    submit(self, 1, START);
    expect_batch(self, 0, "1");
    submit(self, 2, START);
    thal_slots_close(&self->slots);
    assert_int_equal(live_count(self), 1);
    expect_batch(self, 0, "02");
    assert_int_equal(live_count(self), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_sequence_needs_an_id_and_a_start),
        TEST(direct_keeps_each_sequence_in_its_row_and_reuses_the_lowest),
        TEST(oldest_batches_one_step_of_each_sequence_in_order_of_arrival),
        TEST(sequences_spread_over_instances_and_then_wait_in_the_backlog),
        TEST(an_idle_sequence_loses_its_slot),
        TEST(a_timeout_in_the_backlog_ends_the_rest_of_its_sequence),
        TEST(a_timeout_does_not_apply_in_a_slot),
        TEST(a_start_behind_an_end_times_out_only_if_it_finds_no_slot),
        TEST(a_cancellation_drops_what_follows_up_to_the_next_start),
        TEST(the_backlog_and_each_slot_have_a_limit_of_their_own),
        TEST(an_instance_that_dies_ends_only_its_own_sequences),
        TEST(closing_lets_queued_requests_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
