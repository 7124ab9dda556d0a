"""Seeded properties: encodings keep every bit of a tensor, and batching changes no answer."""

import itertools
import json
import math
from typing import NamedTuple

import grpc
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2_grpc

from harness import onnx_models, tensor_config
from harness.models import python_models
from harness.protocols import encodings
from harness.protocols.encodings import COMPRESSORS, TYPED_FIELDS, Tensor, join_strings
from harness.protocols.grpc_wire import UNLIMITED
from harness.waiting import TIMEOUT_S

DATATYPES = [*TYPED_FIELDS, "FP16", "BF16"]
FRACTION_BITS = {"FP16": 10, "BF16": 7, "FP32": 23, "FP64": 52}
LARGE_BYTES = 70_000  # Reach a worker through shared memory, and are parsed off the loop.
GRPC_COMPRESSION = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}

ECHO = """
def execute(self, requests):
    return [pb_utils.InferenceResponse([self.copy(*each.inputs())]) for each in requests]

def copy(self, tensor):
    name = tensor.name().replace("IN_", "OUT_")
    if name == "OUT_BF16":
        return pb_utils.Tensor.from_dlpack(name, tensor)
    return pb_utils.Tensor(name, tensor.as_numpy().copy())
"""
RUNNING_SUM = """
def execute(self, requests):
    return [answer(value(each).cumsum(axis=1, dtype=np.int32)) for each in requests]
"""


def onnx_model(operator, shape, **constants):
    tensors = [[onnx_models.tensor(name, "INT32", shape)] for name in ("IN", "OUT")]
    nodes = [onnx_models.node(operator, ["IN", *constants], ["OUT"])]
    return onnx_models.graph(nodes, *tensors, constants)


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    config = ""
    for datatype in DATATYPES:
        module_repository.add_identity(datatype, datatype=datatype, dims=[-1, -1])
        config += tensor_config("input", f"IN_{datatype}", datatype, [-1, -1], "optional: true")
        config += tensor_config("output", f"OUT_{datatype}", datatype, [-1, -1])
    module_repository.add_python("echo", python_models.source(ECHO), config)
    module_repository.add_onnx("onnx", onnx_model("CumSum", [-1, -1], axis=np.array(1)))
    module_repository.add_onnx("ragged", onnx_model("Neg", [-1]))
    module_repository.add_python("python", python_models.source(RUNNING_SUM))
    module_repository.add("strings")
    loaded = [f"--load-model={name}" for name in ("echo", *DATATYPES)]
    return module_serve(module_repository, "--model-control-mode=explicit", *loaded)


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc_address, UNLIMITED) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def bits_of(datatype):
    return int(datatype.lstrip("UINTFPB"))


