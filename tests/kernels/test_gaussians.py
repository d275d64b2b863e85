import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels import losses
from jitnet.kernels.losses import Scoring
from jitnet.kernels.noise import sample_backward, sample_forward
from jitnet.runtime.arrays import NOTHING
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import FIRST_ROW, SEED, STEP, new_clock
from jitnet.runtime.native.target import JIT_DISABLED
from tests import reference
from tests.kernels.harness import Bench, cuts, depths, seeds, sides
from tests.reference import assert_close, layers


def noise(size, clock=None, stream=1):
    y, clock = np.empty(size, np.float32), new_clock(7) if clock is None else clock
    sample_forward(y, np.zeros(2 * size, np.float32), clock, stream, 1, size, cut(1, 1))
    return y.astype(float)


@given(seeds, cuts(), sides, depths)
def test_a_sample_has_the_same_noise_however_the_batch_is_cut(seed, chunks, pixels, depth):
    bench, clock = Bench(seed), new_clock(seed)
    x, dy = bench.normal(chunks.total, pixels, 2 * depth), bench.normal(chunks.total, pixels, depth)
    expected, backward = layers.gaussian_sample(x, noise(dy.size, clock).reshape(dy.shape))
    y, dx, rest = bench.output(*dy.shape), bench.output(*x.shape), (clock, 1, pixels, depth, chunks)
    bench.run(sample_forward, y, bench.input(x), *rest)
    bench.run(sample_backward, dx, bench.input(dy), bench.input(x), *rest)
    assert_close(y, expected)
    assert_close(dx, backward(dy))


def test_the_noise_is_standard_normal():
    size = 20_000 if JIT_DISABLED else 2_000_000
    z = noise(size)
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(z**power) - moment) < 4 * math.sqrt(variance / size)
    for edge in np.arange(-3.5, 4, 0.5):
        share = math.erfc(-edge / math.sqrt(2)) / 2
        assert abs(np.mean(z < edge) - share) < 4 * math.sqrt(share * (1 - share) / size)


def test_draws_are_independent():
    size, draws = 4096, [noise(4096), noise(4096, stream=2)]
    for counter in (SEED, STEP, FIRST_ROW):
        clock = new_clock(7)
        clock[counter] += 1
        draws.append(noise(size, clock))
    draws += [np.roll(draws[0], shift) for shift in (1, 2, 8, 16)]
    for values in (draws, np.abs(draws)):
        assert abs(np.corrcoef(values) - np.eye(len(draws))).max() < 4.5 / np.sqrt(size)


@pytest.mark.parametrize("name", ["GaussianNLL", "GaussianKL"])
@given(seeds, cuts(), st.integers(1, 3), depths, st.booleans(), st.booleans())
def test_loss_and_gradient(name, seed, chunks, pixels, depth, weighted, masked):
    bench, shape, is_kl = Bench(seed, parallel=False), (chunks.total, pixels, depth), "KL" in name
    z, t = bench.normal(chunks.total, pixels, 2 * depth), None if is_kl else bench.normal(*shape)
    weights = bench.rng.choice([0, 0.5, 3], chunks.total) if weighted else None
    mask = bench.rng.choice([0, 0.5, 1], shape) if masked and not is_kl else None
    expected, expected_dz = reference.losses.score_over_all(name, z, t, weights, mask)

    values, dz = bench.output(chunks.total), bench.output(*z.shape)
    inputs = (NOTHING if array is None else bench.input(array) for array in (z, t, weights, mask))
    scoring = Scoring(pixels, 2 * depth, chunks.total, 0.0, extra_depth=depth * (1 + is_kl))
    kernel = losses.gaussian_kl if is_kl else losses.gaussian_nll
    bench.run(kernel, values, dz, *inputs, scoring, chunks)
    np.testing.assert_allclose(values, expected, rtol=2e-5, atol=2e-6)
    assert_close(dz, expected_dz, scale=1 + abs(expected_dz).max())
