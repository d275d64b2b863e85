import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from jitnet.kernels.dense import dense_backward_input, dense_backward_weights, dense_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.math.matmul import BLOCK_ROWS, BLOCK_TERMS, WIDEST_PANEL
from jitnet.runtime.chunks import cut
from jitnet.runtime.native.target import JIT_DISABLED
from tests.kernels.harness import CLAMP, Bench, blocks, seeds, summed
from tests.reference import assert_close, layers

sizes = st.integers(1, 12 if JIT_DISABLED else 70)


@given(seeds, sizes, sizes, sizes, sizes, st.integers(1, 8), st.booleans(), st.booleans())
# Past the edge of a cache block in each direction.
@example(0, BLOCK_ROWS + 19, 3, 2, 1000, 1, True, True)
@example(0, 2, BLOCK_TERMS + 7, 3, 1000, 2, True, True)
@example(0, 2, 3, max(BLOCK_TERMS, 3 * WIDEST_PANEL) + 5, 1000, 3, True, False)
@example(0, 5, 256, 4 * WIDEST_PANEL + 1, 1000, 1, True, False)  # for dW, X is copied
@example(0, 9, 5 * WIDEST_PANEL, 5 * WIDEST_PANEL, 1000, 4, True, False)
def test_dense(seed, n, inputs, units, block, parts, bias, clamped):
    bench, chunks = Bench(seed), cut(n, block, parts)
    x, w, dz = bench.normal(n, inputs), bench.normal(inputs, units), bench.normal(n, units)
    b = bench.normal(units * bias)
    expected, backward = layers.dense(x, w, b if bias else 0)
    expected_dx, expected_dw, expected_db = backward(dz)
    x, w, b, dz = map(bench.input, (x, w, b, dz))

    z, epilogue = bench.output(n, units), CLAMP if clamped else NO_EPILOGUE
    bench.run(dense_forward, z, x, w, b, epilogue, inputs, units, chunks)
    assert_close(z, np.clip(expected, *epilogue), scale=inputs**0.5)

    dx = bench.output(n, inputs)
    bench.run(dense_backward_input, dx, dz, w, inputs, units, chunks)
    assert_close(dx, expected_dx, scale=units**0.5)

    size = w.size + b.size
    partials = bench.output(blocks(chunks), size)
    bench.run(dense_backward_weights, partials, size, dz, x, inputs, units, chunks)
    assert_close(summed(partials, chunks), np.append(expected_dw, expected_db)[:size], scale=n**0.5)


def test_an_epilogue_passes_a_nan_on():
    bench = Bench(0)
    z, x, w, b = bench.output(1), bench.input([np.nan]), bench.input([1]), bench.input([])
    bench.run(dense_forward, z, x, w, b, CLAMP, 1, 1, cut(1, 1))
    assert np.isnan(z[0])
