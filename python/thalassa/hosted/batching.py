"""Joins requests into a batch and splits its outputs, by the rules of gather.c and scatter.c."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..worker.loading import ModelError

Arrays = dict[str, NDArray[Any]]


def _cut(array: NDArray[Any], lengths: Sequence[int]) -> list[NDArray[Any]]:
    ends = list(itertools.accumulate(lengths))
    return [array[start:end] for start, end in zip([0, *ends], ends)]


class Batching:
    """In both methods, `requests` holds each request's inputs. All have the same names."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._batches = config["max_batch_size"] > 0
        self._ragged = {
            each["name"] for each in config["input"] if each["allow_ragged_batch"] and self._batches
        }
        self._batch_inputs, self._batch_outputs = (
            {name: rule for rule in config[field] for name in rule["target_name"]}
            for field in ("batch_input", "batch_output")
        )
        self._output_dims = {
            each["name"]: each["reshape"]["shape"] if each.get("reshape") else each["dims"]
            for each in config["output"]
        }

    def join(self, requests: Sequence[Arrays]) -> Arrays:
        inputs = {}
        for name in requests[0]:
            parts = [
                each[name].ravel() if name in self._ragged else each[name] for each in requests
            ]
            inputs[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
        for name, rule in self._batch_inputs.items():
            sources = [each[rule["source_input"][0]] for each in requests]
            dtype = np.float32 if rule["data_type"] == "TYPE_FP32" else np.int32
            inputs[name] = np.asarray(self._batch_input(rule["kind"], sources), dtype)
        return inputs

    def _batch_input(self, kind: str, sources: Sequence[NDArray[Any]]) -> Any:
        counts = [each.size for each in sources]
        if kind == "BATCH_ELEMENT_COUNT":
            return counts
        if kind == "BATCH_ACCUMULATED_ELEMENT_COUNT":
            return np.cumsum(counts)
        if kind == "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO":
            return np.cumsum([0, *counts])
        if kind == "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE":
            return np.zeros(max(counts))
        batches = sources if self._batches else [each[None] for each in sources]
        shapes = [each.shape[1:] for each in batches for _ in range(len(each))]
        return np.ravel(shapes) if kind == "BATCH_ITEM_SHAPE_FLATTEN" else shapes

    def split(self, name: str, output: NDArray[Any], requests: Sequence[Arrays]) -> Sequence[Any]:
        """Each request's part of one output."""
        if name in self._batch_outputs:
            return self._split_like_input(name, output, requests)
        if len(requests) == 1:
            return [output]
        rows = [len(next(iter(each.values()))) for each in requests]
        if output.shape[:1] != (sum(rows),):
            raise ModelError(
                f"output '{name}' has shape {list(output.shape)} for {sum(rows)} rows, "
                "so it cannot be split; if the model does not batch, set max_batch_size: 0"
            )
        return _cut(output, rows)

    def _split_like_input(
        self, name: str, output: NDArray[Any], requests: Sequence[Arrays]
    ) -> Sequence[Any]:
        """Each part has the declared shape, with variable dimensions from the source input."""
        dims = [-1] * self._batches + [int(size) for size in self._output_dims[name]]
        sources = (each[self._batch_outputs[name]["source_input"][0]] for each in requests)
        shapes = [
            [
                source.shape[n] if size < 0 and n < source.ndim else size
                for n, size in enumerate(dims)
            ]
            for source in sources
        ]
        counts = [math.prod(shape) for shape in shapes]
        if -1 in shapes[0] or sum(counts) != output.size:
            raise ModelError(
                f"output '{name}' has {output.size} elements, but the shapes of its batch_output's "
                f"source_input call for {sum(counts)}; check the output's dims in the config"
            )
        return [part.reshape(shape) for part, shape in zip(_cut(output.ravel(), counts), shapes)]
