import numpy as np
import pytest

import jitnet as jn
from jitnet import losses
from tests import reference
from tests.nets import blobs, mlp
from tests.reference import assert_close
from tests.reference.activations import softmax

ROWS, DEPTH = 6, 11
KINDS = {
    "real": lambda noise: 2 * noise,
    "positive": np.exp,
    "indices": lambda noise: noise.argmax(axis=-1),
    "soft": softmax,
    "bits": lambda noise: 1.0 * (noise > 0),
    "signs": np.sign,
    "counts": lambda noise: np.round(abs(2 * noise)),
}
# The loss, what its outputs and targets are like, and the same in `torch.nn.functional`.
CASES = [
    ("cross_entropy", "real", "indices", lambda F, z, t: F.cross_entropy(z, t)),
    ("cross_entropy", "real", "soft", lambda F, z, t: F.cross_entropy(z, t)),
    (
        losses.CrossEntropy(label_smoothing=0.1),
        "real",
        "indices",
        lambda F, z, t: F.cross_entropy(z, t, label_smoothing=0.1),
    ),
    ("binary_cross_entropy", "real", "bits", lambda F, *a: F.binary_cross_entropy_with_logits(*a)),
    ("svm", "real", "indices", lambda F, z, t: DEPTH * F.multi_margin_loss(z, t)),
    (
        losses.SVM(margin=2),
        "real",
        "indices",
        lambda F, z, t: DEPTH * F.multi_margin_loss(z, t, margin=2),
    ),
    ("mse", "real", "real", lambda F, z, t: F.mse_loss(z, t)),
    ("half_squared_error", "real", "real", lambda F, z, t: DEPTH / 2 * F.mse_loss(z, t)),
    ("mae", "real", "real", lambda F, z, t: F.l1_loss(z, t)),
    ("huber", "real", "real", lambda F, z, t: F.huber_loss(z, t)),
    (losses.Huber(delta=2.5), "real", "real", lambda F, z, t: F.huber_loss(z, t, delta=2.5)),
    ("hinge", "real", "signs", lambda F, z, t: F.relu(1 - z * t).mean()),
    ("squared_hinge", "real", "bits", lambda F, z, t: F.relu(1 - z * (2 * t - 1)).square().mean()),
    ("kl_divergence", "soft", "soft", lambda F, z, t: F.kl_div(z.log(), t, reduction="batchmean")),
    ("poisson", "positive", "counts", lambda F, z, t: F.poisson_nll_loss(z, t, log_input=False)),
    (losses.Poisson(log_input=True), "real", "counts", lambda F, z, t: F.poisson_nll_loss(z, t)),
    ("cosine", "real", "real", lambda F, z, t: 1 - F.cosine_similarity(z, t).mean()),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[2]}")


def loss_and_slope(loss, z, y, layers=()):
    vol = jn.Vol.from_array(np.array(z, np.float32))
    net = jn.Net(np.shape(z)[1:], layers, loss=loss)
    net.forward(vol)
    value = net.backward(y)
    assert net.mean_loss(z, y) == pytest.approx(value, rel=1e-6)
    return value, vol.dw.reshape(np.shape(z))


def test_every_named_loss_has_a_case():
    gaussians = {"gaussian_kl", "gaussian_nll"}  # whose targets are not like their outputs
    assert {case[0] for case in CASES} >= set(losses.NAMED) - gaussians


@each_case
def test_against_pytorch(torch, rng, case):
    loss, outputs, targets, theirs = case
    z, y = (KINDS[kind](rng.normal(size=(ROWS, DEPTH))) for kind in (outputs, targets))
    inputs = torch.tensor(z, requires_grad=True)
    expected = theirs(torch.nn.functional, inputs, torch.tensor(y))
    expected.backward()
    value, slope = loss_and_slope(loss, z, y)
    assert value == pytest.approx(expected.item(), rel=1e-5)
    assert_close(slope, inputs.grad)


@each_case
def test_a_weighted_and_masked_step_on_image_outputs(rng, case):
    loss, outputs, targets, _ = case
    activation = {"soft": "softmax", "positive": "softplus"}.get(outputs)
    net = jn.Net((3, 4, 2), [jn.Conv(DEPTH, 2, activation=activation)], loss=loss, seed=0)
    x, shape = rng.normal(size=(ROWS, 3, 4, 2)), (ROWS, *net.output_shape)
    y = KINDS[targets](rng.normal(size=shape))
    factors = {"sample_weight": rng.uniform(0, 2, ROWS), "mask": rng.random(shape) < 0.7}
    expected, before = reference.run(net, x, y, **factors), net.params.copy()
    assert jn.Trainer(net, jn.SGD(1)).step(x, y, **factors) == pytest.approx(expected.loss, 1e-5)
    assert_close(net.params, before - expected.grads, 2e-6)


@pytest.mark.parametrize("layers", [[], [jn.Activation("softmax")]], ids=["logits", "softmax"])
@pytest.mark.parametrize(("label", "value", "slope"), [(0, 0, [0, 0]), (1, 1000, [1, -1])])
def test_cross_entropy_of_extreme_logits(layers, label, value, slope):
    result = loss_and_slope("cross_entropy", [[1000, 0]], [label], layers)
    assert (result[0], result[1].tolist()) == (value, [slope])


