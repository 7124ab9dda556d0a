"""DNS rebinding: browsers need a name that the server knows, and programs do not.
test_console_browser.py has the same in Chromium."""

import shutil
import subprocess

import numpy as np
import pytest

from harness import DEPS, infer, serve_and_fail
from harness.protocols import wire
from harness.reply import send
from harness.waiting import TIMEOUT_S

CONFIG = "/v2/models/echo/config"
UNLOAD = "/v2/repository/models/echo/unload"
CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/150.0.0.0 Safari/537.36"
PAGE = {"User-Agent": CHROME, "Accept-Language": "en-US,en;q=0.9"}
BROWSERS = [
    PAGE,
    {"User-Agent": CHROME},
    {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"},
    {"User-Agent": "node", "Accept-Language": "*"},
    {"User-Agent": "curl/8", "Accept-Language": ""},
    {"Accept-Language": "en", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "same-origin"},
    PAGE | {"X-Forwarded-Host": "localhost", "X-Forwarded-For": "127.0.0.1"},
]


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


@pytest.fixture(scope="module")
def server(module_serve, models):
    flags = ["--model-control-mode=explicit", "--load-model=echo"]
    flags += ["--allowed-host=Models.example", "--allowed-host=*.corp.example"]
    return module_serve(models, *flags, "--cors-origin=https://app.example:8443")


def scrape(server, headers):
    return send(server.metrics_address, "GET", "/metrics", None, headers)


@pytest.mark.parametrize("headers", BROWSERS)
def test_a_browser_under_an_unknown_name_gets_nothing(server, headers):
    headers = headers | {"Host": "rebound.example:8000"}
    paths = [CONFIG, "/", "/v2/models/stats", "/v2/models/echo/ready", "/nowhere"]
    replies = [*(server.get(path, headers) for path in paths), scrape(server, headers)]
    replies.append(server.post(UNLOAD, b"", headers | {"Origin": "http://rebound.example:8000"}))
    for reply in replies:
        assert reply.status == 403
        assert reply.error.endswith("--allowed-host=rebound.example")
    assert server.get("/v2/models/echo/ready").status == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ["localhost:1", "a.localhost.", "192.0.2.1:80", "[::1]:8000"]],
        *[(host, 200) for host in ["models.example", "MODELS.example.:80", "a.b.corp.example"]],
        ("app.example", 200),
        *[(host, 403) for host in ["corp.example", "xcorp.example", "a.models.example"]],
        *[(host, 403) for host in ["models.example.net", "xlocalhost", "127.0.0.1.example", "box"]],
    ],
)
def test_the_names_that_a_browser_may_use(server, host, status):
    headers = PAGE | {"Host": host}
    assert server.get("/", headers).status == status
    assert scrape(server, headers).status == status
    posted = server.post("/v2/repository/index", b"", headers | {"Origin": f"http://{host}"})
    assert posted.status == status


def test_an_allowed_origin_may_use_any_name_and_an_allowed_host_is_no_origin(server):
    headers = PAGE | {"Host": "api.example"}
    assert server.get(CONFIG, headers | {"Origin": "https://app.example:8443"}).status == 200
    assert server.get(CONFIG, headers | {"Origin": "http://models.example"}).status == 403


@pytest.mark.parametrize("flag", ["--allowed-host=*", "--cors-origin=*"])
def test_a_star_allows_any_name(serve, models, flag):
    assert serve(models, flag).get(CONFIG, PAGE | {"Host": "any.example"}).status == 200


def test_with_tls_the_certificate_vouches_for_the_name(serve, models, certificates):
    server = serve(models, *certificates.flags("http"))
    with wire.Connection(server, wire.head("GET", CONFIG, PAGE), certificates.context()) as page:
        assert page.reply().status == 200
    assert scrape(server, PAGE | {"Host": "test"}).status == 403


def test_programs_may_use_any_name(server):
    host = {"Host": "thalassa.default.svc:8000"}
    client = server.http_client()
    assert client.get_model_config("echo", headers=dict(host))["name"] == "echo"
    one = {"INPUT0": np.ones(1, np.uint8)}
    assert infer(client, "echo", one, headers=dict(host))["OUTPUT0"] == [1]
    assert scrape(server, host).status == 200
    curl = [DEPS / "bin/curl", "-fsS", "--connect-to", f"::{server.http_address}"]
    subprocess.run([*curl, f"http://svc.example{CONFIG}"], check=True, timeout=TIMEOUT_S)
    shell = {"User-Agent": "Mozilla/5.0 (Windows NT 10.0; en-US) PowerShell/7.4.0"}
    assert server.get(CONFIG, host | shell).status == 200
    app = {"User-Agent": "App/1 CFNetwork/1490 Darwin/23", "Accept-Language": "en"}
    assert server.post("/v2/models/echo/infer", wire.json_body([1]), host | app).status == 200


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not on PATH")
def test_nodes_fetch_is_no_browser(server):
    script = f"""
        require("dns").lookup = (name, options, done) => options.all
          ? done(null, [{{address: "127.0.0.1", family: 4}}]) : done(null, "127.0.0.1", 4);
        fetch("http://svc.example:{server.http_port}{CONFIG}").then((r) => console.log(r.status));
    """
    assert subprocess.check_output(["node", "-e", script], timeout=TIMEOUT_S).split() == [b"200"]


@pytest.mark.parametrize("name", ["", "http://a.example", "a.example:80", "a,b", "*example", "*."])
def test_a_bad_name_stops_the_start(models, name):
    assert "is not a host name" in serve_and_fail(models, f"--allowed-host={name}").log
