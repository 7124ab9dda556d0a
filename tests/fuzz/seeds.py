"""The inputs that fuzzing starts from.

A seed's first byte is a parser's place in its program's FUZZ_PARSERS. The bytes up to the message
itself are that parser's settings.
"""

import gzip
import io
import json
import marshal
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# Each datatype's field in InferTensorContents, its size, and two of its values.
DATATYPES: dict[str, tuple[int, int, list[object]]] = {
    "BOOL": (1, 1, [True, False]),
    "UINT8": (4, 1, [0, 255]),
    "UINT16": (4, 2, [1, 65535]),
    "UINT32": (4, 4, [1, 2**32 - 1]),
    "UINT64": (5, 8, [1, 2**64 - 1]),
    "INT8": (2, 1, [-128, 127]),
    "INT16": (2, 2, [-32768, 1]),
    "INT32": (2, 4, [-(2**31), 1]),
    "INT64": (3, 8, [-(2**63), 1]),
    "FP16": (0, 2, [0.5, 65504]),
    "FP32": (6, 4, [1.5e-3, float("nan")]),
    "FP64": (7, 8, [-1e300, float("inf")]),
    "BYTES": (8, 4, ["é\n", ""]),
    "BF16": (0, 2, [-2, 1e38]),
}
SHARED = {"shared_memory_region": "r", "shared_memory_byte_size": 8, "shared_memory_offset": 4}
PARAMETERS = {"a": True, "b": -1, "c": 0.5, "d": "text", "priority": 2, "timeout": 9}
SEQUENCE = {"sequence_id": "s", "sequence_start": True, "sequence_end": False}

Value = int | float | str | bytes


def varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(*fields: tuple[int, Value]) -> bytes:
    """Protobuf's wire format, of numbered values."""
    wire = b""
    for number, value in fields:
        if isinstance(value, int):
            wire += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            wire += varint(number << 3 | 1) + struct.pack("<d", value)
        else:
            data = value.encode() if isinstance(value, str) else value
            wire += varint(number << 3 | 2) + varint(len(data)) + data
    return wire


def entry(number: int, key: str, value: bytes) -> bytes:
    return message((number, message((1, key), (2, value))))


def parameter_map(number: int, values: dict[str, object]) -> bytes:
    wire = b""
    for key, value in values.items():
        assert isinstance(value, Value)
        field = [bool, int, str, float].index(type(value)) + 1
        wire += entry(number, key, message((field, value)))
    return wire


def wire_tensor(datatype: str) -> bytes:
    return message((1, "x"), (2, datatype), (3, b"\1\2"))


def wire_tensors(raw_field: int) -> Iterator[bytes]:
    """Each datatype as raw and as typed contents, which requests and responses lay out alike."""
    for datatype, (field, size, _) in DATATYPES.items():
        yield message((5, wire_tensor(datatype)), (raw_field, bytes(2 * size)))
        if field:
            packed = bytes(2 * size) if datatype.startswith("FP") else b"\1\x7f"
            contents = message((field, packed)) * (2 if datatype == "BYTES" else 1)
            yield message((5, wire_tensor(datatype) + message((5, contents))))


def framed(data: bytes) -> bytes:
    return struct.pack(">BI", 0, len(data)) + data


def json_tensors(key: str) -> Iterator[bytes]:
    """Each datatype as flat, nested and binary data. A NUL ends the JSON."""
    for datatype, (_, size, values) in DATATYPES.items():
        tensor = {"name": "x", "datatype": datatype, "shape": [1, 2]}
        binary = {**tensor, "parameters": {"binary_data_size": 2 * size}}
        yield json.dumps({key: [{**tensor, "data": values}]}).encode()
        yield json.dumps({key: [{"data": [values], **tensor}]}).encode()
        yield json.dumps({key: [binary]}).encode() + bytes(1 + 2 * size)


