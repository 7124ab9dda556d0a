"""--rate-limit, and the resources and priorities of instance groups."""

import pytest

from harness import serve_and_fail, tensor_config, wait_until
from harness.gpus import machine
from harness.models import sequences as seq
from harness.traffic import enqueue, occupy, pending, send

ON = "--rate-limit=execution_count"
ROW = [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [0]}]
GATED = """
def initialize(self, args):
    self.name = args["model_name"]
def execute(self, requests):
    pb_utils.Logger.log_info(f"turn of {self.name}.")
    while value(requests[0]).item() and not requests[0].is_cancelled():
        __import__("time").sleep(0.005)
    return [answer(value(request)) for request in requests]
"""


def group(count=1, *, name="R", is_global=False, priority=0, where="kind: KIND_CPU"):
    resource = f'resources {{ name: "{name}" count: {count} global: {is_global} }}'
    return f"instance_group {{ {where} rate_limiter {{ {resource} priority: {priority} }} }}\n"


def add_script(repository, name, extra):
    config = 'backend: "script" max_batch_size: 8\n'
    config += tensor_config("input", "INPUT0", "FP32", [1])
    repository.add(name, config + tensor_config("output", "OUTPUT0", "FP32", [1]) + extra)


def add_gated(repository, name, extra):
    config = tensor_config("input", "IN", "INT32", [1, 1])
    config += tensor_config("output", "OUT", "INT32", [1, 1])
    repository.add_python(name, seq.python_models.source(GATED), config + extra)


def runs(server, model):
    return send(server, model, ROW).reply().status == 200


def waits(server, model, inputs=ROW):
    """Whether a request times out. By then the model's earlier ones have asked for their turn."""
    reply = send(server, model, inputs, timeout=200_000).reply()
    return reply.status == 503 and "timeout" in reply.error


def test_it_is_off_by_default_and_says_so(serve, repository):
    for name in "ab":
        add_script(repository, name, group())
    server = serve(repository)
    gate = occupy(server, "a", ROW)
    assert runs(server, "b")
    gate.hang_up()
    assert "start the server with --rate-limit=execution_count" in server.log


@pytest.mark.concurrency
def test_every_scheduler_waits_for_a_shared_resource(serve, repository):
    add_script(repository, "holder", group(2))
    add_script(repository, "plain", group())
    add_script(repository, "batched", group() + "dynamic_batching {}")
    add_script(repository, "stateful", group() + "sequence_batching {}")
    add_script(repository, "unrelated", group(name="other"))
    server = serve(repository, ON)
    gate = occupy(server, "holder", ROW)
    assert waits(server, "plain")
    waiting = [enqueue(server, model, ROW) for model in ("plain", "batched", "batched", "batched")]
    waiting.append(enqueue(server, "stateful", ROW, **seq.flags(1, True, True)))
    assert runs(server, "unrelated")
    assert [pending(server, model) for model in ("plain", "batched", "stateful")] == [1, 3, 1]
    gate.hang_up()
    assert [each.reply().status for each in waiting] == [200] * 5
    assert server.stats("batched")["execution_count"] == 1
    assert runs(server, "holder")


def test_the_flag_sets_how_much_there_is(serve, repository):
    add_script(repository, "m", group(2, where="kind: KIND_CPU count: 3"))
    server = serve(repository, ON, "--rate-limit-resource=R:5:0", "--rate-limit-resource=R:9")
    gates = [occupy(server, "m", ROW) for _ in range(2)]
    assert waits(server, "m")
    gates.pop().hang_up()
    assert runs(server, "m")
    gates.pop().hang_up()


def test_a_large_demand_is_not_starved(serve, repository):
    add_script(repository, "small", group(1, where="kind: KIND_CPU count: 2"))
    add_script(repository, "large", group(2))
    server = serve(repository, ON)
    gate = occupy(server, "small", ROW)
    large = enqueue(server, "large", ROW)
    assert waits(server, "large")
    assert waits(server, "small")
    gate.hang_up()
    assert large.reply().status == 200


@pytest.mark.parametrize(("is_global", "at_once"), [(False, 2), (True, 1)])
def test_a_resource_is_per_device_unless_it_is_global(serve, repository, is_global, at_once):
    add_gated(repository, "m", group(is_global=is_global, where="kind: KIND_GPU count: 1"))
    server = serve(repository, ON, env=machine("8.6", "8.6"))
    gates = [send(server, "m", seq.inputs(1)) for _ in range(2)]
    wait_until(
        lambda: (server.log.count("turn of"), pending(server, "m")) == (at_once, 2 - at_once)
    )
    assert send(server, "m", seq.inputs(0), timeout=50_000).reply().status == 503
    assert server.log.count("turn of") == at_once
    for gate in gates:
        gate.hang_up()


def test_priority_3_gets_a_third_as_many_turns(serve, repository):
    add_script(repository, "holder", group())
    add_gated(repository, "a", group(priority=1))
    add_gated(repository, "b", group(priority=3))
    server = serve(repository, ON)
    gate = occupy(server, "holder", ROW)
    waiting = [send(server, model, seq.inputs(0)) for model in "ab" * 16]
    wait_until(lambda: pending(server, "a") + pending(server, "b") == 32)
    assert all(waits(server, model, seq.inputs(0)) for model in "ab")
    gate.hang_up()
    assert all(each.reply().status == 200 for each in waiting)
    wait_until(lambda: server.log.count("turn of") == 32)
    turns = [line.split("turn of ")[1][0] for line in server.log.splitlines() if "turn of" in line]
    assert 3 <= turns[:16].count("b") <= 5, turns


@pytest.mark.parametrize(
    ("other", "flag", "words"),
    [
        (group(), "R:1", "needs 2 of resource 'R', but --rate-limit-resource gives 1"),
        (group(is_global=True), "R:2", "both global and per device"),
        (group(), "R:many", "write NAME:COUNT or NAME:COUNT:DEVICE"),
    ],
)
def test_what_is_refused(repository, other, flag, words):
    add_script(repository, "a", group(2))
    add_script(repository, "b", other)
    _, output = serve_and_fail(repository, ON, f"--rate-limit-resource={flag}")
    assert words in output
