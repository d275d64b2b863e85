"""Small models whose results are known, and the forms that other exporters than PyTorch's write."""

import json

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.formats.onnx import peer

STEPS = "t = Shape <start = 1, end = 2> (x)"


@pytest.fixture
def model(tmp_path):
    return lambda text, **options: peer.written(tmp_path / "model.onnx", text, **options)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("node", "x", "expected"),
    [
        ('Conv <auto_pad = "SAME_UPPER"> (x, two)', [1, 2, 3], [21, 32, 3]),
        ('Conv <auto_pad = "SAME_LOWER"> (x, two)', [1, 2, 3], [10, 21, 32]),
        ("ConvTranspose <strides = [2]> (x, three)", [1, 2, 3], [1, 10, 102, 20, 203, 30, 300]),
        (
            'ConvTranspose <strides = [2], auto_pad = "SAME_UPPER"> (x, three)',
            [1, 2, 3],
            [1, 10, 102, 20, 203, 30],
        ),
        (
            'ConvTranspose <strides = [2], auto_pad = "SAME_LOWER"> (x, three)',
            [1, 2, 3],
            [10, 102, 20, 203, 30, 300],
        ),
        (
            "AveragePool <kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1> (x)",
            [2, 4, 9],
            [3, 9],
        ),
        ("AveragePool <kernel_shape = [3], pads = [1, 1]> (x)", [1, 2, 3], [1.5, 2, 2.5]),
        (
            "AveragePool <kernel_shape = [3], pads = [1, 1], count_include_pad = 1> (x)",
            [1, 2, 3],
            [1, 2, 5 / 3],
        ),
        (
            "MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)",
            [1, 2, 3, 4, 5],
            [1, 3, 5],
        ),
    ],
)
def test_windows(model, node, x, expected):
    text = f"(float[1, 1, {len(x)}] x) => (float[] y) {{ y = {node} }}"
    net = jn.load(model(text, two=[[[1.0, 10]]], three=[[[1.0, 10, 100]]]))
    np.testing.assert_allclose(
        net.predict(np.reshape(x, (1, -1, 1))), np.reshape(expected, (1, -1, 1)), 1e-6
    )


@pytest.mark.parametrize(("opset", "expected"), [(11, [1, 3, 2, 2]), (13, [2, 6, 4, 4])])
def test_a_softmax_without_an_axis_follows_its_opset(model, opset, expected):
    net = jn.load(model("(float[1, 2, 2] x) => (float[] y) { y = Softmax(x) }", opset=opset))
    np.testing.assert_allclose(net.predict(np.log([[[1, 3], [2, 2]]])).ravel() * 8, expected, 1e-6)


def test_the_order_of_an_lstms_gates(model):
    text = "(float[T, N, 1] x) => (float[] y) { y = LSTM <hidden_size = 1> (x, w, r) }"
    net = jn.load(model(text, w=[[[0.1], [0.2], [0.3], [0.4]]], r=np.zeros((1, 4, 1))))
    np.testing.assert_allclose(np.ravel(net.predict([[[1], [2]]])), [0.108241, 0.273782], atol=1e-6)


@pytest.mark.parametrize(
    ("form", "expected"), [(1, [0.305212, 0.460962]), (0, [0.341730, 0.490955])]
)
def test_both_forms_of_a_gru(model, form, expected):
    node = f"GRU <hidden_size = 1, linear_before_reset = {form}> (x, w, w, b)"
    path = model(
        f"(float[T, N, 1] x) => (float[] y) {{ y = {node} }}",
        w=np.full((1, 3, 1), 0.5),
        b=np.eye(6)[5:],
    )
    net = jn.load(path)
    assert net.layers[0].reset_after == form
    np.testing.assert_allclose(np.ravel(net.predict([[[1], [2]]])), expected, atol=1e-6)


