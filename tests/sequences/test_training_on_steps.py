"""Training on ragged batches: layers that act on each step, plans, windows and memory."""

import copy
import re
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jitnet as jn
from jitnet.engine import Plan, buffers
from jitnet.runtime.native import workers
from tests.reference import assert_close
from tests.robustness.processes import in_new_process
from tests.sequences.small import ids, net_of, regressor, series, tagger


class Gain(jn.CustomLayer):
    def setup(self, input_shape, rng):
        self.add_param("gain", np.ones(input_shape))
        return input_shape

    def output(self, x, train):
        return x * self.params["gain"]

    def gradient(self, x, y, dy):
        self.grads["gain"] = (x * dy).sum(axis=0)
        return dy * self.params["gain"]


class Quartic(jn.CustomLoss):
    def value(self, output, target):
        return (output - target) ** 4

    def gradient(self, output, target):
        return 4 * (output - target) ** 3


@pytest.mark.parametrize(
    ("layer", "loss"),
    [
        (Gain(), "mse"),
        (jn.Activation("tanh"), Quartic()),
        (jn.BatchNorm(), "mse"),
        (jn.LayerNorm(), "huber"),
        (jn.GaussianSample(), "mse"),
    ],
    ids=repr,
)
def test_steps_train_as_the_rows_of_a_flat_net_do(rng, layer, loss):
    """`fit` plans for the longest rows, so its other batches leave most chunks empty."""
    lengths = [1, 2, 1, 900, 700, 3, 2, 1, 1, 5, 2]
    x, y = series(rng, 3, lengths), series(rng, 2, lengths)
    net, flat = (
        net_of(input_, jn.Dense(64), copy.deepcopy(layer), jn.Dense(2), loss=loss)
        for input_ in (jn.Input(3, sequence=True), 3)
    )
    stepped = copy.deepcopy(net)
    history = jn.Trainer(net, jn.SGD(0.002), batch_size=3).fit(x, y, shuffle=False)
    for other, joined in (stepped, list), (flat, np.vstack):
        trainer = jn.Trainer(other, jn.SGD(0.002))
        losses = [trainer.step(joined(x[i : i + 3]), joined(y[i : i + 3])) for i in (0, 3, 6, 9)]
        assert history["loss"] == pytest.approx([np.average(losses, weights=[4, 1603, 4, 7])], 1e-5)
        assert_close(net.params, other.params)
        assert_close(net.grads, other.grads)
        assert_close(net._state, other._state)
    assert_close(np.vstack(net.predict(x)), flat.predict(np.vstack(x)))
    assert net.mean_loss(x, y) == pytest.approx(flat.mean_loss(np.vstack(x), np.vstack(y)), 1e-5)


def test_dropout_draws_anew_for_every_step():
    net = jn.Net(jn.Input(40, sequence=True), [jn.Dropout(0.25)], seed=0)
    kept = net.forward(np.ones((3, 50, 40)), train=True).to_array().reshape(150, 40)
    assert np.unique(kept) == pytest.approx([0, 4 / 3])
    assert np.mean(kept == 0) == pytest.approx(0.25, abs=0.02)
    assert len(np.unique(kept, axis=0)) == 150


def test_fit_is_a_loop_of_steps(rng):
    lengths = [1, 2, 1, 200, 90, 3, 2, 1, 1, 5, 2]
    x, y = ids(rng, 9, lengths), ids(rng, 3, lengths)
    block = jn.TransformerBlock(2, dropout=0.2)
    net = tagger(jn.Conv1D(8, 3, pad="same"), jn.Dropout(0.3), jn.Positions(200), block)
    stepper = jn.Trainer(copy.deepcopy(net), jn.SGD(0.05, momentum=0.9))
    jn.Trainer(net, jn.SGD(0.05, momentum=0.9), batch_size=3).fit(x, y, epochs=2, shuffle=False)
    for start in 2 * [0, 3, 6, 9]:
        stepper.step(x[start : start + 3], y[start : start + 3])
    assert_close(net.params, stepper.net.params)


