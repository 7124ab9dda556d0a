"""Requests are joined unasked only once a model is shown to keep rows apart."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from harness import infer, json_input, run_thalassa, serve_and_fail, tensor_config, wait_until
from harness.commands import run_tool
from harness.models.onnx_models import add_sub, dense, graph, identity, node, tensor
from harness.models.row_graphs import APART, MIXING, WIDTH, Builder, build, sample
from harness.traffic import enqueue, send

MARK = 'parameters { key: "AUTOMATIC_BATCHING" value { string_value: "true" } }\n'
LONG_DELAY = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
JOINS = "joins requests into batches of up to"
ALONE = "runs each request alone, because"
WAITS = "runs each request alone until clients' requests show"
FOUR = "--backend-config=default-max-batch-size=4"
CLIENTS = 8


def says(server, model, words):
    """The rest of the log's line about the model."""
    return server.wait_for_log(rf"model '{model}' version \d+ {words} ?(.*)")[1]


def solo(model, **inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, inputs)[0]


def ask(server, model, **inputs):
    body = {"inputs": [json_input(*each) for each in inputs.items()]}
    output = server.post(f"/v2/models/{model}/infer", body).ok()["outputs"][0]
    return np.reshape(output["data"], output["shape"])


def batch_sizes(server, model):
    stats = server.stats(model)["batch_stats"]
    return {each["batch_size"]: each["compute_infer"]["count"] for each in stats}


def burst(client, model, arrays):
    """Sends all of them before any answer is read, so that they queue up together."""
    with ThreadPoolExecutor(len(arrays)) as pool:
        return list(pool.map(lambda x: infer(client, model, {"x": x})["y"], arrays))


def halves_in_large_batches(b, x):
    large = b("Greater", b.row_count(x), b.ints(10))
    return b("Where", large, b("Mul", x, b.constant(0.5)), x)


@pytest.mark.concurrency
def test_random_graphs_give_each_client_its_solo_answer(serve, repository):
    random = np.random.default_rng(2026)
    cases = {}
    for n, mixer in enumerate([*MIXING, *MIXING, *[None] * 8]):
        layers = [APART[name] for name in random.choice(list(APART), random.integers(1, 4))]
        if mixer:
            layers.insert(random.integers(len(layers) + 1), MIXING[mixer])
        source = random.choice(["floats", "floats", "ids", "frames"])
        cases[f"{mixer or 'apart'}{n}"] = source, build(layers, source, n)
        repository.add_onnx(f"{mixer or 'apart'}{n}", cases[f"{mixer or 'apart'}{n}"][1])
    server = serve(repository)
    client = server.grpc_client()

    for name, (source, model) in cases.items():
        sent = [sample(source, random.choice([1, 1, 1, 2, 3, 9]), random) for _ in range(CLIENTS)]
        session = onnxruntime.InferenceSession(model.SerializeToString())
        expected = [session.run(None, {"x": x})[0] for x in sent]
        for has_verdict in (False, True, True):
            if has_verdict:
                says(server, name, JOINS if name.startswith("apart") else ALONE)
            for got, right in zip(burst(client, name, sent), expected, strict=True):
                scale = np.abs(right[np.isfinite(right)]).max(initial=1)
                np.testing.assert_allclose(got, right, rtol=1e-5, atol=1e-6 * scale, err_msg=name)
        if not name.startswith("apart"):
            assert server.stats(name)["execution_count"] == 3 * CLIENTS


@pytest.mark.parametrize("mixer", MIXING)
def test_each_way_of_mixing_is_found_with_no_client_and_the_log_says_why(mixing_server, mixer):
    assert "output 'y' changed with the rows beside it" in says(mixing_server, mixer, ALONE)
    x = sample("floats", 11, np.random.default_rng(1))
    got = ask(mixing_server, mixer, x=x)
    np.testing.assert_allclose(got, solo(build([MIXING[mixer]]), x=x), rtol=1e-5, atol=1e-7)
    assert batch_sizes(mixing_server, mixer) == {11: 1}, "whole, and trial rows are not counted"


@pytest.fixture(scope="module")
def mixing_server(module_serve, module_repository):
    for name, layer in MIXING.items():
        module_repository.add_onnx(name, build([layer]))
    return module_serve(module_repository)


