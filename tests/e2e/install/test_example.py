"""`make run` and `--example` serve the example, and the curl line that they print works."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from harness import DEPS, ROOT, THALASSA, infer
from harness.isolation import path_without_conda
from harness.paths import environment_of
from harness.process import Process, assert_no_sanitizer_report

ANY_PORTS = ["--host=127.0.0.1", "--http-port=0", "--grpc-port=0", "--metrics-port=0"]
# The first flower of each species in the data set.
FLOWERS = np.array([[5.1, 3.5, 1.4, 0.2], [7.0, 3.2, 4.7, 1.4], [6.3, 3.3, 6.0, 2.5]], np.float32)


@contextmanager
def until_ctrl_c(command, **options):
    process = Process(command, **options)
    try:
        yield process
    finally:
        if process.popen.poll() is None:
            os.killpg(process.popen.pid, signal.SIGINT)
        process.wait()
    assert_no_sanitizer_report(process.log)


def assert_the_printed_line_works(process, timeout=30):
    line = process.wait_for_log(r"^ +(curl http://127\.0\.0\.1:.*)$", timeout=timeout)[1]
    reply = subprocess.check_output(["/bin/sh", "-c", line], env={"PATH": DEPS / "bin"})
    score, index, label = json.loads(reply)["outputs"][0]["data"][0].split(":")
    assert (index, label) == ("0", "setosa")
    assert float(score) > 0.9


def probabilities(server, protocol):
    return infer(server.client(protocol), "iris", {"measurements": FLOWERS})["probabilities"]


def test_the_printed_line_works_and_ctrl_c_stops_the_server():
    with until_ctrl_c([THALASSA, "serve", "--example", *ANY_PORTS]) as process:
        assert_the_printed_line_works(process)
    assert process.wait() == 0


def test_a_refused_start_prints_no_line():
    process = Process([THALASSA, "serve", "--example", "--no-such-flag"])
    assert process.wait() != 0
    assert "no-such-flag" in process.log
    assert "curl" not in process.log


def test_the_example_tells_the_species_apart(serve, protocol):
    server = serve(ROOT / "examples/models")
    assert probabilities(server, protocol).argmax(axis=1).tolist() == [0, 1, 2]


def test_the_example_is_served_beside_other_models(serve, repository):
    repository.add_identity("echo")
    server = serve(repository, "--example")
    assert [model["name"] for model in server.post("/v2/repository/index").ok()] == ["echo", "iris"]


def test_the_numpy_twin_answers_as_the_onnx_model_does(serve):
    onnx, twin = (serve(ROOT / "examples" / name) for name in ("models", "numpy_models"))
    np.testing.assert_allclose(probabilities(twin, "http"), probabilities(onnx, "http"), atol=1e-6)
    labels = [ROOT / "examples" / name / "iris/labels.txt" for name in ("models", "numpy_models")]
    assert labels[0].read_text() == labels[1].read_text()


@pytest.mark.full
def test_the_script_trains_the_committed_model(serve, tmp_path):
    shutil.copy(ROOT / "examples/train_iris.py", tmp_path)
    subprocess.run([environment_of("full") / "bin/python", tmp_path / "train_iris.py"], check=True)
    fresh, committed = (serve(top / "models") for top in (tmp_path, ROOT / "examples"))
    expected = probabilities(committed, "http")
    np.testing.assert_allclose(probabilities(fresh, "http"), expected, atol=1e-4)


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_make_run_in_a_fresh_clone_without_conda(tmp_path):
    clone = tmp_path / "thalassa"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    env = {"PATH": path_without_conda(tmp_path / "bin"), "MAKEFLAGS": ""}
    command = ["make", "run", f"ARGS={' '.join(ANY_PORTS)}"]

    with until_ctrl_c(command, env=env, cwd=clone) as first:
        assert_the_printed_line_works(first, timeout=1500)
    assert "py-rattler" in first.log
    assert not (clone / ".deps/bin/python").exists(), "`make run` fetched the test group"

    with until_ctrl_c(command, env=env, cwd=clone) as second:
        assert_the_printed_line_works(second)
    assert "setup:" not in second.log
    assert "no work to do" in second.log
    shutil.rmtree(clone)
