"""Keeps apart the modules of models that one process loads: many are `1.model` or `utils`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_latest = ExitStack()


@contextmanager
def own_imports(folder: Path, version: Path) -> Iterator[None]:
    """What a model imports from its folders is forgotten on leaving, or when the next one loads."""
    _latest.close()
    known_modules = set(sys.modules)
    own_paths = {str(folder), str(version)} - set(sys.path)

    def forget() -> None:
        added = sys.modules.keys() - known_modules
        own = {name for name in added if _comes_from(own_paths, name)}
        for name in added:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in own_paths]

    with ExitStack() as stack:
        stack.callback(forget)
        _latest.callback(stack.close)
        yield


def _comes_from(folders: set[str], name: str) -> bool:
    """Whether `name` is a top-level module in one of the folders, or is one of them."""
    if "." in name:
        return False
    attributes = getattr(sys.modules[name], "__dict__", {})
    origins = [attributes.get("__file__") or "", *attributes.get("__path__", ())]
    return any(origin in folders or os.path.dirname(origin) in folders for origin in origins)
