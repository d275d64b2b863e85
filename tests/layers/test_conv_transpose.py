"""The geometry of a transposed convolution, its first weights, and its cuts."""

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import unsettle
from tests.reference import assert_close

STAMPED = [1, 10, 102, 20, 203, 30, 300]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pad": "valid"}, STAMPED),
        ({"pad": "same"}, STAMPED[:6]),  # ONNX's SAME_UPPER
        ({"pad": (0, (1, 0))}, STAMPED[1:]),  # SAME_LOWER
        ({"pad": (0, 1), "output_pad": (0, 1)}, STAMPED[1:]),
        ({"output_pad": (0, 1)}, [*STAMPED, 0]),
    ],
)
def test_which_cells_each_padding_keeps(options, expected):
    layer = jn.ConvTranspose(1, (1, 3), stride=(1, 2), **options)
    net = jn.Net((1, 3, 1), [layer])
    layer.params["W"].flat = [1, 10, 100]
    assert net.predict(np.reshape([1, 2, 3], (1, 1, 3, 1))).ravel().tolist() == expected


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize(("stride", "pad", "extra"), [(1, 1, 0), (2, 0, 1), (2, 1, 1), (3, 2, 2)])
def test_the_arguments_are_pytorchs(torch, rng, size, stride, pad, extra):
    layer = jn.ConvTranspose(2, size, stride=stride, pad=pad, output_pad=extra).build((4, 5, 3), 0)
    w, b = (torch.tensor(values).double() for values in unsettle(layer, rng).params.values())
    x = rng.normal(size=(2, 4, 5, 3))
    operands = torch.tensor(x).permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), b
    y = torch.conv_transpose2d(*operands, stride, pad, extra)
    assert_close(layer.forward(jn.Vol.from_array(x)), y.permute(0, 2, 3, 1))


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (4, 2), (3, 1)])
def test_he_weights_double_the_variance(rng, size, stride):
    layer = jn.ConvTranspose(24, size, stride=stride, pad=2, init="he")
    y = jn.Net((8, 8, 96), [layer], seed=0).predict(rng.normal(size=(4, 8, 8, 96)))
    assert y.var() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(("size", "pad"), [(2, 0), (4, 1)])
def test_the_way_up_a_u_net(rng, rows, size, pad):
    layers = [jn.ConvTranspose(filters, size, stride=2, pad=pad) for filters in (32, 16)]
    net = unsettle(jn.Net((16, 16, 64), layers, loss="mse", seed=0), rng)
    x, y = rng.normal(size=(rows, 16, 16, 64)), rng.normal(size=(rows, 64, 64, 16))
    expected = reference.run(net, x, y, train=True)
    assert_close(net.predict(x), expected.prediction)
    jn.Trainer(net, jn.SGD(0.0)).step(x, y)
    assert_close(net.grads, expected.grads)
