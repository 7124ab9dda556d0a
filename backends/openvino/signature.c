/* Reads a graph's inputs and outputs, and maps its element types to ours. */
#include "network.h"

#include "common/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const ov_element_type_e types[] = {
    [THAL_TYPE_BOOL] = OPENVINO_BOOLEAN, [THAL_TYPE_UINT8] = OPENVINO_U8,
    [THAL_TYPE_UINT16] = OPENVINO_U16,   [THAL_TYPE_UINT32] = OPENVINO_U32,
    [THAL_TYPE_UINT64] = OPENVINO_U64,   [THAL_TYPE_INT8] = OPENVINO_I8,
    [THAL_TYPE_INT16] = OPENVINO_I16,    [THAL_TYPE_INT32] = OPENVINO_I32,
    [THAL_TYPE_INT64] = OPENVINO_I64,    [THAL_TYPE_FP16] = OPENVINO_F16,
    [THAL_TYPE_FP32] = OPENVINO_F32,     [THAL_TYPE_FP64] = OPENVINO_F64,
    [THAL_TYPE_BF16] = OPENVINO_BF16,
};

ov_element_type_e openvino_from_datatype(thal_datatype datatype)
{
    return types[datatype];
}

static thal_datatype to_datatype(ov_element_type_e type)
{
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (types[i] == type)
            return (thal_datatype)i;
    }
    return THAL_TYPE_INVALID;
}

/* OpenVINO has the same calls for inputs and for outputs. */
typedef struct side {
    const char *role;
    ov_status_e (*by_index)(const ov_model_t *, size_t, ov_output_const_port_t **);
    ov_status_e (*by_name)(const ov_model_t *, const char *, ov_output_const_port_t **);
} side;

static bool is_alias(const openvino_network *self, const side *ports, const char *alias,
                     const char *name)
{
    ov_output_const_port_t *port;
    char *its_name;
    if (ports->by_name(self->graph, alias, &port) != 0)
        return false;
    bool is_same = false;
    if (self->api.ov_port_get_any_name(port, &its_name) == 0) {
        is_same = strcmp(its_name, name) == 0;
        self->api.ov_free(its_name);
    }
    self->api.ov_output_const_port_free(port);
    return is_same;
}

/* A port has any number of names. The one that the config uses wins. NULL when memory is short. */
static char *name_of(const openvino_network *self, const side *ports, size_t index,
                     const ov_output_const_port_t *port)
{
    char *name;
    if (self->api.ov_port_get_any_name(port, &name) != 0)
        return asprintf(&name, "%s__%zu", ports->role, index) < 0 ? NULL : name;
    const char *listed;
    for (size_t i = 0;
         (listed = thal_setting_of_item(self->host, self->model, ports->role, i, "name")); i++) {
        if (is_alias(self, ports, listed, name))
            break;
    }
    char *copy = strdup(listed ? listed : name);
    self->api.ov_free(name);
    return copy;
}

static int64_t size_of(ov_dimension_t dimension)
{
    return dimension.min == dimension.max ? dimension.min : -1;
}

static thal_status read_type(const openvino_network *self, const ov_output_const_port_t *port,
                             int64_t dims[THAL_MAX_RANK], thal_tensor_spec *spec)
{
    ov_element_type_e type;
    ov_partial_shape_t shape = {0};
    THAL_TRY(OPENVINO_CALL(self, ov_port_get_element_type, port, &type));
    THAL_TRY(OPENVINO_CALL(self, ov_port_get_partial_shape, port, &shape));
    if (size_of(shape.rank) <= THAL_MAX_RANK) {
        spec->datatype = to_datatype(type);
        spec->rank = (int32_t)size_of(shape.rank);
    }
    for (int32_t i = 0; i < spec->rank; i++)
        dims[i] = size_of(shape.dims[i]);
    if (self->fixed_rows && spec->rank > 0 && dims[0] == self->fixed_rows)
        dims[0] = -1;
    self->api.ov_partial_shape_free(&shape);
    return THAL_OK;
}

static thal_status read_spec(openvino_network *self, const side *ports, size_t index, size_t place)
{
    ov_output_const_port_t *port;
    THAL_TRY(openvino_check(self, ports->by_index(self->graph, index, &port), THAL_INTERNAL,
                            "OpenVINO cannot describe the model"));
    openvino_port *kept = &self->ports[place];
    kept->name = name_of(self, ports, index, port);
    self->specs[place] = (thal_tensor_spec){.name = kept->name, .rank = -1, .shape = kept->shape};
    thal_status status = kept->name ? read_type(self, port, kept->shape, &self->specs[place])
                                    : openvino_fail_memory(self);
    self->api.ov_output_const_port_free(port);
    return status;
}

thal_status openvino_read_signature(openvino_network *self)
{
    const openvino_api *api = &self->api;
    const side inputs = {"input", api->ov_model_const_input_by_index,
                         api->ov_model_const_input_by_name};
    const side outputs = {"output", api->ov_model_const_output_by_index,
                          api->ov_model_const_output_by_name};
    size_t input_count;
    size_t output_count;
    THAL_TRY(OPENVINO_CALL(self, ov_model_inputs_size, self->graph, &input_count));
    THAL_TRY(OPENVINO_CALL(self, ov_model_outputs_size, self->graph, &output_count));
    openvino_free_signature(self);
    self->ports = calloc(input_count + output_count + 1, sizeof *self->ports);
    self->specs = calloc(input_count + output_count + 1, sizeof *self->specs);
    if (!self->ports || !self->specs)
        return openvino_fail_memory(self);
    self->signature =
        (thal_signature){self->specs, input_count, self->specs + input_count, output_count};
    for (size_t i = 0; i < input_count; i++)
        THAL_TRY(read_spec(self, &inputs, i, i));
    for (size_t i = 0; i < output_count; i++)
        THAL_TRY(read_spec(self, &outputs, i, input_count + i));
    return THAL_OK;
}

void openvino_free_signature(openvino_network *self)
{
    for (size_t i = 0; i < self->signature.input_count + self->signature.output_count; i++)
        free(self->ports[i].name);
    free(self->ports);
    free(self->specs);
    self->signature = (thal_signature){0};
}
