import collections

import numpy as np
import pytest

import jitnet as jn
from tests.nets import mlp

IMAGE = np.arange(1, 13, dtype=np.uint8).reshape(3, 4)
ROWS = 600


class Camera(jn.CustomLayer):
    def __init__(self):
        self.seen = {True: [], False: []}

    def output(self, x, train):
        self.seen[train] += [tuple(image.ravel()) for image in x]
        return x

    def gradient(self, x, y, dy):
        return dy


def seen(augment, shape=IMAGE.shape, seed=0):
    """Return what the net got in two epochs on copies of one image, and then in validation."""
    net = jn.Net(shape, [Camera(), jn.Dense(1)], loss="mse", seed=seed)
    x, y = np.tile(IMAGE, (ROWS, 1, 1)), np.zeros(ROWS)
    trainer = jn.Trainer(net, jn.SGD(0), batch_size=250, augment=augment)
    trainer.fit(x, y, epochs=2, validation=(x[:1], y[:1]))
    assert (x == IMAGE).all()
    return net.layers[0].seen[True], net.layers[0].seen[False][0]


def windows(image, height, width):
    return list(
        np.lib.stride_tricks.sliding_window_view(image, (height, width)).reshape(-1, height, width)
    )


SHIFTED = windows(np.pad(IMAGE, 1), 3, 4)


@pytest.mark.parametrize(
    ("augment", "allowed", "validated"),
    [
        (jn.Augment(), [IMAGE], IMAGE),
        (jn.Augment(flip=True), [IMAGE, IMAGE[:, ::-1]], IMAGE),
        (jn.Augment(shift=(0, 2)), windows(np.pad(IMAGE, ((0, 0), (2, 2))), 3, 4), IMAGE),
        (jn.Augment(shift=1, flip=True), SHIFTED + [view[:, ::-1] for view in SHIFTED], IMAGE),
        (jn.Augment(crop=True), windows(IMAGE, 1, 2), IMAGE[1:2, 1:3]),
    ],
    ids=lambda value: repr(value) if isinstance(value, jn.Augment) else "",
)
def test_every_variant_comes_about_equally_often(augment, allowed, validated):
    training, validation = seen(augment, validated.shape)
    counts, expected = collections.Counter(training), len(training) / len(allowed)
    assert set(counts) == {tuple(image.ravel()) for image in allowed}
    assert all(abs(count - expected) < 4 * expected**0.5 for count in counts.values())
    assert validation == tuple(validated.ravel())


def test_the_nets_seed_drives_it_and_epochs_differ():
    first, again, other = (seen(jn.Augment(shift=1), seed=seed)[0] for seed in (0, 0, 1))
    assert first == again != other
    assert first[:ROWS] != first[ROWS:]


def test_what_cannot_be_augmented_is_refused():
    with pytest.raises(ValueError, match=r"x has shape \(600, 3, 4\)"):
        seen(jn.Augment(shift=1), (2, 2))
    with pytest.raises(ValueError, match=r"x has shape \(600, 3, 4\)"):
        seen(jn.Augment(crop=True), (4, 2))
    with pytest.raises(ValueError, match=r"a shift of .* can leave nothing of a 3x4 image"):
        seen(jn.Augment(shift=3))
    for net in (mlp(), jn.Net((3, 4), [jn.Conv(1, 2)], loss="mse")):
        with pytest.raises(ValueError, match="takes images, and gives none of another size"):
            jn.Trainer(net, jn.SGD(), augment=jn.Augment(flip=True))
