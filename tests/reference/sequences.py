"""A net of sequence layers in float64 PyTorch, run on one sample at a time, so with no padding."""

import functools

import numpy as np
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "silu": F.silu,
    "exp": torch.exp,
    "log_softmax": lambda x: x.log_softmax(-1),
}


class SequenceTwin:
    def __init__(self, net):
        self.net = net
        self.flat = torch.tensor(net.params, dtype=torch.float64, requires_grad=True)
        self.params, at = {}, 0
        for layer in net.layers:
            own = self.params[layer] = {}
            for name, view in layer.params.items():
                own[name] = self.flat[at : (at := at + view.size)].reshape(view.shape)

    def run(self, *inputs):
        """Return the outputs for one sample, by name."""
        wiring = self.net._wiring
        values = [
            torch.as_tensor(np.asarray(x, np.float64)) if not torch.is_tensor(x) else x
            for x in inputs
        ]
        for number, *sources in wiring.calls:
            layer = wiring.layers[number]
            values.append(self.call(layer, self.params[layer], *(values[n] for n in sources)))
        return {name: values[number] for name, number in wiring.outputs.items()}

    def gradient_of(self, value):
        return torch.autograd.grad(value, self.flat, retain_graph=True)[0].numpy()

    def call(self, layer, p, x, *others):
        match type(layer).__name__:
            case "Dense":
                return ACTIVATIONS[layer.activation](x @ p["W"] + p.get("b", 0))
            case "Activation":
                return ACTIVATIONS[layer.name](x)
            case "Embedding":
                return p["W"][x.long()]
            case "Unembedding":
                return x @ self.params[layer.embedding]["W"].T
            case "LayerNorm":
                return F.layer_norm(x, x.shape[-1:], p["gamma"], p.get("beta"), layer.eps)
            case "RMSNorm":
                return F.rms_norm(x, x.shape[-1:], p["gamma"], layer.eps)
            case "GroupNorm":
                rows = x.reshape(-1, x.shape[-1])
                return F.group_norm(rows, layer.groups, p["gamma"], p["beta"], layer.eps).reshape(
                    x.shape
                )
            case "PReLU":
                return torch.where(x > 0, x, x * p["slope"])
            case "Normalize":
                return F.normalize(x, dim=-1)
            case "Flatten":
                return x.flatten()
            case "Add":
                return x + others[0]
            case "Multiply":
                return x * others[0]
            case "Divide":
                return x / others[0]
            case "Maximum":
                return functools.reduce(torch.maximum, others, x)
            case "Clip":
                return x.clamp(layer.low, layer.high)
            case "Gather":
                return F.pad(x, (0, 1))[..., layer.indices.astype(int)]
            case "AsSequence":
                return x.reshape(-1, layer.features)
            case "Pad1D":
                return F.pad(x, (0, 0, *layer.steps))
            case "Crop1D":
                return x[layer.steps[0] : len(x) - layer.steps[1]]
            case "Reverse":
                return x.flip(0)
            case "Concat":
                lead = max((each.shape[:-1] for each in (x, *others)), key=len)
                return torch.cat([each.expand(*lead, -1) for each in (x, *others)], -1)
            case "Residual":
                y = x
                for i, inner in enumerate(layer.layers):
                    y = self.call(inner, within(p, f"layers.{i}."), y)
                return ACTIVATIONS[layer.activation](y + x)
            case "RNN" | "LSTM" | "GRU":
                return recurrent(layer, p, x, others)
            case "Conv1D":
                return ACTIVATIONS[layer.activation](conv(layer, p, x))
            case "MaxPool1D":
                return windows(layer, x, -np.inf).max(-1)[0]
            case "AvgPool1D":
                return windows(layer, x, 0).sum(-1) / windows(layer, torch.ones_like(x), 0).sum(-1)
            case "SequencePool":
                ways = {"mean": x.mean(0), "sum": x.sum(0), "max": x.max(0)[0]}
                return (ways | {"first": x[0], "last": x[-1]})[layer.how]
            case "Positions":
                return x + (p["W"][: len(x)] if layer.learned else sinusoids(*x.shape))
            case "Attention":
                return attention(layer, p, x, *others)
            case "TransformerBlock":
                return block(layer, p, x)
        raise NotImplementedError(f"There is no reference for {layer!r}.")


def within(params, prefix):
    return {name.removeprefix(prefix): v for name, v in params.items() if name.startswith(prefix)}


