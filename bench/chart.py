"""Keeps each benchmark's samples in a folder, and draws the requests/s against rivals from them."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from .measure import Result, median_interval

# The chart's rows: a label, the benchmark, and its result.
ROWS = [
    ("Small Python model, HTTP", "python_model", "HTTP requests/s at 64 connections"),
    ("Small Python model, gRPC", "python_model", "gRPC requests/s at 64 connections"),
    ("Three-step Python ensemble", "python_model", "Ensemble requests/s at 64 connections"),
    ("150,528 floats as JSON", "large_json", "Requests/s"),
    ("600 KB binary tensor, echoed", "large_binary", "Requests/s with 600 KB"),
    ("16 MB binary tensor, echoed", "large_binary", "Requests/s with 16 MB"),
]
COLOURS = {"Triton": "#1565a7", "MLServer": "#d9822b"}
WIDTH, LEFT, DECADE, TOP, BAR, GAP = 780, 290, 200, 56, 16, 10


def _x(ratio: float) -> int:
    return round(LEFT + DECADE * math.log10(ratio))


def _bar(y: int, rival: str, samples: Sequence[float]) -> Iterator[str]:
    middle = median(samples)
    low, high = median_interval(samples)
    low, high = max(low, min(samples)), min(high, max(samples))
    yield f'<path d="M{LEFT} {y}H{_x(middle)}" stroke="{COLOURS[rival]}" stroke-width="{BAR - 2}"/>'
    yield f'<path d="M{_x(low)} {y}H{_x(high)}" stroke="#111"/>'
    yield f'<text x="{_x(max(high, 1)) + 6}" y="{y + 4}">{middle:.1f}x {rival}</text>'


def draw(samples: dict[str, dict[str, list[float]]]) -> str:
    """`samples` holds the ratios by benchmark, then by result."""
    parts, y = [], TOP
    for label, case, result in ROWS:
        found = {
            rival: samples.get(case, {}).get(f"{result}, against {rival}") for rival in COLOURS
        }
        if any(found.values()):
            parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{label}</text>')
            for rival, ratios in found.items():
                parts += _bar(y, rival, ratios) if ratios else ()
                y += BAR if ratios else 0
            y += GAP
    grid = [
        f'<path d="M{_x(tick)} {TOP - BAR}V{y - GAP}" stroke="#ddd"/>'
        f'<text x="{_x(tick)}" y="{y + 6}" text-anchor="middle" fill="#555">{tick}x</text>'
        for tick in (1, 2, 5, 10, 20, 50, 100)
    ]
    title = "Thalassa's requests/s as a multiple of each rival's: median and interval, log scale"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 20}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="24" font-size="14" font-weight="bold">{title}</text>',
    ]
    return "\n".join([*lines, *grid, *parts, "</svg>\n"])


def save(folder: Path, case: str, results: Sequence[Result]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{case}.json").write_text(json.dumps({r.name: r.samples for r in results}))
    samples = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    (folder / "performance.svg").write_text(draw(samples))
