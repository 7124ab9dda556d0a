/* Each node's items form one list, and each edge that leaves the node is a cursor on it. A node
 * takes one item from each of its edges at a time, so the parts of one response meet again however
 * their branches overtake each other. */
#include "schedule/ensemble/state.h"

#include "base/checked.h"
#include "request/parameter.h"

#include <stdlib.h>

enum {
    MOST_UNSORTED = 16 /* An item with more tensors is sorted before they are looked up. */
};

thal_ensemble_item *thal_ensemble_give(thal_ensemble_run *run, size_t node)
{
    thal_ensemble_item *item = calloc(1, sizeof *item);
    if (!item)
        return NULL;
    for (const thal_ensemble_edge *edge = run->plan->nodes[node].readers; edge;
         edge = edge->sibling) {
        size_t index = (size_t)(edge - run->plan->edges);
        item->unread += run->used[index];
        if (run->used[index] && !run->heads[index])
            run->heads[index] = item;
    }
    item->references = item->unread;
    thal_ensemble_stage *stage = &run->stages[node];
    if (stage->newest)
        stage->newest->next = item;
    stage->newest = item;
    stage->given++;
    return item;
}

void thal_ensemble_make_ready(thal_ensemble_run *run, size_t node, thal_ensemble_item *item)
{
    item->ready = true;
    for (const thal_ensemble_edge *edge = run->plan->nodes[node].readers; edge;
         edge = edge->sibling) {
        thal_ensemble_stage *reader = &run->stages[edge->to];
        if (run->heads[edge - run->plan->edges] == item && --reader->missing == 0)
            thal_list_insert(&run->fed, &reader->fed_link);
    }
}

/* Takes the next item off an edge, with a reference. */
static thal_ensemble_item *take_item(thal_ensemble_run *run, const thal_ensemble_edge *edge)
{
    thal_ensemble_item **head = &run->heads[edge - run->plan->edges];
    thal_ensemble_item *item = *head;
    *head = item->next;
    if (item->ready && !(*head && (*head)->ready)) {
        run->stages[edge->to].missing++;
        thal_list_remove(&run->stages[edge->to].fed_link);
    }
    if (--item->unread)
        return item;
    if (!item->next)
        run->stages[edge->from].newest = NULL;
    if (item->response)
        thal_response_mark_read(item->response);
    return item;
}

void thal_ensemble_item_release(thal_ensemble_item *item)
{
    if (item && --item->references == 0) {
        thal_response_destroy(item->response);
        free(item->sorted);
        free(item);
    }
}

void thal_ensemble_drop_items(thal_ensemble_run *run)
{
    for (size_t i = 0; i < run->plan->edge_count; i++) {
        while (run->heads[i])
            thal_ensemble_item_release(take_item(run, &run->plan->edges[i]));
    }
}

/* Between a model that batches and one that does not, a batch of one gains or loses its first
 * dimension, if that is what makes it fit. */
static thal_status fit_batching(const thal_ensemble_edge *edge, bool from_batches, bool to_batches,
                                thal_arena *arena, thal_tensor *tensor)
{
    if (from_batches && !to_batches && tensor->rank == edge->rank + 1 && tensor->shape[0] == 1) {
        tensor->shape++;
        tensor->rank--;
    } else if (to_batches && !from_batches && tensor->rank < THAL_MAX_RANK &&
               thal_shape_matches(tensor->shape, tensor->rank, edge->dims, edge->rank)) {
        int64_t *shape = THAL_ARENA_NEW(arena, int64_t, tensor->rank + 1);
        if (!shape)
            return thal_fail_memory();
        shape[0] = 1;
        memcpy(shape + 1, tensor->shape, tensor->rank * sizeof *shape);
        tensor->shape = shape;
        tensor->rank++;
    }
    return THAL_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(const thal_tensor *const *)left)->name,
                  (*(const thal_tensor *const *)right)->name);
}

