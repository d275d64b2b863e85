"""Idioms: several nodes that together are one layer, such as x * sigmoid(x).

A pattern is `(operator, *inputs)`, and may end in a dict of attributes. An input is a pattern, a
constant, a name for any value, `Either` of several, or `...` for any further inputs. An operator
written "Conv:name" gives a name to its node.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from jitnet.formats.onnx.reader.node import Node
from jitnet.formats.onnx.reader.tensor import Tensor

Pattern: TypeAlias = Any
Bindings: TypeAlias = dict[str, Any]
# Is called with what the pattern names. It gives the last node's output, or None to decline.
Idiom: TypeAlias = Callable[..., Tensor | None]
IDIOMS: dict[str, list[tuple[Pattern, Idiom]]] = {}
COMMUTATIVE = "Add", "Mul", "Max", "Min", "And"


class Either(list[Pattern]):
    def __init__(self, *patterns: Pattern) -> None:
        super().__init__(patterns)


def idiom(*patterns: Pattern) -> Callable[[Idiom], Idiom]:
    def enter(function: Idiom) -> Idiom:
        for pattern in patterns:
            IDIOMS.setdefault(pattern[0].partition(":")[0], []).append((pattern, function))
        return function

    return enter


def as_idiom(node: Node) -> Tensor | None:
    for pattern, function in IDIOMS.get(node.op, ()):
        for bindings in matches(pattern, node, {}):
            if (result := function(**bindings)) is not None:
                return result
    return None


def matches(pattern: Pattern, node: Node | None, bound: Bindings) -> Iterator[Bindings]:
    (op, _, name), parts = pattern[0].partition(":"), list(pattern[1:])
    if node is None or node.op != op:
        return
    attributes = parts.pop() if isinstance(parts[-1], dict) else {}
    if any((node.defaults | node.attributes).get(key) != v for key, v in attributes.items()):
        return
    if not _does_the_same(bound.get(name, node), node):
        return
    count = len(node.inputs)
    if parts[-1] is ...:
        count = min(count, len(parts := parts[:-1]))
    if count == len(parts):
        for order in (parts, parts[::-1]) if op in COMMUTATIVE else (parts,):
            yield from _inputs_match(order, node, 0, bound | {name: node} if name else bound)


def _does_the_same(a: Node, b: Node) -> bool:
    """A pattern may name a node twice, and an exporter may have written it twice."""
    return a is b or (
        (a.attributes, len(a.inputs)) == (b.attributes, len(b.inputs))
        and all(isinstance(x, Tensor) for x in (*a.inputs, *b.inputs))
        and all(map(is_same, a.inputs, b.inputs))
    )


def _inputs_match(parts: list[Pattern], node: Node, at: int, bound: Bindings) -> Iterator[Bindings]:
    if at == len(parts):
        yield bound
        return
    for more in _input_matches(parts[at], node.inputs[at], node.origins[at], bound):
        yield from _inputs_match(parts, node, at + 1, more)


def _input_matches(
    part: Pattern, value: Any, origin: Node | None, bound: Bindings
) -> Iterator[Bindings]:
    if isinstance(part, Either):
        for choice in part:
            yield from _input_matches(choice, value, origin, bound)
    elif isinstance(part, tuple):
        yield from matches(part, origin, bound)
    elif isinstance(part, str):
        if isinstance(value, Tensor) and is_same(bound.get(part, value), value):
            yield bound | {part: value}
    elif (number := scalar(value)) is not None and _is_near(number, part, value.cells.dtype):
        yield bound


def is_same(a: Tensor, b: Tensor) -> bool:
    are_alike = a.source is b.source and (a.marks, a.filling) == (b.marks, b.filling)
    return a is b or (are_alike and np.array_equal(a.cells, b.cells))


def scalar(value: Any) -> Any:
    """Return the number in a constant that has just one, or else None."""
    is_one = isinstance(value, Tensor) and value.is_constant and value.cells.size == 1
    return value.cells.item() if is_one else None


def _is_near(number: float, wanted: float, dtype: Any) -> bool:
    """To the rounding of the model's own numbers."""
    rounding = 1e-3 if dtype == np.float16 else 2e-7
    return number == wanted or abs(number - wanted) < abs(wanted) * rounding
