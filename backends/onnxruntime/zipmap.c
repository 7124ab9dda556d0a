/* Classifiers that are exported from scikit-learn, LightGBM and CatBoost end in a ZipMap, which
 * turns each row of probabilities into a map from labels. The protocol has no maps, so that node
 * becomes an Identity, and its output the tensor that predict_proba gives. */
#include "file.h"

static bool is_read(thal_view graph, thal_view name)
{
    PROTO_EACH (node, graph, GRAPH_NODE) {
        PROTO_EACH (input, node, NODE_INPUT) {
            if (thal_view_equal(input, name))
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
        if ((!name.data || thal_view_equal(proto_find(node, NODE_OUTPUT), name)) &&
            is_final_zipmap(graph, node))
            return node;
    }
    return (thal_view){0};
}

/* Integer labels come one to a field, or packed into one field. */
static size_t count_labels(thal_view zipmap)
{
    size_t count = 0;
    PROTO_EACH (attribute, zipmap, NODE_ATTRIBUTE) {
        count += proto_count(attribute, ATTRIBUTE_STRINGS);
        for (thal_wire_reader field = {.rest = attribute}; thal_wire_next(&field);) {
            if (field.tag != THAL_WIRE_VARINT(ATTRIBUTE_INTEGERS) &&
                field.tag != THAL_WIRE_BYTES(ATTRIBUTE_INTEGERS))
                continue;
            for (uint64_t label; thal_wire_take_varint(&field.bytes, &label);)
                count++;
        }
    }
    return count;
}

static void copy_field(thal_text *writer, uint32_t number, thal_view message, uint32_t from)
{
    thal_view value = proto_find(message, from);
    thal_wire_add_bytes(writer, number, value.data, value.size);
}

static void put_identity(thal_text *text, thal_view zipmap)
{
    size_t node = thal_wire_begin(text, GRAPH_NODE);
    copy_field(text, NODE_INPUT, zipmap, NODE_INPUT);
    copy_field(text, NODE_OUTPUT, zipmap, NODE_OUTPUT);
    thal_wire_add_string(text, NODE_TYPE, "Identity");
    thal_wire_end(text, node, 0);
}

/* Declares FP32 [rows, labels]. */
static void put_declaration(thal_text *text, uint32_t number, thal_view zipmap)
{
    size_t value = thal_wire_begin(text, number);
    copy_field(text, VALUE_NAME, zipmap, NODE_OUTPUT);
    size_t type = thal_wire_begin(text, VALUE_TYPE);
    size_t tensor = thal_wire_begin(text, TYPE_TENSOR);
    thal_wire_add_integer(text, TENSOR_ELEMENT_TYPE, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    size_t shape = thal_wire_begin(text, TENSOR_SHAPE);
    thal_wire_add_bytes(text, SHAPE_DIMENSION, NULL, 0);
    size_t labels = thal_wire_begin(text, SHAPE_DIMENSION);
    thal_wire_add_integer(text, DIMENSION_SIZE, count_labels(zipmap));
    thal_wire_end(text, labels, 0);
    thal_wire_end(text, shape, 0);
    thal_wire_end(text, tensor, 0);
    thal_wire_end(text, type, 0);
    thal_wire_end(text, value, 0);
}

static void put_graph(thal_text *text, thal_view graph)
{
    size_t start = thal_wire_begin(text, MODEL_GRAPH);
    thal_wire_reader field = {.rest = graph};
    for (const char *from = graph.data; thal_wire_next(&field); from = field.rest.data) {
        bool declares = field.tag == THAL_WIRE_BYTES(GRAPH_OUTPUT) ||
                        field.tag == THAL_WIRE_BYTES(GRAPH_VALUE_INFO);
        thal_view name = declares ? proto_find(field.bytes, VALUE_NAME) : (thal_view){0};
        thal_view zipmap = name.data ? find_zipmap(graph, name) : name;
        if (zipmap.data)
            put_declaration(text, field.tag >> 3, zipmap);
        else if (field.tag == THAL_WIRE_BYTES(GRAPH_NODE) && is_final_zipmap(graph, field.bytes))
            put_identity(text, field.bytes);
        else
            thal_text_append(text, from, (size_t)(field.rest.data - from));
    }
    thal_wire_end(text, start, 0);
}

void onnx_replace_zipmaps(thal_view model, thal_text *out_model)
{
    thal_view graph = proto_find(model, MODEL_GRAPH);
    if (!proto_is_whole(graph) || !find_zipmap(graph, (thal_view){0}).data)
        return;
    thal_wire_reader field = {.rest = model};
    for (const char *from = model.data; thal_wire_next(&field); from = field.rest.data) {
        if (field.tag == THAL_WIRE_BYTES(MODEL_GRAPH))
            put_graph(out_model, field.bytes);
        else
            thal_text_append(out_model, from, (size_t)(field.rest.data - from));
    }
}
