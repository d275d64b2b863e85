"""Settings for the whole suite.

Tests marked `slow` run only with --slow. With JITNET_NO_SKIPS=1, a skip is a failure.
"""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

from jitnet.engine import placement
from jitnet.engine.buffers import MemoryBlock

settings.register_profile(
    "jitnet",
    derandomize=True,
    database=None,
    deadline=None,  # a first example may wait for the compiler
    max_examples=8 if os.environ.get("NUMBA_DISABLE_JIT") == "1" else 60,
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("jitnet")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes minutes or a download; runs only with --slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def fail_if_skipped(report):
    expected_failure = hasattr(report, "wasxfail")
    if report.skipped and not expected_failure and os.environ.get("JITNET_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"JITNET_NO_SKIPS=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture(autouse=True, scope="session")
def reused_memory_starts_as_nan():
    """A pass that counted on finding zeros in a transient buffer would then spoil its result."""
    reserve = MemoryBlock.reserve

    def poisoning(block, size):
        reserve(block, size)
        block.values[:size] = np.nan

    with (
        mock.patch.object(MemoryBlock, "reserve", poisoning),
        mock.patch.object(placement, "UNSHARED_FLOATS", 0),  # so that small nets reuse theirs too
    ):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch, the peer of this test, is not installed")


@pytest.fixture(scope="session")
def Twin(torch):
    """The class that lets PyTorch differentiate and train the reference of a Net."""
    from tests.reference.twin import Twin

    return Twin
