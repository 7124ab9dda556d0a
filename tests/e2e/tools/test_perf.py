"""`thalassa perf` against a real server. No test depends on how fast this machine is."""

import base64
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from harness import THALASSA, wait_until
from harness.commands import run_tool
from harness.models import ensembles, python_models, sequences
from harness.perf import figures, read_csv, target
from harness.process import assert_no_sanitizer_report, environment

# Short windows that count as stable however much they differ.
QUICK = "--measurement-mode count_windows --measurement-request-count 3 -p 20 -s 100000"
COLUMNS = (
    "Concurrency,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,"
    "Server Compute Input,Server Compute Infer,Server Compute Output,Client Recv,"
    "p50 latency,p90 latency,p95 latency,p99 latency"
)
RECORDER = """
def execute(self, requests):
    with open({path!r}, "a") as file:
        for request in requests:
            facts = [value(request).tolist(), request.correlation_id(), request.flags()]
            print(json.dumps([*facts, json.loads(request.parameters())]), file=file)
    return [answer(value(request)) for request in requests]
"""
THREE_ANSWERS = """
def execute(self, requests):
    for request in requests:
        sender = request.get_response_sender()
        for _ in range(3):
            sender.send(answer(value(request)))
        sender.send(flags=FINAL)
"""


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return tmp_path_factory.mktemp("journal") / "requests.jsonl"


@pytest.fixture(scope="module")
def server(module_serve, module_repository, journal):
    models = module_repository
    models.add_identity("echo", dims=[4], max_batch_size=8, extra="dynamic_batching {}")
    models.add_identity("slow", dims=[4], delay_ms=20)
    models.add_identity("stuck", dims=[4], delay_ms=400)
    models.add_identity("free", dims=[-1])
    models.add_identity("kinds", datatype=["BYTES", "BOOL", "FP16", "INT8", "UINT64"], dims=[2])
    steps = ensembles.step("free", "INPUT0", "middle"), ensembles.step("slow", "middle", "OUTPUT0")
    models.add("chain", ensembles.ensemble(*steps, dims=[4]))
    recorder = RECORDER.format(path=str(journal))
    source = python_models.source(recorder)
    models.add_python("recorder", source, python_models.config(extra="max_batch_size: 4"))
    sequences.add_python(models, "stateful", recorder, "oldest { max_candidate_sequences: 8 }")
    decoupled = python_models.config(extra="model_transaction_policy { decoupled: true }")
    models.add_python("three", python_models.source(THREE_ANSWERS), decoupled)
    return module_serve(models)


@pytest.fixture
def received(journal):
    journal.write_text("")
    return lambda: [json.loads(line) for line in journal.read_text().splitlines()]


def perf(server, flags, protocol="http", status=0):
    result = run_tool("perf", *target(server, protocol), *flags.split())
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_a_percentile_at_one_level(server):
    report = perf(server, f"-m echo --percentile=95 --concurrency-range 100 {QUICK}")
    assert figures(report, "Request concurrency") == [100]
    assert "Avg latency" not in report
    assert "Inferences/Second vs. Client p95 Batch Latency" in report
    assert figures(report, "infer/sec, latency") == figures(report, "p95 latency")
    latencies = [figures(report, f"p{percent} latency")[0] for percent in (50, 90, 95, 99)]
    assert latencies[0] > 0 and latencies == sorted(latencies)


def test_a_sweep_with_batches_and_its_csv(server, tmp_path):
    flags = f"-m echo --concurrency-range 100:120:10 -b 4 {QUICK} -f {tmp_path}/out.csv"
    report = perf(server, flags, "grpc")
    assert figures(report, "Request concurrency") == [100, 110, 120]
    successes = figures(report, "Successful request count")
    assert figures(report, "Inference count") == pytest.approx([4 * n for n in successes], abs=8)
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == COLUMNS
    rates = [row["Inferences/Second"] for row in read_csv(tmp_path / "out.csv")]
    assert rates == sorted(figures(report, "Throughput"))


