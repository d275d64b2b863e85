"""Checking gradients against finite differences."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.table_input import Table
from jitnet.errors import DivergenceError, warn
from jitnet.graph import as_image
from jitnet.graph.timing import Timing
from jitnet.layers import (
    AsSequence,
    Attention,
    Conv1D,
    Embedding,
    Layer,
    Positions,
    Reverse,
    SequencePool,
)
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.layers.sequence.steps import Ends, Pool1D
from jitnet.layers.values import Input, input_of
from jitnet.net import Net
from jitnet.runtime import Doubles, Floats
from jitnet.support import arguments
from jitnet.support.ragged import Ragged
from jitnet.vol import Vol

__all__ = ["check_gradients"]

COARSE_STEP, FINE_STEP = 1e-2, 1e-3  # the one suffers less from rounding, the other from kinks
STEPS = 8, 4, 2, 1, *(2**power for power in range(4, 13))  # to try, for sequences that are made up
ALONG_STEPS = Recurrent, Conv1D, Pool1D, SequencePool, Positions, Attention, Ends, Reverse
ROUNDING = 4 * float(np.finfo(np.float32).eps)


class Slope(NamedTuple):
    """What one step to each side of an entry measured."""

    value: float
    noise: float  # how much of it may be rounding
    bend: float  # how far the slopes on either side are from it


def check_gradients(
    model: Layer | Net,
    x: Any = None,
    y: Any = None,
    *,
    train: bool = True,
    entries: int = 16,
    tolerance: float = 1e-2,
    seed: int = 0,
) -> float:
    """Compare a layer's or a net's gradients with finite differences, and leave it as it was.

    `model` is the layer or net. `x` is a batch; for a layer that takes several values, a dict of
    them. By default it is noise, and then a layer must be built. With targets `y`, the gradient is
    the loss's; otherwise it is that of a random mix of the outputs. `train` runs the passes in
    training mode, and `seed` decides all that is drawn.

    Up to `entries` of each parameter and of x are checked, unless x's sequences differ in length.
    Entries at a kink, such as a ReLU's, only have to lie between the slopes on either side.

    Return the largest relative error beyond rounding. Above `tolerance`, raise an AssertionError.

    >>> jn.check_gradients(jn.Dense(3).build(4, seed=0)) < 0.01
    True
    """
    rng = np.random.default_rng(arguments.seed(seed, "seed"))
    entries = arguments.whole(entries, "entries")
    tolerance = arguments.real(tolerance, "tolerance", least=0)
    net = _own_net(model, x, seed)
    signature, xs = net._signature, _own_inputs(net, x, rng)
    sample = copy.deepcopy(net)._forward(xs, train)
    mixes = {name: rng.standard_normal(sample[name].w.size) for name in signature.heads}

    # Each evaluation is on a fresh copy, so dropout draws the same mask and no statistic drifts.
    def terms() -> Doubles:
        trial = copy.deepcopy(net)
        outputs = trial._forward(copy.deepcopy(xs), train)
        if y is not None:
            return np.array([trial.backward(y)])
        return np.concatenate([outputs[name].w * mix for name, mix in mixes.items()])

    arrays = _values_and_gradients(net, xs, train, y, signature.for_outputs(mixes))
    center, worst, any_resolved, padding = terms(), 0.0, False, _padding_rows(net)
    for name, (values, gradient) in arrays.items():
        typical = math.sqrt(np.mean(np.square(gradient, dtype=np.float64)))
        for index in _chosen(gradient, entries, rng):
            entry = values[tuple(slice(i, i + 1) for i in index)]
            if any(np.shares_memory(entry, row) for row in padding):
                continue
            claimed = float(gradient[index])
            coarse = _slope(terms, center, values, index, COARSE_STEP)
            fine = _slope(terms, center, values, index, FINE_STEP)
            miss = min(
                abs(claimed - coarse.value) - coarse.noise,
                abs(claimed - fine.value) - fine.noise - fine.bend,
            )
            error = 0.0 if miss <= 0 else miss / max(abs(claimed), abs(coarse.value), typical, miss)
            if not error <= tolerance:
                raise AssertionError(
                    f"The gradient of {name} at {index} is {claimed:.6g}, "
                    f"but finite differences give {coarse.value:.6g}."
                )
            worst, any_resolved = max(worst, error), any_resolved or abs(fine.value) > fine.noise
    if not any_resolved:
        warn("These gradients are too small to tell from rounding, so nothing was checked.")
    return worst


def _own_net(model: Layer | Net, x: Any, seed: int) -> Net:
    if isinstance(model, Net):
        return copy.deepcopy(model)
    if not isinstance(model, Layer):
        raise TypeError(f"check_gradients takes a layer or a Net, got {type(model).__name__}.")
    layer = copy.deepcopy(model)
    if isinstance(x, Mapping):
        inputs = {name: _input_for(layer, each) for name, each in x.items()}
        return Net.from_graph(inputs, layer(*inputs.values()), seed=seed, weights="keep")
    if x is None and len(specs := model._built_specs()[:-1]) > 1:
        inputs = {str(number): input_of(spec) for number, spec in enumerate(specs)}
        return Net.from_graph(inputs, layer(*inputs.values()), seed=seed, weights="keep")
    is_built = model._specs or x is None
    input_ = input_of(model._built_specs()[0]) if is_built else _input_for(layer, x)
    return Net(input_, [layer], seed=seed, weights="keep")


def _input_for(layer: Layer, x: Any) -> Input:
    """To a layer that looks along steps, samples of (steps, features) are no grey images."""
    if layer._traits.takes_ids:
        return Input(ids=int(np.max(x)) + 1)
    shape = np.shape(x[0]) if isinstance(x, list | tuple) and x else np.shape(x)[1:]
    first = next((p for p in layer._walk() if isinstance(p, (AsSequence, *ALONG_STEPS))), None)
    if len(shape) > 1 and isinstance(first, ALONG_STEPS):
        return Input(shape[-1], sequence=True)
    return Input(shape)


def _own_inputs(net: Net, x: Any, rng: np.random.Generator) -> dict[str, Any]:
    """Return each input's samples: as a Vol if they have a gradient."""
    inputs = net._wiring.inputs
    if x is None:
        steps = next((count for count in STEPS if _takes(net, count)), STEPS[0])
        noise = {name: _noise(each, steps, rng) for name, each in inputs.items()}
        x = net._signature.for_inputs(noise)
    xs = net._finite_inputs(x)[0]
    for name, samples in xs.items():
        if inputs[name].ids or isinstance(inputs[name], Table):
            continue
        if not isinstance(samples, Ragged):
            values = np.array(samples, np.float32).reshape(-1, *as_image(inputs[name].shape))
            xs[name] = Vol.from_array(values)
        elif inputs[name].sequence and np.ptp(samples.lengths) == 0:
            entries, _ = samples.packed()
            xs[name] = Vol.from_array(entries.reshape(len(samples), 1, samples.lengths[0], -1))
    return xs


