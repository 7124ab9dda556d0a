/* Classifiers that are exported from scikit-learn, LightGBM and CatBoost end in a ZipMap, which
 * turns each row of probabilities into a map from labels. The protocol has no maps, so that node
 * becomes an Identity, and its output the tensor that predict_proba gives. */
#include "file.h"

static bool is_read(thal_view graph, thal_view name)
{
    PROTO_EACH (node, graph, GRAPH_NODE) {
        PROTO_EACH (input, node, NODE_INPUT) {
            if (proto_bytes_compare(input, name) == 0)
                return true;
        }
    }
    return false;
}

static bool is_final_zipmap(thal_view graph, thal_view node)
{
    return thal_view_is(proto_find(node, NODE_TYPE), "ZipMap") &&
           thal_view_is(proto_find(node, NODE_DOMAIN), "ai.onnx.ml") &&
           !is_read(graph, proto_find(node, NODE_OUTPUT));
}

/* The final ZipMap that gives `name`, or any if that is absent. */
static thal_view find_zipmap(thal_view graph, thal_view name)
{
    PROTO_EACH (node, graph, GRAPH_NODE) {
        if ((!name.data || proto_bytes_compare(proto_find(node, NODE_OUTPUT), name) == 0) &&
            is_final_zipmap(graph, node))
            return node;
    }
    return (thal_view){0};
}

/* Integers come one to a field, or packed into one, where each ends in a byte below 0x80. */
static size_t count_labels(thal_view zipmap)
{
    size_t count = 0;
    PROTO_EACH (attribute, zipmap, NODE_ATTRIBUTE) {
        for (proto_field field; proto_take(&attribute, &field);) {
            if (field.number == ATTRIBUTE_INTEGERS && field.bytes.data) {
                for (size_t i = 0; i < field.bytes.size; i++)
                    count += (uint8_t)field.bytes.data[i] < 0x80;
            } else {
                count += field.number == ATTRIBUTE_INTEGERS || field.number == ATTRIBUTE_STRINGS;
            }
        }
    }
    return count;
}

static void copy_field(thal_text *writer, uint32_t number, thal_view message, uint32_t from)
{
    thal_view value = proto_find(message, from);
    proto_put_bytes(writer, number, value.data, value.size);
}

static void put_identity(thal_text *graph, thal_view zipmap)
{
    thal_text node = {0};
    copy_field(&node, NODE_INPUT, zipmap, NODE_INPUT);
    copy_field(&node, NODE_OUTPUT, zipmap, NODE_OUTPUT);
    proto_put_bytes(&node, NODE_TYPE, "Identity", strlen("Identity"));
    proto_put_message(graph, GRAPH_NODE, &node);
}

/* Declares FP32 [rows, labels]. */
static void put_declaration(thal_text *graph, uint32_t number, thal_view zipmap)
{
    thal_text dimension = {0};
    thal_text shape = {0};
    thal_text tensor = {0};
    thal_text type = {0};
    thal_text value = {0};
    proto_put_message(&shape, SHAPE_DIMENSION, &dimension);
    proto_put_integer(&dimension, DIMENSION_SIZE, count_labels(zipmap));
    proto_put_message(&shape, SHAPE_DIMENSION, &dimension);
    proto_put_integer(&tensor, TENSOR_ELEMENT_TYPE, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    proto_put_message(&tensor, TENSOR_SHAPE, &shape);
    proto_put_message(&type, TYPE_TENSOR, &tensor);
    copy_field(&value, VALUE_NAME, zipmap, NODE_OUTPUT);
    proto_put_message(&value, VALUE_TYPE, &type);
    proto_put_message(graph, number, &value);
}

static void put_graph(thal_text *model, thal_view graph)
{
    thal_text copy = {0};
    proto_field field;
    for (thal_view rest = graph; proto_take(&rest, &field);) {
        bool declares = field.number == GRAPH_OUTPUT || field.number == GRAPH_VALUE_INFO;
        thal_view name = declares ? proto_find(field.bytes, VALUE_NAME) : (thal_view){0};
        thal_view zipmap = name.data ? find_zipmap(graph, name) : name;
        if (zipmap.data)
            put_declaration(&copy, (uint32_t)field.number, zipmap);
        else if (field.number == GRAPH_NODE && is_final_zipmap(graph, field.bytes))
            put_identity(&copy, field.bytes);
        else
            thal_text_append(&copy, field.encoding.data, field.encoding.size);
    }
    proto_put_message(model, MODEL_GRAPH, &copy);
}

void onnx_replace_zipmaps(thal_view model, thal_text *out_model)
{
    thal_view graph = proto_find(model, MODEL_GRAPH);
    if (!proto_is_whole(graph) || !find_zipmap(graph, (thal_view){0}).data)
        return;
    for (proto_field field; proto_take(&model, &field);) {
        if (field.number == MODEL_GRAPH)
            put_graph(out_model, field.bytes);
        else
            thal_text_append(out_model, field.encoding.data, field.encoding.size);
    }
}
