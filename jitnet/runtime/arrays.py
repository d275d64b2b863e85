"""The array types that kernels take. All are flat and contiguous."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]

# Stands for an optional buffer that is absent, such as the bias of a layer without one.
NOTHING: Floats = np.zeros(0, np.float32)
