"""Setting an attribute that nothing reads is an error that names the one to set."""

import copy
import pickle

import pytest

import jitnet as jn


def net():
    return jn.Net(2, [jn.Dense(1)], loss="mse")


def trainer():
    return jn.Trainer(net(), jn.Adam())


class Own(jn.CustomLayer):
    def __init__(self):
        self.frozen = True

    def setup(self, input_shape, rng):
        setattr(self, "trainables", 3)  # noqa: B010
        return input_shape


@pytest.mark.parametrize(
    ("make", "name", "advice"),
    [
        (lambda: jn.Dense(1), "trainble", "set trainable"),
        (lambda: jn.Dense(1), "freeze", "set trainable"),
        (lambda: jn.Block([]), "requires_grad_", "set trainable"),
        (lambda: jn.Dense(1), "lr_mult", "set lr_multiplier"),
        (lambda: jn.Dense(1), "W", "arrays are in params"),
        (Own, "trainble", "set trainable"),
        (Own, "requires_grad", "set trainable"),
        (net, "lr_multiplier", r"set lr_multiplier on each of net\.layers"),
        (net, "requires_grad", r"set trainable on each of net\.layers"),
        (net, "clases", "set classes"),
        (net, "vocabulary", r"net\.metadata"),
        (trainer, "batchsize", "set batch_size"),
        (trainer, "lr", r"set trainer\.optimizer\.lr"),
        (jn.Adam, "learning_rate", "set lr"),
        (jn.Adam, "momentum", "it has lr, betas, eps, weight_decay"),
        (jn.EarlyStopping, "patients", "set patience"),
        (jn.Augment, "flips", "flip"),
        (jn.losses.MSE, "reduction", "it has none"),
    ],
)
def test_an_unknown_attribute_is_refused(make, name, advice):
    thing = make()
    with pytest.raises(AttributeError, match=f"no setting '{name}'; .*{advice}"):
        setattr(thing, name, 0)
    assert not hasattr(thing, name)


def test_a_users_class_has_attributes_of_its_own():
    class Log(jn.Callback):
        def on_epoch_end(self, trainer, logs):
            self.last = logs["loss"]

    layer, log = Own().build(2), Log()
    layer.frozen, layer.temperature, layer.trained, log.name = False, 2, True, "run"
    trainer().fit([[0, 0]], [2], callbacks=[log])
    assert (layer.frozen, layer.trainables, layer.temperature, log.last) == (False, 3, 2, 4)


def test_a_stray_attribute_in_an_old_pickle_survives():
    old = trainer()
    for thing in old, old.net, old.net.layers[0], old.optimizer:
        vars(thing)["note"] = "mine"
    for new in pickle.loads(pickle.dumps(old)), copy.deepcopy(old):
        for thing in new, new.net, new.net.layers[0], new.optimizer:
            thing.note += " still"
            assert thing.note == "mine still"
