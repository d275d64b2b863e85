"""Pooling along a sequence: over windows of `size` steps, or over all of it into one row.

x: (steps, depth).  y, winners: (outputs, depth), where sample i has the outputs from
`out_starts[i]` on. Outputs are overwritten. Parallel over samples.
"""

from typing import NamedTuple

from jitnet.kernels.math import add_to, clear
from jitnet.kernels.sequence.steps import Slide, padding_before
from jitnet.runtime import Chunks, Doubles, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, splat, store, where, wide

MEAN, SUM, MAX, FIRST, LAST = range(5)


class Pooling(NamedTuple):
    how: int
    depth: int
    size: int = 0  # 0 for the whole sequence
    stride: int = 0
    before: int = 0  # steps of padding, as in a `Slide`


@inline
def pooled_steps(pooling: Pooling, starts: Ints, sample: int, number: int) -> tuple[int, int]:
    """Return the steps that one of a sample's outputs is made of. Padding is none of them."""
    start, stop = starts[sample], starts[sample + 1]
    if pooling.size:
        slide = Slide(pooling.size, pooling.stride, 1, pooling.before, 0)
        first = start + number * pooling.stride - padding_before(slide, stop - start)
        return max(first, start), min(first + pooling.size, stop)
    if pooling.how == FIRST:
        return start, min(start + 1, stop)
    return max(start, stop - 1) if pooling.how == LAST else start, stop


@njit(parallel=True)
def pool_steps_forward(
    y: Floats,
    winners: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    pooling: Pooling,
    chunks: Chunks,
) -> None:
    """`winners`, unless empty, gets the number of each maximum's step. A NaN wins."""
    for chunk in prange(chunks.first, chunks.last):
        depth = pooling.depth
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            for output in range(out_starts[sample], out_starts[sample + 1]):
                start, stop = pooled_steps(pooling, starts, sample, output - out_starts[sample])
                for channel in range(0, depth, LANES):
                    at, count = output * depth + channel, depth - channel
                    if pooling.how == MAX and start < stop:
                        best, winner = load(x, start * depth + channel, count), splat(0)
                        for step in range(start + 1, stop):
                            value = load(x, step * depth + channel, count)
                            wins = (value > best) | (value != value)
                            best = where(wins, value, best)
                            winner = where(wins, step - start, winner)
                        store(y, at, best, count)
                        if winners.size:
                            store(winners, at, winner, count)
                    else:
                        total = wide(0)
                        for step in range(start, stop):
                            total += load(x, step * depth + channel, count)
                        divisor = 1 if pooling.how == SUM else max(stop - start, 1)
                        store(y, at, total / divisor, count)


@njit(parallel=True)
def pool_steps_backward(
    dx: Floats,
    dy: Floats,
    winners: Floats,
    starts: Ints,
    out_starts: Ints,
    pooling: Pooling,
    chunks: Chunks,
) -> None:
    """Give each output's gradient to the step that won it, or share it among the steps."""
    for chunk in prange(chunks.first, chunks.last):
        depth = pooling.depth
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            clear(dx, starts[sample] * depth, starts[sample + 1] * depth)
            for output in range(out_starts[sample], out_starts[sample + 1]):
                start, stop = pooled_steps(pooling, starts, sample, output - out_starts[sample])
                for channel in range(0, depth, LANES):
                    at, count = output * depth + channel, depth - channel
                    gradient = load(dy, at, count) / (stop - start if pooling.how == MEAN else 1)
                    winner = load(winners, at, count) if winners.size else splat(0)
                    for step in range(start, stop):
                        own = (
                            where(winner == step - start, gradient, 0) if winners.size else gradient
                        )
                        add_to(dx, step * depth + channel, own, count)


@njit()
def pool_so_far(y: Floats, memory: Doubles, starts: Ints, fed: Ints, how: int) -> None:
    """In a session: y is pooled over the new steps, and becomes what is pooled over them all."""
    old, new = fed[0], starts[1]
    for at in range(0, memory.size, LANES):
        count = memory.size - at
        earlier, pooled = load(memory, at, count), wide(load(y, at, count))
        if old and how == MEAN:
            pooled = (earlier * old + pooled * new) / (old + new)
        elif old and how == SUM:
            pooled = earlier + pooled
        elif old and how == MAX:
            pooled = wide(at_least(splat(pooled), splat(earlier)))
        elif old and how == FIRST:
            pooled = earlier
        store(memory, at, pooled, count)
        store(y, at, pooled, count)
