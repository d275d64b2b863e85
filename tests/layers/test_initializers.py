import numpy as np
import pytest

import jitnet as jn

FAN_IN, FAN_OUT = 3 * 3 * 20, 3 * 3 * 60  # of the convolution below
STDS = {"xavier": (2 / (FAN_IN + FAN_OUT)) ** 0.5, "he": (2 / FAN_IN) ** 0.5, "lecun": FAN_IN**-0.5}


def weights(**options):
    return jn.Conv(120, 3, groups=2, **options).build((3, 3, 40), seed=0).params["W"]


@pytest.mark.parametrize("form", ["", "_normal", "_uniform"])
@pytest.mark.parametrize("family", STDS)
def test_spread_and_shape_of_each_distribution(family, form):
    values = weights(init=family + form) / STDS[family]
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
    assert (abs(values).max() < 1.001 * 3**0.5) == (form == "_uniform")


@pytest.mark.parametrize(
    ("activation", "family"),
    [("relu", "he"), ("leaky_relu", "he"), ("gelu", "he"), ("tanh", "xavier"), (None, "xavier")],
)
def test_the_default_follows_the_activation(activation, family):
    assert np.array_equal(weights(activation=activation), weights(init=family))


def test_dense_fans_and_zero_bias():
    params = jn.Dense(300).build((10, 5, 2), seed=0).params
    assert params["W"].std() == pytest.approx((2 / 400) ** 0.5, rel=0.02)
    assert not params["b"].any()


def test_a_constant_and_a_function():
    assert (weights(init=0.5) == 0.5).all()
    assert not weights(init=0).any()
    first, second = (weights(init=lambda shape, rng: rng.uniform(2, 3, shape)) for _ in range(2))
    assert first.min() >= 2
    assert np.array_equal(first, second)


def test_what_a_function_returns_is_checked():
    with pytest.raises(ValueError, match=r"Conv: init must return shape \(3, 3, 20, 120\), got"):
        weights(init=lambda shape, rng: np.zeros(shape[::-1]))
    with pytest.raises(ValueError, match="Conv: W: row 0 holds NaN"):
        weights(init=lambda shape, rng: np.full(shape, np.nan))


def test_numpys_global_state_is_left_alone():
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    first, second = (jn.Net(3, [jn.Dense(2)]).params for _ in range(2))
    assert not np.array_equal(first, second)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002