@pytest.mark.parametrize("steps", ["T", 4])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "activations"),
    [
        ("RNN", 1, ["Sigmoid"]),
        ("GRU", 3, ["Sigmoid", "Tanh"]),
        ("LSTM", 4, ["HardSigmoid", "Tanh", "Tanh"]),
    ],
)
def test_directions_first_states_and_activations(model, op, gates, activations, direction, steps):
    ways = 1 + (direction == "bidirectional")
    names = json.dumps(activations * ways)
    options = f'hidden_size = 3, direction = "{direction}", activations = {names}'
    further, cell = (", h, p", ", c") if op == "LSTM" else ("", "")
    text = f"""(float[{steps}, N, 2] x, float[{ways}, N, 3] h) => (float[] y, float[] last) {{
        y, last = {op} <{options}> (x, w, r, b, "", h{further})
    }}"""
    arrays = {"w": (gates * 3, 2), "r": (gates * 3, 3), "b": (gates * 6,), "p": (9,)}
    arrays = {name: normal(ways, *shape) for name, shape in arrays.items()}
    feeds = {"x": normal(4, 5, 2), "h": normal(ways, 5, 3)}
    assert op in peer.kinds(peer.assert_agrees(model(text, **arrays), feeds))
    if cell and steps == 4:  # the last cell state is had by writing the steps out
        text = text.replace("float[] last", "float[] last, float[] c").replace(
            "y, last", "y, last, c"
        )
        assert op not in peer.kinds(peer.assert_agrees(model(text, **arrays), feeds))


def test_a_model_with_channels_last_keeps_its_order_and_loses_its_transposes(model):
    text = """(float[N, 6, 5, 4] x) => (float[] map, float[] y) {
        padded = Pad(x, pads)
        first = Transpose <perm = [0, 3, 1, 2]> (padded)
        a = Conv(first, w)
        b = Mul(a, gain)
        c = Add(b, gain)
        map = Transpose <perm = [0, 2, 3, 1]> (c)
        flat = Reshape(map, row)
        y = MatMul(flat, v)
    }"""
    arrays = {"w": normal(3, 4, 3, 3), "gain": normal(1, 3, 1, 1), "v": normal(60, 2)}
    path = model(text, pads=[0, 0, 0, 0, 0, 1, 1, 0], row=[-1, 60], **arrays)
    net, x = jn.load(path), normal(2, 6, 5, 4)
    assert peer.kinds(net) == "Pad Conv Rescale Dense"
    for name, expected in peer.run(path, {"x": x}).items():
        np.testing.assert_allclose(net.predict(x)[name], expected, atol=1e-4, strict=True)


def test_a_sequence_that_is_convolved_as_an_image_keeps_its_free_length(model):
    text = """(float[N, T] x) => (float[] y) {
        ids = Cast <to = 6> (x)
        rows = Gather(table, ids)
        wide = Unsqueeze(rows, one)
        image = Transpose <perm = [0, 3, 1, 2]> (wide)
        a = Conv <auto_pad = "SAME_UPPER", strides = [1, 2]> (image, w)
        b = AveragePool <kernel_shape = [1, 2]> (a)
        c = Squeeze(b, two)
        y = Transpose <perm = [0, 2, 1]> (c)
    }"""
    path = model(text, table=normal(9, 4), w=normal(3, 4, 1, 5), one=[1], two=[2])
    feeds = [{"x": np.float32(np.arange(2 * steps).reshape(2, -1) % 9)} for steps in (7, 10)]
    net = peer.assert_agrees(path, *feeds)
    assert peer.kinds(net) == "Embedding Conv1D AvgPool1D"
    assert [len(y) for y in net.predict([[1, 2, 3], [1, 2, 3, 4, 5, 6]])] == [1, 2]


def test_free_sides_are_asked_for(model):
    text = "(float[N, 3, H, W] x) => (float[] y) { y = Conv <strides = [2, 2]> (x, w) }"
    path = model(text, w=normal(2, 3, 3, 3))
    with pytest.raises(
        jn.FormatError, match=r"'x': its sides are free; pass input_shape=\(H, W, 3\)"
    ):
        jn.load(path)
    with pytest.raises(jn.FormatError, match=r"takes \(H, W, 3\), but input_shape is \(3, 9, 7\)"):
        jn.load(path, input_shape=(3, 9, 7))
    assert jn.load(path, input_shape=(9, 7, 3)).output_shape == (4, 3, 2)


