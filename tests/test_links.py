"""Every link in a Markdown file, and every page that another file names, leads somewhere."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.tools import ROOT

# Hidden folders and these hold what was installed, built or recorded from a release.
NOT_WRITTEN_HERE = {"node_modules", "__pycache__", "build", "dist"}
NAMED_PAGE = re.compile(r"(?<![\w/.-])docs/[\w/.-]*\.(?:md|json|png|svg)(?:#[\w-]+)?")


def files(folder=ROOT):
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif path.name == ".ci" or not (path.name.startswith(".") or path.name in NOT_WRITTEN_HERE):
            yield from files(path)


FILES = list(files())
PAGES = [path for path in FILES if path.suffix == ".md"]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    """The files and headings that a page links to. Other sites are left out, since tests use no network."""
    parts = [part for token in tokens(page) for part in token.children or ()]
    targets = [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]
    return [unquote(target) for target in targets if not urlsplit(target).scheme]


def anchors(page):
    """As GitHub makes them, which numbers a heading that is repeated."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            words = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def leads_somewhere(target, folder, page=None):
    path, _, anchor = target.partition("#")
    linked = folder / path if path else page
    return linked.exists() and (not anchor or anchor in anchors(linked))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_dead(page):
    assert [target for target in links(page) if not leads_somewhere(target, page.parent, page)] == []


def test_no_file_names_a_page_that_is_missing():
    """This covers comments, error messages, --help and deploy/."""
    named = {
        (str(path.relative_to(ROOT)), target)
        for path in FILES
        for target in NAMED_PAGE.findall(path.read_text(errors="replace"))
    }
    assert {"deploy", "hardware", "scripts"} <= {path.split("/")[0] for path, _ in named}
    assert sorted((path, target) for path, target in named if not leads_somewhere(target, ROOT)) == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / target.partition("#")[0]).resolve() for target in links(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index}
