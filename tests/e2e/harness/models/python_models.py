"""Short Python models for tests: a class body, under imports and helpers that most need."""

import textwrap

from ..repository import tensor_config

_PRELUDE = '''
import asyncio, json, os, sys
import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def value(request):
    return pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()

def answer(array, **options):
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.asarray(array))], **options)

def report(facts):
    """Answers with JSON text."""
    return answer(np.array([json.dumps(facts)], object))

class TritonPythonModel:
'''


def source(body: str) -> str:
    """A model.py. `body` may use `value(request)`, `answer(array)`, `report(facts)` and FINAL."""
    return _PRELUDE + textwrap.indent(textwrap.dedent(body), "    ")


def config(input_type: str = "INT32", output_type: str = "INT32", extra: str = "") -> str:
    """One input, IN, and one output, OUT, each of any length."""
    return (
        tensor_config("input", "IN", input_type, [-1])
        + tensor_config("output", "OUT", output_type, [-1])
        + f"instance_group [{{ kind: KIND_CPU }}]\n{extra}\n"
    )
