"""The hooks of a model.py and what it can use. Tests of `server` also run on the real Triton."""

import json

import numpy as np
import pytest

from harness import Triton, infer, json_input, serve_and_fail, tensor_config, wait_until
from harness.models.python_models import config, source
from harness.paths import environment_of

ONE = {"IN": np.array([1], np.int32)}
ONE_AS_JSON = {"inputs": [json_input("IN", ONE["IN"])]}

FACTS = """
    import beside_versions, beside_model
    from . import relative

    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        return [report({
            "args": self.args,
            "directory": pb_utils.get_model_dir(),
            "module": __name__,
            "imports": [self.beside_versions.N, self.beside_model.N, self.relative.N],
            "id": request.request_id(),
            "outputs": sorted(request.requested_output_names()),
            "parameters": json.loads(request.parameters()),
            "defaults": [request.correlation_id(), request.flags(), request.timeout(),
                         request.is_cancelled(), request.trace().get_context()],
            "tensor": [[t.name(), t.shape(), t.is_cpu()] for t in request.inputs()],
        }) for request in requests]
"""
COMPLETED = """
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "IN", "data_type": "TYPE_INT32", "dims": [2]})
        config.add_input({"name": "EXTRA", "data_type": "TYPE_BOOL", "dims": [1], "optional": True})
        config.add_output({"name": "OUT", "data_type": "TYPE_INT32", "dims": [2]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        self.factor = json.loads(args["model_config"])["max_batch_size"]

    async def execute(self, requests):
        await asyncio.sleep(0)
        assert pb_utils.get_input_tensor_by_name(requests[0], "EXTRA") is None
        return [answer(value(request) * self.factor) for request in requests]
"""
FAILING = """
    def execute(self, requests):
        how = json.loads(requests[0].parameters())["how"]
        if how == "raise":
            raise pb_utils.TritonModelException("raised on purpose")
        if how == "short":
            return []
        if how == "sender":
            requests[0].get_response_sender().send(answer(value(requests[0])), FINAL)
            return [None]
        error = pb_utils.TritonError("failed on purpose", getattr(pb_utils.TritonError, how))
        return [answer(value(requests[0]), error=error)]
"""
DLPACK = """
    def execute(self, requests):
        doubled = np.from_dlpack(requests[0].inputs()[0]) * 2
        capsule = pb_utils.Tensor.from_dlpack("middle", doubled).to_dlpack()
        return [pb_utils.InferenceResponse([pb_utils.Tensor.from_dlpack("OUT", capsule)])]
"""
OBSERVED = """
    def initialize(self, args):
        family = pb_utils.MetricFamily
        self.families = [
            family(name="seen_total", description="Values seen", kind=family.COUNTER),
            family(name="last_value", description="The last value", kind=family.GAUGE),
            family(name="value_sizes", description="Values by size", kind=family.HISTOGRAM),
        ]
        self.seen = self.families[0].Metric(labels={"model": args["model_name"]})
        self.last = self.families[1].Metric()
        self.sizes = self.families[2].Metric(labels={}, buckets=[1, 10])

    def execute(self, requests):
        for each in value(requests[0]).tolist():
            self.seen.increment(1)
            self.last.set(each)
            self.sizes.observe(each)
        for level in ("error", "warn", "info", "verbose"):
            getattr(pb_utils.Logger, "log_" + level)(f"at level {level}, 100%s")
        return [report([self.seen.value(), self.last.value()])]
"""


@pytest.fixture(scope="module")
def models(module_repository):
    add = module_repository.add_python
    add(
        "facts",
        source(FACTS),
        config("INT32", "BYTES", 'parameters { key: "k" value { string_value: "v" } }'),
        versions=[3],
        files={"beside_versions.py": "N = 1"},
        version_files={"beside_model.py": "N = 2", "relative.py": "N = 3"},
    )
    add("completed", source(COMPLETED))
    add("failing", source(FAILING), config())
    add("observed", source(OBSERVED), config("INT32", "BYTES"))
    return module_repository


@pytest.fixture(scope="module", params=["ours", pytest.param("triton", marks=pytest.mark.full)])
def server(request, module_serve, models):
    if request.param == "ours":
        yield module_serve(models)
    else:
        with Triton(models) as oracle:
            yield oracle


def reported(client, model, inputs=ONE, **options):
    return json.loads(infer(client, model, inputs, **options)["OUT"][0])


