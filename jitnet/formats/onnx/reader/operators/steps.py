"""Cutting, padding and pooling sequences whose steps vary."""

from dataclasses import replace

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import each_number
from jitnet.formats.onnx.reader.sizes import Mark, is_free
from jitnet.formats.onnx.reader.tensor import Tensor
from jitnet.kernels.sequence.steps import Slide

ENDLESS = 2**31 - 1  # exporters write at least this for a slice that runs to the end


def steps_of(x: Tensor) -> Mark:
    assert x.steps is not None
    return x.steps


def require_filling(x: Tensor, filling: float | None) -> None:
    """Nothing in a net depends on padding, so the model must have masked it. None is no way to."""
    if x.steps and x.steps.real and (filling is None or x.filling != filling):
        raise ValueError("it depends on the padding of its sequence, and a net's layers never do.")


def pooled(x: Tensor, how: str) -> Tensor:
    """The steps' axis stays, with a size of 1."""
    return each_number(x, layers.SequencePool(how)).with_steps(None)


def _from_the_end(bound: int | None, steps: Mark) -> int | None:
    """Write a bound such as T - 2 as -2. Any other that depends on a free size stays free."""
    if bound is not None and is_free(bound) and -ENDLESS < bound - steps.size < 0:
        return bound - steps.size
    return bound


def sliced(x: Tensor, part: slice) -> Tensor:
    steps = steps_of(x)
    start, stop = _from_the_end(part.start, steps) or 0, _from_the_end(part.stop, steps)
    if is_free(stop or 0):
        stop = None if 0 <= part.stop - steps.size < ENDLESS else stop
    elif stop is not None and stop >= ENDLESS:
        stop = None
    if is_free(start) or is_free(stop or 0):
        x.require_fixed(steps.axis)
    if (start, part.step) == (-1, -1) and (part.stop is None or part.stop <= -ENDLESS):
        require_filling(x, None)
        return each_number(x, layers.Reverse())
    if (start, stop, part.step) == (0, 1, 1):
        return pooled(x, "first")
    if (start, stop, part.step) == (-1, None, 1):
        require_filling(x, None)
        return pooled(x, "last")
    cuts_ends = 0 <= start < ENDLESS and (stop is None or -ENDLESS < stop < 0)
    if part.step != 1 or not cuts_ends:
        x.require_fixed(steps.axis)
    if (cut := (start, -(stop or 0))) == (0, 0):
        return x
    fewer = steps.slid(Slide(1 + sum(cut), 1, 1, 0, 0))
    return each_number(x, layers.Crop1D(cut)).with_steps(fewer)


def padded(x: Tensor, before: int, after: int) -> Tensor:
    require_filling(x, 0)
    y = each_number(x, layers.Pad1D((before, after)))
    return replace(y, filling=x.filling).with_steps(steps_of(x).slid(Slide(1, 1, 1, before, after)))