def test_each_of_several_inputs_has_its_own_shape(model):
    text = """(float[N, T, 2] a, float[N, 1, H, W] b, float[N, 1] spare) => (float[] y, float[] z) {
        y = Flatten(a)
        z = Relu(b)
    }"""
    with pytest.raises(jn.FormatError, match="input_shape must be a dict"):
        jn.load(model(text), input_shape=(3, 2))
    with pytest.raises(jn.FormatError, match="input_shape names 'c'"):
        jn.load(model(text), input_shape={"c": 3})
    with pytest.warns(UserWarning, match="'spare' reaches no output"):
        net = jn.load(model(text), input_shape={"a": (3, 2), "b": (4, 5)})
    assert net.input_shape == {"a": (3, 2), "b": (4, 5, 1)}
    assert net.output_shape == {"y": (6,), "z": (4, 5, 1)}


def test_scaling_keeps_the_digits_of_values_far_from_0(model):
    text = """(float[N, 2] x) => (float[] y, float[] z) {
        centred = Sub(x, mean)
        y = Mul(centred, gain)
        again = Sub(x, mean)
        z = Div(again, gain)
    }"""
    x = np.float32([[1e6 + 1, -3e5 - 0.5]])
    y = jn.load(model(text, mean=[1e6, -3e5], gain=[0.3, 7.0])).predict(x)
    np.testing.assert_allclose([y["y"], y["z"]], [[[0.3, -3.5]], [[1 / 0.3, -0.5 / 7]]], 1e-6)


def test_a_bias_stays_out_of_a_product_that_something_else_reads(model):
    text = """(float[N, 2] x) => (float[] y) {
        z = MatMul(x, w)
        shifted = Add(z, b)
        y = Mul(shifted, z)
    }"""
    net = peer.assert_agrees(model(text, w=normal(2, 3), b=normal(3)), {"x": normal(4, 2)})
    assert peer.kinds(net) == "Dense Rescale Multiply"


