"""Requests of different lengths share batches, and each still gets the answer that it gets alone.

tests/unit/schedule/grouping_test.c has the same property for how long a request waits.
"""

import json
import queue
import random

import numpy as np
import pytest

from harness import infer, json_input, tensor_config, wait_until
from harness.loading import EXPLICIT, load_every_model
from harness.models import python_models
from harness.models.ensembles import step
from harness.models.onnx_models import graph, node, tensor
from harness.models.row_graphs import Builder
from harness.services.traces import NO_PROXY, Collector, trace_flags
from harness.tensors import make_inputs
from harness.traffic import InFlight, enqueue, send
from harness.waiting import TIMEOUT_S

HOUR_US = 3_600_000_000
LONGEST = 48
WORDS, POSITIONS = (np.random.default_rng(n).normal(size=(LONGEST, 3)).astype("f4") for n in (0, 1))
TENSORS = "".join(
    [
        tensor_config("input", "ids", "INT64", [-1]),
        tensor_config("input", "mask", "FP32", [-1]),
        tensor_config("output", "tokens", "FP32", [-1, 3]),
        tensor_config("output", "pooled", "FP32", [3]),
    ]
)
PADDED = 'input { name: "ids" value: 7 } input { name: "mask" } output { name: "tokens" }'

# As with a transformer, each position's output depends on all the positions that are not masked.
PYTHON_ENCODER = f"""
    import numpy as np
    import triton_python_backend_utils as pb_utils

    WORDS, POSITIONS = np.float32({WORDS.tolist()}), np.float32({POSITIONS.tolist()})

    class TritonPythonModel:
        def execute(self, requests):
            def parts(name):
                return [pb_utils.get_input_tensor_by_name(r, name).as_numpy() for r in requests]

            ids, mask = np.concatenate(parts("ids")), np.concatenate(parts("mask"))
            assert (ids[mask == 0] == 7).all()
            embedded = WORDS[ids] + POSITIONS[: ids.shape[1]]
            pooled = (embedded * mask[..., None]).sum(1)
            all_tokens = embedded + pooled[:, None]
            ends = np.cumsum([len(part) for part in parts("ids")])[:-1]
            return [
                pb_utils.InferenceResponse(
                    [pb_utils.Tensor("tokens", tokens), pb_utils.Tensor("pooled", row)],
                    parameters={{"rows": len(ids), "length": ids.shape[1]}},
                )
                for tokens, row in zip(np.split(all_tokens, ends), np.split(pooled, ends))
            ]
"""


def onnx_encoder():
    b = Builder(0)
    places = b(
        "Range",
        b.constant(0, np.int64),
        b("Squeeze", b("Shape", "ids", start=1)),
        b.constant(1, np.int64),
    )
    embedded = b(
        "Add", b("Gather", b.constant(WORDS), "ids"), b("Gather", b.constant(POSITIONS), places)
    )
    pooled = b("ReduceSum", b("Mul", embedded, b("Unsqueeze", "mask", b.ints(2))), b.ints(1))
    b("Add", embedded, pooled)
    b.nodes[-1].output[0] = "tokens"
    b("Squeeze", pooled, b.ints(1))
    b.nodes[-1].output[0] = "pooled"
    inputs = [tensor("ids", "INT64", ["b", "n"]), tensor("mask", "FP32", ["b", "n"])]
    outputs = [tensor("tokens", "FP32", ["b", "n", 3]), tensor("pooled", "FP32", ["b", 3])]
    return graph(b.nodes, inputs, outputs, b.constants)


def add_encoder(repository, backend, batching, extra="", name="m", max_batch_size=16):
    config = f"max_batch_size: {max_batch_size} {TENSORS} dynamic_batching {{ {batching} }} {extra}"
    if backend == "python":
        repository.add_python(name, PYTHON_ENCODER, config)
    else:
        repository.add_onnx(name, onnx_encoder(), config)


def pairs(padding=PADDED):
    """Batching in which a request waits for exactly one other."""
    return (
        f"preferred_batch_size: 2 max_queue_delay_microseconds: {HOUR_US} padding {{ {padding} }}"
    )


