"""Sequence models as steps. An ensemble may use each only once."""

import numpy as np
import pytest

from harness import json_input, tensor_config, wait_until
from harness.models import sequences as seq
from harness.models.ensembles import step
from harness.models.python_models import source
from harness.models.sequences import add
from harness.traffic import FOREVER_MS, pending, send

TENSORS = "max_batch_size: 4\n" + "".join(
    tensor_config(kind, name, "INT32", [-1]) for kind, name in [("input", "IN"), ("output", "OUT")]
)
ECHO = "def execute(self, requests):\n    return [answer(value(each)) for each in requests]"


def chain(*models, setting=""):
    """Each model is a name, or a name and a version."""
    tensors = ["IN", *(f"t{n}" for n in range(1, len(models))), "OUT"]
    steps = ""
    for n, model in enumerate(models):
        name, version = (model, -1) if isinstance(model, str) else model
        steps += step(name, {"IN": tensors[n]}, {"OUT": tensors[n + 1]}, version)
    return f'platform: "ensemble" {TENSORS} ensemble_scheduling {{\n{steps}{setting}}}'


def add_pairing(repository, size=2, padding=""):
    """`pair` echoes a request once `size` rows wait."""
    batching = f"preferred_batch_size: {size} max_queue_delay_microseconds: {seq.HOUR_US} {padding}"
    repository.add_python("pair", source(ECHO), f"{TENSORS} dynamic_batching {{ {batching} }}")


def reasons(server):
    index = server.post("/v2/repository/index", {}).ok()
    return {row["name"]: row["reason"] for row in index if row["state"] != "READY"}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models = module_repository
    seq.add_onnx(models, "sum", extra="version_policy { all {} }")
    models.write("sum/2/model.onnx", seq.summing_graph(scale=100))
    seq.add_onnx(models, "copy")
    seq.add_python(models, "rounds", ECHO, "iterative_sequence: true")
    ensembles = {
        "inner": chain("sum"),
        "deep": chain("copy", "inner"),
        "direct": chain("sum", "copy", "sum"),
        "by_number": chain("sum", ("sum", 2)),
        "nested": chain("deep", "sum"),
        "nested_twice": chain("inner", "inner"),
        "two_ways": chain("inner", "deep"),
        "two_versions": chain(("sum", 1), "sum"),
        "iterative": chain("rounds", "rounds"),
    }
    for name, config in ensembles.items():
        models.add(name, config)
    return module_serve(models, "--exit-on-error=false")


def test_a_second_use_fails_the_load(server):
    second_uses = {
        "direct": "step 3 ('sum')",
        "by_number": "step 2 ('sum')",
        "nested": "step 2 ('sum')",
        "nested_twice": "step 2 ('inner')",
        "two_ways": "step 2 ('deep')",
    }
    found = reasons(server)
    assert found.keys() == second_uses.keys()
    for name, place in second_uses.items():
        assert f"{place}: it uses the sequence model 'sum', which step 1 has" in found[name]


@pytest.mark.parametrize("model", ["deep", "two_versions"])
def test_copies_and_versions_have_states_of_their_own(server, model):
    steps = [{"start": True}, {}, {"end": True}]
    assert [add(server, model, 1, 1, **which) for which in steps] == [100, 300, 600]


def test_an_iterative_model_may_be_used_twice(server):
    assert add(server, "iterative", 0, 7) == 7


def test_ensembles_stop_while_a_repeated_step_is_a_sequence_model(serve, repository):
    seq.add_python(repository, "m", ECHO, "")
    stateful = (repository.path / "m/config.pbtxt").read_text()
    stateless = f'backend: "python" {TENSORS}'
    repository.write("m/config.pbtxt", stateless)
    ensembles = {
        "once": chain("m"),
        "twice": chain("m", "m"),
        "nested": chain("once", "once"),
        "above": chain("twice"),
    }
    for name, config in ensembles.items():
        repository.add(name, config)
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")

    def serving():
        return {name for name in ensembles if add(server, name, 1, 7, start=True) == 7}

    def load(model, config):
        repository.write(f"{model}/config.pbtxt", config)
        return server.post(f"/v2/repository/models/{model}/load", {})

    assert serving() == set(ensembles)
    assert load("m", stateful).status == 200
    assert serving() == {"once"}
    for name in ["twice", "nested"]:
        assert "the sequence model 'm'" in reasons(server)[name]
    assert "the sequence model 'm'" in load("once", chain("m", "m")).error
    assert serving() == {"once"}
    repository.write("once/config.pbtxt", chain("m"))
    assert load("m", stateless).status == 200
    assert serving() == set(ensembles)


