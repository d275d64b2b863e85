"""Calls that work, but seldom do what was meant, warn and offer a way to say what is meant."""

import copy
import gc
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs

pytestmark = pytest.mark.filterwarnings("error")


def new_layers():
    return [jn.Standardize(), jn.Residual([jn.Dense(5), jn.BatchNorm()]), jn.Dense(3)]


def trained_net(layers, **options):
    net = jn.Net(5, layers, loss="cross_entropy", **options)
    jn.Trainer(net, jn.SGD(0.1)).fit(*blobs())
    return net


@pytest.mark.parametrize("handed", [list, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_very_layers_of_a_trained_net_warn_and_keep_their_weights(handed):
    first = trained_net(layers := new_layers())
    with pytest.warns(UserWarning, match='very layers.*weights="fresh"') as caught:
        second = jn.Net(5, handed(layers))
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(second.params, first.params)
    np.testing.assert_array_equal(jn.Net(5, handed(layers), weights="keep").params, first.params)


def test_a_loop_of_ones_own_counts_as_training():
    net = jn.Net(5, layers := [jn.Dense(3)], loss="cross_entropy")
    net.params -= 0.1 * net.gradient_and_score(*blobs())[0].flat
    with pytest.warns(UserWarning, match="very layers"):
        jn.Net(5, layers)


def test_fresh_weights_are_those_of_new_layers_and_leave_the_old_net_alone():
    first = trained_net(layers := new_layers(), seed=1)
    before = first.params.copy()
    again, new = trained_net(layers, seed=2, weights="fresh"), trained_net(new_layers(), seed=2)
    np.testing.assert_array_equal(again.predict(blobs()[0]), new.predict(blobs()[0]))
    np.testing.assert_array_equal(first.params, before)
    with pytest.raises(ValueError, match="weights must be one of keep, fresh"):
        jn.Net(5, layers, weights="new")


def test_a_new_head_a_part_and_an_untrained_twin_are_silent():
    jn.Net(5, jn.Net(5, new_layers()).layers)
    net = trained_net(new_layers())
    for layers in ([*net.layers[:-1], jn.Dense(2)], [*net.layers, jn.Dense(2)], net.layers[:-1]):
        kept = jn.Net(5, layers).layers[1].params["layers.0.W"]
        np.testing.assert_array_equal(kept, net.layers[1].params["layers.0.W"])
    jn.Predictor(net)


@pytest.mark.parametrize(("name", "value"), [("trainable", False), ("lr_multiplier", 0.1)])
def test_setting_a_layer_that_a_newer_net_has_copied_warns(name, value):
    body = jn.Residual([inner := jn.Dense(5)])
    old, new = (jn.Net(5, [body, jn.Dense(1)]) for _ in range(2))
    for layer in (body, inner):
        with pytest.warns(UserWarning, match=f"newer net has a copy.*set {name} on its own layer"):
            setattr(layer, name, value)
    assert getattr(old.layers[0], name) == value != getattr(new.layers[0], name)
    setattr(new.layers[0], name, value)
    setattr(body, name, value)
    del new
    gc.collect()
    body.penalty_multiplier = 0


def test_another_librarys_way_to_freeze_warns():
    net = jn.Net(5, [jn.Dense(1)])
    for owner in (net, net.layers[0]):
        with pytest.warns(UserWarning, match="requires_grad changes nothing; set trainable"):
            owner.requires_grad = False


def test_an_array_that_is_not_there_says_why():
    with pytest.raises(KeyError, match="not built yet"):
        jn.Dense(2).params["W"] = np.eye(2)
    with pytest.raises(KeyError, match="no 'weight', only 'W', 'b'"):
        jn.Dense(2).build(2).params["weight"]


def test_an_estimator_on_a_trained_nets_layers_warns_even_when_cloned():
    clone = pytest.importorskip("sklearn.base").clone

    def fitted(layers, **options):
        settings = {"layers": layers, "tol": 9, "n_iter_no_change": 1, "random_state": 0}
        return clone(jn.sklearn.NetClassifier(**settings, **options)).fit(*blobs()).net_.params

    trained_net(layers := new_layers())
    with pytest.warns(UserWarning, match="very layers"):
        kept = fitted(layers)
    np.testing.assert_array_equal(fitted(layers, weights="keep"), kept)
    np.testing.assert_array_equal(fitted(layers, weights="fresh"), fitted(new_layers()))
    fitted(layers[:-1])
