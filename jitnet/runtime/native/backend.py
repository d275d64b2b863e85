"""From the LLVM IR that Numba writes to machine code, and from that to an address.

Left to itself, Numba optimises every small helper and makes machine code of it, and then does so
again inside each caller. In a worker it only writes the IR, and each kernel is optimised once.
"""

import functools
from collections.abc import Collection
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, config, cpu
from numba.core.registry import cpu_target

from jitnet.runtime.native import target


def leave_numba_only_the_ir() -> None:
    """Have Numba neither optimise nor load its IR. It is for a process that runs none of it."""

    # These take the place of methods of Numba's own classes.
    def link(self: Any, module: Any) -> None:
        module.data_layout = self.codegen._data_layout
        self._final_module.link_in(module)

    def finalize(self: Any) -> None:
        self._finalized = True

    def executable(self: Any, library: Any, *_: Any) -> Any:
        library._ensure_finalized()
        return [].copy  # Numba wants a builtin function, and a new one each time

    for owner, name, replacement in (
        (codegen.JITCodeLibrary, "add_llvm_module", link),
        (codegen.JITCodeLibrary, "_optimize_final_module", lambda _: None),
        (codegen.JITCodeLibrary, "_finalize_final_module", finalize),
        (cpu.CPUContext, "get_executable", executable),
    ):
        setattr(owner, name, replacement)


def _new_machine() -> Any:
    cpu_target.target_context.codegen()  # starts LLVM, and tells it of Numba's own functions
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        target.CODE_CPU,
        target.CODE_FEATURES,
        opt=int(config.OPT),
        reloc="static" if llvm.get_process_triple().startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


_machine = functools.cache(_new_machine)


def optimise(module: Any, exported: Collection[str]) -> None:
    """Only `exported` keep their names, since Numba's own repeat from one process to the next."""
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name in exported or value.name.startswith("llvm.")):
            value.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=int(config.OPT))
    options.loop_vectorization = bool(config.LOOP_VECTORIZE)
    options.slp_vectorization = bool(config.SLP_VECTORIZE)
    builder = llvm.create_pass_builder(_machine(), options)
    builder.getModulePassManager().run(module, builder)


def machine_code(module: Any) -> bytes:
    return bytes(_machine().emit_object(module))


@functools.cache
def _engine() -> Any:
    empty = llvm.parse_assembly("")
    empty.triple = llvm.get_process_triple()
    use_lmm = config.USE_LLVMLITE_MEMORY_MANAGER
    return llvm.create_mcjit_compiler(empty, _new_machine(), use_lmm=use_lmm)


def load(code: bytes, function: str) -> int:
    """Load machine code, after all that it calls. Return the address of one of its functions."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(function))
