"""The command line: Triton's flags in Triton's spellings, and our own."""

import re
import socket

import pytest

from harness import ROOT, Exit, Server, onnx_models, run_thalassa, serve_and_fail
from harness.paths import TRITONSERVER
from harness.process import Process
from harness.procfs import of_each_thread
from harness.server import tritonserver

LOCAL = ["--http-address=127.0.0.1", "--grpc-address=127.0.0.1", "--metrics-port=0"]
FREE_PORTS = ["--http-port=0", "--grpc-port=0"]

# With the flags of the test that uses them, these two lists are all of tritonserver's flags but
# --help.
ACTED_ON = """
    grpc-use-ssl=false grpc-use-ssl-mutual=false grpc-server-cert= grpc-server-key= grpc-root-cert=
    http-restricted-api=trace:admin-key=hunter2 grpc-restricted-protocol=trace:admin-key=hunter2
    id=other exit-timeout-secs=20 exit-on-error=false strict-readiness=false model-config-name=x
    disable-auto-complete-config strict-model-config=true model-load-thread-count=2
    model-load-retry-count=1 allow-http=true http-address=127.0.0.1 http-port=0
    reuse-http-port=false http-thread-count=8 http-max-input-size=1000000
    http-header-forward-pattern=x-.* allow-grpc=true reuse-grpc-port=false grpc-address=127.0.0.1
    grpc-port=0 grpc-infer-response-compression-level=low grpc-header-forward-pattern=x-.*
    grpc-keepalive-time=60000 grpc-keepalive-timeout=10000 grpc-max-connection-age=600000
    grpc-max-connection-age-grace=1000 log-verbose=0 log-info=true log-warning=true log-error=true
    log-format=default log-file= allow-metrics=true allow-cpu-metrics=true
    trace-config=triton,file=trace.json trace-config=rate=1 trace-file=trace.json trace-level=OFF
    trace-rate=100 trace-count=-1 trace-log-frequency=10
    metrics-address=127.0.0.1 metrics-port=0 metrics-interval-ms=100
    metrics-config=summary_latencies=true backend-directory=/opt/tritonserver/backends
    backend-config=python,shm-default-byte-size=1048576 allow-gpu-metrics=true
    allow-client-shm=true cache-config=local,size=1048576 response-cache-byte-size=0
    min-supported-compute-capability=6.0
    rate-limit=execution_count rate-limit-resource=R1:4:0
    model-control-mode=explicit repository-poll-secs=5 load-model=identity
"""
NOT_ACTED_ON = """
    model-namespacing=true grpc-infer-thread-count=4 grpc-infer-allocation-pool-size=16
    grpc-max-response-pool-size=10
    grpc-keepalive-permit-without-calls=false grpc-http2-max-pings-without-data=2
    grpc-http2-min-recv-ping-interval-without-data=300000 grpc-http2-max-ping-strikes=2
    repoagent-directory=agents cache-directory=caches
    model-load-gpu-limit=0:0.8
    pinned-memory-pool-byte-size=268435456 cuda-memory-pool-byte-size=0:67108864
    cuda-virtual-address-size=0:1073741824
    enable-peer-access=true buffer-manager-thread-count=2 host-policy=gpu_0,numa-node=0
    allow-sagemaker=true sagemaker-port=8080 sagemaker-safe-port-range=8000-9000
    sagemaker-thread-count=8 allow-vertex-ai=true vertex-ai-port=8080 vertex-ai-thread-count=8
    vertex-ai-default-model=identity
"""


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity()
    return module_repository


def run_tritonserver(*arguments):
    process = Process([TRITONSERVER, *arguments])
    return Exit(process.wait(), process.log)


def dashed(words):
    return [f"--{word}" for word in words.split()]


def warnings(server):
    return re.findall(r"^W\d{4} .*?\] (.*)", server.log, re.MULTILINE)


def is_ready(server, model="identity"):
    return server.get(f"/v2/models/{model}/ready").status == 200


def test_every_triton_flag_parses_and_each_idle_one_warns_once(models):
    idle = dashed(NOT_ACTED_ON)
    with tritonserver(f"--model-repository={models}", *dashed(ACTED_ON), *idle) as server:
        assert is_ready(server)
        assert server.get("/v2").ok()["name"] == "other"
    warned = re.findall(r"^W.*\] (--\S+) is not acted on", server.log, re.MULTILINE)
    assert sorted(warned) == sorted({flag.partition("=")[0] for flag in idle})
    assert "hunter2" not in server.log


def test_asking_for_what_happens_anyway_is_quiet(serve, models):
    flags = """model-control-mode=NONE allow-sagemaker=0 allow-vertex-ai=off grpc-use-ssl=false
        allow-gpu-metrics=false rate-limit=off trace-config=level=OFF model-namespacing=false"""
    assert warnings(serve(models, *dashed(flags))) == []


