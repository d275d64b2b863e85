"""Seeded random nets from all the layers, and a comparison of every route with the reference."""

import contextlib
import copy
import itertools
import math

import numba
import numpy as np

import jitnet as jn
from jitnet.kernels.dropout import dropout
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import new_clock
from tests import reference

TOLERANCE = 2e-4  # of a layer's largest gradient, or of the largest output
NUDGE = 2e-6  # several times the rounding error of a float32 sum
ACTIVATIONS = [None, "relu", "relu", "relu", "tanh", "sigmoid", "leaky_relu", "gelu"]
JITTER = 2e-7  # a few roundings
LARGEST_SIGNAL, LARGEST_IMAGE = 6000, 200_000
BATCHES = 12  # that are tried, before a net is given up as ill-conditioned


class Drawer:
    """Draws layers. `large` ones are wide enough to be cut into chunks and to take fast routes."""

    def __init__(self, rng, large):
        self.rng, self.large = rng, large

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def pair(self, least, most):
        return tuple(self.rng.integers(least, most + 1, 2).tolist())

    def width(self):
        return self.pick(16, 17, 24, 32, 40, 64) if self.large else self.pick(1, 2, 3, 5, 8, 13)

    def options(self):
        return {"activation": self.pick(*ACTIVATIONS), "bias": self.pick(True, True, False)}

    def for_any_shape(self, shape):
        per_channel, relu = self.rng.uniform(0.5, 2, shape[-1]), jn.Activation("relu")
        return [
            [jn.Activation(self.pick(*ACTIVATIONS[1:], "softmax"))],
            [jn.Dropout(0.25)],
            [jn.BatchNorm()],
            [jn.BatchNorm(), jn.Activation("relu")],
            [jn.LayerNorm()],
            [jn.RMSNorm(eps=0.01)],
            [jn.GroupNorm(math.gcd(shape[-1], self.pick(1, 4, 6))), *self.pick([], [relu])],
            [jn.PReLU()],
            [jn.Activation(self.pick("hardswish", "gelu_tanh"))],
            [jn.Activation("tanh"), jn.Activation("exp")],
            [jn.LRN(self.pick(2, 3, 5), alpha=0.5)],
            [jn.Maxout(self.pick(2, 3))],
            [jn.Rescale(per_channel, 0.1)],
            [jn.Standardize(mean=per_channel - 1, std=per_channel)],
        ]

    def for_rows(self, shape):
        units = self.width() * (self.pick(1, 5, 9) if self.large else 1)
        inner = [jn.Dense(units, **self.options()), jn.Dropout(0.1), jn.Dense(shape[0])]
        return [
            *[[jn.Dense(units, **self.options())]] * 6,
            [jn.Residual(inner, activation=self.pick(*ACTIVATIONS))],
            [jn.Reshape((2, self.pick(1, 2), max(shape[0] // 4, 1)))],
        ]

    def for_images(self, shape):
        depth, filters, size = shape[-1], self.width(), self.pick(3, 3, 5)
        groups = self.pick(1, math.gcd(depth, filters))
        geometry = {"stride": self.pair(1, 2), "pad": self.pick(self.pair(0, 2), "same")}
        pool = self.pick(jn.MaxPool, jn.AvgPool)

        def usual(activation=None, filters=filters):
            return jn.Conv(filters, size, pad=self.pick("same", "same", 0), activation=activation)

        body = [usual(), jn.BatchNorm(), jn.Activation("relu"), usual(filters=depth)]
        return [
            *[[usual(self.pick("relu", None))]] * (4 if self.large else 1),
            *[[usual("relu"), jn.MaxPool(self.pick(2, 2, 3))]] * (6 if self.large else 1),
            [usual(), jn.MaxPool(3, stride=2, pad=self.pick(0, 1))],
            [jn.Conv(filters, self.pair(1, 4), groups=groups, **geometry, **self.options())],
            [jn.Conv(filters, self.pair(1, 3), dilation=self.pair(1, 2), **self.options())],
            [jn.Conv(depth, self.pair(1, 3), groups=depth, **geometry, **self.options())],
            [pool(self.pair(1, 3), stride=self.pair(1, 3), pad=self.pick(0, 1, "same"))],
            [pool(2)],
            [jn.Residual(body, activation="relu")],
            [jn.Residual([usual("relu")], shortcut=[jn.Conv(filters, 1)])],
            [jn.ConvTranspose(filters, 2, stride=2, **self.options())],
            [jn.ConvTranspose(filters, self.pair(1, 4), **geometry, **self.options())],
            [jn.Upsample(self.pair(1, 2))],
            [jn.Upsample(self.pair(1, 3), mode="bilinear", align_corners=self.pick(True, False))],
            [jn.Pad((self.pair(0, 2), self.pair(0, 2)))],
            [jn.Crop((self.pair(0, 1), self.pair(0, 2)))],
            [jn.GlobalAvgPool()],
            [jn.GlobalMaxPool()],
            [jn.Reshape(math.prod(shape))],
        ]

    def row(self, shape, count, largest):
        layers = []
        while len(layers) < count:
            own = self.for_images if len(shape) == 3 else self.for_rows
            drawn = self.pick(*own(shape), *self.for_any_shape(shape))
            try:
                output_shape = jn.Net(shape, copy.deepcopy(drawn)).output_shape
            except ValueError:  # it does not fit this input
                continue
            if math.prod(output_shape) <= largest:
                layers, shape = layers + drawn, output_shape
        return layers


def random_net(seed, inputs="noise", attempt=0):
    """Return a net and a batch size. Odd seeds give wide ones."""
    rng, large = np.random.default_rng([seed, attempt] if attempt else seed), seed % 2
    draw = Drawer(rng, large)
    sides = draw.pair(8, 14) if large else draw.pair(1, 9)
    image = (*sides, draw.pick(1, 3, 16, 32) if large else draw.width())
    shape = draw.pick(image, image, image, (draw.width() * draw.pick(1, 7),))
    largest, most_rows = LARGEST_SIGNAL, 9 if not large else 24 if len(shape) == 3 else 300
    if inputs == "large":
        shape, largest, most_rows = (*draw.pair(70, 200), draw.pick(1, 3)), LARGEST_IMAGE, 2
    layers = [*draw.row(shape, rng.integers(2, 7), largest), jn.Dense(draw.pick(2, 3, 10, 19))]
    net = jn.Net(shape, layers, loss=draw.pick("cross_entropy", "mse"), seed=seed)
    net.params[:] += rng.normal(0, 0.02, net.params.size)  # biases of 0 would hide mistakes
    net._state[:] += rng.uniform(0, 0.3, net._state.size)
    for layer in layers[:-1]:
        layer.trainable = rng.random() > 0.1
    net.winograd = inputs != "outliers"  # it spreads an outlier's rounding error over its tile
    return net, int(rng.integers(1, most_rows + 1))


def dropout_masks(net, rows):
    """Return the values that each Dropout keeps in the net's first step."""
    masks = []
    for stream, layer in enumerate((p for p in net._parts if isinstance(p, jn.Dropout)), 1):
        width = math.prod(layer.input_shape)
        kept = np.ones(rows * width, np.float32)
        dropout(kept, kept, layer.rate, new_clock(net.seed), stream, width, cut(rows, rows))
        masks.append(kept > 0)
    return masks


def gradient_scales(net, grads):
    """Give each gradient its layer's largest, or a floor where a layer's terms all cancel."""
    ends = np.cumsum([part._params.size for part in net._parts])
    floor = 0.02 * np.abs(grads).max() + 1e-6
    pieces = np.split(np.abs(grads), ends)
    return np.concatenate([np.full(piece.size, piece.max(initial=floor)) for piece in pieces])


def draw_inputs(inputs, shape, rng):
    x = rng.normal(size=shape)
    if inputs == "offset":
        x += rng.choice([-30, 288, 1000])
    elif inputs == "outliers":
        x.flat[[0, rng.integers(x.size)]] = rng.choice([-9999, 255, 1e4], 2)
    return x.astype(np.float32)


def reference_results(net, x, y, jitter=None):
    masks = dropout_masks(net, len(x))
    run = reference.run(net, x, y, train=True, dropout=masks, jitter=jitter)
    states = [run.state.get(part, part.state) for part in net._parts if part._state.size]
    state = np.concatenate([[], *(values for each in states for values in each.values())])
    prediction = reference.run(net, x, jitter=jitter).prediction
    return {"loss": run.loss, "grads": run.grads, "state": state, "dx": run.dx, "y": prediction}


def errors(net, results, expected, counted=...):
    """Return each result's largest error, as a share of its scale."""
    scales = {name: np.abs(values).max(initial=1e-3) for name, values in expected.items()}
    scales["grads"] = gradient_scales(net, expected["grads"])
    scales["dx"] = np.abs(expected["dx"]).max(initial=scales["grads"].min())  # all may cancel
    shares = {
        name: np.abs(np.ravel(values) - np.ravel(expected[name])) / scales[name]
        for name, values in results.items()
    }
    return {
        name: float((share[counted] if name == "grads" else share).max(initial=0))
        for name, share in shares.items()
    }


def is_well_conditioned(net, x, y, expected, rng):
    """Tell, from the reference alone, whether float32 can be asked for these results.

    It cannot if errors of rounding's size, in the input and in all that layers hand on, move them
    by half the tolerance. That happens when a ReLU or a pool flips, or when large terms cancel.
    """
    nudge, seed = rng.normal(0, NUDGE, x.shape), rng.integers(2**32)
    for sign in (1, -1):
        noise = np.random.default_rng(seed)

        def jitter(shape, sign=sign, noise=noise):
            return sign * noise.normal(0, JITTER, shape)

        disturbed = reference_results(net, x + sign * nudge, y, jitter)
        if not max(errors(net, disturbed, expected).values()) < TOLERANCE / 2:
            return False
    return True


def well_conditioned_case(seed, inputs):
    """Return a net, x, y, the reference's results, and how many nets were given up."""
    rng = np.random.default_rng([seed, 1])
    for attempt in itertools.count():
        net, most_rows = random_net(seed, inputs, attempt)
        for rows in np.linspace(most_rows, 1, BATCHES, dtype=int).tolist():
            x = draw_inputs(inputs, (rows, *net.input_shape), rng)
            y = rng.integers(0, net.output_shape[0], rows)
            y = y if net.loss.task == "classes" else np.eye(net.output_shape[0])[y]
            expected = reference_results(net, x, y)
            if is_well_conditioned(net, x, y, expected, rng):
                return net, x, y, expected, attempt


def results_by_route(net, x, y):
    plain, fused = copy.deepcopy(net), copy.deepcopy(net)
    vol = jn.Vol.from_array(x)
    plain.forward(vol, train=True)
    plain_loss, fused_loss = plain.backward(y), jn.Trainer(fused, jn.SGD(0.0)).step(x, y)
    return {
        "plain": {"loss": plain_loss, "grads": plain.grads, "state": plain._state, "dx": vol.dw},
        "fused": {"loss": fused_loss, "grads": fused.grads, "state": fused._state},
        "predict": {"y": net.predict(x)},
        "Predictor": {"y": jn.Predictor(net).predict(x)},
    }


@contextlib.contextmanager
def one_thread():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(before)


def check(seed, inputs="noise"):
    net, x, y, expected, _ = well_conditioned_case(seed, inputs)
    print(f"seed {seed}: {len(x)} rows through {net}")
    results = results_by_route(net, x, y)
    with one_thread():
        np.testing.assert_equal(results_by_route(net, x, y), results)

    learns = np.zeros(net.params.size, bool)
    for segment in net._parameters.segments:
        learns[segment.start : segment.stop] = segment.trainable
    for route, got in results.items():
        found = errors(net, got, expected, learns if route == "fused" else ...)
        assert all(error <= TOLERANCE for error in found.values()), (route, found)
