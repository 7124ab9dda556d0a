""".pt2 files: programs from torch.export.save, and packages that AOTInductor compiled."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from thalassa.hosted import ModelError, Signature, Spec

from .effects import Effects
from .graphs import effects_of_export
from .program import DATA_TYPES, Config, Program, Values, device_of, tensors_of


def _paths(spec: Any) -> list[list[Any]]:
    """The keys that lead to each leaf."""
    tree = pytree.tree_unflatten(range(spec.num_leaves), spec)
    return [
        [getattr(step, dataclasses.fields(step)[0].name) for step in path]
        for path, _ in pytree.tree_flatten_with_path(tree)[0]
    ]


def _spell(root: str, keys: Sequence[Any]) -> str:
    return root + "".join(f"[{key}]" for key in keys)


def _input_names(spec: Any) -> list[list[str]]:
    """Each leaf's names, of which the first is the one that it gets with no config."""
    return [
        [f"INPUT__{n}", _spell("KWARGS" if is_keyword else "ARGS", keys)]
        for n, (is_keyword, *keys) in enumerate(_paths(spec))
    ]


def _output_names(spec: Any) -> list[list[str]]:
    return [[f"OUTPUT__{n}", _spell("RESULT", keys)] for n, keys in enumerate(_paths(spec))]


def _working_names(leaves: Sequence[Sequence[str]]) -> str:
    return ", ".join(f"{first} (or {' or '.join(others)})" for first, *others in leaves)


def _place(config: Config, role: str, leaves: Sequence[Sequence[str]]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for name in tensors_of(config, role):
        position = next((n for n, names in enumerate(leaves) if name in names), None)
        if position is None or position in positions.values():
            fault = (
                f"has no {role} '{name}'" if position is None else f"has {role} '{name}' already"
            )
            raise ModelError(f"the model {fault}; its {role}s are {_working_names(leaves)}")
        positions[name] = position
    return positions


def _complete(positions: Mapping[str, int], leaves: Sequence[Sequence[str]]) -> dict[str, int]:
    rest = {names[0]: n for n, names in enumerate(leaves) if n not in positions.values()}
    return {**positions, **rest}


def _tensors(positions: Mapping[str, int], examples: Sequence[Any]) -> Values:
    named = {name: examples[n] for name, n in positions.items()}
    return {name: each for name, each in named.items() if isinstance(each, torch.Tensor)}


def _specs(tensors: Values) -> list[Spec]:
    return [
        Spec(
            name,
            DATA_TYPES.get(str(each.dtype), ""),
            [size if isinstance(size, int) else -1 for size in each.shape],
        )
        for name, each in tensors.items()
    ]


def _symbols(size: Any) -> set[str]:
    """Those that start with "u" stand for sizes that only the data can tell."""
    return set() if isinstance(size, int) else set(map(str, size.node.expr.free_symbols))


def _batching_obstacle(inputs: Values, outputs: Values) -> str | None:
    """In a batch, one size is the first dimension of every tensor, and no other depends on it."""
    shapes = {f"input '{name}'": each.shape for name, each in inputs.items()}
    leader = next((name for name, shape in shapes.items() if shape and _symbols(shape[0])), None)
    if leader is None:
        return None  # The shapes show that there is no batch dimension.
    rows = shapes[leader][0]
    shapes.update((f"output '{name}'", each.shape) for name, each in outputs.items())
    for name, shape in shapes.items():
        if not shape:
            return f"{name} is a scalar"
        if any(each.startswith("u") for each in _symbols(shape[0])):
            return f"the first dimension of {name} depends on the data"
        if str(shape[0]) != str(rows):
            return f"the first dimension of {name} is not that of {leader}"
        if any(_symbols(size) & _symbols(rows) for size in shape[1:]):
            return f"a later dimension of {name} depends on the first"
    return None


class Exported(Program):
    def __init__(self, path: str, config: Config) -> None:
        with open(path, "rb") as file:  # By name, torch wants the suffix .pt2.
            self.program = program = torch.export.load(file)
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}

        def examples(specs: Sequence[Any], kind: str) -> list[Any]:
            """Placeholders for the tensors. Anything else was fixed when the model was exported."""
            arguments = (each.arg for each in specs if each.kind.name == kind)
            return [
                each.value if hasattr(each, "value") else values[each.name] for each in arguments
            ]

        self.examples = examples(program.graph_signature.input_specs, "USER_INPUT")
        self.results = examples(program.graph_signature.output_specs, "USER_OUTPUT")
        inputs = _input_names(program.call_spec.in_spec)
        for names, argument in zip(inputs, program.graph_signature.user_inputs):
            names += [argument] if isinstance(argument, str) else []
        outputs = _output_names(program.call_spec.out_spec)
        self.inputs = _complete(_place(config, "input", inputs), inputs)
        self.outputs = _complete(_place(config, "output", outputs), outputs)

    def effects(self) -> Effects:
        return effects_of_export(self.program)

    def signature(self) -> Signature:
        inputs, outputs = _tensors(self.inputs, self.examples), _tensors(self.outputs, self.results)
        return Signature(_specs(inputs), _specs(outputs), _batching_obstacle(inputs, outputs))

    def start(self, device: torch.device | None, config: Config) -> torch.device:
        tensors = [*self.examples, *self.program.state_dict.values()]
        if device and any(getattr(each, "device", device) != device for each in tensors):
            from torch.export.passes import move_to_device_pass

            self.program = move_to_device_pass(self.program, device)
        self.module = self.program.module()
        self.in_spec = self.program.call_spec.in_spec
        return device or device_of(self.module)

    def call(self, inputs: Values, output_names: Sequence[str]) -> Values:
        leaves = [None if isinstance(each, torch.Tensor) else each for each in self.examples]
        for name, value in inputs.items():
            leaves[self.inputs[name]] = value
        arguments, keywords = pytree.tree_unflatten(leaves, self.in_spec)
        try:
            results = pytree.tree_leaves(self.module(*arguments, **keywords))
        except AssertionError as error:
            raise ValueError(f"the model was not exported for these shapes: {error}") from None
        return {name: results[self.outputs[name]] for name in output_names}


