/* Tensors are copied both ways: a model may change or keep its inputs, and may return its state. */
#include "bridge.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <deque>

/* Only LLVM's and Intel's OpenMP have it. */
extern "C" __attribute__((weak)) void kmp_set_blocktime(int milliseconds);

namespace jit = torch::jit;

struct torch_module {
    const thal_host *host;
    torch_options options;
    jit::Module module;
    jit::Function *forward;
    std::deque<std::string> type_names;
    std::vector<torch_slot> arguments, results;
    torch_interface interface;
};

namespace
{

constexpr std::pair<thal_datatype, at::ScalarType> DATATYPES[] = {
    {THAL_TYPE_BOOL, at::kBool},     {THAL_TYPE_UINT8, at::kByte},
    {THAL_TYPE_UINT16, at::kUInt16}, {THAL_TYPE_UINT32, at::kUInt32},
    {THAL_TYPE_UINT64, at::kUInt64}, {THAL_TYPE_INT8, at::kChar},
    {THAL_TYPE_INT16, at::kShort},   {THAL_TYPE_INT32, at::kInt},
    {THAL_TYPE_INT64, at::kLong},    {THAL_TYPE_FP16, at::kHalf},
    {THAL_TYPE_FP32, at::kFloat},    {THAL_TYPE_FP64, at::kDouble},
    {THAL_TYPE_BF16, at::kBFloat16},
};

/* No exception may reach C. */
template <typename Work>
thal_status guarded(const thal_host *host, const char *prefix, const Work &work) noexcept
{
    try {
        return work();
    } catch (const c10::Error &error) {
        return host->fail(THAL_INTERNAL, "%s%s", prefix, error.what_without_backtrace());
    } catch (const std::exception &error) {
        return host->fail(THAL_INTERNAL, "%s%s", prefix, error.what());
    } catch (...) {
        return host->fail(THAL_INTERNAL, "%san exception of unknown type", prefix);
    }
}

int set_inter_op_threads(int count)
{
    try {
        at::set_num_interop_threads(count);
        return count;
    } catch (const std::exception &) {
        return static_cast<int>(at::get_num_interop_threads());
    }
}

/* OpenMP's settings belong to the calling thread, which the server lends to any model. */
void set_intra_op_threads(int count)
{
    if (at::get_num_threads() != count)
        at::set_num_threads(count);
    /* By default idle threads spin for 200 ms, on cores that the server's loops need. */
    if (kmp_set_blocktime)
        kmp_set_blocktime(1);
}

torch_slot make_slot(torch_module &self, const char *name, c10::TypePtr type, bool has_default)
{
    const char *written = self.type_names.emplace_back(type->annotation_str()).c_str();
    auto optional = type->cast<c10::OptionalType>();
    if (optional)
        type = optional->getElementType();
    std::string plain = type->annotation_str();
    torch_kind kind = plain == "Tensor"              ? TORCH_TENSOR
                      : plain == "List[str]"         ? TORCH_STRINGS
                      : plain == "List[Tensor]"      ? TORCH_TENSOR_LIST
                      : plain == "Dict[str, Tensor]" ? TORCH_TENSOR_DICT
                                                     : TORCH_OTHER;
    return {name, written, kind, has_default || optional};
}

/* Whether the value is an attribute of a module, or a view or an element of one. */
bool is_attribute(const jit::Value *value)
{
    for (const jit::Node *node = value->node(); node->kind() != c10::prim::GetAttr;) {
        const c10::FunctionSchema *schema = node->maybeSchema();
        if (!schema || node->inputs().empty() || schema->returns().empty() ||
            !schema->returns()[0].alias_info())
            return false;
        node = node->input(0)->node();
    }
    return true;
}

void inspect_graph(torch_module &self)
{
    std::shared_ptr<jit::Graph> graph = self.module.get_method("forward").graph()->copy();
    jit::Inline(*graph);
    for (std::vector<jit::Block *> blocks{graph->block()}; !blocks.empty();) {
        jit::Block *block = blocks.back();
        blocks.pop_back();
        for (jit::Node *node : block->nodes()) {
            blocks.insert(blocks.end(), node->blocks().begin(), node->blocks().end());
            const c10::FunctionSchema *schema = node->maybeSchema();
            self.interface.writes_itself |=
                node->kind() == c10::prim::SetAttr ||
                (schema && schema->is_mutable() && !node->inputs().empty() &&
                 is_attribute(node->input(0)));
            self.interface.is_training |= node->kind() == c10::prim::GetAttr &&
                                          node->s(c10::attr::name) == "training" &&
                                          self.module.is_training();
        }
    }
}

void read_interface(torch_module &self)
{
    const c10::FunctionSchema &schema = self.forward->getSchema();
    for (size_t i = 1; i < schema.arguments().size(); i++) {
        const c10::Argument &each = schema.arguments()[i];
        self.arguments.push_back(
            make_slot(self, each.name().c_str(), each.type(), each.default_value().has_value()));
    }
    c10::TypePtr result = schema.returns().at(0).type();
    auto tuple = result->cast<c10::TupleType>();
    for (const c10::TypePtr &type : tuple ? tuple->elements().vec() : std::vector{result})
        self.results.push_back(make_slot(self, "", type, false));
    self.interface = {self.arguments.data(),
                      self.arguments.size(),
                      self.results.data(),
                      self.results.size(),
                      false,
                      false};
    inspect_graph(self);
}

thal_status load(const thal_host *host, const char *path, const torch_options *options,
                 torch_module **out_module)
{
    return guarded(host, "", [&] {
        if (options->jit_executor)
            jit::getExecutorMode() = options->jit_executor == TORCH_ON;
        if (options->jit_profiling)
            jit::getProfilingMode() = options->jit_profiling == TORCH_ON;
        if (options->tensor_fuser)
            jit::setTensorExprFuserEnabled(options->tensor_fuser == TORCH_ON);
        set_intra_op_threads(options->intra_op_threads);
        c10::InferenceMode mode(options->inference_mode);
        auto self = std::make_unique<torch_module>();
        self->host = host;
        self->options = *options;
        self->module = jit::load(std::string(path), c10::Device(c10::kCPU));
        self->forward = &self->module.get_method("forward").function();
        read_interface(*self);
        *out_module = self.release();
        return THAL_OK;
    });
}

c10::IValue to_value(const thal_tensor &input)
{
    const char *bytes = static_cast<const char *>(input.data);
    for (auto [ours, theirs] : DATATYPES) {
        if (ours != input.datatype)
            continue;
        at::Tensor tensor = at::empty(at::IntArrayRef(input.shape, input.rank), theirs);
        if (input.size)
            memcpy(tensor.data_ptr(), bytes, input.size);
        return tensor;
    }
    c10::List<std::string> strings;
    uint32_t length;
    for (size_t at = 0; at < input.size; at += sizeof length + length) {
        memcpy(&length, bytes + at, sizeof length);
        strings.push_back(std::string(bytes + at + sizeof length, length));
    }
    return strings;
}

jit::Stack make_arguments(const torch_module &self, const torch_call &call)
{
    jit::Stack stack;
    for (const c10::Argument &argument : self.forward->getSchema().arguments())
        stack.push_back(argument.default_value().value_or(c10::IValue()));
    stack[0] = self.module._ivalue();
    for (size_t i = 0; i < call.run->input_count; i++) {
        const thal_tensor &input = call.run->inputs[i];
        if (call.input_positions[i] != TORCH_BY_NAME) {
            stack.at(1 + call.input_positions[i]) = to_value(input);
            continue;
        }
        if (i == 0)
            stack.at(1) = c10::Dict<std::string, at::Tensor>();
        stack[1].toGenericDict().insert(std::string(input.name), to_value(input));
    }
    return stack;
}

c10::IValue pick(const c10::IValue &result, const char *name, size_t position)
{
    if (position == TORCH_BY_NAME) {
        std::string keys;
        for (const auto &entry : result.toGenericDict()) {
            if (entry.key().toStringRef() == name)
                return entry.value();
            keys += " '" + entry.key().toStringRef() + "'";
        }
        C10_THROW_ERROR(Error, c10::str("forward returned no '", name, "'; name the output after ",
                                        "one of its keys:", keys));
    }
    if (result.isTuple())
        return result.toTupleRef().elements().at(position);
    if (!result.isTensorList())
        return result;
    TORCH_CHECK(position < result.toListRef().size(), "output '", name, "' is at position ",
                position, ", but forward returned a list of ", result.toListRef().size());
    return result.toListRef()[position];
}

thal_status give(const thal_host *host, const torch_call &call, const char *name,
                 thal_datatype datatype, at::IntArrayRef shape, const void *bytes, size_t size)
{
    thal_tensor output = {};
    void *copy;
    output.buffer = host->buffer_create(size, &copy);
    if (!output.buffer)
        return host->fail(THAL_UNAVAILABLE, "the server is out of memory");
    if (size)
        memcpy(copy, bytes, size);
    output.name = name;
    output.datatype = datatype;
    output.rank = static_cast<uint32_t>(shape.size());
    output.shape = shape.data();
    output.data = copy;
    output.size = size;
    thal_status status = call.give(call.context, &output);
    host->buffer_release(output.buffer);
    return status;
}

thal_status give_value(const thal_host *host, const torch_call &call, const char *name,
                       const c10::IValue &value)
{
    if (value.isList()) {
        std::string bytes;
        for (const c10::IValue &element : value.toListRef()) {
            const std::string &text = element.toStringRef();
            auto length = c10::checked_convert<uint32_t>(text.size(), "a string's length");
            bytes.append(reinterpret_cast<const char *>(&length), sizeof length).append(text);
        }
        auto count = static_cast<int64_t>(value.toListRef().size());
        return give(host, call, name, THAL_TYPE_BYTES, count, bytes.data(), bytes.size());
    }
    TORCH_CHECK(value.isTensor(), "output '", name, "' is ", value.tagKind(), ", not a tensor");
    at::Tensor tensor = value.toTensor().to_dense().resolve_neg().contiguous();
    for (auto [ours, theirs] : DATATYPES) {
        if (theirs == tensor.scalar_type() && tensor.is_cpu())
            return give(host, call, name, ours, tensor.sizes(), tensor.const_data_ptr(),
                        tensor.nbytes());
    }
    C10_THROW_ERROR(Error, c10::str("output '", name, "' is a ", tensor.toString(),
                                    ", which the protocol cannot carry; convert it in forward"));
}

thal_status forward(torch_module *self, const torch_call *call)
{
    return guarded(self->host, "PyTorch execute failure: ", [&] {
        const torch_options &options = self->options;
        [[maybe_unused]] static const int once =
            set_inter_op_threads(options.default_inter_op_threads);
        set_intra_op_threads(options.intra_op_threads);
        jit::setGraphExecutorOptimize(options.optimize);
        c10::InferenceMode mode(options.inference_mode);
        c10::NoGradGuard no_gradients;
        c10::IValue result = (*self->forward)(make_arguments(*self, *call));
        thal_status status = THAL_OK;
        for (size_t i = 0; i < call->run->output_count && !status; i++) {
            const char *name = call->run->output_names[i];
            c10::IValue value = pick(result, name, call->output_positions[i]);
            status = give_value(self->host, *call, name, value);
        }
        return status;
    });
}

} // namespace

const torch_bridge *torch_bridge_entry(void)
{
    static const torch_bridge bridge = {
        load,
        [](torch_module *module) { delete module; },
        [](const torch_module *module) { return &module->interface; },
        forward,
        set_inter_op_threads,
        reinterpret_cast<void *>(&at::get_num_threads),
    };
    return &bridge;
}