def test_standardize_learns_each_feature_from_real_steps(rng):
    x = [row * [1, 10, 100] + [5, 0, -70] for row in series(rng)]
    net = net_of(jn.Input(3, sequence=True), jn.Standardize(), jn.GRU(2))
    jn.Trainer(net, jn.SGD()).fit(x, np.zeros((5, 2)))
    np.testing.assert_allclose(net.layers[0].state["mean"], np.vstack(x).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(net.layers[0].state["std"], np.vstack(x).std(axis=0), rtol=1e-5)


def test_new_lengths_neither_compile_nor_plan_at_every_step(rng, monkeypatch):
    net, plans, plan = regressor(), [], Plan.__init__
    trainer = jn.Trainer(net, jn.Adam())

    def use(lengths):
        x, y = series(rng, 3, lengths), series(rng, 2, lengths)
        trainer.step(x, y), net.predict(x), net.mean_loss(x, y)

    use([9] * 8)
    monkeypatch.setattr(Plan, "__init__", lambda *args: plans.append(plan(*args)))
    monkeypatch.setattr(workers, "code_for", lambda symbols, *_: pytest.fail(str(symbols)))
    for _ in range(60):
        use(rng.integers(1, 40, 8))
    assert 0 < len(plans) <= 3 * 3  # three uses, each with room for a few more powers of 2


@pytest.mark.parametrize("use", ["own loop", "predict"])
def test_a_large_net_keeps_a_plan_for_each_length(rng, monkeypatch, use):
    monkeypatch.setattr(buffers, "KEPT_FLOATS", 0)  # so that this net counts as large
    net, plans, plan = net_of(jn.Input(3, sequence=True), jn.Dense(300)), [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda *args: plans.append(plan(*args)))
    lengths = [1000, 3, 500, 30, 200, 100]
    for x in series(rng, 3, 3 * lengths):
        if use == "predict":
            net.predict(x)
        else:
            net.backward(grad=net.forward(x, train=True).to_array())
    assert len(plans) == len(lengths)


def test_kept_plans_take_a_bounded_memory():
    kept, size = buffers.Workspace(), buffers.KEPT_FLOATS
    for room, expected in (4, [6, 7, 8, 9]), (1, [9]):
        kept.kept.clear()
        for key in range(10):
            kept.get(key, lambda *_: SimpleNamespace(own_floats=size), room)
        assert list(kept.kept) == expected


@pytest.mark.parametrize(("horizon", "stride"), [(1, 1), (0, 2), (3, 4), (2, 7)])
def test_windows_values(rng, horizon, stride):
    values, aims = rng.normal(size=(21, 2)), np.arange(21)
    starts, options = range(0, 18 - horizon, stride), {"horizon": horizon, "stride": stride}
    x, y = jn.datasets.windows(values, 4, **options)
    np.testing.assert_array_equal(x, [values[i : i + 4] for i in starts])
    np.testing.assert_array_equal(y, [values[i + 3 + horizon] for i in starts])
    _, y = jn.datasets.windows(values, 4, targets=aims, every_step=True, **options)
    np.testing.assert_array_equal(y, [aims[i + horizon : i + horizon + 4] for i in starts])
    assert not x.flags.writeable


@pytest.mark.parametrize("class_weight", [None, {1: 4.0}, "balanced"])
def test_windows_train_as_their_copies_do(rng, class_weight):
    text = rng.integers(1, 9, 50)
    x, y = jn.datasets.windows(text, 6, stride=2, targets=text % 3, every_step=True)
    nets = tagger(), tagger()
    for net, data in zip(nets, [(x, y), (x.copy(), y.copy())], strict=True):
        jn.Trainer(net, jn.Adam(), batch_size=4).fit(*data, class_weight=class_weight)
    np.testing.assert_array_equal(nets[0].params, nets[1].params)


def peak_bytes(job):
    job()  # which loads the kernels
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["series", "series by step", "text", "weighted text"])
def test_fit_does_not_copy_the_series_for_each_window(rng, kind):
    if "text" in kind:
        x, y = jn.datasets.windows(rng.integers(0, 3, 8000), 500, every_step=True)
        input_, layers = jn.Input(ids=3, sequence=True), [jn.Embedding(3)]
    else:
        x, y = jn.datasets.windows(rng.normal(size=(8000, 2)), 500, every_step="step" in kind)
        input_, layers = jn.Input(2, steps=500), [jn.Dense(2)]
        layers += [] if "step" in kind else [jn.SequencePool("mean")]
    net = net_of(input_, *layers, loss="cross_entropy" if "text" in kind else "mse")
    trainer, weights = jn.Trainer(net, jn.SGD()), {1: 2.0} if "weighted" in kind else None
    peak = peak_bytes(lambda: trainer.fit(x, y, validation=0.001, class_weight=weights))
    print(f"{kind}: {peak / 1e6:.2f} MB, where a float32 copy has {4 * x.size / 1e6:.0f}")
    assert peak < 4 * x.size / 10


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def growth_in_training(kind):
    before, rng = megabytes("VmRSS"), np.random.default_rng(0)
    if kind == "attention":
        net = jn.Net(jn.Input(128, sequence=True), [jn.TransformerBlock(4)], loss="mse")
        x, y = rng.standard_normal((2, 1, 4096, 128), np.float32)
        jn.Trainer(net, jn.Adam()).fit(x, y, epochs=2)
    else:
        layers = [jn.Embedding(8), jn.GRU(8, sequences=True), jn.Dense(50_000)]
        net = jn.Net(jn.Input(ids=50_000, sequence=True), layers, loss="cross_entropy")
        x, y = rng.integers(0, 50_000, (2, 256, 32))
        jn.Trainer(net, jn.Adam(), batch_size=4).fit(x, y, mask=y % 2, class_weight="balanced")
    return megabytes("VmHWM") - before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("kind", ["attention", "vocabulary"])
def test_memory_above_the_imports(kind):
    """Four heads' scores would take 268 MB and their gradient as much; one-hot targets 1,638 MB."""
    in_new_process(growth_in_training, kind)  # which fills the cache
    print(f"{kind}: {(growth := in_new_process(growth_in_training, kind)):.0f} MB")
    assert growth < 300
