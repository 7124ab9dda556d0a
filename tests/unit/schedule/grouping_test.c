/* Properties of the batches that the policy forms from random queues. */
#include "schedule/policy.h"

#include "base/checked.h"
#include "base/clock.h"

#include <stdlib.h>

#include <cmocka.h>

enum {
    MOST_ROWS = 16,
    ARRIVALS = 400
};

typedef struct sent {
    thal_request *request;
    size_t batches_allowed; /* Those that may leave without it. */
    bool has_left;
} sent;

typedef struct world {
    unsigned seed;
    thal_config config;
    thal_batch_policy policy;
    thal_queue queue;
    uint64_t now_ns;
    sent sent[ARRIVALS];
    size_t count;
    size_t batch_count;
} world;

static uint32_t draw(world *self, uint32_t least, uint32_t most)
{
    return least + (uint32_t)rand_r(&self->seed) % (most - least + 1);
}

static int64_t dimension_of(const thal_request *request, size_t at)
{
    return request->body.inputs[0].shape[at];
}

/* Its input has the shape [rows, length, width]. Only the length can be padded. */
static void arrive(world *self, uint32_t rows, uint32_t length, uint32_t width, uint64_t priority)
{
    thal_request *request = thal_request_create();
    thal_tensor *input;
    assert_null(thal_request_add_input(request, "x", 1, &input));
    const int64_t shape[] = {rows, length, width};
    input->shape = thal_arena_copy(&request->arena, shape, sizeof shape);
    input->rank = 3;
    request->rows = rows;
    request->length = self->policy.max_padded_elements ? length : 0;
    request->body.priority = priority;
    request->timing.queued_ns = self->now_ns;
    request->context = &self->sent[self->count];
    for (sent *other = self->sent; other < self->sent + self->count; other++)
        other->batches_allowed += other->request->body.priority > priority;
    self->sent[self->count++] =
        (sent){request, thal_queue_ahead_of(&self->queue, request).count, false};
    assert_null(thal_queue_push(&self->queue, request));
}

static void check_batch(const world *self, thal_request *const *batch, size_t count)
{
    uint64_t rows = 0;
    uint64_t length = 0;
    uint64_t elements = 0;
    for (size_t i = 0; i < count; i++) {
        rows += batch[i]->rows;
        length = THAL_MAX(length, (uint64_t)dimension_of(batch[i], 1));
        elements += batch[i]->rows * (uint64_t)dimension_of(batch[i], 1);
        assert_int_equal(dimension_of(batch[i], 2), dimension_of(batch[0], 2));
    }
    uint64_t budget = self->policy.max_padded_elements;
    assert_true(count == 1 || rows <= self->policy.max_rows);
    assert_true(count == 1 || !budget || rows * length <= budget);
    assert_true(rows * length - elements <= (count - 1) * (budget / 32));

    size_t found = 0;
    uint64_t skipped_priority = UINT64_MAX;
    for (thal_request *request = thal_queue_first(&self->queue); request && found < count;
         request = thal_queue_next(&self->queue, request)) {
        assert_true(request->body.priority <= skipped_priority);
        bool is_in_batch = false;
        for (size_t i = 0; i < count; i++)
            is_in_batch |= request == batch[i];
        if (is_in_batch)
            found++;
        else
            skipped_priority = request->body.priority;
    }
    assert_int_equal(found, count);
}

static void run_batch(world *self)
{
    thal_request *batch[MOST_ROWS];
    thal_decision decision = thal_policy_decide(&self->policy, &self->queue, self->now_ns, batch);
    if (!decision.count) {
        /* It waits only for the delay of a request that is queued. */
        assert_true(decision.wait_ns > self->now_ns);
        assert_true(decision.wait_ns <= thal_queue_first(&self->queue)->timing.queued_ns +
                                            self->policy.delay_us * THAL_NS_PER_US);
        return;
    }
    check_batch(self, batch, decision.count);
    self->batch_count++;
    for (size_t i = 0; i < decision.count; i++) {
        thal_queue_remove(&self->queue, batch[i]);
        ((sent *)batch[i]->context)->has_left = true;
    }
    for (sent *each = self->sent; each < self->sent + self->count; each++)
        assert_true(each->has_left || each->batches_allowed--);
}

