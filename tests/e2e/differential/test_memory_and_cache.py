"""Shared memory and the response cache, which need servers with flags of their own."""

import numpy as np
import pytest

from harness import Repository, Server, Triton, tensor_config
from harness.regions import create_region, placed

from . import differences
from .pair import Pair
from .questions import (
    PARAMETER_FIELDS,
    Failure,
    add_python,
    field,
    get,
    grpc_request,
    infer,
    post,
    rpc,
)

pytestmark = pytest.mark.full

CACHE = "--cache-config=local,size=1048576"
CONFIG = tensor_config("input", "INPUT0", "FP32", [-1, -1])
CONFIG += tensor_config("output", "OUTPUT0", "FP32", [-1, -1])
VALUES = np.float32([[1, 2, 3, 4]])
SYSTEM = "/v2/systemsharedmemory"


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    add_python(repository, "plain", "echo", CONFIG)
    add_python(repository, "cached", "echo", CONFIG + "response_cache { enable: true }")
    with (
        Server(repository, CACHE, "--allow-client-shm=true") as thalassa,
        Triton(repository, CACHE) as triton,
    ):
        yield Pair(triton, thalassa)


@pytest.fixture
def region(both):
    with create_region(64) as made:
        body = {"key": made.key, "offset": 0, "byte_size": 64}
        assert both.agree(post(f"{SYSTEM}/region/r/register", body)) is None
        yield made
        assert both.agree(post(f"{SYSTEM}/unregister")) is None


def through(protocol, region, source, target):
    """Answers with the reply and the region's bytes."""
    tensor = {"name": "INPUT0", "shape": [1, 4], "datatype": "FP32"}
    if protocol == "http":
        body = {
            "inputs": [tensor | {"parameters": source}],
            "outputs": [{"name": "OUTPUT0", "parameters": target}],
        }
        question = post("/v2/models/plain/infer", body)
    else:
        request = grpc_request("plain", {})
        ends = [
            (request.inputs.add(**tensor), source),
            (request.outputs.add(name="OUTPUT0"), target),
        ]
        for end, parameters in ends:
            for name, value in parameters.items():
                setattr(end.parameters[name], PARAMETER_FIELDS[type(value)], value)
        question = rpc("ModelInfer", request)

    def ask(server):
        with region.path.open("r+b") as file:
            file.write(VALUES.tobytes().ljust(64, b"\0"))
        return question(server), region.path.read_bytes()

    return ask


def test_status(both, region):
    assert both.agree(get(f"{SYSTEM}/status"))[0]["key"] == region.key
    assert both.agree(rpc("SystemSharedMemoryStatus", name="r"))["regions"]["r"]["name"] == "r"
    assert both.agree(get("/v2/cudasharedmemory/status")) == []


def test_duplicate_and_unknown_names(both, region):
    again = {"key": region.key, "byte_size": 8}
    assert both.agree(post(f"{SYSTEM}/region/r/register", again)) == Failure(400)
    assert isinstance(both.agree(rpc("SystemSharedMemoryRegister", name="r", **again)), Failure)
    assert both.agree(post(f"{SYSTEM}/region/absent/unregister")) is None
    assert both.agree(rpc("SystemSharedMemoryStatus", name="absent")) == Failure("NOT_FOUND")
    assert isinstance(both.agree(get(f"{SYSTEM}/region/absent/status")), Failure)


def test_a_clients_mistake_is_not_an_internal_error(both, region):
    def register(key, size):
        return rpc("SystemSharedMemoryRegister", name="s", key=key, byte_size=size)

    cramped = field(through("grpc", region, placed("r", 16), placed("r", 8, 32)), 0)
    for question, code in [
        (register(f"{region.key}-absent", 8), "NOT_FOUND"),
        (register(region.key, 65), "INVALID_ARGUMENT"),
        (cramped, "INVALID_ARGUMENT"),
    ]:
        both.differ(
            differences.REGION_ERRORS, question, triton=Failure("INTERNAL"), thalassa=Failure(code)
        )


def test_inference(both, region, protocol):
    _, content = both.agree(through(protocol, region, placed("r", 16), placed("r", 20, 32)))
    assert content[32:48] == VALUES.tobytes()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (placed("absent", 16), placed("r", 16, 32)),
        (placed("r", 16, 64), placed("r", 16, 32)),
        (placed("r", 16), placed("r", 16, 32) | {"classification": 1}),
    ],
)
def test_bad_inference(both, region, protocol, source, target):
    assert isinstance(both.agree(field(through(protocol, region, source, target), 0)), Failure)


def test_cache_statistics(both, protocol):
    for value in (1, 1, 2, 1):
        both.agree(infer(protocol, "cached", {"INPUT0": np.float32([[value, len(protocol)]])}))

    def counts(server):
        stats, metrics = server.stats("cached"), server.metrics()
        series = {(s.name, s.labels.get("model")) for s in metrics.samples if "cache" in s.name}
        return {
            **{name: each["count"] for name, each in stats["inference_stats"].items()},
            **{name: stats[name] for name in ("inference_count", "execution_count")},
            "series": series,
            "hits": metrics.value("nv_cache_num_hits_per_model", model="cached"),
            "misses": metrics.value("nv_cache_num_misses_per_model", model="cached"),
        }

    assert both.agree(counts)["cache_hit"] >= 2


def test_the_cache_key_has_shapes(both):
    both.agree(infer("http", "cached", {"INPUT0": VALUES}))
    question = infer("http", "cached", {"INPUT0": VALUES.reshape(2, 2)})
    shape = field(question, "outputs", 0, "shape")
    both.differ(differences.CACHE_KEY, shape, triton=[1, 4], thalassa=[2, 2])
