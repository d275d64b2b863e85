"""A snapshot of a net, for serving."""

import copy

from numpy.typing import ArrayLike

from jitnet.data.samples import as_samples, require_columns
from jitnet.layers import Standardize
from jitnet.net.inference import Inference
from jitnet.net.network import Net
from jitnet.net.rewrites import with_norms_folded
from jitnet.runtime import Floats

__all__ = ["Predictor"]


class Predictor:
    """Predicts what the net does now, whatever later happens to it. Safe on many threads at once.

    Batch norms are folded into the weights before them, and weights are prepared only once.
    """

    def __init__(self, net: Net) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"Predictor takes a Net, got {type(net).__name__}.")
        if any(isinstance(part, Standardize) and not part._is_learned for part in net._parts):
            raise ValueError("Standardize has no mean and std yet: fit the net first.")
        self.__setstate__(copy.deepcopy(net))

    def predict(self, x: ArrayLike) -> Floats:
        """Return what `Net.predict` returns, to rounding."""
        if self._columns:
            require_columns(x, self._columns)
        samples, single = as_samples(x, self._input_shape)
        (outputs,) = self._inference.predict(samples)
        return outputs[0] if single else outputs

    def __getstate__(self) -> Net:
        return self._net

    def __setstate__(self, net: Net) -> None:
        self._net, self._columns, self._input_shape = net, net.columns, net.input_shape
        graph = with_norms_folded(net._graph)
        self._inference = Inference(graph, net._signature.heads, fixed=True, winograd=net.winograd)
