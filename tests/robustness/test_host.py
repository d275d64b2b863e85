"""A container's limits, read from a mock of Linux's control groups."""

import pytest

from jitnet.runtime.native import host
from jitnet.weights import memory

V2 = "0::/job/step\n"
V1 = "4:memory:/job/step\n3:cpuset:/\n2:cpu,cpuacct:/job/step\n0::/\n"


def quota(group, time):
    return {f"cpu/{group}cpu.cfs_quota_us": time, f"cpu/{group}cpu.cfs_period_us": 100_000}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    def write(memberships, files):
        for name, content in (files | {"memberships": memberships}).items():
            if content is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{content}".strip() + "\n")

    monkeypatch.setattr(host, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(host, "GROUPS", tmp_path)
    monkeypatch.setattr(host, "cores", lambda: set(range(8)))
    return write


@pytest.mark.parametrize(
    ("memberships", "files", "cpus"),
    [
        (None, {}, 8),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (V2, {"job/step/cpu.max": "250000 100000"}, 3),
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "100000 50000"}, 2),
        (V2, {"job/step/cpu.max": "6400000 100000", "other/cpu.max": "1000 100000"}, 8),
        (V2, {"job/step/cpu.max": ""}, 8),
        (V1, quota("", 50_000), 1),  # Docker names the host's path, and mounts the group as root
        (V1, quota("job/step/", -1) | quota("job/", 400_000), 4),
        (V1, quota("", -1), 8),
    ],
)
def test_the_tightest_cpu_quota_is_rounded_up(contain, memberships, files, cpus):
    contain(memberships, files)
    assert host.cpus.__wrapped__() == cpus


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (V2, {"job/step/memory.max": "max", "job/memory.max": 2**29, "memory.max": 2**30}),
        (V1, {"memory/job/step/memory.limit_in_bytes": 2**29}),
    ],
)
def test_more_than_the_containers_memory_is_refused(contain, memberships, files, monkeypatch):
    contain(memberships, files)
    monkeypatch.setattr(memory, "physical_bytes", memory.physical_bytes.__wrapped__)
    memory.require_memory(2**27, "A buffer")
    with pytest.raises(MemoryError, match=r"may have 0\.5 GiB"):
        memory.require_memory(2**27 + 1, "A buffer")


def test_without_a_limit_the_machines_memory_counts(contain):
    contain(V1, {"memory/memory.limit_in_bytes": 2**63 - 4096})
    assert 2**28 < host.memory_bytes() < 2**48
