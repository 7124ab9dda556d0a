"""Programs that conda-forge lacks: from PATH, or else unpacked from Debian's packages."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..paths import CACHE


def _unpack(package: str, folder: Path) -> None:
    """The package and whatever it needs that is not installed. This takes no root."""
    command = ["apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends"]
    plan = subprocess.run([*command, package], capture_output=True, text=True, check=False)
    packages = re.findall(r"^Inst (\S+)", plan.stdout, re.MULTILINE)
    if packages:
        with tempfile.TemporaryDirectory() as scratch:
            command = ["apt-get", "download", *packages]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            folder.mkdir(parents=True, exist_ok=True)
            for archive in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", archive, folder], check=True)


def program(name: str, *packages: str) -> list[str]:
    """The command that runs `name`, which is in the first of the packages that has it."""
    if path := shutil.which(name):
        return [path]
    folder = CACHE / name
    search = os.pathsep.join(str(folder / "usr" / each) for each in ("bin", "sbin"))
    for package in packages:
        if not shutil.which(name, path=search) and shutil.which("apt-get"):
            _unpack(package, folder)
    path = shutil.which(name, path=search)
    assert path, f"{name} is missing; put it on PATH, or run `apt-get update`"
    libraries = os.pathsep.join(map(str, folder.glob("**/lib/*-linux-gnu*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", path]