def test_the_figures_agree_with_a_fixed_delay(server, protocol, tmp_path):
    flags = "-m slow --request-count 6 --warmup-request-count 2 --concurrency-range 2"
    before = server.stats("slow")["inference_count"]
    report = perf(server, f"{flags} --verbose-csv -f {tmp_path}/out.csv", protocol)
    assert server.stats("slow")["inference_count"] - before == 8
    assert figures(report, "Request count") == figures(report, "Execution count") == [6]
    (row,) = read_csv(tmp_path / "out.csv")
    assert 0 < row["Inferences/Second"] <= 50
    assert 20_000 <= row["Server Compute Infer"] < row["response wait"] <= row["Avg latency"]
    assert row["Server Queue"] > 0


def test_time_windows_last_a_fifth_longer_and_three_are_pooled(server):
    report = perf(server, "-m echo -p 1000 -s 100000 -v")  # Long, so that none is empty.
    assert report.count("Pass [") == 3
    assert figures(report, "Request count")[0] / figures(report, "Throughput")[0] > 3.599


@pytest.mark.parametrize("distribution", ["constant", "poisson"])
def test_a_rate_is_never_exceeded(server, protocol, distribution):
    flags = f"--request-rate-range 200:400:200 --request-distribution {distribution}"
    report = perf(server, f"-m echo {flags} --request-count 30", protocol)
    assert figures(report, "\nRequest Rate")[:2] == [200, 400]
    slack = 1 if distribution == "constant" else 1.5
    assert all(np.array(figures(report, "Throughput")) <= np.array([200, 400]) * slack)


def test_intervals_come_from_a_file(server, tmp_path):
    (tmp_path / "gaps").write_text("1000\n19000\n")
    report = perf(server, f"-m echo --request-intervals {tmp_path}/gaps --request-count 10")
    assert "Request Rate: 100 " in report
    assert figures(report, "Throughput")[0] <= 100


def test_open_loop_latency_counts_from_the_scheduled_time(server):
    # All are due at once, but one sequence sends one at a time: the last waits for all the rest.
    flags = "--request-rate-range 1000000 --num-of-sequences 1 --request-count 40 --shape IN:1"
    report = perf(server, f"-m stateful {flags}")
    assert figures(report, "p99 latency")[0] > 38 * figures(report, "Avg HTTP time")[0]
    assert "Delayed Request Count" in report


def test_a_latency_limit_ends_an_endless_sweep(server):
    report = perf(server, "-m slow --concurrency-range 1:0 -l 10 --request-count 2")
    assert figures(report, "Request concurrency") == [1]
    assert "went over the set limit of 10 msec" in report


def test_binary_search_closes_in_on_the_limit(server):
    flags = "--concurrency-range 1:17:4 --binary-search -l 150 --request-count 17 --percentile 80"
    report = perf(server, f"-m slow {flags}")
    # Nine in flight take at least 180 ms, so the last step is between 1 and 9.
    assert figures(report, "Request concurrency") == [1, 17, 9, 5]
    assert len(figures(report, "p80 latency")) == 4


def test_an_unstable_first_level_exits_with_2(server):
    report = perf(server, f"-m echo {QUICK} -s 0 -r 4 -v", status=2)
    assert "Failed to obtain stable measurement" in report
    assert report.count("Pass [") == 4


def test_empty_windows_exit_with_3(server):
    assert "Please use a larger time window" in perf(server, "-m stuck -p 5", status=3)


def test_an_ensemble_lists_its_composing_models(server, protocol):
    report = perf(server, "-m chain --request-count 3", protocol)
    whole, parts = report.split("Composing models:")
    assert figures(whole, "+ compute")[0] >= 20_000
    assert parts.index("free, version") < parts.index("slow, version")
    assert figures(parts, "Inference count") == [3, 3]


def test_named_composing_models(server):
    report = perf(server, "-m echo --request-count 1 --bls-composing-models slow:1,free")
    assert "slow, version: 1" in report
    assert figures(report, "Inference count") == [1, 0, 0]


