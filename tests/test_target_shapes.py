"""Custom losses whose target is not shaped like the output, or that have none."""

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp
from tests.reference import assert_close

X, _ = blobs(11)
LEVELS = np.array([0.1, 0.5, 0.9])


class Quantiles(jn.losses.CustomLoss):
    def target_shape(self, output_shape):
        return *output_shape[:-1], 1

    def value(self, output, target):
        return (output - target) * self.gradient(output, target)

    def gradient(self, output, target):
        return (output > target) - LEVELS


class Triplet(jn.losses.CustomLoss):
    """The outputs are an anchor's distances to a like sample and to an unlike one."""

    def target_shape(self, output_shape):
        return None

    def value(self, output, target):
        assert target is None
        return np.maximum(output[:, 0] - output[:, 1] + 0.2, 0)

    def gradient(self, output, target):
        return np.outer(self.value(output, target) > 0, [1, -1])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("grid", [(), (2, 3)])
def test_a_quantile_loss(torch, Twin, rng, grid, masked):
    net = jn.Net((*grid, 5), [jn.Conv(3, 1) if grid else jn.Dense(3)], loss=Quantiles(), seed=0)
    x, y, twin = rng.normal(size=(11, *grid, 5)), rng.normal(size=(11, *grid)), Twin(net)
    mask, levels = rng.random(y.shape) < (0.7 if masked else 1), torch.tensor(LEVELS)
    gap = torch.tensor(y[..., None]) - twin(x)
    loss = torch.maximum(levels * gap, (levels - 1) * gap)[torch.tensor(mask)].sum() / (
        11 * mask.mean()
    )
    loss.backward()
    y[~mask], mask = np.nan, mask if masked else None
    history = jn.Trainer(net, jn.SGD(0)).fit(x, y, mask=mask, validation=(x, y, None, mask))
    assert history["loss"] + history["val_loss"] == pytest.approx([loss.item()] * 2, rel=1e-5)
    assert_close(net.grads, twin.grads)
    if not masked:
        assert_close(net.gradient_and_score(x, y)[0].flat, twin.grads)


def test_what_a_quantile_loss_cannot_do_is_named():
    trainer = jn.Trainer(mlp(loss=Quantiles()), jn.SGD())
    with pytest.raises(ValueError, match=r"y has shape \(11, 3\); expected shape \(11, 1\)"):
        trainer.fit(X, X[:, :3])
    with pytest.raises(ValueError, match="no target is like an output"):
        trainer.fit(X, X[:, 0], validation=0.2, metrics=["mae"])
    with pytest.raises(ValueError, match="no target is like an output"):
        trainer.net.evaluate(X, X[:, 0])


@pytest.mark.parametrize("named", [False, True])
def test_a_net_whose_only_loss_has_no_target_needs_no_y(torch, Twin, named):
    row, x = mlp(outputs=2, loss=Triplet()), jn.Input(5)
    twin = Twin(row)
    loss = torch.relu(twin(X) @ torch.tensor([1.0, -1.0]).double() + 0.2).mean()
    loss.backward()
    net, loss = row, pytest.approx(loss.item(), rel=1e-5)
    if named:
        gaps = jn.Block(row.layers)(x)
        net = jn.Net.from_graph({"x": x}, {"gaps": gaps}, loss=Triplet(), weights="keep")
    trainer, given = jn.Trainer(net, jn.SGD(0)), {"x": X} if named else X

    def own_loop():
        net.forward(given)
        return net.backward()

    for way in (
        lambda: trainer.fit(given)["loss"][0],
        lambda: trainer.fit(given, sample_weight=np.ones(11))["loss"][0],
        lambda: trainer.fit([(given, None)], validation=(given, None))["val_loss"][0],
        lambda: trainer.step(given, None),
        lambda: net.gradient_and_score(given, None)[1],
        own_loop,
    ):
        net.grads[:] = 0
        assert way() == loss
        assert_close(net.grads, twin.grads)
    assert net.mean_loss(given, None) == loss
    held_out = trainer.fit(given, validation=0.2, shuffle=False)["val_loss"][0]
    assert held_out == pytest.approx(net.mean_loss({"x": X[9:]} if named else X[9:], None))
    for factor in ("y", "mask"):
        with pytest.raises(ValueError, match=f"{factor} must be None"):
            trainer.step(given, **{"y": None, factor: np.ones(11)})
