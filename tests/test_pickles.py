"""A new pickle names no module but one, and nothing that is supplied or kept is drawn."""

import copy
import io
import pickle
from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from jitnet.layers import initializers
from jitnet.support import pickles
from jitnet.support.configured import Guarded
from tests.robustness.generator import random_net


class Noting(pickle.Unpickler):
    def find_class(self, module, name):
        self.found.add((module, name))
        return super().find_class(module, name)


def own_names_in(content):
    reader = Noting(io.BytesIO(content))
    reader.found = set()
    reader.load()
    return {each for each in reader.found if each[0].startswith("jitnet")}


@pytest.mark.parametrize("seed", range(40))
def test_a_pickle_holds_only_the_description(seed):
    net = random_net(seed).net
    content = pickle.dumps(net)
    assert own_names_in(content) == {("jitnet.support.pickles", "blank")}
    assert not [name for name in (b"_specs", b"_wiring", b"_parts", b"_main") if name in content]
    again = pickle.loads(content)
    assert repr(again) == repr(net) and again.params.tobytes() == net.params.tobytes()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_what_was_one_object_stays_one(protocol):
    net = jn.Net(3, [jn.Residual([inner := jn.Dense(3)])], loss="mse")
    layer, again = pickle.loads(pickle.dumps((inner, net), protocol))
    assert layer is again.layers[0].layers[0] and np.shares_memory(layer.params["W"], again.params)


class Narrow(jn.TransformerBlock):
    def __init__(self, note):
        super().__init__(1, hidden=2)
        self.note, self._private = note, [note]


class Masked(jn.CustomLayer):
    def setup(self, input_shape, rng):
        self._weights = rng.random(input_shape)
        return input_shape

    def output(self, x, train):
        return x * self._weights


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_users_subclasses_keep_what_they_add(rng, copied):
    net, x = jn.Net(jn.Input(4, steps=3), [Narrow("a"), Masked()]), rng.normal(size=(2, 3, 4))
    again = copied(net)
    assert (again.layers[0].note, again.layers[0]._private) == ("a", ["a"])
    assert np.array_equal(again.predict(x), net.predict(x))


def test_weights_that_a_file_or_a_layer_supplies_are_not_drawn(tmp_path):
    jn.save(jn.Net(4, [jn.Dense(5), jn.Dense(3)]), path := tmp_path / "net.safetensors")
    with mock.patch.object(initializers, "draw", wraps=initializers.draw) as draw:
        net = jn.load(path)
        jn.Predictor(path)
        assert draw.call_count == 0
        jn.Net.from_graph(net.inputs, jn.Dense(2)(net.outputs))
        assert draw.call_count == 1


def test_what_a_setup_draws_comes_back_from_a_file(tmp_path):
    kept = jn.Dense(5).build(4)
    jn.save(net := jn.Net(4, [kept, Masked()]), path := tmp_path / "net.safetensors")
    for read in (jn.load, jn.Predictor):
        assert np.array_equal(
            read(path, custom={"Masked": Masked}).predict(np.ones(4)), net.predict(np.ones(4))
        )


def test_no_two_classes_have_one_name_in_a_pickle():
    def within(cls):
        return {cls}.union(*map(within, cls.__subclasses__()))

    own = [cls for cls in within(Guarded) - {Guarded} if cls.__module__.startswith("jitnet.")]
    assert [cls for cls in own if pickles.CLASSES[pickles.name_of(cls)] is not cls] == []
    for each in (jn.losses.Cosine(), jn.schedules.Cosine(0.1, 10)):
        assert type(pickle.loads(pickle.dumps(each))) is type(each)


class Gain(jn.CustomLayer):
    """It leaves an attribute out of its pickles in the usual way of Python."""

    def __init__(self, width):
        self.width, self.unpicklable = width, lambda: None

    def setup(self, input_shape, rng):
        self.add_param("gain", rng.normal(size=self.width))
        return input_shape

    def output(self, x, train):
        return x * self.params["gain"]

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "unpicklable"}


class SelfRestoringGain(Gain):
    def __setstate__(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("kind", [Gain, SelfRestoringGain])
def test_a_layer_that_pickles_its_own_attributes_keeps_its_weights(kind):
    net = jn.Net(3, [kind(3), jn.Residual([kind(3)])])
    net.params = [1, 2, 3, 4, 5, 6]
    for twin in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net), jn.Predictor(net)):
        assert twin.predict([1, 1, 1]).tolist() == [5, 12, 21]


def test_an_old_layer_that_restores_its_own_attributes_is_migrated_with_its_net():
    gain, net = object.__new__(SelfRestoringGain), object.__new__(jn.Net)
    arrays = {"_param_shapes": {"gain": (3,)}, "_params": np.float32([1, 2, 3])}
    gain.__setstate__({"width": 3, "_specs": (((3,),), ((3,),)), "_owned": True, **arrays})
    wiring = {"input": jn.Input(3)}, (gain,), ((0, 0),), {"output": 1}, False, False
    net.__setstate__({"_wiring": wiring, "_heads": [None] * 3, "_seed": 0, "_training_passes": 0})
    assert net.predict([2, 2, 2]).tolist() == [2, 4, 6]


def test_a_predictor_takes_a_layer_that_holds_its_own_net():
    net = jn.Net(3, [Gain(3)])
    net.params, net.layers[0].net = [1, 2, 3], net
    assert jn.Predictor(net).predict([2, 2, 2]).tolist() == [2, 4, 6]
