"""The clock: the few integers that differ from one step to the next, and randomness from them.

A random number is a hash of the seed, the step and its own index. Nothing is drawn in sequence,
so it does not matter which thread asks, and a backward pass can ask again.
"""

import numpy as np

from jitnet.runtime.arrays import Ints
from jitnet.runtime.jit import inline

SEED = 0
STEP = 1  # steps taken in all
TAKEN = 2  # steps taken in this run of the program
CURSOR = 3  # where this batch starts in the order of the rows
FIRST_ROW = 4  # where these rows start in the whole batch, when processes share one
HALT = 5  # if not 0, the step of this run, from 1, after which the program stops
UPDATED = 6  # whether this run has written to the parameters
CLOCK_SIZE = 7


def new_clock(seed: int = 0) -> Ints:
    clock = np.zeros(CLOCK_SIZE, np.int64)
    clock[SEED] = seed
    return clock


@inline
def halt(clock: Ints) -> None:
    clock[HALT] = clock[TAKEN] + 1


@inline
def scramble(key: int, value: int) -> int:
    """Hash a key and a value into a new key, with SplitMix64's constants."""
    bits = np.uint64(key) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def stream_key(clock: Ints, stream: int) -> int:
    """Return the key of one user of random numbers, such as one dropout layer, at this step."""
    return scramble(scramble(scramble(0, clock[SEED]), clock[STEP]), stream)
