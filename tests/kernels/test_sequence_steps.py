"""The passes that number, weigh, drop, pool and turn steps, on ragged batches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.sequence import pool, positions, steps
from jitnet.kernels.sequence.pool import FIRST, LAST, MAX, MEAN, SUM, Pooling
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import NOTHING
from jitnet.runtime.chunks import LiveChunks, cut, own_span, span
from jitnet.runtime.clock import FIRST_ROW, new_clock
from tests.kernels.harness import Bench, depths, seeds
from tests.reference import assert_close

# A sample of no steps is one of the rows that a plan has to spare.
ragged = st.lists(st.integers(0, 6), min_size=1, max_size=4).filter(any)


def starts_of(lengths):
    return np.append(0, np.cumsum(lengths)).astype(np.int64)


def live(count):
    """Return what a pass gets from a plan with room to spare: its last chunks are empty."""
    return LiveChunks.like(cut(35, 5), np.array([count])).now()


@pytest.mark.parametrize("parts", [1, 3])
def test_live_chunks_share_each_count_of_items_exactly(parts):
    count = np.zeros(1, np.int64)
    planned = LiveChunks.like(cut(23, 5, parts), count)
    for count[0] in range(24):
        now = planned.now()
        assert (now.first, now.last, now.parts) == (0, 5 * parts, parts) and now.size <= 5
        spans = [own_span(now, chunk, 2) for chunk in range(now.last)]
        assert [i for each in spans for i in range(*each)] == list(range(2 * count[0]))
    count[0] = 6
    assert span(planned.now(), planned.last - 1, 1) == (6, 6)


@given(ragged, st.integers(1, 4), st.integers(1, 3), st.integers(1, 3), st.integers(-1, 3))
def test_where_windows_start(lengths, size, stride, dilation, before):
    slide, found = Slide(size, stride, dilation, before, 1), np.zeros(len(lengths) + 1, np.int64)
    steps.slide_starts(found, starts_of(lengths), slide)
    ends = [n if before < 0 else n + before + 1 - (size - 1) * dilation for n in lengths]
    assert np.diff(found).tolist() == [len(range(0, end, stride)) for end in ends]


@given(ragged, st.integers(0, 9))
def test_places(lengths, fed):
    bench, total = Bench(0), sum(lengths)
    places = bench.output(total)
    feds = fed * np.arange(len(lengths))
    bench.run(steps.number_steps, places, starts_of(lengths), feds, live(total))
    assert places.tolist() == [
        n + i for n, end in zip(feds, lengths, strict=True) for i in range(end)
    ]


@given(seeds, ragged, st.booleans(), st.booleans(), st.booleans())
def test_weights_in_a_loss(seed, lengths, weighs_samples, weighs_steps, is_mean):
    bench, total, rows = Bench(seed), sum(lengths), len(lengths)
    by_sample, by_step = bench.normal(rows * weighs_samples), bench.normal(total * weighs_steps)
    weights, count = bench.output(total), np.array([total] * is_mean, np.int64)
    inputs = bench.input(by_sample), bench.input(by_step), starts_of(lengths), count, rows
    bench.run(steps.weigh_steps, weights, *inputs, live(total))
    expected = np.repeat(by_sample if weighs_samples else np.ones(rows), lengths)
    assert_close(weights, expected * (by_step if weighs_steps else 1) * (rows / total) ** is_mean)


def dropout_masks(seed, lengths, width, first_row=0, stream=1):
    bench, starts, clock = Bench(0), starts_of(lengths), new_clock(seed)
    y, x = bench.output(starts[-1], width), bench.input(np.full((starts[-1], width), 3))
    clock[FIRST_ROW] = first_row
    bench.run(steps.dropout_steps, y, x, 0.25, clock, stream, starts, width, live(starts[-1]))
    return np.split(y, width * starts[1:-1])


@given(seeds, ragged, depths)
def test_a_samples_dropout_follows_from_its_row_alone(seed, lengths, width):
    for row, mask in enumerate(dropout_masks(seed, lengths, width)):
        assert set(mask) <= {0, 4}
        np.testing.assert_array_equal(mask, dropout_masks(seed, [7], width, row)[0][: mask.size])


def test_dropout_has_its_rate_and_differs_between_samples_and_streams():
    masks = np.array([*dropout_masks(0, [15, 15], 67), *dropout_masks(0, [15], 67, stream=2)])
    assert (masks == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert np.abs(np.corrcoef(masks) - np.eye(3)).max() < 0.1


def test_a_session_remembers_steps_after_the_earlier_ones():
    bench, (firsts, stops) = Bench(0), np.full((2, 3), -1)
    cache, x = bench.writable(np.full(16, 9)), bench.input(np.arange(6))
    starts, fed, room = starts_of([1, 2, 0]), np.array([3, 1, 0]), np.array([4])
    bench.run(steps.remember_steps, cache, firsts, stops, x, starts, fed, room, 2)
    assert cache.tolist() == [*[9] * 6, 0, 1, 9, 9, 2, 3, 4, 5, 9, 9]
    assert (firsts.tolist(), stops.tolist()) == ([0, 4, 8], [4, 7, 8])


def shares(window, how):
    """Return how much each step of a window gives to each channel of its output."""
    place, count = np.arange(len(window))[:, None], len(window)
    if how == MAX:
        return place == window.argmax(axis=0)
    return {MEAN: 1 / count, SUM: 1, FIRST: place == 0, LAST: place == count - 1}[how]


def check_pool(seed, lengths, pooling):
    bench, starts, (how, depth, size, stride) = Bench(seed), starts_of(lengths), pooling[:4]
    windows = [
        [slice(at, at + size) for at in range(start, start + n - size + 1, stride)]
        if size
        else [slice(start, start + n)]
        for start, n in zip(starts[:-1], lengths, strict=True)
    ]
    out_starts = starts_of(list(map(len, windows)))
    x, dy = bench.normal(starts[-1], depth).round(), bench.normal(out_starts[-1], depth)  # ties
    expected_y, expected_dx = np.zeros_like(dy), np.zeros_like(x)
    for number, window in enumerate(each for sample in windows for each in sample):
        if window.stop > window.start:
            expected_y[number] = (shares(x[window], how) * x[window]).sum(axis=0)
            expected_dx[window] += shares(x[window], how) * dy[number]
    y, dx = bench.output(*dy.shape), bench.output(*x.shape)
    winners = bench.output(*dy.shape) if how == MAX else NOTHING
    geometry = starts, out_starts, pooling, cut(len(lengths), 2)
    bench.run(pool.pool_steps_forward, y, winners, bench.input(x), *geometry)
    bench.run(pool.pool_steps_backward, dx, bench.input(dy), winners, *geometry)
    assert_close(y, expected_y)
    assert_close(dx, expected_dx)


@pytest.mark.parametrize("how", [MEAN, SUM, MAX, FIRST, LAST])
@given(seeds, ragged, depths)
def test_pools_over_all_steps(how, seed, lengths, depth):
    check_pool(seed, lengths, Pooling(how, depth))


@pytest.mark.parametrize("how", [MEAN, MAX])
@given(seeds, ragged, depths, st.integers(1, 3), st.integers(1, 4))
def test_pools_over_windows(how, seed, lengths, depth, size, stride):
    check_pool(seed, lengths, Pooling(how, depth, size, stride))


def test_a_nan_wins_a_max_pool_wherever_it_is():
    bench = Bench(0)
    y, x = bench.writable(np.zeros(4)), bench.input(np.where(np.eye(3, 4), np.nan, -5))
    geometry = starts_of([3]), starts_of([1]), Pooling(MAX, 4), cut(1, 1)
    bench.run(pool.pool_steps_forward, y, NOTHING, x, *geometry)
    np.testing.assert_array_equal(y, [np.nan, np.nan, np.nan, -5])


@pytest.mark.parametrize("how", [MEAN, SUM, MAX, FIRST, LAST])
@given(seeds, st.lists(st.integers(1, 4), min_size=2, max_size=4), depths)
def test_pooling_a_piece_at_a_time(how, seed, pieces, depth):
    bench, fed = Bench(seed), 0
    x, memory = bench.normal(sum(pieces), depth), bench.output(depth, dtype=np.float64)
    for count in pieces:
        new, so_far = x[fed : fed + count], x[: fed + count]
        y = bench.writable((shares(new, how) * new).sum(axis=0))
        bench.run(pool.pool_so_far, y, memory, starts_of([count]), np.array([fed]), how)
        assert_close(y, (shares(so_far, how) * so_far).sum(axis=0), scale=1)
        fed += count


@given(seeds, st.integers(1, 9), depths)
def test_sines_and_cosines_side_by_side(seed, count, width):
    bench, speeds = Bench(seed), 1e4 ** -(np.arange(0, width, 2) / width)
    places, waves = bench.rng.integers(0, 2**24, count), bench.output(count, width)
    bench.run(positions.waves_at, waves, bench.input(places), speeds, width, False, live(count))
    angles = np.outer(places, speeds.repeat(2)[:width])
    assert_close(waves, np.where(np.arange(width) % 2, np.cos(angles), np.sin(angles)), scale=1)


@given(seeds, st.integers(1, 9), st.integers(1, 3), depths)
def test_turning_and_turning_back_in_place(seed, count, heads, half):
    bench, speeds, width = Bench(seed), 1e4 ** -(np.arange(half) / half), 2 * half
    places, x = bench.rng.integers(0, 999, count), bench.normal(count, heads, width)
    waves, y = bench.output(count, width), bench.output(*x.shape)
    bench.run(positions.waves_at, waves, bench.input(places), speeds, width, True, live(count))
    bench.run(positions.rotate, y, bench.input(x), waves, 1.0, heads, width, live(count))
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * np.outer(places, speeds))[:, None]
    assert_close(y, np.concatenate([turned.real, turned.imag], axis=-1))
    bench.run(positions.rotate, y, y, waves, -1.0, heads, width, live(count))
    assert_close(y, x)
