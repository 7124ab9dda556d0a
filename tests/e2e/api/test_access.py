"""API keys and Triton's restricted APIs, on every route and method."""

import re
import subprocess

import numpy as np
import pytest
from grpc_reflection.v1alpha import reflection_pb2
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from harness import DEPS, ROOT, infer, make_inputs, serve_and_fail
from harness.protocols import grpc_wire, wire
from harness.reply import send
from harness.waiting import TIMEOUT_S

KEY, OTHER_KEY = "first-hunter2", "second-hunter2"
ORIGIN = "https://app.example"
UNAVAILABLE, UNAUTHENTICATED = 14, 16
BYTE = {"INPUT0": np.ones(1, np.uint8)}
# The first match wins.
APIS = {
    "health": "health|ready|Live|Ready",
    "inference": "/infer$|/generate|Infer$",
    "shared-memory": "sharedmemory|SharedMemory",
    "model-config": "config|Config",
    "model-repository": "repository|Repository",
    "statistics": "stats|Statistics",
    "trace": "trace|Trace",
    "logging": "logging|LogSettings",
    "metadata": "^/v2$|^/v2/models/absent$|Metadata$|Reflection",
}


def routes():
    """Read from the table, so that a new route is tested too."""
    table = (ROOT / "src/api/kserve/routes.c").read_text()
    rows = re.findall(r'\{(GET|POST)[ |A-Z]*,\s*"(/v2[^"]*)"', table)
    assert len(rows) == table.count('"/v2') - table.count('"/v2/models/NAME')
    return [(verb, path.replace("*", "absent").replace("#", "")) for verb, path in rows]


def methods():
    (service,) = service_pb2.DESCRIPTOR.services_by_name.values()
    reflection = "/grpc.reflection.{}.ServerReflection/ServerReflectionInfo"
    return [
        *(grpc_wire.SERVICE + method.name for method in service.methods),
        *(reflection.format(version) for version in ("v1", "v1alpha")),
        *(f"/grpc.health.v1.Health/{name}" for name in ("Check", "Watch")),
    ]


def api_of(path):
    return next(api for api, pattern in APIS.items() if re.search(pattern, path))


def call(connection, path, headers):
    """The call's status and message, or (0, "") once it has sent a reply."""
    stream = connection.open(headers={":path": path, **headers})
    listing = reflection_pb2.ServerReflectionRequest(list_services="")
    connection.send(stream, grpc_wire.framed(listing if "Reflection" in path else b""), end=True)
    answer = connection.answers[stream]
    connection.read_until(lambda: answer.body or answer.ended)
    return (0, "") if answer.body else (answer.status, answer.message)


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


@pytest.fixture(scope="module")
def keyed(module_serve, models, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(f"#comment\n\n  {KEY}\r\n{OTHER_KEY}")
    return module_serve(
        models,
        f"--api-key-file={keys}",
        f"--cors-origin={ORIGIN}",
        "--http-restricted-api=statistics:admin=admin-hunter2",
        "--grpc-restricted-protocol=statistics:admin=admin-hunter2",
        "--http-header-forward-pattern=.*",
        "--grpc-header-forward-pattern=.*",
        "--log-verbose=3",
    )


@pytest.fixture(scope="module")
def restricted(module_serve, models):
    flags = ["--http-restricted-api", "--grpc-restricted-protocol"]
    return module_serve(models, *(f"{f}={api}:For-{api}=a=b:{api}" for f in flags for api in APIS))


def test_every_route_but_health_needs_a_key(keyed):
    for verb, path in routes():
        reply = keyed.request(verb, path)
        assert (reply.status == 401) == (api_of(path) != "health"), path
        assert keyed.request(verb, path, None, {"x-api-key": KEY}).status not in (401, 500), path
    assert keyed.get("/v2").headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/metrics", "/metrics/"])
def test_metrics_need_a_key(keyed, path):
    for headers in [{}, {"x-api-key": "wrong"}]:
        reply = send(keyed.metrics_address, "GET", path, None, headers)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert "--allow-metrics-without-key" in reply.error
    for headers in [{"Authorization": f"Bearer {KEY}"}, {"x-api-key": OTHER_KEY}]:
        assert 'model="echo"' in send(keyed.metrics_address, "GET", path, None, headers).text


def test_a_flag_opens_the_metrics_alone(serve, models, tmp_path):
    (tmp_path / "keys").write_text(KEY)
    server = serve(models, f"--api-key-file={tmp_path}/keys", "--allow-metrics-without-key=true")
    assert server.metrics().families
    assert server.get("/v2/models/stats").status == 401


def test_restrictions_alone_leave_the_metrics_open(restricted):
    assert restricted.metrics().families


@pytest.mark.parametrize("mutual", [False, True])
def test_the_metrics_port_can_use_tls(serve, models, certificates, tmp_path, mutual):
    (tmp_path / "keys").write_text(KEY)
    flags = certificates.flags("metrics", mutual=mutual)
    server = serve(models, f"--api-key-file={tmp_path}/keys", *flags)
    url = f"https://{server.metrics_address}/metrics"
    assert url in server.log

    def scrape(*words):
        command = [DEPS / "bin/curl", "-s", "--cacert", certificates.pem("root"), *words, url]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S).stdout

    identity = ["--cert", certificates.pem("client"), "--key", certificates.key("client")]
    assert 'model="echo"' in scrape(*identity, "--oauth2-bearer", KEY)
    assert ('model="echo"' in scrape("--oauth2-bearer", KEY)) != mutual
    assert "needs an API key" in scrape(*identity)
    assert "needs TLS" in send(server.metrics_address, "GET", "/metrics").error
    assert server.get("/v2/health/live").status == 200


