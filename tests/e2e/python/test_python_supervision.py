"""Workers that die, hang, or are slow; large tensors; and many requests in one instance."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

from harness import (
    BUILD,
    Server,
    infer,
    json_input,
    make_inputs,
    serve_and_fail,
    tensor_config,
    wait_until,
)
from harness.procfs import of_each_thread, open_paths
from harness.regions import create_region, placed
from harness.traffic import enqueue, pending, send

CONFIG = tensor_config("input", "INPUT0", "UINT8", [-1]) + tensor_config(
    "output", "OUTPUT0", "UINT8", [-1]
)
INPUTS = [json_input("INPUT0", np.array([7], np.uint8))]

# It echoes, after running the request's parameter `code`. `start.py` beside it runs at each start.
MODEL = """
import asyncio, ctypes, os, pathlib, json, subprocess, sys, time
import triton_python_backend_utils as pb_utils

HERE = pathlib.Path(__file__).parent
kept = []

def wait_for(name):
    print("waiting for", name)
    while not (HERE / name).exists():
        time.sleep(0.005)

def until_cancelled(request):
    print("running")
    while not request.is_cancelled():
        time.sleep(0.005)
    print("saw the cancellation")

def call(model, request, **parameters):
    inputs = request.inputs()
    return pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=[], parameters=parameters
    ).exec()

def echo(request):
    output = pb_utils.Tensor("OUTPUT0", request.inputs()[0].as_numpy())
    return pb_utils.InferenceResponse([output], parameters={"pid": os.getpid()})

class TritonPythonModel:
    def initialize(self, args):
        if (HERE / "start.py").exists():
            exec((HERE / "start.py").read_text())

    def execute(self, requests):
        for request in requests:
            exec(json.loads(request.parameters() or "{}").get("code", ""))
        return [echo(request) for request in requests]

    def finalize(self):
        print("finalized")
