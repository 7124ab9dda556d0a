"""The licences of bundled libraries, as their conda packages state them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import ReleaseError

# GCC's packages carry only their exception to the GPL. This package has the GPL itself.
GPL_SOURCE = ("ld_impl_", "COPYING3")
INTRODUCTION = """\
Thalassa comes with the libraries below, as conda-forge builds them. Each folder here has one
package's licence. The source of each is named by its recipe, conda-forge's NAME-feedstock; that of
libgcc, libgomp and libstdcxx is the GCC release of the same version.

This software is based in part on the work of the Independent JPEG Group.

"""


def _texts(deps: Path, package: dict[str, Any]) -> dict[Path, Path]:
    """Maps a relative name to each file. scripts/setup.py copies them out of conda's cache."""
    texts = {
        Path(Path(name).name): deps / name
        for name in package["files"]
        if name.startswith("share/licenses/")
    }
    folder = deps / "conda-licenses" / package["name"]
    if not folder.is_dir():
        folder = Path(package.get("extracted_package_dir") or folder, "info/licenses")
    texts.update({it.relative_to(folder): it for it in folder.rglob("*") if it.is_file()})
    if not texts:
        raise ReleaseError(
            f"the licence of {package['name']} is neither in {deps} nor in conda's cache; "
            f"delete {deps} and run make again"
        )
    return texts


def write(deps: Path, files: Iterable[Path], destination: Path) -> None:
    """Writes a folder for each package that one of `files` belongs to, and an index."""
    packages = [json.loads(path.read_text()) for path in sorted(deps.glob("conda-meta/*.json"))]
    unclaimed = {str(file.resolve().relative_to(deps)): file.name for file in files}
    index = INTRODUCTION
    for package in packages:
        own = sorted(unclaimed.pop(name) for name in package["files"] if name in unclaimed)
        if not own:
            continue
        texts = _texts(deps, package)
        if "GCC-exception" in package["license"]:
            holder = next(it for it in packages if it["name"].startswith(GPL_SOURCE[0]))
            texts[Path(GPL_SOURCE[1])] = _texts(deps, holder)[Path(GPL_SOURCE[1])]
        for name, source in texts.items():
            target = destination / package["name"] / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        index += f"{package['name']} {package['version']} ({package['license']}): {' '.join(own)}\n"
    if unclaimed:
        raise ReleaseError(f"no conda package owns {', '.join(unclaimed)}, so it has no licence")
    (destination / "README.txt").write_text(index)
