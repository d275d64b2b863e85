"""One step, shared.

Each rank takes its own rows of a batch forward and backward. One all-reduce then gives all ranks
the whole batch's gradient, and each makes the same update to its own copy of the model.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitnet.data import Batch, Head
from jitnet.data.batch import digest
from jitnet.engine import Action, Plan
from jitnet.net import Net
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.runtime.clock import HALT
from jitnet.runtime.native.words import address
from jitnet.training.learner import Learner, Report
from jitnet.training.mpi.agreement import agree
from jitnet.training.mpi.ranks import Disagreement, Purpose, Ranks, ranks_of
from jitnet.training.step_program import StepKey, StepProgram, local_program


class SharedStepProgram(StepProgram):
    """A step with an all-reduce between its gradient and its update."""

    def __init__(self, ranks: Ranks, *arguments: Any) -> None:
        self._ranks = ranks
        super().__init__(*arguments)

    def run_length(self, most: int) -> int:
        return most  # the ranks have agreed on it

    def _counter(self, own: Ints, total: Ints) -> Action:
        """Return what adds up a head's pixels or steps over all ranks."""
        return lambda: total.fill(self._ranks.roll_call(Purpose.TAKING_A_STEP, own[0]).sum())

    def _count(self, count: Ints, name: str, head: Head, key: StepKey, plan: Plan) -> None:
        own = np.zeros(1, np.int64)
        super()._count(own, name, head, key, plan)
        plan.forward(self._counter(own, count))

    def _gradient(self, net: Net, key: StepKey, plan: Plan) -> tuple[list[Action], Floats]:
        if key.lazy:
            raise Disagreement(
                "lazy=True cannot be used under MPI, whose ranks add up the gradient of every row. "
                "Set trainer.lazy = False, or train in one process."
            )
        plan.disturbed.update(address(part._grads) for part in net._parts)
        if key.own_rows:
            own_actions, own_losses = super()._gradient(net, key, plan)
        else:
            none, own_losses = np.zeros(1, np.int64), NOTHING
            own_actions = [
                self._counter(none, self.counts[number : number + 1])
                for number, head in enumerate(net._signature.scored.values())
                if key.counts_anew(head)
            ]
        share, clock = np.float32(key.own_rows / key.rows), plan.clock
        heads = len(net._signature.scored)
        message = np.zeros(net._grads.size + net._state.size + heads, np.float32)
        gradient, state_change, loss = np.split(message, [net._grads.size, -heads])
        state_before = np.empty_like(net._state)

        @np.errstate(all="ignore")  # the update finds whatever is not finite, on every rank
        def pool() -> None:
            if key.own_rows:
                np.multiply(net._grads, share, out=gradient)
                # Averaging the change, not the state, leaves constants exactly as they are.
                np.multiply(net._state - state_before, share, out=state_change)
                sums = own_losses.reshape(heads, -1).sum(axis=1, dtype=np.float64)
                loss[:] = np.nan if clock[HALT] else sums
            else:
                message[:] = 0
            self._ranks.add_up(message)
            net._grads[:], net._state[:] = gradient, state_before + state_change

        return [partial(np.copyto, state_before, net._state), *own_actions, pool], loss


def join(learner: Learner, comm: Any) -> Ranks | None:
    """Have a learner share its steps with a communicator's ranks, if there are several."""
    if ranks := None if comm is None else ranks_of(comm):
        with ranks:
            agree(learner, ranks, Purpose.MAKING_A_TRAINER)
    learner.use_programs(partial(SharedStepProgram, ranks) if ranks else local_program)
    return ranks


def take_step(
    learner: Learner,
    rank: int,
    own: Batch,
    rows: Sequence[int],
    any_masked: bool,
    report: Report | None = None,
) -> float:
    """Step on the batch that is every rank's `rows`, one after another. Return its score."""
    program = learner.program_for(own.columns_for(own.rows), sum(rows), own.rows, any_masked)
    return learner.step(program, own.arrays, report, sum(rows[:rank]))


def step(learner: Learner, ranks: Ranks, *data: Any) -> float:
    """`Trainer.step`. A batch that all ranks hold is shared out, and different ones are joined."""
    own = Batch() if is_empty(data[0]) else learner.checked(*data)
    agree(learner, ranks, Purpose.CALLING_STEP)
    offer = own.rows, digest(*own.dense_arrays()), own.is_masked
    rows, digests, masked = ranks.roll_call(Purpose.TAKING_A_STEP, *offer).tolist()
    if not any(rows):
        raise Disagreement("No data came: x has zero rows on every rank.")
    if len(set(digests)) == 1:
        spans = shares(0, own.rows, ranks.size)
        rows = [span.stop - span.start for span in spans]
        own = own.take(spans[ranks.rank]) if rows[ranks.rank] else Batch()
    return take_step(learner, ranks.rank, own, rows, any(masked))


def average_gradients(learner: Learner, ranks: Ranks) -> None:
    """Before `Trainer.apply_gradients`. The ranks' own passes have moved their statistics too."""
    net = learner.net
    message = np.concatenate([net._grads, net._state]) / np.float32(ranks.size)
    state = ranks.exchange(Purpose.CALLING_STEP, digest(net._state))
    ranks.add_up(message)
    net._grads[:] = message[: net._grads.size]
    if len(set(state)) > 1:
        net._state[:] = message[net._grads.size :]
    agree(learner, ranks, Purpose.CALLING_STEP)


def shares(start: int, stop: int, count: int) -> list[slice]:
    """Cut a range of rows into `count` runs that are as even as can be."""
    edges = [start + (stop - start) * number // count for number in range(count + 1)]
    return list(map(slice, edges, edges[1:]))


def is_empty(x: Any) -> bool:
    if isinstance(x, Mapping):
        return bool(x) and all(map(is_empty, x.values()))
    return not x if isinstance(x, list) else tuple(getattr(x, "shape", ()))[:1] == (0,)
