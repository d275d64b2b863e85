"""Random crops, shifts and flips of a batch of images. Parallel over samples."""

from jitnet.kernels.resize import Frame, reframe_rows
from jitnet.runtime import Chunks, Floats, Ints, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
from jitnet.runtime.simd import LANES, load, store


@njit()
def mirror_rows(y: Floats, first_row: int, last_row: int, width: int, depth: int) -> None:
    for row in range(first_row, last_row):
        for column in range(width // 2):
            left, right = (row * width + column) * depth, (row * width + width - 1 - column) * depth
            for i in range(0, depth, LANES):
                from_left, from_right = load(y, left + i, depth - i), load(y, right + i, depth - i)
                store(y, left + i, from_right, depth - i)
                store(y, right + i, from_left, depth - i)


@njit(parallel=True)
def augment(
    y: Floats, x: Floats, frame: Frame, flip: bool, clock: Ints, stream: int, chunks: Chunks
) -> None:
    """Overwrite each image of y with a random window of x, mirrored half the time under `flip`.

    The window may stick out of x by up to `frame.top` rows and `frame.left` columns, which are 0.
    """
    for chunk in prange(chunks.first, chunks.last):
        height, width, depth, out_height, out_width, shift_y, shift_x = frame
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            key = scramble(stream_key(clock, stream), clock[FIRST_ROW] + sample)
            top = shift_y - scramble(key, 0) % (height - out_height + 2 * shift_y + 1)
            left = shift_x - scramble(key, 1) % (width - out_width + 2 * shift_x + 1)
            window = Frame(height, width, depth, out_height, out_width, top, left)
            reframe_rows(y, x, window, sample * out_height, (sample + 1) * out_height)
            if flip and scramble(key, 2) % 2:
                mirror_rows(y, sample * out_height, (sample + 1) * out_height, out_width, depth)
