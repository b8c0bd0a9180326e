"""The README and the docs lead where they say."""

import re

from tests.support import ROOT

README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """The anchors that GitHub gives a page's headings. It numbers a heading that is repeated."""
    seen = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{slug}-{seen.count(slug)}" if slug in seen else slug
        seen.append(slug)


def links(page):
    """Each relative link of a page, as a path and an anchor."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in re.findall(r'(?:\]\(|src="|href=")([^)"\s]+)', text):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def dead_links(page):
    return [
        f"{page.name}: {path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_every_relative_link_and_anchor_resolves():
    assert [link for page in (README, *DOCS) for link in dead_links(page)] == []


def test_a_dead_link_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `fail` or not?\n```\n# code\n```\n"
        "[ok](#fail-or-not) [ok](https://example.org) [`x`](b.md) [y](a.md#code)"
    )
    assert dead_links(page) == ["a.md: b.md#", "a.md: a.md#code"]


def test_the_readme_links_every_page():
    linked = {path for path, _ in links(README)}
    assert [page.name for page in DOCS if page.resolve() not in linked] == []


def source(*folders):
    return "".join(path.read_text() for name in folders for path in (ROOT / name).rglob("*.py"))


def test_every_test_that_the_promises_name_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/privilege-separation.md").read_text()))
    assert named and named - set(re.findall(r"def (test_\w+)", source("tests"))) == set()


def test_every_variable_that_a_page_names_is_read():
    named = {name for page in DOCS for name in re.findall(r"HARNESS_\w+", page.read_text())}
    assert named - set(re.findall(r"HARNESS_\w+", source("harness", "helpers", "tests"))) == set()


def test_every_lane_has_its_row():
    rows = prose(ROOT / "docs/development.md").partition("## Lanes")[2].partition("\n## ")[0]
    lanes = [path.stem.removeprefix("test_") for path in (ROOT / "tests/lanes").glob("test_*.py")]
    assert [name for name in lanes if f"`{name}`" not in rows] == []
