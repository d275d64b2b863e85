"""Convolution along a sequence: a dense layer on each window of steps, laid side by side.

x: (steps, depth).  z: (out steps, filters).  w: (size, depth / groups, filters).  b: (filters,), or
empty. Windows are copied out a few at a time, so that they stay in the cache and no product has
to know where a sequence ends. All passes are parallel over steps, and overwrite their outputs.
"""

from typing import NamedTuple

from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.math import (
    Matrix,
    Storing,
    adding,
    clear,
    copy,
    multiply,
    row_major,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.matrix import Axis, evenly
from jitnet.kernels.math.spans import sample_of
from jitnet.kernels.sequence.steps import Slide, advanced, padding_before
from jitnet.runtime import Chunks, Floats, Ints, inline, njit, prange, span

WINDOWS = 96  # that are copied out at a time


class Filters(NamedTuple):
    """With `is_inverse`, the pass reads dz for x and `flip_filters`'s w, and so gives dx."""

    depth: int
    filters: int
    groups: int
    is_inverse: bool = False


@njit()
def copy_windows(
    windows: Floats,
    x: Floats,
    history: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    start: int,
    stop: int,
) -> None:
    """Write (stop - start, size, depth): what each tap sees, for these steps of the output.

    Before a sequence's start there are zeros or, in a session, the last steps of its `history`.
    """
    depth, at, sample = filters.depth, 0, sample_of(out_starts, start)
    for output in range(start, stop):
        sample = advanced(out_starts, sample, output)
        place, steps = output - out_starts[sample], starts[sample + 1] - starts[sample]
        if filters.is_inverse:  # the taps lead back to the outputs that have seen this step
            first = place + padding_before(slide, out_starts[sample + 1] - out_starts[sample])
        else:
            first = place * slide.stride - padding_before(slide, steps)
        for tap in range(slide.size):
            step = first + tap * slide.dilation
            if filters.is_inverse:
                step = first - tap * slide.dilation
                if slide.stride > 1:
                    step = -1 if step % slide.stride else step // slide.stride
            if 0 <= step < steps:
                copy(windows, at, x, (starts[sample] + step) * depth, depth)
            elif history.size:
                copy(windows, at, history, history.size + step * depth, depth)
            else:
                clear(windows, at, at + depth)
            at += depth


@inline
def group_of_windows(windows: Floats, rows: int, size: int, filters: Filters, group: int) -> Matrix:
    depth, channels = filters.depth, filters.depth // filters.groups
    taps = Axis(size * channels, 1, channels, depth, size, 0)
    return Matrix(windows, group * channels, evenly(rows, size * depth), taps)


@inline
def group_of_filters(values: Floats, at: int, rows: int, filters: Filters, group: int) -> Matrix:
    own = filters.filters // filters.groups
    return row_major(values, at + group * own, rows, own, filters.filters)


@inline
def convolve_windows(
    z: Floats,
    windows: Floats,
    x: Floats,
    history: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    first_step: int,
    last_step: int,
) -> None:
    for start in range(first_step, last_step, WINDOWS):
        rows = min(WINDOWS, last_step - start)
        copy_windows(windows, x, history, starts, out_starts, slide, filters, start, start + rows)
        for group in range(filters.groups):
            X = group_of_windows(windows, rows, slide.size, filters, group)
            W = group_of_filters(w, 0, X.columns.count, filters, group)
            Z = group_of_filters(z, start * filters.filters, rows, filters, group)
            multiply(Z, X, W, Storing(b[W.at : W.at + W.columns.count], epilogue, False), 0, 1)


@njit(parallel=True)
def conv1d_forward(
    z: Floats,
    scratch: Floats,
    x: Floats,
    history: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    chunks: Chunks,
) -> None:
    """Z = finished(windows(X) W + b). It is also the backward pass that gives dX."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        own = scratch[chunk * WINDOWS * slide.size * filters.depth :]
        convolve_windows(
            z, own, x, history, w, b, epilogue, starts, out_starts, slide, filters, start, stop
        )


@njit()
def flip_filters(flipped: Floats, w: Floats, size: int, filters: Filters) -> None:
    """Write w as (size, filters / groups, depth): the weights from filters back to channels."""
    depth, count, groups, _ = filters
    channels, own = depth // groups, count // groups
    for tap in range(size):
        for channel in range(depth):
            w_at = (tap * channels + channel % channels) * count + channel // channels * own
            for i in range(own):
                flipped[(tap * own + i) * depth + channel] = w[w_at + i]


@inline
def add_window_gradients(
    dw: Floats,
    windows: Floats,
    dz: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    first_step: int,
    last_step: int,
) -> None:
    for start in range(first_step, last_step, WINDOWS):
        rows = min(WINDOWS, last_step - start)
        copy_windows(windows, x, x[:0], starts, out_starts, slide, filters, start, start + rows)
        for group in range(filters.groups):
            X = group_of_windows(windows, rows, slide.size, filters, group)
            dZ = group_of_filters(dz, start * filters.filters, rows, filters, group)
            dW = group_of_filters(dw, 0, X.columns.count, filters, group)
            multiply(dW, transposed(X), dZ, adding(dw, True), 0, 1)


@njit(parallel=True)
def conv1d_backward_weights(
    partials: Floats,
    size: int,
    scratch: Floats,
    dz: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    chunks: Chunks,
) -> None:
    """dW = windows(X)ᵀ dZ, and db = the sum of the rows of dZ.

    Each chunk overwrites its own `size` values of `partials`: dW, then db if there is room for it.
    """
    for chunk in prange(chunks.first, chunks.last):
        first_step, last_step = span(chunks, chunk, 1)
        windows = scratch[chunk * WINDOWS * slide.size * filters.depth :]
        at, count = chunk * size, filters.filters
        taps = slide.size * filters.depth // filters.groups
        clear(partials, at, at + size)
        add_window_gradients(
            partials[at:], windows, dz, x, starts, out_starts, slide, filters, first_step, last_step
        )
        if size > taps * count:
            db = partials[at + taps * count : at + size]
            sum_rows(db, dz, first_step * count, last_step * count)


@njit()
def keep_history(history: Floats, x: Floats, starts: Ints, depth: int) -> None:
    """Move a session's new steps into the end of its `history`."""
    new = min(starts[1] * depth, history.size)
    copy(history, 0, history, new, history.size - new)
    copy(history, history.size - new, x, starts[1] * depth - new, new)
