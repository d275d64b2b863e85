import numpy as np
import pytest

from jitnet.kernels.math import row_major, transposed
from jitnet.kernels.math.matmul import (
    BLOCK_ROWS,
    BLOCK_TERMS,
    TALLEST_TILE,
    WIDEST_PANEL,
    multiply_panels,
    pack_panels,
    panels_size,
)
from tests.kernels.harness import Bench
from tests.reference import assert_close


@pytest.mark.parametrize(("add", "flipped"), [(False, False), (True, True)])
@pytest.mark.parametrize(
    ("rows", "terms", "columns"),
    [
        (1, 1, 1),
        (3, 7, 17),
        (TALLEST_TILE + 1, 5, WIDEST_PANEL + 1),
        (2, 3, 2 * WIDEST_PANEL + 5),
        (2, BLOCK_TERMS + 3, WIDEST_PANEL + 3),
        (BLOCK_ROWS, 2, 3),
    ],
)
def test_a_product_with_packed_panels(rows, terms, columns, add, flipped):
    bench = Bench(0)
    a, b, before = (
        bench.normal(rows, terms),
        bench.normal(terms, columns),
        bench.normal(rows, columns),
    )
    stored = b.T if flipped else b
    matrix = row_major(
        bench.input(np.append([np.nan] * 3, stored)), 3, *stored.shape, stored.shape[1]
    )
    panels = bench.output(panels_size(terms, columns))
    bench.run(pack_panels, panels, transposed(matrix) if flipped else matrix)
    c = bench.writable(before) if add else bench.output(rows, columns)
    bench.run(multiply_panels, c, bench.input(a), bench.input(panels), rows, terms, columns, add)
    assert_close(c, a @ b + add * before)
