#include "schedule/ensemble/plan.h"

#include "schedule/ensemble/check.h"

typedef struct builder {
    thal_ensemble_draft draft;
    thal_ensemble_plan *plan;
    thal_arena *arena;
    size_t *places; /* For each step number, its node; 0 until it has one. */
} builder;

/* The first input of a step whose source has no node yet, or NULL. */
static const thal_ensemble_tensor *awaited_by(const builder *self, size_t number)
{
    thal_pb step = thal_ensemble_step(self->draft.config, number);
    for (thal_pb_entry entry = {0}; thal_pb_next(step, "input_map", &entry);) {
        const thal_ensemble_tensor *tensor = thal_ensemble_find(&self->draft, entry.value);
        if (tensor->source.step && !self->places[tensor->source.step])
            return tensor;
    }
    return NULL;
}

static thal_status fail_cycle(const builder *self, size_t number)
{
    /* Each step that is left waits for another, so a long enough walk ends inside a cycle. */
    for (size_t i = 0; i < self->draft.step_count; i++)
        number = awaited_by(self, number)->source.step;
    thal_text path = {0};
    size_t at = number;
    do {
        const thal_ensemble_tensor *tensor = awaited_by(self, at);
        thal_text_printf(&path, "%s tensor '%s' from step %zu",
                         at == number ? "it needs" : ", which needs", tensor->name,
                         tensor->source.step);
        at = tensor->source.step;
    } while (at != number);
    thal_status status = thal_ensemble_fail(
        self->draft.config, number, "input_map",
        "the steps form a cycle: %s; feed one of them from an input or an earlier step",
        thal_text_string(&path));
    thal_text_deinit(&path);
    return status;
}

/* Appends an edge to the inputs of the newest node. */
static thal_status add_edge(builder *self, const thal_ensemble_tensor *tensor,
                            thal_ensemble_mention source, const char *name, const int64_t *dims,
                            uint32_t rank)
{
    thal_ensemble_plan *plan = self->plan;
    size_t from = self->places[source.step];
    thal_ensemble_edge *edge = &plan->edges[plan->edge_count++];
    *edge = (thal_ensemble_edge){
        .tensor = tensor->name,
        .from = from,
        .from_name = thal_arena_string(self->arena, source.declared->name),
        .name = thal_arena_string(self->arena, name),
        .dims = thal_arena_copy(self->arena, dims, rank * sizeof *dims),
        .rank = rank,
        .sibling = plan->nodes[from].readers,
    };
    plan->nodes[from].readers = edge;
    plan->nodes[plan->node_count - 1].input_count++;
    return edge->from_name && edge->name && edge->dims ? THAL_OK : thal_fail_memory();
}

static thal_ensemble_node *add_node(builder *self, const thal_config *model)
{
    thal_ensemble_plan *plan = self->plan;
    thal_ensemble_node *node = &plan->nodes[plan->node_count++];
    node->max_batch_size = model->max_batch_size;
    node->inputs = &plan->edges[plan->edge_count];
    return node;
}

/* The decoupled step whose responses a node's outputs follow, or else the first node. */
static const thal_ensemble_node *stream_of(const thal_ensemble_plan *plan, size_t index)
{
    while (index && !plan->nodes[index].decoupled)
        index = plan->nodes[index].inputs[0].from;
    return &plan->nodes[index];
}

static const char *describe_pace(builder *self, const thal_ensemble_edge *edge)
{
    const thal_ensemble_node *stream = stream_of(self->plan, edge->from);
    thal_arena *scratch = &self->draft.scratch;
    const char *text =
        stream->decoupled
            ? thal_arena_printf(scratch, "tensor '%s' comes once a response of step %zu ('%s')",
                                edge->tensor, stream->number, stream->model_name)
            : thal_arena_printf(scratch, "tensor '%s' comes once a request", edge->tensor);
    return text ? text : edge->tensor;
}

static thal_status settle_level(builder *self, thal_ensemble_node *node)
{
    const thal_config *config = self->draft.config;
    const thal_ensemble_node *stream = stream_of(self->plan, node->inputs[0].from);
    node->level = stream->level + stream->decoupled;
    for (size_t i = 1; i < node->input_count; i++) {
        if (stream_of(self->plan, node->inputs[i].from) == stream)
            continue;
        const char *first = describe_pace(self, &node->inputs[0]);
        const char *other = describe_pace(self, &node->inputs[i]);
        const char *fix = "have one decoupled model give both in each of its responses";
        if (node->number)
            return thal_ensemble_fail(config, node->number, "input_map",
                                      "its inputs cannot be paired: %s, but %s; %s", first, other,
                                      fix);
        return thal_config_fail(config, thal_pb_child_at(config->message, "output", i), "name",
                                "the outputs cannot be paired: %s, but %s; %s", first, other, fix);
    }
    return THAL_OK;
}

static thal_status add_step(builder *self, size_t number)
{
    thal_ensemble_plan *plan = self->plan;
    const thal_config *model = self->draft.models[number - 1];
    thal_pb step = thal_ensemble_step(self->draft.config, number);
    self->places[number] = plan->node_count;
    thal_ensemble_node *node = add_node(self, model);
    node->number = number;
    node->model_name = thal_pb_string(step, "model_name");
    node->model_version = thal_pb_int(step, "model_version");
    node->decoupled = model->decoupled;
    for (thal_ensemble_node *earlier = plan->nodes + 1; earlier < node; earlier++)
        earlier->model_recurs |= strcmp(earlier->model_name, node->model_name) == 0;

    node->outputs =
        THAL_ARENA_NEW(self->arena, thal_wanted_output, thal_pb_count(step, "output_map"));
    if (!node->outputs)
        return thal_fail_memory();
    for (thal_pb_entry entry = {0}; thal_pb_next(step, "output_map", &entry);)
        node->outputs[node->output_count++].name = thal_pb_keep(step, entry.key);
    for (thal_pb_entry entry = {0}; thal_pb_next(step, "input_map", &entry);) {
        const thal_config_tensor *input = thal_config_input(model, thal_pb_keep(step, entry.key));
        if (!input)
            return thal_fail_memory();
        const thal_ensemble_tensor *tensor = thal_ensemble_find(&self->draft, entry.value);
        THAL_TRY(add_edge(self, tensor, tensor->source, input->name, input->dims, input->rank));
        plan->edges[plan->edge_count - 1].required = !input->optional;
    }
    return settle_level(self, node);
}

