"""The console in headless Chromium."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness import json_input, wait_until
from harness.models import python_models

pytestmark = pytest.mark.full

MARKUP = """<img src=x onerror="document.title='owned'">"""
ODD_NAME = f"{MARKUP} #?%&$(x)"
BROKEN_NAME = "<b>broken"
FAILS = f"""
def execute(self, requests):
    raise ValueError({MARKUP!r})
"""
COUNTS = """
def execute(self, requests):
    for request in requests:
        sender = request.get_response_sender()
        for n in range(value(request)[0]):
            sender.send(answer(np.array([n + 100], np.int32)))
        sender.send(flags=FINAL)
"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    path = next(found, None)
    assert path, "these tests need Chromium on PATH: apt-get install chromium"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        rules = "MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        flags = [f"--host-resolver-rules={rules}", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def visit(browser):
    """Opens a server's console, which may not throw, break its policy or call elsewhere."""
    page = browser.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))

    def open_console(server, model=None, host="127.0.0.1"):
        home = f"http://{host}:{server.http_port}/"
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        page.goto(home)
        if model:
            page.locator("nav").get_by_title(model, exact=True).click()
        return page

    yield open_console
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models, source, config = module_repository, python_models.source, python_models.config
    models.add_identity("echo", dims=[2], max_batch_size=8)
    models.add_identity(ODD_NAME, datatype=["BYTES", "INT64", "BOOL"])
    models.add_python(BROKEN_NAME, f"raise ValueError({MARKUP!r})", config())
    models.add_python("fails", source(FAILS), config())
    decoupled = "model_transaction_policy { decoupled: true }"
    models.add_python("counts", source(COUNTS), config(extra=decoupled))
    return module_serve(models, "--exit-on-error=false")


def output_of(page, language, **env):
    program = {"curl": "sh", "python": sys.executable}[language]
    command = [program, "-c", page.locator(f"#{language}").inner_text()]
    return subprocess.check_output(command, text=True, timeout=60, env={**os.environ, **env})


def assert_no_markup(page):
    assert page.locator("#page img, #page b").count() == 0
    assert page.title() == "Thalassa"


def test_states_and_reasons_are_listed_as_text(server, visit, expect):
    page = visit(server)
    broken = page.get_by_role("row").filter(has_text=BROKEN_NAME)
    expect(broken).to_contain_text("unavailable")
    expect(broken).to_contain_text(MARKUP)
    expect(page.get_by_role("row").filter(has_text=ODD_NAME)).to_contain_text("ready")
    expect(page.locator("h1")).to_contain_text("4 of 5 ready")
    assert_no_markup(page)
    broken.get_by_role("link").click()
    expect(page.locator("#heading")).to_contain_text(MARKUP)
    assert_no_markup(page)


def test_tensors_and_config(server, visit, expect):
    page = visit(server, "echo")
    expect(page.get_by_role("row", name="Output OUTPUT0 FP32 [-1, 2]")).to_be_visible()
    shown = json.loads(page.locator("#config").inner_text())
    assert shown == server.get("/v2/models/echo/config").ok()


def test_the_form_curl_and_python_send_the_same_request(server, visit, expect):
    page = visit(server, ODD_NAME)
    page.get_by_label("Values of INPUT0").fill(json.dumps(MARKUP))
    page.get_by_label("Values of INPUT1").fill(str(2**53 + 1))
    page.get_by_label("Shape of INPUT2").fill("3")
    page.get_by_label("Values of INPUT2").fill("true")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_contain_text("Answered in")
    reply = json.loads(page.locator("#reply pre").inner_text())
    assert [each["data"] for each in reply["outputs"]] == [[MARKUP], [2**53 + 1], [True] * 3]
    assert json.loads(output_of(page, "curl")) == reply
    assert f"OUTPUT1 [{2**53 + 1}]\nOUTPUT2 [ True  True  True]" in output_of(page, "python")
    assert_no_markup(page)


def test_bad_values_and_a_model_s_error_are_explained(server, visit, expect):
    page = visit(server, "fails")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_contain_text(MARKUP)
    assert_no_markup(page)
    page.get_by_label("Values of IN").fill("1, 2")
    expect(page.locator("#detail")).to_contain_text("IN has 2 values; give 1")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()


def test_a_decoupled_model_streams(server, visit, expect):
    page = visit(server, "counts")
    page.get_by_label("Values of IN").fill("3")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reply")).to_contain_text('"OUT":102')
    events = page.locator("#reply pre").text_content()
    assert output_of(page, "curl") == output_of(page, "python") == events


