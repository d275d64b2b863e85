"""Layers in a second net: learned weights never slip in, and the user's own never get lost."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs

pytestmark = pytest.mark.filterwarnings("error")
X, Y = blobs()


def new_layers():
    return [jn.Standardize(), jn.Residual([jn.Dense(5), jn.BatchNorm()]), jn.Dense(3)]


def trained_net(layers, **options):
    net = jn.Net(5, layers, loss="cross_entropy", **options)
    jn.Trainer(net, jn.SGD(0.1)).fit(X, Y)
    return net


def unpickled(thing):
    return pickle.loads(pickle.dumps(thing))


def refused():
    return pytest.raises(ValueError, match=r'trained in another net.*"fresh".*"keep"')


HANDED_ON = {
    "all": lambda net: net.layers,
    "a part": lambda net: net.layers[1:2],
    "a new head": lambda net: [*net.layers[:-1], jn.Dense(2)],
    "statistics alone": lambda net: net.layers[:1],
    "out of a block": lambda net: net.layers[1].layers[:1],
    "into a block": lambda net: [jn.Block([jn.Block(net.layers)])],
    "copied": lambda net: copy.deepcopy(net.layers),
    "pickled": lambda net: unpickled(net.layers),
    "of a copy": lambda net: copy.deepcopy(net).layers,
    "of a subnet": lambda net: net.subnet(net.inputs, net.layers[1]).layers,
    "kept once": lambda net: jn.Net(5, net.layers, weights="keep").layers,
}


@pytest.mark.parametrize("handed", HANDED_ON.values(), ids=list(HANDED_ON))
def test_trained_layers_need_a_choice(handed):
    layers = handed(trained_net(new_layers()))
    with refused():
        jn.Net(5, layers)
    for given, kept in zip(layers[:1], jn.Net(5, layers, weights="keep").layers, strict=False):
        np.testing.assert_equal({**kept.params, **kept.state}, {**given.params, **given.state})


def test_a_graph_on_trained_layers_needs_a_choice():
    net = trained_net(new_layers())
    with refused():
        jn.Net.from_graph(net.inputs, jn.Dense(1)(net.outputs))


def by_assignment(net):
    net.params -= 0.1 * net.gradient_and_score(X, Y)[0].flat


def through_a_view(net):
    net.gradient_and_score(X, Y)
    net.layers[0].params["W"][...] -= net.layers[0].grads["W"]
    net.grads[:] = 0


def by_own_gradients(net):
    net.grads[:] = 1
    jn.Trainer(net, jn.SGD(0.1)).apply_gradients()


def by_search(net):
    net.mean_loss(X, Y)
    net.params[:] += 0.1


def by_copying(net):
    net.copy_from(trained_net([jn.Dense(3)]), tau=0.5)


def by_a_step(net):
    jn.Trainer(net, jn.SGD(0.1)).step(X, Y)


@pytest.mark.parametrize(
    "train", [by_assignment, through_a_view, by_own_gradients, by_search, by_copying, by_a_step]
)
def test_a_loop_of_ones_own_counts_as_training(train):
    train(jn.Net(5, layers := [jn.Dense(3)], loss="cross_entropy"))
    with refused():
        jn.Net(5, layers)


def test_fresh_weights_are_those_of_new_layers_and_leave_the_old_net_alone():
    first = trained_net(layers := new_layers(), seed=1)
    before = first.params.copy()
    again, new = trained_net(layers, seed=2, weights="fresh"), trained_net(new_layers(), seed=2)
    np.testing.assert_array_equal(again.predict(X), new.predict(X))
    np.testing.assert_array_equal(first.params, before)
    with pytest.raises(ValueError, match="weights must be one of keep, fresh"):
        jn.Net(5, layers, weights="new")


def test_untrained_layers_follow_each_nets_seed():
    layers = new_layers()[1:]
    for seed in range(3):
        net = jn.Net(5, layers, loss="cross_entropy", seed=seed)
        net.gradient_and_score(X, Y)
        np.testing.assert_array_equal(net.params, jn.Net(5, new_layers()[1:], seed=seed).params)
    np.testing.assert_array_equal(jn.Net(5, net.layers, seed=9, weights="keep").params, net.params)


def test_weights_set_by_hand_are_kept_while_they_stay_frozen():
    layers = [jn.Dense(5), jn.Dense(5).build(5, seed=7)]
    built = layers[1].params["W"].copy()
    jn.Net(5, layers)
    layers[0].params["W"][...] = np.eye(5)
    for layer in layers:
        layer.trainable = False
    for seed in range(2):
        net = trained_net([*layers, jn.Dense(3)], seed=seed)
        np.testing.assert_array_equal(net.layers[0].params["W"], np.eye(5))
        np.testing.assert_array_equal(net.layers[1].params["W"], built)


def test_random_features_that_a_trained_head_relies_on_are_kept():
    features = jn.Dense(4)
    features.trainable = False
    net = trained_net([features, jn.Dense(3)], seed=0)
    np.testing.assert_array_equal(jn.Net(5, [features], seed=1).params, net.params[:24])


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_loaded_nets_layers_are_kept_until_it_trains(tmp_path, is_trained):
    net = trained_net(new_layers()) if is_trained else jn.Net(5, new_layers(), loss="cross_entropy")
    jn.save(net, tmp_path / "net.safetensors")
    for loaded in jn.load(tmp_path / "net.safetensors"), unpickled(net):
        for seed in range(2):
            tuned = jn.Net(5, loaded.layers, loss="cross_entropy", seed=seed)
            np.testing.assert_array_equal(tuned.params, net.params)
            jn.Trainer(tuned, jn.SGD(0.1)).fit(X, Y)
        jn.Trainer(loaded, jn.SGD(0.1)).fit(X, Y)
        with refused():
            jn.Net(5, loaded.layers)


def test_an_estimator_on_trained_layers_needs_a_choice_even_when_cloned_and_sent_away():
    clone = pytest.importorskip("sklearn.base").clone

    def fitted(layers, **options):
        settings = {"layers": layers, "tol": 9, "n_iter_no_change": 1, "random_state": 0}
        estimator = unpickled(clone(jn.sklearn.NetClassifier(**settings, **options)))
        return estimator.fit(X, Y).net_.params

    trained_net(layers := new_layers())
    for given in layers, layers[:-1]:
        with refused():
            fitted(given)
    np.testing.assert_array_equal(fitted(layers, weights="fresh"), fitted(new_layers()))
    assert not np.array_equal(fitted(layers, weights="keep"), fitted(new_layers()))


@pytest.mark.parametrize(("name", "value"), [("trainable", False), ("lr_multiplier", 0.1)])
@pytest.mark.parametrize("remedy", ["own layer", "either value", "undone", "older net trains"])
def test_a_setting_that_misses_a_later_nets_copy_stops_its_training(name, value, remedy):
    body = jn.Residual([inner := jn.Dense(5)])
    old, new = (
        jn.Trainer(jn.Net(5, [body, jn.Dense(3)], loss="cross_entropy"), jn.SGD()) for _ in "ab"
    )
    former, before = getattr(inner, name), new.net.params.copy()
    setattr(inner, name, value)
    for train in lambda: new.fit(X, Y), lambda: new.step(X, Y), new.apply_gradients:
        with pytest.raises(ValueError, match=f"only a copy.*Set {name}, to either value"):
            train()
    np.testing.assert_array_equal(new.net.params, before)
    if remedy == "older net trains":
        old.step(X, Y)
    else:
        layer = inner if remedy == "undone" else new.net.layers[0].layers[0]
        setattr(layer, name, value if remedy == "own layer" else former)
    new.fit(X, Y)
    assert new.epochs == 1


def nested(depth):
    layer = jn.Dense(5, init=0.0)
    for _ in range(depth):
        layer = jn.Residual([layer])
    return jn.Net(5, [layer], loss="mse")


def test_blocks_nest_to_a_stated_depth(tmp_path):
    with pytest.raises(ValueError, match="nested 65 deep here, and the limit is 64"):
        nested(400)
    trainer = jn.Trainer(net := nested(64), jn.SGD(0.0))
    trainer.fit(X, X)
    assert repr(net).count("Residual") == net.summary().count("Residual") == 64
    for twin in unpickled(trainer).net, copy.deepcopy(trainer).net, jn.Predictor(net):
        np.testing.assert_allclose(twin.predict(X), 64 * X, rtol=1e-5)
    path = tmp_path / "net.safetensors"
    with pytest.raises(ValueError, match="nested 24 deep, and a file's limit is 23"):
        jn.save(nested(24), path)
    jn.save(jn.Trainer(nested(23), jn.SGD()), path)
    np.testing.assert_allclose(jn.load(path).predict(X), 23 * X, rtol=1e-5)


def test_an_array_that_is_not_there_says_why():
    with pytest.raises(KeyError, match="not built yet"):
        jn.Dense(2).params["W"] = np.eye(2)
    with pytest.raises(KeyError, match="no 'weight', only 'W', 'b'"):
        jn.Dense(2).build(2).params["weight"]
