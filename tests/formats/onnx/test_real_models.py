"""Published models, from many exporters and years."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.peer import onnx

SHAPES = {
    "mnist_cntk": ((28, 28, 1), (10,)),
    "mnist_torch_dynamo": ((28, 28, 1), (10,)),
    "squeezenet_fp16": ((224, 224, 3), (1, 1, 1000)),
    "openseeface_unet": ((224, 224, 3), (28, 28, 198)),
    "sb3_lander_policy": (
        {"obs": (162,), "state_ins": (1,)},
        {"output": (14,), "state_outs": (1,)},
    ),
}


def noise_for(path, scale=1):
    graph, rng, feeds = onnx.load(path).graph, np.random.default_rng(0), {}
    for each in graph.input:
        if each.name not in [weights.name for weights in graph.initializer]:
            kind = each.type.tensor_type
            values = scale * rng.random([dim.dim_value or 1 for dim in kind.shape.dim])
            feeds[each.name] = values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feeds


@pytest.mark.parametrize("name", [*SHAPES, "dtln_lstm", "gtcrn_gru"])
def test_it_agrees_with_onnx_runtime(fixtures, name):
    path = fixtures / "onnx" / f"{name}.onnx"
    tolerance = 2**-10 if "fp16" in name else 1e-4
    net = peer.assert_agrees(path, noise_for(path), tolerance=tolerance)
    if name in SHAPES:
        assert (net.input_shape, net.output_shape) == SHAPES[name]
        assert "Gather" not in peer.kinds(net)


def test_the_zoos_recorded_digits_as_one_batch(fixtures):
    x, y = (
        np.concatenate(
            [onnx.numpy_helper.to_array(onnx.load_tensor(each)) for each in sorted(paths)]
        )
        for paths in (
            (fixtures / "onnx/mnist_cntk_data").glob(f"{kind}_*") for kind in ("input", "output")
        )
    )
    net = jn.load(fixtures / "onnx/mnist_cntk.onnx")
    assert peer.kinds(net) == "Conv relu MaxPool Conv relu MaxPool Dense"
    np.testing.assert_allclose(net.predict(np.moveaxis(x, 1, -1)), y, atol=1e-6 * np.abs(y).max())


def test_a_face_detector(fixtures, tmp_path):
    path = fixtures / "onnx/yunet_320.onnx"
    feeds = noise_for(path, 255)
    jn.save(jn.load(path), tmp_path / "native.safetensors")
    predictor = jn.Predictor(jn.load(tmp_path / "native.safetensors"))
    found, expected = predictor.predict(np.moveaxis(feeds["input"], 1, -1)), peer.run(path, feeds)
    assert list(found) == list(expected)
    for name, wanted in expected.items():
        # ONNX Runtime's sigmoid is good to 2e-7, which is much of a score where there is no face.
        most = max(1e-4 * np.abs(wanted).max(), 2e-7)
        np.testing.assert_allclose(found[name], wanted, rtol=0, atol=most, strict=True)


def test_scikit_learns_labels_become_classes(fixtures):
    path = fixtures / "onnx/skl2onnx_digits_mlp.onnx"
    x = jn.datasets.digits()[1][0].reshape(-1, 64).astype(np.float32)
    net, expected = jn.load(path), peer.run(path, {"X": x})
    wanted = [list(each.values()) for each in expected["output_probability"]]
    np.testing.assert_allclose(net.predict(x), wanted, atol=1e-5)
    assert net.classes == tuple(range(10))
    assert net.classify(x).tolist() == expected["output_label"].tolist()


@pytest.mark.slow
def test_a_loaded_model_learns_under_a_new_head(fixtures):
    (x, y), _ = jn.datasets.digits()
    x = np.pad(x[:1200].repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)]) / 16
    x = (x - 0.1307) / 0.3081  # MNIST's mean and deviation
    old = jn.load(fixtures / "onnx/mnist_torch_dynamo.onnx")
    net = jn.Net(old.input_shape, [*old.layers[:-1], jn.Dense(10)], loss="cross_entropy", seed=0)
    jn.Trainer(net, jn.Adam(3e-3)).fit(x[:1000], y[:1000], epochs=20)
    assert net.evaluate(x[1000:], y[1000:1200]).accuracy > 0.8
    assert not np.array_equal(net.layers[0].params["W"], old.layers[0].params["W"])
