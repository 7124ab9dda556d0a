"""Tensors over HTTP: JSON, the binary, raw and classification extensions, and parameters."""

import itertools
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import triton_to_np_dtype

from harness import infer, json_input, make_inputs

INTEGERS = [f"{sign}INT{bits}" for sign in ("U", "") for bits in (8, 16, 32, 64)]
NUMPY_TYPES = ["BOOL", *INTEGERS, "FP16", "FP32", "FP64"]
JSON_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    add = module_repository.add_identity
    for datatype in [*NUMPY_TYPES, "BF16", "BYTES"]:
        add(datatype, datatype=datatype, dims=[-1, -1])
    add("mixed", datatype=["FP32", "BYTES", "INT64"])
    add("rows", dims=[-1, 2], max_batch_size=4)
    add("blob", datatype="BYTES", dims=[1])
    add("scores")
    add("counts", datatype="INT32")
    config = """
        backend: "identity"
        max_batch_size: 4
        input { name: "INPUT0" data_type: TYPE_FP32 dims: 3 }
        output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
    """
    module_repository.add("pets", config, files={"labels.txt": "cat\ndog\ngold fish\n"})
    return module_serve(module_repository)


def post(server, model, body, tail=None):
    path = f"/v2/models/{model}/infer"
    if tail is None:
        return server.post(path, body)
    head = json.dumps(body).encode()
    return server.post(path, head + tail, {JSON_LENGTH: str(len(head))})


def split(reply):
    assert reply.status == 200, reply.body
    assert reply.headers["Content-Type"] == "application/octet-stream"
    size = int(reply.headers[JSON_LENGTH])
    return json.loads(reply.body[:size]), reply.body[size:]


def tensor(**changes):
    """An input for the model FP32. A field set to ... is left out."""
    fields = {"name": "INPUT0", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]} | changes
    return {key: value for key, value in fields.items() if value is not ...}


def request(**changes):
    return {"inputs": [tensor(**changes)]}


def echo(server, datatype, data, shape=None):
    body = request(datatype=datatype, data=data, shape=shape or [1, len(data)])
    return post(server, datatype, body).ok()["outputs"][0]["data"]


def extremes(datatype):
    if datatype == "BYTES":
        return np.array([[b"", b'a "b"\\\n'], [b"nul\0", "海🌊".encode()]], object)
    dtype = np.dtype(triton_to_np_dtype(datatype))
    if dtype.kind == "b":
        return np.array([[True, False], [False, True]])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        return np.array([[limits.min, limits.max], [limits.smallest_subnormal, 0.1]], dtype)
    return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max], [0, 1]], dtype)


def test_the_reply_has_the_protocols_fields(server):
    reply = post(server, "FP32", request(data=[0.1, 2]) | {"id": 'a"é'})
    assert reply.headers["Content-Type"] == "application/json"
    assert JSON_LENGTH not in reply.headers
    assert reply.text == (
        '{"id":"a\\"é","model_name":"FP32","model_version":"1","outputs":'
        '[{"name":"OUTPUT0","datatype":"FP32","shape":[1,2],"data":[0.1,2.0]}]}'
    )
    assert "id" not in post(server, "FP32", request()).ok()


@pytest.mark.parametrize("datatype", [*NUMPY_TYPES, "BYTES"])
@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_every_datatype_with_tritonclient(server, datatype, binary_in, binary_out):
    array = extremes(datatype)
    sent = InferInput("INPUT0", [2, 2], datatype).set_data_from_numpy(array, binary_in)
    wanted = InferRequestedOutput("OUTPUT0", binary_data=binary_out)
    result = server.http_client().infer(datatype, [sent], outputs=[wanted])
    assert ("data" not in result.get_output("OUTPUT0")) == binary_out
    if datatype == "BYTES" and not binary_out:
        array = np.array([[element.decode() for element in row] for row in array], object)
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), array, strict=True)


def test_bf16_in_json_and_binary(server):
    bits = struct.pack("<2H", 0x3DCD, 0xC049)
    as_json = request(datatype="BF16", data=[0.1, -3.14159])
    _, tail = split(post(server, "BF16", as_json | {"parameters": {"binary_data_output": True}}))
    assert tail == bits
    as_binary = request(datatype="BF16", data=..., parameters={"binary_data_size": 4})
    assert post(server, "BF16", as_binary, bits).ok()["outputs"][0]["data"] == [0.1, -3.14]


