import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.embedding import densify, sparse_backward_weights, sparse_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.step.batches import gather_ragged, gather_starts
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import CURSOR, HALT, new_clock
from tests.kernels.harness import CLAMP, Bench, cuts, depths, seeds
from tests.reference import assert_close

IN_TURN = np.zeros(0, np.int64)
SPARE = 3  # entries of room that no row uses


def random_rows(bench, rows, width):
    """Return entries, starts and the dense rows. Some are empty, and columns may repeat."""
    lengths = bench.rng.integers(0, 5, rows)
    columns, values = bench.rng.integers(0, width, lengths.sum()), bench.normal(lengths.sum())
    dense = np.zeros((rows, width))
    np.add.at(dense, (np.repeat(np.arange(rows), lengths), columns), values)
    entries = np.vstack([np.column_stack([columns, values]), np.full((SPARE, 2), np.nan)])
    return bench.input(entries), np.cumsum([0, *lengths]), dense


def weight_gradient(bench, entries, starts, dz, width, bias, chunks):
    units = dz.shape[1]
    grads, sums = bench.output(width + bias, units), bench.output(chunks.last, units, dtype=float)
    links = np.full(width, 2**40), np.full(entries.size // 2, 2**40)
    operands = bench.input(dz), entries, starts, np.zeros(1, np.int64), units, chunks
    bench.run(sparse_backward_weights, grads, sums, *links, *operands)
    return grads


@given(seeds, cuts(), depths, depths, st.booleans(), st.sampled_from([NO_EPILOGUE, CLAMP]))
def test_forward(seed, chunks, width, units, bias, epilogue):
    bench = Bench(seed)
    entries, starts, x = random_rows(bench, chunks.total, width)
    w, b, z = bench.normal(width, units), bench.normal(units * bias), bench.output(len(x), units)
    operands = entries, starts, bench.input(w), bench.input(b), epilogue
    bench.run(sparse_forward, z, *operands, units, chunks)
    assert_close(z, np.clip(x @ w + (b if bias else 0), *epilogue))


@given(seeds, st.integers(1, 6), depths, depths, depths, st.booleans())
def test_backward(seed, rows, width, units, span, bias):
    bench = Bench(seed)
    (entries, starts, x), dz = random_rows(bench, rows, width), bench.normal(rows, units)
    grads = weight_gradient(bench, entries, starts, dz, width, bias, cut(width, span))
    assert_close(grads, np.hstack([x, np.ones((rows, int(bias)))]).T @ dz)


@given(seeds, cuts(), depths)
def test_densify(seed, chunks, width):
    bench = Bench(seed)
    entries, starts, expected = random_rows(bench, chunks.total, width)
    x = bench.output(chunks.total, width)
    bench.run(densify, x, entries, starts, width, chunks)
    assert_close(x, expected)


@pytest.mark.parametrize("column", [-1, 3, 1e30, np.nan])
def test_a_column_outside_the_row_counts_as_the_first(column):
    bench, starts = Bench(0), np.array([0, 1])
    entries, w, x, z = bench.input([column, 2]), [5, 6, 7], bench.output(3), bench.output(1)
    bench.run(densify, x, entries, starts, 3, cut(1, 1))
    operands = entries, starts, bench.input(w), bench.input([]), NO_EPILOGUE
    bench.run(sparse_forward, z, *operands, 1, cut(1, 1))
    grads = weight_gradient(bench, entries, starts, np.ones((1, 1)), 3, False, cut(3, 2))
    assert (x.tolist(), z.tolist(), grads.tolist()) == ([2, 0, 0], [10], [2, 0, 0])


def gathered(bench, data, spans, order, clock, capacity, chunks):
    width, starts = data.shape[1], np.full(chunks.total + 1, -1)
    batch, spans = bench.output(capacity, width), np.ravel(spans)
    gather_starts(starts, spans, order, clock, capacity, 0)
    bench.run(gather_ragged, batch, bench.input(data), starts, spans, order, clock, width, chunks)
    return batch.reshape(capacity, width), starts


@given(seeds, cuts(), depths, st.integers(0, 4), st.booleans())
def test_gathering_rows_of_unequal_length(seed, chunks, width, cursor, shuffled):
    bench, clock = Bench(seed), new_clock()
    clock[CURSOR], order = cursor, bench.rng.permutation(9) if shuffled else IN_TURN
    data, spans = bench.normal(6, width), np.sort(bench.rng.integers(0, 7, (9, 2)))
    chosen = (spans[order] if shuffled else spans)[cursor : cursor + chunks.total]
    expected = np.vstack([data[start:stop] for start, stop in chosen])

    batch, starts = gathered(bench, data, spans, order, clock, len(expected) + SPARE, chunks)
    assert starts.tolist() == [0, *np.cumsum(chosen[:, 1] - chosen[:, 0])]
    assert_close(batch[: len(expected)], expected, 0)
    assert np.isnan(batch[len(expected) :]).all()
    assert not clock[HALT]


@pytest.mark.parametrize(("capacity", "expected"), [(5, [0, 2, 5, 5, 5]), (3, [0, 2, 3, 3, 3])])
def test_rows_past_the_data_are_empty_and_none_outgrows_the_room(capacity, expected):
    data, spans = np.arange(5.0)[:, None], [[0, 2], [2, 5]]
    batch, starts = gathered(Bench(0), data, spans, IN_TURN, new_clock(), capacity, cut(4, 2))
    assert (batch.ravel().tolist(), starts.tolist()) == (list(range(capacity)), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_gathering_halts_at_a_value_that_is_not_finite(bad):
    data, clock = np.array([[1, 2], [3, bad]]), new_clock()
    gathered(Bench(0), data, [[0, 1]], IN_TURN, clock, 2, cut(1, 1))
    assert not clock[HALT]
    gathered(Bench(0), data, [[0, 2]], IN_TURN, clock, 2, cut(1, 1))
    assert clock[HALT]
