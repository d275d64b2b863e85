"""The disk cache, on a copy of the package that has one more kernel, which is quick to compile."""

import compileall
import os
import shutil
from pathlib import Path

import pytest

import jitnet
from jitnet.__main__ import main
from jitnet.runtime.native import cache
from jitnet.runtime.native.cache import KEPT_FOLDERS
from tests.robustness.models import train_and_predict
from tests.robustness.processes import call_of, finish, output_of, posix_only, start

HELPER = """
from jitnet.runtime.jit import inline

@inline
def amount():
    return {}
"""
KERNEL = """
from jitnet.runtime.arrays import Floats
from jitnet.runtime.chunks import Chunks
from jitnet.runtime.jit import njit, prange
from jitnet.kernels.probe_helper import amount

@njit()
def put(y: Floats, at: int) -> None:
    y[at] = amount()

@njit(parallel=True)
def probe(y: Floats, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        put(y, chunk)
"""
SCRIPT = """
import numpy as np
from jitnet.support import terminal
from jitnet.runtime.chunks import cut
from jitnet.kernels.probe import probe

terminal.wants_notices.set(True)
y = np.zeros(4, np.float32)
probe(y, cut(4, 1))
print(int(y.sum()))
"""
COMPILED, CACHED = (4, "compiled"), (4, "cached")


class Install:
    def __init__(self, folder):
        self.site, self.home = folder / "site", folder / "home"
        self.kernels = self.site / "jitnet" / "kernels"
        shutil.copytree(Path(jitnet.__file__).parent, self.site / "jitnet")
        self.home.mkdir()
        (self.kernels / "probe.py").write_text(KERNEL)
        (self.kernels / "probe_helper.py").write_text(HELPER.format(1))

    def start(self, script=SCRIPT, **env):
        places = {"HOME": self.home, "LOCALAPPDATA": self.home, "XDG_CACHE_HOME": None}
        settings = {"NUMBA_CACHE_DIR": None, "NUMBA_NUM_THREADS": 1, "PYTHONDONTWRITEBYTECODE": 1}
        return start(script, cwd=self.site, env=places | settings | env)

    def run(self, **env):
        return outcome(self.start(**env))

    def entries(self):
        return [path for path in self.home.rglob("*") if path.is_file()]


def outcome(process):
    done = finish(process)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiled" if "compiling" in done.stderr else "cached"


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_an_edit_to_a_callee_in_another_file_takes_effect(install):
    assert install.run() == COMPILED
    (install.kernels / "probe_helper.py").write_text(HELPER.format(2))
    assert install.run() == (8, "compiled")


@pytest.mark.parametrize("sources", [True, False], ids=["sources", "bytecode"])
@pytest.mark.slow
def test_a_zipped_install_has_its_data_and_follows_an_upgrade(install, sources, tmp_path):
    archive = str(tmp_path / "app.zip")
    script = f"""
import sys
sys.path.insert(0, {archive!r})
import jitnet
assert "app.zip" in jitnet.__file__
assert jitnet.datasets.digits()[0][0].shape == (1438, 8, 8)
{SCRIPT}"""

    def release(amount):
        (install.kernels / "probe_helper.py").write_text(HELPER.format(amount))
        if not sources:
            compileall.compile_dir(install.site, legacy=True, quiet=1)
            for source in list(install.site.rglob("*.py")):
                source.unlink()
        shutil.make_archive(tmp_path / "app", "zip", install.site)

    release(1)
    assert install.run(script=script) == COMPILED
    assert install.run(script=script) == CACHED
    release(2)
    assert install.run(script=script) == (8, "compiled")


