"""`thalassa optimize`, with the real frameworks."""

import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, THALASSA, infer, run_thalassa, wait_until
from harness.optimize import add_first_release_model, dims_of, optimize, python, refusal, written_by
from thalassa.optimize.rows import batch_sizes
from thalassa.optimize.samples import Tolerance
from thalassa.optimize.search import Candidate, Goal, Timing, has_levelled_off
from thalassa.optimize.server import serving
from thalassa.optimize.source import Problem

pytestmark = pytest.mark.timeout(600)

RESNET = """
from pathlib import Path
import numpy as np, torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

def convolution(before, after, size, stride):
    return nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)

class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv1, self.bn1 = convolution(before, after, 3, after // before)
        self.conv2, self.bn2 = convolution(after, after, 3, 1)
        shortcut = convolution(before, after, 1, 2) if after > before else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

def build():
    model = nn.Sequential()
    model.conv1, model.bn1 = convolution(3, 64, 7, 2)
    model.stem = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for n, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        model.add_module(f"layer{n}", nn.Sequential(Block(before, after), Block(after, after)))
    model.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.fc = nn.Linear(512, 1000)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    here = Path(__file__).parent
    np.save(here / "expected.npy", model.eval()(torch.tensor(np.load(here / "x.npy"))).detach())
    return model
"""
SMALL = """
import torch
from thalassa import torchscript

class Drifts(torch.nn.Module):
    def forward(self, x):
        return x * 2 + (0.01 if torch.jit.is_tracing() else 0.0)

class Peeks(torch.nn.Module):
    def forward(self, x):
        return x + x.max().tolist()

class Pair(torch.nn.Module):
    def forward(self, x, n):
        return x * 2, x.sum(1) + n

class Centres(torch.nn.Module):
    def forward(self, x):
        return x - x.mean(0)

if __name__ == "__main__":
    rows = {0: torch.export.Dim("rows")}
    example = (torch.ones(2, 3), torch.ones(2, dtype=torch.int64))
    torch.export.save(torch.export.export(Pair(), example, dynamic_shapes=[rows, rows]), "pair.pt2")
    torchscript.save(torchscript.script(Centres()), "centres.pt")
"""
KERAS = """
import keras, numpy as np

model = keras.Sequential([keras.Input([3], name="x"), keras.layers.Dense(2, "tanh")])
model.save("net.keras")
model.export("net")
np.save("expected.npy", model(np.ones((2, 3), np.float32)))

words, tags = (keras.Input([None], dtype="int32", name=name) for name in ("words", "tags"))
embedded = keras.layers.Embedding(30, 4, mask_zero=True)(words) + keras.layers.Embedding(5, 4)(tags)
tagger = keras.Model([words, tags], keras.layers.Dense(2)(embedded))
tagger.save("tagger.keras")
np.save("tagged.npy", tagger([np.int32([[29, 7, 0]]), np.int32([[1, 4, 0]])]))
"""


@pytest.fixture(scope="module")
def with_openvino(tmp_path_factory):
    """Lends the tests' OpenVINO to another environment."""
    folder = tmp_path_factory.mktemp("packages")
    (folder / "openvino").symlink_to(Path(find_spec("openvino").origin).parent)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return written_by("full", SMALL, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def keras_files(tmp_path_factory):
    return written_by("tensorflow", KERAS, tmp_path_factory.mktemp("keras"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--help"], 0, "examples:"),
        (["absent.pt", "-o", "out"], 1, "absent.pt does not exist"),
        ([__file__, "-o", "out"], 1, "cannot tell what"),
        ([__file__, "-o", "out", "--atol=-1"], 2, "--atol must be 0 or more"),
        (["m.pt", "-o", "out", "--python", "/absent"], 1, "give --python"),
    ],
)
def test_the_command_line(arguments, status, words):
    result = run_thalassa("optimize", *arguments)
    assert result.status == status
    assert words in result.log
    assert "Traceback" not in result.log


def test_it_replaces_only_its_own_folder_and_only_when_told(repository):
    repository.add_identity("m")
    command = ["optimize", "m.pt", "-o", repository]
    assert "not this command's to replace" in run_thalassa(*command, "--overwrite").log
    repository.write("m/optimize.json", "{}")
    assert "pass --overwrite" in run_thalassa(*command).log
    assert run_thalassa(*command, "--overwrite").status == 1
    assert (repository.path / "m/config.pbtxt").exists()


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ([100.5], [100.0], True),
        ([102.0], [100.0], False),
        ([np.nan], [np.nan], False),
        ([1001], [1000], False),
        ([1.0], [1.0, 1.0], False),
    ],
)
def test_the_tolerance(actual, expected, passes):
    _, fault = Tolerance(0.1, 0.01).compare({"y": np.array(actual)}, {"y": np.array(expected)})
    assert (fault is None) == passes


