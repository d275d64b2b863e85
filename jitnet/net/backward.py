"""A backward pass by hand: its start, from losses or from a user's gradients, and its result."""

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jitnet.data import Array, Batch, Column, Signature
from jitnet.data.checks import target_batch
from jitnet.data.samples import naming_steps, per_step, serves_for
from jitnet.data.signature import by_output, label_of
from jitnet.engine.tape import PlainPasses, PlainRun
from jitnet.graph import OUTPUT
from jitnet.layers.arrays import Views
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Parameters
from jitnet.losses import LossInputs
from jitnet.net.rewrites import scored_output
from jitnet.runtime import Floats
from jitnet.support import as_numeric, require_finite
from jitnet.support.arrays import are_indices
from jitnet.support.ragged import Ragged
from jitnet.weights.store import views_of

LONE_LABELS = (Column("labels", OUTPUT, ()),)


class PlainLosses:
    """Gives each head's output the gradient of its loss, for targets in these columns."""

    def __init__(self, passes: PlainPasses, signature: Signature, columns: tuple[Column, ...]):
        plan, actions = passes.plan, []
        heads = [signature.heads[column.name] for column in columns]
        self._weights = [head.weight for head in heads]
        self._losses = np.zeros((len(columns), plan.batch.rows), np.float32)
        self._targets = []
        for column, head, losses in zip(columns, heads, self._losses, strict=True):
            assert head.loss is not None
            z = passes.outputs[scored_output(passes.outputs, column.name)]
            node = plan.node(z.spec)
            self._targets.append(np.zeros(node.rows * column.width, np.float32))
            loss_inputs = LossInputs(self._targets[-1], column.role == "labels", gain=head.weight)
            if z.spec.steps:
                loss_inputs = loss_inputs._replace(
                    divisor=(plan.starts_of(z.spec)[-1:], plan.batch.rows)
                )
            actions += head.loss._actions(node, losses, z, loss_inputs)
        self._run = PlainRun(actions)

    def __call__(self, arrays: tuple[Any, ...]) -> float:
        for targets, given in zip(self._targets, arrays, strict=True):
            array = given.packed()[0] if isinstance(given, Ragged) else given
            targets[: array.size].reshape(array.shape)[...] = array
        self._run()
        totals = np.add.reduce(self._losses, 1, np.float64).tolist()
        return sum(map(operator.mul, totals, self._weights)) / self._losses.shape[1]


def _as_lone_labels(signature: Signature, rows: int, y: Any) -> Batch | None:
    """Pass the usual targets, class indices, quickly: checking them in full rivals a small step."""
    if signature.names_outputs or type(y) is not np.ndarray or y.shape != (rows,):
        return None
    spec, loss, classes, _ = signature.heads[OUTPUT]
    is_usual = loss and loss.task == "classes" and classes is None and len(spec.described()) == 1
    return Batch(LONE_LABELS, (y,)) if is_usual and are_indices(y, spec.depth) else None


def start_from_losses(passes: PlainPasses, signature: Signature, y: object, single: bool) -> float:
    """Return the mean loss."""
    rows = passes.plan.batch.rows
    labels = _as_lone_labels(signature, rows, y)
    columns, arrays = labels or target_batch(signature, rows, passes.sequences, single, y)
    if not (losses := passes.losses.get(columns)):
        losses = passes.losses[columns] = PlainLosses(passes, signature, columns)
    if len(passes.outputs) > len(columns):
        passes.set_gradients({})
    return float(losses(arrays))


def checked_gradients(
    passes: PlainPasses, signature: Signature, grad: object, single: bool
) -> Mapping[Hashable, Array]:
    dys: dict[Hashable, Array] = {}
    rows = passes.plan.batch.rows
    for name, given in by_output(signature, grad, signature.heads, "grad").items():
        label, spec = label_of("grad", name), signature.heads[name].spec
        if spec.steps:
            dys[name] = _step_gradients(passes, name, given, single, label)
            continue
        dys[name] = dy = as_numeric(given, label)
        by_row = dy.ndim > 0 and len(dy) == rows and serves_for(dy.shape[1:], spec.shape)
        if not (by_row or dy.shape == (rows * spec.size,) or (rows, dy.shape) == (1, spec.shape)):
            raise ValueError(f"{label} has shape {dy.shape}, but the output {(rows, *spec.shape)}.")
        require_finite(dy, label)
    return dys


def _step_gradients(passes: PlainPasses, name: str, given: Any, single: bool, label: str) -> Array:
    """They come in the form that x had, or flat, as the output Vol's `dw` is."""
    form, depth = passes.forms[name], passes.outputs[name].size
    grid = len(form.totals), int(form.totals.max()), depth
    as_vol_holds = (math.prod(grid),), (grid[0], 1, *grid[1:])
    if isinstance(given, np.ndarray) and given.shape in as_vol_holds:
        given, single = given.reshape(grid), False
    steps = per_step(given, form, single, as_numeric, label)
    if math.prod(steps.values.shape[1:]) != depth:
        raise ValueError(
            f"{label} has steps of shape {steps.values.shape[1:]}, but the output {(depth,)}."
        )
    with naming_steps(steps, label):
        require_finite(steps.values, label)
    return steps.packed()[0]


class Gradient(tuple[Views, ...]):
    """A net's gradient by layer, as `Net.gradient_and_score` returns it.

    `gradient[i]["W"]` is layer i's part of `gradient.flat`, which is laid out as `net.params` is.
    They are one memory.

    >>> net = jn.Net(4, [jn.Dense(1)], loss="mse")
    >>> gradient, score = net.gradient_and_score(np.eye(4), np.ones(4))
    >>> gradient[0]["W"].shape, gradient.flat.shape
    ((4, 1), (5,))
    """

    flat: Floats

    @classmethod
    def over(cls, flat: Floats, layers: Sequence[Layer]) -> "Gradient":
        """Return views of the vector `flat`, shaped as the parameters of these `layers` are."""
        shapes = [{name: view.shape for name, view in layer.params.items()} for layer in layers]
        ends = np.cumsum([sum(part._params.size for part in layer._walk()) for layer in layers])
        gradient = cls(map(Views, map(views_of, np.split(flat, ends.astype(np.int64)), shapes)))
        gradient.flat = flat
        return gradient


def add_penalty(grads: Floats, parameters: Parameters, l1: float, l2: float) -> float:
    """Add the slope of l1 sum(|W|) + l2 / 2 sum(W²) to a gradient, and return its value."""
    value = 0.0
    for segment in parameters.segments if l1 or l2 else ():
        own, (_, strength, _) = slice(segment.start, segment.stop), segment.factors
        weights = parameters.values[own].astype(np.float64)
        grads[own] += strength * (l1 * np.sign(weights) + l2 * weights)
        value += strength * float(l1 * np.abs(weights).sum() + l2 / 2 * np.square(weights).sum())
    return value
