"""What no recorded file has, against DL4J's formulas on files that are written here."""

import random

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.formats.dl4j_files import (
    FUNCTIONS,
    Model,
    channels_last,
    graph,
    normalizer,
    of_class,
    vertex,
    windows,
)
from tests.formats.nets import dl4j_configuration as row
from tests.formats.nets import dl4j_layer as layer
from tests.formats.test_bad_files import (
    assert_refused_cheaply,
    outcome,
    with_a_changed_field,
    with_changed_bytes,
)
from tests.formats.test_dl4j import MSE

LSTM = layer("LSTM", "TanH", nin=3, nout=2)
FOLD, UNFOLD = of_class("RnnToFeedForwardPreProcessor"), of_class("FeedForwardToRnnPreProcessor")
JOINS = {
    "CONCAT": lambda a, b: np.concatenate([a, b], 1),
    "ADD": np.add,
    "MUL": np.multiply,
    "AVERAGE": lambda a, b: (a + b) / 2,
}


@pytest.fixture
def model(rng, path):
    return Model(rng, path)


def assert_predicts(net, x, y):
    """x and y have their channels first."""
    x = {k: channels_last(v) for k, v in x.items()} if isinstance(x, dict) else channels_last(x)
    ours = net.predict(x)
    for name in y if isinstance(y, dict) else [...]:
        np.testing.assert_allclose(ours[name], channels_last(y[name]), atol=1e-6, rtol=1e-6)


def dense(nin, nout, activation="Identity"):
    return layer("DenseLayer", activation, nin=nin, nout=nout)


def pointwise(nin, nout, **fields):
    return layer("ConvolutionLayer", nin=nin, nout=nout, kernelSize=[1, 1], **fields)


def image(kind, height, width, depth, **fields):
    sides = {"inputHeight": height, "inputWidth": width, "numChannels": depth}
    return of_class(f"{kind}PreProcessor", **sides, **fields)


def both_ways(inner, mode="CONCAT"):
    return of_class("Bidirectional", bwd=inner, fwd=inner, mode=mode)


def last_step(inner):
    return of_class("LastTimeStep", underlying=inner)


@pytest.mark.parametrize("mode", JOINS)
@pytest.mark.parametrize("last", ["", "inside", "outside"])
def test_two_directions(model, rng, mode, last):
    x = rng.normal(size=(2, 3, 5))
    forward, backward = model.lstm(x, 2), model.lstm(x[..., ::-1], 2)
    y = JOINS[mode](forward, backward if last == "inside" else backward[..., ::-1])
    only = both_ways(last_step(LSTM) if last == "inside" else LSTM, mode)
    net = model.load(row([last_step(only) if last == "outside" else only]))
    assert_predicts(net, x, y[..., -1] if last else y)
    assert net.input_shape == (None, 3) and net._wiring.is_row == (mode == "CONCAT")


@pytest.mark.slow
def test_peepholes_with_hard_gates(model, rng):
    x, options = 3 * rng.normal(size=(2, 3, 5)), ("SoftSign", "HardSigmoid", True)
    h = model.lstm(x, 4, *options) + model.lstm(x[..., ::-1], 4, *options)[..., ::-1]
    y = FUNCTIONS["HardSigmoid"](model.dense(model.rnn(h, 3, "HardSigmoid"), 2))
    layers = [
        layer("GravesBidirectionalLSTM", "SoftSign", nin=3, nout=4, gateActivationFn="hardsigmoid"),
        layer("SimpleRnn", "HardSigmoid", nin=4, nout=3),
        layer("RnnOutputLayer", "HardSigmoid", nin=3, nout=2, lossFn=MSE),
    ]
    assert_predicts(model.load(row(layers)), x, y)


