import numpy as np
import pytest

from jitnet.kernels.sequence.attention import (
    ALL,
    KEY_RUN,
    QUERIES,
    Heads,
    attention_backward,
    attention_forward,
    block_size,
    sum_bias_gradients,
)
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import FIRST_ROW, new_clock
from jitnet.runtime.native.target import JIT_DISABLED
from tests.kernels.harness import Bench
from tests.kernels.test_sequence_steps import starts_of
from tests.reference import assert_close

BUCKETS = np.array([3, 3, 1, 0, 2, 2, 1])  # by distance, from -3 to 3


class Passes:
    """Both passes, for samples with so many queries and keys. Arrays are (steps, heads, width)."""

    def __init__(self, queries, keys, *, causal=False, window=ALL, scale=None, **more):
        self.starts, self.clock = (starts_of(queries), starts_of(keys)), new_clock(3)
        self.reach, self.scale = (window - 1, 0 if causal else window - 1), scale
        self.options = more.get("rate", 0.0), 1, min(max(keys), sum(self.reach) + QUERIES)
        self.biases, self.samples = more.get("biases", np.zeros(0)), len(queries)
        self.clock[FIRST_ROW] = more.get("first_row", 0)

    def run(self, kernel, shapes, inputs, parts=1, size=2):
        (_, count, width), key_heads = inputs[0].shape, inputs[-1].shape[1]
        sizes = count, count // key_heads, width, self.scale or width**-0.5
        bench, heads = Bench(0), Heads(*sizes, *self.reach, *self.options)
        is_backward, (starts, key_starts) = kernel is attention_backward, self.starts
        chunks = cut(self.samples * (key_heads if is_backward else count), size, parts)
        outputs = [bench.output(*shape) for shape in shapes]
        self.dbiases = np.full(self.samples * self.biases.size, np.nan)
        scratch = bench.output((1 + is_backward) * chunks.last * block_size(heads))
        given = *map(bench.input, (*inputs, self.biases)), BUCKETS, starts
        given += key_starts[:-1], key_starts[1:], self.clock, heads, chunks
        bench.run(kernel, *outputs, *[self.dbiases] * is_backward, scratch, *given)
        return [each.reshape(shape) for each, shape in zip(outputs, shapes, strict=True)]

    def forward(self, q, k, v, parts=1, size=2):
        return self.run(attention_forward, [q.shape], (q, k, v), parts, size)[0]

    def backward(self, dy, *qkv):
        return self.run(attention_backward, [each.shape for each in qkv], (dy, *qkv))


def reference(dy, q, k, v, causal=False, window=ALL, scale=None, biases=None):
    """Return y, dq, dk, dv and the biases' gradient for one sample."""
    scale, key_heads, group = scale or q.shape[-1] ** -0.5, k.shape[1], q.shape[1] // k.shape[1]
    k, v = k.repeat(group, axis=1), v.repeat(group, axis=1)
    distances = np.arange(len(k)) - np.arange(len(k) - len(q), len(k))[:, None]
    buckets, dbiases = BUCKETS[distances.clip(-3, 3) + 3], np.zeros((4, q.shape[1]))
    bias = 0 if biases is None else biases[buckets].transpose(2, 0, 1)
    p = np.exp(np.einsum("qhw,khw->hqk", q, k) * scale + bias)
    p *= (abs(distances) < window) & (distances <= (0 if causal else ALL))
    p /= p.sum(axis=-1, keepdims=True)
    dp = np.einsum("qhw,khw->hqk", dy, v)
    ds = p * (dp - (p * dp).sum(axis=-1, keepdims=True))
    np.add.at(dbiases, buckets, ds.transpose(1, 2, 0))
    by_query = [np.einsum("hqk,khw->qhw", *pair) for pair in ((p, v), (ds * scale, k))]
    by_key = (np.einsum("hqk,qhw->khw", *pair) for pair in ((ds * scale, q), (p, dy)))
    by_group = (each.reshape(len(k), key_heads, group, k.shape[2]).sum(2) for each in by_key)
    return *by_query, *by_group, dbiases[None]