def http1() -> Iterator[bytes]:
    for request in (
        b"GET /v2/health/live?x=1 HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, close\r\n\r\n",
        b"\r\nOPTIONS * HTTP/1.0\r\n\r\nGET http://a:1/b HTTP/1.1\r\n\r\n",
        b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}GET /",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        b'A;a="b\\"";c=d\r\n0123456789\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n',
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nContent-Length: 1\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * 4096,
        b"GET /" + b"a" * 4096 + b" HTTP/1.1\r\n\r\nCONNECT h:1 HTTP/1.1\r\n\r\n",
    ):
        yield b"\0\0\1" + request
    yield b"\1" + b"00-" + b"0123456789abcdef" * 2 + b"-fedcba9876543210-01\0a=b,c=d"
    yield b"\2" + b"dGhh+/9z\r\nc2E="
    yield b"\3\x20" + zlib.compress(b"ab" * 9000)
    yield b"\3\x21" + gzip.compress(b"abc", mtime=0) * 2
    yield b"\4" + b"a%20%C3%a9"


def grpc() -> Iterator[bytes]:
    heading = message((1, "m"), (2, "1"), (3, "id"))
    for tensors in wire_tensors(7):
        yield b"\0" + heading + tensors
    wanted = message((6, message((1, "y")) + parameter_map(2, {"classification": 2})))
    yield b"\0" + heading + wanted + parameter_map(4, PARAMETERS) + entry(4, "u", message((5, 1)))
    yield b"\0" + message((5, wire_tensor("INT8") + message((1, "n" * 200))), (7, b"ab"))
    yield b"\0" + parameter_map(4, {**SEQUENCE, "triton_enable_empty_final_response": True})
    yield b"\0" + message((5, wire_tensor("FP32") + parameter_map(4, SHARED)))
    yield b"\0" + message((6, message((1, "y")) + parameter_map(2, SHARED)))
    yield b"\1\0\1" + framed(heading) + framed(b"") + b"\1\0\0\0\2ab"
    yield b"\2" + b"100m"
    yield b"\2" + "100% é".encode() * 400


def json_bodies() -> Iterator[bytes]:
    for body in json_tensors("inputs"):
        yield b"\0\0" + body
    shared = {"name": "x", "datatype": "FP32", "shape": [2], "parameters": SHARED}
    wanted = {"name": "y", "parameters": {"binary_data": True, "classification": 2}}
    for request in (
        {"id": "1", "inputs": [], "outputs": [wanted], "parameters": PARAMETERS},
        {"parameters": {**SEQUENCE, "binary_data_output": True}, "inputs": []},
        {"inputs": [shared], "outputs": [{"name": "y", "parameters": SHARED}]},
    ):
        yield b"\0\0" + json.dumps(request).encode()
    for number, (_, _, values) in enumerate(DATATYPES.values()):
        yield bytes([1, 2 * number]) + json.dumps({"x": values}).encode()
    yield b'\1\1{"id":"a","text_input":"b","parameters":{"pairs":[[1,2],[3,4]],"n":1.5}}'
    yield b'\2\xef\xbb\xbf{"a":[1,-2.5e+3,true,null,NaN],\r\n"\\u00e9\\ud83d\\ude00":{}}'
    yield b"\2" + b"[" * 127 + b"]" * 127
    yield b'\2"one"'
    yield b'\3\x0c{"inputs":[]}'
    yield b"\4[0.12345678901234567, -0,16777217,1.0000000596046448,1e-45,3.4028235e38,-12.5]"


def config() -> Iterator[bytes]:
    for path in sorted(Path(__file__).with_name("configs").iterdir()):
        for settings in (b"\0", b"\3"):
            yield bytes([path.suffix == ".json"]) + settings + path.read_bytes()
    yield b"\0\0" + b"version_policy { all {} latest {} }"


def dumps(value: object) -> bytes:
    return marshal.dumps(value, 2)  # type: ignore[arg-type]


def worker() -> Iterator[bytes]:
    tensors = [("x", 11, (1, 2), bytes(8)), ("y", 13, [1], b"\1\0\0\0a"), ("z", 2, (9,), (4, 9))]
    parameters = [*PARAMETERS.items(), ("big", 2**64 - 1), ("small", -(2**63))]
    yield b"\0" + dumps((None, tensors, parameters))
    yield b"\0" + dumps(((4, "no"), (), ()))
    for sequence in (7, "s"):
        yield b"\1" + dumps(("m", -1, "id", tensors, ("y",), parameters, sequence, 1, 2**40, 3))
    yield b"\2" + dumps([("x", 11, (-1, 4), False), ("y", 13, None, True)])
    yield b"\3\1" + b"\3\0\0\0abc" + bytes(4) + b"\x09\0\0\0a"


