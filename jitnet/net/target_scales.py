"""`scale_targets`: which outputs learn the centre and spread of their targets, and what follows.

An output's last layer holds its `TargetScale`, so that the scale goes wherever the weights do.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from jitnet import layers, losses
from jitnet.data import Array, Batch, Head, Signature
from jitnet.data.table_input import Table
from jitnet.graph import Graph, Node
from jitnet.layers.merge import Merge, Spread
from jitnet.layers.preprocessing import TargetScale
from jitnet.layers.weighted import Weighted
from jitnet.net.wiring import Wiring
from jitnet.runtime import Doubles
from jitnet.support import arguments

# These do not change if a constant is added to both the estimate and the target.
BY_DIFFERENCE = (
    losses.MSE,
    losses.HalfSquaredError,
    losses.MAE,
    losses.Huber,
    losses.Quantile,
    losses.GaussianNLL,
)
POSITIVE = "relu", "softplus", "exp", "abs"
KEEPING_RANGE = Merge, Spread, layers.Slice, layers.SequencePool, layers.GlobalAvgPool
SAMPLED_VALUES = 1 << 22


def wanted(graph: Graph, signature: Signature, option: bool | None) -> tuple[str, ...]:
    """Name the outputs of a net that is being built, whose first `fit` is to scale them."""
    heads = {n: head for n, head in signature.scored.items() if not head.classes}
    if option is None:
        has_table = any(isinstance(each, Table) for each in signature.inputs.values())
        if not (has_table or any(isinstance(n.op, layers.Standardize) for _, n in graph.steps)):
            return ()
        known = (
            n for n, h in heads.items() if isinstance(h.loss, (*BY_DIFFERENCE, losses.Poisson))
        )
        return tuple(name for name in known if _starts_near_zero(graph, graph.outputs[name]))
    if not arguments.flag(option, "scale_targets"):
        return ()
    if not (names := tuple(name for name, head in heads.items() if can_scale(head))):
        raise ValueError('scale_targets=True needs a loss for quantities, such as "mse".')
    return names


def can_scale(head: Head) -> bool:
    if isinstance(head.loss, losses.CustomLoss):
        return head.loss.task == "values" and head.target_shape == head.spec.shape
    return isinstance(head.loss, (*BY_DIFFERENCE, losses.Poisson))


def _is_positive(node: Node) -> bool:
    return isinstance(node.op, layers.Activation) and node.op.name in POSITIVE


def _last_weights(graph: Graph, output: int) -> list[Node]:
    """Go back from an output to the nodes that decide the range of its values."""
    found, waiting, seen = [], [output], {output}
    for number in waiting:
        node = graph.nodes[number]
        is_copy = node.op and (node.op._traits.is_view or node.op._traits.only_trains)
        if is_copy or isinstance(node.op, KEEPING_RANGE) or _is_positive(node):
            waiting += sorted(set(node.inputs) - seen)
            seen.update(node.inputs)
        else:
            found.append(node)
    return found


def _starts_near_zero(graph: Graph, output: int) -> bool:
    """It does not if its weights have been trained, or if the user bounds, shifts or scales it."""
    ops = [node.op for node in _last_weights(graph, output)]
    return all(isinstance(op, Weighted | layers.Embedding) and not op._specs for op in ops)


def with_own_ends(wiring: Wiring, names: Collection[str]) -> Wiring:
    """Add a layer to hold each scale, unless a layer with weights gives that output and no more."""
    for name in names:
        value, calls = wiring.outputs[name], wiring.calls
        reads = Counter([*wiring.outputs.values(), *(n for call in calls for n in call[1:])])
        if value >= len(wiring.inputs) and reads[value] == 1:
            last = wiring.last_layer(name)
            uses = sum(wiring.layers[call[0]] is last for call in calls)
            if uses == 1 and (isinstance(last, Weighted) or last._target_scale):
                continue
        wiring = wiring._replace(
            layers=(*wiring.layers, layers.Rescale(1)),
            calls=(*calls, (len(wiring.layers), value)),
            outputs={**wiring.outputs, name: len(wiring.inputs) + len(calls)},
        )
    return wiring


def learned(
    graph: Graph, signature: Signature, names: Collection[str], batches: Sequence[Batch]
) -> dict[str, TargetScale]:
    scales = {}
    for name in names:
        head, output = signature.heads[name], graph.outputs[name]
        parts = [_counted_targets(batch.of(name), name, head) for batch in batches]
        if not (parts := [part for part in parts if part]):
            continue
        if any(node.op and node.op._is_set_by_hand for node in _last_weights(graph, output)):
            continue  # such as a bias at the targets' mean
        centre, spread = centre_and_spread(*map(np.concatenate, zip(*parts, strict=True)))
        last = graph.nodes[output]
        last = graph.nodes[last.inputs[0]] if isinstance(last.op, layers.Rescale) else last
        if _is_positive(last) and not isinstance(head.loss, losses.Poisson):  # and it must stay so
            centre, spread = 0 * centre, np.hypot(centre, spread)
        assert head.loss is not None
        scales[name] = scale_for(head.loss, centre, np.where(spread > 0, spread, 1))
    return scales


def _counted_targets(batch: Batch, name: str, head: Head) -> tuple[Array, Array] | None:
    """Return (rows, channels) targets, and which of them are in the loss."""
    batch = batch.by_step() if head.spec.steps else batch
    if not batch.has("y", name) or not batch.rows:
        return None
    batch = batch.take(slice(None, None, batch.rows * head.spec.size // SAMPLED_VALUES + 1))
    y = np.reshape(batch.find("y", name), (batch.rows, -1, head.target_shape[-1]))  # type: ignore[arg-type]
    counts = np.ones(y.shape, bool)
    if (weights := batch.find("weights", name)) is not None:
        counts &= weights.reshape(batch.rows, -1, 1) > 0
    if (mask := batch.find("mask", name)) is not None:
        counts &= mask.reshape(y.shape) > 0
    return y.reshape(-1, y.shape[-1]), counts.reshape(-1, y.shape[-1])


def centre_and_spread(y: Array, weights: Array) -> tuple[Doubles, Doubles]:
    """Return the mean and deviation of each column of y, under a weight for each row or value."""
    weights = weights.reshape(len(y), -1)
    total = np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    # Summing about one of the values keeps a constant exact.
    origin = y[weights.argmax(axis=0), np.arange(y.shape[1])].astype(float)
    centre = origin + ((y - origin) * weights).sum(axis=0) / total
    return centre, np.sqrt(((y - centre) ** 2 * weights).sum(axis=0) / total)


def loss_unit(loss: losses.Loss, centre: Doubles, spread: Doubles) -> Doubles:
    """Return how many times as large each target's loss is as it would be, were it standardised."""
    match loss:
        case losses.Poisson():
            unit = centre * _relative(spread, centre) ** 2
        case losses.GaussianNLL():
            unit = np.ones_like(spread)
        case losses.MAE() | losses.Quantile():
            unit = spread
        case losses.Huber():
            unit = spread * np.minimum(spread, loss.delta)
        case _:
            unit = spread**2
    return np.where(unit > 0, unit, 1)


