"""The real Triton completes and prints a config as we do, and refuses the same mistakes."""

import pytest

from harness import Repository, Triton, serve_and_fail, tensor_config

pytestmark = pytest.mark.full

MODEL = {"model.py": "class TritonPythonModel:\n    def execute(self, requests): ...\n"}
BASE = (
    'default_model_filename: "model.py" max_batch_size: 8\n'
    + tensor_config("input", "INPUT0", "FP32", [2, -1], "reshape { shape: [1, 2, -1] }")
    + tensor_config("output", "OUTPUT0", "FP32", [2, -1])
)
GOOD = {
    "plain": "",
    "batched": """
        dynamic_batching {
          max_queue_delay_microseconds: 100 priority_levels: 2 default_priority_level: 1
          default_queue_policy { default_timeout_microseconds: 5 timeout_action: DELAY }
          priority_queue_policy { key: 2 value { default_timeout_microseconds: 7 } }
        }""",
    "settings": """
        version_policy { specific { versions: 1 } }
        instance_group [{ count: 2 }, { name: "spare" kind: KIND_CPU passive: true }]
        parameters { key: "a" value { string_value: "b" } }
        metric_tags { key: "team" value: "search" }
        model_transaction_policy { decoupled: false }
        optimization {
          graph { level: -1 } input_pinned_memory { enable: false }
          cuda { graph_spec { input { key: "INPUT0" value { dim: [2, 3] } } } }
        }""",
}
BAD = {
    "preferred": "dynamic_batching { preferred_batch_size: 9 }",
    "priority": "dynamic_batching { priority_levels: 2 }",
    "twice": "max_batch_size: 4",
    "comma": "instance_group [{ count: 1 },]",
    "gpus": "instance_group { kind: KIND_CPU gpus: 0 }",
    "zero": tensor_config("input", "INPUT1", "FP32", [0]),
    "reshape": tensor_config("input", "INPUT1", "FP32", [2, -1], "reshape { shape: [-1, 2] }"),
    "format": tensor_config("input", "INPUT1", "FP32", [2], "format: FORMAT_NHWC"),
}


def add(repository, name, backend, extra):
    repository.add(name, f'backend: "{backend}"\n{BASE}{extra}', version_files=MODEL)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("triton"))
    for name, extra in (GOOD | BAD).items():
        add(repository, name, "python", extra)
    with Triton(repository, "--model-control-mode=explicit") as server:
        yield server


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for name, extra in GOOD.items():
        add(module_repository, name, "identity", extra)
    return module_serve(module_repository)


@pytest.mark.parametrize("name", GOOD)
def test_completed_configs_agree(oracle, server, name):
    assert oracle.post(f"/v2/repository/models/{name}/load").status == 200
    theirs, ours = (each.get(f"/v2/models/{name}/config").ok() for each in (oracle, server))
    assert ours == theirs | {"backend": "identity"}


@pytest.mark.parametrize("name", BAD)
def test_both_refuse(oracle, repository, name):
    assert oracle.post(f"/v2/repository/models/{name}/load").status >= 400
    add(repository, name, "identity", BAD[name])
    assert f"{name}/config.pbtxt:5:" in serve_and_fail(repository).log
