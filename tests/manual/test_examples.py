"""Run the examples of the README and of each page of the manual.

A page's ```python blocks run in order, as one script, in an empty folder. A block that cannot run
there, such as a signature or a script for mpiexec, is fenced ```py instead. What a comment on
a line that starts with `print(` says is printed, must be. A page that downloads a model is run by
a slow test, and not with the others.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PROMISE = re.compile(r"^print\(.*\)  # (.*)$", re.MULTILINE)


def script_of(page):
    """Keep the examples and blank out the rest, so that a traceback has the page's line numbers."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
        script += textwrap.dedent(block[2])
    return script


SCRIPTS = {
    path.relative_to(ROOT).as_posix(): script
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if (script := script_of(path.read_text(encoding="utf-8")))
}


def test_a_script_has_only_the_runnable_blocks_on_their_own_lines():
    page = "Text\n```python\na = 1\n```\n```py\nno\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert dict(filter(all, enumerate(script_of(page).split("\n"), 1))) == {3: "a = 1", 10: "b = 2"}


def marked(page):
    downloads = "huggingface_hub" in SCRIPTS[page]
    return pytest.param(page, marks=pytest.mark.slow if downloads else pytest.mark.manual)


@pytest.mark.parametrize("page", list(map(marked, SCRIPTS)))
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{Path(page).stem}_page.py"  # sklearn.py would hide the package
    script.write_text(SCRIPTS[page], encoding="utf-8")
    result = subprocess.run(
        [sys.executable, script.name],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, f"{page}, with its line numbers:\n{result.stderr}"
    printed = iter(result.stdout.splitlines())
    for promised in PROMISE.findall(SCRIPTS[page]):
        assert promised in printed, f"{page} does not print {promised!r} where it says"
