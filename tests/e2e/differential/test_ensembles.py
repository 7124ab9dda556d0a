"""Ensembles of Python models."""

import numpy as np
import pytest

from harness import tensor_config

from .questions import (
    Failure,
    add_python,
    get,
    grpc_request,
    infer,
    json_infer,
    post,
    rpc,
    stream,
    strings,
)
from .test_model_view import seen

pytestmark = pytest.mark.full

ROWS = {"IN": np.array([[0.5, 2], [4, 1]], np.float32)}
# FINAL comes with the last response: sent apart, it would race with the next step.
GOOD = "send(request, response(OUT=ONES[None]), (response(OUT=ONES[None] * 2), FINAL))"
CASES = [
    GOOD,
    "send(request, (response(OUT=ONES[None]), FINAL))",
    "send(request, FINAL)",
    "send(request, (failure(pb_utils.TritonError.NOT_FOUND), FINAL))",
    "send(request, (response(OUT=np.ones((1, 2))), FINAL))",
    "send(request, (response(OUT=ONES), FINAL))",
]
CASE = tensor_config("input", "CASE", "BYTES", [1])

# Names of many lengths, and counts on either side of those at which Triton's table of them grows.
NAMES = [f"{'输出_logits_of_layer'[: n % 19]}{n}" for n in range(130)]
WIDTHS = [3, 13, 14, 29, 30, 60, 130]


def pair_of(kind, name, extra=""):
    return tensor_config(kind, name, "FP32", [2], extra)


def step(model, inputs, outputs):
    maps = [("input", *each) for each in inputs.items()]
    maps += [("output", *each) for each in outputs.items()]
    text = " ".join(f'{kind}_map {{ key: "{key}" value: "{value}" }}' for kind, key, value in maps)
    return f'step {{ model_name: "{model}" model_version: -1 {text} }}\n'


def copy(source, target):
    return step("copier", {"INPUT0": source}, {"OUTPUT0": target})


def add_models(repository):
    def add_ensemble(name, tensors, *steps):
        scheduling = f"ensemble_scheduling {{ {''.join(steps)} }}"
        repository.add(name, f'platform: "ensemble" max_batch_size: 4\n{tensors}{scheduling}')

    batching = "max_batch_size: 4\n"
    config = pair_of("input", "INPUT0") + pair_of("output", "OUTPUT0", 'label_filename: "labels"')
    add_python(repository, "copier", "echo", batching + config, files={"labels": "no\nyes\n"})
    config = CASE + pair_of("output", "OUT") + "model_transaction_policy { decoupled: true }"
    add_python(repository, "source", "cases", batching + config, cases=CASES)
    report = tensor_config("output", "REPORT", "BYTES", [1])
    config = pair_of("input", "A", "reshape { shape: [2, 1] }") + report
    add_python(repository, "step_probe", "probe", batching + config)

    tensors = pair_of("input", "IN") + pair_of("output", "LEFT") + pair_of("output", "RIGHT")
    add_ensemble("fork", tensors, copy("IN", "mid"), copy("mid", "LEFT"), copy("mid", "RIGHT"))
    add_ensemble(
        "nested",
        pair_of("input", "IN") + report,
        step("fork", {"IN": "IN"}, {"LEFT": "left"}),
        step("step_probe", {"A": "left"}, {"REPORT": "REPORT"}),
    )
    for width in WIDTHS:
        tensors = pair_of("input", "IN") + "".join(pair_of("output", n) for n in NAMES[:width])
        add_ensemble(f"wide_{width}", tensors, *(copy("IN", name) for name in NAMES[:width]))
    source = step("source", {"CASE": "CASE"}, {"OUT": "mid"})
    add_ensemble("flow", CASE + pair_of("output", "OUT"), source, copy("mid", "OUT"))


@pytest.mark.parametrize("model", ["fork", "nested", "flow"])
def test_metadata_and_config(pair, model):
    assert pair.agree(get(f"/v2/models/{model}"))["platform"] == "ensemble"
    assert pair.agree(rpc("ModelConfig", name=model))["config"]["ensemble_scheduling"]


def test_branches(pair, protocol):
    assert len(pair.agree(infer(protocol, "fork", ROWS))["outputs"]) == 2
    answer = pair.agree(infer(protocol, "fork", ROWS, id="7", outputs=[{"name": "RIGHT"}]))
    assert len(answer["outputs"]) == 1


@pytest.mark.parametrize("width", WIDTHS)
def test_the_order_of_outputs(pair, protocol, width):
    assert len(pair.agree(infer(protocol, f"wide_{width}", ROWS))["outputs"]) == width
    for asked in (NAMES[:3], NAMES[2::-1]):
        pair.agree(infer(protocol, f"wide_{width}", ROWS, outputs=[{"name": n} for n in asked]))


def test_labels_are_inherited(pair):
    outputs = [{"name": "LEFT", "parameters": {"classification": 1}}]
    answer = pair.agree(json_infer("fork", ROWS, outputs=outputs))
    assert answer["outputs"][0]["data"] == ["2.000000:1:yes", "4.000000:0:no"]


def test_steps_inherit_from_the_request(pair, protocol):
    parameters = {"colour": "blue", "sequence_id": 5, "sequence_start": True, "timeout": 20_000_000}
    question = infer(protocol, "nested", ROWS, id="7", parameters=parameters)
    assert pair.agree(seen(question))["parameters"] == {"colour": "blue"}


@pytest.mark.parametrize("empty_final", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_decoupled_step(pair, case, empty_final):
    parameters = {"triton_enable_empty_final_response": empty_final}
    pair.agree(stream(grpc_request("flow", {"CASE": strings([case])}, parameters=parameters)))


def test_a_decoupled_step_makes_the_ensemble_decoupled(pair):
    assert pair.agree(json_infer("flow", {"CASE": strings([GOOD])})) == Failure(501)
    assert len(pair.agree(post("/v2/models/flow/generate_stream", {"CASE": GOOD}))) == 2
