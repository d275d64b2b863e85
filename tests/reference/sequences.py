"""The rules of the layers that look along steps."""

import numpy as np

from tests.reference import layers as ops
from tests.reference import noise
from tests.reference.tape import Variable, end_to_end


def as_images(x, operation, *arguments):
    """Apply an operation on images to each sequence alone, as to an image that is one row high."""
    images = [each.reshaped(1, 1, *each.value.shape) for each in x.sequences()]
    ys = [image.through(operation, *arguments) for image in images]
    return end_to_end([y.reshaped(-1, y.value.shape[-1]) for y in ys])


def cells(layer, dilation=1):
    named = {"causal": ((layer.size - 1) * dilation, 0), "valid": (0, 0)}
    return "same" if layer.pad == "same" else ((0, 0), named.get(layer.pad, layer.pad))


def conv(layer, x, W, b=0):
    geometry = (1, layer.stride), cells(layer, layer.dilation), (1, layer.dilation), layer.groups
    return as_images(x, ops.conv, W[np.newaxis], b, *geometry).activated(layer.activation)


def pool(operation):
    return lambda layer, x: as_images(
        x, operation, (1, layer.size), (1, layer.stride or layer.size), cells(layer)
    )


def sequence_pool(layer, x):
    if layer.how in ("first", "last"):
        return x[x.starts + (x.lengths - 1) * (layer.how == "last")]
    y = as_images(x, ops.global_max_pool if layer.how == "max" else ops.global_avg_pool)
    return (y * x.lengths[:, np.newaxis] if layer.how == "sum" else y).as_steps(None)


def as_sequence(layer, x):
    rows, steps = len(x.value), x.value[0].size // layer.features
    return x.reshaped(-1, layer.features).as_steps(np.full(rows, steps))


def positions(layer, x, W=None):
    if W is None:
        angles = ops.angles(x.lengths.max(), width := x.value.shape[1])
        W = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(angles), -1)[:, :width]
    is_pad = x.is_pad if layer.skips_pad else np.zeros(len(x.value), bool)
    places = np.concatenate([np.cumsum(~own) - 1 for own in np.split(is_pad, x.starts[1:])])
    if layer.skips_pad:  # the padding's row never learns
        return x + W.through(ops.embedding, np.where(is_pad, layer.steps, places), layer.steps)
    return x + W[places]


def rnn_cell(layer, z, h, _, U):
    return (z + h.through(ops.dense, U)).activated(layer.activation), None


def lstm_cell(layer, z, h, cell, U, P=None):
    write, forget, candidate, show = (z + h.through(ops.dense, U)).split(4)

    def gate(z, number):
        if P is not None:
            z = z + cell * P.reshaped(3, -1)[np.full(len(z.value), number)]
        return z.activated(layer.gate_activation)

    cell = gate(forget, 1) * cell + gate(write, 0) * candidate.activated(layer.activation)
    return gate(show, 2) * cell.activated(layer.activation), cell


def gru_cell(layer, z, h, _, U, c=0):
    own, carried = z.split(3), h.through(ops.dense, U, c).split(3)
    reset, keep = ((own[i] + carried[i]).activated("sigmoid") for i in (0, 1))
    past = (
        reset * carried[2] if layer.reset_after else (reset * h).through(ops.dense, U.split(3)[2])
    )
    new = (own[2] + past).activated("tanh")
    return new + keep * (h - new), None


def recurrent(step):
    """All sequences step together. One that has ended repeats its end, and nothing reads that."""

    def rule(layer, x, *states, W, b, **others):
        ways, rows, results = 1 + layer.bidirectional, len(x.lengths), []
        zeros = Variable(x.tape, np.zeros((rows, ways * layer.units)))
        times = np.minimum(np.arange(x.lengths.max())[:, np.newaxis], x.lengths - 1)
        for way, z in enumerate(x.through(ops.dense, W, b).split(ways)):
            own = {name: array.split(ways, 0)[way] for name, array in others.items()}
            h, cell = (each.split(ways)[way] for each in (*states, zeros, zeros)[:2])
            every = []
            for places in x.starts + (x.lengths - 1 - times if way else times):
                h, cell = step(layer, z[places], h, cell, **own)
                every.append(h)
            wanted = [
                i + rows * (np.arange(n)[:: 1 - 2 * way] if layer.sequences else np.array([n - 1]))
                for i, n in enumerate(x.lengths)
            ]
            results.append(end_to_end(every)[np.concatenate(wanted)])
        y = results[0].through(ops.concat, *results[1:])
        return y.as_steps(x.lengths if layer.sequences else None)

    return rule


def projected(x, arrays, name):
    return x.through(ops.dense, arrays[f"{name}.W"], arrays.get(f"{name}.b", 0))


def turned(x, heads, *waves):
    by_head = (each.reshaped(len(each.value), heads, -1).swapped() for each in x.sequences())
    ys = (each.through(ops.rotate, *waves).swapped() for each in by_head)
    return end_to_end([y.reshaped(len(y.value), -1) for y in ys])


