import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from jitnet.kernels.noise import dropout
from jitnet.kernels.resize import Frame
from jitnet.kernels.step.augment import augment
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import FIRST_ROW, SEED, STEP, new_clock
from tests.kernels.harness import Bench, cuts, depths, seeds, sides
from tests.reference import assert_close, layers

few = st.integers(0, 2)


def kept(size, rate=0.5, clock=None, stream=1):
    y, clock = np.empty(size, np.float32), new_clock(7) if clock is None else clock
    dropout(y, np.ones(size, np.float32), rate, clock, stream, size, cut(1, 1))
    return y > 0


@given(seeds, cuts(), depths, st.sampled_from([0.0, 0.25, 0.875]))
def test_dropout_scales_what_it_keeps_however_the_batch_is_cut(seed, chunks, width, rate):
    bench, clock = Bench(seed), new_clock(seed)
    x, y = bench.normal(chunks.total * width), bench.output(chunks.total, width)
    bench.run(dropout, y, bench.input(x), rate, clock, 1, width, chunks)
    assert_close(y, x * kept(x.size, rate, clock) / (1 - rate), 1e-6)


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share(rate):
    size = 10_000
    assert abs(kept(size, rate).mean() - (1 - rate)) <= 4 * np.sqrt(rate * (1 - rate) / size)


def test_dropout_masks_are_independent():
    size, masks = 4096, [kept(4096), kept(4096, stream=2)]
    for counter in (SEED, STEP, FIRST_ROW):
        clock = new_clock(7)
        clock[counter] += 1
        masks.append(kept(size, clock=clock))
    masks += [np.roll(masks[0], shift) for shift in (1, 2, 8, 16)]
    assert abs(np.corrcoef(masks) - np.eye(len(masks))).max() < 4.5 / np.sqrt(size)


@given(seeds, cuts(), sides, sides, depths, few, few, few, few, st.booleans())
def test_augment_gives_an_allowed_window(
    seed, chunks, height, width, depth, taller, wider, shift_y, shift_x, flip
):
    bench = Bench(seed)
    x = bench.normal(chunks.total, height + taller, width + wider, depth)
    frame = Frame(*x.shape[1:], height, width, shift_y, shift_x)
    y = bench.output(chunks.total, height, width, depth)
    bench.run(augment, y, bench.input(x), frame, flip, new_clock(seed), 0, chunks)

    padded, _ = layers.pad(x, ((shift_y, shift_y), (shift_x, shift_x)))
    for source, result in zip(padded, y.reshape(-1, height, width, depth), strict=True):
        windows = sliding_window_view(source, result.shape).reshape(-1, *result.shape)
        allowed = [*windows, *windows[:, :, ::-1]] if flip else windows
        assert any(np.array_equal(window, result) for window in allowed)
