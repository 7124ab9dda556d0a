"""What `make wheel`, `make dist` and `make install` run once the build is done."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from . import ReleaseError, version, wheel
from .build_tree import BuildTree
from .stage import stage


def _owned_by_nobody(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def write_tarball(prefix: Path, folder: Path) -> Path:
    name = f"thalassa-{version()}-linux-{platform.machine()}"
    path = folder / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(prefix, name, filter=_owned_by_nobody)
    return path


def install(prefix: Path, destination: Path) -> Path:
    """Each file is renamed into place, since a running server may have the old one mapped."""
    for source in sorted(prefix.rglob("*")):
        target = destination / source.relative_to(prefix)
        if source.is_dir():
            target.mkdir(exist_ok=True)
            continue
        partial = target.with_name(f".{target.name}.partial")
        partial.unlink(missing_ok=True)
        shutil.copy(source, partial, follow_symlinks=False)
        partial.replace(target)
    # Files left by an older version would otherwise still be loaded.
    for old in sorted((destination / "lib/thalassa").glob("*/lib*.so*")):
        if not (prefix / old.relative_to(destination)).exists():
            old.unlink()
    return destination / "bin/thalassa"


WRITERS = {"wheel": wheel.write, "tarball": write_tarball, "install": install}


def main() -> None:
    parser = argparse.ArgumentParser(prog="release", description=__doc__)
    parser.add_argument("what", choices=WRITERS)
    parser.add_argument("build", type=Path)
    parser.add_argument("destination", type=Path)
    arguments = parser.parse_args()
    os.umask(0o022)
    try:
        destination = arguments.destination.expanduser()
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            prefix = Path(scratch, "prefix")
            stage(BuildTree(arguments.build), prefix, with_onnx_runtime=arguments.what != "wheel")
            print(f"Wrote {WRITERS[arguments.what](prefix, destination)}")
    except PermissionError as error:
        hint = ", as in: make install PREFIX=~/.local" * (arguments.what == "install")
        sys.exit(f"release: cannot write {error.filename}; name a folder of your own{hint}")
    except (ReleaseError, OSError) as error:
        sys.exit(f"release: {error}")


if __name__ == "__main__":
    main()
