"""A snapshot of a net, for serving."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jitnet.data.samples import as_samples, require_columns
from jitnet.layers import BatchNorm, Conv, Dense, Layer, Residual, Standardize
from jitnet.net.inference import Inference
from jitnet.net.network import Net
from jitnet.runtime.arrays import Floats
from jitnet.support.configured import constructor_defaults

__all__ = ["Predictor"]


class Predictor:
    """Predicts what the net does now, whatever later happens to it. Safe on many threads at once.

    Batch norms are folded into the weights before them, and weights are prepared only once.
    """

    def __init__(self, net: Net) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"Predictor takes a Net, got {type(net).__name__}.")
        snapshot = Net(
            net.input_shape,
            _folded(net.layers),
            loss=net.loss,
            seed=0,
            weights="keep",
            winograd=net.winograd,
        )
        snapshot.columns = net.columns
        for part in snapshot._parts:
            if isinstance(part, Standardize) and not part._is_learned:
                raise ValueError("Standardize has no mean and std yet: fit the net first.")
        self.__setstate__(snapshot)

    def predict(self, x: ArrayLike) -> Floats:
        """Return what `Net.predict` returns, to rounding."""
        if self._columns:
            require_columns(x, self._columns)
        samples, single = as_samples(x, self._input_shape)
        outputs = self._inference.predict(samples)
        return outputs[0] if single else outputs

    def __getstate__(self) -> Net:
        return self._net

    def __setstate__(self, net: Net) -> None:
        self._net, self._columns, self._input_shape = net, net.columns, net.input_shape
        self._inference = Inference(
            net.layers, net.input_shape, net.loss, fixed=True, winograd=net.winograd
        )


def _folded(layers: Sequence[Layer]) -> list[Layer]:
    """Return copies of layers, with each batch norm merged into a linear layer just before it."""
    row: list[Layer] = []
    for layer in layers:
        last = row[-1] if row else None
        if isinstance(layer, Residual):
            main, side = _folded(layer.layers), _folded(layer.shortcut)
            row.append(Residual(main, shortcut=side, activation=layer.activation))
        elif (
            isinstance(layer, BatchNorm) and isinstance(last, Conv | Dense) and not last.activation
        ):
            row[-1] = _merged(last, layer)
        else:
            row.append(copy.deepcopy(layer))
    return row


def _merged(linear: Conv | Dense, norm: BatchNorm) -> Layer:
    scale = norm.params["gamma"] / np.sqrt(norm.state["var"].astype(np.float64) + norm.eps)
    centered_bias = linear.params.get("b", 0) - norm.state["mean"].astype(np.float64)
    kind: type[Layer] = Conv if isinstance(linear, Conv) else Dense  # not a user's subclass of it
    config = {name: getattr(linear, name) for name in constructor_defaults(kind)}
    merged = kind(**config | {"init": 0.0, "bias": True}).build(linear.input_shape)
    merged.params.update(
        W=linear.params["W"] * scale, b=centered_bias * scale + norm.params["beta"]
    )
    return merged