def test_a_model_that_keeps_rows_apart_is_joined_and_one_that_mixes_never_waits(serve, repository):
    config = "max_batch_size: 2\n" + MARK + LONG_DELAY
    repository.add_onnx("apart", build([APART["dense"]]), config)
    repository.add_onnx("mixing", build([MIXING["softmax"]]), config)
    server = serve(repository)
    assert says(server, "apart", JOINS).startswith("2 rows")
    x = np.float32([[1, 2, 3]])
    first = enqueue(server, "apart", [json_input("x", x)])
    send(server, "apart", [json_input("x", -x)]).reply().ok()
    first.reply().ok()
    assert batch_sizes(server, "apart") == {2: 1}
    assert ask(server, "mixing", x=x).tolist() == [[1, 1, 1]]


def test_mixing_that_only_a_full_batch_shows(serve, repository):
    repository.add_onnx("m", build([halves_in_large_batches]))
    server = serve(repository, "--backend-config=default-max-batch-size=16")
    says(server, "m", ALONE)


def test_a_model_that_trims_padding_is_found_though_no_client_has_padded(serve, repository):
    b = Builder(6)
    used = b("ReduceSum", b("Sign", "x"), b.ints(1), keepdims=0)
    trimmed = b("Slice", "x", b.ints(0), b("ReduceMax", used), b.ints(1))
    b.nodes.append(node("ReduceMean", [b("Gather", b.weights(9000), trimmed), b.ints(1)], ["y"]))
    tensors = [tensor("x", "INT64", (-1, -1))], [tensor("y", "FP32", (-1, 1))]
    repository.add_onnx("m", graph(b.nodes, *tensors, b.constants))
    server = serve(repository)
    ask(server, "m", x=np.random.default_rng(6).integers(1, 9000, (4, 12)))
    assert says(server, "m", f"(?:{ALONE}|{JOINS})").endswith("changed with the rows beside it")


def classifier(layer):
    """Gives only a label. Its scores have one scale whatever the ids, as after a layer norm."""
    b = Builder(7)
    scores = layer(b, b("Gather", b.weights(9000, 1, 8), "x"))
    b.nodes.append(node("ArgMax", [b("Flatten", scores)], ["y"], axis=1))
    tensors = [tensor("x", "INT64", (-1, 1))], [tensor("y", "INT64", (-1, 1))]
    return graph(b.nodes, *tensors, b.constants)


def test_quantization_that_seldom_changes_a_label(serve, repository):
    def by_operator(b, x):
        return b("DequantizeLinear", *b.all("DynamicQuantizeLinear", 3, x))

    layers = {"plain": APART["softsign"], "spelled": MIXING["quantized"], "named": by_operator}
    for name, layer in layers.items():
        repository.add_onnx(name, classifier(layer))
    server = serve(repository)
    assert "DynamicQuantizeLinear takes one scale" in says(server, "named", ALONE)
    for name in layers:
        ask(server, name, x=np.int64([[5], [700], [3000], [8999]]))
    says(server, "plain", JOINS)
    assert says(server, "spelled", f"(?:{ALONE}|{JOINS})").endswith("with the rows beside it")


def test_a_batch_grows_only_as_far_as_the_model_takes_it(serve, repository):
    def fails_past_forty(b, x):
        zero = b("Gather", b.constant(np.zeros(41)), b.row_count(x))
        return b("Add", x, zero)

    repository.add_onnx("m", build([fails_past_forty]))
    server = serve(repository, "--backend-config=default-max-batch-size=64")
    limit = int(says(server, "m", JOINS).split()[0])
    assert 4 <= limit <= 40
    x = sample("floats", 100, np.random.default_rng(2))
    np.testing.assert_array_equal(ask(server, "m", x=x).astype(np.float32), x)
    assert max(batch_sizes(server, "m")) == limit


def positive_values(first, second):
    return graph(
        [
            node("Greater", ["x", "zero"], ["keep"]),
            node("Reshape", ["keep", "flat"], ["mask"]),
            node("Compress", ["x", "mask"], ["kept"]),
            node("Unsqueeze", ["kept", "one"], ["y"]),
        ],
        [tensor("x", "FP32", (first, 2))],
        [tensor("y", "FP32", (second, 1))],
        {"zero": np.float32(0), "flat": np.int64([-1]), "one": np.int64([1])},
    )


def test_an_output_with_rows_of_its_own(serve, repository):
    repository.add_onnx("named", positive_values("images", "boxes"))
    repository.add_onnx("unnamed", positive_values(-1, -1))
    server = serve(repository)
    assert re.search("'images'.*'boxes'", says(server, "named", ALONE))
    assert "output 'y' had the shape" in says(server, "unnamed", ALONE)
    x = np.float32([[1, -1], [-2, -2], [3, 4], [-5, 5], [-6, -6], [-7, -7]])
    for name in "named", "unnamed":
        assert ask(server, name, x=x).tolist() == [[1], [3], [4], [5]]


