"""Each HTTP route's status and JSON, and how a path finds its route."""

import json
import subprocess

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer
from harness.protocols.wire import JSON_SIZE, Connection, add_models, binary_body, head, json_body
from harness.reply import send

ODD_NAME = "模型 100%"


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    add_models(module_repository)
    every_version = "version_policy { all {} }"
    module_repository.add_identity(
        "pair", dims=[2], max_batch_size=4, versions=(1, 3), extra=every_version
    )
    module_repository.add_identity(ODD_NAME, datatype="UINT8")
    module_repository.add_identity("words", datatype="BYTES")
    module_repository.add("broken", "not a config")
    return module_serve(
        module_repository,
        "--exit-on-error=false",
        r"--http-header-forward-pattern=(?i)tenant-\d|^priority$",
    )


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v2/health/live", 200),
        ("/v2/health/live?from=probe", 200),
        ("/v2/health/ready", 400),  # Because of `broken`.
        ("/v2/models/pair/ready", 200),
        ("/v2/models/pair/versions/3/ready", 200),
        ("/v2/models/pair/versions/2/ready", 400),
        ("/v2/models/broken/ready", 400),
        ("/v2/models/absent/ready", 400),
    ],
)
def test_health_is_a_status_with_no_body(server, path, status):
    reply = server.get(path)
    assert (reply.status, reply.body) == (status, b"")


@pytest.mark.parametrize(
    "headers", [{"Accept": "application/json"}, {"User-Agent": "python-httpx/0.28.1"}]
)
def test_health_is_json_for_a_client_that_needs_it(server, headers):
    assert server.get("/v2/health/live", headers).ok() == {"live": True}
    assert server.get("/v2/models/pair/ready", headers).ok() == {"ready": True}
    reply = server.get("/v2/health/ready", headers)
    assert (reply.status, reply.json()) == (400, {"ready": False})
    assert server.get("/v2/health/live", {"Accept": "*/*", "User-Agent": "curl/8"}).body == b""


def test_server_metadata(server):
    metadata = server.http_client().get_server_metadata()
    assert list(metadata) == ["name", "version", "extensions"]
    assert "binary_tensor_data" in metadata["extensions"]
    assert server.get("/v2").headers["Content-Type"] == "application/json"


def test_model_metadata(server):
    assert server.http_client().get_model_metadata("pair") == {
        "name": "pair",
        "versions": ["1", "3"],
        "platform": "identity",
        "inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [{"name": "OUTPUT0", "datatype": "FP32", "shape": [-1, 2]}],
    }


def test_config_is_not_wrapped_and_has_numbers(server):
    config = server.http_client().get_model_config("pair", "1")
    assert (config["name"], config["max_batch_size"]) == ("pair", 4)
    assert (config["input"][0]["data_type"], config["input"][0]["dims"]) == ("TYPE_FP32", [2])


def test_statistics(server):
    client = server.http_client()
    infer(client, "pair", {"INPUT0": np.ones((3, 2), np.float32)}, model_version="1")
    (stats,) = client.get_inference_statistics("pair", "1")["model_stats"]
    assert (stats["version"], stats["inference_count"], stats["execution_count"]) == ("1", 3, 1)
    assert stats["inference_stats"]["fail"] == {"count": 0, "ns": 0}
    assert [batch["batch_size"] for batch in stats["batch_stats"]] == [3]
    everything = client.get_inference_statistics()["model_stats"]
    assert {("pair", "1"), ("pair", "3"), ("echo", "1")} <= {
        (each["name"], each["version"]) for each in everything
    }


