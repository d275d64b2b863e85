"""A step on a batch like the last one skips some checks, and must behave as the first did."""

import numpy as np
import pytest

import jitnet as jn

RNG = np.random.default_rng(0)
X, LABELS, VALUES = (
    RNG.normal(size=(4, 6, 5)),
    RNG.integers(0, 3, (4, 6)),
    RNG.normal(size=(4, 6, 3)),
)


def new_trainer(loss):
    return jn.Trainer(jn.Net(5, [jn.Dense(3)], loss=loss, seed=0), jn.Adam(lr=0.1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, ">f4"])
@pytest.mark.parametrize(("loss", "targets"), [("cross_entropy", LABELS), ("mse", VALUES)])
def test_arrays_give_the_bits_of_lists_which_take_the_long_way(loss, targets, dtype):
    short, long = new_trainer(loss), new_trainer(loss)
    for x, y in zip((5 * abs(X)).astype(dtype), targets, strict=True):
        for _ in range(2):
            assert short.step(x, y) == long.step(x.tolist(), y.tolist())
        for trainer in (short, long):  # connects the same program to other data
            trainer.fit(X[0].astype(x.dtype.newbyteorder("=")) ** 2, targets[0])
    assert short._fast_path.columns
    assert not long._fast_path.columns
    np.testing.assert_array_equal(short.net.params, long.net.params)


@pytest.mark.parametrize(
    ("loss", "targets", "spoiled", "value", "message"),
    [
        ("cross_entropy", LABELS, 0, np.nan, "x: row 2 holds NaN"),
        ("cross_entropy", LABELS, 0, 1e300, "too large for float32"),
        ("cross_entropy", LABELS, 1, 3, "row 2"),
        ("cross_entropy", LABELS.astype(np.int8), 1, -1, "row 2"),
        ("cross_entropy", LABELS.astype(float), 1, 0.5, "row 2"),
        ("mse", VALUES, 1, np.inf, "y: row 2"),
        ("poisson", abs(VALUES), 1, -1, "row 2"),
    ],
)
def test_bad_values_are_still_refused_by_name(loss, targets, spoiled, value, message):
    trainer, batch = new_trainer(loss), [X[1].copy(), targets[1].copy()]
    trainer.net.params[:] = np.r_[np.zeros(15), 5, 5, 5]  # rates that Poisson can take
    trainer.step(X[0], targets[0])
    before, batch[spoiled][2] = trainer.net.params.copy(), value
    with pytest.raises(ValueError, match=message):
        trainer.step(*batch)
    np.testing.assert_array_equal(trainer.net.params, before)


def test_divergence_and_new_classes_are_still_seen():
    trainer = new_trainer("mse")
    trainer.step(X[0], VALUES[0])
    with pytest.raises(jn.DivergenceError, match="step 1"):
        trainer.step(X[0] * 1e30, VALUES[0])

    trainer = new_trainer("cross_entropy")
    trainer.step(X[0], LABELS[0])
    trainer.net.classes = [10, 20, 30]
    with pytest.raises(ValueError, match="classes"):
        trainer.step(X[0], LABELS[0])
