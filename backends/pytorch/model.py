"""PyTorch in the Python worker, on whichever torch package its interpreter has."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils
from thalassa.hosted import Device, Framework, ModelError, Signature

from .effects import Effects
from .exported import Compiled, Exported
from .files import Format, identify
from .modules import Module
from .program import DATA_TYPES, Config, Parameters, Program
from .scripted import Scripted


def open_program(path: str, config: Config) -> Program:
    source = os.path.join(os.path.dirname(path), "model.py")
    follows_runtime = config["runtime"].endswith(".py")
    may_be_weights = follows_runtime and os.path.basename(path) == "model.pt"
    if os.path.exists(source) and (may_be_weights or not os.path.exists(path)):
        path = source
    if path.endswith(".py"):
        return Module(path, config)
    kind = identify(path)
    if kind is Format.TORCHSCRIPT:
        return Module(path, config) if follows_runtime else Scripted(path, config)
    return Compiled(path, config) if kind is Format.COMPILED else Exported(path, config)


def read_effects(program: Program, name: str) -> Effects:
    try:
        return program.effects()
    except Exception as error:  # torch promises no stable interface to its graphs.
        pb_utils.Logger.log_warn(
            f"model '{name}' is taken to keep state, because its graph cannot be read: {error!r}"
        )
        return Effects()


def torch_device(device: Device) -> torch.device | None:
    """None leaves each weight where it was saved."""
    if device.kind != "GPU":
        return torch.device("cpu") if device.kind == "CPU" else None
    torch.cuda.set_device(device.number)
    return torch.device("cuda", device.number)


def set_threads(parameters: Parameters, is_module: bool, cores: int) -> None:
    if is_module:  # Triton's names and defaults for `runtime: "model.py"`.
        intra = parameters.count("NUM_THREADS", 1)
        inter = parameters.count("NUM_INTEROP_THREADS", 1)
    else:
        intra = parameters.count("INTRA_OP_THREAD_COUNT", cores)
        inter = parameters.count("INTER_OP_THREAD_COUNT", cores)
    torch.set_num_threads(intra)
    if torch.get_num_interop_threads() != inter:
        torch.set_num_interop_threads(inter)


def apply_switches(parameters: Parameters) -> None:
    torch.backends.cudnn.enabled = not parameters.switch("DISABLE_CUDNN")
    torch._C._set_graph_executor_optimize(not parameters.switch("DISABLE_OPTIMIZED_EXECUTION"))
    for key, setter in (
        ("ENABLE_JIT_EXECUTOR", torch._C._jit_set_profiling_executor),
        ("ENABLE_JIT_PROFILING", torch._C._jit_set_profiling_mode),
        ("ENABLE_TENSOR_FUSER", torch._C._jit_set_texpr_fuser_enabled),
    ):
        if (value := parameters.switch(key)) is not None:
            setter(value)


def choose_modes(parameters: Parameters, effects: Effects) -> tuple[bool, bool]:
    """Whether to run in inference mode, and whether to record gradients.

    A model that is shown to use no gradients gets none: if it keeps state, their record would grow
    with every run.
    """
    inference_mode = parameters.switch("INFERENCE_MODE")
    if inference_mode is None:
        inference_mode = not effects.takes_gradients
    return inference_mode, not inference_mode and effects.takes_gradients is not False


class TritonPythonModel(Framework):
    def gpu_obstacle(self) -> str | None:
        if torch.cuda.is_available():
            return None
        return f"torch {torch.__version__} cannot use it; install a build of torch for your CUDA"

    def load(self, path: str, config: Config) -> None:
        for library in (config.get("model_operations") or {}).get("op_library_filename", []):
            torch.ops.load_library(library)
        self.program = open_program(path, config)
        self.effects = read_effects(self.program, config["name"])
        self.repeatable = self.effects.is_pure
        if self.effects.is_training:
            pb_utils.Logger.log_warn(
                f"model '{config['name']}' was saved in training mode, so its answers may vary and "
                "may depend on other requests; call eval() before exporting or tracing it"
            )

    def signature(self) -> Signature | None:
        return self.program.signature()

    def start(self, device: Device, config: Config) -> None:
        parameters = Parameters(config)
        set_threads(parameters, isinstance(self.program, Module), self.cpu_count)
        apply_switches(parameters)
        if parameters.switch("ENABLE_WEIGHT_SHARING"):
            pb_utils.Logger.log_warn(
                f"model '{config['name']}': ENABLE_WEIGHT_SHARING has no effect on this server, "
                "where each instance is a process with its own weights; leave it out"
            )
        self.inference_mode, self.has_gradients = choose_modes(parameters, self.effects)
        self.cleans_cache = parameters.switch("ENABLE_CACHE_CLEANING")
        self.declared = {each["name"]: each["data_type"] for each in config["output"]}
        self.bf16 = {each["name"] for each in config["input"] if each["data_type"] == "TYPE_BF16"}
        self.input_device = self.program.start(torch_device(device), config)

    def run(
        self, inputs: Mapping[str, NDArray[Any]], output_names: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        with torch.inference_mode(self.inference_mode), torch.set_grad_enabled(self.has_gradients):
            values = {name: self.to_value(name, array) for name, array in inputs.items()}
            results = self.program.call(values, output_names)
            outputs = {name: self.to_array(name, value) for name, value in results.items()}
        if self.cleans_cache:
            torch.cuda.empty_cache()
        return outputs

    def to_value(self, name: str, array: NDArray[Any]) -> Any:
        """A copy, because a model may change or keep its inputs."""
        if array.dtype == object:
            return array.ravel().tolist()
        if name in self.bf16:
            return torch.tensor(array.view(np.int16), device=self.input_device).view(torch.bfloat16)
        return torch.tensor(array, device=self.input_device)

    def to_array(self, name: str, value: Any) -> NDArray[Any]:
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return np.array([each.encode() for each in value], object)
        if not isinstance(value, torch.Tensor) or str(value.dtype) not in DATA_TYPES:
            what = value.dtype if isinstance(value, torch.Tensor) else type(value).__name__
            raise ModelError(
                f"output '{name}' is a {what}, which the protocol cannot carry; "
                "convert it in forward"
            )
        returned = DATA_TYPES[str(value.dtype)]
        if self.program.checks_data_types and self.declared.get(name, returned) != returned:
            raise ModelError(
                f"output '{name}' is {self.declared[name]} in the config, but the model returned "
                f"{returned}; write data_type: {returned}"
            )
        tensor = value.detach().to_dense().cpu()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy(force=True)).view(np.uint16)
        return np.asarray(tensor.numpy(force=True))
