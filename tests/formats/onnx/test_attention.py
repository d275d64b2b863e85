"""Attention as PyTorch exports it: with masks of any length, and with the steps first."""

import warnings

import numpy as np
import pytest

import jitnet as jn
from tests.formats.onnx import peer
from tests.formats.onnx.test_operators import normal

torch = pytest.importorskip("torch")

STORED = torch.ones(1, 30, 30).tril()


def ones(steps):
    return torch.ones(steps, steps)


def gaps(steps):
    return torch.arange(steps)[:, None] - torch.arange(steps)


def places(steps):
    return torch.arange(steps)[:, None], torch.arange(steps)[None]


# Each says which keys are hidden.
CAUSAL = {
    "tril": lambda n: ones(n).tril() == 0,
    "triu": lambda n: ones(n).triu(1).bool(),
    "tril of flags": lambda n: ~torch.ones(n, n, dtype=torch.bool).tril(),
    "arange": lambda n: torch.lt(*places(n)),
    "arange, moved": lambda n: places(n)[1] - 1 >= places(n)[0],
    "gaps": lambda n: gaps(n) < 0,
    "stored": lambda n: STORED[:, :n, :n] == 0,
}
WINDOWS = {
    "tril and triu": lambda n: ones(n).tril().triu(-2) == 0,
    "window by arange": lambda n: torch.lt(*places(n)) | (places(n)[1] <= places(n)[0] - 3),
    "both sides": lambda n: gaps(n).abs() > 2,
}
OTHERS = {
    "the future": lambda n: gaps(n) > 0,
    "one ahead": lambda n: ones(n).tril(1) == 0,
    "a gap": lambda n: gaps(n) == 3,
    "transposed": lambda n: ones(n).tril().T == 0,
    "a vast window": lambda n: (gaps(n) < 0) | (gaps(n) > 10**5),
}


class Masked(torch.nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.hidden, self.qkv = hidden, torch.nn.Linear(6, 12)

    def forward(self, x):
        q, k, v = self.qkv(x).split(4, -1)
        scores = (q @ k.transpose(1, 2)).masked_fill(self.hidden(x.shape[1]), -torch.inf)
        return scores.softmax(-1) @ v


def exported(folder, module, shape, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options |= {"input_names": ["x"], "dynamo": False, "opset_version": 17}
        torch.onnx.export(module.eval(), (torch.zeros(shape),), folder / "m.onnx", **options)
    return folder / "m.onnx"


FREE = {"dynamic_axes": {"x": {0: "n", 1: "T"}}}


@pytest.mark.parametrize("name", CAUSAL | WINDOWS)
@pytest.mark.parametrize("is_free", [True, False])
def test_masks(tmp_path, name, is_free):
    path = exported(
        tmp_path, Masked((CAUSAL | WINDOWS)[name]), (2, 7, 6), **FREE if is_free else {}
    )
    shapes = [(3, 1, 6), (1, 20, 6)] if is_free else [(2, 7, 6)]
    net = peer.assert_agrees(path, *({"x": 3 * normal(*shape)} for shape in shapes))
    assert peer.kinds(net) == "Dense Dense Dense Mixing"


@pytest.mark.parametrize("name", OTHERS)
def test_other_masks_are_refused_at_a_free_length(tmp_path, name):
    with pytest.raises(jn.FormatError):
        jn.load(exported(tmp_path, Masked(OTHERS[name]), (2, 7, 6), **FREE))


@pytest.mark.parametrize(
    ("rows", "options"), [(1, {}), (3, {}), (3, {"dynamic_axes": {"x": {1: "n"}}})]
)
def test_an_encoder_layer_with_its_steps_first(tmp_path, rows, options):
    module = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(8, 2, 16))
    net, x = jn.load(exported(tmp_path, module, (5, rows, 8), **options)), normal(4, 5, 8)
    expected = module(torch.from_numpy(x).transpose(0, 1)).transpose(0, 1).detach()
    np.testing.assert_allclose(net.predict(x), expected, atol=1e-5)
