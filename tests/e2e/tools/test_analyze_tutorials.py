"""Tuning as tutorials type it: with `thalassa analyze`, and with NVIDIA's own model-analyzer."""

import json
import shlex
import subprocess

import pytest
from test_analyze import analyze, rows

from harness import THALASSA
from harness.paths import environment_of
from harness.ports import HOST, free_ports

pytestmark = pytest.mark.full

SCRIPT_A_MODEL = """
import sys, torch
torch.manual_seed(0)
layers = torch.nn.Embedding(10, 64), torch.nn.Linear(64, 4)
torch.jit.script(torch.nn.Sequential(*layers).eval()).save(sys.argv[1])
"""
TOKENS_CONFIG = """
platform: "pytorch_libtorch"
max_batch_size: 8
input { name: "INPUT__0" data_type: TYPE_INT64 dims: [-1] }
output { name: "OUTPUT__0" data_type: TYPE_FP32 dims: [-1, 4] }
"""


def tutorial_flags(repository, model):
    return [
        *("--model-repository", repository, "--profile-models", model),
        *("--output-model-repository", "out", "--override-output-model-repository"),
        *("--run-config-search-max-concurrency", "16"),
        *("--run-config-search-max-instance-count", "2"),
    ]


def test_beats_a_poor_config_within_two_minutes(repository, tmp_path_factory):
    repository.add_identity("slow", dims=[4], max_batch_size=8, delay_ms=5)
    work = tmp_path_factory.mktemp("work")
    ranking = json.loads(analyze(work, *tutorial_flags(repository, "slow"), "--json").stdout)[
        "slow"
    ]
    assert ranking[-1]["config"] == "slow_config_default"
    assert ranking[0]["throughput"] > 2 * ranking[-1]["throughput"]


def test_torchscript_in_docker_mode_while_the_usual_ports_are_taken(
    repository, serve, tmp_path_factory
):
    python = environment_of("full") / "bin/python"
    folder = repository.add("tokens", TOKENS_CONFIG)
    subprocess.run([python, "-c", SCRIPT_A_MODEL, folder / "1/model.pt"], check=True, timeout=120)
    ports = ["--http-port=8000", "--grpc-port=8001", "--metrics-port=8002"]
    other = serve(repository, "--model-control-mode=explicit", *ports)
    other.wait_for_log("8002/metrics")
    log_before = other.log
    work = tmp_path_factory.mktemp("work")
    result = analyze(
        work,
        "profile",
        *tutorial_flags(repository, "tokens"),
        "--triton-launch-mode=docker",
        f"--triton-server-path={work}",
        f"--python={python}",
    )
    for notice in ["docker is not needed", "is no server", "(INPUT__0:16)", "zeros for integers"]:
        assert notice in result.stderr
    assert "failed" not in result.stderr
    assert "1" in {row["Threads"] for row in rows(work)}
    assert (work / "out/tokens/1/model.pt").exists()
    assert other.log == log_before


def write_launcher(path, *command):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


def perf_analyzer_launcher(path):
    """NVIDIA's binary needs glibc 2.38, so it runs on the one in its environment."""
    prefix = environment_of("nvidia-tools")
    (loader,) = prefix.glob("*/sysroot/lib64/ld-linux-*.so.*")
    (binary,) = prefix.glob("lib/python3.12/site-packages/perf_analyzer/bin/perf_analyzer")
    return write_launcher(path, loader, "--library-path", f"{loader.parent}:{prefix}/lib", binary)


@pytest.mark.parametrize("mode", ["local", "remote"])
def test_nvidias_model_analyzer_runs_unchanged(repository, serve, tmp_path_factory, mode):
    repository.add_identity("slow", dims=[4], max_batch_size=8, delay_ms=5)
    work = tmp_path_factory.mktemp("work")
    if mode == "remote":
        server = serve(repository, "--model-control-mode=explicit")
        http, grpc, metrics = server.http_port, server.grpc_port, server.metrics_port
    else:
        http, grpc, metrics = free_ports(3)
    tritonserver = THALASSA.with_name("tritonserver"), f"--host={HOST}"
    (work / "search.yaml").write_text(
        "profile_models: {slow: {cpu_only: true}}\n"
        "perf_analyzer_flags: {stability-percentage: 50}\n"
    )
    analyze(
        work,
        *("profile", "-f", "search.yaml", "--model-repository", repository),
        *("--triton-launch-mode", mode),
        *("--triton-server-path", write_launcher(work / "tritonserver", *tritonserver)),
        *("--perf-analyzer-path", perf_analyzer_launcher(work / "perf_analyzer")),
        *("--triton-http-endpoint", f"{HOST}:{http}", "--triton-grpc-endpoint", f"{HOST}:{grpc}"),
        *("--triton-metrics-url", f"http://{HOST}:{metrics}/metrics"),
        *("--run-config-search-min-concurrency", 8, "--run-config-search-max-concurrency", 8),
        *("--run-config-search-min-model-batch-size", 8),
        *("--run-config-search-max-model-batch-size", 8),
        *("--run-config-search-max-instance-count", 1, "--skip-detailed-reports"),
        command=[environment_of("nvidia-tools") / "bin/model-analyzer"],
    )
    throughput = {row["Model Config Path"]: row["Throughput (infer/sec)"] for row in rows(work)}
    assert float(throughput["slow_config_0"]) > float(throughput["slow_config_default"]) > 0
