"""The files in deploy/."""

from pathlib import Path
from typing import Any

import yaml

from ..paths import ROOT

DEPLOY = ROOT / "deploy"


def load_all(path: str | Path) -> list[Any]:
    return list(yaml.safe_load_all((DEPLOY / path).read_text()))


def load(path: str | Path) -> Any:
    (document,) = load_all(path)
    return document
