"""Installs groups of dependencies into .deps, without root.

A group is deps/conda/NAME.txt, deps/pypi/NAME.txt or both. Each environment keeps a record of the
lines it has installed, so a run with nothing new to install returns at once.

This runs on the machine's own python3 before anything is installed: standard library only.
"""

from __future__ import annotations

import argparse
import fcntl
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEPS = (ROOT / ".deps").resolve()
CHANNEL = os.environ.get("CONDA_FORGE_MIRROR") or "conda-forge"
# This machine as conda names it. It stands for {platform} in the lists.
PLATFORM = "linux-" + os.uname().machine.replace("x86_64", "64")
RATTLER = "py-rattler==0.30.0"
# Groups whose packages would clash with ours. Each gets .deps/envs/NAME.
ISOLATED_GROUPS = set(
    "clients full fuzz mlserver nvidia-tools openvino prometheus python-newest python-oldest s3 "
    "tensorflow torch-wheel trees triton".split()
)
# Environments that bring a newer glibc of their own, and so take wheels that the system cannot run.
WHEEL_PLATFORMS = {"nvidia-tools": f"{os.uname().machine}-manylinux_2_39"}
# Environments of a cross build, each with the conda platform of its packages, or None for ours.
CROSS_GROUPS = {"aarch64": "linux-aarch64", "aarch64-compiler": None}


class SetupError(Exception):
    """A failure whose message tells the user what to do."""


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    status = subprocess.call(command, env={**os.environ, **(env or {})}, stdout=sys.stderr)
    if status != 0:
        raise SetupError(
            f"{Path(command[0]).name} ended with status {status}. Fix the cause shown above and "
            "run make again; finished downloads are kept."
        )


def read_list(path: Path) -> dict[str, str]:
    """Maps each package name to its line. A missing file is an empty list."""
    lines = path.read_text().replace("{platform}", PLATFORM).splitlines() if path.exists() else []
    specs = (line.partition("#")[0].strip() for line in lines)
    return {re.split(r"[^\w.-]", spec)[0].lower(): spec for spec in specs if spec}


def pip_command(scratch: Path) -> list[str]:
    """Finds some way to install a wheel. Distributions leave out pip, ensurepip or both."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable]
    if importlib.util.find_spec("ensurepip"):
        run(sys.executable, "-m", "venv", "--clear", scratch)
        return [str(scratch / "bin/python"), "-m", "pip", "install"]
    raise SetupError(
        f"{sys.executable} has neither pip nor ensurepip, so nothing here can fetch packages. "
        "Put any one of micromamba, mamba, conda or uv on PATH (none needs root), or install "
        "your distribution's python3-pip."
    )


def install_with_rattler(prefix: Path, specs: list[str], env: dict[str, str]) -> None:
    bootstrap = DEPS / "bootstrap"
    library = bootstrap / f"{RATTLER.replace('==', '-')}-{sys.implementation.cache_tag}"
    if not library.exists():
        say(f"no micromamba, mamba or conda on PATH: fetching {RATTLER} instead")
        partial = bootstrap / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        run(*pip_command(bootstrap / "venv"), "--only-binary=:all:", "--target", partial, RATTLER)
        partial.rename(library)
    script = ROOT / "scripts/rattler_install.py"
    run(sys.executable, script, prefix, CHANNEL, *specs, env={**env, "PYTHONPATH": str(library)})


def keep_licenses(prefix: Path) -> None:
    """`make dist` needs them, and conda keeps them only in its cache, which may be cleared."""
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        source = Path(package.get("extracted_package_dir") or record, "info/licenses")
        if source.is_dir():
            shutil.copytree(source, prefix / "conda-licenses" / package["name"], dirs_exist_ok=True)


def install_conda(prefix: Path, specs: list[str]) -> None:
    # This file is what makes a folder an environment, so `install` serves the first time too.
    (prefix / "conda-meta").mkdir(exist_ok=True)
    (prefix / "conda-meta/history").touch()
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    foreign = CROSS_GROUPS.get(prefix.name)
    env = {"CONDA_SUBDIR": foreign, "CONDA_OVERRIDE_GLIBC": "2.28"} if foreign else {}
    if tool is None:
        install_with_rattler(prefix, specs, env)
    else:
        channel = ("--override-channels", "--channel", CHANNEL)
        run(tool, "install", "--yes", "--prefix", prefix, *channel, *specs, env=env)
    if prefix == DEPS:
        keep_licenses(prefix)


def install_pypi(prefix: Path, specs: list[str]) -> None:
    # Where PYTHONDONTWRITEBYTECODE is set, every import would otherwise compile its package anew.
    install = ("pip", "install", "--compile-bytecode")
    platform = WHEEL_PLATFORMS.get(prefix.name)
    if platform:
        specs = ["--python-platform", platform, *specs]
    run(prefix / "bin/uv", *install, "--python", prefix / "bin/python", *specs)


INSTALLERS = {"conda": install_conda, "pypi": install_pypi}


def ensure(prefix: Path, source: str, groups: list[str]) -> None:
    """Installs the lines of the groups' lists that the environment's record lacks."""
    wanted: dict[str, str] = {}
    for group in groups:
        wanted.update(read_list(ROOT / "deps" / source / f"{group}.txt"))
    record = prefix / f"installed-{source}.txt"
    if wanted.items() <= read_list(record).items():
        return
    prefix.mkdir(parents=True, exist_ok=True)
    with open(prefix / "setup.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another make that is installing into {prefix}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        installed = read_list(record)
        missing = [spec for name, spec in wanted.items() if installed.get(name) != spec]
        if not missing:
            return
        say(f"installing from {source} into {prefix}: {' '.join(missing)}")
        # Earlier lines go along, so that a new package cannot move another group's pins.
        specs = sorted({**installed, **wanted}.values())
        INSTALLERS[source](prefix, specs)
        partial = record.with_suffix(".partial")
        partial.write_text("".join(f"{spec}\n" for spec in specs))
        partial.replace(record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = sorted({path.stem for path in ROOT.glob("deps/*/*.txt")})
    parser.add_argument("groups", nargs="+", choices=known)
    environments: dict[Path, list[str]] = {}
    for group in parser.parse_args().groups:
        prefix = DEPS / "envs" / group if group in {*ISOLATED_GROUPS, *CROSS_GROUPS} else DEPS
        environments.setdefault(prefix, []).append(group)
    try:
        for prefix, groups in environments.items():
            for source in INSTALLERS:
                ensure(prefix, source, groups)
    except SetupError as error:
        sys.exit(f"setup: {error}")
    except KeyboardInterrupt:
        sys.exit("setup: interrupted; run make again to continue")


if __name__ == "__main__":
    main()
