"""Turns a provider's models into a repository, and gives the flags that serve it."""

import os
import pickle
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import DEPS, ROOT, Repository, tensor_config
from harness.loading import EXPLICIT
from harness.paths import INSTALL, TOOLS, environment_of

from .build import BATCH_ROWS
from .contract import Provider

Built = dict[str, dict[str, Any]]

# A batch runs as soon as it is full, and in a test that passes never before.
FULL_BATCHES = "dynamic_batching { max_queue_delay_microseconds: 30000000 }\n"

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 4096\n" % (
    b"0" * 64
)
# What is done to the model's file, and what the server must then say.
DAMAGES: dict[str, tuple[Callable[[bytes], bytes], str]] = {
    "truncated": (lambda content: content[: len(content) // 2], "is truncated"),
    "emptied": (lambda _: b"", "is empty"),
    "pointer": (lambda _: LFS_POINTER, "is a Git LFS pointer"),
    "other_format": (lambda _: b"GGUF" + bytes(100), "seems to be a GGUF model"),
    "no_format": (lambda _: bytes(range(255, 0, -1)), "may not be .* at all"),
}

_builds: dict[object, Path] = {}


def prefix_of(provider: Provider) -> Path:
    return TOOLS or (environment_of(provider.environment) if provider.environment else DEPS)


def flags_of(provider: Provider) -> list[str]:
    prefix = prefix_of(provider)
    own = [flag.format(environment=prefix, deps=DEPS) for flag in provider.flags]
    python = [] if INSTALL else [f"--python={prefix}"]  # An install finds its own.
    return [*python, EXPLICIT, *own]


def build_once(provider: Provider, scratch: Path) -> Path:
    """Providers that differ only in how they are served share their models."""
    models = (*provider.datatypes, *provider.lacks)
    key = (provider.build, provider.file_name, provider.environment, models)
    if key not in _builds:
        python = prefix_of(provider) / "bin/python"
        command = [str(python), "-m", "conformance.build", provider.name, str(scratch)]
        variables = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
        subprocess.run(command, cwd=ROOT / "tests/e2e", env=variables, check=True)
        _builds[key] = scratch
    return _builds[key]


def config_of(provider: Provider, model: dict[str, Any], max_batch_size: int) -> str:
    text = f'backend: "{provider.backend}"\ndefault_model_filename: "{provider.file_name}"\n'
    text += f"max_batch_size: {max_batch_size}\n{model['config']}\n"
    for kind in ("input", "output"):
        for name, datatype, shape in model[f"{kind}s"]:
            dims = shape[1:] if max_batch_size else shape
            reshape = "" if dims else "reshape { shape: [] }"
            text += tensor_config(kind, name, datatype, dims or [1], reshape)
    return text


def deploy(provider: Provider, scratch: Path) -> tuple[Repository, Built]:
    source = build_once(provider, scratch / "built")
    built: Built = pickle.loads((source / "cases.pickle").read_bytes())
    repository = Repository(scratch / "models")

    def add(name: str, original: str, config: str | None) -> Path:
        shutil.copytree(source / original, repository.path / name)
        return repository.add(name, config) / "1" / provider.file_name

    for name, model in built.items():
        size = {"rows": sum(BATCH_ROWS), "picky": 3, "variable": 0}.get(name, 16)
        extra = FULL_BATCHES if name in ("rows", "picky") else ""
        add(name, name, config_of(provider, model, size) + extra)
    if "no_config" not in provider.lacks:
        add("no_config", "rows", None)
    for name, (damage, _) in DAMAGES.items():
        file = add(name, "rows", config_of(provider, built["rows"], 8)) / provider.inner_file
        file.write_bytes(damage(file.read_bytes()))
    return repository, built