def test_inputs_with_unlike_row_counts(serve, repository):
    edges = graph(
        [node("GatherND", ["nodes", "edges"], ["y"])],
        [tensor("nodes", "FP32", (-1, 2)), tensor("edges", "INT64", (-1, 1))],
        [tensor("y", "FP32", (-1, 2))],
    )
    repository.add_onnx("graph", edges)
    repository.add_onnx("sum", add_sub())
    server = serve(repository)
    nodes = np.float32([[1, 2], [3, 4]])
    got = ask(server, "graph", nodes=nodes, edges=np.int64([[1], [0], [1], [1], [0]]))
    assert got.tolist() == nodes[[1, 0, 1, 1, 0]].tolist()

    says(server, "sum", JOINS)
    six, one = np.arange(24, dtype=np.float32).reshape(6, 4), np.ones((1, 4), np.float32)
    assert ask(server, "sum", INPUT0=six, INPUT1=one).tolist() == (six + 1).tolist()
    assert ask(server, "sum", INPUT0=one, INPUT1=six).tolist() == (six + 1).tolist()
    body = {"inputs": [json_input("INPUT0", six), json_input("INPUT1", six[:2])]}
    reply = server.post("/v2/models/sum/infer", body)
    assert reply.status == 400 and "it has 2 rows and input 'INPUT0' has 6" in reply.error


def test_values_that_cannot_be_made_up_come_from_clients_and_never_reach_the_log(serve, repository):
    repository.add_onnx("words", identity("BYTES", (-1, 2)))
    server = serve(repository, FOUR)
    assert "which values input 'INPUT0' takes" in says(server, "words", WAITS)
    words = np.array([[b"secret" * n, b"%d" % n] for n in range(11)], object)
    client = server.http_client()
    np.testing.assert_array_equal(infer(client, "words", {"INPUT0": words})["OUTPUT0"], words)
    says(server, "words", JOINS)
    np.testing.assert_array_equal(infer(client, "words", {"INPUT0": words})["OUTPUT0"], words)
    sizes = batch_sizes(server, "words")
    assert sizes[4] >= 2 and sizes[3] >= 1
    assert "secret" not in server.log


def test_an_output_that_never_varies_shows_nothing(serve, repository):
    def above_a_million(b, x):
        return b("Relu", b("Sub", b("Add", x, b("ReduceMax", x, b.ints(0))), b.constant(1e6)))

    repository.add_onnx("m", build([above_a_million]))
    server = serve(repository)
    assert "results were the same for all the rows" in says(server, "m", WAITS)
    # That line is logged just before the check starts to collect rows, so it can miss a request.
    large = np.float32([[n * 1e6] * WIDTH for n in range(1, 5)])
    wait_until(lambda: ask(server, "m", x=large).size and ALONE in server.log)


def test_a_clients_bad_values_only_put_the_check_off(serve, repository):
    model = graph(
        [node("Gather", ["table", "x"], ["y"])],
        [tensor("x", "INT64", (-1, 30))],
        [tensor("y", "FP32", (-1, 30))],
        {"table": np.arange(9, dtype=np.float32)},
    )
    repository.add_onnx("m", model)
    server = serve(repository)
    bad = json_input("x", np.arange(1000, 1120).reshape(4, 30))
    assert server.post("/v2/models/m/infer", {"inputs": [bad]}).status == 400
    random = np.random.default_rng(3)

    def is_joined():
        ask(server, "m", x=random.integers(0, 9, (1, 30)))
        return JOINS in server.log

    wait_until(is_joined)


