"""Nets and files that several tests of formats share."""

import io
import json
import struct
import zipfile

import numpy as np

import jitnet as jn
from jitnet.formats.native import container
from jitnet.layers.sequence.attention import Mixing
from jitnet.layers.sequence.positions import Rotation


def randomized(net, seed=0):
    """Give biases, norms and statistics values that would show if they were dropped."""
    rng = np.random.default_rng(seed)
    for layer in net.layers:
        for name, view in {**layer.params, **layer.state}.items():
            if name.endswith(("var", "std")):
                view[...] = rng.uniform(0.5, 2, view.shape)
            elif not name.endswith("W"):
                view[...] = rng.normal(size=view.shape)
    return net


def every_layer():
    layers = [
        jn.Rescale([0.5, 2, -1], 0.25),
        jn.Standardize(),
        jn.Pad(((1, 0), (2, 1))),
        jn.Conv(6, (3, 2), stride=(1, 2), pad="same", dilation=(2, 1), groups=3, bias=False),
        jn.BatchNorm(momentum=0.2, eps=1e-3),
        jn.Activation("leaky_relu", alpha=0.2),
        jn.MaxPool((2, 3), stride=(2, 1), pad=((0, 1), (1, 1))),
        jn.LRN(4, alpha=0.5, beta=0.6, k=2),
        jn.Residual(
            [jn.Conv(5, 3, pad=1), jn.Residual([jn.BatchNorm()])],
            shortcut=[jn.Conv(5, 1), jn.LayerNorm(eps=1e-2)],
            activation="relu",
        ),
        jn.Upsample((2, 3)),
        jn.Crop(((0, 1), (2, 0))),
        jn.ConvTranspose(6, (3, 2), stride=2, pad=((1, 0), (2, 1)), output_pad=(1, 0)),
        jn.GroupNorm(2, eps=1e-3),
        jn.PReLU(),
        jn.Conv(5, 3, stride=3, activation="hardswish"),
        jn.Upsample((2, 1), mode="bilinear", align_corners=True),
        jn.RMSNorm(eps=1e-2),
        jn.AvgPool(3, stride=2, pad=1),
        jn.Maxout(2),
        jn.Dropout(0.25),
        jn.Dense(12, activation="tanh", init="lecun_uniform"),
        jn.Reshape((2, 2, 3)),
        jn.Residual([jn.GlobalAvgPool()], shortcut=[jn.GlobalMaxPool()]),
        jn.Dense(3),
    ]
    loss = jn.losses.CrossEntropy(label_smoothing=0.1)
    return randomized(jn.Net((7, 6, 3), layers, loss=loss, classes=["ant", "bée", "猫"], seed=7))


def every_graph_layer():
    """All the layers that `every_layer` lacks, apart from a Table's and those for sequences."""
    inputs = {"word": jn.Input(ids=6, pad=0), "image": jn.Input((3, 2, 2)), "row": jn.Input(2)}
    table, tower = jn.Embedding(3), jn.Block([jn.Conv(3, 2, pad="same"), jn.BatchNorm()])
    word, image, row = table(inputs["word"]), inputs["image"], inputs["row"]
    near = jn.Add()(tower(image), word)
    far = jn.Flatten()(tower(jn.Multiply()(jn.Upsample((1, 2))(image), row)))
    gaussian = jn.Dense(6, activation="gelu_tanh")(jn.Dropout(0.25)(far))
    code = jn.Subtract()(jn.GaussianSample()(gaussian), jn.Normalize()(word))
    outputs = {
        "next": jn.Unembedding(table)(code),
        "spread": jn.Concat()(jn.Dot(normalize=True)(near, code), jn.Slice(-1, None)(code)),
        "prior": gaussian,
        "code": code,
    }
    net = jn.Net.from_graph(
        inputs,
        outputs,
        loss={"next": "cross_entropy", "spread": "gaussian_nll", "prior": "gaussian_kl"},
        loss_weights={"prior": 0.25},
        classes={"next": list("-abcde")},
        seed=3,
    )
    net.metadata = {"words": {"a": 1, "猫": 2}, 7: [None, (0.5, True)], "counts": np.arange(3)}
    return randomized(net)