def test_initialize_gets_its_arguments(server, models):
    arguments = reported(server.client("http"), "facts")["args"]
    seen = json.loads(arguments.pop("model_config"))
    assert arguments == {
        "model_instance_kind": "CPU",
        "model_instance_name": "facts_0_0",
        "model_instance_device_id": "0",
        "model_repository": f"{models}/facts",
        "model_version": "3",
        "model_name": "facts",
    }
    assert (seen["max_batch_size"], seen["parameters"]) == (0, {"k": {"string_value": "v"}})
    expected = {"name": "IN", "data_type": "TYPE_INT32", "dims": [-1], "optional": False}
    assert expected.items() <= seen["input"][0].items()


def test_a_model_finds_its_folder_and_its_modules(server, models):
    facts = reported(server.client("http"), "facts")
    assert facts["directory"] == f"{models}/facts/3"
    assert (facts["module"], facts["imports"]) == ("3.model", [1, 2, 3])


def test_a_request_describes_itself(server, protocol):
    parameters = {"text": 'é"', "count": -7, "on": True}
    facts = reported(server.client(protocol), "facts", request_id="r1", parameters=parameters)
    assert (facts["id"], facts["outputs"], facts["parameters"]) == ("r1", ["OUT"], parameters)
    assert facts["defaults"] == [0, 0, 0, False, None]
    assert facts["tensor"] == [["IN", [1], True]]


def test_auto_complete_writes_the_config(server):
    completed = server.get("/v2/models/completed/config").ok()
    assert completed["max_batch_size"] == 4
    assert "dynamic_batching" in completed
    inputs = [(each["name"], each["dims"], each["optional"]) for each in completed["input"]]
    assert inputs == [("IN", [2], False), ("EXTRA", [1], True)]
    outputs = infer(server.client("grpc"), "completed", {"IN": np.array([[1, 2]], np.int32)})
    assert outputs["OUT"].tolist() == [[4, 8]]


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        ("INTERNAL", 500, "failed on purpose"),
        ("NOT_FOUND", 404, "failed on purpose"),
        ("UNAVAILABLE", 503, "failed on purpose"),
        ("UNSUPPORTED", 501, "failed on purpose"),
        ("INVALID_ARG", 400, "failed on purpose"),
        ("UNKNOWN", 400, "failed on purpose"),
        ("ALREADY_EXISTS", 400, "failed on purpose"),
        ("CANCELLED", 400, "failed on purpose"),
        ("raise", 500, "raised on purpose"),
        ("short", 500, "failing_0_0"),
    ],
)
def test_a_failure_has_its_status_and_the_model_lives_on(server, how, status, words):
    reply = server.post("/v2/models/failing/infer", {**ONE_AS_JSON, "parameters": {"how": how}})
    assert reply.status == status
    assert words in reply.error
    outputs = infer(server.client("http"), "failing", ONE, parameters={"how": "sender"})
    assert outputs["OUT"].tolist() == [1]


def test_dlpack_with_numpy(serve, repository):
    """Not on the real Triton, whose worker hangs on a capsule that NumPy made."""
    repository.add_python("m", source(DLPACK), config("FP16", "FP16"))
    client = serve(repository).client("grpc")
    outputs = infer(client, "m", {"IN": np.array([1.5, -2], np.float16)})
    np.testing.assert_array_equal(outputs["OUT"], np.array([3, -4], np.float16), strict=True)


def test_custom_metrics_and_log_messages(server):
    values = {"IN": np.array([1, 5, 50], np.int32)}
    assert reported(server.client("http"), "observed", values) == [3, 50]
    metrics = server.metrics()
    assert metrics.value("seen_total", model="observed") == 3
    assert metrics.value("last_value") == 50
    assert metrics.values("value_sizes_bucket") == [1, 2, 3]
    assert metrics.value("value_sizes_sum") == 56
    assert "# HELP seen_total Values seen\n# TYPE seen_total counter" in metrics.text
    for letter, level in zip("EWI", ("error", "warn", "info"), strict=True):
        server.wait_for_log(rf"(?m)^(\S+ )?{letter}.*at level {level}, 100%s")
    assert "at level verbose" not in server.log


def test_verbose_messages_show_when_asked_for(serve, repository):
    repository.add_python("observed", source(OBSERVED), config("INT32", "BYTES"))
    server = serve(repository, "--log-verbose=1")
    infer(server.client("http"), "observed", ONE)
    server.wait_for_log("at level verbose")


def test_a_deleted_metric_leaves_the_metrics_port(serve, repository):
    body = """
        def initialize(self, args):
            self.family = pb_utils.MetricFamily("brief", "", pb_utils.MetricFamily.GAUGE)
            self.metric = self.family.Metric()
            self.metric.set(7)

        def execute(self, requests):
            del self.family
            self.metric.set(8)
    """
    repository.add_python("m", source(body), config())
    server = serve(repository)
    wait_until(lambda: server.metrics().values("brief") == [7])
    assert "has been deleted" in server.post("/v2/models/m/infer", ONE_AS_JSON).error
    wait_until(lambda: server.metrics().values("brief") == [])


