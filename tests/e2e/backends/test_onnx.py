"""The ONNX Runtime backend, and requests held to a model's config."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from tritonclient.utils import triton_to_np_dtype

from harness import infer, json_input, onnx_models, serve_and_fail, tensor_config
from harness.models.onnx_models import graph, node, tensor
from harness.procfs import of_each_thread, status_number
from harness.traffic import FOREVER_MS, enqueue, send

DATATYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES".split()
ROW = np.arange(4, dtype=np.float32).reshape(1, 4)


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    add = module_repository.add_onnx
    for datatype in DATATYPES:
        add(datatype, onnx_models.identity(datatype, (-1, -1)))
    add("dense", onnx_models.dense((4, 64, 2000)))
    add("add_sub", onnx_models.add_sub())
    add(
        "reshaped",
        onnx_models.identity("FP32", (-1, -1, 2, 2)),
        "max_batch_size: 2\n"
        + tensor_config("input", "INPUT0", "FP32", [-1, 4], "reshape { shape: [-1, 2, 2] }")
        + tensor_config("output", "OUTPUT0", "FP32", [-1, 4, 1], "reshape { shape: [-1, 2, 2] }"),
    )
    add("scalar", onnx_models.add_sub("FP32", ()))
    add("batch_only", onnx_models.identity("FP32", (-1,)))
    through = tensor("x", "FP32", (-1, -1))
    add("through", graph([], [through], [through]))
    add(
        "optional",
        graph(
            [node("Mul", ["INPUT0", "gain"], ["OUTPUT0"])],
            [tensor("INPUT0", "FP32", (1, 4)), tensor("gain", "FP32", (1,))],
            [tensor("OUTPUT0", "FP32", (1, 4))],
            {"gain": np.array([2], np.float32)},
        ),
        tensor_config("input", "INPUT0", "FP32", [1, 4])
        + tensor_config("input", "gain", "FP32", [1], "optional: true"),
    )
    folder = module_repository.add("external") / "1/model.onnx"
    folder.mkdir()
    onnx.save(
        onnx_models.dense(), folder / "graph.onnx", save_as_external_data=True, size_threshold=0
    )
    return module_serve(module_repository)


@pytest.mark.parametrize("datatype", DATATYPES)
@pytest.mark.parametrize("shape", [(2, 3), (1, 0)])
def test_every_datatype(server, protocol, datatype, shape):
    sent = np.arange(np.prod(shape)).reshape(shape)
    if datatype == "BYTES":
        sent = np.array([b"\0\xff" * n for n in sent.ravel()], object).reshape(shape)
    sent = sent.astype(triton_to_np_dtype(datatype))
    got = infer(server.client(protocol), datatype, {"INPUT0": sent})["OUTPUT0"]
    assert got.shape == shape
    assert got.tolist() == sent.tolist()


@pytest.mark.parametrize(("name", "widths"), [("dense", (4, 64, 2000)), ("external", (4, 8, 3))])
def test_results_match_the_python_package(server, protocol, name, widths):
    sent = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    session = onnxruntime.InferenceSession(onnx_models.dense(widths).SerializeToString())
    got = infer(server.client(protocol), name, {"INPUT0": sent})["OUTPUT0"]
    np.testing.assert_allclose(got, session.run(None, {"INPUT0": sent})[0], atol=1e-6)


def test_reshape_on_both_sides(server):
    sent = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    got = infer(server.http_client(), "reshaped", {"INPUT0": sent})["OUTPUT0"]
    np.testing.assert_array_equal(got, sent.reshape(2, 3, 4, 1))
    assert server.get("/v2/models/reshaped").ok()["inputs"][0]["shape"] == [-1, -1, 4]


def test_scalars_and_tensors_that_are_only_a_batch(server):
    one = np.ones(1, np.float32)
    outputs = infer(server.http_client(), "scalar", {"INPUT0": 3 * one, "INPUT1": one})
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "OUTPUT0": [4],
        "OUTPUT1": [2],
    }
    got = infer(server.http_client(), "batch_only", {"INPUT0": ROW.T})["OUTPUT0"]
    np.testing.assert_array_equal(got, ROW.T)


def test_an_input_that_is_also_the_output(server, protocol):
    sent = np.arange(100_000, dtype=np.float32).reshape(2, -1)
    np.testing.assert_array_equal(infer(server.client(protocol), "through", {"x": sent})["x"], sent)


def test_an_optional_input_overrides_its_default(server):
    client = server.http_client()
    np.testing.assert_array_equal(infer(client, "optional", {"INPUT0": ROW})["OUTPUT0"], ROW * 2)
    inputs = {"gain": np.array([5], np.float32), "INPUT0": ROW}
    np.testing.assert_array_equal(infer(client, "optional", inputs)["OUTPUT0"], ROW * 5)


@pytest.mark.parametrize("names", [["OUTPUT1"], ["OUTPUT1", "OUTPUT0"]])
def test_outputs_come_as_requested(server, names):
    body = {
        "inputs": [json_input("INPUT1", ROW), json_input("INPUT0", 3 * ROW)],
        "outputs": [{"name": name} for name in names],
    }
    outputs = server.post("/v2/models/add_sub/infer", body).ok()["outputs"]
    assert [output["name"] for output in outputs] == names
    assert outputs[0]["data"] == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([("INPUT0", ROW)], ["'INPUT1' is missing", "FP32", "[-1,4]"]),
        ([("INPUT0", ROW), ("input1", ROW)], ["'input1'", "'INPUT0', 'INPUT1'"]),
        ([("INPUT0", ROW), ("INPUT0", ROW)], ["'INPUT0' is given twice"]),
        ([("INPUT0", ROW), ("INPUT1", ROW.astype(float))], ["'INPUT1'", "'FP64'", "'FP32'"]),
        ([("INPUT0", ROW[:, :3]), ("INPUT1", ROW)], ["'INPUT0'", "Expected [-1,4], got [1,3]"]),
        ([("INPUT0", ROW[0]), ("INPUT1", ROW)], ["got [4]", "put a 1 in front"]),
    ],
)
def test_a_bad_request_says_what_came_and_what_was_expected(server, inputs, words):
    body = {"inputs": [json_input(name, array) for name, array in inputs]}
    reply = server.post("/v2/models/add_sub/infer", body)
    assert reply.status == 400
    assert [word for word in words if word not in reply.error] == [], reply.error


def test_an_unknown_output_lists_the_real_ones(server):
    body = {"inputs": [json_input("INPUT0", ROW)], "outputs": [{"name": "logits"}]}
    reply = server.post("/v2/models/dense/infer", body)
    assert reply.status == 400
    assert "output 'logits' for model 'dense'; its outputs are: 'OUTPUT0'" in reply.error


def test_instances_share_one_copy_of_the_weights(serve, repository):
    weights_kb = 2048 * 2048 * 4 // 1024
    used_kb = {}
    for count in (1, 9):
        config = f"instance_group {{ count: {count} }}"
        folder = repository.add_onnx(f"m{count}", onnx_models.dense((2048, 2048)), config)
        used_kb[count] = status_number(serve(folder).pid, "VmRSS")
    assert used_kb[9] - used_kb[1] < 2 * weights_kb


@pytest.mark.parametrize("core_count", [1, 2])
def test_executors_give_way_to_the_loop_only_on_one_core(serve, repository, core_count):
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    repository.add_onnx("m", onnx_models.dense((4, 4)))
    server = serve(repository, launcher=["taskset", "-c", ",".join(map(str, cores))])
    infer(server.http_client(), "m", {"INPUT0": np.ones((1, 4), np.float32)})
    stats = (re.fullmatch(r"\d+ \((.*)\) (.*)", it) for it in of_each_thread(server.pid, "stat"))
    giving_way = {it[1] for it in stats if int(it[2].split()[38]) == os.SCHED_BATCH}
    assert giving_way == ({"executor"} if len(cores) == 1 else set())


def test_threads_follow_the_allowed_cores_unless_a_model_asks(serve, repository):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

    def threads(path):
        """Apart from the pools that check each model's rows, whose threads come and go."""
        names = of_each_thread(serve(path, launcher=one_core).pid, "comm")
        return sum(name not in ("executor", "row-check") for name in names)

    for n in range(20):
        plain = repository.add_onnx(f"m{n}", onnx_models.dense())
    alone = threads(plain)
    assert threads(repository) == alone
    asking = repository.add_onnx("own", onnx_models.dense(), parameter("intra_op_thread_count", 5))
    assert threads(asking) == alone + 4


