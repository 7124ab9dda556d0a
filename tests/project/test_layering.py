"""A folder of src/ includes only the folders below it, and a backend only what has no state."""

import re
from pathlib import PurePosixPath

import pytest

from harness import ROOT

# From the top down. Folders on one line do not know each other. A subfolder that is not listed
# counts as part of its parent.
LAYERS = [
    {"cli"},
    {"tools"},
    {"api/kserve"},
    {"api/http"},
    {"api/grpc"},
    {"api"},
    {"service"},
    {"repository"},
    {"repository/storage"},
    {"schedule/batch", "schedule/sequence", "schedule/ensemble"},
    {"schedule"},
    {"model"},
    {"config"},
    {"observe"},
    {"net/http1", "net/http2"},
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
# What the order alone would allow, each with the reason against it.
FORBIDDEN = {
    ("net", "request"): "the network layer knows nothing of tensors",
    ("api", "api/grpc"): "front ends do not know each other",
}
# These have no state, so a backend may link its own copy.
HELPERS = {
    f"{folder}/{name}.h"
    for folder, names in {
        "base": "arena checked clock hash io list number text try utf8 view",
        "os": "child os program symbols",
        "json": "json",
        "proto": "wire",
        "request": "datatype",
        "model/discovery": "python_search",
    }.items()
    for name in names.split()
}
MOST_FILES = 30
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(path):
    """The deepest listed folder that holds a path within src/, or None."""
    return next((str(each) for each in PurePosixPath(path).parents if str(each) in DEPTH), None)


def is_allowed(layer, header):
    """`layer` is None for a file outside src/."""
    theirs = layer_of(header)
    if ".." in PurePosixPath(header).parts:
        return False
    if theirs in (None, layer) or header == "net/if.h":  # The system has a net/ too.
        return True
    if layer is None:
        return header in HELPERS
    return DEPTH[theirs] > DEPTH[layer] and (layer.split("/")[0], theirs) not in FORBIDDEN


def violations(top, layer_for):
    sources = [path for path in (ROOT / top).rglob("*") if path.suffix in {".c", ".cc", ".h"}]
    assert sources
    return [
        f"{path.relative_to(ROOT)} includes {header}"
        for path in sources
        for header in INCLUDE.findall(path.read_text())
        if not is_allowed(layer_for(path), header)
    ]


def test_the_layers_are_the_folders():
    assert {path.name for path in (ROOT / "src").iterdir()} <= DEPTH.keys()
    assert all((ROOT / "src" / folder).is_dir() for folder in DEPTH)


def test_folders_include_only_those_below():
    assert violations("src", lambda path: layer_of(path.relative_to(ROOT / "src"))) == []


@pytest.mark.parametrize("top", ["include", "backends"])
def test_the_backend_interface_and_backends_see_only_helpers_of_src(top):
    assert violations(top, lambda path: None) == []


def test_no_folder_lists_too_many_files():
    counts = {
        str(folder.relative_to(ROOT)): sum(each.is_file() for each in folder.iterdir())
        for top in ("src", "backends", "python", "tests", "bench", "docs")
        for folder in [ROOT / top, *(ROOT / top).rglob("*")]
        if folder.is_dir() and folder.name != "__pycache__"
    }
    assert {name: count for name, count in counts.items() if count > MOST_FILES} == {}


@pytest.mark.parametrize(
    ("layer", "header", "allowed"),
    [
        ("api/http", "service/service.h", True),
        ("base", "thalassa/backend.h", True),
        ("net", "net/tls/server.h", True),
        ("base", "request/tensor.h", False),
        ("api/kserve", "api/grpc/codec.h", False),
        ("api/grpc", "api/kserve/codec.h", False),
        ("api/http", "api/kserve/infer.h", False),
        ("net/http2", "request/tensor.h", False),
        ("base", "../cli/commands.h", False),
        (None, "base/status.h", False),
    ],
)
def test_the_rule_itself(layer, header, allowed):
    assert is_allowed(layer, header) == allowed
