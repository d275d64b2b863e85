"""Losses, by the names of jitnet's classes.

Each takes outputs z, targets t and a mask, all (..., depth), and returns each pixel's loss and its
gradient with respect to z.
"""

import numpy as np

from tests.reference.activations import sigmoid, softmax, softplus

TINY = 1e-8


def total(values):
    return values.sum(axis=-1, keepdims=True)


def cross_entropy(z, t, mask, label_smoothing=0):
    t = (t * (1 - label_smoothing) + label_smoothing / z.shape[-1]) * mask
    log_p = z - np.logaddexp.reduce(z, axis=-1, keepdims=True)
    return -total(t * log_p), softmax(z) * total(t) - t


def svm(z, t, mask, margin=1):
    excess, wrong = np.maximum(z - total(z * t) + margin, 0), (1 - t) * mask
    slope = (excess > 0) * wrong
    return total(excess * wrong), slope - t * total(slope)


def cosine(z, t, mask):
    zz, tt = total(mask * z * z) + 1e-12, total(mask * t * t) + 1e-12
    cos = total(mask * z * t) / np.sqrt(zz * tt)
    return 1 - cos, mask * (cos * z / zz - t / np.sqrt(zz * tt))


def pointwise(formula, *, mean=True):
    def loss(z, t, mask, **options):
        value, slope = formula(z, t, **options)
        share = mask / z.shape[-1] if mean else mask
        return total(value * share), slope * share

    return loss


def huber(z, t, delta=1):
    error = z - t
    small = abs(error) <= delta
    value = np.where(small, error**2 / 2, delta * (abs(error) - delta / 2))
    return value, np.where(small, error, delta * np.sign(error))


def hinge(z, t):
    side = np.where(t > 0, 1, -1)
    return np.maximum(1 - side * z, 0), -side * (side * z < 1)


def squared_hinge(z, t):
    value, slope = hinge(z, t)
    return value**2, 2 * value * slope


def kl_divergence(p, t):
    p = np.maximum(p, TINY)
    return t * np.log(np.where(t > 0, t, 1) / p), -t / p


def poisson(z, t, log_input=False):
    if log_input:
        return np.exp(z) - t * z, np.exp(z) - t
    rate = np.maximum(z, 0) + TINY
    return rate - t * np.log(rate), 1 - t / rate


def gaussian_nll(z, t, mask):
    """t and the mask are half as deep as z."""
    mean, log_var = np.split(z, 2, axis=-1)
    share, error, variance = mask / t.shape[-1] / 2, mean - t, np.exp(log_var)
    slopes = [2 * error / variance * share, (1 - error**2 / variance) * share]
    return total((log_var + error**2 / variance) * share), np.concatenate(slopes, axis=-1)


def gaussian_kl(z, *_):
    mean, log_var = np.split(z, 2, axis=-1)
    slopes = np.concatenate([mean, np.expm1(log_var) / 2], axis=-1)
    return total(mean**2 + np.expm1(log_var) - log_var) / 2, slopes


BY_NAME = {
    "CrossEntropy": cross_entropy,
    "BinaryCrossEntropy": pointwise(lambda z, t: (softplus(z) - t * z, sigmoid(z) - t)),
    "SVM": svm,
    "Hinge": pointwise(hinge),
    "SquaredHinge": pointwise(squared_hinge),
    "KLDivergence": pointwise(kl_divergence, mean=False),
    "MSE": pointwise(lambda z, t: ((z - t) ** 2, 2 * (z - t))),
    "HalfSquaredError": pointwise(lambda z, t: ((z - t) ** 2 / 2, z - t), mean=False),
    "MAE": pointwise(lambda z, t: (abs(z - t), np.sign(z - t))),
    "Huber": pointwise(huber),
    "Poisson": pointwise(poisson),
    "Cosine": cosine,
    "GaussianNLL": gaussian_nll,
    "GaussianKL": gaussian_kl,
}


def score(name, z, t, weights=None, mask=None, **options):
    """`score_over_all`, scaled so that the mean leaves out the pixels that are wholly masked."""
    values, dz = score_over_all(name, z, t, weights, mask, **options)
    kept = 1 if mask is None else np.reshape(mask, (z[..., 0].size, -1)).any(axis=1).mean() or 1
    return values / kept, dz / kept


def score_over_all(name, z, t, weights=None, mask=None, **options):
    """Return each sample's weighted loss, and the gradient of the mean of those."""
    grid = z.reshape(len(z), -1, z.shape[-1])
    t = np.zeros_like(grid) if t is None else np.reshape(t, (*grid.shape[:2], -1)).astype(float)
    mask = np.ones_like(t) if mask is None else np.reshape(mask, t.shape).astype(float)
    weights = np.ones(len(z)) if weights is None else np.asarray(weights, float)
    values, slopes = BY_NAME[name](grid, t, mask, **options)
    dz = slopes * weights[:, np.newaxis, np.newaxis] / (len(z) * grid.shape[1])
    return values.mean(axis=(1, 2)) * weights, dz.reshape(z.shape)
