"""Worked values, and the rules that particular layers promise."""

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp
from tests.reference import assert_close


def through(layer, x, train=False):
    """Return the output, and the input's gradient under an upstream gradient of ones."""
    vol = jn.Vol.from_array(np.array(x, np.float32))
    out = layer.build((vol.sy, vol.sx, vol.depth), seed=0).forward(vol, train)
    out.dw[:] = 1
    layer.backward()
    return out.w, vol.dw


def test_tanh_saturates_to_exactly_one():
    assert through(jn.Activation("tanh"), [355, -355])[0].tolist() == [1, -1]


@pytest.mark.parametrize("rate", [0, 0.2])
def test_dropout_is_the_identity_in_prediction_and_on_average(rate):
    net = jn.Net(2, [jn.Dropout(rate)], seed=0)
    assert net.predict([[1, 10]]).tolist() == [[1, 10]]
    dropped = np.asarray(net.forward(np.tile([1, 10], (20_000, 1)), train=True))
    assert dropped.mean(axis=0).ravel() == pytest.approx([1, 10], rel=0.015)


def test_dropout_has_one_mask_for_both_directions_and_a_new_one_each_time():
    layer = jn.Dropout(0.5)
    y, dx = through(layer, np.ones(200), train=True)
    assert set(y) == {0, 2}
    assert np.array_equal(y, dx)
    assert not np.array_equal(layer.forward(jn.Vol(1, 1, 200, 1.0), train=True).w, y)


def test_two_dropouts_draw_different_masks():
    net = jn.Net(4000, [jn.Dropout(0.5), jn.Dropout(0.5)], seed=0)
    assert (net.forward(np.ones(4000), train=True).w > 0).mean() == pytest.approx(0.25, abs=0.03)


def test_lrn_worked_values():
    y, dx = through(jn.LRN(3, k=1, alpha=1, beta=0.75), [1, 2, 3])
    assert y == pytest.approx([0.479207, 0.544546, 0.854815], abs=1e-6)
    assert dx == pytest.approx([0.341308, -0.163804, -0.099623], abs=1e-6)


@pytest.mark.parametrize("pad", [0, "same"])
def test_max_pool_of_very_negative_values(pad):
    y, dx = through(jn.MaxPool(2, pad=pad), [[[-1e6], [-2e6]], [[-3e6], [-4e6]]])
    assert (y.tolist(), dx.tolist()) == ([-1e6], [1, 0, 0, 0])


@pytest.mark.parametrize("place", range(4))
def test_a_nan_wins_a_maximum(place):
    x = np.where(np.arange(4) == place, np.nan, [1, 4, 3, 2])
    assert np.isnan(through(jn.MaxPool(2), x.reshape(2, 2, 1))[0]).all()
    assert np.isnan(through(jn.Maxout(4), x)[0]).all()


def test_maxout_routes_gradients_and_drops_leftovers():
    y, dx = through(jn.Maxout(2), np.arange(1, 10))
    assert (y.tolist(), dx.tolist()) == ([2, 4, 6, 8], [0, 1, 0, 1, 0, 1, 0, 1, 0])


def test_batch_norm_leaves_its_statistics_alone_on_a_last_batch_of_one():
    x, y = blobs(3)
    whole, first_two = (mlp(jn.BatchNorm()) for _ in range(2))
    jn.Trainer(whole, jn.SGD(0.1), batch_size=2).fit(x, y, shuffle=False)
    jn.Trainer(first_two, jn.SGD(0.1)).step(x[:2], y[:2])
    for name, values in whole.layers[1].state.items():
        assert np.isfinite(values).all()
        assert np.array_equal(values, first_two.layers[1].state[name])
    assert not np.array_equal(whole.params, first_two.params)  # the third row was still learned


def test_batch_norm_never_keeps_infinite_statistics():
    net, huge = jn.Net(1, [jn.BatchNorm()]), jn.Vol.from_array(np.float32([[3e38], [-3e38]]))
    for model in (net, net.layers[0]):
        with pytest.raises(jn.DivergenceError, match="statistics are not finite"):
            model.forward(huge, train=True)
        assert [values.item() for values in net.layers[0].state.values()] == [0, 1]


