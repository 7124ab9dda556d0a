#include "schedule/ensemble/plan.h"

#include "config/fixture.h"
#include "expect.h"

#define TENSOR(kind, name, type, dims)                                                             \
    kind " { name: '" name "' data_type: " type " dims: " dims "}"
#define FLOATS(kind, name, dims) TENSOR(kind, name, "TYPE_FP32", dims)
#define PAIR(dims) FLOATS("input", "I", dims) FLOATS("output", "O", dims)
#define IN(key, value) " input_map { key: '" key "' value: '" value "' }"
#define OUT(key, value) " output_map { key: '" key "' value: '" value "' }"
#define STEP(model, maps) "step { model_name: '" model "'" maps "}\n"
#define PIPE(model, from, to) STEP(model, IN("I", from) OUT("O", to))
#define JOIN(a, b, to) STEP("join", IN("I", a) IN("J", b) OUT("O", to))
/* The tensors are on line 1, and step N on line N + 1. */
#define ENSEMBLE(head, steps) head " ensemble_scheduling {\n" steps "}"
#define X_TO_Y FLOATS("input", "x", "4") FLOATS("output", "y", "4")
#define AND_Z FLOATS("output", "z", "4")

static const thal_pair models[] = {
    {"four", PAIR("4")},
    {"five", PAIR("5")},
    {"any", PAIR("-1")},
    {"rows", PAIR("[-1, 4]")},
    {"batched", "max_batch_size: 2 " PAIR("4")},
    {"ints", TENSOR("input", "I", "TYPE_INT32", "4") FLOATS("output", "O", "4")},
    {"join", PAIR("4") FLOATS("input", "J", "4")},
    {"split", PAIR("4") FLOATS("output", "P", "4")},
    {"stream", PAIR("4") "model_transaction_policy { decoupled: true }"},
};

/* The steps' configs are gone by the time that the plan is read. */
static thal_status try_plan(fixture *f, const char *text, thal_ensemble_plan *out_plan)
{
    thal_config *known[THAL_COUNT(models)];
    for (size_t i = 0; i < THAL_COUNT(models); i++) {
        f->source.name = models[i].key;
        load(f, thal_arena_printf(&f->arena, "backend: 'identity' %s", models[i].value), NULL);
        known[i] = f->config;
        f->config = NULL;
    }
    f->source.name = "m";
    thal_pb scheduling = thal_pb_child(load(f, text, NULL)->message, "ensemble_scheduling");
    const thal_config *steps[8];
    for (size_t i = 0; i < thal_pb_count(scheduling, "step"); i++) {
        thal_view name = thal_pb_view(thal_pb_child_at(scheduling, "step", i), "model_name");
        for (size_t j = 0; j < THAL_COUNT(models); j++) {
            if (thal_view_is(name, models[j].key))
                steps[i] = known[j];
        }
    }
    thal_status status = thal_ensemble_plan_build(f->config, steps, out_plan);
    for (size_t i = 0; i < THAL_COUNT(models); i++)
        thal_config_destroy(known[i]);
    return status;
}

static const mistake mistakes[] = {
    {ENSEMBLE(X_TO_Y, STEP("four", IN("x", "I") OUT("O", "y"))), 2,
     "step 1 ('four'): the model has no input 'x' for tensor 'I'; the key of an input_map is one "
     "of the model's own names: 'I'"},
    {ENSEMBLE(X_TO_Y, STEP("four", IN("I", "x") OUT("Q", "y"))), 2, "no output 'Q'"},
    {ENSEMBLE(X_TO_Y, PIPE("join", "x", "y")), 2, "input 'J' is not mapped; add input_map"},
    {ENSEMBLE(X_TO_Y, PIPE("four", "x", "tokens") PIPE("four", "token", "y")), 3,
     "step 2 ('four'): tensor 'token' is written by no step and is not an input of the ensemble; "
     "did you mean 'tokens'?"},
    {ENSEMBLE(X_TO_Y AND_Z, PIPE("four", "x", "y")), 1, "output 'z' is written by no step"},
    {ENSEMBLE(X_TO_Y FLOATS("input", "w", "4"), PIPE("four", "x", "y")), 1,
     "input 'w' is not used"},
    {ENSEMBLE(X_TO_Y, PIPE("four", "x", "y") PIPE("four", "x", "a")), 3, "tensor 'a' is not used"},
    {ENSEMBLE(FLOATS("input", "x", "4"), PIPE("four", "x", "y")), 1, "has no outputs"},
    {ENSEMBLE(X_TO_Y, PIPE("four", "x", "y") PIPE("any", "x", "y")), 3,
     "tensor 'y' comes both from this step's output 'O' and from output 'O' of step 1 ('four')"},
    {ENSEMBLE(X_TO_Y, PIPE("four", "x", "a") PIPE("ints", "a", "y")), 3,
     "tensor 'a' has an inconsistent data type: TYPE_INT32 as this step's input 'I', but "
     "TYPE_FP32 as output 'O' of step 1 ('four')"},
    {ENSEMBLE(X_TO_Y, PIPE("five", "x", "y")), 2,
     "tensor 'x' has an inconsistent shape: [5] as this step's input 'I', but [4] as"},
    {ENSEMBLE(X_TO_Y, PIPE("rows", "x", "y")), 2, "inconsistent shape"},
    {ENSEMBLE("max_batch_size: 3 " X_TO_Y, PIPE("batched", "x", "y")), 1,
     "step 1 ('batched') only of 2; write max_batch_size: 2"},
    {ENSEMBLE(X_TO_Y, JOIN("x", "b", "a") PIPE("four", "a", "b") PIPE("four", "b", "y")), 3,
     "cycle: it needs tensor 'a' from step 1, which needs tensor 'b' from step 2;"},
    {ENSEMBLE(X_TO_Y, JOIN("x", "y", "y")), 2, "cycle: it needs tensor 'y' from step 1;"},
    {ENSEMBLE(X_TO_Y, PIPE("stream", "x", "a") JOIN("a", "x", "y")), 3,
     "tensor 'a' comes once a response of step 1 ('stream')"},
    {ENSEMBLE(X_TO_Y AND_Z, PIPE("stream", "x", "y") PIPE("stream", "x", "z")), 1,
     "the outputs cannot be paired"},
    {ENSEMBLE(X_TO_Y, PIPE("four", "x\\0", "y")), 2, "NUL byte"},
};

