"""The passes that gather values and move steps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.channels import gather_backward, gather_forward, runs_of
from jitnet.kernels.sequence.steps import reverse_steps, shift_steps
from jitnet.runtime.chunks import cut
from tests.kernels.harness import Bench, cuts, depths, seeds, sides
from tests.reference import assert_close
from tests.reference.layers import gather

ragged = st.lists(st.integers(0, 6), min_size=1, max_size=5)


@given(seeds, cuts(), sides, depths)
def test_gather(seed, chunks, runs, longest):
    bench, size = Bench(seed), longest + 3
    firsts, lengths = bench.rng.integers(-1, 4, runs), bench.rng.integers(1, longest + 1, runs)
    pieces = [first + np.arange(n) * (first >= 0) for first, n in zip(firsts, lengths, strict=True)]
    indices = np.concatenate(pieces).astype(np.int32)
    x, dy = bench.normal(chunks.total, size), bench.normal(chunks.total, indices.size)
    expected, backward = gather(x, indices)

    y, dx = bench.output(*dy.shape), bench.output(*x.shape)
    totals = bench.output(chunks.last, size, dtype=np.float64)
    shared = *runs_of(indices), size, indices.size, chunks
    bench.run(gather_forward, y, bench.input(x), *shared)
    bench.run(gather_backward, dx, totals, bench.input(dy), *shared)
    np.testing.assert_array_equal(y, expected.ravel())
    assert_close(dx, backward(dy), 1e-7)


@pytest.mark.parametrize(
    ("indices", "sources", "bounds"),
    [
        ([4, 5, 6, 7, -1, -1, -1, 0, 1, 2], [4, -1, 0], [0, 4, 7, 10]),
        ([2, 1, 0, 0], [2, 1, 0, 0], []),
    ],
)
def test_only_long_runs_are_kept_as_runs(indices, sources, bounds):
    assert [each.tolist() for each in runs_of(np.int32(indices))] == [sources, bounds]


@given(seeds, ragged, depths, st.integers(-8, 8), st.integers(-3, 9))
def test_shifting_and_reversing_steps(seed, lengths, width, shift, growth):
    bench, out_lengths = Bench(seed), np.maximum(np.add(lengths, growth), 0)
    starts, out_starts = (np.cumsum([0, *each], dtype=np.int64) for each in (lengths, out_lengths))
    x, chunks = bench.normal(starts[-1], width), cut(len(lengths), 2)
    samples = np.split(x, starts[1:-1])

    y = bench.output(out_starts[-1], width)
    bench.run(shift_steps, y, bench.input(x), out_starts, starts, shift, width, chunks)
    pairs = zip(samples, out_lengths, strict=True)
    shifted = [np.pad(each, ((30, 30), (0, 0)))[30 - shift :][:count] for each, count in pairs]
    np.testing.assert_array_equal(y, np.concatenate(shifted).ravel())

    y = bench.output(*x.shape)
    bench.run(reverse_steps, y, bench.input(x), starts, width, chunks)
    np.testing.assert_array_equal(y, np.concatenate([each[::-1] for each in samples]).ravel())
