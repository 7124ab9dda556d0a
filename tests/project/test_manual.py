"""Every link in the Markdown files leads somewhere, and the README leads to every page."""

import re

import pytest

from harness import ROOT

PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]
)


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
