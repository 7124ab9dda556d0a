"""The command line, the table and the repository that is written."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import shutil
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import loading
from .examination import examine
from .formats import FORMATS, Converter, config_text
from .samples import Tolerance, make_samples
from .search import Candidate, Goal, Search
from .source import Interface, Problem, Unavailable

REPORT = "optimize.json"
EXAMPLES = """examples:
  thalassa optimize resnet.pt --input 1x3x224x224 -o models
  thalassa optimize net.py:build --input ids.npy --input mask.npy -o models --python venv
  thalassa optimize encoder.onnx --input ids=1x128 -o models
  thalassa optimize digits.keras -o models --objective latency
"""


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "thalassa optimize",
        description="Converts a model to each format that this machine runs, verifies and times\n"
        "them, and writes the best into a model repository.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def number(flag: str, default: float, text: str) -> None:
        shown = "" if default == math.inf else f" (default: {default})"
        parser.add_argument(
            flag, type=type(default), default=default, metavar="N", help=text + shown
        )

    add = parser.add_argument
    add("model", metavar="MODEL", help=loading.KINDS)
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="the repository to add to",
    )
    add("--name", help="the model's name (default: its file's)")
    add(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]SAMPLE",
        help="FILE.npy, or a shape such as 1x3x224x224 or 1x128:INT64; once for each input",
    )
    add("--fixed-sizes", action="store_true", help="serve only the samples' sizes past the batch")
    add("--formats", metavar="A,B", help=f"try only these of {', '.join(FORMATS)}")
    number("--atol", 1e-4, "the absolute tolerance")
    number("--rtol", 1e-3, "the relative tolerance")
    number("--max-batch-size", 32, "the largest batch to try; 0 for no batching")
    add(
        "--objective",
        choices=["throughput", "latency"],
        default="throughput",
        help="what wins (default: throughput)",
    )
    number("--latency-budget", math.inf, "leave out batches that take more milliseconds")
    number("--measurement-interval", 1000, "milliseconds to time each batch size for")
    add("--overwrite", action="store_true", help="replace a model that this command wrote")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--python", metavar="PATH", help="the interpreter or environment with the frameworks")
    options = parser.parse_args(arguments)
    for name, value in vars(options).items():
        if isinstance(value, (int, float)) and not value >= 0:
            parser.error(f"--{name.replace('_', '-')} must be 0 or more")
    return options


def _destination(options: argparse.Namespace) -> Path:
    source = loading.split(options.model)[0].resolve()
    name = options.name or source.stem
    if "/" in name or name.startswith("."):
        raise Problem(f"'{name}' cannot be a model's folder; give another --name")
    folder = Path(options.output, name)
    if folder.exists():
        if not (folder / REPORT).exists() or source.is_relative_to(folder.resolve()):
            raise Problem(f"{folder} is not this command's to replace; give another --name or -o")
        if not options.overwrite:
            raise Problem(f"{folder} exists; pass --overwrite to replace it")
    return folder


def _install(folder: Path, destination: Path) -> None:
    """Copies beside the destination first, so that a full disk loses no earlier result."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as staging:
        shutil.move(folder, Path(staging, "new"))
        if destination.exists():
            destination.rename(Path(staging, "old"))
        Path(staging, "new").rename(destination)


def _table(candidates: list[Candidate], winner: Candidate | None) -> str:
    lines = [
        f"{'Format':<14}{'Result':<10}{'Error':<9}{'Batch':>5}{'Latency ms':>12}{'Rows/s':>11}"
    ]
    for candidate in candidates:
        start = f"{candidate.format:<14}{'chosen' if candidate is winner else candidate.status:<10}"
        if candidate.reason:
            lines.append(start + candidate.reason)
            continue
        start += f"{candidate.largest_error:<9.2g}"
        for each in candidate.timings:
            figures = f"{each.latency_ms:>12.2f}{each.throughput:>11.1f}"
            lines.append(f"{start}{each.batch_size or '-':>5}{figures}")
            start = " " * len(start)
    return "\n".join(lines)


def _search(
    binary: str, options: argparse.Namespace, workspace: Path
) -> tuple[Interface, list[Candidate]]:
    try:
        source = loading.load(options.model)
    except Unavailable as error:
        raise Problem(f"{sys.executable} {error}; --python names another environment") from error
    names = options.formats.split(",") if options.formats else source.formats
    if not set(names) <= set(source.formats):
        raise Problem(f"--formats for this model takes {', '.join(source.formats)}")
    tolerance = Tolerance(options.atol, options.rtol)
    samples = make_samples(source, options.input)

    def attempt(fix_sizes: bool) -> tuple[Interface, list[Candidate]]:
        interface = examine(source, samples, options.max_batch_size, tolerance, fix_sizes)
        converter = Converter(source, interface, workspace)
        search = Search(binary, converter, tolerance, options.measurement_interval / 1000)
        candidates = []
        for name in dict.fromkeys(names):
            print(f"Trying {name}")
            candidates.append(search.judge(name))
        return interface, candidates

    interface, candidates = attempt(options.fixed_sizes)
    # A model that declares no shapes may take other sizes by chance, and never be sent any.
    is_declared = any(each.shape for each in samples.declared.values())
    if _may_pass_with_fixed_sizes(interface, candidates) and not is_declared:
        print(_table(candidates, None))
        print("No format passed with variable sizes, so only the samples' sizes will be served")
        return attempt(True)
    return interface, candidates


def _may_pass_with_fixed_sizes(interface: Interface, candidates: list[Candidate]) -> bool:
    statuses = {each.status for each in candidates} - {"skipped"}
    return bool(interface.variable_axes and statuses and "verified" not in statuses)


def _optimize(binary: str, options: argparse.Namespace, workspace: Path) -> None:
    destination = _destination(options)
    # Frameworks and models print too, and standard output is for the result.
    with redirect_stdout(sys.stderr):
        interface, candidates = _search(binary, options, workspace)
    goal = Goal(options.objective, options.latency_budget)
    winner = goal.winner(candidates)
    facts: dict[str, Any] = {
        "chosen": winner and winner.format,
        "candidates": list(map(asdict, candidates)),
    }
    report = json.dumps(facts, indent=2)
    print(report if options.json else _table(candidates, winner), flush=True)
    if not winner:
        is_slow = any(each.status == "verified" for each in candidates)
        cause = "meets --latency-budget" if is_slow else "passed"
        may_pass = _may_pass_with_fixed_sizes(interface, candidates)
        advice = "; if the samples' sizes are all you need, try --fixed-sizes" if may_pass else ""
        raise Problem(f"no format {cause}, so nothing was written{advice}")
    folder = workspace / winner.format
    largest = goal.allowed(winner)[-1].batch_size
    (folder / "config.pbtxt").write_text(config_text(winner.format, interface, largest))
    (folder / REPORT).write_text(report + "\n")
    _install(folder, destination)
    command = shlex.join(["thalassa", "serve", str(options.output), "--python", sys.executable])
    print(f"\nWrote {destination} as {winner.format}. To serve it: {command}", file=sys.stderr)


def main(binary: str, arguments: list[str]) -> int:
    options = _parse(arguments)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Hide the exporters' warnings, since verifying shows whether anything went wrong.
    warnings.simplefilter("ignore")
    try:
        with tempfile.TemporaryDirectory(prefix="thalassa-optimize-") as workspace:
            _optimize(binary, options, Path(workspace))
    except (Problem, OSError) as error:
        print(f"thalassa: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
