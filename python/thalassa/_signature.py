"""A config's inputs and outputs, applied to a test's arrays as the server would apply them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils._datatypes import BYTES, NAMES

Config = dict[str, Any]


def as_received(tensor: pb_utils.Tensor) -> pb_utils.Tensor:
    """A copy, as after a trip over the wire: BYTES become an object array of `bytes`."""
    array = tensor._host_array()
    if tensor._dtype == BYTES:
        array = pb_utils._deserialize_bytes(pb_utils._serialize_bytes(array)).reshape(array.shape)
    return pb_utils.Tensor._from_wire(tensor._name, tensor._dtype, array.copy())


def to_tensor(name: str, value: Any, data_type: str = "") -> pb_utils.Tensor:
    """Lists take `data_type`, while arrays keep their own. Text becomes UTF-8."""
    if isinstance(value, pb_utils.Tensor):
        return as_received(pb_utils.Tensor._from_wire(name, value._dtype, value._host_array()))
    if not isinstance(value, np.ndarray):
        if hasattr(value, "__dlpack__"):
            return as_received(pb_utils.Tensor.from_dlpack(name, value))
        value = np.array(value, pb_utils.TRITON_STRING_TO_NUMPY.get(data_type))
    array = value.astype(object) if value.dtype.kind == "U" else value
    return as_received(pb_utils.Tensor(name, array))


def input_tensors(config: Config, inputs: Mapping[str, Any]) -> list[pb_utils.Tensor]:
    """Raises ValueError for what the server would refuse. With no inputs declared, any pass."""
    declared = {each["name"]: each for each in config["input"]}
    if not declared:
        return [to_tensor(name, value) for name, value in inputs.items()]
    required = {name for name, each in declared.items() if not each["optional"]}
    if not required <= inputs.keys() <= declared.keys():
        raise ValueError(f"the model takes the inputs {list(declared)}, not {list(inputs)}")
    return [_input(config, declared[name], value) for name, value in inputs.items()]


def _input(config: Config, declared: Config, value: Any) -> pb_utils.Tensor:
    tensor = to_tensor(declared["name"], value, declared["data_type"])
    batch = [-1] if config["max_batch_size"] else []
    dims, shape = batch + declared["dims"], tensor.shape()
    fits = len(shape) == len(dims) and all(dim in (-1, size) for dim, size in zip(dims, shape))
    if not fits or NAMES[tensor._dtype] != declared["data_type"]:
        raise ValueError(f"{tensor!r} does not match its config: {declared['data_type']} {dims}")
    if batch and not 1 <= shape[0] <= config["max_batch_size"]:
        raise ValueError(f"{tensor!r} must have from 1 to {config['max_batch_size']} rows")
    if "reshape" in declared:
        _reshape(tensor, dims, batch + declared["reshape"].get("shape", []))
    return tensor


def output_tensors(
    config: Config, tensors: list[pb_utils.Tensor], names: Collection[str]
) -> list[pb_utils.Tensor]:
    """Those that were asked for, or all if `names` is empty."""
    outputs = [as_received(tensor) for tensor in tensors if not names or tensor._name in names]
    batch = [-1] if config["max_batch_size"] else []
    for tensor in outputs:
        declared = pb_utils.get_output_config_by_name(config, tensor._name) or {}
        if "reshape" in declared:
            _reshape(tensor, batch + declared["reshape"].get("shape", []), batch + declared["dims"])
    return outputs


def _reshape(tensor: pb_utils.Tensor, old: list[int], new: list[int]) -> None:
    """Each -1 of `new` takes the size that the matching -1 of `old` has."""
    sizes = (size for dim, size in zip(old, tensor.shape()) if dim == -1)
    tensor._array = tensor._array.reshape([next(sizes, -1) if dim == -1 else dim for dim in new])
