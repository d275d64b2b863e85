"""A snapshot of a net, for serving."""

import copy
from functools import cached_property
from typing import Any

from jitnet.data.samples import build_finite_check
from jitnet.engine import Prepared
from jitnet.layers import Standardize
from jitnet.net.inference import Inference
from jitnet.net.network import Net
from jitnet.net.rewrites import with_norms_folded
from jitnet.net.serving import Serving
from jitnet.net.session import Session, Streaming
from jitnet.support.attributes import Guarded

__all__ = ["Predictor"]


class Predictor(Serving, Guarded):
    """A snapshot of a `net` for serving, which is safe on many threads at once.

    It predicts what the net does now, whatever later happens to it, and takes and gives the same
    shapes. Batch norms are folded into the weights before them, and weights are prepared only once.

    >>> predictor = jn.Predictor(jn.Net(4, [jn.Dense(3)], loss="cross_entropy"))
    >>> predictor.predict(np.ones((5, 4))).shape
    (5, 3)
    """

    def __init__(self, net: Net) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"Predictor takes a Net, got {type(net).__name__}.")
        if any(isinstance(part, Standardize) and not part._is_learned for part in net._parts):
            raise ValueError("Standardize has no mean and std yet: fit the net first.")
        self.__setstate__(copy.deepcopy(net))

    @property
    def classes(self) -> Any:
        """The net's `classes`."""
        return self._classes_by_output()

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the net's `metadata`."""
        return self._net.metadata

    def session(self, *, most_steps: int | None = None) -> Session:
        """Start a stream, whose steps `feed` takes as they come. The net must not look ahead.

        Attention keeps every step, so such a session has room for only `most_steps`: by default as
        many as the net's `Positions` has, or else 4,096.

        >>> net = jn.Net(jn.Input(3, sequence=True), [jn.GRU(8, sequences=True)])
        >>> jn.Predictor(net).session().feed(np.ones((5, 3))).shape
        (5, 8)
        """
        return Session(self._streaming, most_steps)

    @cached_property
    def _streaming(self) -> Streaming:
        return Streaming(self._inference, self._signature)

    def warm(self) -> "Predictor":
        """Compile, or load, all that any request can need, so that none has to wait for it.

        It returns the Predictor, so a server can start with `jn.Predictor(net).warm()`.
        """
        self._inference.warm()
        if not self._signature.timing:  # it takes no sequence
            return self
        build_finite_check()
        try:
            streaming = self._streaming
        except ValueError:  # the net looks ahead, so it has no sessions
            return self
        streaming.inference.warm(session_steps=streaming.room_for(None))
        return self

    def __getstate__(self) -> Net:
        return self._net

    def __setstate__(self, net: Net) -> None:
        store = dict(net._store)
        self._net, graph = net, with_norms_folded(net._graph, store)
        self._wiring = net._wiring
        self._adopt(net._signature)
        heads, prepared = net._signature.heads, Prepared(fixed=True)
        self._inference = Inference(graph, heads, store=store, prepared=prepared)
