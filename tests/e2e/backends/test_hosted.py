"""The base of the backends that run in the Python worker."""

import numpy as np
import pytest

from harness import json_input, serve_and_fail, tensor_config
from harness.traffic import enqueue, send

BACKEND = """
import numpy as np
from thalassa.hosted import Framework, Signature, Spec

class TritonPythonModel(Framework):
    def load(self, path, config):
        self.table = np.loadtxt(path, np.float32)

    def signature(self):
        index, value = Spec("index", "TYPE_INT64", [-1, 2]), Spec("value", "TYPE_FP32", [-1, 2])
        return Signature([index], [value])

    def run(self, inputs, output_names):
        print("rows", len(inputs["index"]))
        return {"value": self.table[inputs["index"]]}
"""
CONFIG = 'backend: "table" default_model_filename: "table.txt"\n'


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "backends/table").mkdir(parents=True)
    (tmp_path / "backends/table/model.py").write_text(BACKEND)
    return "--backend-directory", tmp_path / "backends"


def test_batches_are_joined_split_and_retried_singly(serve, repository, flags):
    batching = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
    repository.add("m", CONFIG + batching, version_files={"table.txt": "10 20 30"})
    server = serve(repository, *flags)
    assert server.get("/v2/models/m").ok()["inputs"][0]["shape"] == [-1, 2]

    def as_one_batch(first, second):
        waiting = enqueue(server, "m", [json_input("index", np.array(first))])
        return send(server, "m", [json_input("index", np.array(second))]).reply(), waiting.reply()

    last, first = as_one_batch([[0, 1]] * 3, [[2, 2]])
    assert first.ok()["outputs"][0]["data"] == [10, 20] * 3
    assert last.ok()["outputs"][0]["data"] == [30, 30]
    server.wait_for_log("rows 4")

    bad, good = as_one_batch([[0, 1]] * 3, [[2, 9]])
    assert (good.status, bad.status) == (200, 400)
    assert "out of bounds" in bad.error


def test_the_config_is_checked_against_the_signature(repository, flags):
    wrong = tensor_config("input", "indices", "INT64", [-1, 2])
    repository.add("m", CONFIG + wrong, version_files={"table.txt": "10 20"})
    assert "'index'" in serve_and_fail(repository, *flags).log
