"""Any two native runtimes share a process, whichever loads first and whoever built them.

They bring their own copies of protobuf, Abseil, OpenMP and TBB, which can clash.
"""

import itertools
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import DEPS
from harness.paths import INSTALL, environment_of

from .contract import all_providers
from .deployment import build_once, config_of
from .test_conformance import Served

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


class Runtime(NamedTuple):
    provider: str  # Whose model it runs.
    setting: str  # Names its library in --backend-config.
    in_wheel: str
    conda_group: str | None
    in_conda: str


OPENVINO = "openvino,library", "openvino/libs/libopenvino_c.so*", "openvino", "libopenvino_c.so*"
RUNTIMES = {
    "onnxruntime": Runtime(
        "onnx_wheel",
        "onnxruntime,library",
        "onnxruntime/capi/libonnxruntime.so*",
        None,
        "libonnxruntime.so.1",
    ),
    "tensorflow": Runtime(
        "tensorflow_wheel",
        "tensorflow,library",
        "tensorflow/libtensorflow_cc.so.2",
        "tensorflow",
        "libtensorflow.so.2",
    ),
    "openvino": Runtime("openvino", *OPENVINO),
    "openvino_on_onnx": Runtime("onnx_wheel", *OPENVINO),  # Only this reader brings protobuf.
    "xgboost": Runtime(
        "xgboost", "fil,xgboost", "xgboost/lib/libxgboost.so", "trees", "libxgboost.so"
    ),
    "lightgbm": Runtime(
        "lightgbm", "fil,lightgbm", "lightgbm/lib/lib_lightgbm.so", "trees", "lib_lightgbm.so"
    ),
}
SOURCES = ["wheel"] if INSTALL else ["wheel", "conda"]
PAIRS = [
    pytest.param(first, second, id="-".join([*first, "then", *second]))
    for first, second in itertools.permutations(itertools.product(RUNTIMES, SOURCES), 2)
    if RUNTIMES[first[0]].setting != RUNTIMES[second[0]].setting
]


def library_of(runtime, source):
    if source == "conda":
        prefix = environment_of(runtime.conda_group) if runtime.conda_group else DEPS
        return min(prefix.glob(f"lib/{runtime.in_conda}")).resolve()
    group = all_providers()[runtime.provider].environment
    prefix = INSTALL or (environment_of(group) if group else DEPS)
    return min(prefix.glob(f"lib/python3.??/site-packages/{runtime.in_wheel}")).resolve()


def add_model(repository, name, scratch):
    """Returns its provider, and the cases that were built with it."""
    runtime = RUNTIMES[name]
    provider = all_providers()[runtime.provider]
    source = build_once(provider, scratch)
    built = pickle.loads((source / "cases.pickle").read_bytes())
    provider = replace(provider, backend=runtime.setting.partition(",")[0])
    shutil.copytree(source / "rows", repository.path / name)
    repository.add(name, config_of(provider, built["rows"], 8))
    return provider, built


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_two_runtimes_in_one_process(serve, repository, tmp_path_factory, first, second):
    libraries = {name: library_of(RUNTIMES[name], source) for name, source in (first, second)}
    flags = [f"--backend-config={RUNTIMES[name].setting}={it}" for name, it in libraries.items()]
    models = {
        name: add_model(repository, name, tmp_path_factory.mktemp(name)) for name in libraries
    }
    server = serve(repository, "--model-control-mode=explicit", *flags)
    client = server.client("grpc")

    def check(name):
        provider, built = models[name]
        served = Served(provider, server, built)
        for inputs, expected in built["rows"]["good"]:
            served.compare("rows", served.ask(client, name, inputs, like="rows"), expected)

    for name, library in libraries.items():
        client.load_model(name)
        check(name)
        assert str(library) in Path(f"/proc/{server.pid}/maps").read_text()
    for name in libraries:
        client.unload_model(name)
        client.load_model(name)
        check(name)
