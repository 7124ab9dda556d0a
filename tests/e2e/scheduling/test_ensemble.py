"""Ensembles that answer once: loading, data flow, errors and statistics."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import infer, json_input, onnx_models, tensor_config, wait_until
from harness.models.ensembles import ensemble, step
from harness.traffic import FOREVER_MS, enqueue, occupy, pending, send

SCRIPT = (
    'backend: "script"\n'
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1])
)
ROW = np.array([1, 4, 3, 2], np.float32)
ROWS = np.stack([ROW, -ROW])
INPUTS = [json_input("INPUT0", ROW)]
BATCHED = {"dims": [4], "max_batch_size": 4}
CHAIN_LENGTH = 1000


def through(model, **options):
    return ensemble(step(model, "INPUT0", "OUTPUT0"), **options)


def fork(left, right):
    steps = step(left, "INPUT0", "OUTPUT0"), step(right, "INPUT0", "OUTPUT1")
    return ensemble(*steps, outputs="OUTPUT0 OUTPUT1")


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models = module_repository
    models.add_identity("echo")
    models.add_identity("slow", delay_ms=20)
    models.add_identity("flat", dims=[4])
    models.add_onnx("add_sub", onnx_models.add_sub())
    models.add_onnx("triple", onnx_models.scale(3))
    models.add_onnx("scale", onnx_models.scale(2), "version_policy { all {} }")
    models.write("scale/2/model.onnx", onnx_models.scale(10))
    for name in ["left", "right", "frail"]:
        models.add(name, SCRIPT)
    levels = "dynamic_batching { priority_levels: 2 default_priority_level: 2 }"
    models.add("ranked", SCRIPT + levels)

    diamond = [
        step("add_sub", "b a", "OUTPUT0 OUTPUT1"),
        step("triple", "INPUT0", "b"),
        step("scale", "INPUT0", "a", version=1),
    ]
    models.add("diamond", ensemble(*diamond, outputs="OUTPUT0 OUTPUT1", **BATCHED))
    models.add("a_nest", ensemble(step("b_nest", "INPUT0", "OUTPUT0"), **BATCHED))
    nest = step("diamond", "INPUT0", "sum"), step("scale", "sum", "OUTPUT0")
    models.add("b_nest", ensemble(*nest, **BATCHED))
    names = ["INPUT0", *(f"t{n}" for n in range(1, CHAIN_LENGTH)), "OUTPUT0"]
    models.add("chain", ensemble(*map(step, ["echo"] * CHAIN_LENGTH, names, names[1:])))
    models.add("renamed", ensemble(step("triple", "x", "x"), inputs="x", outputs="x", **BATCHED))
    models.add("fork", fork("left", "right"))
    models.add("timed", fork("slow", "slow"))
    models.add("over_frail", through("frail"))
    models.add("over_ranked", through("ranked"))
    models.add("strict", fork("left", "flat"))
    models.add("passing", through("echo", outputs="OUTPUT0 INPUT0"))
    models.add("batched_over_flat", through("flat", **BATCHED))
    models.add("flat_over_batched", through("triple", dims=[4]))
    models.add("rows_over_batched", through("triple", dims=[-1, 4]))
    reshaped = tensor_config("input", "INPUT0", "FP32", [2, 2], "reshape { shape: [4] }")
    reshaped += tensor_config("output", "OUTPUT0", "FP32", [4, 1], "reshape { shape: [4] }")
    models.add("reshaped", through("flat", inputs="", outputs="", extra=reshaped))

    optional = tensor_config("input", "INPUT1", "FP32", [-1], "optional: true")
    second = tensor_config("output", "OUTPUT1", "FP32", [-1])
    models.add_identity("maybe", extra=optional + second)
    both = step("maybe", "INPUT0 INPUT1", "a b"), step("maybe", "a b", "OUTPUT0 OUTPUT1")
    models.add("optional", ensemble(*both, outputs="OUTPUT0 OUTPUT1", extra=optional))
    models.add("unmapped", through("maybe"))

    labelled = tensor_config("output", "OUTPUT0", "FP32", [-1], 'label_filename: "labels"')
    scores = 'backend: "identity"' + tensor_config("input", "INPUT0", "FP32", [-1]) + labelled
    models.add("scores", scores, files={"labels": "a\nb\nc\nd\n"})
    models.add("inherits", through("scores"))
    models.add("inherits_twice", through("inherits"))
    own = through("scores", outputs="", extra=labelled)
    models.add("own_labels", own, files={"labels": "w\nx\ny\nz\n"})
    return module_serve(models)


def call(server, model, inputs=INPUTS, **fields):
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs, **fields})


def executions(server, model):
    return server.stats(model)["execution_count"]


def failures(server, model, reason):
    return server.metrics().value("nv_inference_request_failure", model=model, reason=reason)


def test_steps_run_in_the_order_of_their_tensors(server, protocol):
    outputs = infer(server.client(protocol), "diamond", {"INPUT0": ROWS})
    np.testing.assert_array_equal(outputs["OUTPUT0"], 5 * ROWS)
    np.testing.assert_array_equal(outputs["OUTPUT1"], ROWS)


@pytest.mark.concurrency
def test_nested_ensembles_keep_many_clients_apart(server):
    def client(seed):
        for n in range(40):
            rows = ROWS + 100 * seed + n
            (output,) = call(server, "a_nest", [json_input("INPUT0", rows)]).ok()["outputs"]
            assert output["data"] == (50 * rows).flatten().tolist()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))


def test_a_long_chain(server):
    before = executions(server, "echo")
    assert call(server, "chain").ok()["outputs"][0]["data"] == ROW.tolist()
    assert executions(server, "echo") == before + CHAIN_LENGTH


def test_only_the_steps_that_the_outputs_need_run(server):
    left, right = executions(server, "left"), executions(server, "right")
    outputs = call(server, "fork", outputs=[{"name": "OUTPUT1"}]).ok()["outputs"]
    assert [output["name"] for output in outputs] == ["OUTPUT1"]
    assert (executions(server, "left"), executions(server, "right")) == (left, right + 1)
    asked = [{"name": "OUTPUT0"}, {"name": "OUTPUT1"}]
    outputs = call(server, "fork", outputs=asked).ok()["outputs"]
    assert [output["name"] for output in outputs] == ["OUTPUT1", "OUTPUT0"]  # Triton's order.


@pytest.mark.concurrency
def test_branches_run_at_once_and_a_hang_up_cancels_both(server):
    def count(measure, *arguments):
        return np.array([measure(server, model, *arguments) for model in ["left", "right", "fork"]])

    started, cancelled = count(executions), count(failures, "CANCELED")
    request = send(server, "fork", INPUTS, delay_ms=FOREVER_MS)
    wait_until(lambda: (count(executions) - started).tolist() == [1, 1, 0])
    assert pending(server, "fork") == 0
    request.hang_up()
    wait_until(lambda: (count(failures, "CANCELED") == cancelled + 1).all())


@pytest.mark.concurrency
def test_the_first_error_names_its_step_and_cancels_the_rest(server):
    cancelled = failures(server, "left", "CANCELED")
    reply = call(
        server, "strict", [json_input("INPUT0", ROW[:3])], parameters={"delay_ms": FOREVER_MS}
    )
    assert reply.status == 400
    assert reply.error.startswith("in ensemble 'strict', step 2 ('flat'): unexpected shape")
    wait_until(lambda: failures(server, "left", "CANCELED") == cancelled + 1)
    assert (failures(server, "strict", "OTHER"), executions(server, "strict")) == (1, 0)

    before = server.stats("fork")["inference_stats"]["fail"]["count"]
    assert call(server, "fork", parameters={"fail_at": 0}).error.count("scripted failure") == 1
    assert server.stats("fork")["inference_stats"]["fail"]["count"] == before + 1


def test_steps_inherit_the_timeout_and_the_priority(server):
    busy = occupy(server, "ranked", INPUTS)
    reply = call(server, "over_ranked", parameters={"timeout": 1000})
    assert (reply.status, "timeout expired" in reply.error) == (503, True)
    blocker = enqueue(server, "ranked", INPUTS, hold=True, delay_ms=FOREVER_MS)
    urgent = send(server, "over_ranked", INPUTS, priority=1)
    wait_until(lambda: pending(server, "ranked") == 2)
    busy.hang_up()
    assert urgent.reply().status == 200
    blocker.hang_up()


@pytest.mark.parametrize("sequence_id", [7, "seven"])
def test_the_sequence_passes_through_the_steps(server, sequence_id):
    sequence = {"sequence_id": sequence_id, "sequence_start": True, "sequence_end": False}
    answer = call(server, "chain", id="mine", parameters=sequence).ok()
    assert (answer["id"], answer["parameters"]) == ("mine", sequence)


@pytest.mark.parametrize(
    ("model", "array", "expected"),
    [
        ("batched_over_flat", ROWS[:1], ROWS[:1]),
        ("flat_over_batched", ROW, 3 * ROW),
        ("rows_over_batched", ROWS, 3 * ROWS),
        ("reshaped", ROW.reshape(2, 2), ROW.reshape(4, 1)),
    ],
)
def test_shapes_are_fitted_between_models(server, model, array, expected):
    output = infer(server.client("http"), model, {"INPUT0": array})["OUTPUT0"]
    np.testing.assert_array_equal(output, expected, strict=True)


def test_optional_tensors_may_be_left_out_all_the_way(server):
    client = server.client("http")
    assert list(infer(client, "optional", {"INPUT0": ROW})) == ["OUTPUT0"]
    assert list(infer(client, "unmapped", {"INPUT0": ROW})) == ["OUTPUT0"]
    outputs = infer(client, "optional", {"INPUT0": ROW, "INPUT1": -ROW})
    np.testing.assert_array_equal(outputs["OUTPUT1"], -ROW)


def test_a_step_can_give_an_output_the_name_of_an_input(server):
    np.testing.assert_array_equal(
        infer(server.client("http"), "renamed", {"x": ROWS})["x"], 3 * ROWS
    )


def test_an_input_can_be_an_output(server):
    (output,) = call(server, "passing", outputs=[{"name": "INPUT0"}]).ok()["outputs"]
    assert output["data"] == ROW.tolist()


@pytest.mark.parametrize(
    ("model", "label"), [("inherits", "b"), ("inherits_twice", "b"), ("own_labels", "x")]
)
def test_labels(server, model, label):
    asked = [{"name": "OUTPUT0", "parameters": {"classification": 1}}]
    assert call(server, model, outputs=asked).ok()["outputs"][0]["data"] == [f"4.000000:1:{label}"]


def test_statistics_sum_the_steps(server):
    call(server, "timed").ok()
    own, steps = server.stats("timed"), server.stats("slow")
    assert (own["inference_count"], own["execution_count"]) == (1, 1)
    assert own["inference_stats"]["queue"]["count"] == 1
    for phase in ["compute_input", "compute_infer", "compute_output"]:
        assert own["inference_stats"][phase] == {**steps["inference_stats"][phase], "count": 1}
    assert server.metrics().value("nv_inference_exec_count", model="timed") == 1


def test_readiness_follows_the_steps(server):
    assert server.get("/v2/models/over_frail/ready").status == 200
    call(server, "frail", parameters={"down_ms": FOREVER_MS})
    assert server.get("/v2/models/over_frail/ready").status != 200
    assert "step 1 ('frail'): model 'frail' has no working" in call(server, "over_frail").error


def test_what_cannot_load_says_where_and_why(serve, repository):
    repository.add_identity("echo", versions=[3])
    repository.add_identity("ints", datatype="INT32")
    repository.add("broken", 'backend: "identity" max_batchsize: 1')
    mistakes = {
        "missing": (
            through("ecko"),
            "step 1 ('ecko'): there is no such model; did you mean 'echo'",
        ),
        "failed": (through("broken"), "failed to load, so fix that first: "),
        "version": (ensemble(step("echo", "INPUT0", "OUTPUT0", 0)), "serves versions [3], and not"),
        "selfish": (through("selfish"), "cycle: 'selfish' -> 'selfish'"),
        "ping": (through("pong"), "in a cycle: 'p"),
        "pong": (through("ping"), "in a cycle: 'p"),
        "bystander": (through("ping"), "step 1 ('ping'): the model failed to load"),
        "types": (through("ints"), "tensor 'INPUT0' has an inconsistent data type"),
        "level33": (through("level32"), "nested more than 32 deep"),
    }
    for name, (config, _) in mistakes.items():
        repository.add(name, config)
    for level in range(1, 33):
        repository.add(f"level{level}", through(f"level{level - 1}" if level > 1 else "echo"))
    server = serve(repository, "--exit-on-error=false")
    index = {row["name"]: row for row in server.post("/v2/repository/index", {}).ok()}
    for name, (_, reason) in mistakes.items():
        assert f"{name}/config.pbtxt:5: step 1" in index[name]["reason"]
        assert reason in index[name]["reason"]
    assert call(server, "level32").ok()["outputs"][0]["data"] == ROW.tolist()


def test_stopping_lets_an_ensemble_start_its_later_steps(serve, repository):
    repository.add("script", SCRIPT)
    repository.add("two", ensemble(step("script", "INPUT0", "a"), step("script", "a", "OUTPUT0")))
    server = serve(repository)
    request = send(server, "two", INPUTS, delay_ms=200)
    wait_until(lambda: executions(server, "script") > 0)
    server.process.popen.terminate()
    assert request.reply().status == 200
    assert server.process.wait() == 0
