"""Which interpreter a Python model gets, and that each supported one runs it."""

import os
import queue
import re
import shutil
import subprocess

import numpy as np
import pytest

from harness import BUILD, DEPS, THALASSA, infer, make_inputs, serve_and_fail
from harness.environments import REPORTER, add_model, make_venv, report
from harness.paths import environment_of
from harness.waiting import TIMEOUT_S


@pytest.fixture(autouse=True)
def nothing_activated(monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def venvs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venvs")
    for name in ("first", "second", "third"):
        make_venv(folder / name)
    make_venv(folder / "bare", numpy=False)
    return folder


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Makes the test's servers run from a prefix of their own, which knows nothing of the build."""
    prefix = tmp_path / "prefix"
    shutil.copytree(BUILD / "lib", prefix / "lib")
    (prefix / "bin").mkdir()
    monkeypatch.setattr("harness.server.THALASSA", shutil.copy(THALASSA, prefix / "bin"))
    return prefix


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def assert_chosen(server, prefix, origin, model="reporter"):
    assert report(server, model)["prefix"] == str(prefix)
    place = re.escape(f"{prefix}/bin/python3 ({origin})")
    assert re.search(rf"model '{model}' runs on Python 3\.\d+ at {place}", server.log)


def test_a_models_own_environment_comes_first_and_then_the_flag(serve, repository, venvs):
    add_model(repository, "own", venvs / "first")
    add_model(repository, "plain")
    activated = {"VIRTUAL_ENV": str(venvs / "third")}
    server = serve(repository, f"--python={venvs}/second/bin/python3", env=activated)
    assert_chosen(server, venvs / "first", "from EXECUTION_ENV_PATH", "own")
    assert_chosen(server, venvs / "second", "from --python", "plain")
    assert "does not act on" not in server.log


@pytest.mark.parametrize("name", ["first", "./first/bin/python3", "python3"])
def test_the_flag_takes_a_folder_a_relative_path_or_a_command(serve, repository, venvs, name):
    add_model(repository)
    path = {"PATH": f"{venvs}/first/bin" if name == "python3" else "/nowhere"}
    server = serve(repository, "--python", name, env=path, cwd=venvs)
    assert os.path.samefile(report(server)["prefix"], venvs / "first")


def test_an_active_venv_beats_an_active_conda_environment(serve, repository, venvs):
    add_model(repository)
    active = {"VIRTUAL_ENV": str(venvs / "first"), "CONDA_PREFIX": str(venvs / "second")}
    assert_chosen(serve(repository, env=active), venvs / "first", "from VIRTUAL_ENV")


def test_one_without_numpy_is_passed_over(serve, repository, venvs):
    add_model(repository)
    conda = environment_of("python-oldest")
    server = serve(repository, env={"VIRTUAL_ENV": str(venvs / "bare"), "CONDA_PREFIX": str(conda)})
    assert_chosen(server, conda, "from CONDA_PREFIX")
    assert f"{venvs}/bare/bin/python3 (from VIRTUAL_ENV): it has no NumPy" in server.log


def test_the_environment_that_holds_the_server_beats_an_active_one(
    serve, repository, venvs, installed
):
    make_venv(installed)
    add_model(repository)
    active = {"VIRTUAL_ENV": str(venvs / "first"), "CONDA_PREFIX": str(venvs / "second")}
    assert_chosen(serve(repository, env=active), installed, "installed with the server")


def test_any_other_python_beside_the_server_comes_after_an_active_one(
    serve, repository, venvs, installed
):
    script(installed / "bin/python3", f'exec {venvs}/second/bin/python3 "$@"')
    add_model(repository)
    active = {"VIRTUAL_ENV": str(venvs / "first")}
    assert_chosen(serve(repository, env=active), venvs / "first", "from VIRTUAL_ENV")
    assert report(serve(repository))["prefix"] == str(venvs / "second")


def test_the_python_of_the_build_beats_the_path(serve, repository, venvs):
    add_model(repository)
    server = serve(repository, env={"PATH": f"{venvs}/first/bin"})
    assert_chosen(server, DEPS, "from the server's build")


def test_the_path_comes_last(serve, repository, venvs, installed):
    add_model(repository)
    server = serve(repository, env={"PATH": f"/nowhere::{venvs}/first/bin:{venvs}/second/bin"})
    assert_chosen(server, venvs / "first", "from PATH")


def test_when_none_fits_the_error_lists_each_and_the_pip_line(repository, venvs, installed):
    add_model(repository)
    variables = {"VIRTUAL_ENV": "/gone", "CONDA_PREFIX": str(venvs / "bare"), "PATH": "/nowhere"}
    assert (
        "no usable Python: /gone (from VIRTUAL_ENV) was not found; "
        f"{venvs}/bare/bin/python3 (from CONDA_PREFIX) has no NumPy; "
        "python3 (from PATH) was not found; "
        f"run: {venvs}/bare/bin/python3 -m pip install numpy"
    ) in serve_and_fail(repository, env=variables).log


def test_a_candidate_is_asked_once_and_imports_no_numpy(serve, repository, venvs, tmp_path):
    asked = tmp_path / "asked"
    python = venvs / "first/bin/python3"
    probe = f'exec {python} -X importtime "$@" 2>>{asked}'
    text = f'case "$*" in *thalassa-probe*) {probe};; esac; exec {python} "$@"'
    for name in "abc":
        add_model(repository, name)
    server = serve(repository, "--python", script(tmp_path / "wrapper", text))
    assert report(server, "c")["prefix"] == str(venvs / "first")
    assert asked.read_text().count("imported package") == 1
    assert "numpy" not in asked.read_text()


def test_a_venv_of_copies_and_one_that_sees_its_bases_packages(serve, repository, tmp_path):
    make_venv(tmp_path / "copied", copies=True)
    flags = ["--without-pip", "--system-site-packages"]
    subprocess.run([DEPS / "bin/python3", "-m", "venv", *flags, tmp_path / "open"], check=True)
    for name in ("copied", "open"):
        add_model(repository, name, tmp_path / name)
    server = serve(repository)
    for name in ("copied", "open"):
        assert_chosen(server, tmp_path / name, "from EXECUTION_ENV_PATH", name)


def test_variables_are_passed_on_and_an_own_environment_is_activated(serve, repository, venvs):
    conda = environment_of("python-oldest")
    venv = make_venv(add_model(repository, "venv", "$$TRITON_MODEL_DIRECTORY/env") / "env")
    add_model(repository, "conda", conda)
    add_model(repository, "plain")
    given = {"TOKEN": "a b=c", "PATH": "/bin", "VIRTUAL_ENV": str(venvs / "first")}
    server = serve(repository, env=given)

    def variables(model):
        seen = report(server, model)["variables"]
        return {name: seen[name] for name in {*given, "CONDA_PREFIX", "LD_LIBRARY_PATH"} & {*seen}}

    assert variables("plain") == given
    for model, kind, prefix in ("venv", "VIRTUAL_ENV", venv), ("conda", "CONDA_PREFIX", conda):
        assert variables(model) == {
            "TOKEN": "a b=c",
            "PATH": f"{prefix}/bin:/bin",
            "LD_LIBRARY_PATH": f"{prefix}/lib",
            kind: str(prefix),
        }


def test_activation_keeps_the_library_path_and_drops_pythonhome(serve, repository, venvs):
    add_model(repository, environment=venvs / "first")
    server = serve(repository, env={"LD_LIBRARY_PATH": "/opt/cuda", "PYTHONHOME": "/nowhere"})
    assert report(server)["variables"]["LD_LIBRARY_PATH"] == f"{venvs}/first/lib:/opt/cuda"


def test_activation_scripts_get_a_warning(serve, repository, tmp_path):
    script(make_venv(tmp_path / "env") / "etc/conda/activate.d/gdal.sh", "export GDAL_DATA=/data")
    add_model(repository, environment=tmp_path / "env")
    assert f"{tmp_path}/env/etc/conda/activate.d/*.sh is not run" in serve(repository).log


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("echo libpython is gone >&2; exit 127", "does not run (libpython is gone)"),
        ("kill -9 $$", "does not run (ended by signal 9)"),
        ("seq 100000", "is not a Python"),
        ("echo 'thalassa-probe 2.7 '", "is Python 2.7, which is too old; name Python 3.9 or later"),
    ],
)
def test_a_flag_that_names_no_good_python_has_no_fallback(repository, tmp_path, text, complaint):
    add_model(repository)
    python = script(tmp_path / "python", text)
    log = serve_and_fail(repository, "--python", python).log
    assert f"{python} (from --python) {complaint}" in log


