"""Made-up DL4J models, and DL4J's formulas in float64 with channels first."""

import struct

import numpy as np

import jitnet as jn
from tests.formats import nets

FUNCTIONS = {
    "Identity": lambda x: x,
    "TanH": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "SoftSign": lambda x: x / (1 + abs(x)),
}


def of_class(name, **fields):
    return {"@class": f"org.deeplearning4j.{name}", **fields}


def vertex(layer, preprocessor=None):
    return of_class("LayerVertex", layerConf={"layer": layer}, preProcessor=preprocessor)


def graph(inputs, outputs, **vertices):
    """Each vertex is given with the names of its inputs after it."""
    return {
        "networkInputs": inputs,
        "networkOutputs": outputs,
        "vertices": {name: each[0] for name, each in vertices.items()},
        "vertexInputs": {name: list(each[1:]) for name, each in vertices.items()},
    }


def normalizer(kind, layout, numbers, *arrays):
    names = [struct.pack(">H", len(name)) + name.encode() for name in ("NORMALIZER", kind)]
    head = names[0] + struct.pack(">i", 1) + names[1] + struct.pack(layout, *numbers)
    return head + b"".join(map(nets.nd4j, arrays))


def channels_last(x):
    return np.moveaxis(x, 1, -1)


class Model:
    """Each formula draws its weights as it needs them, and they are stored in that order."""

    def __init__(self, rng, path):
        self.rng, self.path, self.stored = rng, path, []

    def take(self, *shape, order="F", low=-0.8):
        values = self.rng.uniform(low, 0.8, shape).astype(np.float32)
        self.stored += values.ravel(order).tolist()
        return values.astype(np.float64)

    def dense(self, x, units):
        """Of (n, features), or of each step of (n, features, steps)."""
        y = channels_last(x) @ self.take(x.shape[1], units) + self.take(units)
        return np.moveaxis(y, -1, 1)

    def lstm(self, x, units, activation="TanH", gate="Sigmoid", peepholes=False):
        w, rw = self.take(x.shape[1], 4 * units), self.take(units, 4 * units + 3 * peepholes)
        b, f, g = self.take(4 * units), FUNCTIONS[activation], FUNCTIONS[gate]
        p = rw[:, -3:].T * peepholes
        (h, c), states = np.zeros((2, len(x), units)), []
        for step in np.moveaxis(x, 2, 0):
            z = np.split(step @ w + h @ rw[:, : 4 * units] + b, 4, axis=1)
            c = g(z[1] + p[0] * c) * c + g(z[3] + p[2] * c) * f(z[0])
            states.append(h := g(z[2] + p[1] * c) * f(c))
        return np.stack(states, 2)

    def rnn(self, x, units, activation="TanH"):
        w, rw, b = self.take(x.shape[1], units), self.take(units, units), self.take(units)
        h, states = np.zeros((len(x), units)), []
        for step in np.moveaxis(x, 2, 0):
            states.append(h := FUNCTIONS[activation](step @ w + h @ rw + b))
        return np.stack(states, 2)

    def conv1d(self, x, filters, size, ends, stride=1, dilation=1):
        b, w = self.take(filters), self.take(filters, x.shape[1], size, order="C")
        taps = windows(x, (size - 1) * dilation + 1, ends, stride)[..., ::dilation]
        return np.einsum("nctk,fck->nft", taps, w) + b[:, None]

    def pointwise(self, x, filters):
        b, w = self.take(filters), self.take(filters, x.shape[1], order="C")
        return np.einsum("nchw,fc->nfhw", x, w) + b[:, None, None]

    def content(self, configuration, **more):
        entries = nets.dl4j_entries(configuration, self.stored)
        return nets.zipped(entries | {f"{name}.bin": entry for name, entry in more.items()})

    def load(self, configuration, input_shape=None, **more):
        self.path.write_bytes(self.content(configuration, **more))
        return jn.load(self.path, input_shape=input_shape)


def windows(x, size, ends, stride, filler=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), ends], constant_values=filler)
    return np.lib.stride_tricks.sliding_window_view(padded, size, axis=2)[:, :, ::stride]
