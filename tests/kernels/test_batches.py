import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.step.batches import gather_bytes, gather_floats, probe_finite
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import CURSOR, HALT, new_clock
from tests.kernels.harness import Bench, cuts, depths, seeds
from tests.reference import assert_close

ROWS, IN_TURN = 9, np.zeros(0, np.int64)


@given(seeds, cuts(parts=3), depths, st.integers(0, 4), st.booleans())
def test_gathering(seed, chunks, depth, cursor, shuffled):
    bench, clock = Bench(seed), new_clock()
    clock[CURSOR], order = cursor, bench.rng.permutation(ROWS) if shuffled else IN_TURN
    rows = (order if shuffled else np.arange(ROWS))[cursor : cursor + chunks.total]

    for gather, dtype in ((gather_floats, np.float32), (gather_bytes, np.uint8)):
        data, batch = bench.rng.integers(0, 255, (ROWS, depth)), bench.output(len(rows), depth)
        bench.run(gather, batch, bench.input(data, dtype), order, clock, depth, chunks)
        assert_close(batch, data[rows], 0)
    assert not clock[HALT]


def test_the_last_row_repeats_when_the_data_runs_out():
    bench = Bench(0)
    batch, data = bench.output(4, 2), bench.input([1, 2, 3, 4])
    bench.run(gather_floats, batch, data, IN_TURN, new_clock(), 2, cut(4, 4))
    assert batch.tolist() == [1, 2, 3, 4, 3, 4, 3, 4]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@given(depths, depths, st.integers(0, 1000))
def test_one_value_that_is_not_finite_is_found(bad, size, span, place):
    bench, chunks, clock = Bench(0), cut(size, span), new_clock()
    data = np.full(size, 3e38)
    data[place % size] = bad
    probes, data = bench.output(chunks.last), bench.input(data)
    bench.run(probe_finite, probes, data, chunks)
    assert np.flatnonzero(probes).tolist() == [place % size // span]

    bench.run(gather_floats, bench.output(size), data, IN_TURN, clock, 1, chunks)
    assert clock[HALT]
