"""Unary gRPC calls from real clients."""

import asyncio
import json
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import triton_to_np_dtype

from harness import DEPS, infer, make_inputs
from harness.protocols.grpc_wire import UNLIMITED, infer_request
from harness.waiting import TIMEOUT_S

TYPED = {
    "BOOL": ("bool_contents", [True, False]),
    "UINT8": ("uint_contents", [0, 255]),
    "UINT16": ("uint_contents", [0, 65535]),
    "UINT32": ("uint_contents", [0, 2**32 - 1]),
    "UINT64": ("uint64_contents", [0, 2**64 - 1]),
    "INT8": ("int_contents", [-128, 127]),
    "INT16": ("int_contents", [-32768, 32767]),
    "INT32": ("int_contents", [-(2**31), 2**31 - 1]),
    "INT64": ("int64_contents", [-(2**63), 2**63 - 1]),
    "FP32": ("fp32_contents", [-1.5, float("inf")]),
    "FP64": ("fp64_contents", [-0.1, 1e300]),
    "BYTES": ("bytes_contents", [b"", b"\x00\xff"]),
}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for datatype in [*TYPED, "FP16", "BF16"]:
        module_repository.add_identity(datatype, datatype=datatype)
    module_repository.add_identity("three", datatype=["INT8", "FP64", "BYTES"])
    return module_serve(module_repository, "--grpc-header-forward-pattern=^(x-|priority)")


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc_address, UNLIMITED) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


def typed_request(datatype, field, values, shape=None):
    request = service_pb2.ModelInferRequest(model_name=datatype)
    tensor = request.inputs.add(name="INPUT0", datatype=datatype, shape=shape or [len(values)])
    getattr(tensor.contents, field).extend(values)
    return request


def assert_fails(call, request, code, *words, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(request, **options)
    assert caught.value.code() == code, caught.value.details()
    for word in words:
        assert word in caught.value.details()
    return caught.value.details()


@pytest.mark.parametrize("datatype", TYPED)
def test_typed_and_raw_contents(server, stub, datatype):
    field, values = TYPED[datatype]
    expected = np.array(values, triton_to_np_dtype(datatype))
    result = tritonclient.grpc.InferResult(stub.ModelInfer(typed_request(datatype, field, values)))
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), expected, strict=True)
    outputs = infer(server.grpc_client(), datatype, {"INPUT0": expected})
    np.testing.assert_array_equal(outputs["OUTPUT0"], expected, strict=True)


@pytest.mark.parametrize("datatype", ["FP16", "BF16"])
def test_half_floats_are_raw_only(stub, datatype):
    request = infer_request(datatype, np.array([1, 2], np.float16))
    request.inputs[0].datatype = datatype
    assert stub.ModelInfer(request).raw_output_contents == request.raw_input_contents
    request = typed_request(datatype, "fp32_contents", [1.0])
    assert_fails(stub.ModelInfer, request, StatusCode.INVALID_ARGUMENT, "raw_input_contents")


def test_the_response_names_model_version_and_request(stub):
    response = stub.ModelInfer(
        infer_request("FP32", request_id="é-1", triton_enable_empty_final_response=True)
    )
    assert (response.model_name, response.model_version, response.id) == ("FP32", "1", "é-1")
    assert not response.parameters


@pytest.mark.parametrize("size", [0, 3, 3_000_000])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_several_tensors_of_any_size(server, size, compression):
    arrays = {
        "INPUT0": np.arange(size).astype(np.int8),
        "INPUT1": np.arange(size // 10, dtype=np.float64),
        "INPUT2": np.array([b"x" * size], object),
    }
    outputs = infer(server.grpc_client(), "three", arrays, compression_algorithm=compression)
    for n in range(3):
        np.testing.assert_array_equal(outputs[f"OUTPUT{n}"], arrays[f"INPUT{n}"])


def test_async_and_asyncio_clients(server):
    row = np.array([1, 2], np.float32)
    client = server.grpc_client()
    inputs = make_inputs(client, {"INPUT0": row})
    results = queue.Queue()
    client.async_infer("FP32", inputs, lambda result, error: results.put(error or result))
    np.testing.assert_array_equal(results.get(timeout=TIMEOUT_S).as_numpy("OUTPUT0"), row)

    async def call():
        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_address) as client:
            return await client.infer("FP32", inputs)

    np.testing.assert_array_equal(asyncio.run(call()).as_numpy("OUTPUT0"), row)


