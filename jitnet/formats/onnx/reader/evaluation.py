"""Going through a model's nodes in order, and finding out what each value is."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitnet.formats import limits
from jitnet.formats.onnx.reader.file import Body, Declared, Dims, ModelFile
from jitnet.formats.onnx.reader.idioms import as_idiom
from jitnet.formats.onnx.reader.node import Node, operator_for
from jitnet.formats.onnx.reader.operators.constants import can_fold, fold
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Tensor, described

# NumPy raises these too, at axes and sizes that make no sense.
FAULTS = ValueError, TypeError, LookupError, ArithmeticError


class Refusal(ValueError):
    """Stands for a value that jitnet cannot make. It is raised only if an output needs it, since
    the value may be the inside of an idiom."""


def _all_nodes(body: Body) -> Iterator[Node]:
    for node in body.nodes:
        yield node
        for branch in node.attributes.values():
            yield from _all_nodes(branch) if isinstance(branch, Body) else ()


class Evaluation:
    def __init__(self, file: ModelFile, inputs: dict[str, Tensor]) -> None:
        nodes = list(_all_nodes(file.body))
        self._readers = Counter(file.body.outputs)
        self._readers.update(name for n in nodes if n.op != "Shape" for name in n.input_names)
        self._needed = {*self._readers, *(name for node in nodes for name in node.input_names)}
        self._declared = file.declared
        # ONNX's inference counts a window that starts in the padding, and runtimes do not.
        self._trusts_sizes = not any(node.attributes.get("ceil_mode") for node in nodes)
        self._values: dict[str, Any] = {"": None, **inputs}
        self._origins: dict[str, Node | None] = {}
        self._bytes = 0
        with np.errstate(all="ignore"):
            self.outputs = dict(zip(file.body.outputs, self._run(file.body), strict=True))
        for output in self.outputs.values():
            if isinstance(output, Refusal):
                raise output

    def _run(self, body: Body) -> list[Any]:
        self._values |= {name: Tensor(cells) for name, cells in body.constants.items()}
        for node in body.nodes:
            node.inputs = [self._values[name] for name in node.input_names]
            node.origins = [self._origins.get(name) for name in node.input_names]
            node.is_read = [bool(name) and name in self._needed for name in node.output_names]
            results = self._results(node)
            for number, name in enumerate(node.output_names):
                missing = Refusal(f"{node.label}: jitnet has nothing for its output {name!r}.")
                if name:
                    self._keep(name, results[number] if number < len(results) else missing)
                    self._origins[name] = node.origins[0] if node.op == "Identity" else node
        return [self._values.get(name) for name in body.outputs]

    def _results(self, node: Node) -> tuple[Any, ...]:
        try:
            result: Any = as_idiom(node)
            if result is None:
                if refusal := next((x for x in node.inputs if isinstance(x, Refusal)), None):
                    return (refusal,) * len(node.output_names)
                result = self._branch(node) if node.op == "If" else self._operated(node)
            results = result if isinstance(result, tuple) else (result,)
            for name, each in zip(node.output_names, results, strict=False):
                if isinstance(each, Tensor):
                    self._check(node, each, self._declared.get(name, Declared()).dims)
            return results
        except FAULTS as error:
            return (Refusal(f"{node.label}: {error}"),) * len(node.output_names)

    @staticmethod
    def _operated(node: Node) -> Any:
        takes_lists = node.op in ("SequenceAt", "Identity")
        if not takes_lists and any(isinstance(x, list) for x in node.inputs):
            raise ValueError("jitnet has no layer for a list of arrays.")
        result = fold(node.op, *node.all_inputs()) if can_fold(node) else operator_for(node)(node)
        node.require_all_read()
        return result

    def _branch(self, node: Node) -> tuple[Any, ...]:
        chosen = "then_branch" if node.constant(0).item() else "else_branch"
        body = node.attribute(chosen)
        self._needed.update(body.outputs)
        return tuple(self._run(body))

    def _check(self, node: Node, y: Tensor, dims: Dims | None) -> None:
        """Hold a result against the type and shape that ONNX infers for it."""
        is_new = all(y.source is not getattr(x, "source", None) for x in node.inputs)
        is_whole = node.dtype is not None and node.dtype.kind in "iub"
        if is_new and is_whole and isinstance(y.source, Source) and not y.source.spec.ids:
            raise ValueError("it computes with whole numbers, and jitnet's layers do not.")
        if dims is None:
            return
        pairs = zip(dims, y.shape, strict=False) if self._trusts_sizes and not y.steps else ()
        if len(dims) != y.rank or any(isinstance(a, int) and a != b for a, b in pairs):
            raise ValueError(f"it gives {described(y.shape)}, where ONNX infers {tuple(dims)}.")

    def _keep(self, name: str, value: Any) -> None:
        self._values[name] = value
        if isinstance(value, Tensor):
            if isinstance(value.source, Source) and self._readers[name] > 1:
                value.source.is_shared = True
            self._bytes += value.cells.nbytes * value.cells.flags.writeable
            limits.require_at_most(self._bytes, limits.MOST_UNPACKED_BYTES, "bytes to work out")
