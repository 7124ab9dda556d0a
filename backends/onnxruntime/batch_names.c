/* An author who calls one tensor's first dimension "batch" and another's "detections" says that
 * their rows do not correspond. The names come from the file, because ONNX Runtime's shape
 * inference fills in and replaces them. */
#include "file.h"

#include "common/settings.h"

#include <regex.h>
#include <stdio.h>

enum {
    MAX_NAME_LENGTH = 200
};

/* Exporters make up such a name for each dimension that they cannot work out. */
static const char generated_names[] =
    "^(unk_*[0-9]+"                     /* tf2onnx, and ONNX's shape inference */
    "|.*_(dim|dynamic_axes)_[0-9]+"     /* torch.onnx, from TorchScript */
    "|([su][0-9]+|[^A-Za-z_]|Max|Min)*" /* torch.export's formulas; also "", "?" and "-1" */
    "|.*_d[0-9]+"                       /* ONNX Runtime's symbolic shape inference */
    "|.*DynamicDimension[._][0-9]+"     /* Paddle2ONNX */
    "|None)$";

typedef struct first_dimension {
    const char *role;
    thal_view tensor;
    thal_view name;
} first_dimension;

static thal_view first_dimension_name(thal_view value)
{
    thal_view tensor = proto_find(proto_find(value, VALUE_TYPE), TYPE_TENSOR);
    PROTO_EACH (dimension, proto_find(tensor, TENSOR_SHAPE), SHAPE_DIMENSION)
        return proto_find(dimension, DIMENSION_NAME);
    return (thal_view){0};
}

static bool is_generated(const regex_t *generated, thal_view name)
{
    char text[MAX_NAME_LENGTH + 1];
    return snprintf(text, sizeof text, "%.*s", THAL_VIEW(name)) > MAX_NAME_LENGTH ||
           regexec(generated, text, 0, NULL, 0) == 0;
}

/* A config's list decides. Without one, all are served but the inputs that have a default. */
static bool is_served(const onnx_session *self, thal_view graph, const first_dimension *dimension)
{
    size_t count = 0;
    for (const char *listed;
         (listed = thal_setting_of_item(self->host, self->model, dimension->role, count, "name"));
         count++) {
        if (thal_view_is(dimension->tensor, listed))
            return true;
    }
    PROTO_EACH (initializer, graph, GRAPH_INITIALIZER) {
        if (thal_view_equal(proto_find(initializer, INITIALIZER_NAME), dimension->tensor))
            return false;
    }
    return !count;
}

static thal_status compare(onnx_session *self, thal_view graph, const regex_t *generated)
{
    static const struct {
        const char *role;
        uint32_t field;
    } sides[] = {{"input", GRAPH_INPUT}, {"output", GRAPH_OUTPUT}};
    first_dimension first = {0};
    for (size_t i = 0; i < 2; i++) {
        PROTO_EACH (value, graph, sides[i].field) {
            first_dimension next = {sides[i].role, proto_find(value, VALUE_NAME),
                                    first_dimension_name(value)};
            if (thal_view_equal(next.name, first.name) || is_generated(generated, next.name) ||
                !is_served(self, graph, &next))
                continue;
            if (!first.role) {
                first = next;
                continue;
            }
            thal_text *text = &self->batching_obstacle;
            thal_text_printf(
                text, "%s '%.*s' starts with the dimension '%.*s', and %s '%.*s' with '%.*s'",
                first.role, THAL_VIEW(first.tensor), THAL_VIEW(first.name), next.role,
                THAL_VIEW(next.tensor), THAL_VIEW(next.name));
            return *thal_text_string(text) ? THAL_OK : onnx_fail_memory(self);
        }
    }
    return THAL_OK;
}

thal_status onnx_compare_batch_names(onnx_session *self, thal_view graph)
{
    regex_t generated;
    if (regcomp(&generated, generated_names, REG_EXTENDED | REG_NOSUB) != 0)
        return onnx_fail_memory(self);
    thal_status status = compare(self, graph, &generated);
    regfree(&generated);
    return status;
}
