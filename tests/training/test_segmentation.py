"""Weights, masks, metrics and augmentation by pixel."""

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close
from tests.test_masked_targets import RelativeError

SHAPE = (7, 5, 6)  # rows, height, width
IGNORED = 255


class OwnCrossEntropy(jn.losses.CustomLoss):
    task = "classes"

    def value(self, output, target):
        return -target * np.log(softmax(output)) / output[0, ..., 0].size

    def gradient(self, output, target):
        return (softmax(output) - target) / output[0, ..., 0].size


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def one_hot(labels):
    """An ignored pixel is all zeros."""
    return labels[..., None] == np.arange(3)


# The loss, its outputs for each pixel, and how labels become its targets.
FORMS = {
    "indices": ("cross_entropy", 3, lambda labels: labels),
    "indices in a channel": ("cross_entropy", 3, lambda labels: labels[..., None]),
    "one-hot": ("cross_entropy", 3, one_hot),
    "one channel": ("binary_cross_entropy", 1, lambda labels: labels),
    "custom": (OwnCrossEntropy(), 3, lambda labels: labels),
}


def pixelwise(loss, depth, size=SHAPE[1:], first=()):
    return jn.Net((*size, 2), [*first, jn.Conv(depth, 1)], loss=loss, seed=0)


def images(rng, depth, ignoring=True):
    labels = rng.choice([0, 0, 0, *range(1, max(depth, 2))], SHAPE).astype(np.uint8)
    labels[(rng.random(SHAPE) < 0.3) & ignoring] = IGNORED
    return rng.normal(size=(*SHAPE, 2)), labels


def expected(net, x, labels, weights, mask):
    """Return the loss and the gradient of a 1x1 convolution, in float64."""
    own = net.layers[-1].params
    z = x @ own["W"][0, 0].astype(float) + own["b"]
    depth = z.shape[-1]
    p = softmax(z if depth > 1 else np.concatenate([0 * z, z], -1))
    truth, share = (
        labels[..., None] == np.arange(p.shape[-1]),
        weights[..., None] / np.count_nonzero(mask),
    )
    dz = ((p - truth) * share)[..., -depth:].reshape(-1, depth)
    return -(truth * np.log(p) * share).sum(), np.append(x.reshape(-1, 2).T @ dz, dz.sum(0))


@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked"])
@pytest.mark.parametrize("weighing", ["none", "dict", "list", "balanced"])
@pytest.mark.parametrize("form", FORMS)
def test_class_weights_and_masks_by_pixel(rng, form, weighing, masked):
    loss, depth, as_targets = FORMS[form]
    net, (x, labels) = pixelwise(loss, depth), images(rng, depth, masked)
    kept, by_sample = labels != IGNORED, rng.uniform(size=len(x))
    counts, listed = np.bincount(labels[kept]), [0.5, 3, 2][: max(depth, 2)]
    given, table = {
        "none": (None, [1, 1, 1]),
        "dict": ({1: 4}, [1, 4, 1]),
        "list": (listed, listed),
        "balanced": ("balanced", counts.mean() / counts),
    }[weighing]
    weights = np.take(table, labels, mode="clip") * kept * by_sample[:, None, None]
    value, grads = expected(net, x, labels, weights, kept)
    factors = {"class_weight": given, "sample_weight": by_sample, "mask": kept if masked else None}
    history = jn.Trainer(net, jn.SGD(0)).fit(x, as_targets(labels), **factors)
    assert history["loss"] == pytest.approx([value], rel=1e-5)
    assert_close(net.grads, grads)