@pytest.mark.parametrize("form", ["NCW", "NWC"])
def test_a_text_model_from_keras(model, rng, form):
    ids, said = rng.integers(0, 7, (2, 4)), {"rnnDataFormat": form}
    h = model.dense(model.lstm(np.tanh(model.take(7, 3)[ids]).transpose(0, 2, 1), 2), 3)
    y = model.dense((h if form == "NCW" else channels_last(h)).reshape(2, -1), 2)
    table = {"nin": 7, "nout": 3, "hasBias": False, "outputFormat": form}
    layers = [
        layer("EmbeddingSequenceLayer", "TanH", **table),
        of_class("FrozenLayerWithBackprop", underlying=LSTM | said),
        of_class("TimeDistributed", underlying=dense(2, 3), **said),
        dense(12, 2),
    ]
    net = model.load(row(layers, {3: of_class("KerasFlattenRnnPreprocessor", depth=3, tsLength=4)}))
    assert_predicts(net, ids, y)
    assert [each.trainable for each in net.layers if each.params] == [True, False, True, True]


def test_an_embedding_of_one_id_and_of_each_step(model, rng):
    ids, table = rng.integers(0, 7, (2, 4)), model.take(7, 3) + model.take(3)
    embedding = layer("EmbeddingLayer", nin=7, nout=3)
    np.testing.assert_allclose(
        model.load(row([embedding])).predict(ids[0]), table[ids[0]], atol=1e-6
    )
    y = model.lstm(table[ids].transpose(0, 2, 1), 2)[..., -1]
    assert_predicts(model.load(row([embedding, last_step(LSTM)], {0: FOLD, 1: UNFOLD})), ids, y)


@pytest.mark.parametrize(
    ("mode", "ends"), [("Truncate", (1, 1)), ("Same", (1, 2)), ("Causal", (4, 0))]
)
def test_1d_convolution(model, rng, mode, ends):
    x = rng.normal(size=(2, 3, 8))
    y = model.conv1d(x, 2, 3, ends, stride=2, dilation=2).sum(2)
    window = {"kernelSize": [3, 1], "stride": [2, 1], "dilation": [2, 1], "padding": [1, 0]}
    conv = layer("Convolution1DLayer", nin=3, nout=2, convolutionMode=mode, **window)
    assert_predicts(model.load(row([conv, layer("GlobalPoolingLayer", poolingType="SUM")])), x, y)


