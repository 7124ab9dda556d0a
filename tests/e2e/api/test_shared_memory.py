"""Clients' shared memory. CUDA regions run on the mock driver."""

import base64
import os
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, serialize_byte_tensor, shared_memory

from harness import make_inputs, tensor_config, wait_until
from harness.gpus import machine
from harness.procfs import open_paths
from harness.regions import create_region, placed

PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
BUDGET = 16 << 20
VALUES = np.float32([1, 2, 3, 4])
GATED = """
    import pathlib, time
    import triton_python_backend_utils as pb_utils

    class TritonPythonModel:
        def execute(self, requests):
            folder = pathlib.Path(__file__).parents[1]
            (folder / "entered").touch()
            deadline = time.monotonic() + 30
            while not (folder / "open").exists() and time.monotonic() < deadline:
                time.sleep(0.002)
            (folder / "open").unlink()
            array = requests[0].inputs()[0].as_numpy()
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", array)])]
"""


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    module_repository.add_identity("one")
    module_repository.add_identity("two", datatype=["FP32", "FP32"])
    module_repository.add_identity("text", datatype="BYTES")
    config = tensor_config("input", "INPUT0", "FP32", [-1])
    config += tensor_config("output", "OUTPUT0", "FP32", [-1])
    module_repository.add_python("gated", GATED, config + "instance_group { kind: KIND_CPU }")
    decoupled = 'backend: "script" model_transaction_policy { decoupled: true }\n'
    module_repository.add("stream", decoupled + config)
    flags = ["--allow-client-shm=true", f"--byte-budget={BUDGET}", "--allow-gpu-metrics=false"]
    return module_serve(module_repository, *flags, env=machine("8.6", "8.6"))


@pytest.fixture
def client(server, protocol):
    return server.client(protocol)


@pytest.fixture
def make(server):
    """make(SIZE) is a new region. None stays registered after the test."""
    with ExitStack() as stack:
        yield lambda size: stack.enter_context(create_region(size))
        for kind in ("system", "cuda"):
            assert server.post(f"/v2/{kind}sharedmemory/unregister").status == 200


@pytest.fixture
def region(server, make):
    """Registered, with VALUES in its first 16 of 64 bytes."""
    made = make(64)
    shared_memory.set_shared_memory_region(made.handle, [VALUES])
    server.http_client().register_system_shared_memory(made.name, made.key, 64)
    return made


def tensors(protocol, name, count=4, *, source=0, target=16, room=None):
    """The arguments of a request from one place in a region to another."""
    tensor = PROTOCOLS[protocol].InferInput("INPUT0", [count], "FP32")
    tensor.set_shared_memory(name, 4 * count, source)
    output = PROTOCOLS[protocol].InferRequestedOutput("OUTPUT0")
    output.set_shared_memory(name, room or 4 * count, target)
    return {"inputs": [tensor], "outputs": [output]}


def read(region, offset, count=4):
    return np.fromfile(region.path, np.float32, count, offset=offset).tolist()


def status(client, protocol, kind="system", name=""):
    call = getattr(client, f"get_{kind}_shared_memory_status")
    if protocol == "http":
        return sorted(each["name"] for each in call(name))
    return sorted(call(name).regions)


def is_open(server, region):
    return region.path in open_paths(server.pid)


@pytest.mark.parametrize("count", [4, 1 << 19])
def test_inputs_and_outputs_at_offsets(client, protocol, make, count):
    size, values = 4 * count, np.arange(count, dtype=np.float32)
    region = make(2 * size + 24)
    shared_memory.set_shared_memory_region(region.handle, [values], offset=12)
    client.register_system_shared_memory(region.name, region.key, 2 * size + 16, offset=8)
    result = client.infer("one", **tensors(protocol, region.name, count, source=4, target=size + 8))
    output = result.get_output("OUTPUT0")
    assert list(output["shape"] if protocol == "http" else output.shape) == [count]
    got = shared_memory.get_contents_as_numpy(region.handle, np.float32, [count], size + 16)
    assert np.array_equal(got.copy(), values)
    del got  # A view keeps the region from closing.


def test_shared_and_plain_tensors_mix(client, protocol, region):
    arguments = tensors(protocol, region.name)
    arguments["inputs"] += make_inputs(client, {"INPUT1": np.float32([9])})
    arguments["outputs"].append(PROTOCOLS[protocol].InferRequestedOutput("OUTPUT1"))
    assert client.infer("two", **arguments).as_numpy("OUTPUT1").tolist() == [9]
    assert read(region, 16) == VALUES.tolist()


