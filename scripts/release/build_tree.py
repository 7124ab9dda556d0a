"""A finished build, and the tools that made it."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import ReleaseError


class Needs(NamedTuple):
    libraries: list[str]
    glibc: tuple[int, ...]  # The newest version of any symbol.


def run(*command: str | Path) -> str:
    environment = {**os.environ, "LC_ALL": "C", "DESTDIR": ""}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise ReleaseError(f"{Path(command[0]).name} ended with status {result.returncode}")
    return result.stdout


class BuildTree:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.deps = (self.path / "thalassa-deps").resolve()
        text = (self.path / "CMakeCache.txt").read_text()
        self._cache = dict(re.findall(r"^(\w+):\w+=(.*)$", text, re.MULTILINE))
        if self._cache.get("THALASSA_SANITIZE"):
            raise ReleaseError("a build with sanitizers cannot be shipped; leave SANITIZE out")

    def install(self, prefix: Path) -> None:
        cmake = self._cache["CMAKE_COMMAND"]
        run(cmake, "--install", self.path, "--prefix", prefix)

    def strip(self, file: Path) -> None:
        run(self._cache["CMAKE_STRIP"], "--strip-unneeded", file)

    def needs(self, file: Path) -> Needs:
        text = run(self._cache["CMAKE_READELF"], "--wide", "--dynamic", "--version-info", file)
        versions = re.findall(r"Name: GLIBC_([\d.]+)", text.partition("Version needs")[2])
        return Needs(
            re.findall(r"\(NEEDED\).*\[(.+)\]", text),
            max((tuple(map(int, it.split("."))) for it in versions), default=(0,)),
        )

    def set_run_path(self, file: Path, run_path: str) -> None:
        """CMake does it in place, so the new one must be no longer than the old."""
        with tempfile.NamedTemporaryFile("w", suffix=".cmake") as script:
            script.write(f"file(RPATH_SET FILE [==[{file}]==] NEW_RPATH [==[{run_path}]==])\n")
            script.flush()
            run(self._cache["CMAKE_COMMAND"], "-P", script.name)