def biases(table, steps):
    """Return the score of each head, query and key, from a table of (buckets, heads)."""
    ahead = np.arange(steps) - np.arange(steps)[:, np.newaxis]
    far = np.minimum(8 + 2 * np.log2(np.maximum(abs(ahead), 8) / 8), 15).astype(int)
    buckets = 16 * (ahead > 0) + np.where(abs(ahead) < 8, abs(ahead), far)
    return table[buckets.ravel()].swapped().reshaped(-1, steps, steps)


def mixing(layer, *qkv, rate=None):
    rate, heads, tape = layer.dropout if rate is None else rate, layer.heads, qkv[0].tape
    key, mixed = rate and tape.noise and next(tape.noise), []
    width = qkv[0].value.shape[1] // heads
    for sample, steps in enumerate(zip(*(x.sequences() for x in qkv), strict=True)):
        q, k, v = (each.reshaped(len(each.value), -1, width).swapped() for each in steps)
        k, v = (each[np.arange(heads) * len(each.value) // heads] for each in (k, v))
        mask, queries, keys = 1, q.value.shape[1], k.value.shape[1]
        if key:  # each query of each head has a stream of its own
            own = (
                noise.scramble(key, sample * heads + h, i) for h, i in np.ndindex(heads, queries)
            )
            chances = np.array([noise.uniform(each, keys) for each in own])
            mask = noise.mask(chances.reshape(heads, queries, keys), rate)
        scale, window, relative = (getattr(layer, n, None) for n in ("scale", "window", "relative"))
        bias = biases(tape.arrays[relative]["W"], queries) if relative else 0
        y = q.through(ops.attention, k, v, bias, layer.causal, mask, scale, window)
        mixed.append(y.swapped().reshaped(queries, -1))
    return end_to_end(mixed)


def attention(layer, x, other=None, *, rate=None, **arrays):
    sources = {"query": x, "key": other or x, "value": other or x}
    q, k, v = (projected(each, arrays, name) for name, each in sources.items())
    width = q.value.shape[1] // layer.heads

    def placed(x, name):
        if gamma := arrays.get(f"{name}_norm.gamma"):
            y = x.reshaped(len(x.value), -1, width).through(
                ops.rms_norm, gamma, layer.head_norm_eps
            )
            x = y.reshaped(len(x.value), -1)
        waves = getattr(layer, "rotary_base", 10_000), getattr(layer, "rotary_scaling", None)
        return turned(x, x.value.shape[1] // width, *waves) if layer.rotary else x

    q, k = placed(q, "query"), placed(k, "key")
    return projected(mixing(layer, q, k, v, rate=rate), arrays, "output")


def gated_dense(layer, x, **arrays):
    gated = projected(x, arrays, "gate").activated(layer.activation) * projected(
        x, arrays, "hidden"
    )
    return projected(noise.dropped(gated, layer.dropout), arrays, "output")


def layer_norm(layer, x, gamma, beta=0):
    def operation(x, gamma, beta):
        y, exact = ops.layer_norm(x, gamma, beta, layer.eps)

        def backward(dy):  # over few channels, the terms of dx nearly cancel
            (dx, *grads), std = exact(dy), np.sqrt(x.var(axis=-1, keepdims=True) + layer.eps)
            return dx + tape.error(dy) * gamma / std, *grads

        return y, backward

    tape = x.tape
    return x.through(operation, gamma, beta)


def transformer_block(layer, x, **arrays):
    rates = np.broadcast_to(layer.dropout, 4).tolist()

    def within(part):
        return {k.split(".", 1)[1]: v for k, v in arrays.items() if k.startswith(f"{part}.")}

    def attended(x):
        return noise.dropped(attention(layer, x, rate=rates[0], **within("attention")), rates[1])

    def widened(x):
        hidden = noise.dropped(projected(x, arrays, "hidden").activated(layer.activation), rates[2])
        return noise.dropped(projected(hidden, arrays, "output"), rates[3])

    for norm, part in (("norm1", attended), ("norm2", widened)):
        if layer.norm_first:
            x = x + part(layer_norm(layer, x, **within(norm)))
        else:
            x = layer_norm(layer, x + part(x), **within(norm))
    return x


RULES = {
    "AsSequence": as_sequence,
    "Attention": attention,
    "AvgPool1D": pool(ops.avg_pool),
    "Conv1D": conv,
    "Crop1D": lambda layer, x: as_images(x, ops.crop, ((0, 0), layer.steps)),
    "GRU": recurrent(gru_cell),
    "GatedDense": gated_dense,
    "LSTM": recurrent(lstm_cell),
    "LayerNorm": layer_norm,
    "MaxPool1D": pool(ops.max_pool),
    "Mixing": mixing,
    "Pad1D": lambda layer, x: as_images(x, ops.pad, ((0, 0), layer.steps)),
    "Positions": positions,
    "RNN": recurrent(rnn_cell),
    "RelativePositions": lambda _, x, W: x,
    "Reverse": lambda _, x: end_to_end([each[::-1] for each in x.sequences()]),
    "Rotation": lambda layer, x: turned(x, layer.heads, layer.base, layer.scaling),
    "SequencePool": sequence_pool,
    "TransformerBlock": transformer_block,
}
