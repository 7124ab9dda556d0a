"""Follows each column through a fitted estimator, to the steps that show what it held."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Optional, Union

import numpy as np

from . import boosters
from .columns import Column

LIBRARIES = ("sklearn", "xgboost", "lightgbm")
# Where an estimator keeps the fitted ones that it hands its input to.
INNER = (
    "best_estimator_",
    "calibrated_classifiers_",
    "estimators_",
    "estimator_",
    "regressor_",
    "transformer_list",
    "_preprocessor",
)
# These look at their input only through such inner estimators.
DELEGATING = (
    "sklearn.calibration",
    "sklearn.compose._target",
    "sklearn.ensemble._stacking",
    "sklearn.ensemble._voting",
    "sklearn.model_selection",
    "sklearn.multiclass",
    "sklearn.multioutput",
    "sklearn.pipeline",
)
# Attributes that have the dtype of the numbers that a step was fitted on.
LIKE_INPUT = ("_fit_dtype", "center_", "cluster_centers_", "coef_", "components_", "data_min_")

# The columns that reach a step: by position, with None for a computed one; or by name, after a
# step that may have added some or moved them.
Flow = Union[list[Optional[Column]], dict[str, Column]]


def _is_estimator(value: Any) -> bool:
    methods = ("fit", "transform", "predict", "predict_proba")
    return not isinstance(value, type) and any(hasattr(type(value), name) for name in methods)


def _estimators_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _estimators_in(item)
    elif _is_estimator(value) and not type(value).__module__.startswith("pandas"):
        yield value


def _attributes(part: Any) -> dict[str, Any]:
    return getattr(part, "__dict__", {})


def all_parts(estimator: Any) -> list[Any]:
    """The estimator and those within it, outer and earlier ones first."""
    found: dict[int, Any] = {}
    waiting = [estimator]
    while waiting:
        part = waiting.pop()
        if id(part) not in found:
            found[id(part)] = part
            waiting += reversed(list(_estimators_in(list(_attributes(part).values()))))
    return list(found.values())


def is_users_code(part: Any) -> bool:
    """Whether it may do anything at all to its input."""
    if type(part).__name__ == "FunctionTransformer":
        function = part.func.func if isinstance(part.func, functools.partial) else part.func
        is_known = function is None or isinstance(function, np.ufunc)
        return not is_known and not str(getattr(function, "__module__", "")).startswith("sklearn.")
    return type(part).__module__.partition(".")[0] not in LIBRARIES


def names_of(part: Any) -> list[str]:
    names = [str(name) for name in getattr(part, "feature_names_in_", [])]
    return [] if names == [f"Column_{i}" for i in range(len(names))] else names  # LightGBM's.


def _plain(name: str) -> str:
    return name.replace(" ", "_")  # As LightGBM records it.


def _present(flow: Flow) -> list[Column]:
    return [each for each in (flow.values() if isinstance(flow, dict) else flow) if each]


def _use(flow: Flow) -> None:
    for column in _present(flow):
        column.is_used = True


def _align(part: Any, flow: Flow) -> list[Column | None]:
    """The flow as one entry for each feature of `part`."""
    names, width = names_of(part), getattr(part, "n_features_in_", len(flow))
    if isinstance(flow, list):
        return [*flow, *[None] * (width - len(flow))]
    if names:
        return [flow.get(_plain(name)) for name in names]
    return [*flow.values()] if len(flow) == width else [None] * width


def _only_delegates(part: Any) -> bool:
    members = [member for _, member in getattr(part, "transformer_list", [])]
    passes_through = getattr(part, "passthrough", False) or "passthrough" in members
    return type(part).__module__.startswith(DELEGATING) and not passes_through


def _was_fitted_on_fp32(part: Any) -> bool:
    values = (_attributes(part).get(name) for name in LIKE_INPUT)
    return any(str(getattr(value, "dtype", value)) == "float32" for value in values)


class Lineage:
    def __init__(self, category_columns: Collection[str]) -> None:
        self._category_columns = category_columns
        self.lacks_categories = False  # XGBoost saved only the codes of some.

    def annotate(self, estimator: Any, columns: Iterable[Column]) -> None:
        _use(self._follow(estimator, list(columns)))

    def _follow(self, part: Any, flow: Flow) -> Flow:
        """Notes what `part` shows of the columns, and returns those that it passes on unchanged."""
        kind = type(part).__name__
        if part is None or isinstance(part, str):
            return [] if part == "drop" else flow
        if kind in ("FrozenEstimator", "_CalibratedClassifier"):
            return self._follow(part.estimator, flow)
        if "steps" in _attributes(part):
            _use(flow if is_users_code(part) else [])
            for _, step in part.steps:
                flow = self._follow(step, flow)
            return flow
        if is_users_code(part):
            return self._follow_code(part, flow)
        if kind == "FunctionTransformer" and part.func is None:
            return flow
        columns = _align(part, flow)
        if "transformers_" in _attributes(part):
            return self._follow_branches(part, columns)
        if not _only_delegates(part):
            _use(columns)
        if _was_fitted_on_fp32(part):
            for column in _present(columns):
                column.was_fp32 |= not column.is_behind_code
        if kind == "SimpleImputer" and hasattr(part, "statistics_"):
            return self._follow_imputer(part, columns)
        self._follow_inner(part, columns)
        self._note_categories(part, columns)
        return {}

    def _follow_code(self, part: Any, flow: Flow) -> Flow:
        for column in _present(flow):
            column.is_used = column.is_behind_code = True
        by_name = {_plain(column.name): column for column in _present(flow)}
        for inner in _estimators_in(list(_attributes(part).values())):
            self._follow(inner, by_name)
        return by_name

    def _follow_branches(self, part: Any, columns: list[Column | None]) -> Flow:
        passed: list[Column | None] = []
        for name, branch, _ in part.transformers_:
            chosen = [columns[i] for i in part._transformer_to_input_indices[name]]
            flow = self._follow(branch, chosen)
            place = part.output_indices_[name]
            width = place.stop - place.start
            kept = flow if isinstance(flow, list) else []
            _use(flow if isinstance(flow, dict) else kept[width:])
            passed += [*kept, *[None] * width][:width]
        return passed

    def _follow_imputer(self, part: Any, columns: list[Column | None]) -> Flow:
        for column, value in zip(columns, part.statistics_):
            if column and isinstance(value, str):
                column.kind = "string"
            if column and part.missing_values is None:
                column.missing = None
        keeps_empty = getattr(part, "keep_empty_features", False)
        return [c for c, value in zip(columns, part.statistics_) if keeps_empty or value == value]

    def _follow_inner(self, part: Any, columns: list[Column | None]) -> None:
        inner = list(_estimators_in([_attributes(part).get(name) for name in INNER]))
        if not inner:
            _use(columns)
        subsets = getattr(part, "estimators_features_", [range(len(columns))] * len(inner))
        for each, subset in zip(inner, subsets):
            if getattr(each, "n_features_in_", len(subset)) == len(subset):
                _use(self._follow(each, [columns[i] for i in subset]))
            else:
                _use(columns)

    def _note_categories(self, part: Any, columns: list[Column | None]) -> None:
        if hasattr(part, "build_analyzer"):
            for column in _present(columns):
                column.kind = "string"
        for entry, values in zip(columns, getattr(part, "categories_", [])):
            if entry:
                entry.add_categories(values)
        booster = _attributes(part).get("_Booster")
        if booster is None:
            return
        is_lightgbm = hasattr(booster, "pandas_categorical")
        if is_lightgbm:
            found = boosters.lightgbm_categories(booster, self._category_columns)
        else:
            found = boosters.xgboost_categories(booster)
        for position, levels in found.items():
            entry = columns[position]
            self.lacks_categories |= bool(entry and levels is None and not entry.is_behind_code)
            if entry and levels is not None:
                entry.levels = levels
                entry.takes_new_levels &= is_lightgbm
                entry.add_categories(levels)
