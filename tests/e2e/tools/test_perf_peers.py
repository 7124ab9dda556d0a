"""`thalassa perf` against the real Triton, and NVIDIA's perf_analyzer against Thalassa."""

from pathlib import Path

import pytest

from harness import Repository, Triton
from harness.commands import run_tool
from harness.models import ensembles, python_models, sequences
from harness.perf import figures, read_csv, run_nvidia, target

pytestmark = pytest.mark.full

ECHO = "def execute(self, requests):\n    return [answer(value(request)) for request in requests]\n"
# Fails the run unless the generated zeros arrive.
ZEROS = ECHO.replace("    return", "    assert not value(requests[0]).any()\n    return")


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    models = Repository(tmp_path_factory.mktemp("triton"))
    config = python_models.config(extra="max_batch_size: 4")
    models.add_python("zeros", python_models.source(ZEROS), config)
    with Triton(models) as server:
        yield server


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models = module_repository
    models.add_identity("echo", dims=[4], max_batch_size=8, extra="dynamic_batching {}")
    models.add_identity("step", dims=[4])
    models.add("chain", ensembles.ensemble(ensembles.step("step", "INPUT0", "OUTPUT0"), dims=[4]))
    sequences.add_onnx(models, "sum")
    return module_serve(models, "--allow-client-shm=true")


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("http", ""),
        ("http", "--input-tensor-format json --output-tensor-format json"),
        ("http", "--shared-memory system"),
        ("grpc", ""),
        ("grpc", "--streaming"),
        ("grpc", "--shared-memory system"),
    ],
)
def test_we_measure_the_real_triton(triton, protocol, flags):
    load = f"-m zeros -b 2 --shape IN:5 --input-data zero --concurrency-range 3 {flags}"
    before = set(Path("/dev/shm").glob("thalassa_perf_*"))
    result = run_tool("perf", *target(triton, protocol), *load.split(), "--request-count", 30)
    assert result.returncode == 0, result.stderr
    assert figures(result.stdout, "Request count") == [30]
    # Triton counts a request after it has answered it.
    assert 54 <= figures(result.stdout, "Inference count")[0] <= 66
    assert triton.get("/v2/systemsharedmemory/status").ok() == []
    assert set(Path("/dev/shm").glob("thalassa_perf_*")) <= before


def test_we_measure_ourselves_through_shared_memory(server, protocol):
    flags = "-m echo -b 2 --shared-memory system --request-count 30"
    result = run_tool("perf", *target(server, protocol), *flags.split())
    assert result.returncode == 0, result.stderr
    assert figures(result.stdout, "Inference count") == [60]
    assert server.get("/v2/systemsharedmemory/status").ok() == []


def test_outputs_really_go_to_shared_memory(triton, protocol):
    flags = "-m zeros --shape IN:5 --input-data zero --shared-memory system --request-count 1"
    result = run_tool(
        "perf", *target(triton, protocol), *flags.split(), "--output-shared-memory-size=4"
    )
    assert result.returncode == 99
    assert "shared memory size" in result.stderr


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("http", "-m echo --percentile=95 --concurrency-range 4"),
        ("grpc", "-m echo -b 4 --concurrency-range 2:4:2 --verbose-csv"),
        ("grpc", "-m sum --streaming --shape IN:1"),
        ("http", "-m chain --request-rate-range 200"),
    ],
)
def test_nvidias_perf_analyzer_measures_us_and_writes_our_columns(
    server, tmp_path, protocol, flags
):
    arguments = [*target(server, protocol), *flags.split(), "-p", 200, "-s", 999, "-f"]
    theirs = run_nvidia(*arguments, tmp_path / "theirs.csv")
    assert theirs.returncode == 0, theirs.stdout + theirs.stderr
    assert min(figures(theirs.stdout, "Successful request count")) > 0
    ours = run_tool("perf", *arguments, tmp_path / "ours.csv")
    assert ours.returncode == 0, ours.stderr
    columns = [list(read_csv(tmp_path / name)[0]) for name in ("ours.csv", "theirs.csv")]
    assert columns[0] == columns[1]
