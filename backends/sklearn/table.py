"""The inputs of an estimator, and the samples that it is given for them."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalassa.hosted import Spec

from .columns import KINDS, Column, as_numbers, as_strings
from .lineage import Lineage, all_parts, names_of

MATRIX = "input__0"
MOST_NAMED_NUMBERS = 1024  # A wider table of plain numbers is better sent as one tensor.
MOST_TRIALS = 200
DTYPES = {
    "TYPE_STRING": object,
    "TYPE_BOOL": np.bool_,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_UINT64": np.uint64,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
}
Arrays = Mapping[str, NDArray[Any]]


def _frame(data: Any, **options: Any) -> Any:
    import pandas  # Only an estimator that was fitted on a data frame needs it.

    return pandas.DataFrame(data, **options)


def _blamed(error: Exception, columns: Sequence[Column]) -> Column | None:
    """The column that the failing code was working on, if it is not known what that holds."""
    pandas = sys.modules.get("pandas")
    unsure = {column.name: column for column in columns if column.is_behind_code}
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            if pandas and isinstance(value, pandas.Series) and value.name in unsure:
                return unsure[value.name]
    return None


class Table:
    """`listed` has the datatype of each input that the config names; `call` runs the estimator."""

    def __init__(
        self,
        estimator: Any,
        call: Callable[[Any], Any],
        listed: Mapping[str, str],
        category_columns: Collection[str],
    ) -> None:
        self._estimator, self._call, self._listed = estimator, call, listed
        self._category_columns = category_columns
        self._as_category = False  # Whether columns behind the user's code are pandas categories.
        self.needs_fp32 = False

        names, width = names_of(estimator), getattr(estimator, "n_features_in_", None)
        if not names and listed and MATRIX not in listed:
            names = list(listed)
        self.is_frame = bool(names)
        self._adopt(names or [str(i) for i in range(width or 0)])
        self.takes_documents = not self.columns and self._takes_documents()
        if not self.columns and not self.takes_documents and not listed:
            self._guess_names()
        elif self.columns:
            self._settle()

        is_plain = all(each.kind == "number" and each.levels is None for each in self.columns)
        is_too_wide = is_plain and len(self.columns) > MOST_NAMED_NUMBERS
        is_nameable = self.is_frame and not self._lacks_categories
        self.by_name = is_nameable and (MATRIX not in listed if listed else not is_too_wide)

    def _adopt(self, names: Sequence[str]) -> None:
        self.columns = [Column(name) for name in names]
        self._lacks_categories = False
        if names:
            lineage = Lineage(self._category_columns)
            lineage.annotate(self._estimator, self.columns)
            self._lacks_categories = lineage.lacks_categories

    def _takes_documents(self) -> bool:
        """Vectorizers do not count their features, and nor may the user's own first step."""
        if self._listed.get(MATRIX, "TYPE_INVALID") != "TYPE_INVALID":
            return self._listed[MATRIX] == "TYPE_STRING"
        parts = all_parts(self._estimator)
        known = next((each for each in parts if hasattr(each, "n_features_in_")), None)
        has_vectorizer = any(hasattr(each, "build_analyzer") for each in parts)
        return known is None or (has_vectorizer and not names_of(known)) or self._reads_text()

    def _reads_text(self) -> bool:
        try:
            self._call(np.array(["some text"], object))
        except Exception:
            return False
        return True

    def _guess_names(self) -> None:
        """Guesses the columns that custom first steps take, from the next step and from trials."""
        for part in all_parts(self._estimator):
            steps = [step for _, step in getattr(part, "steps", [])]
            count = next((i for i, step in enumerate(steps) if names_of(step)), None)
            if count is not None:
                break
        else:
            return
        self.is_frame = True
        names = names_of(steps[count])
        for _ in range(MOST_TRIALS):
            self._adopt(names)
            error = self._settle()
            needed = error.args[0] if isinstance(error, KeyError) and error.args else None
            if not isinstance(needed, str) or needed in names or " in index" in needed:
                break
            names = [*names, needed]
        self.columns = [c for c in self.columns if not self._is_computed(c, steps[:count])]

    def _is_computed(self, column: Column, steps: Sequence[Any]) -> bool:
        """Whether the steps give the same without it."""
        frames = [self.example(), self.example().drop(columns=column.name)]
        try:
            for step in steps:
                frames = [step.transform(frame) for frame in frames]
            return column.name in frames[1] and bool(frames[0].equals(frames[1][frames[0].columns]))
        except Exception:
            return False

    def _trial(self) -> Exception | None:
        try:
            self._call(self.example())
        except Exception as error:
            return error
        return None

    def _settle(self) -> Exception | None:
        """Tries what the file leaves open until an example row passes. Returns the last failure."""
        error = None
        for self._as_category, self.needs_fp32 in ((False, False), (True, False), (False, True)):
            first = [column.kind for column in self.columns]
            untried = {c: [kind for kind in KINDS if kind != c.kind] for c in self.columns}
            for _ in range(MOST_TRIALS):
                error = self._trial()
                if error is None:
                    return None
                column = _blamed(error, self.columns)
                if not column or not untried[column] or isinstance(error, KeyError):
                    break
                column.kind = untried[column].pop(0)
            for column, kind in zip(self.columns, first):
                column.kind = kind
            if isinstance(error, KeyError):
                break
        self._as_category = self.needs_fp32 = False
        return error

    def specs(self) -> list[Spec]:
        """The config may choose the types, since an estimator converts what it is given."""

        def spec(name: str, usual: str, width: int, optional: bool = False) -> Spec:
            usual = "TYPE_FP32" if self.needs_fp32 and usual == "TYPE_FP64" else usual
            chosen = self._listed.get(name, "TYPE_INVALID")
            return Spec(name, usual if chosen == "TYPE_INVALID" else chosen, [-1, width], optional)

        if self.takes_documents:
            return [Spec(MATRIX, "TYPE_STRING", [-1, 1])]
        if self.by_name:
            return [spec(each.name, each.data_type, 1, not each.is_used) for each in self.columns]
        types = {each.data_type for each in self.columns if each.is_used}
        usual = "TYPE_STRING" if "TYPE_STRING" in types else "TYPE_FP64"
        return [spec(MATRIX, types.pop() if len(types) == 1 else usual, len(self.columns) or -1)]

    def example(self) -> Any:
        if self.takes_documents:
            return np.array([""], object)
        cells: list[NDArray[Any]] = []
        for column in self.columns:
            value = column.example
            dtype = DTYPES[column.data_type]
            cells.append(np.array([value.encode() if isinstance(value, str) else value], dtype))
        return self._assemble(cells, 1)

    def samples(self, inputs: Arrays) -> Any:
        """Always a new object, because a step with copy=False writes to what it is given."""
        if self.takes_documents:
            if inputs[MATRIX].dtype.kind != "O":
                raise ValueError(f"the model takes documents; send '{MATRIX}' as BYTES")
            return as_strings(inputs[MATRIX]).ravel()
        is_matrix = MATRIX in inputs and not any(each.name == MATRIX for each in self.columns)
        if is_matrix:
            return self._from_matrix(inputs[MATRIX])
        cells = [inputs[each.name].ravel() if each.is_used else None for each in self.columns]
        return self._assemble(cells, len(next(iter(inputs.values()))))

    def _from_matrix(self, matrix: NDArray[Any]) -> Any:
        is_text = matrix.dtype.kind == "O"
        if not (is_text and self.is_frame) and not any(each.categories for each in self.columns):
            values = self._own(as_strings(matrix) if is_text else as_numbers(matrix))
            return (
                _frame(values, columns=[c.name for c in self.columns]) if self.is_frame else values
            )
        cells: list[NDArray[Any]] = []
        for column, array in zip(self.columns, matrix.T):
            if column.levels is not None and not column.is_behind_code and not is_text:
                raise ValueError(
                    f"column '{column.name}' holds categories, and in '{MATRIX}' a code cannot be "
                    "told from a value; send each column as an input of its own with its real "
                    "values, as the model's metadata lists them"
                )
            if is_text and column.kind == "number" and (column.categories or self.is_frame):
                array = as_strings(array).astype(float) if column.is_used else array
            cells.append(array)
        return self._assemble(cells, len(matrix))

    def _own(self, array: NDArray[Any]) -> NDArray[Any]:
        is_narrowed = self.needs_fp32 and array.dtype.kind != "O"
        return array.astype(np.float32 if is_narrowed else array.dtype)

    def _assemble(self, cells: Sequence[NDArray[Any] | None], rows: int) -> Any:
        arrays = []
        for column, array in zip(self.columns, cells):
            if array is None or not column.is_used:
                arrays.append(np.zeros(rows, np.float32))
            else:
                column.check(array)
                arrays.append(self._own(array))
        if not self.is_frame:
            return np.column_stack([c.read(array) for c, array in zip(self.columns, arrays)])
        return _frame(
            {c.name: c.series(array, self._as_category) for c, array in zip(self.columns, arrays)}
        )
