"""Only what learns has moments and copies, and a large net keeps no copy for undoing a step."""

import copy
import itertools
import pickle
import pickletools
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file

import jitnet as jn
from jitnet.engine import buffers
from jitnet.engine.placement import place, stages_of
from jitnet.training import update
from tests.engine.plans import plan_of
from tests.formats.nets import rewrite
from tests.mpi.launch import needs_mpi, on_ranks, world
from tests.reference import assert_close
from tests.robustness.models import bits_of
from tests.robustness.test_interrupts import interrupted_at

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 3)), RNG.normal(size=(24, 1))


def sandwich(width=700, frozen=True, **settings):
    """The middle layer has nearly all the weights."""
    layers = [jn.Dense(width, activation="tanh"), jn.Dense(width, activation="tanh"), jn.Dense(1)]
    net = jn.Net(3, layers, loss="mse", seed=0)
    net.layers[1].trainable = not frozen
    return jn.Trainer(net, jn.Adam(0.01), batch_size=8, **settings)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_checkpoint_with_a_frozen_body_is_about_its_weights(tmp_path):
    trainer, path = sandwich(), tmp_path / "run.safetensors"
    with mock.patch.object(jn.Checkpoint, "on_fit_end"):  # as if the fit had been killed
        trainer.fit(X, Y, epochs=2, callbacks=[jn.EarlyStopping(), jn.Checkpoint(path)])
    sizes = path.stat().st_size, len(pickle.dumps(trainer))
    assert max(sizes) < 1.1 * trainer.net.params.nbytes
    assert load_file(path)["optimizer.moments"].shape == (2, 4 * 700 + 701)


def test_training_allocates_nothing_the_size_of_a_frozen_body():
    sandwich().fit(X, Y)  # loads the kernels
    net = sandwich(2000).net
    peak = peak_of(lambda: jn.Trainer(net, jn.Adam()).fit(X, Y, callbacks=[jn.EarlyStopping()]))
    assert peak < net.params.nbytes / 2


def test_a_net_of_anothers_layers_copies_their_weights_once():
    body = sandwich().net
    # Besides the weights, it asks for their gradient twice, in pages that nothing writes to.
    assert peak_of(lambda: jn.Net(3, body.layers, weights="keep")) < 3.5 * body.params.nbytes


@pytest.mark.parametrize(("activation", "learns"), [(None, True), ("gelu", False)])
def test_a_step_keeps_one_value_for_each_layer(activation, learns):
    """A product that learns needs its input and not, for long, its dZ. A GELU needs no output."""
    layers = [jn.Dense(512, activation=activation, init=0.0) for _ in range(20)]
    net = jn.Net(jn.Input(512, steps=100), layers)
    for layer in net.layers[1:]:
        layer.trainable = learns
    plan, _ = plan_of(net, 6)
    stages = stages_of(plan.forward_actions + plan.backward_actions, *plan.aligned_cuts)
    _, floats = place(stages, members=2)
    assert floats / (600 * 512) < 20 + 4


def test_a_fit_on_sequences_has_snug_room_and_gives_it_back(monkeypatch):
    monkeypatch.setattr(buffers, "RESTING_FLOATS", 0)
    x = RNG.normal(size=(6, 11, 3))
    net = jn.Net(jn.Input(3, sequence=True), [jn.Dense(4), jn.Dense(3)], loss="mse", seed=0)
    whole, in_two = (jn.Trainer(each, jn.SGD(), batch_size=3) for each in (copy.copy(net), net))
    whole.fit(x, x, epochs=2)
    for _ in range(2):
        in_two.fit(x, x)
    np.testing.assert_array_equal(net.params, whole.net.params)
    programs = in_two._learner._programs
    assert [key.columns[0].capacity for key in programs.kept] == [40]
    assert not programs.block.values.any()


def test_a_language_model_is_scored_a_few_steps_at_a_time():
    ids = jn.Input(ids=50_000, sequence=True)
    assert jn.Net(ids, [jn.Embedding(2), jn.Dense(50_000)])._inference._most.steps == 256