LONG = [3 * QUERIES + 5, 0, 2, QUERIES]


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "key_heads", "width", "options"),
    [
        ([1], [1], 1, 1, 1, {}),
        ([3, 0, 5], [3, 0, 5], 3, 3, 5, {"causal": True}),
        ([2, 0, 4, 1], [17, 3, 0, 1], 2, 2, 17, {}),
        ([2, 0, 4, 1], [17, 3, 0, 1], 6, 2, 3, {"scale": 0.1}),
        ([1, 3], [9, 18], 1, 1, 8, {"causal": True}),
        ([QUERIES + 2, 2], [QUERIES + 2, 2], 1, 1, 3, {"causal": True}),
        ([2 * QUERIES + 1], [5], 2, 2, 2, {}),
        (LONG, LONG, 4, 2, 3, {"causal": True, "window": 7}),
        (LONG, LONG, 2, 1, 3, {"window": QUERIES + 3}),
        (LONG, LONG, 1, 1, 2, {"window": 1}),
        ([1, 3], [50, 18], 2, 1, 8, {"causal": True, "window": 4, "biases": True}),
        ([1, 1], [3 * KEY_RUN + 1, KEY_RUN], 6, 2, 19, {"window": 2 * KEY_RUN + 3, "biases": True}),
        (LONG, LONG, 3, 3, 2, {"biases": True, "scale": 2.0}),
    ],
)
def test_outputs_and_gradients(rng, queries, keys, heads, key_heads, width, options):
    if "biases" in options:
        options = options | {"biases": rng.normal(size=(4, heads))}
    passes = Passes(queries, keys, **options)
    dy, q = rng.normal(size=(2, sum(queries), heads, width))
    k, v = rng.normal(size=(2, sum(keys), key_heads, width))
    samples = (np.split(x, passes.starts[n // 2][1:-1]) for n, x in enumerate((dy, q, k, v)))
    results = (reference(*each, **options) for each in zip(*samples, strict=True))
    *expected, dbiases = map(np.concatenate, zip(*results, strict=True))
    found = passes.forward(q, k, v), *passes.backward(dy, q, k, v)
    for one, other in zip(found, expected, strict=True):
        assert_close(one, other, scale=abs(other).max() or 1)
    if "biases" in options:
        sum_bias_gradients(total := np.empty(4 * heads, np.float32), passes.dbiases, len(queries))
        assert_close(total, dbiases.sum(axis=0).ravel())
    np.testing.assert_array_equal(passes.forward(q, k, v, parts=2), found[0])


@pytest.mark.parametrize("size", [1, 5, 100])
def test_lone_queries_with_more_heads_than_a_block_has_rows(rng, size):
    q, k, v = rng.normal(size=(3, 4, QUERIES + 3, 2))
    passes = Passes([1, 1], [3, 1])
    y = passes.forward(q[:2], k, v, size=size)
    assert_close(y, np.concatenate([reference(q[:1], q[:1], k[:3], v[:3])[0], v[3:]]))
    np.testing.assert_array_equal(y, passes.forward(q[:2], k, v, parts=2))


def test_a_lone_query_sums_very_many_like_values_accurately():
    v = np.full((100 if JIT_DISABLED else 500_000, 1, 1), 0.7)
    assert Passes([1], [len(v)]).forward(v[:1], v, v) == pytest.approx(0.7, 2e-5)


def test_heads_of_keys_repeat_and_do_not_tile():
    v = np.reshape([10.0, 20], (1, 2, 1))
    assert Passes([1], [1]).forward(np.ones((1, 4, 1)), v, v).ravel().tolist() == [10, 10, 20, 20]


def test_the_causal_mask_aligns_at_the_end():
    v = np.reshape([1.0, 2, 3, 4], (4, 1, 1))
    assert Passes([2], [4], causal=True).forward(0 * v[:2], v, v).ravel() == pytest.approx([2, 2.5])


def test_huge_scores_choose_one_key():
    x = np.reshape([1e3, -2e3, 3e3], (3, 1, 1))
    assert Passes([3], [3], causal=True).forward(x, x, x).ravel().tolist() == [1e3, -2e3, 3e3]


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 5}])
def test_gradients_under_dropout_match_finite_differences(rng, options):
    lengths, step = [QUERIES + 2, 3], 1e-2
    passes = Passes(lengths, lengths, rate=0.4, **options)
    dy, *qkv = rng.normal(size=(4, sum(lengths), 2, 2))
    for number, gradient in enumerate(passes.backward(dy, *qkv)):
        change = np.zeros_like(qkv)
        change[number] = step * np.sign(gradient) * rng.uniform(size=gradient.shape)
        difference = passes.forward(*(qkv + change)) - passes.forward(*(qkv - change))
        assert (gradient * change[number]).sum() == pytest.approx((difference * dy).sum() / 2, 1e-3)


def test_dropout_scales_the_weights_that_it_keeps_and_follows_the_row():
    def weights(samples, **options):
        """With equal scores, and values that are one-hot, the output is the weights."""
        v = np.tile(np.eye(16)[:, None], (samples, 2, 1))
        passes = Passes([16] * samples, [16] * samples, rate=0.25, **options)
        return passes.forward(0 * v, 0 * v, v)

    both = weights(2)
    assert np.unique(both) == pytest.approx([0, 1 / 16 / 0.75])
    assert (both == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert len(np.unique(both.reshape(64, 16), axis=0)) > 56  # each query and head has its own
    np.testing.assert_array_equal(weights(1, first_row=1), both[16:])


def test_a_sample_with_no_keys_gives_zeros_and_spoils_no_gradient():
    passes, q = Passes([2, 2], [2, 0]), np.arange(1.0, 5).reshape(4, 1, 1)
    y, (dx, dk, dv) = passes.forward(q, q[:2], q[:2]), passes.backward(q**0, q, q[:2], q[:2])
    dx[:2] += dk + dv
    assert y.ravel() == pytest.approx([1.731059, 1.880797, 0, 0], abs=1e-6)
    assert dx.ravel() == pytest.approx([0.178157, 2.123449, 0, 0], abs=1e-6)