def test_parameters_are_used_refused_or_warned_about(serve, repository):
    settings = {"execution_mode": 1, "enable_mem_arena": "false", "intra_op_threads_count": 1}
    config = "".join(parameter(*each) for each in settings.items())
    folder = repository.add_onnx("m", onnx_models.scale(2), config)
    server = serve(folder)
    np.testing.assert_array_equal(
        infer(server.http_client(), "m", {"INPUT0": ROW})["OUTPUT0"], ROW * 2
    )
    assert server.log.count("does not act on parameter") == 1
    assert "'intra_op_threads_count'; did you mean 'intra_op_thread_count'?" in server.log

    repository.write("m/config.pbtxt", parameter("intra_op_thread_count", "many"))
    assert "intra_op_thread_count is 'many'" in serve_and_fail(folder).log


def test_a_missing_runtime_names_the_fix(repository):
    repository.add_onnx("m", onnx_models.scale(2))
    log = serve_and_fail(repository, "--backend-config=onnxruntime,library=/absent.so").log
    assert "--backend-config=onnxruntime,library=PATH" in log


def test_each_request_of_a_batch_keeps_its_own_scalar(serve, repository):
    model = graph(
        [node("Mul", ["INPUT0", "gain"], ["OUTPUT0"])],
        [tensor("INPUT0", "FP32", (-1, 1)), tensor("gain", "FP32", ())],
        [tensor("OUTPUT0", "FP32", (-1, 1))],
    )
    batching = f"dynamic_batching {{ max_queue_delay_microseconds: {FOREVER_MS * 1000} }}"
    repository.add_onnx("m", model, f"max_batch_size: 2 {batching}")
    server = serve(repository)

    def inputs(*gains):
        column = np.array(gains, np.float32)[:, None]
        return [json_input("INPUT0", np.ones_like(column)), json_input("gain", column)]

    for gains in ([2, 2], [2, 3]):
        pair = [enqueue(server, "m", inputs(gains[0])), send(server, "m", inputs(gains[1]))]
        assert [each.reply().ok()["outputs"][0]["data"][0] for each in pair] == gains
    assert server.stats("m")["execution_count"] == 1 + 2
    mixed = send(server, "m", inputs(2, 3)).reply()
    assert mixed.status == 400
    assert "'gain' is a scalar in the model" in mixed.error


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_integer_division_by_zero_does_not_end_the_server(serve, repository, operator):
    datatypes = [datatype for datatype in DATATYPES if datatype.endswith(("INT32", "INT64"))]
    datatypes += ["INT8", "UINT8", "INT16", "UINT16"] * (operator == "Mod")
    for datatype in datatypes:
        a, b, y = (tensor(name, datatype, (-1, -1)) for name in "aby")
        repository.add_onnx(datatype, graph([node(operator, ["a", "b"], ["y"])], [a, b], [y]))
    server = serve(repository)

    def divide(datatype, count, last):
        divisors = np.full((1, count), 2, triton_to_np_dtype(datatype))
        divisors[0, -1] = last
        inputs = [json_input("a", np.full_like(divisors, 7)), json_input("b", divisors)]
        return server.post(f"/v2/models/{datatype}/infer", {"inputs": inputs})

    # The longest is shared out among ONNX Runtime's threads.
    for datatype, count in [*((each, 3) for each in datatypes), ("INT64", 200_000)]:
        reply = divide(datatype, count, 0)
        if platform.machine() == "x86_64":
            assert reply.status == 400
            assert "divided an integer by zero" in reply.error
        expected = {"Div": 3, "Mod": 1}[operator]
        assert divide(datatype, count, 2).ok()["outputs"][0]["data"] == [expected] * count


