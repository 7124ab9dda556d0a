"""Every datatype in every encoding, and the requests that must be refused."""

import gzip
import json

import numpy as np
import pytest
from tritonclient.utils import triton_to_np_dtype

from harness import json_input, tensor_config

from . import differences
from .questions import (
    HEADER_LENGTH,
    Failure,
    add_python,
    binary_infer,
    field,
    grpc_infer,
    grpc_request,
    infer,
    json_infer,
    post,
    rpc,
    strings,
)

pytestmark = pytest.mark.full

CONTENTS = {
    "BOOL": "bool",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint"),
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int"),
    **{name: name.lower() for name in ["UINT64", "INT64", "FP32", "FP64", "BYTES"]},
}
DATATYPES = [*CONTENTS, "FP16"]
ROWS = np.array([[0.25, 2.5, 1.0], [-3.0, 0.5, 8.0]], np.float32)
ROW = json_input("INPUT0", ROWS[:1])


def add_models(repository):
    config = "".join(
        tensor_config("input", f"INPUT_{name}", name, [-1], "optional: true")
        + tensor_config("output", f"OUTPUT_{name}", name, [-1])
        for name in DATATYPES
    )
    add_python(repository, "types", "echo", config)
    config = "max_batch_size: 2\n" + tensor_config("input", "INPUT0", "FP32", [3])
    config += tensor_config("output", "OUTPUT0", "FP32", [3], 'label_filename: "labels.txt"')
    add_python(repository, "rows", "echo", config, files={"labels.txt": "low\nhigh\n"})
    config = tensor_config("input", "INPUT0", "BYTES", [1])
    add_python(
        repository, "blob", "echo", config + tensor_config("output", "OUTPUT0", "BYTES", [1])
    )


def extremes(datatype):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    values = {"b": [True, False], "f": [-0.5, 0, 1024], "O": ["", 'a\0"\\\n', "海🌊"]}
    return np.array(values[dtype.kind], dtype)


def typed(datatype, *data):
    tensor = {"name": f"INPUT_{datatype}", "datatype": datatype, "shape": [len(data)], "data": data}
    return field(post("/v2/models/types/infer", {"inputs": [tensor]}), "outputs", 0, "data")


@pytest.mark.parametrize("encoding", [json_infer, binary_infer, grpc_infer])
@pytest.mark.parametrize("datatype", DATATYPES)
@pytest.mark.parametrize("count", [0, 3])
def test_datatypes(pair, encoding, datatype, count):
    question = encoding("types", {f"INPUT_{datatype}": extremes(datatype)[:count]})
    if (encoding, datatype) == (json_infer, "FP16"):
        question = field(question, "outputs", 0, "data")
        expected = [-0.5, 0, 1024][:count]
        pair.differ(differences.JSON_FLOATS, question, triton=Failure(400), thalassa=expected)
    else:
        assert pair.agree(question)["outputs"][0]["datatype"] == datatype


@pytest.mark.parametrize("datatype", CONTENTS)
def test_typed_contents(pair, datatype):
    array = extremes(datatype)
    request = grpc_request("types", {f"INPUT_{datatype}": array})
    values = [each.encode() if datatype == "BYTES" else each for each in array.tolist()]
    getattr(request.inputs[0].contents, f"{CONTENTS[datatype]}_contents").extend(values)
    assert pair.agree(rpc("ModelInfer", request)) == Failure("INVALID_ARGUMENT")
    request.ClearField("raw_input_contents")
    assert pair.agree(rpc("ModelInfer", request))["raw_output_contents"]


def test_json_numbers(pair):
    assert pair.agree(typed("FP64", 0.1, 1e300, 3)) == [0.1, 1e300, 3]
    assert pair.agree(typed("FP32", np.nan, np.inf, -np.inf)) == ["NaN", "Infinity", "-Infinity"]
    widened = float(np.float32(0.1))
    pair.differ(differences.JSON_FLOATS, typed("FP32", 0.1), triton=[widened], thalassa=[0.1])
    pair.differ(differences.INTEGERS_WRAP, typed("INT8", 200), triton=[-56], thalassa=Failure(400))


@pytest.mark.parametrize(("model", "body"), [("rows", ROWS[0].tobytes()), ("blob", b"\xff\0raw")])
def test_raw_body(pair, model, body):
    answer = pair.agree(post(f"/v2/models/{model}/infer", body, {HEADER_LENGTH: "0"}))
    assert answer["binary"].endswith(body)


