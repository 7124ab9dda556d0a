#include "schedule/ensemble/plan.h"

#include "schedule/ensemble/check.h"

/* A step on its way into the plan. */
typedef struct placement {
    size_t node;                         /* 0 until it has one. */
    size_t waiter;                       /* The step that waits for it to be placed, or 0. */
    thal_pb_entry inputs;                /* How far its input_map has been read. */
    const thal_ensemble_tensor *awaited; /* The input whose source is being placed first. */
} placement;

typedef struct builder {
    thal_ensemble_draft draft;
    thal_ensemble_plan *plan;
    thal_arena *arena;
    placement *places; /* By step number. */
    /* For each node, the decoupled step whose responses its outputs follow, or else 0. */
    size_t *streams;
    thal_name_map latest_uses; /* The newest node of each model. */
} builder;

/* The step's next input whose source has no node yet, or NULL. */
static const thal_ensemble_tensor *next_awaited(builder *self, size_t number)
{
    thal_pb step = thal_ensemble_step(self->draft.config, number);
    thal_pb_entry *entry = &self->places[number].inputs;
    while (thal_pb_next(step, "input_map", entry)) {
        const thal_ensemble_tensor *tensor = thal_ensemble_find(&self->draft, entry->value);
        if (tensor->source.step && !self->places[tensor->source.step].node)
            return tensor;
    }
    return NULL;
}

static thal_status fail_cycle(const builder *self, size_t number)
{
    thal_text path = {0};
    size_t at = number;
    do {
        const thal_ensemble_tensor *tensor = self->places[at].awaited;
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
    thal_ensemble_edge *edge = &plan->edges[plan->edge_count++];
    *edge = (thal_ensemble_edge){
        .tensor = tensor->name,
        .from = self->places[source.step].node,
        .to = plan->node_count - 1,
        .from_name = thal_arena_string(self->arena, source.declared->name),
        .name = thal_arena_string(self->arena, name),
        .dims = thal_arena_copy(self->arena, dims, rank * sizeof *dims),
        .rank = rank,
    };
    plan->nodes[edge->to].input_count++;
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

static const thal_ensemble_node *stream_of(const builder *self, size_t index)
{
    return &self->plan->nodes[self->streams[index]];
}

static const char *describe_pace(builder *self, const thal_ensemble_edge *edge)
{
    const thal_ensemble_node *stream = stream_of(self, edge->from);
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
    const thal_ensemble_node *stream = stream_of(self, node->inputs[0].from);
    node->level = stream->level + stream->decoupled;
    for (size_t i = 1; i < node->input_count; i++) {
        if (stream_of(self, node->inputs[i].from) == stream)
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
    size_t index = self->places[number].node = plan->node_count;
    thal_ensemble_node *node = add_node(self, model);
    node->number = number;
    node->model_name = thal_pb_string(step, "model_name");
    node->model_version = thal_pb_int(step, "model_version");
    node->decoupled = model->decoupled;
    node->leads_to_sequence = model->has_sequence_step || thal_config_keeps_sequences(model);
    thal_ensemble_node *earlier =
        thal_name_map_get(&self->latest_uses, thal_view_of(node->model_name));
    if (earlier)
        earlier->model_recurs = true;
    if (!thal_name_map_put(&self->latest_uses, &self->draft.scratch, node->model_name, node))
        return thal_fail_memory();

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
    self->streams[index] = node->decoupled ? index : self->streams[node->inputs[0].from];
    THAL_TRY(settle_level(self, node));
    /* Behind a decoupled step, a request would hold up the next for as long as its stream lasts. */
    for (size_t i = 0; i < node->input_count && node->leads_to_sequence && !node->level; i++)
        node->is_lined_up |= node->inputs[i].from > 0;
    plan->lined_up_count += node->is_lined_up;
    return THAL_OK;
}

/* Adds a step after all that it reads from: a depth-first search, whose stack is the `waiter`s. */
static thal_status place_step(builder *self, size_t number)
{
    while (number) {
        placement *place = &self->places[number];
        place->awaited = next_awaited(self, number);
        if (!place->awaited) {
            THAL_TRY(add_step(self, number));
            number = place->waiter;
            continue;
        }
        size_t source = place->awaited->source.step;
        if (self->places[source].awaited)
            return fail_cycle(self, number);
        self->places[source].waiter = number;
        number = source;
    }
    return THAL_OK;
}

/* Backwards, so that each node's readers end up in the order of the nodes. */
static void link_readers(thal_ensemble_plan *plan)
{
    for (size_t i = plan->edge_count; i-- > 0;) {
        thal_ensemble_edge *edge = &plan->edges[i];
        edge->sibling = plan->nodes[edge->from].readers;
        plan->nodes[edge->from].readers = edge;
    }
}

/* Edges are in the order of their readers, so one pass backwards reaches the first node. */
static void trace_sequences(thal_ensemble_plan *plan)
{
    for (size_t i = plan->edge_count; i-- > 0;) {
        const thal_ensemble_edge *edge = &plan->edges[i];
        plan->nodes[edge->from].leads_to_sequence |= plan->nodes[edge->to].leads_to_sequence;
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
        if (!thal_name_map_put(&self->plan->outputs, self->arena, output->name, &node->inputs[i]))
            return thal_fail_memory();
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
    self->places = THAL_ARENA_NEW(&draft->scratch, placement, draft->step_count + 1);
    self->streams = THAL_ARENA_NEW(&draft->scratch, size_t, draft->step_count + 1);
    if (!self->plan->nodes || !self->plan->edges || !self->places || !self->streams)
        return thal_fail_memory();
    add_node(self, draft->config);
    for (size_t number = 1; number <= draft->step_count; number++) {
        if (!self->places[number].node)
            THAL_TRY(place_step(self, number));
    }
    THAL_TRY(add_outputs(self));
    link_readers(self->plan);
    trace_sequences(self->plan);
    draft->config->has_sequence_step = self->plan->nodes[0].leads_to_sequence;
    return THAL_OK;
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
    for (size_t i = 0; i < request->body.output_count; i++) {
        const thal_ensemble_edge *edge =
            thal_name_map_get(&plan->outputs, thal_view_of(request->body.outputs[i].name));
        if (edge)
            out_used[edge - plan->edges] = true;
    }
    for (size_t index = plan->node_count; index-- > 1;) {
        const thal_ensemble_node *node = &plan->nodes[index];
        bool needed = !node->number && !request->body.output_count;
        for (const thal_ensemble_edge *edge = node->readers; edge; edge = edge->sibling)
            needed |= out_used[edge - plan->edges];
        for (size_t i = 0; i < node->input_count; i++)
            out_used[&node->inputs[i] - plan->edges] |= needed;
    }
}
