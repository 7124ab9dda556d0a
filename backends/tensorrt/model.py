"""The TensorRT backend. It has run only against mocks of TensorRT and CUDA, not on a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from thalassa.hosted import Device, Framework, ModelError, Signature, Spec

from .cuda_driver import Gpu

if TYPE_CHECKING:
    from .plan_file import Tensor

Config = dict[str, Any]
STRATEGY = "execution_context_allocation_strategy"


def _listed_rank(entry: Config) -> int:
    return len(entry["reshape"]["shape"] if "reshape" in entry else entry["dims"])


class TritonPythonModel(Framework):
    def gpu_obstacle(self) -> None:
        return None

    def load(self, path: str, config: Config) -> None:
        if self.device.kind != "GPU":
            raise ModelError(
                "a TensorRT engine runs only on a GPU; write instance_group { kind: KIND_GPU }, "
                "which also tells why none is used, or serve the ONNX file that it was built from"
            )
        # Imported late, so that a machine without a GPU is not first told to install TensorRT.
        from .plan_file import Plan

        self._gpu = Gpu(self.device.number)
        self._plan = Plan(path, self.settings)
        self._batch_size = config["max_batch_size"]

    def _profiles(self, group: Config) -> list[int]:
        return [self._plan.profile_index(name) for name in group.get("profile") or ["0"]]

    def _largest_batch(self, profiles: Iterable[int]) -> int:
        def largest(profile: int) -> int:
            return min((each.most[0] for each in self._plan.ranges(profile).values()), default=0)

        return max(map(largest, profiles))

    def _has_batch(self, tensors: Iterable[Tensor]) -> bool:
        return all(each.shape[:1] == (-1,) and not each.on_host for each in tensors)

    def amend(self, config: Config) -> Config:
        ranks = {each.name: len(each.shape) for each in self._plan.tensors}
        listed = [*config["input"], *config["output"]]
        lists_batch = any(_listed_rank(each) == ranks.get(each["name"]) for each in listed)
        if config["max_batch_size"] or lists_batch or not self._has_batch(self._plan.tensors):
            return {}
        groups = config["instance_group"] or [{}]
        return {"max_batch_size": min(self._largest_batch(self._profiles(g)) for g in groups)}

    def signature(self) -> Signature:
        def spec(tensor: Tensor) -> Spec:
            # An engine that was built for exactly one row can serve batches of one.
            is_batch = self._batch_size == 1 and tensor.shape[:1] == (1,)
            shape = (-1, *tensor.shape[1:]) if is_batch else tensor.shape
            return Spec(tensor.name, tensor.data_type, shape)

        if self._batch_size and any(each.on_host for each in self._plan.tensors):
            raise ModelError("an engine with shape tensors cannot batch; set max_batch_size: 0")
        return Signature(list(map(spec, self._plan.inputs)), list(map(spec, self._plan.outputs)))

    def initialize(self, args: Mapping[str, str]) -> None:
        self._group_name = args["model_instance_name"].rpartition("_")[0]
        super().initialize(args)

    def start(self, device: Device, config: Config) -> None:
        from .plan_runner import Runner

        group = next(
            each
            for each in config["instance_group"]
            if each["name"] == self._group_name and device.number in each["gpus"]
        )
        profiles = self._profiles(group)
        size = config["max_batch_size"]
        if size and size > (largest := self._largest_batch(profiles)):
            raise ModelError(
                f"max_batch_size is {size}, but profile {', '.join(map(str, profiles))} of the "
                f"engine takes at most {largest} rows; write max_batch_size: {largest}, or rebuild "
                "it with larger --maxShapes"
            )
        strategy = config["parameters"].get(STRATEGY, {}).get("string_value", "STATIC")
        if strategy not in ("STATIC", "ON_PROFILE_CHANGE"):
            raise ModelError(f"{STRATEGY} is '{strategy}'; give STATIC or ON_PROFILE_CHANGE")
        self._runner = Runner(self._gpu, self._plan, profiles, strategy)

    def run(
        self, inputs: dict[str, NDArray[Any]], output_names: Sequence[str]
    ) -> dict[str, NDArray[Any]]:
        return self._runner.run(inputs, output_names)
