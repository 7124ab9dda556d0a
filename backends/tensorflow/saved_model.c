/* Reads a SavedModel's MetaGraphDef: its signature, and what prepares a session for it. */
#include "model.h"

#include <stdlib.h>
#include <unistd.h>

/* Field numbers in TensorFlow's meta_graph.proto and those that it imports. */
enum {
    META_GRAPH_SAVER = 3,
    META_GRAPH_COLLECTION = 4,
    META_GRAPH_SIGNATURE = 5,
    META_GRAPH_ASSET = 6,
    SAVER_FILENAME_TENSOR = 1,
    SAVER_RESTORE_OPERATION = 3,
    COLLECTION_NODE_LIST = 1,
    COLLECTION_ANY_LIST = 5,
    LIST_VALUE = 1,
    ANY_VALUE = 2,
    SIGNATURE_INPUT = 1,
    SIGNATURE_OUTPUT = 2,
    ASSET_TENSOR = 1,
    ASSET_FILENAME = 2,
    TENSOR_NAME = 1,
    TENSOR_SHAPE = 3,
    SHAPE_DIM = 2,
    SHAPE_UNKNOWN_RANK = 3,
    DIM_SIZE = 1,
};

#define INIT_SIGNATURE "__saved_model_init_op"
#define TRAIN_SIGNATURE "__saved_model_train_op"

static thal_status choose_signature(const tf_model *self, thal_view meta_graph,
                                    thal_view *out_signature)
{
    const char *wanted = self->options.signature ? self->options.signature : "serving_default";
    *out_signature = proto_lookup(meta_graph, META_GRAPH_SIGNATURE, wanted);
    if (out_signature->data)
        return THAL_OK;
    tf_names names = {0};
    size_t count = 0;
    PROTO_EACH (entry, meta_graph, META_GRAPH_SIGNATURE) {
        thal_view name = proto_find(entry, PROTO_MAP_KEY);
        if (thal_view_is(name, INIT_SIGNATURE) || thal_view_is(name, TRAIN_SIGNATURE))
            continue;
        tf_names_add(&names, name);
        *out_signature = proto_find(entry, PROTO_MAP_VALUE);
        count++;
    }
    if (count == 1 && !self->options.signature)
        return THAL_OK;
    if (!count)
        return self->host->fail(THAL_INVALID_ARG,
                                "the SavedModel has no signature; save it with "
                                "tf.saved_model.save(model, path, signatures=function)");
    return self->host->fail(THAL_INVALID_ARG,
                            "the SavedModel has no signature '%s'; it has %s. Choose one with "
                            "parameters { key: \"TF_SIGNATURE_DEF\" value { string_value: "
                            "\"NAME\" } }",
                            wanted, names.text);
}

static thal_status read_shape(tf_model *self, thal_view shape, thal_tensor_spec *spec)
{
    size_t rank = proto_count(shape, SHAPE_DIM);
    spec->rank = -1;
    if (rank > THAL_MAX_RANK)
        spec->datatype = THAL_TYPE_INVALID;
    if (!shape.data || proto_integer(shape, SHAPE_UNKNOWN_RANK) || rank > THAL_MAX_RANK)
        return THAL_OK;
    int64_t *dims = tf_keep(self, rank, sizeof *dims);
    if (!dims)
        return tf_fail_memory(self);
    spec->shape = dims;
    spec->rank = 0;
    PROTO_EACH (dim, shape, SHAPE_DIM) {
        int64_t size = (int64_t)proto_integer(dim, DIM_SIZE);
        dims[spec->rank++] = size < 0 ? -1 : size;
    }
    return THAL_OK;
}

static thal_status read_spec(tf_model *self, thal_view entry, thal_tensor_spec *spec,
                             const char **out_tensor)
{
    thal_view key = proto_find(entry, PROTO_MAP_KEY);
    thal_view info = proto_find(entry, PROTO_MAP_VALUE);
    thal_view name = proto_find(info, TENSOR_NAME); /* A sparse or ragged tensor has none. */
    spec->name = thal_arena_printf(&self->arena, "%.*s", THAL_VIEW(key));
    *out_tensor = thal_arena_printf(&self->arena, "%.*s", THAL_VIEW(name));
    if (!spec->name || !*out_tensor)
        return tf_fail_memory(self);
    TF_Output tensor = tf_find_tensor(self, self->graph, *out_tensor);
    if (name.size && !tensor.oper)
        return self->host->fail(THAL_INVALID_ARG,
                                "the signature's '%s' stands for the tensor '%s', which the graph "
                                "lacks; export the model again",
                                spec->name, *out_tensor);
    if (tensor.oper)
        spec->datatype = tf_to_datatype(self->api->OperationOutputType(tensor));
    return read_shape(self, proto_find(info, TENSOR_SHAPE), spec);
}

static int compare_keys(const void *a, const void *b)
{
    return proto_bytes_compare(proto_find(*(const thal_view *)a, PROTO_MAP_KEY),
                               proto_find(*(const thal_view *)b, PROTO_MAP_KEY));
}

