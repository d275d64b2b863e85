"""The CPU that Numba compiles for, and the vector registers it has."""

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

JIT_DISABLED = bool(config.DISABLE_JIT)
BOUNDS_CHECKED = bool(config.BOUNDSCHECK)

TRIPLE: str = llvm.get_process_triple()
CPU: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
IS_X86 = TRIPLE.startswith("x86_64")


def vector_registers(triple: str, features: str) -> tuple[int, int]:
    """Return how many float32 values a vector register holds, and how many registers there are."""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 16, 32
    if "+avx" in enabled:
        return 8, 16
    return 4, 32 if triple.startswith(("aarch64", "arm64")) else 16


LANES, REGISTERS = vector_registers(TRIPLE, FEATURES)
_has_f16c = {"+avx", "+f16c"} <= set(FEATURES.split(","))
WIDENS_FLOAT16 = _has_f16c or TRIPLE.startswith(("aarch64", "arm64"))  # in one instruction


LEVEL_3 = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
LEVEL_4 = LEVEL_3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


def instruction_level(cpu: str, features: str) -> tuple[str, str]:
    """Return the CPU and features to make code for, so that one cache serves many models of CPU."""
    enabled = {name[1:] for name in features.split(",") if name.startswith("+")}
    if enabled >= LEVEL_4:
        return "x86-64-v4", "+avx512vnni" if "avx512vnni" in enabled else ""
    if enabled >= LEVEL_3 and "avx512f" not in enabled:
        return "x86-64-v3", "+avxvnni" if "avxvnni" in enabled else ""
    return cpu, features


def byte_product(features: str, lanes: int) -> str:
    """Name the instructions that multiply 8-bit codes. LLVM aborts on any that the CPU lacks."""
    enabled = set(features.split(","))
    if {16: "+avx512vnni", 8: "+avxvnni"}.get(lanes) in enabled:
        return "vnni"
    if {16: "+avx512bw", 8: "+avx2"}.get(lanes) in enabled:
        return "pairs"
    return "sdot" if "+dotprod" in enabled else "portable"


_is_chosen = config.CPU_NAME is not None
CODE_CPU, CODE_FEATURES = (CPU, FEATURES) if _is_chosen else instruction_level(CPU, FEATURES)
BYTE_PRODUCT = byte_product(FEATURES, LANES)
