"""Prepares a process that `multiprocessing` starts afresh, with `spawn` or `forkserver`.

Such a process imports the model's module again to find the function that it is to run. If that
fails, `Pool` starts another in its place, for ever.
"""

from __future__ import annotations

import json
import os

from . import loading, redirect
from .snapshot import Snapshot

VARIABLE = "THALASSA_WORKER_MODEL"


def publish(path: str, folder: str, version_directory: str, snapshot_root: str) -> None:
    """In the worker, before the model is imported."""
    os.environ[VARIABLE] = json.dumps([path, folder, version_directory, snapshot_root])


def prepare() -> None:
    if VARIABLE not in os.environ:
        return
    from triton_python_backend_utils import _runtime

    from .. import numpy_aliases

    path, folder, _runtime.spawned_for, root = json.loads(os.environ[VARIABLE])
    redirect.install_imports(folder, Snapshot(root, folder, lambda _: None) if root else None)
    numpy_aliases.install(lambda _: None)
    loading.add_package(os.path.dirname(path))