@pytest.mark.parametrize("rows", [5, 8, 1001])
def test_any_number_of_rows_runs_in_parts(serve, repository, protocol, rows):
    repository.add_onnx("m", dense())
    server = serve(repository, FOUR)
    says(server, "m", JOINS)
    x = np.random.default_rng(rows).normal(size=(rows, 4)).astype(np.float32)
    got = infer(server.client(protocol), "m", {"INPUT0": x})["OUTPUT0"]
    np.testing.assert_allclose(got, solo(dense(), INPUT0=x), atol=1e-6)
    assert batch_sizes(server, "m") == {4: rows // 4} | ({rows % 4: 1} if rows % 4 else {})
    stats = server.stats("m")
    assert (stats["inference_count"], stats["inference_stats"]["success"]["count"]) == (rows, 1)


def test_parts_whose_outputs_do_not_fit_together_run_whole(serve, repository):
    def drops_huge_rows(b, x):
        keep = b("Less", b("ReduceMax", x, b.ints(1), keepdims=0), b.constant(1e9))
        return b("Compress", x, keep, axis=0)

    repository.add_onnx("m", build([drops_huge_rows]))
    server = serve(repository, FOUR)
    says(server, "m", JOINS)
    x = np.arange(30, dtype=np.float32).reshape(10, WIDTH)
    x[6] = 1e12
    assert ask(server, "m", x=x).tolist() == np.delete(x, 6, 0).tolist()


def test_a_bad_value_in_a_later_part_fails_only_its_request(serve, repository):
    repository.add_onnx("m", build([], "ids"))
    server = serve(repository, FOUR)
    x = sample("ids", 10, np.random.default_rng(4))
    good = ask(server, "m", x=x)
    says(server, "m", JOINS)
    bad = np.vstack([x, [[0, 999]]])
    assert server.post("/v2/models/m/infer", {"inputs": [json_input("x", bad)]}).status == 400
    np.testing.assert_allclose(ask(server, "m", x=x), good, rtol=1e-6)


def test_a_tiny_model_gets_a_measured_limit_and_so_does_its_saved_config(serve, repository):
    printed = run_tool("check", repository.add_onnx("m", dense()), "--print-config").stdout
    saved = printed.replace('name: "m"', "")
    limits = {"m": 256, "saved": 256, "raised": 16, "preferring": 4, "chosen": 4}
    repository.add_onnx("saved", dense(), saved)
    raised = saved.replace("max_batch_size: 4", "max_batch_size: 16")
    repository.add_onnx("raised", dense(), raised)
    preferring = re.sub(r"(preferred_batch_size: \[? ?)4", r"\g<1>2", saved)
    repository.add_onnx("preferring", dense(), preferring)
    repository.add_onnx("chosen", dense(), saved.replace("measured", "true"))
    server = serve(repository)
    x = np.random.default_rng(8).normal(size=(600, 4)).astype(np.float32)
    for name, limit in limits.items():
        assert says(server, name, JOINS).startswith(f"{limit} rows")
        np.testing.assert_allclose(ask(server, name, INPUT0=x), solo(dense(), INPUT0=x), atol=1e-6)
        assert max(batch_sizes(server, name)) == limit
    assert server.get("/v2/models/m/config").ok()["max_batch_size"] == 4


def test_a_measured_limit_holds_no_more_bytes_than_were_tried(serve, repository):
    mark = MARK.replace("true", "measured")
    repository.add_onnx("m", identity(shape=(-1, -1)), f"max_batch_size: 4 {mark}{LONG_DELAY}")
    server = serve(repository)
    random = np.random.default_rng(9)
    ask(server, "m", INPUT0=random.random((4, 2), np.float32))
    assert says(server, "m", JOINS).startswith("256 rows")
    for width in 16, 1000:  # 512 elements were tried.
        x = random.random((256, width), np.float32)
        np.testing.assert_array_equal(ask(server, "m", INPUT0=x).astype(np.float32), x)
    assert batch_sizes(server, "m") == {32: 8, 4: 1 + 64}

    half = [json_input("INPUT0", random.random((128, 4), np.float32))]
    first, second = enqueue(server, "m", half), send(server, "m", half)
    first.reply().ok()
    assert batch_sizes(server, "m")[128] == 1
    second.hang_up()


def test_requests_join_up_to_a_measured_limit(serve, repository):
    mark = MARK.replace("true", "measured")
    repository.add_onnx("m", dense(), f"max_batch_size: 4 {mark}{LONG_DELAY}")
    server = serve(repository)
    says(server, "m", JOINS)
    inputs = [json_input("INPUT0", np.zeros((64, 4), np.float32))]
    for request in [*(enqueue(server, "m", inputs) for _ in range(3)), send(server, "m", inputs)]:
        request.reply().ok()
    assert batch_sizes(server, "m") == {256: 1}


def test_limits_that_stand(serve, repository):
    repository.add_onnx("own", add_sub(), "max_batch_size: 3")
    repository.add_onnx("open", identity(shape=(-1, -1)))
    server = serve(repository)
    says(server, "own", JOINS)
    for counts, words in {(4, 4): "must be <= 3", (2, 1): "batch size does not match"}.items():
        inputs = [json_input(f"INPUT{n}", np.zeros((counts[n], 4), np.float32)) for n in (0, 1)]
        reply = server.post("/v2/models/own/infer", {"inputs": inputs})
        assert reply.status == 400 and words in reply.error
    empty = {"name": "INPUT0", "datatype": "FP32", "shape": [2**31 - 1, 0], "data": []}
    assert "must be <= 4" in server.post("/v2/models/open/infer", {"inputs": [empty]}).error


def test_parts_in_an_ensemble_with_a_cache_and_classes(serve, repository):
    repository.add_onnx("step", dense(), "response_cache { enable: true }")
    repository.add(
        "pipeline",
        'platform: "ensemble" max_batch_size: 64\n'
        + tensor_config("input", "x", "FP32", [4])
        + tensor_config("output", "y", "FP32", [3])
        + 'ensemble_scheduling { step { model_name: "step" model_version: -1 '
        'input_map { key: "INPUT0" value: "x" } output_map { key: "OUTPUT0" value: "y" } } }',
    )
    server = serve(repository, "--cache-config=local,size=1M", FOUR)
    says(server, "step", JOINS)
    x = np.random.default_rng(5).normal(size=(13, 4)).astype(np.float32)
    expected = solo(dense(), INPUT0=x)
    for _ in range(2):
        np.testing.assert_allclose(ask(server, "pipeline", x=x), expected, atol=1e-6)
    assert batch_sizes(server, "step") == {4: 3, 1: 1}
    top = {"name": "OUTPUT0", "parameters": {"classification": 1}}
    body = {"inputs": [json_input("INPUT0", x)], "outputs": [top]}
    classes = server.post("/v2/models/step/infer", body).ok()["outputs"][0]["data"]
    assert [int(each.split(":")[1]) for each in classes] == expected.argmax(1).tolist()


def test_sequences_are_not_joined_or_padded_unasked(serve, repository):
    config = "sequence_batching { max_sequence_idle_microseconds: 3600000000 }"
    repository.add_onnx("m", build([MIXING["softmax"]]), config + "instance_group { count: 1 }")
    server = serve(repository)
    assert "write its max_batch_size" in says(server, "m", ALONE)
    x = json_input("x", np.float32([[1, 2, 3]]))
    for number in 1, 2, 3:
        reply = send(server, "m", [x], sequence_id=number, sequence_start=True).reply()
        assert reply.ok()["outputs"][0]["data"] == [1, 1, 1]
    for number in 1, 2, 3:
        send(server, "m", [x], sequence_id=number, sequence_end=True).reply().ok()


def whole_config(extra):
    tensors = tensor_config("input", "x", "FP32", [3]) + tensor_config("output", "y", "FP32", [3])
    return f"max_batch_size: 2\n{tensors}{extra}"


def test_a_config_that_asks_for_batching_gets_it_with_a_warning(serve, repository):
    repository.add_onnx("mixing", build([MIXING["softmax"]]), whole_config(LONG_DELAY))
    repository.add_onnx("apart", build([APART["dense"]]), whole_config(LONG_DELAY))
    checked = run_thalassa("check", repository)
    assert checked.log.count("joins requests as its config asks") == 1

    server = serve(repository)
    assert "remove dynamic_batching" in says(server, "mixing", "joins requests as its config asks,")
    x = json_input("x", np.float32([[1, 2, 3]]))
    first = enqueue(server, "mixing", [x])
    for request in send(server, "mixing", [x]), first:
        assert request.reply().ok()["outputs"][0]["data"] == [0.5] * 3


def test_a_copy_of_the_completed_config_asks_for_nothing_more(serve, repository):
    folder = repository.add_onnx("m", build([MIXING["softmax"]]))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=m")
    says(server, "m", ALONE)
    since = len(server.log)
    config = json.dumps(server.get("/v2/models/m/config").ok())
    assert (
        server.post("/v2/repository/models/m/load", {"parameters": {"config": config}}).status
        == 200
    )
    server.wait_for_log(ALONE, since)
    assert ask(server, "m", x=np.zeros((5, 3), np.float32)).shape == (5, 3)
    assert "does not act on parameter" not in server.log
    assert "AUTOMATIC_BATCHING" in run_thalassa("check", folder, "--print-config").log


def test_the_tools_send_more_rows_than_a_batch_holds(serve, repository, tmp_path):
    repository.add_onnx("m", identity(shape=(-1, 3, 2, 2)))
    address = serve(repository).http_address
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    sent = run_tool("infer", "-u", address, "-m", "m", "-b", 6, "--json", tmp_path / "a.png")
    assert json.loads(sent.stdout)["outputs"][0]["shape"] == [6, 3, 2, 2]
    measured = run_tool("perf", "-u", address, "-m", "m", "-b", 6, "--request-count", 4)
    assert measured.returncode == 0, measured.stderr


def test_the_mark_cannot_be_turned_off_by_its_value(repository):
    repository.add_onnx("m", dense(), MARK.replace("true", "false"))
    assert "write dynamic_batching {} to batch with no check" in serve_and_fail(repository).log


HOSTED = """
import os, time
import numpy as np
from thalassa.hosted import Framework, Signature, Spec

class TritonPythonModel(Framework):
    def load(self, path, config):
        self.name = config["name"]
        self.gate = os.path.join(os.environ["GATES"], self.name)
        self.repeatable = self.name != "counter"
        self.count = 0

    def signature(self):
        reason = "its file says so" if self.name == "declared" else None
        return Signature(*([Spec(name, "TYPE_FP32", [-1, 1])] for name in "xy"), reason)

    def run(self, inputs, output_names):
        x = inputs["x"]
        open(self.gate + ".entered", "w").close()
        while os.path.exists(self.gate):
            time.sleep(0.005)
        if os.path.exists(self.gate + ".busy"):
            time.sleep(0.01 * len(x))
        self.count += 1
        changes = {"centred": -x.mean(), "counter": self.count}
        return {"y": x + np.float32(changes.get(self.name, 1))}
"""


@pytest.fixture
def serve_hosted(serve, repository, tmp_path):
    def start(*names, flags=()):
        (tmp_path / "backends/toy").mkdir(parents=True)
        (tmp_path / "backends/toy/model.py").write_text(HOSTED)
        for name in names:
            repository.add(name, 'backend: "toy"')
        backends = "--backend-directory", tmp_path / "backends"
        return serve(repository, *backends, *flags, env={"GATES": str(tmp_path)})

    return start


def test_frameworks_in_the_python_worker_follow_the_same_rules(serve_hosted):
    server = serve_hosted("plus_one", "centred", "counter", "declared", flags=[FOUR])
    says(server, "plus_one", JOINS)
    assert "changed with the rows beside it" in says(server, "centred", ALONE)
    assert "may keep state" in says(server, "counter", ALONE)
    assert says(server, "declared", ALONE) == "its file says so"
    x = np.arange(9, dtype=np.float32)[:, None]
    assert ask(server, "plus_one", x=x).tolist() == (x + 1).tolist()
    assert batch_sizes(server, "plus_one") == {4: 2, 1: 1}
    assert ask(server, "centred", x=x).tolist() == (x - 4).tolist()
    assert ask(server, "counter", x=x).tolist() == (x + 1).tolist(), "no trial rows ran"


def test_a_limit_is_measured_again_once_the_model_turns_out_quicker(serve_hosted, tmp_path):
    (tmp_path / "m.busy").touch()
    server = serve_hosted("m")
    assert int(says(server, "m", JOINS).split()[0]) <= 16
    (tmp_path / "m.busy").unlink()
    x = np.arange(64, dtype=np.float32)[:, None]

    def has_risen():
        assert ask(server, "m", x=x).tolist() == (x + 1).tolist()
        return 64 in batch_sizes(server, "m")

    wait_until(has_risen)


@pytest.mark.concurrency
def test_start_up_does_not_wait_for_the_check_and_an_unload_ends_it(serve_hosted, tmp_path):
    gate = tmp_path / "slow"
    gate.touch()
    server = serve_hosted("slow", flags=["--model-control-mode=explicit", "--load-model=*"])
    assert server.get("/v2/models/slow/ready").status == 200
    wait_until((tmp_path / "slow.entered").exists)  # A trial row holds the only instance.
    waiting = [enqueue(server, "slow", [json_input("x", np.float32([[n]]))]) for n in range(3)]
    assert JOINS not in server.log
    with ThreadPoolExecutor(1) as pool:
        unloading = pool.submit(server.post, "/v2/repository/models/slow/unload")
        wait_until(lambda: server.get("/v2/models/slow/ready").status != 200)
        gate.unlink()
        assert unloading.result().status == 200
    for n, request in enumerate(waiting):
        assert request.reply().ok()["outputs"][0]["data"] == [n + 1]
    server.wait_for_log("(?i)unloaded.*slow")
