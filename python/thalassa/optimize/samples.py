"""Sample inputs, from `--input` or from what the model declares, and what they reveal of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .source import Array, Declared, Interface, Problem, Source, Tensors

DATATYPES = {
    "bool": "BOOL",
    **{
        f"{kind}{bits}": f"{kind.upper()}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
}
DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}


@dataclass(frozen=True)
class Tolerance:
    absolute: float
    relative: float

    def compare(self, actual: Tensors, expected: Tensors) -> tuple[float, str | None]:
        """The largest absolute error, and what is wrong if anything is."""
        largest, fault = 0.0, None
        for name, wanted in expected.items():
            got = actual[name]
            if got.shape != wanted.shape:
                return largest, f"{name} has shape {list(got.shape)}, not {list(wanted.shape)}"
            if not np.isfinite(got).all():
                return largest, f"{name} holds NaN or an infinity"
            error = float(np.abs(got.astype(float) - wanted.astype(float)).max(initial=0))
            largest = max(largest, error)
            if wanted.dtype.kind != "f":
                if not np.array_equal(got, wanted):
                    fault = f"{name} is not a float, and differs"
            elif not np.allclose(got, wanted, self.relative, self.absolute):
                fault = f"{name} is off by {error:.2g}, outside --atol and --rtol"
        return largest, fault


def _invent(shape: Sequence[int], dtype: str, random: np.random.Generator) -> Array:
    """Zeros are the only integers that every model takes."""
    is_float = dtype.startswith("float")
    return np.asarray(random.random(shape) if is_float else np.zeros(shape), dtype)


def _read(text: str, declared: Declared, random: np.random.Generator) -> Array:
    if text.endswith(".npy"):
        try:
            array = np.asarray(np.load(text))
        except (OSError, ValueError, EOFError) as error:
            raise Problem(f"cannot read {text}: {error}") from error
        return array.astype(declared.dtype) if declared.shape is not None else array
    match = re.fullmatch(r"([1-9]\d*(?:[x,][1-9]\d*)*)(?::(\w+))?", text)
    if not match or (match[2] and match[2].upper() not in DTYPES):
        raise Problem(
            f"--input takes FILE.npy, or a shape such as 1x3x224x224 or 1x128:INT64, not '{text}'"
        )
    shape = [int(size) for size in re.split("[x,]", match[1])]
    return _invent(shape, DTYPES[match[2].upper()] if match[2] else declared.dtype, random)


def _assign(given: Sequence[str], names: list[str]) -> dict[str, str]:
    texts = {}
    for position, each in enumerate(given):
        name, _, text = each.rpartition("=")
        name = name or (names[position] if position < len(names) else f"number {position + 1}")
        if name not in names:
            raise Problem(f"the model has no input {name}; it has {', '.join(names)}")
        texts[name] = text
    return texts


def make_samples(source: Source, given: Sequence[str]) -> Tensors:
    inputs = source.declare(len(given))
    if not inputs:
        raise Problem("give an --input for each argument, such as --input 1x3x224x224")
    texts = _assign(given, list(inputs))
    random = np.random.default_rng(0)
    samples = {}
    for name, declared in inputs.items():
        if declared.dtype not in DATATYPES:
            raise Problem(f"input {name} is {declared.dtype}; only numbers can be compared")
        if name in texts:
            samples[name] = _read(texts[name], declared, random)
        elif declared.shape is None or -1 in declared.shape[1:]:
            raise Problem(f"the shape of {name} is not fixed; give --input {name}=SHAPE")
        else:
            shape = [4 if size < 0 else size for size in declared.shape]
            samples[name] = _invent(shape, declared.dtype, random)
    return samples


def batch_of(samples: Tensors, rows: int) -> Tensors:
    """Repeats the samples' rows as needed. With 0 rows, the samples as they are."""
    if not rows:
        return samples
    return {name: array[np.arange(rows) % len(array)] for name, array in samples.items()}


def varied(samples: Tensors) -> Tensors:
    """Other values that the model should take too. Integers stay, as they may be ids or masks."""
    return {
        name: np.asarray(array / 2, array.dtype) if array.dtype.kind == "f" else array
        for name, array in samples.items()
    }


def _why_no_batching(source: Source, samples: Tensors, tolerance: Tolerance) -> str | None:
    if len({array.shape[:1] for array in samples.values()} - {(), (0,)}) != 1:
        return "its inputs share no first dimension"
    try:
        first, others = batch_of(samples, 1), varied(batch_of(samples, 3))
        one = source.run(first)
        three = source.run(
            {name: np.concatenate([first[name], others[name][1:]]) for name in first}
        )
    except Exception:
        return "it refuses another number of rows"
    if any(one[name].shape[:1] != (1,) or three[name].shape[:1] != (3,) for name in one):
        return "an output has no row for each input row"
    if tolerance.compare({name: array[:1] for name, array in three.items()}, one)[1]:
        return "a row's answer depends on the other rows"
    return None


def examine(
    source: Source, samples: Tensors, max_batch_size: int, tolerance: Tolerance
) -> tuple[Interface, str | None]:
    """Also says why the model cannot batch, if it was asked to."""
    try:
        outputs = source.run(samples)
    except Exception as error:
        raise Problem(f"the model fails on the samples; check --input: {error}") from error
    for name, array in {**samples, **outputs}.items():
        if array.dtype.name not in DATATYPES:
            raise Problem(f"{name} is {array.dtype}; only numbers can be compared")
    if fault := tolerance.compare(source.run(samples), outputs)[1]:
        raise Problem(
            f"the model does not repeat its own answers, so none can be verified: {fault}"
        )
    reason = _why_no_batching(source, samples, tolerance) if max_batch_size else None
    return Interface(samples, outputs, 0 if reason else max_batch_size), reason