def saved_model(old: bool) -> tuple[bytes, bytes]:
    """The file, and its graph alone."""
    call = entry(5, "f", message((10, message((1, "f"))), (1, message((9, message((1, "f")))))))
    nodes = [message((1, "y"), (2, "If"), (3, "^v")) + call, message((1, "v"), (2, "VarHandleOp"))]
    function = message((1, message((1, "f"))), (3, message((1, "a"), (2, "Assign"))))
    graph = message(*((1, node) for node in nodes), (2, message((1, function))))
    info = message((1, "y:1"), (3, message((2, message((1, -1))), (2, message((1, 4))))))
    signature = entry(1, "b", info) + entry(1, "a", message((1, "x"))) + entry(2, "y", info)
    asset = message((1, message((1, "path:0"))), (2, "words.txt"))
    meta = message((1, message((4, "serve"))), (2, graph), (3, message((1, "p:0"), (3, "restore"))))
    meta += entry(5, "other" if old else "serving_default", signature)
    if old:
        meta += entry(4, "saved_model_assets", message((5, message((1, message((2, asset)))))))
        meta += entry(4, "saved_model_main_op", message((1, message((1, "init")))))
    else:
        init = "__saved_model_init_op"
        meta += message((6, asset)) + entry(5, init, entry(2, init, message((1, "init"))))
    return message((1, 1), (2, meta)), graph


def files() -> Iterator[bytes]:
    for version, array in (
        ((1, 0), np.ones((2, 3), np.float32)),
        ((2, 0), np.array(True)),
        ((3, 0), np.ones((0, 1), np.int64)),
    ):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        yield b"\0" + file.getvalue()
    for start in (
        *b'<?xml?><net></net>|tree\nversion=v4\nend of trees|PK\3\4 PK\5\6|{"a":1}\n'.split(b"|"),
        *b"\x80\4N.|\x08\x09\x12\1a|\n\n<!DOCTYPE html>|version https://git-lfs".split(b"|"),
        b"PK\3\4" + bytes(5000),
        b"\x89HDF\r\n\x1a\n\2\x08" + bytes(40),
    ):
        yield b"\1" + start
    for old in (False, True):
        model, graph = saved_model(old)
        yield b"\2\0" + model
        yield b"\2\4" + graph


def http2_frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def grpc_call(data: bytes, status: bytes) -> bytes:
    trailers = b"\0\x0bgrpc-status\1" + status + b"\0\x0cgrpc-message\5a%20b"
    head = http2_frame(4, 0, 0, b"") + http2_frame(1, 4, 1, b"\x88")
    return head + http2_frame(0, 0, 1, data) + http2_frame(1, 5, 1, trailers)


def replies() -> Iterator[bytes]:
    for reply in (
        b"1 200 OK\r\nContent-Length: 3\r\nInference-Header-Content-Length: 2\r\n\r\n{}x",
        b"1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\n{\r\n1\r\n}\r\n0\r\nA: b\r\n\r\n",
        b'0 404 No\r\nConnection: close\r\n\r\n{"error":"unknown model"}',
    ):
        yield b"\0\1HTTP/1." + reply
    heading = message((1, "m"), (2, "1"))
    response = heading + next(wire_tensors(6))
    yield b"\1\0" + grpc_call(framed(response), b"0")
    yield b"\1\2" + grpc_call(b"", b"5")
    for final in (False, True):
        part = response + parameter_map(4, {"triton_final_response": final})
        yield b"\1\1" + grpc_call(framed(message((2, part))) + framed(message((1, "no"))), b"0")
    for body in json_tensors("outputs"):
        yield b"\2" + body
    yield b"\2" + json.dumps({"model_version": "1", "parameters": PARAMETERS}).encode()
    for tensors in wire_tensors(6):
        yield b"\3" + heading + tensors
    yield b"\3" + heading + parameter_map(4, PARAMETERS) + entry(4, "u", message((5, 1)))
    page = (
        b'<ListBucketResult xmlns="s3"><KeyCount>1</KeyCount><Contents><Key>m/a&amp;&#xe9;</Key>'
        b"<Size>3</Size><ETag>&quot;e&quot;</ETag><LastModified/></Contents><CommonPrefixes>"
        b"<Prefix>m/1/</Prefix></CommonPrefixes><IsTruncated>%s</IsTruncated>"
        b"<NextContinuationToken>t +</NextContinuationToken></ListBucketResult>"
    )
    yield b"\4" + page % b"true" + b"\0" + page % b"false"
