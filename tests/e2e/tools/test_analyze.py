"""`thalassa analyze`. The models wait a fixed time for each batch, so the best config is known."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import THALASSA, gpus, onnx_models, wait_until
from harness.models import row_graphs
from harness.ports import reserved_ports
from harness.process import Process, assert_no_sanitizer_report, environment
from harness.procfs import children

BRIEF = ["--measurement-interval=20"]
ONE_CONFIG = [*BRIEF, "--run-config-search-disable", "-c", "1"]
SMALL = [
    *BRIEF,
    "--concurrency=8",
    "--run-config-search-max-instance-count=2",
    "--run-config-search-max-queue-delay=200",
    "--num-configs-per-model=1",
]
ODD_NAME = "<img src=x>&'m"


def analyze(folder, *arguments, status=0, env=None, command=(THALASSA, "analyze")):
    result = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=folder,
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert_no_sanitizer_report(result.stderr)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def rows(folder):
    with (folder / "results/metrics-model-inference.csv").open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def slow(repository):
    """The flags that name a model with a poor config."""
    repository.add_identity("slow", dims=[4], max_batch_size=8, delay_ms=5)
    return ["-m", repository, "--profile-models", "slow"]


def test_finds_a_better_config_and_writes_it_ready_to_serve(work, repository, serve):
    source = repository.add_identity(ODD_NAME, datatype="INT64", max_batch_size=8, delay_ms=5)
    (source / "1/weights").write_text("weights")
    before = contents(source.parent)
    flags = [*SMALL, "--measurement-interval=60"]  # A pause of a second cannot undo the gain.
    result = analyze(work, "-m", repository, "--profile-models", ODD_NAME, "--json", *flags)

    best, default = json.loads(result.stdout)[ODD_NAME]
    assert default["config"] == f"{ODD_NAME}_config_default"
    assert best["dynamic_batching"]
    assert best["throughput"] > default["throughput"]
    assert "length 16 for each variable dimension (INPUT0:16)" in result.stderr
    assert re.search(r"about \d+:\d\d left", result.stderr)
    assert contents(source.parent) == before

    table = rows(work)
    assert {row["Instance Group"] for row in table} == {"1:CPU", "2:CPU"}
    assert {row["Queue Delay (us)"] for row in table} == {"", "0", "200"}
    assert len({row["Max Batch Size"] for row in table}) > 1
    assert [row["Confirmation"] for row in table].count("Yes") == 2

    report = (work / "reports/summaries" / ODD_NAME / "result_summary.html").read_text()
    assert report.count("<svg") == 2
    assert "&#60;img src=x&#62;&#38;&#39;m" in report
    assert not re.search(r"<img|<script|<link|url\(|https?:", report)

    output = work / "output_model_repository"
    shutil.rmtree(source)
    assert (output / best["config"] / "1/weights").read_text() == "weights"
    server = serve(output)
    assert len(server.post("/v2/repository/index").ok()) == 3
    config = server.grpc_client().get_model_config(ODD_NAME).config
    assert config.max_batch_size == best["max_batch_size"]
    assert config.instance_group[0].count == best["instances"]
    assert config.HasField("dynamic_batching")


def test_limits_that_nothing_meets_fail_after_writing_the_results(work, slow):
    flags = [*slow, *ONE_CONFIG, "--override-output"]
    for limit in ["--latency-budget=1", "--min-throughput=5000", "--memory-budget=64K"]:
        assert "No config meets the limits" in analyze(work, *flags, limit, status=1).stdout
        assert {row["Satisfies Constraints"] for row in rows(work)} == {"No"}
    analyze(work, *flags, "--latency-budget=9000", "--min-throughput=1", "--memory-budget=64G")
    assert {row["Satisfies Constraints"] for row in rows(work)} == {"Yes"}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_resumes_and_leaves_no_server_behind(work, slow, ending):
    def flags(load_count):
        loads = ",".join(str(n + 1) for n in range(load_count))
        return [*map(str, slow), *BRIEF, "--run-config-search-disable", f"-c{loads}"]

    process = Process([THALASSA, "analyze", *flags(60)], cwd=work)  # Too many to end by itself.
    process.wait_for_log(r"\[ +1/")
    started = children(process.popen.pid)
    assert len({os.getpgid(pid) for pid in started}) == 1
    process.popen.send_signal(ending)
    assert process.wait() == (130 if ending == signal.SIGINT else -ending)
    assert_no_sanitizer_report(process.log)
    wait_until(lambda: not any(map(is_running, started)))

    saved = json.loads((work / "checkpoints/slow.json").read_text())["measurements"]
    resumed = analyze(work, *flags(len(saved) + 2)).stderr
    assert f"Resuming with {len(saved)} measurements" in resumed
    assert resumed.count("infer/s") == 3  # Two more loads, and the confirmation.
    assert float(rows(work)[0]["Throughput (infer/sec)"]) == round(saved[0]["throughput"], 1)


def test_a_checkpoint_serves_only_its_own_model_and_format(work, slow, repository):
    flags = [*slow, *ONE_CONFIG, "--override-output"]
    analyze(work, *flags)
    repository.write("slow/1/weights", "new")
    assert "starting afresh" in analyze(work, *flags).stderr
    (work / "checkpoints/slow.json").write_text('{"thalassa_analyze_checkpoint":2}')
    assert "format is not version 1" in analyze(work, *flags, status=1).stderr


def test_warns_when_repeated_measurements_disagree(work, slow):
    flags = [*slow, *ONE_CONFIG, "--override-output"]
    analyze(work, *flags)
    path = work / "checkpoints/slow.json"
    checkpoint = json.loads(path.read_text())
    first, second = checkpoint["measurements"]
    for ratio in [1.1, 2]:
        first["throughput"] = ratio * second["throughput"]
        path.write_text(json.dumps(checkpoint))
        assert ("do not rely on this" in analyze(work, *flags).stdout) == (ratio == 2)


def test_overwrites_only_what_it_made(work, slow, repository):
    source = Path(str(repository))
    before = contents(source)
    (work / "mine").mkdir()
    (work / "mine/notes").write_text("keep")
    for output in [work / "mine", source, source / "slow", source / "slow/1", work]:
        analyze(work, *slow, "--override-output", "--output-model-repository", output, status=1)
    assert contents(source) == before
    assert contents(work / "mine") == {work / "mine/notes": b"keep"}

    table = work / "results/metrics-model-inference.csv"
    table.parent.mkdir()
    table.write_text("keep")
    assert "will not be overwritten" in analyze(work, *slow, status=1).stderr
    table.unlink()

    analyze(work, *slow, *ONE_CONFIG)
    stale = work / "output_model_repository/stale"
    stale.symlink_to(work / "mine")
    assert "add --override-output-model-repository" in analyze(work, *slow, status=1).stderr
    analyze(work, *slow, *ONE_CONFIG, "--override-output-model-repository")
    assert not stale.is_symlink()
    assert (work / "mine/notes").exists()

    (source / "slow/2").symlink_to(work / "output_model_repository/slow/1")
    assert "gets emptied" in analyze(work, *slow, "--override-output", status=1).stderr


def test_a_scan_skips_its_folders(slow, repository, serve):
    analyze(str(repository), *slow, *ONE_CONFIG)
    assert [row["name"] for row in serve(repository).post("/v2/repository/index").ok()] == ["slow"]


def endpoints(server, protocol):
    return [
        "--triton-launch-mode=remote",
        f"--client-protocol={protocol}",
        f"--triton-http-endpoint={server.http_address}",
        f"--triton-grpc-endpoint={server.grpc_address}",
        f"--triton-metrics-url=http://{server.metrics_address}/metrics",
        "--profile-models=slow",
    ]


def test_uses_a_running_server_and_puts_the_model_back(work, slow, repository, serve, protocol):
    server = serve(repository, "--model-control-mode=explicit", "--load-model=slow")
    before = server.get("/v2/models/slow/config").ok()
    narrow = ["--run-config-search-min-model-batch-size=8", "--run-config-search-max-queue-delay=0"]
    analyze(work, *endpoints(server, protocol), *SMALL, *narrow)
    assert server.get("/v2/models/slow/config").ok() == before
    assert "dynamic_batching" in (work / "output_model_repository/slow/config.pbtxt").read_text()


def test_never_turns_on_batching_for_a_model_that_mixes_rows(work, repository, serve):
    repository.add_onnx("slow", row_graphs.build([row_graphs.MIXING["softmax"]]))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=slow")
    narrow = [
        "--run-config-search-min-model-batch-size=2",  # A batch of 1 needs no check, and logs none.
        "--run-config-search-max-model-batch-size=4",
        "--run-config-search-max-queue-delay=0",
    ]
    result = analyze(work, *endpoints(server, "http"), "-m", repository, *SMALL, *narrow)
    assert "batches of a measured size" in result.stdout + result.stderr
    assert "joins requests" not in server.log
    tuned = list(work.glob("output_model_repository/slow_config_[0-9]*/config.pbtxt"))
    assert tuned
    assert not any("measured" in config.read_text() for config in tuned)
    serve(work / "output_model_repository").wait_for_log("'slow' version 1 runs each request alone")


def test_a_checkpoint_matches_with_or_without_the_mark_of_automatic_batching(
    work, repository, serve
):
    repository.add_onnx("slow", onnx_models.dense(), "dynamic_batching {}")
    server = serve(repository, "--model-control-mode=explicit", "--load-model=slow")
    flags = [*endpoints(server, "http"), *ONE_CONFIG, "--override-output"]
    analyze(work, *flags)
    (repository.path / "slow/config.pbtxt").unlink()
    assert server.post("/v2/repository/models/slow/load").status == 200
    assert "AUTOMATIC_BATCHING" in server.get("/v2/models/slow/config").ok()["parameters"]
    assert "Resuming with" in analyze(work, *flags).stderr


def test_says_why_a_running_server_will_not_do(work, slow, repository, serve):
    with reserved_ports(1) as (port,):
        server = serve(repository, f"--grpc-port={port}")
        flags = endpoints(server, "grpc")
        assert "--model-control-mode=explicit" in analyze(work, *flags, status=1).stderr
        server.stop()
        assert server.grpc_address in analyze(work, *flags, status=1).stderr


def test_falls_back_on_this_binary(work, slow):
    link = work / "model-analyzer"
    link.symlink_to(THALASSA)
    flags = ["profile", *slow, *ONE_CONFIG, "--override-output", "--triton-launch-mode=docker"]
    for path in [work, shutil.which("true"), THALASSA.with_name("tritonserver")]:
        log = analyze(work, *flags, f"--triton-server-path={path}", command=[link]).stderr
        assert "docker is not needed" in log
        assert ("is no server" in log) == (path != THALASSA.with_name("tritonserver"))


def test_sends_the_inputs_asked_for_and_counts_workers(work, repository):
    repository.add_python(
        "picky",
        """
