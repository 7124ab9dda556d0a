"""Quick models with bounded work run on the event loop, and no others do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import BUILD, infer, json_input, wait_until
from harness.commands import run_tool
from harness.models.ensembles import ensemble, step
from harness.models.onnx_models import graph, identity, node, scale, tensor
from harness.models.row_graphs import APART, build
from harness.regions import create_region, placed

ROW = np.float32([[1, 2, 3, 4]])
ONE_THREAD = "--backend-config=onnxruntime,intra_op_thread_count=1"
THREADS = "--backend-config=onnxruntime,intra_op_thread_count=3"


def on_loop(server, model):
    return server.metrics().value("thalassa_event_loop_batches_total", model=model)


def exercise(server, model, *flags):
    """Back to back, so that the runs are as quick as this machine allows."""
    flags = "--request-count", 200, "--input-data", "zero", *flags
    result = run_tool("perf", "-u", server.http_address, "-m", model, *flags)
    assert result.returncode == 0, result.stderr


def reach_loop(server, model, through=None):
    before = on_loop(server, model)
    wait_until(lambda: exercise(server, through or model) or on_loop(server, model) > before)


def answer_on_loop(server, model, ask):
    """What `ask` gives when its batch has run on a loop."""

    def attempt():
        reach_loop(server, model)
        before = on_loop(server, model)
        answer = ask()
        return on_loop(server, model) > before and [answer]

    return wait_until(attempt)[0]


@pytest.mark.parametrize("flag", [ONE_THREAD, THREADS])
def test_a_tiny_model_moves_to_the_loop(serve, repository, protocol, flag):
    repository.add_onnx("m", scale(3))
    server = serve(repository, flag)
    client = server.client(protocol)
    infer(client, "m", {"INPUT0": ROW})
    assert on_loop(server, "m") == 0
    answer = answer_on_loop(server, "m", lambda: infer(client, "m", {"INPUT0": ROW}))
    assert answer["OUTPUT0"].tolist() == (3 * ROW).tolist()


def as_many_as(b, count, x):
    zeros = b("ConstantOfShape", count)
    return b("Add", x, b("ReduceSum", zeros))


def shaped_by_rows(b, x):
    return as_many_as(b, b.row_count(x), x)


def shaped_by_values(b, x):
    largest = b("Reshape", b("ReduceMax", b("Abs", x)), b.ints(1))
    return as_many_as(b, b("Cast", largest, to=TensorProto.INT64), x)


def counts_nonzero(b, x):
    return b("Add", x, b("Cast", b("Size", b("NonZero", x)), to=TensorProto.FLOAT))


def branches(b, x):
    def branch(name):
        output = tensor(name, "FP32", (-1, 3))
        return helper.make_graph([node("Identity", [x], [name])], name, [], [output])

    is_positive = b("Greater", b("ReduceSum", x, keepdims=0), b.constant(0))
    return b("If", is_positive, then_branch=branch("yes"), else_branch=branch("no"))


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


OPERATORS = BUILD / "tests/mocks/liboperators.so.1"
REFUSED = {
    "shaped_by_values": (shaped_by_values, None),
    "counts_nonzero": (counts_nonzero, None),
    "branches": (branches, None),
    "threads": (APART["leaky"], parameter("intra_op_thread_count", 2)),
    "operators": (APART["leaky"], f'model_operations {{ op_library_filename: "{OPERATORS}" }}'),
}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for name, (layer, config) in REFUSED.items():
        module_repository.add_onnx(name, build([layer]), config)
    module_repository.add_onnx("shaped_by_rows", build([shaped_by_rows]))
    module_repository.add_onnx("open", identity(shape=(-1, -1)))
    module_repository.add_onnx("words", identity("BYTES"))
    module_repository.add_onnx("triple", scale(3))
    quotient = graph(
        [node("Div", ["twelve", "x"], ["y"])],
        [tensor("x", "INT32", (-1, 1))],
        [tensor("y", "INT32", (-1, 1))],
        {"twelve": np.int32(12)},
    )
    module_repository.add_onnx("quotient", quotient)
    return module_serve(module_repository, "--log-verbose=1", "--allow-client-shm=true", THREADS)


@pytest.mark.parametrize("model", REFUSED)
def test_a_graph_that_might_block_stays_off(server, model):
    wait_until(lambda: exercise(server, model) or f"{model}_0 is quick" in server.log)
    server.wait_for_log(f"{model}_0 is quick, and its backend does not allow")
    exercise(server, model)
    assert on_loop(server, model) == 0


def test_shapes_may_depend_on_other_shapes(server):
    reach_loop(server, "shaped_by_rows")


@pytest.mark.parametrize(("model", "flags"), [("open", ["--shape", "INPUT0:4"]), ("words", [])])
def test_inputs_of_no_fixed_size_stay_off(server, model, flags):
    exercise(server, model, *flags)
    assert on_loop(server, model) == 0


def test_a_request_that_is_larger_or_writes_shared_memory_goes_to_an_executor(server):
    reach_loop(server, "triple")
    before = on_loop(server, "triple")
    client = server.http_client()
    assert infer(client, "triple", {"INPUT0": np.tile(ROW, (2, 1))})["OUTPUT0"].shape == (2, 4)
    with create_region(16) as region:
        client.register_system_shared_memory(region.name, region.key, 16)
        body = {
            "inputs": [json_input("INPUT0", ROW)],
            "outputs": [{"name": "OUTPUT0", "parameters": placed(region.name, 16)}],
        }
        server.post("/v2/models/triple/infer", body).ok()
        client.unregister_system_shared_memory()
    assert on_loop(server, "triple") == before


def test_a_request_for_classes_goes_to_an_executor(server):
    reach_loop(server, "triple")
    before = on_loop(server, "triple")
    body = {
        "inputs": [json_input("INPUT0", ROW)],
        "outputs": [{"name": "OUTPUT0", "parameters": {"classification": 1}}],
    }
    answer = server.post("/v2/models/triple/infer", body).ok()
    assert answer["outputs"][0]["data"] == ["12.000000:3"]
    assert on_loop(server, "triple") == before


def test_requests_with_no_rows_do_not_make_a_model_quick(serve, repository):
    repository.add_onnx("m", scale(3))
    server = serve(repository)
    for rows in [ROW[:0]] * 100 + [ROW]:
        server.post("/v2/models/m/infer", {"inputs": [json_input("INPUT0", rows)]}).ok()
    assert on_loop(server, "m") == 0


def test_a_division_by_zero_fails_only_its_request(server):
    def divide(value):
        body = {"inputs": [json_input("x", np.int32([[value]]))]}
        return server.post("/v2/models/quotient/infer", body)

    def answers_on_loop():
        before = on_loop(server, "quotient")
        assert all(divide(4).ok()["outputs"][0]["data"] == [3] for _ in range(40))
        return on_loop(server, "quotient") > before

    wait_until(answers_on_loop)
    assert "divided an integer by zero" in divide(0).error
    assert divide(6).ok()["outputs"][0]["data"] == [2]


@pytest.mark.concurrency
def test_a_long_ensemble_under_the_rate_limiter_with_reloads(serve, repository):
    limited = 'instance_group { count: 1 rate_limiter { resources { name: "r" count: 1 } } }'
    for name, factor in ("double", 2), ("half", 0.5):
        repository.add_onnx(name, scale(factor), limited)
    names = ["INPUT0", *(f"t{n}" for n in range(40)), "OUTPUT0"]
    steps = [step(("double", "half")[n % 2], names[n], names[n + 1]) for n in range(41)]
    repository.add("chain", ensemble(*steps, dims=[4], max_batch_size=4))
    flags = "--rate-limit=execution_count", "--model-control-mode=explicit", "--load-model=*"
    server = serve(repository, *flags, THREADS)

    def ask(n):
        body = {"inputs": [json_input("INPUT0", ROW * n)]}
        return server.post("/v2/models/chain/infer", body).ok()["outputs"][0]["data"]

    for round_ in range(2):
        reach_loop(server, "double", through="chain")
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(ask, range(100))
            repository.add_onnx("double", scale(2), limited + parameter("round", round_))
            assert server.post("/v2/repository/models/double/load").status == 200
            assert list(answers) == [(2 * n * ROW[0]).tolist() for n in range(100)]
    assert server.post("/v2/repository/models/double/unload").status == 200
    server.wait_for_log("(?i)unloaded.*double")