def test_tls_on_all_but_the_metrics_port_gets_a_warning(serve, models, certificates, tmp_path):
    (tmp_path / "keys").write_text(KEY)
    server = serve(models, f"--api-key-file={tmp_path}/keys", *certificates.flags())
    assert "send their key unencrypted; add --metrics-use-ssl=true" in server.log


def test_every_method_but_health_needs_a_key(keyed):
    with grpc_wire.Connection(keyed) as connection:
        for path in methods():
            status, _ = call(connection, path, {})
            assert status == (0 if api_of(path) == "health" else UNAUTHENTICATED), path
            assert call(connection, path, {"x-api-key": KEY})[0] not in (UNAUTHENTICATED, 13), path


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": f"Bearer {KEY}"},
        {"authorization": f"bearer  {OTHER_KEY}"},
        {"x-api-key": OTHER_KEY},
        {"authorization": "Bearer for-a-proxy", "x-api-key": KEY},
    ],
)
def test_either_header_carries_any_key(keyed, protocol, headers):
    assert infer(keyed.client(protocol), "echo", BYTE, headers=dict(headers))["OUTPUT0"] == [1]


@pytest.mark.parametrize("key", [KEY[:-1], KEY + "f", KEY * 2, KEY.upper(), "#comment", ""])
def test_a_wrong_key_is_refused(keyed, protocol, key):
    with pytest.raises(InferenceServerException, match="the API key is not valid") as caught:
        infer(keyed.client(protocol), "echo", BYTE, headers={"x-api-key": key})
    assert caught.value.status() in ("401", "StatusCode.UNAUTHENTICATED")


def test_a_key_counts_for_one_request_and_a_list_of_guesses_for_none(keyed):
    good = wire.head("GET", "/v2", {"X-API-Key": KEY})
    guesses = good.replace(b"X-API", b"x-api-key: no\r\n" * 4 + b"X-API")
    with wire.Connection(keyed, good + wire.head("GET", "/v2") + guesses) as connection:
        assert [connection.reply().status for _ in range(3)] == [200, 401, 401]


def test_the_refusal_comes_before_the_body(keyed):
    headers = {"Content-Length": 10 << 20, "Expect": "100-continue"}
    with wire.Connection(keyed, wire.head("POST", "/v2/models/echo/infer", headers)) as connection:
        assert connection.reply().status == 401
    with grpc_wire.Connection(keyed) as connection:
        assert connection.wait(connection.open()).status == UNAUTHENTICATED


def test_secrets_reach_neither_a_model_nor_the_log(keyed, protocol):
    headers = {"authorization": f"Bearer {KEY}", "x-api-key": "wrong-hunter2", "tenant": "acme"}
    headers |= {"admin": "admin-hunter2", "triton-grpc-protocol-admin": "admin-hunter2"}
    client = keyed.client(protocol)
    seen = str(client.infer("probe", make_inputs(client, BYTE), headers=headers).get_response())
    assert "acme" in seen
    assert "hunter2" not in seen + keyed.log


