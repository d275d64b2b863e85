"""Recurrent layers, as ONNX's operators of the same names."""

from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Value, Writer
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.runtime import Floats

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


def _recurrent(writer: Writer, layer: Recurrent, *states: Value) -> None:
    """Steps go first, since ONNX Runtime has no other layout."""
    operator, ways, spec = type(layer).__name__, 1 + layer.bidirectional, writer.input_spec
    lengths = ""
    if writer.steps.is_padded(spec):
        lengths = writer.cast(writer.squeezed(writer.steps.lengths(spec), 1), np.int32)

    def by_direction(state: Value) -> str:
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


LAYERS: Entries = dict.fromkeys((layers.RNN, layers.LSTM, layers.GRU), _recurrent)
