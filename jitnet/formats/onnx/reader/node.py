"""A node of a model, and the table that says what each operator becomes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from jitnet.formats.onnx.reader.tensor import Cells, Tensor
from jitnet.formats.reading import as_weights
from jitnet.runtime import Floats


@dataclass(eq=False)
class Node:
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
    origins: list["Node | None"] = field(default_factory=list)  # the node that gave each
    is_read: list[bool] = field(default_factory=list)  # for each output: whether anything reads it
    _seen: set[int | str] = field(default_factory=set)

    def attribute(self, name: str, default: Any = None) -> Any:
        self._seen.add(name)
        return self.attributes.get(name, self.defaults.get(name, default))

    def optional(self, number: int) -> Tensor | None:
        self._seen.add(number)
        return self.inputs[number] if number < len(self.inputs) else None

    def __getitem__(self, number: int) -> Tensor:
        if (tensor := self.optional(number)) is None:
            raise ValueError(f"its input {number} is missing.")
        return tensor

    def all_inputs(self) -> list[Tensor]:
        return [self[number] for number in range(len(self.inputs))]

    def constant(self, number: int) -> Cells:
        given = self[number]  # inside an idiom, it may be a refusal
        if not isinstance(given, Tensor) or not given.is_constant or given.marks:
            raise ValueError(f"its input {self.input_names[number]!r} must be a constant.")
        return given.cells

    def weights(self, number: int) -> Floats:
        return numbers_of(self.constant(number))

    def optional_weights(self, number: int) -> Floats | None:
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


def numbers_of(cells: Cells) -> Floats:
    if cells.dtype == object:
        raise ValueError("it computes with the size of the batch or the number of steps.")
    return as_weights(cells)


# Gives the node's output, or a tuple of its first ones.
Operator: TypeAlias = Callable[[Node], Any]
OperatorT = TypeVar("OperatorT", bound=Operator)
OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(*names: str, since: int = 1) -> Callable[[OperatorT], OperatorT]:
    """Enter a function for these operators, from the opset `since` until a later entry's."""

    def enter(function: OperatorT) -> OperatorT:
        for name in names:
            OPERATORS.setdefault(name, {})[since] = function
        return function

    return enter


def operator_for(node: Node) -> Operator:
    if not (earlier := [since for since in OPERATORS.get(node.op, ()) if since <= node.opset]):
        is_fused = node.op.startswith("com.microsoft.")
        advice = "; load the model as it was before ONNX Runtime optimised it" if is_fused else ""
        raise ValueError(f"jitnet has no layer for this operator{advice}.")
    return OPERATORS[node.op][max(earlier)]