import os
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.ballast = b"x" * (200 << 20)

    def execute(self, requests):
        got = pb_utils.get_input_tensor_by_name(requests[0], "IN").as_numpy()
        assert str(got.tolist()) == os.environ["EXPECTED"], f"got {got.tolist()}"
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUT", got)])]
""",
        'input { name: "IN" data_type: TYPE_INT64 dims: -1 }\n'
        'output { name: "OUT" data_type: TYPE_INT64 dims: -1 }',
    )
    before = contents(Path(str(repository)))
    flags = ["-m", repository, "--profile-models=picky", *ONE_CONFIG, "--override-output"]
    log = analyze(work, *flags, "--shape=IN:2", env={"EXPECTED": "[0, 0]"}).stderr
    assert "variable dimension" not in log
    assert float(rows(work)[0]["Memory (MiB)"]) > 200
    assert contents(Path(str(repository))) == before

    (work / "in.json").write_text('{"data": [{"IN": {"content": [7, 8], "shape": [2]}}]}')
    result = analyze(work, *flags, "--input-data=in.json", env={"EXPECTED": "[]"}, status=1)
    assert "got [7, 8]" in result.stderr


def test_searches_threads_at_a_request_rate(work, repository):
    repository.add_onnx("net", onnx_models.identity())
    flags = ["--request-rate=200", "--run-config-search-max-threads=2", "--num-configs=1"]
    narrow = ["--run-config-search-max-instance-count=1", "--run-config-search-max-queue-delay=0"]
    one_size = "--run-config-search-max-model-batch-size=1"
    analyze(work, "-m", repository, "--profile-models=net", *BRIEF, *flags, *narrow, one_size)
    assert {row["Threads"] for row in rows(work)} == {"", "1", "2"}
    assert {row["Request Rate"] for row in rows(work)} == {"200"}


def test_tunes_several_models_each_as_its_scheduler_allows(work, repository):
    repository.add_identity("stateful", dims=[4], max_batch_size=2, extra="sequence_batching {}")
    repository.add_identity("unbatched", dims=[4])
    step = 'input_map { key: "INPUT0" value: "IN" } output_map { key: "OUTPUT0" value: "OUT" }'
    repository.add(
        "pipeline",
        f"""
        platform: "ensemble"
        input {{ name: "IN" data_type: TYPE_FP32 dims: 4 }}
        output {{ name: "OUT" data_type: TYPE_FP32 dims: 4 }}
        ensemble_scheduling {{ step {{ model_name: "unbatched" model_version: -1 {step} }} }}
        """,
    )
    flags = ["-m", repository, "--profile-models=stateful,pipeline", *SMALL, "-c2"]
    log = analyze(work, *flags).stderr
    assert "'pipeline' is an ensemble" in log
    assert "failed" not in log
    tried = {(row["Model"], row["Instance Group"], row["Queue Delay (us)"]) for row in rows(work)}
    assert tried == {("stateful", "1:CPU", ""), ("stateful", "2:CPU", ""), ("pipeline", "", "")}


def test_reads_gpus_from_the_metrics(work, slow):
    flags = [*slow, *ONE_CONFIG, "--gpu-memory-budget=512M"]
    analyze(work, *flags, env=gpus.machine("8.6"), status=1)
    assert rows(work)[0]["GPU Memory (MiB)"] == "1024.0"
    assert float(rows(work)[0]["GPU Utilization (%)"]) > 0
    assert (work / "reports/summaries/slow/result_summary.html").read_text().count("<svg") == 3


def test_reads_gpus_from_metrics_that_need_a_key(work, slow, repository, serve):
    (work / "keys").write_text("hunter2")
    keyed = ["--model-control-mode=explicit", f"--api-key-file={work}/keys"]
    server = serve(repository, *keyed, env=gpus.machine("8.6"))
    flags = [*endpoints(server, "grpc"), *ONE_CONFIG, "--gpu-memory-budget=2G"]
    assert "GPUs cannot be measured" in analyze(work, *flags, status=1).stderr
    result = analyze(work, *flags, "-H", "x-api-key: hunter2", "--override-output")
    assert rows(work)[0]["GPU Memory (MiB)"] == "1024.0"
    written = b"".join(filter(None, contents(work).values()))
    assert written.count(b"hunter2") == 1  # The file of keys.
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--profile-models=slwo"], "did you mean 'slow'"),
        (["--profile-models=../slow"], "takes models' names"),
        (["-f", "search.yaml"], "YAML files are not read"),
        (["report"], "the only step is 'profile'"),
        (["-b", "64"], "max_batch_size is 8"),
        (["-c", "1,x"], "--concurrency: 'x' is not a whole number"),
        (["--run-config-search-min-instance-count=6"], "above --run-config-search-max-instance"),
        (["--server-flag=--nonsense"], "there is no flag --nonsense"),
    ],
)
def test_says_what_is_wrong(work, slow, flags, words):
    assert words in analyze(work, *slow, *flags, status=1).stderr


def test_help_has_examples(work):
    assert "Examples:" in analyze(work, "-h").stdout
