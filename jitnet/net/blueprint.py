"""A net before it has room for its weights. Every reader of a file gives one."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitnet.data import Head, Signature
from jitnet.data.signature import blaming_output, by_output
from jitnet.data.targets import checked_classes
from jitnet.graph import Graph
from jitnet.graph.timing import Timing
from jitnet.layers.base import Layer
from jitnet.layers.blocks import sharing_arrays
from jitnet.layers.tracing import Use, draw_weights
from jitnet.losses import as_loss
from jitnet.net import columns
from jitnet.net.wiring import Wiring
from jitnet.support import arguments
from jitnet.weights import Supplies, Supply, Weights


class Drawn(Supply):
    """Numbers that a reader has drawn for a new layer, which has yet to learn anything."""


class Blueprint(NamedTuple):
    """`load` makes a Net of it, and `Predictor` fills its own store. Either takes its layers.

    `supplies` has arrays for each of the wiring's layers, by their names in its `params` and
    `state`. One that is left out is the layer's own, if that is built, or else starts as in a new
    layer. The other fields are as a Net has them.
    """

    wiring: Wiring
    supplies: Mapping[Layer, Mapping[str, Supply]] = {}
    loss: Any = None
    loss_weights: Any = None
    classes: Any = None
    seed: int | None = None
    metadata: Mapping[str, Any] = {}
    columns: Any = None
    target_columns: Any = None
    unscaled: Sequence[str] = ()
    training_passes: int = 0

    def signature(self, graph: Graph) -> Signature:
        """Check the losses, classes and columns against the graph that the wiring gives."""
        wiring = self.wiring
        heads = {str(name): Head(graph.nodes[y].spec, None) for name, y in graph.outputs.items()}
        takes_steps = any(each.sequence for each in wiring.inputs.values())
        signature = Signature(
            wiring.inputs,
            heads,
            wiring.names_inputs,
            wiring.names_outputs,
            columns.as_given(self.columns, wiring.inputs, "columns"),
            columns.as_given(self.target_columns, heads, "target_columns"),
            Timing(graph) if takes_steps else None,
        )
        return with_classes(with_losses(signature, self.loss, self.loss_weights), self.classes)

    def supplies_for(self, uses: Sequence[Use], seed: int) -> Supplies:
        """Return a supply for each array of the traced layers that bring none of their own."""
        given = {
            f"{number}.{name}": supply
            for number, layer in enumerate(self.wiring.layers)
            for name, supply in self.supplies.get(layer, {}).items()
        }
        # A user's `setup` may keep what it draws, so it must draw what it first did.
        new = [use for use in uses if not use.layer._specs]
        set_up = {use.name: Weights.blank(use.layout.shapes) for use in new if use.layer._has_setup}
        draw_weights(new, set_up, np.random.default_rng(seed))
        return {
            use.name: {
                role: given.get(f"{use.name}.{role}")
                or (use.layer._specs and use.layer._own_weights.supplies[role])
                or Supply(partial(array.fill, rng=np.random.default_rng([seed, number, place])))
                for place, (role, array) in enumerate(use.layout.arrays.items())
            }
            for number, use in enumerate(uses)
            if not use.layer._specs or use.owners[0] in self.supplies
        }

    @property
    def parts(self) -> list[Layer]:
        """Its layers, and those within them."""
        return [part for layer in self.wiring.layers for part in layer._walk()]

    def detached(self) -> "Blueprint":
        """Return a copy, whose layers share the originals' arrays until they get their own."""
        shared, inputs = sharing_arrays(self.wiring.layers), self.wiring.inputs
        # A net that one of its own layers holds goes first, or it would be made of half a layer.
        originals = [part._held() for part in self.parts], self._replace(supplies={})
        _, twin = copy.deepcopy(originals, shared | {id(inputs): inputs})
        pairs = zip(self.wiring.layers, twin.wiring.layers, strict=True)
        return twin._replace(supplies={b: self.supplies[a] for a, b in pairs if a in self.supplies})

    def description(self) -> dict[str, Any]:
        """Return it as a pickle holds it. Its layers must be built."""
        fields = self._asdict() | {"wiring": self.wiring._asdict()}
        return {name: value for name, value in fields.items() if name != "supplies"}

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Blueprint":
        return cls(**{**description, "wiring": Wiring(**description["wiring"])})


def with_losses(signature: Signature, loss: Any, loss_weights: Any) -> Signature:
    """One loss serves every output. A dict names those that have one."""
    heads, names = {}, signature.heads
    if not isinstance(loss, Mapping | None) and len(names) > 1:
        loss = dict.fromkeys(names, loss)
    losses = {
        name: as_loss(each) for name, each in by_output(signature, loss, names, "loss").items()
    }
    scored = [name for name, each in losses.items() if each]
    weights = by_output(signature, loss_weights, scored, "loss_weights")
    for name, head in names.items():
        with blaming_output(name):
            weight = arguments.real(weights.get(name, 1.0), "loss_weights", least=0)
            heads[name] = _checked(Head(head.spec, losses.get(name), None, weight))
    return signature._replace(heads=heads)


def _checked(head: Head) -> Head:
    with arguments.blaming(f"{head.loss}"):
        is_alike = head.target_shape == head.spec.shape
    if head.loss and head.loss.task != "values" and not is_alike:
        raise ValueError(
            f"{head.loss} is for classes, so its targets must be shaped as its output."
        )
    if head.loss and head.loss.task == "classes" and head.spec.depth < 2:
        raise ValueError(
            f"{head.loss} needs an output for each class, and the last layer has one; "
            'for a single output, use loss="binary_cross_entropy".'
        )
    return head


def with_classes(signature: Signature, classes: Any) -> Signature:
    heads, given = {}, by_output(signature, classes, signature.heads, "classes")
    for name, head in signature.heads.items():
        with blaming_output(name):
            heads[name] = head._replace(classes=checked_classes(given.get(name), head.spec.shape))
    return signature._replace(heads=heads)
