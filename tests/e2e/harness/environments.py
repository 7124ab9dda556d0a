"""Python environments for models to run in, and a model that tells which one it got."""

import json
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .paths import DEPS
from .repository import Content, Repository, tensor_config
from .server import Server

REPORTER = """
import json, os, sys
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        report = {
            "prefix": sys.prefix,
            "python": "%d.%d" % sys.version_info[:2],
            "numpy": np.__version__,
            "variables": dict(os.environ),
        }
        tensor = pb_utils.Tensor("OUT", np.array([json.dumps(report)], dtype=object))
        return [pb_utils.InferenceResponse([tensor]) for _ in requests]
"""


def make_venv(path: Path, base: Path = DEPS, *, numpy: bool = True, copies: bool = False) -> Path:
    """A venv of the environment `base`, which lends it NumPy."""
    flags = ["--without-pip", *(["--copies"] if copies else [])]
    subprocess.run([base / "bin/python3", "-m", "venv", *flags, path], check=True)
    (site,) = path.glob("lib/python*/site-packages")
    for package in (base / site.relative_to(path)).glob("numpy*") if numpy else ():
        (site / package.name).symlink_to(package)
    return path


def add_model(
    repository: Repository,
    name: str = "reporter",
    environment: str | Path | None = None,
    *,
    source: str = REPORTER,
    extra: str = "",
    versions: Iterable[int] = (1,),
    files: Mapping[str, Content] | None = None,
) -> Path:
    """A Python model from the strings IN to the strings OUT."""
    config = f'backend: "python"\n{extra}\n'
    config += tensor_config("input", "IN", "BYTES", [-1])
    config += tensor_config("output", "OUT", "BYTES", [-1])
    if environment is not None:
        value = f'value {{ string_value: "{environment}" }}'
        config += f'parameters {{ key: "EXECUTION_ENV_PATH" {value} }}\n'
    model = {"model.py": source}
    return repository.add(name, config, versions=versions, version_files=model, files=files)


def report(server: Server, model: str = "reporter") -> Any:
    """What REPORTER says: `prefix`, `python`, `numpy` and `variables`."""
    request = {"inputs": [{"name": "IN", "datatype": "BYTES", "shape": [1], "data": [""]}]}
    (output,) = server.post(f"/v2/models/{model}/infer", request).ok()["outputs"]
    return json.loads(output["data"][0])
