"""ONNX Runtime, as conda-forge builds it and as PyPI's wheel has it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..contract import EVERY_DATATYPE, Arrays, Model, Provider, Tensor


def run_package(path: Path, inputs: Arrays, outputs: list[Tensor]) -> Arrays:
    import onnxruntime

    # The package takes and gives strings as `str`.
    decode, encode = np.frompyfunc(bytes.decode, 1, 1), np.frompyfunc(str.encode, 1, 1)
    feed = {name: decode(a) if a.dtype == object else a for name, a in inputs.items()}
    names = [tensor.name for tensor in outputs]
    results = onnxruntime.InferenceSession(path).run(names, feed)
    return {n: encode(a) if a.dtype == object else a for n, a in zip(names, results, strict=True)}


def build(role: str, datatype: str, path: Path) -> Model:
    from harness.models.onnx_models import graph, node, tensor

    x, y = Tensor("x", datatype, [-1, 4]), Tensor("y", datatype, [-1, 4])
    constants: Arrays = {"order": np.array([2, 0, 3, 1])}
    if role == "typed":
        nodes, inputs, outputs = [node("Gather", ["x", "order"], ["y"], axis=1)], [x], [y]
    elif role == "rows":
        nodes = [node("Add", ["x", "y"], ["sum"]), node("Gather", ["y", "order"], ["z"], axis=1)]
        inputs, outputs = [x, y], [x._replace(name="sum"), x._replace(name="z")]
    elif role == "variable":
        nodes, constants = [node("Concat", ["x", "x"], ["y"], axis=1)], {}
        inputs, outputs = [x._replace(shape=[-1, -1, -1])], [y._replace(shape=[-1, -1, -1])]
    else:
        nodes, constants = [node("Gather", ["table", "x"], ["y"])], {"table": np.float32([5, 6])}
        inputs, outputs = [x._replace(datatype="INT64")], [y]

    def save(file: Path, datatype_of: dict[str, str]) -> None:
        sides = [
            [tensor(name, datatype_of.get(kind, kind), shape) for name, kind, shape in side]
            for side in (inputs, outputs)
        ]
        file.write_bytes(graph(nodes, sides[0], sides[1], constants).SerializeToString())

    save(path, {})
    # The package has no BF16 arrays. The graph only moves values, so FP32 gives the same ones.
    reference = path.parent.parent / "reference.onnx" if datatype == "BF16" else path
    save(reference, {"BF16": "FP32"})
    model = Model(inputs, outputs, lambda arrays: run_package(reference, arrays, outputs))
    if role != "picky":
        return model
    good, bad = np.array([[0, 1, 1, 0]]), np.array([[0, 1, 7, 0]])
    return replace(model, good={"x": good}, bad={"x": bad}, error="out of data bounds")


CONDA = Provider(
    name="onnx_conda",
    backend="onnxruntime",
    file_name="model.onnx",
    build=build,
    datatypes=EVERY_DATATYPE,
    log=r"Opened ONNX Runtime \S+/lib/libonnxruntime\.so",
)
WHEEL = replace(
    CONDA,
    name="onnx_wheel",
    flags=["--backend-config=onnxruntime,library="],
    log=r"Opened ONNX Runtime \S+/site-packages/onnxruntime/",
)
PROVIDERS = [CONDA, WHEEL]