@pytest.mark.concurrency
def test_calls_on_many_connections_get_their_own_answers(server):
    def work(n):
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(server.grpc_address, options) as channel:
            call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
            requests = [infer_request("FP32", [n, i]) for i in range(50)]
            futures = [call.future(request, timeout=TIMEOUT_S) for request in requests]
            for request, future in zip(requests, futures, strict=True):
                assert future.result().raw_output_contents == request.raw_input_contents

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_classification(stub):
    request = infer_request("FP32", [1, 3, 2])
    request.outputs.add(name="OUTPUT0").parameters["classification"].int64_param = 2
    classes = tritonclient.grpc.InferResult(stub.ModelInfer(request)).as_numpy("OUTPUT0")
    assert list(classes) == [b"3.000000:1", b"2.000000:2"]
    request.outputs[0].parameters["classification"].string_param = "2"
    assert_fails(stub.ModelInfer, request, StatusCode.INVALID_ARGUMENT, "OUTPUT0", "int64_param")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("INT8", "int_contents", [0, 128]), "element 1 is 128, but INT8 holds -128 to 127"),
        (("INT16", "int_contents", [-32769]), "is -32769"),
        (("UINT8", "uint_contents", [256]), "is 256"),
        (("UINT16", "uint_contents", [2**32 - 1]), "is 4294967295"),
        (("INT32", "fp32_contents", [1.0]), "fp32_contents, but those of datatype INT32"),
        (("FP32", "fp32_contents", [1.0], [2**40]), "has 1 elements in fp32_contents"),
        (("FP32", "fp32_contents", [1.0], [-1]), "[-1]"),
        (("FP32", "fp32_contents", [1.0], [1] * 33), "32 dimensions"),
        (("FLOAT", "fp32_contents", [1.0]), "'FLOAT'"),
    ],
)
def test_bad_typed_contents(stub, arguments, words):
    request = typed_request(*arguments)
    assert_fails(stub.ModelInfer, request, StatusCode.INVALID_ARGUMENT, "INPUT0", words)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda r: r.inputs[0].contents.fp32_contents.append(1), "must not be specified"),
        (lambda r: r.raw_input_contents.append(b""), "has 2 entries"),
        (lambda r: r.inputs.add(name="MORE", datatype="FP32"), "'MORE' has no data"),
        (lambda r: r.raw_input_contents.__setitem__(0, b"abc"), "3 bytes"),
        (lambda r: r.parameters["unset"], "'unset' has no value"),
        (lambda r: setattr(r.parameters["triton_x"], "bool_param", True), "triton_x"),
        (lambda r: setattr(r.parameters["priority"], "double_param", 1), "priority"),
        (lambda r: setattr(r, "model_name", "FP32\0"), "NUL"),
        (lambda r: setattr(r, "model_version", "one"), "one"),
    ],
)
def test_bad_requests(stub, spoil, words):
    request = infer_request("FP32")
    spoil(request)
    assert_fails(stub.ModelInfer, request, StatusCode.INVALID_ARGUMENT, words)


def test_a_long_message_in_any_script_reaches_the_client(stub):
    request = infer_request("模型 100%" * 1500)
    details = assert_fails(stub.ModelInfer, request, StatusCode.NOT_FOUND, "模型 100%模型")
    assert "\ufffd" not in details


