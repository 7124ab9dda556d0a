"""Where things are. THALASSA_BUILD chooses the build under test."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DEPS = (ROOT / ".deps").resolve()
BUILD = Path(os.environ.get("THALASSA_BUILD", ROOT / "build")).resolve()
THALASSA = BUILD / "bin/thalassa"
TEST_BACKENDS = BUILD / "tests/backends"
SHARED_MODELS = ROOT.parent / "shared/models"
