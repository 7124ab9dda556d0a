"""Loading, updating and unloading models while the server runs."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, json_input, onnx_models, serve_and_fail, tensor_config, wait_until
from harness.models.ensembles import ensemble, step
from harness.traffic import FOREVER_MS, send

ONES = np.ones((1, 4), np.float32)
INPUTS = [json_input("INPUT0", ONES)]
EXPLICIT = "--model-control-mode=explicit"
POLL = ("--model-control-mode=poll", "--repository-poll-secs=1")
TENSORS = tensor_config("input", "INPUT0", "FP32", [1, 4]) + tensor_config(
    "output", "OUTPUT0", "FP32", [1, 4]
)
SCALE = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        arrays = [request.inputs()[0].as_numpy() * {factor} for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", a)]) for a in arrays]
"""


def factor(server, model="m"):
    reply = send(server, model, INPUTS).reply()
    return reply.json()["outputs"][0]["data"][0] if reply.status == 200 else None


def load(server, model="m", **parameters):
    return server.post(f"/v2/repository/models/{model}/load", {"parameters": parameters})


def unload(server, model="m", **parameters):
    reply = server.post(f"/v2/repository/models/{model}/unload", {"parameters": parameters})
    assert reply.status == 200, reply.text


def index(server, model=None):
    rows = server.post("/v2/repository/index").ok()
    return [row for row in rows if model in (None, row["name"])]


def ready(server):
    return sorted({row["name"] for row in index(server) if row.get("state") == "READY"})


def add_ensemble(repository, name, *models):
    names = ["INPUT0", *(f"t{n}" for n in range(len(models) - 1)), "OUTPUT0"]
    steps = [
        f'step {{ model_name: "{model}" model_version: -1'
        f' input_map {{ key: "INPUT0" value: "{names[n]}" }}'
        f' output_map {{ key: "OUTPUT0" value: "{names[n + 1]}" }} }}'
        for n, model in enumerate(models)
    ]
    repository.add(
        name, f'platform: "ensemble" {TENSORS} ensemble_scheduling {{ {" ".join(steps)} }}'
    )


def scale(value):
    return onnx_models.scale(value, (1, 4))


def test_load_update_and_unload(serve, repository, protocol):
    repository.add_onnx("m", scale(2))
    repository.add_onnx("first", scale(1))
    server = serve(repository, EXPLICIT, "--load-model=first")
    client = server.client(protocol)
    assert index(server, "m") == [{"name": "m"}]
    assert (factor(server, "first"), factor(server)) == (1, None)

    client.load_model("m")
    assert factor(server) == 2
    client.load_model("m")
    assert server.stats("m")["inference_count"] == 1, "nothing changed, so nothing is reloaded"

    repository.add_onnx("m", scale(3), versions=[2])
    client.load_model("m")
    assert factor(server) == 3
    assert server.metrics().values("nv_inference_count", model="m") == [1]

    client.unload_model("m")
    client.unload_model("never-heard-of")
    assert not client.is_model_ready("m")
    gone = [{"name": "m", "version": v, "state": "UNAVAILABLE", "reason": "unloaded"} for v in "12"]
    wait_until(lambda: index(server, "m") == gone)
    assert client.is_server_ready()
    with pytest.raises(InferenceServerException, match="no repository has a folder"):
        client.load_model("absent")


def test_control_needs_explicit_mode(serve, repository):
    repository.add_onnx("m", scale(2))
    reply = load(serve(repository))
    assert reply.status == 503
    assert "--model-control-mode=explicit" in reply.error
    assert "needs --model-control-mode" in serve_and_fail(repository, "--load-model=m").log
    assert "check --load-model" in serve_and_fail(repository, EXPLICIT, "--load-model=x").log


def test_a_policy_change_keeps_the_versions_that_stay(serve, repository):
    repository.add_onnx("m", scale(2), versions=[1, 2])
    server = serve(repository, EXPLICIT, "--load-model=*")
    assert factor(server) == 2
    repository.write("m/config.pbtxt", "version_policy { all {} }")
    assert load(server).status == 200
    assert [server.stats("m", version)["inference_count"] for version in (1, 2)] == [0, 1]


