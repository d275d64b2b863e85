"""ResNet-18 from jitnet's layers, with the weights of timm/resnet18.a1_in1k (Apache-2.0)."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import jitnet as jn
from tests.nets import snapshot

pytestmark = pytest.mark.slow

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BLOCKS = [
    (f"layer{stage}.{number}", 32 << stage, 2 if stage > 1 and number == 0 else 1)
    for stage in (1, 2, 3, 4)
    for number in (0, 1)
]


@pytest.fixture(scope="module")
def weights():
    hub = pytest.importorskip("huggingface_hub", reason="it fetches the weights, and is missing")
    return load_file(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(weights, image_shape):
    named = {}

    def unit(conv, norm, filters, size, stride):
        named[conv] = jn.Conv(filters, size, stride=stride, pad=size // 2, bias=False)
        named[norm] = jn.BatchNorm()
        return [named[conv], named[norm]]

    layers = [jn.Rescale(1 / 255), jn.Standardize(mean=MEAN, std=STD)]
    layers += [
        *unit("conv1", "bn1", 64, 7, 2),
        jn.Activation("relu"),
        jn.MaxPool(3, stride=2, pad=1),
    ]
    for name, filters, stride in BLOCKS:
        main = [*unit(f"{name}.conv1", f"{name}.bn1", filters, 3, stride), jn.Activation("relu")]
        main += unit(f"{name}.conv2", f"{name}.bn2", filters, 3, 1)
        side = None
        if stride > 1:
            side = unit(f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, stride)
        layers.append(jn.Residual(main, shortcut=side, activation="relu"))
    net = jn.Net(image_shape, [*layers, jn.GlobalAvgPool(), jn.Dense(1000)])

    net.layers[-1].params.update(W=weights["fc.weight"].T, b=weights["fc.bias"])
    for name, layer in named.items():
        if isinstance(layer, jn.Conv):
            layer.params["W"] = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        else:
            layer.params.update(gamma=weights[f"{name}.weight"], beta=weights[f"{name}.bias"])
            layer.state["mean"] = weights[f"{name}.running_mean"]
            layer.state["var"] = weights[f"{name}.running_var"]
    return net


def pytorch_logits(torch, weights, images):
    F, own = torch.nn.functional, {k: torch.tensor(v).double() for k, v in weights.items()}

    def unit(x, conv, norm, stride):
        kernel = own[f"{conv}.weight"]
        arrays = (
            own[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *arrays)

    x = torch.tensor((images / 255 - MEAN) / STD).permute(0, 3, 1, 2)
    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name, _, stride in BLOCKS:
        main = unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        main = unit(main, f"{name}.conv2", f"{name}.bn2", 1)
        side = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else x
        x = (main + side).relu()
    return F.linear(x.mean((2, 3)), own["fc.weight"], own["fc.bias"]).numpy()


def test_the_logits_are_pytorchs(torch, weights, rng):
    blotches = rng.integers(0, 200, (3, 14, 14, 3)).repeat(16, axis=1).repeat(16, axis=2)
    images = (blotches + rng.integers(0, 56, blotches.shape)).astype(np.uint8)
    net, expected = resnet18(weights, (224, 224, 3)), pytorch_logits(torch, weights, images)
    assert net.params.size == 11_689_512
    for model in (net, jn.Predictor(net)):
        np.testing.assert_allclose(model.predict(images), expected, rtol=0, atol=1e-3)
        np.testing.assert_allclose(model.predict(images[1]), expected[1], rtol=0, atol=1e-3)


def test_a_new_head_trains_on_the_frozen_body(weights):
    def enlarged(digits):
        return (15 * digits).repeat(4, axis=1).repeat(4, axis=2)[..., np.newaxis].repeat(3, axis=3)

    (x, y), (x_test, y_test) = jn.datasets.digits()
    body = resnet18(weights, (224, 224, 3)).layers[:-1]
    net = jn.Net((32, 32, 3), [*body, jn.Dense(10)], loss="cross_entropy", seed=0)
    for layer in net.layers[:-1]:
        layer.trainable = False
    jn.Trainer(net, jn.Adam(5e-3)).fit(enlarged(x), y, epochs=3)
    assert net.evaluate(enlarged(x_test), y_test).accuracy > 0.8
    assert snapshot(jn.Net((32, 32, 3), net.layers[:-1])) == snapshot(jn.Net((32, 32, 3), body))
