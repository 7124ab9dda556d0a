"""`python -m conformance.build PROVIDER FOLDER`, in the provider's environment.

Saves its models in FOLDER/NAME/1, and what the framework answers in FOLDER/cases.pickle.
"""

import itertools
import pickle
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contract import Arrays, Model, Provider, Tensor, all_providers

BATCH_ROWS = (1, 3, 4)
WORDS = [b"", b"plain", "θάλασσα".encode(), b"two words", b"x" * 300]


def sample(random: np.random.Generator, datatype: str, shape: Sequence[int]) -> NDArray[Any]:
    if datatype == "BYTES":
        return np.array(WORDS, object)[random.integers(len(WORDS), size=shape)]
    if datatype == "BOOL":
        return random.random(shape) < 0.5
    if datatype == "BF16":
        return (random.integers(-127, 128, shape) / 16).astype(np.float32)
    if datatype.startswith("FP"):
        return random.normal(size=shape).astype(f"float{datatype[2:]}")
    limits = np.iinfo(datatype.lower())
    return random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)


def make_inputs(tensors: Sequence[Tensor], sizes: Sequence[int]) -> Arrays:
    """Axis n, where it is variable, gets sizes[n], or else the last of them."""
    random = np.random.default_rng(sizes)
    arrays = {}
    for name, datatype, declared in tensors:
        shape = [sizes[min(n, len(sizes) - 1)] if d < 0 else d for n, d in enumerate(declared)]
        arrays[name] = sample(random, datatype, shape)
    return arrays


def requests_for(provider: Provider, role: str, model: Model) -> dict[str, list[Arrays]]:
    if role == "picky":
        assert model.good and model.bad and model.error
        return {"good": [model.good]}
    sizes: dict[str, list[tuple[int, ...]]] = {
        "typed": {"good": [(5,)]},
        "rows": {"good": [(rows,) for rows in BATCH_ROWS]},
        "variable": {"good": [(1,), (3, 7, 2), (2, 1, 5), (300, 9, 4), (1,)]},
    }[role]
    if role == "variable" and "empty" not in provider.lacks:
        sizes["empty"] = [(0, 3), (2, 0), (0,)]
    requests = {kind: [make_inputs(model.inputs, each) for each in sizes[kind]] for kind in sizes}
    narrowed = [name for name, datatype, _ in model.inputs if datatype in provider.narrowed]
    for inputs, name in itertools.product(itertools.chain(*requests.values()), narrowed):
        np.right_shift(inputs[name], 8 * inputs[name].itemsize - 31, out=inputs[name])
    return requests


def raises(model: Model, inputs: Arrays) -> bool:
    try:
        model.reference(inputs)
    except Exception:
        return True
    return False


def build(provider: Provider, role: str, datatype: str, folder: Path) -> dict[str, Any]:
    (folder / "1").mkdir(parents=True)
    model = provider.build(role, datatype, folder / "1" / provider.file_name)
    assert not model.bad or raises(model, model.bad), "the framework accepts the bad row"
    cases = {
        kind: [(each, {k: np.array(v) for k, v in model.reference(each).items()}) for each in group]
        for kind, group in requests_for(provider, role, model).items()
    }
    described = ("inputs", "outputs", "config", "bad", "error")
    return {name: getattr(model, name) for name in described} | cases


def models_of(provider: Provider) -> Iterator[tuple[str, str, str]]:
    for datatype in provider.datatypes:
        yield datatype, "typed", datatype
    for role in ("rows", "variable", "picky"):
        if role not in provider.lacks:
            yield role, role, provider.datatypes[0]


def main() -> None:
    provider, folder = all_providers()[sys.argv[1]], Path(sys.argv[2])
    built = {
        name: build(provider, role, datatype, folder / name)
        for name, role, datatype in models_of(provider)
    }
    (folder / "cases.pickle").write_bytes(pickle.dumps(built))


if __name__ == "__main__":
    main()