@given(data=st.data())
@pytest.mark.parametrize("datatype", NUMPY_TYPES)
def test_values_survive_json_bit_for_bit(server, datatype, data):
    dtype = np.dtype(triton_to_np_dtype(datatype))
    shapes = numpy_st.array_shapes(min_dims=2, max_dims=2, min_side=0)
    array = data.draw(numpy_st.arrays(dtype, shapes, elements={"allow_nan": False}))
    values = array.tolist() if data.draw(st.booleans()) else array.flatten().tolist()
    assert np.array(echo(server, datatype, values, array.shape), dtype).tobytes() == array.tobytes()


@given(st.lists(st.text()))
def test_text_survives_json(server, strings):
    assert echo(server, "BYTES", strings) == strings


@given(st.lists(st.binary(), min_size=1))
def test_bytes_survive_binary(server, elements):
    outputs = infer(server.http_client(), "BYTES", {"INPUT0": np.array([elements], object)})
    assert outputs["OUTPUT0"].tolist() == [elements]


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_picture_sized_tensor_in_json(server, sort_keys):
    array = np.random.default_rng(1).standard_normal((672, 224), np.float32)
    body = json.dumps({"inputs": [json_input("INPUT0", array)]}, sort_keys=sort_keys)
    (output,) = post(server, "FP32", body).ok()["outputs"]
    assert np.array(output["data"], np.float32).tobytes() == array.tobytes()


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_special_floats(server, datatype):
    values = [float("nan"), float("inf"), 1, -float("inf"), -0.0]
    assert json.dumps(echo(server, datatype, values)) == "[NaN, Infinity, 1.0, -Infinity, -0.0]"


def nest(value, depth):
    return value if depth == 0 else [nest(value, depth - 1)]


@pytest.mark.parametrize("data", [[[1], [2]], [1, [], [[2]]], nest([1, 2], 124)])
def test_any_nesting_is_flattened(server, data):
    assert echo(server, "INT8", data, [1, 2]) == [1, 2]


def test_keys_come_in_any_order(server):
    for members in itertools.permutations(tensor(data=[[3], [4]]).items()):
        reply = post(server, "FP32", {"outputs": [], "inputs": [dict(members)]})
        assert reply.ok()["outputs"][0]["data"] == [3, 4]


@pytest.mark.parametrize(
    "body",
    [
        b"\xef\xbb\xbf" + json.dumps(request(), indent=2).replace("\n", "\r\n").encode(),
        request(note={"data": [{}]}, parameters={"content_type": "np"}) | {"extra": [[None]]},
        request(parameters=None) | {"id": None, "outputs": None, "parameters": None},
        json.dumps(request()).replace("]}]}", '], "data": [9], "shape": [7]}], "inputs": [5]}'),
    ],
    ids=["bom", "unknown-keys", "nulls", "repeated-keys"],
)
def test_harmless_oddities(server, body):
    assert post(server, "FP32", body).ok()["outputs"][0]["data"] == [1, 2]


def test_binary_and_json_mix_in_one_exchange(server):
    text, numbers = struct.pack("<I", 3) + b"abc", struct.pack("<2q", -1, 2**62)
    binary = {"data": ..., "shape": [2], "parameters": {"binary_data_size": 16}}
    inputs = [
        tensor(**binary | {"shape": [1], "parameters": {"binary_data_size": 7}}),
        tensor(shape=[2]),
        tensor(**binary, name="INPUT2", datatype="INT64"),
    ]
    inputs[0] |= {"name": "INPUT1", "datatype": "BYTES"}
    outputs = [
        {"name": "OUTPUT0", "parameters": {"binary_data": True}},
        {"name": "OUTPUT1"},
        {"name": "OUTPUT2", "parameters": {"binary_data": True}},
    ]
    body = {"inputs": inputs, "outputs": outputs, "parameters": {"binary_data_output": True}}
    head, tail = split(post(server, "mixed", body, text + numbers))
    assert [output.get("data") or output["parameters"] for output in head["outputs"]] == [
        {"binary_data_size": 8},
        ["abc"],
        {"binary_data_size": 16},
    ]
    assert tail == struct.pack("<2f", 1, 2) + numbers


def test_an_empty_binary_tensor_needs_no_binary_part(server):
    body = request(shape=[0, 3], data=..., parameters={"binary_data_size": 0})
    reply = post(server, "FP32", body | {"parameters": {"binary_data_output": True}})
    (output,) = reply.ok()["outputs"]
    assert (output["shape"], output["parameters"]) == ([0, 3], {"binary_data_size": 0})
    assert JSON_LENGTH not in reply.headers


def test_bytes_that_are_not_text_must_leave_as_binary(server):
    body = request(datatype="BYTES", data=..., parameters={"binary_data_size": 10})
    reply = post(server, "BYTES", body, b"\1\0\0\0a\1\0\0\0\xff")
    assert reply.status == 400
    assert "'OUTPUT0': element 1 is not UTF-8" in reply.error
    assert '"binary_data": true' in reply.error


