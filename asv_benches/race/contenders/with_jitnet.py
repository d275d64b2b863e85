"""jitnet, through its public API, with its input checks on and its default threads."""

import numpy as np

import jitnet as jn

from ..graphs import Graph
from ..sequences import SequenceNet
from ..timing import best_call, best_step
from ..workloads import ADAM_LR, DROPOUT_RATE, MOMENTUM, NESTEROV_LR, Layer, Workload
from . import jitnet_graphs, jitnet_sequences


def normed_conv(filters: int, size: int, groups: int = 1) -> list:
    return [jn.Conv(filters, size, pad="same", groups=groups, bias=False), jn.BatchNorm()]


def translate(layer: Layer, channels: int) -> list:
    kind, width, size = layer
    match kind:
        case "conv":
            return [jn.Conv(width, size, pad="same", activation="relu")]
        case "pool":
            return [jn.MaxPool(size)]
        case "dense":
            return [jn.Dense(width, activation="relu")]
        case "residual":
            body = [*normed_conv(width, size), jn.Activation("relu"), *normed_conv(width, size)]
            return [jn.Residual(body, activation="relu")]
        case "separable":
            depthwise = normed_conv(channels, size, groups=channels)
            pointwise = normed_conv(width, 1)
            return [*depthwise, jn.Activation("relu"), *pointwise, jn.Activation("relu")]
        case "gelu":
            normed = [jn.Dense(width), jn.LayerNorm()]
            return [*normed, jn.Activation("gelu"), jn.Dropout(DROPOUT_RATE)]


def build_net(work: Workload | Graph) -> jn.Net:
    if isinstance(work, SequenceNet):
        return jitnet_sequences.build(work)
    if isinstance(work, Graph):
        return jitnet_graphs.build(work)
    *hidden, _ = work.stages()
    layers = [part for layer, shape in hidden for part in translate(layer, shape[-1])]
    return jn.Net(work.shape, [*layers, jn.Dense(work.classes)], loss="cross_entropy", seed=0)


def build_trainer(work: Workload | Graph) -> jn.Trainer:
    if work.optimizer == "adam":
        optimizer = jn.Adam(lr=ADAM_LR)
    else:
        optimizer = jn.Nesterov(lr=NESTEROV_LR, momentum=MOMENTUM)
    return jn.Trainer(build_net(work), optimizer, batch_size=work.batch)


class Epoch:
    """Each call trains a workload's net on its `steps` batches once more."""

    def __init__(self, work: Workload | Graph) -> None:
        self.trainer = build_trainer(work)
        self.x, self.y = work.data(work.steps)
        self.losses: list[float] = []

    def __call__(self) -> None:
        history = self.trainer.fit(self.x, self.y, shuffle=False, progress=False)
        self.losses.append(history["loss"][-1])


class OwnLoop:
    """The same epoch, as a user's loop over the three parts of a step."""

    def __init__(self, work: Workload) -> None:
        self.trainer = build_trainer(work)
        self.inputs, self.labels = (np.split(array, work.steps) for array in work.data(work.steps))

    def __call__(self) -> None:
        trainer, net = self.trainer, self.trainer.net
        for x, y in zip(self.inputs, self.labels, strict=True):
            net.forward(x, train=True)
            net.backward(y)
            trainer.apply_gradients()


def train(work: Workload | Graph) -> float:
    epoch = Epoch(work)
    microseconds = best_step(epoch, work.steps)
    first, *later = epoch.losses
    if not min(later) < first:
        raise RuntimeError(f"the net did not learn: its loss went from {first} to {later[-1]}")
    return microseconds


def predict(work: Workload) -> float:
    rows, _ = work.data(1)
    return best_call(jn.Predictor(build_net(work)).predict, rows)
