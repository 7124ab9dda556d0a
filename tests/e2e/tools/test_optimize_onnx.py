"""`thalassa optimize` with ONNX as the source."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

from harness import infer
from harness.models.onnx_models import graph, node, scale, tensor
from harness.optimize import add_first_release_model, config_of, dims_of, optimize, refusal
from harness.paths import THALASSA
from thalassa.optimize.examination import examine
from thalassa.optimize.formats import Converter
from thalassa.optimize.samples import Tolerance, make_samples
from thalassa.optimize.search import Search
from thalassa.optimize.source import Declared


def saved(model, folder, **options):
    onnx.save(model, folder / "net.onnx", **options)
    return folder / "net.onnx"


def unary(*nodes, constants=None):
    ends = [[tensor(name, "FP32", ["rows", 4])] for name in "xy"]
    return graph(nodes, *ends, constants)


def test_lengths_stay_variable_and_external_data_comes_along(serve, repository, tmp_path):
    random = np.random.default_rng(3)
    model = graph(
        [node("Gather", ["table", "ids"], ["found"]), node("Mul", ["found", "weight"], ["y"])],
        [tensor("ids", "INT64", ["rows", "length"]), tensor("weight", "FP32", ["rows", -1, 8])],
        [tensor("y", "FP32", ["rows", "length", 8])],
        {"table": random.normal(size=(50, 8)).astype(np.float32)},
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (tmp_path / "weights").mkdir()
    file = saved(model, tmp_path, save_as_external_data=True, location="weights/all.bin")
    flags = ["--input=ids=1x6", "--input=weight=1x6x8", "--formats=onnx", "--max-batch-size=4"]
    optimize(None, file, repository, *flags)
    (tmp_path / "weights/all.bin").unlink()
    assert dims_of(repository) == {"ids": [-1], "weight": [-1, 8], "y": [-1, 8]}
    assert "dynamic_batching" in config_of(repository)

    server = serve(repository)
    requests = [
        {"ids": random.integers(0, 50, (1, n)), "weight": random.random((1, n, 8), np.float32)}
        for n in [1, 3, 3, 3, 41, 41] * 4
    ]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda each: infer(server.client("http"), "m", each), requests))
    for request, answer in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(answer["y"], session.run(None, request)[0])


def test_dynamic_quantization_does_not_batch_whatever_the_tolerance(serve, repository, tmp_path):
    model = unary(
        node("DynamicQuantizeLinear", ["x"], ["bytes", "step", "zero"]),
        node("DequantizeLinear", ["bytes", "step", "zero"], ["y"]),
    )
    log, _ = optimize(None, saved(model, tmp_path), repository, "--formats=onnx", "--atol=10")
    assert "a row's answer depends on the other rows" in log
    assert "dynamic_batching" not in config_of(repository)

    x = np.random.default_rng(4).normal(size=(7, 4)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    answer = infer(serve(repository).client("http"), "m", {"x": x})
    np.testing.assert_allclose(answer["y"], expected, atol=1e-6)


def test_a_format_that_mixes_rows_as_served_is_rejected(tmp_path):
    class Source:
        """Its rows are apart. What it saves leaks the batch's mean, well within the tolerance."""

        def declare(self, given_count):
            return {"x": Declared((-1, 4))}

        def run(self, inputs):
            return {"y": inputs["x"]}

        def save(self, format_name, path, interface):
            leaky = unary(
                node("ReduceMean", ["x", "rows"], ["mean"]),
                node("Mul", ["mean", "share"], ["leak"]),
                node("Add", ["x", "leak"], ["y"]),
                constants={"rows": np.array([0]), "share": np.float32(1e-3)},
            )
            onnx.save(leaky, path)

    source, tolerance = Source(), Tolerance(1, 0)
    interface = examine(source, make_samples(source, []), 4, tolerance, False)
    search = Search(str(THALASSA), Converter(source, interface, tmp_path), tolerance, 0)
    candidate = search.judge("onnx")
    assert candidate.status == "rejected"
    assert "depends on the other rows" in candidate.reason


@pytest.mark.full
def test_a_division_by_an_invented_zero_ends_nothing(repository, tmp_path):
    model = graph(
        [node("Div", ["total", "x"], ["y"])],
        *([tensor(name, "INT32", ["rows", 3])] for name in "xy"),
        {"total": np.int32([1000, 2000, 3000])},
    )
    _, results = optimize(None, saved(model, tmp_path), repository, "--formats=onnx")
    assert results == {"onnx": "verified"}


@pytest.mark.full
def test_openvino_keeps_lengths_variable_unless_told_to_fix_them(serve, repository, tmp_path):
    file = saved(scale(3, ("rows", "length")), tmp_path)
    optimize(None, file, repository, "--input=1x5", "--formats=openvino")
    answer = infer(serve(repository).client("http"), "m", {"INPUT0": np.float32([[1, 2]])})
    assert answer["OUTPUT0"].tolist() == [[3, 6]]

    optimize(None, file, repository, "--input=1x5", "--fixed-sizes", "--overwrite")
    assert dims_of(repository) == {"INPUT0": [5], "OUTPUT0": [5]}


@pytest.mark.full
def test_a_format_that_overflows_on_large_integers_does_not_pass(repository, tmp_path):
    model = graph(
        [node("Mul", ["x", "factor"], ["product"]), node("Mod", ["product", "buckets"], ["y"])],
        *([tensor(name, "INT64", ["rows", 3])] for name in "xy"),
        {"factor": np.int64([37]), "buckets": np.int64([1009])},
    )
    _, results = optimize(None, saved(model, tmp_path), repository, "--formats=onnx,openvino")
    assert results["onnx"] == "verified"
    assert "with large integers in x" in results["openvino"]


def test_a_file_that_is_not_onnx(repository, tmp_path):
    (tmp_path / "net.onnx").write_text("<html>")
    assert "ONNX Runtime does not load" in refusal(None, tmp_path / "net.onnx", repository)


def test_what_the_first_release_wrote_still_serves_and_can_be_replaced(serve, repository, tmp_path):
    file = saved(scale(3), tmp_path)
    openvino.save_model(openvino.Core().read_model(file), tmp_path / "net.xml")
    add_first_release_model(repository, "m", "onnx", file)
    add_first_release_model(repository, "ir", "openvino", tmp_path / "net.xml")
    server = serve(repository)
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    for name in ("m", "ir"):
        answer = infer(server.client("http"), name, {"INPUT0": x})
        np.testing.assert_array_equal(answer["OUTPUT0"], x * 3)
        assert "dynamic_batching" in server.get(f"/v2/models/{name}/config").ok()
    optimize(None, file, repository, "--formats=onnx", "--overwrite")
