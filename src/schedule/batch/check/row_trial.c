/* A round takes up to four rows of very different values, and runs each alone, then all together,
 * then in reverse, then with every second row replaced. Rounds with other values follow, more of
 * them if the model is quick or gives only labels. Last, the batch grows towards its full size. */
#include "schedule/batch/check/row_trial.h"

#include "base/checked.h"
#include "base/clock.h"
#include "schedule/batch/check/growth.h"
#include "schedule/batch/check/row_compare.h"
#include "schedule/batch/rows.h"

#include <stdlib.h>

enum {
    LEAST_ROUNDS = 2,
    MOST_ROUNDS = 8,
    EXTRA_ROUNDS_MS = 250,
    /* A float reveals any mixing of rows, but a label changes only near a tie, so it takes many. */
    ENOUGH_LABELS = 1024,
    LABEL_ROUNDS_MS = 10000,
    LARGEST_BATCH = 64 << 20,
};

typedef enum stage {
    STAGE_NEW_ROUND,
    STAGE_ALONE,
    STAGE_TOGETHER,
    STAGE_REVERSED,
    STAGE_NEW_NEIGHBOURS,
    STAGE_GROWING,
} stage;

typedef struct trial_round {
    thal_row_set rows;
    thal_response *alone[THAL_TRIAL_ROWS];
    size_t alone_count;
    thal_response *together;
} trial_round;

struct thal_row_trial {
    const thal_row_set *examples;
    thal_row_trial_options options;
    thal_arena arena;
    thal_row_outcome outcome;

    unsigned rounds;
    unsigned rounds_passed;
    uint64_t spent_ns;
    bool *has_varied; /* For each output: whether it differed between two rows. */
    size_t varied_count;
    bool has_varied_floats;
    size_t label_count;     /* Integers, booleans and strings compared, in outputs that vary. */
    const char *last_error; /* Of a row that failed alone. */

    stage stage;
    trial_round round;
    trial_round passed; /* The last that passed. The growing batches repeat its rows. */
    thal_growth growth;

    /* For the running request: which of the round's rows is at each place. */
    uint8_t *order;
    size_t order_count;
};

thal_row_trial *thal_row_trial_create(const thal_row_set *examples,
                                      const thal_row_trial_options *options)
{
    thal_row_trial *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self =
        (thal_row_trial){.examples = examples,
                         .options = *options,
                         .growth = {.max_rows = options->max_rows, .measures = options->measures}};
    self->has_varied = THAL_ARENA_NEW(&self->arena, bool, options->output_count + 1);
    if (self->has_varied)
        return self;
    free(self);
    return NULL;
}

static void clear_round(trial_round *round)
{
    for (size_t i = 0; i < round->alone_count; i++)
        thal_response_destroy(round->alone[i]);
    thal_response_destroy(round->together);
    thal_row_set_clear(&round->rows);
    *round = (trial_round){0};
}

static void move_round(trial_round *to, trial_round *from)
{
    clear_round(to);
    *to = *from;
    *from = (trial_round){0};
}

void thal_row_trial_destroy(thal_row_trial *trial)
{
    if (!trial)
        return;
    clear_round(&trial->round);
    clear_round(&trial->passed);
    thal_arena_deinit(&trial->arena);
    free(trial);
}

thal_row_outcome thal_row_trial_outcome(const thal_row_trial *trial)
{
    return trial->outcome;
}

static void conclude(thal_row_trial *self, thal_row_finding finding, const char *reason)
{
    self->outcome.finding = finding;
    self->outcome.reason = reason ? reason : "the server is out of memory";
}

/* An output that is the same for every row proves nothing. With made-up rows every output must
 * vary, because a later trial on clients' rows may do better. */
static bool has_evidence(const thal_row_trial *self)
{
    return self->varied_count &&
           (self->options.are_real || self->varied_count == self->options.output_count);
}

/* Whether a model that gives only labels needs more rounds. It gets none if it has refused most of
 * the made-up rows. */
static bool wants_labels(const thal_row_trial *self)
{
    return has_evidence(self) && !self->has_varied_floats && self->label_count < ENOUGH_LABELS &&
           2 * self->rounds_passed > self->rounds &&
           self->spent_ns < LABEL_ROUNDS_MS * THAL_NS_PER_MS;
}

static bool wants_round(const thal_row_trial *self)
{
    if (self->options.only_warns && has_evidence(self))
        return false;
    if (wants_labels(self))
        return true;
    if (self->rounds >= MOST_ROUNDS)
        return false;
    return self->rounds_passed < LEAST_ROUNDS || self->spent_ns < EXTRA_ROUNDS_MS * THAL_NS_PER_MS;
}

static thal_status begin_round(thal_row_trial *self)
{
    clear_round(&self->round);
    self->stage = STAGE_ALONE;
    return thal_row_set_vary(self->examples, self->rounds++ + !self->options.are_real,
                             self->options.adds_one,
                             THAL_MIN(self->options.max_rows, THAL_TRIAL_ROWS), &self->round.rows);
}