def post_raw(server, model, body):
    return server.post(f"/v2/models/{model}/infer", body, {JSON_LENGTH: "0"})


def test_a_raw_body_is_one_row_of_the_only_input(server):
    body = struct.pack("<6f", *range(6))
    head, tail = split(post_raw(server, "rows", body))
    assert (head["outputs"][0]["shape"], tail) == ([1, 3, 2], body)


def test_raw_bytes_have_no_length_prefix(server):
    assert split(post_raw(server, "blob", b"\xff\xd8"))[1] == b"\2\0\0\0\xff\xd8"


@pytest.mark.parametrize(
    ("model", "size", "message"),
    [("rows", 12, "has 12 bytes"), ("mixed", 4, "one input"), ("FP32", 16, "cannot be told")],
)
def test_a_raw_body_with_no_single_reading_is_refused(server, model, size, message):
    reply = post_raw(server, model, bytes(size))
    assert reply.status == 400
    assert message in reply.error


def classify(server, model, array, count, binary=True):
    client = server.http_client()
    wanted = InferRequestedOutput("OUTPUT0", binary_data=binary, class_count=count)
    result = client.infer(model, make_inputs(client, {"INPUT0": array}), outputs=[wanted])
    return result.as_numpy("OUTPUT0").astype(str).tolist()


@pytest.mark.parametrize("binary", [False, True])
def test_classification_of_a_batch_with_labels(server, binary):
    scores = np.array([[0.25, 0.5, -1], [0, 1, 2]], np.float32)
    assert classify(server, "pets", scores, 2, binary) == [
        ["0.500000:1:dog", "0.250000:0:cat"],
        ["2.000000:2:gold fish", "1.000000:1:dog"],
    ]


def test_classification_of_integers_keeps_ties_in_order(server):
    counts = np.array([-5, 7, 3, 7, 7], np.int32)
    assert classify(server, "counts", counts, 4) == ["7:1", "7:3", "7:4", "3:2"]


@pytest.mark.parametrize("datatype", [*INTEGERS, "FP16", "BF16", "FP32", "FP64"])
def test_classification_of_every_numeric_type(server, datatype):
    body = with_output(classification=1) | request(datatype=datatype, data=[3, 100])
    best = "100:1" if datatype in INTEGERS else "100.000000:1"
    assert post(server, datatype, body).ok()["outputs"][0]["data"] == [best]


@pytest.mark.parametrize(("datatype", "data"), [("BOOL", [True, False]), ("BYTES", ["a", "b"])])
def test_classification_needs_numbers(server, datatype, data):
    body = with_output(classification=1) | request(datatype=datatype, data=data)
    reply = post(server, datatype, body)
    assert reply.status == 400
    assert "classification needs numbers" in reply.error


@pytest.mark.parametrize("count", [3, 2**32, 2**64 - 1])
def test_classification_gives_at_most_every_class(server, count):
    scores = np.array([1, 2], np.float32)
    assert classify(server, "scores", scores, count) == ["2.000000:1", "1.000000:0"]


def test_parameters_from_tritonclient_are_accepted(server):
    array = np.ones((1, 1), np.float32)
    options = {"priority": 1, "timeout": 10**7, "parameters": {"s": "x", "b": True, "f": 0.5}}
    assert infer(server.http_client(), "FP32", {"INPUT0": array}, **options)["OUTPUT0"] == array


@pytest.mark.parametrize("datatype", INTEGERS)
def test_integers_do_not_wrap(server, datatype):
    limits = np.iinfo(triton_to_np_dtype(datatype))
    for value in (limits.min - 1, limits.max + 1):
        body = request(datatype=datatype, shape=[1, 301], data=[0] * 300 + [value])
        reply = post(server, datatype, body)
        assert reply.status == 400
        assert "input 'INPUT0': element 300 is " in reply.error
        assert reply.error.endswith(f"{datatype} takes integers from {limits.min} to {limits.max}")


def with_output(**parameters):
    return request() | {"outputs": [{"name": "OUTPUT0", "parameters": parameters}]}


