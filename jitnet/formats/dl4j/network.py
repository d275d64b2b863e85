"""A DL4J model's nodes and its flat weights, gone through once, as a Net."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from jitnet.formats.dl4j import kinds, normalizer, settings
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import Node, described
from jitnet.formats.dl4j.input_shape import Need, input_for, needs_of
from jitnet.formats.dl4j.normalizer import Normalizer, Scaling
from jitnet.formats.reading import Shapes, shapes_by_name
from jitnet.net import Net
from jitnet.runtime import Floats
from jitnet.support import blaming


def converted(
    configuration: Any, weights: Floats, scalings: Normalizer, shapes: Shapes, notes: list[str]
) -> Net:
    model = described(configuration)
    for node in model.nodes:
        if node.kind not in kinds.CONVERTERS:
            raise ValueError(f"{node.label}: jitnet cannot read the type {node.type_name}.")
    b = Builder(weights, notes, model.before_1_0, is_row="vertices" not in configuration)
    needs = needs_of(model.nodes)
    inputs = _inputs(b, model.inputs, needs, shapes)

    signals: dict[Hashable, Signal] = {}
    signals.update(_normalised(b, inputs, scalings.inputs, normalizer.scaled).items())
    for node in model.nodes:
        with blaming(node.label):
            xs = [signals[source] for source in node.sources]
            signals[node.name] = _node(b, node, xs, needs[node.name])
    if b.unused.size:
        raise ValueError(f"it has {b.unused.size:,} more weights than its layers take.")
    outputs = {name: b.in_order(signals[name]) for name in model.outputs}
    outputs = _normalised(b, outputs, scalings.labels, normalizer.restored)

    starts, ends = _lone_or_named(inputs, "value"), _lone_or_named(outputs, "value")
    loss = _lone_or_named(outputs, "loss")
    return b.assembly.net(starts, ends, weights.size, loss, seed=model.seed)


def _inputs(
    b: Builder, names: list[str], needs: Mapping[Hashable, Need], shapes: Shapes
) -> dict[str, Signal]:
    given, inputs = shapes_by_name(shapes, names), {}
    for name in names:
        argument = "{}" if len(names) == 1 else f"{{{name!r}: {{}}, ...}}"
        value = input_for(needs[name], given.get(name), f"pass input_shape={argument}.")
        inputs[name] = b.input(name, value, needs[name].channels_last)
    return inputs


def _node(b: Builder, node: Node, xs: list[Signal], need: Need) -> Signal:
    if len(xs) > 1 and node.kind not in kinds.OF_SEVERAL:
        raise ValueError(f"it takes one input, and has {len(xs)}.")
    if node.kind in kinds.FORMS:
        xs[0].require(kinds.FORMS[node.kind], settings.channels_last(node.spec))
    known = len(b.assembly.weights)
    if node.kind in kinds.RESHAPES:
        return kinds.RESHAPES[node.kind](b, node, *xs, need.channels_last)
    if node.kind not in kinds.OF_ANY_ORDER:
        xs = list(map(b.in_order, xs))
    y = kinds.CONVERTERS[node.kind](b, node, *xs)
    for layer in itertools.islice(reversed(b.assembly.weights), len(b.assembly.weights) - known):
        layer.trainable = not node.frozen
    return y


def _normalised(
    b: Builder,
    signals: dict[str, Signal],
    scalings: list[Scaling],
    apply: Callable[[Builder, Signal, Scaling], Signal],
) -> dict[str, Signal]:
    if not scalings:
        return signals
    with blaming("normalizer.bin"):
        if len(scalings) != len(signals):
            raise ValueError(f"it scales {len(scalings)} arrays, but the net has {list(signals)}.")
        pairs = zip(signals.items(), scalings, strict=True)
        return {name: apply(b, signal, scaling) for (name, signal), scaling in pairs}


def _lone_or_named(signals: dict[str, Signal], attribute: str) -> Any:
    named = {name: getattr(signal, attribute) for name, signal in signals.items()}
    return named if len(named) > 1 else named.popitem()[1]
