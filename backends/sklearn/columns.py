"""One column that an estimator takes, and how a client's values become what it was fitted on.

A dtype follows from the column and from the datatype that was sent, and not from the values, so
rows that are joined into a batch cannot change how other rows are read.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

# As in thalassa/types.h.
MISSING_BYTES = b"\xff"
MISSING_INT64 = np.iinfo(np.int64).min

KINDS = ("number", "string", "time")
EXAMPLE_TEXT = "2000-01-01"  # It also parses as a date.


def as_strings(array: NDArray[Any], missing: Any = np.nan) -> NDArray[Any]:
    texts = [missing if each == MISSING_BYTES else each.decode() for each in array.flat]
    return np.array(texts, object).reshape(array.shape)


def as_numbers(array: NDArray[Any], holder: Any = float) -> NDArray[Any]:
    """Integers stay integers unless some are missing; then they become `holder`, with NaN."""
    if array.dtype != np.int64 or not (array == MISSING_INT64).any():
        return array
    return np.where(array == MISSING_INT64, np.nan, array.astype(holder))


@dataclass(eq=False)
class Column:
    name: str
    kind: str = "number"
    is_used: bool = False
    # Code of the user's own sees it first, so what later steps were fitted on is only a hint.
    is_behind_code: bool = False
    was_fp32: bool = False
    categories: list[Any] = field(default_factory=list)  # Those that any step knows.
    # Set if the estimator needs it as a pandas category: the values, in the order of their codes.
    levels: NDArray[Any] | None = None
    takes_new_levels: bool = True
    missing: Any = np.nan  # In a column of strings.

    def add_categories(self, values: NDArray[Any]) -> None:
        is_time = values.dtype.kind == "M"
        listed = np.datetime_as_string(values).tolist() if is_time else values.tolist()
        known = [each for each in listed if isinstance(each, (str, int, float)) and each == each]
        self.categories = list(dict.fromkeys([*self.categories, *known]))
        if any(isinstance(each, str) for each in known):
            self.kind = "time" if is_time else "string"
        if any(each is None for each in listed):
            self.missing = None

    @property
    def data_type(self) -> str:
        return self._number_type if self.kind == "number" else "TYPE_STRING"

    @cached_property
    def _number_type(self) -> str:
        """FP64 has NaN for a missing value, so it serves for integers too, if it holds them all."""
        if self.was_fp32:
            return "TYPE_FP32"
        large = [each for each in self.categories if isinstance(each, int) and abs(each) >= 2**53]
        return "TYPE_FP64" if not large else "TYPE_INT64" if max(large) < 2**63 else "TYPE_UINT64"

    @property
    def example(self) -> Any:
        is_text = self.kind != "number"
        fitting = (each for each in self.categories if isinstance(each, str) == is_text)
        value = next(fitting, EXAMPLE_TEXT if is_text else 1)
        return int(value) if isinstance(value, bool) else value

    def check(self, array: NDArray[Any]) -> None:
        """Refuses what an encoder would silently take for a category that it does not know."""
        if self.is_behind_code or not self.categories:
            return
        wanted = "BYTES" if self.kind != "number" else self.data_type.removeprefix("TYPE_")
        if (array.dtype.kind == "O") != (self.kind != "number"):
            raise ValueError(
                f"column '{self.name}' holds {self.kind}s, such as {self.example!r}; send each "
                "column as an input of its own, as the model's metadata lists them, with this "
                f"one's real values as {wanted}"
            )
        if array.dtype == np.float32 or (array.dtype.kind == "f" and wanted != "FP64"):
            rounded = np.array(self.categories).astype(array.dtype).tolist()
            blurred = [near for near, exact in zip(rounded, self.categories) if near != exact]
            for value in array[np.isin(array, blurred)][:1].tolist():
                raise ValueError(
                    f"column '{self.name}': {value} has lost digits as FP{array.itemsize * 8}, and "
                    f"does not tell which category is meant; send the original values as {wanted}"
                )

    def read(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind == "O":
            return as_strings(array, self.missing)
        return as_numbers(array, object if "INT" in self.data_type else float)

    def series(self, array: NDArray[Any], as_category: bool) -> Any:
        import pandas

        values = self.read(array)
        is_text = array.dtype.kind == "O"
        if self.levels is not None and (as_category or not self.is_behind_code):
            return self._categorical(values)
        if is_text and self.kind == "time":
            return pandas.to_datetime(values, format="ISO8601")
        if is_text and self.missing is not None:
            return pandas.Series(values, dtype=pandas.Series([""]).dtype)
        return pandas.Series(values, dtype=object) if values.dtype == object else values

    @cached_property
    def _encoding(self) -> tuple[Any, dict[Any, int]]:
        """The pandas dtype, and each level's code. A number among strings is sent as its text."""
        import pandas

        dtype = pandas.CategoricalDtype(self.levels)
        levels = enumerate(dtype.categories.tolist())
        return dtype, {str(each) if self.kind == "string" else each: code for code, each in levels}

    def _categorical(self, values: NDArray[Any]) -> Any:
        """New values become further categories, for the estimator to treat in its own way."""
        import pandas

        dtype, known = self._encoding
        new: dict[Any, int] = {}

        def code(value: Any) -> int:
            if value is None or value != value:
                return -1
            return known[value] if value in known else new.setdefault(value, len(known) + len(new))

        codes = [code(value) for value in values.tolist()]
        if new and not self.takes_new_levels and not self.is_behind_code:
            raise ValueError(
                f"column '{self.name}': {next(iter(new))!r} is not a category that the model was "
                "fitted on, and XGBoost takes no new one; send a known one, or null for a missing "
                "value"
            )
        if new:
            dtype = pandas.CategoricalDtype(pandas.Index([*dtype.categories, *new], object))
        return pandas.Categorical.from_codes(codes, dtype=dtype)
