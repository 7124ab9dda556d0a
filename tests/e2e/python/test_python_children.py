"""Processes that a Python model starts: how they end, and what they can ask of the server."""

import json
import signal

import numpy as np
import pytest

from harness import json_input, serve_and_fail, tensor_config, wait_until
from harness.models.python_models import config, source
from harness.traffic import send

# A request's parameter `code` is an expression, and the answer is its value.
HELPERS = """
import multiprocessing, signal, subprocess, threading, time
from concurrent.futures import ProcessPoolExecutor

HERE = pb_utils.get_model_dir()
fork = multiprocessing.get_context("fork")
family = pb_utils.MetricFamily("children_total", "Children", pb_utils.MetricFamily.COUNTER)
counter = family.Metric()

def request_for(model, array, **parameters):
    inputs = [pb_utils.Tensor("INPUT0", np.asarray(array, np.float32))]
    return pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=[], parameters=parameters)

def echo(number, size=1):
    response = request_for("echo", np.full(size, number)).exec()
    if response.has_error():
        return response.error().message()
    return np.unique(response.output_tensors()[0].as_numpy()).tolist()

def echo_much(number):
    return echo(number, 100_000)

def echo_async():
    async def both():
        return await asyncio.gather(*(request_for("echo", [n]).async_exec() for n in (1, 2)))
    return [each.output_tensors()[0].as_numpy().item() for each in asyncio.run(both())]

def stream():
    responses = request_for("stream", np.ones(20_000), responses=50).exec(decoupled=True)
    return sum(len(each.output_tensors()) for each in responses)

def leave_a_call_open():
    global kept
    kept = request_for("stream", np.ones(20_000), responses=10**9).exec(decoupled=True)
    return len(next(kept).output_tensors())

def count_and_log():
    pb_utils.Logger.log_info("a child speaks")
    counter.increment(2)
    own = family.Metric(labels={"whose": "child"})
    own.increment(5)
    return counter.value(), own.value(), pb_utils.is_model_ready("echo")

def in_child(function, *arguments, method="fork"):
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(function, *arguments).result()

def in_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(describe)

def load_as_a_data_loader_does():
    # Daemons fill a queue, and are terminated with work left.
    rows = fork.Queue(2)
    fill = lambda n: [rows.put(echo(n)) for _ in range(10**6)]
    loaders = [fork.Process(target=fill, args=[n], daemon=True) for n in (1, 2)]
    [each.start() for each in loaders]
    seen = set()
    while len(seen) < 2:
        seen.update(rows.get())
    [(each.terminate(), each.join()) for each in loaders]
    return sorted(seen)

def describe():
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    numbers = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGUSR1
    usual = signal.SIG_DFL, signal.default_int_handler
    return HERE, [int(n) for n in numbers if n in blocked or signal.getsignal(n) not in usual]

def signal_at_once(number):
    child = fork.Process(target=time.sleep, args=[20])
    child.start()
    os.kill(child.pid, number)
    child.join()
    return child.exitcode

def with_handler(function, *arguments):
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        return function(*arguments)
    finally:
        signal.signal(signal.SIGTERM, before)

def status_of(function):
    if not (pid := os.fork()):
        function()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def while_another_thread_calls(function):
    done = threading.Event()
    thread = threading.Thread(target=lambda: [echo_much(0) for _ in iter(done.is_set, True)])
    thread.start()
    try:
        return [function(n) for n in range(5)]
    finally:
        done.set()
        thread.join()
"""
MODEL = """
def initialize(self, args):
    self.pool = fork.Pool(2)
    self.early = self.pool.apply(echo, [1])

def execute(self, requests):
    (request,) = requests
    return [report(eval(json.loads(request.parameters())["code"], {**globals(), **locals()}))]
"""
CONFIG = config(output_type="BYTES")
STREAM = (
    'backend: "script" model_transaction_policy { decoupled: true }\n'
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1])
)
# A parent may pass these on, as `nohup` does.
IGNORING = ["env", "--ignore-signal=USR1"]


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    module_repository.add_identity("echo")
    module_repository.add("stream", STREAM)
    module_repository.add_python("m", source(MODEL) + HELPERS, CONFIG)
    return module_serve(module_repository, launcher=IGNORING)