def recurrent(layer, p, x, states):
    kind, ways, units = type(layer).__name__, 1 + layer.bidirectional, layer.units
    h, c = ([*states, *[x.new_zeros(ways * units)] * 2][i].reshape(ways, units) for i in (0, 1))
    weights = {}
    for way, suffix in enumerate(["_l0", "_l0_reverse"][:ways]):
        b = p["b"].chunk(ways)[way]
        weights[f"weight_ih{suffix}"] = p["W"].chunk(ways, 1)[way].T
        weights[f"weight_hh{suffix}"] = p["U"].chunk(ways)[way].T
        weights[f"bias_ih{suffix}"] = b
        weights[f"bias_hh{suffix}"] = p["c"].chunk(ways)[way] if "c" in p else 0 * b
    if kind == "GRU" and not layer.reset_after:
        arrays = list(weights.values())
        runs = [
            early_gru(x.flip(0) if way else x, h[way], *arrays[4 * way :][:3])
            for way in range(ways)
        ]
        every, last = (
            torch.cat([runs[0], *(run.flip(0) for run in runs[1:])], 1),
            torch.stack([r[-1] for r in runs]),
        )
    else:
        options = {"nonlinearity": layer.activation} if kind == "RNN" else {}
        module = getattr(nn, kind)(
            x.shape[1], units, bidirectional=ways > 1, dtype=x.dtype, **options
        )
        every, last = functional_call(module, weights, (x, (h, c) if kind == "LSTM" else h))
        last = last[0] if kind == "LSTM" else last
    return every if layer.sequences else last.flatten()


def early_gru(x, h, w, u, b):
    states = []
    for z in x @ w.T + b:
        (z_reset, z_keep, z_new), (u_reset, u_keep, u_new) = z.chunk(3), u.chunk(3)
        reset, keep = torch.sigmoid(z_reset + u_reset @ h), torch.sigmoid(z_keep + u_keep @ h)
        states.append(h := keep * h + (1 - keep) * torch.tanh(z_new + u_new @ (reset * h)))
    return torch.stack(states)


def padding(layer, x, stride, dilation=1):
    spare = (layer.size - 1) * dilation
    total = max((-(-len(x) // stride) - 1) * stride + spare + 1 - len(x), 0)
    named = {"same": (total // 2, total - total // 2), "causal": (spare, 0), "valid": (0, 0)}
    return named.get(layer.pad, layer.pad)


def windows(layer, x, filling):
    """Return (outputs, features, size)."""
    stride = layer.stride or layer.size
    return F.pad(x, (0, 0, *padding(layer, x, stride)), value=filling).unfold(0, layer.size, stride)


def conv(layer, p, x):
    padded = F.pad(x.T, padding(layer, x, layer.stride, layer.dilation))
    geometry = layer.stride, 0, layer.dilation, layer.groups
    return F.conv1d(padded, p["W"].permute(2, 1, 0), p.get("b"), *geometry).T


def angles(steps, width):
    speeds = 10000.0 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.arange(steps)[:, None] * speeds


def sinusoids(steps, width):
    turned = angles(steps, width)
    return torch.stack([turned.sin(), turned.cos()], -1).flatten(1)[:, :width]


def rotated(heads):
    turned = torch.complex(*heads.chunk(2, -1)) * torch.exp(1j * angles(*heads.shape[1:]))
    return torch.cat([turned.real, turned.imag], -1)


def attention(layer, p, x, other=None):
    def projected(name, value):
        return value @ p[f"{name}.W"] + p.get(f"{name}.b", 0)

    sources = {
        "query": x,
        "key": x if other is None else other,
        "value": x if other is None else other,
    }
    q, k, v = (
        projected(*each).unflatten(1, (layer.heads, -1)).transpose(0, 1) for each in sources.items()
    )
    if layer.rotary:
        q, k = rotated(q), rotated(k)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=layer.causal)
    return projected("output", mixed.transpose(0, 1).flatten(1))


def block(layer, p, x):
    def attended(value):
        return attention(layer, within(p, "attention."), value)

    def widened(value):
        hidden = ACTIVATIONS[layer.activation](value @ p["hidden.W"] + p.get("hidden.b", 0))
        return hidden @ p["output.W"] + p.get("output.b", 0)

    for name, part in (("norm1", attended), ("norm2", widened)):
        norm = x.shape[-1:], p[f"{name}.gamma"], p.get(f"{name}.beta")
        x = (
            x + part(F.layer_norm(x, *norm))
            if layer.norm_first
            else F.layer_norm(x + part(x), *norm)
        )
    return x