"""


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def add(repository, name="m", extra="", source=MODEL):
    repository.add(name, CONFIG + extra, version_files={"model.py": source})
    return repository.path / name / "1"


def run(server, code="", model="m"):
    return send(server, model, INPUTS, code=code).reply()


def pid_of(server, model="m"):
    return run(server, model=model).ok()["parameters"]["pid"]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(3)", "exited with status 3"),
        ("ctypes.string_at(0)", "signal 11"),
        ("os.write(5, bytes([1, 0, 0, 0, 9])); wait_for('ever')", "malformed message"),
        ("os.write(8, bytes([1, 0, 0, 0, 9])); wait_for('ever')", "malformed message"),
        ("os.write(8, bytes([0, 0, 1, 0, 9])); wait_for('ever')", "malformed message"),
        ("os.close(8); wait_for('ever')", "signal 9"),
        (
            "os.fork() or time.sleep(999); os._exit(4)",
            "status 4",
        ),
    ],
)
def test_a_dying_worker_fails_its_request_and_the_next_succeeds(serve, repository, code, cause):
    add(repository)
    server = serve(repository)
    before = pid_of(server)
    reply = run(server, f"print('ran the marker'); {code}")
    assert reply.status == 500
    assert cause in reply.error
    assert pid_of(server) != before
    assert server.get("/v2/models/m/ready").status == 200
    server.stop()
    assert server.log.count("ran the marker\n") == 1


def sleeps_of_threads(server, *names):
    statuses = of_each_thread(server.pid, "status")
    named = [text for text in statuses if text.split()[1] in names]
    assert named
    return sum(int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", s, re.M)[1]) for s in named)


@pytest.mark.concurrency
@pytest.mark.parametrize("extra", ["", parameter("EXECUTION_TIME_LIMIT_SECONDS", "600")])
def test_a_lone_request_wakes_no_thread_but_its_loop_and_the_worker(serve, repository, extra):
    add(repository, extra=extra)
    server = serve(repository)
    pid_of(server)
    before = sleeps_of_threads(server, "python", "watches")
    for _ in range(100):
        pid_of(server)
    assert sleeps_of_threads(server, "python", "watches") - before < 50


@pytest.mark.concurrency
def test_an_answer_to_classify_or_to_put_in_shared_memory_stays_off_the_loop(serve, repository):
    add(repository)
    server = serve(repository, "--allow-client-shm=true")
    with create_region(1) as region:
        server.http_client().register_system_shared_memory(region.name, region.key, 1)
        for parameters in {"classification": 1}, placed(region.name, 1):
            body = {"inputs": INPUTS, "outputs": [{"name": "OUTPUT0", "parameters": parameters}]}
            before = sleeps_of_threads(server, "python")
            for _ in range(100):
                server.post("/v2/models/m/infer", body).ok()
            assert sleeps_of_threads(server, "python") - before >= 20


@pytest.mark.concurrency
def test_an_answer_does_not_overtake_what_was_reported_before_it(serve, repository):
    start = "kept.append(pb_utils.MetricFamily('counted', '', pb_utils.MetricFamily.COUNTER))\n"
    (add(repository) / "start.py").write_text(start + "kept.append(kept[0].Metric())")
    server = serve(repository)
    for n in range(1, 11):
        pid_of(server)
        run(server, "for _ in range(500): kept[1].increment(1)").ok()
        assert server.metrics().value("counted") == 500 * n


@pytest.mark.concurrency
def test_a_time_limit_ends_with_its_requests_answer(serve, repository):
    add(repository, extra=parameter("EXECUTION_TIME_LIMIT_SECONDS", "2"))
    add(repository, "clock", extra=parameter("EXECUTION_TIME_LIMIT_SECONDS", "2.2"))
    server = serve(repository)
    before = pid_of(server)
    run(server, "time.sleep(0.05)").ok()
    assert "EXECUTION_TIME_LIMIT_SECONDS" in run(server, "wait_for('ever')", "clock").error
    assert pid_of(server) == before


@pytest.mark.concurrency
def test_queued_requests_outlive_a_crash_and_its_calls_are_cancelled(serve, repository):
    add(repository)
    add(repository, "callee")
    server = serve(repository)
    pid = pid_of(server)
    running = send(
        server, "m", INPUTS, code="call('callee', request, code='until_cancelled(request)')"
    )
    server.wait_for_log("^running")
    queued = [enqueue(server, "m", INPUTS) for _ in range(3)]
    os.kill(pid, signal.SIGKILL)
    assert "signal 9" in running.reply().error
    assert [request.reply().status for request in queued] == [200] * 3
    server.wait_for_log("saw the cancellation")


@pytest.mark.concurrency
def test_restarts_back_off_and_readiness_drops_while_they_fail(serve, repository):
    folder = add(repository)
    server = serve(repository)
    (folder / "start.py").write_text("raise OSError('the disk has gone')")
    assert run(server, "os._exit(1)").status == 500
    waited = run(server)
    assert waited.status == 503
    assert "the disk has gone" in waited.error
    assert server.get("/v2/models/m/ready").status == 400
    assert server.get("/v2/health/ready").status == 400
    server.wait_for_log("(?s) in 100 ms.* in 200 ms.* in 400 ms")

    (folder / "start.py").unlink()
    wait_until(lambda: server.get("/v2/models/m/ready").status == 200)
    assert run(server).status == 200


def test_worker_files_of_another_release_are_refused(serve, repository, tmp_path):
    add(repository)
    backends = tmp_path / "backends"
    shutil.copytree(BUILD / "lib/thalassa/backends/python", backends / "python")
    server = serve(repository, "--backend-directory", backends)
    with open(backends / "python/thalassa/worker/protocol.py", "a") as protocol:
        protocol.write("VERSION += 1\n")
    run(server, "os._exit(1)")
    assert "restart the server after an upgrade" in run(server).error


def test_requests_wait_for_a_restart_under_a_deadline_that_does_not_end_it(serve, repository):
    folder = add(repository, extra=parameter("RESTART_WAIT_SECONDS", 0.2))
    server = serve(repository)
    (folder / "start.py").write_text("wait_for('weights')")
    run(server, "os._exit(1)")
    assert run(server).status == 503
    server.wait_for_log("waiting for weights")
    (folder / "weights").touch()
    wait_until(lambda: run(server).status == 200)
    assert server.log.count("Restarting") == 1


def test_the_time_limit_ends_a_hung_request_but_not_a_slow_start(serve, repository):
    folder = add(repository, extra=parameter("EXECUTION_TIME_LIMIT_SECONDS", 2.5))
    (folder / "start.py").write_text("time.sleep(2.7)")
    server = serve(repository)
    (folder / "start.py").unlink()
    assert "EXECUTION_TIME_LIMIT_SECONDS" in run(server, "wait_for('ever')").error
    assert run(server).status == 200


def test_an_exception_names_file_and_line_and_the_worker_lives_on(serve, repository):
    folder = add(repository)
    server = serve(repository)
    before = pid_of(server)
    line = MODEL.splitlines().index(next(x for x in MODEL.splitlines() if '"code"' in x)) + 1
    reply = run(server, "1 / 0")
    assert reply.status == 500
    assert "ZeroDivisionError" in reply.error
    assert f"{folder}/model.py({line}): execute" in reply.error
    server.wait_for_log(rf'File "{folder}/model.py", line {line}, in execute')
    assert "thalassa/worker" not in server.log
    assert pid_of(server) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("        return [echo", "        [echo", "execute must return a list"),
        ("in requests]", "in requests * 2]", "2 responses for 1 requests"),
        ("[echo(request) for", "[request for", "in place of an InferenceResponse"),
    ],
)
def test_a_wrong_return_fails_instead_of_hanging(serve, repository, old, new, message):
    add(repository, source=MODEL.replace(old, new))
    assert message in run(serve(repository)).error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", "SyntaxError"),
        ("class Model: pass", "must define a class called TritonPythonModel"),
        ("import os; os._exit(9)", "exited with status 9"),
        (MODEL.replace('if (HERE / "start.py")', 'if args["absent"]'), "KeyError: 'absent'"),
    ],
    ids=["syntax", "class", "exit", "initialize"],
)
def test_a_model_that_cannot_start_fails_its_load(repository, source, message):
    add(repository, extra="instance_group { count: 2 }", source=source)
    assert message in serve_and_fail(repository).log


@pytest.mark.concurrency
def test_clients_that_hang_up_while_queued_and_while_running(serve, repository):
    add(repository)
    server = serve(repository)
    running = send(server, "m", INPUTS, code="until_cancelled(request)")
    server.wait_for_log("^running")
    enqueue(server, "m", INPUTS, code="print('ran the queued one')").hang_up()
    wait_until(lambda: server.metrics().value("nv_inference_request_failure", reason="CANCELED"))
    running.hang_up()
    assert run(server, "print('ran the last one')").status == 200
    server.wait_for_log("(?s)saw the cancellation.*ran the last one")
    assert "ran the queued one" not in server.log


def named_shared_memory(pid):
    """Not a listing of /dev/shm, which other programs write to."""
    files = [*map(str, open_paths(pid)), *Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return [file for file in files if "/dev/shm/" in file and not file.endswith("(deleted)")]


def test_killing_the_server_leaves_no_process_and_no_shared_memory(repository):
    add(repository)
    server = Server(repository).__enter__()
    try:
        pid = pid_of(server)
        code = "print('child', subprocess.Popen(['sleep', '999']).pid); 9 ** 9 ** 99"
        busy = send(server, "m", INPUTS, code=code)  # That never lets go of the GIL.
        child = int(server.wait_for_log(r"^child (\d+)\n")[1])
        assert named_shared_memory(server.pid) == named_shared_memory(pid) == []
    finally:
        server.process.popen.kill()
    wait_until(lambda: not is_alive(pid) and not is_alive(child))
    server.process.wait()
    busy.hang_up()


def test_a_signal_to_the_worker_waits_for_the_servers_own_stop(serve, repository):
    add(repository)
    server = serve(repository)
    pid = pid_of(server)
    os.kill(pid, signal.SIGTERM)
    assert pid_of(server) == pid
    server.stop()
    assert "finalized" in server.log
    assert not is_alive(pid)


def test_a_worker_keeps_no_file_that_the_server_had_open(serve, repository, tmp_path):
    """ONNX Runtime holds a model's file open, without close-on-exec, while it loads it."""
    add(repository)
    server = serve(repository, launcher=["bash", "-c", 'exec "$@" 30>"$0"', str(tmp_path / "open")])
    assert Path(f"/proc/{server.pid}/fd/30").resolve() == tmp_path / "open"
    assert tmp_path / "open" not in open_paths(pid_of(server))