def test_a_layer_that_is_frozen_later_shows_no_old_gradient():
    trainer = sandwich(9, frozen=False)
    for each in (trainer, jn.Trainer(trainer.net, jn.SGD())):
        trainer.net.layers[1].trainable = True
        trainer.step(X, Y)
        trainer.net.layers[1].trainable = False
        each.step(X, Y)
        assert [layer.grads["W"].any() for layer in trainer.net.layers] == [True, False, True]


@pytest.mark.parametrize("way", ["file", "pickle", "copy"])
def test_freezing_and_thawing_resume_exactly(way, tmp_path):
    def reopened(trainer):
        if way != "file":
            return (
                pickle.loads(pickle.dumps(trainer)) if way == "pickle" else copy.deepcopy(trainer)
            )
        jn.save(trainer, tmp_path / "run.safetensors")
        return jn.load_trainer(tmp_path / "run.safetensors")

    straight, resumed = (sandwich(9, clip_norm=0.1, l2=0.01) for _ in range(2))
    for learning in ([2], [0, 2], [0], [1], [0, 1, 2], [2]):
        resumed = reopened(resumed)
        for trainer in (straight, resumed):
            for number, layer in enumerate(trainer.net.layers):
                layer.trainable = number in learning
            trainer.fit(X, Y)
        assert bits_of(resumed) == bits_of(straight)


def test_a_file_whose_moments_span_a_frozen_layer_opens_and_loses_them(tmp_path):
    def widen(_, tensors):
        moments = tensors["optimizer.moments"]
        tensors["optimizer.moments"] = np.insert(moments, [4 * 9] * 90, 0, axis=1)

    trainer, path = sandwich(9), tmp_path / "run.safetensors"
    trainer.fit(X, Y)
    jn.save(trainer, path)
    rewrite(path, widen)
    assert bits_of(jn.load_trainer(path)) == bits_of(trainer)


def test_the_best_weights_include_a_layer_that_is_thawed_after_them():
    def thaw(trainer, logs):
        best.append(trainer.net.params.copy())
        trainer.net.layers[1].trainable = True

    trainer, best = sandwich(9), []
    trainer.fit(X, Y, epochs=3, callbacks=[jn.EarlyStopping(monitor="lr"), thaw])
    np.testing.assert_array_equal(trainer.net.params, best[0])