static const thal_tensor *find_tensor(const thal_ensemble_run *run, thal_ensemble_item *item,
                                      const char *name)
{
    const thal_request_body *asked = &run->request->body;
    const thal_tensor *tensors = item->response ? item->response->body.outputs : asked->inputs;
    size_t count = item->response ? item->response->body.output_count : asked->input_count;
    if (count > MOST_UNSORTED && !item->sorted && (item->sorted = calloc(count, sizeof(void *)))) {
        for (size_t i = 0; i < count; i++)
            item->sorted[i] = &tensors[i];
        qsort(item->sorted, count, sizeof(void *), compare_names);
    }
    if (!item->sorted)
        return thal_tensors_find(tensors, count, name);
    const thal_tensor *key = &(thal_tensor){.name = name};
    const thal_tensor **found = bsearch(&key, item->sorted, count, sizeof(void *), compare_names);
    return found ? *found : NULL;
}

/* The edge's tensor as its receiver should see it, borrowed. It has no name if it was left out. */
static thal_status read_tensor(const thal_ensemble_run *run, const thal_ensemble_node *to,
                               const thal_ensemble_edge *edge, thal_ensemble_item *item,
                               thal_arena *arena, thal_tensor *out_tensor)
{
    const thal_tensor *found = find_tensor(run, item, edge->from_name);
    *out_tensor = found ? *found : (thal_tensor){0};
    if (!found)
        return THAL_OK;
    out_tensor->name = edge->name;
    return fit_batching(edge, run->plan->nodes[edge->from].max_batch_size > 0,
                        to->max_batch_size > 0, arena, out_tensor);
}

static void copy_sequence(thal_request_body *to, const thal_request_body *from)
{
    to->sequence_id = from->sequence_id;
    to->sequence_name = from->sequence_name;
    to->sequence_flags = from->sequence_flags;
}

static bool same_sequence(const thal_request_body *a, const thal_request_body *b)
{
    return a->sequence_id == b->sequence_id && a->sequence_flags == b->sequence_flags &&
           strcmp(a->sequence_name ? a->sequence_name : "",
                  b->sequence_name ? b->sequence_name : "") == 0;
}

/* A step can put what follows it into another sequence, with sequence_* parameters in its
 * response. Of a node's inputs, the first that is in another one decides. */
static thal_status follow_sequence(const thal_ensemble_run *run, const thal_response *response,
                                   thal_arena *arena, thal_request_body *body)
{
    if (!response || !same_sequence(body, &run->request->body))
        return THAL_OK;
    copy_sequence(body, &response->request->body);
    thal_request_body set = {0};
    bool any = false;
    for (size_t i = 0; i < response->body.parameter_count; i++) {
        const thal_parameter *parameter = &response->body.parameters[i];
        bool taken = false;
        if (strncmp(parameter->name, "sequence_", strlen("sequence_")) == 0)
            THAL_TRY(thal_parameter_take_known(arena, parameter, &set, &taken));
        any |= taken;
    }
    if (set.sequence_id || set.sequence_name)
        copy_sequence(body, &set);
    else if (any)
        body->sequence_flags = set.sequence_flags;
    return THAL_OK;
}

/* Names the step that left the tensor out. The next step's own error would blame the client. */
static thal_status fail_not_given(const thal_ensemble_run *run, const thal_ensemble_edge *edge)
{
    const thal_ensemble_node *from = &run->plan->nodes[edge->from];
    return thal_fail(THAL_INVALID_ARG,
                     "input '%s' is missing, because step %zu ('%s') gave no output '%s'; have "
                     "that model return it, or make the input optional",
                     edge->name, from->number, from->model_name, edge->from_name);
}