def test_a_condition_on_shapes_and_a_function_are_worked_out(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17, "own": 1]>
    graph (float[N, 3] x) => (float[] y) <int64 three = {3}, int64 one = {1}> {
        shape = Shape(x)
        width = Gather(shape, one)
        is_three = Equal(width, three)
        y = If(is_three) <
            then_branch = yes () => (float[] a) { a = own.Twice(x) },
            else_branch = no () => (float[] b) { b = Sin(x) }
        >
    }
    <domain: "own", opset_import: ["": 17]> Twice (u) => (v) { v = Add(u, u) }"""
    peer.onnx.save(peer.onnx.parser.parse_model(text), tmp_path / "model")
    assert jn.load(tmp_path / "model").predict([[1, 2, 3]]).tolist() == [[2, 4, 6]]


@pytest.mark.parametrize(
    ("shape", "nodes", "message"),
    [
        ("N, 3", "y = Sin(x)", r"Node 'y' \(Sin\): jitnet has no layer"),
        ("N, 3", "y = Softmax <axis = 0> (x)", "Softmax.*mixes the samples"),
        ("4, 3", "y = ReduceMean <axes = [0]> (x)", "ReduceMean.*mixes the samples"),
        ("N, 3", "t = Transpose(x) y = MatMul(x, t)", "MatMul.*mixes the samples"),
        ("N, 3", "s = Size(x) n = Cast <to = 1> (s) y = Div(x, n)", "Cast.*leaves free"),
        ("N, 3", "i = Cast <to = 7> (x) y = Cast <to = 1> (i)", "Cast.*rounds to int64"),
        ("N, 3", "i = ArgMax <axis = 1> (x) y = Cast <to = 1> (i)", "call classify"),
        ("2, 2", "y = Add(x, w)", "differs from one sample"),
        ("N, 2", "y = Reshape <allowzero = 1> (x, half)", "Reshape.*not a list"),
        ("N, 2", "y = Mul(x, nan)", "Mul.*NaN"),
        ("N, T, 2", "y = Flatten(x)", "pass input_shape"),
        ("N, T, 2", f"{STEPS} h = Div(t, two) e = Mul(h, two) y = Slice(x, zero, e, one)", "shape"),
        ("N, T, 2", f"{STEPS} e = Min(t, five) y = Slice(x, zero, e, one)", "Min.*free"),
        ("N, T, 2", "y = Slice(x, one, five, one)", "Slice.*pass input_shape"),
        ("N, T, 2", f"{STEPS} y = Slice(x, t, end, one)", "Slice.*pass input_shape"),
        ("N, T, 2", f"{STEPS} e = Neg(t) y = Slice(x, last, e, one, last)", "Slice.*input_shape"),
        ("N, T, 2", f"{STEPS} e = Equal(t, five) f = Cast <to = 1> (e) y = Mul(x, f)", "Equal"),
        ("N, T, 2", 's = Shape(x) e = Add(s, more) y = Resize(x, "", "", e)', "input_shape"),
        ("1, 1, 2, 2", 'y = Resize <mode = "linear"> (x, "", hardly)', "runtimes differ"),
        ("N, 1", "s = Shape(x) r = Slice(s, last, start, zero, last) y = Tile(x, r)", "Tile"),
        (
            "N, 2",
            "a = ArgMin(one) m = ReduceL2(x, a) c = Max(m, tiny) y = Div(x, c)",
            "must be a constant",
        ),
        (
            "N, 3, 2",
            "k = Transpose <perm = [0, 2, 1]> (x) s = MatMul(x, k) p = Softmax(s) "
            "d = Dropout(p, half, yes) y = MatMul(d, x)",
            "Dropout.*at random",
        ),
        (
            "N, 1, T",
            "y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x)",
            "input_shape",
        ),
        (
            "1, 1, 5, 5",
            "y = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)",
            "no dilation",
        ),
        ("1, 1, 5, 5", "z, y = MaxPool <kernel_shape = [2, 2]> (x)", "nothing for its output 'y'"),
        (
            "1, 1, 2, 2",
            'y = Resize <mode = "cubic", exclude_outside = 1> (x, "", twice)',
            "exclude_outside=1",
        ),
    ],
)
def test_what_a_net_could_not_do_exactly_is_refused_by_name(model, shape, nodes, message):
    arrays = {
        "w": normal(2, 2),
        "nan": [np.nan],
        "zero": [0],
        "one": [1],
        "two": [2],
        "five": [5],
        "twice": [1.0, 1, 2, 2],
        "hardly": [1, 1, 1.2, 1.2],
        "last": [-1],
        "start": [-(2**62)],
        "end": [2**62],
        "more": [0, 1, 0],
        "tiny": 1e-12,
        "half": 0.5,
        "yes": True,
    }
    opset = 18 if "ArgMin" in nodes else 17
    with pytest.raises(jn.FormatError, match=message):
        jn.load(model(f"(float[{shape}] x) => (float[] y) {{ {nodes} }}", opset=opset, **arrays))


def test_whole_numbers_are_refused_beside_ceil_mode_and_in_a_branch(model):
    pool = "y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (f)"
    branches = """y = If(yes) <
        then_branch = a () => (float[] b) { d = Div(x, two) b = Cast <to = 1> (d) },
        else_branch = c () => (float[] e) { e = Cast <to = 1> (x) }
    >"""
    for nodes in (f"d = Div(x, two) f = Cast <to = 1> (d) {pool}", branches):
        path = model(f"(int64[N, 1, 5] x) => (float[] y) {{ {nodes} }}", two=2, yes=True)
        with pytest.raises(jn.FormatError, match=r"Div.*whole numbers"):
            jn.load(path)


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param(f"{STEPS} e = Add(t, one) y = Slice(x, zero, e, one)", id="beyond the end"),
        pytest.param(
            f"{STEPS} r = Slice(table, zero, t, zero) p = Pad(r, pads) y = Add(x, p)",
            id="padded positions",
        ),
        pytest.param(
            """a = ReduceMean <axes = [1]> (x) b = ReduceMean <axes = [2]> (x)
            c = Sub(x, a) d = Sub(x, b) q = Mul(d, d) v = ReduceMean <axes = [2]> (q)
            w = Add(v, tiny) r = Sqrt(w) y = Div(c, r)""",
            id="a norm with two means",
        ),
        pytest.param(
            """k = Transpose <perm = [0, 2, 1]> (x) s = MatMul(x, k) m = Add(s, mask)
            small = Mul(m, tiny) p = Softmax(small) y = MatMul(p, x)""",
            id="a mask that is scaled away",
        ),
    ],
)
def test_what_only_looks_like_an_idiom_keeps_its_own_meaning(model, nodes):
    arrays = {"zero": [0], "one": [1], "pads": [0, 1, 0, 0], "tiny": 1e-9}
    text = f"(float[N, {'T' if STEPS in nodes else 3}, 4] x) => (float[] y) {{ {nodes} }}"
    path = model(text, table=normal(9, 3), mask=(np.tri(3) - 1) * 1e9, **arrays)
    peer.assert_agrees(path, {"x": normal(2, 3, 4)})


def test_a_result_that_depends_on_padding_is_refused(tmp_path):
    """Take each mask out of one of jitnet's own models in turn."""
    layers = [jn.Embedding(2), jn.Conv1D(2, 3, pad="same"), jn.Attention(1), jn.SequencePool("max")]
    net = jn.Net(jn.Input(ids=5, sequence=True, pad=0), layers, seed=0)
    original = peer.onnx.load_from_string(jn.formats.onnx.write(net))
    path, refused = tmp_path / "m.onnx", 0
    for number in [n for n, node in enumerate(original.graph.node) if node.op_type == "Where"]:
        model = peer.onnx.load_from_string(original.SerializeToString())
        node = model.graph.node[number]
        node.CopyFrom(peer.onnx.helper.make_node("Identity", node.input[1:2], node.output))
        peer.onnx.save(model, path)
        try:
            peer.assert_agrees(path, {"input": np.array([[0, 1, 2, 0], [3, 4, 1, 2]])})
        except ValueError:
            refused += 1
    assert refused == 3  # the attention's values need no mask, since their weights are 0