static void mistakes_name_the_line_the_step_and_the_tensor(void **state)
{
    fixture *f = *state;
    for (size_t i = 0; i < THAL_COUNT(mistakes); i++) {
        thal_ensemble_plan plan;
        thal_status status = try_plan(f, mistakes[i].text, &plan);
        if (status)
            expect_contains(thal_status_message(status),
                            thal_arena_printf(&f->arena, "config.pbtxt:%d: ", mistakes[i].line));
        expect_failure(status, THAL_INVALID_ARG, mistakes[i].fix);
    }
}

static void shapes_agree_with_or_without_the_batch_dimension(void **state)
{
    static const char *const accepted[] = {
        ENSEMBLE(X_TO_Y, PIPE("any", "x", "y")),
        ENSEMBLE(X_TO_Y, PIPE("batched", "x", "y")),
        ENSEMBLE("max_batch_size: 2 " X_TO_Y, PIPE("four", "x", "y")),
        ENSEMBLE("max_batch_size: 2 " X_TO_Y, PIPE("rows", "x", "a") PIPE("batched", "a", "y")),
    };
    thal_ensemble_plan plan;
    for (size_t i = 0; i < THAL_COUNT(accepted); i++)
        expect_ok(try_plan(*state, accepted[i], &plan));
}

static void steps_follow_their_sources_and_streams_raise_the_level(void **state)
{
    thal_ensemble_plan plan;
    expect_ok(try_plan(
        *state,
        ENSEMBLE(X_TO_Y, JOIN("a", "b", "y") PIPE("four", "a", "b") PIPE("stream", "x", "a")),
        &plan));
    static const size_t numbers[] = {0, 3, 2, 1, 0};
    static const size_t levels[] = {0, 0, 1, 1, 1};
    assert_int_equal(plan.node_count, THAL_COUNT(numbers));
    for (size_t i = 0; i < THAL_COUNT(numbers); i++) {
        assert_int_equal(plan.nodes[i].number, numbers[i]);
        assert_int_equal(plan.nodes[i].level, levels[i]);
    }
    assert_string_equal(plan.nodes[1].inputs[0].name, "I");
    assert_field(*state, "model_transaction_policy.decoupled", "true");
}

/* One bit for each step that the output needs, from bit 1. */
static unsigned steps_for(const thal_ensemble_plan *plan, const char *name)
{
    thal_wanted_output wanted = {.name = name};
    thal_request request = {.body = {.outputs = &wanted, .output_count = name ? 1 : 0}};
    bool used[8] = {0};
    thal_ensemble_plan_select(plan, &request, used);
    unsigned steps = 0;
    for (size_t i = 1; i + 1 < plan->node_count; i++)
        steps |= (unsigned)used[plan->nodes[i].inputs - plan->edges] << plan->nodes[i].number;
    return steps;
}

static void only_what_an_output_depends_on_is_selected(void **state)
{
    thal_ensemble_plan plan;
    expect_ok(try_plan(*state,
                       ENSEMBLE(X_TO_Y AND_Z FLOATS("output", "a", "4"),
                                STEP("split", IN("I", "x") OUT("O", "a") OUT("P", "b"))
                                    PIPE("four", "a", "y") PIPE("four", "b", "z")),
                       &plan));
    assert_int_equal(steps_for(&plan, NULL), 2 | 4 | 8);
    assert_int_equal(steps_for(&plan, "a"), 2);
    assert_int_equal(steps_for(&plan, "y"), 2 | 4);
    assert_int_equal(steps_for(&plan, "z"), 2 | 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(mistakes_name_the_line_the_step_and_the_tensor),
        FIXTURE_TEST(shapes_agree_with_or_without_the_batch_dimension),
        FIXTURE_TEST(steps_follow_their_sources_and_streams_raise_the_level),
        FIXTURE_TEST(only_what_an_output_depends_on_is_selected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
