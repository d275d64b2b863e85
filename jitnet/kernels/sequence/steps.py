"""Where each step is: in which sample, and how far along it. Outputs are overwritten."""

from typing import NamedTuple

from jitnet.kernels.math import clear, copy
from jitnet.kernels.math.spans import sample_of
from jitnet.runtime import Chunks, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
from jitnet.runtime.simd import LANES, load, store, uniform, where


class Slide(NamedTuple):
    """A window of `size` taps, `dilation` apart, that moves along a padded sequence.

    A `before` of -1 is "same": just enough padding, half at each end, for steps / stride outputs.
    """

    size: int
    stride: int
    dilation: int
    before: int
    after: int


@inline
def output_steps(slide: Slide, steps: int) -> int:
    """Return how many windows fit, which is 0 or less if none does. It takes arrays too."""
    size, stride, dilation, before, after = slide
    spare = -1 if before < 0 else before + after - (size - 1) * dilation - 1
    return (steps + spare) // stride + 1


@inline
def padding_before(slide: Slide, steps: int) -> int:
    if slide.before >= 0:
        return slide.before
    reach = (slide.size - 1) * slide.dilation + 1
    return max((steps - 1) // slide.stride * slide.stride + reach - steps, 0) // 2


@inline
def advanced(starts: Ints, sample: int, step: int) -> int:
    """Return the sample of a step, given that of an earlier one."""
    while starts[sample + 1] <= step:
        sample += 1
    return sample


@njit()
def slide_starts(out_starts: Ints, starts: Ints, slide: Slide) -> None:
    """Work out where each sample's outputs start."""
    for sample in range(starts.size - 1):
        steps = starts[sample + 1] - starts[sample]
        out_starts[sample + 1] = out_starts[sample] + max(output_steps(slide, steps), 0)


@njit(parallel=True)
def number_steps(places: Floats, starts: Ints, fed: Ints, chunks: Chunks) -> None:
    """Give each step its place in its sequence, after the `fed` ones. Parallel over steps."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        sample = sample_of(starts, start)
        for step in range(start, stop):
            sample = advanced(starts, sample, step)
            places[step] = fed[sample] + step - starts[sample]


@njit(parallel=True)
def weigh_steps(
    weights: Floats,
    by_sample: Floats,
    by_step: Floats,
    starts: Ints,
    count: Ints,
    rows: int,
    chunks: Chunks,
) -> None:
    """Give each step its weight in a loss: its sample's times its own, if there are any.

    Losses are divided by the `rows`. Given a `count` of steps, this makes that a mean over those.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        sample, share = sample_of(starts, start), rows / max(count[0], 1) if count.size else 1.0
        for step in range(start, stop):
            sample = advanced(starts, sample, step)
            weight = share * by_sample[sample] if by_sample.size else share
            weights[step] = weight * by_step[step] if by_step.size else weight


@njit(parallel=True)
def dropout_steps(
    y: Floats,
    x: Floats,
    rate: float,
    clock: Ints,
    stream: int,
    starts: Ints,
    width: int,
    chunks: Chunks,
) -> None:
    """`dropout`, with a mask that does not depend on the other sequences' lengths."""
    for chunk in prange(chunks.first, chunks.last):
        first_step, last_step = span(chunks, chunk, 1)
        for sample in range(sample_of(starts, first_step), starts.size - 1):
            if starts[sample] >= last_step:
                break
            key = scramble(stream_key(clock, stream), clock[FIRST_ROW] + sample)
            origin, stop = starts[sample] * width, min(starts[sample + 1], last_step) * width
            for at in range(max(origin, first_step * width), stop, LANES):
                mask = where(uniform(key, at - origin) < rate, 0, 1 / (1 - rate))
                store(y, at, load(x, at, stop - at) * mask, stop - at)


@njit()
def remember_steps(
    cache: Floats,
    firsts: Ints,
    stops: Ints,
    x: Floats,
    starts: Ints,
    fed: Ints,
    room: Ints,
    width: int,
) -> None:
    """Add each stream's new steps to its `room[0]` steps of the cache, and say where they lie."""
    for stream in range(fed.size):
        first, count = stream * room[0], starts[stream + 1] - starts[stream]
        copy(cache, (first + fed[stream]) * width, x, starts[stream] * width, count * width)
        firsts[stream], stops[stream] = first, first + fed[stream] + count


# Moving each sequence's steps: along it, or end for end. Each pass is its own backward pass.
#
# x, y: (steps, width), where sample i has the steps from `starts[i]` on. y is overwritten.
# Parallel over samples.


@njit(parallel=True)
def shift_steps(
    y: Floats, x: Floats, out_starts: Ints, starts: Ints, shift: int, width: int, chunks: Chunks
) -> None:
    """y[t] = x[t - shift], or 0 where x has no such step. y's samples follow `out_starts`."""
    for chunk in prange(chunks.first, chunks.last):
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            start, stop = out_starts[sample], out_starts[sample + 1]
            origin = start + shift  # where x's first step would land
            first = min(max(origin, start), stop)
            last = max(min(origin + starts[sample + 1] - starts[sample], stop), first)
            source = starts[sample] + first - origin
            clear(y, start * width, first * width)
            copy(y, first * width, x, source * width, (last - first) * width)
            clear(y, last * width, stop * width)


@njit(parallel=True)
def reverse_steps(y: Floats, x: Floats, starts: Ints, width: int, chunks: Chunks) -> None:
    """y[t] = x[steps - 1 - t]."""
    for chunk in prange(chunks.first, chunks.last):
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            start, stop = starts[sample], starts[sample + 1]
            for step in range(start, stop):
                copy(y, step * width, x, (start + stop - 1 - step) * width, width)
