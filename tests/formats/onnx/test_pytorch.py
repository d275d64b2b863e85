"""What both of PyTorch's exporters write gives, once loaded, what ONNX Runtime does."""

import warnings

import numpy as np
import pytest

from tests.formats.onnx import peer

torch = pytest.importorskip("torch")
torch.manual_seed(0)

from tests.formats.onnx.pytorch_models import MODELS  # noqa: E402

NEED_OPSET_14 = "CELU", "generator", "transformer", "gpt", "vision_transformer"
# The first exporter and the second call these models' length free, but write 13 steps into them.
FIXED_BY_EXPORTER = ["transformer"], ["RNN", "biRNN"]


def feeds_for(shapes, rows, steps):
    rng, feeds = np.random.default_rng(rows), {}
    for number, shape in enumerate(shapes):
        sides = [rows, *(steps if side == "T" else side for side in shape if side is not int)]
        is_ids = int in shape
        feeds[f"x{number}"] = (
            rng.integers(0, 7, sides) if is_ids else 2 * rng.standard_normal(sides, "f")
        )
    return feeds


def exported(path, name, rows, *, free=False, **options):
    module, shapes = MODELS[name]
    with torch.no_grad():
        for key, values in module.state_dict().items():
            if "running" in key or (values.ndim == 1 and key.endswith("weight")):
                values.copy_(torch.linspace(0.5, 2, len(values)))
    feeds = feeds_for(shapes, rows, 13)
    axes = [
        {0: "n"} | {1 + a: "T" for a, side in enumerate(each) if side == "T"} for each in shapes
    ]
    if free and options["dynamo"]:
        dims = [dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes]
        options["dynamic_shapes"] = (tuple(dims),)
    elif free:
        options["dynamic_axes"] = dict(zip(feeds, axes, strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            module.eval(), inputs, path, input_names=list(feeds), verbose=False, **options
        )
    return path


def check(path, name, rows, **options):
    shapes = MODELS[name][1]
    if options.get("free") and name in FIXED_BY_EXPORTER[options["dynamo"]]:
        with pytest.raises(ValueError, match="pass input_shape"):
            peer.reading_of(exported(path, name, rows, **options))
        return peer.assert_agrees(path, feeds_for(shapes, 5, 13), input_shape=(13, 6))
    exported(path, name, rows, **options)
    batches = [(rows, 13)]
    if options.get("free"):  # the second exporter keeps the steps fixed in some models
        dims = peer.onnx.load(path).graph.input[0].type.tensor_type.shape.dim
        batches += [(1, 9), (5, 22)] if any(dim.dim_param for dim in dims[1:]) else [(5, 13)]
    net = peer.assert_agrees(path, *(feeds_for(shapes, *each) for each in batches))
    if rows == 1:  # a batch of 1 has become free
        reading, feeds = peer.reading_of(path), feeds_for(shapes, 3, 13)
        for row in range(3):
            alone = peer.predicted(reading, {k: x[row : row + 1] for k, x in feeds.items()})
            for key, y in peer.predicted(reading, feeds).items():
                np.testing.assert_allclose(y[row], alone[key][0], atol=1e-5 * np.abs(y).max())
    return net


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("rows", "free"), [(1, False), (2, True)], ids=["one", "free"])
def test_the_first_exporter(path, name, rows, free):
    check(path, name, rows, free=free, dynamo=False, opset_version=17)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("rows", "opset"), [(3, 11), (1, 14), (3, 20)])
def test_other_opsets_and_fixed_batches(path, name, rows, opset):
    check(path, name, rows, dynamo=False, opset_version=max(opset, 14 * (name in NEED_OPSET_14)))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("rows", "free"), [(1, False), (2, True)], ids=["one", "free"])
def test_the_second_exporter(path, name, rows, free):
    pytest.importorskip("onnxscript")
    check(path, name, rows, free=free, dynamo=True)
