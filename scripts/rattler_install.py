"""Usage: rattler_install.py PREFIX CHANNEL SPEC...

Does what `micromamba install` does, through py-rattler, for machines that have no conda client.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, channel: str, specs: list[str]) -> None:
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    print("Solving the environment...", flush=True)
    # rattler removes whatever the solution lacks, so ask for what is there as well.
    wanted = specs + [record.name.normalized for record in installed]
    foreign = os.environ.get("CONDA_SUBDIR")
    records = await rattler.solve(
        [channel],
        [rattler.MatchSpec(spec, strict=False) for spec in wanted],  # As conda reads them.
        platforms=[foreign, "noarch"] if foreign else None,
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Fetching and linking {len(records)} packages...", flush=True)
    await rattler.install(records, prefix, installed_packages=installed, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
    except Exception as error:  # rattler's errors have no base class of their own.
        sys.exit(f"{type(error).__name__}: {error}")
    # rattler's threads can still call into Python while it shuts down, which aborts the process.
    os._exit(0)
