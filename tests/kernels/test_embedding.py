import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.embedding import NONE, embedding_backward, embedding_forward
from jitnet.runtime.chunks import cut
from tests.kernels.harness import GUARD, Bench, cuts, depths, seeds
from tests.reference import assert_close, layers


def both_passes(bench, ids, w, dy, pad, samples, table):
    rows, width = w.shape
    y, dw, given = bench.output(*dy.shape), bench.output(*w.shape), bench.input(ids)
    bench.run(embedding_forward, y, given, bench.input(w), width, samples)
    # Each chunk ends with its last row's sum, and each link is written by one chunk alone.
    sums = bench.output(table.last, width, dtype=np.float64)
    latest, earlier = (np.full(size + 2 * GUARD, 2**40) for size in (rows, len(ids)))
    links = latest[GUARD:-GUARD], earlier[GUARD:-GUARD]
    bench.run(
        embedding_backward,
        dw,
        sums,
        *links,
        bench.input(dy),
        given,
        np.zeros(1, np.int64),
        pad,
        samples,
        table,
    )
    for guarded in (latest, earlier):
        assert {*guarded[:GUARD], *guarded[-GUARD:]} == {2**40}
    return y, dw


@given(seeds, st.integers(1, 30), cuts(), depths, st.booleans())
def test_rows_and_their_gradients(seed, count, table, width, padded):
    bench, rows = Bench(seed), table.total
    ids, pad = bench.rng.integers(0, rows, count), seed % rows if padded else NONE
    w, dy = bench.normal(rows, width), bench.normal(count, width)
    expected, backward = layers.embedding(w, ids, pad)
    y, dw = both_passes(bench, ids, w, dy, pad, cut(count, 7), table)
    assert_close(y, expected, 0)
    assert_close(dw, backward(dy), 1e-6)


@given(seeds, cuts(), depths)
def test_no_id_is_an_address_outside_the_table(seed, table, width):
    bench, rows = Bench(seed), table.total
    ids = np.array([np.nan, np.inf, -np.inf, -1, -0.5, rows, rows + 1, 2**31, 2**63, -3e38, 3e38])
    w, dy = bench.normal(rows, width), bench.normal(len(ids), width)
    expected, backward = layers.embedding(w, np.zeros(len(ids)))
    y, dw = both_passes(bench, ids, w, dy, NONE, cut(len(ids), 4), table)
    assert_close(y, expected, 0)
    assert_close(dw, backward(dy), 1e-6)
