"""Finds the `thalassa` executable."""

from __future__ import annotations

import shutil
from importlib import metadata
from pathlib import Path

MISSING = "found no `thalassa` program; install the wheel, run `make`, or put one on PATH"


def find() -> str | None:
    """The one that pip installed with this package, or one on PATH, or this checkout's build."""
    try:
        files = metadata.files("thalassa-server") or []
    except metadata.PackageNotFoundError:
        files = []
    installed = [str(it.locate()) for it in files if it.parts[-2:] == ("bin", "thalassa")]
    built = Path(__file__).resolve().parent.parent.parent / "build/bin/thalassa"
    return next(filter(None, map(shutil.which, [*installed, "thalassa", str(built)])), None)
