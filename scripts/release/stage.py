"""Makes a relocatable prefix from a build. docs/guides/install.md explains the libraries."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from . import GLIBC, ROOT, ReleaseError, licenses
from .build_tree import BuildTree

# On the server's run path, so these come before the system's.
OWN_FOLDER = "lib/thalassa/lib"
OWN = ["libpng16.so.16", "libturbojpeg.so.0"]
# Used only where the system lacks these libraries. src/os/installed.c looks here.
SPARE_FOLDER = "lib/thalassa/spare"
SPARE = ["libssl.so.3", "libgomp.so.1"]
ONNX_RUNTIME = "libonnxruntime.so.1"
LINKED_STATICALLY = ["libupb.a"]
LICENSES = "share/thalassa/licenses"
PART_OF_GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|util|resolv)|ld-linux.*|ld64)\.so\.\d+")


def _bundle(build: BuildTree, names: list[str], folder: Path, bundled: dict[str, Path]) -> None:
    """Copies the libraries, and all that they need, unless they are in `bundled` already."""
    for name in names:
        if name in bundled or PART_OF_GLIBC.fullmatch(name):
            continue
        source = build.deps / "lib" / name
        if not source.exists():
            raise ReleaseError(f"{source} is missing; run make, which installs it")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
        bundled[name] = folder / name
        _bundle(build, build.needs(source).libraries, folder, bundled)


def _forget_build(build: BuildTree, file: Path) -> None:
    """Overwrites the paths that assertions and OpenSSL's defaults hold, with ones as long.

    OpenSSL reads its settings and modules from its prefix. Under pip that was a temporary folder,
    which anyone could make again; only root can write to /usr.
    """
    deps, root = os.fsencode(build.deps), os.fsencode(ROOT)
    content = file.read_bytes().replace(deps, b"/usr".ljust(len(deps), b"/"))
    for folder in (b"/src/", b"/backends/", b"/include/thalassa/"):
        content = content.replace(b"\0" + root + folder, b"\0.".ljust(len(root) + 1, b"/") + folder)
    file.write_bytes(content)


def _check_glibc(build: BuildTree, file: Path) -> None:
    needed = build.needs(file).glibc
    if needed > GLIBC:
        raise ReleaseError(
            f"{file.name} needs glibc {'.'.join(map(str, needed))}, but what we ship must run on "
            f"{GLIBC[0]}.{GLIBC[1]}; build with make, and pin an older package if it is a library"
        )


def stage(build: BuildTree, prefix: Path, *, with_onnx_runtime: bool) -> None:
    build.install(prefix)
    ours = [prefix / "bin/thalassa", *sorted(prefix.glob("lib/thalassa/backends/*/*.so"))]
    bundled: dict[str, Path] = {}
    linked = [name for file in ours for name in build.needs(file).libraries]
    _bundle(build, linked + OWN, prefix / OWN_FOLDER, bundled)
    _bundle(build, SPARE + [ONNX_RUNTIME] * with_onnx_runtime, prefix / SPARE_FOLDER, bundled)

    for file in ours:  # conda-forge's libraries look beside themselves already.
        build.set_run_path(file, f"$ORIGIN/{os.path.relpath(prefix / OWN_FOLDER, file.parent)}")
    for file in [*ours, *bundled.values()]:
        file.chmod(0o755)
        build.strip(file)
        _forget_build(build, file)
        _check_glibc(build, file)
    sources = [build.deps / "lib" / name for name in [*bundled, *LINKED_STATICALLY]]
    licenses.write(build.deps, sources, prefix / LICENSES)
