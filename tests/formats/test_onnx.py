import copy
import json
import sys

import numpy as np
import pytest

import jitnet as jn
from jitnet.layers.activation import NAMES
from tests.formats import nets
from tests.reference import net as reference

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def session_of(net, path):
    jn.save(net, path)
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def run(net, path, x):
    (y,) = session_of(net, path).run(["output"], {"input": x})
    loaded = jn.load(path)
    assert (loaded.input_shape, loaded.output_shape) == (net.input_shape, net.output_shape)
    np.testing.assert_allclose(loaded.predict(x), net.predict(x), 1e-5, 1e-5, strict=True)
    return y


def assert_agrees(net, path, scale=1):
    x = scale * nets.inputs(net)
    expected = reference.run(net, x).prediction
    np.testing.assert_allclose(run(net, path, x), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 5])
def test_every_layer_gives_what_predict_does(path, rows):
    net = nets.every_layer()
    x = nets.inputs(net, rows)
    np.testing.assert_allclose(run(net, path, x), net.predict(x), atol=1e-5, strict=True)
    model = onnx.load(str(path))
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [17])
    assert json.loads(model.metadata_props[0].value) == list(net.classes)


def test_a_graph_keeps_its_names_classes_and_metadata(path):
    net, (x, _) = nets.every_graph_layer(), nets.graph_data()
    session, expected = session_of(net, path), net.predict(x)
    assert [each.name for each in session.get_outputs()] == list(expected)
    for found, wanted in zip(session.run(None, x), expected.values(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == {"next": list("-abcde")}
    assert json.loads(notes["metadata"])["counts"] == [0, 1, 2]


def test_an_output_that_is_named_as_an_input_is_renamed(path):
    x = jn.Input(2)
    session = session_of(jn.Net.from_graph({"x": x}, {"x": jn.Add()(x, x)}), path)
    assert session.run(["x_out"], {"x": np.ones((1, 2), np.float32)})[0].tolist() == [[2, 2]]


def test_a_table_is_refused(path):
    with pytest.raises(ValueError, match="ONNX cannot express a Table"):
        jn.save(nets.on_a_table(), path)


@pytest.mark.parametrize("value", [b"bytes", {(1, 2): 3}, {1, 2}])
def test_metadata_that_json_cannot_hold_is_refused(path, value):
    net = nets.small()
    net.metadata["key"] = value
    with pytest.raises(TypeError, match=r"model\.onnx: metadata: "):
        jn.save(net, path)
    assert not path.exists()


@pytest.mark.parametrize("after_a_window", [False, True])
@pytest.mark.parametrize("number", range(len(nets.every_layer().layers)))
def test_each_layer_in_both_layouts(path, number, after_a_window):
    layer = nets.every_layer().layers[number]
    before = [jn.MaxPool(1)] if after_a_window and len(layer.input_shape) == 3 else []
    assert_agrees(jn.Net(layer.input_shape, [*before, layer]), path)


@pytest.mark.parametrize("name", NAMES)
def test_activations(path, name):
    assert_agrees(jn.Net((2, 3, 5), [jn.MaxPool(1), jn.Activation(name)]), path, scale=5)


@pytest.mark.parametrize(
    "layers",
    [
        [],
        [jn.Standardize(), jn.BatchNorm(), jn.LayerNorm(), jn.LRN(3), jn.Maxout(2)],
        [jn.PReLU(), jn.GroupNorm(1), jn.RMSNorm()],
        [jn.Residual([jn.Dense(5, bias=False)]), jn.Activation("elu", alpha=0.5)],
    ],
)
def test_flat_nets(path, layers):
    assert_agrees(nets.randomized(jn.Net(5, layers, seed=0)), path)


@pytest.mark.parametrize("shape", [(3, 4, 2), (1, 2, 1)])
@pytest.mark.parametrize(
    "layer",
    [
        jn.ConvTranspose(3, 2, stride=2, activation="gelu_tanh"),
        jn.ConvTranspose(3, (3, 1), stride=(2, 3), pad="same", bias=False),
        jn.ConvTranspose(1, 3, stride=2, pad=1, output_pad=1),
        jn.ConvTranspose(2, 2, stride=3, pad=(0, (3, 0)), output_pad=2),
        jn.Upsample((2, 3), mode="bilinear"),
        jn.Upsample((3, 1), mode="bilinear", align_corners=True),
        jn.GlobalMaxPool(),
    ],
    ids=repr,
)
def test_geometries(path, shape, layer):
    assert_agrees(nets.randomized(jn.Net(shape, [copy.deepcopy(layer)], seed=0)), path)


def test_a_group_norm_of_values_far_from_0(path):
    net = jn.Net((30, 20, 4), [jn.GroupNorm(2)])
    x = 1e5 + nets.inputs(net)
    np.testing.assert_allclose(run(net, path, x), reference.run(net, x).prediction, atol=1e-5)


def test_a_layer_norm_of_values_far_from_0(path):
    x = np.float32([[4096, 4097]])
    np.testing.assert_allclose(run(jn.Net(2, [jn.LayerNorm()]), path, x), [[-1, 1]], atol=1e-4)


@pytest.mark.parametrize("pool", [jn.MaxPool, jn.AvgPool])
@pytest.mark.parametrize("pad", [0, 1])
def test_zeros_of_a_pad_count_in_the_pool_after_it(path, pool, pad):
    """ONNX Runtime likes to fuse the two."""
    assert_agrees(jn.Net((4, 5, 3), [jn.Pad(1), pool(3, stride=1, pad=pad)]), path)


@pytest.mark.parametrize("shape", [(4,), (2, 3, 4)])
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(
    ("loss", "link"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_the_losses_activation_is_applied_once(path, shape, merged, loss, link):
    options = {"activation": link if merged else None}
    last = jn.Dense(3, **options) if len(shape) == 1 else jn.Conv(3, 1, **options)
    assert_agrees(jn.Net(shape, [last], loss=loss, seed=0), path)


@pytest.mark.parametrize("shape", [(1, 1, 4), (2, 1, 2)])
@pytest.mark.parametrize(
    ("loss", "link"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_the_losses_activation_before_a_reshape(path, shape, loss, link):
    net = jn.Net(3, [jn.Dense(4, activation=link), jn.Reshape(shape)], loss=loss, seed=0)
    x = nets.inputs(net)
    np.testing.assert_allclose(run(net, path, x), net.predict(x), atol=1e-5, strict=True)


def test_ones_own_layer_is_refused_by_name(path):
    class Mine(jn.Dense):
        pass

    with pytest.raises(ValueError, match=r"Residual \(layer 0\): Mine \(layer 0\): ONNX cannot"):
        jn.save(jn.Net(2, [jn.Residual([Mine(2)])]), path)


def test_the_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="'onnx' extra"):
        jn.save(nets.small(), path)