@pytest.mark.parametrize("steps", [6, 7])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("kind", ["AVG", "MAX"])
def test_1d_pools_and_their_zeros(model, rng, kind, size, stride, steps):
    x, spare = rng.normal(size=(2, 3, steps)), (steps - 1) // stride * stride + size - steps
    taps = windows(x, size, (spare // 2, spare - spare // 2), stride, 0 if kind == "AVG" else -9)
    pool = layer("Subsampling1DLayer", kernelSize=[size], stride=[stride], poolingType=kind)
    configuration = row([pool | {"convolutionMode": "Same"}, layer("Cropping1D", cropping=[0, 1])])
    y = taps.mean(3) if kind == "AVG" else taps.max(3)
    assert_predicts(model.load(configuration, (steps, 3, 1)), x, y[..., :-1])


@pytest.mark.parametrize(
    "fields",
    [
        {"useLogStd": True},
        {"useLogStd": False},
        {"eps": 1e-6},
        {"useLogStd": False, "lockGammaBeta": True, "gamma": 2, "beta": 3},
    ],
)
def test_batch_norm_and_lrn(model, rng, fields):
    x, fields = rng.normal(size=(2, 5, 2, 3)), {"eps": 0.01} | fields
    gamma, beta = (2, 3) if "gamma" in fields else model.take(2, 5, 1, 1, order="C")
    mean, spread = model.take(2, 5, 1, 1, order="C", low=0.1)
    variance = 10 ** (2 * spread) if fields.get("useLogStd") else spread
    h = gamma * (x - mean) / np.sqrt(variance + fields["eps"] * ("useLogStd" in fields)) + beta
    sums = np.stack([(h[:, max(c - 2, 0) : c + 3] ** 2).sum(1) for c in range(5)], 1)
    layers = [
        layer("BatchNormalization", "Sigmoid", nin=5, nout=5, decay=0.8, **fields),
        layer("LocalResponseNormalization", n=4.0, k=2.0, alpha=0.1, beta=0.75),
    ]
    net = model.load(row(layers), (2, 3, 5))
    assert_predicts(net, x, h / (2 + 0.1 * sums) ** 0.75)
    assert net.layers[0].momentum == 0.2


def test_old_batch_norm_keeps_eps_in_its_variance(model):
    model.stored = [1, 1, 0, 0, 0, 0, 0.25, 1e-4]
    fields = {"nout": 2, "eps": 1e-3}
    end = layer("LossLayer", lossFn=MSE)
    old = model.load(row([{"batchNormalization": fields}, end]))
    np.testing.assert_allclose(old.predict([[1, 1]]), [[2, 100]], rtol=1e-6)
    with pytest.raises(jn.FormatError, match="whether its variances include eps"):
        model.load(row([layer("BatchNormalization", **fields), end]))
    for eps in (0, 1e-3):  # the two remedies that the error names
        stated = layer("BatchNormalization", nout=2, eps=eps, useLogStd=False)
        found = model.load(row([stated, end])).predict([[1, 1]])
        np.testing.assert_allclose(found, [np.add([0.25, 1e-4], eps) ** -0.5], rtol=1e-6)


def test_a_locked_batch_norm_learns_only_its_statistics(model, rng):
    model.stored = [0, 0, 1, 1]
    fields = {"nout": 2, "useLogStd": False, "lockGammaBeta": True, "gamma": 2, "beta": 3}
    net = model.load(row([layer("BatchNormalization", **fields), layer("LossLayer", lossFn=MSE)]))
    jn.Trainer(net, jn.SGD(0.1)).step(rng.normal(5, 1, (8, 2)), np.zeros((8, 2)))
    assert net.params.tolist() == [2, 2, 3, 3]
    assert net.layers[0].state["mean"].min() > 0.3


@pytest.mark.parametrize("kind", ["ActivationLayer", "LossLayer", "ConvolutionLayer"])
def test_a_softmax_on_an_image_with_its_channels_first_is_refused(model, kind):
    model.stored = [1, 2, 3, 4, 5, 6]
    fields = {"nin": 2, "nout": 2, "kernelSize": [1, 1], "lossFn": MSE}
    with pytest.raises(jn.FormatError, match=r"axis of a softmax over this image.*CnnLossLayer"):
        model.load(row([layer(kind, "Softmax", **fields)]), (3, 4, 2))


@pytest.mark.parametrize(
    ("fields", "end"), [({}, "CnnLossLayer"), ({"cnn2dDataFormat": "NHWC"}, "ActivationLayer")]
)
def test_a_softmax_that_every_release_takes_over_the_channels(model, rng, fields, end):
    x = rng.normal(size=(2, 3, 4, 5))
    scores = np.exp(model.pointwise(x, 2))
    layers = [pointwise(3, 2, **fields), layer(end, "Softmax", lossFn={"MCXENT": {}})]
    assert_predicts(model.load(row(layers), (4, 5, 3)), x, scores / scores.sum(1, keepdims=True))


def test_a_softmax_in_a_convolution_along_steps_is_refused_in_either_format(model):
    model.stored = [1, 2, 3, 4, 5, 6]
    fields = {"nin": 2, "nout": 2, "kernelSize": [1], "rnnDataFormat": "NWC"}
    with pytest.raises(jn.FormatError, match="axis of a softmax over this sequence"):
        model.load(row([layer("Convolution1DLayer", "Softmax", **fields)]))


def test_a_loss_with_weights_is_not_taken_for_one_without(model):
    model.stored = [1, 2, 0, 0]
    output = layer("OutputLayer", nin=1, nout=2, lossFn={"MSE": {"weights": [1, 9]}})
    with pytest.warns(UserWarning, match="no loss like MSE with weights"):
        net = model.load(row([output]))
    assert net.loss is None
    assert net.predict([[1]]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("flatten", "fields", "is_last"),
    [
        (image("TensorFlowCnnToFeedForward", 2, 3, 4), {}, True),
        (image("CnnToFeedForward", 2, 3, 4, format="NHWC"), {"cnn2dDataFormat": "NHWC"}, True),
        (image("CnnToFeedForward", 2, 3, 4), {}, False),
    ],
)
def test_flattened_branches_are_joined_as_dl4j_has_them(model, rng, flatten, fields, is_last):
    x = rng.normal(size=(2, 3, 2, 3))
    h = np.concatenate([model.pointwise(x, 1), x], 1)
    flat = (channels_last(h) if is_last else h).reshape(2, -1)
    configuration = graph(
        ["x"],
        ["part", "scores"],
        conv=(vertex(pointwise(3, 1, **fields)), "x"),
        both=(of_class("MergeVertex", mergeAxis=3 if fields else 1), "conv", "x"),
        flat=(of_class("PreprocessorVertex", preProcessor=flatten), "both"),
        part=(of_class("SubsetVertex", **{"from": 2, "to": 9}), "flat"),
        scores=(vertex(layer("OutputLayer", nin=24, nout=2, lossFn=MSE)), "flat"),
    )
    y = {"part": flat[:, 2:10], "scores": model.dense(flat, 2)}
    assert_predicts(model.load(configuration), x, y)


def test_vertices(model, rng):
    x = {"a": rng.normal(size=(3, 2)), "b": rng.normal(size=(3, 5))}
    p, q = model.dense(x["a"], 4), model.dense(x["b"], 4)
    y = {"Add": p + q + p, "Subtract": p - q, "Product": p * q, "Max": np.maximum(p, q)}
    y["Average"] = (p + q + p) / 3
    vertices = {
        op: (of_class("ElementWiseVertex", op=op), *"pqp"[: 2 + (op[0] == "A")]) for op in y
    }
    vertices |= {
        "scale": (
            of_class("FrozenVertex", underlying=of_class("ScaleVertex", scaleFactor=1e-9)),
            "p",
        ),
        "shift": ({"ShiftVertex": {"shiftFactor": -2}}, "p"),
        "unit": (of_class("L2NormalizeVertex", eps=1e-8), "p"),
        "short": (of_class("L2NormalizeVertex", eps=1e-8), "scale"),
        "distance": (of_class("L2Vertex"), "p", "q"),
    }
    y |= {"scale": p * 1e-9, "shift": p - 2, "unit": p / np.linalg.norm(p, axis=1, keepdims=True)}
    y |= {"short": p / 10, "distance": np.linalg.norm(p - q, axis=1, keepdims=True)}
    starts = {"q": (vertex(dense(5, 4)), "b"), "p": (vertex(dense(2, 4)), "a")}
    net = model.load(graph(["a", "b"], list(y), **vertices, **starts))
    assert net.input_shape == {"a": (2,), "b": (5,)}
    assert_predicts(net, x, y)


def encoder_and_decoder(model, source, target):
    summary = model.lstm(source[..., ::-1], 2)[..., -1:]
    joined = np.concatenate([target, summary.repeat(target.shape[2], 2)], 1)
    configuration = graph(
        ["source", "target"],
        ["out"],
        back=(of_class("ReverseTimeSeriesVertex"), "source"),
        encoder=(vertex(LSTM), "back"),
        last=(of_class("LastTimeStepVertex", maskArrayInputName="source"), "encoder"),
        every=(of_class("DuplicateToTimeSeriesVertex", inputName="target"), "last"),
        joined=(of_class("MergeVertex"), "target", "every"),
        out=(vertex(layer("RnnOutputLayer", nin=6, nout=2, lossFn=MSE)), "joined"),
    )
    return configuration, model.dense(joined, 2)


def test_an_encoder_and_a_decoder(model, rng, path):
    x = {"source": rng.normal(size=(2, 3, 5)), "target": rng.normal(size=(2, 4, 3))}
    configuration, y = encoder_and_decoder(model, **x)
    with pytest.raises(jn.FormatError, match=r"input_shape=\{'target': \(steps, features\)"):
        model.load(configuration)
    jn.save(model.load(configuration, {"target": (3, 4, 1)}), path)
    assert_predicts(jn.load(path), x, y)


def test_reshapes(model, rng):
    x = rng.normal(size=(2, 2))
    h = model.dense(x, 12)
    y = {"steps": model.pointwise(h.reshape(2, 2, 3, 2), 2).reshape(2, 3, 4), "h": h}
    y["repeated"] = h[..., None].repeat(3, 2)
    configuration = graph(
        ["x"],
        list(y),
        h=(vertex(dense(2, 12)), "x"),
        image=(of_class("ReshapeVertex", newShape=[-1, 2, 3, 2], reshapeOrder="c"), "h"),
        conv=(vertex(pointwise(2, 2)), "image"),
        steps=(
            of_class(
                "PreprocessorVertex",
                preProcessor=of_class("ReshapePreprocessor", targetShape=[3, 4]),
            ),
            "conv",
        ),
        repeated=(vertex(layer("RepeatVector", n=3)), "h"),
    )
    assert_predicts(model.load(configuration), x, y)


@pytest.mark.parametrize("stated", [False, True])
def test_the_order_of_weights(model, stated):
    """The input's readers have the numbers 15 and 16, and a hash set lists 16 first."""
    chain = {f"v{n}": (of_class("ScaleVertex", scaleFactor=1), f"v{n + 1}") for n in range(1, 15)}
    ends = dict.fromkeys(["v15", "v16"], (vertex(dense(1, 1)), "x"))
    configuration, model.stored = graph(["x"], ["v1", "v16"], **chain, **ends), [1, 0, 2, 0]
    if stated:
        configuration["topologicalOrderStr"] = ["x", *ends, *reversed(chain)]
    assert model.load(configuration).predict([[1]])["v16"].item() == 1 + stated


@pytest.mark.parametrize("prefix", ["", "MULTI_"])
@pytest.mark.parametrize("kind", ["STANDARDIZE", "MIN_MAX"])
def test_normalisers(model, rng, kind, prefix):
    x = rng.normal(size=(2, 3, 4)).astype(np.float32)
    x[:, 2] = 40  # a constant feature
    first, second, low, high = np.array([1, -2, 40]), np.array([2, 4, 40]), [3, -1], [5, 0.5]
    layout, numbers = (">?ii", [True, 1, 1]) if prefix else (">?", [True])
    if kind == "STANDARDIZE":
        second[2] = 0
        h = (channels_last(x) - first) / np.maximum(second, 1e-5)
        y = channels_last(model.lstm(np.moveaxis(h, -1, 1), 2)) * high + low
    else:
        layout, numbers = layout + "dd", [*numbers, -1, 3]
        h = (channels_last(x) - first) / np.maximum(second - first, 1e-5) * 4 - 1
        shares = (channels_last(model.lstm(np.moveaxis(h, -1, 1), 2)) + 1) / 4
        y = shares * np.subtract(high, low) + low
    stored = normalizer(prefix + kind, layout, numbers, first, second, low, high)
    assert_predicts(model.load(row([LSTM]), normalizer=stored), x, np.moveaxis(y, -1, 1))


@pytest.mark.parametrize("by_pixel", [False, True])
def test_normalisers_of_images(model, rng, by_pixel):
    x, mean = rng.uniform(0, 255, (2, 2, 2, 3)), np.arange(12).reshape(2, 2, 3)
    stored = normalizer("IMAGE_MIN_MAX", ">ddd", [-1, 1, 255])
    if by_pixel:
        stored = normalizer("STANDARDIZE", ">?", [False], mean.ravel(), 200 + mean.ravel())
    y = model.pointwise((x - mean) / (200 + mean) if by_pixel else x / 255 * 2 - 1, 2)
    configuration = row([pointwise(2, 2)], {0: image("FeedForwardToCnn", 2, 3, 2)})
    assert_predicts(model.load(configuration, (2, 3, 2), normalizer=stored), x, y)
    assert_predicts(model.load(configuration, 12, normalizer=stored), x.reshape(2, 12), y)


def test_scaled_labels_never_gain_a_softmax(model):
    model.stored = [0] * 4
    stored = normalizer("STANDARDIZE", ">?", [True], [0], [1], [1, 2], [2, 2])
    output = layer("OutputLayer", "Softmax", nin=1, nout=2, lossFn={"MCXENT": {}})
    with pytest.warns(UserWarning, match="no loss like cross_entropy on scaled labels"):
        assert model.load(row([output]), normalizer=stored).predict([[1]]).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (b"\xac\xed\x00\x05", "a Java object"),
        (normalizer("CUSTOM", "", []), "kind 'CUSTOM'"),
        (normalizer("STANDARDIZE", ">?", [False], [0, 0], [1, 1]), "for 2 features, not for 3"),
        (normalizer("STANDARDIZE", ">?", [True], [0] * 3, [1] * 3), "truncated"),
        (normalizer("MULTI_STANDARDIZE", ">?ii", [False, 2**31 - 1, -1]), "truncated"),
        (normalizer("MULTI_STANDARDIZE", ">?ii", [False, 0, -1]), "no input"),
    ],
    ids=range(6),
)
def test_normalisers_that_are_refused(model, stored, message):
    with pytest.raises(jn.FormatError, match=f"normalizer.bin: .*{message}"):
        model.load(row([LSTM]), normalizer=stored)


