"""A snapshot of a net, for serving."""

import inspect
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from jitnet.data.samples import build_finite_check
from jitnet.engine import Prepared
from jitnet.formats.files import opened_blueprint
from jitnet.formats.reading import Path
from jitnet.graph import Graph
from jitnet.layers import Standardize
from jitnet.layers.tracing import Tracer, Use, first_uses
from jitnet.net import Net
from jitnet.net.adapters import merged
from jitnet.net.answers import Answering
from jitnet.net.blueprint import Blueprint
from jitnet.net.inference import Inference
from jitnet.serving.folding import with_norms_folded
from jitnet.serving.packing import filled_store
from jitnet.serving.session import Session, Streaming
from jitnet.support import arguments
from jitnet.support.configured import Guarded
from jitnet.support.terminal import text_table
from jitnet.weights import Store, Supplies, Supply, portable
from jitnet.weights.int8 import INT8

__all__ = ["Predictor"]

EXACT = "float32"
PRECISIONS = EXACT, INT8


class Predictor(Answering, Guarded):
    """A snapshot of a net for serving, which is safe on many threads at once.

    `source` is a Net, or a path that `load` reads with these `options`. From a path, no Net is
    built, and the weights are in memory only once. It predicts what the source does now, whatever
    later happens to that, and takes and gives the same shapes.

    With `precision` "int8", the dense products that gain from it are rounded to 8 bits. `summary`
    says which. A saved Predictor keeps the precision that it had.

    >>> predictor = jn.Predictor(jn.Net(4, [jn.Dense(3)], loss="cross_entropy"))
    >>> predictor.predict(np.ones((5, 4))).shape
    (5, 3)
    """

    def __init__(
        self, source: Net | Path | Blueprint, *, precision: str = "float32", **options: Any
    ) -> None:
        precision = arguments.choice(precision, "precision", PRECISIONS)
        if isinstance(source, str | os.PathLike):
            _, _, *known = inspect.signature(opened_blueprint).parameters
            if unknown := options.keys() - set(known):
                raise TypeError(
                    f"Predictor has no option {min(unknown)!r}; it has {', '.join(known)}."
                )
            with opened_blueprint(source, **options) as blueprint:
                self._build_from(blueprint, precision)
        elif isinstance(source, Blueprint):  # as TextModel has, with its files still open
            self._build_from(source, precision, **options)
        elif not isinstance(source, Net):
            raise TypeError(f"Predictor takes a Net or a path, got {type(source).__name__}.")
        elif options:
            raise TypeError(
                f"Predictor: {', '.join(options)} is for reading a path, not for a Net."
            )
        else:
            self._build_from(source._blueprint().detached(), precision)

    def _build_from(
        self, blueprint: Blueprint, precision: str, packed: Mapping[str, Any] = {}
    ) -> None:
        """`packed` has those of its layers' own arrays that a pickle holds apart from them."""
        blueprint = merged(blueprint)
        graph, _ = blueprint.wiring.trace(tracer := Tracer())
        uses, signature = first_uses(tracer.uses), blueprint.signature(graph)
        seed = arguments.seed(blueprint.seed, "seed")
        own = {
            use.name: portable.supplies_of(use.layer._own_weights, packed.get(use.name, {}))
            for use in uses
        }
        graph, store = _loaded(graph, uses, own | {**blueprint.supplies_for(uses, seed)}, precision)
        self._wiring, self._uses = blueprint.wiring, uses
        self._origin = blueprint._replace(supplies={}, seed=seed, metadata=blueprint.metadata or {})
        self._set_signature(signature)
        self._inference = Inference(
            graph, signature.heads, store=store, prepared=Prepared(fixed=True)
        )

    def _blueprint(self) -> Blueprint:
        supplies: dict[Any, dict[str, Supply]] = {layer: {} for layer in self._wiring.layers}
        for use in self._uses:
            for role, supply in use.layer._own_weights.supplies.items():
                supplies[use.owners[0]][f"{use.name}.{role}".partition(".")[2]] = supply
        return self._origin._replace(supplies=supplies, classes=self.classes)

    @property
    def classes(self) -> Any:
        """The net's `classes`."""
        return self._classes_by_output()

    @property
    def metadata(self) -> Any:
        """A copy of the net's `metadata`."""
        return self._origin.metadata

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
        streaming.warm()
        return self

    def summary(self) -> str:
        """Return a table of the weights: the format in which each layer's are held, and the bytes.

        >>> print(jn.Predictor(jn.Net(4, [jn.Dense(3)])).summary())
        layer        format  bytes
        ----------  -------  -----
        0 Dense(3)  float32     60
        total                   60
        """
        rows = []
        for use in self._uses:
            weights, packed = use.layer._own_weights, use.layer._own_weights.apart.get("W")
            size = weights.params.nbytes + weights.state.nbytes + (packed.nbytes if packed else 0)
            if size:
                rows.append((f"{use.name} {use.layer!r}", packed.format if packed else EXACT, size))
        rows.append(("total", "", sum(size for *_, size in rows)))
        return text_table(("layer", "format", "bytes"), [(*row[:2], f"{row[2]:,}") for row in rows])

    def __getstate__(self) -> dict[str, Any]:
        packed = {use.name: portable.packed_arrays(use.layer._own_weights) for use in self._uses}
        twin = self._origin.detached()
        held = [part._held() for part in twin.parts]  # first, as in `detached`
        return {"held": held, "net": twin.description(), "packed": packed}

    def __setstate__(self, state: dict[str, Any] | Net) -> None:
        if isinstance(state, Net):  # as in pickles of 0.2 and before
            self._build_from(state._blueprint().detached(), EXACT)
        else:
            self._build_from(Blueprint.of(state["net"]), EXACT, state["packed"])


def _loaded(
    graph: Graph, uses: Sequence[Use], supplies: Supplies, precision: str
) -> tuple[Graph, Store]:
    """Fold the norms and read the weights. Return the graph to run, and its store."""
    as_is = _read_by_users(uses)
    graph, supplies, biases = with_norms_folded(graph, supplies, as_is)
    store = filled_store(
        graph, {use.name: use.layout.shapes for use in uses}, supplies, as_is, precision
    )
    for use in uses:
        use.layer._move_into(use, store[use.name])
    if any(isinstance(use.layer, Standardize) and not use.layer._is_learned for use in uses):
        raise ValueError("Standardize has no mean and std yet: fit the net first.")
    for name, norm in biases.items():
        apart = {**store[name].apart, "b": store[norm].arrays["beta"]}
        store[name] = store[name]._replace(apart=apart)
    return graph, store


def _read_by_users(uses: Sequence[Use]) -> set[str]:
    """Name the weights that a user's layer can reach, which must be neither folded nor packed."""
    held = (each for use in uses for each in use.layer._held())
    layers = (
        layer for each in held for layer in (each.layers if isinstance(each, Net) else [each])
    )
    parts = {id(part) for layer in layers for part in layer._walk()}
    return {use.name for use in uses if id(use.layer) in parts}