def text(length, rows=1, seed=0):
    ids = np.random.default_rng([seed, length]).integers(0, LONGEST, (rows, length))
    return {"ids": ids, "mask": np.ones((rows, length), np.float32)}


def as_json(arrays):
    return [json_input(name, array) for name, array in arrays.items()]


def assert_solo_answer(arrays, outputs):
    embedded = WORDS[arrays["ids"]] + POSITIONS[: arrays["ids"].shape[1]]
    expected = {"pooled": embedded.sum(1), "tokens": embedded + embedded.sum(1, keepdims=True)}
    assert outputs
    for name, output in outputs.items():
        assert output.shape == expected[name].shape
        np.testing.assert_allclose(output, expected[name], atol=1e-4)


def outputs_of(reply):
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply.ok()["outputs"]}


def run_pair(server, first, second, model="m"):
    waiting = [enqueue(server, "m", as_json(first)), send(server, model, as_json(second))]
    return [request.reply() for request in waiting]


def closed(server, reason):
    return server.metrics().value("thalassa_batches_closed_total", model="m", reason=reason)


@pytest.mark.concurrency
@pytest.mark.parametrize("backend", ["onnx", "python"])
def test_grouping_padding_and_splitting_give_each_request_its_solo_answer(
    serve, repository, backend
):
    budgets = {}
    for seed in range(4):
        draw = random.Random(seed)
        budgets[f"m{seed}"] = budget = [0, 64, 200, 512][seed]
        batching = f"padding {{ {PADDED} max_padded_elements: {budget} }}" if budget else ""
        batching += draw.choice(
            [" preserve_ordering: true", " priority_levels: 2 default_priority_level: 2"]
        )
        batching += (
            " latency_target_microseconds: 9000"
            if seed == 2
            else " max_queue_delay_microseconds: 20000"
        )
        add_encoder(
            repository, backend, batching, f"instance_group {{ count: {1 + seed % 2} }}", f"m{seed}"
        )
    server = serve(repository)
    client, answers = server.grpc_client(), queue.SimpleQueue()
    client.start_stream(lambda result, error: answers.put(error or result))

    for seed, (model, budget) in enumerate(budgets.items()):
        draw = random.Random(seed)
        sent = [
            text(draw.choice([5, 6, 7, draw.randint(1, LONGEST)]), draw.choice([1, 1, 1, 2, 16]), n)
            for n in range(80)
        ]
        for n, arrays in enumerate(sent):
            inputs = make_inputs(client, arrays)
            client.async_stream_infer(model, inputs, request_id=str(n), priority=draw.randint(1, 2))
        for _ in sent:
            result = answers.get(timeout=TIMEOUT_S)
            assert not isinstance(result, Exception), result
            response = result.get_response()
            assert_solo_answer(
                sent[int(response.id)], {n: result.as_numpy(n) for n in ("tokens", "pooled")}
            )
            if backend == "python" and budget:
                rows, length = (response.parameters[n].int64_param for n in ("rows", "length"))
                assert 0 < rows * length <= budget
        padding = server.metrics().values("thalassa_batch_padding_elements_total", model=model)
        assert len(padding) == bool(budget)
        # With a latency target, a quick model may never have two requests waiting.
        assert seed == 2 or all(padding)
    assert "changed when a request was padded" not in server.log


