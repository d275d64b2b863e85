"""Feeding a net its streams a few steps at a time, while it remembers the earlier ones."""

import copy
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from jitnet.data import Array, Batch, Column, Signature
from jitnet.data.inputs import named_batch
from jitnet.data.samples import require_rows
from jitnet.data.signature import by_input, label_of
from jitnet.graph import VARYING, Graph
from jitnet.layers import Conv1D, SequencePool
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.layers.values import Input, input_of
from jitnet.net.inference import Inference
from jitnet.net.rewrites import at_last_step, before_link
from jitnet.runtime import Floats
from jitnet.support import arguments, as_numeric
from jitnet.support.configured import Guarded
from jitnet.support.ragged import Ragged

USUAL_STEPS = 4096  # that a session with attention has room for, if nothing says otherwise
FEWEST_KEYS = 512  # that a program has room to score, so that a short chat needs only one
PIECE_STEPS = 512  # of prompts that go through the net at once


class Streaming:
    """What all the sessions of one Predictor share: its graph for any lengths, and its programs."""

    def __init__(self, inference: Inference, signature: Signature) -> None:
        graph = inference.graph
        _require_causal(graph)
        varying = {
            number: node._replace(spec=node.spec._replace(steps=VARYING))
            for number, node in enumerate(graph.nodes)
            if node.spec.steps
        }
        self.graph = graph = graph.replacing(varying)
        inputs = {
            name: input_of(graph.nodes[graph.inputs[name]].spec) if each.steps else each
            for name, each in signature.inputs.items()
        }
        self.signature = signature._replace(inputs=inputs)
        self.most_steps = signature.timing.most_steps if signature.timing else None
        self._grows = any(node.op._traits.takes_any_lengths for _, node in graph.steps)
        self.inference = inference.for_sessions(graph)
        # Only attention's cache has room for several streams.
        keeps_a_state = (
            isinstance(n.op, Conv1D | Recurrent | SequencePool) for _, n in graph.steps
        )
        self.takes_several = not any(keeps_a_state)

    @cached_property
    def for_next_step(self) -> "Streaming":
        """The same, but it gives only each stream's last step, and before any softmax."""
        ((name, head),) = self.signature.heads.items()
        graph, twin = self.inference.graph, copy.copy(self)
        graph = before_link(graph, name, head.link) if head.link == "softmax" else graph
        twin.inference = self.inference.for_sessions(at_last_step(graph))
        return twin

    def warm(self) -> None:
        inputs, heads = self.signature.inputs.values(), self.signature.heads
        self.inference.warm(self.room_for(1))
        if len(inputs) == len(heads) == 1 and all(each.ids for each in inputs):
            self.for_next_step.inference.warm(self.room_for(1), 4 if self.takes_several else 1)

    def limit_for(self, most_steps: int | None) -> int | None:
        limits = filter(None, (self.most_steps, most_steps))
        return min(limits, default=USUAL_STEPS if self._grows else None)

    def room_for(self, steps: int) -> int:
        """Return how many keys a program must be able to score. Only attention has any."""
        return max(1 << (steps - 1).bit_length(), FEWEST_KEYS) if self._grows else 1


