"""The console's files and the OpenAPI description, without a browser."""

import json
import re

import pytest

from harness import ROOT

FILES = sorted(
    {path.name for path in (ROOT / "console").iterdir()} - {"index.html", "openapi.json"}
)
TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
KEY = {"x-api-key": "open-sesame"}


@pytest.fixture(scope="module")
def server(module_serve, module_repository, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text("open-sesame\n")
    module_repository.add_identity("echo")
    return module_serve(module_repository, f"--api-key-file={keys}")


@pytest.fixture(scope="module")
def description(server):
    return server.get("/openapi.json", KEY).ok()


def test_the_page_needs_no_key_and_has_a_strict_policy(server):
    page = server.get("/")
    assert (page.status, page.body) == (200, (ROOT / "console/index.html").read_bytes())
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    rules = dict(rule.split(" ", 1) for rule in page.headers["Content-Security-Policy"].split("; "))
    assert rules.pop("require-trusted-types-for") == "'script'"
    assert rules["default-src"] == rules["frame-ancestors"] == "'none'"
    assert set(rules.values()) == {"'none'", "'self'"}


def test_each_file_is_served_as_it_is(server):
    for name in FILES:
        reply = server.get(f"/console/{name}")
        assert reply.body == (ROOT / "console" / name).read_bytes()
        assert reply.headers["Content-Type"].startswith(TYPES[name.rpartition(".")[2]])


@pytest.mark.parametrize("name", ["", "absent.js", "..", "../README.md", "openapi.json"])
def test_other_files_are_not_found(server, name):
    assert server.get(f"/console/{name}").status == 404


def test_the_description_needs_a_key(server):
    assert server.get("/openapi.json").status == 401


def test_the_flag_turns_the_console_off(serve, repository):
    repository.add_identity("echo")
    server = serve(repository, "--allow-console=false")
    assert server.get("/").status == server.get("/console/main.js").status == 404
    assert "--allow-console" in server.get("/").error
    assert server.get("/openapi.json").status == 200


def test_the_description_has_exactly_the_routes_of_the_table(description):
    table = (ROOT / "src/api/kserve/routes.c").read_text().partition("routes[] = {")[2]
    routes = {
        (method.lower(), pattern.replace("#", version))
        for methods, pattern in re.findall(r'\{([A-Z| ]+),\s+"(/[^"]*)"', table.partition("};")[0])
        for method in methods.split(" | ")
        for version in ["", "/versions/*"]
    }
    assert routes == {
        (method, re.sub(r"\{\w+\}", "*", path))
        for path, item in description["paths"].items()
        for method in item.keys() - {"parameters"}
    }


def test_the_description_says_which_routes_need_a_key(server, description):
    for path, item in description["paths"].items():
        for method in item.keys() - {"parameters"}:
            call = getattr(server, method)
            reply = call(path.format(model="echo", version=1, region="r"))
            assert reply.status == (200 if item[method].get("security") == [] else 401), path


def test_the_description_s_references_resolve(description):
    found = re.findall(r'"\$ref": "#/components/(\w+)/(\w+)"', json.dumps(description))
    assert found
    assert [name for kind, name in found if name not in description["components"][kind]] == []