def shared_kib(server):
    blocks = 0
    for fd in Path(f"/proc/{server.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            blocks += fd.stat().st_blocks if "memfd:" in os.readlink(fd) else 0
    return blocks // 2


@pytest.mark.concurrency
def test_memory_is_reused_only_once_the_model_has_dropped_its_view(serve, repository):
    add(repository)
    server = serve(repository)
    client = server.http_client()

    def echo(value, code):
        sent = np.full(1 << 20, value, np.uint8)
        got = infer(client, "m", {"INPUT0": sent}, parameters={"code": code})["OUTPUT0"]
        np.testing.assert_array_equal(got, sent)

    echo(1, "kept.append(request.inputs()[0].as_numpy()[::2])")
    # Another thread reports the views that were dropped, and must not fall behind.
    catch_up = "while not pb_utils._runtime.current.link._later.empty(): time.sleep(0.001)"
    for value in range(2, 40):
        echo(value, f"assert (kept[0] == 1).all()\n{catch_up}")
    assert shared_kib(server) < 16 << 10


@pytest.mark.parametrize("size", [100 << 20, pytest.param(1 << 30, marks=pytest.mark.full)])
@pytest.mark.timeout(600)
def test_huge_tensors_cross_with_no_setting(serve, repository, size):
    add(repository)
    server = serve(repository)
    sent = np.resize(np.arange(251, dtype=np.uint8), size)
    assert np.array_equal(infer(server.grpc_client(), "m", {"INPUT0": sent})["OUTPUT0"], sent)
    wait_until(lambda: shared_kib(server) < 4 << 10)


GATHERING = (
    MODEL
    + """
    peak = running = 0

    async def execute(self, requests):
        self.running += 1
        self.peak = max(self.peak, self.running)
        print("running", self.running, "peak", self.peak)
        while not (HERE / "go").exists():
            await asyncio.sleep(0.005)
        self.running -= 1
        return [echo(request) for request in requests]
"""
)


@pytest.mark.concurrency
@pytest.mark.parametrize("limit", [None, 5])
def test_an_async_instance_takes_many_requests_only_if_asked(serve, repository, limit):
    extra = parameter("MAX_CONCURRENT_REQUESTS", limit) if limit else ""
    folder = add(repository, extra=extra, source=GATHERING)
    server = serve(repository)
    peak = limit or 1

    def client(value):
        inputs = [json_input("INPUT0", np.array([value], np.uint8))]
        return send(server, "m", inputs).reply().ok()["outputs"][0]["data"][0]

    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(client, range(12))
        server.wait_for_log(f"peak {peak}")
        wait_until(
            lambda: server.metrics().value("nv_inference_pending_request_count") == 12 - peak
        )
        (folder / "go").touch()
        assert list(answers) == list(range(12))
    assert f"peak {peak + 1}" not in server.log


def test_settings_for_tritons_stub_and_gpu_inputs_get_a_warning(serve, repository):
    parameter = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }'
    repository.add_python("m", MODEL, CONFIG + parameter)
    log = serve(repository, "--backend-config=python,stub-timeout-seconds=5").log
    assert "python,stub-timeout-seconds tunes Triton's stub and has no effect" in log
    assert "FORCE_CPU_ONLY_INPUT_TENSORS=no has no effect" in log