def test_standardize_learns_once_from_what_reaches_it(rng):
    x = rng.normal([1e4, -3, 7], [2, 0.01, 0], (5000, 2, 2, 3))
    net = jn.Net((2, 2, 3), [jn.Rescale(2), jn.Standardize(), jn.Dense(1)], loss="mse", seed=0)
    trainer, y = jn.Trainer(net, jn.SGD(0.01)), np.zeros(len(x))
    for use in (lambda: net.predict(x), lambda: trainer.step(x, y), lambda: jn.Predictor(net)):
        with pytest.raises(ValueError, match="Standardize has no mean and std yet"):
            use()
    trainer.fit(x, y)
    trainer.fit(x[:9] + np.array([1, 1, 0]), y[:9])
    state = net.layers[1].state
    assert state["mean"] == pytest.approx(2 * x.mean(axis=(0, 1, 2)), rel=1e-6)
    assert state["std"] == pytest.approx([*2 * x.std(axis=(0, 1, 2))[:2], 2**127], rel=1e-4)


def test_given_statistics_are_never_relearned():
    net = jn.Net(5, [jn.Standardize(mean=0, std=2), jn.Dense(3)], loss="cross_entropy")
    x, y = blobs()
    jn.Trainer(net, jn.SGD(0.1)).fit(x, y)
    assert_close(net.activations(x)[0], x / 2, 0)


def test_a_residual_shows_its_layers_and_their_arrays():
    main, side = jn.Dense(2), jn.Dense(2, bias=False)
    block = jn.Residual([main], shortcut=[side]).build(3)
    assert (block.layers, block.shortcut) == ([main], [side])
    assert list(block.params) == ["layers.0.W", "layers.0.b", "shortcut.0.W"]
    assert np.shares_memory(block.params["shortcut.0.W"], side.params["W"])


def test_a_layer_norm_over_one_channel_passes_no_gradient_down(rng):
    layer, vol = jn.LayerNorm().build((2, 3, 1)), jn.Vol(3, 2, 1, std=1, seed=0)
    layer.params["gamma"] = [1.1]
    layer.forward(vol).dw = rng.normal(size=6)
    layer.backward()
    assert not vol.dw.any()


@pytest.mark.parametrize(
    "layer",
    [
        jn.ConvTranspose(2, 2, stride=2, activation="relu"),
        jn.ConvTranspose(2, 3, pad=1, activation="relu"),
        jn.GlobalMaxPool(),
        jn.GroupNorm(2),
        jn.RMSNorm(),
        jn.PReLU(),
        jn.Upsample(2, mode="bilinear"),
    ],
    ids=repr,
)
def test_a_nan_reaches_the_output_of_its_own_sample_only(layer, rng):
    vol = jn.Vol.from_array(rng.normal(size=(2, 3, 3, 4)))
    vol.w[17] = np.nan
    spoiled = np.isnan(layer.build((3, 3, 4), 0).forward(vol).w).reshape(2, -1)
    assert spoiled.any(axis=1).tolist() == [True, False]


def test_prelu_starts_at_a_quarter_and_is_not_penalised():
    net = jn.Net(3, [jn.PReLU()], loss="mse")
    jn.Trainer(net, jn.SGD(1.0), l1=1, l2=1).step(np.ones((1, 3)), np.ones((1, 3)))
    assert net.params.tolist() == [0.25] * 3


@pytest.mark.parametrize(
    ("name", "init"), [("hardswish", "he"), ("gelu_tanh", "he"), ("exp", "xavier")]
)
def test_an_activation_chooses_its_familys_weights(name, init):
    chosen, named = jn.Dense(3, activation=name).build(5, 0), jn.Dense(3, init=init).build(5, 0)
    assert np.array_equal(chosen.params["W"], named.params["W"])
