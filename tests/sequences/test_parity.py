"""Every sequence layer, on ragged batches and by every route, against the reference."""

import copy

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close
from tests.robustness.random_nets import one_thread

RECURRENT = [
    kind(units, sequences=sequences, bidirectional=both, **options)
    for kind, options in [
        (jn.RNN, {}),
        (jn.RNN, {"activation": "relu"}),
        (jn.LSTM, {}),
        (jn.GRU, {}),
        (jn.GRU, {"reset_after": False}),
    ]
    for units, sequences, both in [
        (5, False, False),
        (19, True, True),
        (32, False, True),
        (67, True, False),
    ]
]
LAYERS = [
    *RECURRENT,
    jn.Conv1D(7, 3),
    jn.Conv1D(17, 4, pad="same", activation="relu"),
    jn.Conv1D(8, 3, pad="causal", dilation=2, bias=False),
    jn.Conv1D(9, 5, pad="same", stride=2),
    jn.Conv1D(6, 2, pad=(3, 1), stride=3, dilation=2, groups=3),
    jn.Conv1D(12, 3, pad="same", groups=12),
    jn.Conv1D(40, 1),
    jn.MaxPool1D(2),
    jn.MaxPool1D(3, stride=1),
    jn.AvgPool1D(2, stride=3),
    jn.MaxPool1D(3, stride=2, pad="same"),
    jn.MaxPool1D(5, stride=1, pad=(4, 1)),
    jn.AvgPool1D(4, stride=3, pad="same"),
    jn.AvgPool1D(3, stride=1, pad=1),
    jn.Pad1D((3, 1)),
    jn.Crop1D((2, 0)),
    jn.Residual([jn.Pad1D((0, 2)), jn.Reverse(), jn.Crop1D(1)]),
    jn.Block([jn.Pad1D(2), jn.AvgPool1D(2), jn.Crop1D((0, 1))]),
    jn.Reverse(),
    jn.Gather([3, -1, 11, 3, 0]),
    jn.Clip(-0.5, 0.25),
    jn.Activation("log_softmax"),
    *(jn.SequencePool(how) for how in ("mean", "sum", "max", "first", "last")),
    jn.Positions(90),
    jn.Positions(90, learned=False),
    jn.Attention(1),
    jn.Attention(4, causal=True),
    jn.Attention(2, causal=True, rotary=True, bias=False),
    jn.TransformerBlock(3),
    jn.TransformerBlock(2, hidden=7, causal=True, rotary=True, norm_first=False, bias=False),
    jn.LayerNorm(bias=False),
    jn.RMSNorm(),
    jn.GroupNorm(2),
    jn.PReLU(),
    jn.Normalize(),
    jn.Residual([jn.Conv1D(12, 3, pad="same"), jn.Activation("tanh")], activation="relu"),
]
AFTER_AS_SEQUENCE = [
    [jn.Dense(2)],
    [jn.GRU(5, sequences=True)],
    [jn.Positions(7), jn.Attention(2)],
    [jn.Conv1D(5, 3, stride=2), jn.SequencePool("sum")],
    [jn.Pad1D((0, 3)), jn.MaxPool1D(2)],
    [jn.Reverse(), jn.Flatten(), jn.AsSequence(14), jn.Pad1D(1)],
]
LENGTHS = {"few": [3, 9, 4], "one": [70], "many": [3, 88, *range(4, 80, 2), 33, 32]}


def results_by_route(net, x, y):
    plain, fused = copy.deepcopy(net), copy.deepcopy(net)
    plain.forward(x, train=True)
    losses = [plain.backward(y), jn.Trainer(fused, jn.SGD(0.0)).step(x, y), net.mean_loss(x, y)]
    return losses, [plain.grads, fused.grads], [net.predict(x), jn.Predictor(net).predict(x)]


