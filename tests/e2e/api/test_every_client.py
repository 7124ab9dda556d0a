"""A lone ONNX file that others made gives its published answer to every kind of client."""

import asyncio
import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc.aio
import tritonclient.http.aio

from harness import DEPS, infer, make_inputs

MODEL = "card-fraud-detection"
TRANSACTION = [57.87785658389723, 0.3111400080477545, 1.9459399775518593, 1, 1, 0, 0]
INPUTS = {"dense_input": np.array([TRANSACTION], np.float32)}
# The last bit of an FP32 result depends on the processor's vector instructions.
PUBLISHED = pytest.approx(0.86280495, abs=2e-7)


@pytest.fixture(scope="module")
def server(module_serve, shared_models):
    return module_serve(shared_models / f"loose/{MODEL}.onnx")


def test_plain_curl(server):
    """`curl -d` calls its body a form, and the server must not mind."""
    tensor = {"name": "dense_input", "shape": [1, 7], "datatype": "FP32", "data": TRANSACTION}
    url = f"{server.http_address}/v2/models/{MODEL}/infer"
    body = subprocess.check_output([DEPS / "bin/curl", url, "-d", json.dumps({"inputs": [tensor]})])
    reply = json.loads(body)
    assert reply["model_name"] == MODEL
    assert reply["outputs"] == [
        {"name": "dense_3", "datatype": "FP32", "shape": [1, 1], "data": [PUBLISHED]}
    ]


def test_tritonclient(server, protocol):
    assert infer(server.client(protocol), MODEL, INPUTS)["dense_3"].tolist() == [[PUBLISHED]]


def test_tritonclient_asyncio(server, protocol):
    module = tritonclient.http.aio if protocol == "http" else tritonclient.grpc.aio
    address = server.http_address if protocol == "http" else server.grpc_address

    async def ask_several_at_once():
        async with module.InferenceServerClient(address) as client:
            assert await client.is_model_ready(MODEL)
            calls = [client.infer(MODEL, make_inputs(client, INPUTS)) for _ in range(4)]
            return await asyncio.gather(*calls)

    results = asyncio.run(ask_several_at_once())
    assert [result.as_numpy("dense_3").tolist() for result in results] == [[[PUBLISHED]]] * 4
