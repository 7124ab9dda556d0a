"""scikit-learn estimators and pipelines that joblib or pickle saved. Loading one runs its code."""

from __future__ import annotations

import json
import os
import pickle
import struct
import sys
import zlib
from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils
from thalassa.hosted import Device, Framework, ModelError, Signature, Spec

from . import rounding
from .columns import Column
from .lineage import all_parts, is_users_code
from .table import DTYPES, Arrays, Table

Config = dict[str, Any]
METHODS = ("predict", "predict_proba", "decision_function", "transform")
# What numbers and labels are sent as, by NumPy's kind. Anything else is a string.
TYPES = {"b": "TYPE_BOOL", "i": "TYPE_INT64", "u": "TYPE_INT64", "f": "TYPE_FP64"}
# Tables are scored thousands of rows at a time.
DEFAULT_MAX_BATCH_SIZE = 32768


def read_estimator(path: str) -> Any:
    if not os.path.isfile(path):
        raise ModelError(
            f"there is no '{path}'; put the model there, or name its file in the config's "
            "default_model_filename"
        )
    # As for a Python model, modules import from the version's folder and from the model's. Those
    # of this backend must not hide them.
    version = pb_utils.get_model_dir()
    folders = dict.fromkeys([os.path.dirname(path), version, os.path.dirname(version)])
    sys.path[:] = [*(each for each in sys.path if each != os.path.dirname(__file__)), *folders]
    try:
        return joblib.load(path)
    except AttributeError as error:
        if "__main__" not in str(error):
            raise
        raise ModelError(
            f"'{path}' needs code that was defined in the training script itself ({error}); move "
            "it to a module, import that in the script, save the model again, and put the module "
            "beside it"
        ) from None
    except (
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        ValueError,
        struct.error,
        zlib.error,
    ) as error:
        raise ModelError(
            f"'{path}' is truncated, is not a pickle, or is from another release of scikit-learn "
            f"({type(error).__name__}: {error}); save it again with joblib.dump"
        ) from None


def as_rows(result: Any) -> NDArray[Any]:
    """A method's result, with a row for each sample and at least one column."""
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    return array[:, None] if array.ndim == 1 else array


def kind_of(array: NDArray[Any]) -> str:
    return str((np.array(array.tolist()) if array.dtype == object else array).dtype.kind)


def as_output(array: NDArray[Any], data_type: str) -> NDArray[Any]:
    """By the output's type alone, so that no row's values decide how another's are written."""
    if data_type != "TYPE_STRING":
        return array.astype(DTYPES[data_type], copy=False)
    texts = [each if isinstance(each, bytes) else str(each).encode() for each in array.flat]
    return np.array(texts, object).reshape(array.shape)


def parameter(config: Config, key: str) -> str:
    return str(config["parameters"].get(key, {}).get("string_value", ""))


