"""scikit-learn estimators and pipelines that joblib or pickle saved. Loading one runs its code."""

from __future__ import annotations

import os
import pickle
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from thalassa.hosted import Device, Framework, ModelError, Signature, Spec

INPUT = "input__0"
METHODS = ("predict", "predict_proba", "decision_function", "transform")
# What numbers and labels are sent as, by NumPy's kind. Anything else is a string.
TYPES = {"b": "TYPE_BOOL", "i": "TYPE_INT64", "u": "TYPE_INT64", "f": "TYPE_FP64"}
DTYPES = {
    "TYPE_BOOL": np.bool_,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
}
# Tables are scored thousands of rows at a time.
DEFAULT_MAX_BATCH_SIZE = 32768


def read_estimator(path: str) -> Any:
    if not os.path.isfile(path):
        raise ModelError(
            f"there is no '{path}'; put the model there, or name its file in the config's "
            "default_model_filename"
        )
    try:
        return joblib.load(path)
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


def as_tensor(result: Any) -> NDArray[Any]:
    """A method's result, with a row for each sample and at least one column."""
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if array.dtype.kind == "O":
        array = np.array(array.tolist())
    if array.dtype.kind not in TYPES:
        texts = [each if isinstance(each, bytes) else str(each).encode() for each in array.flat]
        array = np.array(texts, object).reshape(array.shape)
    return array[:, None] if array.ndim == 1 else array


def as_samples(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind != "O":
        return array
    return np.array([each.decode() for each in array.flat], object).reshape(array.shape)


class TritonPythonModel(Framework):
    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        config = draft.as_dict()
        if not (config["max_batch_size"] or config["input"] or config["output"]):
            draft.set_max_batch_size(DEFAULT_MAX_BATCH_SIZE)
        return draft

    def load(self, path: str, config: dict[str, Any]) -> None:
        self.estimator = read_estimator(path)
        self.methods = [name for name in METHODS if hasattr(self.estimator, name)]
        if not self.methods:
            raise ModelError(
                f"'{path}' holds a {type(self.estimator).__name__}, which has neither predict nor "
                "transform; save the fitted estimator or pipeline itself"
            )
        self.columns = list(getattr(self.estimator, "feature_names_in_", []))
        self.width = getattr(self.estimator, "n_features_in_", None)

        listed = {each["name"]: each["data_type"] for each in config["input"]}
        self.by_column = bool(listed.keys() & set(self.columns))
        # Only the vectorizers, which take a document a sample, do not count their features.
        is_text = self.width is None and listed.get(INPUT, "TYPE_STRING") == "TYPE_STRING"
        self.takes_documents = is_text and not self.by_column
        self.inputs = self._input_specs(listed)
        self.types = {each["name"]: each["data_type"] for each in config["output"]}

    def _input_specs(self, listed: Mapping[str, str]) -> list[Spec]:
        """The config may choose the types, since an estimator converts what it is given."""
        chosen = {name: kind for name, kind in listed.items() if kind != "TYPE_INVALID"}
        if self.takes_documents:
            return [Spec(INPUT, "TYPE_STRING", [-1, 1])]
        strings = self._string_columns()
        self.by_column |= bool(strings) and not listed
        if self.by_column:
            usual = {
                name: "TYPE_STRING" if name in strings else "TYPE_FP32" for name in self.columns
            }
            return [Spec(name, chosen.get(name, usual[name]), [-1, 1]) for name in self.columns]
        return [Spec(INPUT, chosen.get(INPUT, "TYPE_FP32"), [-1, self.width or -1])]

    def _string_columns(self) -> set[str]:
        """The columns that a leading ColumnTransformer hands to an encoder of strings."""
        first = getattr(self.estimator, "best_estimator_", self.estimator)
        while hasattr(first, "steps"):
            first = first.steps[0][1]
        found: set[str] = set()
        for _, branch, selection in getattr(first, "transformers_", [(None, first, self.columns)]):
            steps = [step for _, step in getattr(branch, "steps", [(None, branch)])]
            if isinstance(selection, str):
                found.update([selection] if hasattr(steps[0], "vocabulary_") else [])
                continue
            categories: Any = next((s.categories_ for s in steps if hasattr(s, "categories_")), [])
            for name, values in zip(getattr(steps[0], "feature_names_in_", []), categories):
                if any(isinstance(value, str) for value in values):
                    found.add(name)
        return found

    def signature(self) -> Signature:
        usual = [name for name in self.methods if name.startswith("predict")] or self.methods[-1:]
        names = self.methods if self.types else usual
        specs = (self._output_spec(name) for name in names)
        return Signature(self.inputs, [spec for spec in specs if spec])

    def _output_spec(self, method: str) -> Spec | None:
        """From a trial on zeros, or from the classes where the estimator refuses those."""
        trial = {
            spec.name: np.full([1, *map(abs, (spec.shape or [])[1:])], b"", object)
            if spec.data_type == "TYPE_STRING"
            else np.zeros([1, *map(abs, (spec.shape or [])[1:])])
            for spec in self.inputs
        }
        try:
            result = getattr(self.estimator, method)(self._samples(trial))
            if isinstance(result, list) and method != "predict":
                return None  # One array for each target, which need not be of one width.
            example = as_tensor(result)
            kind, shape = str(example.dtype.kind), list(example.shape[1:])
        except Exception as error:
            if type(error).__name__ == "NotFittedError":
                raise ModelError("the estimator is not fitted; call fit before saving") from None
            kind, shape = self._declared_output(method)
        chosen = self.types.get(method)
        if kind not in TYPES or chosen not in DTYPES:
            chosen = TYPES.get(kind, "TYPE_STRING")
        return Spec(method, chosen, [-1, *shape])

    def _declared_output(self, method: str) -> tuple[str, list[int]]:
        classes = getattr(self.estimator, "classes_", None)
        if not isinstance(classes, np.ndarray):
            return "f", [-1]
        if method == "predict":
            return as_tensor(classes).dtype.kind, [1]
        return "f", [len(classes) if method == "predict_proba" else -1]

    def start(self, device: Device, config: dict[str, Any]) -> None:
        self.types = {each["name"]: each["data_type"] for each in config["output"]}

    def _samples(self, inputs: Mapping[str, NDArray[Any]]) -> Any:
        if self.takes_documents:
            return as_samples(inputs[INPUT]).ravel()
        if not self.columns:
            return as_samples(inputs[INPUT])
        import pandas  # The estimator was fitted on a data frame, and may select columns by name.

        if self.by_column:
            return pandas.DataFrame(
                {name: as_samples(inputs[name]).ravel() for name in self.columns}
            )
        return pandas.DataFrame(as_samples(inputs[INPUT]), columns=self.columns)

    def run(
        self, inputs: dict[str, NDArray[Any]], output_names: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        outputs: dict[str, NDArray[Any]] = {}
        for name in output_names:
            # A step with copy=False writes to its samples, so each method gets its own.
            samples = self._samples({key: array.copy() for key, array in inputs.items()})
            array = as_tensor(getattr(self.estimator, name)(samples))
            outputs[name] = array.astype(DTYPES.get(self.types[name], object), copy=False)
        return outputs
