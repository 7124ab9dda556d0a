"""The real Prometheus scrapes the server, and its promtool reads the page."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest

from harness import infer, wait_until
from harness.paths import CACHE, environment_of
from harness.ports import HOST, free_ports
from harness.process import Process
from harness.reply import send
from harness.traces import ROW
from harness.waiting import TIMEOUT_S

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
    """conda-forge's Prometheus comes without it: take the one on PATH, or else unpack Debian's."""
    folder = CACHE / "promtool"
    program = shutil.which("promtool") or folder / "usr/bin/promtool"
    for package in ("promtool", "prometheus"):  # Older releases have it in the second.
        if not Path(program).exists() and shutil.which("apt-get"):
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", package], cwd=folder, check=False)
            for archive in folder.glob("*.deb"):
                subprocess.run(["dpkg", "--extract", archive, folder], check=True)
                archive.unlink()
    assert Path(program).exists(), "promtool is missing; put it on PATH, or run `apt-get update`"

    def check(page):
        command = [program, "check", "metrics"]
        result = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
        return result.stderr.splitlines()

    return check


def test_promtool_objects_only_to_tritons_names(server, promtool):
    page = server.metrics().text
    assert "parsing error" in promtool(page + 'broken{a="\n')[0]
    naming = r"""nv_\w+ .*("_(total|count)" suffix|abbreviated units|include type)"""
    assert [line for line in promtool(page) if not re.match(naming, line)] == []


def test_prometheus_stores_every_series(server, tmp_path):
    job = {"job_name": "thalassa", "static_configs": [{"targets": [server.metrics_address]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"{HOST}:{free_ports(1)[0]}"
    flags = [f"--config.file={config}", f"--web.listen-address={address}"]
    prometheus = Process([environment_of("prometheus") / "bin/prometheus", *flags], cwd=tmp_path)

    def query(text):
        reply = send(address, "GET", f"/api/v1/query?{urlencode({'query': text})}")
        return reply.ok()["data"]["result"]

    try:
        prometheus.wait_for_log("Server is ready to receive web requests", 0, TIMEOUT_S)
        (up,) = wait_until(lambda: query("up"))
        assert up["value"][1] == "1"
        (successes,) = query("nv_inference_request_success")
        assert successes["value"][1] == "3"
        assert successes["metric"]["model"] == MODEL
        assert successes["metric"]["_team"] == 'a"} 1\nforged{b="\\n'
        assert len(query('{__name__=~"(nv|thalassa)_.*"}')) == len(server.metrics().samples)
    finally:
        prometheus.kill()
