"""Windows with several horizons, and of several series."""

import numpy as np
import pytest

from jitnet.datasets import windows


@pytest.mark.parametrize("every_step", [False, True])
@pytest.mark.parametrize("horizon", [2, [1], [5, 0, 2], range(1, 4), np.array([2, 3])], ids=str)
@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("lengths", [[20], [15, 15], [11, 3, 30, 9]], ids=str)
def test_windows_are_those_of_a_plain_loop(rng, lengths, shape, horizon, every_step):
    series, xs, ys = [rng.normal(size=(length, *shape)) for length in lengths], [], []
    for values in series:
        for stop in range(4, len(values) - np.max(horizon) + 1, 3):
            ahead = [-values[step + np.asarray(horizon)] for step in range(stop - 4, stop)]
            ahead = np.reshape(ahead, (4, -1)) if np.ndim(horizon) else ahead
            xs.append(values[stop - 4 : stop]), ys.append(ahead if every_step else ahead[-1])
    options = {"horizon": horizon, "stride": 3, "every_step": every_step}
    x, y = windows(series, 4, targets=[-values for values in series], **options)
    assert (x.tolist(), y.tolist()) == (np.array(xs).tolist(), np.array(ys).tolist())
    assert np.array_equal(windows(series, 4, **options)[1], -y)


@pytest.mark.parametrize(
    ("series", "shape"),
    [
        (list(range(9)), (6, 3)),
        (np.ones((9, 5)).tolist(), (6, 3, 5)),
        (list(np.ones((9, 2))), (6, 3, 2)),
        (list(np.ones((9, 5))), (18, 3)),
        (np.ones((2, 9)).tolist(), (12, 3)),
        ([[1] * 5, [1] * 9], (8, 3)),
    ],
)
def test_a_list_of_steps_is_told_from_a_list_of_series(series, shape):
    assert windows(series, 3)[0].shape == shape


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (np.ones(9), {"horizon": []}, "at least one"),
        (np.ones(9), {"horizon": [1, -1]}, "horizon must be at least 0"),
        (np.ones(9), {"horizon": [1, 7]}, "series has 9 steps.*need 10"),
        ([np.ones(2), np.ones(3)], {}, "The longest series has 3 steps"),
        ([np.ones((9, 2)), np.ones((8, 3))], {}, "Series 1: its steps"),
        ([np.ones(9), np.ones(8)], {"targets": np.ones(17)}, "targets must be a list of as many"),
        ([np.ones(9), np.ones(8)], {"targets": [np.ones(9)] * 2}, "Series 1: series has 8 steps"),
        (np.ones((5, 9)).tolist(), {}, "may be 5 series of 9 steps, or one of 5"),
    ],
)
def test_mistakes_are_named(series, options, message):
    with pytest.raises(ValueError, match=message):
        windows(series, 3, **options)