def attempt(server, code):
    return send(server, "m", [json_input("IN", np.int32([0]))], code=code).reply()


def run(server, code):
    return json.loads(attempt(server, code).ok()["outputs"][0]["data"][0])


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_the_worker_survives_a_signal(server, number):
    assert run(server, f"signal.raise_signal({number}) or 'alive'") == "alive"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_ends_a_child_that_has_just_been_forked(server, number):
    assert run(server, f"[signal_at_once({number}) for _ in range(10)]") == 10 * [-number]


def test_a_handler_of_the_models_does_not_keep_a_child_alive(server):
    assert run(server, "with_handler(signal_at_once, signal.SIGTERM)") == -signal.SIGTERM


def test_a_childs_own_handler_is_inherited(server):
    assert run(server, "in_child(with_handler, in_child, describe)[1]") == [signal.SIGTERM]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_runs_the_models_functions_with_usual_signals(server, method):
    assert run(server, f"in_pool({method!r})") == [run(server, "HERE"), []]


@pytest.mark.parametrize("options", ["", "preexec_fn=os.getpid"])
def test_a_program_starts_with_no_signal_blocked_or_ignored(server, options):
    status = run(
        server, f"subprocess.check_output(['cat', '/proc/self/status'], text=True, {options})"
    )
    masks = dict(line.split(":", 1) for line in status.splitlines())
    standard = (1 << 31) - 1
    assert int(masks["SigBlk"], 16) == int(masks["SigIgn"], 16) & standard == 0


def test_a_bare_fork_exits_with_its_own_status(server):
    assert run(server, "status_of(lambda: sys.exit(0)), status_of(lambda: sys.exit(3))") == [0, 3]


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("in_child(echo, 7)", [7]),
        ("in_child(in_child, echo, 7)", [7]),
        ("self.pool.map(echo_much, range(20), 1)", [[n] for n in range(20)]),
        ("in_child(echo_async)", [1, 2]),
        ("in_child(stream)", 50),
        ("load_as_a_data_loader_does()", [1, 2]),
        ("while_another_thread_calls(lambda n: in_child(echo_much, n))", [[n] for n in range(5)]),
    ],
)
def test_a_forked_child_calls_other_models(server, code, expected):
    assert run(server, code) == expected


def test_a_childs_calls_are_cancelled_when_it_exits(server):
    def failures():
        stats = server.get("/v2/models/stream/stats").ok()["model_stats"][0]
        return stats["inference_stats"]["fail"]["count"]

    before = failures()
    assert run(server, "in_child(leave_a_call_open)") == 1
    wait_until(lambda: failures() == before + 1)


def test_a_forked_child_logs_and_counts(server):
    assert run(server, "in_child(count_and_log), counter.value()") == [[2, 5, True], 2]
    server.wait_for_log(r"\] a child speaks")


def test_what_a_child_cannot_do_is_an_error(server):
    assert "only supported during the 'execute'" in run(server, "self.early")
    assert 'get_context("fork")' in attempt(server, "in_child(echo, 1, method='spawn')").error
    assert run(server, "status_of(lambda: request.get_response_sender().send(answer([1])))") == 1
    server.wait_for_log("a forked child cannot answer a request")


def test_a_spawned_child_runs_the_code_that_was_loaded(serve, repository):
    repository.add_python("m", source(MODEL) + HELPERS, CONFIG)
    server = serve(repository)
    repository.write("m/1/model.py", "def describe(): return 'edited'")
    assert run(server, "in_pool('spawn')") == [run(server, "HERE"), []]


def test_an_open_executor_does_not_hold_up_an_unload(serve, repository):
    repository.add_python("m", source(MODEL) + HELPERS, CONFIG)
    server = serve(repository)
    code = (
        "setattr(self, 'open', ProcessPoolExecutor(1, fork)) or self.open.submit(abs, -1).result()"
    )
    assert run(server, code) == 1
    server.stop()
    assert "did not finish" not in server.log


def test_a_running_child_does_not_hold_up_a_failed_load(repository):
    failing = """
    def initialize(self, args):
        fork.Process(target=time.sleep, args=[999]).start()
        raise ValueError("no weights")

    def execute(self, requests):
        pass
    """
    repository.add_python("m", source(failing) + HELPERS, CONFIG)
    assert "no weights" in serve_and_fail(repository).log