static void begin_growing(thal_row_trial *self)
{
    move_round(&self->round, &self->passed);
    self->stage = STAGE_GROWING;
    size_t fitting = LARGEST_BATCH / THAL_MAX(thal_row_set_row_size(&self->round.rows), 1);
    self->growth.max_rows =
        self->options.only_warns ? 0 : (uint32_t)THAL_MIN(self->growth.max_rows, fitting);
}

static void conclude_apart(thal_row_trial *self)
{
    self->outcome.finding = THAL_ROWS_APART;
    self->outcome.shown_rows = self->growth.rows;
    self->outcome.shown_bytes = self->growth.rows * thal_row_set_row_size(&self->round.rows);
}

static uint8_t row_at(const thal_row_trial *self, size_t place)
{
    size_t count = self->round.rows.count;
    switch (self->stage) {
    case STAGE_ALONE:
        return (uint8_t)self->round.alone_count;
    case STAGE_REVERSED:
        return (uint8_t)(count - 1 - place);
    case STAGE_NEW_NEIGHBOURS:
        return (uint8_t)(place - place % 2);
    case STAGE_GROWING: /* Not periodic, so that a shift of the rows shows. */
        return (uint8_t)((place * place * 0x9E3779B97F4A7C15U >> 40) % count);
    default:
        return (uint8_t)place;
    }
}

static thal_status make_request(thal_row_trial *self, size_t count, thal_request **out_request)
{
    self->order = THAL_ARENA_NEW(&self->arena, uint8_t, count);
    if (!self->order)
        return thal_fail_memory();
    self->order_count = count;
    for (size_t i = 0; i < count; i++)
        self->order[i] = row_at(self, i);
    return thal_row_set_join(&self->round.rows, self->order, count, out_request);
}

static const char *explain_lack(thal_row_trial *self)
{
    if (self->rounds_passed)
        return "its results were the same for all the rows that were tried";
    return thal_arena_printf(&self->arena, "it failed on the rows that were tried (%s)",
                             self->last_error ? self->last_error : "no reason");
}

static thal_status plan(thal_row_trial *self, thal_request **out_request)
{
    if (self->stage == STAGE_NEW_ROUND) {
        if (wants_round(self)) {
            THAL_TRY(begin_round(self));
        } else if (!has_evidence(self)) {
            conclude(self, THAL_ROWS_UNKNOWN, explain_lack(self));
            return THAL_OK;
        } else {
            begin_growing(self);
        }
    }
    size_t count = self->stage == STAGE_ALONE     ? 1
                   : self->stage == STAGE_GROWING ? thal_growth_next(&self->growth)
                                                  : self->round.rows.count;
    if (count)
        return make_request(self, count, out_request);
    conclude_apart(self);
    self->outcome.was_too_slow = self->growth.rows < self->growth.max_rows;
    return THAL_OK;
}

thal_request *thal_row_trial_next(thal_row_trial *trial)
{
    thal_request *request = NULL;
    thal_status status = trial->outcome.finding ? THAL_OK : plan(trial, &request);
    if (status)
        conclude(trial, THAL_ROWS_UNKNOWN, NULL);
    thal_status_free(status);
    return request;
}

static const thal_tensor *output_in(const thal_response *response, const char *name)
{
    return thal_tensors_find(response->body.outputs, response->body.output_count, name);
}

/* Whether each output has a row for each input row, like those of the first row alone. */
static bool check_shapes(thal_row_trial *self, const thal_response *response)
{
    const thal_response *first = self->round.alone_count ? self->round.alone[0] : response;
    if (response->body.output_count != first->body.output_count) {
        conclude(self, THAL_ROWS_INTERACT, "which outputs it gives depends on the rows");
        return false;
    }
    for (size_t i = 0; i < response->body.output_count; i++) {
        const thal_tensor *output = &response->body.outputs[i];
        const thal_tensor *model = output_in(first, output->name);
        const char *reason;
        if (!output->rank || output->shape[0] != (int64_t)self->order_count)
            reason =
                thal_arena_printf(&self->arena, "output '%s' had the shape %s for %zu row%s",
                                  output->name, thal_shape_text(output->shape, output->rank).text,
                                  self->order_count, self->order_count == 1 ? "" : "s");
        else if (!model || !thal_rows_are_alike(output, model))
            reason = thal_arena_printf(&self->arena, "the shape of output '%s' depends on the rows",
                                       output->name);
        else
            continue;
        conclude(self, THAL_ROWS_INTERACT, reason);
        return false;
    }
    return true;
}

static thal_view only_row(const thal_response *response, const char *name)
{
    size_t offset = 0;
    return thal_rows_next(output_in(response, name), &offset, 1);
}

