"""Layers that look along a sequence: pads, crops, pools, recurrent layers and attention."""

import math
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, OnnxWriter, Written
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.layers.sequence.attention import Mixing
from jitnet.layers.sequence.positions import BUCKETS, Rotation, speeds_of
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.runtime import Doubles, Floats
from jitnet.support.arguments import LARGEST_FLOAT

FURTHEST = 2**63 - 1  # a Slice to here, or to its negative, runs to the end


def _sequence_pool(writer: OnnxWriter, layer: layers.SequencePool) -> None:
    steps, spec = writer.steps, writer.input_spec
    if layer.how == "max":
        writer.x = steps.masked(writer.x, spec, -np.inf)
        writer.apply("ReduceMax", axes=[1], keepdims=0)
    elif layer.how == "sum" or (layer.how == "mean" and steps.is_padded(spec)):
        writer.x = steps.masked(writer.x, spec)
        writer.apply("ReduceSum", writer.integers([1]), keepdims=0)
        if layer.how == "mean":
            writer.apply("Div", writer.cast(steps.lengths(spec), np.float32))
    elif layer.how == "mean":
        writer.apply("ReduceMean", axes=[1], keepdims=0)
    elif layer.how == "last" and steps.is_padded(spec):
        writer.apply("GatherND", writer.node("Sub", steps.lengths(spec), 1), batch_dims=1)
    else:
        writer.apply("Gather", writer.integers(0 if layer.how == "first" else -1), axis=1)


def _as_sequence(writer: OnnxWriter, layer: layers.AsSequence) -> None:
    writer.channels_last()
    writer.apply("Reshape", writer.integers([-1, writer.output_spec.steps, layer.features]))


def _pad(writer: OnnxWriter, layer: layers.Pad1D) -> None:
    before, after = layer.steps
    writer.x = writer.steps.masked(writer.x, writer.input_spec)
    writer.apply("Pad", writer.integers([0, before, 0, 0, after, 0]))


def _crop(writer: OnnxWriter, layer: layers.Crop1D) -> None:
    """In a padded sequence, the real steps that should go stay behind as padding."""
    before, after = layer.steps
    writer.slice([1], [before], [-after or FURTHEST])


def _reverse(writer: OnnxWriter, layer: layers.Reverse) -> None:
    steps, spec = writer.steps, writer.input_spec
    if steps.is_padded(spec):
        lengths = writer.squeezed(steps.lengths(spec), 1)
        writer.apply("ReverseSequence", lengths, batch_axis=0, time_axis=1)
    else:
        starts, ends, axes, strides = map(writer.integers, ([-1], [-FURTHEST], [1], [-1]))
        writer.apply("Slice", starts, ends, axes, strides)


# Which of our gates each of ONNX's is. Its LSTM has input, output, forget and cell; its GRU has
# update, reset and candidate.
GATES = {"RNN": [0], "LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}
PEEPHOLES = [0, 2, 1]
# The activations that these operators have, each with its alpha and beta as far as it takes them.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    **{name: (name.title(),) for name in ("relu", "sigmoid", "softplus", "softsign", "tanh")},
    "elu": ("Elu", ACTIVATIONS["elu"].alpha),
    "leaky_relu": ("LeakyRelu", ACTIVATIONS["leaky_relu"].alpha),
    "hardsigmoid": ("HardSigmoid", 1 / 6, 0.5),
    "identity": ("Affine", 1.0, 0.0),
}


