"""From the LLVM IR that Numba writes to machine code, and from that to an address.

Left to itself, Numba optimises every small helper and makes machine code of it, and then does so
again inside each caller. In a worker it only writes the IR, and each kernel is optimised once.
"""

import functools
import os
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, config, cpu
from numba.core.compiler_lock import global_compiler_lock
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


# Safe use of Numba's compiler, which survives neither a Ctrl-C nor a fork in mid-compile.

# A fork waits for the compiler: the child would inherit a lock that no thread of its own holds.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@contextmanager
def holding_compiler() -> Iterator[None]:
    """Hold the compiler, and hold back Ctrl-C, which would leave its tables half filled."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        with global_compiler_lock:
            yield
        return
    held_back: list[Any] = []
    signal.signal(signal.SIGINT, lambda *interrupt: held_back.append(interrupt))
    try:
        with global_compiler_lock:
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held_back:
            handler(*held_back[0])
