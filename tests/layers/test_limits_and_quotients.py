"""Clip, Divide and Maximum at their kinks and extremes. The parity tests have the rest."""

import numpy as np
import pytest

import jitnet as jn


def merged(merge, *columns):
    """Return a merge's output and each input's gradient."""
    inputs = {str(number): jn.Input(len(each)) for number, each in enumerate(columns)}
    net = jn.Net.from_graph(inputs, merge(*inputs.values()))
    vols = {name: jn.Vol.from_array(np.float32([columns[int(name)]])) for name in inputs}
    y = net.forward(vols).w
    net.backward(grad=np.ones(y.size))
    return y, *(vol.dw for vol in vols.values())


def test_a_value_on_its_limit_is_not_clipped():
    found = merged(jn.Clip(-1, 2), [-1.5, -1, 0, 2, 3e38])
    np.testing.assert_array_equal(found, [[-1, -1, 0, 2, 2], [0, 1, 1, 1, 0]])


def test_the_first_of_equal_maxima_gets_the_gradient():
    found = merged(jn.Maximum(), [1, 0, 0], [1, 2, 0], [1, 2, 3])
    np.testing.assert_array_equal(found, [[1, 2, 3], *np.eye(3)])


def test_no_nan_is_hidden():
    x = jn.Input(1)
    nan = jn.Activation("sqrt")(x)
    ends = jn.Maximum()(x, nan), jn.Maximum()(nan, x), jn.Clip(0, 1)(nan)
    assert np.isnan(jn.Net.from_graph(x, jn.Concat()(*ends)).predict([-1.0])).all()


def test_a_divisor_whose_square_float32_cannot_hold():
    found = merged(jn.Divide(), [3e30, 3e-30], [1e30, -1e-30])
    np.testing.assert_allclose(found, [[3, -3], [1e-30, -1e30], [-3e-30, -3e30]], rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jn.Clip(1, 0), "low must be at most high"),
        (lambda: jn.Clip(np.nan, None), "low must be finite"),
        (lambda: jn.Divide()(*[jn.Input(2)] * 3), "takes 2 inputs"),
        (lambda: jn.Maximum()(jn.Input(2), jn.Input(3)), "same channels"),
        (lambda: jn.Activation("log_softmax", alpha=1), "takes no alpha"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
