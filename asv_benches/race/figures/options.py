"""The tabular step with each training option, and with all of them, over the plain step."""

import io
from collections.abc import Collection
from contextlib import redirect_stderr

from tabulate import tabulate

import jitnet as jn

from ..timing import best_step
from ..workloads import ADAM_LR, DROPOUT_RATE, WORKLOADS

OPTIONS = ("dropout", "schedule", "clip_norm", "class_weight", "shuffle", "progress")
ROUNDS = 3
SCHEDULE_STEPS = 1_000_000  # more than are taken, so that the rate changes at every step


def step_microseconds(options: Collection[str]) -> float:
    work = WORKLOADS["tabular"]
    layers = []
    for layer in work.hidden:
        layers.append(jn.Dense(layer.width, activation="relu"))
        if "dropout" in options:
            layers.append(jn.Dropout(DROPOUT_RATE))
    net = jn.Net(work.shape, [*layers, jn.Dense(work.classes)], loss="cross_entropy", seed=0)
    lr = jn.schedules.Cosine(ADAM_LR, SCHEDULE_STEPS) if "schedule" in options else ADAM_LR
    clip_norm = 1.0 if "clip_norm" in options else None
    trainer = jn.Trainer(net, jn.Adam(lr=lr), batch_size=work.batch, clip_norm=clip_norm)
    weights = {label: 0.5 + label / work.classes for label in range(work.classes)}
    x, y = work.data(work.steps)

    def epoch() -> None:
        trainer.fit(
            x,
            y,
            class_weight=weights if "class_weight" in options else None,
            shuffle="shuffle" in options,
            progress="progress" in options,
        )

    with redirect_stderr(io.StringIO()):  # The bars are drawn, but not among the results.
        return best_step(epoch, work.steps)


def report() -> None:
    variants = {"plain": (), **{option: (option,) for option in OPTIONS}, "all": OPTIONS}
    rounds = [{name: step_microseconds(on) for name, on in variants.items()} for _ in range(ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in variants}
    rows = [(name, taken, taken / best["plain"]) for name, taken in best.items()]
    print(tabulate(rows, ("options", "us per step", "over plain"), floatfmt=".2f"))
