"""Seeded random graphs, and a comparison of every route with the reference."""

import copy
import itertools
import math
import pickle
from typing import NamedTuple

import numpy as np

import jitnet as jn
from jitnet.kernels.dropout import dropout
from jitnet.kernels.sampling import sample_forward
from jitnet.runtime.chunks import cut
from jitnet.runtime.clock import new_clock
from tests import reference
from tests.robustness.random_nets import (
    BATCHES,
    JITTER,
    LARGEST_SIGNAL,
    NUDGE,
    TOLERANCE,
    Drawer,
    errors,
    one_thread,
)

SEEDS = range(40)


class Drawn(NamedTuple):
    net: jn.Net
    calls: list  # as `reference.graph.run` takes them
    outputs: dict
    most_rows: int


class GraphDrawer(Drawer):
    """Grows a graph, and keeps its own record of the calls."""

    def __init__(self, rng, large):
        super().__init__(rng, large)
        self.inputs, self.values, self.calls, self.heads = {}, [], [], {}
        self.numbers = []  # the values that are not ids
        self.tables = {}  # by value: the embeddings that it is made of

    def call(self, layer, *xs):
        y = layer(*xs)
        self.values.append(y)
        self.calls.append((layer, *map(self.values.index, xs)))
        own = [layer] if isinstance(layer, jn.Embedding) else []
        self.tables[y] = own + [table for x in xs for table in self.tables.get(x, [])]
        self.numbers.append(y)
        return y

    def unread(self):
        read = {number for _, *sources in self.calls for number in sources}
        return [value for value in self.numbers if self.values.index(value) not in read]

    def any_value(self):
        return self.pick(*self.pick(self.numbers, self.unread()))

    def linear(self, x, depth, **options):
        """Keep an image's pixels, or not."""
        as_image = len(x.shape) == 3 and math.prod(x.shape[:2]) * depth <= LARGEST_SIGNAL
        if as_image and self.pick(True, False):
            return self.call(jn.Conv(depth, 1, **options), x)
        return self.call(jn.Dense(depth, **options), x)

    def start(self):
        sides = self.pair(6, 12) if self.large else self.pair(1, 6)
        ids = self.pick(300, 2000) if self.large else self.pick(2, 7, 40)
        pad = self.pick(None, 0, ids - 1)
        for number in range(self.pick(1, 2, 2, 3)):
            image = jn.Input((*sides, self.pick(3, 16) if self.large else self.width()))
            others = jn.Input(self.width()), jn.Input(ids=ids, pad=pad)
            self.inputs[f"x{number}"] = self.pick(image, image, *others, others[1])
        if self.pick(True, False, False, False):
            self.inputs["aside"] = jn.Input(3)  # which no loss will reach
        self.values += self.inputs.values()
        table = jn.Embedding(self.width(), init=self.pick(None, "lecun"))
        for name, x in self.inputs.items():
            if x.ids:
                self.call(self.pick(table, table, jn.Embedding(self.width())), x)
            elif name != "aside":
                self.numbers.append(x)

    # The ways to grow

    def chain(self, x):
        for layer in self.row(x.shape, 1, LARGEST_SIGNAL):
            x = self.call(layer, x)

    def shared(self, x):
        """Call one layer or Block twice: on its own result, or on an image of another size."""
        images = [value for value in self.numbers if len(value.shape) == 3]
        x = self.pick(x, *images)
        depth, activation = x.shape[-1], self.pick("relu", "tanh", None)
        if len(x.shape) == 3:
            first = jn.Conv(depth, self.pick(3, 3, 5), pad="same", activation=activation)
            ending = [jn.MaxPool(2, pad="same")], [jn.ConvTranspose(depth, 2), jn.BatchNorm()]
        else:
            first, ending = jn.Dense(depth, activation=activation), ()
        rest = self.pick([], [jn.BatchNorm()], [jn.LayerNorm()], [jn.PReLU()], *ending, *ending)
        layer = jn.Block([first, *rest, *self.pick([], [], [jn.Dropout(0.2)])])
        if self.pick(True, False, False):
            layer = self.pick(jn.BatchNorm(), jn.Dropout(0.2), copy.deepcopy(first))
        again = self.call(layer, x)
        if len(x.shape) == 3 and self.pick(True, True, True, False):
            again = self.call(self.pick(jn.Pad(((2, 1), (0, 3))), jn.AvgPool(2, pad="same")), x)
        self.call(layer, again)

    def merged(self, x):
        layer = self.pick(
            *[jn.Add(), jn.Subtract(), jn.Multiply(), jn.Concat()] * 2,
            *[jn.Dot(), jn.Dot(normalize=True)],
        )
        fitting = [
            other
            for other in self.numbers
            if (other.shape[:-1] == x.shape[:-1] or math.prod(other.shape[:-1]) == 1)
            and (other.shape[-1] == x.shape[-1] or isinstance(layer, jn.Concat))
        ]
        xs = [x]
        for _ in range(1 if isinstance(layer, jn.Subtract | jn.Dot) else self.pick(1, 1, 2)):
            if self.pick(True, False):
                other = self.pick(*fitting)
            else:
                other = self.call(jn.Dense(x.shape[-1]), self.any_value())
            xs.insert(self.pick(0, 1), other)
        after = self.pick(None, None, jn.Activation("relu"))
        if after and self.pick(True, False):
            self.call(jn.Block([layer, after]), *xs)
        elif after:
            self.call(after, self.call(layer, *xs))
        else:
            self.call(layer, *xs)

    def rearranged(self, x):
        start = int(self.rng.integers(depth := x.shape[-1]))
        stop = int(self.rng.integers(start, depth)) + 1
        slices = jn.Slice(start, stop), jn.Slice(start - depth, None)
        self.call(self.pick(*slices, jn.Normalize(), jn.Flatten()), x)

    def sampled(self, x):
        gaussian = self.linear(x, 2 * self.width(), activation=self.pick(None, "tanh"))
        self.call(jn.GaussianSample(), gaussian)
        self.head(gaussian, "gaussian_kl")

    def tied(self, _):
        if made_of_ids := [value for value in self.numbers if self.tables.get(value)]:
            table = self.pick(*self.tables[x := self.pick(*made_of_ids)])
            x = x if x.shape == (table.width,) else self.call(jn.Dense(table.width), x)
            self.head(self.call(jn.Unembedding(table), x), self.pick("cross_entropy", "mse"))

    def head(self, value, loss):
        self.heads[f"y{len(self.heads)}"] = value, loss

    def scored(self, x):
        loss, link = self.pick(
            ("cross_entropy", "softmax"),
            ("binary_cross_entropy", "sigmoid"),
            ("mse", "relu"),
            ("gaussian_nll", "tanh"),
        )
        y = self.linear(x, self.pick(2, 4, 10), activation=self.pick(link, None))
        self.head(y, loss)
        if self.pick(True, False, False):  # an output that is also read
            self.head(self.linear(y, 3), "mse")

    def finish(self):
        for x in self.unread():
            if x in self.inputs.values() or self.pick(True, True, False):
                self.scored(x)
            else:
                self.head(x, "mse")
        self.scored(self.pick(*self.numbers))
        # Heads without a loss come last and draw nothing, so all routes number their streams alike.
        if self.pick(True, False):
            self.head(self.pick(*self.numbers), None)
        if "aside" in self.inputs:
            joined = self.call(jn.Concat(), self.inputs["aside"], self.pick(*self.numbers))
            self.head(self.linear(joined, 2), None)


