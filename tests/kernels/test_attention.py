import numpy as np
import pytest

from jitnet.kernels.sequence.attention import (
    QUERIES,
    Heads,
    attention_backward,
    attention_forward,
    block_size,
)
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import FIRST_ROW, new_clock
from tests.kernels.harness import Bench
from tests.kernels.test_sequence_steps import starts_of
from tests.reference import assert_close


class Passes:
    """Both passes, for samples with so many queries and keys. Arrays are (steps, heads, width)."""

    def __init__(self, queries, keys, *, causal=False, rate=0.0, first_row=0):
        self.starts, self.clock = (starts_of(queries), starts_of(keys)), new_clock(3)
        self.options, self.samples = (causal, rate, 1, max(keys)), len(queries)
        self.clock[FIRST_ROW] = first_row

    def run(self, kernel, shapes, blocks, inputs, parts):
        bench, heads = Bench(0), Heads(*inputs[0].shape[1:], *self.options)
        chunks = cut(self.samples * heads.count, 2, parts)
        outputs = [bench.output(*shape) for shape in shapes]
        scratch = bench.output(blocks * chunks.last * block_size(heads))
        given = *map(bench.input, inputs), *self.starts, self.clock, heads, chunks
        bench.run(kernel, *outputs, scratch, *given)
        return [each.reshape(shape) for each, shape in zip(outputs, shapes, strict=True)]

    def forward(self, q, k, v, parts=1):
        return self.run(attention_forward, [q.shape], 1, (q, k, v), parts)[0]

    def backward(self, dy, *qkv):
        return self.run(attention_backward, [each.shape for each in qkv], 2, (dy, *qkv), 1)


def reference(dy, q, k, v, causal):
    """Return y, dq, dk and dv for one sample."""
    scale = q.shape[-1] ** -0.5
    p = np.exp(np.einsum("qhw,khw->hqk", q, k) * scale)
    p = np.tril(p, len(k) - len(q)) if causal else p
    p /= p.sum(axis=-1, keepdims=True)
    dp = np.einsum("qhw,khw->hqk", dy, v)
    ds = p * (dp - (p * dp).sum(axis=-1, keepdims=True)) * scale
    by_query = [np.einsum("hqk,khw->qhw", *pair) for pair in ((p, v), (ds, k))]
    return *by_query, *(np.einsum("hqk,qhw->khw", *pair) for pair in ((ds, q), (p, dy)))


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "width", "causal"),
    [
        ([1], [1], 1, 1, False),
        ([3, 0, 5], [3, 0, 5], 3, 5, True),
        ([2, 0, 4, 1], [17, 3, 0, 1], 2, 17, False),
        ([1, 3], [9, 18], 1, 8, True),
        ([QUERIES + 2, 2], [QUERIES + 2, 2], 1, 3, True),
        ([2 * QUERIES + 1], [5], 2, 2, False),
    ],
)
def test_outputs_and_gradients(rng, queries, keys, heads, width, causal):
    passes = Passes(queries, keys, causal=causal)
    dy, q, k, v = (rng.normal(size=(sum(n), heads, width)) for n in (queries, queries, keys, keys))
    samples = (np.split(x, passes.starts[n // 2][1:-1]) for n, x in enumerate((dy, q, k, v)))
    expected = zip(*(reference(*each, causal) for each in zip(*samples, strict=True)), strict=True)
    found = passes.forward(q, k, v), *passes.backward(dy, q, k, v)
    for one, other in zip(found, expected, strict=True):
        assert_close(one, np.concatenate(other))
    np.testing.assert_array_equal(passes.forward(q, k, v, parts=2), found[0])


def test_huge_scores_choose_one_key():
    x = np.reshape([1e3, -2e3, 3e3], (3, 1, 1))
    assert Passes([3], [3], causal=True).forward(x, x, x).ravel().tolist() == [1e3, -2e3, 3e3]


@pytest.mark.parametrize("causal", [False, True])
def test_gradients_under_dropout_match_finite_differences(rng, causal):
    lengths, step = [QUERIES + 2, 3], 1e-2
    passes = Passes(lengths, lengths, causal=causal, rate=0.4)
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
