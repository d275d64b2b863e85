"""The reference's gradients against finite differences, and its outputs against PyTorch's."""

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import unsettle
from tests.reference import assert_close
from tests.reference.net import arrays_of
from tests.robustness.random_nets import SEEDS, has_gradient, well_conditioned_case

STEP = 1e-7


@pytest.mark.slow
@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 2 == 0])
def test_gradients_are_the_slopes_of_the_loss(seed, rng):
    case = well_conditioned_case(seed, "noise")
    net, arrays = case.drawn.net, arrays_of(case.drawn.net)
    xs = {name: x.astype(float) for name, x in case.xs.items() if has_gradient(x)}
    moving = [own[name] for layer, own in arrays.items() for name in layer.params] + [*xs.values()]
    moves = [rng.normal(0, STEP, each.shape) for each in moving]
    if any(x.pad is not None for x in net._wiring.inputs.values()):
        kinds = jn.Embedding, jn.Positions
        tables = [own.get("W") for layer, own in arrays.items() if isinstance(layer, kinds)]
        for values, move in zip(moving, moves, strict=True):
            if any(values is table for table in tables):
                move[[0, -1]] = 0  # a padding id's row has a slope, and is given no gradient

    def loss_after(times):
        for values, move in zip(moving, moves, strict=True):
            values += times * move
        x, y = net._signature.for_inputs(case.xs | xs), net._signature.for_outputs(case.ys)
        return reference.run(net, x, y, train=True, step=1, arrays=arrays).loss

    terms = np.append(case.expected["grads"], case.expected["dx"]) * np.concatenate(moves, None)
    change, noise = (loss_after(1) - loss_after(-2)) / 2, 1e-14 * abs(case.expected["loss"])
    assert change == pytest.approx(terms.sum(), abs=1e-5 * np.linalg.norm(terms) + noise)


def image_arrays(p):
    named = {"W": "weight", "gamma": "weight", "slope": "weight", "b": "bias", "beta": "bias"}
    named |= {"mean": "running_mean", "var": "running_var"}
    return {
        named[k]: v.transpose(-1, -2, *range(v.ndim - 2)) if k == "W" else v for k, v in p.items()
    }


def recurrent_arrays(p):
    named = {"weight_ih": np.hsplit(p["W"], 2), "weight_hh": np.split(p["U"], 2)}
    named |= {"bias_ih": np.split(p["b"], 2), "bias_hh": np.split(p.get("c", 0 * p["b"]), 2)}
    ways = "_l0", "_l0_reverse"
    return {k + way: each.T for k, v in named.items() for way, each in zip(ways, v, strict=True)}


def block_arrays(p):
    named = {"self_attn.out_proj": "attention.output", "linear1": "hidden", "linear2": "output"}
    arrays = {}
    for theirs, ours, of_norm in (("weight", "W", "gamma"), ("bias", "b", "beta")):
        qkv = [p[f"attention.{name}.{ours}"].T for name in ("query", "key", "value")]
        arrays[f"self_attn.in_proj_{theirs}"] = np.concatenate(qkv)
        arrays |= {f"{k}.{theirs}": p[f"{v}.{ours}"].T for k, v in named.items()}
        arrays |= {f"{k}.{theirs}": p[f"{k}.{of_norm}"] for k in ("norm1", "norm2")}
    return arrays


def loaded(torch, arrays, kind, *arguments):
    module = getattr(torch.nn, kind)(*arguments).double()
    module.load_state_dict(module.state_dict() | {k: torch.tensor(v) for k, v in arrays.items()})
    return module


