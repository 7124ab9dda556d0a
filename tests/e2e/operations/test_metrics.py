"""/metrics and the statistics API, with exact values after known traffic."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import infer, json_input, make_inputs, serve_and_fail, wait_until

PHASES = ["queue", "compute_input", "compute_infer", "compute_output"]
DELAY_MS = 20
BATCHES = [1, 3, 3, 8]
HOLD = "max_queue_delay_microseconds: 600000000"
FIRST_RESPONSE = "nv_inference_first_response_histogram_ms"


def buckets_config(buckets):
    return f"""model_metrics {{ metric_control {{
        metric_identifier {{ family: "{FIRST_RESPONSE}" }}
        histogram_options {{ buckets: {buckets} }} }} }}"""


def send(server, model, rows, **parameters):
    body = {"inputs": [json_input("INPUT0", np.ones((rows, 2), np.float32))]}
    return server.post(f"/v2/models/{model}/infer", body | {"parameters": parameters})


def by_label(metrics, name, label, model):
    samples = [s for s in metrics.samples if s.name == name and s.labels["model"] == model]
    return {sample.labels[label]: sample.value for sample in samples}


def failures(server, model):
    counts = by_label(server.metrics(), "nv_inference_request_failure", "reason", model)
    return {reason: count for reason, count in counts.items() if count}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    def add(name, **options):
        module_repository.add_identity(name, max_batch_size=8, **options)

    add("used", delay_ms=DELAY_MS)
    add("idle", versions=[1, 2], extra="version_policy { all {} }")
    add("tagged", extra=r'metric_tags { key: "team" value: "a\"b\\c\nd é" }')
    add("dated")
    add("crowded")
    for name in ("joined", "abandoned"):
        add(name, extra=f"dynamic_batching {{ {HOLD} }}")
    policy = "default_queue_policy { default_timeout_microseconds: 1000 }"
    add("expiring", extra=f"dynamic_batching {{ {HOLD} {policy} }}")
    server = module_serve(module_repository, "--byte-budget=32M")
    for rows in BATCHES:
        send(server, "used", rows).ok()
    return server


def test_the_families_and_their_types(server):
    counters = ["request_success", "request_failure", "count", "exec_count", "request_duration_us"]
    counters += [f"{phase}_duration_us" for phase in PHASES]
    gauges = """nv_inference_pending_request_count nv_model_load_duration_secs nv_cpu_utilization
        nv_cpu_memory_total_bytes nv_cpu_memory_used_bytes nv_pinned_memory_pool_total_bytes
        nv_pinned_memory_pool_used_bytes thalassa_byte_budget_limit_bytes
        thalassa_byte_budget_used_bytes thalassa_stuck_instances"""
    histograms = ["request_duration_seconds", "queue_duration_seconds", "batch_size"]
    expected = [(f"nv_inference_{name}", "counter") for name in counters]
    expected += [(name, "gauge") for name in gauges.split()]
    expected += [(f"thalassa_{name}", "histogram") for name in histograms]
    ours = ["requests_refused", "batches_closed", "event_loop_batches"]
    expected += [(f"thalassa_{name}", "counter") for name in ours]
    families = server.metrics().families
    assert sorted((family.name, family.type) for family in families) == sorted(expected)


def test_an_idle_version_has_every_member_at_zero(server):
    zero = {"count": 0, "ns": 0}
    members = ["success", "fail", "cache_hit", "cache_miss", *PHASES]
    assert server.stats("idle", 2) == {
        "name": "idle",
        "version": "2",
        "last_inference": 0,
        "inference_count": 0,
        "execution_count": 0,
        "inference_stats": dict.fromkeys(members, zero),
        "response_stats": {},
        "batch_stats": [],
        "memory_usage": [],
    }
    metrics = server.metrics()
    assert by_label(metrics, "nv_inference_count", "version", "idle") == {"1": 0, "2": 0}
    reasons = by_label(metrics, "nv_inference_request_failure", "reason", "idle")
    assert reasons == {"REJECTED": 0, "CANCELED": 0, "BACKEND": 0, "OTHER": 0}
    assert metrics.value("nv_model_load_duration_secs", model="idle", version="1") > 0


def test_statistics_count_requests_rows_and_batches(server):
    stats = server.stats("used")
    assert (stats["inference_count"], stats["execution_count"]) == (15, 4)
    phases = stats["inference_stats"]
    assert [phases[phase]["count"] for phase in ["success", *PHASES]] == [4] * 5
    assert phases["compute_infer"]["ns"] >= 4 * DELAY_MS * 1e6
    assert phases["success"]["ns"] >= sum(phases[phase]["ns"] for phase in PHASES)
    sizes = [(each["batch_size"], each["compute_infer"]["count"]) for each in stats["batch_stats"]]
    assert sizes == [(1, 1), (3, 2), (8, 1)]


def test_counters_agree_with_the_statistics(server):
    metrics = server.metrics()
    phases = server.stats("used")["inference_stats"]
    assert 'nv_inference_request_success{model="used",version="1"} 4\n' in metrics.text
    assert metrics.value("nv_inference_count", model="used") == 15
    assert metrics.value("nv_inference_exec_count", model="used") == 4
    for name, phase in [("request", "success"), *zip(PHASES, PHASES, strict=True)]:
        duration_us = metrics.value(f"nv_inference_{name}_duration_us", model="used")
        assert duration_us == phases[phase]["ns"] // 1000


def test_our_histograms(server):
    metrics = server.metrics()
    sizes = by_label(metrics, "thalassa_batch_size_bucket", "le", "used")
    assert sizes == {le: sum(rows <= float(le) for rows in BATCHES) for le in sizes}
    assert metrics.value("thalassa_batch_size_sum", model="used") == 15
    latencies = by_label(metrics, "thalassa_request_duration_seconds_bucket", "le", "used")
    assert (latencies["0.01"], latencies["60"], latencies["+Inf"]) == (0, 4, 4)
    phases = server.stats("used")["inference_stats"]
    for name, phase in [("request", "success"), ("queue", "queue")]:
        family = f"thalassa_{name}_duration_seconds"
        assert metrics.value(f"{family}_count", model="used") == 4
        assert metrics.value(f"{family}_sum", model="used") == phases[phase]["ns"] / 1e9


def test_last_inference_is_a_steady_date(server):
    before_ms = time.time_ns() // 10**6
    send(server, "dated", 1).ok()
    date_ms = server.stats("dated")["last_inference"]
    assert before_ms <= date_ms <= time.time_ns() // 10**6
    (over_grpc,) = server.grpc_client().get_inference_statistics("dated").model_stats
    assert over_grpc.last_inference == date_ms


def test_a_waiting_request_is_pending_and_holds_budget(server):
    def gauge(name, **labels):
        return server.metrics().value(name, **labels)

    def ask(rows):
        infer(server.http_client(), "joined", {"INPUT0": np.ones((rows, 2**18), np.float32)})

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, 3)
        wait_until(lambda: gauge("nv_inference_pending_request_count", model="joined") == 1)
        assert gauge("thalassa_byte_budget_used_bytes") >= 3 * 2**20
        ask(5)
        first.result()
    assert gauge("nv_inference_pending_request_count", model="joined") == 0
    assert gauge("nv_inference_request_success", model="joined") == 2
    assert gauge("nv_inference_exec_count", model="joined") == 1
    assert gauge("thalassa_byte_budget_limit_bytes") == 32 * 2**20
    wait_until(lambda: gauge("thalassa_byte_budget_used_bytes") < 2**20)


def test_a_timeout_counts_as_rejected(server):
    assert send(server, "expiring", 1).status == 503
    assert failures(server, "expiring") == {"REJECTED": 1}
    stats = server.stats("expiring")
    assert (stats["inference_stats"]["fail"]["count"], stats["inference_count"]) == (1, 0)


def test_a_client_that_leaves_counts_as_cancelled(server):
    client = server.grpc_client()
    inputs = make_inputs(client, {"INPUT0": np.ones((1, 2), np.float32)})
    call = client.async_infer("abandoned", inputs, lambda **_: None)
    name = "nv_inference_pending_request_count"
    wait_until(lambda: server.metrics().value(name, model="abandoned") == 1)
    call.cancel()
    wait_until(lambda: failures(server, "abandoned"))
    send(server, "abandoned", 8).ok()
    assert failures(server, "abandoned") == {"CANCELED": 1}


@pytest.mark.concurrency
def test_snapshots_under_load_are_consistent_and_nothing_is_lost(server):
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(send, server, "crowded", 2) for _ in range(200)]
        while not replies[-1].done():
            stats = server.stats("crowded")
            counts = {stats["inference_stats"][phase]["count"] for phase in PHASES}
            assert counts == {stats["inference_count"] // 2}
            metrics = server.metrics()
            successes = metrics.value("nv_inference_request_success", model="crowded")
            assert metrics.value("nv_inference_count", model="crowded") == 2 * successes
    assert [reply.result().status for reply in replies] == [200] * 200
    assert server.metrics().value("nv_inference_count", model="crowded") == 400


def test_metric_tags_become_escaped_labels(server):
    samples = [s for s in server.metrics().samples if s.labels.get("model") == "tagged"]
    assert {sample.labels.get("_team") for sample in samples} == {'a"b\\c\nd é'}


def test_the_machines_gauges(server):
    metrics = server.metrics()
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert metrics.value("nv_cpu_memory_total_bytes") == total
    assert 0 < metrics.value("nv_cpu_memory_used_bytes") < total
    assert 0 <= metrics.value("nv_cpu_utilization") <= 1


def test_series_can_be_turned_off(serve, repository):
    repository.add_identity()
    flags = ["--metrics-config=counter_latencies=false", "--allow-cpu-metrics=false"]
    text = serve(repository, *flags).metrics().text
    assert "nv_inference_count" in text
    assert "duration_us" not in text
    assert "nv_cpu" not in text


@pytest.mark.parametrize(
    ("flags", "quantiles"),
    [
        ([], ["0.5", "0.9", "0.95", "0.99", "0.999"]),
        (["--metrics-config=summary_quantiles=0.25:0.05,1:0.001"], ["0.25", "1"]),
    ],
)
def test_summaries(serve, repository, flags, quantiles):
    repository.add_identity(max_batch_size=8, delay_ms=DELAY_MS)
    server = serve(repository, "--metrics-config", "summary_latencies=true", *flags)
    before = server.metrics().values("nv_inference_request_summary_us")
    assert [math.isnan(value) for value in before] == [True] * len(quantiles)
    send(server, "identity", 1).ok()
    metrics = server.metrics()
    for phase in ["request", *PHASES]:
        name = f"nv_inference_{phase}_summary_us"
        duration_us = metrics.value(f"nv_inference_{phase}_duration_us")
        assert (metrics.value(f"{name}_count"), metrics.value(f"{name}_sum")) == (1, duration_us)
        expected = pytest.approx(dict.fromkeys(quantiles, duration_us), rel=1 / 32)
        assert by_label(metrics, name, "quantile", "identity") == expected


def test_the_first_response_histogram_takes_a_models_buckets(serve, repository):
    repository.add_identity("usual", max_batch_size=8)
    repository.add_identity(
        "own", max_batch_size=8, delay_ms=DELAY_MS, extra=buckets_config([0.5, 60000])
    )
    server = serve(repository, "--metrics-config=histogram_latencies=true")
    send(server, "own", 1).ok()
    metrics = server.metrics()
    name = f"{FIRST_RESPONSE}_bucket"
    assert list(by_label(metrics, name, "le", "usual")) == ["100", "500", "2000", "5000", "+Inf"]
    assert by_label(metrics, name, "le", "own") == {"0.5": 0, "60000": 1, "+Inf": 1}
    assert metrics.value(f"{FIRST_RESPONSE}_sum", model="own") >= DELAY_MS


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('metric_tags { key: "my-team" value: "a" }', "'_my-team' cannot name a Prometheus label"),
        (buckets_config([5, 1]), "the buckets are out of order"),
        (buckets_config("[1, inf]"), "must be finite and ascending"),
    ],
)
def test_a_config_that_would_spoil_the_page_fails_to_load(repository, extra, message):
    repository.add_identity(extra=extra)
    assert message in serve_and_fail(repository).log
