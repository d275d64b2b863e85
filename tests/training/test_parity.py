"""Ten steps of training against PyTorch in float64."""

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, unsettle
from tests.reference import assert_close

STEPS = 10


def compare(torch, twin, trainer, theirs, x, y, *, loss="cross_entropy", tolerance=2e-5):
    """Train both for two epochs of five batches, of which the last is short."""
    lr, size, scores = trainer.optimizer.lr, trainer.batch_size, []
    for step, start in enumerate([*range(0, len(x), size)] * 2):
        if callable(lr):
            theirs.param_groups[0]["lr"] = lr(step)
        outputs, targets = twin(x[start : start + size]), torch.tensor(y[start : start + size])
        score = getattr(torch.nn.functional, loss)(outputs, targets)
        score = score + twin.penalty(trainer.l1, trainer.l2)
        theirs.zero_grad()
        score.backward()
        if trainer.clip_value:
            torch.nn.utils.clip_grad_value_(twin.parameters, trainer.clip_value)
        if trainer.clip_norm:
            torch.nn.utils.clip_grad_norm_(twin.parameters, trainer.clip_norm)
        theirs.step()
        scores.append(score.item())

    history = trainer.fit(x, y, epochs=2, shuffle=False)
    assert len(scores) == trainer.steps == STEPS
    np.testing.assert_allclose(history.scores, scores, rtol=tolerance)
    assert_close(trainer.net.params, twin.params, tolerance)
    assert_close(trainer.net.forward(x).w, twin(x, train=False).detach(), tolerance)


OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8}),
    ("Nesterov", {"lr": 0.1}),
    *(
        (name, {})
        for name in ("Adam", "AdamW", "Adamax", "NAdam", "Adagrad", "Adadelta", "RMSprop")
    ),
    *(
        (name, {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-2})
        for name in ("Adam", "AdamW", "Adamax")
    ),
    ("NAdam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-2, "momentum_decay": 0.5}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "eps": 1e-2}),
    ("Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 1e-2}),
    ("RMSprop", {"lr": 0.02, "alpha": 0.8, "eps": 1e-2, "momentum": 0.5}),
]


@pytest.mark.parametrize("decay", [{}, {"weight_decay": 0.1}], ids=["plain", "decay"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizers_and_their_defaults(torch, Twin, rng, name, options, decay):
    net = unsettle(mlp(jn.LayerNorm()), rng)
    twin, ours = Twin(net), getattr(jn, name)(**options, **decay)
    if name == "Nesterov":
        name, options = "SGD", options | {"momentum": 0.9, "nesterov": True}
    theirs = getattr(torch.optim, name)(twin.parameters, **options, **decay)
    compare(torch, twin, jn.Trainer(net, ours, batch_size=5), theirs, *blobs(23), tolerance=5e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"l1": 0.02},
        {"l2": 0.2},
        {"clip_value": 0.05},
        {"clip_norm": 0.5},
        {"clip_norm": 100},
        {"l1": 0.02, "l2": 0.2, "clip_value": 0.1, "clip_norm": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.5}), ("AdamW", {"eps": 0.01})]
)
def test_penalties_clipping_and_a_schedule(torch, Twin, rng, name, options, settings):
    net, options = unsettle(mlp(jn.LayerNorm()), rng), options | {"weight_decay": 0.1}
    twin, ours = Twin(net), getattr(jn, name)(jn.schedules.Cosine(0.1, STEPS), **options)
    theirs = getattr(torch.optim, name)(twin.parameters, **options)
    compare(torch, twin, jn.Trainer(net, ours, batch_size=5, **settings), theirs, *blobs(23))


def normed(layer):
    return [layer, jn.BatchNorm(), jn.Activation("relu")]


# The input shape, the batch size and the layers. Most are large enough to be shared among threads.
NETS = {
    "mlp": (130, 64, [jn.Dense(257, activation="relu"), jn.Dense(65, activation="gelu")]),
    "lenet": (
        (20, 18, 1),
        16,
        [
            *(jn.Conv(8, 5, pad="same", activation="relu"), jn.MaxPool(2)),
            *(jn.Conv(16, 5, pad="same", activation="relu"), jn.MaxPool(3)),
        ],
    ),
    "residual": (
        (9, 10, 3),
        8,
        [
            *normed(jn.Conv(16, 3, pad=1, bias=False)),
            jn.Residual([*normed(jn.Conv(16, 3, pad=1)), jn.Conv(16, 3, pad=1)], activation="relu"),
            jn.Residual(
                [jn.Conv(24, 3, stride=2, pad=1), jn.BatchNorm()],
                shortcut=[jn.Conv(24, 1, stride=2)],
            ),
            jn.GlobalAvgPool(),
        ],
    ),
    "separable": (
        (9, 8, 12),
        12,
        [
            *normed(jn.Conv(12, 3, pad=1, groups=12)),
            jn.Conv(20, 1, activation="silu"),
            jn.AvgPool(2),
        ],
    ),
    "convnetjs": ((7, 7, 2), 3, [jn.Conv(6, 3), jn.LRN(3, alpha=0.5), jn.Maxout(2), jn.Dense(9)]),
}


@pytest.mark.parametrize("name", NETS)
def test_whole_nets(torch, Twin, rng, name):
    shape, size, layers = NETS[name]
    net = jn.Net(shape, [*layers, jn.Dense(10)], loss="cross_entropy", seed=0)
    x, y = rng.normal(size=(5 * size - 1, *net.input_shape)), rng.integers(0, 10, 5 * size - 1)
    twin = Twin(net)
    torch.nn.functional.cross_entropy(twin(x[:2]), torch.tensor(y[:2])).backward()
    assert_close(net.gradient_and_score(x[:2], y[:2], train=True)[0].flat, twin.grads)

    theirs = torch.optim.SGD(twin.parameters, 0.01, 0.9)
    trainer = jn.Trainer(net, jn.SGD(0.01, momentum=0.9), batch_size=size, l2=1e-3)
    compare(torch, twin, trainer, theirs, x, y, tolerance=1e-4)


def test_an_autoencoder(torch, Twin, rng):
    layers = [jn.Conv(4, 3, stride=2, activation="elu"), jn.Upsample(3), jn.Conv(2, 3, pad=1)]
    net = jn.Net((6, 9, 2), [*layers, jn.Crop((0, (1, 2)))], loss="mse", seed=0)
    twin, x = Twin(net), rng.random((19, 6, 9, 2))
    trainer, theirs = (
        jn.Trainer(net, jn.Adam(0.01), batch_size=4),
        torch.optim.Adam(twin.parameters, 0.01),
    )
    compare(torch, twin, trainer, theirs, x, x, loss="mse_loss")
