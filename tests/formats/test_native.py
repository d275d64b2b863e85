import copy
import enum
import inspect
import json
import pickle
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import jitnet as jn
from jitnet.formats.native import values
from jitnet.layers.sequence.attention import HeadNorm, Projection
from jitnet.training.learner import StepSettings
from tests import reference
from tests.formats import nets

VERSION_1 = Path(__file__).with_name("version_1")


class Gain(jn.CustomLayer):
    def __init__(self, start=1.0, options=None):
        self.start, self.options = start, options

    def setup(self, input_shape, rng):
        self.add_param("gain", np.full(input_shape, self.start))
        self.add_state("level", 0.0)
        return input_shape

    def output(self, x, train):
        return x * self.params["gain"]

    def gradient(self, x, y, dy):
        self.grads["gain"] = (x * dy).sum(axis=0)
        return dy * self.params["gain"]


class Power(jn.CustomLoss):
    def __init__(self, power):
        self.power = power

    def value(self, output, target):
        return (output - target) ** self.power

    def gradient(self, output, target):
        return self.power * (output - target) ** (self.power - 1)


def halving(step):
    return 0.01 * 0.5**step


def reloaded(model, path, **options):
    jn.save(model, path)
    return (jn.load_trainer if isinstance(model, jn.Trainer) else jn.load)(path, **options)


def assert_same_net(one, other):
    assert repr(one) == repr(other)
    assert (one.classes, one.columns, one.seed) == (other.classes, other.columns, other.seed)
    assert one.params.tobytes() == other.params.tobytes()
    assert one._state.tobytes() == other._state.tobytes()


COPIERS = {
    "file": reloaded,
    "pickle": lambda model, path: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, path: copy.deepcopy(model),
}


@pytest.mark.parametrize("how", COPIERS)
def test_every_layer_comes_back(path, how):
    net = nets.every_layer()
    x = nets.inputs(net)
    expected = net.predict(x)
    again = COPIERS[how](net, path)
    assert_same_net(again, net)
    assert np.array_equal(again.predict(x), expected)
    again.params[:] = 0
    assert not again.layers[-1].params["W"].any()
    assert np.array_equal(net.predict(x), expected)


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("make", [nets.plain_attention, nets.every_option_of_attention])
def test_the_parts_and_options_of_attention(path, rng, make, how):
    net, x = make(), rng.normal(size=(2, 5, 3))
    assert_same_net(again := COPIERS[how](net, path), net)
    reference.assert_close(again.predict(x), reference.run(net, list(x)).prediction)


def test_the_shared_nets_have_every_layer():
    built_in = {cls for cls in values.BUILT_IN.values() if issubclass(cls, jn.Layer)}
    shared = nets.every_layer(), nets.every_graph_layer(), nets.on_a_table()
    shared += nets.every_sequence_layer(), nets.every_rearranging_layer(), nets.plain_attention()
    shared += (nets.every_option_of_attention(),)
    used = {type(layer) for net in shared for layer in net._parts}
    assert used == built_in | {HeadNorm, Projection}  # which only other layers make


@pytest.mark.parametrize("how", COPIERS)
def test_ten_fits_with_copies_between_give_the_bits_of_one(path, how):
    def trainer():
        rate = jn.schedules.WarmUp(jn.schedules.Cosine(0.05, 30), 4)
        return jn.Trainer(nets.small(), jn.Adam(rate), batch_size=8, l2=1e-3, clip_norm=2)

    whole, pieces, losses = trainer(), trainer(), []
    history = whole.fit(*nets.data(), epochs=10)
    for _ in range(10):
        losses += list(pieces.fit(*nets.data())["loss"])
        pieces = COPIERS[how](pieces, path)
    assert_same_net(pieces.net, whole.net)
    assert (pieces.steps, pieces.epochs, losses) == (30, 10, list(history["loss"]))