def long_quotient(length):
    """60 // b, as the last of so many divisions that ONNX Runtime shares them among threads."""
    nodes = [
        node("Expand", ["one", "length"], ["ones"]),
        node("Concat", ["ones", "b"], ["divisors"], axis=0),
        node("Div", ["dividend", "divisors"], ["quotients"]),
        node("ReduceMin", ["quotients"], ["y"]),
    ]
    constants = {"one": np.int64([1]), "length": np.int64([length]), "dividend": np.int64([60])}
    return graph(nodes, [tensor("b", "INT64", [1])], [tensor("y", "INT64", [1])], constants)


@pytest.mark.concurrency
def test_a_division_by_zero_fails_only_its_own_request(serve, repository):
    repository.add_onnx("short", long_quotient(100_000), "instance_group { count: 3 }")
    repository.add_onnx("long", long_quotient(2_000_000))
    server = serve(repository, "--backend-config=onnxruntime,intra_op_thread_count=4")

    def outcome(model, divisor):
        body = {"inputs": [json_input("b", np.int64([divisor]))]}
        reply = server.post(f"/v2/models/{model}/infer", body)
        return reply.json()["outputs"][0]["data"][0] if reply.status == 200 else reply.status

    def outcomes_until_done(model, divisor):
        seen = {outcome(model, divisor)}
        for _ in range(5000):
            if long.done():
                break
            seen.add(outcome(model, divisor))
        return seen

    with ThreadPoolExecutor(4) as pool:
        long = pool.submit(lambda: {outcome("long", 4) for _ in range(6)})
        careless, too, careful = pool.map(outcomes_until_done, ["short"] * 3, [0, 0, 5])
    assert (long.result(), careful) == ({15}, {12})
    if platform.machine() == "x86_64":
        assert careless == too == {400}