def test_an_edit_in_any_folder_of_kernels_or_the_runtime_gives_a_new_fingerprint(install):
    roots = install.kernels, install.kernels.with_name("runtime")
    folders = [path.parent for root in roots for path in root.rglob("__init__.py")]
    script = f"""
from jitnet.runtime.native import cache
print(cache.FINGERPRINT, cache._fingerprint())
for path in {[str(max(folder.glob("*.py"))) for folder in folders]!r}:
    with open(path, "a") as file:
        print("# edited", file=file)
    print(cache._fingerprint())
"""
    seen = set(output_of(install.start(script)).split())
    assert len(seen) == 1 + len(folders) > 7


def test_code_that_cannot_be_listed_shares_no_entries(monkeypatch):
    monkeypatch.setattr(cache.pkgutil, "iter_modules", lambda *_: [])
    assert cache._fingerprint() != cache._fingerprint()


def test_a_folder_that_denies_writes_is_asked_once(monkeypatch, tmp_path, capsys):
    asked = []

    def deny(path, *_, **__):
        asked.append(path)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    with monkeypatch.context() as denying:
        for module, name in [(os, "open"), (os, "mkdir"), (Path, "touch")]:
            denying.setattr(module, name, deny)
        cache.write("entry", b"code")
        assert main(["warmup"]) == 1
    assert "Access is denied" in capsys.readouterr().err
    assert (len(asked), list(tmp_path.iterdir())) == (2, [])


@pytest.mark.slow
def test_four_cold_processes_at_once_and_then_a_warm_one(install):
    cold = [install.start(NUMBA_NUM_THREADS=1 + number % 2) for number in range(4)]
    assert [outcome(process)[0] for process in cold] == [4] * 4
    assert install.run(NUMBA_NUM_THREADS=2) == CACHED


@pytest.mark.slow
def test_warm_with_one_thread_and_run_with_two(install):
    assert install.run() == COMPILED
    assert install.run(NUMBA_NUM_THREADS=2) == COMPILED  # the parallel build is another entry
    assert install.run(NUMBA_NUM_THREADS=2) == CACHED


def test_damaged_entries_are_replaced(install):
    install.run()
    first, second = install.entries()
    good = second.read_bytes()
    flipped = good[:-99] + bytes([good[-99] ^ 1]) + good[-98:]
    for damage in ([b"", good[: len(good) // 2]], [good, flipped]):
        first.write_bytes(damage[0])
        second.write_bytes(damage[1])
        assert install.run() == COMPILED
    assert install.run() == CACHED


@posix_only
@pytest.mark.slow
def test_a_read_only_install_and_home(install):
    assert install.run() == COMPILED
    paths = sorted(install.site.parent.rglob("*"))
    for path in paths:
        path.chmod(0o555)
    try:
        assert install.run() == CACHED
        # Modes do not bind root, but nobody can make a folder inside a file.
        assert install.run(HOME=install.kernels / "probe.py") == COMPILED
        assert sorted(install.site.parent.rglob("*")) == paths
    finally:
        for path in paths:
            path.chmod(0o755)


def test_numba_cache_dir_is_honoured(install, tmp_path):
    assert install.run(NUMBA_CACHE_DIR=tmp_path / "elsewhere") == COMPILED
    assert list((tmp_path / "elsewhere").rglob("*probe"))
    assert not install.entries()


@pytest.mark.slow
def test_other_options_get_their_own_entries_and_old_ones_do_not_pile_up(install):
    install.run()
    used = install.entries()[0].parent
    for age in range(3 * KEPT_FOLDERS):
        old = shutil.copytree(used, used.with_name(f"{age:020x}"))
        os.utime(old, (age, age))
    assert install.run(NUMBA_BOUNDSCHECK=1) == COMPILED
    assert len(list(used.parent.iterdir())) == KEPT_FOLDERS
    assert install.run() == CACHED


@pytest.mark.slow
def test_four_cold_processes_train_the_same_bits(tmp_path):
    code = f"{call_of(train_and_predict)}\nprint(result)"
    cold = [start(code, env={"NUMBA_CACHE_DIR": tmp_path}) for _ in range(4)]
    assert {output_of(process, 900) for process in cold} == {str(train_and_predict())}