class Compiled(Program):
    """The package records the nesting of its tensors, but neither their types nor their shapes."""

    def __init__(self, path: str, config: Config) -> None:
        self.path = path
        if not config["input"] or not config["output"]:
            self.start(None, config)

    def _open(self, device_number: int) -> Any:
        # Unchecked, compiled code reads past the end of an input that is too small.
        os.environ.setdefault("AOTI_RUNTIME_CHECK_INPUTS", "1")
        try:
            # The public function runs a C++ compiler, which a server need not have.
            return torch._C._aoti.AOTIModelPackageLoader(
                self.path, "model", False, 1, device_number
            )
        except TypeError:  # Before torch 2.8 it took other arguments.
            from torch._inductor import aoti_load_package

            return aoti_load_package(self.path).loader

    def start(self, device: torch.device | None, config: Config) -> torch.device:
        self.loader = self._open(device.index if device and device.type == "cuda" else -1)
        target = torch.device(self.loader.get_metadata().get("AOTI_DEVICE_KEY", "cpu"))
        if device and device.type != target.type:
            raise ModelError(
                f"'{self.path}' was compiled for {target.type}, but this instance is on "
                f"{device.type}; change the instance_group's kind, or compile it again"
            )
        in_spec, out_spec = map(pytree.treespec_loads, self.loader.get_call_spec())
        inputs, outputs = _input_names(in_spec), _output_names(out_spec)
        self.inputs = _place(config, "input", inputs)
        self.outputs = _place(config, "output", outputs)
        if len(self.inputs) < len(inputs) or not self.outputs:
            raise ModelError(
                "an AOTInductor package does not record data types and shapes, so config.pbtxt "
                f"must list the inputs {_working_names(inputs)} and any of the outputs "
                f"{_working_names(outputs)}"
            )
        return device or target

    def call(self, inputs: Values, output_names: Sequence[str]) -> Values:
        results = self.loader.run(
            [inputs[name] for name in sorted(inputs, key=self.inputs.__getitem__)]
        )
        return {name: results[self.outputs[name]] for name in output_names}
