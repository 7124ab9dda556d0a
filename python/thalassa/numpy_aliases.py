"""Brings back, for a model's own code, the names that NumPy 1.24 and 2.0 removed."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from types import FrameType

import numpy as np

_REPLACEMENTS = {
    "bool": "bool",
    "complex": "complex",
    "float": "float",
    "int": "int",
    "long": "int",
    "object": "object",
    "str": "str",
    "unicode": "str",
    "bool8": "np.bool_",
    "bytes0": "np.bytes_",
    "cfloat": "np.complex128",
    "clongfloat": "np.clongdouble",
    "complex_": "np.complex128",
    "float_": "np.float64",
    "int0": "np.intp",
    "longcomplex": "np.clongdouble",
    "longfloat": "np.longdouble",
    "object0": "np.object_",
    "singlecomplex": "np.complex64",
    "str0": "np.str_",
    "string_": "np.bytes_",
    "uint0": "np.uintp",
    "unicode_": "np.str_",
    "void0": "np.void",
    "Inf": "np.inf",
    "Infinity": "np.inf",
    "infty": "np.inf",
    "PINF": "np.inf",
    "NINF": "-np.inf",
    "NaN": "np.nan",
    "NAN": "np.nan",
    "PZERO": "0.0",
    "NZERO": "-0.0",
    "alltrue": "np.all",
    "cumproduct": "np.cumprod",
    "product": "np.prod",
    "round_": "np.round",
    "row_stack": "np.vstack",
    "sometrue": "np.any",
}
_NUMBERS = {"-np.inf": float("-inf"), "0.0": 0.0, "-0.0": -0.0}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def install(warn: Callable[[str], None]) -> None:
    """Serves the removed names from now on, and calls `warn` at the first use of each."""
    numpy_getattr = vars(np).get("__getattr__")
    warned: set[str] = set()

    def lookup(name: str) -> object:
        replacement = _REPLACEMENTS.get(name)
        caller = sys._getframe(1)
        if replacement is None or not _is_models_own_use(caller, name):
            if numpy_getattr is None:
                raise AttributeError(f"module 'numpy' has no attribute {name!r}")
            return numpy_getattr(name)
        if name not in warned:
            warned.add(name)
            warn(
                f"{caller.f_code.co_filename}:{caller.f_lineno}: np.{name} is not part of NumPy "
                f"{np.__version__}; write {replacement} instead"
            )
        return _resolve(replacement)

    vars(np)["__getattr__"] = lookup


def _is_models_own_use(caller: FrameType, name: str) -> bool:
    """False for libraries, and for probes such as hasattr(np, "float"), which have a fallback."""
    code = caller.f_code
    return name in code.co_names and _LIBRARY_FOLDERS.isdisjoint(code.co_filename.split(os.sep))


def _resolve(replacement: str) -> object:
    if replacement in _NUMBERS:
        return _NUMBERS[replacement]
    module, _, name = replacement.rpartition(".")
    return getattr(np if module else builtins, name)
