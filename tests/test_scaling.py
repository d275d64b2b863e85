"""Columns that never vary, and columns that vary by less than float32 can show."""

import copy

import numpy as np
import pytest

import jitnet as jn

STEPS = np.arange(100.0)


def fitted(layers, x, y, start=None, epochs=1):
    net = jn.Net(start or np.shape(x)[-1], [*layers, jn.Dense(1)], loss="mse", seed=0)
    jn.Trainer(net, jn.Adam(0.05)).fit(x, y, epochs=epochs)
    return net


@pytest.mark.parametrize("constant", [0, 0.1, -3e7])
def test_a_column_that_was_constant_has_no_say(tmp_path, rng, constant):
    x = np.column_stack([rng.normal(size=200), np.full(200, constant)])
    net = fitted([jn.Standardize()], x, x[:, 0], epochs=40)
    jn.save(net, tmp_path / "net.safetensors")
    blended = copy.deepcopy(net)
    blended.copy_from(net, tau=0.3)
    later = np.array([[1, constant], [1, 100], [1, -1e20]])
    for model in net, blended, jn.Predictor(net), jn.load(tmp_path / "net.safetensors"):
        np.testing.assert_allclose(model.predict(later), 1, atol=1e-3)
    np.testing.assert_allclose(net.forward(later, train=True).w, 1, atol=1e-3)


@pytest.mark.parametrize("scaling", [[], [jn.Standardize()], [jn.Rescale(1, -1.7e9)]])
@pytest.mark.parametrize(
    "times",
    [1.7e9 + STEPS, 1.7e9 + STEPS / 1000, 17 * 10**17 + np.arange(100), np.arange(100) + 2**30],
)
def test_values_that_float32_would_merge_are_refused(scaling, times):
    x = np.column_stack([np.arange(100) % 7, times])
    net = jn.Net(2, [*scaling, jn.Dense(1)], loss="mse", weights="fresh")
    for train in jn.Trainer(net, jn.SGD()).fit, jn.Trainer(net, jn.SGD()).step:
        if train.__name__ == "fit" or not isinstance(net.layers[0], jn.Standardize):
            with pytest.raises(ValueError, match=r"x: column 1 runs from .* Subtract an offset"):
                train(x, STEPS)


def test_they_are_refused_in_sequences_frames_and_targets_too():
    times, steps = 1.7e9 + STEPS, jn.Input(1, sequence=True)
    for x in times.reshape(10, 10), [times[: n + 1] for n in range(10)]:
        with pytest.raises(ValueError, match="x: column 0 runs from"):
            fitted([jn.Standardize(), jn.GRU(2)], x, STEPS[:10], steps)
    with pytest.raises(ValueError, match="y: column 0 runs from"):
        fitted([], STEPS[:, None], times)
    with pytest.raises(ValueError, match=r"x: column 0 runs from 1000\.0"):
        fitted([jn.Standardize()], 1000 + 1e-5 * STEPS[:, None], STEPS)
    frame = pytest.importorskip("pandas").DataFrame({"size": STEPS, "time": times})
    for x in frame, frame.assign(time=2**60 + np.arange(100)):
        with pytest.raises(ValueError, match="x: column 'time' runs from"):
            fitted([jn.Standardize()], x, STEPS)


def test_rounding_that_does_not_matter_passes():
    year, noise = 1.7e9 + 3e5 * STEPS, np.where(STEPS % 2, 0.1 + 0.2, 0.3)
    x = np.column_stack([year, noise, np.full(100, 1.7e9 + 1), 2**31 + 256 * STEPS])
    net = fitted([jn.Standardize()], x, STEPS / 100)
    assert len(np.unique(net.predict(x))) == 100
    x[:, 0] = year[-1] + STEPS  # seconds are nothing to a net that was scaled to a year
    assert np.isfinite(jn.Trainer(net, jn.Adam()).fit(x, STEPS / 100)["loss"]).all()


def test_a_column_is_measured_once_a_fit_sees_it_vary(rng):
    x = rng.normal(size=(200, 2))
    net = fitted([scaling := jn.Standardize()], x * [1, 0], x[:, 0])
    jn.Trainer(net, jn.Adam(0.05)).fit(5 * x, x[:, 1], epochs=40)
    np.testing.assert_allclose(scaling.state["std"], x.std(axis=0) * [1, 5], rtol=1e-5)
    np.testing.assert_allclose(net.predict([0, 5]), 1, atol=1e-2)


def test_a_channel_that_weights_will_move_is_not_hidden(rng):
    x = rng.normal(size=(200, 1))
    net = fitted([jn.Dense(1, init=0.0), jn.Standardize()], x, x, epochs=40)
    np.testing.assert_allclose(net.predict([[1]]), 1, atol=1e-2)


def test_the_first_of_some_batches_is_checked():
    trainer = jn.Trainer(jn.Net(1, [jn.Rescale(1, -1.7e9), jn.Dense(1)], loss="mse"), jn.SGD())
    with pytest.raises(ValueError, match="x: column 0 runs from"):
        trainer.fit([(1.7e9 + STEPS, STEPS)])
