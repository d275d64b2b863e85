"""The changelog's upgrade steps, as they apply to the last release's manual."""

from pathlib import Path
from typing import NamedTuple

MANUAL = Path(__file__).with_name("0.2.0") / "manual"


class Step(NamedTuple):
    changelog: str  # words from this step in docs/changelog.md
    edits: tuple[tuple[str, str, str], ...] = ()  # a page of `MANUAL`, its text, and the new text
    removes: tuple[str, ...] = ()  # lines of its names.txt


STEPS = [
    Step(
        'weights="keep"',
        edits=(
            ("graphs", "(vae.inputs, head,", '(vae.inputs, head, weights="keep",'),
            ("training", "[:-1], jn.Dense(1)],", '[:-1], jn.Dense(1)], weights="keep",'),
        ),
    ),
    Step(
        "Delete `winograd=`",
        removes=("jn.Net(winograd=)", "jn.Net.from_graph(winograd=)", "jn.Net.winograd"),
    ),
]


def upgraded_examples(steps):
    paths = sorted(MANUAL.glob("examples/*.txt"))
    scripts = {path.stem: path.read_text(encoding="utf-8") for path in paths}
    for step in steps:
        for page, old, new in step.edits:
            assert old in scripts[page], f"{page} has no {old!r}"
            scripts[page] = scripts[page].replace(old, new)
    return scripts
