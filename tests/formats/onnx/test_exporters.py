"""The forms that Keras, PyTorch and ONNX Runtime give some common layers."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.test_operators import normal

SIMPLE_RNN = """(float[N, {steps}, 3] x) => (float[] y) {{
    by_step = Transpose <perm = [1, 0, 2]> (x)
    rows = Shape <end = 1> (x)
    count = Shape <start = 1, end = 2> (x)
    shape = Concat <axis = 0> (rows, units)
    zeros = ConstantOfShape(shape)
    last, all = Loop(count, yes, zeros) <
        body = turn (int64 t, bool on, float[N, 2] h) => (bool still, float[] new, float[] out) {{
            step = Gather(by_step, t)
            xw = MatMul(step, w)
            hu = MatMul(h, u)
            z = Add(xw, hu)
            new = Tanh(z)
            out = Identity(new)
            {condition}
        }}
    >
    y = Add(all, last)
}}"""


def simple_rnn(tmp_path, steps, condition="still = Identity(on)"):
    arrays = {"w": normal(3, 2), "u": normal(2, 2), "units": [2], "yes": True, "two": 2}
    text = SIMPLE_RNN.format(steps=steps, condition=condition)
    return peer.written(tmp_path / "model.onnx", text, **arrays)


@pytest.mark.parametrize(
    ("condition", "turns"), [("still = Identity(on)", 5), ("still = Less(t, two)", 3)]
)
def test_a_loop_is_written_out_with_shared_weights(tmp_path, condition, turns):
    path = simple_rnn(tmp_path, "T", condition)
    net = peer.assert_agrees(path, {"x": normal(4, 5, 3)}, input_shape=(5, 3))
    assert (net.output_shape, net.params.size) == ((turns, 2), 3 * 2 + 2 * 2)


@pytest.mark.parametrize(
    ("steps", "condition", "message"),
    [
        ("T", "still = Identity(on)", "Loop.*pass input_shape"),
        (101, "still = Identity(on)", "Loop.*101 turns"),
        (5, "still = IsNaN(new)", "Loop.*IsNaN"),
    ],
)
def test_a_loop_of_unknown_or_great_length_is_refused(tmp_path, steps, condition, message):
    with pytest.raises(jn.FormatError, match=message):
        jn.load(simple_rnn(tmp_path, steps, condition))


@pytest.mark.parametrize(
    "wrapped",
    [
        "j = Where(is_below, up, i)",
        """is_not = Not(is_below) a = Cast <to = 7> (is_below) b = Cast <to = 7> (is_not)
        low = Mul(a, up) high = Mul(i, b) j = Add(low, high)""",
    ],
)
def test_the_embedding_of_keras(tmp_path, wrapped):
    text = f"""(float[N, 3] x) => (float[] y) {{
        i = Cast <to = 7> (x)
        up = Add(i, five)
        f = Cast <to = 1> (i)
        is_below = Less(f, zero)
        {wrapped}
        y = Gather(table, j)
    }}"""
    path = peer.written(tmp_path / "model.onnx", text, five=5, zero=0.0, table=normal(5, 2))
    assert peer.kinds(peer.assert_agrees(path, {"x": np.float32([[0, 4, 2]])})) == "Embedding"


def test_the_prelu_of_keras_goes_on_learning(tmp_path):
    text = """(float[N, 3] x) => (float[] y) {
        a = Relu(x) n = Neg(x) b = Relu(n) c = Mul(b, gains) y = Add(a, c)
    }"""
    path = peer.written(tmp_path / "model.onnx", text, gains=normal(3))
    assert peer.kinds(peer.assert_agrees(path, {"x": normal(4, 3)})) == "PReLU"


def test_an_input_that_nothing_reads_needs_no_batch(tmp_path):
    text = "(float[N, 3] x, float[1, 3] mean) => (float[] y) { y = Relu(x) }"
    with pytest.warns(UserWarning, match="'mean' reaches no output"):
        net = jn.load(peer.written(tmp_path / "model.onnx", text))
    assert net.predict([[1, -2, 3]]).tolist() == [[1, 0, 3]]


def test_the_larger_of_a_free_size_and_itself(tmp_path):
    text = "(float[N, 3] x) => (float[] y) { s = Shape(x) m = Max(s, s) y = Reshape(x, m) }"
    peer.assert_agrees(peer.written(tmp_path / "model.onnx", text), {"x": normal(4, 3)})


def test_a_pool_over_the_channels_as_in_pytorchs_local_response_norm(tmp_path):
    text = """(float[N, 4, 2, 3] x) => (float[] y) {
        u = Unsqueeze(x, one)
        p = Pad(u, pads)
        a = AveragePool <kernel_shape = [3, 1, 1], strides = [1, 1, 1], count_include_pad = 1> (p)
        y = Squeeze(a, one)
    }"""
    path = peer.written(tmp_path / "model.onnx", text, one=[1], pads=[0, 0, 1, 0, 0] * 2)
    peer.assert_agrees(path, {"x": normal(2, 4, 2, 3)})


def test_colours_that_are_taken_apart_are_joined_as_channels(tmp_path):
    text = """(float[N, 2, 4, 5] x) => (float[] y) {
        red = Gather <axis = 1> (x, zero)
        green = Gather <axis = 1> (x, one)
        r = Unsqueeze(red, axes) g = Unsqueeze(green, axes) a = Relu(r) b = Tanh(g)
        y = Concat <axis = 1> (a, b)
    }"""
    path = peer.written(tmp_path / "model.onnx", text, zero=0, one=1, axes=[1])
    net = peer.assert_agrees(path, {"x": normal(3, 2, 4, 5)})
    assert peer.kinds(net) == "Slice relu Slice tanh Concat"


def test_a_product_tells_a_sequences_features_before_a_pool_does(tmp_path):
    text = """(float[N, 5, 3] x) => (float[] y) {
        z = MatMul(x, w) s = Add(x, z) mean = GlobalAveragePool(s) y = Sub(s, mean)
    }"""
    path = peer.written(tmp_path / "model.onnx", text, w=normal(3, 3))
    assert peer.assert_agrees(path, {"x": normal(2, 5, 3)}).input_shape == (5, 3)


@pytest.mark.parametrize(
    "node",
    [
        'FusedGemm <activation = "Relu"> (x, w, b)',
        'FusedGemm <activation = "LeakyRelu", activation_alpha = 0.3, transB = 1> (x, w, b)',
        "QuickGelu <alpha = 1.0> (x)",
        "QuickGelu (x)",
    ],
)
def test_what_onnx_runtime_has_fused(tmp_path, node):
    text = f"(float[N, 3] x) => (float[] y) {{ y = com.microsoft.{node} }}"
    path = peer.written(tmp_path / "model.onnx", text, w=normal(3, 3), b=normal(3))
    model = peer.onnx.load(path)
    model.opset_import.add(domain="com.microsoft", version=1)
    peer.onnx.save(model, path)
    peer.assert_agrees(path, {"x": normal(4, 3)})


def test_the_one_column_of_scikit_learns_targets_is_a_row_for_each_sample(tmp_path):
    text = "(float[N, 1] x) => (float[] y) { z = MatMul(x, w) y = Reshape(z, column) }"
    path = peer.written(tmp_path / "model.onnx", text, w=[[1.0, 10]], column=[-1, 1])
    assert jn.load(path).predict([[1], [2]]).tolist() == [[1, 10], [2, 20]]