@pytest.mark.parametrize(
    "flags", ["", "-i http --input-tensor-format json --output-tensor-format json"]
)
def test_random_data_of_each_kind(server, flags):
    assert figures(perf(server, f"-m kinds -x 1 --request-count 2 {flags}"), "Inference count") == [
        2
    ]


def test_a_request_larger_than_every_buffer(server, protocol):
    report = perf(
        server, "-m free --shape INPUT0:3000000 --input-data zero --request-count 2", protocol
    )
    assert figures(report, "Inference count") == [2]


def test_a_data_file_is_cycled_in_batches(server, protocol, received, tmp_path):
    encoded = base64.b64encode(np.array([5, 6], np.int32).tobytes()).decode()
    steps = [[1, 2], {"content": [3, -4], "shape": [2]}, {"b64": encoded}, [[7], [8]]]
    (tmp_path / "data.json").write_text(json.dumps({"data": [{"IN": step} for step in steps]}))
    flags = f"--input-data {tmp_path}/data.json --shape IN:2 --request-parameter k:a:b:string"
    perf(
        server, f"-m recorder -b 2 --request-count 3 {flags} --request-parameter n:-3:int", protocol
    )
    first, second = [[1, 2], [3, -4]], [[5, 6], [7, 8]]
    assert [request[0] for request in received()] == [first, second, first]
    assert received()[0][3].items() >= {"k": "a:b", "n": -3}.items()


def test_a_folder_and_zeros(server, received, tmp_path):
    np.array([9, 8, 7], np.int32).tofile(tmp_path / "IN")
    for source in (tmp_path, "zero"):
        perf(server, f"-m recorder --request-count 1 --shape IN:3 --input-data {source}")
    assert [request[0] for request in received()] == [[[9, 8, 7]], [[0, 0, 0]]]


def by_sequence(requests):
    found = {}
    for rows, sequence, flags, _ in requests:
        found.setdefault(sequence, []).append((rows[0][0], flags))
    return found


@pytest.mark.parametrize("flags", ["", "--streaming"])
def test_every_sequence_starts_and_ends(server, received, flags):
    lengths = "--sequence-length 4 --sequence-length-variation 0 --sequence-id-range 50"
    load = "--concurrency-range 3 --request-count 26 --shape IN:1"
    report = perf(server, f"-m stateful {lengths} {load} {flags}", "grpc")
    found = by_sequence(received())
    assert sorted(found) == list(range(50, 50 + len(found)))
    for requests in found.values():
        assert [flag for _, flag in requests] == [1, *[0] * (len(requests) - 2), 2]
    assert max(map(len, found.values())) == 4
    assert 5 <= figures(report, "Sequence count")[0] <= 6


def test_sequences_follow_the_streams_of_a_file(server, received, tmp_path):
    streams = [[{"IN": [n]} for n in stream] for stream in ([1, 2, 3], [4, 5])]
    (tmp_path / "data.json").write_text(json.dumps({"data": streams}))
    perf(server, f"-m stateful --input-data {tmp_path}/data.json --shape IN:1 --request-count 5")
    assert by_sequence(received()) == {1: [(1, 1), (2, 0), (3, 2)], 2: [(4, 1), (5, 2)]}


def test_a_decoupled_model_counts_responses(server):
    report = perf(server, "-m three --streaming --shape IN:1 --request-count 5", "grpc")
    requests, responses = figures(report, "Throughput")
    assert responses == pytest.approx(3 * requests, rel=1e-4)


