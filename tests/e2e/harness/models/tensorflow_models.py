"""TensorFlow's libraries, and the models that tests/tensorflow/export_models.py writes."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..paths import CACHE, ROOT, environment_of
from ..repository import Repository

Arrays = dict[str, NDArray[Any]]


def environment() -> Path:
    return environment_of("tensorflow")


def wheel() -> Path:
    (folder,) = environment().glob("lib/python3.??/site-packages/tensorflow")
    return folder


@cache
def exported(script: Path = ROOT / "tests/tensorflow/export_models.py") -> Path:
    """The folder that `script` fills, kept until the script or the packages change."""
    content = script.read_bytes() + (environment() / "installed-pypi.txt").read_bytes()
    folder = CACHE / f"tensorflow-{hashlib.sha256(content).hexdigest()[:16]}"
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch, "models")
            partial.mkdir()
            # Leaving bytecode behind saves each later import of TensorFlow several seconds.
            variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
            command = [environment() / "bin/python", script, partial]
            subprocess.run(command, env=variables, check=True)
            partial.rename(folder)
    return folder


def add(
    repository: Repository,
    name: str,
    source: str | None = None,
    config: str | None = None,
    file: str | None = None,
) -> Path:
    """Returns the copy of the exported `source`, which is `name` unless given."""
    path = exported() / (source or name)
    target = repository.add(name, config) / "1" / (file or f"model{path.suffix or '.savedmodel'}")
    if path.is_dir():
        shutil.copytree(path, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(path, target)
    return target


def example(name: str) -> tuple[Arrays, Arrays]:
    """Inputs, and the outputs that TensorFlow's Python package gave for them."""
    with np.load(exported() / f"{name}.npz", allow_pickle=True) as arrays:
        inputs = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        return inputs, {key[4:]: arrays[key] for key in arrays if key.startswith("out:")}


def assert_same(outputs: Arrays, expected: Arrays) -> None:
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], array, rtol=1e-5, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(outputs[name], array, strict=True)
