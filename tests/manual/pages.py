"""The pages of the manual, and how their examples are run.

A page's ```python blocks run in order, as one script, in an empty folder. A block that cannot run
there, such as a signature or a script for mpiexec, is fenced ```py instead. What a comment on
a line that starts with `print(` says is printed, must be.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PROMISE = re.compile(r"^print\(.*\)  # (.*)$", re.MULTILINE)


def pages_under(root):
    paths = root / "README.md", *sorted(root.glob("docs/*.md"))
    return {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def script_of(page):
    """Keep the examples and blank out the rest, so that a traceback has the page's line numbers."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
        script += textwrap.dedent(block[2])
    return script


def without_blank_lines(script):
    return "".join(line for line in script.splitlines(keepends=True) if line.strip())


def todays_scripts():
    return {name: script for name, page in pages_under(ROOT).items() if (script := script_of(page))}


def assert_runs(script, name, folder):
    path = folder / f"{Path(name).stem}_page.py"  # sklearn.py would hide the package
    path.write_text(script, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, path.name],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, f"{name}, with its line numbers:\n{result.stderr}"
    printed = iter(result.stdout.splitlines())
    for promised in PROMISE.findall(script):
        assert promised in printed, f"{name} does not print {promised!r}:\n{result.stdout}"
