"""Checking gradients against finite differences."""

import copy
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jitnet import arguments
from jitnet.kernels.buffers import Doubles, Floats
from jitnet.layers import Layer
from jitnet.net import Net
from jitnet.vol import Vol

__all__ = ["check_gradients"]

STEPS = (1e-2, 1e-3)
ROUNDING = 4 * float(np.finfo(np.float32).eps)


def check_gradients(
    model: Layer | Net,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    train: bool = True,
    entries: int = 16,
    tolerance: float = 1e-2,
    seed: int = 0,
) -> float:
    """Compare a layer's or a net's gradients with finite differences, and leave it as it was.

    x is a batch, by default of noise. With targets y, the gradient is the loss's; otherwise it is
    that of a random mix of the outputs. Up to `entries` of each parameter and of x are checked.
    Entries at a kink, such as a ReLU's, only have to lie between the slopes on either side.

    Return the largest relative error beyond rounding. Above `tolerance`, raise an AssertionError.
    """
    rng = np.random.default_rng(arguments.seed(seed, "seed"))
    entries, tolerance = arguments.whole(entries, "entries"), arguments.real(tolerance, "tolerance")
    net = _own_net(model, x, seed)
    samples = rng.standard_normal((3, *net.input_shape)) if x is None else net._finite_samples(x)[0]
    image = (1, 1, *net.input_shape)[-3:]
    vol = Vol.from_array(np.array(samples, np.float32).reshape(-1, *image))
    mix = rng.standard_normal(vol.n * int(np.prod(net.output_shape)))

    # Each evaluation is on a fresh copy, so dropout draws the same mask and no statistic drifts.
    def terms() -> Doubles:
        trial = copy.deepcopy(net)
        output = trial.forward(vol.clone(), train)
        return output.w * mix if y is None else np.array([trial.backward(y)])

    traced = copy.deepcopy(net)
    traced.forward(vol, train)
    traced.backward(y, grad=mix if y is None else None)
    arrays = {"the input": (vol.w, vol.dw)}
    for number, (layer, twin) in enumerate(zip(net.layers, traced.layers, strict=True)):
        for name, values in layer.params.items():
            arrays[f"{name} of {type(layer).__name__} (layer {number})"] = values, twin.grads[name]

    worst, center = 0.0, terms()
    for name, (values, gradient) in arrays.items():
        typical = float(np.sqrt(np.mean(np.square(gradient, dtype=np.float64))))
        for index in rng.permutation(values.size)[:entries]:
            claimed = float(gradient.flat[index])
            error, measured = _error(terms, center, values.reshape(-1), index, claimed, typical)
            if not error <= tolerance:
                where = tuple(map(int, np.unravel_index(index, values.shape)))
                raise AssertionError(
                    f"The gradient of {name} at {where} is {claimed:.6g}, "
                    f"but finite differences give {measured:.6g}."
                )
            worst = max(worst, error)
    return worst


def _own_net(model: Layer | Net, x: ArrayLike | None, seed: int) -> Net:
    if isinstance(model, Net):
        return copy.deepcopy(model)
    if not isinstance(model, Layer):
        raise TypeError(f"check_gradients takes a layer or a Net, got {type(model).__name__}.")
    shape = model.input_shape if model._shapes or x is None else np.shape(x)[1:]
    return Net(shape, [copy.deepcopy(model)], seed=seed)


def _error(
    terms: Callable[[], Doubles],
    center: Doubles,
    values: Floats,
    index: int,
    claimed: float,
    typical: float,
) -> tuple[float, float]:
    """Return one entry's relative error and measured slope, at the step size that suits it best."""
    original, results = float(values[index]), []
    for step in STEPS:
        slopes, noise = [], 0.0
        for direction in (-1, 1):
            values[index] = original + direction * step * max(1.0, abs(original))
            moved, change = float(values[index]) - original, terms() - center
            slopes.append(float(change.sum()) / moved)
            noise += ROUNDING * float(np.linalg.norm(center[change != 0])) / abs(moved) / 2
        values[index] = original
        measured = sum(slopes) / 2
        leeway = abs(slopes[1] - slopes[0]) / 2 if step == STEPS[-1] else 0.0  # for a kink
        miss = max(abs(claimed - measured) - leeway - noise, 0.0)
        results.append((miss / max(abs(claimed), abs(measured), typical, 1e-4), measured))
    return min(results)