def test_bad_environments_fail_only_their_own_models(serve, repository, venvs, tmp_path):
    old = tmp_path / "old"
    (old / "lib/python3.8/site-packages/numpy").mkdir(parents=True)
    (old / "lib/python3.8/site-packages/numpy/__init__.py").touch()
    (old / "conda-meta").mkdir()
    (old / "bin/python3").symlink_to(script(old / "bin/python3.8", "exit 1"))
    (tmp_path / "moved/bin").mkdir(parents=True)
    (tmp_path / "moved/bin/python3").symlink_to("/gone/python3.12")
    os.mkfifo(tmp_path / "pipe")
    complaints = {
        old: "is Python 3.8, which is too old",
        tmp_path / "moved": "holds no working bin/python3",
        tmp_path / "pipe": "must be a folder or an archive",
        venvs / "bare": f"has no NumPy; run: {venvs}/bare/bin/python3 -m pip install numpy",
        venvs / "first/bin/python3": "is an interpreter; name the folder",
        "$$TRITON_MODEL_DIRECTORY/typo.tar.gz": "/typo.tar.gz': No such file or directory",
        "/x" * 3000: "cannot open EXECUTION_ENV_PATH",
    }
    for number, path in enumerate(complaints):
        add_model(repository, f"bad{number}", path)
    add_model(repository)
    server = serve(repository, "--exit-on-error=false")
    reasons = {it["name"]: it.get("reason") for it in server.post("/v2/repository/index").ok()}
    for number, complaint in enumerate(complaints.values()):
        assert complaint in reasons[f"bad{number}"]
    assert report(server)["prefix"] == str(DEPS)


