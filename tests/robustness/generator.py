"""Seeded random nets from all the layers, and data for them.

To add a layer, add a line to the `for_...` method of the values that it takes.
"""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

import jitnet as jn
from jitnet.graph import OUTPUT
from jitnet.graph.timing import lengths_of
from jitnet.layers.preprocessing import TargetScale
from jitnet.layers.table import TableEmbedding
from jitnet.support.ragged import Ragged

# A stream is a net of sequences that never looks ahead.
KINDS = "row", "graph", "row of steps", "graph of steps", "row", "stream"
ACTIVATIONS = [None, None, "relu", "relu", "relu", "tanh", "sigmoid", "leaky_relu", "gelu"]
MERGES_OF_TWO = jn.Subtract, jn.Divide, jn.Dot
LSTM_VARIANT = {"activation": "softsign", "gate_activation": "hardsigmoid", "peepholes": True}
LARGEST_SIGNAL, LARGEST_IMAGE, MOST_CUT_STEPS = 6000, 200_000, 400


class OwnPReLU(jn.CustomLayer):
    def setup(self, input_shape, rng):
        self.add_param("slope", rng.uniform(0, 1, input_shape[-1]))
        return input_shape

    def output(self, x, train):
        return np.where(x > 0, x, x * self.params["slope"])

    def gradient(self, x, y, dy):
        self.grads["slope"] = (dy * np.minimum(x, 0)).reshape(-1, x.shape[-1]).sum(0, np.float64)
        return np.where(x > 0, dy, dy * self.params["slope"])


class Drawn(NamedTuple):
    net: jn.Net
    most_rows: int
    lengths: dict  # by Input that is a sequence, for that many rows
    sparse: set  # the inputs that are given as sparse rows
    slots: dict  # by Input that is a coded table: how many ids each of its last columns has
    is_stream: bool


def is_image(x):
    return len(x.shape) == 3


def is_sequence(x):
    return len(x.shape) == 2