def test_strings(client, protocol, region):
    data = serialize_byte_tensor(np.array([b"ab", b"", b"cde"], object))
    shared_memory.set_shared_memory_region(region.handle, [data])
    tensor = PROTOCOLS[protocol].InferInput("INPUT0", [3], "BYTES")
    tensor.set_shared_memory(region.name, len(data.item()))
    assert client.infer("text", [tensor]).as_numpy("OUTPUT0").tolist() == [b"ab", b"", b"cde"]


def test_a_stream_keeps_its_order(server, make):
    counts = [1 << 18, 1, 1 << 17, 2]
    region = make(2 << 20)
    client, results = server.grpc_client(), queue.SimpleQueue()
    client.register_system_shared_memory(region.name, region.key, 2 << 20)
    client.start_stream(lambda result, error: results.put(error or result))
    for count in counts:
        client.async_stream_infer("one", **tensors("grpc", region.name, count, target=1 << 20))
    assert [results.get(timeout=30).get_output("OUTPUT0").shape[0] for _ in counts] == counts


def test_a_second_response_never_overwrites_the_first(server, region):
    client, results = server.grpc_client(), queue.SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result))
    client.async_stream_infer("stream", **tensors("grpc", region.name), parameters={"responses": 2})
    assert list(results.get(timeout=30).get_output("OUTPUT0").shape) == [4]
    assert "would overwrite its earlier response" in str(results.get(timeout=30))
    assert read(region, 16) == VALUES.tolist()


def test_register_status_and_unregister(server, client, protocol, make):
    region = make(64)
    for name in "bca":
        client.register_system_shared_memory(name, region.key, 32, offset=8)
    assert status(client, protocol) == ["a", "b", "c"]
    assert server.get("/v2/systemsharedmemory/region/b/status").ok() == [
        {"name": "b", "key": region.key, "offset": 8, "byte_size": 32}
    ]
    with pytest.raises(InferenceServerException, match="'b' already"):
        client.register_system_shared_memory("b", region.key, 8)
    client.unregister_system_shared_memory("b")
    client.unregister_system_shared_memory("b")
    client.unregister_cuda_shared_memory()
    assert status(client, protocol) == ["a", "c"]
    with pytest.raises(InferenceServerException, match="Unable to find"):
        status(client, protocol, name="b")
    assert is_open(server, region)
    client.unregister_system_shared_memory()
    assert status(client, protocol) == []
    assert not is_open(server, region)


@pytest.mark.parametrize(("size", "offset"), [(65, 0), (1, 64), (2**64 - 1, 2), (2, 2**64 - 1)])
def test_bounds_at_registration(client, make, size, offset):
    with pytest.raises(InferenceServerException, match="which has 64 bytes"):
        client.register_system_shared_memory("r", make(64).key, size, offset)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ({"source": 49}, "input 'INPUT0': Invalid offset"),
        ({"source": 2**63 - 1}, "input 'INPUT0': Invalid offset"),
        ({"target": 49}, "output 'OUTPUT0': Invalid offset"),
        ({"room": 15}, "at least 16 bytes"),
        ({"source": -1}, "shared_memory_offset"),
    ],
)
def test_bounds_at_each_use(client, protocol, region, place, words):
    with pytest.raises(InferenceServerException, match=words):
        client.infer("one", **tensors(protocol, region.name, **place))
    assert read(region, 16, 12) == [0] * 12


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shared_memory_offset": 2**64 - 8}, "Invalid offset"),
        ({"shared_memory_byte_size": 12}, "INPUT0"),
        ({"shared_memory_byte_size": None}, "no 'shared_memory_byte_size'"),
        ({"shared_memory_region": None}, "no 'shared_memory_region'"),
        ({"shared_memory_region": 3}, "a region's name"),
        ({"shared_memory_region": "absent"}, "register it first"),
        ({"binary_data_size": 0}, "only one of"),
    ],
)
def test_bad_parameters(server, region, change, words):
    tensor = {"name": "INPUT0", "shape": [4], "datatype": "FP32"}
    tensor["parameters"] = placed(region.name, 16) | change
    assert words in server.post("/v2/models/one/infer", {"inputs": [tensor]}).error


