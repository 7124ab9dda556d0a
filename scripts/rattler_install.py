"""Usage: rattler_install.py PREFIX SPEC...

Does what `micromamba install` does, through py-rattler, for machines that have no conda client.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    print("Solving the environment...", flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        # rattler removes whatever the solution lacks, so ask for what is there as well.
        specs + [record.name.normalized for record in installed],
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Fetching and linking {len(records)} packages...", flush=True)
    await rattler.install(records, prefix, installed_packages=installed, show_progress=True)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can still call into Python while it shuts down, which aborts the process.
    os._exit(0)
