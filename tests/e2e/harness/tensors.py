"""From NumPy arrays to requests and back."""

from collections.abc import Mapping
from typing import Any

import tritonclient.grpc
import tritonclient.http
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

Arrays = Mapping[str, NDArray[Any]]


def json_input(name: str, array: NDArray[Any]) -> dict[str, Any]:
    """One member of a JSON request's "inputs"."""
    return {
        "name": name,
        "datatype": np_to_triton_dtype(array.dtype),
        "shape": list(array.shape),
        "data": array.flatten().tolist(),
    }


def _is_grpc(client: Any) -> bool:
    return type(client).__module__.startswith("tritonclient.grpc")


def make_inputs(client: Any, arrays: Arrays) -> list[Any]:
    """InferInput objects for any tritonclient: HTTP or gRPC, sync or asyncio."""
    protocol = tritonclient.grpc if _is_grpc(client) else tritonclient.http
    inputs = []
    for name, array in arrays.items():
        tensor = protocol.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        tensor.set_data_from_numpy(array)
        inputs.append(tensor)
    return inputs


def infer(client: Any, model: str, arrays: Arrays, **options: Any) -> dict[str, NDArray[Any]]:
    """Every output of one call on a sync tritonclient. Options go to its `infer`."""
    result = client.infer(model, make_inputs(client, arrays), **options)
    response = result.get_response(as_json=True) if _is_grpc(client) else result.get_response()
    return {output["name"]: result.as_numpy(output["name"]) for output in response["outputs"]}
