"""What passes are written with, and what runs them: the compiler, vectors, chunks and threads."""

from jitnet.runtime.arrays import NOTHING, Bytes, Doubles, Floats, Ints
from jitnet.runtime.chunks import Chunks, LiveChunks, ceil_div, cut, own_span, share, span
from jitnet.runtime.jit import Call, Kernel, inline, njit, prange
