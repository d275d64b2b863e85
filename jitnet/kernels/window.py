"""The geometry of a window that slides over an image, and the matrix of its patches."""

from typing import NamedTuple

from jitnet.kernels.math import Matrix
from jitnet.kernels.math.matrix import Axis, evenly
from jitnet.runtime import Floats, inline


class Window(NamedTuple):
    """Output cell (y, x) sees the input from (y * stride_y - pad_top, x * stride_x - pad_left)."""

    height: int
    width: int
    depth: int
    out_height: int
    out_width: int
    out_depth: int
    size_y: int
    size_x: int
    stride_y: int
    stride_x: int
    pad_top: int
    pad_left: int
    dilation_y: int
    dilation_x: int
    groups: int


@inline
def input_at(window: Window, sample: int, y: int, x: int) -> int:
    return ((sample * window.height + y) * window.width + x) * window.depth


@inline
def output_at(window: Window, sample: int, y: int, x: int) -> int:
    return ((sample * window.out_height + y) * window.out_width + x) * window.out_depth


@inline
def patches(x: Floats, window: Window, start: int, stop: int, group: int) -> Matrix:
    """View samples `start` to `stop` of an already padded input as a matrix.

    It has a row for each output pixel, and a column for each (filter row, filter column, channel).
    """
    depth, channels = window.depth, window.depth // window.groups
    line = window.width * depth
    pixels = (stop - start) * window.out_height * window.out_width
    across, down = window.stride_x * depth, window.stride_y * line
    corners = Axis(pixels, across, window.out_width, down, window.out_height, window.height * line)

    count = window.size_y * window.size_x * channels
    across, down = window.dilation_x * depth, window.dilation_y * line
    if across == channels:  # a whole row of the filter is contiguous
        taps = Axis(count, 1, window.size_x * channels, down, window.size_y, 0)
    else:
        taps = Axis(count, 1, channels, across, window.size_x, down)
    return Matrix(x, input_at(window, start, 0, 0) + group * channels, corners, taps)


@inline
def by_filter(values: Floats, at: int, rows: int, window: Window, group: int) -> Matrix:
    """View the columns that belong to one group, in rows that hold a value for every filter."""
    filters = window.out_depth // window.groups
    return Matrix(values, at + group * filters, evenly(rows, window.out_depth), evenly(filters, 1))
