"""A net before it has room for its weights. Every reader of a file gives one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitnet.layers.base import Layer
from jitnet.layers.tracing import Use, draw_weights
from jitnet.net.wiring import Wiring
from jitnet.weights import Supply, Weights

Supplies: TypeAlias = dict[str, dict[str, Supply]]  # by a name in the store, and then by role


class Blueprint(NamedTuple):
    """`load` makes a Net of it, and `Predictor` fills its own store. Either takes its layers.

    `supplies` has arrays for each of the wiring's layers, by their names in its `params` and
    `state`. One that is left out starts as in a new layer. The rest is as a Net has it.
    """

    wiring: Wiring
    supplies: Mapping[Layer, Mapping[str, Supply]]
    loss: Any = None
    loss_weights: Any = None
    classes: Any = None
    seed: int | None = None
    metadata: Mapping[str, Any] = {}
    columns: Any = None
    target_columns: Any = None
    unscaled: Sequence[str] = ()
    training_passes: int = 0

    def supplies_for(self, uses: Sequence[Use], seed: int) -> Supplies:
        """Return a supply for every array of the traced layers, which are each used once here."""
        given = dict(self._by_full_name())
        # A user's `setup` may keep what it draws, so it must draw what it first did.
        set_up = {u.name: Weights.blank(u.layout.shapes) for u in uses if u.layer._has_setup}
        draw_weights(uses, set_up, np.random.default_rng(seed))
        return {
            use.name: {
                role: given.get(f"{use.name}.{role}")
                or Supply(partial(array.fill, rng=np.random.default_rng([seed, number, place])))
                for place, (role, array) in enumerate(use.layout.arrays.items())
            }
            for number, use in enumerate(uses)
        }

    def _by_full_name(self) -> Iterator[tuple[str, Supply]]:
        for number, layer in enumerate(self.wiring.layers):
            for name, supply in self.supplies.get(layer, {}).items():
                yield f"{number}.{name}", supply


def supplies_of(layers: Sequence[Layer]) -> list[dict[str, Supply]]:
    """Return what these built layers hold, for as long as nothing changes them."""
    return [
        {name: Supply.of(array) for name, array in (layer.params | layer.state).items()}
        for layer in layers
    ]
