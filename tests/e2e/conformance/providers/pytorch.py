"""TorchScript on libtorch and in the worker, and exported programs; also on PyPI's torch wheel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..contract import EVERY_DATATYPE, Arrays, Model, Provider, Tensor

# Each is one method of a module. TorchScript needs source text, and Python can run the same.
FORWARDS = {
    "strings": "def forward(self, x: List[str]):\n  return [word + '!' for word in x]",
    "typed": "def forward(self, x):\n  return torch.cat([x[:, 1:], x[:, :1]], 1)",
    "rows": "def forward(self, x, y):\n  return x + y, y.flip(1)",
    "variable": "def forward(self, x):\n  return torch.cat([x, x], 1)",
    "picky": "def forward(self, x):\n  return torch.tensor([5.0, 6.0])[x]",
}


def tensors_of(role: str, datatype: str) -> tuple[list[Tensor], list[Tensor]]:
    shape = {"strings": [-1], "variable": [-1, -1, -1]}.get(role, [-1, 4])
    count = 2 if role == "rows" else 1
    given = "INT64" if role == "picky" else datatype
    return (
        [Tensor(f"INPUT__{n}", given, shape) for n in range(count)],
        [Tensor(f"OUTPUT__{n}", datatype, shape) for n in range(count)],
    )


def to_torch(array: NDArray[Any], datatype: str) -> Any:
    import torch

    if datatype == "BYTES":
        return [word.decode() for word in array]
    return torch.tensor(array, dtype=torch.bfloat16 if datatype == "BF16" else None)


def from_torch(value: Any, datatype: str) -> Any:
    if datatype == "BYTES":
        return np.array([word.encode() for word in value], object)
    return (value.float() if datatype == "BF16" else value).numpy()


def save_and_load(role: str, inputs: list[Tensor], path: Path) -> Any:
    import torch

    if path.suffix == ".pt":
        script = torch.jit.script(type("Network", (torch.nn.Module,), {})())
        script.define(FORWARDS[role] + "\n")
        script.save(path)
        return torch.jit.load(path)
    from ..build import make_inputs

    scope = {"torch": torch}
    exec(FORWARDS[role], scope)
    module = type("Network", (torch.nn.Module,), {"forward": scope["forward"]})()
    arrays = make_inputs(inputs, (3, 5, 6))
    examples = tuple(to_torch(arrays[name], datatype) for name, datatype, _ in inputs)
    shapes = [
        {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(shape) if size < 0}
        for *_, shape in inputs
    ]
    torch.export.save(torch.export.export(module, examples, dynamic_shapes=shapes), path)
    return torch.export.load(path).module()


def build(role: str, datatype: str, path: Path) -> Model:
    role = "strings" if datatype == "BYTES" else role
    inputs, outputs = tensors_of(role, datatype)
    module = save_and_load(role, inputs, path)

    def reference(arrays: Arrays) -> Arrays:
        result = module(*(to_torch(arrays[name], kind) for name, kind, _ in inputs))
        values = zip(outputs, result if len(outputs) > 1 else [result], strict=True)
        return {name: from_torch(value, kind) for (name, kind, _), value in values}

    model = Model(inputs, outputs, reference)
    if role != "picky":
        return model
    good, bad = np.array([[0, 1, 1, 0]]), np.array([[0, 1, 7, 0]])
    return replace(model, good={"INPUT__0": good}, bad={"INPUT__0": bad}, error="out of bounds")


NATIVE = Provider(
    name="torchscript_native",
    backend="pytorch",
    file_name="model.pt",
    build=build,
    datatypes=EVERY_DATATYPE,
    environment="full",
    full=True,
    log="runs on libtorch",
    lacks={"no_config": "TorchScript records neither data types nor shapes"},
)
# Every hosted model imports torch anew, so these take one datatype of each kind.
HOSTED = replace(
    NATIVE,
    name="torchscript_hosted",
    datatypes=("FP32", "BF16", "UINT16", "BOOL", "BYTES"),
    flags=["--backend-config=pytorch,native=false"],
    log=r"runs on Python \S+ at \S+/envs/full/",
)
EXPORTED = replace(
    HOSTED, name="torch_export", file_name="model.pt2", datatypes=("FP32",), flags=[], lacks={}
)
WHEEL = replace(
    HOSTED,
    name="torchscript_wheel",
    datatypes=("FP32", "BYTES"),
    environment="torch-wheel",
    log=r"runs on Python \S+ at \S+/envs/torch-wheel/",
)
PROVIDERS = [NATIVE, HOSTED, EXPORTED, WHEEL]
