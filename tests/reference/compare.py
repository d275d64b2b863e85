"""Comparing float32 results with float64 ones."""

import numpy as np


def assert_close(actual, expected, tolerance=2e-5, *, scale=None):
    """Allow an error of `tolerance` times the scale, by default the largest expected magnitude.

    A sum's rounding error follows the size of its terms, not of its result, so a bound relative
    to each entry would fail wherever terms cancel. A flat `actual` takes the shape of `expected`.
    """
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    if actual.ndim == 1:
        actual = actual.reshape(expected.shape)
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=1e-3) if scale is None else scale
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
