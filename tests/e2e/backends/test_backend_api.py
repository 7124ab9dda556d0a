"""What backend.h promises to the authors of backends."""

import subprocess
from itertools import pairwise

import numpy as np
import pytest

from harness import DEPS, ROOT, json_input, serve_and_fail, tensor_config, wait_until
from harness.traffic import FOREVER_MS, enqueue, occupy, send

INPUTS = [json_input("INPUT0", np.array([7], np.int32))]
TENSORS = tensor_config("input", "INPUT0", "INT32", [1]) + tensor_config(
    "output", "OUTPUT0", "INT32", [1]
)


@pytest.fixture
def server(serve, repository):
    for name in ("a", "b"):
        repository.add(name, f'backend: "script"\n{TENSORS}')
    repository.add_identity("echo", datatype="INT32")
    return serve(repository)


def build_backend(source, directory, name):
    library = directory / name / f"libthalassa_{name}.so"
    library.parent.mkdir(parents=True)
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", ROOT / "include"]
    subprocess.run([DEPS / "bin/gcc", *flags, source, "-o", library], check=True)


def test_the_sample_builds_on_its_own(serve, repository, tmp_path):
    build_backend(ROOT / "backends/identity/identity.c", tmp_path / "backends", "mine")
    delay = 'parameters { key: "execute_delay_ms" value { string_value: "25" } }'
    repository.add("m", f'backend: "mine"\n{TENSORS}{delay}')
    server = serve(repository, "--backend-directory", tmp_path / "backends")
    assert send(server, "m", INPUTS).reply().ok()["outputs"][0]["data"] == [7]
    assert server.stats("m")["inference_stats"]["compute_infer"]["ns"] >= 25_000_000


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (".version = THAL_BACKEND_VERSION + 1", "upgrade the server or rebuild the backend"),
        (".version = THAL_BACKEND_VERSION, .size = sizeof table", "either `run` or `execute`"),
    ],
)
def test_an_unusable_table_is_refused(repository, tmp_path, table, message):
    source = tmp_path / "odd.c"
    source.write_text(
        "#include <thalassa/backend.h>\n"
        f"static const thal_backend table = {{{table}}};\n"
        "const thal_backend *thal_backend_entry(void) { return &table; }\n"
    )
    build_backend(source, tmp_path / "backends", "odd")
    repository.add("m", f'backend: "odd"\n{TENSORS}')
    assert message in serve_and_fail(repository, "--backend-directory", tmp_path / "backends").log


def test_a_model_that_is_not_decoupled_answers_exactly_once(server):
    for parameters in ({"separate_final": True}, {"responses": 3}):
        assert send(server, "a", INPUTS, **parameters).reply().ok()["parameters"] == {"index": 0}
    silent = send(server, "a", INPUTS, responses=0).reply()
    assert silent.status == 500
    assert "without an answer" in silent.error


@pytest.mark.concurrency
def test_nested_calls_are_counted_checked_and_capped(server):
    assert send(server, "a", INPUTS, call="echo").reply().ok()["outputs"][0]["data"] == [7]
    assert server.stats("echo")["inference_count"] == 1
    assert send(server, "a", INPUTS, call="absent").reply().status == 404
    endless = send(server, "a", INPUTS, call="a").reply()
    assert endless.status == 400
    assert "for a cycle" in endless.error


@pytest.mark.concurrency
def test_requests_wait_for_an_instance_that_recovers(server):
    assert send(server, "a", INPUTS, recover_ms=50).reply().status == 200
    assert server.get("/v2/models/a/ready").status == 200
    assert send(server, "a", INPUTS).reply().status == 200
    assert server.stats("a")["inference_stats"]["queue"]["ns"] > 0


@pytest.mark.concurrency
def test_a_model_that_is_down_fails_its_queue_and_is_not_ready(server):
    gate = occupy(server, "a", INPUTS)
    breaker = enqueue(server, "a", INPUTS, down_ms=FOREVER_MS, hold=True)
    queued = enqueue(server, "a", INPUTS)
    gate.hang_up()
    assert breaker.reply().status == 200
    for reply in (queued.reply(), send(server, "a", INPUTS).reply()):
        assert reply.status == 503
        assert "no working instance: the script said so" in reply.error
    assert server.get("/v2/models/a/ready").status == 400
    assert server.get("/v2/health/ready").status == 400

    assert send(server, "b", INPUTS, down_ms=20).reply().status == 200
    wait_until(lambda: send(server, "b", INPUTS).reply().status == 200)


@pytest.mark.concurrency
def test_watches_stopped_timers_and_retained_requests(serve, repository):
    """The entries that only tests/backends/relay.c calls. Its second load follows an unload."""
    repository.add("m", f'backend: "relay"\n{TENSORS}')
    server = serve(repository, "--model-control-mode=explicit")
    for _ in range(2):
        assert server.post("/v2/repository/models/m/load").status == 200
        for previous, name in pairwise(["none", "first", "second", "third"]):
            answer = server.post("/v2/models/m/infer", {"id": name, "inputs": INPUTS}).ok()
            assert answer["outputs"][0]["data"] == [7]
            assert answer["parameters"] == {"previous_id": previous, "timers_fired": 1}
        assert server.post("/v2/repository/models/m/unload").status == 200
