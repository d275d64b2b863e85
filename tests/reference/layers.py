"""Layers, on arrays of shape (n, k) or (n, height, width, channels).

A backward function returns dx or, for an operation on several arrays, a gradient for each.
"""

import itertools
import math

import numpy as np

from tests.reference.activations import activation

NO_PAD = (0, 0), (0, 0)
SHORTEST = 1e-12
GAIN = 0.5  # of a bin


def dense(x, w, b=0):
    rows = x.reshape(len(x), -1)
    return rows @ w + b, lambda dy: ((dy @ w.T).reshape(x.shape), rows.T @ dy, dy.sum(axis=0))


def pad(x, cells, value=0):
    y = np.pad(x, ((0, 0), *cells, (0, 0)), constant_values=value)
    return y, lambda dy: crop(dy, cells)[0]


def crop(x, cells):
    (top, bottom), (left, right) = cells
    return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right], lambda dy: pad(dy, cells)[0]


def margins(x, cells, size, stride, dilation=(1, 1)):
    """Turn "same" into cells, by TensorFlow's rule."""
    if cells != "same":
        return cells
    totals = [
        max((math.ceil(side / step) - 1) * step + (reach - 1) * gap + 1 - side, 0)
        for side, reach, step, gap in zip(x.shape[1:3], size, stride, dilation, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def taps(padded, size, stride, dilation=(1, 1)):
    """For each cell of the window, return the index of what it sees from all output positions."""
    down, across = (
        [slice(i * gap, side - (reach - 1 - i) * gap, step) for i in range(reach)]
        for side, reach, step, gap in zip(padded.shape[1:3], size, stride, dilation, strict=True)
    )
    return [(slice(None), rows, columns) for rows, columns in itertools.product(down, across)]


def conv(x, w, b=0, stride=(1, 1), cells=NO_PAD, dilation=(1, 1), groups=1):
    size = w.shape[:2]
    padded, unpad = pad(x, margins(x, cells, size, stride, dilation))
    seen = taps(padded, size, stride, dilation)
    # A grouped convolution is a full one whose weights are zero between groups.
    channels, filters = np.arange(x.shape[-1]), np.arange(w.shape[-1])
    linked = (channels // w.shape[2])[:, np.newaxis] == filters // (len(filters) // groups)
    full = np.tile(w.reshape(len(seen), *w.shape[2:]), (1, groups, 1)) * linked

    def backward(dy):
        dx, dw = np.zeros_like(padded), np.zeros_like(full)
        for cell, tap in enumerate(seen):
            dx[tap] += dy @ full[cell].T
            dw[cell] = np.tensordot(padded[tap], dy, ((0, 1, 2), (0, 1, 2))) * linked
        dw = dw.reshape(*size, groups, *w.shape[2:]).sum(axis=2)
        return unpad(dx), dw, dy.sum(axis=(0, 1, 2))

    return sum(padded[tap] @ full[cell] for cell, tap in enumerate(seen)) + b, backward


def transposed_margins(cells, size, stride, output_pad):
    """Return what to cut off the stamped windows on each side. Negative cells are added."""
    if cells == "same":
        totals = [reach - step for reach, step in zip(size, stride, strict=True)]
        return [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]
    return [(first, last - extra) for (first, last), extra in zip(cells, output_pad, strict=True)]


def conv_transpose(x, w, b=0, stride=(1, 1), cells=NO_PAD, output_pad=(0, 0)):
    size = w.shape[:2]
    cut = np.array(transposed_margins(cells, size, stride, output_pad))
    sides = (np.array(x.shape[1:3]) - 1) * stride + size
    stamped = np.zeros((len(x), *sides, w.shape[2]))
    seen, stamps = taps(stamped, size, stride), w.reshape(-1, *w.shape[2:])
    for tap, stamp in zip(seen, stamps, strict=True):
        stamped[tap] += x @ stamp.T
    grown, shrink = pad(stamped, np.maximum(-cut, 0))
    y, uncrop = crop(grown, np.maximum(cut, 0))

    def backward(dy):
        dz = shrink(uncrop(dy))
        dx = sum(dz[tap] @ stamp for tap, stamp in zip(seen, stamps, strict=True))
        dw = [np.tensordot(dz[tap], x, ((0, 1, 2), (0, 1, 2))) for tap in seen]
        return dx, np.reshape(dw, w.shape), dy.sum(axis=(0, 1, 2))

    return y + b, backward


def max_pool(x, size, stride, cells=NO_PAD):
    """The first of equal values wins."""
    padded, unpad = pad(x, margins(x, cells, size, stride), -np.inf)
    seen = taps(padded, size, stride)
    windows = np.stack([padded[tap] for tap in seen])
    winners = windows.argmax(axis=0)

    def backward(dy):
        dx = np.zeros_like(padded)
        for cell, tap in enumerate(seen):
            dx[tap] += dy * (winners == cell)
        return unpad(dx)

    return windows.max(axis=0), backward


def avg_pool(x, size, stride, cells=NO_PAD):
    cells = margins(x, cells, size, stride)
    (padded, unpad), (inside, _) = pad(x, cells), pad(np.ones_like(x), cells)
    seen = taps(padded, size, stride)
    counts = sum(inside[tap] for tap in seen)

    def backward(dy):
        dx = np.zeros_like(padded)
        for tap in seen:
            dx[tap] += dy / counts
        return unpad(dx)

    return sum(padded[tap] for tap in seen) / counts, backward


def global_avg_pool(x):
    share = np.ones_like(x) / (x.shape[1] * x.shape[2])
    return x.mean(axis=(1, 2)), lambda dy: share * dy[:, np.newaxis, np.newaxis]


def global_max_pool(x):
    """The first of equal values wins."""
    pixels = x.reshape(len(x), -1, x.shape[-1])
    won = pixels.argmax(axis=1)[:, np.newaxis] == np.arange(pixels.shape[1])[:, np.newaxis]
    return pixels.max(axis=1), lambda dy: (won * dy[:, np.newaxis]).reshape(x.shape)


def prelu(x, slope):
    gain = np.where(x > 0, 1, slope)
    return x * gain, lambda dy: (dy * gain, (dy * np.minimum(x, 0)).sum(all_but_channels(x)))


def maxout(x, group):
    used = x.shape[-1] // group * group
    grouped = x[..., :used].reshape(*x.shape[:-1], -1, group)
    won = grouped.argmax(axis=-1)[..., np.newaxis] == np.arange(group)

    def backward(dy):
        dx = np.zeros_like(x)
        dx[..., :used] = (won * dy[..., np.newaxis]).reshape(*x.shape[:-1], used)
        return dx

    return grouped.max(axis=-1), backward


def affine(x, scale, offset=0):
    return x * scale + offset, lambda dy: dy * scale


def reshape(x, shape):
    return x.reshape(len(x), *shape), lambda dy: dy.reshape(x.shape)


def upsample(x, factor):
    (n, height, width, depth), (tall, wide) = x.shape, factor
    y = x.repeat(tall, axis=1).repeat(wide, axis=2)
    return y, lambda dy: dy.reshape(n, height, tall, width, wide, depth).sum(axis=(2, 4))


def _blending(side, factor, align_corners):
    """Return the matrix from one axis of the input to that of the output."""
    places = (np.arange(side * factor) + 0.5) / factor - 0.5
    if align_corners:
        places = np.linspace(0, side - 1, side * factor)
    return np.stack([np.interp(places, np.arange(side), pixel) for pixel in np.eye(side)], axis=1)


def bilinear(x, factor, align_corners):
    down, across = (_blending(x.shape[1 + i], factor[i], align_corners) for i in (0, 1))

    def blend(down, across, values):
        return np.einsum("ih,jw,nhwc->nijc", down, across, values, optimize=True)

    return blend(down, across, x), lambda dy: blend(down.T, across.T, dy)


def all_but_channels(x):
    return tuple(range(x.ndim - 1))


def _normalize(x, gamma, beta, eps, axis, moments=None):
    def mean(values):
        return values.mean(axis=axis, keepdims=True)

    center, variance = moments or (mean(x), x.var(axis=axis, keepdims=True))
    std = np.sqrt(variance + eps)
    unit = (x - center) / std

    def backward(dy):
        dunit, others = dy * gamma, all_but_channels(x)
        if moments is None:
            dunit = dunit - mean(dunit) - unit * mean(dunit * unit)
        return dunit / std, (dy * unit).sum(axis=others), dy.sum(axis=others)

    return unit * gamma + beta, backward


def batch_norm(x, gamma, beta, eps, moments=None):
    """Use the given (mean, variance), or else the batch's."""
    return _normalize(x, gamma, beta, eps, all_but_channels(x), moments)


def running_moments(x, mean, variance, momentum):
    axis, kept = all_but_channels(x), 1 - momentum
    return kept * mean + momentum * x.mean(axis), kept * variance + momentum * x.var(axis, ddof=1)


def layer_norm(x, gamma, beta, eps):
    return _normalize(x, gamma, beta, eps, -1)


def rms_norm(x, gamma, eps):
    rms = np.sqrt((x**2).mean(axis=-1, keepdims=True) + eps)

    def backward(dy):
        drms = -(dy * gamma * x).sum(axis=-1, keepdims=True) / rms**2
        dx = dy * gamma / rms + drms * x / (rms * x.shape[-1])
        return dx, (dy * x / rms).sum(axis=all_but_channels(x))

    return x / rms * gamma, backward


def group_norm(x, gamma, beta, groups, eps):
    grouped = len(x), -1, groups, x.shape[-1] // groups
    unit, inner = _normalize(x.reshape(grouped), 1, 0, eps, (1, 3))
    unit, others = unit.reshape(x.shape), all_but_channels(x)

    def backward(dy):
        dx = inner((dy * gamma).reshape(grouped))[0].reshape(x.shape)
        return dx, (dy * unit).sum(axis=others), dy.sum(axis=others)

    return unit * gamma + beta, backward


def lrn(x, size, alpha, beta, k):
    channels = np.arange(x.shape[-1])
    offset = channels[:, np.newaxis] - channels
    near = ((offset >= -(size // 2)) & (offset <= (size - 1) // 2)) / size  # [neighbour, centre]
    base = k + alpha * x**2 @ near

    def backward(dy):
        dbase = -beta * dy * x * base ** (-beta - 1)
        return dy * base**-beta + 2 * alpha * x * (dbase @ near.T)

    return x * base**-beta, backward


def gather(x, indices):
    flat = np.pad(x.reshape(len(x), -1), ((0, 0), (0, 1)))  # an index of -1 finds this zero

    def backward(dy):
        dx = np.zeros_like(flat)
        np.add.at(dx, (slice(None), indices), dy)
        return dx[:, :-1].reshape(x.shape)

    return flat[:, indices], backward


def clip(x, low, high):
    y = np.clip(x, low, high)
    return y, lambda dy: dy * (y == x)


def spread(x, like):
    """Give each pixel of `like` the channels of a sample that has only one pixel."""
    if x.shape[:-1] == like.shape[:-1]:
        return x, lambda dy: dy
    y = np.broadcast_to(x.reshape(len(x), 1, 1, -1), (*like.shape[:-1], x.shape[-1]))
    return y, lambda dy: dy.sum(axis=(1, 2)).reshape(x.shape)


def add(*xs):
    return sum(xs), lambda dy: [dy] * len(xs)


def subtract(a, b):
    return a - b, lambda dy: [dy, -dy]


def multiply(*xs):
    return math.prod(xs), lambda dy: [dy * math.prod(xs[:i] + xs[i + 1 :]) for i in range(len(xs))]


def divide(a, b):
    return a / b, lambda dy: [dy / b, -dy * a / b**2]


def maximum(*xs):
    """The first of equal values wins."""
    winners = np.argmax(xs, axis=0)
    return np.max(xs, axis=0), lambda dy: [dy * (winners == i) for i in range(len(xs))]


def _total(x):
    return x.sum(axis=-1, keepdims=True)


def dot(a, b):
    return _total(a * b), lambda dy: [dy * b, dy * a]


def concat(*xs):
    ends = np.cumsum([x.shape[-1] for x in xs])
    return np.concatenate(xs, axis=-1), lambda dy: np.split(dy, ends[:-1], axis=-1)


def channels(x, start, stop):
    def backward(dy):
        dx = np.zeros_like(x)
        dx[..., start:stop] = dy
        return dx

    return x[..., start:stop], backward


def normalize(x):
    length = np.sqrt(_total(x**2))
    divisor = np.maximum(length, SHORTEST)
    return (
        x / divisor,
        lambda dy: dy / divisor - (length >= SHORTEST) * x * _total(x * dy) / divisor**3,
    )


def gaussian_sample(x, noise):
    mean, log_var = np.split(x, 2, axis=-1)
    offset = np.exp(log_var / 2) * noise
    return mean + offset, lambda dy: np.concatenate([dy, dy * offset / 2], axis=-1)


def embedding(w, ids, pad=None):
    ids = ids.astype(int).ravel()

    def backward(dy):
        dw = np.zeros_like(w)
        np.add.at(dw, ids[ids != pad], dy[ids != pad])
        return dw

    return w[ids], backward


def bins(x, numbers, lows, highs, means):
    reads = np.arange(x.shape[1])[:, np.newaxis] == numbers
    filled, backward = clip((x @ reads - lows) / (highs - lows), 0, 1)
    return GAIN * (filled - means), lambda dy: GAIN * backward(dy) / (highs - lows) @ reads.T


def attention(q, k, v, bias, causal, mask=1, scale=None, window=None):
    """On one sample's (heads, steps, width). `mask` scales the weights, as dropout does."""
    scale = scale or q.shape[-1] ** -0.5
    scores = scale * q @ k.swapaxes(1, 2) + bias
    back = np.subtract.outer(*map(np.arange, scores.shape[1:]))
    is_seen = (abs(back) < (window or np.inf)) & ((back >= 0) | (not causal))
    p, unweigh = activation(np.where(is_seen, scores, -np.inf), "softmax")

    def backward(dy):
        dscores = scale * unweigh(dy @ v.swapaxes(1, 2) * mask)
        dv = (p * mask).swapaxes(1, 2) @ dy
        return dscores @ k, dscores.swapaxes(1, 2) @ q, dv, dscores / scale

    return p * mask @ v, backward


def angles(steps, width, base=10_000, scaling=None):
    speeds = base ** -(np.arange(0, width, 2) / width)
    if scaling:
        factor, low, high, original = scaling
        kept = np.clip((original / (2 * np.pi / speeds) - low) / (high - low), 0, 1)
        speeds = kept * speeds + (1 - kept) * speeds / factor
    return np.outer(np.arange(steps), speeds)


def rotate(x, *waves, sign=1):
    """The halves of each head, (heads, steps, width), are real and imaginary parts."""
    real, imaginary = np.split(x, 2, axis=-1)
    turned = (real + 1j * imaginary) * np.exp(1j * sign * angles(*x.shape[1:], *waves))
    return np.concatenate([turned.real, turned.imag], axis=-1), lambda dy: rotate(
        dy, *waves, sign=-sign
    )[0]
