"""The response cache."""

import itertools
import zlib

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from harness import infer, make_inputs, serve_and_fail, tensor_config
from harness.regions import create_region

CACHED = "response_cache { enable: true }\n"
PORTS = tensor_config("input", "INPUT0", "INT32", [-1])
PORTS += tensor_config("output", "OUTPUT0", "INT32", [-1])
SIZE = 1 << 20
ADDING = """
    import triton_python_backend_utils as pb_utils

    class TritonPythonModel:
        def execute(self, requests):
            array = requests[0].inputs()[0].as_numpy()
            if array[0] < 0:
                return [pb_utils.InferenceResponse(error=pb_utils.TritonError("negative"))]
            return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", array + {})])]
"""
CALLING = """
    import triton_python_backend_utils as pb_utils

    class TritonPythonModel:
        def execute(self, requests):
            inputs = requests[0].inputs()
            call = pb_utils.InferenceRequest(
                model_name="{}", inputs=inputs, requested_output_names=[]).exec()
            same = pb_utils.Tensor("OUTPUT0", inputs[0].as_numpy())
            return [pb_utils.InferenceResponse([same]) if call.has_error() else call]
"""
FRESH = itertools.count(1)


def ensemble_of(step):
    return f"""platform: "ensemble" {PORTS} ensemble_scheduling {{ step {{
        model_name: "{step}" model_version: -1
        input_map {{ key: "INPUT0" value: "INPUT0" }}
        output_map {{ key: "OUTPUT0" value: "OUTPUT0" }} }} }}\n"""


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    add = module_repository.add_identity
    for name in ("echo", "counted"):
        add(name, datatype="INT32", extra=CACHED)
    add("plain", datatype="INT32")
    add("pair", datatype=["INT32", "INT32"], dims=[-1, -1], extra=CACHED)
    ordered = "dynamic_batching { preserve_ordering: true }"
    add("ordered", datatype="INT32", max_batch_size=2, extra=CACHED + ordered)
    module_repository.add_python("adding", ADDING.format(1), PORTS + CACHED)
    module_repository.add("inner", ensemble_of("adding"))
    module_repository.add("outer", ensemble_of("inner") + CACHED)
    return module_serve(
        module_repository,
        f"--cache-config=local,size={SIZE}",
        "--model-control-mode=explicit",
        "--load-model=*",
        "--allow-client-shm=true",
        "--metrics-config=summary_latencies=true",
    )


def fresh(count=2):
    return np.full(count, next(FRESH), np.int32)


def count(server, model, member="cache_hit"):
    return server.stats(model)["inference_stats"][member]["count"]


def hits(server, model, arrays, protocol="http", **options):
    """Whether the cache answered a request to an identity model, which must be right either way."""
    arrays = arrays if isinstance(arrays, dict) else {"INPUT0": arrays}
    before = count(server, model)
    for name, array in infer(server.client(protocol), model, arrays, **options).items():
        assert np.array_equal(array, arrays[name.replace("OUT", "IN")])
    return count(server, model) > before


@pytest.mark.parametrize("size", [2, 50_000])
def test_a_repeat_is_a_hit(server, protocol, size):
    array = fresh(size)
    assert not hits(server, "echo", array, protocol)
    assert hits(server, "echo", array, protocol, request_id="another", priority=1)
    array[-1] = 0
    assert not hits(server, "echo", array, protocol)


def test_a_model_must_ask_for_it(server):
    assert [hits(server, "plain", np.int32([1])) for _ in range(2)] == [False, False]
    assert not server.metrics().values("nv_cache_num_hits_per_model", model="plain")