@pytest.mark.parametrize("backend", ["onnx", "python"])
def test_metrics_show_the_padding_and_why_each_batch_closed(serve, repository, backend):
    add_encoder(repository, backend, pairs(PADDED + "max_padded_elements: 96"), max_batch_size=4)
    server = serve(repository)
    for arrays, reply in zip(sent := [text(10), text(13)], run_pair(server, *sent), strict=True):
        assert_solo_answer(arrays, outputs_of(reply))
    assert server.stats("m")["execution_count"] == 1
    assert server.stats("m")["inference_count"] == 2
    metrics = server.metrics()
    assert metrics.value("thalassa_batch_elements_total") == 26
    assert metrics.value("thalassa_batch_padding_elements_total") == 3
    assert closed(server, "preferred_size") == 1

    # Four positions of padding cost more than a run saves, so the short one leaves alone.
    short, long = enqueue(server, "m", as_json(text(10))), send(server, "m", as_json(text(14)))
    assert_solo_answer(text(10), outputs_of(short.reply()))
    assert closed(server, "lengths") == 1
    assert send(server, "m", as_json(text(14))).reply().ok() == long.reply().ok()

    assert_solo_answer(text(40, 3), infer(server.http_client(), "m", text(40, 3)))
    assert closed(server, "padded_elements") == 1
    assert_solo_answer(text(9, 4), infer(server.http_client(), "m", text(9, 4)))
    assert closed(server, "full") == 1
    sizes = {1: 2, 2: 3, 4: 1}
    wait_until(
        lambda: (
            {s["batch_size"]: s["compute_infer"]["count"] for s in server.stats("m")["batch_stats"]}
            == sizes
        )
    )


@pytest.mark.parametrize(
    ("padding", "output"),
    [
        (PADDED.replace('"mask"', '"mask" value: 1'), "(tokens|pooled)"),
        (PADDED.replace('output { name: "tokens" }', ""), "tokens"),
    ],
    ids=["wrong value", "not trimmed"],
)
def test_padding_that_changes_answers_is_turned_off_before_one_is_sent(
    serve, repository, padding, output
):
    add_encoder(repository, "onnx", pairs(padding))
    server = serve(repository)
    for arrays, reply in zip(sent := [text(5), text(8)], run_pair(server, *sent), strict=True):
        assert_solo_answer(arrays, outputs_of(reply))
    server.wait_for_log(f"only equal shapes, because output '{output}' changed .* from 5 to 8")

    short, long = enqueue(server, "m", as_json(text(5))), send(server, "m", as_json(text(8)))
    assert_solo_answer(text(5), outputs_of(short.reply()))
    assert closed(server, "shapes") == 1
    long.hang_up()


def test_each_output_is_checked_whenever_it_is_first_asked_for(serve, repository):
    add_encoder(repository, "onnx", pairs(PADDED.replace('output { name: "tokens" }', "")))
    server = serve(repository)
    for name in ["pooled"] * 9 + ["tokens"]:
        body = {"inputs": as_json(text(5)), "outputs": [{"name": name}]}
        short = InFlight(server, "/v2/models/m/infer", body)
        send(server, "m", as_json(text(8))).reply().ok()
        assert_solo_answer(text(5), outputs_of(short.reply()))
    server.wait_for_log("only equal shapes, because output 'tokens' changed")


def test_labels_that_agree_by_chance_do_not_end_the_check(serve, repository):
    largest = node("ArgMax", ["x"], ["y"], axis=1)
    model = graph([largest], [tensor("x", "FP32", ["b", "n"])], [tensor("y", "INT64", ["b", 1])])
    batching = pairs('input { name: "x" }')
    repository.add_onnx("m", model, f"max_batch_size: 4 dynamic_batching {{ {batching} }}")
    server = serve(repository)
    for values in [[1, 2]] * 12 + [[-2, -1]]:
        short, _ = run_pair(server, {"x": np.float32([values])}, {"x": np.float32([[1, 2, 3]])})
        assert outputs_of(short)["y"] == [[1]]


def test_a_pad_value_that_the_model_refuses_is_reported(serve, repository):
    add_encoder(repository, "onnx", pairs(PADDED.replace("value: 7", f"value: {LONGEST}")))
    server = serve(repository)
    for arrays, reply in zip(sent := [text(5), text(8)], run_pair(server, *sent), strict=True):
        assert_solo_answer(arrays, outputs_of(reply))
    server.wait_for_log("failed when it was padded from 5 to 8, .*out of data bounds")