static thal_status add_steps(builder *self)
{
    for (;;) {
        size_t before = self->plan->node_count;
        size_t waiting = 0;
        for (size_t number = 1; number <= self->draft.step_count; number++) {
            if (self->places[number])
                continue;
            if (awaited_by(self, number))
                waiting = number;
            else
                THAL_TRY(add_step(self, number));
        }
        if (!waiting)
            return THAL_OK;
        if (self->plan->node_count == before)
            return fail_cycle(self, waiting);
    }
}

/* The labels are copied, because the step's model can be unloaded first. */
static thal_status inherit_labels(builder *self, thal_config_tensor *output,
                                  const thal_config_tensor *source)
{
    if (output->labels || !source->label_count)
        return THAL_OK;
    const char **labels = THAL_ARENA_NEW(self->arena, const char *, source->label_count);
    if (!labels)
        return thal_fail_memory();
    for (size_t i = 0; i < source->label_count; i++) {
        labels[i] = thal_arena_string(self->arena, source->labels[i]);
        if (!labels[i])
            return thal_fail_memory();
    }
    output->labels = labels;
    output->label_count = source->label_count;
    return THAL_OK;
}

static thal_status order_outputs(builder *self)
{
    const thal_config *config = self->draft.config;
    thal_named *order = THAL_ARENA_NEW(self->arena, thal_named, config->output_count);
    if (!order)
        return thal_fail_memory();
    for (size_t i = 0; i < config->output_count; i++)
        order[i] = (thal_named){.name = config->outputs[i].name, .index = i};
    thal_name_order(order, config->output_count);
    self->plan->output_order = order;
    return THAL_OK;
}

static thal_status add_outputs(builder *self)
{
    thal_config *config = self->draft.config;
    thal_ensemble_node *node = add_node(self, config);
    for (size_t i = 0; i < config->output_count; i++) {
        thal_config_tensor *output = (thal_config_tensor *)&config->outputs[i];
        const thal_ensemble_tensor *tensor =
            thal_ensemble_find(&self->draft, thal_view_of(output->name));
        thal_ensemble_mention source = tensor->rewrite.declared ? tensor->rewrite : tensor->source;
        THAL_TRY(
            add_edge(self, tensor, source, output->name, output->model_dims, output->model_rank));
        THAL_TRY(inherit_labels(self, output, source.declared));
    }
    THAL_TRY(settle_level(self, node));
    THAL_TRY(order_outputs(self));
    config->decoupled = self->plan->decoupled = node->level > 0;
    thal_pb_set_int(thal_pb_mutable(config->message, "model_transaction_policy"), "decoupled",
                    config->decoupled);
    return config->message.store->failed ? thal_fail_memory() : THAL_OK;
}

static thal_status build(builder *self)
{
    thal_ensemble_draft *draft = &self->draft;
    THAL_TRY(thal_ensemble_check(draft));
    size_t edge_count = draft->config->output_count;
    for (size_t number = 1; number <= draft->step_count; number++)
        edge_count += thal_pb_count(thal_ensemble_step(draft->config, number), "input_map");
    self->plan->nodes = THAL_ARENA_NEW(self->arena, thal_ensemble_node, draft->step_count + 2);
    self->plan->edges = THAL_ARENA_NEW(self->arena, thal_ensemble_edge, edge_count);
    self->places = THAL_ARENA_NEW(&draft->scratch, size_t, draft->step_count + 1);
    if (!self->plan->nodes || !self->plan->edges || !self->places)
        return thal_fail_memory();
    add_node(self, draft->config);
    THAL_TRY(add_steps(self));
    return add_outputs(self);
}

thal_status thal_ensemble_plan_build(thal_config *config, const thal_config *const *models,
                                     thal_ensemble_plan *out_plan)
{
    thal_pb scheduling = thal_pb_child(config->message, "ensemble_scheduling");
    *out_plan = (thal_ensemble_plan){
        .name = config->name,
        .max_inflight = (uint32_t)thal_pb_int(scheduling, "max_inflight_requests"),
    };
    builder self = {
        .draft = {config, models, .step_count = thal_pb_count(scheduling, "step")},
        .plan = out_plan,
        .arena = &config->arena,
    };
    thal_status status = build(&self);
    thal_arena_deinit(&self.draft.scratch);
    return status;
}

void thal_ensemble_plan_select(const thal_ensemble_plan *plan, const thal_request *request,
                               bool *out_used)
{
    for (size_t index = plan->node_count; index-- > 1;) {
        const thal_ensemble_node *node = &plan->nodes[index];
        bool needed = false;
        for (const thal_ensemble_edge *edge = node->readers; edge; edge = edge->sibling)
            needed |= out_used[edge - plan->edges];
        for (size_t i = 0; i < node->input_count; i++)
            out_used[&node->inputs[i] - plan->edges] =
                node->number ? needed : thal_request_wants(request, node->inputs[i].name);
    }
}
