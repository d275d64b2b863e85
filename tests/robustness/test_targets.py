"""Kernels written for other CPUs, as far as this one allows.

LLVM lowers vectors of any width onto the CPU at hand, so the loops of AVX-512 and of NEON can run
here. The same code is then also compiled for the real instruction set, without being run.
"""

import re
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from jitnet.runtime import simd
from jitnet.runtime.native import backend, target
from jitnet.weights.formats import FORMATS
from tests.kernels import test_packed
from tests.robustness.processes import in_new_process
from tests.robustness.random_nets import check

pytestmark = pytest.mark.slow

SEEDS = range(16)
PRETEND = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location({name!r}, {path!r})
target = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(target)
target.TRIPLE, target.FEATURES = {triple!r}, {features!r}
target.IS_X86 = target.IS_X86 and target.TRIPLE.startswith("x86")
target.LANES, target.REGISTERS = target.vector_registers(target.TRIPLE, target.FEATURES)
"""


def run_and_cross_compile(triple, cpu, folder):
    sources, machine_code = [], backend.machine_code
    backend.machine_code = lambda module: sources.append(str(module)) or machine_code(module)
    for seed in SEEDS:
        check(seed, Path(folder))
    for format in FORMATS:  # random nets are too small to be packed
        test_packed.test_both_products(format=format)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    listings = []
    for source in sources:
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = triple, str(machine.target_data)
        listings.append(machine.emit_assembly(module))
    return simd.LANES, "\n".join(listings)


@pytest.mark.skipif(not target.IS_X86, reason="the code is retargeted from x86")
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "lanes", "multiply_add"),
    [
        ("x86_64-unknown-linux-gnu", "znver4", "+avx512f", 16, r"vfmadd\d+ps.*zmm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, r"fmla\s+v\d+\.4s"),
    ],
    ids=["AVX-512", "NEON"],
)
def test_other_targets_are_right_here_and_compile_to_their_own_instructions(
    triple, cpu, features, lanes, multiply_add, tmp_path
):
    pretend = PRETEND.format(
        name=target.__name__, path=target.__file__, triple=triple, features=features
    )
    env = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_NUM_THREADS": 1}
    width, assembly = in_new_process(
        run_and_cross_compile, triple, cpu, str(tmp_path), before=pretend, env=env, time_limit=1800
    )
    assert width == lanes
    assert len(re.findall(multiply_add, assembly)) > 100
    assert re.search(r"vcvtph2ps|fcvtl", assembly)  # float16 is widened by the CPU itself,
    assert not re.search(r"__extendhfsf2|__gnu_h2f", assembly)  # and never by a library
