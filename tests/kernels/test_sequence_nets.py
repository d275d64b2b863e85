"""The recurrent and Conv1D passes, through a Net. They are few, as each is slow to compile."""

import copy

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def gru(p, x):
    h = np.zeros(len(p["U"]))
    for step in x:
        own, carried = np.split(step @ p["W"] + p["b"], 3), np.split(h @ p["U"] + p["c"], 3)
        reset, keep = sigmoid(own[0] + carried[0]), sigmoid(own[1] + carried[1])
        h = keep * h + (1 - keep) * np.tanh(own[2] + reset * carried[2])
    return h


def lstm_in_both_directions(p, x):
    def run(x, w, b, u):
        h = c = np.zeros(len(u))
        for step in x:
            i, f, g, o = np.split(step @ w + b + h @ u, 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            yield (h := sigmoid(o) * np.tanh(c))

    there, back = zip(np.hsplit(p["W"], 2), np.split(p["b"], 2), np.split(p["U"], 2), strict=True)
    return np.hstack([list(run(x, *there)), list(run(x[::-1], *back))[::-1]])


def causal_dilated(p, x):
    padded = np.pad(x, ((4, 0), (0, 0)))
    return sum(padded[2 * tap :][: len(x)] @ p["W"][tap] for tap in range(3)) + p["b"]


def strided_in_groups(p, x):
    padded = np.pad(x, ((len(x) % 2, 1), (0, 0)))  # "same", for 3 taps and a stride of 2
    windows = np.array([padded[at : at + 3] for at in range(0, len(x), 2)])
    groups = zip(np.split(windows, 2, axis=-1), np.split(p["W"], 2, axis=-1), strict=True)
    return np.hstack([np.einsum("stc,tcf->sf", *group) for group in groups])


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (jn.GRU(5), gru),
        (jn.LSTM(3, sequences=True, bidirectional=True), lstm_in_both_directions),
        (jn.Conv1D(17, 3, pad="causal", dilation=2), causal_dilated),
        (jn.Conv1D(6, 3, pad="same", stride=2, groups=2, bias=False), strided_in_groups),
    ],
    ids=["GRU", "LSTM", "causal", "strided"],
)
def test_outputs_and_gradients_on_a_ragged_batch(rng, layer, reference):
    """The slope before the layer shows the gradient of its input."""
    net = jn.Net(jn.Input(4, sequence=True), [jn.PReLU(), copy.deepcopy(layer)], loss="mse", seed=0)
    net.params[:] += rng.normal(0, 0.2, net.params.size)
    xs, flat = [rng.normal(size=(steps, 4)) for steps in (4, 1, 7)], net.params.astype(np.float64)
    slope, p, at = flat[:4], {}, 4
    for name, view in net.layers[1].params.items():
        p[name] = flat[at : (at := at + view.size)].reshape(view.shape)

    def outputs():
        return [reference(p, np.where(x > 0, x, slope * x)) for x in xs]

    def loss_with(index, change):
        flat[index] += change
        errors = np.vstack(outputs()) - np.vstack(y)
        flat[index] -= change
        return np.square(errors).mean()

    y = [rng.normal(size=each.shape) for each in outputs()]
    assert_close(np.vstack(list(net.predict(xs))), np.vstack(outputs()))
    net.forward(xs, train=True)
    net.backward(y)
    slopes = [(loss_with(i, 1e-6) - loss_with(i, -1e-6)) / 2e-6 for i in range(flat.size)]
    assert_close(net.grads, slopes)
