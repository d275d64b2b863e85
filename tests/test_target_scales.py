"""`scale_targets`: a net learns targets in any units as it would standardised ones."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close

RNG = np.random.default_rng(0)
X = RNG.normal(50, 10, (256, 3))
UNIT = (X[:, :2] - 50) / 10 + RNG.normal(0, 0.1, (256, 2))
UNIT = (UNIT - UNIT.mean(axis=0)) / UNIT.std(axis=0)
SPREAD, CENTRE = np.array([9e4, 1e-3]), np.array([2.4e5, -0.01])
Y = UNIT * SPREAD + CENTRE


def new_net(outputs=2, *after, loss="mse", **options):
    layers = [jn.Standardize(), jn.Dense(8, activation="tanh"), jn.Dense(outputs), *after]
    return jn.Net(3, layers, loss=loss, seed=0, **options)


def fitted(net, y=Y, x=X, epochs=5, **options):
    jn.Trainer(net, jn.SGD(0.05, momentum=0.9), l2=1e-3).fit(x, y, epochs=epochs, **options)
    return net


@pytest.mark.parametrize(
    ("loss", "each"),
    [("mse", 1), ("half_squared_error", 1), ("mae", 1), (jn.losses.Quantile([0.2, 0.9]), 2)],
    ids=str,
)
def test_it_trains_as_on_standardised_targets_and_answers_in_their_units(loss, each):
    net = fitted(new_net(2 * each, loss=loss))
    plain = fitted(new_net(2 * each, loss=loss, scale_targets=False), UNIT)
    assert_close(net.params, plain.params)
    assert_close((net.predict(X) - CENTRE.repeat(each)) / SPREAD.repeat(each), plain.predict(X))


def test_a_gaussians_variance_is_scaled_too():
    ours = fitted(new_net(4, loss="gaussian_nll"), epochs=1).predict(X)
    plain = fitted(new_net(4, loss="gaussian_nll", scale_targets=False), UNIT, epochs=1).predict(X)
    assert_close((ours[:, :2] - CENTRE) / SPREAD, plain[:, :2])
    assert_close(np.exp(ours[:, 2:] / 2) / SPREAD, np.exp(plain[:, 2:] / 2))


@pytest.mark.parametrize(
    ("loss", "after"),
    [
        ("huber", []),
        (jn.losses.Poisson(log_input=True), []),
        ("poisson", [jn.Activation("softplus")]),
        ("mse", [jn.Activation("softplus")]),
    ],
    ids=str,
)
def test_large_positive_targets_are_learned(loss, after):
    y = 5e4 * np.exp(UNIT[:, 0] / 3)
    net = fitted(new_net(1, *copy.deepcopy(after), loss=loss), y, epochs=30)
    assert net.evaluate(X, y).r2 > 0.9
    assert not after or (net.predict(RNG.normal(50, 99, (99, 3))) >= 0).all()


def test_losses_and_gradients_are_in_the_users_units():
    net = fitted(new_net(1), Y[:, 0])
    expected = np.mean((net.predict(X)[:, 0] - Y[:, 0]) ** 2)
    history = jn.Trainer(net, jn.SGD(0)).fit(X, Y[:, 0], validation=(X, Y[:, 0]))
    gradient, score = net.gradient_and_score(X, Y[:, 0])
    assert_close([history["loss"][0], history["val_loss"][0], score], [expected] * 3)
    errors = net.predict(X)[:, 0] - Y[:, 0]
    assert gradient[2]["b"][0] == pytest.approx(2 * errors.mean() * SPREAD[0], rel=1e-3)


def test_the_scale_goes_wherever_the_weights_do(tmp_path):
    follower, net = new_net(), fitted(new_net())
    follower.copy_from(net)
    jn.save(net, tmp_path / "net.safetensors")
    others = [
        follower,
        jn.load(tmp_path / "net.safetensors"),
        pickle.loads(pickle.dumps(net)),
        jn.Predictor(net),
        jn.Net(3, net.layers, weights="keep"),
        net.subnet(net.inputs, net.outputs),
        jn.Net.from_graph(net.inputs, jn.Clip(-1e9, 1e9)(net.outputs), weights="keep"),
        fitted(jn.Net(3, net.layers, loss="mse", weights="keep"), 2 * Y, epochs=0),
    ]
    for name in ("net.onnx", "net.json")[: 1 + bool(pytest.importorskip("onnx"))]:
        jn.save(net, tmp_path / name)
        others.append(jn.load(tmp_path / name))
    for other in others:
        assert_close(other.predict(X) / SPREAD, net.predict(X) / SPREAD)
    with pytest.raises(ValueError, match="scale their targets differently"):
        follower.copy_from(fitted(new_net(), 2 * Y))


def test_a_net_that_is_saved_before_its_fit_or_starts_afresh_learns_the_scale(tmp_path):
    expected = fitted(new_net()).predict(X)
    jn.save(new_net(), tmp_path / "net.safetensors")
    afresh = jn.Net(3, fitted(new_net(), -Y).layers, loss="mse", weights="fresh", seed=0)
    for net in jn.load(tmp_path / "net.safetensors"), copy.deepcopy(new_net()), afresh:
        assert (fitted(net).predict(X) == expected).all()


def test_weights_that_already_mean_something_are_not_rescaled():
    layers = [jn.Standardize(mean=50, std=10), jn.Dense(2)]
    stepped, by_hand = (jn.Net(3, copy.deepcopy(layers), loss="mse") for _ in range(2))
    jn.Trainer(stepped, jn.Adam()).step(X, Y)
    by_hand.layers[1].params["b"] = CENTRE
    ends = [jn.Activation("sigmoid")], [jn.Rescale(SPREAD, CENTRE)]
    others = [jn.Net(3, [*copy.deepcopy(layers), *end], loss="mse") for end in ends]
    for net in stepped, by_hand, *others, jn.Net(3, [jn.Dense(2)], loss="mse"):
        before = net.predict(X)
        assert (fitted(net, epochs=0).predict(X) == before).all()


def test_what_is_masked_or_padding_does_not_count():
    ids = jn.Input(ids=3, sequence=True, pad=0)
    layers = [jn.Embedding(2), jn.Dense(1, init=0.0)]
    net = jn.Net(ids, layers, loss="mse", scale_targets=True)
    x, y = np.array([[1, 2, 0], [2, 1, 1]]), np.array([[10, 20, 999], [30, 40, 999.0]])
    fitted(net, y[..., None], x, epochs=0, mask=(y < 999)[..., None])
    assert net.predict([1]).item() == 25


def test_each_output_of_a_shared_layer_has_its_own_scale():
    table = jn.Table({"a": X[:, 0], "b": X[:, 1]})
    head = jn.Dense(1)
    outputs = {name: head(jn.Dense(8, activation="tanh")(table)) for name in "ab"}
    net = jn.Net.from_graph(table, outputs, loss="mse", seed=0)
    x, y = {"a": X[:, 0], "b": X[:, 1]}, {"a": Y[:, 0], "b": Y[:, 1]}
    assert min(each.r2 for each in fitted(net, y, x, epochs=10).evaluate(x, y).values()) > 0.95


@pytest.mark.parametrize("form", [list, iter])
def test_the_first_of_some_batches_give_the_scale(form):
    batches = [({"a": X[at : at + 4, 0]}, Y[at : at + 4, 0]) for at in range(0, 256, 4)]
    net = jn.Net(jn.Table({"a": X[:, 0]}), [jn.Dense(1)], loss="mse", seed=0)
    trainer = jn.Trainer(net, jn.SGD(0.05))
    trainer.fit(form(batches))
    assert trainer.steps == 64 and net.evaluate({"a": X[:, 0]}, Y[:, 0]).r2 > 0.95


def test_it_cannot_be_asked_of_classes():
    with pytest.raises(ValueError, match="needs a loss for quantities"):
        new_net(loss="cross_entropy", scale_targets=True)
