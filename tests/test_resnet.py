"""ResNet-18 from jitnet's layers, with the weights of timm/resnet18.a1_in1k (Apache-2.0)."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import jitnet as jn
from tests.nets import snapshot
from tests.robustness.processes import in_new_process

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


def architecture(image_shape):
    """Return the net, and its layers with weights by their names in the file."""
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
    return jn.Net(image_shape, [*layers, jn.GlobalAvgPool(), jn.Dense(1000)]), named


def resnet18(weights, image_shape):
    net, named = architecture(image_shape)
    net.layers[-1].params.update(W=weights["fc.weight"].T, b=weights["fc.bias"])
    for name, layer in named.items():
        if isinstance(layer, jn.Conv):
            layer.params["W"] = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        else:
            layer.params.update(gamma=weights[f"{name}.weight"], beta=weights[f"{name}.bias"])
            layer.state["mean"] = weights[f"{name}.running_mean"]
            layer.state["var"] = weights[f"{name}.running_var"]
    return net


def pytorch_features(torch, weights, images):
    own = {k: torch.tensor(v).double() for k, v in weights.items()}
    x = torch.tensor((images / 255 - MEAN) / STD).permute(0, 3, 1, 2)
    return features_of(torch, own, x).numpy()


def features_of(torch, own, x):
    F = torch.nn.functional

    def unit(x, conv, norm, stride):
        kernel = own[f"{conv}.weight"]
        arrays = (
            own[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *arrays)

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name, _, stride in BLOCKS:
        main = unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        main = unit(main, f"{name}.conv2", f"{name}.bn2", 1)
        side = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else x
        x = (main + side).relu()
    return x.mean((2, 3))


def test_one_image_needs_under_20_mb_of_buffers():
    predictor = jn.Predictor(architecture((224, 224, 3))[0])
    predictor.predict(np.zeros((1, 224, 224, 3), np.uint8))
    (workspace,) = predictor._inference._idle
    (program,) = workspace.kept.values()
    assert 4 * (workspace.block.values.size + program.own_floats) < 20e6


def peak_megabytes_of_serving():
    net = architecture((224, 224, 3))[0]
    predictor, images = jn.Predictor(net), np.ones((8, 224, 224, 3), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: predictor.predict(images[:rows]), [*range(1, 9)] * 8))
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


@pytest.mark.slow
def test_serving_on_four_threads_at_eight_batch_sizes_stays_under_900_mb():
    assert in_new_process(peak_megabytes_of_serving) < 900


@pytest.mark.slow
def test_the_logits_are_pytorchs(torch, weights, rng):
    blotches = rng.integers(0, 200, (3, 14, 14, 3)).repeat(16, axis=1).repeat(16, axis=2)
    images = (blotches + rng.integers(0, 56, blotches.shape)).astype(np.uint8)
    net, features = resnet18(weights, (224, 224, 3)), pytorch_features(torch, weights, images)
    expected = features @ weights["fc.weight"].T + weights["fc.bias"]
    assert net.params.size == 11_689_512
    for model in (net, jn.Predictor(net)):
        np.testing.assert_allclose(model.predict(images), expected, rtol=0, atol=1e-3)
        np.testing.assert_allclose(model.predict(images[1]), expected[1], rtol=0, atol=1e-3)


@pytest.mark.slow
def test_a_new_head_trains_on_the_frozen_body_as_in_pytorch(torch, weights):
    (digits, labels), _ = jn.datasets.digits()
    x, y = (
        np.kron(15 * digits[:128, ..., np.newaxis], np.ones((1, 6, 6, 3), np.uint8)),
        labels[:128],
    )
    body = resnet18(weights, (224, 224, 3)).layers[:-1]
    net = jn.Net((48, 48, 3), [*body, jn.Dense(10, init=0.0)], loss="cross_entropy")
    for layer in net.layers[:-1]:
        layer.trainable = False
    scores = jn.Trainer(net, jn.Adam(0.02), batch_size=32).fit(x, y, epochs=8, shuffle=False).scores

    head, expected = torch.nn.Linear(512, 10, dtype=torch.float64), []
    optimizer = torch.optim.Adam(map(torch.nn.init.zeros_, head.parameters()), 0.02)
    features = torch.tensor(pytorch_features(torch, weights, x))
    for inputs, targets in [*zip(features.split(32), torch.tensor(y).split(32), strict=True)] * 8:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(head(inputs), targets)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    np.testing.assert_allclose(scores, expected, rtol=1e-3)
    assert scores[-4:].mean() < scores[0] / 2
    assert snapshot(jn.Net((48, 48, 3), net.layers[:-1])) == snapshot(jn.Net((48, 48, 3), body))