thal_status thal_ensemble_take_request(thal_ensemble_run *run, size_t node, thal_arena *arena,
                                       thal_ensemble_item **out_items, thal_request_body *out_body)
{
    const thal_ensemble_node *step = &run->plan->nodes[node];
    for (size_t i = 0; i < step->input_count; i++)
        out_items[i] = take_item(run, &step->inputs[i]);
    *out_body = run->request->body;
    out_body->model_name = step->model_name;
    out_body->model_version = step->model_version;
    out_body->outputs = step->outputs;
    out_body->output_count = step->output_count;
    out_body->inputs = THAL_ARENA_NEW(arena, thal_tensor, step->input_count);
    out_body->input_count = 0;
    if (!out_body->inputs)
        return thal_fail_memory();
    for (size_t i = 0; i < step->input_count; i++) {
        thal_tensor *input = &out_body->inputs[out_body->input_count];
        THAL_TRY(read_tensor(run, step, &step->inputs[i], out_items[i], arena, input));
        if (!input->name && step->inputs[i].required && out_items[i]->response)
            return fail_not_given(run, &step->inputs[i]);
        out_body->input_count += input->name != NULL;
        THAL_TRY(follow_sequence(run, out_items[i]->response, arena, out_body));
    }
    return THAL_OK;
}

/* Triton's ensembles always return the sequence parameters, and an enclosing ensemble reads
 * them. */
static thal_status add_sequence(thal_response *response, const thal_request_body *sequence)
{
    uint32_t flags = sequence->sequence_flags;
    thal_parameter parameters[] = {
        {"sequence_id", THAL_PARAMETER_INT, {.unsigned_integer = sequence->sequence_id}},
        {"sequence_start", THAL_PARAMETER_BOOL, {.boolean = flags & THAL_SEQUENCE_START}},
        {"sequence_end", THAL_PARAMETER_BOOL, {.boolean = flags & THAL_SEQUENCE_END}},
    };
    if (sequence->sequence_name) {
        parameters[0].kind = THAL_PARAMETER_STRING;
        parameters[0].as.string = sequence->sequence_name;
    } else if (sequence->sequence_id > INT64_MAX) {
        parameters[0].kind = THAL_PARAMETER_UINT;
    }
    for (size_t i = 0; i < THAL_COUNT(parameters); i++)
        THAL_TRY(thal_parameters_add(&response->arena, &response->body.parameters,
                                     &response->body.parameter_count, &parameters[i]));
    return THAL_OK;
}

static thal_status add_output(const thal_ensemble_run *run, const thal_ensemble_node *end,
                              const thal_ensemble_edge *edge, thal_response *response,
                              thal_request_body *sequence)
{
    thal_ensemble_item *item = run->heads[edge - run->plan->edges];
    thal_response_body *body = &response->body;
    thal_tensor output;
    THAL_TRY(read_tensor(run, end, edge, item, &response->arena, &output));
    if (output.name) {
        THAL_TRY(thal_tensor_share(&response->arena, &output, &body->outputs[body->output_count]));
        body->output_count++;
    }
    return follow_sequence(run, item->response, &response->arena, sequence);
}

static thal_status add_outputs(const thal_ensemble_run *run, const thal_ensemble_node *end,
                               thal_response *response)
{
    thal_request_body sequence = {0};
    copy_sequence(&sequence, &run->request->body);
    for (size_t i = 0; i < end->input_count; i++) {
        const thal_ensemble_edge *edge = &end->inputs[run->plan->output_order[i].index];
        if (run->used[edge - run->plan->edges])
            THAL_TRY(add_output(run, end, edge, response, &sequence));
    }
    return add_sequence(response, &sequence);
}

thal_status thal_ensemble_take_response(thal_ensemble_run *run, thal_response **out_response)
{
    const thal_ensemble_node *end = &run->plan->nodes[run->plan->node_count - 1];
    thal_response *response = thal_response_create(end->input_count);
    thal_status status = response ? add_outputs(run, end, response) : thal_fail_memory();
    for (size_t i = 0; i < end->input_count; i++) {
        if (run->used[&end->inputs[i] - run->plan->edges])
            thal_ensemble_item_release(take_item(run, &end->inputs[i]));
    }
    if (status)
        thal_response_destroy(response);
    *out_response = status ? NULL : response;
    return status;
}
