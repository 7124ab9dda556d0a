"""Launchers that show a command another user, or a machine without this checkout.

They use namespaces of the command's own, so nothing changes for any other process.
"""

import os
import subprocess
from functools import cache
from pathlib import Path

from .paths import BUILD, DEPS, ROOT
from .procfs import children

STRANGER = 123456  # In no /etc/passwd.
# Usage: FOLDER... -- COMMAND...
COVER = """
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; done
shift; exec "$@"
"""


@cache
def has_namespaces() -> bool:
    probe = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def as_stranger() -> list[str]:
    """Runs a command as an unprivileged user who owns our files; without namespaces, as us."""
    if has_namespaces():
        return ["unshare", f"--map-user={STRANGER}", f"--map-group={STRANGER}"]
    assert os.geteuid() != 0, "root may read anything: allow user namespaces, or be another user"
    return []


def without_checkout() -> list[str]:
    """The checkout, its build and .deps are empty. Without namespaces, nothing is hidden."""
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", COVER, "sh"]
    return [*hide, str(DEPS), str(BUILD), str(ROOT), "--"] if has_namespaces() else []


def is_ours(path: str) -> bool:
    return any(Path(path).resolve().is_relative_to(top) for top in (ROOT, DEPS, BUILD))


def mapped_files(pid: int) -> set[str]:
    """Those of the process and of its children."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    files = {"/" + line.partition(" /")[2] for line in lines if " /" in line}
    return files.union(*map(mapped_files, children(pid)))


def path_without_conda(folder: Path) -> str:
    """A PATH like a new user's: the system's commands, less every conda client."""
    folder.mkdir()
    for directory in map(Path, os.environ["PATH"].split(os.pathsep)):
        if directory.is_dir() and not directory.resolve().is_relative_to(DEPS):
            for command in directory.iterdir():
                link = folder / command.name
                if command.name not in {"micromamba", "mamba", "conda"} and not link.is_symlink():
                    link.symlink_to(command)
    return str(folder)