class Streams:
    """What a net remembers of some streams. Attention's part grows with their steps."""

    def __init__(self, streaming: Streaming, count: int) -> None:
        self._streaming, self.steps = streaming, np.zeros(count, np.int64)
        self._memories: list[Array] = []  # (streams, steps or 1, size)

    def __copy__(self) -> "Streams":
        twin = Streams(self._streaming, 0)
        twin.steps, twin._memories = self.steps.copy(), [each.copy() for each in self._memories]
        return twin

    def keep(self, rows: Sequence[int]) -> None:
        if len(rows) < len(self.steps):
            self.steps, self._memories = self.steps[rows], [each[rows] for each in self._memories]

    def restart(self, row: int) -> None:
        self.steps[row] = 0
        for memory in self._memories:
            memory[row, 0] = 0

    def feed(self, batch: Batch) -> dict[Hashable, Floats]:
        """Take some further steps of each stream, and return the net's outputs for those."""
        streaming, steps = (
            self._streaming,
            self.steps + next(iter(batch.sequences().values())).lengths,
        )
        room = streaming.room_for(int(steps.max()))
        outputs = streaming.inference.continued(batch, self._memories, self.steps, room)
        self.steps = steps
        return outputs

    def feed_ids(self, unfed: list[list[int]]) -> Floats:
        """Feed each stream its ids, which are known to be valid, and return a row for each.

        Long ones go in pieces, cut so that every stream's last id is in the last piece.
        """
        piece = max(PIECE_STEPS // len(unfed), 1)
        (name,) = self._streaming.signature.inputs
        for left in range((max(map(len, unfed)) - 1) // piece * piece, -1, -piece):
            parts = [
                ids[max(len(ids) - left - piece, 0) : max(len(ids) - left, 0)] for ids in unfed
            ]
            values = np.array([each for part in parts for each in part], np.float32)[:, np.newaxis]
            rows = Ragged.end_to_end(values, np.array(list(map(len, parts))))
            (outputs,) = self.feed(
                Batch((Column("x", name, (1,), is_steps=True),), (rows,))
            ).values()
        return outputs


def _require_causal(graph: Graph) -> None:
    if not any(graph.nodes[number].spec.steps for number in graph.inputs.values()):
        raise ValueError("A session needs a net that takes a sequence.")
    summaries: set[int] = set()  # values that are made of whole sequences
    for number, node in graph.steps:
        reads_steps = any(spec.steps for spec in graph.specs_into(node))
        reads_summary = not summaries.isdisjoint(node.inputs)
        if node.op._traits.looks_ahead or (reads_summary and (reads_steps or node.spec.steps)):
            raise ValueError(f"{node.label} looks ahead, so no session can feed it step by step.")
        flattens = reads_steps and node.op._traits.is_view and not node.spec.steps
        if len(node.spec.timeline) > 1 or node.spec.is_cut_from_sample or flattens:
            raise ValueError(f"{node.label} changes the number of steps, which a session cannot.")
        if node.op._traits.forgets_steps:
            raise ValueError(f"{node.label} keeps no earlier steps, so no session can feed it.")
        if reads_summary or (reads_steps and not node.spec.steps):
            summaries.add(number)


def _as_one_sequence(given: Any, input_: Input, label: str) -> Any:
    """To `predict`, the list [[1], [2]] is two sequences. Here it can only be two steps."""
    if not input_.sequence:
        return given
    steps, size = as_numeric(given, label), input_._spec.size
    if steps.ndim:
        require_rows(steps, label)
    if steps.ndim < 1 + (size > 1):
        wanted = f"(t, {size})" if size > 1 else "(t,)"
        raise ValueError(
            f"{label} has shape {steps.shape}, but a session takes t steps, of shape {wanted}; "
            "feed one step as [step]."
        )
    return steps


class Session(Guarded):
    """One stream's recurrent states and attention caches. `Predictor.session` makes it.

    Any number of sessions may share a Predictor, and each is for one thread at a time.
    `copy.copy(session)` goes on from the same steps on its own, as a beam search needs.

    >>> session = jn.Predictor(jn.Net(jn.Input(3, sequence=True), [jn.GRU(8)])).session()
    >>> for reading in np.ones((5, 3)):
    ...     state = session.feed([reading])
    >>> session.steps, state.shape
    (5, (8,))
    """

    def __init__(self, streaming: Streaming, most_steps: int | None) -> None:
        most_steps = None if most_steps is None else arguments.whole(most_steps, "most_steps")
        self._most_steps = streaming.limit_for(most_steps)
        self._streaming, self._stream = streaming, Streams(streaming, 1)

    def __copy__(self) -> "Session":
        fork = Session(self._streaming, None)
        vars(fork).update(vars(self), _stream=copy.copy(self._stream))
        return fork

    def __deepcopy__(self, _: dict[int, Any]) -> "Session":
        return self.__copy__()  # what the Predictor's sessions share never changes

    def __reduce__(self) -> NoReturn:
        raise TypeError("A session cannot be pickled; pickle its Predictor and the steps so far.")

    @property
    def steps(self) -> int:
        """How many steps it has been fed."""
        return int(self._stream.steps[0])

    def feed(self, steps: Any) -> Any:
        """Take the stream's next `steps`, (t, ...), and return what `predict` would give for them.

        A net that gives one row for a whole sequence gives that row so far.
        """
        signature = self._streaming.signature
        xs = {
            name: _as_one_sequence(given, signature.inputs[name], label_of("x", name))
            for name, given in by_input(signature, steps).items()
        }
        batch, single = named_batch(signature, xs, finite=True)
        sequences = [array for column, array in batch.items() if column.is_steps]
        if not single or any(each.padding is not None for each in sequences):
            raise ValueError(
                "A session takes the steps of one sequence, with no batch axis or padding."
            )
        count = int(sequences[0].lengths[0])
        if any(each.lengths[0] != count for each in sequences):
            raise ValueError("A session must be fed as many steps of each input.")
        if self._most_steps and self.steps + count > self._most_steps:
            raise ValueError(
                f"This session takes at most {self._most_steps} steps, and has had {self.steps}, "
                f"so there is no room for {count} more. See Positions, and session(most_steps=)."
            )
        outputs, heads = self._stream.feed(batch), signature.heads
        return signature.for_outputs(
            {n: outputs[n] if heads[n].spec.steps else outputs[n][0] for n in heads}
        )