def test_an_export_comes_back_with_its_labels_and_shared_weights(tmp_path):
    net = nets.every_graph_layer()
    jn.save(net, tmp_path / "model.onnx")
    loaded, (x, _) = jn.load(tmp_path / "model.onnx"), nets.graph_data()
    assert (loaded.classes, loaded.metadata["words"]) == (net.classes, net.metadata["words"])
    assert [peer.kinds(loaded).split().count(kind) for kind in ("Conv", "Unembedding")] == [1, 1]
    for name, expected in net.predict(x).items():
        np.testing.assert_allclose(loaded.predict(x)[name], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("steps", [{"steps": 6}, {"sequence": True}, {"sequence": True, "pad": 0}])
def test_a_transformer_comes_back_with_as_many_parameters(tmp_path, steps):
    layers = [jn.Embedding(8), jn.TransformerBlock(2, causal=True, rotary=True), jn.Dense(5)]
    net = jn.Net(jn.Input(ids=5, **steps), layers, loss="cross_entropy", seed=0)
    net.params[:] += 0.1 * normal(net.params.size)
    jn.save(net, tmp_path / "model.onnx")
    loaded = jn.load(tmp_path / "model.onnx")
    assert (
        peer.kinds(loaded)
        == "Embedding LayerNorm Dense Dense Dense Rotation Rotation Mixing Dense Add "
        "LayerNorm Dense gelu Dense Add Dense softmax"
    )
    assert (loaded.params.size, repr(loaded.inputs)) == (net.params.size, repr(net.inputs))
    x = np.arange(12).reshape(2, 6) % 4 + 1
    losses = [jn.Trainer(each, jn.SGD(0.5)).fit(x, x, epochs=3)["loss"] for each in (net, loaded)]
    np.testing.assert_allclose(*losses, 1e-4)
