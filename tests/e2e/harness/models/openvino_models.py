"""Small OpenVINO models. Tests get the `openvino` package from here, and from nowhere else."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# Importing openvino reports to its maker over the network, unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

__all__ = ["openvino", "ops", "parameter", "run", "save"]


def parameter(name: str, shape: Sequence[int], element: Any = openvino.Type.f32) -> Any:
    return ops.parameter(list(shape), element, name=name)


def save(path: Path, inputs: Sequence[Any], outputs: Mapping[str, Any]) -> Path:
    """Writes the .xml at `path`, and the .bin beside it."""
    for name, node in outputs.items():
        node.output(0).get_tensor().set_names(set(name.split()))
    path.parent.mkdir(parents=True, exist_ok=True)
    model = openvino.Model(list(outputs.values()), list(inputs))
    openvino.save_model(model, path, compress_to_fp16=False)
    return path


def run(path: Path, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """What OpenVINO's Python package answers."""
    results = openvino.Core().compile_model(path, "CPU")(dict(inputs))
    return {port.any_name: array for port, array in results.items()}
