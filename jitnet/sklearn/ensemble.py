"""Training an ensemble's members side by side, each on its own folds of one copy of the data."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from jitnet.data import Array
from jitnet.data.table_input import Table
from jitnet.layers import Add, Dense, Dropout, Layer, Rescale
from jitnet.layers.table import TableEmbedding
from jitnet.layers.values import Value
from jitnet.losses import Loss
from jitnet.net import Net
from jitnet.runtime import Ints
from jitnet.runtime.native import threads
from jitnet.schedules import Cosine, WarmUp
from jitnet.sklearn.folds import Examples
from jitnet.sklearn.rows import Rows
from jitnet.sklearn.settings import SEEDS
from jitnet.training.history import progress_bar
from jitnet.training.learner import Learner
from jitnet.training.optimizers import Adam

FEWEST_FOLDS, ROWS_PER_FOLD = 5, 50_000  # more rows would tell a member's best epoch no better
HIDDEN, DROPOUT = (64, 64), 0.1
EMBEDDING_GAIN = 4  # they start larger and move faster, to keep up with the numbers and their bins
RATE, BETAS, WARM_UP = 0.01, (0.9, 0.95), 0.05
USUAL_EPOCHS, FEWEST_EPOCHS, MANY_ROWS = 40, 10, 50_000
USUAL_STEPS, FEWEST_STEPS = 24, 8  # of an epoch
L1 = 0.3  # beside the summed loss of all rows
USUAL_UNEXPLAINED = 0.4  # the share of its first loss that a regression is left with
LAZY_SLOTS = 4096  # a batch uses so few of these that the others had better be left alone
SHARPNESS = 0.7, 3.0  # the least and the most that class scores are multiplied by
TURN_SECONDS = 0.02  # members take turns, so that five keep two cores busy to the end
QUIET_SECONDS = 2  # a shorter fit shows no progress


class Ensemble(NamedTuple):
    members: int
    hidden: list[int] | None
    epochs: int | None
    seed: int

    def train(self, examples: Examples, loss: Loss, guess: Array) -> Value:
        """Return the mean of the members' outputs. Each starts from `guess`, whatever the row."""
        rng, data, members = np.random.default_rng(self.seed), examples.as_rows(), []
        folds = examples.folds(max(self.members, FEWEST_FOLDS, len(data.y) // ROWS_PER_FOLD), rng)
        for number in range(self.members):
            net = self._untrained(examples.table, loss, guess, int(rng.integers(SEEDS)))
            is_held_out = folds == number % (folds.max() + 1)
            training, held_out = examples.rows[~is_held_out], examples.rows[is_held_out]
            members.append(Member(net, data, training, data.take(held_out), self.epochs))
        train_together(members)
        outputs = [_applied(member.net.layers, examples.table) for member in members]
        factor = _sharpness(members) if loss.task == "classes" else 1
        return Rescale(factor / len(outputs))(Add()(*outputs) if outputs[1:] else outputs[0])

    def net(self, table: Table, output: Value, loss: Loss, classes: Any = None) -> Net:
        options = {"loss": loss, "classes": classes, "seed": self.seed}
        return Net.from_graph(table, output, weights="keep", scale_targets=False, **options)

    def _untrained(self, table: Table, loss: Loss, guess: Array, seed: int) -> Net:
        layers: list[Layer] = []
        for width in HIDDEN if self.hidden is None else self.hidden:
            layers.append(Dense(width, activation="relu"))
            if loss.task == "classes":  # its noise would blur a quantity
                layers.append(Dropout(DROPOUT))
        layers.append(Dense(len(guess), init=0.0))
        net = Net(table, layers, loss=loss, seed=seed, scale_targets=False)
        embeddings, *_, last = net.layers
        last.params["b"] = guess
        embeddings.lr_multiplier, embeddings.penalty_multiplier = EMBEDDING_GAIN, 1 / EMBEDDING_GAIN
        for weights in embeddings.params.values():
            weights *= EMBEDDING_GAIN
        return net


def _applied(layers: Sequence[Layer], x: Value) -> Value:
    for layer in layers:
        x = layer(x)
    return x


class Pace(NamedTuple):
    """How a member goes through its rows, which follows from their number."""

    batch_size: int
    epochs: int
    passes: int  # over the rows in one epoch, so that a few rows get enough steps

    @classmethod
    def for_rows(cls, rows: int, epochs: int | None) -> "Pace":
        batch_size = min(max(2 ** round(math.log2(rows / USUAL_STEPS)), 32), 256, rows)
        if epochs:
            return cls(batch_size, epochs, 1)
        epochs = max(round(USUAL_EPOCHS * min(math.sqrt(MANY_ROWS / rows), 1)), FEWEST_EPOCHS)
        return cls(batch_size, epochs, math.ceil(FEWEST_STEPS * batch_size / rows))


class Member:
    """A net that learns from some rows of `data`, and keeps the weights that best fit others."""

    def __init__(
        self, net: Net, data: Rows, training: Ints, held_out: Rows, epochs: int | None
    ) -> None:
        self.net, self.held_out, self.pace = net, held_out, Pace.for_rows(len(training), epochs)
        self.epoch, self.is_finished = 0, False
        self._runs = self._train(data, training)

    def take_turn(self) -> "Member":
        deadline = time.perf_counter() + TURN_SECONDS
        self.is_finished = all(time.perf_counter() < deadline for _ in self._runs)
        return self

    def _train(self, data: Rows, training: Ints) -> Iterator[None]:
        """Yield after each run of steps."""
        net, (rows, epochs, passes) = self.net, self.pace
        steps = passes * len(training) // rows  # of an epoch. The rows left over change every time.
        learner, rng = self._learner(steps * epochs), np.random.default_rng(net.seed)
        batch, best = learner.checked(*data).flat(), net.params.copy()
        least = first = self._held_out_loss()
        for self.epoch in range(epochs):
            learner.settings.l1 = L1 / len(training)
            if net.loss.task == "values" and first:  # the less noise, the less need of a penalty
                learner.settings.l1 *= least / first / USUAL_UNEXPLAINED
            program = learner.program_for(batch.columns, rows, rows)
            order = rng.permutation(np.tile(training, passes))
            while (left := (self.epoch + 1) * steps - learner.steps) > 0:
                learner.run(program, batch, order, (steps - left) * rows, left)
                yield
            if (loss := self._held_out_loss()) < least:
                least, best[:] = loss, net.params
        net.params = best

    def _learner(self, steps: int) -> Learner:
        rise = math.ceil(WARM_UP * steps)
        schedule = WarmUp(Cosine(RATE, max(steps - rise, 1)), rise)
        learner = Learner(self.net, Adam(schedule, betas=BETAS))
        table = self.net.layers[0]
        assert isinstance(table, TableEmbedding)
        learner.settings.lazy = max(table.slots, default=0) > LAZY_SLOTS
        return learner

    def _held_out_loss(self) -> float:
        x, y, weights = self.held_out
        return self.net.mean_loss(x, y, sample_weight=weights)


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
                epochs = max(member.pace.epochs for member in members)
                done = sum(epochs if each.is_finished else each.epoch for each in members)
                if not progress:
                    progress = stack.enter_context(progress_bar(None, len(members) * epochs))
                progress.advance(done - shown, done // len(members), epochs)
                shown = done


def _sharpness(members: Sequence[Member]) -> float:
    """Return the factor under which the members' class scores best fit the rows they held out."""
    chances = np.concatenate([member.net.predict(member.held_out.x) for member in members])
    _, labels, shares = zip(*(member.held_out for member in members), strict=True)
    weights = 1 if shares[0] is None else np.concatenate(shares)
    scores = np.log(chances.clip(np.finfo(np.float32).tiny), dtype=np.float64)
    scores -= np.take_along_axis(scores, np.concatenate(labels)[:, None], axis=1)

    def loss(factor: float) -> float:
        return float(np.mean(weights * logsumexp(factor * scores, axis=1)))

    return float(minimize_scalar(loss, bounds=SHARPNESS, options={"xatol": 0.01}).x)