def graph_data(rows=6):
    waves = np.sin(np.arange(rows * 20)).reshape(rows, 20).astype(np.float32)
    x = {"word": np.arange(rows) % 6, "image": waves[:, :12].reshape(-1, 3, 2, 2)}
    y = {"next": [*"badcea" * rows][:rows], "spread": waves[:, 14:].reshape(-1, 3, 2, 1)}
    return x | {"row": waves[:, 12:14]}, y


def every_sequence_layer():
    """Ragged text, numbers of a fixed length, and heads for each step and for each sequence."""
    inputs = {"text": jn.Input(ids=7, sequence=True, pad=0), "series": jn.Input(2, steps=9)}
    table = jn.Embedding(4, init="lecun")
    waves = jn.Conv1D(4, 2, pad="causal", dilation=2, groups=2, bias=False)(inputs["series"])
    waves = jn.AvgPool1D(2, stride=1)(jn.MaxPool1D(2)(jn.Positions(9, learned=False)(waves)))
    state = jn.Dense(4, activation="tanh")(jn.Flatten()(waves))
    h = jn.Dropout(0.25)(jn.Positions(12)(table(inputs["text"])))
    h = jn.LSTM(2, sequences=True, bidirectional=True)(h, state, state)
    h = jn.TransformerBlock(2, hidden=5, causal=True, rotary=True, dropout=0.25)(h)
    h = jn.Add()(jn.Attention(2, bias=False)(h, waves), jn.GRU(4, sequences=True)(h), state)
    h = jn.LayerNorm(bias=False)(jn.TransformerBlock(1, hidden=3, norm_first=False)(h))
    fewer = jn.Conv1D(3, 3, stride=2, pad="same", activation="tanh")(h)
    ends = jn.RNN(2)(fewer), jn.GRU(2, reset_after=False)(fewer), jn.SequencePool("mean")(fewer)
    outputs = {"next": jn.Unembedding(table)(h), "kind": jn.Dense(3)(jn.Concat()(*ends))}
    net = jn.Net.from_graph(inputs, outputs, loss="cross_entropy", seed=5)
    net.params[:] += np.random.default_rng(0).normal(0, 0.1, net.params.size)
    return net


def plain_attention():
    """Attention from its parts, with one head of keys and values for two of queries."""
    x = jn.Input(3, sequence=True)
    q, k = Rotation(2, base=50)(jn.Dense(8)(x)), Rotation(1, base=50)(jn.Dense(4)(x))
    return jn.Net.from_graph(x, Mixing(2, causal=True, scale=0.3)(q, k, jn.Dense(4)(x)), seed=0)


def every_option_of_attention(first=None):
    relative = jn.RelativePositions(4)
    rotary = {"rotary": True, "rotary_base": 30, "rotary_scaling": (8, 0.5, 2, 20)}
    layers = [
        *([jn.Embedding(3, init=1.0)] if first else []),
        relative,
        jn.Residual([jn.Attention(4, kv_heads=2, head_width=6, relative=relative, **rotary)]),
        jn.GatedDense(5, dropout=0.2),
        jn.Attention(2, kv_heads=1, head_width=2, window=2, head_norm_eps=0.1, output_bias=False),
        jn.Attention(4, head_width=1, causal=True, window=3, relative=relative, most_steps=200),
    ]
    net = jn.Net(first or jn.Input(3, sequence=True), layers, seed=0)
    net.params[:] += np.random.default_rng(0).normal(0, 0.3, net.params.size)
    return net


def sequence_data(rows=6):
    text = [1 + (row + np.arange(1 + row * 5 % 8) ** 2) % 6 for row in range(rows)]
    series = np.sin(np.arange(rows * 18)).reshape(rows, 9, 2).astype(np.float32)
    y = {"next": [ids[::-1] for ids in text], "kind": np.arange(rows) % 3}
    return {"text": text, "series": series}, y


