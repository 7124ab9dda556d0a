"""Clients on grpc-go and grpc-js, which each have an HTTP/2 stack of their own."""

import json
import os
import shutil
import subprocess

import pytest

from harness import DEPS, ROOT, onnx_models, tensor_config
from harness.paths import CACHE, environment_of

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

SOURCES = ROOT / "tests/clients"
PROTOS = ["grpc_service.proto", "model_config.proto"]
DEADLINE_EXCEEDED, NOT_FOUND = 4, 5


def run(*command, cwd):
    """With the clients' own Go and Node, and Go's caches in .deps."""
    variables = {
        "PATH": f"{environment_of('clients')}/bin:{os.environ['PATH']}",
        "CGO_ENABLED": "0",
        "GOBIN": str(cwd),
        "GOCACHE": str(CACHE / "go/build"),
        "GOFLAGS": "-modcacherw",  # Or .deps could not be deleted.
        "GOPATH": str(CACHE / "go"),
        "GOROOT": "",
    }
    return subprocess.check_output(command, cwd=cwd, env=os.environ | variables)


def build_go(folder):
    run("go", "install", "tool", cwd=folder)
    flags = [f"--proto_path={ROOT}/src/proto"]
    for name in "go", "go-grpc":
        flags += [f"--plugin=./protoc-gen-{name}", f"--{name}_out=module=thalassa.test/client:."]
        flags += [f"--{name}_opt=M{proto}=thalassa.test/client/inference" for proto in PROTOS]
    run(DEPS / "bin/protoc", *flags, *PROTOS, cwd=folder)
    run("go", "build", cwd=folder)
    return lambda address: run("./client", address, cwd=folder)


def build_node(folder):
    flags = ["--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts"]
    run("npm", "install", *flags, cwd=folder)
    proto = ROOT / "src/proto" / PROTOS[0]
    return lambda address: run("node", "client.js", address, proto, cwd=folder)


@pytest.mark.parametrize(("language", "build"), [("go", build_go), ("node", build_node)])
def test_a_client_gets_answers_and_errors(serve, repository, tmp_path, language, build):
    client = build(shutil.copytree(SOURCES / language, tmp_path / language))
    config = tensor_config("input", "INPUT0", "FP32", [-1])
    repository.add_onnx("double", onnx_models.scale(2, [-1]), config)
    repository.add_identity("echo")
    repository.add_identity("slow", delay_ms=2000)
    server = serve(repository, "--grpc-infer-response-compression-level=low")

    report = json.loads(client(server.grpc_address))
    code, message = report.pop("absent")
    assert code == NOT_FOUND
    assert "'缺'" in message
    assert report == {
        "ready": True,
        "input": ["INPUT0", "FP32", [-1]],
        "typed": [3, -4],
        "large": True,
        "gzip": True,
        "stream": {"0": [0], "1": [2], "2": [4]},
        "late": DEADLINE_EXCEEDED,
    }