def test_the_choice():
    quick = Candidate("quick", timings=[Timing(1, 1, 1000)])
    wide = Candidate("wide", timings=[Timing(1, 2, 500), Timing(8, 4, 2000)])
    wrong = Candidate("wrong", "rejected", timings=[Timing(1, 0.1, 10000)])
    goals = [Goal("throughput", 9), Goal("throughput", 3), Goal("latency", 9), Goal("latency", 0.5)]
    assert [goal.winner([wrong, quick, wide]) for goal in goals] == [wide, quick, quick, None]
    assert [batch_sizes(n) for n in (0, 1, 4, 6)] == [[0], [1], [1, 2, 4], [1, 2, 4, 6]]
    assert has_levelled_off([Timing(1, 1, rate) for rate in (100, 104, 90)])
    assert not has_levelled_off([Timing(1, 1, rate) for rate in (100, 90, 110)])


@pytest.mark.full
def test_a_pretrained_resnet_18_becomes_a_repository(serve, repository, tmp_path, with_openvino):
    pictures = np.random.default_rng(1).random((2, 3, 224, 224), np.float32)
    np.save(tmp_path / "x.npy", pictures)
    (tmp_path / "resnet.py").write_text(RESNET)
    flags = ["--input=1x3x224x224", "--formats=torchscript,onnx,openvino,tensorrt"]
    log, results = optimize(
        "full", f"{tmp_path}/resnet.py:build", repository, *flags, env=with_openvino
    )
    assert list(results.values()) == [*["verified"] * 3, "needs an NVIDIA GPU"]
    assert "Latency ms" in log

    server = serve(repository, python("full"), env=with_openvino)
    logits = infer(server.client("http"), "m", {"INPUT__0": pictures})["OUTPUT__0"]
    np.testing.assert_allclose(logits, np.load(tmp_path / "expected.npy"), rtol=1e-3, atol=1e-4)


@pytest.mark.full
def test_a_candidate_outside_the_tolerance_is_rejected(small, repository):
    flags = ["--input=1x3", "--formats=onnx,torch-export,openvino"]
    _, results = optimize("full", f"{small}/make.py:Drifts", repository, *flags)
    assert results["onnx"].startswith("OUTPUT__0 is off by 0.01")
    assert results["torch-export"] == "verified"
    assert "pip install openvino" in results["openvino"]

    flags = ["--input=1x3", "--formats=onnx", "--atol=0.02", "--overwrite"]
    optimize("full", f"{small}/make.py:Drifts", repository, *flags)
    assert [path.name for path in (repository.path / "m/1").iterdir()] == ["model.onnx"]


@pytest.mark.full
def test_an_exported_program_needs_no_samples(small, serve, repository):
    _, results = optimize("full", small / "pair.pt2", repository, "--formats=onnx")
    assert results == {"onnx": "verified"}
    inputs = {"INPUT__0": np.ones((2, 3), np.float32), "INPUT__1": np.array([[1], [2]])}
    outputs = infer(serve(repository).client("http"), "m", inputs)
    assert outputs["OUTPUT__1"].tolist() == [[4], [5]]