def test_weights_and_masks_of_bytes_do_not_wrap_around(rng):
    net, (x, labels) = pixelwise("cross_entropy", 3), images(rng, 3)
    mask, weights = np.uint8(200) * (labels != IGNORED), np.full(len(x), 2, np.uint8)
    value, _ = expected(net, x, labels, 2.0 * mask, mask)
    score = jn.Trainer(net, jn.SGD(0)).step(x, labels, sample_weight=weights, mask=mask)
    assert score == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_an_ignored_label_outside_the_mask_is_named(rng, form):
    loss, depth, as_targets = FORMS[form]
    x, labels = images(rng, depth)
    mask, labels[4, 2, 3] = labels != IGNORED, IGNORED
    mask[4, 2, 3] = True
    with pytest.raises(ValueError, match=r"y: row 4\b"):
        jn.Trainer(pixelwise(loss, depth), jn.SGD()).fit(x, as_targets(labels), mask=mask)


@pytest.mark.parametrize("form", FORMS)
def test_iou_and_dice_are_scikit_learns_on_the_pixels_that_count(rng, form):
    metrics = pytest.importorskip("sklearn.metrics")
    loss, depth, as_targets = FORMS[form]
    net, (x, labels) = pixelwise(loss, depth), images(rng, depth)
    y, kept = as_targets(labels), labels != IGNORED
    pair = labels[kept], net.classify(x)[kept]
    iou, dice = (f(*pair, average="macro") for f in (metrics.jaccard_score, metrics.f1_score))
    batches = [(x[rows], y[rows], None, kept[rows]) for rows in (slice(3), slice(3, None))]
    for evaluation in (net.evaluate(x, y, mask=kept), net.evaluate(batches)):
        assert evaluation.count == kept.sum()
        assert (evaluation.iou, evaluation.dice) == pytest.approx((iou, dice))
        assert evaluation.iou_per_class == pytest.approx(metrics.jaccard_score(*pair, average=None))
    history = jn.Trainer(net, jn.SGD(0)).fit(
        x, y, mask=kept, validation=(x, y, None, kept), metrics=["iou", "dice"]
    )
    assert history["val_iou"] + history["val_dice"] == pytest.approx([iou, dice])
    assert history["val_loss"] == pytest.approx([expected(net, x, labels, kept, kept)[0]], rel=1e-5)


def test_iou_leaves_out_a_class_that_never_occurs_but_not_a_label():
    evaluation = jn.evaluation.Evaluation(range(3))
    evaluation.add([0, 0, 2], np.eye(3)[[0, 2, 2]])
    assert (evaluation.iou_per_class.tolist(), evaluation.iou) == ([0.5, 0, 0.5], 0.5)
    labels = jn.evaluation.MultiLabelEvaluation(range(2))
    labels.add([[1, 0], [1, 0]], [[0.9, 0.1], [0.2, 0.1]])
    assert (labels.iou_per_class.tolist(), labels.iou) == ([0.5, 0], 0.25)


class Camera(jn.CustomLayer):
    def output(self, x, train):
        if train:
            self.seen = x.astype(float)
        return x


AUGMENTS = {
    "flip": (jn.Augment(flip=True), SHAPE[1:]),
    "shift": (jn.Augment(shift=(1, 2)), SHAPE[1:]),
    "crop": (jn.Augment(crop=True), (3, 4)),
    "all": (jn.Augment(crop=True, shift=2, flip=True), (3, 4)),
}


@pytest.mark.parametrize("factors", ["none", "sample", "classes and pixels", "outputs"])
@pytest.mark.parametrize("form", ["indices", "one-hot", "one channel", "custom"])
@pytest.mark.parametrize("name", AUGMENTS)
def test_labels_weights_and_masks_move_with_the_image(rng, name, form, factors):
    """A pixel's first channel says where it came from, and is 0 where it was uncovered."""
    (augment, size), (loss, depth, as_targets) = AUGMENTS[name], FORMS[form]
    net, (x, labels) = pixelwise(loss, depth, size, [Camera()]), images(rng, depth, False)
    x[..., 0] = np.arange(1, labels.size + 1).reshape(SHAPE) / 256
    mask, by_sample = rng.choice([0, 0.5, 1], SHAPE), rng.uniform(size=len(x))
    given, weights = {
        "none": ({}, np.ones(SHAPE)),
        "sample": ({"sample_weight": by_sample}, np.ones(SHAPE) * by_sample[:, None, None]),
        "classes and pixels": ({"mask": mask, "class_weight": {1: 4}}, mask * 4.0 ** (labels == 1)),
        "outputs": ({"mask": mask[..., None].repeat(depth, -1)}, mask),
    }[factors]
    y, trainer = as_targets(labels), jn.Trainer(net, jn.SGD(0), augment=augment)
    history = trainer.fit(x, y, validation=(x, y, None, mask), **given)

    seen = net.layers[0].seen
    origin = np.rint(256 * seen[..., 0]).astype(int)
    assert (origin == 0).any() == any(augment.shift)
    moved = (np.append(0, each)[origin] for each in (labels, weights, weights))
    value, grads = expected(net, seen, *moved)
    assert history["loss"] == pytest.approx([value], rel=1e-5)
    assert_close(net.grads, grads)
    middle = np.s_[:, 1:4, 1:5] if augment.crop else np.s_[:]
    value, _ = expected(net, x[middle], labels[middle], mask[middle], mask[middle])
    assert history["val_loss"] == pytest.approx([value], rel=1e-5)


