"""Checks of `x`: its shape and its values. Nothing is copied."""

import math
from collections.abc import Sized
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.program import run_on_crew
from jitnet.kernels.step.batches import probe_finite
from jitnet.runtime import cut
from jitnet.support import Shape, as_numeric, require_finite
from jitnet.support.arrays import REAL_KINDS
from jitnet.support.frames import is_frame, is_pandas

Array: TypeAlias = NDArray[Any]
PROBED_FLOATS = 1 << 18


def serves_for(given: Shape, shape: Shape) -> bool:
    """Tell whether one sample of the given shape can only mean one of `shape`."""
    if given == shape:
        return True
    if len(shape) == 1:
        return len(given) <= 3 and math.prod(given) == shape[0]
    return given == (math.prod(shape),) or (*given, 1) == shape


def as_samples(x: object, shape: Shape, name: str = "x") -> tuple[Array, bool]:
    """Return x with the batch on axis 0, and whether it came as one sample without that axis."""
    if type(x) is not np.ndarray or x.dtype.kind not in REAL_KINDS:
        samples, single = as_samples(as_numeric(x, name), shape, name)
        if is_pandas(x) or is_frame(x):
            require_finite(samples, name, source=x)  # now, while the columns have their names
        return samples, single
    if x.ndim and serves_for(x.shape[1:], shape) and not x.shape == shape == (1, 1, 1):
        return x, False
    if x.shape == shape or (*x.shape, 1) == shape or x.shape == (math.prod(shape),):
        return x[np.newaxis], True
    if x.ndim == 0 and shape == (1,):
        return x.reshape(1, 1), True
    hint = ""
    if x.ndim == 4 and (*x.shape[2:], x.shape[1]) == shape:
        hint = f" Channels go last: pass np.moveaxis({name}, 1, -1)."
    elif x.size == 0:
        hint = " No data came."
    elif x.ndim == 3 and x.shape[2:] in (shape, shape[1:2] if shape[2:] == (1,) else None):
        hint = (
            f" If these are sequences, start the net with jn.Input({x.shape[2]}, "
            f"steps={x.shape[1]}), or for any length with jn.Input({x.shape[2]}, sequence=True)."
        )
    raise ValueError(
        f"{name} has shape {x.shape}, but the net takes samples of shape {shape}, "
        f"with the batch on axis 0.{hint}"
    )


def require_rows(array: Sized, name: str = "x") -> None:
    if len(array) == 0:
        raise ValueError(f"No data came: {name} has zero rows.")


def is_flat_memory(array: Array, dtype: type[np.generic]) -> bool:
    """Tell whether a kernel can read the array as it is."""
    return array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned


def require_finite_quickly(array: Array, name: str, source: object) -> None:
    """`require_finite`, with a kernel to clear large float32 arrays at the speed of memory."""
    if array.size >= PROBED_FLOATS and is_flat_memory(array, np.float32):
        chunks = cut(array.size, 4 * PROBED_FLOATS)
        probes = np.zeros(chunks.last, np.float32)
        run_on_crew(probe_finite.bind(probes, array.reshape(-1), chunks))
        if not probes.any():
            return
    require_finite(array, name, source=source)


def build_finite_check() -> None:
    """Compile, or load, the kernel that `require_finite_quickly` uses for large arrays."""
    require_finite_quickly(np.zeros(PROBED_FLOATS, np.float32), "x", None)