def test_a_request_under_way_does_not_use_a_new_sequence_model_twice(serve, repository):
    seq.add_python(repository, "m", ECHO, "")
    stateful = (repository.path / "m/config.pbtxt").read_text()
    repository.write("m/config.pbtxt", f'backend: "python" {TENSORS}')
    add_pairing(repository)
    repository.add("once", chain("m"))
    repository.add("outer", chain("pair", "once", "once"))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")
    waiting = send(server, "outer", seq.inputs(7), **seq.flags(1, start=True))
    wait_until(lambda: pending(server, "pair"))
    repository.write("m/config.pbtxt", stateful)
    assert server.post("/v2/repository/models/m/load", {}).status == 200
    send(server, "pair", seq.inputs(0)).reply().ok()
    assert "uses the sequence model 'm', which step 2 has" in waiting.reply().error
    assert server.stats("m")["inference_count"] == 0


@pytest.mark.parametrize(
    "padding",
    ["", 'padding { input { name: "IN" } output { name: "OUT" } }'],
    ids=["grouped", "padded"],
)
def test_batching_by_shape_keeps_the_order_of_a_sequence(serve, repository, padding):
    log = """
        seen = []

        def execute(self, requests):
            self.seen += [value(each).item(0) for each in requests]
            return [answer(np.int32([self.seen])) for _ in requests]
    """
    add_pairing(repository, 3, padding)
    seq.add_python(repository, "log", log, "", max_batch_size=1)
    repository.add("pipeline", chain("pair", "log").replace("size: 4", "size: 1"))
    server = serve(repository)
    waiting = []
    for n, length in enumerate([2, 3, 2]):
        flags = seq.flags(1, start=n == 0)
        waiting.append(send(server, "pipeline", seq.inputs(*[n] * length), **flags))
        if n < 2:
            wait_until(lambda: pending(server, "pair") == len(waiting))
    waiting[0].reply().ok()
    # A full batch behind them ends the wait of the later steps.
    send(server, "pair", [json_input("IN", np.zeros((4, 99), np.int32))]).reply().ok()
    seen = [each.reply().ok()["outputs"][0]["data"] for each in waiting[1:]]
    assert seen == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize("model", ["flat", "outer"])
def test_a_sequence_in_the_backlog_does_not_use_up_max_inflight_requests(serve, repository, model):
    seq.add_onnx(repository, "sum", max_batch_size=4)
    repository.add("inner", chain("sum"))
    for name, only in [("flat", "sum"), ("outer", "inner")]:
        repository.add(name, chain(only, setting="max_inflight_requests: 1"))
    server = serve(repository)
    assert [add(server, model, n, 1, start=True) for n in (1, 2, 3, 4)] == [1] * 4
    waiting = send(server, model, seq.inputs(7), **seq.flags(5, start=True, end=True))
    wait_until(lambda: pending(server, "sum"))
    assert add(server, model, 1, 1, end=True) == 2
    assert waiting.reply().ok()["outputs"][0]["data"] == [7]


@pytest.mark.concurrency
@pytest.mark.parametrize("event", ["nothing", "reload", "cancellation"])
def test_a_sequence_keeps_its_order_when_an_earlier_step_does_not(serve, repository, event):
    tensors = tensor_config("input", "INPUT0", "INT32", [-1])
    tensors += tensor_config("output", "OUTPUT0", "INT32", [-1])
    repository.add("slow", f'backend: "script" max_batch_size: 4 {tensors}')
    seq.add_onnx(repository, "sum")
    steps = step("slow", "IN", "half") + step("sum", {"IN": "half"}, {"OUT": "OUT"})
    config = f'platform: "ensemble" {TENSORS} ensemble_scheduling {{ {steps} }}'
    repository.add("m", config)
    server = serve(repository, "--model-control-mode=explicit", "--load-model=m")
    assert add(server, "m", 1, 1, start=True) == 1

    delay_ms = FOREVER_MS if event == "cancellation" else 500
    first = send(server, "m", seq.inputs(10), delay_ms=delay_ms, **seq.flags(1))
    wait_until(lambda: server.stats("slow")["execution_count"] == 2)
    if event == "reload":
        repository.write("m/config.pbtxt", config + ' parameters { key: "new" value {} }')
        assert server.post("/v2/repository/models/m/load").status == 200
    second = send(server, "m", seq.inputs(100), **seq.flags(1, end=True))
    assert add(server, "m", 2, 5, start=True, end=True) == 5  # Other sequences do not wait.
    if event == "cancellation":
        wait_until(lambda: server.stats("slow")["inference_stats"]["success"]["count"] == 3)
        first.hang_up()
        assert second.reply().ok()["outputs"][0]["data"] == [101]
    else:
        assert [each.reply().ok()["outputs"][0]["data"] for each in (first, second)] == [
            [11],
            [111],
        ]