def test_a_missing_import_names_the_interpreter_and_the_pip_line(repository, venvs):
    add_model(repository, environment=venvs / "first", source=f"import torch\n{REPORTER}")
    assert f"{venvs}/first/bin/python3 -m pip install torch" in serve_and_fail(repository).log


WORDS = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for word in pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()[0].split():
                tensor = pb_utils.Tensor("OUT", np.array([word], dtype=np.bytes_))
                sender.send(pb_utils.InferenceResponse([tensor]))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""

UPPER = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        numbers = pb_utils.Tensor("N", np.arange(3, dtype=np.float))
        if np.lib.NumpyVersion(np.__version__) >= "1.22.0":
            numbers = pb_utils.Tensor.from_dlpack("N", numbers.to_dlpack())
        assert numbers.as_numpy().tolist() == [0, 1, 2]
        return [self.answer(request) for request in requests]

    def answer(self, request):
        texts = pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()
        upper = np.array([text.decode().upper() for text in texts], dtype=object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", upper)])
"""

CALLER = """
import asyncio
import numpy as np
import triton_python_backend_utils as pb_utils

def call(model, array):
    inputs = [pb_utils.Tensor("IN", array)]
    return pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=["OUT"]
    )

def output(response):
    return pb_utils.get_output_tensor_by_name(response, "OUT").as_numpy()

class TritonPythonModel:
    async def execute(self, requests):
        return [await self.answer(request) for request in requests]

    async def answer(self, request):
        text = pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()
        stream = call("words", text).exec(decoupled=True)
        words = [output(each) for each in stream if each.output_tensors()]
        answers = await asyncio.gather(*(call("upper", word).async_exec() for word in words))
        answers.append(call("upper", text).exec())
        joined = np.concatenate([output(each) for each in answers])
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", joined)])
"""


@pytest.mark.parametrize(
    ("group", "python", "numpy"),
    [
        ("python-oldest", "3.9", "1."),
        pytest.param("triton", "3.12", "1.", marks=pytest.mark.full),
        pytest.param("python-newest", "3.15", "2.", marks=pytest.mark.full),
    ],
)
def test_a_venv_of_another_version_runs_models(serve, repository, tmp_path, group, python, numpy):
    venv = make_venv(tmp_path / "venv", environment_of(group))
    decoupled = "model_transaction_policy { decoupled: true }"
    add_model(repository, "words", venv, source=WORDS, extra=decoupled)
    add_model(repository, "upper", venv, source=UPPER)
    add_model(repository, "caller", venv, source=CALLER)
    add_model(repository, environment=venv)
    server = serve(repository, env={"PYTHONWARNINGS": "default"})
    seen = report(server)
    assert (seen["python"], seen["numpy"][:2]) == (python, numpy)

    client = server.grpc_client()
    text = {"IN": np.array(["καλή θάλασσα".encode()], dtype=object)}
    answer = [each.decode() for each in infer(client, "caller", text)["OUT"]]
    assert answer == ["ΚΑΛΉ", "ΘΆΛΑΣΣΑ", "ΚΑΛΉ ΘΆΛΑΣΣΑ"]

    results = queue.SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result.as_numpy("OUT")[0]))
    client.async_stream_infer("words", make_inputs(client, text))
    assert [results.get(timeout=TIMEOUT_S).decode() for _ in range(2)] == ["καλή", "θάλασσα"]
    server.stop()
    ours = r"(?:thalassa|triton_python_backend_utils)/\S+\.py:\d+: \w*Warning"
    assert not re.search(ours, server.log)