@pytest.mark.filterwarnings("ignore:(divide by zero|invalid value) encountered in divide")
def test_a_custom_loss_may_divide_by_targets_that_are_shifted():
    net, x = (
        jn.Net((5, 6, 2), [Camera(), jn.Conv(1, 1, init=0.0)], loss=RelativeError()),
        np.ones((*SHAPE, 2)),
    )
    score = jn.Trainer(net, jn.SGD(0), augment=jn.Augment(shift=2)).step(x, np.full(SHAPE, 3))
    assert not net.layers[0].seen.all()
    assert score == pytest.approx(30)  # the sum over a whole image, as without a shift


def test_images_of_numbers_with_a_mask_in_only_some_batches(rng):
    net, (x, labels) = pixelwise("mse", 2), images(rng, 2)
    mask, squares = labels != IGNORED, ((net.predict(x) - x) ** 2).mean(axis=-1)
    batches = [(x, x), (x, x, None, mask)]
    history = jn.Trainer(net, jn.SGD(0)).fit(x, x, validation=batches)
    assert history["val_loss"] == pytest.approx(
        [np.append(squares, squares[mask]).mean()], rel=1e-5
    )
    assert net.evaluate(batches[1:]).mse == pytest.approx(squares[mask].mean(), rel=1e-5)
    with pytest.raises(ValueError, match="give every batch a mask, or none"):
        net.evaluate(batches)


def test_two_images_and_their_target_get_one_window(rng):
    a, b, extra = jn.Input((3, 4, 2)), jn.Input((3, 4, 2)), jn.Input(2)
    outputs = {"sum": jn.Add()(a, b), "other": jn.Dense(1)(extra)}
    net = jn.Net.from_graph({"extra": extra, "a": a, "b": b}, outputs, loss="mse")
    trainer = jn.Trainer(net, jn.SGD(0), augment=AUGMENTS["all"][0])
    x = {name: rng.integers(9, size=(*SHAPE, 2)) for name in "ab"} | {"extra": np.ones((7, 2))}
    y = {"sum": x["a"] + x["b"], "other": np.ones(7)}
    history = trainer.fit(x, y, epochs=2, validation=0.3)
    assert history["sum_loss"] == history["val_sum_loss"] == [0, 0]
    with pytest.raises(ValueError, match="cropped together"):
        trainer.fit(x | {"b": x["b"][:, :4]}, y)


def test_a_target_that_is_no_image_stays_as_it_is(rng):
    class Total(jn.losses.CustomLoss):
        def target_shape(self, output_shape):
            return 1

        def value(self, output, target):
            return target[:, 0]

        def gradient(self, output, target):
            return 0 * output

    trainer = jn.Trainer(pixelwise(Total(), 1, (3, 4)), jn.SGD(), augment=AUGMENTS["all"][0])
    x, y = images(rng, 1)[0], np.arange(7)
    history = trainer.fit(x, y, validation=(x, y))
    assert history["loss"] == history["val_loss"] == [3]
