import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitnet.kernels.step import updates
from jitnet.kernels.step.rules import Hyper
from jitnet.kernels.step.updates import Adjustments
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import CURSOR, HALT, STEP, TAKEN, new_clock
from tests.kernels.harness import Bench, depths, seeds
from tests.reference import assert_close

B1, B2, EPS, OPTION = HYPER = Hyper(0.75, 0.875, 2**-7, 0.125)
LR = 0.5


def rule(name, g, m, v, t):
    """Return the direction of step t, counted from 1, and the new moments."""
    mean, square = B1 * m + (1 - B1) * g, B2 * v + (1 - B2) * g**2
    root = np.sqrt(square / (1 - B2**t)) + EPS
    match name:
        case "SGD":
            return B1 * m + g, B1 * m + g, v
        case "NESTEROV":
            return g + B1 * (B1 * m + g), B1 * m + g, v
        case "ADAM":
            return mean / (1 - B1**t) / root, mean, square
        case "ADAMAX":
            largest = np.maximum(B2 * v, abs(g) + EPS)
            return mean / (1 - B1**t) / largest, mean, largest
        case "NADAM":
            mu = B1 * (1 - 0.96 ** (np.arange(1, t + 2) * OPTION) / 2)
            ahead = g * (1 - mu[-2]) / (1 - mu[:-1].prod()) + mean * mu[-1] / (1 - mu.prod())
            return ahead / root, mean, square
        case "ADAGRAD":
            return g / (np.sqrt(m + g**2) + EPS) / (1 + (t - 1) * OPTION), m + g**2, v
        case "ADADELTA":
            direction = g * np.sqrt(m + EPS) / np.sqrt(square + EPS)
            return direction, B2 * m + (1 - B2) * direction**2, square
        case "RMSPROP":
            direction = B1 * m + g / (np.sqrt(square) + EPS)
            return direction, direction, square


NAMES = ["SGD", "NESTEROV", "ADAM", "ADAMAX", "NADAM", "ADAGRAD", "ADADELTA", "RMSPROP"]
amounts, limits = st.sampled_from([0.0, 0.25]), st.sampled_from([math.inf, 1.0])
adjustments = st.tuples(
    st.tuples(amounts, amounts, limits, limits, amounts, amounts),
    st.sampled_from([(1.0, 1.0), (3.0, 0.0)]),
).map(lambda parts: Adjustments(*parts[0], *parts[1])) | limits.map(
    lambda norm: Adjustments(0.0, 0.0, math.inf, norm, 0.0, 0.0, 1.0, 1.0)
)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=settings().max_examples // 3)
@given(
    seeds,
    st.tuples(depths, depths, depths),
    depths,
    adjustments,
    st.sampled_from([1, 2, 500]),
    st.booleans(),
    st.booleans(),
)
def test_update(name, seed, sizes, span, adjustment, t, is_first, in_two_turns):
    """Three arrays, of which the first was frozen for three steps."""
    bench, chunks = Bench(seed, parallel=name in ("SGD", "ADAM")), cut(sum(sizes), span)
    w, gradient, m, v = bench.normal(4, sum(sizes))
    m, v = abs(m), abs(v)
    factors = np.array([[1, 1, 1], [2, 0, 1], [0.5, 2, 0.25]])
    rate, strength, decay = np.repeat(factors, sizes, axis=0).T

    l1, l2, clip_value, clip_norm, coupled, decoupled, gain, early = adjustment
    slope = strength * (l1 * np.sign(w) + l2 * w)
    g = np.clip(gain * gradient + early * slope, -clip_value, clip_value)
    g = g * min(1, clip_norm / (np.linalg.norm(g) + 1e-6)) + coupled * decay * w
    late, punctual = (np.array(rule(name, g, m, v, step)) for step in (t, t + 3))
    direction, *moments = np.where(np.arange(w.size) < sizes[0], late, punctual)
    moved = w - (LR * rate * (direction + decoupled * decay * w) + (1 - early) * slope) / gain
    expected = moved, *moments
    penalty = (strength * (l1 * abs(w) + l2 * w**2 / 2)).sum() / gain

    arrays, clock = [bench.writable(array) for array in (w, m, v)], new_clock()
    clock[STEP], clock[TAKEN] = t + 2, 0 if is_first else 1
    edges, missed = np.cumsum([0, *sizes], dtype=np.int64), np.array([3, 0, 0], np.int64)
    values = bench.input([*adjustment, *HYPER], np.float64)
    gradient, factors = bench.input(gradient), bench.input(factors)
    squares, penalties = (bench.output(chunks.last, dtype=np.float64) for _ in range(2))
    bench.run(
        updates.gradient_squares, squares, arrays[0], gradient, edges, factors, values, chunks
    )
    rates = bench.input([LR, np.nan] if is_first else [np.nan, LR])
    given = gradient, edges, missed, factors, squares, rates, clock, values
    update, moments = getattr(updates, name)
    saved = bench.output(0 if in_two_turns else 1 + moments, w.size)
    if in_two_turns:
        bench.run(update, *arrays, saved, penalties, *given, updates.TRIAL, chunks)
        assert penalties.sum() == pytest.approx(penalty, rel=1e-5)
        clock[HALT] = 1
        bench.run(update, *arrays, saved, penalties, *given, updates.COMMIT, chunks)
        np.testing.assert_array_equal(arrays, [w, m, v])
        clock[[HALT, STEP, TAKEN]] += -1, 1, 1
        bench.run(update, *arrays, saved, penalties, *given, updates.COMMIT, chunks)
    else:
        bench.run(update, *arrays, saved, penalties, *given, updates.AT_ONCE, chunks)
        before = np.where(is_first, [w, m, v][: 1 + moments], np.nan)
        np.testing.assert_array_equal(saved, before.ravel())
    for array, values in zip(arrays, expected, strict=True):
        assert_close(array, values)
    assert penalties.sum() == pytest.approx(penalty, rel=1e-5)


