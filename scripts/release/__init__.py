"""Turns a build into what users install: a prefix, a tarball or a wheel.

This runs on the machine's own python3, also under pip: standard library only.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The oldest glibc that a release runs on: that of the sysroot in deps/conda/build.txt.
GLIBC = (2, 28)


class ReleaseError(Exception):
    """A failure whose message tells the user what to do."""


def version() -> str:
    found = re.search(r"project\(thalassa VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert found
    return found[1]
