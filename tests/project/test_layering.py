"""A folder of src/ includes only the folders below it, and a backend only the public header."""

import re
from pathlib import PurePosixPath

import pytest

from harness import ROOT

# From the top down. Folders on one line do not know each other.
LAYERS = [
    {"cli"},
    {"tools"},
    {"api"},
    {"service"},
    {"repository"},
    {"schedule"},
    {"model"},
    {"config"},
    {"observe"},
    {"net"},
    {"request"},
    {"device"},
    {"proto"},
    {"json"},
    {"memory"},
    {"os"},
    {"base"},
]
DEPTH = {folder: depth for depth, folders in enumerate(LAYERS) for folder in folders}
# These have no state, so a backend may link its own copy.
HELPERS = {
    f"base/{name}.h"
    for name in "arena bytes checked child clock io list os program python_search text utf8".split()
} | {"json/json.h", "base/number.h", "request/datatype.h"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def forbidden_includes(folder, text):
    """What `text` may not include from src/FOLDER, or from outside src/ if `folder` is None."""

    def allowed(header):
        parts = PurePosixPath(header).parts
        if ".." in parts:
            return False
        # The system has headers in folders such as net/ too.
        if parts[0] not in DEPTH or parts[0] == folder or header == "net/if.h":
            return True
        return header in HELPERS if folder is None else DEPTH[parts[0]] > DEPTH[folder]

    return [header for header in INCLUDE.findall(text) if not allowed(header)]


def violations(top, folder_of):
    sources = [path for path in (ROOT / top).rglob("*") if path.suffix in {".c", ".cc", ".h"}]
    assert sources
    return [
        f"{path.relative_to(ROOT)} includes {header}"
        for path in sources
        for header in forbidden_includes(folder_of(path), path.read_text())
    ]


def test_every_folder_has_a_layer():
    assert {path.name for path in (ROOT / "src").iterdir()} <= DEPTH.keys()


def test_folders_include_only_those_below():
    assert violations("src", lambda path: path.relative_to(ROOT / "src").parts[0]) == []


@pytest.mark.parametrize("top", ["include", "backends"])
def test_the_backend_interface_and_backends_see_only_helpers_of_src(top):
    assert violations(top, lambda path: None) == []


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("http", "service/infer.h", True),
        ("base", "thalassa/backend.h", True),
        ("base", "tensor/shape.h", False),
        ("http", "grpc/status.h", False),
        ("grpc", "api/http/routes.h", False),
        ("base", "../cli/flags.h", False),
        (None, "base/status.h", False),
    ],
)
def test_the_rule_itself(folder, header, allowed):
    assert forbidden_includes(folder, f'#include "{header}"\n') == ([] if allowed else [header])