class TritonPythonModel(Framework):
    def load(self, path: str, config: Config) -> None:
        self.estimator = read_estimator(path)
        self.methods = [name for name in METHODS if hasattr(self.estimator, name)]
        if not self.methods:
            raise ModelError(
                f"'{path}' holds a {type(self.estimator).__name__}, which has neither predict nor "
                "transform; save the fitted estimator or pipeline itself"
            )
        listed = {each["name"]: each["data_type"] for each in config["input"]}
        chosen = [name.strip() for name in parameter(config, "category_columns").split(",")]
        call = getattr(self.estimator, self.methods[0])
        self.table = Table(self.estimator, call, listed, [name for name in chosen if name])
        self.types = {each["name"]: each["data_type"] for each in config["output"]}

        flexible = parameter(config, "flexible_inputs").lower()
        is_untyped = not listed or "TYPE_INVALID" in listed.values()
        self.is_flexible = flexible in ("true", "1") if flexible else is_untyped
        parts = all_parts(self.estimator)
        self.users_code = next((part for part in parts if is_users_code(part)), None)
        self.is_smooth = rounding.is_smooth(parts)
        is_exempt = self.table.needs_fp32 or rounding.rounds_by_itself(self.estimator)
        self.checks_rounding = self.is_flexible and not is_exempt

    def amend(self, config: Config) -> Config:
        changes: Config = {}
        if not (config["max_batch_size"] or config["input"] or config["output"]):
            changes["max_batch_size"] = DEFAULT_MAX_BATCH_SIZE
        if not config["input"]:
            specs = self.table.specs()
            changes["input"] = [{"name": spec.name, "optional": spec.optional} for spec in specs]
        if self.is_flexible:
            added = {"flexible_inputs": "true"}
            examples = {each.name: each.example for each in self.table.columns if each.categories}
            if self.table.by_name and examples and not parameter(config, "example_values"):
                added["example_values"] = json.dumps(examples)
            wrapped = {key: {"string_value": value} for key, value in added.items()}
            changes["parameters"] = {**config["parameters"], **wrapped}
        return changes

    def signature(self) -> Signature:
        usual = [name for name in self.methods if name.startswith("predict")] or self.methods[-1:]
        names = self.methods if self.types else usual
        specs = (self._output_spec(name) for name in names)
        # Code such as frame.fillna(frame.mean()) mixes rows only for values that a trial may miss.
        obstacle = (
            None
            if self.users_code is None
            else f"its {type(self.users_code).__name__} is not scikit-learn's own code, and may "
            "look at all the rows that it is given"
        )
        return Signature(self.table.specs(), [spec for spec in specs if spec], obstacle)

    def _output_spec(self, method: str) -> Spec | None:
        """From a trial on an example row, or from the classes where the estimator refuses that."""
        try:
            result = getattr(self.estimator, method)(self.table.example())
            if isinstance(result, list) and method != "predict":
                return None  # One array for each target, which need not be of one width.
            example = as_rows(result)
            kind, shape = kind_of(example), list(example.shape[1:])
        except Exception as error:
            if type(error).__name__ == "NotFittedError":
                raise ModelError("the estimator is not fitted; call fit before saving") from None
            kind, shape = self._declared_output(method)
        chosen = self.types.get(method)
        if kind not in TYPES or chosen not in DTYPES or chosen == "TYPE_STRING":
            chosen = TYPES.get(kind, "TYPE_STRING")
        return Spec(method, chosen, [-1, *shape])

    def _declared_output(self, method: str) -> tuple[str, list[int]]:
        classes = getattr(self.estimator, "classes_", None)
        if not isinstance(classes, np.ndarray):
            return "f", [-1]
        if method == "predict":
            return kind_of(classes), [1]
        return "f", [len(classes) if method == "predict_proba" else -1]

    def start(self, device: Device, config: Config) -> None:
        self.types = {each["name"]: each["data_type"] for each in config["output"]}

    def _answer(self, method: str, inputs: Arrays) -> NDArray[Any]:
        result = getattr(self.estimator, method)(self.table.samples(inputs))
        return as_output(as_rows(result), self.types[method])

    def _exact_below(self, column: Column) -> float:
        """The size up to which a column's FP32 values are taken as they are."""
        if column.was_fp32 or not column.is_used:
            return np.inf
        is_checked = column.categories and not column.is_behind_code
        return rounding.INTEGER_LIMIT if is_checked or self.is_smooth else 0

    def _check_rounding(self, inputs: Arrays, method: str, answer: NDArray[Any]) -> None:
        """Refuses FP32 values if other numbers that round to them get another answer."""
        columns = {each.name: each for each in self.table.columns}
        low, high = dict(inputs), dict(inputs)
        rounded = []
        for name, array in inputs.items():
            if array.dtype == np.float32:
                held = [columns[name]] if name in columns else columns.values()
                limits = [self._exact_below(each) for each in held] or [0.0]
                low[name], high[name] = rounding.bounds(array, limits)
                rounded += [] if np.array_equal(low[name], array, equal_nan=True) else [name]
        if not rounded:
            return
        is_wide = any(not np.array_equal(low[name], high[name], equal_nan=True) for name in rounded)
        for neighbours in (low, high) if is_wide else (low,):
            try:
                row = rounding.first_difference(answer, self._answer(method, neighbours))
                where = None if row is None else f"row {row}"
            except ValueError:
                where = "some row"
            if where:
                raise ValueError(
                    f"{where} of {', '.join(map(repr, rounded))} may have lost digits as FP32, and "
                    "the model tells apart the numbers that round to it; send the original values "
                    "as FP64"
                )

    def run(
        self, inputs: dict[str, NDArray[Any]], output_names: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        outputs = {name: self._answer(name, inputs) for name in output_names}
        if self.checks_rounding and outputs:
            finest = "predict_proba" if "predict_proba" in outputs else output_names[0]
            self._check_rounding(inputs, finest, outputs[finest])
        return outputs
