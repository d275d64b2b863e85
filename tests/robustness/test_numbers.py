"""Bad numbers are refused or carried along in plain sight, and never trained into the model."""

import tracemalloc

import numpy as np
import pytest

import jitnet as jn
from tests.robustness.models import BATCH, X, Y, bits_of, new_trainer

BAD_X = {
    "row 3 holds NaN": lambda x: np.where(np.arange(len(x))[:, None] == 3, np.nan, x),
    "too large for float32": lambda x: x.astype(np.float64) * 1e60,
    "complex": lambda x: x + 1j,
    "masked": lambda x: np.ma.masked_less(x, 0),
    "ragged": lambda x: [*x[:-1].tolist(), [1.0]],
    "text": lambda x: x.astype(str),
}
USES = {
    "fit": lambda trainer, x: trainer.fit(x, Y[:8]),
    "fit on batches": lambda trainer, x: trainer.fit([(x, Y[:8])]),
    "validation": lambda trainer, x: trainer.fit(X, Y, validation=(x, Y[:8])),
    "step": lambda trainer, x: trainer.step(x, Y[:8]),
    "predict": lambda trainer, x: trainer.net.predict(x),
    "Predictor": lambda trainer, x: jn.Predictor(trainer.net).predict(x),
    "forward": lambda trainer, x: trainer.net.forward(x, train=True),
    "evaluate": lambda trainer, x: trainer.net.evaluate(x, Y[:8]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("cause", BAD_X)
def test_bad_input_is_refused_by_name_and_changes_nothing(cause, use):
    trainer = new_trainer(8)
    with pytest.raises((TypeError, ValueError), match=cause):
        USES[use](trainer, BAD_X[cause](X[:8]))
    assert bits_of(trainer) == bits_of(new_trainer(8))


@pytest.mark.parametrize("method", ["fit", "step"])
@pytest.mark.parametrize(
    ("shape", "label", "message"),
    [
        ((28, 28, 3), 0, r"\(4, 28, 28, 3\).*\(24, 24, 3\)"),
        ((3, 24, 24), 0, r"\(4, 3, 24, 24\).*\(24, 24, 3\).*Channels go last"),
        ((24, 24, 3), -1, r"row 2 .*-1"),
        ((24, 24, 3), 0.5, r"row 2 .*0\.5"),
        ((24, 24, 3), 2, r"row 2 .* 2"),
    ],
)
def test_wrong_shapes_and_labels_are_named_and_leave_the_weights(method, shape, label, message):
    net = jn.Net((24, 24, 3), [jn.Dense(2)], loss="cross_entropy")
    before = net.params.copy()
    with pytest.raises(ValueError, match=message):
        getattr(jn.Trainer(net, jn.Adam(), batch_size=1), method)(
            np.ones((4, *shape)), [0, 1, label, 0]
        )
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize(
    ("data", "epochs", "reason"),
    [
        (lambda: (X[:0], Y[:0]), 1, "zero rows"),
        (lambda: ([],), 1, "empty"),
        (lambda: (iter([(X, Y)]),), 2, "generator can be read only once"),
    ],
)
def test_no_data_is_an_error_that_says_why(data, epochs, reason):
    with pytest.raises(ValueError, match=f"No data .*{reason}"):
        new_trainer(8).fit(*data(), epochs=epochs)


SWALLOWERS = {
    "relu": lambda: [jn.Activation("relu")],
    "max pool": lambda: [jn.MaxPool(2)],
    "relu and max pool": lambda: [jn.Activation("relu"), jn.MaxPool(2)],
    "overlapping max pool": lambda: [jn.MaxPool(3, stride=2, pad=1)],
    "average pool": lambda: [jn.AvgPool(2)],
    "maxout": lambda: [jn.Maxout(2)],
}


@pytest.mark.parametrize("channel", [0, 31])
@pytest.mark.parametrize("name", SWALLOWERS)
def test_a_nan_is_never_swallowed(name, channel, rng):
    conv = jn.Conv(32, 3, pad="same")
    net = jn.Net((8, 8, 32), [conv, *SWALLOWERS[name](), jn.Dense(2)], loss="cross_entropy")
    x, y = rng.normal(size=(8, 8, 8, 32)), np.arange(8) % 2
    conv.params["b"][channel] = np.nan
    assert np.isnan(net.predict(x)).all()
    assert np.isnan(jn.Predictor(net).predict(x)).all()
    assert np.isnan(net.forward(x).w).all()
    conv.trainable = False  # so that only the forward pass can give the NaN away
    with pytest.raises(jn.DivergenceError):
        jn.Trainer(net, jn.Adam()).step(x, y)


@pytest.mark.parametrize("place", range(4))
def test_a_max_pool_keeps_a_nan_from_any_cell(place):
    window = jn.Vol(2, 2, 1, data=[1, 2, 3, 4])
    window.w[place] = np.nan
    assert np.isnan(jn.MaxPool(2).build((2, 2, 1)).forward(window).w).all()


def test_a_rate_of_a_million_names_the_step_and_leaves_finite_weights():
    net = jn.Net(96, [jn.Dense(8, activation="relu"), jn.Dense(1)], loss="mse", seed=0)
    trainer = jn.Trainer(net, jn.SGD(1e6))
    with pytest.raises(jn.DivergenceError, match="Lower the learning rate") as caught:
        trainer.fit(X, Y, epochs=10)
    assert f"step {trainer.steps}:" in str(caught.value)
    assert caught.value.step == trainer.steps == len(trainer.history.scores) > 0
    assert np.isfinite(net.params).all()


@pytest.mark.parametrize("bad_step", [0, 1, 3])
def test_divergence_leaves_the_last_finite_weights_statistics_and_moments(bad_step):
    x, rows = X.copy(), bad_step * BATCH
    x[rows + 5] = 1e37
    trainer, stopped_short = new_trainer(), new_trainer()
    with pytest.raises(jn.DivergenceError, match=f"step {bad_step}"):
        trainer.fit(x, Y, shuffle=False)
    if rows:
        stopped_short.fit(X[:rows], Y[:rows], shuffle=False)
    assert bits_of(trainer) == bits_of(stopped_short)
    assert trainer.step(X, Y) == stopped_short.step(X, Y)


def test_dead_units_leave_no_denormals_and_memory_stays_flat():
    hidden = jn.Dense(8, activation="relu")
    net = jn.Net(4, [hidden, jn.Dense(5)], loss="cross_entropy", seed=0)
    trainer = jn.Trainer(net, jn.Adam(), batch_size=2)
    x, y = np.tile(X[:500, :4], (4, 1)), np.tile(Y[:500], 4)
    trainer.fit(x, y)
    hidden.params["b"] = np.full(8, -1e3)
    tracemalloc.start()
    try:
        trainer.fit(x, y, epochs=100)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    moments = np.abs(trainer._learner.state.moments)
    assert trainer.steps == 101_000
    assert (moments == 0).any()
    assert moments[moments > 0].min() >= np.finfo(np.float32).tiny
    assert held < 1.25 * trainer.history.scores.nbytes
