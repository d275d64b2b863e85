"""What exporters share: the parts of `predict` that no layer's arguments spell out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitnet.layers import Activation, Layer, Reshape, Standardize
from jitnet.layers.base import blaming
from jitnet.net import Net
from jitnet.runtime.arrays import Doubles


def export_row(
    layers: Sequence[Layer], table: Mapping[type, Callable[..., None]], target: Any, form: str
) -> None:
    """Call each layer's entry of the table. A subclass may compute anything, so has no entry."""
    for number, layer in enumerate(layers):
        with blaming(f"{type(layer).__name__} (layer {number})"):
            if type(layer) not in table:
                raise ValueError(f"{form} cannot express this layer.")
            table[type(layer)](target, layer)


def closing_activation(net: Net) -> str | None:
    """Return the activation that `predict` adds for the loss, unless the net ends in it."""
    link = net.loss._link if net.loss else None
    if link is None:
        return None
    for last in reversed(net.layers):
        if not (isinstance(last, Reshape) and last._commutes_with(link)):
            own = last.name if isinstance(last, Activation) else getattr(last, "activation", None)
            return None if own == link else link
    return link


def mean_and_std(layer: Standardize) -> tuple[Doubles, Doubles]:
    if not layer._is_learned:
        raise ValueError("it has no mean and std yet; fit the net first.")
    return layer.state["mean"].astype(np.float64), layer.state["std"].astype(np.float64)


def plain_classes(net: Net) -> list[Any] | None:
    """Return the net's classes if JSON can hold them as they are."""
    if net.classes and all(type(label) in (str, int, float, bool) for label in net.classes):
        return list(net.classes)
    return None
