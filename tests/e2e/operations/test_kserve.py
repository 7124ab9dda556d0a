"""KServe's own arguments for Triton, its model agent's calls, and its SDK's clients."""

import json
import shutil
import subprocess

import pytest

from harness import ROOT, onnx_models
from harness.paths import environment_of
from harness.server import LOCAL_PORTS, tritonserver

ROW = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}


def kserve(store, *added):
    ports = "--grpc-port=9000", "--http-port=8080"
    allowed = "--allow-grpc=true", "--allow-http=true"
    return tritonserver(f"--model-store={store}", *ports, *allowed, *added, *LOCAL_PORTS)


def test_the_arguments_start_the_server_without_a_warning(repository):
    repository.add_identity()
    with kserve(repository) as server:
        assert server.get("/v2/health/ready").status == 200
        assert server.grpc_client().is_model_ready("identity")
        assert server.metrics().value("nv_inference_count", model="identity") == 0
    assert [line for line in server.log.splitlines() if line.startswith(("W", "E"))] == []


def test_the_agent_deletes_a_models_files_before_it_unloads_it(repository):
    with kserve(repository, "--model-control-mode=explicit") as server:
        for factor in 2, 3:
            folder = repository.add_onnx("scale", onnx_models.scale(factor))
            assert server.post("/v2/repository/models/scale/load", {}).status == 200
            shutil.rmtree(folder)
            (output,) = server.post("/v2/models/scale/infer", ROW).ok()["outputs"]
            assert output["data"][0] == factor
            assert server.post("/v2/repository/models/scale/unload", {}).status == 200
            assert server.get("/v2/models/scale/ready").status != 200
            assert server.get("/v2/health/ready").status == 200


@pytest.mark.full
def test_the_sdks_rest_and_grpc_clients(repository):
    repository.add_identity("echo", datatype=["FP32", "INT64", "BOOL", "BYTES"])
    command = [environment_of("clients") / "bin/python", ROOT / "tests/clients/kserve_sdk.py"]
    with kserve(repository) as server:
        output = subprocess.check_output([*command, server.http_address, server.grpc_address])
    echo = {"id": "r1", "FP32": [1.5, -2], "INT64": [2**53 + 1, -1]}
    echo |= {"BOOL": [True, False], "BYTES": ["海", ""]}
    both = {"live": True, "ready": True, "model ready": True, "plain": echo, "binary": echo}
    expected = {"http": both | {"absent": 404}, "grpc": both | {"absent": "NOT_FOUND"}}
    assert json.loads(output) == expected