static world *begin(unsigned seed, uint32_t max_rows, uint64_t max_padded_elements)
{
    static const thal_config_tensor input = {.name = "x", .padded_dims = 1 << 1};
    world *self = calloc(1, sizeof *self);
    self->seed = seed;
    self->config = (thal_config){.inputs = &input, .input_count = 1};
    self->policy = (thal_batch_policy){
        .max_rows = max_rows, .config = &self->config, .max_padded_elements = max_padded_elements};
    thal_queue_init(&self->queue, &(thal_queue_rules){.level_count = 3, .default_priority = 1});
    return self;
}

/* Returns how many batches there were. */
static size_t end(world *self)
{
    for (; self->queue.count; self->now_ns += THAL_NS_PER_US)
        run_batch(self);
    size_t batch_count = self->batch_count;
    thal_queue_deinit(&self->queue);
    for (size_t i = 0; i < self->count; i++)
        thal_request_release(self->sent[i].request);
    free(self);
    return batch_count;
}

static void batches_fit_keep_priorities_and_starve_nobody(void **state)
{
    (void)state;
    static const uint32_t preferred[] = {2, 5};
    for (unsigned seed = 0; seed < 200; seed++) {
        world *self = begin(seed, 5 + seed % (MOST_ROWS - 4), seed % 3 * 150);
        self->policy.delay_us = draw(self, 0, 1) * 4;
        self->policy.preferred_rows = preferred;
        self->policy.preferred_count = draw(self, 0, 2);
        uint32_t levels = draw(self, 1, 3);
        uint32_t longest = draw(self, 2, 60);
        while (self->count < ARRIVALS - 8) {
            for (uint32_t left = draw(self, 0, 8); left; left--)
                arrive(self, draw(self, 0, 5) ? 1 : draw(self, 2, 5), draw(self, 1, longest),
                       draw(self, 0, 7) ? 1 : 2, draw(self, 1, levels));
            if (self->queue.count)
                run_batch(self);
            self->now_ns += THAL_NS_PER_US;
        }
        end(self);
    }
}

static void alternating_lengths_fill_their_batches(void **state)
{
    (void)state;
    static const struct {
        uint32_t lengths[2];
        uint64_t max_padded_elements;
        size_t batch_count;
    } cases[] = {
        {{8, 9}, 0, 4},     /* Equal shapes find each other, */
        {{8, 200}, 800, 10} /* and so do similar lengths, as far as the budget goes. */
    };
    for (size_t i = 0; i < THAL_COUNT(cases); i++) {
        world *self = begin(0, MOST_ROWS, cases[i].max_padded_elements);
        for (uint32_t n = 0; n < 64; n++) {
            uint32_t shortening = cases[i].max_padded_elements ? n % 3 : 0;
            arrive(self, 1, cases[i].lengths[n % 2] - shortening, 1, 1);
        }
        assert_int_equal(end(self), cases[i].batch_count);
    }
}

static void a_high_priority_does_not_wait_for_company_while_others_queue(void **state)
{
    (void)state;
    world *self = begin(0, 4, 512);
    self->policy.delay_us = 5;
    thal_request *batch[MOST_ROWS];
    arrive(self, 1, 8, 1, 1);
    assert_int_equal(thal_policy_decide(&self->policy, &self->queue, 0, batch).count, 0);
    arrive(self, 3, 8, 1, 2);
    assert_int_equal(thal_policy_decide(&self->policy, &self->queue, 0, batch).count, 1);
    end(self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_fit_keep_priorities_and_starve_nobody),
        cmocka_unit_test(alternating_lengths_fill_their_batches),
        cmocka_unit_test(a_high_priority_does_not_wait_for_company_while_others_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
