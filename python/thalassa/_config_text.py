"""Reads config.pbtxt into the dict that a model sees. It knows the syntax and checks no field."""

from __future__ import annotations

import ast
import re
from collections import deque
from typing import Any

_TOKEN = re.compile(r"""\#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\w.+-]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_MAPS = {"parameters", "inputs", "metric_tags", "cc_model_filenames", "priority_queue_policy"}
_LISTS = {
    "batch_input",
    "batch_output",
    "control",
    "control_input",
    "dims",
    "gpus",
    "input",
    "instance_group",
    "model_warmup",
    "output",
    "preferred_batch_size",
    "shape",
    "state",
}


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError for broken syntax."""
    tokens = deque(token for token in _TOKEN.findall(text) if not token.startswith("#"))
    tokens.append("")
    try:
        return _message(tokens, "")
    except (IndexError, KeyError, SyntaxError):
        raise ValueError("a bracket, a value or a map's key is missing") from None


def _message(tokens: deque[str], closer: str) -> dict[str, Any]:
    message: dict[str, Any] = {}
    while (name := tokens.popleft()) != closer:
        if name in (",", ";"):
            continue
        if not name.isidentifier():
            raise ValueError(f"expected a field's name, but found {name or 'the end'!r}")
        if tokens[0] == ":":
            tokens.popleft()
        is_list = tokens[0] == "["
        values = _list(tokens) if is_list else [_value(tokens)]
        if name in _MAPS:
            message.setdefault(name, {}).update((e["key"], e.get("value", {})) for e in values)
        elif is_list or name in _LISTS:
            message.setdefault(name, []).extend(values)
        else:
            message[name] = values[0]
    return message


def _list(tokens: deque[str]) -> list[Any]:
    values = []
    while tokens.popleft() != "]":
        if tokens[0] != "]":
            values.append(_value(tokens))
        if tokens[0] not in (",", "]"):
            raise ValueError(f"expected ',' or ']', but found {tokens[0] or 'the end'!r}")
    return values


def _value(tokens: deque[str]) -> Any:
    token = tokens.popleft()
    if token in _CLOSERS:
        return _message(tokens, _CLOSERS[token])
    if token[0] in "\"'":
        text = _unquote(token)
        while tokens[0].startswith(('"', "'")):
            text += _unquote(tokens.popleft())
        return text.decode()
    if token.isidentifier():
        return _BOOLEANS.get(token, token)
    return int(token) if token.lstrip("-").isdigit() else float(token.rstrip("fF"))


def _unquote(token: str) -> bytes:
    """Escapes stand for bytes, as they do in a Python bytes literal."""
    escaped = token.encode().decode("ascii", "backslashreplace")
    unquoted: bytes = ast.literal_eval(f"b{escaped}")
    return unquoted
