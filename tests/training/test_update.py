"""Settings that change between steps: frozen layers, betas and the batch's size."""

import pickle
from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from jitnet.engine.program import Program
from tests.formats.nets import rewrite
from tests.nets import blobs, mlp
from tests.reference import assert_close


@pytest.mark.parametrize(
    ("name", "options"), [("Adam", {}), ("Adamax", {}), ("NAdam", {}), ("Adagrad", {"lr_decay": 1})]
)
def test_a_thawed_layer_counts_its_own_steps_as_in_pytorch(name, options, torch):
    net, (x, y) = mlp(), blobs()
    arrays = [
        torch.tensor(values, dtype=torch.float64, requires_grad=True)
        for layer in net.layers
        for values in layer.params.values()
    ]
    trainer = jn.Trainer(net, getattr(jn, name)(1e-3, **options))
    peer = getattr(torch.optim, name)(arrays, 1e-3, **options)
    for trainable, steps in ((False, 150), (True, 5), (False, 20), (True, 5)):
        net.layers[0].trainable = arrays[0].requires_grad = arrays[1].requires_grad = trainable
        trainer.fit(x, y, epochs=steps)
        for _ in range(steps):
            peer.zero_grad()
            z = torch.tanh(torch.tensor(x).double() @ arrays[0] + arrays[1]) @ arrays[2] + arrays[3]
            torch.nn.functional.cross_entropy(z, torch.tensor(y)).backward()
            peer.step()
    assert_close(net.params, torch.cat([array.detach().ravel() for array in arrays]))


@pytest.mark.parametrize("way", ["file", "pickle", "unrecorded"])
def test_the_steps_spent_frozen_are_saved(way, tmp_path):
    def as_the_first_release_wrote(description, tensors):
        del description["trainer"]["missed_steps"]
        tensors["optimizer.moments"] = np.pad(tensors["optimizer.moments"], [(0, 0), (6 * 7, 0)])

    trainer, path = jn.Trainer(mlp(), jn.Adam()), tmp_path / "run.safetensors"
    trainer.net.layers[0].trainable = False
    trainer.fit(*blobs(), epochs=50)
    jn.save(trainer, path)
    if way == "unrecorded":
        rewrite(path, as_the_first_release_wrote)
    resumed = pickle.loads(pickle.dumps(trainer)) if way == "pickle" else jn.load_trainer(path)
    before = trainer.net.layers[0].params["W"].copy()
    for each in (trainer, resumed):
        each.net.layers[0].trainable = True
        each.step(*blobs())
    np.testing.assert_array_equal(resumed.net.params, trainer.net.params)
    assert_close(abs(trainer.net.layers[0].params["W"] - before), np.full((5, 7), 1e-3), 1e-3)


def test_a_beta_that_float32_would_round_to_one():
    net, (x, y) = mlp(), blobs()
    trainer, before = jn.Trainer(net, jn.Adam(0.01, betas=(0.9, 0.99999999))), net.params.copy()
    trainer.step(x, y)
    assert_close(before - net.params, 0.01 * np.sign(net.grads), 1e-4)


def test_new_settings_and_known_sizes_build_no_program():
    (x, y), trainer, twin = blobs(80), *(jn.Trainer(mlp(), jn.Adam()) for _ in range(2))

    def vary(trainer, as_given):
        for rows in np.random.default_rng(0).permutation(np.arange(48, 81)):
            trainer.optimizer.betas, trainer.l2 = (rows / 100, 0.99), rows / 1e4
            trainer.net.layers[0].lr_multiplier = rows / 50
            trainer = as_given(trainer)
            trainer.step(x[:rows], y[:rows])
        return trainer

    vary(trainer, lambda same: same)
    with mock.patch.object(Program, "__init__", side_effect=AssertionError):
        vary(trainer, lambda same: same)
    for _ in range(2):  # rebuilt from nothing at every step
        twin = vary(twin, lambda old: pickle.loads(pickle.dumps(old)))
    np.testing.assert_array_equal(trainer.net.params, twin.net.params)
