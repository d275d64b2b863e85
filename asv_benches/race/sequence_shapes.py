"""A seeded generator of the awkward sequence networks that users bring.

Five kinds of net and four kinds of awkwardness take turns, so twenty nets hold each pairing once.
As in `shapes.py`, a net depends only on the seed and its index, and a draw is discarded only for
being too slow to race.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from .sequences import (
    Cell,
    Convolve,
    Embed,
    Extent,
    Linear,
    Pool,
    Recur,
    SequenceNet,
    Stage,
    Transform,
)
from .shapes import EPOCH_SECONDS, PRIMES

LONGEST_STEP_SECONDS = 0.15
# What PyTorch spends on each step of a sequence besides arithmetic. Only its LSTM is one kernel.
CELL_SECONDS = {"RNN": 5e-5, "LSTM": 2e-5, "GRU": 1.3e-4}


@dataclass(frozen=True)
class Task:
    """What a net is asked to do, and the widths from which its layers choose."""

    batch: int
    length: int
    inputs: int
    takes_ids: bool
    classes: int
    every_step: bool
    widths: tuple[int, ...] = (16, 32, 48, 64, 100, 128, 256)


def usual_task(rng: Random) -> Task:
    takes_ids = rng.random() < 0.4
    return Task(
        batch=rng.choice((8, 16, 32, 50, 64)),
        length=rng.choice((20, 32, 50, 64, 100, 128, 200)),
        inputs=rng.choice((27, 100, 256, 2000) if takes_ids else (1, 3, 9, 12, 40, 80)),
        takes_ids=takes_ids,
        classes=rng.choice((2, 3, 5, 10, 26)),
        every_step=rng.random() < 0.5,
    )


def batch_of_one(rng: Random, turn: int) -> Task:
    return replace(usual_task(rng), batch=1)


def thousand_steps(rng: Random, turn: int) -> Task:
    return replace(usual_task(rng), length=1000, batch=rng.choice((2, 4, 8, 16, 32)))


def prime_widths(rng: Random, turn: int) -> Task:
    """No size that a vector divides."""
    batch, length = rng.choice(PRIMES[:8]), rng.choice(PRIMES[3:12])
    inputs, classes = rng.choices(PRIMES[:9], k=2)
    sizes = {"batch": batch, "length": length, "inputs": inputs, "classes": classes}
    return replace(usual_task(rng), **sizes, widths=PRIMES[:14])


def large_vocabulary(rng: Random, turn: int) -> Task:
    """Words come in, and every other time a word comes out at each step too."""
    words = rng.choice((10_000, 20_000, 30_000, 50_000))
    task = replace(usual_task(rng), inputs=words, takes_ids=True)
    if turn % 2:
        return task
    return replace(task, classes=words, every_step=True, batch=rng.choice((2, 4, 8, 16)))


def embedding(rng: Random, task: Task) -> list[Stage]:
    return [Embed(rng.choice(task.widths))] if task.takes_ids else []


def summary(rng: Random, task: Task) -> list[Stage]:
    return [] if task.every_step else [Pool(rng.choice(("mean", "max")))]


def recurrent(cell: Cell, rng: Random, task: Task) -> list[Stage]:
    layer = Recur(cell, rng.choice(task.widths), bidirectional=rng.random() < 0.4, every_step=True)
    below = [layer] * rng.choice((0, 0, 1, 1, 2))
    return [*embedding(rng, task), *below, replace(layer, every_step=task.every_step)]


def convolutional(rng: Random, task: Task) -> list[Stage]:
    """Stride and pool while the sequence lasts."""
    stages, x = embedding(rng, task), Extent(task.length, task.inputs)
    for _ in range(rng.randint(2, 4)):
        stride = rng.choice((1, 1, 2, 3)) if x.rows >= 16 else 1
        dilation = rng.choice((1, 1, 2, 4, 8)) if stride == 1 else 1
        size = rng.choice((1, 2, 3, 3, 4, 5, 7, 9) if x.rows >= 16 else (1, 3, 5))
        stages.append(Convolve(rng.choice(task.widths), size, stride, dilation if size > 1 else 1))
        x = stages[-1].output(x)
        if x.rows >= 16 and rng.random() < 0.7:
            stages.append(Pool(rng.choice(("max", "max", "mean")), rng.choice((2, 2, 3, 4))))
            x = stages[-1].output(x)
    return [*stages, *summary(rng, task)]


def transformer(rng: Random, task: Task) -> list[Stage]:
    """Heads must divide the width, so where they do not, the drawn width is each head's."""
    width, heads = rng.choice(task.widths), rng.choice((1, 2, 4, 8))
    if width % heads:
        width *= heads
    blocks = Transform(rng.randint(1, 4), heads, causal=rng.random() < 0.5)
    return [Embed(width) if task.takes_ids else Linear(width), blocks, *summary(rng, task)]


TASKS = (batch_of_one, thousand_steps, prime_widths, large_vocabulary)
KINDS: dict[str, Callable[[Random, Task], list[Stage]]] = {
    "rnn": partial(recurrent, "RNN"),
    "lstm": partial(recurrent, "LSTM"),
    "gru": partial(recurrent, "GRU"),
    "conv1d": convolutional,
    "transformer": transformer,
}


def rough_step_seconds(work: SequenceNet) -> float:
    """Guess PyTorch's step time from the sizes alone, so that every machine draws the same nets."""
    seconds = 1e-3 + work.train_flops() / 5e10 + 4e-9 * work.parameters()
    for stage, x in work.stages():
        y = stage.output(x)
        values = y.rows * y.width
        if isinstance(stage, Recur):
            seconds += x.rows * stage.directions * CELL_SECONDS[stage.cell]
            values = x.rows * stage.directions * stage.gate_width
        elif isinstance(stage, Transform):
            values = stage.blocks * x.rows * (4 * x.width + stage.heads * x.rows // 4)
        seconds += 1e-8 * work.batch * values
    return seconds


def draw(seed: int, index: int) -> tuple[str, SequenceNet]:
    """Return the name and the workload of sequence net `index` under `seed`."""
    rng = Random(f"sequences/{seed}/{index}")
    turn, place = divmod(index, len(TASKS))
    kind = list(KINDS)[index % len(KINDS)]
    while True:
        task = TASKS[place](rng, turn)
        work = SequenceNet(
            length=task.length,
            inputs=task.inputs,
            hidden=tuple(KINDS[kind](rng, task)),
            classes=task.classes,
            batch=task.batch,
            steps=1,
        )
        seconds = rough_step_seconds(work)
        if seconds <= LONGEST_STEP_SECONDS:
            steps = max(2, round(EPOCH_SECONDS / seconds))
            return f"{index}:{kind}/{TASKS[place].__name__}", replace(work, steps=steps)