def check(net, xs, rng):
    net.params[:] += rng.normal(0, 0.05, net.params.size)
    x = dict(zip(net.inputs, xs, strict=True)) if len(xs) > 1 else xs[0]
    y = [rng.normal(size=each.shape) for each in net.predict(x)]
    expected = reference.run(net, x, y)
    losses, gradients, predictions = results = results_by_route(net, x, y)
    assert losses == pytest.approx([expected.loss] * 3, rel=1e-5)
    for each in gradients:
        assert_close(each, expected.grads)
    for each in predictions:
        assert_close(np.concatenate(list(each)), np.concatenate(expected.output))
    with one_thread():
        np.testing.assert_equal(results_by_route(net, x, y), results)


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_a_layer(rng, layer, lengths):
    layers = [jn.Dense(12), copy.deepcopy(layer), jn.Dense(3)]
    net = jn.Net(jn.Input(5, sequence=True), layers, loss="mse", seed=0)
    check(net, [[rng.normal(size=(steps, 5)) for steps in LENGTHS[lengths]]], rng)


@pytest.mark.parametrize(
    "layer",
    [jn.LSTM(300), jn.GRU(131, bidirectional=True), jn.Conv1D(150, 5), jn.TransformerBlock(2)],
    ids=repr,
)
def test_wide_layers_on_long_and_offset_sequences(rng, layer):
    layers = [jn.LayerNorm(), jn.Dense(160), copy.deepcopy(layer), jn.Dense(3)]
    net = jn.Net(jn.Input(9, sequence=True), layers, loss="mse", seed=0)
    check(net, [[5 + rng.normal(size=(steps, 9)) for steps in (600, 5, 41, 7, 130)]], rng)


@pytest.mark.parametrize("lengths", LENGTHS)
def test_an_encoder_and_a_decoder(rng, lengths):
    source, target = jn.Input(ids=11, sequence=True), jn.Input(ids=11, sequence=True)
    embedding = jn.Embedding(16, init="lecun")
    encoded = jn.GRU(8, sequences=True, bidirectional=True)(embedding(source))
    summary = jn.SequencePool("mean")(encoded)
    decoded = jn.LSTM(16, sequences=True)(embedding(target), summary, jn.Dense(16)(summary))
    read = jn.Add()(jn.Attention(2, rotary=True)(decoded, encoded), summary)
    scores = jn.Unembedding(embedding)(jn.Dense(16)(jn.Concat()(summary, read, decoded)))
    net = jn.Net.from_graph({"source": source, "target": target}, scores, loss="mse", seed=0)
    counts = LENGTHS[lengths], [1 + steps // 2 for steps in reversed(LENGTHS[lengths])]
    check(net, [[rng.integers(0, 11, steps) for steps in each] for each in counts], rng)


@pytest.mark.parametrize("rows", [1, 11, 100])
def test_a_fixed_length_can_be_flattened(rng, rows):
    layers = [jn.Conv1D(24, 5, stride=2), jn.MaxPool1D(2), jn.Flatten(), jn.Dense(30), jn.Dense(2)]
    net = jn.Net(jn.Input(3, steps=96), layers, loss="mse", seed=0)
    assert net.layers[2].output_shape == (23 * 24,)
    check(net, [rng.normal(size=(rows, 96, 3))], rng)


@pytest.mark.parametrize("rows", [1, 11, 300])
@pytest.mark.parametrize("after", AFTER_AS_SEQUENCE, ids=repr)
def test_a_sample_can_be_cut_into_steps(rng, after, rows):
    layers = [jn.Dense(84), jn.AsSequence(12), *copy.deepcopy(after)]
    check(jn.Net(90, layers, loss="mse", seed=0), [3 + rng.normal(size=(rows, 90))], rng)


@pytest.mark.parametrize("rows", [1, 11, 300])
@pytest.mark.parametrize("merge", [jn.Divide(), jn.Maximum()], ids=repr)
def test_merges_of_given_steps_cut_steps_and_a_row(rng, merge, rows):
    inputs = {"steps": jn.Input(3, steps=7), "row": jn.Input(90)}
    given, merge = jn.Dense(19)(inputs["steps"]), copy.deepcopy(merge)
    row, steps = (jn.Dense(n, activation="exp", init="lecun")(inputs["row"]) for n in (19, 133))
    y = merge(row, jn.Activation("exp")(jn.Clip(-2, 2)(merge(given, jn.AsSequence(19)(steps)))))
    net = jn.Net.from_graph(inputs, y, loss="mse", seed=0)
    check(net, [rng.normal(size=(rows, 7, 3)), 0.5 * rng.normal(size=(rows, 90))], rng)
