"""Which layer is called on what: a net's shape as users wrote it, and as files keep it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jitnet.graph import INPUT, OUTPUT, Graph
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Tracer, Use
from jitnet.layers.values import Input, Value, input_of, upstream


class Wiring(NamedTuple):
    """Values are numbered: first the inputs, and then the result of each call."""

    inputs: Mapping[str, Input]
    layers: tuple[Layer, ...]  # each once, in the order of their first calls
    calls: tuple[tuple[int, ...], ...]  # a layer's number, and then those of the values it reads
    outputs: Mapping[str, int]
    names_inputs: bool = False  # users give a dict
    names_outputs: bool = False

    @property
    def is_row(self) -> bool:
        return self == _chained(next(iter(self.inputs.values())), self.layers)

    def last_layer(self, output: str) -> Layer:
        return self.layers[self.calls[self.outputs[output] - len(self.inputs)][0]]

    def trace(self, tracer: Tracer) -> tuple[Graph, list[Use]]:
        """Return the graph, and a use for each call."""
        nodes, uses = [tracer.input(name, each._spec) for name, each in self.inputs.items()], []
        for layer, *sources in self.calls:
            nodes.append(tracer.numbered_call(self.layers, layer, *(nodes[n] for n in sources)))
            uses.append(tracer.uses[-1])
        return tracer.graph({name: nodes[n] for name, n in self.outputs.items()}), uses

    def values(self, uses: Sequence[Use]) -> list[Value]:
        """Return every value, as something that further layers can be called on."""
        values: list[Value] = list(self.inputs.values())
        for (_, *sources), use in zip(self.calls, uses, strict=True):
            values.append(Value(use.result, use.layer, tuple(values[n] for n in sources)))
        return values


def _chained(input_: Input, layers: tuple[Layer, ...]) -> Wiring:
    calls = tuple((number, number) for number in range(len(layers)))
    return Wiring({INPUT: input_}, layers, calls, {OUTPUT: len(layers)})


def row_wiring(input_: Input, layers: Sequence[Layer]) -> Wiring:
    opening = input_._read_by(layers[0] if layers else None)._layer  # a Table's embeddings
    return _chained(input_, (opening, *layers) if opening else tuple(layers))


def named(given: Any, lone_name: str, what: str) -> dict[str, Any]:
    """Read a dict, or what stands alone in the place of one."""
    if not isinstance(given, Mapping):
        return {lone_name: given}
    if not given or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"{what} must have one or more names, all text; got {list(given)}.")
    return dict(given)


def graph_wiring(
    inputs: Any, outputs: Any, *, cuts: bool = False
) -> tuple[Wiring, dict[Value, int]]:
    """Follow the outputs back to the inputs. Return the wiring, and each value's number.

    With `cuts`, any value may be an input.
    """
    starts, ends = named(inputs, INPUT, "inputs"), named(outputs, OUTPUT, "outputs")
    _require_kind(starts, Value if cuts else Input, "inputs", "a jn.Input")
    _require_kind(ends, Value, "outputs", "the result of calling a layer")
    numbers = {value: number for number, value in enumerate(starts.values())}
    if len(numbers) < len(starts):
        raise ValueError(f"inputs {list(starts)} must all differ; make an Input for each.")

    needed = upstream(list(ends.values()), numbers)
    layers: dict[int, tuple[int, Layer]] = {}
    calls = []
    for value in needed:
        if value in numbers:
            continue
        if value._layer is None:
            name = next(name for name, end in ends.items() if value in upstream([end], numbers))
            raise ValueError(
                f"{_described('output', name, outputs)} is made of {value!r}, which is not among "
                "the inputs. Add it to them, or look for a value from another graph."
            )
        number, _ = layers.setdefault(id(value._layer), (len(layers), value._layer))
        calls.append((number, *(numbers[source] for source in value._sources)))
        numbers[value] = len(numbers)
    for name, value in starts.items():
        if value not in needed:
            raise ValueError(f"{_described('input', name, inputs)} reaches no output.")

    wiring = Wiring(
        {name: v if isinstance(v, Input) else input_of(v._spec) for name, v in starts.items()},
        tuple(layer for _, layer in layers.values()),
        tuple(calls),
        {name: numbers[value] for name, value in ends.items()},
        isinstance(inputs, Mapping),
        isinstance(outputs, Mapping),
    )
    return wiring, numbers


def _described(kind: str, name: str, given: Any) -> str:
    return f"The {kind} {name!r}" if isinstance(given, Mapping) else f"The {kind}"


def _require_kind(values: Mapping[str, Any], kind: type, what: str, wanted: str) -> None:
    for value in values.values():
        if not isinstance(value, kind):
            raise TypeError(f"{what} must be {wanted}, or a dict of them by name; got {value!r}.")
