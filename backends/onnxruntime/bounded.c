/* Finds out whether a graph's work is bounded by the shapes of its inputs, whatever their values.
 * Only operators that are known to be so pass. Some take a shape as an input, which must then be
 * fixed: computed from constants and from shapes alone. */
#include "file.h"

#include "common/settings.h"

#include <string.h>

enum {
    MODEL_FUNCTION = 25,
    INITIALIZER_LOCATION = 14,
    /* With more, a graph does not run in microseconds anyway. */
    MOST_NODES = 512,
    MOST_FIXED = 1024,
};

/* Operators, by the inputs whose values decide a shape: a bit for each. */
static const struct {
    uint32_t shaping_inputs;
    const char *names;
} operators[] = {
    {0, "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool "
        "BatchNormalization BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil "
        "Celu Clip Concat Constant Conv ConvInteger ConvTranspose Cos Cosh CumSum DepthToSpace "
        "DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Flatten Floor "
        "GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater "
        "GreaterOrEqual GroupNormalization HardSigmoid HardSwish Hardmax Identity "
        "InstanceNormalization IsInf IsNaN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log "
        "LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg Not "
        "Or PRelu Pow QLinearConv QLinearMatMul QuantizeLinear RNN Reciprocal Relu Round "
        "ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign "
        "SpaceToDepth Sqrt Sub Sum Tan Tanh ThresholdedRelu Transpose Trilu Where Xor"},
    /* ai.onnx.ml. A walk down a tree is no longer than the tree is deep. */
    {0, "ArrayFeatureExtractor Binarizer CategoryMapper FeatureVectorizer Imputer LabelEncoder "
        "LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier SVMRegressor "
        "Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap"},
    {1 << 1, "Expand OneHot ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
             "ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Split Squeeze Tile TopK "
             "Unsqueeze"},
    {~1U, "Pad Resize Slice"},
    {~0U, "ConstantOfShape Range"},
};

/* The tensors that are known to be fixed. Any that find no room count as not fixed. */
typedef struct fixed_set {
    thal_view names[MOST_FIXED];
    size_t count;
} fixed_set;

static void add_fixed(fixed_set *fixed, thal_view name)
{
    if (fixed->count < MOST_FIXED)
        fixed->names[fixed->count++] = name;
}

/* An optional input that is left out has no name. */
static bool is_fixed(const fixed_set *fixed, thal_view name)
{
    for (size_t i = 0; i < fixed->count && name.size; i++) {
        if (thal_view_equal(fixed->names[i], name))
            return true;
    }
    return !name.size;
}

static bool has_word(const char *words, thal_view word)
{
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (thal_view_equal((thal_view){words, size}, word))
            return true;
    }
    return false;
}

static bool find_operator(thal_view node, uint32_t *out_shaping_inputs)
{
    thal_view domain = proto_find(node, NODE_DOMAIN);
    if (domain.size && !has_word("ai.onnx ai.onnx.ml", domain))
        return false;
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
        *out_shaping_inputs = operators[i].shaping_inputs;
        if (has_word(operators[i].names, proto_find(node, NODE_TYPE)))
            return true;
    }
    return false;
}

static bool visit(thal_view node, fixed_set *fixed)
{
    uint32_t shaping_inputs;
    if (!find_operator(node, &shaping_inputs))
        return false;
    bool are_all_fixed = true;
    PROTO_EACH (input, node, NODE_INPUT) {
        if (!is_fixed(fixed, input)) {
            if (shaping_inputs & 1)
                return false;
            are_all_fixed = false;
        }
        shaping_inputs >>= 1;
    }
    thal_view type = proto_find(node, NODE_TYPE);
    /* Dropout can be random. */
    if (are_all_fixed ? !thal_view_is(type, "Dropout") : has_word("Shape Size", type)) {
        PROTO_EACH (output, node, NODE_OUTPUT)
            add_fixed(fixed, output);
    }
    return true;
}

/* Clients can replace an initializer that the config lists as an input. */
static bool is_listed(const onnx_session *self, thal_view name)
{
    const char *listed;
    for (size_t i = 0; (listed = thal_setting_of_item(self->host, self->model, "input", i, "name"));
         i++) {
        if (thal_view_is(name, listed))
            return true;
    }
    return false;
}

bool onnx_is_bounded(const onnx_session *self, thal_view model)
{
    thal_view graph = proto_find(model, MODEL_GRAPH);
    size_t node_count = proto_count(graph, GRAPH_NODE);
    if (!node_count || node_count > MOST_NODES || proto_count(model, MODEL_GRAPH) != 1 ||
        proto_count(model, MODEL_FUNCTION) || proto_count(graph, GRAPH_INITIALIZER) > MOST_FIXED)
        return false;
    fixed_set fixed = {0};
    PROTO_EACH (initializer, graph, GRAPH_INITIALIZER) {
        /* Weights in a file of their own are mapped, so a run can wait for the disk. */
        if (proto_integer(initializer, INITIALIZER_LOCATION))
            return false;
        thal_view name = proto_find(initializer, INITIALIZER_NAME);
        if (!is_listed(self, name))
            add_fixed(&fixed, name);
    }
    PROTO_EACH (node, graph, GRAPH_NODE) {
        if (!visit(node, &fixed))
            return false;
    }
    return true;
}