def test_statistics_and_metrics(server):
    for value in (1, 1, 2, 1, 2):
        hits(server, "counted", np.int32([value]))
    stats = server.stats("counted")
    assert (stats["inference_count"], stats["execution_count"]) == (2, 2)
    members = ["success", "queue", "cache_hit", "cache_miss", "compute_infer"]
    assert [count(server, "counted", each) for each in members] == [5, 5, 3, 2, 2]
    metrics = server.metrics()
    for kind, plural, expected in [("hit", "hits", 3), ("miss", "misses", 2)]:
        ns = stats["inference_stats"][f"cache_{kind}"]["ns"]
        assert ns > 0
        assert metrics.value(f"nv_cache_num_{plural}_per_model", model="counted") == expected
        assert metrics.value(f"nv_cache_{kind}_duration_per_model", model="counted") == ns // 1000
        summary = f"nv_cache_{kind}_summary_per_model_count"
        assert metrics.value(summary, model="counted") == expected


def test_the_key_covers_all_that_an_answer_depends_on(server):
    a, b = fresh(4).reshape(2, 2), fresh(4).reshape(2, 2)
    both = {"INPUT0": a, "INPUT1": b}
    requests = [
        (both, {}),
        ({"INPUT0": b, "INPUT1": a}, {}),
        ({"INPUT0": a.reshape(1, 4), "INPUT1": b}, {}),
        *((both, {"parameters": {"p": value}}) for value in (1, 2, "1", True, 1.0)),
        (both, {"parameters": {"q": 1}}),
        *(
            (both, {"outputs": [tritonclient.grpc.InferRequestedOutput(f"OUTPUT{n}")]})
            for n in "01"
        ),
    ]
    for expected in (False, True):
        for arrays, options in requests:
            assert hits(server, "pair", arrays, "grpc", **options) == expected, options


def test_the_order_of_inputs_and_parameters_is_not_in_the_key(server):
    a, b = fresh().reshape(1, 2), fresh().reshape(1, 2)
    assert not hits(server, "pair", {"INPUT0": a, "INPUT1": b}, parameters={"x": 1, "y": 2})
    assert hits(server, "pair", {"INPUT1": b, "INPUT0": a}, parameters={"y": 2, "x": 1})


def test_keys_with_one_hash_are_told_apart(server):
    """Adding its polynomial to a message keeps its CRC-32, whatever comes before."""
    first = fresh()
    second = first ^ np.frombuffer((0x1DB710641).to_bytes(8, "little"), np.int32)
    assert zlib.crc32(b"any" + first.tobytes()) == zlib.crc32(b"any" + second.tobytes())
    assert [hits(server, "echo", each) for each in (first, second, second)] == [False, False, True]


