"""What exporters share: the parts of `predict` that no layer's arguments spell out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitnet.graph import Graph, Node
from jitnet.layers import Standardize
from jitnet.net import Net
from jitnet.runtime import Doubles


def predicting_graph(net: Net) -> Graph:
    return net._inference.graph


def entries_for(
    graph: Graph, table: Mapping[type, Callable[..., None]], form: str
) -> dict[int, tuple[Node, Callable[..., None]]]:
    """Look up every node that must run. A subclass may compute anything, so has no entry."""
    for _, node in graph.steps:
        if type(node.op) not in table:
            raise ValueError(f"{node.label}: {form} cannot express this layer.")
    return {number: (node, table[type(node.op)]) for number, node in graph.steps}


def mean_and_std(layer: Standardize) -> tuple[Doubles, Doubles]:
    if not layer._is_learned:
        raise ValueError("it has no mean and std yet; fit the net first.")
    return layer.state["mean"].astype(np.float64), layer.state["std"].astype(np.float64)


def plain_classes(net: Net) -> Any:
    """Return the net's classes if JSON can hold them as they are."""
    labels = [label for head in net._signature.heads.values() for label in head.classes or ()]
    return net.classes if all(type(label) in (str, int, float, bool) for label in labels) else None