def after_an_lstm(second, *more_inputs):
    return graph(["x"], ["b"], a=(vertex(LSTM), "x"), b=(second, "a", *more_inputs))


NEXT = LSTM | {"nin": 2}


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        (after_an_lstm(of_class("StackVertex")), r"vertex 'b' \(StackVertex\): .* cannot read"),
        (after_an_lstm(vertex(of_class("MaskZeroLayer", underlying=NEXT))), "MaskZeroLayer"),
        (after_an_lstm(vertex(NEXT, of_class("PermutePreprocessor"))), "'b' .PermutePreprocessor"),
        (
            after_an_lstm(vertex(NEXT | {"rnnDataFormat": "NWC"})),
            "channels last, but gets them first",
        ),
        (after_an_lstm(vertex(NEXT | {"activationFn": "hardsigmoid"})), "only for its gates"),
        (after_an_lstm(vertex(NEXT | {"gateActivationFn": "tanh"})), "gate_activation"),
        (after_an_lstm(vertex(NEXT | {"activationFn": {"LReLU": {"alpha": 0.3}}})), "alpha=0.3"),
        (after_an_lstm(vertex(both_ways(NEXT) | {"bwd": LSTM})), "different layers"),
        (after_an_lstm(vertex(layer("ActivationLayer", "Softmax"))), "axis of a softmax"),
        (after_an_lstm(vertex(layer("GlobalPoolingLayer", poolingType="PNORM"))), "PNORM"),
        (after_an_lstm(vertex(layer("EmbeddingLayer", nin=2, nout=2))), "only an input"),
        (after_an_lstm(of_class("MergeVertex", mergeAxis=2), "a"), "not along axis 2"),
        (after_an_lstm(of_class("ReshapeVertex", newShape=[-1, 2])), "needs a fixed length"),
        (after_an_lstm(of_class("L2NormalizeVertex")), "whole row or image"),
        (after_an_lstm(of_class("MergeVertex"), "b"), "cycle"),
        (after_an_lstm(of_class("MergeVertex"), "c"), "'c', which is neither"),
        (after_an_lstm(vertex(NEXT), "a"), "takes one input, and has 2"),
        (after_an_lstm(vertex(NEXT)) | {"topologicalOrderStr": list("xba")}, "before one of its"),
    ],
)
def test_refusals_name_the_cause(model, configuration, message):
    model.stored = np.ones(48)
    with pytest.raises(jn.FormatError, match=message):
        model.load(configuration)


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        (row([LSTM | {"nout": 2**14}]), "more than the file holds"),
        (row([layer("EmbeddingLayer", nin=2**24, nout=2**10)]), "more than the file holds"),
        (
            row([layer("BatchNormalization", nout=2**24, lockGammaBeta=True), dense(2**24, 1)]),
            "more",
        ),
        (row([LSTM, layer("ZeroPadding1DLayer", padding=[2**30, 0])]), "limit is"),
        (row([last_step(LSTM), layer("RepeatVector", n=2**30)]), "n must be"),
        (row([dense(1, 1)], {0: image("CnnToFeedForward", 2**14, 2**14, 2)}), "limit is"),
        (graph(["x"], ["0"], **{str(n): ({}, "x") for n in range(10_001)}), "limit is"),
    ],
    ids=range(7),
)
def test_too_much_is_refused_before_it_is_allocated(model, path, configuration, message):
    model.stored = np.ones(48)
    path.write_bytes(model.content(configuration))
    assert_refused_cheaply(path, message)


