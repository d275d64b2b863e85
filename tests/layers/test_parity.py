"""Every layer, alone on Vols, against the reference."""

import copy

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import unsettle
from tests.reference import assert_close

IMAGE, FLAT = (7, 6, 6), (11,)
CASES = [
    (FLAT, jn.Dense(5)),
    (IMAGE, jn.Dense(3, activation="gelu", bias=False)),
    (IMAGE, jn.Conv(5, 3)),
    (IMAGE, jn.Conv(9, 1, activation="relu", bias=False)),
    (IMAGE, jn.Conv(2, (2, 5), stride=(3, 2), pad=(1, 4))),
    (IMAGE, jn.Conv(3, 4, pad="same")),
    (IMAGE, jn.Conv(3, 3, stride=2, pad="same", activation="softmax")),
    (IMAGE, jn.Conv(4, 2, dilation=(3, 2), pad=((0, 2), (1, 0)))),
    (IMAGE, jn.Conv(9, 3, groups=3, dilation=2, pad="same")),
    (IMAGE, jn.Conv(6, (3, 2), groups=6, stride=2, pad=1)),
    (IMAGE, jn.Conv(12, 3, groups=6)),
    ((3, 4, 1), jn.Conv(1, (3, 4))),
    (IMAGE, jn.ConvTranspose(5, 2, stride=2)),
    (IMAGE, jn.ConvTranspose(9, (1, 3), stride=(1, 3), pad=1, activation="relu", bias=False)),
    (IMAGE, jn.ConvTranspose(3, 2, stride=2, output_pad=(0, 1))),
    (IMAGE, jn.ConvTranspose(3, 3, stride=2, pad=1, output_pad=1, activation="relu")),
    (IMAGE, jn.ConvTranspose(2, (4, 2), pad=((0, 5), (2, 1)), bias=False)),
    (IMAGE, jn.ConvTranspose(1, (5, 2), stride=(2, 3), pad="same")),
    ((1, 1, 1), jn.ConvTranspose(7, (4, 3), stride=5)),
    (IMAGE, jn.MaxPool(2)),
    (IMAGE, jn.MaxPool((3, 2), stride=(2, 1), pad=1)),
    (IMAGE, jn.MaxPool(2, pad="same")),
    (IMAGE, jn.AvgPool(3)),
    (IMAGE, jn.AvgPool((3, 4), stride=2, pad=(1, 2))),
    (IMAGE, jn.GlobalAvgPool()),
    (IMAGE, jn.GlobalMaxPool()),
    (IMAGE, jn.PReLU()),
    (FLAT, jn.PReLU()),
    (IMAGE, jn.Maxout(2)),
    (FLAT, jn.Maxout(3)),
    (IMAGE, jn.BatchNorm()),
    (FLAT, jn.BatchNorm(momentum=0.5, eps=0.1)),
    (IMAGE, jn.LayerNorm()),
    (FLAT, jn.LayerNorm(eps=0.1)),
    (IMAGE, jn.RMSNorm()),
    (FLAT, jn.RMSNorm(eps=0.1)),
    (IMAGE, jn.GroupNorm(1)),
    (IMAGE, jn.GroupNorm(2)),
    (IMAGE, jn.GroupNorm(6)),
    ((15,), jn.GroupNorm(3, eps=0.1)),
    (IMAGE, jn.LRN(3, alpha=1.5, beta=0.5, k=2)),
    (FLAT, jn.LRN(4, alpha=2)),
    (IMAGE, jn.Residual([jn.Conv(6, 3, pad=1), jn.BatchNorm()], activation="relu")),
    (IMAGE, jn.Residual([jn.Conv(4, 3, stride=2, pad=1)], shortcut=[jn.Conv(4, 1, stride=2)])),
    (FLAT, jn.Residual([jn.Residual([jn.Dense(11)], activation="tanh"), jn.Dense(11)])),
    (FLAT, jn.Residual([])),
    (IMAGE, jn.Upsample((2, 3))),
    (IMAGE, jn.Upsample((2, 3), mode="bilinear")),
    (IMAGE, jn.Upsample((4, 1), mode="bilinear", align_corners=True)),
    ((1, 2, 3), jn.Upsample(3, mode="bilinear", align_corners=True)),
    (IMAGE, jn.Pad(((1, 0), (2, 3)))),
    (IMAGE, jn.Crop((2, 1))),
    (IMAGE, jn.Reshape((3, 4, 21))),
    ((12,), jn.Reshape((3, 4))),
    (IMAGE, jn.Rescale(0.5, -1)),
    ((2, 3, 2), jn.Rescale([2, -3], [0.5, 1])),
    ((2, 3, 2), jn.Standardize(mean=[1, -2], std=3)),
    (FLAT, jn.Gather([10, -1, 0, 0, 3])),
    (IMAGE, jn.Gather([-1, *range(100, 106)])),
    (IMAGE, jn.Clip(-1, 0.5)),
    (FLAT, jn.Clip(None, 0.25)),
    (FLAT, jn.Clip(0.25, None)),
    (IMAGE, jn.Activation("log_softmax")),
    (FLAT, jn.Activation("leaky_relu", alpha=-0.3)),
    (FLAT, jn.Activation("elu", alpha=0.5)),
    *((FLAT, jn.Activation(name)) for name in reference.activations.NAMES),
]


