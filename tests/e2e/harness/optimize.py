"""Runs `thalassa optimize` on a model called `m`. A group names an environment; None is ours."""

import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .paths import DEPS, ROOT, THALASSA, environment_of
from .process import Process, environment
from .repository import Repository

# The file and the config that the first release wrote, for the models of the tests.
FIRST_RELEASE = {
    "onnx": (
        "model.onnx",
        """backend: "onnxruntime"
max_batch_size: 2
input { name: "INPUT0" data_type: TYPE_FP32 dims: [4] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [4] }
dynamic_batching {}
""",
    ),
    "openvino": (
        "model.xml",
        """backend: "openvino"
max_batch_size: 2
input { name: "INPUT0" data_type: TYPE_FP32 dims: [4] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [4] }
dynamic_batching {}
parameters { key: "HINT_BF16" value { string_value: "NO" } }
""",
    ),
    "torchscript": (
        "model.pt",
        """backend: "pytorch"
max_batch_size: 0
input { name: "INPUT__0" data_type: TYPE_FP32 dims: [1, 3] }
output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: [1, 3] }
""",
    ),
    "torch-export": (
        "model.pt2",
        """backend: "pytorch"
max_batch_size: 2
input { name: "INPUT__0" data_type: TYPE_FP32 dims: [3] }
input { name: "INPUT__1" data_type: TYPE_INT64 dims: [1] reshape { shape: [] } }
output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: [3] }
output { name: "OUTPUT__1" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
dynamic_batching {}
""",
    ),
    "savedmodel": (
        "model.savedmodel",
        """backend: "tensorflow"
max_batch_size: 2
input { name: "x" data_type: TYPE_FP32 dims: [3] }
output { name: "output_0" data_type: TYPE_FP32 dims: [2] }
dynamic_batching {}
""",
    ),
}


def _prefix(group: str | None) -> Path:
    return environment_of(group) if group else DEPS


def python(group: str | None) -> str:
    return f"--python={_prefix(group)}"


def written_by(group: str, script: str, folder: Path) -> Path:
    """Runs the script as `folder`/make.py, where it can import `thalassa`."""
    (folder / "make.py").write_text(script)
    env = environment({"PYTHONPATH": str(ROOT / "python")})
    subprocess.run([_prefix(group) / "bin/python", "make.py"], cwd=folder, env=env, check=True)
    return folder


def _run(
    group: str | None,
    model: Path | str,
    repository: Repository,
    flags: tuple[str, ...],
    env: Mapping[str, str] | None,
) -> tuple[int, str]:
    quick = ["--measurement-interval=20", "--max-batch-size=2", "--name=m"]
    command = [THALASSA, "optimize", model, "-o", repository.path, python(group), *quick, *flags]
    process = Process(list(map(str, command)), env)
    return process.wait(300), process.log


def optimize(
    group: str | None,
    model: Path | str,
    repository: Repository,
    *flags: str,
    env: Mapping[str, str] | None = None,
) -> tuple[str, dict[str, str]]:
    """The log, and each format's status or else the reason for it."""
    status, log = _run(group, model, repository, flags, env)
    assert status == 0, log
    report = json.loads((repository.path / "m/optimize.json").read_text())
    verified = [each for each in report["candidates"] if each["status"] == "verified"]
    fastest = max(verified, key=lambda each: max(t["throughput"] for t in each["timings"]))
    assert report["chosen"] == fastest["format"]
    return log, {each["format"]: each["reason"] or each["status"] for each in report["candidates"]}


def refusal(group: str | None, model: Path | str, repository: Repository, *flags: str) -> str:
    """The log of a run that must fail, and write nothing."""
    status, log = _run(group, model, repository, flags, None)
    assert status == 1, log
    assert "Traceback" not in log, log
    assert list(repository.path.iterdir()) == []
    return log


def config_of(repository: Repository) -> str:
    return (repository.path / "m/config.pbtxt").read_text()


def dims_of(repository: Repository) -> dict[str, list[int]]:
    found = re.findall(r'name: "(\S+)" \S+ \S+ dims: (\[.*?\])', config_of(repository))
    return {name: json.loads(dims) for name, dims in found}


def add_first_release_model(
    repository: Repository, name: str, format_name: str, model: Path
) -> None:
    file, config = FIRST_RELEASE[format_name]
    timing = {"batch_size": 1, "latency_ms": 0.25, "throughput": 4000.0}
    candidate = {"format": format_name, "status": "verified", "reason": None, "largest_error": 0.0}
    report = {"chosen": format_name, "candidates": [{**candidate, "timings": [timing]}]}
    repository.write(f"{name}/optimize.json", json.dumps(report, indent=2) + "\n")
    version = repository.write(f"{name}/config.pbtxt", config).with_name("1")
    version.mkdir()
    (shutil.copytree if model.is_dir() else shutil.copyfile)(model, version / file)
    if format_name == "openvino":
        shutil.copyfile(model.with_suffix(".bin"), version / "model.bin")
