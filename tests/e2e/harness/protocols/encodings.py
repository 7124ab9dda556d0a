"""One tensor into and out of every encoding of both protocols, as bytes that no client rounds."""

import gzip
import json
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from ..reply import Reply
from .grpc_wire import PARAMETER_FIELDS
from .wire import JSON_SIZE

COMPRESSORS: dict[str, tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]] = {
    "identity": (bytes, bytes),
    "gzip": (lambda data: gzip.compress(data, 1), gzip.decompress),
    "deflate": (lambda data: zlib.compress(data, 1), zlib.decompress),
}
TYPED_FIELDS = {
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **{name: f"{name.lower()}_contents" for name in "BOOL UINT64 INT64 FP32 FP64 BYTES".split()},
}


def join_strings(elements: Iterable[bytes]) -> bytes:
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


class Tensor(NamedTuple):
    """`data` is laid out as in the binary extension."""

    datatype: str
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(np_to_triton_dtype(array.dtype), array.shape, array.tobytes())

    @classmethod
    def from_json(cls, datatype: str, shape: Iterable[int], values: list[Any]) -> Self:
        if datatype == "BYTES":
            data = join_strings(value.encode() for value in values)
        elif datatype == "BF16":
            bits = np.array(values, np.float32).view(np.uint32)
            data = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).tobytes()
        else:
            data = np.array(values, triton_to_np_dtype(datatype)).tobytes()
        return cls(datatype, tuple(shape), data)

    def elements(self) -> list[Any]:
        if self.datatype == "BF16":
            bits = np.frombuffer(self.data, np.uint16).astype(np.uint32) << 16
            return list(bits.view(np.float32).tolist())
        if self.datatype != "BYTES":
            return list(np.frombuffer(self.data, triton_to_np_dtype(self.datatype)).tolist())
        strings, at = [], 0
        while at < len(self.data):
            (size,) = struct.unpack_from("<I", self.data, at)
            strings.append(self.data[at + 4 : at + 4 + size])
            at += 4 + size
        return strings


class Answer(NamedTuple):
    id: str
    tensor: Tensor
    parameters: dict[str, Any]


def http_request(
    name: str,
    tensor: Tensor,
    *,
    binary_in: bool = False,
    binary_out: bool = False,
    compression: str = "identity",
    request_id: str = "",
    parameters: Mapping[str, Any] | None = None,
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a POST to `infer`, which ask for the same compression back."""
    entry: dict[str, Any] = {"name": name, "datatype": tensor.datatype, "shape": tensor.shape}
    if binary_in:
        entry["parameters"] = {"binary_data_size": len(tensor.data)}
    else:
        entry["data"] = tensor.elements()
    parameters = {**(parameters or {}), "binary_data_output": binary_out}
    document = {"id": request_id, "inputs": [entry], "parameters": parameters}
    body = json.dumps(document, default=bytes.decode).encode()
    headers = {"Accept-Encoding": compression}
    if binary_in:
        headers[JSON_SIZE] = str(len(body))
        body += tensor.data
    if compression != "identity":
        headers["Content-Encoding"] = compression
    return COMPRESSORS[compression][0](body), headers


def http_answer(reply: Reply) -> Answer:
    assert reply.status == 200, reply.body
    body = COMPRESSORS[reply.headers.get("Content-Encoding", "identity")][1](reply.body)
    size = int(reply.headers.get(JSON_SIZE, len(body)))
    document = json.loads(body[:size])
    (output,) = document["outputs"]
    if "data" in output:
        tensor = Tensor.from_json(output["datatype"], output["shape"], output["data"])
    else:
        assert output["parameters"]["binary_data_size"] == len(body) - size
        tensor = Tensor(output["datatype"], tuple(output["shape"]), body[size:])
    return Answer(document.get("id", ""), tensor, document.get("parameters", {}))


def _packed_floats(tensor: Tensor) -> bytes:
    """An InferTensorContents. A Python float would change the bits of a signalling NaN."""
    field = service_pb2.InferTensorContents.DESCRIPTOR.fields_by_name[TYPED_FIELDS[tensor.datatype]]
    as_string = service_pb2.InferTensorContents(bytes_contents=[tensor.data]).SerializeToString()
    return bytes([field.number << 3 | 2]) + bytes(as_string[1:])


def grpc_request(
    model: str,
    name: str,
    tensor: Tensor,
    *,
    typed: bool = False,
    request_id: str = "",
    parameters: Mapping[str, Any] | None = None,
) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model, id=request_id)
    entry = request.inputs.add(name=name, datatype=tensor.datatype, shape=tensor.shape)
    if not typed:
        request.raw_input_contents.append(tensor.data)
    elif tensor.datatype in ("FP32", "FP64"):
        entry.contents.MergeFromString(_packed_floats(tensor))
    else:
        getattr(entry.contents, TYPED_FIELDS[tensor.datatype]).extend(tensor.elements())
    for key, value in (parameters or {}).items():
        setattr(request.parameters[key], PARAMETER_FIELDS[type(value)], value)
    return request


def grpc_answer(response: Any) -> Answer:
    (output,), (data,) = response.outputs, response.raw_output_contents
    parameters = {
        key: getattr(value, value.WhichOneof("parameter_choice"))
        for key, value in response.parameters.items()
    }
    return Answer(response.id, Tensor(output.datatype, tuple(output.shape), data), parameters)