def test_a_key_names_only_shared_memory(client, protocol, make, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(bytes(64))
    region = make(64)
    link, pipe = (region.path.with_name(region.name + end) for end in ("-link", "-pipe"))
    semaphore = region.path.with_name(f"sem.{region.name}")
    with ExitStack() as stack:
        for path in (link, pipe, semaphore):
            stack.callback(path.unlink, missing_ok=True)
        link.symlink_to(outside)
        os.mkfifo(pipe)
        semaphore.write_bytes(bytes(64))
        keys = [str(outside), f"../..{outside}", "/", "..", f"{region.key}\0", f"{region.key}-no"]
        for key in [*keys, link.name, pipe.name, semaphore.name]:
            with pytest.raises(InferenceServerException, match="key"):
                client.register_system_shared_memory("r", key, 0)
    assert status(client, protocol) == []


def test_inputs_count_in_the_byte_budget(client, protocol, make):
    region = make(BUDGET + 4)
    client.register_system_shared_memory(region.name, region.key, BUDGET + 4)
    with pytest.raises(InferenceServerException, match="byte-budget"):
        client.infer("one", **tensors(protocol, region.name, BUDGET // 4 + 1, target=0))


def run_gated(server, repository, protocol, region, meanwhile):
    """Calls `meanwhile` while the model holds a request."""
    folder = repository.path / "gated"
    with ThreadPoolExecutor() as pool:
        arguments = tensors(protocol, region.name)
        running = pool.submit(lambda: server.client(protocol).infer("gated", **arguments))
        wait_until(lambda: (folder / "entered").exists())
        try:
            meanwhile()
        finally:
            (folder / "entered").rename(folder / "open")
        return running.result()


def test_unregistering_a_region_in_use(server, module_repository, client, protocol, region):
    run_gated(server, module_repository, protocol, region, client.unregister_system_shared_memory)
    assert read(region, 16) == VALUES.tolist()
    assert not is_open(server, region)


def test_shrinking_a_region(server, module_repository, client, protocol, region):
    with pytest.raises(InferenceServerException, match="has shrunk"):
        run_gated(server, module_repository, protocol, region, lambda: os.truncate(region.path, 0))
    assert region.path.stat().st_size == 0
    with pytest.raises(InferenceServerException, match=r"input 'INPUT0'.*has shrunk"):
        client.infer("one", **tensors(protocol, region.name))
    os.truncate(region.path, 64)
    client.infer("one", **tensors(protocol, region.name))


def mock_handle(region, gpu):
    return base64.b64encode((bytes([gpu]) + region.key.encode()).ljust(64, b"\0"))


def test_cuda_regions(server, client, protocol, make):
    region = make(64)
    shared_memory.set_shared_memory_region(region.handle, [VALUES], offset=4)
    client.register_cuda_shared_memory("gpu", mock_handle(region, 1), 1, 48)
    assert server.get("/v2/cudasharedmemory/status").ok() == [
        {"name": "gpu", "device_id": 1, "byte_size": 48}
    ]
    assert (status(client, protocol, "cuda"), status(client, protocol)) == (["gpu"], [])
    for target in (20, 32):
        client.infer("one", **tensors(protocol, "gpu", source=4, target=target))
        assert read(region, target) == VALUES.tolist()
    with pytest.raises(InferenceServerException, match="Invalid offset"):
        client.infer("one", **tensors(protocol, "gpu", target=33))
    with pytest.raises(InferenceServerException, match="already"):
        client.register_system_shared_memory("gpu", region.key, 8)
    client.unregister_cuda_shared_memory("gpu")
    assert not is_open(server, region)


def test_bad_cuda_registrations(server, client, make):
    region = make(64)
    for handle, device, size, words in [
        (mock_handle(region, 0), 0, 65, "allocation has 64 bytes"),
        (mock_handle(region, 0), 1, 64, "failed to open the CUDA IPC handle"),
        (mock_handle(region, 2), 2, 64, "no such GPU"),
        (base64.b64encode(b"short"), 0, 64, "raw_handle has 5 bytes"),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            client.register_cuda_shared_memory("gpu", handle, device, size)
    assert not is_open(server, region)


def test_without_the_flag_each_refusal_names_it(serve, repository, make):
    repository.add_identity("one")
    server, region = serve(repository), make(64)
    for protocol in PROTOCOLS:
        client = server.client(protocol)
        for method, arguments in [
            (client.register_system_shared_memory, ["r", region.key, 64]),
            (client.register_cuda_shared_memory, ["r", mock_handle(region, 0), 0, 64]),
            (client.get_system_shared_memory_status, []),
            (client.unregister_system_shared_memory, []),
            (client.infer, ["one", tensors(protocol, "r")["inputs"]]),
        ]:
            with pytest.raises(InferenceServerException, match="--allow-client-shm=true") as caught:
                method(*arguments)
            assert caught.value.status() in {"501", "StatusCode.UNIMPLEMENTED"}
