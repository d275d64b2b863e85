"""What the last release's manual names still exists, unless an upgrade step says that it went."""

import pytest

from tests.manual.names import public_names, shown_in
from tests.releases.upgrades import MANUAL, STEPS


@pytest.fixture(scope="module")
def names():
    for extra in ("matplotlib", "sklearn"):
        pytest.importorskip(extra)
    return public_names()


def test_the_names_that_are_gone_are_those_that_a_step_removes(names):
    recorded = set((MANUAL / "names.txt").read_text().splitlines())
    assert recorded - names == {name for step in STEPS for name in step.removes}


def test_a_page_shows_only_what_its_prose_sets_as_code(names):
    page = (
        "Give `Dense` some `bias`, but no init. See `trainer.batch_size` and `demo --epochs`.\n"
        "```python\njn.Conv(3, 3)\n```\n"
    )
    assert shown_in([page], names) >= {
        "jn.Dense",
        "jn.Dense(bias=)",
        "jn.Trainer.batch_size",
        "python -m jitnet demo --epochs",
    }
    assert not shown_in([page], names) & {"jn.Dense(init=)", "jn.Conv", "jn.Conv(bias=)"}
