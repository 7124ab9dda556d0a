"""The list of allowed differences is itself checked."""

from pathlib import Path

import pytest

from harness import ROOT

from . import differences
from .differences import Difference, OnPurpose

ALL = {name: each for name, each in vars(differences).items() if isinstance(each, Difference)}


@pytest.mark.parametrize("name", ALL)
def test_a_difference_is_documented_and_asserted(name):
    if isinstance(ALL[name], OnPurpose):
        assert f"\n| {ALL[name].row}" in (ROOT / "docs/reference/compatibility.md").read_text()
    tests = Path(__file__).parent.glob("test_*.py")
    assert any(f"differences.{name}" in path.read_text() for path in tests)