def test_concurrency_needs_an_async_model(repository):
    add(repository, extra=parameter("MAX_CONCURRENT_REQUESTS", 4))
    assert "needs `async def execute`" in serve_and_fail(repository).log


def test_a_backend_written_in_python(serve, repository, tmp_path):
    backend = tmp_path / "backends/mine"
    backend.mkdir(parents=True)
    (backend / "model.py").write_text(MODEL)
    (backend / "other.py").write_text(MODEL.replace("os.getpid()", "-1"))
    repository.add("m", CONFIG + 'backend: "mine"')
    repository.add("named", CONFIG + 'backend: "mine" runtime: "other.py"')
    server = serve(repository, "--backend-directory", backend.parent)
    assert pid_of(server) > 0
    assert pid_of(server, "named") == -1


QUICK = """
import os, pathlib, time
import triton_python_backend_utils as pb_utils

def stop_at(value):
    print("stopped at", value)
    while not pathlib.Path(__file__).with_name(str(value)).exists():
        time.sleep(0.005)

class TritonPythonModel:
    def initialize(self, args):
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))

    def execute(self, requests):
        (request,) = requests
        array = request.inputs()[0].as_numpy()
        if array[0] >= 200:
            stop_at(array[0])
        if array[0] == 199:
            os._exit(5)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", array)])]
"""


@pytest.mark.concurrency
def test_a_quick_model_prefetches_and_clients_cannot_tell(serve, repository):
    folder = add(repository, source=QUICK)
    server = serve(repository)
    client, results = server.grpc_client(), SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result.as_numpy("OUTPUT0")[0]))

    def stream(values):
        """The stopped process makes them all queue, as a burst does."""
        pid = int((folder / "pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        for value in values:
            inputs = make_inputs(client, {"INPUT0": np.array([value], np.uint8)})
            client.async_stream_infer("m", inputs)
        wait_until(lambda: pending(server, "m") > len(values) - 33)
        os.kill(pid, signal.SIGCONT)

    def take(count):
        return [results.get(timeout=30) for _ in range(count)]

    stream(range(150))
    assert take(150) == list(range(150))
    assert server.stats("m")["execution_count"] == 150

    # An answer does not wait for a slow request that follows it, and those behind that one are
    # no longer pending, which shows that the worker has them.
    def stalls_with_more_in_hand():
        (folder / "200").unlink(missing_ok=True)
        stream([*range(60), 200, *range(20)])
        assert take(60) == list(range(60))
        in_hand = 20 - pending(server, "m")
        (folder / "200").touch()
        assert take(21) == [200, *range(20)]
        return in_hand > 0

    wait_until(stalls_with_more_in_hand)

    stream([*range(100), 199, *range(20)])
    answers = take(121)
    assert "exited with status 5" in str(answers.pop(100))
    assert answers == [*range(100), *range(20)]
    client.stop_stream()
