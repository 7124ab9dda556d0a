"""Files depend on each other in a circle only where one of them gives the reason.

C files are judged by the symbols that their objects take from each other, and Python modules by the
imports that run, wherever those stand. The reason is a comment that starts with MARK.
"""

import ast
import json
import subprocess
from collections import defaultdict
from pathlib import Path

from harness import BUILD, DEPS, ROOT

MARK = "Circular on purpose:"


def circles(graph):
    """Each largest set of two or more nodes that all lead to each other."""
    reach = {}
    for start in graph:
        reach[start], waiting = set(), [start]
        while waiting:
            fresh = graph.get(waiting.pop(), set()) - reach[start]
            reach[start] |= fresh
            waiting += fresh
    found = {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in graph}
    return sorted(sorted(each) for each in found if len(each) > 1)


def unexplained(graph):
    assert len(graph) > 20
    return [
        [str(path.relative_to(ROOT)) for path in circle]
        for circle in circles(graph)
        if not any(MARK in path.read_text() for path in circle)
    ]


def c_graph():
    """A plug-in's symbols are its own, so names are matched within each top folder or backend."""
    objects = {
        str(BUILD / each["output"]): Path(each["file"]).resolve()
        for each in json.loads((BUILD / "compile_commands.json").read_text())
    }
    objects = {
        name: source
        for name, source in objects.items()
        if source.is_relative_to(ROOT / "src") or source.is_relative_to(ROOT / "backends")
    }
    nm = next(DEPS.glob("bin/*-conda-linux-gnu-nm"))
    listing = subprocess.check_output([nm, "--extern-only", "-A", "-P", *objects], text=True)
    definers, users = {}, defaultdict(set)
    for line in listing.splitlines():
        name, _, rest = line.rpartition(": ")
        symbol, kind = rest.split()[:2]
        source = objects[name]
        top, below, *_ = source.relative_to(ROOT).parts
        program = below if top == "backends" else top
        if kind == "U":
            users[source].add((program, symbol))
        elif kind in "TDRB":
            definers[program, symbol] = source
    return {user: {definers[s] for s in used if s in definers} for user, used in users.items()}


def running_imports(node):
    if isinstance(node, ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from running_imports(child)


def imported_files(path):
    for each in running_imports(ast.parse(path.read_text())):
        folders = [path.parents[each.level - 1]] if each.level else [ROOT / "python", path.parent]
        for folder in folders:
            base = folder.joinpath(*(each.module or "").split("."))
            for name in each.names:
                candidates = base / f"{name.name}.py", base.with_suffix(".py"), base / "__init__.py"
                yield from [file for file in candidates if file.exists()][:1]


def test_c_files():
    assert unexplained(c_graph()) == []


def test_python_modules():
    paths = [*ROOT.glob("python/**/*.py"), *ROOT.glob("backends/**/*.py")]
    assert unexplained({path: set(imported_files(path)) for path in paths}) == []


def test_circles_are_found():
    graph = {1: {2}, 2: {3}, 3: {1, 4}, 4: {4, 5}, 6: {7}, 7: {6, 1}}
    assert circles(graph) == [[1, 2, 3], [6, 7]]
