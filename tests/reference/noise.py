"""The random numbers of one training step: hashes of the seed, the step, a stream and an index."""

import itertools
import math

import numpy as np


def scramble(key, *values):
    """SplitMix64, once for each value."""
    for value in values:
        bits = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        key = (bits ^ bits >> 31) >> 1
    return key


def streams(seed, step):
    """Give a key to each call that draws, in the order in which they run."""
    return (scramble(0, seed, step, stream) for stream in itertools.count(1))


def uniform(key, *shape):
    bits = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(key % 2**32)
    bits = (bits ^ bits >> 16) * np.uint32(0x21F0AAAD) ^ np.uint32(key >> 32)
    bits = (bits ^ bits >> 15) * np.uint32(0x735A2D97)
    return ((bits ^ bits >> 15) >> 8).reshape(shape) / 2**24


def normal(key, *shape):
    radius = np.sqrt(-2 * np.log(1 - uniform(key, *shape)))
    return radius * np.cos(np.pi * uniform(scramble(key, 0), *shape))


def dropped(x, rate):
    """Each sequence has a stream of its own."""
    if not (rate and x.tape.noise):
        return x
    key, shape = next(x.tape.noise), x.value.shape
    if x.lengths is None:
        chances = uniform(key, *shape)
    else:
        keyed = enumerate(x.lengths.tolist())
        chances = np.vstack([uniform(scramble(key, i), steps, shape[1]) for i, steps in keyed])
    return x * mask(chances, rate)


def mask(chances, rate):
    return (chances >= np.float32(rate)) / (1 - rate)
