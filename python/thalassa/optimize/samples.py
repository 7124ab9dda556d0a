"""Sample inputs, from `--input` or from what the model declares, and how answers compare."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .source import Array, Declared, Problem, Source, Tensors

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
# Every integer type holds this, and a model that takes it for a count or a size stays small.
HIGHEST_INVENTED = 127


@dataclass(frozen=True)
class Samples:
    tensors: Tensors
    declared: dict[str, Declared]
    invented: list[str]  # The inputs for which no file was given.
    integers: Tensors  # For each input that is not a float, the sorted values to vary it with.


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
    """Integers are filled in later, when it is known which the model takes."""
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


def answer(source: Source, inputs: Tensors) -> Tensors | None:
    """None if the model refuses the inputs, or answers with NaN or an infinity."""
    try:
        outputs = source.run(inputs)
        return outputs if all(np.isfinite(array).all() for array in outputs.values()) else None
    except Exception:
        return None


def _range_taken(source: Source, tensors: Tensors, name: str, start: int) -> Array:
    """The values around `start` that the model takes, such as the ids of its vocabulary."""

    def takes(value: int) -> bool:
        array = tensors[name].copy()
        array.flat[::2] = value
        return answer(source, {**tensors, name: array}) is not None

    dtype = tensors[name].dtype
    highest, limit = start, 1 if dtype.kind == "b" else HIGHEST_INVENTED
    while highest < limit:
        middle = (highest + limit + 1) // 2
        highest, limit = (middle, limit) if takes(middle) else (highest, middle - 1)
    return np.arange(0 if takes(0) else start, highest + 1).astype(dtype)


def _invent_integers(
    source: Source, tensors: Tensors, names: list[str], random: np.random.Generator
) -> Tensors:
    """Fills those of `tensors` with values that the model takes. Returns the range of each."""
    for start in (1, 0):
        tensors.update({name: np.full_like(tensors[name], start) for name in names})
        if answer(source, tensors):
            break
    ranges = {name: _range_taken(source, tensors, name, start) for name in names}
    for name, values in ranges.items():
        drawn = np.asarray(random.choice(values, tensors[name].shape))
        if answer(source, {**tensors, name: drawn}):
            tensors[name] = drawn
    return ranges


def _values_in(array: Array) -> Array:
    """With 0 and 1 if the sample is constant, as a mask without padding is."""
    values = np.unique(array)
    return values if len(values) > 1 else np.union1d(values, np.array([0, 1], array.dtype))


def make_samples(source: Source, given: Sequence[str]) -> Samples:
    inputs = source.declare(len(given))
    if not inputs:
        raise Problem("give an --input for each argument, such as --input 1x3x224x224")
    texts = _assign(given, list(inputs))
    random = np.random.default_rng(0)
    tensors = {}
    for name, declared in inputs.items():
        if declared.dtype not in DATATYPES:
            raise Problem(f"input {name} is {declared.dtype}; only numbers can be compared")
        if name in texts:
            tensors[name] = _read(texts[name], declared, random)
        elif declared.shape is None or -1 in declared.shape[1:]:
            raise Problem(f"the shape of {name} is not fixed; give --input {name}=SHAPE")
        else:
            shape = [4 if size < 0 else size for size in declared.shape]
            tensors[name] = _invent(shape, declared.dtype, random)
        if tensors[name].dtype.name not in DATATYPES:
            raise Problem(f"input {name} is {tensors[name].dtype}; only numbers can be compared")
    invented = [name for name in inputs if not texts.get(name, "").endswith(".npy")]
    integers = {name: _values_in(each) for name, each in tensors.items() if each.dtype.kind != "f"}
    if unknown := [name for name in invented if name in integers]:
        integers.update(_invent_integers(source, tensors, unknown, random))
    return Samples(tensors, inputs, invented, integers)


def batch_of(samples: Tensors, rows: int) -> Tensors:
    """Repeats the samples' rows as needed. With 0 rows, the samples as they are."""
    if not rows:
        return samples
    return {name: array[np.arange(rows) % len(array)] for name, array in samples.items()}
