"""Going through a model's nodes in order, and finding out what each value is."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet.formats import limits
from jitnet.formats.onnx.reader.file import MOST_NODES, Body, Dims, ModelFile, ValueInfo
from jitnet.formats.onnx.reader.node import OnnxNode, as_idiom, operator_for, scalar
from jitnet.formats.onnx.reader.operators.constants import NEEDS_FIXED_SIZES, can_fold, fold
from jitnet.formats.onnx.reader.operators.layout import joined
from jitnet.formats.onnx.reader.operators.recurrent import MOST_UNROLLED_STEPS
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import Tracked, constant, described, is_free

# NumPy raises these too, at axes and sizes that make no sense.
FAULTS = ValueError, TypeError, LookupError, ArithmeticError


class Refusal(ValueError):
    """Stands for a value that jitnet cannot make. It is raised only if an output needs it, since
    the value may be the inside of an idiom."""


def _known(value: Any) -> int:
    """Return a loop's count or condition."""
    if (number := scalar(value)) is None:
        raise ValueError("the data decide how often it turns, which no layer does.")
    if is_free(number):
        raise ValueError(NEEDS_FIXED_SIZES)
    return int(number)


def _as_read_by(node: OnnxNode, value: Any) -> Any:
    """Weights that are stored in 16 bits and then cast stay so on their way to a layer."""
    keeps_type = node.op in ("Conv", "Gather", "Gemm", "Identity", "MatMul", "Transpose")
    return value.widened() if isinstance(value, Tracked) and not keeps_type else value


def _note_owner(node: OnnxNode, y: Tracked) -> None:
    for x in node.inputs:
        if isinstance(x, Tracked) and x.is_constant and isinstance(y.source, Source):
            y.source.owner = y.source.owner or x.owner


class Translation:
    """`outputs` holds the value of each of the model's outputs, by name."""

    def __init__(self, file: ModelFile, inputs: dict[str, Tracked]) -> None:
        nodes = list(file.body.all_nodes())
        self._readers = Counter(file.body.outputs)
        self._readers.update(name for n in nodes if n.op != "Shape" for name in n.input_names)
        self._needed = {*self._readers, *(name for node in nodes for name in node.input_names)}
        self._declared, self._is_ours = file.declared, file.is_ours
        # ONNX's inference counts a window that starts in the padding, and runtimes do not.
        self._trusts_sizes = not any(node.attributes.get("ceil_mode") for node in nodes)
        self._values: dict[str, Any] = {"": None, **inputs}
        self._origins: dict[str, OnnxNode | None] = {}
        self._bytes = self._work = 0
        with np.errstate(all="ignore"):
            self.outputs = dict(zip(file.body.outputs, self._run(file.body), strict=True))
        for output in self.outputs.values():
            if isinstance(output, Refusal):
                raise output

    def _run(self, body: Body, given: Sequence[Any] = ()) -> list[Any]:
        self._work += max(len(body.nodes), 1)
        limits.require_at_most(self._work, MOST_NODES, "nodes or more with its loops written out")
        for name, array in body.constants.items():
            owner = name.rpartition("/")[0] if self._is_ours else ""
            self._values[name] = Tracked(array, owner=owner)
        for name, value in zip(body.inputs, given, strict=False):
            self._keep(name, value)
        for written in body.nodes:
            node = replace(  # a copy, since idioms look back at the nodes of a loop's last turn
                written,
                inputs=[_as_read_by(written, self._values[name]) for name in written.input_names],
                origins=[self._origins.get(name) for name in written.input_names],
                is_read=[bool(name) and name in self._needed for name in written.output_names],
            )
            results = self._results(node)
            for number, name in enumerate(node.output_names):
                missing = Refusal(f"{node.label}: jitnet has nothing for its output {name!r}.")
                if name:
                    self._keep(name, results[number] if number < len(results) else missing)
                    self._origins[name] = node.origins[0] if node.op == "Identity" else node
        return [self._values.get(name) for name in body.outputs]

    def _results(self, node: OnnxNode) -> tuple[Any, ...]:
        try:
            result: Any = as_idiom(node)
            if result is None:
                if refusal := next((x for x in node.inputs if isinstance(x, Refusal)), None):
                    return (refusal,) * len(node.output_names)
                if node.op in ("If", "Loop"):  # the nodes inside are checked one by one
                    return self._branch(node) if node.op == "If" else self._loop(node)
                result = self._operated(node)
            results = result if isinstance(result, tuple) else (result,)
            for name, each in zip(node.output_names, results, strict=False):
                if isinstance(each, Tracked):
                    self._check(node, each, self._declared.get(name, ValueInfo()).dims)
                    _note_owner(node, each)
            return results
        except FAULTS as error:
            return (Refusal(f"{node.label}: {error}"),) * len(node.output_names)

    @staticmethod
    def _operated(node: OnnxNode) -> Any:
        takes_lists = node.op in ("SequenceAt", "Identity")
        if not takes_lists and any(isinstance(x, list) for x in node.inputs):
            raise ValueError("jitnet has no layer for a list of arrays.")
        result = fold(node.op, *node.all_inputs()) if can_fold(node) else operator_for(node)(node)
        node.require_all_read()
        return result

    def _branch(self, node: OnnxNode) -> tuple[Any, ...]:
        chosen = "then_branch" if node.constant(0).item() else "else_branch"
        body = node.attribute(chosen)
        self._needed.update(body.outputs)
        return tuple(self._run(body))

    def _loop(self, node: OnnxNode) -> tuple[Any, ...]:
        """Write out each turn, as of Keras's GRU. The turns share their weights."""
        body, most = node.attribute("body"), _known(node[0]) if node.optional(0) else math.inf
        goes_on, states = node.optional(1) or constant(True), node.inputs[2:]
        self._needed.update(body.outputs)
        turns: list[list[Any]] = []
        while len(turns) < most and _known(goes_on):
            limits.require_at_most(len(turns) + 1, MOST_UNROLLED_STEPS, "turns or more")
            goes_on, *results = self._run(body, [constant(len(turns)), goes_on, *states])
            if refusal := next((x for x in (goes_on, *results) if isinstance(x, Refusal)), None):
                raise refusal
            states = results[: len(states)]
            turns.append(results[len(states) :])
        if not all(isinstance(x, Tracked) for turn in turns for x in turn):
            raise ValueError("jitnet has no layer for a list of arrays.")
        stacks = (joined([x.unsqueezed(0) for x in each], 0) for each in zip(*turns, strict=True))
        return *states, *stacks

    def _check(self, node: OnnxNode, y: Tracked, dims: Dims | None) -> None:
        """Hold a result against the type and shape that ONNX infers for it."""
        is_new = all(y.source is not getattr(x, "source", None) for x in node.inputs)
        is_integer = node.dtype is not None and node.dtype.kind in "iub"
        if is_new and is_integer and isinstance(y.source, Source) and not y.source.spec.ids:
            raise ValueError("it computes with whole numbers, and jitnet's layers do not.")
        if dims is None:
            return
        pairs = zip(dims, y.shape, strict=False) if self._trusts_sizes and not y.steps else ()
        if len(dims) != y.rank or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ValueError(f"it gives {described(y.shape)}, where ONNX infers {tuple(dims)}.")

    def _keep(self, name: str, value: Any) -> None:
        self._values[name] = value
        if isinstance(value, Tracked):
            if isinstance(value.source, Source) and self._readers[name] > 1:
                value.source.is_shared = True
            self._bytes += value.array.nbytes * value.array.flags.writeable
            limits.require_at_most(self._bytes, limits.MOST_UNPACKED_BYTES, "bytes to work out")
