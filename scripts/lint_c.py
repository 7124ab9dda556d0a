"""Usage: lint_c.py BUILD [FILE...]

Runs clang-tidy, one process a core, on the given files or on all of ours that BUILD compiles.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEPS = (ROOT / ".deps").resolve()
CHECKED_FOLDERS = ("src", "backends", "bench")


def compiled_sources(build: Path) -> list[str]:
    commands = json.loads((build / "compile_commands.json").read_text())
    paths = {Path(command["file"]).resolve() for command in commands}
    ours = (p for p in paths if any(p.is_relative_to(ROOT / f) for f in CHECKED_FOLDERS))
    # Slowest first, so that no core idles at the end: C++, then the larger C files.
    return [str(p) for p in sorted(ours, key=lambda p: (p.suffix == ".c", -p.stat().st_size))]


def tidy(build: Path, source: str) -> bool:
    # conda's gcc knows these paths by itself, so the compile commands leave them out.
    flags = (
        f"--sysroot={next(DEPS.glob('*-conda-linux-gnu/sysroot'))}",
        f"--gcc-install-dir={next(DEPS.glob('lib/gcc/*-conda-linux-gnu/*/crtbegin.o')).parent}",
        f"-isystem{DEPS}/include",
    )
    command = [f"{DEPS}/bin/clang-tidy", "--quiet", f"-p={build}", source]
    command += [f"--extra-arg={flag}" for flag in flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> None:
    build = Path(sys.argv[1])
    sources = sys.argv[2:] or compiled_sources(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda source: tidy(build, source), sources)).count(False)
    print(f"clang-tidy: findings in {failures} of {len(sources)} files")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