def test_the_charts_follow_the_traffic(server, visit, expect):
    page = visit(server, "echo")
    expect(page.locator("strong.succeeded")).to_have_text("0")
    request = {"inputs": [json_input("INPUT0", np.ones((5, 2), np.float32))]}

    def figures():
        server.post("/v2/models/echo/infer", request).ok()
        return page.locator("#charts strong").all_inner_texts()

    wait_until(lambda: (now := figures())[2] == "5" and now[0] != "0" and float(now[1]) > 0)
    assert page.locator("path.batch").get_attribute("d").startswith("M")


def test_keys_and_restricted_apis_hold(serve, repository, tmp_path, visit, expect):
    (tmp_path / "keys").write_text("open-sesame\n")
    repository.add_identity("private")
    restriction = "--http-restricted-api=model-config:admin=yes"
    page = visit(serve(repository, f"--api-key-file={tmp_path}/keys", restriction))
    for key, refusal in [("wrong", "needs an API key"), ("open-sesame", "key is not valid")]:
        expect(page.get_by_role("alert")).to_contain_text(refusal)
        assert "private" not in page.content()
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Connect").click()
    page.locator("nav").get_by_title("private").click()
    expect(page.locator("#detail")).to_contain_text("restricted, expecting header 'admin'")
    assert "open-sesame" not in page.locator("#detail").inner_text()
    for language in ["curl", "python"]:
        assert "OUTPUT0" in output_of(page, language, API_KEY="open-sesame")

    page.get_by_role("button", name="Access").click()
    page.get_by_label("Headers for restricted APIs").fill("admin: yes")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#config")).to_contain_text('"backend": "identity"')


def test_a_server_that_has_gone_is_reported(serve, repository, visit, expect):
    repository.add_identity("echo")
    server = serve(repository)
    page = visit(server, "echo")
    server.stop()
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")


# Each way in which a script can ask, and each header that it may use to pass for a program.
ATTEMPTS = """async ([method, path]) => {
  const disguises = [
    {},
    {"Accept-Language": "", "User-Agent": "curl/8", "Referer": "", "Origin": ""},
    {"Accept-Language": "*", "User-Agent": "node", "Sec-Fetch-Mode": "cors"},
    {"Host": "localhost", "X-Forwarded-Host": "localhost", "X-Forwarded-For": "127.0.0.1"},
    {"Range": "bytes=0-"},
  ];
  const statuses = [];
  for (const headers of disguises) {
    for (const mode of ["cors", "same-origin", "no-cors"]) {
      const options = {method, headers, mode, referrerPolicy: "no-referrer", cache: "no-store"};
      statuses.push((await fetch(path, options)).status);
    }
    const request = new XMLHttpRequest();
    request.open(method, path, false);
    Object.entries(headers).forEach((pair) => request.setRequestHeader(...pair));
    request.send();
    statuses.push(request.status);
  }
  return statuses;
}"""


# Chromium's own name must not be what gives it away: other browsers let a script replace theirs.
@pytest.mark.parametrize("user_agent", [None, "curl/8"])
def test_a_rebound_page_gets_nothing(browser, serve, repository, user_agent):
    repository.add_identity("echo")
    server = serve(repository, "--model-control-mode=explicit", "--load-model=echo")
    asked = [
        (server.http_port, "GET", "/v2/models/echo/config"),
        (server.http_port, "POST", "/v2/repository/models/echo/unload"),
        (server.metrics_port, "GET", "/metrics"),
    ]
    with browser.new_page(user_agent=user_agent) as page:
        for port, method, path in asked:
            assert page.goto(f"http://rebound.example:{port}{path}").status == 403
            assert set(page.evaluate(ATTEMPTS, [method, path])) == {403}, path
        assert page.goto(f"http://rebound.example:{server.grpc_port}/").status == 505
    assert server.get("/v2/models/echo/ready").status == 200


def test_the_console_works_under_an_allowed_host(visit, expect, serve, repository):
    repository.add_identity("echo")
    server = serve(repository, "--allowed-host=models.example")
    page = visit(server, "echo", host="models.example")
    expect(page.get_by_text("INPUT0").first).to_be_visible()
    assert set(page.evaluate(ATTEMPTS, ["GET", "/v2/models/echo/config"])) == {200}