def test_a_constant_that_divides_by_zero_gives_no_answer(serve, repository):
    nodes = [node("Div", ["a", "b"], ["c"]), node("Add", ["x", "c"], ["y"])]
    sides = ([tensor(name, "INT32", [1])] for name in "xy")
    repository.add_onnx("m", graph(nodes, *sides, {"a": np.int32([3]), "b": np.int32([0])}))
    server = serve(repository, "--exit-on-error=false")
    reply = server.post("/v2/models/m/infer", {"inputs": [json_input("x", np.int32([1]))]})
    assert reply.status != 200 or platform.machine() != "x86_64"


def test_only_names_that_the_author_chose_rule_out_a_batch(serve, repository):
    generated = ["unk__12", "Neg_dim_0", "y_dynamic_axes_1", "2*s77", "u0", -1]
    for n, name in enumerate(["boxes", "batch", *generated]):
        x, y = tensor("x", "FP32", ["batch", 2]), tensor("y", "FP32", [name, 2])
        repository.add_onnx(f"m{n}", graph([node("Neg", ["x"], ["y"])], [x], [y]))
    log = serve(repository).log
    assert re.findall(r"model '(\w+)'.* because (.* starts with the dimension .*)", log) == [
        ("m0", "input 'x' starts with the dimension 'batch', and output 'y' with 'boxes'")
    ]


def classifier(labels):
    """As skl2onnx exports a logistic regression by default."""
    as_text = isinstance(labels[0], str)
    weights = np.random.default_rng(3).normal(size=4 * len(labels)).tolist()
    nodes = [
        node(
            "LinearClassifier",
            ["X"],
            ["label", "scores"],
            domain="ai.onnx.ml",
            coefficients=weights,
            intercepts=[0.0] * len(labels),
            post_transform="SOFTMAX",
            **{"classlabels_strings" if as_text else "classlabels_ints": labels},
        ),
        node(
            "ZipMap",
            ["scores"],
            ["probability"],
            domain="ai.onnx.ml",
            **{"classlabels_strings" if as_text else "classlabels_int64s": labels},
        ),
    ]
    label = tensor("label", "BYTES" if as_text else "INT64", [-1])
    number = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    row = onnx.helper.make_map_type_proto(label.type.tensor_type.elem_type, number)
    rows = onnx.helper.make_value_info("probability", onnx.helper.make_sequence_type_proto(row))
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "m", [tensor("X", "FP32", [-1, 4])], [label, rows]),
        ir_version=onnx_models.IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("ai.onnx.ml", 1)],
    )


def test_a_zipmap_gives_a_column_for_each_label_in_the_models_order(serve, repository):
    kinds = {"numbers": [300, -1, 7], "words": ["spam", "ham"]}
    for name, labels in kinds.items():
        repository.add_onnx(name, classifier(labels))
    server = serve(repository)
    rows = np.random.default_rng(4).normal(size=(3, 4)).astype(np.float32)
    for name, labels in kinds.items():
        session = onnxruntime.InferenceSession(classifier(labels).SerializeToString())
        chosen, maps = session.run(None, {"X": rows})
        assert server.get(f"/v2/models/{name}").ok()["outputs"][1] == {
            "name": "probability",
            "datatype": "FP32",
            "shape": [-1, len(labels)],
        }
        reply = server.post(f"/v2/models/{name}/infer", {"inputs": [json_input("X", rows)]})
        label, probability = (each["data"] for each in reply.ok()["outputs"])
        assert label == chosen.tolist()
        assert probability == pytest.approx([row[each] for row in maps for each in labels])
    assert "left out" not in server.log
