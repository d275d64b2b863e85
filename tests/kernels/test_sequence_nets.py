"""The recurrent and Conv1D passes, through a Net. They are few, as each is slow to compile."""

import copy

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close


@pytest.mark.parametrize(
    "layer",
    [
        jn.GRU(5),
        jn.LSTM(3, sequences=True, bidirectional=True),
        jn.Conv1D(17, 3, pad="causal", dilation=2),
        jn.Conv1D(6, 3, pad="same", stride=2, groups=2, bias=False),
    ],
    ids=["GRU", "LSTM", "causal", "strided"],
)
def test_outputs_and_gradients_on_a_ragged_batch(rng, layer):
    """The slope before the layer shows the gradient of its input."""
    net = jn.Net(jn.Input(4, sequence=True), [jn.PReLU(), copy.deepcopy(layer)], loss="mse", seed=0)
    net.params[:] += rng.normal(0, 0.2, net.params.size)
    xs = [rng.normal(size=(steps, 4)) for steps in (4, 1, 7)]
    y = [rng.normal(size=each.shape) for each in net.predict(xs)]
    expected = reference.run(net, xs, y)
    assert_close(np.vstack(list(net.predict(xs))), np.vstack(list(expected.output)))
    net.forward(xs, train=True)
    net.backward(y)
    assert_close(net.grads, expected.grads)
