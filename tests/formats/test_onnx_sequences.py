"""ONNX Runtime gives what `predict` does on sequences, wherever their padding is."""

import copy
import io

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.native.values import BUILT_IN
from jitnet.formats.onnx.export.model import LAYERS as ENTRIES
from jitnet.formats.onnx.reader.model import read
from jitnet.layers.blocks import Container
from tests.formats import nets

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

LAYERS = [
    *(
        kind(3, sequences=sequences, bidirectional=both, **options)
        for kind, options in [
            (jn.RNN, {}),
            (jn.RNN, {"activation": "relu"}),
            (jn.LSTM, {}),
            (jn.GRU, {}),
            (jn.GRU, {"reset_after": False}),
        ]
        for sequences, both in [(False, False), (False, True), (True, True)]
    ),
    jn.Conv1D(5, 3),
    jn.Conv1D(5, 4, pad="same", activation="softmax"),
    jn.Conv1D(5, 3, pad="causal", dilation=2, bias=False),
    jn.Conv1D(5, 3, pad="causal", stride=2),
    jn.Conv1D(5, 5, pad="same", stride=3),
    jn.Conv1D(5, 3, pad="same", stride=2, dilation=2),
    jn.Conv1D(5, 1, pad="same", stride=4),
    jn.Conv1D(6, 2, pad=(3, 1), stride=3, dilation=2, groups=2),
    jn.MaxPool1D(2),
    jn.AvgPool1D(3, stride=2),
    jn.MaxPool1D(3, stride=2, pad=(2, 1)),
    jn.MaxPool1D(4, stride=1, pad="same"),
    jn.AvgPool1D(1, stride=2, pad="same"),
    jn.Pad1D((2, 1)),
    jn.Crop1D((2, 0)),
    jn.Block([jn.Crop1D(1), jn.Reverse(), jn.Pad1D((0, 2)), jn.LSTM(2)]),
    jn.Block([jn.Pad1D(1), jn.MaxPool1D(2)]),
    jn.Block([jn.Pad1D(1), jn.AvgPool1D(2)]),
    jn.Reverse(),
    jn.Gather([7, 0, 0]),
    jn.Gather([-1, 7]),
    jn.Clip(None, 0.1),
    *(jn.SequencePool(how) for how in ("mean", "sum", "max", "first", "last")),
    jn.Positions(9),
    jn.Block([jn.Slice(0, 5), jn.Positions(9, learned=False)]),
    jn.Attention(1),
    jn.Attention(4, kv_heads=2, head_width=4, rotary=True, rotary_base=30),
    jn.GatedDense(5),
    jn.Attention(2, causal=True, rotary=True, bias=False, dropout=0.5),
    jn.TransformerBlock(4, dropout=0.5),
    jn.TransformerBlock(2, hidden=7, causal=True, norm_first=False, bias=False),
    jn.Residual([jn.Conv1D(8, 3, pad=1, stride=2)], shortcut=[jn.Conv1D(8, 1, stride=2)]),
    jn.Block([jn.Conv1D(4, 2, pad=2), jn.MaxPool1D(2), jn.LSTM(2, bidirectional=True)]),
    jn.Dense(3, bias=False, activation="gelu"),
    jn.BatchNorm(),
    jn.LayerNorm(),
    jn.LayerNorm(bias=False),
    jn.RMSNorm(),
    jn.GroupNorm(2),
    jn.LRN(4, alpha=0.5),
    jn.Normalize(),
    jn.PReLU(),
    jn.Maxout(3),
    jn.Rescale(np.arange(8) / 8, 1),
    jn.Standardize(),
    jn.GaussianSample(),
    jn.Reshape(8),
]


def padded(rng, lengths, offsets, total):
    ids = np.zeros((len(lengths), total), np.int64)
    for row, length, offset in zip(ids, lengths, offsets, strict=True):
        row[offset : offset + length] = rng.integers(1, 7, length)
    return ids


def unsettled(net):
    rng = np.random.default_rng(1)
    net.params[:] += rng.normal(0, 0.1, net.params.size)
    for layer in net.layers:
        for view in layer.state.values():
            view[...] = rng.uniform(0.5, 2, view.shape)
    return net


def session_of(net):
    model = jn.formats.onnx.write(net)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def loaded_back(net):
    file = io.BytesIO(jn.formats.onnx.write(net))
    return jn.Net._from_blueprint(read(file, "model.onnx", None, []).blueprint)