@pytest.mark.parametrize("layers", [[], [jn.Activation("sigmoid")]], ids=["logits", "sigmoid"])
def test_binary_cross_entropy_of_extreme_logits(layers):
    value, slope = loss_and_slope("binary_cross_entropy", [[1000], [-1000]], [0, 0], layers)
    assert (value, slope.tolist()) == (500, [[0.5], [0]])


def test_flat_targets_are_never_broadcast():
    assert loss_and_slope("mse", [[1], [2], [3]], [1, 2, 3])[0] == 0
    with pytest.raises(ValueError, match=r"y has shape \(3,\); expected shape \(3, 3\)"):
        loss_and_slope("mse", np.eye(3), [1, 2, 3])


@pytest.mark.parametrize(
    ("loss", "link"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_a_final_link_is_merged_with_its_loss(loss, link):
    x, y = blobs()
    endings = [jn.Dense(3)], [jn.Dense(3, activation=link)], [jn.Dense(3), jn.Activation(link)]
    results = []
    for layers in endings:
        net = jn.Net(5, layers, loss=loss, seed=0)
        gradient, score = net.gradient_and_score(x, y)
        scores = jn.Trainer(net, jn.SGD(0.5)).fit(x, y, epochs=3).scores
        outputs = net.predict(x), jn.Predictor(net).predict(x)
        results.append([score, *gradient.flat, *scores, *np.ravel(outputs), net.mean_loss(x, y)])
    assert_close(results[1:], [results[0]] * 2, 1e-6)


@pytest.mark.parametrize(
    ("loss", "link", "shape"),
    [("binary_cross_entropy", "sigmoid", (3, 1, 1)), ("cross_entropy", "softmax", (1, 1, 3))],
)
def test_a_link_is_merged_through_reshapes(loss, link, shape):
    x, y = blobs()
    targets, results = np.eye(3)[y], []
    for activation in (None, link):
        layers = [jn.Dense(3, activation=activation), jn.Reshape(3), jn.Reshape(shape)]
        net = jn.Net(5, layers, loss=loss, seed=0)
        gradient, score = net.gradient_and_score(x, targets)
        scores = jn.Trainer(net, jn.SGD(0.5)).fit(x, targets, epochs=3).scores
        results.append([score, *gradient.flat, *scores, *net.predict(x).flat])
    assert_close(*results, 1e-6)


def test_a_softmax_over_other_channels_is_not_merged():
    layers = [jn.Activation("softmax"), jn.Reshape((1, 2, 2))]
    x = np.array([[1.0, 2, 3, 5]])
    expected = softmax(softmax(x).reshape(1, 1, 2, 2))
    assert_close(jn.Net(4, layers, loss="cross_entropy").predict(x), expected)


def test_a_log_rate_is_evaluated_as_a_rate():
    net, counts = jn.Net(1, [], loss=losses.Poisson(log_input=True)), np.array([1, 4, 9])
    assert net.evaluate(np.log(counts), counts).mae < 1e-5


class NumpyMSE(jn.CustomLoss):
    def value(self, output, target):
        return (output - target) ** 2 / output.shape[1]

    def gradient(self, output, target):
        return 2 * (output - target) / output.shape[1]


class NumpyCrossEntropy(jn.CustomLoss):
    task = "classes"

    def value(self, output, target):
        return -(target * np.log(softmax(output))).sum(axis=1)

    def gradient(self, output, target):
        return softmax(output) - target


@pytest.mark.parametrize(
    ("own", "name"), [(NumpyMSE(), "mse"), (NumpyCrossEntropy(), "cross_entropy")]
)
def test_an_own_loss_trains_as_the_built_in_one_does(rng, own, name):
    (x, y), options = blobs(), {"sample_weight": rng.random(24)}
    if name == "mse":
        y, options["mask"] = rng.normal(size=(24, 3)), rng.random((24, 3)) < 0.5
    results = []
    for net in (mlp(loss=own), mlp(loss=name)):
        trainer = jn.Trainer(net, jn.SGD(0.1), batch_size=7)
        history = trainer.fit(x, y, epochs=2, validation=(x[:19], y[:19]), **options)
        gradient, score = net.gradient_and_score(x, y)
        results.append([*net.params, *np.ravel(list(history.values())), *gradient.flat, score])
    assert_close(*results)


def test_mistakes_in_an_own_loss_are_explained():
    x, y = blobs()
    with pytest.raises(ValueError, match="under a mask, value must return a term for each output"):
        jn.Trainer(mlp(loss=NumpyCrossEntropy()), jn.SGD(0.1)).step(x, y, mask=np.ones((24, 3)))
    averaged = type("Averaged", (NumpyMSE,), {"value": lambda self, output, target: output.mean()})
    with pytest.raises(ValueError, match=r"Averaged's value has shape \(24,\), got .* \(\)"):
        mlp(loss=averaged()).mean_loss(x, np.eye(3)[y])


def test_an_unknown_or_unsuitable_loss_is_explained():
    with pytest.raises(ValueError, match=r"loss must be one of cross_entropy, .*got 'nll'"):
        mlp(loss="nll")
    with pytest.raises(ValueError, match='for a single output, use loss="binary_cross_entropy"'):
        mlp(outputs=1)
