"""A seeded generator of the awkward networks that users bring.

Eight families take turns, so forty nets hold five of each. A net depends only on the seed and its
index, and a draw is discarded only for being too slow to race.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random

from .workloads import Layer, Shape, Workload, conv, dense, pool

PRIMES = (7, 11, 13, 17, 23, 31, 37, 53, 67, 97, 127, 131, 193, 257, 331, 509)
USUAL_BATCHES = (16, 32, 50, 64, 100, 128)
LONGEST_STEP_SECONDS = 0.06
EPOCH_SECONDS = 0.05

Draw = tuple[Shape, list[Layer], int]  # input shape, hidden layers, batch size


def dense_stack(rng: Random, widths: tuple[int, ...], most: int) -> list[Layer]:
    return [dense(rng.choice(widths)) for _ in range(rng.randint(1, most))]


def conv_stack(rng: Random, shape: Shape, convs: list[Layer]) -> list[Layer]:
    """Follow most of `convs` with a pool, while the image lasts, and perhaps add a dense layer."""
    layers = []
    side = min(shape[:2])
    for layer in convs:
        layers.append(layer)
        size = rng.choice((2, 2, 2, 3))
        if side >= 2 * size and rng.random() < 0.7:
            layers.append(pool(size))
            side //= size
    if rng.random() < 0.5:
        layers.append(dense(rng.choice((32, 64, 84, 100, 120))))
    return layers


def square_image(rng: Random, sides: tuple[int, ...] = (16, 20, 24, 28, 32, 48)) -> Shape:
    side = rng.choice(sides)
    return (side, side, rng.choice((1, 3)))


def usual_convs(rng: Random) -> list[Layer]:
    filters = sorted(rng.choices((8, 12, 16, 24, 32, 64), k=rng.randint(2, 3)))
    return [conv(count, rng.choice((3, 3, 5))) for count in filters]


def batch_of_one(rng: Random, turn: int) -> Draw:
    """Online learning: dense and conv nets in turn."""
    if turn % 2:
        shape = square_image(rng)
        return shape, conv_stack(rng, shape, usual_convs(rng)), 1
    return (rng.choice((4, 20, 100, 784)),), dense_stack(rng, (16, 50, 100, 128, 300), 3), 1


def huge_batch(rng: Random, turn: int) -> Draw:
    """Ten thousand rows at once: tables, and every third time very small images."""
    if turn % 3 == 2:
        shape = square_image(rng, (6, 8))
        return shape, conv_stack(rng, shape, [conv(rng.choice((4, 6, 8)), 3)]), 10_000
    return (rng.choice((3, 10, 54, 100, 300)),), dense_stack(rng, (10, 32, 64, 100, 200), 3), 10_000


def prime_widths(rng: Random, turn: int) -> Draw:
    """No size that a vector divides: dense and conv nets in turn."""
    if turn % 2:
        shape = square_image(rng, (13, 17, 19, 23, 29, 31))
        convs = [conv(rng.choice(PRIMES[:7]), rng.choice((3, 5))) for _ in range(rng.randint(1, 3))]
        return shape, conv_stack(rng, shape, convs), rng.choice(PRIMES[:10])
    return (rng.choice(PRIMES),), dense_stack(rng, PRIMES, 4), rng.choice(PRIMES[:14])


def odd_filter_counts(rng: Random, turn: int) -> Draw:
    """LeNet's kin, with 6 or 50 filters."""
    shape = square_image(rng)
    filters = ((6, 16), (20, 50), (6, 6), (50, 50), (6, 50))[turn % 5]
    convs = [conv(count, rng.choice((3, 5))) for count in filters]
    return shape, conv_stack(rng, shape, convs), rng.choice(USUAL_BATCHES)


def odd_filter_sizes(rng: Random, turn: int) -> Draw:
    """1x1 and 7x7 filters, first and further in."""
    shape = square_image(rng)
    sizes = ((7, 1), (3, 1, 1), (7, 7), (1, 3, 1), (7, 1, 3))[turn % 5]
    convs = [conv(rng.choice((8, 16, 24, 32, 48, 64)), size) for size in sizes]
    return shape, conv_stack(rng, shape, convs), rng.choice(USUAL_BATCHES)


def non_square(rng: Random, turn: int) -> Draw:
    """Spectrograms, lines of text and portraits: wide and tall images in turn."""
    short = rng.randint(6, 40)
    long = round(short * rng.uniform(1.3, 5))
    sides = (long, short) if turn % 2 else (short, long)
    shape = (*sides, rng.choice((1, 2, 3, 4)))
    return shape, conv_stack(rng, shape, usual_convs(rng)), rng.choice(USUAL_BATCHES)


def wide_layers(rng: Random, turn: int) -> Draw:
    """Weights that leave the inner caches, under small batches and large."""
    layers = dense_stack(rng, (1000, 1000, 1024, 1200, 1500), 3)
    return (rng.choice((100, 300, 784, 1000, 2000)),), layers, (32, 256, 8, 128, 500)[turn % 5]


def small_deep_maps(rng: Random, turn: int) -> Draw:
    """Board games and the late stages of image nets: few pixels, many channels."""
    side = (4, 8, 3, 7, 6)[turn % 5]
    shape = (side, side, rng.choice((17, 32, 64, 128, 256)))
    convs = [conv(rng.choice((64, 96, 128, 192, 256)), 3) for _ in range(rng.randint(1, 3))]
    return shape, conv_stack(rng, shape, convs), rng.choice(USUAL_BATCHES)


FAMILIES: tuple[Callable[[Random, int], Draw], ...] = (
    batch_of_one,
    huge_batch,
    prime_widths,
    odd_filter_counts,
    odd_filter_sizes,
    non_square,
    wide_layers,
    small_deep_maps,
)


def rough_step_seconds(work: Workload) -> float:
    """Guess a peer's step time from the sizes alone, so that every machine draws the same nets."""
    weights = sum(layer.weights(shape) for layer, shape in work.stages())
    values = work.batch * sum(math.prod(shape) for _, shape in work.stages())
    return 2e-4 + work.train_flops() / 1e11 + 2e-9 * weights + 5e-9 * values


def draw(seed: int, index: int) -> tuple[str, Workload]:
    """Return the name and the workload of net `index` under `seed`."""
    rng = Random(f"{seed}/{index}")
    turn, place = divmod(index, len(FAMILIES))
    family = FAMILIES[place]
    while True:
        shape, hidden, batch = family(rng, turn)
        work = Workload(shape, tuple(hidden), rng.choice((2, 3, 5, 10, 10, 26)), batch, steps=1)
        seconds = rough_step_seconds(work)
        if seconds <= LONGEST_STEP_SECONDS:
            steps = max(2, round(EPOCH_SECONDS / seconds))
            return f"{index}:{family.__name__}", replace(work, steps=steps)


def generate(seed: int = 0, count: int = 40) -> dict[str, Workload]:
    """Return the first `count` nets of `seed`, by name."""
    return dict(draw(seed, index) for index in range(count))