@pytest.fixture(params=CASES, ids=lambda case: repr(case[1]))
def net(request, rng):
    shape, layer = request.param
    return unsettle(jn.Net(shape, [copy.deepcopy(layer)], seed=0), rng)


def noise(net, rng, rows):
    x = 2 * rng.normal(size=(rows, *net.input_shape))
    return abs(x) if net.layers[0].config().get("name") in ("sqrt", "log") else x


def alone(layer, x, dy, train):
    vol = jn.Vol.from_array(x)
    vol.dw[:] = np.nan
    for values in layer.grads.values():
        values[...] = np.nan
    out = layer.forward(vol, train)
    out.dw[:] = dy.ravel()
    layer.backward()
    return out.w, vol.dw, np.concatenate([[], *map(np.ravel, layer.grads.values())])


@pytest.mark.parametrize(("rows", "train"), [(1, False), (5, True)])
def test_against_the_reference(net, rng, rows, train):
    x, dy = (noise(net, rng, rows), rng.normal(size=(rows, *net.output_shape)))
    expected = reference.run(net, x, grad=dy, train=train)
    y, dx, grads = alone(net.layers[0], x, dy, train)
    assert_close(y, expected.output)
    assert_close(dx, expected.dx)
    assert_close(grads, expected.grads)
    for layer, state in expected.state.items():
        assert_close(list(layer.state.values()), list(state.values()))
    assert_close(net.predict(x), reference.run(net, x).prediction)


@pytest.mark.parametrize("name", reference.activations.NAMES)
def test_an_activation_is_pytorchs_from_kinks_to_extremes(torch, rng, name):
    x = np.float32([[-400, 400, -6, 6, -3, 3, -1, 1, 0, *np.linspace(-30, 30, 601)]])
    net, dy = jn.Net(x.size, [jn.Activation(name)]), rng.uniform(0.5, 1, x.shape)
    inputs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    unlike_in_name = {
        "identity": lambda x: x + 0,
        "cube": lambda x: x**3,
        "gelu_tanh": torch.nn.GELU("tanh"),
        "softmax": torch.nn.Softmax(-1),
        "log_softmax": torch.nn.LogSoftmax(-1),
    }
    outputs = (vars(torch) | vars(torch.nn.functional) | unlike_in_name)[name](inputs)
    outputs.backward(torch.tensor(dy))
    y, dx, _ = alone(net.layers[0], x, dy, False)
    # As float32, in which exp(400) is infinite.
    np.testing.assert_allclose(y, outputs.detach()[0].float(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(dx, inputs.grad[0].float(), rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Using padding=")
@pytest.mark.parametrize("size", [2, 3, (4, 1)])
def test_same_padding_is_pytorchs(torch, rng, size):
    layer, x = jn.Conv(2, size, pad="same").build((5, 6, 1), 0), rng.normal(size=(1, 5, 6, 1))
    weights = torch.tensor(layer.params["W"]).double().permute(3, 2, 0, 1)
    y = torch.conv2d(torch.tensor(x).permute(0, 3, 1, 2), weights, padding="same")
    assert_close(layer.forward(jn.Vol.from_array(x)), y.permute(0, 2, 3, 1))


def test_a_layer_prints_as_its_constructor(net):
    layer = net.layers[0]
    again = eval(repr(layer), vars(jn).copy())
    assert repr(again.config()) == repr(layer.config())
