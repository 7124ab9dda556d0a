"""Where things are. THALASSA_BUILD chooses the build under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DEPS = (ROOT / ".deps").resolve()
BUILD = Path(os.environ.get("THALASSA_BUILD", ROOT / "build")).resolve()
THALASSA = BUILD / "bin/thalassa"
TRITONSERVER = BUILD / "bin/tritonserver"
TEST_BACKENDS = BUILD / "tests/backends"
SHARED = ROOT.parent / "shared"
SHARED_MODELS = SHARED / "models"
CACHE = DEPS / "cache"


def environment_of(group: str) -> Path:
    """The prefix of a dependency group that has an environment of its own."""
    prefix = DEPS / "envs" / group
    source = "pypi" if (ROOT / f"deps/pypi/{group}.txt").exists() else "conda"
    record = prefix / f"installed-{source}.txt"
    assert record.exists(), f"{prefix} is missing; run `make deps-{group}`"
    return prefix
