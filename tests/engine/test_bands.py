"""A lone image is shared among threads in bands of its lines."""

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close
from tests.robustness.random_nets import one_thread


def mobile_net(height, width):
    image = jn.Input((height, width, 3))
    x = jn.Rescale(0.5, offset=0.1)(jn.Conv(24, 3, pad=1, activation="hardswish")(image))
    for size, stride in (3, 1), (5, 1), (3, 2):
        wide = jn.BatchNorm()(jn.PReLU()(jn.Conv(100, 1)(x)))
        wide = jn.Conv(100, size, stride=stride, pad=size // 2, groups=100)(wide)
        gates = jn.Dense(100, activation="sigmoid")(jn.GlobalAvgPool()(wide))
        narrow = jn.Conv(24, 1, pad="same")(jn.Multiply()(jn.Clip(-1, 2)(wide), gates))
        x = jn.Add()(x, narrow) if stride == 1 else jn.LayerNorm()(narrow)
    x = jn.Maximum()(x, jn.Conv(24, 3, pad=1, groups=24)(x))  # which reads what it is joined to
    pooled = jn.MaxPool(2)(jn.Concat()(x, jn.Conv(6, 1, groups=2)(x)))
    return jn.Net.from_graph(image, jn.Conv(5, 1, activation="softmax")(pooled), seed=0)


def stages_of(predictor):
    (program,) = predictor._inference._idle[0].kept.values()
    return len(program._program._compiled[0].tables[2]) - 1


@pytest.mark.parametrize(
    ("rows", "height", "width"), [(1, 64, 48), (1, 37, 29), (1, 28, 28), (1, 4, 300), (3, 6, 7)]
)
def test_it_gives_the_references_result_on_any_threads(rows, height, width, rng):
    net, x = mobile_net(height, width), rng.normal(size=(rows, height, width, 3))
    net.params[:] += rng.normal(0, 0.05, net.params.size)
    expected, predictor = reference.run(net, x).prediction, jn.Predictor(net)
    assert_close(net.predict(x), expected)
    assert_close(shared := predictor.predict(x), expected)
    with one_thread():
        assert jn.Predictor(net).predict(x).tobytes() == shared.tobytes()


def test_a_large_image_is_gathered_and_checked_whole(rng):
    predictor = jn.Predictor(jn.Net((151, 149, 3), [jn.Rescale(2)]))
    x = rng.normal(size=(1, 151, 149, 3)).astype(np.float32)
    np.testing.assert_array_equal(predictor.predict(x), 2 * x)
    pixels = rng.integers(256, size=x.shape, dtype=np.uint8)
    np.testing.assert_array_equal(predictor.predict(pixels), 2.0 * pixels)
    x[0, -1, -1, -1] = np.nan
    with pytest.raises(ValueError, match=r"(?i)nan"):
        predictor.predict(x)


def test_threads_meet_only_before_a_pass_that_reads_other_lines():
    block = [jn.Conv(96, 1, activation="hardswish"), jn.Conv(96, 3, pad=1, groups=96)]
    layers = [jn.Residual([*block, jn.Rescale(2), jn.Conv(16, 1)]), jn.Conv(16, 1)]
    predictor = jn.Predictor(jn.Net((32, 32, 16), layers))
    predictor.predict(np.ones((32, 32, 16)))
    assert stages_of(predictor) == 3  # the first only gathers x