def test_the_least_recently_used_go_first(server):
    a, b, c, d = (fresh(SIZE // 28) for _ in range(4))  # Three fit, each with its answer.
    assert not any(hits(server, "echo", each) for each in (a, b, c))
    assert hits(server, "echo", a)
    assert not hits(server, "echo", d)
    assert [hits(server, "echo", each) for each in (a, c, d, b)] == [True, True, True, False]
    metrics = server.metrics()
    assert metrics.value("nv_cache_num_entries") == 3
    assert metrics.value("nv_cache_num_evictions") >= 2
    assert 6 / 7 < metrics.value("nv_cache_util") < 0.9


@pytest.mark.parametrize("size", [SIZE // 6, SIZE // 2])
def test_what_cannot_fit_evicts_nothing(server, size):
    small, large = fresh(), fresh(size)
    assert not any(hits(server, "echo", each) for each in (small, large, large))
    assert hits(server, "echo", small)


def test_failures_are_not_kept(server):
    before = count(server, "adding")
    for _ in range(2):
        with pytest.raises(InferenceServerException, match="negative"):
            infer(server.http_client(), "adding", {"INPUT0": np.int32([-1])})
    assert count(server, "adding") == before


def test_an_ensemble_is_cached_and_an_update_is_never_stale(server, module_repository):
    client = server.http_client()

    def answers():
        ask = {"INPUT0": np.int32([100])}
        return [infer(client, model, ask)["OUTPUT0"][0] for model in ("outer", "outer", "adding")]

    assert answers() == [101] * 3
    assert (count(server, "outer"), count(server, "inner", "success")) == (1, 1)
    module_repository.add_python("adding", ADDING.format(20), PORTS + CACHED)
    client.load_model("adding")
    assert answers() == [120] * 3


def test_no_answer_outlives_a_model_that_was_called_for_it(serve, repository):
    repository.add("front", ensemble_of("caller") + CACHED)
    repository.add_python("caller", CALLING.format("middle"), PORTS + CACHED)
    repository.add("middle", ensemble_of("relay"))
    repository.add_python("relay", CALLING.format("leaf"), PORTS)
    flags = "--cache-config=local,size=1M", "--model-control-mode=explicit", "--load-model=*"
    server = serve(repository, *flags)
    client = server.http_client()

    def answers():
        ask = {"INPUT0": np.int32([100])}
        return {infer(client, model, ask)["OUTPUT0"][0] for model in ("front", "caller") * 2}

    assert answers() == {100}
    for step in 3, 40:
        repository.add_python("leaf", ADDING.format(step), PORTS)
        client.load_model("leaf")
        assert answers() == {100 + step}
    runs = count(server, "relay", "success")
    repository.add_identity("unrelated")
    client.load_model("unrelated")
    assert answers() == {140}
    assert count(server, "relay", "success") == runs
    client.unload_model("leaf")
    assert answers() == {100}


def test_a_hit_is_classified_and_reaches_shared_memory(server):
    client, array = server.grpc_client(), np.int32([next(FRESH), 9999])
    inputs = make_inputs(client, {"INPUT0": array})
    before = count(server, "echo")
    top = tritonclient.grpc.InferRequestedOutput("OUTPUT0", class_count=1)
    for _ in range(2):
        (best,) = client.infer("echo", inputs, outputs=[top]).as_numpy("OUTPUT0")
        assert best.startswith(b"9999")
    with create_region(16) as region:
        client.register_system_shared_memory(region.name, region.key, 16)
        for offset in (0, 8):
            output = tritonclient.grpc.InferRequestedOutput("OUTPUT0")
            output.set_shared_memory(region.name, 8, offset)
            client.infer("echo", inputs, outputs=[output])
        assert region.path.read_bytes() == array.tobytes() * 2
    assert count(server, "echo") == before + 2


def test_a_stream_whose_order_is_preserved_passes_the_cache_by(server):
    array, client = fresh().reshape(1, 2), server.grpc_client()
    assert [hits(server, "ordered", array) for _ in range(2)] == [False, True]
    client.start_stream(lambda result, error: None)
    client.async_stream_infer("ordered", make_inputs(client, {"INPUT0": array}))
    client.stop_stream()
    assert (count(server, "ordered", "success"), count(server, "ordered")) == (3, 1)


def test_the_older_flag(serve, repository):
    repository.add_identity("echo", datatype="INT32", extra=CACHED)
    server = serve(repository, "--response-cache-byte-size=100000")
    assert [hits(server, "echo", np.int32([1])) for _ in range(2)] == [False, True]
    assert "no effect" not in server.log


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--cache-config=redis,password=hunter2"], "no 'redis' cache; write local,size="),
        (["--cache-config=local,bytes=1"], "no setting 'bytes'"),
        (["--cache-config=local,size=big"], "--cache-config: 'big'"),
        (["--cache-config=local,size=9", "--response-cache-byte-size=9"], "only one"),
    ],
)
def test_bad_flags_stop_the_start(repository, flags, words):
    log = serve_and_fail(repository, *flags).log
    assert words in log
    assert "hunter2" not in log


def test_sequences_and_decoupled_models_are_refused(repository):
    repository.add_identity("a", extra=CACHED + "model_transaction_policy { decoupled: true }")
    repository.add_identity("b", max_batch_size=1, extra=CACHED + "sequence_batching {}")
    log = serve_and_fail(repository, "--cache-config=local,size=1M").log
    assert "a decoupled model cannot be cached" in log
    assert "a sequence model cannot be cached" in log
