"""`kserve_sdk.py HTTP_ADDRESS GRPC_ADDRESS` calls the server with KServe's clients.

It prints what came back as JSON, which tests/e2e/operations/test_kserve.py checks.
"""

import asyncio
import json
import sys
from functools import partial

import grpc
import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

TENSORS = {
    "FP32": np.array([1.5, -2], np.float32),
    "INT64": np.array([2**53 + 1, -1]),
    "BOOL": np.array([True, False]),
    "BYTES": np.array(["海".encode(), b""], object),
}


def request(model, binary):
    inputs = []
    for n, (datatype, array) in enumerate(TENSORS.items()):
        inputs.append(InferInput(f"INPUT{n}", list(array.shape), datatype))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    outputs = [RequestedOutput(f"OUTPUT{n}", {"binary_data": binary}) for n in range(len(inputs))]
    return InferRequest(model, inputs, request_id="r1", request_outputs=outputs)


def summary(response):
    return {"id": response.id} | {out.datatype: out.as_numpy().tolist() for out in response.outputs}


async def report(client, infer, *where):
    try:
        absent = summary(await infer(request("absent", False)))
    except httpx.HTTPStatusError as error:
        absent = error.response.status_code
    except grpc.RpcError as error:
        absent = error.code().name
    return {
        "live": await client.is_server_live(*where),
        "ready": await client.is_server_ready(*where),
        "model ready": await client.is_model_ready(*where, "echo"),
        "plain": summary(await infer(request("echo", False))),
        "binary": summary(await infer(request("echo", True))),
        "absent": absent,
    }


async def over_rest(client, url, message):
    return await client.infer(url, message, model_name=message.model_name)


async def main(http_address, grpc_address):
    url = f"http://{http_address}"
    async with InferenceRESTClient(RESTConfig(protocol="v2", retries=0)) as client:
        reports = {"http": await report(client, partial(over_rest, client, url), url)}
    async with InferenceGRPCClient(grpc_address, retries=0) as client:
        reports["grpc"] = await report(client, client.infer)
    json.dump(reports, sys.stdout, default=bytes.decode)


asyncio.run(main(*sys.argv[1:]))