def random_graph(seed, attempt=0):
    """Odd seeds give wide ones."""
    rng, large = np.random.default_rng([seed, attempt, 2]), seed % 2
    draw = GraphDrawer(rng, large)
    draw.start()
    ways = [draw.chain, draw.merged] * 3 + [draw.shared] * 3 + [draw.rearranged] * 2
    for _ in range(rng.integers(2, 7)):
        draw.pick(*ways, draw.sampled, draw.tied, draw.tied)(draw.any_value())
    draw.finish()
    outputs = {name: value for name, (value, _) in draw.heads.items()}
    losses = {name: loss for name, (_, loss) in draw.heads.items() if loss}
    weights = {name: draw.pick(1, 1, 0.3, 2.5) for name in losses}
    net = jn.Net.from_graph(draw.inputs, outputs, loss=losses, loss_weights=weights, seed=seed)
    net.params[:] += rng.normal(0, 0.02, net.params.size)  # biases of 0 would hide mistakes
    net._state[:] += rng.uniform(0, 0.3, net._state.size)
    for layer in net.layers[:-4]:
        layer.trainable = rng.random() > 0.15
    has_images = any(len(value.shape) == 3 for value in draw.values)
    most_rows = int(rng.integers(1, 10 if not large else 25 if has_images else 300))
    numbers = {name: draw.values.index(value) for name, value in outputs.items()}
    return Drawn(net, draw.calls, numbers, most_rows)


def first_draws(net):
    """Return what gives the masks and the noise of a net's first step, call after call."""
    streams = itertools.count(1)

    def draw(layer, shape):
        size = math.prod(shape)
        y, stream = np.ones(size, np.float32), (new_clock(net.seed), next(streams))
        if isinstance(layer, jn.Dropout):
            dropout(y, y, layer.rate, *stream, size, cut(1, 1))
            return y.reshape(shape) > 0
        sample_forward(y, np.zeros(2 * size, np.float32), *stream, 1, size, cut(1, 1))
        return y.reshape(shape)

    return draw


