"""A DL4J model's vertices and its flat weights, gone through once."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, BinaryIO

import numpy as np

from jitnet import layers, losses
from jitnet.formats.dl4j import converters, settings
from jitnet.formats.dl4j.archive import Scaling, unpacked
from jitnet.formats.dl4j.conversion import Activations, Conversion, flattened
from jitnet.formats.dl4j.converters import note_lost_loss
from jitnet.formats.dl4j.description import Vertex, described
from jitnet.formats.dl4j.input_shape import Need, input_for, needs_of
from jitnet.formats.reading import Shapes, shapes_by_name
from jitnet.net.blueprint import Blueprint
from jitnet.support import blaming


def read(file: BinaryIO, shapes: Shapes, notes: list[str]) -> Blueprint:
    configuration, weights, (of_inputs, of_labels) = unpacked(file)
    model = described(configuration)
    for vertex in model.vertices:
        if vertex.kind not in converters.CONVERTERS:
            raise ValueError(f"{vertex.label}: jitnet cannot read the type {vertex.type_name}.")
    c = Conversion(weights, notes, model.before_1_0, is_row="vertices" not in configuration)
    needs = needs_of(model.vertices)
    inputs = _inputs(c, model.inputs, needs, shapes)

    values: dict[Hashable, Activations] = {}
    values.update(_normalised(c, inputs, of_inputs, _scaled).items())
    for vertex in model.vertices:
        with blaming(vertex.label):
            xs = [values[source] for source in vertex.sources]
            values[vertex.name] = _converted(c, vertex, xs, needs[vertex.name])
    if c.unused.size:
        raise ValueError(f"it has {c.unused.size:,} more weights than its layers take.")
    outputs = {name: c.in_order(values[name]) for name in model.outputs}
    outputs = _normalised(c, outputs, of_labels, _restored)

    starts, ends = _lone_or_named(inputs, "value"), _lone_or_named(outputs, "value")
    loss = _lone_or_named(outputs, "loss")
    return c.builder.blueprint(starts, ends, loss=loss, seed=model.seed)


def _inputs(
    c: Conversion, names: list[str], needs: Mapping[Hashable, Need], shapes: Shapes
) -> dict[str, Activations]:
    given, inputs = shapes_by_name(shapes, names), {}
    for name in names:
        argument = "{}" if len(names) == 1 else f"{{{name!r}: {{}}, ...}}"
        input_ = input_for(needs[name], given.get(name), f"pass input_shape={argument}.")
        value = c.builder.input(name, input_)
        inputs[name] = Activations(value, c.builder.specs[value], needs[name].channels_last)
    return inputs


def _converted(c: Conversion, vertex: Vertex, xs: list[Activations], need: Need) -> Activations:
    if len(xs) > 1 and vertex.kind not in converters.OF_SEVERAL:
        raise ValueError(f"it takes one input, and has {len(xs)}.")
    if vertex.kind in converters.FORMS:
        xs[0].require(converters.FORMS[vertex.kind], settings.channels_last(vertex.spec))
    known = len(c.builder.weights)
    if vertex.kind in converters.RESHAPES:
        return converters.RESHAPES[vertex.kind](c, vertex, *xs, need.channels_last)
    if vertex.kind not in converters.OF_ANY_ORDER:
        xs = list(map(c.in_order, xs))
    for other in xs[1:]:
        other.require(xs[0].form, xs[0].channels_last)
        if other.folded != xs[0].folded:
            raise ValueError("it joins rows that are steps with rows that are samples.")
    y = converters.CONVERTERS[vertex.kind](c, vertex, *xs)
    for layer in itertools.islice(reversed(c.builder.weights), len(c.builder.weights) - known):
        layer.trainable = not vertex.frozen
    return y


def _normalised(
    c: Conversion,
    values: dict[str, Activations],
    scalings: list[Scaling],
    apply: Callable[[Conversion, Activations, Scaling], Activations],
) -> dict[str, Activations]:
    if not scalings:
        return values
    with blaming("normalizer.bin"):
        if len(scalings) != len(values):
            raise ValueError(f"it scales {len(scalings)} arrays, but the net has {list(values)}.")
        pairs = zip(values.items(), scalings, strict=True)
        return {name: apply(c, value, scaling) for (name, value), scaling in pairs}


def _lone_or_named(values: dict[str, Activations], attribute: str) -> Any:
    named = {name: getattr(value, attribute) for name, value in values.items()}
    return named if len(named) > 1 else named.popitem()[1]


# The normaliser's scalings


def _require_fit(x: Activations, scaling: Scaling) -> None:
    """Statistics are for DL4J's second axis, unless one number serves everything."""
    if scaling.origin.ndim:
        x.require(x.form, False)
        if (count := scaling.origin.size) != x.spec.depth:
            raise ValueError(f"it has statistics for {count:,} features, not for {x.spec.depth:,}.")


def _scaled(c: Conversion, x: Activations, scaling: Scaling) -> Activations:
    origin, unit, start = scaling
    if x.form == "image" and origin.size == x.spec.size > x.spec.depth:  # DL4J took flat rows
        flat = flattened(c, x)
        cells = slice(None) if flat.order is None else flat.order
        y = _scaled(c, flat._replace(order=None), Scaling(origin[cells], unit[cells], start))
        return c.add(layers.Reshape(x.spec.shape), y)
    _require_fit(x, scaling)
    y = c.add(layers.Standardize(mean=origin, std=unit), x)
    return c.add(layers.Rescale(1, start), y) if start else y


def _restored(c: Conversion, y: Activations, scaling: Scaling) -> Activations:
    """Give an output the units that its labels had."""
    _require_fit(y, scaling)
    scale = scaling.unit.astype(np.float64)
    offset, loss = scaling.origin - scaling.start * scale, y.loss
    if (scale == 1).all() and not offset.any():
        return y
    if loss and losses.NAMED[loss]._link:
        note_lost_loss(c, f"{loss} on scaled labels")
        loss = None
    return c.add(layers.Rescale(scale, offset), y)._replace(loss=loss)
