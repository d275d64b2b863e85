"""A node of a model, and the tables that say what operators and idioms become.

An idiom is several nodes that together are one layer, such as x * sigmoid(x), found by a pattern.
A pattern is `(operator, *inputs)`, and may end in a dict of attributes. An input is a pattern, a
constant, a name for any value, `Either` of several, or `...` for any further inputs. An operator
written "Conv:name" gives a name to its node.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from jitnet.formats.onnx.reader.tracked import FLOATS, LARGE_BYTES, Array, Tracked
from jitnet.formats.reading import as_weights
from jitnet.runtime import Floats
from jitnet.support import arguments


@dataclass(eq=False)
class OnnxNode:
    """It notes what is read of it, since an input or attribute that nobody reads may matter."""

    op: str
    label: str
    opset: int
    attributes: dict[str, Any]
    defaults: dict[str, Any]  # those of its opset
    input_names: list[str]
    output_names: list[str]
    dtype: Any = None  # of its first output, if known
    inputs: list[Any] = field(default_factory=list)  # None for one that is left out
    origins: list["OnnxNode | None"] = field(default_factory=list)  # the node that gave each
    is_read: list[bool] = field(default_factory=list)  # for each output: whether anything reads it
    _seen: set[int | str] = field(default_factory=set)

    def attribute(self, name: str, default: Any = None) -> Any:
        self._seen.add(name)
        return self.attributes.get(name, self.defaults.get(name, default))

    def choice(self, name: str, options: Collection[str]) -> str:
        return arguments.choice(self.attribute(name), f"its {name}", options)

    def optional(self, number: int) -> Tracked | None:
        self._seen.add(number)
        return self.inputs[number] if number < len(self.inputs) else None

    def __getitem__(self, number: int) -> Tracked:
        if (operand := self.optional(number)) is None:
            raise ValueError(f"its input {number} is missing.")
        return operand

    def all_inputs(self) -> list[Tracked]:
        return [self[number] for number in range(len(self.inputs))]

    def constant(self, number: int) -> Array:
        given = self[number]  # inside an idiom, it may be a refusal
        if not isinstance(given, Tracked) or not given.is_constant or given.free_axes:
            raise ValueError(f"its input {self.input_names[number]!r} must be a constant.")
        return given.array

    def weights(self, number: int) -> Array:
        return as_stored(self.constant(number))

    def optional_weights(self, number: int) -> Array | None:
        return None if self.optional(number) is None else self.weights(number)

    def setting(self, name: str, number: int, default: Any = None) -> Any:
        """Return as a list what was an attribute in early opsets, and is an input in later ones."""
        value = self.attribute(name) if self.optional(number) is None else self.constant(number)
        return default if value is None else np.ravel(value).tolist()

    def ignore(self, *parts: int | str) -> None:
        self._seen.update(parts)

    def require_all_read(self) -> None:
        for name, value in self.attributes.items():
            if name not in self._seen and not np.array_equal(value, self.defaults.get(name, ())):
                raise ValueError(f"jitnet has nothing for its {name}={value!r}.")
        for number, name in enumerate(self.input_names):
            if name and number not in self._seen:
                raise ValueError(f"jitnet has nothing for its input {name!r}.")


def numbers_of(array: Array) -> Floats:
    if array.dtype == object:
        raise ValueError("it computes with the size of the batch or the number of steps.")
    return as_weights(array)


def as_stored(array: Array) -> Array:
    """Leave weights in their own type. A large array is not even read until a net asks for it."""
    is_float = array.dtype.name in FLOATS
    checked = array if is_float and array.nbytes >= LARGE_BYTES else numbers_of(array)
    return array if is_float else checked


# Gives the node's output, or a tuple of its first ones.
Operator: TypeAlias = Callable[[OnnxNode], Any]
OperatorT = TypeVar("OperatorT", bound=Operator)
OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(*names: str, since: int = 1) -> Callable[[OperatorT], OperatorT]:
    """Enter a function for these operators, from the opset `since` until a later entry's."""

    def enter(function: OperatorT) -> OperatorT:
        for name in names:
            OPERATORS.setdefault(name, {})[since] = function
        return function

    return enter


def operator_for(node: OnnxNode) -> Operator:
    if not (earlier := [since for since in OPERATORS.get(node.op, ()) if since <= node.opset]):
        is_fused = node.op.startswith("com.microsoft.")
        advice = "; load the model as it was before ONNX Runtime optimised it" if is_fused else ""
        raise ValueError(f"jitnet has no layer for this operator{advice}.")
    return OPERATORS[node.op][max(earlier)]


Pattern: TypeAlias = Any
Bindings: TypeAlias = dict[str, Any]
# Is called with what the pattern names. It gives the last node's output, or None to decline.
Idiom: TypeAlias = Callable[..., Tracked | None]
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


def as_idiom(node: OnnxNode) -> Tracked | None:
    entries = IDIOMS.get(node.op, ())
    results = (f(**bound) for pattern, f in entries for bound in matches(pattern, node, {}))
    return next(filter(None, results), None)


def matches(pattern: Pattern, node: OnnxNode | None, bound: Bindings) -> Iterator[Bindings]:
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


def _does_the_same(a: OnnxNode, b: OnnxNode) -> bool:
    """A pattern may name a node twice, and an exporter may have written it twice."""
    return a is b or (
        (a.attributes, len(a.inputs)) == (b.attributes, len(b.inputs))
        and all(isinstance(x, Tracked) for x in (*a.inputs, *b.inputs))
        and all(map(is_same, a.inputs, b.inputs))
    )


def _inputs_match(
    parts: list[Pattern], node: OnnxNode, at: int, bound: Bindings
) -> Iterator[Bindings]:
    if at == len(parts):
        yield bound
        return
    for more in _input_matches(parts[at], node.inputs[at], node.origins[at], bound):
        yield from _inputs_match(parts, node, at + 1, more)


def _input_matches(
    part: Pattern, value: Any, origin: OnnxNode | None, bound: Bindings
) -> Iterator[Bindings]:
    if isinstance(part, Either):
        for choice in part:
            yield from _input_matches(choice, value, origin, bound)
    elif isinstance(part, tuple):
        yield from matches(part, origin, bound)
    elif isinstance(part, str):
        if isinstance(value, Tracked) and is_same(bound.get(part, value), value):
            yield bound | {part: value}
    elif (number := scalar(value)) is not None and _is_near(number, part, value.array.dtype):
        yield bound


def is_same(a: Tracked, b: Tracked) -> bool:
    are_alike = a.source is b.source and (a.free_axes, a.filling) == (b.free_axes, b.filling)
    return a is b or (are_alike and np.array_equal(a.array, b.array))


def scalar(value: Any) -> Any:
    """Return the number in a constant that has just one, or else None."""
    is_one = isinstance(value, Tracked) and value.is_constant and value.array.size == 1
    return value.array.item() if is_one else None


def _is_near(number: float, wanted: float, dtype: Any) -> bool:
    """To the rounding of the model's own numbers."""
    rounding = 1e-3 if dtype == np.float16 else 2e-7
    return number == wanted or abs(number - wanted) < abs(wanted) * rounding
