"""Run the examples of the README and of each page of the manual.

A page that downloads a model is run by a slow test, and not with the others.
"""

import pytest

from tests.manual.pages import assert_runs, script_of, todays_scripts

SCRIPTS = todays_scripts()


def test_a_script_has_only_the_runnable_blocks_on_their_own_lines():
    page = "Text\n```python\na = 1\n```\n```py\nno\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert dict(filter(all, enumerate(script_of(page).split("\n"), 1))) == {3: "a = 1", 10: "b = 2"}


def marked(page):
    downloads = "TextModel(" in SCRIPTS[page]
    return pytest.param(page, marks=pytest.mark.slow if downloads else pytest.mark.manual)


@pytest.mark.parametrize("page", list(map(marked, SCRIPTS)))
def test_examples_run(page, tmp_path):
    assert_runs(SCRIPTS[page], page, tmp_path)
