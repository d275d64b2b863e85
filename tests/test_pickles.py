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
