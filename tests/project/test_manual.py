"""The manual stays short, its links and paths lead somewhere, and its flag reference is current."""

import re
import runpy
import subprocess
import sys

import pytest

from harness import BUILD, ROOT

PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]
)
# Raise this only for a subject that fits on no existing page.
MOST_PAGES = 24
SOURCE_PATH = re.compile(
    r"(?<![\w/.$-])(?:src|tests|backends|bench|cmake|console|deploy|deps|docs|examples|include"
    r"|python|scripts)/[\w./*-]*"
)
# The reader of the backend guide creates this folder.
READERS_OWN = "backends/linear"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The names that GitHub gives the headings. A repeated one gets a number."""
    names = []
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        names.append(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-"))
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    return {f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)}


def links(page):
    """Yields each relative link as its text, the path that it leads to, and its anchor."""
    for link in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            readme = target / "README.md"
            yield link, readme if readme.exists() else target, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# A `b`, c\n## D\n## D\n```\n# Comment\n[x](in-code.md)\n```\n`x[0](y)` [x](https://a.example)\n"
        "[x](#a-b-c) [x](a.md#d-1) [`x`](absent.md) [x](#d-2) ![x](a.png) [x](a.md#comment)\n"
    )
    assert broken_links(page) == ["absent.md", "#d-2", "a.png", "a.md#comment"]


def test_the_readme_leads_to_every_page():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {target for _, target, _ in links(page) if target in PAGES} - set(reached)
    assert sorted(reached) == PAGES


def test_the_manual_has_few_pages_in_three_folders():
    pages = list(ROOT.glob("docs/**/*.md"))
    assert len(pages) <= MOST_PAGES
    folders = {str(page.parent.relative_to(ROOT / "docs")) for page in pages}
    assert folders == {"guides", "reference", "internals"}


def missing_paths(text):
    """The paths and test files that `text` names and the repository lacks.

    NAME and GROUP stand for any name."""
    text = re.sub(r"\]\([^)]*\)", "]", text)
    paths = [path.rstrip(".") for path in SOURCE_PATH.findall(text)]
    paths += [f"tests/**/{name}" for name in re.findall(r"`(test_\w+\.py)`", text)]
    return [
        path
        for path in paths
        if not path.startswith(READERS_OWN)
        and not any(ROOT.glob(re.sub(r"\b(NAME|GROUP)\b", "*", path)))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_named_paths_exist(page):
    assert missing_paths(page.read_text()) == []


def test_a_missing_path_is_found():
    text = (
        "`src/base/`, `src/gone/x.c`, `backends/NAME/` and `tests/NAME/gone.py`. Run\n"
        "pytest tests/project/test_manual.py or tests/test_gone.py. `test_manual.py` "
        "`test_gone.py` /usr/src/linux"
    )
    missing = ["src/gone/x.c", "tests/NAME/gone.py", "tests/test_gone.py", "tests/**/test_gone.py"]
    assert missing_paths(text) == missing


def test_the_architecture_page_lists_the_layers_in_order():
    depth = runpy.run_path(str(ROOT / "tests/project/test_layering.py"))["DEPTH"]
    table = (ROOT / "docs/internals/architecture.md").read_text().partition("## Folders")[2]
    cells = re.findall(r"^\| (`src/.*?) \|", table, re.MULTILINE)
    listed = re.findall(r"`src/(\S+)/`", " ".join(cells))
    # A parent with only a few files of its own may be left to its subfolders' rows.
    assert all(any(f"{each}/".startswith(f"{layer}/") for each in listed) for layer in depth)
    assert listed == sorted(listed, key=depth.__getitem__)


def test_the_flag_reference_is_what_make_docs_writes(tmp_path):
    page = (ROOT / "docs/reference/flags.md").read_text()
    stale = tmp_path / "flags.md"
    stale.write_text(page.replace("| `--http-port=PORT` |", "| `--gone` |"))
    assert stale.read_text() != page
    script = ROOT / "scripts/flag_reference.py"
    subprocess.run([sys.executable, script, BUILD / "bin/thalassa", stale], check=True)
    assert stale.read_text() == page, "run make docs"