def test_settings_and_augmentation_resume(path):
    layers = [jn.Dense(4), jn.Residual([jn.Dense(4), jn.Dense(4)]), jn.Dense(2)]
    net = jn.Net((4, 4, 1), layers, loss="mse", seed=2**63 - 1)
    layers[0].lr_multiplier, layers[2].penalty_multiplier = 0.5, np.float32(3)
    layers[1].layers[0].trainable = False
    augment = jn.Augment(shift=(1, 2), flip=True)
    options = {"l1": 1e-3, "clip_value": 0.5, "convention": "dl4j-0.9", "augment": augment}
    trainer = jn.Trainer(net, jn.Nesterov(0.1), batch_size=3, **options)
    x, y = nets.inputs(net, 7), np.ones((7, 2))
    trainer.fit(x, y)
    trainer.optimizer.lr = 0.02
    again = reloaded(trainer, path)
    for each in (trainer, again):
        each.fit(x, y, epochs=2)
    assert_same_net(again.net, net)


def test_every_setting_of_a_trainer_is_saved():
    names = set(inspect.signature(jn.Trainer).parameters) - {"net", "optimizer", "comm"}
    assert names == set(vars(StepSettings()))


def test_dropout_in_ones_own_loop_resumes(path):
    net, (x, _) = nets.small(), nets.data()
    first = net.forward(x, train=True).w
    resumed = reloaded(net, path).forward(x, train=True).w
    assert np.array_equal(resumed, net.forward(x, train=True).w)
    assert not np.array_equal(resumed, first)


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_maxout_backpropagates_after_loading(path, suffix):
    net = reloaded(jn.Net(8, [jn.Maxout(2)]), path.with_suffix(suffix))
    x = jn.Vol.from_array(np.arange(1.0, 9))
    net.forward(x)
    net.backward(grad=np.ones(4))
    assert x.dw.tolist() == [0, 1, 0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "classes",
    [("1", 2, 2.5), (True, 2**70, float("inf")), (b"a\xff", "", "\ud800</script>")],
)
def test_labels_keep_their_types(path, classes):
    net = nets.small(classes=classes)
    net.columns = "a", "b", "c", "d"
    again = reloaded(net, path)
    assert_same_net(again, net)
    assert list(map(type, again.classes)) == list(map(type, classes))


def test_labels_that_are_not_data_are_supplied(path):
    colours = enum.IntEnum("Colour", "RED GREEN BLUE")
    again = reloaded(nets.small(classes=colours), path, custom={"classes": colours})
    assert again.classes == tuple(colours)


def test_a_callable_init_is_not_needed(path):
    net = jn.Net(2, [jn.Dense(3, init=lambda shape, rng: np.arange(6).reshape(shape))])
    assert reloaded(net, path).params.tolist() == [0, 1, 2, 3, 4, 5, 0, 0, 0]


def test_own_code_is_supplied_by_name(path):
    options = {"list": [1, (2, 3)], 4: np.arange(6.0).reshape(2, 3).T}
    net = jn.Net(4, [jn.Residual([Gain(2.0, options)])], loss=Power(4), seed=0)
    net.layers[0].state["layers.0.level"] = 9
    trainer, x = jn.Trainer(net, jn.SGD(halving), clip_norm=1), nets.data()[0]
    trainer.fit(x, x)
    jn.save(trainer, path)
    with pytest.raises(jn.FormatError, match=r'custom=\{"Power": \.\.\., "halving": \.\.\.\}'):
        jn.load_trainer(path, custom={"Gain": Gain})
    with pytest.raises(jn.FormatError, match="must be the class itself"):
        jn.load(path, custom={"Gain": Gain(), "Power": Power})
    with pytest.raises(jn.FormatError, match="Gain does not take the saved arguments"):
        jn.load(path, custom={"Gain": Power, "Power": Power})

    custom = {"Gain": Gain, "Power": Power}
    loaded = jn.load(path, custom=custom).layers[0].layers[0]  # a Net needs no schedule
    assert loaded.options["list"] == [1, (2, 3)] and loaded.state["level"] == 9
    assert np.array_equal(loaded.options[4], options[4])
    again = jn.load_trainer(path, custom=custom | {"halving": halving})
    assert np.array_equal(again.fit(x, x).scores, trainer.fit(x, x).scores)
    assert np.array_equal(again.net.params, net.params)