class Generator:
    """Grows a net. A `large` one is wide enough to be cut into chunks and to take fast routes."""

    def __init__(self, rng, kind, large, huge):
        self.rng, self.large, self.huge = rng, large, huge
        self.is_stream, self.has_steps = kind == "stream", kind not in ("row", "graph")
        self.may_look_ahead = self.has_steps and not self.is_stream
        self.is_row = kind.startswith("row") or (self.is_stream and self.chance(0.3))
        self.inputs, self.lengths, self.sparse, self.heads = {}, {}, set(), {}
        self.slots, self.scales = {}, {}
        self.calls = {}  # by result: the layer, and what it reads
        self.numbers = []  # the values to grow from: no ids, and no scores of each id at each step
        self.tables = {}  # by value: the embeddings that it is made of

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def pair(self, least, most):
        return tuple(self.rng.integers(least, most + 1, 2).tolist())

    def width(self):
        return self.pick(16, 17, 24, 32, 40, 64) if self.large else self.pick(1, 2, 3, 5, 8, 12, 13)

    def options(self):
        activation = self.pick(*ACTIVATIONS * 2, "softmax", "identity")
        return {"activation": activation, "bias": self.chance(0.7)}

    # Short rows of layers to choose from. Those that do not fit their input are drawn again.

    def for_any_value(self, x, nesting=0):
        """These keep the shape."""
        depth, relu = x.shape[-1], self.pick([], [jn.Activation("relu")])
        per_channel, eps = self.rng.uniform(0.5, 2, depth), self.pick(1e-5, 0.1)
        rare = "softmax", "log_softmax", "hardswish", "gelu_tanh", "identity"
        if is_image(x):
            size, groups = self.pick(1, 3, (2, 3)), self.pick(1, 1, depth)
            linear = jn.Conv(depth, size, pad="same", groups=groups, **self.options())
        else:
            linear = jn.Dense(depth, **self.options())
        return [
            *[[linear]] * (1 + 4 * bool(nesting)),
            *[[self.residual(x, nesting + 1)] if nesting < 2 else [linear]] * 3,
            [jn.Activation(self.pick(*ACTIVATIONS[2:]))],
            [jn.Activation(self.pick(*rare))],
            [jn.Activation("tanh"), jn.Activation("exp")],
            [jn.Dropout(self.pick(0.25, 0.25, 0))],
            *[[jn.BatchNorm(eps=eps), *relu]] * 3,
            [jn.LayerNorm(eps=eps, bias=self.chance(0.7))],
            [jn.RMSNorm(eps=0.01)],
            [jn.GroupNorm(math.gcd(depth, self.pick(1, 4, 6)), eps=eps), *relu],
            [self.pick(jn.PReLU, jn.PReLU, OwnPReLU)()],
            [jn.LRN(self.pick(2, 3, 5), alpha=0.5)],
            [jn.Rescale(self.pick(per_channel, -0.75), 0.1)],
            [jn.Standardize(mean=per_channel - 1, std=per_channel)],
            [jn.Clip(self.pick(-0.5, None), 0.75)],
            [jn.Normalize()],
            [jn.Reshape(x._spec.shape)],
        ]

    def residual(self, x, nesting):
        def row(count):
            if nesting > 1 and self.chance(0.9):  # a constructor for each candidate takes time
                count = 0
            return [k for _ in range(count) for k in self.pick(*self.for_any_value(x, nesting))]

        main, side = row(self.rng.integers(4)), row(self.pick(0, 0, 1, 2))
        return jn.Residual(main, shortcut=side, activation=self.options()["activation"])

    def for_channels(self, x):
        start = int(self.rng.integers(depth := x.shape[-1]))
        stop = int(self.rng.integers(start, depth)) + 1
        shape = self.pick((self.width(),), (*self.pair(1, 4), self.width()))
        features = self.pick(depth, x._spec.size // x._spec.shape[0], 4)
        return [
            [jn.Maxout(self.pick(2, 3))],
            [self.pick(jn.Slice(start, stop), jn.Slice(start - depth, None))],
            [jn.Flatten()],
            [jn.Gather(self.rng.integers(-1, x._spec.size, shape))],
            *[[jn.AsSequence(features)]] * 4 * self.may_look_ahead,
        ]

    def for_rows(self, x):
        units = self.width() * (self.pick(1, 5, 9) if self.large else 1)
        inner = [jn.Dense(units, **self.options()), jn.Dropout(0.1), jn.Dense(x.shape[-1])]
        return [
            *[[jn.Dense(units, **self.options())]] * 8,
            [jn.Residual(inner, activation=self.pick(*ACTIVATIONS))],
            [jn.Reshape((2, self.pick(1, 2), max(x.shape[-1] // 4, 1)))],
        ]

    def for_images(self, x):
        depth, filters, size = x.shape[-1], self.width(), self.pick(3, 3, 5)
        groups = self.pick(1, math.gcd(depth, filters))
        geometry = {"stride": self.pair(1, 2), "pad": self.pick(self.pair(0, 2), "same")}
        pool = self.pick(jn.MaxPool, jn.AvgPool)

        def usual(activation=None, filters=filters):
            return jn.Conv(filters, size, pad=self.pick("same", "same", 0), activation=activation)

        body = [usual(), jn.BatchNorm(), jn.Activation("relu"), usual(filters=depth)]
        return [
            *[[usual(self.pick("relu", None))]] * (4 if self.large else 1),
            *[[usual("relu"), jn.MaxPool(self.pick(2, 2, 3))]] * (9 if self.large else 1),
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
            [jn.Upsample(self.pair(1, 3), mode="bilinear", align_corners=self.chance())],
            [jn.Pad((self.pair(0, 2), self.pair(0, 2)))],
            [jn.Crop((self.pair(0, 1), self.pair(0, 2)))],
            [jn.GlobalAvgPool()],
            [jn.GlobalMaxPool()],
            [jn.Reshape(math.prod(x.shape))],
        ]

    def recurrent(self, sequences):
        kind, options = self.pick(
            (jn.RNN, {"activation": self.pick("tanh", "relu")}),
            (jn.LSTM, self.pick({}, {}, LSTM_VARIANT)),
            (jn.GRU, {"reset_after": self.chance()}),
        )
        both = self.may_look_ahead and self.chance(0.4)
        return kind(self.width(), sequences=sequences, bidirectional=both, **options)

    def attending(self, x):
        heads = math.gcd(x.shape[-1], self.pick(1, 2, 3, 4))
        rotary = x.shape[-1] // heads % 2 == 0 and self.chance()
        rate = self.pick(0, 0, 0.2)
        return {"heads": heads, "rotary": rotary, "dropout": rate, "bias": self.chance(0.7)}

    def with_further_options(self, attending):
        """They come from a stream of their own, so that a further one changes no other net."""
        (rng,), heads = self.rng.spawn(1), attending["heads"] * 2
        further = {"kv_heads": heads // 2, "window": int(rng.integers(1, 6)), "head_norm_eps": 0.1}
        further |= {"relative": jn.RelativePositions(heads), "output_bias": False}
        if attending["rotary"]:
            further |= {"rotary_base": 30, "rotary_scaling": (8, 0.5, 2, 20)}
        chosen = {name: value for name, value in further.items() if rng.random() < 0.5}
        layers = [jn.Attention(**attending | chosen | {"heads": heads, "head_width": 6})]
        layers += [jn.GatedDense(7, dropout=attending["dropout"])] * (rng.random() < 0.5)
        return [chosen["relative"], *layers] if "relative" in chosen else layers

    def summary(self):
        how = self.pick("mean", "sum", "max", "first", "last")
        return self.pick(jn.SequencePool(how), self.recurrent(sequences=False))

    def for_sequences(self, x):
        depth, filters, size = x.shape[-1], self.width(), self.pick(1, 2, 3, 3, 4, 5)
        conv = {"groups": self.pick(1, math.gcd(depth, filters)), "dilation": self.pick(1, 1, 2)}
        attending = self.attending(x) | {"causal": self.is_stream or self.chance()}
        block = {"hidden": self.pick(None, 7), "norm_first": self.chance()} | attending
        block |= {"dropout": (0, 0.1, 0.2, 0.3)} if self.chance(0.2) else {}
        places = int(self.lengths_of(x).max()) + self.pick(0, 5)
        normed = self.pick([], [], [jn.BatchNorm()])
        usual = jn.Conv1D(filters, self.pick(3, 5), pad="causal", **self.options())
        causal = [
            *[[self.recurrent(sequences=True)]] * 6,
            *[[usual, *normed]] * (3 if self.large else 1),
            [jn.Conv1D(filters, size, pad="causal", **conv, **self.options())],
            [jn.Attention(**attending), *normed],
            self.with_further_options(attending),
            *[[jn.TransformerBlock(activation=self.pick("gelu", "relu"), **block)]] * 2,
            *[[jn.Positions(places, learned=self.chance())]] * 2,
            *[[jn.Dense(filters, **self.options()), *normed]] * 2,
        ]
        if self.is_stream:
            return causal
        pad = self.pick(0, "same", self.pair(0, size - 1))
        slide = {"stride": self.pick(1, 1, 2, 3), "pad": pad}
        return [
            *causal,
            *[[jn.Conv1D(filters, size, **slide, **conv, **self.options())]] * 3,
            [jn.Conv1D(depth, size, groups=depth, **slide, **self.options())],
            *[[jn.MaxPool1D(size, **slide)], [jn.AvgPool1D(size, **slide)]] * 2,
            *[[jn.Pad1D(self.pair(0, 2))], [jn.Crop1D(self.pair(0, 2))], [jn.Reverse()]] * 3,
            *[[jn.Pad1D(self.pair(1, 3)), jn.Crop1D(self.pair(0, 2))]] * 2,
            *[[self.summary()]] * 3,
            *[[self.summary(), jn.Dense(size * filters), jn.AsSequence(filters)]] * 2,
            [jn.Flatten(), jn.AsSequence(self.pick(depth, 2))],
        ]

    # Values

    def lengths_of(self, x):
        if isinstance(x, jn.Input):
            return self.lengths[x]
        # Until it is in a net, a value's timeline starts at the sequence that its layer reads.
        read = next(map(self.lengths_of, filter(is_sequence, x._sources)), np.zeros(0, int))
        xs = {"": Ragged.end_to_end(np.empty((0, 1)), read)}
        return lengths_of(x._spec, xs, self.most_rows)

    def fits(self, layers, x):
        largest = LARGEST_IMAGE if self.huge else max(LARGEST_SIGNAL, x._spec.size)
        for layer in layers:
            try:
                y = layer(x)
            except ValueError:
                return False
            lengths = self.lengths_of(y) if is_sequence(y) else np.ones(1)
            if lengths.min() < 1 or lengths.max() * y._spec.size > largest:
                return False
            if self.huge and y.shape[-1] > LARGEST_SIGNAL:  # a square matrix may come next
                return False
            if isinstance(layer, jn.AsSequence) and lengths.sum() > MOST_CUT_STEPS:
                return False
            if self.is_stream and is_sequence(x) != is_sequence(y):
                return False
            x = y
        return True

    def call(self, layer, *xs):
        self.calls[y := layer(*xs)] = layer, xs
        own = [layer] if isinstance(layer, jn.Embedding) else []
        self.tables[y] = own + [table for x in xs for table in self.tables.get(x, [])]
        if not (is_sequence(y) and isinstance(layer, jn.Unembedding)):
            self.numbers.append(y)
        return y

    def unread(self):
        read = {x for _, xs in self.calls.values() for x in xs}
        return [value for value in self.numbers if value not in read]

    def any_value(self, wanted=lambda _: True):
        found = [list(filter(wanted, values)) for values in (self.numbers, self.unread())]
        return self.pick(*self.pick(*filter(None, found))) if found[0] else None

    def linear(self, x, depth, **options):
        """Keep an image's pixels, or not."""
        as_image = is_image(x) and math.prod(x.shape[:2]) * depth <= LARGEST_SIGNAL
        if as_image and self.chance(0.2 if self.is_row else 0.5):
            return self.call(jn.Conv(depth, 1, **options), x)
        return self.call(jn.Dense(depth, **options), x)

    def flat(self, depth):
        """Make a value that has no steps. A stream may not read a summary of its steps."""
        x = self.any_value(lambda x: not (self.is_stream and is_sequence(x)))
        if x is not None:
            return self.call(jn.Dense(depth), self.call(self.summary(), x) if is_sequence(x) else x)

    def start(self):
        sides = self.pair(70, 200) if self.huge else self.pair(*(8, 14) if self.large else (1, 8))
        channels = self.pick(1, 3) if self.huge else self.pick(1, 3, 16, 32)
        ids = self.pick(300, 2000) if self.large else self.pick(2, 7, 40)
        pad, longest = (
            self.pick(None, 0, ids - 1),
            self.pick(*(40, 70) if self.large else (1, 6, 9)),
        )
        longest = 400 if self.huge else longest
        count = 1 if self.is_row else self.pick(1, 2, 2, 3)
        for number in range(count):
            steps = self.pick(None, None, longest)
            image = jn.Input((*sides, channels if self.large or self.huge else self.width()))
            kinds = [image] * (5 if self.is_row else 2) + [jn.Input(self.width() * self.pick(1, 7))]
            kinds += [kinds[-1], *[jn.Input(ids=ids, pad=pad)] * (1 if self.is_row else 2)]
            if self.has_steps and (number == 0 or self.chance()):
                kinds = [jn.Input(self.width(), sequence=True, steps=steps)] * 3
                kinds += [jn.Input(ids=ids, pad=pad, sequence=True, steps=steps)] * 2
            if self.may_look_ahead and number == 0 and pad is not None:
                tokens = jn.Input(ids=ids, pad=pad, sequence=True, tokens={"key": "input_ids"})
                kinds += [tokens] * 2
            self.inputs[f"x{number}"] = image if self.huge and image in kinds else self.pick(*kinds)
        if not self.is_row and self.chance(0.25):
            self.inputs["aside"] = jn.Input(3)  # which no loss will reach
        self.draw_sizes(longest)
        table = jn.Embedding(self.width(), init=self.pick(None, "lecun"))
        for name, x in self.inputs.items():
            if x.ids:
                y = self.call(self.pick(table, table, jn.Embedding(self.width())), x)
                if x.tokens:  # of which a real step may hold the padding id
                    self.call(jn.Positions(longest, skips_pad=True), y)
            elif (
                len(x.shape) == 1 and name != "aside" and x not in self.sparse and self.chance(0.7)
            ):
                self.as_table(x)
            elif name != "aside":
                self.numbers.append(x)

    def as_table(self, x):
        """Take the input for the rows that a Table has coded: numbers, and then ids."""
        slots = self.rng.integers(2, 30, min(self.pick(0, 1, 3), x.shape[0])).tolist()
        numbers, most, bins = x.shape[0] - len(slots), self.pick(0, 2, 12, 12, 12, 24), []
        for number in range(numbers):
            edges = np.sort(
                self.rng.choice(np.linspace(-3, 3, 30), self.pick(0, most, most + 1), False)
            )
            bins += [(number, *each, self.rng.random()) for each in itertools.pairwise(edges)]
        self.slots[x] = slots
        y = self.call(TableEmbedding(numbers, slots, np.float32(bins)), x)
        if self.chance(0.8):  # which runs together with the bins, if it alone reads them
            self.numbers.remove(y)
            self.call(jn.Dense(self.width(), **self.options()), y)

    def draw_sizes(self, longest):
        is_flat = all(len(x.shape) == 1 for x in self.inputs.values())
        most = 700 if is_flat else 12 if self.has_steps else 24
        most = 2 if self.huge else most if self.large else 9
        self.most_rows = int(self.rng.integers(1, most + 1))
        is_fixed = any(x.steps and x.pad is None for x in self.inputs.values())
        for x in self.inputs.values():
            if x.sequence:
                fixed = is_fixed if self.is_stream else x.steps and x.pad is None
                shortest = longest if fixed else self.pick(1, 1 + longest // 2)
                lengths = self.rng.integers(shortest, longest + 1, self.most_rows)
                if self.lengths and (self.is_stream or (not fixed and self.chance())):
                    lengths = self.lengths[self.inputs["x0"]]
                self.lengths[x] = lengths
            elif not (x.ids or is_image(x)) and self.chance(0.5):
                self.sparse.add(x)

    # The ways to grow

    def chain(self, x):
        own = [self.for_rows, self.for_sequences, self.for_images][len(x.shape) - 1]
        menus = (
            [own] * (10 if self.large else 5) + [self.for_any_value] * 5 + [self.for_channels] * 2
        )
        while not self.fits(layers := self.pick(*self.pick(*menus)(x)), x):
            pass
        for layer in layers:
            x = self.call(layer, x)

    def shared(self, x):
        """Call one layer or Block twice: on its own result, or on a value of another size."""
        x = self.pick(x, *(value for value in self.numbers if len(value.shape) > 1))
        depth, activation, endings = x.shape[-1], self.pick("relu", "tanh", None), []
        first, resized = jn.Dense(depth, activation=activation), None
        if is_image(x):
            first = jn.Conv(depth, self.pick(3, 3, 5), pad="same", activation=activation)
            endings = [[jn.MaxPool(2, pad="same")], [jn.ConvTranspose(depth, 2), jn.BatchNorm()]]
            resized = self.pick(jn.Pad(((2, 1), (0, 3))), jn.AvgPool(2, pad="same"))
        elif is_sequence(x):
            first = self.pick(
                jn.Conv1D(depth, 3, pad="causal", activation=activation),
                self.pick(jn.GRU, jn.LSTM)(depth, sequences=True),
                self.pick(jn.Attention, jn.TransformerBlock)(causal=True, **self.attending(x)),
                jn.Positions(int(self.lengths_of(x).max()) + 3),
            )
            resized = None if self.is_stream else jn.Pad1D((2, 1))
        endings = [], [jn.BatchNorm()], [jn.LayerNorm()], [jn.PReLU()], *endings * 2
        alone = self.pick(jn.BatchNorm(), jn.Dropout(0.2), OwnPReLU(), *[copy.deepcopy(first)] * 2)
        block = jn.Block([first, *self.pick(*endings), *self.pick([], [], [jn.Dropout(0.2)])])
        again = self.call(layer := self.pick(alone, block, block), x)
        self.call(layer, self.call(resized, x) if resized and self.chance(0.7) else again)

    def may_join(self, x, other):
        if is_sequence(other):
            return is_sequence(x) and (self.lengths_of(x) == self.lengths_of(other)).all()
        return other.shape[:-1] == x.shape[:-1] or math.prod(other.shape[:-1]) == 1

    def merged(self, x):
        kind = self.pick(*[jn.Add, jn.Concat, jn.Multiply] * 2, *MERGES_OF_TWO * 2, jn.Maximum)
        layer, xs = kind(normalize=self.chance()) if kind is jn.Dot else kind(), [x]
        fitting = [
            other
            for other in self.numbers
            if self.may_join(x, other) and (other.shape[-1] == x.shape[-1] or kind is jn.Concat)
        ]
        for _ in range(1 if kind in MERGES_OF_TWO else self.pick(1, 1, 2)):
            other = (self.chance() and self.flat(x.shape[-1])) or self.pick(*fitting)
            xs.insert(self.pick(0, 1), other)
        if kind is jn.Divide:
            xs[1] = self.call(jn.Block([jn.Activation("sigmoid"), jn.Rescale(1, 0.5)]), xs[1])
        if self.chance(0.15):
            layer = jn.Block([layer, jn.Activation("relu")])
        y = self.call(layer, *xs)
        if self.chance(0.15):
            self.call(jn.Activation("relu"), y)

    def conditioned(self, _):
        """Start a recurrent layer from given states, or attend to another sequence."""
        x, other = self.any_value(is_sequence), self.any_value(is_sequence)
        if self.may_look_ahead and self.chance():
            self.call(jn.Attention(**self.attending(x)), x, other)
            return
        layer = self.recurrent(sequences=self.is_stream or self.chance())
        count = self.pick(1, 2) if isinstance(layer, jn.LSTM) else 1
        states = [self.flat(layer.units * (1 + layer.bidirectional)) for _ in range(count)]
        self.call(layer, x, *filter(None, states))

    def sampled(self, x):
        gaussian = self.linear(x, 2 * self.width(), activation=self.pick(None, "tanh"))
        self.call(jn.GaussianSample(), gaussian)
        self.head(gaussian, "gaussian_kl")

    def tied(self, _):
        if x := self.any_value(self.tables.get):
            table = self.pick(*self.tables[x])
            x = x if x._spec.shape == (table.width,) else self.call(jn.Dense(table.width), x)
            self.head(self.call(jn.Unembedding(table), x), self.pick("cross_entropy", "mse"))

    def head(self, value, loss):
        self.heads[f"y{len(self.heads)}"] = value, loss

    def scored(self, x):
        loss, link = self.pick(
            *[("cross_entropy", "softmax")] * 2,
            ("binary_cross_entropy", "sigmoid"),
            ("mse", "relu"),
            ("gaussian_nll", "tanh"),
        )
        if is_sequence(x) and self.chance(0.3):
            x = self.call(self.summary(), x)
        y = self.linear(x, self.pick(2, 4, 10, 38), activation=self.pick(link, None))
        self.head(y, loss)
        if not self.is_row and self.chance(0.3):  # an output that is also read
            self.head(self.linear(y, 3), "mse")
        elif loss in ("mse", "gaussian_nll") and self.chance(0.4):
            self.numbers.remove(y)  # as `scale_targets` has it, nothing else reads the output
            scale = TargetScale(*self.rng.uniform(0.5, 2, (3, y.shape[-1])))
            self.scales[list(self.heads)[-1]] = scale

    # Whole nets

    def row(self, seed):
        for _ in range(self.rng.integers(2, 7)):
            self.chain(self.numbers[-1])
        self.scored(self.numbers[-1])
        layers = [layer for layer, _ in self.calls.values()]
        return jn.Net(self.inputs["x0"], layers, loss=self.heads["y0"][1], seed=seed)

    def graph(self, seed):
        ways = [self.chain] * 5 + [self.merged] * 4 + [self.shared] * 3
        ways += [self.sampled, self.tied, self.tied] + [self.conditioned] * 4 * self.has_steps
        for _ in range(self.rng.integers(2, 7)):
            self.pick(*ways)(self.any_value())
        for x in self.unread():
            if x in self.inputs.values() or self.chance(0.7):
                self.scored(x)
            else:
                self.head(x, "mse")
        if grown := [x for x in self.numbers if x not in self.inputs.values()]:
            self.scored(self.pick(*grown))
        # Heads without a loss come last and draw nothing, so all routes number their streams alike.
        if self.chance():
            self.head(self.pick(*self.numbers), None)
        if "aside" in self.inputs:
            joined = self.call(jn.Concat(), self.inputs["aside"], self.pick(*self.numbers))
            self.head(self.linear(joined, 2), None)

        inputs = dict(self.pick(list, reversed)(self.inputs.items()))
        outputs = {name: value for name, (value, _) in self.heads.items()}
        losses = {name: loss for name, (_, loss) in self.heads.items() if loss}
        weights = {name: self.pick(1, 1, 0.3, 2.5) for name in losses}
        options = {"seed": seed, "scale_targets": False}  # which would add layers of its own
        net = jn.Net.from_graph(inputs, outputs, loss=losses, loss_weights=weights, **options)
        # The reference follows the net's own record of the calls.
        wiring, values = net._wiring, [*inputs.values(), *self.calls]
        calls = [(net.layers[k], tuple(values[n] for n in read)) for k, *read in wiring.calls]
        assert calls == list(self.calls.values())
        assert {name: values[number] for name, number in wiring.outputs.items()} == outputs
        return net


def random_net(seed, attempt=0, huge=False):
    """Odd seeds give wide ones. A `huge` one takes large images or long sequences."""
    rng = np.random.default_rng([seed, attempt])
    draw = Generator(rng, KINDS[seed // 2 % len(KINDS)], bool(seed % 2), huge)
    draw.start()
    net = draw.row(seed) if draw.is_row else draw.graph(seed)
    net._scale_outputs({OUTPUT if draw.is_row else n: scale for n, scale in draw.scales.items()})
    net.params[:] += rng.normal(0, 0.05, net.params.size) / (1 + draw.large)  # 0 hides mistakes
    net._state[:] += rng.uniform(0, 0.3, net._state.size)
    for layer in net.layers[:-1]:
        for part in [layer, *getattr(layer, "layers", ()), *getattr(layer, "shortcut", ())]:
            part.trainable = draw.chance(0.85)
    return Drawn(net, draw.most_rows, draw.lengths, draw.sparse, draw.slots, draw.is_stream)


def random_values(input_, rows, inputs, rng):
    if input_.ids:  # with repeats, and with both ends of the table
        ids = np.array([0, input_.ids - 1, *rng.integers(0, input_.ids, rows)])
        return rng.choice(ids[ids != input_.pad] if input_.sequence else ids, rows)
    x = rng.normal(size=(rows, *input_._spec.shape))
    if inputs == "offset":
        x += rng.choice([-30, 288, 1000])
    elif inputs == "outliers":
        x.flat[[0, rng.integers(x.size)]] = rng.choice([-9999, 255, 1e4], 2)
    return x.astype(np.float32)


def random_inputs(drawn, rows, inputs, rng):
    """Return each input's samples: an array, sparse rows, padded ids or a list of sequences."""
    xs = {}
    for name, input_ in drawn.net._wiring.inputs.items():
        lengths = drawn.lengths.get(input_, np.ones(rows, int))[:rows]
        x = random_values(input_, lengths.sum(), inputs, rng)
        if slots := drawn.slots.get(input_):
            x[:, -len(slots) :] = rng.integers(slots, size=(rows, len(slots)))
        elif input_ in drawn.sparse:
            x = sparse.csr_array(x * (rng.random(x.shape) < 0.3))
        elif input_.sequence:
            x = np.split(x, lengths.cumsum()[:-1])
            for steps in x if input_.tokens else ():
                steps[1:-1][rng.random(len(steps[1:-1])) < 0.3] = input_.pad
            if input_.pad is not None:
                spare = (input_.steps or lengths.max() + 1) - lengths
                ends = zip(before := rng.integers(spare + 1), spare - before, strict=True)
                x = [
                    np.pad(*each, constant_values=input_.pad) for each in zip(x, ends, strict=True)
                ]
            x = np.array(x) if input_.steps or input_.pad is not None else x
        xs[name] = x
    return xs


def random_targets(net, outputs, rng):
    """`outputs` show the shapes."""

    def like(output, loss):
        if isinstance(output, list):
            return [like(steps, loss) for steps in output]
        if loss.task == "classes":
            return rng.integers(0, output.shape[-1], output.shape[:-1])
        return rng.random((len(output), *loss.target_shape(output.shape[1:])), np.float32)

    losses = {name: head.loss for name, head in net._signature.scored.items()}
    return {n: like(outputs[n], loss) for n, loss in losses.items() if loss.target_shape((2,))}