def test_and_one_that_is_thawed_when_the_fit_is_resumed():
    trainer = sandwich(9)
    with (
        mock.patch.object(jn.EarlyStopping, "on_fit_end", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        trainer.fit(X, Y, callbacks=[jn.EarlyStopping(monitor="lr")])
    best, trainer.net.layers[1].trainable = trainer.net.params.copy(), True
    trainer.fit(X, Y, epochs=2, callbacks=[jn.EarlyStopping(monitor="lr")])
    np.testing.assert_array_equal(trainer.net.params, best)


def test_even_if_that_fit_is_interrupted_within_its_first_epoch():
    def fit_until(hook):
        with (
            mock.patch.object(jn.EarlyStopping, hook, side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            trainer.fit(X, Y, callbacks=[jn.EarlyStopping(monitor="lr")])

    trainer = sandwich(9)
    fit_until("on_fit_end")
    best, trainer.net.layers[1].trainable = trainer.net.params.copy(), True
    fit_until("_on_run_end")
    assert not np.array_equal(trainer.net.params, best)
    trainer.fit(X, Y, callbacks=[jn.EarlyStopping(monitor="lr")])
    np.testing.assert_array_equal(trainer.net.params, best)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_interrupt_leaves_apply_gradients_whole_or_undone(frozen):
    trainer, straight = (sandwich(9, frozen, clip_norm=0.1) for _ in range(2))
    trainer.net.grads = straight.net.grads = RNG.normal(size=trainer.net.params.size)
    trainer.apply_gradients()
    for moment in itertools.count():
        if not interrupted_at(moment, trainer.apply_gradients):
            break
        while straight.steps < trainer.steps:
            straight.apply_gradients()
        assert bits_of(trainer) == bits_of(straight), f"torn at moment {moment}"
    assert moment > 20


def test_a_pickle_holds_the_description_and_shares_its_net():
    trainer = sandwich(9)
    trainer.fit(X, Y)
    content = pickle.dumps((trainer, trainer.net))
    again, net = pickle.loads(content)
    assert again.net is net
    assert again.history == trainer.history
    np.testing.assert_array_equal(again.history.scores, trainer.history.scores)
    names = [
        {text for _, text, _ in pickletools.genops(pickle.dumps(each)) if isinstance(text, str)}
        for each in (trainer, net)
    ]
    assert not [name for name in names[0] - names[1] if name.startswith("_")]


def shared_fit(comm=world):
    trainer = sandwich(comm=comm())
    if trainer.comm is None:
        trainer.fit(X, Y)
        return trainer.net.params, 0
    kind = type(trainer._ranks)
    with mock.patch.object(kind, "add_up", autospec=True, side_effect=kind.add_up) as add_up:
        trainer.fit(X, Y)
    return trainer.net.params, max(call.args[1].size for call in add_up.call_args_list)


@needs_mpi
def test_ranks_send_no_frozen_gradient():
    for params, sent in on_ranks(2, shared_fit):
        assert_close(params, shared_fit(lambda: None)[0], 1e-3)
        assert sent == 4 * 700 + 701 + 1


# A large net


def large():
    return mock.patch.object(update, "MOST_COPIED", 0)


def with_a_table(**settings):
    layers = [jn.Embedding(5), jn.Dense(301), jn.BatchNorm(), jn.Dense(299), jn.Dense(1)]
    net = jn.Net(jn.Input(ids=30), layers, loss="mse", seed=0)
    return jn.Trainer(net, jn.AdamW(jn.schedules.Cosine(0.01, 9)), batch_size=8, **settings)


IDS = np.arange(24)


@pytest.mark.parametrize("settings", [{}, {"lazy": True}, {"clip_norm": 0.1, "l1": 0.01}])
def test_trying_a_step_first_changes_no_bit_and_nor_does_one_that_diverges(settings):
    usual, tried = with_a_table(**settings), with_a_table(**settings)
    usual.fit(IDS, Y, shuffle=False)
    usual.fit(IDS[:16], Y[:16], shuffle=False)
    with large():
        tried.fit(IDS, Y, shuffle=False)
        with pytest.raises(jn.DivergenceError, match="step 5"):
            tried.fit(IDS, np.where(IDS == 20, 1e30, Y.ravel()), shuffle=False)
    assert bits_of(tried) == bits_of(usual)


def test_an_update_that_alone_overflows_changes_nothing():
    trainer = jn.Trainer(jn.Net(1, [jn.Dense(1, init=1.0)], loss="mse"), jn.SGD(1e37))
    with large(), pytest.raises(jn.DivergenceError):
        trainer.step([[100.0]], [0.0])
    assert trainer.net.params.tolist() == [1, 0]


def test_a_large_net_needs_only_its_moments_beside_its_weights_and_gradients():
    sandwich(frozen=False).fit(X, Y)
    net = sandwich(2000, frozen=False).net
    with large():
        assert peak_of(lambda: jn.Trainer(net, jn.Adam()).fit(X, Y)) < 2.5 * net.params.nbytes


@pytest.mark.parametrize("lazy", [False, True])
def test_an_interrupt_leaves_a_large_net_between_two_steps(lazy):
    with large():
        trainer, straight = with_a_table(lazy=lazy), with_a_table(lazy=lazy)
        trainer.optimizer.lr = straight.optimizer.lr = 0.01
        trainer.step(IDS, Y)
        for moment in itertools.count():
            if not interrupted_at(moment, lambda: trainer.step(IDS, Y)):
                break
            while straight.steps < trainer.steps:
                straight.step(IDS, Y)
            assert bits_of(trainer) == bits_of(straight)
    assert trainer.steps > 2  # some were interrupted after their update
