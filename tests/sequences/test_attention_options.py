"""Grouped heads, windows, rotary bases and relative scores."""

import numpy as np
import pytest

import jitnet as jn
from jitnet.layers.sequence.positions import Rotation
from tests import reference
from tests.formats import nets
from tests.reference import assert_close

STEPS = jn.Input(8, sequence=True)


def test_a_rotary_base():
    net = jn.Net(jn.Input(4, sequence=True), [Rotation(1, base=100_000)])
    turned = net.predict(np.array([[1.0, 2, 3, 4]] * 2))
    assert_close(turned, [[1, 2, 3, 4], [-1.984111, 1.987341, 2.462378, 4.006305]])


def test_llama3s_scaling_slows_only_the_long_waves():
    speeds = Rotation(1, base=500_000, scaling=(8, 1, 4, 8192)).speeds(8)
    assert speeds == pytest.approx([1, 500_000**-0.25, 5.24846e-4, 6.64787e-6], 1e-5)


def test_gradients_of_long_and_short_sequences(rng):
    net, x = nets.every_option_of_attention(), [rng.normal(size=(n, 3)) for n in (120, 1, 35)]
    grad = [rng.normal(size=each.shape) for each in x]
    expected = reference.run(net, x, grad=grad, train=True)
    net.forward(x, train=True)
    net.backward(grad=grad)
    assert_close(net.grads, expected.grads)
    assert_close(net.layers[0].grads["W"].ravel(), expected.grads[: 32 * 4])


def test_a_session_with_groups_a_window_and_relative_scores(rng):
    relative, x = jn.RelativePositions(4), rng.normal(size=(80, 8))
    options = {"kv_heads": 2, "causal": True, "rotary": True, "relative": relative}
    layers = [relative, jn.Attention(4, **options), jn.Attention(4, window=5, **options)]
    net = jn.Net(STEPS, layers, seed=0)
    relative.params["W"] *= 20
    session = jn.Predictor(net).session()
    fed = [session.feed(part) for part in np.split(x, [1, 40, 41, 43])]
    assert_close(np.concatenate(fed), reference.run(net, [x]).prediction[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_heads": 3}, "kv_heads, 3, must divide its 4 heads"),
        ({"head_width": 3, "rotary": True}, "even head_width"),
        ({"window": 0}, "window must be at least 1"),
        ({"rotary_base": 5e5}, "need rotary=True"),
        ({"rotary": True, "rotary_scaling": (8, 4, 1, 100)}, "high must be above 4"),
        ({"rotary": True, "rotary_scaling": 8}, "must be .factor, low"),
        ({"relative": jn.RelativePositions(2)}, "relative is for 2 heads"),
        ({"relative": jn.RelativePositions(4)}, "must be among the layers before it"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=f"Attention.*{message}"):
        jn.Net(STEPS, [jn.Attention(4, **options)])


def test_a_window_is_for_one_sequence():
    with pytest.raises(ValueError, match="window is for a sequence that attends to itself"):
        jn.Attention(4, window=2)(STEPS, jn.Input(8, sequence=True))