static bool matches_alone(const thal_row_trial *self, const thal_tensor *output)
{
    thal_view expected[THAL_TRIAL_ROWS];
    double scale = 0;
    for (size_t i = 0; i < self->round.alone_count; i++) {
        expected[i] = only_row(self->round.alone[i], output->name);
        scale = THAL_MAX(scale, thal_row_magnitude(expected[i], output->datatype));
    }
    thal_closeness closeness =
        self->options.only_warns ? THAL_CLOSE_LOW_PRECISION : THAL_CLOSE_OTHER_KERNELS;
    size_t offset = 0;
    for (size_t i = 0; i < self->order_count; i++) {
        if (!thal_row_is_close(thal_rows_next(output, &offset, 1), expected[self->order[i]],
                               output->datatype, closeness, scale))
            return false;
    }
    return true;
}

/* The rows that kept their places must give the same results beside other neighbours. */
static bool matches_together(const thal_row_trial *self, const thal_tensor *output)
{
    const thal_tensor *before = output_in(self->round.together, output->name);
    size_t offset = 0;
    size_t before_offset = 0;
    for (size_t i = 0; i < self->order_count; i++) {
        thal_view row = thal_rows_next(output, &offset, 1);
        thal_view expected = thal_rows_next(before, &before_offset, 1);
        if (self->order[i] == i &&
            !thal_row_is_close(row, expected, output->datatype, THAL_CLOSE_SAME_KERNELS,
                               thal_row_magnitude(expected, output->datatype)))
            return false;
    }
    return true;
}

static bool check_values(thal_row_trial *self, const thal_response *response)
{
    for (size_t i = 0; i < response->body.output_count; i++) {
        const thal_tensor *output = &response->body.outputs[i];
        if (matches_alone(self, output) &&
            (self->stage != STAGE_NEW_NEIGHBOURS || matches_together(self, output)))
            continue;
        conclude(self, THAL_ROWS_INTERACT,
                 thal_arena_printf(&self->arena,
                                   "a row's values in output '%s' changed with the rows beside it",
                                   output->name));
        return false;
    }
    return true;
}

static void pass_round(thal_row_trial *self)
{
    const thal_response_body *first = &self->round.alone[0]->body;
    size_t row_count = THAL_MIN(self->round.alone_count, (size_t)THAL_TRIAL_ROWS);
    for (size_t i = 0; i < THAL_MIN(first->output_count, self->options.output_count); i++) {
        const thal_tensor *output = &first->outputs[i];
        for (size_t row = 1; row < row_count && !self->has_varied[i]; row++) {
            self->has_varied[i] =
                !thal_rows_are_equal(output, output_in(self->round.alone[row], output->name));
            self->varied_count += self->has_varied[i];
        }
        size_t count;
        if (self->has_varied[i] && thal_datatype_is_real(output->datatype))
            self->has_varied_floats = true;
        else if (self->has_varied[i] && thal_shape_count(output->shape, output->rank, &count))
            self->label_count += THAL_MAX(count, 1) * self->round.alone_count;
    }
    self->rounds_passed++;
    move_round(&self->passed, &self->round);
    self->stage = STAGE_NEW_ROUND;
}

static void judge_failure(thal_row_trial *self, thal_status error)
{
    const char *message = thal_arena_string(&self->arena, thal_status_message(error));
    thal_code code = thal_status_code(error);
    if (self->stage == STAGE_GROWING) {
        conclude_apart(self);
    } else if (!message || code == THAL_UNAVAILABLE || code == THAL_CANCELLED) {
        conclude(self, THAL_ROWS_UNKNOWN, message);
    } else if (self->stage == STAGE_ALONE) {
        self->last_error = message;
        self->stage = STAGE_NEW_ROUND;
    } else {
        conclude(self, THAL_ROWS_INTERACT,
                 thal_arena_printf(&self->arena, "rows that it took alone failed together (%s)",
                                   message));
    }
}

/* Returns whether it kept the response. */
static bool judge_answer(thal_row_trial *self, thal_response *response, uint64_t duration_ns)
{
    if (!check_shapes(self, response))
        return false;
    if (self->stage == STAGE_ALONE) {
        thal_growth_note(&self->growth, 1, duration_ns);
        self->round.alone[self->round.alone_count++] = response;
        self->stage += self->round.alone_count == self->round.rows.count;
        return true;
    }
    if (!check_values(self, response))
        return false;
    thal_growth_note(&self->growth, (uint32_t)self->order_count, duration_ns);
    if (self->stage == STAGE_GROWING)
        return false;
    if (self->stage == STAGE_NEW_NEIGHBOURS)
        pass_round(self);
    else if (self->stage++ == STAGE_TOGETHER)
        self->round.together = response;
    return self->round.together == response;
}

void thal_row_trial_judge(thal_row_trial *trial, thal_response *response, uint64_t duration_ns)
{
    trial->spent_ns += duration_ns;
    if (response->body.error)
        judge_failure(trial, response->body.error);
    else if (judge_answer(trial, response, duration_ns))
        return;
    thal_response_destroy(response);
}
