import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.softmax import (
    log_softmax_backward,
    log_softmax_forward,
    softmax_backward,
    softmax_forward,
)
from jitnet.runtime.chunks import cut
from tests.kernels.harness import Bench, cuts, depths, seeds, sides
from tests.reference import assert_close
from tests.reference.activations import ELEMENTWISE, activation

# One factory makes all these passes, so two stand for the parallel builds, which compile slowly.
ALSO_IN_PARALLEL = ("relu", "gelu")


def passes_on(bench, name, x, dy, chunks, alpha=None):
    passes, width = ACTIVATIONS[name], x.size // chunks.total
    alpha = (passes.alpha or 0.0) if alpha is None else alpha
    x, y, dx = bench.input(x), bench.output(x.size), bench.output(x.size)
    bench.run(passes.forward, y, x, alpha, width, chunks)
    kept_x = y if passes.in_place else x  # in a network, y has overwritten it
    bench.run(passes.backward, dx, bench.input(dy), kept_x, y, alpha, width, chunks)
    return y, dx


def test_every_activation_has_a_reference():
    assert set(ACTIVATIONS) == set(ELEMENTWISE)


@pytest.mark.parametrize("name", ACTIVATIONS)
@settings(max_examples=8)
@given(seeds, cuts(), depths, st.sampled_from([0.0, 0.25, 1.5]))
def test_any_shape(name, seed, chunks, width, alpha):
    bench = Bench(seed, parallel=name in ALSO_IN_PARALLEL)
    x, dy = 4 * bench.normal(chunks.total, width), bench.normal(chunks.total, width)
    y, dx = passes_on(bench, name, x, dy, chunks, alpha)
    expected, backward = activation(x, name, alpha)
    np.testing.assert_allclose(y, expected.ravel(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(dx, backward(dy).ravel(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_accuracy_from_tiny_to_huge(name):
    sizes = np.concatenate([np.geomspace(1e-12, 1e6, 150), np.arange(0, 24, 0.125), [88, 89, 400]])
    x = np.float32([*sizes, *-sizes]).astype(float)
    y, slope = passes_on(Bench(0), name, x, np.ones_like(x), cut(1, 1))
    expected, backward = activation(x, name)
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(slope, backward(1.0), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_nan_is_never_hidden(name):
    y, _ = passes_on(Bench(0), name, np.array([np.nan]), np.ones(1), cut(1, 1))
    assert np.isnan(y[0])


@pytest.mark.parametrize("name", ["abs", "sqrt", "log", "erf"])
def test_relative_accuracy_over_all_of_float32(name):
    sizes = [0, *np.geomspace(1e-37, 3.4e38, 999), *np.linspace(0, 5, 2001), np.inf]
    x = np.float32([*sizes, *np.negative(sizes)]).astype(float)
    y, _ = passes_on(Bench(0, parallel=False), name, x, np.ones_like(x), cut(1, 1))
    np.testing.assert_allclose(y, activation(x, name)[0], rtol=3e-7 if name == "log" else 2e-7)


@given(seeds, cuts(), sides, depths, st.sampled_from([1, 512]), st.sampled_from([0, -1e6, 1e6]))
def test_log_softmax(seed, chunks, pixels, depth, spread, offset):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy = np.float32(offset + spread * bench.normal(*shape)).astype(float), bench.normal(*shape)
    expected, backward = activation(x, "log_softmax")

    y, dx = bench.output(*shape), bench.output(*shape)
    bench.run(log_softmax_forward, y, bench.input(x), pixels, depth, chunks)
    bench.run(log_softmax_backward, dx, bench.input(dy), y, pixels, depth, chunks)
    np.testing.assert_allclose(y, expected.ravel(), rtol=3e-7, atol=3e-7)
    assert_close(dx, backward(dy), 1e-6)


@given(seeds, cuts(), sides, depths, st.sampled_from([1, 8, 512]))
def test_softmax(seed, chunks, pixels, depth, spread):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy = spread * bench.normal(*shape), bench.normal(*shape)
    expected, backward = activation(x, "softmax")

    y, dx = bench.output(*shape), bench.output(*shape)
    bench.run(softmax_forward, y, bench.input(x), pixels, depth, chunks)
    bench.run(softmax_backward, dx, bench.input(dy), y, pixels, depth, chunks)
    assert_close(y, expected, 1e-6)
    assert_close(dx, backward(dy), 2e-6, scale=1)


def test_the_normal_density_is_right_far_into_its_tails():
    bench, x = Bench(0, parallel=False), np.linspace(-14, -5, 1001, dtype=np.float32)
    dx, passes = bench.output(x.size), ACTIVATIONS["gelu"]
    ones, given = bench.input(np.ones(x.size)), bench.input(x)
    bench.run(passes.backward, dx, ones, given, given, 0.0, x.size, cut(1, 1))
    slope = [
        math.erfc(-v / 2**0.5) / 2 + v * math.exp(-v * v / 2) / math.tau**0.5 for v in x.tolist()
    ]
    np.testing.assert_allclose(dx, slope, rtol=2e-3, atol=1e-36)
    assert dx[0] == 0
