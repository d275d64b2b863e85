"""Kernels written for other CPUs, as far as this one allows.

LLVM lowers vectors of any width onto the CPU at hand, so the loops of AVX-512 and of NEON can run
here. The same code is then also compiled for the real instruction set, without being run.
"""

import re
from functools import reduce
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from jitnet.kernels.fast import int8
from jitnet.runtime import jit, simd
from jitnet.runtime.native import backend, codes, linking, target
from jitnet.runtime.native.primitive import call_named
from jitnet.weights.formats import FORMATS
from tests.kernels import test_int8, test_packed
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
target.BYTE_PRODUCT = target.byte_product(target.FEATURES, target.LANES)
import tests.conftest  # for its settings of hypothesis
"""


def in_pretence(function, triple, cpu, features, folder):
    pretend = PRETEND.format(
        name=target.__name__, path=target.__file__, triple=triple, features=features
    )
    env = {"NUMBA_CACHE_DIR": folder, "NUMBA_NUM_THREADS": 1}
    return in_new_process(
        function, triple, cpu, str(folder), before=pretend, env=env, time_limit=1800
    )


def run_and_cross_compile(triple, cpu, folder):
    sources, machine_code = [], backend.machine_code
    backend.machine_code = lambda module: sources.append(str(module)) or machine_code(module)
    for seed in SEEDS:
        check(seed, Path(folder))
    for format in FORMATS:  # random nets are too small to be packed
        test_packed.test_both_products(format=format)
    return simd.LANES, assembly_of(sources, triple, cpu)


def assembly_of(sources, triple, cpu):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    listings = []
    for source in sources:
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = triple, str(machine.target_data)
        listings.append(machine.emit_assembly(module))
    return "\n".join(listings)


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
    width, assembly = in_pretence(run_and_cross_compile, triple, cpu, features, tmp_path)
    assert width == lanes
    assert len(re.findall(multiply_add, assembly)) > 100
    assert re.search(r"vcvtph2ps|fcvtl", assembly)  # float16 is widened by the CPU itself,
    assert not re.search(r"__extendhfsf2|__gnu_h2f", assembly)  # and never by a library


def imitated_instruction(builder, name, result, *operands):
    """Emit what the makers' manuals say that these multiplications of bytes do."""

    def sums(a, b, bits, run, *, first_is_signed=True):
        count = 32 * simd.LANES // bits
        narrow, wide = (ir.VectorType(ir.IntType(each), count) for each in (bits, 32))
        a = (builder.sext if first_is_signed else builder.zext)(builder.bitcast(a, narrow), wide)
        products = builder.mul(a, builder.sext(builder.bitcast(b, narrow), wide))
        picks = ir.VectorType(ir.IntType(32), count // run)
        parts = (picks(list(range(i, count, run))) for i in range(run))
        return reduce(builder.add, (builder.shuffle_vector(products, products, p) for p in parts))

    if name.startswith("llvm.vector."):  # every CPU has these
        return call_named(builder, name, result, *operands)
    if "pmaddubs" in name:  # a sum past 16 bits would saturate; here it is wrong in another way
        return builder.trunc(sums(*operands, 8, 2, first_is_signed=False), result)
    if "pmaddw" in name:
        return sums(*operands, 16, 2)
    return builder.add(operands[0], sums(*operands[1:], 8, 4, first_is_signed="sdot" in name))


def imitate_and_cross_compile_int8(triple, cpu, _):
    with mock.patch.object(codes, "call_named", imitated_instruction):
        test_int8.test_the_integer_sums_are_exact_even_at_the_largest_codes()
        test_int8.test_the_product_of_lopsided_values()
        test_int8.test_rows_and_columns_are_looked_up()
    sources = []
    backend.leave_numba_only_the_ir()  # this CPU could not load it
    backend.machine_code = lambda module: sources.append(str(module))
    for kernel in int8.multiply_rows, int8.multiply_lone_rows:
        types = list(kernel.parameters.values())
        linking.compile_kernel(kernel.function, kernel.symbol, types, jit.OPTIONS)
    return target.BYTE_PRODUCT, assembly_of(sources, triple, cpu)


X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.mark.skipif(not target.IS_X86, reason="the code is retargeted from x86")
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "way", "instruction"),
    [
        (X86, "znver4", "+avx512f,+avx512vnni", "vnni", r"\tvpdpbusd.*zmm"),
        (X86, "skylake-avx512", "+avx512f,+avx512bw", "pairs", r"vpmaddubsw.*zmm"),
        (X86, "alderlake", "+avx,+avx2,+avxvnni", "vnni", r"{vex}\s+vpdpbusd.*ymm"),
        (ARM, "neoverse-n1", "+neon,+dotprod", "sdot", r"sdot\s+v\d+\.4s"),
        (ARM, "cortex-a72", "+neon", "portable", r"mla\s+v\d+\.4s"),
    ],
    ids=["AVX-512 VNNI", "AVX-512", "AVX-VNNI", "ARM's dot product", "portable"],
)
def test_each_8_bit_tile_gives_the_exact_sums_and_compiles_to_its_own_instruction(
    triple, cpu, features, way, instruction, tmp_path
):
    used, assembly = in_pretence(imitate_and_cross_compile_int8, triple, cpu, features, tmp_path)
    assert used == way
    assert len(re.findall(instruction, assembly)) >= 12