def test_parameters_go_both_ways(serve, repository):
    body = """
        def execute(self, requests):
            given = json.loads(requests[0].parameters())
            parameters = {"text": f"é{given['ratio']}", "count": -2**40, "on": True}
            return [answer(value(requests[0]), parameters=parameters)]
    """
    repository.add_python("m", source(body), config())
    request = {**ONE_AS_JSON, "parameters": {"ratio": 0.25}}
    response = serve(repository).post("/v2/models/m/infer", request).ok()
    assert response["parameters"] == {"text": "é0.25", "count": -(2**40), "on": True}


@pytest.mark.parametrize("prefix", ["", "async "], ids=["sync", "async"])
def test_is_ready_decides_readiness_and_finalize_runs_at_the_end(serve, repository, prefix):
    body = f"""
        state = 1

        def execute(self, requests):
            self.state = value(requests[0])[0]
            return [answer(value(requests[0]))]

        {prefix}def is_ready(self):
            return [False, True, "yes"][self.state]

        def finalize(self):
            pb_utils.Logger.log_info(f"finalized in state {{self.state}}")
    """
    repository.add_python("m", source(body), config())
    server = serve(repository)
    client = server.client("http")
    for state in (0, 1, 2, 1, 3, 1):
        infer(client, "m", {"IN": np.array([state], np.int32)})
        wait_until(lambda state=state: client.is_model_ready("m") == (state == 1))
    server.stop()
    assert "finalized in state 1" in server.log


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("def initialize(self, args): raise KeyError('no weights')", "no weights"),
        ("def auto_complete_config(config): pass", "ModelConfig"),
        (
            "def auto_complete_config(config):\n"
            "    config.add_input({'name': 'IN', 'data_type': 'TYPE_FP32', 'dims': [-1]})",
            "TYPE_FP32 for input 'IN', but its config has TYPE_INT32",
        ),
    ],
    ids=["initialize", "no-return", "conflict"],
)
def test_a_failing_hook_fails_the_load(repository, body, words):
    rest = "\ndef execute(self, requests): pass\ndef finalize(self): print('finalized', 'anyway')"
    repository.add_python("m", source(body + rest), config())
    log = serve_and_fail(repository).log
    assert words in log
    assert "finalized anyway" not in log


def test_old_numpy_names_and_outputs_unlike_the_config_work_and_warn_once(serve, repository):
    body = """
        def execute(self, requests):
            return [answer(value(requests[0]).astype(np.float).reshape(1, 1))]
    """
    folder = repository.add_python("m", source(body), config())
    server = serve(repository)
    for _ in range(2):
        output = infer(server.client("http"), "m", ONE)["OUT"]
        np.testing.assert_array_equal(output, np.array([[1.0]]), strict=True)
    server.stop()
    (alias,) = (line for line in server.log.splitlines() if "np.float " in line)
    line_number = source(body).partition("np.float")[0].count("\n") + 1
    assert f"{folder}/1/model.py:{line_number}:" in alias
    assert "write float instead" in alias
    (mismatch,) = (line for line in server.log.splitlines() if "data_type: TYPE_FP64" in line)
    assert "OUT" in mismatch


@pytest.mark.full
def test_dlpack_with_torch_carries_bf16_and_bool(serve, repository):
    body = """
        def execute(self, requests):
            import torch
            from torch.utils.dlpack import from_dlpack, to_dlpack

            tensor = requests[0].inputs()[0]
            doubled = torch.from_dlpack(tensor) + from_dlpack(tensor.to_dlpack())
            return [pb_utils.InferenceResponse([
                pb_utils.Tensor.from_dlpack("OUT", doubled),
                pb_utils.Tensor.from_dlpack("POSITIVE", to_dlpack(doubled > 0)),
            ])]
    """
    text = config("BF16", "BF16", tensor_config("output", "POSITIVE", "BOOL", [-1]))
    repository.add_python("m", source(body), text)
    server = serve(repository, "--python", environment_of("full") / "bin/python")
    request = {"inputs": [{"name": "IN", "datatype": "BF16", "shape": [2], "data": [1.5, -2]}]}
    outputs = server.post("/v2/models/m/infer", request).ok()["outputs"]
    expected = [("BF16", [3, -4]), ("BOOL", [True, False])]
    assert [(output["datatype"], output["data"]) for output in outputs] == expected