def edges(datatype):
    """The bytes of the elements that are most easily damaged."""
    if datatype == "BYTES":
        strings = [b"", b"\0", b"\xff\xfe", b"\xed\xa0\x80", b'"\\\n', "\ufeff海🌊".encode()]
        return [join_strings([string]) for string in strings]
    if datatype == "BOOL":
        return [b"\0", b"\1"]
    sign = 1 << bits_of(datatype) - 1
    patterns = [0, 1, sign - 1]
    if fraction := FRACTION_BITS.get(datatype):
        normal = 1 << fraction
        infinity = sign - normal
        signalling, quiet = infinity + 1, infinity + normal // 2 + 5
        patterns += [normal - 1, normal, infinity - 1, infinity, signalling, quiet]
    signed = patterns + [sign | pattern for pattern in patterns]
    return [pattern.to_bytes(bits_of(datatype) // 8, "little") for pattern in signed]


def elements(datatype):
    known = st.sampled_from(edges(datatype))
    if datatype == "BOOL":
        return known
    if datatype == "BYTES":
        strings = st.binary() | st.text().map(str.encode)
        return known | strings.map(lambda string: join_strings([string]))
    size = bits_of(datatype) // 8
    return known | st.binary(min_size=size, max_size=size)


def tiled(datatype, shape, pieces):
    data = b"".join(itertools.islice(itertools.cycle(pieces), math.prod(shape)))
    return Tensor(datatype, shape, data)


def tensors(datatype, shapes):
    pieces = st.lists(elements(datatype), min_size=1, max_size=20)
    return st.builds(tiled, st.just(datatype), shapes, pieces)


def as_json_can_say(tensor):
    """JSON has one NaN, and no string that is not UTF-8."""
    if tensor.datatype == "BYTES":
        values = [element.decode(errors="replace") for element in tensor.elements()]
    else:
        values = [math.nan if math.isnan(element) else element for element in tensor.elements()]
    return Tensor.from_json(tensor.datatype, tensor.shape, values)


def check_every_route(server, stub, model, name, tensor, compression):
    plain = as_json_can_say(tensor)
    for binary_in, binary_out in itertools.product([False, True], repeat=2):
        sent = tensor if binary_in and binary_out else plain
        encoding = {"binary_in": binary_in, "binary_out": binary_out, "compression": compression}
        request = encodings.http_request(name, sent, **encoding)
        reply = server.post(f"/v2/models/{model}/infer", *request)
        assert encodings.http_answer(reply).tensor == sent, encoding

    if tensor.data:
        body = json.dumps({name: plain.elements()}, default=bytes.decode)
        *_, values = server.post(f"/v2/models/{model}/generate", body).ok().values()
        values = values if isinstance(values, list) else [values]
        assert Tensor.from_json(tensor.datatype, tensor.shape, values) == plain

    options = {"timeout": TIMEOUT_S, "compression": GRPC_COMPRESSION.get(compression)}
    for typed in {False, tensor.datatype in TYPED_FIELDS}:
        request = encodings.grpc_request(model, name, tensor, typed=typed)
        (streamed,) = stub.ModelStreamInfer(iter([request]), **options)
        for response in (stub.ModelInfer(request, **options), streamed.infer_response):
            assert encodings.grpc_answer(response).tensor == tensor, f"{typed=}"


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("datatype", DATATYPES)
@pytest.mark.parametrize("backend", ["native", "python"])
def test_any_tensor_survives_any_encoding(server, stub, backend, datatype):
    model, name = (datatype, "INPUT0") if backend == "native" else ("echo", f"IN_{datatype}")
    shapes = st.tuples(st.integers(0, 4), st.integers(0, 9))

    @settings(max_examples=10)
    @given(tensors(datatype, shapes), st.sampled_from(list(COMPRESSORS)))
    @example(tiled(datatype, (1, 18), edges(datatype)), "identity")
    @example(tiled(datatype, (3, 0), []), "gzip")
    @example(
        tiled(datatype, (7, LARGE_BYTES // 7 // len(edges(datatype)[0])), edges(datatype)),
        "deflate",
    )
    def check(tensor, compression):
        check_every_route(server, stub, model, name, tensor, compression)

    check()


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("datatype", ["FP16", "BF16"])
def test_every_half_float_survives(server, stub, datatype):
    tensor = Tensor(datatype, (256, 256), np.arange(1 << 16, dtype=np.uint16).tobytes())
    check_every_route(server, stub, datatype, "INPUT0", tensor, "identity")


class Batching(NamedTuple):
    most_rows: int
    preferred: list
    delay_us: int
    instances: int
    ordered: bool
    shapes: list


@st.composite
def batchings(draw):
    most_rows = draw(st.integers(1, 16))
    rows = st.integers(1, min(most_rows, 3)) | st.integers(1, most_rows)
    widths = draw(st.lists(st.sampled_from([1, 2, 5, 0, 9000]), min_size=1, max_size=3))
    return Batching(
        most_rows,
        sorted(draw(st.sets(st.integers(1, most_rows), max_size=3))),
        draw(st.sampled_from([20_000, 500, 0])),
        draw(st.integers(1, 3)),
        draw(st.booleans()),
        draw(st.lists(st.tuples(rows, st.sampled_from(widths)), min_size=4, max_size=24)),
    )


def load(server, model, batching):
    is_strings = model == "strings"
    tensor = {"data_type": "TYPE_STRING" if is_strings else "TYPE_INT32", "dims": [-1]}
    config = {
        "backend": {"strings": "identity", "python": "python"}.get(model, "onnxruntime"),
        "max_batch_size": batching.most_rows,
        "input": [tensor | {"name": "INPUT" if is_strings else "IN"}],
        "output": [tensor | {"name": "OUTPUT" if is_strings else "OUT"}],
        "instance_group": [{"kind": "KIND_CPU", "count": batching.instances}],
        "dynamic_batching": {
            "preferred_batch_size": batching.preferred,
            "max_queue_delay_microseconds": batching.delay_us,
            "preserve_ordering": batching.ordered,
        },
    }
    if model == "ragged":
        config["input"][0]["allow_ragged_batch"] = True
        config["batch_output"] = [{"target_name": ["OUT"], "source_input": ["IN"]}]
    body = {"parameters": {"config": json.dumps(config)}}
    reply = server.post(f"/v2/repository/models/{model}/load", body)
    assert reply.status == 200, reply.body
    return config["input"][0]["name"]


def question_and_answer(model, shape, random):
    """A request's input, and what the model makes of it alone."""
    if model == "strings":
        strings = [random.bytes(size) for size in random.integers(0, 6, min(math.prod(shape), 50))]
        return (tiled("BYTES", shape, [join_strings([string]) for string in strings]),) * 2
    array = random.integers(-1000, 1000, shape, np.int32)
    answer = -array if model == "ragged" else array.cumsum(axis=1, dtype=np.int32)
    return Tensor.of(array), Tensor.of(answer)


@pytest.mark.parametrize("model", ["onnx", "ragged", "strings", "python"])
def test_any_batching_gives_the_unbatched_result(server, stub, model):
    widths = [2, 0, 5] if model == "ragged" else [5, 5, 5]
    one_batch = Batching(6, [6], 3_600_000_000, 1, False, list(zip([1, 3, 2], widths, strict=True)))

    @settings(max_examples=4 if model == "python" else 40)  # Workers take a while to start.
    @given(batchings())
    @example(one_batch)
    def check(batching):
        name = load(server, model, batching)
        random = np.random.default_rng(0)
        cases = [question_and_answer(model, shape, random) for shape in batching.shapes]
        requests = [encodings.grpc_request(model, name, question) for question, _ in cases]
        calls = [stub.ModelInfer.future(request, TIMEOUT_S) for request in requests]
        for call, (_, expected) in zip(calls, cases, strict=True):
            assert encodings.grpc_answer(call.result()).tensor == expected
        if batching == one_batch:
            assert server.stats(model)["execution_count"] == 1

    check()
