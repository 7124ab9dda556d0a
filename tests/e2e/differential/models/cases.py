"""Evaluates one expression of its cases.json, and returns that from `execute`.

The request's CASE is the expression, which may use `request` and the names below.
"""

import asyncio
import json
import time
from pathlib import Path

import numpy as np

import triton_python_backend_utils as pb_utils

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
ONES = np.ones(2, np.float32)
ITERATORS = []


def response(**arrays):
    return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in arrays.items()])


def failure(*code):
    return pb_utils.InferenceResponse(error=pb_utils.TritonError("the model's words", *code))


def throw(kind):
    raise kind("the model's words")


def show(function):
    """Answers with the function's value, or with the class of what it raises."""
    try:
        text = repr(function())
    except Exception as error:
        text = f"raises {type(error).__name__}"
    return [response(OUT=np.array([text], object))]


def send(request, *steps, pause_s=0):
    """Each step is a response, a flag, or both."""
    sender = request.get_response_sender()
    for step in steps:
        time.sleep(pause_s)
        if isinstance(step, int):
            sender.send(flags=step)
        else:
            sender.send(*step if isinstance(step, tuple) else [step])


def call(model, outputs=("OUTPUT0",), inputs=None, **options):
    arrays = {"INPUT0": ONES} if inputs is None else inputs
    return pb_utils.InferenceRequest(
        model_name=model,
        inputs=[pb_utils.Tensor(*each) for each in arrays.items()],
        requested_output_names=list(outputs),
        **options,
    )


def awaited(request, **options):
    async def wait():
        return await request.async_exec(**options)

    return asyncio.run(wait())


def code_of(answer):
    names = (name for name in dir(pb_utils.TritonError) if name.isupper())
    return next(n for n in names if getattr(pb_utils.TritonError, n) == answer.error().code())


def unpack(answer):
    if answer.has_error():
        return code_of(answer)
    return {
        t.name(): (str(t.as_numpy().dtype), t.as_numpy().tolist()) for t in answer.output_tensors()
    }


def drain(iterator):
    ITERATORS.append(iterator)
    return list(map(unpack, iterator))


class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        asked = pb_utils.get_input_tensor_by_name(request, "CASE").as_numpy().item().decode()
        return eval(CASES[CASES.index(asked)], {**globals(), "request": request})