def _recurrent(writer: OnnxWriter, layer: Recurrent, *states: Written) -> None:
    """Steps go first, since ONNX Runtime has no other layout."""
    operator, ways, spec = type(layer).__name__, 1 + layer.bidirectional, writer.input_spec
    lengths = ""
    if writer.steps.is_padded(spec):
        lengths = writer.cast(writer.squeezed(writer.steps.lengths(spec), 1), np.int32)

    def by_direction(state: Written) -> str:
        parted = writer.node("Reshape", state.name, writer.integers([-1, ways, layer.units]))
        return writer.node("Transpose", parted, perm=[1, 0, 2])

    w, r, b, *peepholes = writer.weights(layer, *_arrays(layer, GATES[operator]))
    optional = [lengths, *map(by_direction, states)]
    if peepholes:
        optional += [*[""] * (2 - len(states)), *peepholes]
    writer.apply("Transpose", perm=[1, 0, 2])
    writer.apply(
        operator,
        *(w, r, b, *optional),
        output=0 if layer.sequences else 1,
        hidden_size=layer.units,
        direction="bidirectional" if layer.bidirectional else "forward",
        **_formula(layer),
    )
    # It gives (steps, ways, batch, units), and then the last states as (ways, batch, units).
    writer.apply("Transpose", perm=[2, 0, 1, 3] if layer.sequences else [1, 0, 2])
    writer.reshape(writer.output_shape)


def _arrays(layer: Recurrent, gates: list[int]) -> list[Floats]:
    """Return W and R as (ways, gates * units, inputs), then B and any P with a row for each way."""
    params, ways = layer.params, 1 + layer.bidirectional

    def reordered(rows: Floats) -> Floats:
        by_gate = rows.reshape(ways, len(gates), layer.units, -1)
        return by_gate[:, gates].reshape(ways, len(gates) * layer.units, -1)

    recurrent = params["U"].reshape(ways, layer.units, -1).transpose(0, 2, 1)
    biases = params["b"], params.get("c", np.zeros_like(params["b"]))
    joined = np.concatenate([reordered(each)[..., 0] for each in biases], axis=1)
    arrays = [reordered(params["W"].T), reordered(recurrent), joined]
    if "P" in params:
        arrays.append(params["P"].reshape(ways, -1, layer.units)[:, PEEPHOLES].reshape(ways, -1))
    return arrays


def _formula(layer: Recurrent) -> dict[str, Any]:
    if isinstance(layer, layers.GRU):
        return {"linear_before_reset": int(layer.reset_after)}
    config = layer.config()
    name = config["activation"]
    if name not in FUNCTIONS:
        raise ValueError(f"ONNX's recurrent operators have no activation {name}.")
    names = [config["gate_activation"], name, name] if isinstance(layer, layers.LSTM) else [name]
    functions = [FUNCTIONS[each] for each in names] * (1 + layer.bidirectional)
    if isinstance(layer, layers.RNN):  # ONNX Runtime's RNN wants both numbers for every direction
        functions = [(*each, 0.0, 0.0) for each in functions]
    keys = "activations", "activation_alpha", "activation_beta"
    columns = {key: [f[i] for f in functions if i < len(f)] for i, key in enumerate(keys)}
    return {key: values for key, values in columns.items() if values}


