"""Which web pages may call the server."""

import pytest

from harness.protocols.wire import JSON_SIZE, add_models, json_body

ECHO = "/v2/models/echo/infer"
APP = "https://app.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": JSON_SIZE}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    return module_serve(add_models(module_repository), f"--cors-origin={APP}")


@pytest.mark.parametrize(
    "origin", ["http://app.example", f"{APP}.other.example", "http://127.0.0.1:1", "null", ""]
)
def test_other_origins_are_refused_and_not_run(server, origin):
    for method, headers in [("POST", {}), ("OPTIONS", PREFLIGHT)]:
        reply = server.request(
            method, "/v2/models/probe/infer", json_body([1]), headers | {"Origin": origin}
        )
        assert (reply.status, reply.headers[ALLOW_ORIGIN]) == (403, None)
        assert f"--cors-origin={origin}" in reply.error
    assert server.stats("probe")["execution_count"] == 0


def test_the_servers_own_pages_need_no_flag(server):
    reply = server.post(ECHO, json_body([1]), {"Origin": f"http://{server.http_address}"})
    assert (reply.status, reply.headers[ALLOW_ORIGIN]) == (200, None)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("console.localhost", 200),
        ("[::1]:8000", 200),
        ("app.example", 200),
        ("rebound.example:8000", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
    ],
)
def test_a_site_that_points_its_name_at_a_local_server_is_refused(server, host, status):
    headers = {"Host": host, "Origin": f"https://{host}"}
    assert server.post(ECHO, json_body([1]), headers).status == status
    assert server.post(ECHO, json_body([1]), {"Host": host}).status == 200  # Through a proxy.


@pytest.mark.parametrize(("body", "status"), [(json_body([1]), 200), (b"{", 400)])
def test_an_allowed_origin_can_read_answers_and_errors(server, body, status):
    reply = server.post(ECHO, body, {"Origin": APP})
    assert (reply.status, reply.headers[ALLOW_ORIGIN]) == (status, APP)
    assert reply.headers["Access-Control-Expose-Headers"] == JSON_SIZE


def test_preflight(server):
    reply = server.request("OPTIONS", ECHO, None, PREFLIGHT | {"Origin": APP})
    assert (reply.status, reply.headers[ALLOW_ORIGIN]) == (204, APP)
    assert "POST" in reply.headers["Access-Control-Allow-Methods"]
    assert reply.headers["Access-Control-Allow-Headers"] == JSON_SIZE


@pytest.mark.parametrize(("flags", "status"), [([], 403), (["--cors-origin=*"], 200)])
def test_the_default_is_none_and_a_star_is_any(serve, repository, flags, status):
    assert serve(add_models(repository), *flags).get("/v2", {"Origin": APP}).status == status