def test_config_and_file_overrides(serve, repository, protocol, tmp_path):
    repository.add_onnx("m", onnx_models.scale(2))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    server = serve(repository, EXPLICIT, env={"TMPDIR": str(scratch)})
    client = server.client(protocol)
    client.load_model("m", config='{"max_batch_size": 7, "instance_group": [{"count": "3"}]}')
    assert server.get("/v2/models/m/config").ok()["max_batch_size"] == 7
    client.load_model("m")
    assert server.get("/v2/models/m/config").ok()["max_batch_size"] == 4

    files = {"file:5/model.onnx": scale(9).SerializeToString(), "file:big": bytes(1 << 20)}
    client.load_model("uploaded", config='{"backend": "onnxruntime"}', files=files)
    assert factor(server, "uploaded") == 9
    assert not (repository.path / "uploaded").exists()
    client.unload_model("uploaded")
    wait_until(lambda: not list(scratch.iterdir()))

    for name, file in (("x", "file:../../out"), ("x", f"file:{tmp_path}/out"), ("..", "file:1/a")):
        with pytest.raises(InferenceServerException, match="outside|cannot name a model|no route"):
            client.load_model(name, config="{}", files={file: b"x"})
    with pytest.raises(InferenceServerException, match="need its config too"):
        client.load_model("x", files=files)
    assert load(server, "..%2Fmodels%2Fm").status == 400
    assert sorted(path.name for path in tmp_path.iterdir()) == ["models", "scratch"]