def draw_data(net, rows, rng):
    xs, ys = {}, {}
    for name, x in net.inputs.items():
        if x.ids:  # with repeats, and with both ends of the table
            xs[name] = rng.choice([0, x.ids - 1, *rng.integers(0, x.ids, rows)], rows)
        else:
            xs[name] = rng.normal(size=(rows, *x.shape)).astype(np.float32)
    for name, loss in net.loss.items():
        shape = loss.target_shape(net.output_shape[name])
        if loss.task == "classes":
            ys[name] = rng.integers(0, shape[-1], (rows, *shape[:-1]))
        elif shape:
            ys[name] = rng.random((rows, *shape), np.float32)
    return xs, ys


def joined(arrays):
    return np.concatenate([[], *map(np.ravel, arrays)])


def reference_results(drawn, xs, ys, jitter=None):
    net = drawn.net
    run = reference.graph.run(*drawn[:3], xs, ys, draw=first_draws(net), jitter=jitter)
    states = [run.state.get(part, part.state) for part in net._parts if part._state.size]
    state = joined(values for each in states for values in each.values())
    results = {"loss": run.loss, "grads": run.grads, "state": state, "dx": joined(run.dxs.values())}
    return results | reference.graph.run(*drawn[:3], xs, jitter=jitter).predictions


def is_well_conditioned(drawn, xs, ys, expected, rng):
    """The screen of `random_nets.is_well_conditioned`. Ids cannot be nudged."""
    nudges = {name: rng.normal(0, NUDGE * (x.dtype.kind == "f"), x.shape) for name, x in xs.items()}
    seed = rng.integers(2**32)
    for sign in (1, -1):
        noise = np.random.default_rng(seed)

        def jitter(shape, sign=sign, noise=noise):
            return sign * noise.normal(0, JITTER, shape)

        nudged = {name: x + sign * nudges[name] for name, x in xs.items()}
        found = errors(drawn.net, reference_results(drawn, nudged, ys, jitter), expected)
        if not all(error < TOLERANCE / 2 for error in found.values()):
            return False
    return all(np.abs(values).max(initial=0) < 1e30 for values in expected.values())


def well_conditioned_case(seed):
    """Return a drawn graph, its data, the reference's results, and how many were given up."""
    rng = np.random.default_rng([seed, 3])
    for attempt in itertools.count():
        drawn = random_graph(seed, attempt)
        for rows in np.linspace(drawn.most_rows, 1, BATCHES // 2, dtype=int).tolist():
            xs, ys = draw_data(drawn.net, rows, rng)
            with np.errstate(all="ignore"):
                expected = reference_results(drawn, xs, ys)
                if is_well_conditioned(drawn, xs, ys, expected, rng):
                    return drawn, xs, ys, expected, attempt


def stepped(net, xs, ys):
    loss = jn.Trainer(net, jn.SGD(0.0)).step(xs, ys)
    return {"loss": loss, "grads": net.grads, "state": net._state}


def results_by_route(net, xs, ys):
    plain = copy.deepcopy(net)
    vols = {name: jn.Vol.from_array(x) for name, x in xs.items() if x.dtype.kind == "f"}
    plain.forward(xs | vols, train=True)
    loss, dx = plain.backward(ys), joined(vol.dw for vol in vols.values())
    return {
        "plain": {"loss": loss, "grads": plain.grads, "state": plain._state, "dx": dx},
        "fused": stepped(copy.deepcopy(net), xs, ys),
        "predict": net.predict(xs),
        "Predictor": jn.Predictor(net).predict(xs),
    }


def through_onnx(onnxruntime, net, xs, path):
    jn.save(net, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = list(net.output_shape)
    return dict(zip(names, session.run(names, xs), strict=True))


def check(seed, folder, onnxruntime=None):
    drawn, xs, ys, expected, _ = well_conditioned_case(seed)
    net = drawn.net
    print(f"seed {seed}: {len(xs['x0'])} rows through\n{net.summary()}")
    results = results_by_route(net, xs, ys)
    with one_thread():
        np.testing.assert_equal(results_by_route(net, xs, ys), results)

    jn.save(net, folder / "graph.safetensors")
    for again in (jn.load(folder / "graph.safetensors"), pickle.loads(pickle.dumps(net))):
        np.testing.assert_equal(again.predict(xs), results["predict"])
        np.testing.assert_equal(stepped(again, xs, ys), results["fused"])
    if onnxruntime:
        results["ONNX"] = through_onnx(onnxruntime, net, xs, folder / "graph.onnx")
        results["ONNX, loaded again"] = jn.load(folder / "graph.onnx").predict(xs)

    learns = np.zeros(net.params.size, bool)
    for segment in net._parameters.segments:
        learns[segment.start : segment.stop] = segment.trainable
    for route, got in results.items():
        assert all(got[name].shape == expected[name].shape for name in drawn.outputs if name in got)
        found = errors(net, got, expected, learns if route == "fused" else ...)
        assert all(error <= TOLERANCE for error in found.values()), (route, found)