def _relative(spread: Doubles, rate: Doubles) -> Doubles:
    """Return about the spread of a rate's logarithm."""
    return np.asarray(spread / np.maximum(spread, rate))


def scale_for(
    loss: losses.Loss, centre: Doubles, spread: Doubles, unit: Doubles | None = None
) -> TargetScale:
    unit = loss_unit(loss, centre, spread) if unit is None else unit
    scale, offset = spread, centre
    if isinstance(loss, losses.Poisson):
        rate = np.where(centre > 0, centre, 1)
        of_logarithm = _relative(spread, rate), np.log(rate)
        scale, offset = of_logarithm if loss.log_input else (rate, 0 * rate)
    elif isinstance(loss, losses.GaussianNLL):  # the means, and then the log variances
        scale, unit = np.append(spread, np.ones_like(spread)), np.tile(unit, 2)
        offset = np.append(centre, 2 * np.log(spread))
    elif isinstance(loss, losses.Quantile):
        scale, offset, unit = (
            np.repeat(each, len(loss.quantiles)) for each in (scale, offset, unit)
        )
    return TargetScale(scale, offset, scale / unit)


def to_copy(ours: Wiring, unscaled: Collection[str], theirs: Wiring) -> dict[str, TargetScale]:
    """Return the scales that a net needs, to predict as another does with that one's weights."""

    def scales(wiring: Wiring) -> list[str]:
        return [repr(layer._target_scale) for layer in wiring.layers if layer._target_scale]

    if scales(ours) == scales(theirs):
        return {}
    if not (unscaled and set(unscaled) <= set(theirs.outputs)):
        raise ValueError("copy_from needs a like net, but these scale their targets differently.")
    return {name: theirs.last_layer(name)._target_scale for name in unscaled}
