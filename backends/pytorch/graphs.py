"""Walks the graphs of TorchScript and of exported programs for effects.py."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .effects import STATE, Analysis, Effects, Operand

# TorchScript nodes that have no schema, and only pass values on or put them into containers.
STRUCTURAL = frozenset(
    f"prim::{name}"
    for name in """
    ConstantChunk CreateObject DictConstruct EnumName EnumValue GetAttr ListConstruct ListUnpack
    ModuleContainerIndex NumToTensor Print RaiseException TupleConstruct TupleIndex
    TupleSlice TupleUnpack Uninitialized isinstance tolist unchecked_cast
    """.split()
)
# An exported program's operators that only run its subgraphs, on their own last arguments.
SUBGRAPH_CALLERS = frozenset(
    "cond map_impl scan while_loop wrap_with_autocast wrap_with_set_grad_enabled".split()
)
IMMUTABLE_TYPES = frozenset(
    f"{name}Type" for name in "Bool Complex DeviceObj Float Int None Number String".split()
)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _is_mutable(kind: Any) -> bool:
    if kind.kind() in ("OptionalType", "TupleType"):
        return any(map(_is_mutable, kind.containedTypes()))
    return kind.kind() not in IMMUTABLE_TYPES


def _mutable(values: Iterable[Any]) -> list[int]:
    return [each.unique() for each in values if _is_mutable(each.type())]


def _operand(value: Any) -> Operand:
    is_constant = value.node().kind() == "prim::Constant" and not _is_mutable(value.type())
    return Operand(_mutable([value]), value.toIValue() if is_constant else ...)


def _fold_training(module: Any, graph: Any) -> bool:
    """Makes each read of `training` a constant. Returns whether any of them is true."""
    owners = {next(graph.inputs()).unique(): module._c}
    is_training = False
    for node in list(_nodes(graph)):
        owner = owners.get(node.input().unique()) if node.kind() == "prim::GetAttr" else None
        if not isinstance(owner, torch._C.ScriptModule):
            continue
        if node.s("name") == "training":
            is_training |= (mode := owner.getattr("training"))
            constant = graph.insertConstant(mode)
            constant.node().moveBefore(node)
            node.output().replaceAllUsesWith(constant)
        elif node.output().type().kind() == "ClassType":
            owners[node.output().unique()] = owner.getattr(node.s("name"))
    torch._C._jit_pass_constant_propagation_immutable_types(graph)
    return is_training


def _pass_last(analysis: Analysis, results: Sequence[Any], sources: Iterable[Any]) -> None:
    """What a branch or a loop carries comes last among its inputs, and among a block's outputs."""
    for result, source in zip(reversed(results), reversed(list(sources))):
        analysis.derive(_mutable([result]), _mutable([source]))


def _read_script_node(analysis: Analysis, node: Any) -> None:
    kind, inputs, outputs = node.kind(), list(node.inputs()), _mutable(node.outputs())
    if kind == "prim::Constant":
        analysis.derive(outputs if node.hasAttributes() else [], [STATE])  # None has no value.
    elif kind in ("prim::If", "prim::Loop"):
        for block in node.blocks():
            for results in (list(node.outputs()), list(block.inputs())):
                _pass_last(analysis, results, block.outputs())
                _pass_last(analysis, results, inputs)
    elif kind == "prim::SetAttr":
        analysis.write(_mutable(inputs))
    elif kind in STRUCTURAL:
        analysis.derive(outputs, _mutable(inputs))
    elif kind in ("prim::Enter", "prim::Exit"):
        if not inputs[0].type().annotation_str.startswith("__torch__.torch.autograd."):
            analysis.call_unknown_code()
    elif schema := _parse_schema(node.schema()):
        given = {each.name: _operand(value) for each, value in zip(schema.arguments, inputs)}
        analysis.call(schema, given, outputs)
    else:
        analysis.call_unknown_code()


@functools.cache
def _parse_schema(text: str) -> Any:
    try:
        return torch._C.parse_schema(text)
    except RuntimeError:
        return None


def effects_of_script(module: Any) -> Effects:
    graph = module.inlined_graph  # A copy.
    analysis = Analysis()
    analysis.is_training = _fold_training(module, graph)
    analysis.derive([next(graph.inputs()).unique()], [STATE])
    for node in _nodes(graph):
        _read_script_node(analysis, node)
    return analysis.effects()


def _fx_operand(argument: Any) -> Operand:
    nodes = [each for each in pytree.tree_leaves(argument) if isinstance(each, torch.fx.Node)]
    numbers = (torch.SymInt, torch.SymFloat, torch.SymBool)
    tensors = [each for each in nodes if not isinstance(each.meta.get("val"), numbers)]
    return Operand(tensors, ... if nodes else argument)


def _read_subgraphs(analysis: Analysis, caller: Any) -> None:
    subgraphs = [each for each in caller.all_input_nodes if each.op == "get_attr"]
    operands = [each for each in pytree.tree_leaves(caller.args) if each not in subgraphs]
    for each in subgraphs:
        graph = getattr(caller.graph.owning_module, each.target).graph
        for placeholder, operand in zip(graph.find_nodes(op="placeholder")[::-1], operands[::-1]):
            analysis.derive([placeholder], _fx_operand(operand).values)
        analysis.derive([caller], graph.output_node().all_input_nodes)
        _read_fx_graph(analysis, graph)


def _read_fx_graph(analysis: Analysis, graph: Any) -> None:
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            schema = node.target._schema
            given = {each.name: each.default_value for each in schema.arguments}
            given.update(zip(list(given), node.args), **node.kwargs)
            analysis.call(schema, {key: _fx_operand(each) for key, each in given.items()}, [node])
        elif not isinstance(node.target, torch._ops.HigherOrderOperator):
            # It picks from a tuple, or computes with sizes.
            analysis.derive([node], _fx_operand(node.args).values)
        elif node.target.name() in SUBGRAPH_CALLERS:
            _read_subgraphs(analysis, node)
        else:
            analysis.call_unknown_code()


def effects_of_export(program: Any) -> Effects:
    analysis, signature = Analysis(), program.graph_signature
    placeholders = program.graph.find_nodes(op="placeholder")
    own = [each for each in placeholders if each.name not in signature.user_inputs]
    analysis.derive(own, [STATE])
    # After run_decompositions, a graph returns the new state instead of writing it.
    if {each.kind.name for each in signature.output_specs} - {"USER_OUTPUT", "USER_INPUT_MUTATION"}:
        analysis.write([STATE])
    _read_fx_graph(analysis, program.graph)
    return analysis.effects()
