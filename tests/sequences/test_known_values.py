"""Small cases that other libraries' users have seen go wrong, with PyTorch's values.

A sample with no keys is in tests/kernels/test_attention.py, and the two GRUs in
tests/formats/test_onnx_sequences.py.
"""

import numpy as np
import pytest

import jitnet as jn

PADDINGS = [[1, 2], [1, 2, 0, 0], [0, 0, 1, 2], [0, 1, 2, 0]]


def on_numbers(*layers, padding=0):
    """Return a net in which the ids 1 and 2 stand for those numbers, and 0 is padding."""
    net = jn.Net(jn.Input(ids=3, sequence=True, pad=0), [jn.Embedding(1), *layers], loss="mse")
    net.layers[0].params["W"] = [[padding], [1], [2]]
    return net


@pytest.mark.parametrize("padding", [0, -7, 1e30])
def test_a_causal_query_in_the_padding_sees_no_key_and_does_no_harm(padding):
    net = on_numbers(jn.Attention(1, causal=True, bias=False), padding=padding)
    net.params[3:] = 1
    x = np.array([[0, 1, 2]])
    assert net.predict(x).ravel() == pytest.approx([0, 1, 1.880797], abs=1e-6)
    net.forward(x, train=True)
    net.backward(grad=np.ones((1, 3, 1)))
    p = 0.880797  # the second query's weight for its own key
    expected = [0, 1 + (1 - p) - 2 * p * (1 - p), p + 3 * p * (1 - p)]
    assert net.grads[:3] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("ids", PADDINGS, ids=str)
def test_neither_direction_of_an_lstm_runs_through_padding(ids):
    every, last = (on_numbers(jn.LSTM(1, sequences=s, bidirectional=True)) for s in (True, False))
    every.params[3:] = last.params[3:] = 0.5
    steps = np.array([[0, 0], [0.369606, 0.657807], [0.717227, 0.514386]])[ids]
    np.testing.assert_allclose(every.predict(np.array([ids])), [steps], atol=1e-6)
    np.testing.assert_allclose(last.predict(np.array([ids])), [[0.717227, 0.657807]], atol=1e-6)


@pytest.mark.parametrize("how", ["max", "mean"])
@pytest.mark.parametrize("ids", PADDINGS, ids=str)
def test_a_pool_after_a_convolution_still_knows_the_padding(ids, how):
    net = on_numbers(jn.Conv1D(1, 3, pad="same"), jn.SequencePool(how))
    net.params[3:] = -1, -1, -1, 5
    assert net.predict(np.array([ids])).tolist() == [[2]]
