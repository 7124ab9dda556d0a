"""The dashboard and the autoscaler ask for what the server exports."""

import json
import math
import re
from contextlib import ExitStack

import pytest

from harness import gpus, traffic, wait_until
from harness.services import prometheus
from harness.services.manifests import DEPLOY, load

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
(RULE,) = load("prometheus/adapter-values.yaml")["rules"]["custom"]
WAIT_FOR_A_FULL_BATCH = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
INPUTS = [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [1]}]


@pytest.fixture
def server(serve, repository):
    repository.add_identity("echo", max_batch_size=4)
    for name in "first", "second":
        repository.add_identity(name, max_batch_size=64, extra=WAIT_FOR_A_FULL_BATCH)
    return serve(repository, env=gpus.machine("8.6"))


def test_every_series_is_exported(server):
    queries = [*(target["expr"] for target in TARGETS), *VARIABLES, RULE["seriesQuery"]]
    exported = {sample.name for sample in server.metrics().samples}
    for query in queries:
        names = set(re.findall(r"\b(?:nv|thalassa)_\w+", query))
        assert names, query
        assert names <= exported


def test_the_autoscaler_follows_the_adapters_metric():
    (metric,) = load("kubernetes/autoscaler.yaml")["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == RULE["name"]["as"]


@pytest.mark.full
def test_prometheus_draws_every_panel(server, tmp_path):
    def drawn(target):
        assert server.post("/v2/models/echo/infer", {"inputs": INPUTS}).status == 200
        text = target["expr"].replace("$__rate_interval", "1m")
        series = query(text.replace("$job", "thalassa").replace("$model", "echo"))
        return [each for each in series if math.isfinite(float(each["value"][1]))]

    with prometheus.scraping(server, tmp_path) as query:
        for target in TARGETS:
            first, *_ = wait_until(lambda target=target: drawn(target), target["expr"])
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(first["metric"])


@pytest.mark.full
def test_the_adapters_query_counts_a_pods_queued_requests(server, tmp_path):
    with ExitStack() as stack:
        for model in "first", "first", "second":
            stack.callback(traffic.enqueue(server, model, INPUTS).hang_up)
        query = stack.enter_context(prometheus.scraping(server, tmp_path, namespace="n", pod="p"))
        first, *_ = wait_until(lambda: query(RULE["seriesQuery"]))
        text = RULE["metricsQuery"].replace("<<.Series>>", first["metric"]["__name__"])
        text = text.replace("<<.LabelMatchers>>", 'namespace="n",pod=~"p"')
        (series,) = query(text.replace("<<.GroupBy>>", "pod"))
    assert (series["metric"], series["value"][1]) == ({"pod": "p"}, "3")