@pytest.mark.full
def test_a_value_that_a_trace_made_constant_is_found(small, repository):
    np.save(small / "peek.npy", np.float32([[1, 2, 3]]))
    flags = [f"--input={small}/peek.npy", "--formats=onnx", "--max-batch-size=0", "--json"]
    log = refusal("full", f"{small}/make.py:Peeks", repository, *flags)
    assert '"status": "rejected"' in log
    assert "OUTPUT__0 is off by" in log


@pytest.mark.full
def test_a_script_that_mixes_rows_does_not_batch(small, repository):
    np.save(small / "row.npy", np.float32([[1, 2, 3]]))
    flags = [f"--input={small}/row.npy", "--formats=torchscript,onnx"]
    log, results = optimize("full", small / "centres.pt", repository, *flags)
    assert set(results.values()) == {"verified"}
    assert "depends on the other rows" in log
    assert "max_batch_size: 0" in (repository.path / "m/config.pbtxt").read_text()


@pytest.mark.full
@pytest.mark.parametrize("file", ["net", "net.keras"])
def test_a_tensorflow_model(keras_files, serve, repository, with_openvino, file):
    _, results = optimize("tensorflow", keras_files / file, repository, env=with_openvino)
    assert results["savedmodel"] == results["openvino"] == "verified"
    assert "pip install tf2onnx" in results["onnx"]
    server = serve(repository, python("tensorflow"), env=with_openvino)
    answer = infer(server.client("http"), "m", {"x": np.ones((2, 3), np.float32)})["output_0"]
    np.testing.assert_allclose(answer, np.load(keras_files / "expected.npy"), atol=1e-4)


@pytest.mark.full
def test_a_keras_model_keeps_its_variable_lengths(keras_files, serve, repository):
    flags = ["--input=1x6", "--input=1x6", "--formats=savedmodel"]
    optimize("tensorflow", keras_files / "tagger.keras", repository, *flags)
    assert dims_of(repository) == {"words": [-1], "tags": [-1], "output_0": [-1, 2]}
    inputs = {"words": np.int32([[29, 7, 0]]), "tags": np.int32([[1, 4, 0]])}
    answer = infer(serve(repository, python("tensorflow")).client("http"), "m", inputs)["output_0"]
    np.testing.assert_allclose(answer, np.load(keras_files / "tagged.npy"), atol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["pytorch", "tensorflow"])
def test_a_framework_s_model_that_the_first_release_wrote_still_serves(
    request, serve, repository, backend
):
    x = np.ones((2, 3), np.float32)
    if backend == "pytorch":
        small = request.getfixturevalue("small")
        add_first_release_model(repository, "m", "torch-export", small / "pair.pt2")
        add_first_release_model(repository, "script", "torchscript", small / "centres.pt")
        client = serve(repository, python("full")).client("http")
        outputs = infer(client, "m", {"INPUT__0": x, "INPUT__1": np.array([[1], [2]])})
        assert outputs["OUTPUT__1"].tolist() == [[4], [5]]
        assert infer(client, "script", {"INPUT__0": x[:1]})["OUTPUT__0"].tolist() == [[0, 0, 0]]
    else:
        files = request.getfixturevalue("keras_files")
        add_first_release_model(repository, "m", "savedmodel", files / "net")
        answer = infer(serve(repository, python("tensorflow")).client("http"), "m", {"x": x})
        np.testing.assert_allclose(answer["output_0"], np.load(files / "expected.npy"), atol=1e-5)


def test_optimize_takes_its_server_along_when_it_is_killed(repository):
    repository.add_identity("echo")
    script = f"""
import os, pathlib
from thalassa.optimize.server import serving
with serving("{THALASSA}", pathlib.Path("{repository}/echo"), False):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.call([sys.executable, "-c", script], cwd=ROOT / "python") == -signal.SIGKILL
    wait_until(lambda: "Thalassa has stopped" in Path(f"{repository}/echo.log").read_text())


def test_a_candidate_that_the_server_refuses_is_explained_by_its_error(repository):
    folder = repository.add_python("broken", "raise RuntimeError('no weights')")
    cause = "^the server does not load it: .*no weights$"
    with pytest.raises(Problem, match=cause), serving(str(THALASSA), folder, False):
        pass
