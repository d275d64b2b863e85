"""The networks that are timed, described without reference to any library."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .graphs import GRAPHS, Graph
from .sequences import SEQUENCES

Shape = tuple[int, ...]


class Layer(NamedTuple):
    """One stage of a workload. Every convolution has stride 1 and keeps the image's size.

    conv       `width` filters of `size` x `size`, ReLU
    pool       the maximum of each `size` x `size` block
    dense      `width` units, ReLU
    residual   two batch-normed convolutions, plus the input, ReLU
    separable  a depthwise and then a 1x1 convolution, each with batch norm and ReLU
    gelu       `width` units, layer norm, GELU, dropout
    """

    kind: Literal["conv", "pool", "dense", "residual", "separable", "gelu"]
    width: int = 0
    size: int = 0

    def output_shape(self, shape: Shape) -> Shape:
        if self.kind in ("dense", "gelu"):
            return (self.width,)
        height, width, channels = shape
        if self.kind == "pool":
            return (height // self.size, width // self.size, channels)
        return (height, width, self.width)

    def weights(self, shape: Shape) -> int:
        """Count the weights on an input of this shape, without biases and norms."""
        if self.kind in ("dense", "gelu"):
            return math.prod(shape) * self.width
        patch = self.size**2 * shape[-1]
        if self.kind == "separable":
            return patch + shape[-1] * self.width
        return patch * self.width * (2 if self.kind == "residual" else 1)

    def flops(self, shape: Shape) -> int:
        """Count one sample's forward FLOPs: a multiply and an add per weight and output pixel."""
        return 2 * self.weights(shape) * math.prod(self.output_shape(shape)[:-1])

    def __str__(self) -> str:
        if self.kind == "conv":
            return f"conv{self.size}x{self.size}:{self.width}"
        return f"{self.kind}:{self.width or self.size}"


def conv(filters: int, size: int) -> Layer:
    return Layer("conv", filters, size)


def pool(size: int) -> Layer:
    return Layer("pool", size=size)


def dense(units: int) -> Layer:
    return Layer("dense", units)


def residual(channels: int) -> Layer:
    return Layer("residual", channels, 3)


def separable(filters: int) -> Layer:
    return Layer("separable", filters, 3)


def gelu(units: int) -> Layer:
    return Layer("gelu", units)


DROPOUT_RATE = 0.1
ADAM_LR = 1e-3
NESTEROV_LR = 0.01
MOMENTUM = 0.9


@dataclass(frozen=True)
class Workload:
    """A classifier: `hidden`, then a dense layer of `classes` logits under cross-entropy.

    One timed epoch is `steps` batches of `batch` rows.
    """

    shape: Shape
    hidden: tuple[Layer, ...]
    classes: int
    batch: int
    steps: int
    optimizer: Literal["adam", "nesterov"] = "adam"

    def stages(self) -> Iterator[tuple[Layer, Shape]]:
        """Yield every layer, the logits included, with the shape of its input."""
        shape = self.shape
        for layer in (*self.hidden, dense(self.classes)):
            yield layer, shape
            shape = layer.output_shape(shape)

    def predict_flops(self) -> int:
        """Count the FLOPs of one batch's forward pass, as the textbook algorithm does it."""
        return self.batch * sum(layer.flops(shape) for layer, shape in self.stages())

    def train_flops(self) -> int:
        """Count a step likewise: forward, dW and dX, except that the first layer needs no dX."""
        first, shape = next(self.stages())
        return 3 * self.predict_flops() - self.batch * first.flops(shape)

    def data(self, batches: int) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 rows and labels: Gaussian noise over a faint pattern for each class."""
        rng = np.random.default_rng(0)
        labels = rng.integers(self.classes, size=batches * self.batch)
        patterns = rng.standard_normal((self.classes, *self.shape))
        patterns *= 2 / math.sqrt(math.prod(self.shape))
        noise = rng.standard_normal((len(labels), *self.shape))
        return (noise + patterns[labels]).astype(np.float32), labels

    def __str__(self) -> str:
        layers = " ".join(str(layer) for layer, _ in self.stages())
        return f"batch {self.batch} of {'x'.join(map(str, self.shape))}, {layers}"


BASIC = {
    "tiny": Workload((2,), (dense(20),), classes=2, batch=50, steps=1000, optimizer="nesterov"),
    "tabular": Workload((32,), (dense(64), dense(64)), classes=10, batch=64, steps=400),
    "mlp": Workload((784,), (dense(256), dense(128)), classes=10, batch=128, steps=100),
    "mnist": Workload(
        (28, 28, 1), (conv(8, 5), pool(2), conv(16, 5), pool(3)), classes=10, batch=64, steps=40
    ),
    "cifar": Workload(
        (32, 32, 3),
        (conv(16, 5), pool(2), conv(20, 5), pool(2), conv(20, 5), pool(2)),
        classes=10,
        batch=64,
        steps=16,
    ),
    "vgg": Workload(
        (28, 28, 1),
        (conv(32, 3), conv(32, 3), pool(2), conv(64, 3), conv(64, 3), pool(2), dense(128)),
        classes=10,
        batch=64,
        steps=4,
    ),
}
WORKLOADS = BASIC | {
    "residual": Workload(
        (16, 16, 3),
        (conv(32, 3), residual(32), pool(2), residual(32)),
        classes=10,
        batch=64,
        steps=6,
    ),
    "separable": Workload(
        (32, 32, 3),
        (conv(16, 3), separable(32), pool(2), separable(64), pool(4)),
        classes=10,
        batch=64,
        steps=6,
    ),
    "gelu": Workload((100,), (gelu(192), gelu(192), gelu(192)), classes=10, batch=128, steps=60),
    "wide": Workload((1024,), (dense(1024), dense(1024)), classes=100, batch=256, steps=4),
    "wider": Workload((2000,), (dense(2000), dense(2000)), classes=100, batch=512, steps=1),
}
TRAINED: dict[str, Workload | Graph] = {**WORKLOADS, **GRAPHS, **SEQUENCES}
OWN_LOOPS = ("tabular", "mlp")
PREDICT_BATCHES = (1, 256)