def test_a_failed_update_leaves_the_old_version_serving(serve, repository):
    repository.add_onnx("m", scale(2))
    server = serve(repository, EXPLICIT, "--load-model=m")
    repository.write("m/2/model.onnx", scale(3).SerializeToString()[:40])
    assert load(server).status == 400
    old, new = index(server)
    assert (old["state"], new["state"], factor(server)) == ("READY", "UNAVAILABLE", 2)
    assert "2/model.onnx" in new["reason"]

    repository.write("m/2/model.onnx", scale(3))
    repository.write("m/config.pbtxt", "max_batch_size: eight")
    assert load(server).status == 500
    assert "config.pbtxt:1" in index(server)[0]["reason"]
    assert factor(server) == 2
    assert server.get("/v2/health/ready").status == 200

    repository.write("m/config.pbtxt", "")
    assert load(server).status == 200
    assert factor(server) == 3
    assert "reason" not in index(server)[1]


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("kind", "swaps"),
    [("onnx", 100), ("python", 5), pytest.param("python", 100, marks=pytest.mark.full)],
)
def test_swaps_under_load_lose_no_request(serve, repository, kind, swaps):
    def write(version):
        if kind == "onnx":
            repository.write(f"m/{version}/model.onnx", scale(version))
        else:
            repository.write(f"m/{version}/model.py", SCALE.format(factor=version))

    repository.write("m/config.pbtxt", TENSORS)
    write(1)
    server = serve(repository, EXPLICIT, "--load-model=m")
    done = threading.Event()

    def traffic(protocol, seen):
        client = server.client(protocol)
        while not done.is_set() and len(seen) < 1_000_000:
            seen.append(infer(client, "m", {"INPUT0": ONES})["OUTPUT0"][0, 0])

    def reaches_every_client(version):
        wait_until(
            lambda: all(version in seen[-1:] for seen in answers) or any(c.done() for c in clients)
        )

    answers = [[] for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        protocols = ["http", "grpc"] * 2
        clients = [pool.submit(traffic, *each) for each in zip(protocols, answers, strict=True)]
        try:
            reaches_every_client(1)
            for version in range(2, swaps + 2):
                write(version)
                assert load(server).status == 200
                assert factor(server) == version
                if version in (2, swaps + 1):
                    reaches_every_client(version)
        finally:
            done.set()
    for client, seen in zip(clients, answers, strict=True):
        client.result()
        assert seen == sorted(seen)
        assert len(set(seen)) > 2


@pytest.mark.concurrency
def test_a_stream_outlives_a_swap_until_the_drain_deadline(serve, repository):
    config = f'backend: "script" model_transaction_policy {{ decoupled: true }}\n{TENSORS}'
    repository.add("m", config)
    repository.add("slow", f'backend: "script"\n{TENSORS}')
    server = serve(repository, EXPLICIT, "--load-model=*")

    body = {"INPUT0": [1, 1, 1, 1], "responses": 40, "delay_ms": 10}
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(server.post, "/v2/models/m/generate_stream", body)
        wait_until(lambda: server.stats("m")["execution_count"])
        repository.add("m", versions=[2])
        assert load(server).status == 200
        events = [json.loads(line[5:]) for line in stream.result().text.split("\n\n") if line]
    assert [(e["index"], e["model_version"]) for e in events] == [(n, "1") for n in range(40)]

    def unload_while_busy(server):
        endless = send(server, "slow", INPUTS, delay_ms=FOREVER_MS)
        wait_until(lambda: server.stats("slow")["execution_count"])
        unload(server, "slow")
        return endless

    endless = unload_while_busy(server)
    assert index(server, "slow")[0]["state"] == "UNLOADING"
    endless.hang_up()

    impatient = serve(repository, EXPLICIT, "--load-model=slow", "--model-drain-timeout-secs=1")
    assert "cancelled" in unload_while_busy(impatient).reply().error
    impatient.wait_for_log("successfully unloaded 'slow'")


@pytest.mark.concurrency
def test_ensembles_pull_in_and_follow_their_steps(serve, repository):
    for name, value in (("a", 2), ("b", 3), ("kept", 5)):
        repository.add_onnx(name, scale(value))
    add_ensemble(repository, "inner", "a", "kept")
    add_ensemble(repository, "m", "inner", "b")
    server = serve(repository, EXPLICIT, "--load-model=kept")
    assert load(server).status == 200
    assert factor(server) == 30

    repository.add_onnx("a", scale(7), versions=[2])
    assert load(server, "a").status == 200
    assert factor(server) == 105

    unload(server, "a")
    assert ready(server) == ["b", "kept"]
    assert "not loaded" in index(server, "inner")[0]["reason"]
    assert server.get("/v2/health/ready").status == 200
    assert load(server, "a").status == 200
    assert factor(server) == 105

    unload(server, unload_dependents=True)
    assert ready(server) == ["a", "kept"]


def test_an_ensemble_stops_while_the_version_that_it_names_is_gone(serve, repository):
    repository.add_onnx("a", scale(2))
    repository.add("m", ensemble(step("a", "INPUT0", "OUTPUT0", 1), dims=[1, 4]))
    server = serve(repository, EXPLICIT, "--load-model=m")
    repository.add_onnx("a", scale(7), versions=[2])
    assert load(server, "a").status == 200
    assert ready(server) == ["a"]
    assert server.get("/v2/models/m/ready").status == 400
    assert "serves versions [2], and not 1" in index(server, "m")[0]["reason"]

    repository.write("a/config.pbtxt", "version_policy { all {} }")
    assert load(server, "a").status == 200
    assert factor(server) == 2


def test_a_step_that_leaves_while_its_ensemble_reloads_is_noticed(serve, repository, tmp_path):
    repository.add_onnx("a", scale(2))
    repository.add_python("slow", SCALE.format(factor=3), TENSORS)
    add_ensemble(repository, "m", "a", "slow")
    server = serve(repository, EXPLICIT, "--load-model=m")
    repository.add_onnx("a", scale(4), versions=[2])
    wait = "import os, time; print('importing')\n"
    wait += f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.005)\n"
    repository.write("slow/1/model.py", wait + SCALE.format(factor=5))
    with ThreadPoolExecutor() as pool:
        reloading = pool.submit(load, server)
        server.wait_for_log("^importing")
        wait_until(lambda: factor(server, "a") == 4)  # The reload will not come back to it.
        unload(server, "a")
        (tmp_path / "go").touch()
        assert "not loaded" in reloading.result().error
    assert ready(server) == ["slow"]
    assert load(server, "a").status == 200
    assert factor(server) == 20


def test_an_update_cannot_close_a_cycle_of_ensembles(serve, repository):
    repository.add_onnx("leaf", scale(2))
    add_ensemble(repository, "inner", "leaf")
    add_ensemble(repository, "m", "inner")
    server = serve(repository, EXPLICIT, "--load-model=m")
    add_ensemble(repository, "inner", "m")
    reply = load(server, "inner")
    assert server.get("/v2/health/ready").status == 200
    assert "cycle: 'inner' -> 'm' -> 'inner'" in reply.error
    assert factor(server) == 2