BAD_REQUESTS = [
    ("", "body is empty"),
    (str(request()), "line 1, column 2, near `'inputs'"),
    ("{inputs: []}", "expected a key in double quotes"),
    ('{"inputs": [{"data": [1,\n2,], "name": "x"}]}', "line 2, column 2, near `,]"),
    ('{"inputs": [],}', "no trailing comma"),
    (json.dumps(request())[:-1], "ends too early"),
    (json.dumps(request()) + "x", "more text follows"),
    (json.dumps(request(note="?")).replace('"?"', "[tru]"), "invalid JSON"),
    (json.dumps(request(note="?")).replace('"?"', "[" * 10**5), "nested too deeply"),
    (json.dumps(request(data=[[1], "?"])).replace('"?"', "nan"), "write NaN"),
    ([1, 2], 'the request is an array, but must be an object such as {"inputs"'),
    ({"instances": [[1, 2]]}, "TensorFlow Serving"),
    (tensor(), "one input on its own"),
    ({"inputs": tensor()}, '"inputs" is an object, but must be an array'),
    ({"inputs": [[1, 2]]}, "inputs[0] is an array, but must be an object"),
    (request() | {"id": 7}, '"id" is 7, but must be a string'),
    (request(name=...), 'inputs[0] has no "name"'),
    (request(name="INPUT0\0x"), "NUL"),
    (request(shape=...), "'INPUT0' has no \"shape\""),
    (request(shape=2), '"shape" is 2, but must be an array'),
    (request(shape=[-1, 2]), 'dimension 0 of "shape" is -1'),
    (request(shape=[1, "2"]), 'dimension 1 of "shape" is the string "2"'),
    (request(shape=[1] * 33), "has 33 dimensions"),
    (request(shape=[2**40, 2**40]), "does not fit in 63 bits"),
    (request(shape=[2**20, 2**20]), "needs 1099511627776"),
    (request(datatype=...), "'INPUT0' has no \"datatype\""),
    (request(datatype="TYPE_FP32"), 'write "FP32"'),
    (request(datatype="float32"), 'write "FP32"'),
    (request(datatype="STRING"), 'write "BYTES"'),
    (request(datatype="COMPLEX"), "FP32, FP64 or BYTES"),
    (request(data=...), "it has none"),
    (request(parameters={"binary_data_size": 0}), "it has more than one"),
    (request(data=1), '"data" is 1, but must be an array'),
    (request(data=[1, 2, 3]), "'INPUT0' has 3 elements in \"data\", but shape [1,2] needs 2"),
    (request(data=nest([1, 2], 125)), "nested too deeply, past 128 levels"),
    (request(data=[1, "2"]), 'element 1 is the string "2", but FP32 takes numbers; write numbers'),
    (request(data=[[1], [True]]), "element 1 is true, but FP32 takes numbers"),
    (request(data=[[1], [None]]), "element 1 is null, but FP32 takes numbers; write NaN"),
    (request(datatype="INT32", data=[1, 2.0]), "element 1 is 2.0, but INT32 takes integers"),
    (request(datatype="BOOL"), "element 0 is 1, but BOOL takes true or false"),
    (request(datatype="BYTES"), "element 0 is 1, but BYTES takes strings"),
    (request(parameters=[]), '"parameters" is an array, but must be an object'),
    (request(data=..., parameters={"binary_data_size": -8}), "must be a count of bytes"),
    (request(data=..., parameters={"binary_data_size": 8}), JSON_LENGTH),
    (request() | {"outputs": ["OUTPUT0"]}, 'must be an object such as {"name"'),
    (with_output(binary_data="true"), "'OUTPUT0': \"binary_data\" is the string"),
    (with_output(classification=-1), "'OUTPUT0': \"classification\" is -1"),
    (request() | {"parameters": {"stop": ["a"]}}, "parameter 'stop' has invalid type"),
    (request() | {"parameters": {"stop": None}}, "parameter 'stop' has invalid type"),
    (request() | {"parameters": {"stop": "a\0"}}, "NUL"),
    (request() | {"parameters": {"triton_x": 1}}, "triton_x"),
    (request() | {"parameters": {"priority": "high"}}, "priority"),
    (request() | {"parameters": {"binary_data_output": 1}}, "must be true or false"),
]


@pytest.mark.parametrize(("body", "message"), BAD_REQUESTS, ids=[row[1] for row in BAD_REQUESTS])
def test_a_bad_request_is_explained(server, body, message):
    reply = post(server, "FP32", body)
    assert reply.status == 400
    assert message in reply.error


@pytest.mark.parametrize(
    ("declared", "sent", "message"),
    [
        (8, 5, "unexpected size for input 'INPUT0', expecting 3 additional bytes"),
        (2**64 - 1, 8, "unexpected size for input 'INPUT0'"),
        (8, 9, "unexpected additional input data: 9 bytes follow the JSON"),
        (4, 4, "INPUT0"),
    ],
)
def test_binary_sizes_must_add_up(server, declared, sent, message):
    body = request(data=..., parameters={"binary_data_size": declared})
    reply = post(server, "FP32", body, bytes(sent))
    assert reply.status == 400
    assert message in reply.error
