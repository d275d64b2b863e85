"""The arguments and geometry of a sliding window, for convolution and pooling."""

from typing import Any, TypeAlias

from jitnet.kernels.window import Window
from jitnet.support import Margins, Pair, Shape, arguments

Padding: TypeAlias = Pair | Margins | str


def checked_padding(pad: Any, name: str) -> Margins | str:
    if not isinstance(pad, str):
        return arguments.margins(pad, name)
    return pad if arguments.choice(pad, name, ["same", "valid"]) == "same" else ((0, 0), (0, 0))


def require_image(shape: Shape) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise ValueError(
            f"its input must be an image, (height, width, channels), got {shape}; add a Reshape. "
            "For a sequence there are Conv1D, MaxPool1D and SequencePool."
        )
    return shape[0], shape[1], shape[2]


def _same_margins(side: int, reach: int, stride: int) -> tuple[int, int]:
    """Pad for ceil(side / stride) outputs. The odd cell goes last."""
    total = max((side - 1) // stride * stride + reach - side, 0)
    return total // 2, total - total // 2


def slide(
    shape: Shape,
    size: tuple[int, int],
    stride: tuple[int, int],
    pad: Margins | str,
    filters: int | None = None,
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
) -> tuple[Window, Margins]:
    """Return the window over an input of this shape, and the cells of padding on each side."""
    height, width, depth = require_image(shape)
    tall, wide = ((side - 1) * gap + 1 for side, gap in zip(size, dilation, strict=True))
    if isinstance(pad, str):
        pad = _same_margins(height, tall, stride[0]), _same_margins(width, wide, stride[1])
    (top, bottom), (left, right) = pad
    if tall > top + height + bottom or wide > left + width + right:
        raise ValueError(
            f"a {tall}x{wide} {'filter' if filters else 'window'} does not fit its "
            f"{height}x{width} input; add pad or remove a pool."
        )
    out_height = (top + height + bottom - tall) // stride[0] + 1
    out_width = (left + width + right - wide) // stride[1] + 1
    output = out_height, out_width, filters or depth
    return Window(height, width, depth, *output, *size, *stride, top, left, *dilation, groups), pad


def spread(
    shape: Shape,
    size: tuple[int, int],
    stride: tuple[int, int],
    pad: Margins | str,
    extra: tuple[int, int],
    filters: int,
) -> tuple[Window, Margins]:
    """Return the window that slides from a transposed convolution's canvas back to this shape.

    Also return the cells to cut off each side of the canvas, which has `extra` ones at its ends.
    """
    height, width, depth = require_image(shape)
    if isinstance(pad, str):  # leave side * stride cells
        (size_y, size_x), (down, across) = size, stride
        extra = max(down - size_y, 0), max(across - size_x, 0)
        pad = _same_margins(down, size_y, down), _same_margins(across, size_x, across)
    tall = (height - 1) * stride[0] + size[0] + extra[0]
    wide = (width - 1) * stride[1] + size[1] + extra[1]
    if sum(pad[0]) >= tall or sum(pad[1]) >= wide:
        raise ValueError(f"its pad, {pad}, leaves nothing of its {tall}x{wide} output; use less.")
    return Window(tall, wide, filters, height, width, depth, *size, *stride, 0, 0, 1, 1, 1), pad


def canvas_shape(window: Window) -> Shape:
    return window.height, window.width, window.depth


def output_shape(window: Window) -> Shape:
    return window.out_height, window.out_width, window.out_depth
