"""Recurrent layers, with PyTorch's formulas."""

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.routes.sequence import Recurrence
from jitnet.graph import Spec
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.sequence import recurrent as kernels
from jitnet.kernels.sequence.cells import PEEPHOLES
from jitnet.kernels.sequence.recurrent import Cell, Walk
from jitnet.layers import initializers
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.sequence.steps import require_sequence
from jitnet.runtime import Floats
from jitnet.support import Fixed, arguments
from jitnet.weights.store import size_of


class Recurrent(Fixed, Layer):
    """Gives the last state or, with `sequences`, the state at every step.

    `params["W"]` is (features, gates * units) and `params["U"]` is (units, gates * units), in
    PyTorch's order of gates. A second direction doubles W's and b's columns, and U's rows.
    """

    _input_counts = 1, 2
    _cell: Cell

    def __init__(
        self,
        units: int,
        *,
        sequences: bool = False,
        bidirectional: bool = False,
        init: initializers.Init = None,
    ) -> None:
        kind = type(self).__name__
        self.units = arguments.whole(units, f"{kind}: units")
        self.sequences = arguments.flag(sequences, f"{kind}: sequences")
        self.bidirectional = arguments.flag(bidirectional, f"{kind}: bidirectional")
        self.init = initializers.checked(init, f"{kind}: init")

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="x", looks_ahead=self.bidirectional)

    @property
    def _geometry(self) -> Walk:
        return Walk(self.units, self._cell.gates, 1 + self.bidirectional, self.sequences)

    def _layout(self, x: Spec, *states: Spec) -> Layout:
        require_sequence(x)
        units, gates, ways, _ = self._geometry
        state = Spec((ways * units,))
        if wrong := [each.described() for each in states if each != state]:
            raise ValueError(
                f"the state that it starts from must be {state.shape}, got {wrong[0]}."
            )
        params = {
            "W": Declared((x.size, ways * gates * units), self._draw, penalised=True),
            "b": Declared((ways * gates * units,)),
            "U": Declared((ways * units, gates * units), self._draw, penalised=True),
        }
        if self._cell is kernels.GRU:
            params["c"] = params["b"]
        return Layout(x.shaped(*state.shape) if self.sequences else state, params)

    def _draw(self, weights: Floats, rng: np.random.Generator) -> None:
        if self.init is None:
            weights[...] = rng.uniform(-(self.units**-0.5), self.units**-0.5, weights.shape)
        else:
            initializers.draw(self.init, None, 1, weights, rng)

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        shapes = self._own_weights.shapes.params
        return Cost(shapes["b"][0], 1, size_of(shapes))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal, *states: Signal) -> None:
        Recurrence(plan, self._cell, self._geometry, x).wire(y, states)


class RNN(Recurrent):
    """The plain recurrent layer: h = activation(x W + b + h U), where h has `units` values.

    A sequence, (steps, features), gives the last h, (units,), or with `sequences` every step's,
    (steps, units). `bidirectional` also reads from the end, and joins the two, which doubles the
    width. Called on a second value, the layer starts from that h, and not from zeros.

    `activation` is any but the softmaxes. `init` is as in `Dense`; without it, W and U start
    uniform within 1 / √units of 0.

    >>> jn.RNN(16, sequences=True).build(jn.Input(3, steps=96)).output_shape
    (96, 16)
    """

    def __init__(
        self,
        units: int,
        *,
        activation: str = "tanh",
        sequences: bool = False,
        bidirectional: bool = False,
        init: initializers.Init = None,
    ) -> None:
        self.activation = arguments.choice(activation, "RNN: activation", ACTIVATIONS)
        super().__init__(units, sequences=sequences, bidirectional=bidirectional, init=init)

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        return kernels.rnn_cell(self.activation)


class LSTM(Recurrent):
    """Long short-term memory, whose output h and cell c each have `units` values.

    (steps, features) becomes (units,); `sequences`, `bidirectional` and `init` are as in `RNN`.
    Called on further values, it starts from that h, and that c. `activation` serves both the
    candidate and the output, and `gate_activation` is "sigmoid" or "hardsigmoid". With `peepholes`,
    the input, forget and output gates also see c, times their parts of `params["P"]`; the output
    gate sees the new c.

    The columns of "W" and "U" are in the order input, forget, cell, output.

    >>> layer = jn.LSTM(64).build(jn.Input(12, sequence=True))
    >>> layer.output_shape, layer.params["W"].shape, layer.params["U"].shape
    ((64,), (12, 256), (64, 256))
    """

    _input_counts = 1, 3

    def __init__(
        self,
        units: int,
        *,
        sequences: bool = False,
        bidirectional: bool = False,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        peepholes: bool = False,
        init: initializers.Init = None,
    ) -> None:
        self.activation = arguments.choice(activation, "LSTM: activation", ACTIVATIONS)
        self.gate_activation = arguments.choice(
            gate_activation, "LSTM: gate_activation", ["sigmoid", "hardsigmoid"]
        )
        self.peepholes = arguments.flag(peepholes, "LSTM: peepholes")
        super().__init__(units, sequences=sequences, bidirectional=bidirectional, init=init)

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        return kernels.lstm_cell(self.activation, self.gate_activation, self.peepholes)

    def _layout(self, x: Spec, *states: Spec) -> Layout:
        layout = super()._layout(x, *states)
        if not self.peepholes:
            return layout
        p = Declared((self._geometry.ways * PEEPHOLES * self.units,), penalised=True)
        return Layout(layout.output, {**layout.params, "P": p})


class GRU(Recurrent):
    """The gated recurrent unit, whose state h has `units` values.

    (steps, features) becomes (units,); `sequences`, `bidirectional` and `init` are as in `RNN`.
    Called on a second value, it starts from that h. The reset gate scales h U + c, as in PyTorch,
    or without `reset_after`, h itself. The gates are in the order reset, update, candidate.

    >>> jn.GRU(32, bidirectional=True).build(jn.Input(12, sequence=True)).output_shape
    (64,)
    """

    def __init__(
        self,
        units: int,
        *,
        sequences: bool = False,
        bidirectional: bool = False,
        reset_after: bool = True,
        init: initializers.Init = None,
    ) -> None:
        self.reset_after = arguments.flag(reset_after, "GRU: reset_after")
        super().__init__(units, sequences=sequences, bidirectional=bidirectional, init=init)

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        return kernels.GRU if self.reset_after else kernels.EARLY_GRU
