"""The real Prometheus scrapes the server, and its promtool reads the page."""

import re
import subprocess

import pytest

from harness import infer, wait_until
from harness.services import debian, prometheus
from harness.services.traces import ROW

pytestmark = pytest.mark.full

MODEL = 'odd"name\\é'
TAG = r'metric_tags { key: "team" value: "a\"} 1\nforged{b=\"\\n" }'


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    module_repository.add_identity(MODEL, extra=TAG)
    flags = [f"--metrics-config={kind}_latencies=true" for kind in ("summary", "histogram")]
    server = module_serve(module_repository, *flags)
    for _ in range(3):
        infer(server.grpc_client(), MODEL, ROW)
    return server


@pytest.fixture
def promtool():
    """conda-forge's Prometheus comes without it. Older Debians have it in the second package."""
    command = [*debian.program("promtool", "promtool", "prometheus"), "check", "metrics"]

    def check(page):
        result = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
        return result.stderr.splitlines()

    return check


def test_promtool_objects_only_to_tritons_names(server, promtool):
    page = server.metrics().text
    assert "parsing error" in promtool(page + 'broken{a="\n')[0]
    naming = r"""nv_\w+ .*("_(total|count)" suffix|abbreviated units|include type)"""
    assert [line for line in promtool(page) if not re.match(naming, line)] == []


def test_prometheus_stores_every_series(server, tmp_path):
    with prometheus.scraping(server, tmp_path) as query:
        (up,) = wait_until(lambda: query("up"))
        assert up["value"][1] == "1"
        (successes,) = query("nv_inference_request_success")
        assert successes["value"][1] == "3"
        assert successes["metric"]["model"] == MODEL
        assert successes["metric"]["_team"] == 'a"} 1\nforged{b="\\n'
        assert len(query('{__name__=~"(nv|thalassa)_.*"}')) == len(server.metrics().samples)