def test_unique_prefixes_work(models):
    flags = ["--model-repo", str(models), "--i=short", "--ho=gpu_0,numa-node=0", "--loop=1"]
    with tritonserver(*flags, *LOCAL, "--http-p", "0", "--grpc-po=0") as server:
        assert server.get("/v2").ok()["name"] == "short"
        assert "--host-policy is not acted on" in server.log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model-repositry=x"], "did you mean --model-repository?"),
        (["--http_port=1"], "did you mean --http-port?"),
        (["-http-port=1"], "did you mean --http-port?"),
        (["--zzz"], "there is no flag --zzz; --help lists them"),
        (["--log-f=x"], "--log-f is ambiguous; write one of --log-format, --log-file"),
        (["--allow-http", "--allow-grpc=1"], "the flag needs a value, =true or =false"),
        (["--disable-auto-complete-config=true"], "takes no value"),
        (["--grpc-port=70000"], "--grpc-port: 70000 is out of range; give a value from 0 to 65535"),
        (["--grpc-infer-thread-count=1"], "from 2 to 128"),
        (["--model-control-mode=manual"], "write one of none|poll|explicit"),
        (["--byte-budget=lots"], "'lots' is not a size"),
        (["--http-header-forward-pattern=("], "--http-header-forward-pattern: "),
        (["--metrics-config=summary_latency=true"], "did you mean 'summary_latencies'?"),
        (["--metrics-config=summary_quantiles=0.5"], "such as 0.5:0.05"),
        (["--log-file=/nonexistent/server.log"], "give --log-file a path"),
    ],
)
def test_a_bad_flag_exits_with_1_and_the_fix(models, flags, message):
    result = serve_and_fail(models, *flags)
    assert result.status == 1
    assert message in result.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--help"], "Usage: tritonserver"),
        ([], "--model-repository must be specified"),
        (["models"], "unexpected argument 'models'"),
        (["--model-repository"], "--model-repository needs a value"),
    ],
)
def test_tritonserver_exits_with_1_as_triton_does(arguments, message):
    result = run_tritonserver(*arguments)
    assert result.status == 1
    assert message in result.log


@pytest.mark.parametrize(
    ("arguments", "status", "pattern"),
    [
        (["--version"], 0, r"^thalassa \d+\.\d+\.\d+$"),
        (["help"], 0, r"serve +Serves"),
        (["help", "serve"], 0, "--http-port=PORT"),
        ([], 1, "Usage: thalassa COMMAND"),
        (["serv"], 1, r"did you mean 'serve'\?"),
        (["--model-repository=x"], 1, "did you mean 'thalassa serve --model-repository=x'"),
        (["serve"], 1, "thalassa serve PATH"),
    ],
)
def test_commands(arguments, status, pattern):
    result = run_thalassa(*arguments)
    assert result.status == status
    assert re.search(pattern, result.log)


def test_the_manual_says_what_help_says():
    result = run_thalassa("serve", "--help")
    assert result.status == 0
    entries = re.findall(r"^  (--\S+)\n((?:      .*\n)+)", result.log, re.MULTILINE)
    assert len(entries) == result.log.count("\n  --") > 0
    manual = (ROOT / "docs/reference/flags.md").read_text().partition("`make docs`")[2]
    rows = re.findall(r"^\| `(--\S+)` \| (.*) \|$", manual, re.MULTILINE)
    documented = [(flag.replace("\\|", "|"), text.replace("`", "")) for flag, text in rows]
    assert documented == [(flag, " ".join(text.split())) for flag, text in entries], "run make docs"


def test_thalassa_serve_listens_only_locally_by_default(models):
    server = Server()
    server.command[1:] = ["serve", str(models), *FREE_PORTS, "--metrics-port=0"]
    with server:
        assert re.findall(r"Started .* at (\S+):\d+", server.log) == ["127.0.0.1"] * 3


@pytest.mark.parametrize(
    ("flag", "service"),
    [("http", "HTTPService"), ("grpc", "GRPCInferenceService"), ("metrics", "Metrics Service")],
)
def test_a_port_can_be_turned_off(serve, models, flag, service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = serve(models, f"--allow-{flag}=false", f"--{flag}-port={taken.getsockname()[1]}")
    assert service not in server.log
    assert server.log.count("Started ") == 2


def test_two_servers_share_a_port_when_both_ask(serve, models):
    first = serve(models, "--reuse-http-port=true")
    second = serve(models, "--reuse-http-port=true", f"--http-port={first.http_port}")
    assert second.http_port == first.http_port


@pytest.mark.parametrize(
    ("flags", "count"), [(["--loop-count=3"], 3), (["--loop-count=3", "--http-thread-count=2"], 2)]
)
def test_the_number_of_loops(serve, models, flags, count):
    names = of_each_thread(serve(models, *flags).pid, "comm")
    assert sum("loop" in name for name in names) == count


@pytest.mark.parametrize("flag", ["--disable-auto-complete-config", "--strict-model-config=true"])
def test_auto_complete_can_be_turned_off(serve, repository, flag):
    repository.add_onnx("bare", onnx_models.identity())
    assert is_ready(serve(repository), "bare")
    assert re.search(r"bare .*UNAVAILABLE", serve_and_fail(repository, flag).log)
