"""What jitnet writes, it loads, with the same results and the same layers shared."""

import copy

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx

INPUTS = {
    "free": lambda: jn.Input(4, sequence=True),
    "fixed": lambda: jn.Input(4, steps=5),
    "one step": lambda: jn.Input(4, steps=1),
    "one id": lambda: jn.Input(ids=7, sequence=True, steps=1),
    "padded": lambda: jn.Input(ids=7, sequence=True, pad=0),
    "image": lambda: jn.Input((3, 2, 4)),
}
SEQUENCES = [kind for kind in INPUTS if kind != "image"]


def as_numbers(x):
    return jn.Embedding(4)(x) if x.ids else x


def loaded_again(tmp_path, inputs, y, steps=5, is_trained=True):
    """Return a net and its loaded copy, which must agree with each other and with ONNX Runtime."""
    net, rng, x = jn.Net.from_graph(inputs, y, seed=0), np.random.default_rng(0), {}
    net.params[:] += is_trained * rng.normal(0, 0.1, net.params.size)
    for name, each in inputs.items():
        shape = 3, each.shape[0] or steps, *each.shape[1:]
        x[name] = rng.normal(size=shape).astype(np.float32)
        if each.ids:
            ends = (0, 0) if each.pad is None else (1, 2)
            x[name] = np.pad(rng.integers(1, 7, shape[:2]), [(0, 0), ends])
    jn.save(net, path := tmp_path / "model.onnx")
    back = jn.load(path)
    assert (back.input_shape, back.output_shape) == (net.input_shape, net.output_shape)
    for found in (back.predict(x), peer.run(path, x)["output"]):
        np.testing.assert_allclose(found, net.predict(x), atol=2e-5, rtol=1e-5)
    return net, back


@pytest.mark.parametrize("kind", SEQUENCES)
@pytest.mark.parametrize(
    "moved",
    [lambda x: jn.Concat()(x, x), jn.Slice(2, None), jn.Gather([3, 3, -1, 0]), jn.Reverse()],
)
@pytest.mark.parametrize("layer", [jn.Attention(1, causal=True, rotary=True), jn.GroupNorm(2)])
def test_layers_on_numbers_that_were_only_moved(tmp_path, kind, moved, layer):
    moved, layer, x = copy.deepcopy(moved), copy.deepcopy(layer), INPUTS[kind]()
    loaded_again(tmp_path, {"x": x}, layer(moved(as_numbers(x))))


@pytest.mark.parametrize("kind", SEQUENCES)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [1, 2, 9])
def test_attention_with_a_window_and_fewer_key_heads(tmp_path, kind, causal, window):
    layer, x = jn.Attention(2, kv_heads=1, causal=causal, window=window), INPUTS[kind]()
    loaded_again(tmp_path, {"x": x}, layer(as_numbers(x)))


@pytest.mark.parametrize("merge", [jn.Concat, jn.Subtract])
@pytest.mark.parametrize("free", ["free", "padded"])
@pytest.mark.parametrize(("fixed", "steps"), [("fixed", 5), ("one step", 1)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_of_a_fixed_and_a_free_length(tmp_path, merge, free, fixed, steps, order):
    inputs = {"a": INPUTS[free](), "b": INPUTS[fixed]()}
    y = merge()(*map(as_numbers, list(inputs.values())[::order]))
    loaded_again(tmp_path, inputs, jn.Positions(9)(y), steps)


def test_a_merge_has_the_steps_of_its_first_input(tmp_path):
    inputs = {"a": INPUTS["padded"](), "b": INPUTS["free"]()}
    y = jn.Concat()(jn.Embedding(2)(inputs["a"]), inputs["b"])
    loaded_again(tmp_path, inputs, jn.Attention(1)(jn.Positions(9)(y)))


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("free", jn.TransformerBlock(2)),
        ("free", jn.LSTM(4, sequences=True, peepholes=True)),
        ("free", jn.Block([jn.Positions(9), jn.Conv1D(4, 3, pad=1), jn.RMSNorm()])),
        ("image", jn.Block([jn.Conv(4, 1), jn.BatchNorm(), jn.PReLU(), jn.GroupNorm(2)])),
    ],
)
def test_a_shared_layer_is_written_once_and_stays_shared(tmp_path, kind, layer, is_trained):
    x, layer, sizes = INPUTS[kind](), copy.deepcopy(layer), []
    for y in (layer(x), layer(layer(layer(x)))):
        net, back = loaded_again(tmp_path, {"x": x}, y, is_trained=is_trained)
        assert back.params.size == net.params.size
        arrays = onnx.load(tmp_path / "model.onnx").graph.initializer
        sizes.append(sum(np.prod(a.dims) for a in arrays if a.dims and a.data_type == a.FLOAT))
    assert sizes[0] == sizes[1]


def test_a_tied_table_is_written_once(tmp_path):
    x, table = jn.Input(ids=300, sequence=True), jn.Embedding(16)
    net, back = loaded_again(tmp_path, {"x": x}, jn.Unembedding(table)(table(x)))
    assert back.params.size == net.params.size
    assert (tmp_path / "model.onnx").stat().st_size < 1.2 * net.params.nbytes


def test_places_still_skip_a_padding_id_within_a_text(tmp_path):
    ids = jn.Input(ids=7, sequence=True, pad=1, tokens={"key": "input_ids"})
    net = jn.Net(ids, [jn.Embedding(4), jn.Positions(6, skips_pad=True)], seed=0)
    jn.save(net, path := tmp_path / "model.onnx")
    x = np.array([[3, 1, 4, 1, 1, 5], [2, 1, 6, 0, 1, 1]])
    for found in (jn.load(path).predict(x), peer.run(path, {"input": x})["output"]):
        np.testing.assert_allclose(found, net.predict(x), atol=1e-6)


def test_two_layers_with_equal_weights_stay_two(tmp_path):
    net = jn.Net(4, [jn.Dense(4, activation="tanh"), jn.Dense(4)], seed=0)
    net.layers[1].params["W"] = net.layers[0].params["W"]
    jn.save(net, tmp_path / "model.onnx")
    assert jn.load(tmp_path / "model.onnx").params.tolist() == net.params.tolist()


@pytest.mark.parametrize(("given", "result"), [("x", "x"), ("x", "y"), ("input", "output")])
def test_labels_and_columns_return_under_any_names(tmp_path, given, result):
    x = jn.Input(2)
    y = {result: jn.Dense(2)(x)}
    net = jn.Net.from_graph({given: x}, y, loss="cross_entropy", classes={result: ["no", "yes"]})
    net.columns, net.target_columns = {given: ["a", "b"]}, {result: ["p", "q"]}
    jn.save(net, tmp_path / "model.onnx")
    back = jn.load(tmp_path / "model.onnx")
    (name,) = back.predict({given: [[1, 2]]})
    assert name == result + "_out" * (given == result)
    assert (back.classes, back.columns) == ({name: ("no", "yes")}, {given: ("a", "b")})
    assert back.target_columns == {name: ("p", "q")}
