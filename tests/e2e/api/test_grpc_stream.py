"""ModelStreamInfer: order, errors, decoupled models and back-pressure."""

import queue
import signal

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from h2.settings import SettingCodes
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import make_inputs, tensor_config, wait_until
from harness.protocols.grpc_wire import UNLIMITED, Connection, framed, infer_request
from harness.waiting import TIMEOUT_S

SCRIPT = (
    'backend: "script"\n'
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1])
)
FOREVER_MS = 3_600_000


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    module_repository.add("once", SCRIPT)
    for name in ["many", "flood"]:
        module_repository.add(name, SCRIPT + "model_transaction_policy { decoupled: true }")
    return module_repository


@pytest.fixture(scope="module")
def server(module_serve, models):
    return module_serve(models, "--grpc-infer-response-compression-level=low")


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc_address, UNLIMITED) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def stream_all(stub, *requests, **options):
    return list(stub.ModelStreamInfer(iter(requests), timeout=TIMEOUT_S, **options))


def ids(replies):
    return [reply.infer_response.id for reply in replies]


def finals(replies):
    parameters = [reply.infer_response.parameters for reply in replies]
    name = "triton_final_response"
    return [each[name].bool_param if name in each else None for each in parameters]


def failures(server, model):
    return server.stats(model)["inference_stats"]["fail"]["count"]


def test_tritonclient_streams(server):
    client = server.grpc_client()
    results = queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result))
    inputs = make_inputs(client, {"INPUT0": np.array([7], np.float32)})
    client.async_stream_infer("absent", inputs, request_id="lost")
    client.async_stream_infer("many", inputs, parameters={"responses": 2})
    assert "request 'lost'" in results.get(timeout=TIMEOUT_S).message()
    assert [results.get(timeout=TIMEOUT_S).as_numpy("OUTPUT0") for _ in range(2)] == [7, 7]
    client.stop_stream()


def test_answers_keep_request_order_and_errors_stay_in_band(stub):
    replies = stream_all(
        stub,
        infer_request("once", request_id="slow", delay_ms=100),
        infer_request("absent", request_id="refused"),
        infer_request("once", request_id="failed", fail_at=0),
        infer_request("echo", request_id="quick"),
    )
    assert ids(replies) == ["slow", "refused", "failed", "quick"]
    assert finals(replies) == [True, None, True, True]
    assert [bool(reply.error_message) for reply in replies] == [False, True, True, False]
    assert replies[2].error_message == "scripted failure"


@pytest.mark.concurrency
@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_work_on_other_threads_keeps_the_order(stub, compression):
    requests = [infer_request("echo", [n] * (1 + n % 7 * 200), str(n)) for n in range(2500)]
    for request in requests[::100]:
        del request.raw_input_contents[:]
        request.inputs[0].shape[0] = 50_000
        request.inputs[0].contents.fp32_contents.extend([int(request.id)] * 50_000)
    replies = stream_all(stub, *requests, compression=compression)
    assert ids(replies) == [request.id for request in requests]
    for n, (request, reply) in enumerate(zip(requests, replies, strict=True)):
        expected = np.full(request.inputs[0].shape, n, np.float32).tobytes()
        assert reply.infer_response.raw_output_contents == [expected]


def test_an_empty_stream_ends_well(stub):
    assert stream_all(stub) == []


def test_triton_grpc_error_closes_the_stream_for_a_models_error_only(stub):
    requests = [infer_request("absent"), infer_request("once", fail_at=0), infer_request("echo")]
    replies = stub.ModelStreamInfer(iter(requests), metadata=[("triton_grpc_error", "true")])
    assert "absent" in next(replies).error_message
    with pytest.raises(grpc.RpcError):
        next(replies)
    assert (replies.code(), replies.details()) == (StatusCode.INVALID_ARGUMENT, "scripted failure")


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"responses": 3}, [False, False, True]),
        ({"responses": 0}, []),
        ({"responses": 0, "triton_enable_empty_final_response": True}, [True]),
        ({"separate_final": True}, [False]),
        ({"separate_final": True, "triton_enable_empty_final_response": True}, [False, True]),
    ],
)
def test_decoupled_responses(stub, parameters, expected):
    replies = stream_all(stub, infer_request("many", request_id="a", **parameters))
    assert finals(replies) == expected
    for reply in replies:
        response = reply.infer_response
        assert (response.model_name, response.id) == ("many", "a")
        assert response.model_version == ("1" if response.outputs else "")


