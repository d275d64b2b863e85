"""A graph of layers, forward and backward, from a list of calls that the test has kept itself.

An operation on several values returns a backward function that gives a gradient for each.
"""

import math
from dataclasses import dataclass

import numpy as np

from tests.reference import layers as ops
from tests.reference import losses
from tests.reference.activations import activation
from tests.reference.net import LINKS, Tape, final_activation

SHORTEST = 1e-12


def spread(x, like):
    """Give each pixel of `like` the channels of a sample that has only one pixel."""
    if x.shape[:-1] == like.shape[:-1]:
        return x, lambda dy: dy
    y = np.broadcast_to(x.reshape(len(x), 1, 1, -1), (*like.shape[:-1], x.shape[-1]))
    return y, lambda dy: dy.sum(axis=(1, 2)).reshape(x.shape)


def add(*xs):
    return sum(xs), lambda dy: [dy] * len(xs)


def subtract(a, b):
    return a - b, lambda dy: [dy, -dy]


def multiply(*xs):
    return math.prod(xs), lambda dy: [dy * math.prod(xs[:i] + xs[i + 1 :]) for i in range(len(xs))]


def dot(a, b):
    return losses.total(a * b), lambda dy: [dy * b, dy * a]


def concat(*xs):
    ends = np.cumsum([x.shape[-1] for x in xs])
    return np.concatenate(xs, axis=-1), lambda dy: np.split(dy, ends[:-1], axis=-1)


def channels(x, start, stop):
    def backward(dy):
        dx = np.zeros_like(x)
        dx[..., start:stop] = dy
        return dx

    return x[..., start:stop], backward


def normalize(x):
    length = np.sqrt(losses.total(x**2))
    divisor = np.maximum(length, SHORTEST)
    return (
        x / divisor,
        lambda dy: dy / divisor - (length >= SHORTEST) * x * losses.total(x * dy) / divisor**3,
    )


def gaussian_sample(x, noise):
    mean, log_var = np.split(x, 2, axis=-1)
    offset = np.exp(log_var / 2) * noise
    return mean + offset, lambda dy: np.concatenate([dy, dy * offset / 2], axis=-1)


def embedding(ids, w, pad=None):
    ids = ids.astype(int).ravel()

    def backward(dy):
        dw = np.zeros_like(w)
        np.add.at(dw, ids[ids != pad], dy[ids != pad])
        return dw

    return w[ids], backward


MERGES = {"Add": add, "Subtract": subtract, "Multiply": multiply, "Dot": dot, "Concat": concat}


@dataclass(eq=False)
class Variable:
    value: np.ndarray
    grad: np.ndarray | float = 0.0
    activated: tuple = (None, None)  # the name of the activation that gave it, and its input


@dataclass
class Result:
    predictions: dict  # by output
    state: dict  # layer -> what its state should now be, for each batch norm that learned
    loss: float | None = None
    grads: np.ndarray | None = None  # flat, like `Net.grads`; frozen layers have theirs too
    dxs: dict | None = None  # by input, apart from those of ids


def run(net, calls, outputs, xs, ys=None, *, draw=None, jitter=None):
    """Run forward and, given targets by output, backward. The net is not changed.

    Values are numbered: first `xs`, and then the result of each of `calls`, which is a layer and
    the numbers of what it reads. `outputs` names some. With `draw`, the run is in training:
    `draw(layer, shape)` gives a Dropout's mask or a GaussianSample's noise. For `jitter`, see
    `reference.run`.
    """
    tape = GraphTape(draw, jitter)
    values = [Variable(np.asarray(x, np.float64)) for x in xs.values()]
    tape.pads = {x: net.inputs[name].pad for name, x in zip(xs, values, strict=True)}
    for layer, *sources in calls:
        values.append(tape.call(layer, [values[number] for number in sources], frozen=False))

    result = Result({}, tape.state, 0.0)
    for name, number in outputs.items():
        loss, z = net.loss.get(name), values[number]
        link = LINKS.get(kind := type(loss).__name__)
        z = z.activated[1] if link and z.activated[0] == link else z
        result.predictions[name] = activation(z.value, link)[0]
        if loss and ys is not None:
            t, weight = ys.get(name), net.loss_weights[name]
            t = np.eye(z.value.shape[-1])[t] if kind == "CrossEntropy" else t
            each, grad = losses.score(kind, z.value, t, **loss.config())
            if link and jitter:  # it is probabilities less targets, which may nearly cancel
                grad = grad + jitter(grad.shape) * t / len(t)
            result.loss, z.grad = result.loss + weight * each.mean(), z.grad + weight * grad
    if ys is not None:
        tape.backward()
        grads = [tape.weights[layer].grad for layer in leaves(net.layers) if layer.params]
        result.grads = np.concatenate([[], *grads])
        pairs = zip(xs, values, strict=False)
        result.dxs = {name: x.grad for name, x in pairs if not net.inputs[name].ids}
    return result