/* Sorted by name, because the order of a map changes from one export to the next. */
static thal_status read_side(tf_model *self, thal_view signature, uint32_t field,
                             const thal_tensor_spec **out_specs, const char ***out_tensors,
                             size_t *out_count)
{
    size_t count = proto_count(signature, field);
    thal_view *entries = tf_keep(self, count, sizeof *entries);
    thal_tensor_spec *specs = tf_keep(self, count, sizeof *specs);
    const char **tensors = tf_keep(self, count, sizeof(char *));
    if (!entries || !specs || !tensors)
        return tf_fail_memory(self);
    for (size_t i = 0; i < count; i++)
        proto_next(&signature, field, &entries[i]);
    qsort(entries, count, sizeof *entries, compare_keys);
    for (size_t i = 0; i < count; i++)
        THAL_TRY(read_spec(self, entries[i], &specs[i], &tensors[i]));
    *out_specs = specs;
    *out_tensors = tensors;
    *out_count = count;
    return THAL_OK;
}

static thal_status add_feed(tf_model *self, thal_view tensor, const char *subfolder, thal_view file)
{
    tf_feed *feed = &self->feeds[self->feed_count];
    feed->tensor = thal_arena_printf(&self->arena, "%.*s", THAL_VIEW(tensor));
    feed->text =
        thal_arena_printf(&self->arena, "%s/%s/%.*s", self->folder, subfolder, THAL_VIEW(file));
    if (!feed->tensor || !feed->text)
        return tf_fail_memory(self);
    TF_Output port = tf_find_tensor(self, self->graph, feed->tensor);
    if (!port.oper)
        return self->host->fail(
            THAL_INVALID_ARG,
            "the graph lacks the tensor '%s' that takes the path '%s'; export the "
            "model again",
            feed->tensor, feed->text);
    /* Each table lists the file that it reads, but a tensor may be fed only once. */
    tf_feed *same = self->feeds;
    while (same != feed &&
           !tf_is_same_tensor(tf_find_tensor(self, self->graph, same->tensor), port))
        same++;
    *same = *feed;
    self->feed_count += same == feed;
    return THAL_OK;
}

static thal_status add_asset(tf_model *self, thal_view asset)
{
    return add_feed(self, proto_find(proto_find(asset, ASSET_TENSOR), TENSOR_NAME), "assets",
                    proto_find(asset, ASSET_FILENAME));
}

static thal_view collection(thal_view meta_graph, const char *name, uint32_t kind)
{
    return proto_find(proto_lookup(meta_graph, META_GRAPH_COLLECTION, name), kind);
}

/* Leaves room for one more feed. Old models list their assets in a collection. */
static thal_status read_assets(tf_model *self, thal_view meta_graph)
{
    size_t count = proto_count(meta_graph, META_GRAPH_ASSET);
    thal_view old =
        count ? (thal_view){0} : collection(meta_graph, "saved_model_assets", COLLECTION_ANY_LIST);
    self->feeds = tf_keep(self, count + proto_count(old, LIST_VALUE) + 1, sizeof *self->feeds);
    if (!self->feeds)
        return tf_fail_memory(self);
    PROTO_EACH (asset, meta_graph, META_GRAPH_ASSET)
        THAL_TRY(add_asset(self, asset));
    PROTO_EACH (any, old, LIST_VALUE)
        THAL_TRY(add_asset(self, proto_find(any, ANY_VALUE)));
    return THAL_OK;
}

static thal_status plan_restore(tf_model *self, thal_view meta_graph)
{
    thal_view saver = proto_find(meta_graph, META_GRAPH_SAVER);
    thal_view operation = proto_find(saver, SAVER_RESTORE_OPERATION);
    if (!operation.size)
        return THAL_OK;
    const char *index =
        thal_arena_printf(&self->arena, "%s/variables/variables.index", self->folder);
    if (!index)
        return tf_fail_memory(self);
    self->lacks_checkpoint = access(index, F_OK) != 0;
    if (self->lacks_checkpoint)
        return THAL_OK;
    THAL_TRY(add_feed(self, proto_find(saver, SAVER_FILENAME_TENSOR), "variables",
                      thal_view_of("variables")));
    return tf_add_step(self, operation, "restore the weights in variables/");
}

/* The operation that fills lookup tables. TensorFlow's releases have stored it in three places. */
static thal_view find_init_operation(thal_view meta_graph)
{
    thal_view signature = proto_lookup(meta_graph, META_GRAPH_SIGNATURE, INIT_SIGNATURE);
    if (signature.data)
        return proto_find(proto_lookup(signature, SIGNATURE_OUTPUT, INIT_SIGNATURE), TENSOR_NAME);
    thal_view nodes = collection(meta_graph, "saved_model_main_op", COLLECTION_NODE_LIST);
    if (!nodes.data)
        nodes = collection(meta_graph, "legacy_init_op", COLLECTION_NODE_LIST);
    return proto_find(nodes, LIST_VALUE);
}

thal_status tf_describe_saved_model(tf_model *self, thal_view meta_graph)
{
    thal_signature *ours = &self->signature;
    thal_view signature;
    THAL_TRY(choose_signature(self, meta_graph, &signature));
    THAL_TRY(read_side(self, signature, SIGNATURE_INPUT, &ours->inputs, &self->input_tensors,
                       &ours->input_count));
    THAL_TRY(read_side(self, signature, SIGNATURE_OUTPUT, &ours->outputs, &self->output_tensors,
                       &ours->output_count));
    self->is_described = true;
    THAL_TRY(read_assets(self, meta_graph));
    THAL_TRY(plan_restore(self, meta_graph));
    thal_view init = find_init_operation(meta_graph);
    return init.size ? tf_add_step(self, init, "initialize the model") : THAL_OK;
}