def test_lambdas_take_their_arguments_names(path):
    net = jn.Net(2, [Gain(options=lambda: 1), Gain(options=lambda: 2)], loss="mse")
    jn.save(jn.Trainer(net, jn.SGD(lambda step: 0.1)), path)
    with pytest.raises(jn.FormatError, match="your own Gain, options, options_2, lr,"):
        jn.load_trainer(path)


def test_a_layer_that_forgets_an_argument_is_refused(path):
    class Forgetful(jn.CustomLayer):
        def __init__(self, slope=1):
            self._slope = slope

    with pytest.raises(ValueError, match="Forgetful does not keep its argument 'slope'"):
        jn.save(jn.Net(2, [Forgetful(3)]), path)


def test_a_comm_is_assigned_and_never_saved(path, monkeypatch):
    monkeypatch.setattr(jn.Trainer, "comm", None)  # a plain attribute: no MPI here
    comm = types.SimpleNamespace(rank=0)
    trainer = reloaded(jn.Trainer(nets.small(), jn.SGD(0.1)), path, comm=comm)
    assert trainer.comm is comm
    assert reloaded(trainer, path).comm is None


def test_the_file_is_plain_safetensors_and_repeatable(path):
    net = nets.small()
    jn.save(net, path)
    first = path.read_bytes()
    assert np.array_equal(safetensors.numpy.load(first)["params.3.W"], net.layers[3].params["W"])
    jn.save(jn.load(path), path)
    assert path.read_bytes() == first


def test_the_version_1_net_opens():
    expected = json.loads((VERSION_1 / "expected.json").read_text())["every_layer"]
    net = jn.load(VERSION_1 / "every_layer.safetensors")
    x = np.sin(np.arange(2 * 7 * 6 * 3)).reshape(2, 7, 6, 3)
    np.testing.assert_allclose(net.predict(x), expected, atol=1e-5)
    assert net.classes == ("ant", "bée", "猫")


@pytest.mark.parametrize("number", range(12))
def test_the_version_1_trainers_resume(number):
    expected = json.loads((VERSION_1 / "expected.json").read_text())[f"trainer_{number}"]
    trainer = jn.load_trainer(VERSION_1 / f"trainer_{number}.safetensors")
    assert (trainer.steps, trainer.epochs) == (4, 2)
    trainer.fit(np.sin(np.arange(24)).reshape(6, 2, 2), np.eye(2)[[0, 1, 1, 0, 1, 0]])
    np.testing.assert_allclose(trainer.net.params, expected, atol=1e-5)


def layer_0(description):
    return description["net"]["layers"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(version=4), "version 4 .* Upgrade jitnet"),
        (lambda d, t: layer_0(d).update({"class": "os.system"}), "os.system, which this jitnet"),
        (lambda d, t: layer_0(d)["config"].update(units=5), r"params.0.W.*\(4, 6\).*\(4, 5\)"),
        (lambda d, t: layer_0(d)["config"].update(units=2**24), "more than the file holds"),
        (lambda d, t: layer_0(d)["config"].update(colour=1), "Dense does not take.*colour"),
        (lambda d, t: t.pop("state.2.var"), "'state.2.var' is missing"),
        (lambda d, t: t.update({"params.9.W": np.zeros(1)}), "belongs to none"),
        (lambda d, t: t.update({"params.0.b": np.zeros(6)}), "float64"),
    ],
)
def test_inconsistent_files_are_refused(path, change, message):
    jn.save(nets.small(), path)
    nets.rewrite(path, change)
    with pytest.raises(jn.FormatError, match=f"model.safetensors: .*{message}"):
        jn.load(path)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b.replace(b'rate\\": 0.3', b'rate\\": 0.4')],
)
def test_the_checksum_catches_damage(path, damage):
    jn.save(nets.small(), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(jn.FormatError, match="checksum"):
        jn.load(path)


def test_a_net_is_no_trainer(path):
    jn.save(nets.small(), path)
    with pytest.raises(jn.FormatError, match="holds a Net and no Trainer"):
        jn.load_trainer(path)
