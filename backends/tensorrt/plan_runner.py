"""Runs batches on one instance's execution contexts, of which each profile has its own."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorrt as trt
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils
from thalassa.hosted import ModelError

from .cuda_driver import Gpu, Memory
from .plan_file import Plan, Range, Shape, Tensor

Arrays = dict[str, NDArray[Any]]


class LateOutput(trt.IOutputAllocator):  # type: ignore[misc]
    """For an output whose shape depends on the data, and is known only as the engine runs."""

    def __init__(self, memory: Memory) -> None:
        trt.IOutputAllocator.__init__(self)
        self._memory = memory
        self.shape: Shape = ()

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        try:
            return self._memory.reserve(size)
        except ModelError as error:
            pb_utils.Logger.log_error(f"output '{tensor_name}': {error}")
            return 0

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)


def _misfit(ranges: Mapping[str, Range], inputs: Arrays) -> str | None:
    for name, (least, _, most) in ranges.items():
        shape = inputs[name].shape
        if len(shape) != len(least) or not all(a <= b <= c for a, b, c in zip(least, shape, most)):
            return (
                f"input '{name}' has shape {list(shape)}, but the engine's profile takes "
                f"{list(least)} to {list(most)}"
            )
    return None


def _distance(ranges: Mapping[str, Range], inputs: Arrays) -> int:
    pairs = (zip(inputs[name].shape, each.best) for name, each in ranges.items())
    return sum(abs(size - best) for pair in pairs for size, best in pair)


class Runner:
    def __init__(self, gpu: Gpu, plan: Plan, profiles: Sequence[int], strategy: str) -> None:
        self._gpu = gpu
        self._plan = plan
        self._memory = {each.name: Memory(gpu) for each in plan.tensors}
        self._late = {each.name: LateOutput(self._memory[each.name]) for each in plan.outputs}
        self._ranges = {profile: plan.ranges(profile) for profile in profiles}
        self._contexts = {each: self._create_context(each, strategy) for each in self._ranges}

    def _create_context(self, profile: int, strategy: str) -> Any:
        context = self._plan.engine.create_execution_context(
            getattr(trt.ExecutionContextAllocationStrategy, strategy)
        )
        self._check(context is not None, "get memory for an instance; lower the count")
        context.set_optimization_profile_async(profile, self._gpu.stream)
        self._gpu.wait()
        return context

    def _check(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise ModelError(f"TensorRT cannot {action} ({self._plan.log.take_errors()})")

    def _choose_context(self, inputs: Arrays) -> Any:
        """Of the profiles that take these shapes, the one that is tuned for the nearest."""
        misfits = {profile: _misfit(ranges, inputs) for profile, ranges in self._ranges.items()}
        fitting = [profile for profile, misfit in misfits.items() if not misfit]
        if not fitting:
            raise ValueError("; ".join(filter(None, misfits.values())))
        return self._contexts[min(fitting, key=lambda each: _distance(self._ranges[each], inputs))]

    def _bind_inputs(self, context: Any, inputs: Arrays) -> None:
        for tensor in self._plan.inputs:
            name, array = tensor.name, inputs[tensor.name]
            self._check(context.set_input_shape(name, array.shape), f"size input '{name}'")
            address = array.ctypes.data if tensor.on_host else self._memory[name].write(array)
            self._check(context.set_tensor_address(name, address), f"bind input '{name}'")
        try:
            context.infer_shapes()
        except RuntimeError:
            errors = self._plan.log.take_errors()
            raise ValueError(f"the inputs' shapes do not go together ({errors})") from None

    def _bind_output(self, context: Any, tensor: Tensor) -> NDArray[Any] | None:
        """The array to fill, or None if its shape is not known yet."""
        name = tensor.name
        shape = tuple(context.get_tensor_shape(name))
        if -1 in shape:
            self._check(context.set_output_allocator(name, self._late[name]), f"bind '{name}'")
            # An address left from an earlier batch may have been freed since.
            self._check(context.set_tensor_address(name, 0), f"bind output '{name}'")
            return None
        array = np.empty(shape, tensor.dtype)
        address = array.ctypes.data if tensor.on_host else self._memory[name].reserve(array.nbytes)
        self._check(context.set_tensor_address(name, address), f"bind output '{name}'")
        return array

    def _execute(self, context: Any, inputs: Arrays, wanted: Sequence[str]) -> Arrays:
        self._bind_inputs(context, inputs)
        bound = [(tensor, self._bind_output(context, tensor)) for tensor in self._plan.outputs]
        self._check(context.execute_async_v3(self._gpu.stream), "run the engine")
        outputs = {}
        for tensor, array in bound:
            if tensor.name in wanted:
                if array is None:
                    array = np.empty(self._late[tensor.name].shape, tensor.dtype)
                if not tensor.on_host:
                    self._memory[tensor.name].read_into(array)
                outputs[tensor.name] = array
        self._wait()  # Here, because `bound` must keep alive what the engine writes to.
        return outputs

    def _wait(self) -> None:
        """After a fault in a kernel, CUDA refuses this process for good; a new one is started."""
        try:
            self._gpu.wait()
        except ModelError as error:
            pb_utils.Logger.log_error(str(error))
            os._exit(1)

    def run(self, given: Arrays, wanted: Sequence[str]) -> Arrays:
        inputs = {}
        for tensor in self._plan.inputs:
            if tensor.name not in given:
                raise ValueError(f"the engine needs input '{tensor.name}', so it is not optional")
            array = np.require(given[tensor.name], requirements=["C", "A"])
            is_scalar = not tensor.shape and math.prod(array.shape) == 1
            inputs[tensor.name] = array.reshape(()) if is_scalar else array
        context = self._choose_context(inputs)
        try:
            return self._execute(context, inputs, wanted)
        except Exception:
            self._wait()
            raise
