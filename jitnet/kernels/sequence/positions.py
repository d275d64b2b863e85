"""Telling places apart by waves: place p turns wave i of n by the angle p / 10000^(i / n).

places: (steps,).  waves: (steps, width).  Outputs are overwritten. Parallel over steps.
"""

import math

from jitnet.runtime import Chunks, Doubles, Floats, Ints, njit, prange, span
from jitnet.runtime.simd import LANES, load, splat, store

LONGEST_WAVE = 10_000.0


@njit()
def number_unless_pad(places: Floats, ids: Floats, starts: Ints, pad: int, pads_place: int) -> None:
    """Count each sequence's steps from 0, passing over those that hold the id `pad`. Serial."""
    for sample in range(starts.size - 1):
        place = 0
        for step in range(starts[sample], starts[sample + 1]):
            places[step] = pads_place if ids[step] == pad else place
            place += ids[step] != pad


@njit(parallel=True)
def waves_at(
    waves: Floats, places: Floats, speeds: Doubles, width: int, in_halves: bool, chunks: Chunks
) -> None:
    """Give each wave's sine and cosine: side by side, or all sines and then all cosines."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for step in range(start, stop):
            for wave in range(speeds.size):
                sine, cosine = (wave, speeds.size + wave) if in_halves else (2 * wave, 2 * wave + 1)
                waves[step * width + sine] = math.sin(places[step] * speeds[wave])
                if cosine < width:
                    waves[step * width + cosine] = math.cos(places[step] * speeds[wave])


@njit(parallel=True)
def rotate(
    y: Floats, x: Floats, waves: Floats, sign: float, heads: int, width: int, chunks: Chunks
) -> None:
    """Turn channels i and i + width / 2 of each head, as a point in a plane, by wave i's angle.

    x, y: (steps, heads, width). With a `sign` of -1 it turns back, and so is its backward pass.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        half = width // 2
        for step in range(start, stop):
            for i in range(0, half, LANES):
                count = half - i
                sine = splat(sign * load(waves, step * width + i, count))
                cosine = load(waves, step * width + half + i, count)
                for at in range(step * heads * width + i, (step + 1) * heads * width, width):
                    a, b = load(x, at, count), load(x, at + half, count)
                    store(y, at, a * cosine - b * sine, count)
                    store(y, at + half, a * sine + b * cosine, count)
