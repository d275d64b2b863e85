"""The last release's examples still run and print the same, once the changelog's steps are taken.

Slow tests run the long pages, and those that have not changed, which `test_examples.py` runs too.
"""

import pytest

from tests.manual.pages import ROOT, assert_runs, todays_scripts, without_blank_lines
from tests.releases.upgrades import STEPS, Step, upgraded_examples

SLOW_PAGES = {"huggingface", "recipes"}
EXAMPLES = upgraded_examples(STEPS)
TODAYS = set(map(without_blank_lines, todays_scripts().values()))


def marked(page):
    can_wait = page in SLOW_PAGES or EXAMPLES[page] in TODAYS
    return pytest.param(page, marks=pytest.mark.slow if can_wait else pytest.mark.manual)


@pytest.mark.parametrize("page", list(map(marked, EXAMPLES)))
def test_examples_run(page, tmp_path):
    assert_runs(EXAMPLES[page], page, tmp_path)


def test_the_changelog_tells_of_every_step():
    for step in STEPS:
        changelog = (ROOT / "docs" / "changelog.md").read_text(encoding="utf-8")
        assert step.changelog in " ".join(changelog.split())


def test_a_step_edits_its_own_page_and_must_find_its_text():
    before = upgraded_examples([])
    after = upgraded_examples([Step("", edits=(("files", "jn.save(", "jn.keep("),))])
    assert [page for page in before if after[page] != before[page]] == ["files"]
    with pytest.raises(AssertionError, match=r"files has no 'jn\.keep'"):
        upgraded_examples([Step("", edits=(("files", "jn.keep", "jn.save"),))])