def every_rearranging_layer():
    """An image that is shuffled and cut into steps, so that only the output is a sequence."""
    image = jn.Input((3, 2, 2))
    pixels = jn.Gather(np.arange(24).reshape(2, 3, 4) * 5 % 13 - 1)(jn.Conv(2, 1)(image))
    steps = jn.Dense(3, activation="erf")(jn.AsSequence(4)(pixels))
    moved = jn.Crop1D((1, 2))(jn.Reverse()(jn.Pad1D((2, 1))(steps)))
    sizes = jn.Clip(0.5, None)(jn.Activation("abs")(jn.SequencePool("sum")(steps)))
    h = jn.Maximum()(
        jn.Divide()(moved, jn.Activation("sqrt")(sizes)), steps, jn.Activation("log")(sizes)
    )
    h = jn.AvgPool1D(3, stride=2, pad="same")(jn.Positions(6)(h))
    return randomized(jn.Net.from_graph(image, jn.Activation("log_softmax")(h), loss="mse", seed=6))


FRAME = {
    "age": [39, None, 25, 61, 47, 33],
    "city": ["Leeds", "Bath", None, "Leeds", "York", "Bath"],
}


def on_a_table():
    layers = [jn.Dense(3, activation="tanh"), jn.Dense(1)]
    return randomized(jn.Net(jn.Table(FRAME), layers, loss="mse", seed=4))


def small(**options):
    layers = [jn.Dense(6, activation="relu"), jn.Dropout(0.3), jn.BatchNorm(), jn.Dense(3)]
    return jn.Net(4, layers, **{"loss": "cross_entropy", "seed": 1} | options)


def data(rows=22):
    rng = np.random.default_rng(3)
    return rng.normal(size=(rows, 4)).astype(np.float32), np.arange(rows) % 3


def inputs(net, rows=3):
    return np.random.default_rng(5).normal(size=(rows, *net.input_shape)).astype(np.float32)


def packed(description, tensors):
    file = io.BytesIO()
    container.write(file, description, tensors)
    return file.getvalue()


def rewrite(path, change):
    """Apply `change(description, tensors)` to a native file, and give it a fitting checksum."""
    description, stored = container.read(io.BytesIO(path.read_bytes()))
    tensors = {name: tensor.read() for name, tensor in stored.items()}
    change(description, tensors)
    path.write_bytes(packed(description, tensors))


def vol(values, sy=1, sx=1):
    w = {str(i): value for i, value in enumerate(values)}
    return {"sx": sx, "sy": sy, "depth": len(values) // (sy * sx), "w": w}


def convnetjs_layer(kind, shape, **fields):
    return (
        dict(zip(("out_sy", "out_sx", "out_depth"), shape, strict=True), layer_type=kind) | fields
    )


def nd4j(values, shape=None, strides=None, mode="JAVACPP", kind="FLOAT"):
    """Write an ND4J array, by default as a row."""
    values = np.asarray(values, {"FLOAT": ">f4", "DOUBLE": ">f8", "HALF": ">f2"}[kind])
    shape, strides = shape or (1, values.size), strides or (1, 1)
    word, whole = (">i4", "INT") if mode == "JAVACPP" else (">i8", "LONG")

    def text(name):
        return struct.pack(">H", len(name)) + name.encode()

    def buffer(array, name):
        return text(mode) + np.array([array.size], word).tobytes() + text(name) + array.tobytes()

    words = np.array([len(shape), *shape, *strides, 0, 1, ord("c")], word)
    return buffer(words, whole) + buffer(values, kind)


def dl4j_layer(kind, activation="Identity", **fields):
    function = {"@class": f"org.nd4j.linalg.activations.impl.Activation{activation}"}
    return {
        "@class": f"org.deeplearning4j.nn.conf.layers.{kind}",
        "activationFn": function,
    } | fields


def dl4j_configuration(layers, preprocessors=None, **conf):
    confs = [{"layer": layer, "seed": 1, **conf} for layer in layers]
    return {"confs": confs, "inputPreProcessors": preprocessors or {}}


def zipped(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(name), entry, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def dl4j_entries(configuration, weights):
    return {"configuration.json": json.dumps(configuration), "coefficients.bin": nd4j(weights)}
