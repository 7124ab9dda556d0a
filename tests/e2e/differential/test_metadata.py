"""What a server says about itself and its models."""

import numpy as np
import pytest

from harness import Server, Triton, json_input, tensor_config, triton

from . import differences
from .pair import Pair
from .questions import Failure, add_python, field, get, http, infer, post, rpc

pytestmark = pytest.mark.full

PLAIN = tensor_config("input", "INPUT0", "FP32", [-1]) + tensor_config(
    "output", "OUTPUT0", "FP32", [-1]
)
RICH = (
    "max_batch_size: 8\n"
    + tensor_config("input", "INPUT0", "BYTES", [1], "reshape { shape: [] }")
    + tensor_config("input", "INPUT1", "UINT8", [3, -1, -1], "format: FORMAT_NCHW optional: true")
    + tensor_config("output", "OUTPUT0", "INT64", [4], "reshape { shape: [2, 2] }")
    + tensor_config("output", "OUTPUT1", "FP16", [2], 'label_filename: "labels.txt"')
    + """
    instance_group [{ kind: KIND_CPU }]
    parameters { key: "colour" value { string_value: "blue" } }
    metric_tags { key: "team" value: "search" }
    dynamic_batching {
      max_queue_delay_microseconds: 100
      priority_levels: 2
      default_priority_level: 2
      default_queue_policy { max_queue_size: 7 default_timeout_microseconds: 5000000000 }
      priority_queue_policy { key: 1 value { timeout_action: DELAY } }
    }
    """
)
MODELS = ["versioned", "rich", "completing"]
ROW = {"INPUT0": np.ones(2, np.float32)}


def add_models(repository):
    policy = "version_policy { specific { versions: [2, 10] } }"
    add_python(repository, "versioned", "echo", PLAIN + policy, versions=[1, 2, 10])
    add_python(repository, "rich", "echo", RICH, files={"labels.txt": "no\nyes\n"})
    add_python(repository, "completing", "completing", "")


def test_oracle_is_the_recorded_version(pair):
    assert get("/v2")(pair.triton)["version"] == triton.VERSION


def test_server_metadata(pair):
    for question in (get("/v2"), rpc("ServerMetadata")):
        assert pair.agree(field(question, sorted)) == ["extensions", "name", "version"]
        pair.agree(field(question, "name"))
        assert "system_shared_memory" in pair.agree(field(question, "extensions"))


def test_shared_memory_without_its_flag(pair):
    question = post("/v2/systemsharedmemory/region/r/register", {"key": "/absent", "byte_size": 8})
    pair.differ(differences.CLIENT_SHM_FLAG, question, triton=Failure(500), thalassa=Failure(501))


def test_health(pair):
    for path in ("health/live", "health/ready", "models/rich/ready"):
        assert pair.agree(get(f"/v2/{path}")) is None
    assert pair.agree(rpc("ServerLive")) == {"live": True}
    assert pair.agree(rpc("ServerReady")) == {"ready": True}
    assert pair.agree(rpc("ModelReady", name="versioned", version="2")) == {"ready": True}


@pytest.mark.parametrize("model", MODELS)
def test_model_metadata(pair, model):
    assert pair.agree(get(f"/v2/models/{model}"))["inputs"]
    assert pair.agree(rpc("ModelMetadata", name=model))["inputs"]


@pytest.mark.parametrize("model", MODELS)
def test_config(pair, model):
    assert pair.agree(rpc("ModelConfig", name=model))["config"]["input"]
    assert pair.agree(get(f"/v2/models/{model}/config"))["input"]


def test_index(pair):
    assert pair.agree(post("/v2/repository/index"))
    assert pair.agree(post("/v2/repository/index", {"ready": True}))
    assert pair.agree(rpc("RepositoryIndex"))["models"]


def test_hidden_and_temporary_folders(repository):
    add_python(repository, "plain", "echo", PLAIN)
    for name in (".ipynb_checkpoints", "__MACOSX"):
        (repository.path / name).mkdir()
    index = field(post("/v2/repository/index"), lambda rows: [row["name"] for row in rows])
    with Triton(repository, "--exit-on-error=false") as oracle, Server(repository) as thalassa:
        both = Pair(oracle, thalassa)
        both.differ(
            differences.HIDDEN_FOLDERS, index, triton=["__MACOSX", "plain"], thalassa=["plain"]
        )
        both.differ(
            differences.HIDDEN_FOLDERS, get("/v2/health/ready"), triton=Failure(400), thalassa=None
        )


def test_versions(pair, protocol):
    assert pair.agree(infer(protocol, "versioned", ROW))["model_version"] == "10"
    assert pair.agree(infer("http", "versioned/versions/2", ROW))["model_version"] == "2"
    assert pair.agree(infer("grpc", "versioned", ROW, model_version="2"))["model_version"] == "2"
    assert pair.agree(get("/v2/models/versioned/versions/2"))["versions"] == ["2"]


@pytest.mark.parametrize("model", ["absent", "versioned/versions/1", "versioned/versions/x"])
@pytest.mark.parametrize("suffix", ["", "/ready", "/config", "/stats", "/infer"])
def test_unknown_model_over_http(pair, model, suffix):
    method = "POST" if suffix == "/infer" else "GET"
    body = {"inputs": [json_input(*each) for each in ROW.items()]}
    assert isinstance(pair.agree(http(method, f"/v2/models/{model}{suffix}", body)), Failure)


@pytest.mark.parametrize(("name", "version"), [("absent", ""), ("versioned", "1"), ("rich", "x")])
@pytest.mark.parametrize(
    "method", ["ModelMetadata", "ModelConfig", "ModelStatistics", "ModelReady"]
)
def test_unknown_model_over_grpc(pair, name, version, method):
    pair.agree(rpc(method, name=name, version=version))


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v2/nothing"),
        ("POST", "/v2"),
        ("POST", "/v2/health/live"),
        ("POST", "/v2/models/rich"),
        ("GET", "/v2/models/rich/infer"),
        ("GET", "/v2/repository/index"),
        ("POST", "/v2/repository/models/rich/load"),
        ("POST", "/v2/repository/models/rich/unload"),
    ],
)
def test_refused_routes(pair, method, path):
    assert isinstance(pair.agree(http(method, path)), Failure)


def test_an_error_keeps_the_words_that_clients_match(pair):
    words = "Request for unknown model: 'absent' is not found"

    def after_those_words(server):
        return server.get("/v2/models/absent").error.split(words)[1] != ""

    pair.differ(differences.WORDING, after_those_words, triton=False, thalassa=True)
