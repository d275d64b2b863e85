import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitnet.kernels import losses
from jitnet.kernels.losses import Scoring
from jitnet.runtime.arrays import NOTHING
from tests import reference
from tests.kernels.harness import Bench, cuts, depths, seeds
from tests.reference.activations import softmax

# The pass, its reference, that one's options, and what the outputs and the targets are like.
CASES = [
    (losses.cross_entropy, "CrossEntropy", {"label_smoothing": 0.0}, "real", "one-hot"),
    (losses.cross_entropy, "CrossEntropy", {"label_smoothing": 0.25}, "real", "soft"),
    (losses.svm, "SVM", {"margin": 0.5}, "real", "one-hot"),
    (losses.cosine, "Cosine", {}, "real", "real"),
    (losses.binary_cross_entropy, "BinaryCrossEntropy", {}, "real", "soft"),
    (losses.mse, "MSE", {}, "real", "real"),
    (losses.half_squared_error, "HalfSquaredError", {}, "real", "real"),
    (losses.mae, "MAE", {}, "real", "real"),
    (losses.huber, "Huber", {"delta": 1.5}, "real", "real"),
    (losses.hinge, "Hinge", {}, "real", "one-hot"),
    (losses.squared_hinge, "SquaredHinge", {}, "real", "one-hot"),
    (losses.kl_divergence, "KLDivergence", {}, "soft", "soft"),
    (losses.kl_divergence, "KLDivergence", {}, "soft", "one-hot"),
    (losses.poisson, "Poisson", {}, "soft", "counts"),
    (losses.poisson_of_log, "Poisson", {"log_input": True}, "real", "counts"),
]
# One factory makes all these passes, so two stand for the parallel builds, which compile slowly.
ALSO_IN_PARALLEL = (losses.cross_entropy, losses.mse)


def draw(bench, kind, shape):
    noise = bench.normal(*shape)
    values = {
        "real": 2 * noise,
        "soft": softmax(noise),
        "one-hot": np.eye(shape[-1])[noise.argmax(axis=-1)],
        "counts": np.round(abs(2 * noise)),
    }
    return values[kind].astype(np.float32).astype(float)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].name}-{case[-1]}")
@settings(max_examples=settings().max_examples // 3)
@given(seeds, cuts(), st.integers(1, 3), depths, st.booleans(), st.booleans())
def test_loss_and_gradient(case, seed, chunks, pixels, depth, weighted, masked):
    kernel, name, options, outputs, targets = case
    bench, shape = Bench(seed, parallel=kernel in ALSO_IN_PARALLEL), (chunks.total, pixels, depth)
    z, t = draw(bench, outputs, shape), draw(bench, targets, shape)
    weights = bench.rng.choice([0, 0.5, 3], chunks.total) if weighted else None
    mask = bench.rng.choice([0, 0.5, 1], shape) if masked else None
    expected, expected_dz = reference.losses.score_over_all(name, z, t, weights, mask, **options)

    values, dz = bench.output(chunks.total), bench.output(*shape)
    by_index = targets == "one-hot" and seed % 2 == 0
    t = t.argmax(axis=-1) if by_index else t
    inputs = (NOTHING if array is None else bench.input(array) for array in (z, t, weights, mask))
    scoring = Scoring(pixels, depth, chunks.total, float(sum(options.values())), by_index)
    bench.run(kernel, values, dz, *inputs, scoring, chunks)
    np.testing.assert_allclose(values, expected, rtol=2e-5, atol=2e-6)
    reference.assert_close(dz, expected_dz, scale=1 + abs(expected_dz).max())
