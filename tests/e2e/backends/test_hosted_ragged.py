"""Ragged batches for the backends that run in the Python worker."""

from ast import literal_eval

import numpy as np
import pytest

from harness import json_input, tensor_config
from harness.traffic import enqueue, send

# Every row of `seen` describes all that the batch's extra inputs held.
BACKEND = """
import numpy as np
from thalassa.hosted import Framework

class TritonPythonModel(Framework):
    def load(self, path, config):
        pass

    def run(self, inputs, output_names):
        x = inputs.pop("x")
        if (x < 0).any():
            raise ValueError("negative")
        text = repr({name: (str(each.dtype), each.tolist()) for name, each in inputs.items()})
        rows = len(inputs["ITEM_SHAPE"])
        return {"doubled": 2 * x, "seen": np.array([[text.encode()]] * rows, object)}
"""
EXTRA_INPUTS = {
    "ELEMENT_COUNT": ("int32", [3, 4]),
    "ACCUMULATED_ELEMENT_COUNT": ("float32", [3, 7]),
    "ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": ("int32", [0, 3, 7]),
    "MAX_ELEMENT_COUNT_AS_SHAPE": ("int32", [0] * 4),
    "ITEM_SHAPE": ("int32", [[3, 1], [1, 2], [1, 2]]),
    "ITEM_SHAPE_FLATTEN": ("float32", [3, 1, 1, 2, 1, 2]),
}
CONFIG = (
    'backend: "ragged" max_batch_size: 3\n'
    "dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
    'batch_output { target_name: "doubled" source_input: "x" }\n'
    + tensor_config("input", "x", "FP32", [-1, -1], "allow_ragged_batch: true")
    + tensor_config("output", "doubled", "FP32", [-1, -1])
    + tensor_config("output", "seen", "BYTES", [1])
    + "".join(
        f'batch_input {{ kind: BATCH_{kind} target_name: "{kind}" source_input: "x" '
        f"data_type: TYPE_{'INT32' if dtype == 'int32' else 'FP32'} }}\n"
        for kind, (dtype, _) in EXTRA_INPUTS.items()
    )
)
FIRST, SECOND = np.float32([[[1], [2], [3]]]), np.float32([[[4, 5]], [[6, 7]]])


@pytest.fixture(scope="module")
def server(module_serve, module_repository, tmp_path_factory):
    backends = tmp_path_factory.mktemp("backends")
    (backends / "ragged").mkdir()
    (backends / "ragged/model.py").write_text(BACKEND)
    module_repository.add("m", CONFIG)
    return module_serve(module_repository, "--backend-directory", backends)


def as_one_batch(server, first, second):
    waiting = enqueue(server, "m", [json_input("x", first)])
    last = send(server, "m", [json_input("x", second)])
    return waiting.reply(), last.reply()


def test_each_kind_of_batch_input_and_a_batch_output(server):
    for sent, reply in zip((FIRST, SECOND), as_one_batch(server, FIRST, SECOND), strict=True):
        doubled, seen = reply.ok()["outputs"]
        assert doubled["shape"] == list(sent.shape)
        assert doubled["data"] == (2 * sent).ravel().tolist()
        assert list(map(literal_eval, seen["data"])) == [EXTRA_INPUTS] * len(sent)


def test_a_request_that_runs_again_alone_gets_batch_inputs_of_its_own(server):
    bad, good = as_one_batch(server, -FIRST, SECOND)
    assert bad.status == 400
    doubled, seen = good.ok()["outputs"]
    assert doubled["data"] == [8, 10, 12, 14]
    assert literal_eval(seen["data"][0])["ELEMENT_COUNT"] == ("int32", [4])
