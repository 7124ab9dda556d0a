"""TorchScript and exported programs on conda-forge's torch; TorchScript also on PyPI's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..contract import Arrays, Model, Provider, Tensor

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

    from thalassa import torchscript

    if path.suffix == ".pt":
        script = torchscript.script(type("Network", (torch.nn.Module,), {})())
        script.define(FORWARDS[role] + "\n")
        script.save(path)
        return torchscript.load(path)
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


# Every model's worker imports torch anew, so these take one datatype of each kind.
SCRIPT = Provider(
    name="torchscript",
    backend="pytorch",
    file_name="model.pt",
    build=build,
    datatypes=("FP32", "FP16", "BF16", "INT64", "UINT16", "BOOL", "BYTES"),
    environment="full",
    full=True,
    log=r"runs on Python \S+ at \S+/(envs/full|install)/",
    lacks={"no_config": "TorchScript records neither data types nor shapes"},
)
EXPORTED = replace(
    SCRIPT, name="torch_export", file_name="model.pt2", datatypes=("FP32",), lacks={}
)
WHEEL = replace(
    SCRIPT,
    name="torchscript_pinned_wheel",
    datatypes=("FP32", "BYTES"),
    environment="torch-wheel",
    log=r"runs on Python \S+ at \S+/envs/torch-wheel/",
)
PROVIDERS = [SCRIPT, EXPORTED, WHEEL]