def test_a_request_that_leaves_out_a_padded_input_is_not_padded(serve, repository):
    body = """
        def execute(self, requests):
            def mean(request):
                mask = pb_utils.get_input_tensor_by_name(request, "mask")
                return np.average(value(request), 1, mask and mask.as_numpy(), keepdims=True)

            return [answer(np.float32(mean(request))) for request in requests]
    """
    batching = pairs('input { name: "IN" } input { name: "mask" }')
    config = (
        tensor_config("input", "IN", "FP32", [-1])
        + tensor_config("input", "mask", "FP32", [-1], "optional: true")
        + tensor_config("output", "OUT", "FP32", [1])
        + f"max_batch_size: 4 dynamic_batching {{ {batching} }}"
    )
    repository.add_python("m", python_models.source(body), config)
    server = serve(repository)
    short = enqueue(server, "m", as_json({"IN": np.ones((1, 2), np.float32)}))
    long = send(server, "m", as_json({"IN": np.ones((1, 4), np.float32)}))
    assert short.reply().ok()["outputs"][0]["data"] == [1]
    long.hang_up()


def test_a_padded_or_split_request_keeps_its_order_of_inputs_and_its_trace(serve, repository):
    body = """
        def execute(self, requests):
            def describe(request):
                names = [tensor.name() for tensor in request.inputs()]
                facts = [names, request.trace().get_context() is not None]
                return answer(np.full((len(value(request)), 1), json.dumps(facts), object))

            return [describe(request) for request in requests]
    """
    batching = pairs('input { name: "IN" } input { name: "mask" } max_padded_elements: 64')
    config = (
        tensor_config("input", "IN", "FP32", [-1])
        + tensor_config("input", "mask", "FP32", [-1])
        + tensor_config("output", "OUT", "STRING", [1])
        + f"max_batch_size: 4 dynamic_batching {{ {batching} }}"
    )
    repository.add_python("m", python_models.source(body), config)

    def arrays(rows, length, names):
        return {name: np.ones((rows, length), np.float32) for name in names}

    with Collector() as collector:
        tracing = ["mode=opentelemetry", f"opentelemetry,url={collector.url}", "level=TIMESTAMPS"]
        server = serve(repository, *trace_flags(*tracing, "rate=1"), env=NO_PROXY)
        for names in ["IN", "mask"], ["mask", "IN"]:
            padded, whole = run_pair(server, arrays(1, 5, names), arrays(1, 6, names))
            split = send(server, "m", as_json(arrays(2, 40, names))).reply()
            (expected,) = whole.ok()["outputs"][0]["data"]
            assert json.loads(expected)[1]
            assert padded.ok()["outputs"][0]["data"] == [expected]
            assert split.ok()["outputs"][0]["data"] == [expected] * 2


def test_classes_are_those_of_the_trimmed_output(serve, repository):
    batching = pairs('input { name: "INPUT0" value: 9 } output { name: "OUTPUT0" }')
    repository.add_identity(
        "m", dims=[-1], max_batch_size=4, extra=f"dynamic_batching {{ {batching} }}"
    )
    server = serve(repository)
    wanted = [{"name": "OUTPUT0", "parameters": {"classification": 1}}]
    body = {"inputs": as_json({"INPUT0": np.float32([[1, 2]])}), "outputs": wanted}
    short = InFlight(server, "/v2/models/m/infer", body)
    send(server, "m", as_json({"INPUT0": np.float32([[1, 2, 3]])})).reply().ok()
    assert short.reply().ok()["outputs"][0]["data"] == ["2.000000:1"]


def test_a_neighbour_that_is_too_long_for_the_model_fails_alone(serve, repository):
    add_encoder(repository, "onnx", pairs())
    server = serve(repository)
    fitting, too_long = run_pair(server, text(LONGEST), text(LONGEST + 1))
    assert_solo_answer(text(LONGEST), outputs_of(fitting))
    assert too_long.error.startswith("onnx runtime error")


def test_a_padded_answer_is_cached_and_passes_through_an_ensemble_trimmed(serve, repository):
    add_encoder(repository, "python", pairs(), "response_cache { enable: true }")
    steps = step("m", {"ids": "ids", "mask": "mask"}, {"tokens": "tokens", "pooled": "pooled"})
    config = f'platform: "ensemble" max_batch_size: 4 {TENSORS} ensemble_scheduling {{ {steps} }}'
    repository.add("pipeline", config)
    server = serve(repository, "--cache-config=local,size=1M")
    _, through = run_pair(server, text(9), text(6), "pipeline")
    assert_solo_answer(text(6), outputs_of(through))
    assert_solo_answer(text(6), infer(server.http_client(), "pipeline", text(6)))
    assert server.stats("m")["execution_count"] == 1


