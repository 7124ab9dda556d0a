/* Decides whether running a model twice is the same as running it once.
 *
 * It follows the data and control edges back from the outputs, and into every function that a
 * node on the way names. An operation has side effects if TensorFlow's registry calls it stateful
 * or gives it a reference as input, unless it is listed here. So an unknown one counts as unsafe.
 */
#include "model.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

/* Field numbers in TensorFlow's graph.proto, function.proto and those that they import. */
enum {
    GRAPH_NODE = 1,
    GRAPH_LIBRARY = 2,
    LIBRARY_FUNCTION = 1,
    FUNCTION_SIGNATURE = 1,
    FUNCTION_NODE = 3,
    NODE_NAME = 1,
    NODE_TYPE = 2,
    NODE_INPUT = 3,
    NODE_ATTRIBUTE = 5,
    ATTRIBUTE_LIST = 1,
    ATTRIBUTE_FUNCTION = 10,
    LIST_FUNCTION = 9,
    FUNCTION_REFERENCE_NAME = 1,
    OPERATION_NAME = 1,
    OPERATION_INPUT = 2,
    OPERATION_IS_STATEFUL = 17,
    ARGUMENT_IS_REFERENCE = 16,
};

// clang-format off
static const char *const harmless[] = {
    /* They name or read state. */
    "Variable", "VariableV2", "VarHandleOp", "VarIsInitializedOp", "IsVariableInitialized",
    "VariableShape", "ReadVariableOp", "ResourceGather*", "*HashTable", "*HashTableV2",
    "LookupTableFind*", "LookupTableSize*", "LookupTableExport*", "ReadFile", "Timestamp",
    /* Their state ends with the run. */
    "TensorArray*", "Stack", "StackV2", "StackP*", "StackClose*", "*TemporaryVariable",
    /* Only what they call or pass on matters. */
    "StatefulPartitionedCall", "If", "While", "Case", "RefEnter", "RefExit", "RefIdentity",
    "RefMerge", "RefNextIteration", "RefSwitch",
    /* Drawing random numbers or logging a second time is harmless. */
    "RandomUniform*", "RandomStandardNormal", "RandomGamma", "RandomPoisson*", "RandomShuffle",
    "TruncatedNormal", "Multinomial", "Assert", "CheckNumerics*", "Print*",
};
// clang-format on

/* A node of the main graph, or a function. */
typedef struct part {
    thal_view name;
    thal_view body;
    bool is_function;
    bool is_reached;
    struct part *next_pending;
} part;

typedef struct tf_walk {
    tf_model *model;
    part *parts; /* Sorted. */
    size_t count;
    part *pending;
    tf_effects effects;
} tf_walk;

static int compare_parts(const void *a, const void *b)
{
    const part *x = a;
    const part *y = b;
    return x->is_function != y->is_function ? x->is_function - y->is_function
                                            : proto_bytes_compare(x->name, y->name);
}

/* Returns whether there is such a part. */
static bool reach(tf_walk *walk, thal_view name, bool is_function)
{
    part key = {.name = is_function ? name : tf_node_name(name), .is_function = is_function};
    part *found = bsearch(&key, walk->parts, walk->count, sizeof key, compare_parts);
    if (found && !found->is_reached) {
        found->is_reached = true;
        found->next_pending = walk->pending;
        walk->pending = found;
    }
    return found != NULL;
}

static bool has_side_effects(const tf_model *self, const char *type)
{
    for (size_t i = 0; i < THAL_COUNT(harmless); i++) {
        if (fnmatch(harmless[i], type, 0) == 0)
            return false;
    }
    TF_Buffer *buffer = self->api->NewBuffer();
    TF_Status *status = self->api->NewStatus();
    self->api->GraphGetOpDef(self->graph, type, buffer, status);
    thal_view definition = {buffer->data, buffer->length};
    bool has = !definition.size || proto_integer(definition, OPERATION_IS_STATEFUL);
    PROTO_EACH (argument, definition, OPERATION_INPUT)
        has |= proto_integer(argument, ARGUMENT_IS_REFERENCE) != 0;
    self->api->DeleteStatus(status);
    self->api->DeleteBuffer(buffer);
    return has;
}

static thal_status visit_node(tf_walk *walk, thal_view node)
{
    PROTO_EACH (entry, node, NODE_ATTRIBUTE) {
        thal_view value = proto_find(entry, PROTO_MAP_VALUE);
        PROTO_EACH (function, value, ATTRIBUTE_FUNCTION)
            reach(walk, proto_find(function, FUNCTION_REFERENCE_NAME), true);
        PROTO_EACH (function, proto_find(value, ATTRIBUTE_LIST), LIST_FUNCTION)
            reach(walk, proto_find(function, FUNCTION_REFERENCE_NAME), true);
    }
    thal_view name = proto_find(node, NODE_TYPE);
    if (reach(walk, name, true))
        return THAL_OK;
    walk->effects.uses_variables |=
        thal_view_is(name, "VarHandleOp") || thal_view_is(name, "VariableV2");
    char type[256];
    snprintf(type, sizeof type, "%.*s", THAL_VIEW(name));
    if (walk->effects.writer || !has_side_effects(walk->model, type))
        return THAL_OK;
    walk->effects.writer = thal_arena_printf(&walk->model->arena, "%s", type);
    return walk->effects.writer ? THAL_OK : tf_fail_memory(walk->model);
}

static void reach_outputs(tf_walk *walk)
{
    const tf_model *self = walk->model;
    for (size_t i = 0; i < self->signature.output_count; i++)
        reach(walk, thal_view_of(self->output_tensors[i]), false);
    /* In a GraphDef, a sequence's state can be any other tensor. */
    for (int i = 0; !self->folder; i++) {
        char setting[64];
        snprintf(setting, sizeof setting, "sequence_batching.state.%d.output_name", i);
        const char *name = self->host->model_setting(self->model, setting);
        if (!name)
            break;
        reach(walk, thal_view_of(name), false);
    }
}

static thal_status visit_all(tf_walk *walk)
{
    reach_outputs(walk);
    while (walk->pending) {
        const part *next = walk->pending;
        walk->pending = next->next_pending;
        if (next->is_function) {
            PROTO_EACH (node, next->body, FUNCTION_NODE)
                THAL_TRY(visit_node(walk, node));
        } else {
            PROTO_EACH (input, next->body, NODE_INPUT)
                reach(walk, input, false);
            THAL_TRY(visit_node(walk, next->body));
        }
    }
    return THAL_OK;
}

thal_status tf_find_effects(tf_model *self, thal_view graph_def, tf_effects *out_effects)
{
    thal_view library = proto_find(graph_def, GRAPH_LIBRARY);
    size_t count = proto_count(graph_def, GRAPH_NODE) + proto_count(library, LIBRARY_FUNCTION);
    tf_walk walk = {.model = self, .parts = calloc(count + 1, sizeof(part))};
    *out_effects = walk.effects;
    if (!walk.parts)
        return tf_fail_memory(self);
    PROTO_EACH (node, graph_def, GRAPH_NODE)
        walk.parts[walk.count++] = (part){.name = proto_find(node, NODE_NAME), .body = node};
    PROTO_EACH (function, library, LIBRARY_FUNCTION) {
        thal_view name = proto_find(proto_find(function, FUNCTION_SIGNATURE), OPERATION_NAME);
        walk.parts[walk.count++] = (part){.name = name, .body = function, .is_function = true};
    }
    qsort(walk.parts, walk.count, sizeof(part), compare_parts);
    thal_status status = visit_all(&walk);
    free(walk.parts);
    *out_effects = walk.effects;
    return status;
}
