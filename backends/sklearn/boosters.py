"""The pandas category columns that an XGBoost or LightGBM estimator was fitted on."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalassa.hosted import ModelError

# How XGBoost numbers the types of integer categories. It refuses a frame that has another.
XGBOOST_INTEGERS = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))

# By position, the values of each category column in the order of their codes; None if not saved.
Categories = dict[int, "NDArray[Any] | None"]


def xgboost_categories(booster: Any) -> Categories:
    positions = [i for i, kind in enumerate(booster.feature_types or []) if kind == "c"]
    if not positions:
        return {}
    # Booster.get_categories would need pyarrow. No string can hold the quotes that mark the part.
    rest = booster.save_raw("json").partition(b'"cats":{"enc":')[2]
    lists = json.loads(rest.partition(b',"feature_segments"')[0] or "[]")
    return {i: _xgboost_values(lists[i]) if lists else None for i in positions}


def _xgboost_values(saved: dict[str, Any]) -> NDArray[Any]:
    if "offsets" not in saved:
        return np.array(saved["values"]).astype(XGBOOST_INTEGERS[saved["type"]])
    text, offsets = bytes(each % 256 for each in saved["values"]), saved["offsets"]
    return np.array([text[a:b].decode() for a, b in zip(offsets, offsets[1:])], object)


class Profile(NamedTuple):
    """What LightGBM saw of a column in training. `span` is None if it could not split on it."""

    span: tuple[float, float] | None
    is_categorical: bool

    @classmethod
    def read(cls, info: str, is_declared: bool) -> Profile:
        if info == "none":
            return cls(None, is_declared)
        values = [float(each) for each in info.strip("[]").split(":")]
        is_range = info.startswith("[")
        return cls((values[0] if is_range else 0.0, max(values)), not is_range)

    def fits(self, count: int, tightly: bool) -> bool:
        if tightly and not self.is_categorical:
            return self.span == (0, count - 1)
        return all(0 <= end < count and end.is_integer() for end in self.span or ())


def _placements(
    profiles: list[Profile], lists: list[Any], required: Collection[int], tightly: bool = False
) -> list[list[int]]:
    """Up to two ways to lay the lists, in order, over columns that include the required ones."""
    ways: list[list[list[int]]] = [[[]], *([] for _ in lists)]  # By the number of lists laid.
    for position, profile in enumerate(profiles):
        before = ways
        ways = [[] if position in required else list(each) for each in before]
        for laid, values in enumerate(lists):
            if profile.fits(len(values), tightly):
                ways[laid + 1] = [*ways[laid + 1], *([*way, position] for way in before[laid])][:2]
    return ways[-1]


def lightgbm_categories(booster: Any, chosen: Collection[str]) -> Categories:
    """LightGBM does not record which columns its lists of categories belong to.

    They are worked out as in backends/fil/lightgbm_columns.c, which explains how.
    """
    lists = booster.pandas_categorical
    if not lists:
        return {}
    text = booster.model_to_string(num_iteration=1)
    infos = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    declared = text.partition("\n[categorical_feature: ")[2].partition("]")[0].split(",")
    profiles = [Profile.read(info, str(i) in declared) for i, info in enumerate(infos)]
    if chosen:
        names = {name.replace(" ", "_") for name in chosen}
        named = [i for i, name in enumerate(booster.feature_name()) if name in names]
        ways = [named] if len(named) == len(lists) else []
    else:
        required = {i for i, profile in enumerate(profiles) if profile.is_categorical}
        if not _placements(profiles, lists, required):
            required = set()
        ways = _placements(profiles, lists, required)
        if len(ways) > 1:
            ways = _placements(profiles, lists, required, tightly=True)
    if len(ways) != 1:
        raise ModelError(
            f"LightGBM was fitted on {len(lists)} pandas category columns among "
            f"{booster.feature_name()}, and does not show which they are; name them in the config, "
            'as in parameters { key: "category_columns" value { string_value: "size,city" } }'
        )
    has_strings = [any(isinstance(value, str) for value in values) for values in lists]
    return {
        position: np.array(values, object if is_text else None)
        for position, values, is_text in zip(ways[0], lists, has_strings)
    }
