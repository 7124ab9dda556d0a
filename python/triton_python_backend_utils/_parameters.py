"""The parameters of requests and responses: a dict going in, JSON text coming out."""

from __future__ import annotations

from typing import Union

from ._errors import TritonModelException, plain_text

Parameters = dict[str, Union[bool, int, float, str]]


def checked_parameters(parameters: object) -> Parameters:
    if not isinstance(parameters, dict):
        raise TritonModelException(
            f"parameters must be a dict, not {type(parameters).__name__}; "
            "to pass on those of a request, use json.loads(request.parameters())"
        )
    checked: Parameters = {}
    for key, value in parameters.items():
        if not isinstance(key, str):
            raise TritonModelException(f"a parameter's name must be a str, not {key!r}")
        checked[plain_text(key)] = _checked_value(key, value)
    return checked


def _checked_value(key: str, value: object) -> bool | int | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return plain_text(value)
    if not isinstance(value, int):
        raise TritonModelException(
            f"parameter '{key}' must be a bool, an int or a str, not {type(value).__name__}"
        )
    if not -(2**63) <= value < 2**63:
        raise TritonModelException(f"parameter '{key}' does not fit 64 bits; pass it as a str")
    return int(value)


def parameters_json(parameters: Parameters | None) -> str:
    if not parameters:
        return "{}"
    import json

    return json.dumps(parameters, ensure_ascii=False, separators=(",", ":"))