def test_a_decoupled_model_needs_a_stream(stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(infer_request("many"))
    assert caught.value.code() == StatusCode.UNIMPLEMENTED


def test_decoupled_responses_wait_for_nothing_and_cancelling_reaches_the_model(server, stub):
    before = failures(server, "many")
    requests = [
        infer_request("many", request_id="never", delay_ms=FOREVER_MS),
        infer_request("echo", request_id="plain"),
        infer_request("once", request_id="never either", delay_ms=FOREVER_MS),
        infer_request("many", request_id="decoupled"),
    ]
    replies = stub.ModelStreamInfer(iter(requests), timeout=TIMEOUT_S)
    assert set(ids([next(replies), next(replies)])) == {"plain", "decoupled"}
    replies.cancel()
    wait_until(lambda: failures(server, "many") == before + 1)


def test_a_stream_with_too_much_in_flight_pauses_alone(server):
    with Connection(server) as connection:
        stream = connection.open("ModelStreamInfer")
        connection.send(stream, framed(infer_request("once", delay_ms=FOREVER_MS)))
        before = server.stats("echo")["inference_count"]
        request = framed(infer_request("echo", np.zeros(200, np.float32)))
        connection.send(stream, request * 4000)
        wait_until(lambda: server.stats("echo")["inference_count"] >= before + 1023)
        assert connection.call(request).status == 0
        assert server.stats("echo")["inference_count"] == before + 1024
        assert connection.h2.local_flow_control_window(stream) < 1 << 20


def test_a_reader_that_stalls_holds_the_model_back_and_is_cancelled(serve, models):
    server = serve(models, "--idle-timeout-secs=2")
    with Connection(server) as connection:
        connection.reading = False
        connection.open("ModelStreamInfer")  # Or the connection would be closed as unused.
        request = infer_request("flood", np.zeros(10_000, np.float32), responses=1_000_000)
        answer = connection.call(framed(request), "ModelStreamInfer")
        assert answer.reset == 8  # CANCEL
        wait_until(lambda: failures(server, "flood") == 1)
        assert sum(server.metrics().values("script_responses_total")) < 2000
        assert connection.call(framed(infer_request("echo"))).status == 0


@pytest.mark.parametrize("reset", [False, True])
def test_a_write_that_the_peer_never_takes_is_given_up(serve, models, reset):
    server = serve(models, "--idle-timeout-secs=2", "--log-verbose=1")
    with Connection(server) as connection:
        connection.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
        stream = connection.open("ModelStreamInfer")
        request = infer_request("flood", np.zeros(900_000, np.float32), responses=1_000_000)
        connection.send(stream, framed(request))
        if reset:
            wait_until(lambda: sum(server.metrics().values("script_responses_total")) > 0)
            connection.socket.recv(1 << 16)
            connection.h2.reset_stream(stream)
            connection.flush()
        else:
            server.wait_for_log("connection: the client read nothing")
        wait_until(lambda: failures(server, "flood") == 1)


def test_a_slow_reader_gets_everything(server):
    request = infer_request("flood", np.zeros(10_000, np.float32), responses=500)
    with Connection(server) as connection:
        answer = connection.call(framed(request), "ModelStreamInfer")
    assert answer.status == 0
    assert answer.body.count(request.raw_input_contents[0]) == 500


def test_stopping_answers_what_is_in_flight_and_ends_the_stream(serve, models):
    server = serve(models)
    requests = queue.Queue()
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        replies = call(iter(requests.get, None), timeout=TIMEOUT_S)
        requests.put(infer_request("many", responses=2, delay_ms=200))
        assert finals([next(replies)]) == [False]
        server.process.popen.send_signal(signal.SIGTERM)
        assert finals([next(replies)]) == [True]
        assert replies.code() == StatusCode.UNAVAILABLE
        assert "stopping" in replies.details()
        requests.put(None)
    assert server.process.wait() == 0


def test_forwarded_metadata_reaches_the_model(serve, models):
    server = serve(models, "--grpc-header-forward-pattern=^CALL$")
    with Connection(server) as connection:
        request = framed(infer_request("once"))
        answer = connection.call(request, "ModelStreamInfer", {"call": "named-in-metadata"})
    reply = service_pb2.ModelStreamInferResponse.FromString(bytes(answer.body[5:]))
    assert "named-in-metadata" in reply.error_message
