"""Folding a batch norm into the weights of the linear layer before it.

What is left is still an ordinary net, in which that norm only adds a bias. Folding it again changes
no bit, so a Predictor can describe itself as a net.
"""

from collections import Counter
from collections.abc import Set
from functools import partial
from typing import NamedTuple

import numpy as np

from jitnet.graph import Graph, Node
from jitnet.layers import BatchNorm, Conv, ConvTranspose, Dense
from jitnet.runtime import Doubles, Floats
from jitnet.weights import Supplies, Supply

ZERO = Supply.of(0)


class Folded(NamedTuple):
    graph: Graph  # without those norms
    supplies: Supplies
    biases: dict[str, str]  # for each such linear layer, the norm whose beta is now its bias


def with_norms_folded(graph: Graph, supplies: Supplies, as_is: Set[str]) -> Folded:
    """Fold each norm that, wherever either is called, alone reads the same linear layer."""
    supplies = {name: dict(roles) for name, roles in supplies.items()}
    biases: dict[str, str] = {}
    while pairs := _pairs_in(graph, as_is):
        for linear, norm in {each[0].weights: each for each in pairs.values()}.values():
            holder = biases.get(linear.weights)
            bias = (supplies[holder], "beta") if holder else (supplies[linear.weights], "b")
            _fold(supplies[linear.weights], supplies[norm.weights], *bias, linear, norm)
            biases[linear.weights] = norm.weights
        graph = graph.replacing({number: linear for number, (linear, _) in pairs.items()})
    return Folded(graph, supplies, biases)


def _pairs_in(graph: Graph, as_is: Set[str]) -> dict[int, tuple[Node, Node]]:
    """Return the linear layer and the norm, by the number of the norm's node."""
    pairs = {}
    for number, node in graph.steps:
        before = graph.nodes[source := node.inputs[0]]
        is_pair = isinstance(node.op, BatchNorm) and isinstance(
            before.op, Conv | ConvTranspose | Dense
        )
        may_change = as_is.isdisjoint((before.weights, node.weights))
        if is_pair and may_change and graph.only_reader(source) == number:
            pairs[number] = before, node
    calls = Counter(node.weights for _, node in graph.steps)
    together = Counter((linear.weights, norm.weights) for linear, norm in pairs.values())
    return {
        number: (linear, norm)
        for number, (linear, norm) in pairs.items()
        if calls[linear.weights] == calls[norm.weights] == together[linear.weights, norm.weights]
    }


def _fold(
    weights: dict[str, Supply],
    statistics: dict[str, Supply],
    bias_holder: dict[str, Supply],
    bias_role: str,
    linear: Node,
    norm: Node,
) -> None:
    gamma, beta, mean, var, bias = (
        supply.values((norm.spec.depth,)).astype(np.float64)
        for supply in (
            *map(statistics.__getitem__, ("gamma", "beta", "mean", "var")),
            bias_holder.get(bias_role, ZERO),
        )
    )
    deviation = np.sqrt(var + norm.op.eps).astype(np.float32)  # as gamma will hold it
    scale = gamma / deviation
    by_filter = scale[:, np.newaxis] if isinstance(linear.op, ConvTranspose) else scale
    if (scale != 1).any():  # or else it is folded already, and may have been rounded since
        weights["W"] = Supply(partial(_fill_scaled, weights["W"], by_filter))
    if bias_role in bias_holder:
        bias_holder[bias_role] = ZERO
    new_bias = (bias - mean) * scale + beta
    statistics.update(gamma=Supply.of(deviation), beta=Supply.of(new_bias), mean=ZERO)


def _fill_scaled(supply: Supply, scale: Doubles, out: Floats) -> None:
    supply.fill(out)
    out *= scale
