"""Packs a staged prefix as a wheel.

pip unpacks its `scripts` and `data` into the environment's own prefix. So the command on PATH is
the native binary, and it finds its plug-ins and the environment's Python as any install does.
"""

from __future__ import annotations

import base64
import hashlib
import platform
import stat
import zipfile
from pathlib import Path

from . import GLIBC, ROOT, ReleaseError, version

LIMIT_BYTES = 20_000_000
# site-packages gets a second copy of these. A worker has the folder of the first on its path, and
# may run in another environment, which must see nothing else of this one.
WORKER = "lib/thalassa/backends/python"
PACKAGES = ["thalassa", "triton_python_backend_utils"]


def stem() -> str:
    return f"thalassa_server-{version()}"


def tag() -> str:
    return f"py3-none-manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}"


def dist_info() -> dict[str, bytes]:
    """The files of .dist-info that need no build."""
    fields = Path(__file__).with_name("METADATA").read_text().format(version=version())
    wheel = f"Wheel-Version: 1.0\nGenerator: thalassa\nRoot-Is-Purelib: false\nTag: {tag()}\n"
    return {
        "METADATA": fields.encode() + (ROOT / "README.md").read_bytes(),
        "WHEEL": wheel.encode(),
        "licenses/LICENSE": (ROOT / "LICENSE").read_bytes(),
    }


def _files(folder: Path, place: str) -> dict[str, Path]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {f"{place}/{path.relative_to(folder)}": path for path in paths}


def _layout(prefix: Path) -> dict[str, Path]:
    """A wheel has no links, so `tritonserver` becomes a copy."""
    files = _files(prefix / "bin", f"{stem()}.data/scripts")
    for name in ("include", "lib", "share"):
        files.update(_files(prefix / name, f"{stem()}.data/data/{name}"))
    for name in PACKAGES:
        files.update(_files(prefix / WORKER / name, name))
    return files


def _add(archive: zipfile.ZipFile, name: str, content: bytes, executable: bool = False) -> str:
    """Returns the file's line of RECORD."""
    entry = zipfile.ZipInfo(name, date_time=(2020, 1, 1, 0, 0, 0))
    entry.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write(prefix: Path, folder: Path) -> Path:
    wheel = folder / f"{stem()}-{tag()}.whl"
    record = ""
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, path in _layout(prefix).items():
            record += _add(archive, name, path.read_bytes(), bool(path.stat().st_mode & 0o100))
        for name, content in dist_info().items():
            record += _add(archive, f"{stem()}.dist-info/{name}", content)
        name = f"{stem()}.dist-info/RECORD"
        _add(archive, name, f"{record}{name},,\n".encode())
    if wheel.stat().st_size > LIMIT_BYTES:
        raise ReleaseError(f"{wheel} is over {LIMIT_BYTES} bytes; see what has grown: unzip -lv")
    return wheel