@pytest.mark.concurrency
def test_loads_run_in_parallel_and_models_can_ask_for_them(serve, repository, tmp_path):
    for name, other in (("a", "b"), ("b", "a")):
        meet = (
            f"import os, time; os.mkdir('{tmp_path}/{name}')\n"
            f"while not os.path.exists('{tmp_path}/{other}'): time.sleep(0.005)\n"
        )
        repository.add_python(name, meet + SCALE.format(factor=1), TENSORS)
    repository.add_onnx("wanted", scale(2))
    steps = (
        "pb_utils.load_model('wanted'); assert pb_utils.is_model_ready('wanted'); "
        "pb_utils.load_model('copy', '{}', {'file:1/model.onnx': open(SOURCE, 'rb').read()}); "
        "pb_utils.unload_model('wanted')"
    )
    source = SCALE.format(factor=1).replace("        arrays", f"        {steps}\n        arrays", 1)
    source += f"SOURCE = '{repository.path}/wanted/1/model.onnx'"
    repository.add_python("m", source, TENSORS)
    server = serve(repository, EXPLICIT, "--load-model=m")
    with ThreadPoolExecutor(2) as pool:
        assert [reply.status for reply in pool.map(lambda n: load(server, n), "ab")] == [200, 200]
    send(server, "m", INPUTS).reply().ok()
    assert ready(server) == ["a", "b", "copy", "m"]


@pytest.mark.concurrency
def test_polling_adds_repairs_and_removes_models(serve, repository):
    repository.add_onnx("old", scale(1))
    add_ensemble(repository, "pipeline", "bad", "good")
    server = serve(repository, *POLL, "--exit-on-error=false")
    repository.add_python("bad", "import no_such_module", TENSORS)
    repository.add_onnx("good", scale(3))
    shutil.rmtree(repository.path / "old")
    wait_until(lambda: "no_such_module" in str(index(server, "bad")) and ready(server) == ["good"])
    repository.write("bad/1/model.py", SCALE.format(factor=2))
    wait_until(lambda: ready(server) == ["bad", "good", "pipeline"])
    assert factor(server, "pipeline") == 6
    assert server.get("/v2/health/ready").status == 200


def test_polling_waits_for_a_copy_to_end(serve, repository):
    repository.add_onnx("m", scale(2))
    server = serve(repository, *POLL)
    whole = scale(3).SerializeToString()
    touches = [time.monotonic()]
    repository.write("m/2/model.onnx", whole[:40])
    repository.add_onnx("marker", scale(1))

    def still_copying():
        touches.append(time.monotonic())
        os.utime(repository.path / "m/2/model.onnx")
        return "marker" in ready(server)

    wait_until(still_copying)
    was_tried = "failed to load" in server.log
    touches.append(time.monotonic())
    # To the server, a copy that has rested for a second has ended.
    longest_rest = max(np.subtract(touches[2:], touches[:-2]))
    assert not was_tried or longest_rest > 0.95
    assert factor(server) == 2
    repository.write("m/2/model.onnx", whole)
    wait_until(lambda: factor(server) == 3)


@pytest.mark.concurrency
def test_models_load_on_demand_and_the_least_recently_used_makes_room(serve, repository):
    for name, value in (("a", 2), ("b", 3), ("c", 5), ("busy", 1)):
        repository.add_onnx(name, scale(value), files={"weights": bytes(1000_000)})
    repository.add("busy", f'backend: "script"\n{TENSORS}')
    repository.add_onnx("huge", scale(1), files={"weights": bytes(4000_000)})
    add_ensemble(repository, "both", "a", "b")
    server = serve(repository, "--load-on-demand=true", "--model-memory-budget=3500000")
    assert ready(server) == []
    assert server.get("/v2/models/a/ready").status == 200

    running = send(server, "busy", INPUTS, delay_ms=FOREVER_MS)
    wait_until(lambda: ready(server) == ["busy"] and server.stats("busy")["execution_count"])
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: factor(server, "a"), range(8))) == {2}
    assert server.get("/v2/models/b").ok()["name"] == "b"
    server.wait_for_log("successfully loaded 'b'")
    assert server.log.count("successfully loaded 'a'") == 1
    assert infer(server.grpc_client(), "a", {"INPUT0": ONES})["OUTPUT0"][0, 0] == 2
    assert server.post("/v2/models/c/generate", {"INPUT0": [1] * 4}).ok()["OUTPUT0"] == [5] * 4
    assert ready(server) == ["a", "busy", "c"]

    assert factor(server, "both") == 6
    # Steps load side by side, and may overshoot the budget until the next check.
    wait_until(lambda: ready(server) == ["a", "b", "both", "busy"])
    assert "--model-memory-budget" in send(server, "huge", INPUTS).reply().error
    assert send(server, "absent", INPUTS).reply().status == 404
    assert server.get("/v2/health/ready").status == 200
    running.hang_up()