def leaves(layers):
    for layer in layers:
        yield from leaves(layer.layers) if type(layer).__name__ == "Block" else [layer]


class GraphTape(Tape):
    """Records each operation, and then adds up the gradients of whatever was used twice."""

    def __init__(self, draw, jitter):
        super().__init__(draw is not None, (), jitter)
        self.draw, self.steps, self.weights, self.pads = draw, [], {}, {}

    def record(self, inputs, y, backward):
        self.steps.append((inputs, output := Variable(self.rounded(y)), backward))
        return output

    def apply(self, operation, x, *arguments):
        y, backward = operation(x.value, *arguments)
        return self.record([x], y, lambda dy: [backward(dy)])

    def backward(self):
        for inputs, output, backward in reversed(self.steps):
            dy = self.rounded(output.grad + np.zeros_like(output.value))
            for x, dx in zip(inputs, backward(dy), strict=True):
                x.grad = x.grad + self.rounded(dx)

    def weights_of(self, layer):
        """One variable stands for all of a layer's parameters, flat."""
        return self.weights.setdefault(layer, Variable(np.zeros(0)))

    def call(self, layer, xs, frozen):
        kind, frozen = type(layer).__name__, frozen or not layer.trainable
        if kind == "Block":
            for inner in layer.layers:
                xs = [self.call(inner, xs, frozen)]
            return xs[0]
        if kind in MERGES:
            return self.merge(layer, xs)
        if kind in ("Embedding", "Unembedding"):
            return self.tabled(layer, *xs)
        z, inner = self.unactivated(layer, self.rounded(xs[0].value), frozen)

        def backward(dz):
            dx, *grads = result if isinstance(result := inner(dz), tuple) else [result]
            if kind == "LayerNorm":  # over few channels, the terms of dx nearly cancel
                std = np.sqrt(xs[0].value.var(axis=-1, keepdims=True) + layer.eps)
                dx = dx + (self.rounded(dz) - dz) * layer.params["gamma"] / std
            return dx, np.concatenate([[], *map(np.ravel, grads[: len(layer.params)])])

        z = self.record([*xs, self.weights_of(layer)], z, backward)
        return self.activate(z, name) if (name := final_activation([layer])) else z

    def activate(self, z, name):
        y, backward = activation(z.value, name)
        cancels = name in ("tanh", "sigmoid", "softmax")  # 1 - y does, as y nears 1
        y = self.record([z], y, lambda dy: [backward(dy) + cancels * (self.rounded(dy) - dy)])
        y.activated = name, z
        return y

    def merge(self, layer, xs):
        if layer.config().get("normalize"):
            xs = [self.apply(normalize, x) for x in xs]
        like = max((x.value for x in xs), key=lambda x: (x[..., 0].size, x.ndim))
        xs = [self.apply(spread, x, like) for x in xs]
        return self.record(xs, *MERGES[type(layer).__name__](*(x.value for x in xs)))

    def tabled(self, layer, x):
        owner = getattr(layer, "embedding", layer)
        w, table = owner.params["W"].astype(np.float64), self.weights_of(owner)
        if owner is layer:
            y, backward = embedding(x.value, w, self.pads.setdefault(table, self.pads[x]))
            return self.record([table], y, lambda dy: [backward(dy).ravel()])
        learns = np.arange(len(w))[:, np.newaxis] != self.pads[table]
        return self.record(
            [x, table], x.value @ w.T, lambda dy: [dy @ w, (dy.T @ x.value * learns).ravel()]
        )

    def unactivated(self, layer, x, frozen):
        match type(layer).__name__:
            case "Dropout" if self.train:
                return ops.affine(x, self.draw(layer, x.shape) / (1 - layer.rate))
            case "GaussianSample":
                shape = *x.shape[:-1], x.shape[-1] // 2
                return gaussian_sample(x, self.draw(layer, shape) if self.train else 0)
            case "Slice":
                return channels(x, layer.start, layer.stop)
            case "Normalize":
                return normalize(x)
            case "Flatten":
                return ops.reshape(x, [-1])
        return super().unactivated(layer, x, frozen)