# Each layer, and then the name and the arguments of PyTorch's module.
ON_IMAGES = [
    (jn.Conv(9, (3, 2), groups=3, dilation=2), "Conv2d", 6, 9, (3, 2), 1, 0, 2, 3),
    (jn.Conv(2, 3, stride=(3, 2), pad=(1, 2)), "Conv2d", 6, 2, 3, (3, 2), (1, 2)),
    (jn.ConvTranspose(3, 3, stride=2, pad=1, output_pad=1), "ConvTranspose2d", 6, 3, 3, 2, 1, 1),
    (jn.MaxPool((3, 2), stride=2, pad=1), "MaxPool2d", (3, 2), 2, 1),
    (jn.AvgPool(3, stride=2, pad=1), "AvgPool2d", 3, 2, 1, False, False),
    (jn.PReLU(), "PReLU", 6),
    (jn.BatchNorm(), "BatchNorm2d", 6),
    (jn.GroupNorm(2), "GroupNorm", 2, 6),
    (jn.LRN(4, alpha=1.5, beta=0.5, k=2), "LocalResponseNorm", 4, 1.5, 0.5, 2),
    (jn.Upsample((2, 3), mode="bilinear"), "Upsample", None, (2, 3), "bilinear"),
    (jn.Upsample(4, mode="bilinear", align_corners=True), "Upsample", None, 4, "bilinear", True),
]
ON_FIXED_STEPS = [
    (jn.Conv1D(9, 3, stride=2, pad=1, groups=3), "Conv1d", 6, 9, 3, 2, 1, 1, 3),
    (jn.MaxPool1D(3, stride=2, pad=1), "MaxPool1d", 3, 2, 1),
    (jn.AvgPool1D(3, pad=1), "AvgPool1d", 3, 3, 1, False, False),
    (jn.BatchNorm(momentum=0.5), "BatchNorm1d", 6, 1e-5, 0.5),
]
BOTH, ENCODER = {"sequences": True, "bidirectional": True}, "TransformerEncoderLayer"
ON_RAGGED_STEPS = [
    (jn.LayerNorm(eps=0.1), "LayerNorm", 6, 0.1),
    (jn.RMSNorm(eps=0.1), "RMSNorm", 6, 0.1),
    (jn.RNN(5, **BOTH), "RNN", 6, 5, 1, "tanh", True, False, 0, True),
    (jn.GRU(5, **BOTH), "GRU", 6, 5, 1, True, False, 0, True),
    (jn.LSTM(5, **BOTH), "LSTM", 6, 5, 1, True, False, 0, True),
    (jn.TransformerBlock(2), ENCODER, 6, 2, 24, 0, "gelu", 1e-5, False, True),
    (jn.TransformerBlock(3, hidden=7, norm_first=False, activation="relu"), ENCODER, 6, 3, 7, 0),
]


@pytest.mark.parametrize("case", ON_IMAGES + ON_FIXED_STEPS, ids=lambda case: case[1])
def test_windows_and_norms_are_pytorchs(torch, rng, case):
    layer, input_ = case[0], jn.Input((7, 6, 6)) if case in ON_IMAGES else jn.Input(6, steps=9)
    net, x = unsettle(jn.Net(input_, [layer], seed=0), rng), rng.normal(size=(3, *input_.shape))
    module = loaded(torch, image_arrays(arrays_of(net)[layer]), *case[1:])
    for train in (False, True):
        theirs = module.train(train)(torch.tensor(x).movedim(-1, 1).contiguous()).movedim(1, -1)
        ours = reference.run(net, x, train=train)
        assert_close(ours.output, theirs.detach(), 1e-12)
    for name, values in image_arrays(ours.state.get(layer, {})).items():
        assert_close(values, getattr(module, name), 1e-12)


@pytest.mark.parametrize("case", ON_RAGGED_STEPS, ids=lambda case: case[1])
def test_ragged_batches_are_pytorchs_one_by_one(torch, rng, case):
    net = unsettle(jn.Net(jn.Input(6, sequence=True), case[:1], seed=0), rng)
    p = arrays_of(net)[case[0]]
    renamed = recurrent_arrays if "U" in p else image_arrays if "gamma" in p else block_arrays
    module = loaded(torch, renamed(p), *case[1:])
    xs = [rng.normal(size=(steps, 6)) for steps in (4, 1, 7)]
    for x, ours in zip(xs, reference.run(net, xs).output, strict=True):
        theirs = module(torch.tensor(x))
        assert_close(ours, (theirs[0] if isinstance(theirs, tuple) else theirs).detach(), 1e-12)
