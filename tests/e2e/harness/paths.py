"""Where things are. THALASSA_BUILD chooses the build under test.

`make test-newest` sets THALASSA_NEWEST to a folder with two venvs. `install` holds only the wheel
and its extras, and serves in place of the build. `tools` has the same, and all that makes models.
"""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DEPS = (ROOT / ".deps").resolve()
BUILD = Path(os.environ.get("THALASSA_BUILD", ROOT / "build")).resolve()
NEWEST = Path(os.environ["THALASSA_NEWEST"]) if "THALASSA_NEWEST" in os.environ else None
INSTALL = NEWEST and NEWEST / "install"
TOOLS = NEWEST and NEWEST / "tools"
THALASSA = (INSTALL or BUILD) / "bin/thalassa"
TRITONSERVER = (INSTALL or BUILD) / "bin/tritonserver"
TEST_BACKENDS = BUILD / "tests/backends"
SHARED = ROOT.parent / "shared"
SHARED_MODELS = SHARED / "models"
CACHE = DEPS / "cache"


def environment_of(group: str) -> Path:
    """The prefix of a dependency group that has an environment of its own."""
    if TOOLS and group in ("full", "tensorflow"):
        return TOOLS
    prefix = DEPS / "envs" / group
    source = "pypi" if (ROOT / f"deps/pypi/{group}.txt").exists() else "conda"
    record = prefix / f"installed-{source}.txt"
    assert record.exists(), f"{prefix} is missing; run `make deps-{group}`"
    return prefix