def test_text_and_square_masks_are_padded_and_trimmed(serve, repository):
    source = """
        import triton_python_backend_utils as pb_utils

        class TritonPythonModel:
            def execute(self, requests):
                def echo(request):
                    arrays = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
                    seen = [arrays[name].tolist() for name in ("words", "square")]
                    return pb_utils.InferenceResponse(
                        [pb_utils.Tensor(name.upper(), array) for name, array in arrays.items()],
                        parameters={"seen": repr(seen)},
                    )

                return [echo(request) for request in requests]
    """
    config = "max_batch_size: 4\n"
    for role, name in ("input", str.lower), ("output", str.upper):
        config += tensor_config(role, name("words"), "STRING", [-1])
        config += tensor_config(role, name("square"), "INT8", [-1, -1])
    padding = """
        input { name: "words" string_value: "垫" }
        input { name: "square" dimension: [0, 1] value: -1 }
        output { name: "WORDS" } output { name: "SQUARE" dimension: [0, 1] }
    """
    repository.add_python("m", source, f"{config} dynamic_batching {{ {pairs(padding)} }}")
    short = {"words": np.array([["a", "bc"]], object), "square": np.int8([[[1, 2], [3, 4]]])}
    long = {"words": np.array([["x", "", "z"]], object), "square": np.ones((1, 3, 3), np.int8)}
    reply, _ = run_pair(serve(repository), short, long)
    seen = [[[b"a", b"bc", "垫".encode()]], [[[1, 2, -1], [3, 4, -1], [-1, -1, -1]]]]
    assert reply.ok()["parameters"]["seen"] == repr(seen)
    outputs = {name.lower(): array.tolist() for name, array in outputs_of(reply).items()}
    assert outputs == {name: array.tolist() for name, array in short.items()}


MISTAKES = {
    'padding { input { name: "INPUT1" } }': 'write one of its inputs, such as "INPUT0"',
    'padding { input { name: "INPUT0" } input { name: "INPUT0" } }': "lists input 'INPUT0' twice",
    'padding { input { name: "INPUT0" dimension: 1 } }': "dimension 1 of 'INPUT0' is not variable",
    'padding { input { name: "INPUT0" dimension: -1 } }': "count from 0",
    'padding { input { name: "INPUT0" value: 256 } }': "is TYPE_UINT8, which cannot hold 256",
    'padding { input { name: "INPUT0" value: 0.5 } }': "cannot hold 0.5",
    'padding { input { name: "INPUT0" string_value: "0" } }': "so pad it with value",
    'padding { output { name: "OUTPUT0" } }': "it names no input",
    "latency_target_microseconds: 0": "no request takes 0 microseconds",
    "latency_target_microseconds: 9 max_queue_delay_microseconds: 1": "the server picks the wait",
}


def test_mistakes_in_the_config_name_their_line_and_fix(serve, repository):
    expected = {}
    for n, (batching, message) in enumerate(MISTAKES.items()):
        extra = f"dynamic_batching {{ {batching} }}"
        repository.add_identity(
            f"m{n}", datatype="UINT8", dims=[-1, 2], max_batch_size=4, extra=extra
        )
        expected[f"m{n}"] = message
    extra = 'dynamic_batching { padding { input { name: "INPUT0" } } }'
    for name, dims, max_batch_size, message in [
        ("fixed", [4], 4, "or write -1 for its length"),
        ("square", [-1, -1], 4, "say which, as in dimension: 0"),
        ("unbatched", [-1], 0, "the model has no batch dimension"),
    ]:
        repository.add_identity(name, dims=dims, max_batch_size=max_batch_size, extra=extra)
        expected[name] = message
    server = load_every_model(serve(repository, EXPLICIT))
    reasons = {each["name"]: each["reason"] for each in server.post("/v2/repository/index").ok()}
    for name, message in expected.items():
        assert message in reasons[name]
        assert "config.pbtxt:5" in reasons[name]
