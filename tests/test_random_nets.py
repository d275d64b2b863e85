"""Random architectures, by every route, against the reference.

`fit` and `predict` work in place, skip gradients that nobody reads and fold layers together, and
what they may do depends on a layer's neighbours. So the neighbours are drawn at random.
"""

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import unsettle
from tests.reference import assert_close

ACTIVATIONS = [None, None, "relu", "relu", "tanh", "gelu", "identity", "softmax"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def shape_keeper(rng, shape, nesting):
    depth, activation, bias = shape[-1], pick(rng, ACTIVATIONS), bool(rng.integers(2))

    def linear():
        if len(shape) == 1:
            return jn.Dense(depth, activation=activation, bias=bias)
        size, groups = pick(rng, [1, 3, (2, 3)]), pick(rng, [1, 1, depth])
        return jn.Conv(depth, size, pad="same", groups=groups, activation=activation, bias=bias)

    def residual():
        main, side = (
            [frozen_at_times(rng, shape_keeper(rng, shape, nesting + 1)) for _ in range(count)]
            for count in (rng.integers(4), pick(rng, [0, 0, 1, 2]))
        )
        return jn.Residual(main, shortcut=side, activation=activation)

    makers = [
        linear,
        linear,
        lambda: jn.Activation(activation or "relu"),
        lambda: jn.BatchNorm(eps=0.1),
        lambda: jn.BatchNorm(eps=0.1),
        lambda: jn.LayerNorm(eps=0.1),
        lambda: jn.LRN(3, alpha=0.5),
        lambda: jn.Rescale(-0.75, 0.25),
        lambda: jn.Standardize(mean=0.5, std=2),
        lambda: jn.Dropout(0),
        lambda: jn.Reshape(shape),
    ]
    return pick(rng, makers + [residual] * 3 * (nesting < 2))()


def shape_changer(rng, shape, widths):
    options = {"activation": pick(rng, ACTIVATIONS)}
    if len(shape) == 1:
        return pick(rng, [jn.Dense(pick(rng, widths), **options), jn.Maxout(min(2, shape[0]))])
    layers = [
        jn.Conv(pick(rng, widths), 3, stride=pick(rng, [1, 2]), pad=1, **options),
        jn.Conv(pick(rng, widths), 2, dilation=2, pad=1, **options),
        jn.MaxPool(2, pad="same"),
        jn.AvgPool(3, stride=2, pad=1),
        jn.Upsample((1, 2)),
        jn.Pad(((1, 0), (0, 0))),
        jn.Crop(((0, 0), (0, min(1, shape[1] - 1)))),
        jn.GlobalAvgPool(),
    ]
    return pick(rng, layers)


def frozen_at_times(rng, layer):
    layer.trainable = rng.random() > 0.25
    return layer


def random_net(rng, widths):
    depth = pick(rng, widths)
    input_shape = shape = pick(rng, [(depth,), (6, 5, depth), (4, 7, depth)])
    layers = []
    for _ in range(rng.integers(1, 7)):
        layer = (
            shape_keeper(rng, shape, 0) if rng.random() < 0.7 else shape_changer(rng, shape, widths)
        )
        layers.append(frozen_at_times(rng, layer).build(shape, int(rng.integers(1000))))
        shape = layer.output_shape
    head = jn.Dense(3, activation=pick(rng, [None, "softmax"]))
    return unsettle(jn.Net(input_shape, [*layers, head], loss="cross_entropy", seed=0), rng)


def trained(layers, trainable=True):
    """Return, for each parameter, whether it is to be updated."""
    flags = [np.zeros(0, bool)]
    for layer in layers:
        if isinstance(layer, jn.Residual):
            flags.append(trained(layer.layers + layer.shortcut, trainable and layer.trainable))
        else:
            flags += [np.full(p.size, trainable and layer.trainable) for p in layer.params.values()]
    return np.concatenate(flags)


def check_fast_routes(net, x, y, tolerance):
    for predictor in (net, jn.Predictor(net)):
        assert_close(predictor.predict(x), reference.run(net, x).prediction)
    trainer = jn.Trainer(net, jn.SGD(0.25))
    for _ in range(2):  # the second step meets what the first left in the buffers
        expected, before = reference.run(net, x, y, train=True), net.params.copy()
        assert trainer.step(x, y) == pytest.approx(expected.loss, rel=2e-5, abs=2e-6)
        moved = 4 * (before - net.params)
        scale = 0.1 + abs(expected.grads).max()
        assert_close(moved, expected.grads * trained(net.layers), tolerance, scale=scale)
        for layer, state in expected.state.items():
            assert_close(list(layer.state.values()), list(state.values()))


@pytest.mark.parametrize("seed", range(150))
def test_small_nets(seed):
    rng = np.random.default_rng(seed)
    net, rows = random_net(rng, [1, 3, 8, 10]), pick(rng, [1, 2, 7])
    x, y = rng.normal(size=(rows, *net.input_shape)), rng.integers(0, 3, rows)
    expected, vol = reference.run(net, x, y, train=True), jn.Vol.from_array(x)
    net.forward(vol, train=True)
    assert net.backward(y) == pytest.approx(expected.loss, rel=2e-5, abs=2e-6)
    assert_close(net.grads, expected.grads, scale=0.1 + abs(expected.grads).max())
    assert_close(vol.dw, expected.dx, scale=0.1 + abs(expected.dx).max())
    check_fast_routes(net, x, y, 5e-5)


@pytest.mark.parametrize("seed", range(30))
def test_nets_large_enough_to_be_cut_into_chunks(seed):
    rng = np.random.default_rng(seed)
    net = random_net(rng, [24, 37, 64])
    rows = pick(rng, [5, 33, 70]) * (20 if len(net.input_shape) == 1 else 1)
    x, y = rng.normal(size=(rows, *net.input_shape)), rng.integers(0, 3, rows)
    check_fast_routes(net, x, y, 5e-5)