@pytest.mark.parametrize("spoiled", [None, "losses", "penalties", "state"])
def test_a_step_counts_only_if_all_is_finite(spoiled):
    arrays = {
        "losses": np.float32([1, 2]),
        "counts": np.full(1, 7),
        "weights": np.full(1, 2.0),
        "penalties": np.full(2, 0.25),
    }
    arrays["state"], record, clock = np.ones(11, np.float32), np.zeros(4), new_clock()
    if spoiled:
        arrays[spoiled][-1] = np.inf
    updates.finish_step(record, clock, *arrays.values(), 2)
    if spoiled:
        assert clock[[STEP, TAKEN, CURSOR, HALT]].tolist() == [0, 0, 0, 1]
    else:
        assert clock[[STEP, TAKEN, CURSOR, HALT]].tolist() == [1, 1, 2, 0]
        assert record.tolist() == [3.0, 3.5, 1.5, 7]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("l2", [0.0, 0.1])
def test_where_a_run_starts_changes_no_bit(name, l2):
    """How many steps go into one run depends on the time they take, so it must not show."""
    size, results = 203, []
    for taken in (0, 1):
        bench, clock = Bench(0, parallel=False), new_clock()
        clock[STEP], clock[TAKEN] = 5, taken
        *arrays, gradient = map(bench.writable, abs(bench.normal(4, size)))
        outputs = bench.output(3, size), bench.output(1, dtype=np.float64)
        edges, missed = np.array([0, size], np.int64), np.zeros(1, np.int64)
        source = gradient, edges, missed, bench.input([1, 1, 1]), np.zeros(0)
        settings = [
            *Adjustments(0, l2, math.inf, math.inf, 0, 0, 1, 1),
            *Hyper(0.9, 0.999, 1e-8, 4e-3),
        ]
        options = (
            bench.input([0.1, 0.1]),
            clock,
            np.array(settings),
            updates.AT_ONCE,
            cut(size, size),
        )
        bench.run(getattr(updates, name).update, *arrays, *outputs, *source, *options)
        results.append(arrays)
    np.testing.assert_array_equal(*results)
