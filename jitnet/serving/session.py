"""Feeding a net one stream, a few steps at a time."""

from typing import Any, NoReturn

from jitnet.data import Signature
from jitnet.data.inputs import named_batch
from jitnet.data.samples import require_rows
from jitnet.data.signature import by_input, label_of
from jitnet.graph import VARYING, Graph
from jitnet.layers.values import Input, input_of
from jitnet.net.inference import Inference
from jitnet.support import arguments, as_numeric
from jitnet.support.attributes import Guarded
from jitnet.support.ragged import rounded_up

USUAL_STEPS = 4096  # that a session with attention has room for, if nothing says otherwise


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
        self.grows = any(node.op._traits.takes_any_lengths for _, node in graph.steps)
        self.inference = inference.for_sessions(graph)

    def limit_for(self, most_steps: int | None) -> int | None:
        limits = filter(None, (self.most_steps, most_steps))
        return min(limits, default=USUAL_STEPS if self.grows else None)

    def room_for(self, most_steps: int | None) -> int:
        """Return how many steps a session's caches may hold. Only attention keeps more than one."""
        return rounded_up(self.limit_for(most_steps) or 1) if self.grows else 1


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
        self._room = streaming.room_for(most_steps)
        self._streaming, self._steps = streaming, 0
        self._memories: list[Any] = []

    def __copy__(self) -> "Session":
        fork = Session(self._streaming, None)
        vars(fork).update(vars(self), _memories=[memory.copy() for memory in self._memories])
        return fork

    def __deepcopy__(self, _: dict[int, Any]) -> "Session":
        return self.__copy__()  # what the Predictor's sessions share never changes

    def __reduce__(self) -> NoReturn:
        raise TypeError("A session cannot be pickled; pickle its Predictor and the steps so far.")

    @property
    def steps(self) -> int:
        """How many steps it has been fed."""
        return self._steps

    def feed(self, steps: Any) -> Any:
        """Take the stream's next `steps`, (t, ...), and return what `predict` would give for them.

        A net that gives one row for a whole sequence gives that row so far.
        """
        streaming, signature = self._streaming, self._streaming.signature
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
        if self._most_steps and self._steps + count > self._most_steps:
            raise ValueError(
                f"This session takes at most {self._most_steps} steps, and has had {self._steps}, "
                f"so there is no room for {count} more. See Positions, and session(most_steps=)."
            )
        outputs = streaming.inference.continued(batch, self._memories, self._steps, self._room)
        self._steps += count
        heads = signature.heads
        return signature.for_outputs(
            {n: outputs[n] if heads[n].spec.steps else outputs[n][0] for n in heads}
        )
