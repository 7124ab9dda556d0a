"""A mock of TensorRT's Python bindings, on the mock CUDA driver.

An engine is b"ftrt" and JSON: tensors as {name: [type, shape]}, profiles as {name: [least, best,
most]}, and for each output a NumPy expression. test_gpu_abi.py holds every public name and
parameter here to the real bindings.
"""

import ctypes
import json
import os
from enum import Enum

import numpy as np

__version__ = os.environ.get("MOCK_TENSORRT_VERSION", "10.16.1.11")
_cuda = ctypes.CDLL("libcuda.so.1")
_DTYPES = {"BOOL": "?", "INT32": "i4", "INT64": "i8", "HALF": "f2", "BF16": "u2", "FLOAT": "f4"}

DataType = Enum("DataType", [*_DTYPES, "FP8"])
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = Enum("TensorLocation", "DEVICE HOST")
TensorFormat = Enum("TensorFormat", "LINEAR CHW32")
ExecutionContextAllocationStrategy = Enum("Strategy", "STATIC ON_PROFILE_CHANGE")


class ILogger:
    Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING")

    def log(self, severity, msg):
        raise NotImplementedError


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


class Runtime:
    engine_host_code_allowed = False

    def __init__(self, logger):
        self._error = lambda text: logger.log(ILogger.Severity.ERROR, text)

    def deserialize_cuda_engine(self, serialized_engine):
        assert _cuda.mock_current_gpu() >= 0
        try:
            plan = json.loads(serialized_engine[4:])
        except ValueError:
            return self._error("Trying to load an engine with incompatible serialization version")
        if "error" in plan:
            return self._error(plan["error"])
        if plan.get("has_host_code") and not self.engine_host_code_allowed:
            return self._error("Cannot deserialize engine with lean runtime")
        if "plugin" in plan and plan["plugin"] not in open("/proc/self/maps").read():  # noqa: SIM115
            return self._error("Cannot find plugin")
        return ICudaEngine(plan, self._error)


class ICudaEngine:
    num_io_tensors = num_optimization_profiles = 0

    def __init__(self, plan, error):
        self._plan, self._error = plan, error
        self._tensors = {**plan["inputs"], **plan["outputs"]}
        self.num_io_tensors = len(self._tensors)
        self.num_optimization_profiles = len(plan["profiles"])

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode["INPUT" if name in self._plan["inputs"] else "OUTPUT"]

    def get_tensor_dtype(self, name):
        return DataType[self._tensors[name][0]]

    def get_tensor_shape(self, name):
        return self._tensors[name][1]

    def get_tensor_location(self, name):
        return TensorLocation["HOST" if name in self._plan.get("on_host", []) else "DEVICE"]

    def get_tensor_format(self, name):
        return TensorFormat[self._plan.get("format", "LINEAR")]

    def get_tensor_profile_shape(self, name, profile_index):
        return self._plan["profiles"][profile_index][name]

    def create_execution_context(self, strategy):
        assert isinstance(strategy, ExecutionContextAllocationStrategy)
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._plan = engine, engine._plan
        self._shapes, self._addresses, self._allocators = {}, {}, {}

    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._profile, self._stream = profile_index, ctypes.c_void_p(stream_handle)
        return True

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return len(shape) == len(self._engine.get_tensor_shape(name))

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name, output_allocator):
        self._allocators[name] = output_allocator
        return isinstance(output_allocator, IOutputAllocator)

    def _copy(self, name, array, to_engine):
        address, host = self._addresses[name], array.ctypes.data
        assert address, f"{name} has no address"
        ends = (host, address) if to_engine else (address, host)
        if name in self._plan.get("on_host", []):
            ctypes.memmove(*ends, array.nbytes)
        else:
            copy = _cuda.cuMemcpyDtoHAsync_v2 if to_engine else _cuda.cuMemcpyHtoDAsync_v2
            size = ctypes.c_size_t(array.nbytes)
            assert not copy(*map(ctypes.c_void_p, ends), size, self._stream)
        return array

    def _compute(self, name):
        names = {"np": np, "gpu": _cuda.mock_current_gpu(), "profile": self._profile}
        for each, (kind, _) in self._plan["inputs"].items():
            names[each] = self._copy(each, np.empty(self._shapes[each], _DTYPES[kind]), True)
        kind, _, expression = self._plan["outputs"][name]
        return np.array(eval(expression, names), _DTYPES[kind], order="C")

    def infer_shapes(self):
        try:
            for name in self._plan["outputs"]:
                self._compute(name)
        except ValueError as error:
            self._engine._error(str(error))
            raise RuntimeError("infer_shapes error code: -1") from None
        return []

    def get_tensor_shape(self, name):
        is_late = name in self._plan.get("late", [])
        return self._engine.get_tensor_shape(name) if is_late else self._compute(name).shape

    def execute_async_v3(self, stream_handle):
        assert stream_handle == self._stream.value
        for name in self._plan["outputs"]:
            array = self._compute(name)
            if name in self._plan.get("late", []):
                allocator = self._allocators[name]
                self._addresses[name] = allocator.reallocate_output_async(
                    name, self._addresses[name], array.nbytes, 256, stream_handle
                )
                allocator.notify_shape(name, array.shape)
            self._copy(name, array, False)
            if self._plan.get("faults_on") in array:
                _cuda.mock_fault()
        return True
