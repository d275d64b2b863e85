"""The machine's float32 peak: independent vector multiply-adds, in registers, on every core."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from ..timing import cores, seconds_taken

# The best pair depends on the CPU's vector width, registers and latency, so all are tried.
LANES = (4, 8, 16)
CHAINS = (12, 24)
FLOPS_PER_RUN = 4e9
RUNS = 5


def fma_loop(lanes: int, chains: int) -> ir.Module:
    """Build `spin(vectors, turns)`, whose every turn sets each chain's v to v * scale + shift.

    `vectors` holds scale, shift and the chains. They come from memory and go back to it, so the
    compiler can neither merge the chains nor drop them.
    """
    vector, integer = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer(), integer])
    spin = ir.Function(module, signature, "spin")
    vectors, turns = spin.args
    entry, loop, end = (spin.append_basic_block(name) for name in ("entry", "loop", "end"))

    builder = ir.IRBuilder(entry)
    slots = [builder.gep(vectors, [integer(i)]) for i in range(2 + chains)]
    scale, shift, *starts = (builder.load(slot, align=4) for slot in slots)
    builder.branch(loop)

    builder.position_at_end(loop)
    carried = [builder.phi(integer), *(builder.phi(vector) for _ in starts)]
    turns_left = builder.sub(carried[0], integer(1))
    results = [builder.call(fma, [value, scale, shift]) for value in carried[1:]]
    for phi, first, later in zip(carried, [turns, *starts], [turns_left, *results], strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed(">", turns_left, integer(0)), loop, end)

    builder.position_at_end(end)
    for result, slot in zip(results, slots[2:], strict=True):
        builder.store(result, slot, align=4)
    builder.ret_void()
    return module


def compile_for_host(module: ir.Module) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine


def loop_gflops(lanes: int, chains: int, threads: int) -> float:
    engine = compile_for_host(fma_loop(lanes, chains))
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    spin = prototype(engine.get_function_address("spin"))
    flops_per_turn = 2 * lanes * chains
    turns = int(FLOPS_PER_RUN / flops_per_turn)

    def run(_thread: int) -> None:
        vectors = np.full((2 + chains, lanes), 0.5, np.float32)
        spin(vectors.ctypes.data, turns)  # ctypes releases the GIL

    with ThreadPoolExecutor(threads) as pool:
        runs = [seconds_taken(lambda: list(pool.map(run, range(threads)))) for _ in range(RUNS)]
    return threads * turns * flops_per_turn / min(runs) / 1e9


def peak_gflops(threads: int) -> float:
    return max(loop_gflops(lanes, chains, threads) for lanes, chains in product(LANES, CHAINS))


def report() -> None:
    for threads in sorted({1, cores()}):
        print(f"{peak_gflops(threads):.0f} GFLOPS on {threads} of {cores()} cores")