def test_a_restricted_api_needs_its_header_as_well_as_a_key(keyed):
    key, admin = {"x-api-key": KEY}, {"admin": "admin-hunter2"}
    statuses = [keyed.get("/v2/models/stats", each).status for each in (admin, key, key | admin)]
    assert statuses == [401, 403, 200]


def test_a_web_page_can_send_a_key_and_read_a_refusal(keyed):
    asking = {"Access-Control-Request-Method": "GET", "Origin": ORIGIN}
    asking["Access-Control-Request-Headers"] = "authorization,x-api-key"
    preflight = keyed.request("OPTIONS", "/v2", None, asking)
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-api-key"
    for key, status in [(KEY, 200), ("wrong", 401)]:
        reply = keyed.get("/v2", {"Origin": ORIGIN, "x-api-key": key})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, ORIGIN)


def test_grpcurl_reflects_with_a_key(keyed):
    def listing(*flags):
        command = [DEPS / "bin/grpcurl", "-plaintext", *flags, keyed.grpc_address, "list"]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)

    assert "needs an API key" in listing().stderr
    assert "GRPCInferenceService" in listing("-H", f"authorization: Bearer {KEY}").stdout


def headers_for(apis, prefix=""):
    return {f"{prefix}for-{api}": f"a=b:{api}" for api in apis}


def test_every_route_opens_to_its_own_header_alone(restricted):
    for verb, path in routes():
        api = api_of(path)
        others = headers_for(APIS.keys() - {api}) | {f"for-{api}": "a=b"}
        reply = restricted.request(verb, path, None, others)
        assert reply.status == 403, path
        assert reply.error.startswith(f"This API is restricted, expecting header 'For-{api}'")
        assert restricted.request(verb, path, None, headers_for([api])).status != 403, path


def test_every_method_opens_to_its_own_metadata_alone(restricted):
    prefix = "triton-grpc-protocol-"
    with grpc_wire.Connection(restricted) as connection:
        for path in methods():
            api = api_of(path)
            others = headers_for(APIS.keys() - {api}, prefix) | headers_for([api])
            status, message = call(connection, path, others)
            assert status == UNAVAILABLE, path
            assert f"This protocol is restricted, expecting header '{prefix}For-{api}'" in message
            assert "restricted" not in call(connection, path, headers_for([api], prefix))[1], path


def test_a_rule_covers_its_apis_on_its_protocol(serve, models):
    server = serve(models, "--http-restricted-api=metadata,statistics:k=v")
    paths = ["/v2", "/v2/models/stats", "/v2/models/echo/config"]
    assert [server.get(path).status for path in paths] == [403, 403, 200]
    assert server.grpc_client().get_server_metadata().name == "triton"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("hunter2", "write APIS:KEY=VALUE"),
        ("key=hunter2:x=y", "write APIS:KEY=VALUE"),
        ("health:=hunter2", "write APIS:KEY=VALUE"),
        ("health:key=", "write APIS:KEY=VALUE"),
        ("health,models:key=hunter2", "there is no API 'models'; choose among health, "),
        ("trace,trace:key=hunter2", "'trace' is restricted twice"),
    ],
)
def test_a_bad_rule_stops_the_start(models, rule, message):
    result = serve_and_fail(models, f"--grpc-restricted-protocol={rule}")
    assert f"--grpc-restricted-protocol: {message}" in result.log
    assert "hunter2" not in result.log


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot open"), ("# none\n", "holds no key"), ("a\nhunter2 # mine\n", "line 2 of")],
)
def test_a_bad_key_file_stops_the_start(models, tmp_path, content, message):
    if content:
        (tmp_path / "keys").write_text(content)
    result = serve_and_fail(models, f"--api-key-file={tmp_path}/keys")
    assert re.search(f"--api-key-file: .*{message}", result.log)
    assert "hunter2" not in result.log


def test_an_empty_path_does_not_turn_keys_off(models):
    assert "--api-key-file: cannot open ''" in serve_and_fail(models, "--api-key-file=").log