def test_an_interrupt_keeps_the_finished_levels(server, tmp_path):
    flags = f"-m echo --concurrency-range 1:10000 {QUICK} -f {tmp_path}/out.csv".split()
    with (tmp_path / "log").open("w") as log:
        command = [THALASSA, "perf", *target(server), *flags]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment())
        try:
            wait_until(lambda: "concurrency: 2" in (tmp_path / "log").read_text())
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    report = (tmp_path / "log").read_text()
    assert_no_sanitizer_report(report)
    assert len(read_csv(tmp_path / "out.csv")) == report.count("Concurrency: ") >= 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "name the model with -m"),
        ("-m nope", "its models are: chain, echo"),
        ("-m free", "--shape INPUT0:16"),
        ("-m free --shape X:1", "has no input 'X'"),
        ("-m echo --shape INPUT0:1,4", "leave the batch dimension out"),
        ("-m free --shape INPUT0:99999999999", "over 2 GiB"),
        ("-m echo -b 9", "at most 8"),
        ("-m three", "add -i grpc --streaming"),
        ("-m echo --streaming", "add -i grpc"),
        ("-m echo --concurrency-range 4:2", "is not a range"),
        ("-m echo --concurrency-range 1:0", "add -l MS"),
        ("-m echo --concurrency-range 1 --request-rate-range 1", "only one of"),
        ("-m echo --request-parameter a:b:int", "NAME:VALUE:TYPE"),
        ("-m echo --request-parameter priority:x:string", "a request failed"),
        ("-m echo --input-data missing.json", "missing.json"),
        ("-m echo -f missing/out.csv", "cannot write missing/out.csv"),
        ("-m echo -H nothing", "NAME:VALUE"),
        ("-m stateful --shape IN:1 --concurrency-range 3 --sequence-id-range 1:3", "widen"),
    ],
)
def test_mistakes_are_named(server, flags, words):
    assert words in perf(server, flags, status=99)


@pytest.mark.parametrize(
    ("step", "words"),
    [({"IN": [1.5]}, "1.5 is not a value of INT32"), ({}, "'IN' is missing"), ({"IN": []}, "IN")],
)
def test_a_bad_step_is_located(server, tmp_path, step, words):
    (tmp_path / "data.json").write_text(json.dumps({"data": [{"IN": [1]}, step]}))
    report = perf(server, f"-m recorder --shape IN:1 --input-data {tmp_path}/data.json", status=99)
    assert "data.json: data[1]" in report and words in report


def test_a_server_that_is_down_or_speaks_the_other_protocol(server, protocol):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot connect to {address}" in perf(server, f"-m echo -u {address}", protocol, 99)
    other = server.http_address if protocol == "grpc" else server.grpc_address
    assert "gRPC" in perf(server, f"-m echo -u {other}", protocol, 99)


def test_a_server_that_stops_under_load_is_a_failure(serve, repository, protocol):
    repository.add_identity("echo", dims=[4])
    leaving = serve(repository)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(perf, leaving, "-m echo --concurrency-range 4 -p 60000", protocol, 99)
        wait_until(lambda: leaving.stats("echo")["inference_count"] > 0)
        leaving.stop()
        assert "a request failed" in report.result()


def test_a_flag_that_is_not_acted_on_says_so(server):
    report = perf(server, "-m echo --request-count 1 --collect-metrics")
    assert "--collect-metrics is not acted on" in report


def test_the_name_perf_analyzer_and_help(tmp_path):
    (tmp_path / "perf_analyzer").symlink_to(THALASSA)
    result = run_tool("-h", program=tmp_path / "perf_analyzer")
    assert result.returncode == 0
    assert "Examples:" in result.stdout and "-m, --model-name=NAME" in result.stdout


def test_a_plain_kserve_server_with_chunked_replies():
    requests = []
    tensor = {"name": "x", "datatype": "FP32", "shape": [-1, 2], "parameters": {}}
    pages = {"/api/v2": {"extensions": []}, "/api/v2/models/m": {"name": "m", "inputs": [tensor]}}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = json.dumps(pages.get(self.path, {"outputs": []})).encode()
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in (body[:5], body[5:], b""):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.headers["X-Key"], body))
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as plain:
        threading.Thread(target=plain.serve_forever, args=(0.01,)).start()
        flags = "-m m -b 3 -H X-Key:k --input-data zero --request-count 2".split()
        try:
            result = run_tool("perf", "-u", f"http://127.0.0.1:{plain.server_port}/api", *flags)
        finally:
            plain.shutdown()
    assert result.returncode == 0, result.stderr
    assert "Server:" not in result.stdout
    sent = {"name": "x", "datatype": "FP32", "shape": [3, 2], "data": [0] * 6}
    assert requests == [("k", {"inputs": [sent]})] * 2