def sample_graph():
    window = {"kernelSize": [2, 1], "stride": [1, 1], "padding": [0, 0], "convolutionMode": "Same"}
    small = {"nin": 2, "nout": 2}
    return 97, graph(
        ["ids", "x"],
        ["out", "unit"],
        words=(vertex(layer("EmbeddingSequenceLayer", nin=3, nout=2, hasBias=False)), "ids"),
        rnn=(vertex(both_ways(layer("SimpleRnn", "TanH", **small), "AVERAGE")), "words"),
        conv=(vertex(layer("Convolution1DLayer", **small, **window)), "rnn"),
        pool=(vertex(layer("Subsampling1DLayer", poolingType="AVG", **window)), "conv"),
        norm=(vertex(layer("BatchNormalization", nout=2, useLogStd=True, eps=0.1, decay=0.9)), "x"),
        lrn=(vertex(layer("LocalResponseNormalization", n=3, k=1, alpha=1, beta=1)), "norm"),
        flat=(
            of_class("PreprocessorVertex", preProcessor=image("CnnToFeedForward", 1, 2, 2)),
            "lrn",
        ),
        part=(of_class("SubsetVertex", **{"from": 1, "to": 2}), "flat"),
        every=(of_class("DuplicateToTimeSeriesVertex", inputName="ids"), "part"),
        total=(of_class("ElementWiseVertex", op="Add"), "pool", "every"),
        lstm=(vertex(last_step(layer("GravesLSTM", "TanH", **small))), "total"),
        joined=(of_class("MergeVertex", mergeAxis=1), "lstm", "flat"),
        out=(vertex(layer("OutputLayer", nin=6, nout=1, lossFn=MSE)), "joined"),
        unit=(of_class("L2NormalizeVertex", eps=1e-8), "shaped"),
        shaped=(of_class("ReshapeVertex", newShape=[-1, 2, 3, 1]), "joined"),
    )


def test_changed_fields_load_or_are_refused(path):
    (count, document), chance = sample_graph(), random.Random(0)

    def loaded(document):
        return outcome(path, nets.zipped(nets.dl4j_entries(document, np.ones(count))), jn.load)

    assert loaded(document)
    results = [loaded(with_a_changed_field(document, chance)) for _ in range(600)]
    assert 300 < results.count(None) < 600


def test_changed_bytes_of_a_normaliser_load_or_are_refused(model, path):
    model.stored, chance = np.ones(48), random.Random(0)
    stored = normalizer(
        "MULTI_MIN_MAX", ">?iidd", [True, 1, 1, 0, 1], [0] * 3, [2] * 3, [0, 0], [2, 2]
    )
    contents = [
        model.content(row([LSTM]), normalizer=with_changed_bytes(stored, chance))
        for _ in range(400)
    ]
    assert 200 < [outcome(path, content, jn.load) for content in contents].count(None) < 400
