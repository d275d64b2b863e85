"""Running a function on every rank of a real MPI job, on this machine only."""

import pickle
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.robustness.processes import call_of, finish, start

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
OPEN_MPI_SETTINGS = {  # MPICH needs none
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason="needs MPI: pip install mpi4py mpich"
)


def world():
    from mpi4py import MPI  # never in pytest's own process, since importing it starts MPI

    return MPI.COMM_WORLD


def job(size, code, env=None, options=()):
    launcher = MPIEXEC, "-n", str(size)
    env = OPEN_MPI_SETTINGS | (env or {})
    return finish(start(code, launcher=launcher, options=options, env=env))


def on_ranks(size, function, *args, env=None):
    """Return what `function(*args)` gives on each rank."""
    with tempfile.TemporaryDirectory() as folder:
        keep = f"from {__name__} import keep\nkeep(result, {folder!r})"
        done = job(size, f"{call_of(function, *args)}\n{keep}", env)
        assert done.returncode == 0, done.stdout + done.stderr
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(size)]


def keep(result, folder):
    Path(folder, str(world().rank)).write_bytes(pickle.dumps(result))