def test_nested_and_compressed_json(pair):
    body = json.dumps({"inputs": [json_input("INPUT0", ROWS) | {"data": ROWS.tolist()}]}).encode()
    question = post("/v2/models/rows/infer", gzip.compress(body), {"Content-Encoding": "gzip"})
    assert pair.agree(question)["outputs"][0]["data"] == ROWS.flatten().tolist()


@pytest.mark.parametrize(
    "outputs",
    [
        [],
        [{"name": "OUTPUT_INT8"}],
        [{"name": "OUTPUT_BOOL"}],
        [{"name": "OUTPUT_BYTES", "parameters": {"binary_data": True}}, {"name": "OUTPUT_INT8"}],
    ],
)
def test_requested_outputs(pair, outputs):
    arrays = {"INPUT_BYTES": strings("a", "bc"), "INPUT_INT8": extremes("INT8")}
    pair.agree(binary_infer("types", arrays, outputs=outputs))


@pytest.mark.parametrize("count", [2, 5, len(CONTENTS)])
def test_the_order_in_which_a_model_sees_its_inputs(pair, protocol, count):
    for datatypes in (list(CONTENTS)[:count], list(CONTENTS)[::-1][:count]):
        arrays = {f"INPUT_{name}": extremes(name)[:1] for name in datatypes}
        assert len(pair.agree(infer(protocol, "types", arrays))["outputs"]) == count


@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize(
    ("model", "name", "array"), [("rows", "0", ROWS), ("types", "_INT16", extremes("INT16"))]
)
def test_classification(pair, protocol, count, model, name, array):
    parameter = count if protocol == "http" else {"int64_param": count}
    outputs = [{"name": f"OUTPUT{name}", "parameters": {"classification": parameter}}]
    answer = pair.agree(infer(protocol, model, {f"INPUT{name}": array}, outputs=outputs))
    assert answer["outputs"][0]["datatype"] == "BYTES"


REFUSED = {
    "no input": ({}, {}),
    "unknown input": ({"OTHER": ROWS}, {}),
    "extra input": ({"INPUT0": ROWS, "OTHER": ROWS}, {}),
    "datatype": ({"INPUT0": ROWS.astype(np.float64)}, {}),
    "rank": ({"INPUT0": ROWS[0]}, {}),
    "dims": ({"INPUT0": ROWS[:, :2]}, {}),
    "batch size": ({"INPUT0": np.ones((3, 3), np.float32)}, {}),
    "unknown output": ({"INPUT0": ROWS}, {"outputs": [{"name": "OTHER"}]}),
    "reserved parameter": ({"INPUT0": ROWS}, {"parameters": {"triton_x": 1}}),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_requests_unlike_the_config(pair, protocol, fault):
    arrays, options = REFUSED[fault]
    status = {"http": 400, "grpc": "INVALID_ARGUMENT"}[protocol]
    assert pair.agree(infer(protocol, "rows", arrays, **options)) == Failure(status)


def test_wrong_byte_counts(pair):
    assert pair.agree(binary_infer("rows", {"INPUT0": ROWS}, extra=b"1234")) == Failure(400)
    assert pair.agree(post("/v2/models/rows/infer", b"123", {HEADER_LENGTH: "0"})) == Failure(400)
    for model, array in (("rows", ROWS), ("blob", strings("abc"))):
        request = grpc_request(model, {"INPUT0": array})
        request.raw_input_contents[0] = request.raw_input_contents[0][:-1]
        assert pair.agree(rpc("ModelInfer", request)) == Failure("INVALID_ARGUMENT")


@pytest.mark.parametrize(
    "members",
    [
        {"inputs": [ROW, ROW]},
        {"inputs": [ROW], "parameters": {"list": [1]}},
        {"inputs": [ROW], "parameters": {"nothing": None}},
        {"inputs": [ROW | {"datatype": "FLOAT"}]},
    ],
)
def test_refused_json(pair, members):
    assert pair.agree(post("/v2/models/rows/infer", members)) == Failure(400)


@pytest.mark.parametrize(
    "body",
    [
        '{"inputs": [',
        {},
        {"inputs": [ROW], "id": 7},
        {"inputs": [ROW | {"data": [1, 2]}]},
        {"inputs": [ROW | {"data": [1, 2, 3, 4]}]},
        {"inputs": [ROW | {"data": ["a", "b", "c"]}]},
        {"inputs": [ROW | {"shape": [-1, 3]}]},
    ],
)
def test_broken_json(pair, body):
    question = post("/v2/models/rows/infer", body)
    pair.differ(differences.BROKEN_JSON, question, triton=Failure(500), thalassa=Failure(400))
