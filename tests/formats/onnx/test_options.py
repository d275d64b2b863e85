"""Inputs that a net does not take as the model does: settings, states of one sample, and masks."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.test_operators import normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def with_a_rate(path, state):
    text = f"""(float[N, 3] x, float[2, {state}, 3] state, int64 sr) => (float[] y, float[] new) {{
        is_high = Equal(sr, high)
        y = If(is_high) <
            then_branch = a () => (float[] t) {{ t = Tanh(x) }},
            else_branch = b () => (float[] e) {{ e = Relu(x) }}
        >
        new = Add(state, y)
    }}"""
    return peer.written(path, text, high=16000)


@pytest.mark.parametrize("state", ["N", 1])
@pytest.mark.parametrize("reader", [jn.load, jn.Predictor])
@pytest.mark.parametrize(("rate", "function"), [(16000, np.tanh), (8000, lambda x: x.clip(0))])
def test_a_fixed_input_decides_a_branch(path, state, reader, rate, function):
    x, old = normal(4, 3), normal(4, 2, 3)
    found = reader(with_a_rate(path, state), constants={"sr": rate}).predict({"x": x, "state": old})
    np.testing.assert_allclose(found["new"], old + function(x)[:, None], atol=1e-6)


@pytest.mark.parametrize("state", ["N", 1])
def test_the_refusal_names_the_option(path, state):
    with pytest.raises(jn.FormatError, match=r"pass constants=\{'sr': "):
        jn.load(with_a_rate(path, state))


@pytest.mark.parametrize("value", [2, [[2.0, 2, 2]]])
def test_one_number_fills_a_constant(path, value):
    text = "(float[N, 3] x, float[1, 3] gain) => (float[] y) { y = Mul(x, gain) }"
    net = jn.load(peer.written(path, text), constants={"gain": value})
    assert net.predict([[1, 2, 3]]).tolist() == [[2, 4, 6]]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"rate": 1}, "constants names 'rate', but its inputs are"),
        ({"sr": 0.5}, "does not fit its input's type, int64"),
        ({"sr": [1, 2]}, r"has the shape \(2,\), and its input \(\)"),
        ({"sr": "high"}, r"constants\['sr'\]"),
    ],
)
def test_bad_constants(path, constants, message):
    with pytest.raises(jn.FormatError, match=message):
        jn.load(with_a_rate(path, "N"), constants=constants)


def test_constants_are_a_dict_for_an_onnx_file(tmp_path):
    jn.save(jn.Net(2, [jn.Dense(1)]), path := tmp_path / "net.safetensors")
    with pytest.raises(jn.FormatError, match="only for an ONNX file"):
        jn.load(path, constants={"sr": 1})
    with pytest.raises(TypeError, match="must be a dict"):
        jn.load(path, constants=16000)


ENCODER = """(int64[N, T] input_ids, int64[N, T] attention_mask, int64[N, T] token_type_ids)
    => (float[] y) {
    wide = Unsqueeze(attention_mask, one) real = Cast <to = 1> (wide)
    hidden = Sub(unit, real) mask = Mul(hidden, lowest)
    a = Gather(words, input_ids) b = Gather(types, token_type_ids) x = Add(a, b)
    q = MatMul(x, w) k = Transpose <perm = [0, 2, 1]> (x) s = MatMul(q, k) m = Add(s, mask)
    p = Softmax(m) y = MatMul(p, x)
}"""


@pytest.mark.filterwarnings("error")
def test_an_encoder_takes_its_mask_as_from_a_tokenizer(path):
    arrays = {"words": normal(9, 4), "types": normal(2, 4), "w": normal(4, 4)}
    net = jn.load(peer.written(path, ENCODER, one=[1], unit=1.0, lowest=-3.4e38, **arrays))
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    ids = np.array([[3, 0, 8, 1, 0], [5, 2, 7, 0, 0]])
    x = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    found, expected = net.predict(x), peer.run(path, x)["y"]
    np.testing.assert_allclose(found, expected * mask[..., None], atol=1e-5)
    with pytest.raises(ValueError, match="a 0 between its 1s"):
        net.predict(x | {"attention_mask": ids % 2})


@pytest.mark.parametrize("sides", ["N, 2, 5, 6", "N, 2, T"])
@pytest.mark.parametrize("own", [0, 1])
def test_padding_by_minus_infinity_is_a_max_pools_own(path, sides, own):
    rank = sides.count(",") - 1
    text = f"""(float[{sides}] x) => (float[] y) {{
        p = Pad(x, pads, low)
        y = MaxPool <kernel_shape = {[3] * rank}, strides = {[2] * rank},
            pads = {[own] * 2 * rank}> (p)
    }}"""
    peer.written(path, text, pads=[0, 0, *[0] * rank, 0, 0, *[1] * rank], low=-np.inf)
    net = peer.assert_agrees(path, {"x": normal(*(3, 2, 5, 6)[: rank + 2]) - 9})
    assert len(net.layers) == 1
