"""Runs a subcommand to its end, with its two output streams apart."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from .paths import THALASSA
from .process import assert_no_sanitizer_report, environment


def run_tool(
    *arguments: object,
    program: Path = THALASSA,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment(env),
        cwd=cwd,
        timeout=100,
        check=False,
    )
    assert_no_sanitizer_report(result.stderr)
    assert result.returncode >= 0, f"killed by signal {-result.returncode}:\n{result.stderr}"
    return result
