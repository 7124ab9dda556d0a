"""Asks both servers one question, and compares the answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import Server

from .differences import Difference

Question = Callable[[Server], Any]


@dataclass(frozen=True)
class Pair:
    triton: Server
    thalassa: Server

    def agree(self, question: Question) -> Any:
        """Returns the answer, so that a test can check that it is the one it was written for."""
        theirs, ours = question(self.triton), question(self.thalassa)
        assert ours == theirs, f"\nTriton:   {theirs}\nThalassa: {ours}"
        return ours

    def differ(self, why: Difference, question: Question, *, triton: Any, thalassa: Any) -> None:
        """An allowed difference. Both answers are pinned, so it cannot outlive its reason."""
        assert triton != thalassa
        theirs, ours = question(self.triton), question(self.thalassa)
        assert (theirs, ours) == (triton, thalassa), f"{why}\nTriton:   {theirs}\nThalassa: {ours}"
