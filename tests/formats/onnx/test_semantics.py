"""Corners of ONNX's specification: scopes, free sizes, masks, narrow types and outputs' axes."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx
from tests.formats.onnx.test_operators import normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(("is_first", "factor"), [(True, 10 * 2), (False, 2 * 2)])
def test_a_branchs_constant_hides_an_outer_one_only_inside(path, is_first, factor):
    text = """(float[N, 2] x) => (float[] y) {
        z = If(is_first) <
            then_branch = a () => (float[] t) <float k = {10}> { t = Mul(x, k) },
            else_branch = b () => (float[] t) { t = Mul(x, k) }
        >
        y = Mul(z, k)
    }"""
    net = jn.load(peer.written(path, text, k=2.0, is_first=is_first))
    assert net.predict([[1, -3]]).tolist() == [[factor, -3 * factor]]


@pytest.mark.parametrize("name", ["x", "h", "k"])
def test_a_loops_input_hides_an_outer_value_only_inside(path, name):
    text = f"""(float[N, 2] x) => (float[] y) {{
        h = Sigmoid(x)
        last = Loop(three, yes, h) <
            body = turn (int64 t, bool on, float[N, 2] {name}) => (bool still, float[] new) {{
                still = Identity(on)
                new = Add({name}, {name})
            }}
        >
        gated = Mul(x, h)
        y = Sum(last, gated, k)
    }}"""
    peer.assert_agrees(peer.written(path, text, three=3, yes=True, k=5.0), {"x": normal(4, 2)})


def test_an_inner_constant_hides_an_outer_result_from_idioms_too(path):
    text = """(float[N, 2] x) => (float[] y) {
        s = Sigmoid(x)
        z = If(yes) <
            then_branch = a () => (float[] t) <float s = {10}> { t = Mul(x, s) },
            else_branch = b () => (float[] t) { t = Neg(x) }
        >
        y = Add(z, s)
    }"""
    x = normal(4, 2)
    found = jn.load(peer.written(path, text, yes=True)).predict(x)
    np.testing.assert_allclose(found, 10 * x + 1 / (1 + np.exp(-x)), rtol=1e-6)


def branching(path, axis, less, number):
    text = """(float[N, T, 2] x) => (float[] y) {
        shape = Shape(x) size = Gather(shape, axis) rest = Sub(size, less) is = Equal(rest, number)
        y = If(is) <
            then_branch = a () => (float[] t) { t = Neg(x) },
            else_branch = b () => (float[] e) { e = Relu(x) }
        >
    }"""
    return peer.written(path, text, axis=axis, less=less, number=number)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("less", "number"), [(0, 1), (0, 2), (1, 0), (2, -1), (3, 0)])
def test_a_branch_that_a_free_size_decides_is_refused(path, axis, less, number):
    with pytest.raises(jn.FormatError, match=r"Equal.*leaves free; pass input_shape"):
        jn.load(branching(path, axis, less, number))


@pytest.mark.parametrize(("less", "number"), [(0, 0), (0, -1), (-1, 1)])
def test_a_branch_that_no_size_takes_is_dropped(path, less, number):
    feeds = ({"x": normal(2, steps, 2)} for steps in (1, 3))
    peer.assert_agrees(branching(path, 1, less, number), *feeds)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_given_length_decides_a_branch(path, steps):
    x = normal(2, steps, 2)
    peer.assert_agrees(branching(path, 1, 0, 1), {"x": x}, input_shape=(steps, 2))


@pytest.mark.parametrize("steps", [4, "T"])
@pytest.mark.parametrize("mask", [np.zeros((4, 3)), np.ones((4, 3), bool), np.zeros((4, 1))])
def test_a_mask_that_is_shorter_than_the_keys_is_refused(path, steps, mask):
    text = f"""(float[N, {steps}, 6] x) => (float[] y) {{
        y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, x, x, mask)
    }}"""
    with pytest.raises(jn.FormatError, match="mask is not as long as its keys"):
        jn.load(peer.written(path, text, opset=24, mask=mask))


@pytest.mark.parametrize(
    ("kind", "bits"),
    [
        ("BFLOAT16", "804000c0"),
        ("FLOAT16", "004400c0"),
        ("FLOAT8E4M3FN", "48c0"),
        ("FLOAT8E4M3FNUZ", "50c8"),
        ("FLOAT8E5M2", "44c0"),
        ("FLOAT8E5M2FNUZ", "48c4"),
        ("FLOAT4E2M1", "c6"),
        ("INT4", "e4"),
    ],
)
def test_weights_of_few_bits_are_read_as_their_values(path, kind, bits):
    text = "(float[N, 2] x) => (float[] y) { c = Cast <to = 1> (w) y = Mul(x, c) }"
    model = onnx.load(peer.written(path, text, opset=23))
    model.ir_version, code = 11, getattr(onnx.TensorProto, kind)
    model.graph.initializer.add(name="w", data_type=code, dims=[2], raw_data=bytes.fromhex(bits))
    onnx.save(model, path)
    assert jn.load(path).predict([[1, 1]]).tolist() == [[4, -2]]


@pytest.mark.parametrize(
    ("given", "sides", "order"),
    [
        ((4,), (8, 6, 3), (0, 1, 2, 3)),
        ((4,), (8, 6, 1), (0, 1, 2, 3)),
        ((4,), (3, 8, 6), (0, 2, 3, 1)),
        ((4,), (2, 8, 3), (0, 2, 3, 1)),
        ((2, 5, 5), (8, 6, 3), (0, 1, 2, 3)),
        ((5, 5, 3), (2, 2, 7), (0, 1, 2, 3)),
    ],
)
def test_an_image_that_a_reshape_makes_has_its_channels_where_an_input_would(
    path, given, sides, order
):
    text = f"""(float[N, {", ".join(map(str, given))}] x) => (float[] y) {{
        f = Flatten(x) z = MatMul(f, w) r = Reshape(z, shape) y = Sigmoid(r)
    }}"""
    peer.written(path, text, w=normal(np.prod(given), np.prod(sides)), shape=[-1, *sides])
    net, x = jn.load(path), normal(2, *given)
    found = net.predict(x if net.input_shape == given else np.moveaxis(x, 1, -1))
    np.testing.assert_allclose(found, peer.run(path, {"x": x})["y"].transpose(order), atol=1e-5)


def test_an_image_that_is_shaped_as_the_input_has_its_layout(path):
    text = """(float[N, 6, 5, 3] x) => (float[] y) {
        p = MaxPool <kernel_shape = [1, 1]> (x) f = Flatten(p) s = Shape(x) y = Reshape(f, s)
    }"""
    net = peer.assert_agrees(peer.written(path, text), {"x": normal(2, 6, 5, 3)})
    assert net.input_shape == net.output_shape == (5, 3, 6)