def assert_agrees(net, *batches, loaded=None):
    """ONNX Runtime gives what the net does, and so does the model once it is loaded again."""
    session, loaded = session_of(net), loaded or loaded_back(net)
    for x in batches:
        found = session.run(None, x if isinstance(x, dict) else {"input": x})
        expected = net.predict(x)
        expected = expected.values() if isinstance(expected, dict) else [expected]
        again = loaded.predict(x)
        again = again.values() if isinstance(again, dict) else [again]
        for one, other in zip([*found, *again], [*expected] * 2, strict=True):
            np.testing.assert_allclose(one, other, 1e-5, 1e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_a_layer_on_free_and_on_fixed_steps(rng, layer):
    xs = [rng.standard_normal((rows, n, 8), np.float32) for rows, n in [(3, 8), (1, 3), (2, 9)]]
    free, fixed = (
        unsettled(jn.Net(each, [copy.deepcopy(layer)], seed=0))
        for each in (jn.Input(8, sequence=True), jn.Input(8, steps=8))
    )
    assert_agrees(free, *xs)
    assert_agrees(fixed, xs[0])


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_a_layer_on_ids_that_are_padded_at_either_end(rng, layer):
    layers = [jn.Embedding(8, init="lecun"), copy.deepcopy(layer)]
    net = unsettled(jn.Net(jn.Input(ids=7, sequence=True, pad=0), layers, seed=0))
    loaded = loaded_back(net)
    net.layers[0].params["W"][0] = np.nan  # nothing may depend on it
    ragged = padded(rng, [3, 9, 4, 5, 8, 7], [0, 3, 8, 2, 0, 1], 12)
    assert_agrees(net, ragged, padded(rng, [4], [0], 4), loaded=loaded)


def test_every_option_of_attention_is_written(rng):
    net = nets.every_option_of_attention(jn.Input(ids=7, sequence=True, pad=0))
    x = padded(rng, [110, 2, 9], [0, 3, 0], 112)
    (found,) = session_of(net).run(None, {"input": x})
    np.testing.assert_allclose(found, net.predict(x), 1e-5, 1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "options",
    [{"head_norm_eps": 0.1}, {"rotary": True, "rotary_scaling": (8, 0.5, 2, 20)}, {"relative": 1}],
)
def test_attention_that_is_only_written_is_not_misread(options):
    first = [jn.RelativePositions(2)] if "relative" in options else []
    attention = jn.Attention(2, head_width=8, **{"relative": first[0]} if first else options)
    with pytest.raises(ValueError, match="Node "):
        loaded_back(jn.Net(jn.Input(8, sequence=True), [*first, attention]))


def test_every_sequence_layer_in_one_graph(rng):
    text = padded(rng, [1, 12, 2, 7, 4, 3], [13, 0, 5, 7, 0, 1], 14)
    assert_agrees(nets.every_sequence_layer(), nets.sequence_data()[0] | {"text": text})


@pytest.mark.parametrize(
    "layer",
    [
        jn.AvgPool1D(3, stride=1, pad=(2, 1)),
        jn.AvgPool1D(4, stride=2, pad="same"),
        jn.MaxPool1D(3, pad="same"),
    ],
    ids=repr,
)
def test_pools_whose_pad_cannot_go_with_a_pad_id(rng, layer):
    test_a_layer_on_free_and_on_fixed_steps(rng, layer)
    with pytest.raises(ValueError, match=r"Pool1D \(layer 1\): ONNX cannot express .* pad id"):
        test_a_layer_on_ids_that_are_padded_at_either_end(rng, layer)


def test_a_same_pool_that_skips_steps_needs_a_fixed_length(rng):
    layers = [jn.MaxPool1D(2, stride=4, pad="same")]
    assert_agrees(jn.Net(jn.Input(2, steps=5), layers), rng.standard_normal((2, 5, 2), np.float32))
    with pytest.raises(ValueError, match="a stride above the size"):
        session_of(jn.Net(jn.Input(2, sequence=True), layers))


def test_steps_that_are_cut_from_an_image():
    assert_agrees(nets.every_rearranging_layer(), nets.graph_data()[0]["image"])
    layers = [jn.MaxPool(1), jn.AsSequence(2), jn.Attention(1, causal=True), jn.GRU(2)]
    assert_agrees(jn.Net((3, 2, 2), layers, seed=0), nets.graph_data()[0]["image"])


def test_every_built_in_layer_has_an_entry_or_is_made_of_those_that_do():
    kinds = {cls for cls in BUILT_IN.values() if issubclass(cls, jn.Layer)}
    lacking = {cls.__name__ for cls in kinds - ENTRIES.keys() if not issubclass(cls, Container)}
    assert lacking <= {"Unembedding", "TableEmbedding", "RelativePositions"}


@pytest.mark.parametrize(
    "merge", [jn.Add, jn.Subtract, jn.Multiply, jn.Divide, jn.Maximum, jn.Dot, jn.Concat]
)
def test_merges_of_sequences_that_are_padded_differently(rng, merge):
    inputs = {name: jn.Input(ids=7, sequence=True, pad=0) for name in "ab"}
    a, b = (jn.Embedding(3, init="lecun")(each) for each in inputs.values())
    inputs |= {"c": jn.Input(3, sequence=True), "row": jn.Input(3), "pixel": jn.Input((1, 1, 3))}
    c, row = inputs["c"], inputs["row"]
    pairs = [(a, b), (b, a), (a, c), (c, b), (row, a), (c, row), (jn.MaxPool1D(2)(b), row)]
    pairs.append((a, jn.MaxPool(1)(inputs["pixel"])))
    net = jn.Net.from_graph(
        inputs, {str(n): merge()(*each) for n, each in enumerate(pairs)}, seed=0
    )
    x = {"a": padded(rng, [4, 4], [1, 0], 5), "b": padded(rng, [4, 4], [2, 3], 7)}
    shapes = {"c": (2, 4, 3), "row": (2, 3), "pixel": (2, 1, 1, 3)}
    assert_agrees(net, x | {k: rng.standard_normal(v, np.float32) for k, v in shapes.items()})


@pytest.mark.parametrize("pad", [None, 0])
def test_first_states_and_attention_to_another_sequence(rng, pad):
    inputs = {name: jn.Input(ids=7, sequence=True, pad=pad) for name in ("source", "target")}
    source, target = map(jn.Embedding(4, init="lecun"), inputs.values())
    h, c = jn.SequencePool("max")(source), jn.SequencePool("last")(source)
    outputs = {
        "rnn": jn.RNN(2, bidirectional=True)(target, h),
        "gru": jn.GRU(2, bidirectional=True, sequences=True)(target, h),
        "lstm": jn.LSTM(2, bidirectional=True)(target, h, c),
        "no_memory": jn.LSTM(4, sequences=True)(target, h),
        "read": jn.Attention(2, rotary=True)(target, source),
    }
    x = {
        "source": padded(rng, [1, 6, 3], [4, 0, 1], 6),
        "target": padded(rng, [4, 1, 2], [0, 0, 2], 4),
    }
    assert_agrees(unsettled(jn.Net.from_graph(inputs, outputs, seed=0)), x)


def test_waves_stay_exact_far_along_a_sequence():
    net = jn.Net(jn.Input(6, sequence=True), [jn.Positions(2**24, learned=False)])
    assert_agrees(net, np.zeros((1, 50_000, 6), np.float32))


def test_the_axes_and_operators_are_the_usual_ones():
    def axes(values):
        return [(each.type, each.shape) for each in values]

    net = nets.every_sequence_layer()
    session, model = session_of(net), onnx.load_from_string(jn.formats.onnx.write(net))
    assert axes(session.get_inputs()) == [
        ("tensor(int64)", ["batch", "text_steps"]),
        ("tensor(float)", ["batch", 9, 2]),
    ]
    assert [each.shape for each in session.get_outputs()] == [
        ["batch", "text_steps", 7],
        ["batch", 3],
    ]
    assert {"RNN", "LSTM", "GRU", "Conv", "Softmax"} <= {node.op_type for node in model.graph.node}
    assert {node.domain for node in model.graph.node} == {""}


@pytest.mark.parametrize("sequence", [False, True])
def test_ids_as_an_output(sequence):
    ids = np.array([[6, 1, 2], [0, 6, 6]])
    assert_agrees(
        jn.Net(jn.Input(ids=7, sequence=sequence, pad=6), []), ids if sequence else ids[0]
    )


def test_padding_to_a_fixed_length(rng):
    layers = [jn.Embedding(2, init="lecun"), jn.Conv1D(2, 2, pad="same")]
    net = jn.Net(jn.Input(ids=7, steps=5, pad=0), layers, seed=0)
    assert session_of(net).get_inputs()[0].shape == ["batch", 5]
    assert_agrees(net, padded(rng, [2, 5, 1], [3, 0, 0], 5))


def test_a_sequence_longer_than_its_positions_fails_in_the_runtime():
    net = jn.Net(jn.Input(ids=3, sequence=True, pad=0), [jn.Embedding(2), jn.Positions(2)])
    with pytest.raises(Exception, match="out of data bounds"):
        session_of(net).run(None, {"input": np.array([[0, 1, 2, 1]])})


@pytest.mark.parametrize(
    ("reset_after", "expected"), [(True, [0.305212, 0.460962]), (False, [0.341730, 0.490955])]
)
def test_a_gru_keeps_its_formula_in_every_file(path, reset_after, expected):
    gru = jn.GRU(1, sequences=True, reset_after=reset_after)
    net, x = jn.Net(jn.Input(1, sequence=True), [gru]), np.float32([[[1], [2]]])
    gru.params["W"][:] = gru.params["U"][:] = 0.5
    gru.params["c" if reset_after else "b"] = [0, 0, 1]
    jn.save(net, path)
    for y in (net.predict(x), jn.load(path).predict(x), session_of(net).run(None, {"input": x})):
        np.testing.assert_allclose(np.ravel(y), expected, atol=1e-6)
