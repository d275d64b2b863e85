import numpy as np
import pytest

import jitnet as jn
from jitnet.kernels.bins import bins_backward, bins_forward
from jitnet.runtime import cut
from tests.engine.plans import as_run
from tests.reference import assert_close


@pytest.mark.parametrize("counts", [(1,), (3, 0, 17, 0), (0, 40)])
@pytest.mark.parametrize("rows", [1, 7])
def test_bins_are_an_interpolation_and_have_its_slope(counts, rows, rng):
    edges = [np.cumsum(rng.uniform(0.1, 1, count + 1)).astype(np.float32) for count in counts]
    x = np.column_stack([rng.uniform(-1, each[-1] + 1, rows) for each in edges]).astype(np.float32)
    means, dy = rng.random(sum(counts)), rng.normal(size=(rows, sum(counts))).astype(np.float32)

    def reference(x):
        bins = [(i, each[k : k + 2]) for i, each in enumerate(edges) for k in range(len(each) - 1)]
        return (np.column_stack([np.interp(x[:, i], ends, [0, 1]) for i, ends in bins]) - means) / 2

    lows, inverses = [each[:-1] for each in edges], [1 / np.diff(each) for each in edges]
    table = np.concatenate([*lows, *inverses, means]).astype(np.float32)
    shared = x.ravel(), table, np.cumsum([0, *counts]), cut(rows, 3)
    y, dx = np.full_like(dy, np.nan), np.full_like(x, np.nan)
    bins_forward.bind(y.ravel(), *shared).run()
    bins_backward.bind(dx.ravel(), dy.ravel(), *shared).run()

    steps = 1e-7 * np.eye(len(counts))
    slopes = [((reference(x + h) - reference(x - h)) * dy).sum(axis=1) / 2e-7 for h in steps]
    assert_close(y, reference(x))
    assert_close(dx, np.transpose(slopes))


@pytest.mark.parametrize(
    ("rows", "units", "bins", "bias"), [(1, 3, 5, True), (37, 67, 40, False), (2100, 17, 24, True)]
)
def test_a_dense_layer_on_running_sums_gives_what_it_does_on_the_bins(rows, units, bins, bias, rng):
    def frame(rows, spread):
        numbers = {name: spread * rng.lognormal(size=rows) - spread for name in "abc"}
        return numbers | {"flag": rng.integers(0, 2, rows), "kind": rng.choice(list("xyz"), rows)}

    layers = [jn.Dense(units, activation="relu", bias=bias), jn.Dense(1)]
    table = jn.Table(frame(300, 1), bins=bins)
    net = jn.Net(table, layers, loss="mse", seed=0, scale_targets=False)
    x, y = frame(rows, 2), rng.normal(size=rows)
    assert "BinnedDense" in [type(node.op).__name__ for _, node in as_run(net._graph).steps]
    assert_close(net.predict(x), net.forward(x).to_array())
    gradient, loss = net.gradient_and_score(x, y)
    assert_close(jn.Trainer(net, jn.SGD(0)).step(x, y), loss)
    assert_close(net.grads, gradient.flat)
