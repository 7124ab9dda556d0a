"""Where a backend's runtime is found, what is said when it is not, and `thalassa backends`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from harness import DEPS, ROOT, infer, onnx_models, run_thalassa, tensor_config
from harness.environments import make_venv
from harness.server import SEARCH_FOR_ONNX_RUNTIME

OURS = DEPS / "lib/libonnxruntime.so.1"
WHEEL = Path(onnxruntime.__file__).parent
SITE = f"lib/python3.{sys.version_info[1]}/site-packages"
ROWS = np.ones((2, 4), np.float32)

# A backend that opens the library which its model's parameter names, and declines if it is empty.
OPENER = """
#include <thalassa/backend.h>
static thal_status load(const thal_host *host, thal_model *model, void **state) {
    return host->open_runtime(model, host->model_parameter(model, "open"), state);
}
static bool declines(const thal_host *host, thal_model *model) {
    return !*host->model_parameter(model, "open");
}
static void unload(void *state) {}
static thal_status run(void *state, thal_batch *batch, const thal_run *run) { return THAL_OK; }
const thal_backend *thal_backend_entry(void) {
    static const thal_backend it = {THAL_BACKEND_VERSION, sizeof it, .load = load,
                                    .unload = unload, .run = run, .declines = declines};
    return &it;
}
"""
XGBOOST = "void XGBoostVersion(int *a, int *b, int *c) { *a = 9; *b = 8; *c = 7; }"
LIGHTGBM = "void LGBM_GetLastError(void) {}"


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        DEPS / "bin/gcc",
        "-shared",
        "-fPIC",
        f"-I{ROOT}/include",
        f"-Wl,-soname,{path.name}",
    ]
    subprocess.run([*command, "-o", path, "-xc", "-", *flags], input=source.encode(), check=True)
    return path


@pytest.fixture
def venv(tmp_path):
    return make_venv(tmp_path / "an env[1]")


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    """A mock of the backends whose runtimes these tests imitate."""
    folder = tmp_path_factory.mktemp("backends")
    for name in ("fil", "openvino", "tensorflow"):
        compile_library(folder / f"{name}/libthalassa_{name}.so", OPENER)
    (folder / "sklearn").mkdir()
    (folder / "sklearn/model.py").write_text("import sklearn")
    return f"--backend-directory={folder}"


def add_opener(repository, name, backend, file_name):
    config = f'backend: "{backend}"\n'
    config += f'parameters {{ key: "open" value {{ string_value: "{file_name}" }} }}\n'
    config += tensor_config("input", "IN", "FP32", [1]) + tensor_config(
        "output", "OUT", "FP32", [1]
    )
    repository.add(name, config)


def mapped(server):
    return set(re.findall(r" (/.*\.so[.\d]*)$", Path(f"/proc/{server.pid}/maps").read_text(), re.M))


def serve_onnx(serve, repository, *flags, env=None):
    """Returns the server, once it has answered, and the one ONNX Runtime in its memory."""
    repository.add_onnx("double", onnx_models.scale(2))
    server = serve(repository, SEARCH_FOR_ONNX_RUNTIME, *flags, env=env)
    outputs = infer(server.client("http"), "double", {"INPUT0": ROWS})
    np.testing.assert_array_equal(outputs["OUTPUT0"], ROWS * 2)
    (library,) = (Path(path) for path in mapped(server) if "libonnxruntime.so" in path)
    assert Path(re.search(r"Opened ONNX Runtime (.*) \(", server.log)[1]).samefile(library)
    return server, library


def listing(*flags):
    """{(backend, runtime): (version, where)}"""
    result = run_thalassa("backends", *flags)
    assert result.status == 0, result.log
    heading, *rows = (re.split(r"  +", line) for line in result.log.splitlines())
    assert heading == ["Backend", "Runtime", "Version", "Where"]
    return {(backend, runtime): (version, where) for backend, runtime, version, where in rows}


@pytest.mark.parametrize("chosen_by", ["flag", "VIRTUAL_ENV", "script"])
def test_the_wheel_of_the_users_python_comes_before_ours(serve, repository, venv, chosen_by):
    (venv / SITE / "onnxruntime").symlink_to(WHEEL)
    shim = repository.path.parent / "python"
    shim.write_text(f'#!/bin/sh\nexec "{venv}/bin/python" "$@"\n')
    shim.chmod(0o755)
    flags = {"flag": [f"--python={venv}"], "script": [f"--python={shim}"]}.get(chosen_by, [])
    env = None if flags else {"VIRTUAL_ENV": str(venv)}
    server, library = serve_onnx(serve, repository, *flags, env=env)
    assert library.parent.samefile(WHEEL / "capi")
    assert f"{venv}/{SITE}/onnxruntime/capi" in server.log


@pytest.mark.parametrize("key", ["library", "onnxruntime"])
def test_a_configured_path_comes_before_the_wheel(serve, repository, key):
    flags = f"--python={DEPS}", f"--backend-config=onnxruntime,{key}={OURS}"
    assert serve_onnx(serve, repository, *flags)[1].samefile(OURS)


def test_an_onnx_server_starts_no_python_and_loads_no_other_framework(serve, repository, venv):
    started = venv / "started"
    (venv / SITE / "sitecustomize.py").write_text(f"open({str(started)!r}, 'w')")
    compile_library(venv / SITE / "xgboost/lib/libxgboost.so", XGBOOST)
    server, library = serve_onnx(serve, repository, env={"VIRTUAL_ENV": str(venv)})
    assert library.samefile(OURS)
    assert not started.exists()
    names = [Path(path).name for path in mapped(server)]
    assert [name for name in names if "thalassa" in name] == ["libthalassa_onnxruntime.so"]
    others = "torch|tensorflow|openvino|xgboost|lightgbm|python|cuda|nvinfer"
    assert [name for name in names if re.search(others, name)] == []


def test_a_broken_wheel_is_passed_over_with_a_warning(serve, repository, venv):
    broken = venv / SITE / "onnxruntime/capi/libonnxruntime.so.1.2"
    broken.parent.mkdir(parents=True)
    broken.write_text("not a library")
    server, library = serve_onnx(serve, repository, f"--python={venv}")
    assert library.samefile(OURS)
    assert f"{broken} does not open" in server.log


def test_a_wheels_siblings_are_loaded_for_it(serve, repository, venv, backends):
    libs = venv / SITE / "openvino/libs"
    compile_library(libs / "libinner.so.12", "int inner;")
    compile_library(
        libs / "libouter.so.1",
        "extern int inner; int *outer = &inner;",
        f"-L{libs}",
        "-l:libinner.so.12",
    )
    source = "extern int *outer; int ov_get_openvino_version(void) { return *outer; }"
    library = compile_library(
        libs / "libopenvino_c.so.2541", source, f"-L{libs}", "-l:libouter.so.1"
    )
    add_opener(repository, "model", "openvino", "libopenvino_c.so")
    assert str(library) in mapped(serve(repository, backends, f"--python={venv}"))


def test_each_of_a_backends_two_runtimes_can_be_configured(serve, repository, backends, tmp_path):
    xgboost = compile_library(tmp_path / "one.so", XGBOOST)
    lightgbm = compile_library(tmp_path / "other.so", LIGHTGBM)
    add_opener(repository, "xgboost", "fil", "libxgboost.so")
    add_opener(repository, "lightgbm", "fil", "lib_lightgbm.so")
    flags = f"--backend-config=fil,library={xgboost}", f"--backend-config=fil,lightgbm={lightgbm}"
    log = serve(repository, backends, *flags).log
    assert f"Opened XGBoost {xgboost}" in log
    assert f"Opened LightGBM {lightgbm}" in log


def test_a_missing_runtime_fails_only_its_models(serve, repository, venv, backends):
    add_opener(repository, "native", "openvino", "libopenvino_c.so.0")
    repository.add("hosted", 'backend: "sklearn"')
    server, _ = serve_onnx(serve, repository, backends, f"--python={venv}", "--exit-on-error=false")
    reasons = {row["name"]: row.get("reason") for row in server.post("/v2/repository/index").ok()}
    assert "OpenVINO is not installed" in reasons["native"]
    assert f"'{venv}/bin/python3' -m pip install openvino" in reasons["native"]
    assert f"'{venv}/bin/python3' -m pip install scikit-learn" in reasons["hosted"]


def test_the_listing_gives_versions_and_places():
    rows = listing(f"--python={DEPS}")
    version, where = rows["onnxruntime", "ONNX Runtime"]
    assert (version, Path(where).parent) == (onnxruntime.__version__, WHEEL / "capi")
    assert rows["python", "Python"] == (f"3.{sys.version_info[1]}", f"{DEPS}/bin/python3")


def test_the_listing_goes_on_past_missing_broken_and_crashing_runtimes(venv, backends):
    site = venv / SITE
    crash = "__attribute__((constructor)) static void start(void) { __builtin_trap(); }"
    compile_library(site / "openvino/libs/libopenvino_c.so.1", crash)
    xgboost = compile_library(site / "xgboost/lib/libxgboost.so", XGBOOST)
    lightgbm = compile_library(site / "lightgbm/lib/lib_lightgbm.so", LIGHTGBM)
    (site / "lightgbm-6.5.4.dist-info").mkdir()
    rows = listing(backends, f"--python={venv}", f"--backend-config=onnxruntime,library={xgboost}")
    assert rows["openvino", "OpenVINO"][0] == "broken"
    assert rows["fil", "XGBoost"] == ("9.8.7", str(xgboost))
    assert rows["fil", "LightGBM"] == ("6.5.4", str(lightgbm))
    assert f"{xgboost} is not ONNX Runtime" in rows["onnxruntime", "ONNX Runtime"][1]
    pip = f"run: '{venv}/bin/python3' -m pip install scikit-learn"
    assert rows["sklearn", "scikit-learn"] == ("missing", pip)

    (site / "sklearn").mkdir()
    (site / "scikit_learn-1.2.3.dist-info").mkdir()
    rows = listing(backends, f"--python={venv}")
    assert rows["sklearn", "scikit-learn"] == ("1.2.3", str(site / "sklearn"))


def test_a_model_that_a_plug_in_declines_goes_to_the_script_beside_it(serve, repository, tmp_path):
    folder = compile_library(tmp_path / "backends/two/libthalassa_two.so", OPENER).parent
    (folder / "model.py").write_text("class TritonPythonModel:\n    def execute(self, _): ...")
    add_opener(repository, "taken", "two", "libm.so.6")
    add_opener(repository, "declined", "two", "")
    server = serve(repository, f"--backend-directory={folder.parent}")
    assert re.findall(r"model '(\w+)' runs on Python", server.log) == ["declined"]


def conda_library(prefix, name, symbol, protobuf):
    (prefix / "conda-meta").mkdir(parents=True, exist_ok=True)
    library = compile_library(prefix / "lib" / name, f"void {symbol}(void) {{}}")
    library.with_name(f"libprotobuf.so.{protobuf}").touch()
    return library


@pytest.mark.parametrize("order", [("tensorflow", "openvino"), ("openvino", "tensorflow")])
@pytest.mark.parametrize("protobuf", ["31.1.0", "35.1.0"])
def test_conda_runtimes_share_a_process_only_if_they_share_a_protobuf(
    serve, repository, backends, venv, tmp_path, order, protobuf
):
    conda_library(venv, "libopenvino_c.so.2640", "ov_get_openvino_version", protobuf)
    other = conda_library(tmp_path / "other", "libtensorflow.so.2", "TF_Version", "31.1.0")
    add_opener(repository, "openvino", "openvino", "libopenvino_c.so")
    add_opener(repository, "tensorflow", "tensorflow", other.name)
    flags = f"--python={venv}", f"--backend-config=tensorflow,library={other}"
    server = serve(repository, backends, *flags, "--model-control-mode=explicit")
    first, second = (server.post(f"/v2/repository/models/{name}/load") for name in order)
    assert first.status == 200, first.error
    if protobuf == "31.1.0":
        assert second.status == 200, second.error
    else:
        assert "cannot share a process with" in second.error
        assert "install both runtimes into one conda environment" in second.error
        assert len([path for path in mapped(server) if path.startswith(str(tmp_path))]) == 1
