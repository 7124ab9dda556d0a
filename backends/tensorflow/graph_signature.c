/* A GraphDef has no signature. A config may name any of its tensors; without one, the inputs are
 * the placeholders and the outputs are the results that nothing reads. */
#include "model.h"

#include "common/settings.h"

#include <stdio.h>
#include <string.h>

typedef struct tf_side {
    const char *role;
    bool (*is_candidate)(const tf_model *self, TF_Operation *operation);
    thal_tensor_spec *specs;
    const char **tensors;
    size_t count;
} tf_side;

static bool is_input(const tf_model *self, TF_Operation *operation)
{
    return strcmp(self->api->OperationOpType(operation), "Placeholder") == 0 &&
           self->api->OperationOutputNumConsumers((TF_Output){operation, 0});
}

static bool is_output(const tf_model *self, TF_Operation *operation)
{
    const tf_api *api = self->api;
    int count = api->OperationNumOutputs(operation);
    for (int i = 0; i < count; i++) {
        if (api->OperationOutputNumConsumers((TF_Output){operation, i}))
            return false;
    }
    return count && api->OperationNumInputs(operation) &&
           tf_to_datatype(api->OperationOutputType((TF_Output){operation, 0})) != THAL_TYPE_INVALID;
}

static TF_Operation *next_candidate(const tf_model *self, const tf_side *side, size_t *position)
{
    TF_Operation *operation;
    do
        operation = self->api->GraphNextOperation(self->graph, position);
    while (operation && !side->is_candidate(self, operation));
    return operation;
}

/* A field of the config's `index`th input or output. */
static const char *listed(const tf_model *self, const tf_side *side, size_t index,
                          const char *field)
{
    return thal_setting_of_item(self->host, self->model, side->role, index, field);
}

static thal_status fail_unknown(const tf_model *self, const tf_side *side, const char *name)
{
    tf_names names = {0};
    size_t position = 0;
    for (TF_Operation *each; (each = next_candidate(self, side, &position));)
        tf_names_add(&names, thal_view_of(self->api->OperationName(each)));
    return self->host->fail(THAL_INVALID_ARG,
                            "the config's %s '%s' is not in the graph; its likely %ss are %s",
                            side->role, name, side->role, *names.text ? names.text : "none");
}

static thal_status read_shape(tf_model *self, TF_Output tensor, thal_tensor_spec *spec)
{
    TF_Status *status = self->api->NewStatus();
    int rank = self->api->GraphGetTensorNumDims(self->graph, tensor, status);
    spec->rank = rank > THAL_MAX_RANK ? -1 : rank;
    int64_t *dims = tf_keep(self, THAL_MAX_RANK, sizeof *dims);
    if (dims && spec->rank > 0)
        self->api->GraphGetTensorShape(self->graph, tensor, dims, rank, status);
    spec->shape = dims;
    THAL_TRY(tf_check(self, status, "tell a tensor's shape"));
    return dims ? THAL_OK : tf_fail_memory(self);
}

static thal_status add(tf_model *self, tf_side *side, const char *name, const char *data_type)
{
    TF_Output tensor = tf_find_tensor(self, self->graph, name);
    if (!tensor.oper)
        return fail_unknown(self, side, name);
    thal_tensor_spec *spec = &side->specs[side->count];
    spec->name = side->tensors[side->count++] = name;
    spec->datatype = tf_to_datatype(self->api->OperationOutputType(tensor));
    const char *actual = tf_datatype_name(spec->datatype);
    if (data_type && strcmp(data_type, actual) != 0 && strcmp(data_type, "TYPE_INVALID") != 0)
        return self->host->fail(THAL_INVALID_ARG,
                                "%s '%s' is %s in the config, but %s in the graph; correct its "
                                "data_type",
                                side->role, name, data_type, actual);
    return read_shape(self, tensor, spec);
}

static thal_status read_side(tf_model *self, tf_side *side)
{
    size_t count = 0;
    while (listed(self, side, count, "name"))
        count++;
    bool is_listed = count > 0;
    for (size_t position = 0; !is_listed && next_candidate(self, side, &position);)
        count++;
    side->specs = tf_keep(self, count, sizeof *side->specs);
    side->tensors = tf_keep(self, count, sizeof(char *));
    if (!side->specs || !side->tensors)
        return tf_fail_memory(self);
    self->is_described |= !is_listed;
    for (size_t i = 0, position = 0; i < count; i++) {
        const char *name = is_listed
                               ? listed(self, side, i, "name")
                               : self->api->OperationName(next_candidate(self, side, &position));
        THAL_TRY(add(self, side, name, listed(self, side, i, "data_type")));
    }
    return THAL_OK;
}

thal_status tf_describe_graph(tf_model *self)
{
    tf_side inputs = {.role = "input", .is_candidate = is_input};
    tf_side outputs = {.role = "output", .is_candidate = is_output};
    THAL_TRY(read_side(self, &inputs));
    THAL_TRY(read_side(self, &outputs));
    self->signature = (thal_signature){inputs.specs, inputs.count, outputs.specs, outputs.count};
    self->input_tensors = inputs.tensors;
    self->output_tensors = outputs.tensors;
    return THAL_OK;
}