def test_a_step_does_not_make_room_for_another_of_its_ensemble(serve, repository):
    for name, value in (("a", 2), ("b", 3), ("c", 5)):
        repository.add_onnx(name, scale(value), files={"weights": bytes(1000_000)})
    add_ensemble(repository, "both", "a", "b")
    flags = ["--load-on-demand=true", "--model-memory-budget=2500000"]
    server = serve(repository, *flags, "--model-load-thread-count=1")
    assert [factor(server, name) for name in ("b", "c", "both")] == [3, 5, 6]
    assert server.log.count("successfully loaded 'b'") == 1


def test_no_other_load_evicts_the_steps_of_an_ensemble_that_is_loading(serve, repository, tmp_path):
    for name, value in (("a", 2), ("other", 5)):
        repository.add_onnx(name, scale(value), files={"weights": bytes(1000_000)})
    wait = "import os, time; print('importing')\n"
    wait += f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.005)\n"
    repository.add_python("slow", wait + SCALE.format(factor=3), TENSORS)
    add_ensemble(repository, "m", "a", "slow")
    server = serve(repository, "--load-on-demand=true", "--model-memory-budget=1500000")
    waiting = send(server, "m", INPUTS)
    server.wait_for_log("^importing")
    assert factor(server, "a") == 2
    assert factor(server, "other") == 5
    (tmp_path / "go").touch()
    assert waiting.reply().ok()["outputs"][0]["data"][0] == 6


def test_an_ensemble_loads_again_on_demand_after_its_step_is_unloaded(serve, repository):
    for name, value in (("a", 2), ("b", 3)):
        repository.add_onnx(name, scale(value))
    add_ensemble(repository, "inner", "a", "b")
    add_ensemble(repository, "m", "inner", "b")
    server = serve(repository, EXPLICIT, "--load-on-demand=true")
    assert factor(server) == 18
    unload(server, "a")
    assert ready(server) == ["b"]
    assert server.get("/v2/models/m/ready").status == 200
    assert factor(server) == 18
    unload(server, "b")
    assert factor(server, "inner") == 6


def test_a_step_unloaded_during_a_load_on_demand_fails_no_later_request(
    serve, repository, tmp_path
):
    repository.add_onnx("a", scale(2))
    wait = f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.005)\n"
    repository.add_python("slow", wait + SCALE.format(factor=3), TENSORS)
    add_ensemble(repository, "m", "a", "slow")
    server = serve(repository, EXPLICIT, "--load-on-demand=true")
    overlapping = send(server, "m", INPUTS)
    wait_until(lambda: ready(server) == ["a"])
    unload(server, "a")
    (tmp_path / "go").touch()
    overlapping.reply()
    assert factor(server) == 6


def usage(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    fields = dict(line.split(":") for line in status.splitlines())
    descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
    return int(fields["RssAnon"].split()[0]), int(fields["Threads"]), descriptors


@pytest.mark.full
def test_100_cycles_leave_memory_threads_and_descriptors_level(serve, repository):
    repository.add_onnx("m", onnx_models.dense((4, 2300, 2300)))
    server = serve(repository, EXPLICIT)
    seen = []
    for _ in range(100):
        since = len(server.log)
        assert load(server).status == 200
        assert factor(server) is not None
        unload(server)
        server.wait_for_log("successfully unloaded", since)
        seen.append(usage(server))
    early, late = np.median(seen[10:30], axis=0), np.median(seen[80:], axis=0)
    print("KiB, threads, descriptors:", early, late)
    assert (late - early <= [2048, 2, 1]).all()


@pytest.mark.full
def test_1000_models_need_few_threads(serve, repository):
    for number in range(1000):
        repository.add_onnx(f"m{number}", scale(number))
    server = serve(repository, "--loop-count=2")
    assert all(factor(server, f"m{number}") == number for number in range(1000))
    assert usage(server)[1] <= 12 + len(os.sched_getaffinity(0))
