"""Each layer's forward and backward pass, used alone on a batch of Vols, and the losses."""

import numpy as np

import jitnet as jn

from .threads import THREADS, use_threads

BATCH = 64
ROW = (784,)
IMAGE = (16, 16, 32)

# Layers are made on demand, so that an older commit fails only on those that it lacks.
LAYERS = {
    "dense": (ROW, lambda: jn.Dense(256)),
    "conv": (IMAGE, lambda: jn.Conv(32, 3, pad="same")),
    "depthwise": (IMAGE, lambda: jn.Conv(32, 3, pad="same", groups=32)),
    "max_pool": (IMAGE, lambda: jn.MaxPool(2)),
    "avg_pool": (IMAGE, lambda: jn.AvgPool(2)),
    "relu": (IMAGE, lambda: jn.Activation("relu")),
    "tanh": (IMAGE, lambda: jn.Activation("tanh")),
    "dropout": (IMAGE, lambda: jn.Dropout(0.2)),
    "batch_norm": (IMAGE, lambda: jn.BatchNorm()),
    "layer_norm": (IMAGE, lambda: jn.LayerNorm()),
}
OTHER_LAYERS = {
    "global_avg_pool": (IMAGE, lambda: jn.GlobalAvgPool()),
    "sigmoid": (IMAGE, lambda: jn.Activation("sigmoid")),
    "gelu": (IMAGE, lambda: jn.Activation("gelu")),
    "softmax": (ROW, lambda: jn.Activation("softmax")),
    "maxout": (IMAGE, lambda: jn.Maxout(2)),
    "lrn": (IMAGE, lambda: jn.LRN(5, alpha=1e-4, beta=0.75, k=2.0)),
    "residual": (IMAGE, lambda: jn.Residual([jn.Conv(32, 1)], activation="relu")),
    "upsample": (IMAGE, lambda: jn.Upsample(2)),
    "pad": (IMAGE, lambda: jn.Pad(2)),
    "crop": (IMAGE, lambda: jn.Crop(2)),
    "reshape": (ROW, lambda: jn.Reshape((28, 28, 1))),
    "rescale": (IMAGE, lambda: jn.Rescale(1 / 255)),
    "standardize": (IMAGE, lambda: jn.Standardize(mean=0.5, std=0.25)),
}


class Passes:
    params = (list(LAYERS), THREADS)
    param_names = ("layer", "threads")

    def setup(self, name: str, threads: str) -> None:
        use_threads(threads)
        shape, make_layer = (LAYERS | OTHER_LAYERS)[name]
        rng = np.random.default_rng(0)
        self.layer = make_layer()
        self.layer.build(shape, seed=0)
        self.vol = jn.Vol.from_array(rng.standard_normal((BATCH, *shape), np.float32))
        out = self.layer.forward(self.vol, train=True)
        out.dw[:] = rng.standard_normal(out.dw.size, np.float32)
        self.layer.backward()

    def time_forward(self, name: str, threads: str) -> None:
        self.layer.forward(self.vol, train=True)

    def time_backward(self, name: str, threads: str) -> None:
        self.layer.backward()


class OtherPasses(Passes):
    """The rest, on all threads only: every case costs a process, and the suite must stay short."""

    params = (list(OTHER_LAYERS), ["all"])


class Loss:
    """A loss and its gradient, behind a layer with one input that costs next to nothing."""

    params = (["cross_entropy", "mse"], THREADS)
    param_names = ("loss", "threads")

    def setup(self, loss: str, threads: str) -> None:
        use_threads(threads)
        rows, outputs = 1024, 100
        rng = np.random.default_rng(0)
        self.net = jn.Net(1, [jn.Dense(outputs)], loss=loss, seed=0)
        self.x = rng.standard_normal((rows, 1), np.float32)
        if loss == "cross_entropy":
            self.y = rng.integers(outputs, size=rows)
        else:
            self.y = rng.standard_normal((rows, outputs), np.float32)
        self.time_gradient_and_score(loss, threads)

    def time_gradient_and_score(self, loss: str, threads: str) -> None:
        self.net.gradient_and_score(self.x, self.y)
