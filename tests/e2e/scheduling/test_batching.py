"""The default scheduler and the dynamic batcher."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from harness import infer, json_input, onnx_models, tensor_config, wait_until
from harness.protocols.wire import budget_used
from harness.traffic import FOREVER_MS, enqueue, occupy, pending, send

HOUR_US = 3_600_000_000


def rows(count=1, width=2, value=0):
    return [json_input("INPUT0", np.full((count, width), value, np.float32))]


def add_script(repository, extra, max_batch_size=8):
    repository.add(
        "m",
        f'backend: "script" max_batch_size: {max_batch_size}\n'
        + tensor_config("input", "INPUT0", "FP32", [-1])
        + tensor_config("output", "OUTPUT0", "FP32", [-1])
        + extra,
    )


def batches(server, model="m"):
    stats = server.stats(model)["batch_stats"]
    return {entry["batch_size"]: entry["compute_infer"]["count"] for entry in stats}


def serials(requests):
    return [request.reply().ok()["parameters"]["serial"] for request in requests]


@pytest.mark.concurrency
def test_64_clients_get_their_own_results_from_real_batches(serve, repository, protocol):
    config = "max_batch_size: 16 dynamic_batching { max_queue_delay_microseconds: 2000 }"
    repository.add_onnx("m", onnx_models.scale(3), config)
    server = serve(repository)

    def client(number):
        connection = server.client(protocol)
        for turn in range(10):
            sent = np.full((1 + turn % 3, 4), number * 100 + turn, np.float32)
            sent[:, 0] += np.arange(len(sent)) / 4
            got = infer(connection, "m", {"INPUT0": sent})["OUTPUT0"]
            np.testing.assert_array_equal(got, sent * 3)

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(client, range(64)))
    stats = server.stats("m")
    assert stats["inference_stats"]["success"]["count"] == 640
    assert stats["inference_count"] == 64 * 19
    assert stats["execution_count"] < 640
    assert 3 < max(batches(server)) <= 16


def test_without_a_batcher_requests_run_singly_oldest_first(serve, repository):
    add_script(repository, "")
    server = serve(repository)
    gate = occupy(server, "m", rows())
    waiting = [enqueue(server, "m", rows(), hold=True, serial=True) for _ in range(3)]
    gate.hang_up()
    assert serials(waiting) == [0, 1, 2]
    wait_until(lambda: batches(server) == {1: 4})


def test_instances_run_at_once_and_passive_ones_get_no_work(serve, repository):
    add_script(repository, "instance_group [{ count: 2 }, { count: 3 passive: true }]")
    server = serve(repository)
    gates = [occupy(server, "m", rows()) for _ in range(2)]
    third = enqueue(server, "m", rows())
    gates[1].hang_up()
    assert third.reply().status == 200
    gates[0].hang_up()


def test_a_batch_waits_for_a_preferred_size(serve, repository):
    batching = f"preferred_batch_size: [4] max_queue_delay_microseconds: {HOUR_US}"
    repository.add_identity("m", max_batch_size=8, extra=f"dynamic_batching {{ {batching} }}")
    server = serve(repository)
    waiting = [enqueue(server, "m", rows(2, value=1)), enqueue(server, "m", rows(1, value=2))]
    assert batches(server) == {}
    waiting.append(send(server, "m", rows(1, value=3)))
    answers = [request.reply().ok()["outputs"][0]["data"] for request in waiting]
    assert answers == [[1] * 4, [2] * 2, [3] * 2]
    assert batches(server) == {4: 1}


def test_a_short_batch_leaves_when_its_delay_is_up(serve, repository):
    batching = "dynamic_batching { max_queue_delay_microseconds: 30500 }"
    repository.add_identity("m", max_batch_size=8, extra=batching)
    server = serve(repository)
    assert send(server, "m", rows()).reply().status == 200
    assert server.stats("m")["inference_stats"]["queue"]["ns"] >= 30_500_000
    assert server.metrics().value("thalassa_batches_closed_total", reason="delay") == 1


def test_equal_shapes_share_a_batch_wherever_they_are_in_the_queue(serve, repository):
    add_script(repository, "dynamic_batching {}")
    server = serve(repository)
    gate = occupy(server, "m", rows(8))
    waiting = [enqueue(server, "m", rows(width=width)) for width in (2, 2, 2, 5, 5, 2)]
    gate.hang_up()
    assert all(request.reply().status == 200 for request in waiting)
    wait_until(lambda: batches(server) == {8: 1, 4: 1, 2: 1})
    closed = partial(server.metrics().value, "thalassa_batches_closed_total")
    assert [closed(reason=reason) for reason in ("full", "shapes", "queue_empty")] == [1, 1, 1]


def test_an_equal_shape_does_not_pass_a_higher_priority(serve, repository):
    add_script(repository, "dynamic_batching { priority_levels: 2 default_priority_level: 2 }")
    server = serve(repository)
    gate = occupy(server, "m", rows())
    waiting = [
        enqueue(server, "m", rows(width=width), priority=priority, hold=True, serial=True)
        for width, priority in [(2, 2), (2, 1), (5, 1)]
    ]
    gate.hang_up()
    assert serials(waiting) == [2, 0, 1]


@pytest.mark.concurrency
def test_preserve_ordering_holds_back_an_answer_that_passed_another_shape(serve, repository):
    add_script(repository, "dynamic_batching { preserve_ordering: true }")
    server = serve(repository)
    gate = occupy(server, "m", rows(8))
    first = enqueue(server, "m", rows())
    skipped = enqueue(server, "m", rows(width=5), hold=True, delay_ms=FOREVER_MS)
    third = enqueue(server, "m", rows(), serial=True)
    gate.hang_up()
    assert first.reply().status == 200
    wait_until(lambda: server.metrics().value("script_responses_total") == 2)
    assert server.stats("m")["inference_stats"]["success"]["count"] == 1
    skipped.hang_up()
    assert third.reply().status == 200


def test_higher_priorities_go_first(serve, repository):
    add_script(repository, "dynamic_batching { priority_levels: 3 default_priority_level: 2 }", 1)
    server = serve(repository)
    gate = occupy(server, "m", rows())
    waiting = [
        enqueue(server, "m", rows(), priority=priority, hold=True, serial=True)
        for priority in (3, 0, 1, 99, 1)
    ]
    gate.hang_up()
    assert serials(waiting) == [4, 2, 0, 3, 1]


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("dynamic_batching { default_queue_policy { max_queue_size: 3 } }", []),
        ("", ["--default-max-queue-size=3"]),
    ],
)
def test_the_queue_limit_is_exact(serve, repository, config, flags):
    add_script(repository, config, 1)
    server = serve(repository, *flags)
    gate = occupy(server, "m", rows())
    burst = [send(server, "m", rows()) for _ in range(12)]
    refused = "thalassa_requests_refused_total"
    wait_until(lambda: server.metrics().value(refused, reason="REJECTED") == 9)
    assert pending(server, "m") == 3
    gate.hang_up()
    replies = [request.reply() for request in burst]
    assert sorted(reply.status for reply in replies) == [200] * 3 + [503] * 9
    assert all("Exceeds maximum queue size" in r.error for r in replies if r.status == 503)
    assert server.metrics().value("nv_inference_request_failure", reason="REJECTED") == 0


def test_each_priority_has_its_own_limit(serve, repository):
    policy = "priority_queue_policy { key: 2 value { max_queue_size: 1 } }"
    add_script(
        repository, f"dynamic_batching {{ priority_levels: 2 default_priority_level: 1 {policy} }}"
    )
    server = serve(repository)
    gate = occupy(server, "m", rows())
    waiting = [enqueue(server, "m", rows(), priority=priority) for priority in (2, 1, 1)]
    assert send(server, "m", rows(), priority=2).reply().status == 503
    gate.hang_up()
    assert all(request.reply().status == 200 for request in waiting)


@pytest.mark.parametrize(
    ("policy", "own_us", "applied_us"),
    [
        (None, 20_000, 20_000),
        ("", 20_000, 20_000),
        ("default_timeout_microseconds: 30000", 0, 30_000),
        ("default_timeout_microseconds: 30000", 1_000, 30_000),
        ("default_timeout_microseconds: 30000 allow_timeout_override: true", 1_000, 1_000),
        ("default_timeout_microseconds: 30000 allow_timeout_override: true", HOUR_US, 30_000),
    ],
)
def test_a_timeout_fires_while_the_model_is_busy(serve, repository, policy, own_us, applied_us):
    block = "" if policy is None else f"dynamic_batching {{ default_queue_policy {{ {policy} }} }}"
    add_script(repository, block)
    server = serve(repository)
    gate = occupy(server, "m", rows())
    start = time.monotonic()
    reply = send(server, "m", rows(), timeout=own_us).reply()
    assert time.monotonic() - start >= applied_us / 1e6
    assert reply.status == 503
    assert "Request timeout expired" in reply.error
    assert f" {applied_us} microseconds" in reply.error
    gate.hang_up()


def test_a_delayed_request_runs_after_those_on_time(serve, repository):
    add_script(repository, "dynamic_batching { default_queue_policy { timeout_action: DELAY } }", 1)
    server = serve(repository)
    gate = occupy(server, "m", rows())
    late = enqueue(server, "m", rows(), timeout=1, hold=True, serial=True)
    on_time = enqueue(server, "m", rows(), hold=True, serial=True)
    gate.hang_up()
    assert serials([late, on_time]) == [1, 0]


@pytest.mark.concurrency
@pytest.mark.parametrize("preserve", [True, False])
def test_preserve_ordering_holds_back_a_later_answer(serve, repository, preserve):
    batching = f"dynamic_batching {{ preserve_ordering: {str(preserve).lower()} }}"
    add_script(repository, batching + "instance_group { count: 2 }", 1)
    server = serve(repository)
    gate = occupy(server, "m", rows())
    second = send(server, "m", rows(), hold=True)
    wait_until(lambda: batches(server) == {1: 1})
    assert server.stats("m")["inference_stats"]["success"]["count"] == (0 if preserve else 1)
    gate.hang_up()
    assert second.reply().status == 200


def test_an_answer_that_is_held_back_counts_in_the_byte_budget(serve, repository):
    add_script(
        repository, "dynamic_batching { preserve_ordering: true } instance_group { count: 2 }", 1
    )
    server = serve(repository)
    gate = occupy(server, "m", rows())
    width = 50_000
    second = send(server, "m", rows(width=width), hold=True)
    wait_until(lambda: batches(server) == {1: 1})
    # The answer shares its input's bytes, which count once for each.
    assert budget_used(server) > 2 * 4 * width
    gate.hang_up()
    assert second.reply().status == 200
    wait_until(lambda: budget_used(server) == 0)


def test_a_request_whose_client_has_gone_is_not_run_and_frees_its_place(serve, repository):
    add_script(repository, "dynamic_batching { default_queue_policy { max_queue_size: 1 } }", 1)
    server = serve(repository)
    gate = occupy(server, "m", rows())
    enqueue(server, "m", rows()).hang_up()
    wait_until(lambda: server.metrics().value("nv_inference_request_failure", reason="CANCELED"))
    stayed = enqueue(server, "m", rows(), serial=True)
    gate.hang_up()
    assert serials([stayed]) == [0]
    assert server.stats("m")["execution_count"] == 2


def test_stopping_runs_what_waits_for_a_fuller_batch(serve, repository):
    batching = f"dynamic_batching {{ max_queue_delay_microseconds: {HOUR_US} }}"
    repository.add_identity("m", max_batch_size=8, extra=batching)
    server = serve(repository)
    waiting = enqueue(server, "m", rows())
    server.process.popen.terminate()
    assert waiting.reply().status == 200
    assert server.process.wait() == 0


def run_as_one_batch(server, inputs):
    waiting = [enqueue(server, "m", each) for each in inputs[:-1]]
    return [request.reply() for request in [*waiting, send(server, "m", inputs[-1])]]


WAIT_FOR_3 = (
    f"dynamic_batching {{ preferred_batch_size: 3 max_queue_delay_microseconds: {HOUR_US} }}\n"
)


def test_strings_are_split_at_the_right_elements(serve, repository):
    repository.add_onnx(
        "m", onnx_models.identity("BYTES", (-1, 2)), "max_batch_size: 4\n" + WAIT_FOR_3
    )
    server = serve(repository)
    sent = [["", "a\0b"], ["long " * 50, "é", "", "x"]]
    inputs = [
        [{"name": "INPUT0", "datatype": "BYTES", "shape": [len(data) // 2, 2], "data": data}]
        for data in sent
    ]
    assert [reply.ok()["outputs"][0]["data"] for reply in run_as_one_batch(server, inputs)] == sent
    assert batches(server) == {3: 1}


def test_a_bad_value_fails_only_its_own_request(serve, repository):
    lookup = onnx_models.graph(
        [onnx_models.node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [onnx_models.tensor("INPUT0", "INT64", (-1, 1))],
        [onnx_models.tensor("OUTPUT0", "FP32", (-1, 1))],
        {"table": np.array([10, 20, 30], np.float32)},
    )
    repository.add_onnx("m", lookup, "max_batch_size: 4\n" + WAIT_FOR_3)
    inputs = [[json_input("INPUT0", np.array([[index]], np.int64))] for index in (0, 7, 2)]
    server = serve(repository)
    first, bad, last = run_as_one_batch(server, inputs)
    assert [first.ok()["outputs"][0]["data"], last.ok()["outputs"][0]["data"]] == [[10], [30]]
    assert bad.status == 400
    assert "out of data bounds" in bad.error
    assert server.metrics().value("nv_inference_request_failure", reason="BACKEND") == 1


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        ("BATCH_ELEMENT_COUNT", [-1], [2, 6]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT", [-1], [2, 8]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", [-1], [0, 2, 8]),
        ("BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", [-1], [0] * 6),
        ("BATCH_ITEM_SHAPE", [-1, 1], [2, 3, 3]),
        ("BATCH_ITEM_SHAPE_FLATTEN", [-1], [2, 3, 3]),
    ],
)
def test_ragged_batches(serve, repository, kind, shape, expected):
    node, tensor = onnx_models.node, onnx_models.tensor
    model = onnx_models.graph(
        [
            node("Neg", ["INPUT0"], ["NEGATED"]),
            node("Reshape", ["EXTRA", "one_row"], ["row"]),
            node("Shape", ["INPUT0"], ["length"]),
            node("Min", ["length", "three_rows"], ["repeats"]),
            node("Tile", ["row", "repeats"], ["SEEN"]),
        ],
        [tensor("INPUT0", "FP32", [-1]), tensor("EXTRA", "INT32", shape)],
        [tensor("NEGATED", "FP32", [-1]), tensor("SEEN", "INT32", [-1, -1])],
        {"one_row": np.array([1, -1]), "three_rows": np.array([3, 1])},
    )
    config = (
        f"max_batch_size: 4\n{WAIT_FOR_3}"
        + tensor_config("input", "INPUT0", "FP32", [-1], "allow_ragged_batch: true")
        + tensor_config("output", "NEGATED", "FP32", [-1])
        + tensor_config("output", "SEEN", "INT32", [-1])
        + f'batch_input {{ kind: {kind} target_name: "EXTRA" data_type: TYPE_INT32'
        + ' source_input: "INPUT0" }\n'
        + 'batch_output { target_name: "NEGATED" source_input: "INPUT0" }'
    )
    repository.add_onnx("m", model, config)
    sent = [np.array([[1, 2]], np.float32), np.array([[3, 4, 5], [6, 7, 8]], np.float32)]
    replies = run_as_one_batch(serve(repository), [[json_input("INPUT0", each)] for each in sent])
    for array, reply in zip(sent, replies, strict=True):
        negated, seen = reply.ok()["outputs"]
        assert negated["shape"] == list(array.shape)
        assert negated["data"] == (-array).ravel().tolist()
        assert seen["data"] == expected * len(array)


def test_a_shared_failure_that_is_not_run_again_keeps_its_text_from_clients(serve, repository):
    tensors = tensor_config("input", "INPUT0", "FP32", [1])
    tensors += tensor_config("output", "OUTPUT0", "FP32", [1])
    batching = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
    repository.add("m", f'backend: "fussy" max_batch_size: 2 {tensors} {batching}')
    server = serve(repository, env={"FUSSY_STATEFUL": "1"})
    row = [json_input("INPUT0", np.ones((1, 1), np.float32))]
    for request in enqueue(server, "m", row), send(server, "m", row):
        reply = request.reply()
        assert reply.status == 500
        assert "the server's log has the error" in reply.error and "many rows" not in reply.error
    server.wait_for_log("failed a batch of 2 requests: too many rows")
    alone = send(server, "m", [json_input("INPUT0", np.ones((2, 1), np.float32))])
    assert "too many rows" in alone.reply().error


def test_a_latency_target_waits_for_a_client_that_was_just_answered(serve, repository):
    """With no wait, each of two clients would arrive during the other's run, for ever."""
    add_script(repository, f"dynamic_batching {{ latency_target_microseconds: {HOUR_US} }}")
    server = serve(repository)

    def two_clients_merge():
        first = occupy(server, "m", rows())
        second = enqueue(server, "m", rows())
        started = time.monotonic()
        wait_until(lambda: time.monotonic() > started + 0.2)  # The wait is in proportion to this.
        first.hang_up()
        wait_until(lambda: sum(batches(server).values()) == server.stats("m")["execution_count"])
        assert send(server, "m", rows()).reply().status == second.reply().status == 200
        return batches(server).get(2)

    wait_until(two_clients_merge)
