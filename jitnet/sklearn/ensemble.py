"""Training an ensemble's members side by side, each on its own folds of one copy of the data."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column
from jitnet.graph import INPUT, OUTPUT
from jitnet.layers import Add, Dense, Dropout, Layer, Rescale
from jitnet.layers.values import Value
from jitnet.losses import Loss
from jitnet.net import Net
from jitnet.net.scoring import Scores
from jitnet.runtime import Ints
from jitnet.runtime.native import threads
from jitnet.schedules import Cosine
from jitnet.sklearn.folds import Examples
from jitnet.sklearn.settings import SEEDS
from jitnet.training.learner import Learner
from jitnet.training.optimizers import Adam
from jitnet.training.progress import progress_bar

FEWEST_FOLDS = 5
HIDDEN, DROPOUT = (64, 64), 0.1
TURN_SECONDS = 0.02  # members take turns, so that five keep two cores busy to the end
QUIET_SECONDS = 2  # a shorter fit shows no progress


class Ensemble:
    def __init__(
        self, members: int, hidden: list[int] | None, epochs: int | None, seed: int
    ) -> None:
        self.members, self.hidden, self.epochs, self.seed = members, hidden, epochs, seed

    def train(self, examples: Examples, loss: Loss, guess: Array) -> Value:
        """Return the mean of the members' outputs. Each starts from `guess`, whatever the row."""
        self.table, rng = examples.table, np.random.default_rng(self.seed)
        folds = examples.folds(max(self.members, FEWEST_FOLDS), rng)
        data, members = _as_batch(examples, loss), []
        for number in range(self.members):
            layers = [*self._hidden_layers(), Dense(len(guess), init=0.0)]
            seed = int(rng.integers(SEEDS))
            net = Net(self.table, layers, loss=loss, seed=seed, scale_targets=False)
            net.layers[-1].params["b"] = guess
            is_held_out = folds == number % (folds.max() + 1)
            parts = examples.rows[~is_held_out], examples.rows[is_held_out]
            members.append(Member(net, data, *parts, self.epochs))
        train_together(members)
        outputs = [_applied(member.net.layers, self.table) for member in members]
        return Rescale(1 / len(outputs))(Add()(*outputs)) if outputs[1:] else outputs[0]

    def net(self, output: Value, loss: Loss, classes: Any = None) -> Net:
        options = {"loss": loss, "classes": classes, "seed": self.seed}
        return Net.from_graph(self.table, output, weights="keep", scale_targets=False, **options)

    def _hidden_layers(self) -> Iterator[Layer]:
        for width in HIDDEN if self.hidden is None else self.hidden:
            yield from (Dense(width, activation="relu"), Dropout(DROPOUT))


def _applied(layers: Sequence[Layer], x: Value) -> Value:
    for layer in layers:
        x = layer(x)
    return x


def _as_batch(examples: Examples, loss: Loss) -> Batch:
    """Put the targets and weights in the order of x."""
    x, y, weights = examples.x, examples.y, examples.weights
    columns = {Column("x", INPUT, x.shape[1:]): x}
    of_row = np.argsort(examples.rows)
    role: Any = "labels" if loss.task == "classes" else "y"
    columns[Column(role, OUTPUT, y.shape[1:])] = y[of_row].astype(np.float32)
    if np.ptp(weights):
        columns[Column("weights", OUTPUT, ())] = (weights[of_row] / weights.mean()).astype(
            np.float32
        )
    return Batch(tuple(columns), tuple(columns.values()))


class Recipe(NamedTuple):
    """How each member is trained. All of it follows from the number of rows."""

    batch_size: int
    epochs: int
    l1: float
    lr: float = 0.01

    @classmethod
    def for_rows(cls, rows: int, epochs: int | None) -> "Recipe":
        batch_size = min(max(2 ** round(math.log2(rows / 24)), 32), 256, rows)
        return cls(batch_size, epochs or 40, 0.3 / rows)


class Member:
    """A net that learns from some rows of `data`, and keeps the weights that best fit others."""

    def __init__(
        self, net: Net, data: Batch, training: Ints, validation: Ints, epochs: int | None
    ) -> None:
        self.net, self.recipe = net, Recipe.for_rows(len(training), epochs)
        self.epoch, self.best_loss, self.is_finished = 0, math.inf, False
        self._runs = self._train(data, training, validation)

    def take_turn(self) -> "Member":
        deadline = time.perf_counter() + TURN_SECONDS
        self.is_finished = all(time.perf_counter() < deadline for _ in self._runs)
        return self

    def _train(self, data: Batch, training: Ints, validation: Ints) -> Iterator[None]:
        """Yield after each run of steps."""
        net, (rows, epochs, l1, lr) = self.net, self.recipe
        steps = len(training) // rows  # of an epoch. The few rows left over change every time.
        learner = Learner(net, Adam(Cosine(lr, steps * epochs), betas=(0.9, 0.95)))
        learner.settings.l1 = l1
        rng, held_out = np.random.default_rng(net.seed), data.take(validation)
        best = net.params.copy()
        for self.epoch in range(epochs):
            program, order = (
                learner.program_for(data.columns, rows, rows),
                rng.permutation(training),
            )
            while (left := (self.epoch + 1) * steps - learner.steps) > 0:
                learner.run(program, data, order, (steps - left) * rows, left)
                yield
            loss = Scores(net._signature.heads).add(net._inference, [held_out]).loss
            if loss < self.best_loss:
                self.best_loss, best[:] = loss, net.params
        net.params = best


def train_together(members: Sequence[Member]) -> None:
    """Each member has one thread at a time, so the result does not depend on their number."""
    crew, count = threads.borrow(len(members))
    started, progress = time.perf_counter(), None
    with crew, ThreadPoolExecutor(count) as pool, contextlib.ExitStack() as stack:
        stack.callback(pool.shutdown, cancel_futures=True)
        running, shown = {pool.submit(member.take_turn) for member in members}, 0
        while running:
            turns, running = wait(running, return_when=FIRST_COMPLETED)
            ready = [turn.result() for turn in turns]
            running |= {pool.submit(each.take_turn) for each in ready if not each.is_finished}
            if time.perf_counter() - started > QUIET_SECONDS:
                epochs = max(member.recipe.epochs for member in members)
                done = sum(epochs if each.is_finished else each.epoch for each in members)
                progress = progress or stack.enter_context(
                    progress_bar(None, len(members) * epochs)
                )
                progress.advance(done - shown, done // len(members), epochs)
                shown = done
