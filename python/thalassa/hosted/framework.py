from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils._datatypes import BF16, NAMES

from ..worker.loading import WITHHELD, ModelError, name_originals
from .batching import Arrays, Batching

__all__ = ["Device", "Framework", "ModelError", "Signature", "Spec"]

Config = dict[str, Any]
NUMBERS = {name: number for number, name in NAMES.items()}


class Spec(NamedTuple):
    """One tensor as the model file declares it, batch dimension included."""

    name: str
    data_type: str  # As in a config: "TYPE_FP32".
    shape: Sequence[int] | None  # -1 for a variable dimension; None if the rank is unknown.
    optional: bool = False


class Signature(NamedTuple):
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    # How the file shows that its first dimension is not a batch of separate rows, if it does.
    # The text follows the word "because".
    batching_obstacle: str | None = None


class Device(NamedTuple):
    kind: str  # "CPU", "GPU" or "MODEL".
    number: int


class Framework(ABC):
    """Strings are object arrays of `bytes`, and BF16 is uint16 that holds the bits."""

    # `run` has no side effects, so a failed batch is run again a request at a time, and the server
    # may run rows of its own to see whether they stay apart. Settle it in `load`.
    repeatable = True

    # Where this instance runs. It is set before `load`, which can put the weights straight there.
    device: Device
    # The cores that the cgroup and the affinity mask leave to the server. Also set before `load`.
    cpu_count: int

    _loaded = False

    def gpu_obstacle(self) -> str | None:
        """None if a GPU can be used. Asked before `load`, and only if one is there for the model.

        Otherwise the cause and the fix, to follow the word "because"; or "" for a framework that
        never uses a GPU. KIND_AUTO then means the CPU, and KIND_GPU is refused.
        """
        return ""

    @abstractmethod
    def load(self, path: str, config: Config) -> None:
        """Opens the model file. The config may not be complete yet."""

    def signature(self) -> Signature | None:
        """None if the file does not tell, and the config must."""
        return None

    def start(self, device: Device, config: Config) -> None:  # noqa: B027
        """Gets ready to run on `device`, with the complete config."""

    @abstractmethod
    def run(self, inputs: Arrays, output_names: Sequence[str]) -> Mapping[str, NDArray[Any]]:
        """Runs one batch. A ValueError or an IndexError is taken to be the request's fault."""

    def amend(self, config: Config) -> Config:
        """After `load`, with auto-complete on: the top-level fields of the config to replace."""
        return {}

    def place(
        self, device: tuple[str, int], path: str | bytes, settings: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """Sets the device, the model's file and the --backend-config `settings`, before `load`."""
        self.device = Device(*device)
        self.settings = {os.fsdecode(key): os.fsdecode(value) for key, value in settings}
        self._path = os.fsdecode(path)

    def _load_once(self, config: Config) -> None:
        if not self._loaded:
            self.load(self._path, config)
            self._loaded = True

    def describe_to_server(
        self, config_json: str, is_offered_gpu: bool, *place: Any
    ) -> tuple[str | None, Any]:
        config = json.loads(config_json)
        self.place(*place)
        obstacle = self.gpu_obstacle() if is_offered_gpu else None
        if obstacle is not None and self.device.kind == "GPU":
            self.device = Device("CPU", 0)
            self._path = os.path.join(pb_utils.get_model_dir(), config["default_model_filename"])
        self._load_once(config)
        signature = self.signature()
        if signature is None:
            return obstacle, None
        sides = (list(map(_spec_on_wire, side)) for side in (signature.inputs, signature.outputs))
        return obstacle, (*sides, bool(self.repeatable), signature.batching_obstacle)

    def initialize(self, args: Mapping[str, str]) -> None:
        config = json.loads(args["model_config"])
        self._batching = Batching(config)
        self._model_name = args["model_name"]
        self._bf16 = {each["name"] for each in config["output"] if each["data_type"] == NAMES[BF16]}
        self._load_once(config)
        self.start(self.device, config)

    def execute(
        self, requests: Sequence[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        try:
            return self._run_together(requests)
        except Exception as error:
            if len(requests) > 1 and self.repeatable:
                return [_copy(self.execute([request])[0]) for request in requests]
            failure = pb_utils.InferenceResponse(
                error=_report(self._model_name, error, len(requests) == 1)
            )
            return [failure] * len(requests)

    def _run_together(
        self, requests: Sequence[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        # The scheduler joins only requests that have the same inputs.
        inputs = [{each._name: each._array for each in request._inputs} for request in requests]
        wanted = list(dict.fromkeys(name for each in requests for name in each._output_names))
        outputs = self.run(self._batching.join(inputs), wanted)
        parts = {name: self._batching.split(name, each, inputs) for name, each in outputs.items()}
        return [self._response(request, parts, n) for n, request in enumerate(requests)]

    def _response(
        self, request: pb_utils.InferenceRequest, outputs: Mapping[str, Sequence[Any]], part: int
    ) -> pb_utils.InferenceResponse:
        tensors = []
        for name in request._output_names:
            if name in outputs:
                tensor = pb_utils.Tensor(name, np.atleast_1d(outputs[name][part]))
                if name in self._bf16 and tensor._array.dtype == np.uint16:
                    tensor._dtype = BF16
                tensors.append(tensor)
        return pb_utils.InferenceResponse(tensors)


def _copy(response: pb_utils.InferenceResponse) -> pb_utils.InferenceResponse:
    """Copies an output, since a framework may reuse its memory in the next run."""
    return pb_utils.InferenceResponse([each._copy() for each in response._outputs], response._error)


def _report(model: str, error: Exception, ran_alone: bool) -> pb_utils.TritonError:
    """Logs why a run failed, and returns what its clients may be told."""
    kind = type(error).__name__
    text = name_originals(str(error) if isinstance(error, ModelError) else f"{kind}: {error}")
    if ran_alone and isinstance(error, (ValueError, IndexError)):
        pb_utils.Logger.log_info(f"model '{model}' refused a request: {text}")
        return pb_utils.TritonError(text, pb_utils.TritonError.INVALID_ARG)
    pb_utils.Logger.log_error(f"model '{model}' failed: {text}")
    return pb_utils.TritonError(text if ran_alone else f"{kind} {WITHHELD}")


def _spec_on_wire(spec: Spec) -> tuple[Any, ...]:
    shape = None if spec.shape is None else [int(size) for size in spec.shape]
    return str(spec.name), NUMBERS.get(spec.data_type, 0), shape, bool(spec.optional)