def _takes(net: Net, steps: int) -> bool:
    """Say whether so many steps are enough for its windows, and few enough for its `Positions`."""
    xs = {
        name: Ragged.end_to_end(np.empty((0, 1)), np.array([each.steps or steps]))
        for name, each in net._wiring.inputs.items()
        if each._spec.steps
    }
    try:
        Timing(net._graph).check(xs, 1)
    except ValueError:
        return False
    return True


def _noise(input_: Input, steps: int, rng: np.random.Generator) -> Any:
    if isinstance(input_, Table):
        raise ValueError("check_gradients needs some rows of the net's Table, as x.")
    shape = 3, *(input_.steps or steps if side is None else side for side in input_.shape)
    if not input_.ids:
        return rng.standard_normal(shape)
    real = [each for each in rng.integers(0, input_.ids, 99) if each != input_.pad] or [0]
    return rng.choice(real, shape)


def _values_and_gradients(
    net: Net, xs: dict[str, Any], train: bool, y: Any, mix: Any
) -> dict[str, tuple[Floats, Floats]]:
    """Name the arrays from the output back, so that the first wrong one is nearest the mistake."""
    traced = copy.deepcopy(net)
    traced._forward(xs, train)
    try:
        traced.backward(y, grad=mix if y is None else None)
    except DivergenceError as error:
        raise AssertionError("The loss, or a gradient of a parameter, is not finite.") from error
    arrays = {}
    for number, layer in reversed(list(enumerate(net.layers))):
        for name, values in reversed(layer.params.items()):
            gradient = traced.layers[number].grads[name]
            arrays[f"{name} of {type(layer).__name__} (layer {number})"] = values, gradient
    for name, vol in xs.items():
        if isinstance(vol, Vol):
            label = f"the input {name!r}" if len(xs) > 1 else "the input"
            shape = vol.n, *(side or vol.sx for side in net._wiring.inputs[name].shape)
            arrays[label] = vol.w.reshape(shape), vol.dw.reshape(shape)
    return arrays


def _padding_rows(net: Net) -> list[Floats]:
    """Return the rows of tables that are given no gradient, although they have a slope."""
    graph = net._graph
    tables = [(n.op, graph.specs_into(n)[0]) for _, n in graph.steps if isinstance(n.op, Embedding)]
    return [table.params["W"][ids.pad] for table, ids in tables if ids.pad is not None]


def _chosen(gradient: Floats, entries: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Choose a few of the largest entries, which rounding hides least, and the rest at random."""
    ranked, largest = np.argsort(-np.abs(gradient), axis=None), entries // 4
    chosen = [*ranked[:largest], *rng.permutation(ranked[largest:])][:entries]
    return [tuple(map(int, np.unravel_index(flat, gradient.shape))) for flat in chosen]


def _slope(
    terms: Callable[[], Doubles],
    center: Doubles,
    values: Floats,
    index: tuple[int, ...],
    step: float,
) -> Slope:
    original, slopes, noise = float(values[index]), [], 0.0
    for direction in (-1, 1):
        values[index] = original + direction * step * max(1.0, abs(original))
        moved, change = float(values[index]) - original, terms() - center
        slopes.append(float(change.sum()) / moved)
        # A term that did not change adds no noise, but may have swallowed a change.
        size = max(float(np.linalg.norm(center[change != 0])), float(np.abs(center).max()))
        noise += ROUNDING * size / abs(moved) / 2
    values[index] = original
    return Slope((slopes[0] + slopes[1]) / 2, noise, abs(slopes[1] - slopes[0]) / 2)