def test_matching_metadata_becomes_parameters(stub):
    request = infer_request("FP32")
    assert stub.ModelInfer(request, metadata=[("x-tenant", "a"), ("timeout", "unmatched")]).outputs
    metadata = [("priority", "1")]
    assert_fails(
        stub.ModelInfer, request, StatusCode.INVALID_ARGUMENT, "reserved", metadata=metadata
    )


def test_other_methods(server, stub, channel):
    client = server.grpc_client()
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("FP32")
    assert not client.is_model_ready("absent")
    assert "classification" in client.get_server_metadata().extensions
    assert client.get_model_metadata("INT8").inputs[0].datatype == "INT8"
    assert client.get_model_config("INT8").config.backend == "identity"
    assert client.get_inference_statistics("INT8").model_stats[0].name == "INT8"
    assert "three" in {model.name for model in client.get_model_repository_index().models}
    request = service_pb2.ModelMetadataRequest(name="absent" * 5000)
    assert_fails(stub.ModelMetadata, request, StatusCode.NOT_FOUND, "absent")
    assert_fails(channel.unary_unary("/a.B/C"), b"", StatusCode.UNIMPLEMENTED, "/a.B/C")
    for method in ["ModelInfer", "ModelMetadata"]:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        assert_fails(call, b"\x0a\x7f", StatusCode.INVALID_ARGUMENT, f"{method}Request")


def test_health(serve, repository):
    repository.add_identity()
    server = serve(repository)
    with grpc.insecure_channel(server.grpc_address) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        request = health_pb2.HealthCheckRequest(service="anything")
        assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
        changes = health.Watch(request, timeout=TIMEOUT_S)
        assert next(changes).status == health_pb2.HealthCheckResponse.SERVING
        server.stop()
        assert next(changes).status == health_pb2.HealthCheckResponse.NOT_SERVING


def test_health_reports_readiness(serve, repository):
    repository.add("broken", "not a config")
    server = serve(repository, "--exit-on-error=false")
    with grpc.insecure_channel(server.grpc_address) as channel:
        response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert response.status == health_pb2.HealthCheckResponse.NOT_SERVING


def test_grpcurl_lists_describes_and_calls(server):
    def grpcurl(*arguments, data="{}"):
        command = [DEPS / "bin/grpcurl", "-plaintext", "-d", data, server.grpc_address, *arguments]
        return subprocess.check_output(command, text=True, timeout=TIMEOUT_S)

    assert {"inference.GRPCInferenceService", "grpc.health.v1.Health"} < set(
        grpcurl("list").split()
    )
    assert "rpc ModelStreamInfer" in grpcurl("describe")
    assert "max_batch_size" in grpcurl("describe", "inference.ModelConfig")
    tensor = {"name": "INPUT0", "datatype": "INT8", "shape": [1], "contents": {"intContents": [1]}}
    data = json.dumps({"model_name": "INT8", "inputs": [tensor]})
    response = json.loads(grpcurl("inference.GRPCInferenceService/ModelInfer", data=data))
    assert response["rawOutputContents"] == ["AQ=="]


def test_reflection_under_its_older_name(channel):
    questions = [
        {"file_containing_symbol": "inference.GRPCInferenceService.ModelInfer"},
        {"file_by_filename": "health.proto"},
        {"all_extension_numbers_of_type": "inference.ModelConfig"},
        {"file_containing_symbol": "absent"},
    ]
    requests = [reflection_pb2.ServerReflectionRequest(**question) for question in questions]
    call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    symbol, file, extensions, absent = call(iter(requests))
    assert len(symbol.file_descriptor_response.file_descriptor_proto) == 2
    assert b"HealthCheckRequest" in file.file_descriptor_response.file_descriptor_proto[0]
    assert extensions.all_extension_numbers_response.base_type_name == "inference.ModelConfig"
    assert absent.error_response.error_code == StatusCode.NOT_FOUND.value[0]
    assert absent.original_request == requests[3]
