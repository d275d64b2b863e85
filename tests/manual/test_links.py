"""Every relative link of the manual leads to a file, and every #anchor to a heading in it."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks" / "README.md"]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"`[^`]*`")
HEADING = re.compile(r"^#+ +(.*?) *$", re.MULTILINE)
LINK = re.compile(r'(?:\]\(|^\[[^]]+\]: +|\b(?:src|srcset|href)=")([^\s)"]+)', re.MULTILINE)


def prose_of(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, repeats numbered."""
    titles = (re.sub(r"\]\(.*?\)", "", title) for title in HEADING.findall(prose_of(page)))
    counts = Counter(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)
    return {f"{name}-{k}" if k else name for name, count in counts.items() for k in range(count)}


def leads_somewhere(link, page):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md":
        return target.is_file() and unquote(url.fragment) in anchors_of(target)
    return target.exists()


def broken_links(page):
    links = LINK.findall(CODE.sub("", prose_of(page)))
    return [link for link in links if not leads_somewhere(link, page)]


def test_only_the_broken_links_are_found(tmp_path):
    (tmp_path / "b.md").write_text("# Who's `fit`?\n## Use\n## Use\n```sh\n# comment\n```\n")
    (tmp_path / "a.md").write_text(
        "# Top\n[a](#top) [`b`](b.md#whos-fit) [c](b.md#use-1) [d](https://example.com/x.md)\n"
        "`f[0](code)`\n```py\nf[0](fenced)\n```\n"
        '[e](#use) [f\ng](b.md#comment) [h](c.md#top) ![i](d.png) <img src="e.svg">\n[j]: f.md\n'
    )
    broken = ["#use", "b.md#comment", "c.md#top", "d.png", "e.svg", "f.md"]
    assert broken_links(tmp_path / "a.md") == broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    assert broken_links(page) == []
