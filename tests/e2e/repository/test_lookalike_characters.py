"""What input methods, word processors and shells do to text gets a message that names it."""

import pytest

from harness import run_thalassa, serve_and_fail
from harness.commands import run_tool
from harness.models import python_models
from harness.perf import target

REQUEST = '{"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [2], "data": [-1.5, 2]}]}'
CONFIG = """backend: "identity"
input [{ name: "INPUT0", data_type: TYPE_FP32, dims: [-1] }]
output [{ name: "OUTPUT0", data_type: TYPE_FP32, dims: [-1] }]
"""
# What was meant, what came out, and what the message says of it.
SLIPS = {
    "opening quote": ('"INPUT0"', "“INPUT0”", "'“' is a curly quote; replace it with a straight"),
    "closing quote": ('"INPUT0"', '"INPUT0”', "'”' is a curly quote"),
    "German quotes": ('"INPUT0"', "„INPUT0“", "'„' is a curly quote"),
    "corner brackets": ('"INPUT0"', "「INPUT0」", "'「' is a corner bracket"),
    "colon": (": ", "：", "'：' is a full-width character; replace it with the ASCII ':'"),
    "comma": (", ", "，", "'，' is a full-width character; replace it with the ASCII ','"),
    "bracket": ("[", "【", "'【' is a full-width bracket"),
    "digit": ("[-1", "[１", "'１' is a full-width character"),
    "minus": ("-1", "−1", "'−' is a typeset minus"),
    "dash": ("-1", "–1", "'–' is a dash"),
    "no-break space": (": ", ":\u00a0", "is a no-break space; replace it with an ordinary space"),
    "narrow space": (": ", "\u202f: ", "is a no-break space"),
    "zero-width space": ("[", "\u200b[", "is a zero-width space"),
}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    module_repository.add("m", CONFIG)
    return module_serve(module_repository)


@pytest.mark.parametrize("slip", SLIPS)
def test_in_a_config_a_request_and_a_tools_file(server, repository, tmp_path, slip):
    meant, typed, message = SLIPS[slip]
    folder = repository.add("m", CONFIG.replace(meant, typed, 1))
    assert message in run_thalassa("check", folder).log

    request = REQUEST.replace(meant, typed, 1)
    for route in ("infer", "generate"):
        reply = server.post(f"/v2/models/m/{route}", request)
        assert reply.status == 400
        assert message in reply.error

    (tmp_path / "in.json").write_text(request)
    assert message in run_tool("infer", "m", tmp_path / "in.json", *target(server)).stderr


def test_the_same_characters_are_fine_in_a_string(server):
    request = '{"id": "“a”，\u00a0「b」", ' + REQUEST[1:]
    assert server.post("/v2/models/m/infer", request).ok()["id"] == "“a”，\u00a0「b」"
    assert "trailing comma" in server.post("/v2/models/m/infer", '{"id": "“a”, b",}').error


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("'" + REQUEST.replace('"', "") + "'", "the shell has kept these single quotes"),
        (REQUEST.replace('"', ""), "if a shell removes them, put the JSON in a file"),
        (REQUEST.replace('"', '\\"'), "remove the backslash"),
        (REQUEST.replace('"', "'"), "double quotes, not single ones"),
        (f"```json\n{REQUEST}\n```", "the fence of a Markdown block"),
        ("@request.json", "the name of a file; send its contents"),
        (REQUEST.replace("2]}", "…]}"), "abbreviated"),
        (REQUEST.encode("utf-16"), "the text is UTF-16"),
        (REQUEST.encode("utf-16-le"), "the text is UTF-16"),
    ],
    ids=[
        "cmd",
        "powershell",
        "escaped",
        "python",
        "fence",
        "file",
        "ellipsis",
        "utf16",
        "utf16-no-mark",
    ],
)
def test_a_request_that_was_mangled_on_its_way(server, body, message):
    assert message in server.post("/v2/models/m/infer", body).error


def test_in_python_source(repository):
    lines = {"quote": "x = “a”", "space": "x =\u00a01", "tabs": "if 1:\n\tx = 1\n        x = 2"}
    for name, line in lines.items():
        repository.add_python(name, f"import os\n{line}\n", python_models.config())
    log = serve_and_fail(repository).log
    for message in ("'“' (U+201C) (model.py, line 2)", "U+00A0 (model.py, line 2)", "TabError"):
        assert message in log


def test_in_a_key_file(repository, tmp_path):
    (tmp_path / "keys").write_text("secret\u200b\n")
    log = serve_and_fail(repository, "--api-key-file", tmp_path / "keys").log
    assert "line 1 of" in log
    assert "is a zero-width space" in log
    assert "secret" not in log


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("—log-verbose=1", "'—' is a dash; replace it with the ASCII '-', and start a long flag"),
        ("––log-verbose", "'–' is a dash"),
        ("-–log-verbose=1", "'–' is a dash"),
        ("--log\u2011verbose=1", "'\u2011' is a dash"),
        ("\u00a0--log-verbose=1", "is a no-break space"),
        ("--log-verbose\u00a01", "is a no-break space"),
        ("--id=a\u00a0--log-verbose=1", "in the flag --id, '\u00a0' is a no-break space"),
        ("--log-verbose＝1", "replace it with the ASCII '='"),
        ("--api-key-file=“keys”", "in the flag --api-key-file, '“' is a curly quote"),
        ("“models”", "check the path, in which '“' is a curly quote"),
        ("--id=a\r", "Unix line ends (LF), not Windows ones (CRLF)"),
    ],
)
def test_in_a_pasted_command(repository, argument, message):
    assert message in serve_and_fail(repository, argument).log


def test_a_short_flag_and_text_that_only_starts_with_a_dash(serve, repository):
    assert "'–' is a dash" in run_tool("perf", "–m", "m").stderr
    repository.add_identity("text", datatype="BYTES", dims=[1])
    server = serve(repository)
    for text in ("—model citizens, she said", "“quoted”", "—"):
        assert text in run_tool("infer", "text", text, *target(server)).stdout
