"""Sends a data frame to a model in the way that its metadata asks for."""

from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from ..reply import Reply
from ..server import Server
from ..tensors import infer

MISSING = {"BYTES": b"\xff", "INT64": np.iinfo(np.int64).min, "FP64": np.nan, "FP32": np.nan}
DTYPES = {"BYTES": object, "INT64": np.int64, "FP64": np.float64, "FP32": np.float32}


def input_types(server: Server, model: str) -> dict[str, str]:
    inputs = server.get(f"/v2/models/{model}").ok()["inputs"]
    return {each["name"]: each["datatype"] for each in inputs}


def _cells(frame: Any, name: str, missing: Any) -> list[list[Any]]:
    part = frame if name == "input__0" else frame[[name]]
    rows = part.astype(object).to_numpy().tolist()
    return [[missing if pandas.isna(cell) else cell for cell in row] for row in rows]


def post_frame(server: Server, model: str, frame: Any) -> Reply:
    """As JSON, with null for each missing value."""
    inputs = []
    for name, datatype in input_types(server, model).items():
        data = _cells(frame, name, None)
        shape = [len(data), len(data[0])]
        inputs.append({"name": name, "datatype": datatype, "shape": shape, "data": data})
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs})


def outputs_of(reply: Reply) -> dict[str, NDArray[Any]]:
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply.ok()["outputs"]}


def ask_json(server: Server, model: str, frame: Any) -> dict[str, NDArray[Any]]:
    return outputs_of(post_frame(server, model, frame))


def ask_grpc(server: Server, model: str, frame: Any) -> dict[str, NDArray[Any]]:
    """Strings come back as they do from JSON."""
    arrays = {
        name: np.array(_cells(frame, name, MISSING[datatype]), DTYPES[datatype])
        for name, datatype in input_types(server, model).items()
    }
    outputs = infer(server.grpc_client(), model, arrays)
    return {
        name: np.char.decode(array.astype(bytes)) if array.dtype == object else array
        for name, array in outputs.items()
    }