def test_the_index_is_a_bare_array_without_empty_fields(server):
    index = server.http_client().get_model_repository_index()
    assert {"name": "echo", "version": "1", "state": "READY"} in index
    assert [each for each in index if each["name"] == "broken" and each["reason"]]
    ready = server.post("/v2/repository/index", {"ready": True}).ok()
    assert ready == [each for each in index if each.get("state") == "READY"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/v1", None, 404, "/v2/models/NAME/infer"),
        ("GET", "/metrics", None, 404, "--metrics-port"),
        ("GET", "/v2/models//ready", None, 404, "no route"),
        ("GET", "/v2/models/echo/versions//ready", None, 404, "no route"),
        ("GET", "/v2/models/absent", None, 404, "absent"),
        ("GET", "/v2/models/absent/config", None, 404, "absent"),
        ("GET", "/v2/models/absent/stats", None, 400, "absent"),
        ("GET", "/v2/models/echo%2", None, 400, "%25"),
        ("GET", "/v2/models/echo%00", None, 400, "NUL"),
        ("GET", "/v2/models/echo/infer", None, 405, "takes POST"),
        ("POST", "/v2/health/live", b"", 405, "takes GET"),
        ("POST", "/v2/models/absent/infer", json_body([1]), 404, "absent"),
        ("POST", "/v2/models/echo/versions/2/infer", json_body([1]), 404, "2"),
        ("POST", "/v2/models/echo/versions/two/infer", json_body([1]), 404, "versions/NUMBER"),
        ("POST", "/v2/models/echo/infer", b"", 400, "empty"),
        ("POST", "/v2/repository/index", b'{"ready":1}', 400, "true or false"),
        ("POST", "/v2/repository/index", b"[]", 400, "object"),
        ("POST", "/v2/repository/index", b"{", 400, "JSON"),
    ],
)
def test_errors(server, method, path, body, status, words):
    reply = server.request(method, path, body)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert words in reply.error


def test_head_is_refused_without_a_body(server):
    with Connection(server, head("HEAD", "/v2") + head("GET", "/v2")) as connection:
        refusal = connection.reply(has_body=False)
        assert (refusal.status, refusal.headers["Allow"]) == (405, "GET")
        assert connection.reply().status == 200


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("load_model", ["echo"]),
        ("unload_model", ["echo"]),
        ("get_system_shared_memory_status", []),
        ("register_system_shared_memory", ["region", "/key", 8]),
        ("unregister_system_shared_memory", []),
        ("get_cuda_shared_memory_status", ["region"]),
        ("unregister_cuda_shared_memory", ["region"]),
    ],
)
def test_control_routes_reach_the_service(server, method, arguments):
    with pytest.raises(InferenceServerException) as caught:
        getattr(server.http_client(), method)(*arguments)
    assert caught.value.status() in {"501", "503"}


def test_names_are_percent_decoded(server):
    client = server.http_client()
    assert client.get_model_metadata(ODD_NAME)["name"] == ODD_NAME
    assert infer(client, ODD_NAME, {"INPUT0": np.uint8([7])})["OUTPUT0"].tolist() == [7]


def test_plain_curl(server):
    url = f"http://{server.http_address}/v2/models/echo/infer?ignored=1"
    command = ["curl", "-sS", "--noproxy", "*", url, "-d", json_body([1, 2])]
    reply = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert reply["outputs"][0]["data"] == [1, 2]


def test_a_raw_body_is_the_sole_input(server):
    reply = server.post("/v2/models/echo/infer", b"abc", {JSON_SIZE: "0"})
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.body[int(reply.headers[JSON_SIZE]) :] == b"abc"


def test_many_strings_are_checked_off_the_loop(server):
    words = np.array([b"%d" % n for n in range(20000)], object)
    assert (infer(server.http_client(), "words", {"INPUT0": words})["OUTPUT0"] == words).all()


@pytest.mark.parametrize("size", ["-1", "ten", "", "999"])
def test_a_wrong_json_size_is_named(server, size):
    reply = server.post("/v2/models/echo/infer", json_body([1]), {JSON_SIZE: size})
    assert reply.status == 400
    assert JSON_SIZE in reply.error


def test_binary_inputs_are_aligned_whatever_the_json_size(server):
    for padding in range(16):
        body, headers = binary_body(bytes(64), id="x" * padding, parameters={})
        reply = server.post("/v2/models/probe/infer", body, headers).ok()
        assert reply["parameters"]["misalignment"] == 0


def test_matching_headers_become_parameters(server):
    headers = {"X-TENANT-1-Id": "acme", "X-Tenant-B": "no", "Authorization": "no"}
    parameters = server.post("/v2/models/probe/infer", json_body([1]), headers).ok()["parameters"]
    del parameters["misalignment"]
    assert parameters == {"X-TENANT-1-Id": "acme"}


def test_a_reserved_name_is_not_forwarded(server):
    reply = server.post("/v2/models/probe/infer", json_body([1]), {"priority": "u=1"})
    assert reply.status == 400
    assert "reserved" in reply.error


def test_the_metrics_port_serves_only_metrics(server):
    page = send(server.metrics_address, "GET", "/metrics")
    assert page.headers["Content-Type"].startswith("text/plain")
    assert "nv_inference_request_success" in page.text
    assert send(server.metrics_address, "GET", "/v2/health/live").status == 404