def _mixing(writer: OnnxWriter, op: Mixing, keys: Written, values: Written) -> None:
    node, steps, depth = writer.node, writer.steps, writer.input_spec.depth
    width, group = depth // op.heads, depth // keys.spec.depth
    repeated = np.arange(keys.spec.depth).reshape(-1, width).repeat(group, axis=0).ravel()

    def by_head(x: str, order: list[int], repeats: bool = group > 1) -> str:
        x = node("Gather", x, writer.integers(repeated), axis=-1) if repeats else x
        parted = node("Reshape", x, writer.integers([0, 0, op.heads, width]))
        return node("Transpose", parted, perm=order)

    def see_only(mask: str, hidden: float = -np.inf) -> None:
        writer.x = node("Where", mask, writer.x, writer.constant(hidden))

    def distances() -> str:
        places = steps.places(keys.spec)
        return node("Sub", places, writer.unsqueezed(places, 1))

    queries = by_head(writer.x, [0, 2, 1, 3], repeats=False)
    writer.x = node("MatMul", queries, by_head(keys.name, [0, 2, 3, 1]))
    writer.apply("Mul", writer.constant(op.scale or 1 / math.sqrt(width)))
    if op.relative:  # the scores are (batch, heads, queries, keys)
        (table,) = writer.weights(op.relative, op.relative.params["W"][BUCKETS].T)
        reach = len(BUCKETS) // 2
        columns = node("Add", node("Clip", distances(), -reach, reach), reach)
        writer.apply("Add", node("Gather", table, columns, axis=1))
    if op.causal:
        places = steps.places(keys.spec)
        see_only(node("LessOrEqual", places, writer.unsqueezed(places, 1)))
    if steps.is_padded(keys.spec):  # the first key is real, so no softmax is over nothing
        see_only(writer.unsqueezed(steps.is_real(keys.spec), 1, 2))
    if op.window:  # a step of the padding may have no real key in its window
        see_only(node("Less", node("Abs", distances()), op.window), -LARGEST_FLOAT)
    writer.apply("Softmax", axis=-1)
    writer.apply("MatMul", by_head(steps.masked(values.name, values.spec), [0, 2, 1, 3]))
    writer.apply("Transpose", perm=[0, 2, 1, 3])
    writer.reshape(writer.output_shape)


def _sines(writer: OnnxWriter, speeds: Doubles, phases: Doubles | float) -> str:
    """Return sin(place * speed + phase), as (steps, speeds). Far places need float64's angles."""
    places = writer.unsqueezed(writer.cast(writer.steps.places(writer.input_spec), np.float64), 1)
    angles = writer.node("Mul", places, writer.constant(speeds, np.float64))
    angles = writer.node("Add", angles, writer.constant(phases, np.float64))
    return writer.cast(writer.node("Sin", angles), np.float32)


def _positions(writer: OnnxWriter, layer: layers.Positions) -> None:
    steps, spec = writer.steps, writer.input_spec
    if not layer.learned:
        waves, is_cosine = np.divmod(np.arange(spec.depth), 2)
        writer.apply("Add", _sines(writer, speeds_of(spec.depth)[waves], is_cosine * np.pi / 2))
        return
    places = steps.places(spec)
    if layer.skips_pad and spec.timeline in steps.padded_ids:
        is_pad = writer.node("Equal", *steps.padded_ids[spec.timeline])
        pads_so_far = writer.node("CumSum", writer.cast(is_pad, np.int64), 1)
        places = writer.node("Where", is_pad, layer.steps, writer.node("Sub", places, pads_so_far))
    if steps.is_padded(spec):  # padding may reach beyond the table
        places = writer.node("Where", steps.is_real(spec), places, 0)
    writer.apply("Add", writer.node("Gather", *writer.weights(layer, layer.params["W"]), places))


def _rotation(writer: OnnxWriter, op: Rotation) -> None:
    """(a, b) becomes (a, b) cos + (-b, a) sin, where a and b are the halves of a head."""
    width = writer.input_spec.depth // op.heads
    speeds = op.speeds(width)

    def for_all_heads(first_half: Doubles, phase: float) -> str:
        return writer.unsqueezed(_sines(writer, np.append(first_half, speeds), phase), 1)

    writer.reshape((op.heads, width))
    swapped = writer.node(
        "Gather", writer.x, writer.integers(np.roll(np.arange(width), width // 2)), axis=-1
    )
    writer.apply("Mul", for_all_heads(speeds, np.pi / 2))
    writer.apply("Add", writer.node("Mul", swapped, for_all_heads(-speeds, 0)))
    writer.reshape(writer.output_shape)


LAYERS: Entries = {
    layers.AsSequence: _as_sequence,
    layers.Pad1D: _pad,
    layers.Crop1D: _crop,
    layers.Reverse: _reverse,
    layers.SequencePool: _sequence_pool,
    Mixing: _mixing,
    layers.Positions: _positions,
    Rotation: _rotation,
    **dict.fromkeys((layers.RNN, layers.LSTM, layers.GRU), _recurrent),
}
