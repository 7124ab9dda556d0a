"""OpenVINO, from PyPI's wheel."""

from pathlib import Path

import numpy as np

from ..contract import FLOATS, INTEGERS, Model, Provider, Tensor

TYPE_NAMES = {"FP": "f", "UINT": "u", "INT": "i", "BOOL": "boolean"}


def build(role: str, datatype: str, path: Path) -> Model:
    from harness.models.openvino_models import openvino, ops, parameter, run, save

    family = datatype.rstrip("0123456789")
    element = getattr(openvino.Type, TYPE_NAMES[family] + datatype.removeprefix(family))
    shape = [-1, -1, -1] if role == "variable" else [-1, 4]
    x, y = parameter("x", shape, element), parameter("y", shape, element)
    order = (np.int64([2, 0, 3, 1]), np.int64(1))
    if role == "typed":
        inputs, outputs = [x], {"z": ops.gather(x, *order)}
    elif role == "rows":
        inputs, outputs = [x, y], {"sum": ops.add(x, y), "z": ops.gather(y, *order)}
    else:
        inputs, outputs = [x], {"z": ops.concat([x, x], 1)}
    save(path, inputs, outputs)
    return Model(
        [Tensor(node.friendly_name, datatype, shape) for node in inputs],
        [Tensor(name, datatype, shape) for name in outputs],
        lambda arrays: run(path, arrays),
    )


PROVIDERS = [
    Provider(
        name="openvino",
        backend="openvino",
        file_name="model.xml",
        build=build,
        datatypes=(*FLOATS, *INTEGERS, "BOOL"),
        narrowed=("INT64", "UINT32", "UINT64"),
        lacks={"picky": "its operators answer an index that is out of range with zeros"},
    )
]
