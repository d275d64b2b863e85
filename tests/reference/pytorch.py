"""A Net's twin in float64 PyTorch. Import it only from a test that has the `torch` fixture."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.reference.layers import margins, transposed_margins


def tensor(values, *, grad=False):
    return torch.tensor(np.asarray(values, np.float64), requires_grad=grad)


def activate(x, name, alpha=None):
    ours_only = {
        "identity": lambda x: x,
        "cube": lambda x: x**3,
        **{name: getattr(torch, name) for name in ("exp", "abs", "sqrt", "log", "erf")},
        "log_softmax": lambda x: x.log_softmax(-1),
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "softmax": lambda x: x.softmax(-1),
    }
    function = ours_only.get(name or "identity") or getattr(F, name)
    return function(x) if alpha is None else function(x, alpha)


def channels_first(function, x):
    if x.ndim == 2:
        return function(x[..., None])[..., 0]
    return function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def pad(x, cells, value=0.0):
    return F.pad(x, (0, 0, *cells[1], *cells[0]), value=value)


class Twin:
    """Has its own copies of a net's arrays, as `arrays[layer][name]`."""

    def __init__(self, net):
        self.net, self.arrays, self.parameters, self.weights = net, {}, [], []
        for layer in leaves(net.layers):
            params = {name: tensor(values, grad=True) for name, values in layer.params.items()}
            self.arrays[layer] = params | {name: tensor(v) for name, v in layer.state.items()}
            self.parameters += params.values()
            self.weights += [params["W"]] if "W" in params else []

    @property
    def params(self):
        return np.concatenate([[], *(p.detach().numpy().ravel() for p in self.parameters)])

    @property
    def grads(self):
        return np.concatenate([[], *(p.grad.numpy().ravel() for p in self.parameters)])

    def penalty(self, l1, l2):
        return sum(l1 * w.abs().sum() + l2 / 2 * w.square().sum() for w in self.weights)

    def __call__(self, x, train=True):
        return self.row(self.net.layers, x if torch.is_tensor(x) else tensor(x), train)

    def row(self, layers, x, train):
        for layer in layers:
            x = activate(self.layer(layer, x, train), layer.config().get("activation"))
        return x

    def layer(self, layer, x, train):
        own = self.arrays.get(layer, {})
        match type(layer).__name__:
            case "Dense":
                return F.linear(x.flatten(1), own["W"].T, own.get("b"))
            case "Gather":
                return F.pad(x.flatten(1), (0, 1))[:, layer.indices.astype(int)]
            case "Clip":
                return x.clamp(layer.low, layer.high)
            case "Conv":
                x = pad(x, margins(x, layer.pad, layer.size, layer.stride, layer.dilation))
                arrays = own["W"].permute(3, 2, 0, 1).contiguous(), own.get("b")
                geometry = layer.stride, 0, layer.dilation, layer.groups
                return channels_first(lambda x: F.conv2d(x, *arrays, *geometry), x)
            case "ConvTranspose":  # PyTorch cuts both sides alike, so cut afterwards
                weights = own["W"].permute(3, 2, 0, 1).contiguous()
                x = channels_first(lambda x: F.conv_transpose2d(x, weights, None, layer.stride), x)
                cut = transposed_margins(layer.pad, layer.size, layer.stride, layer.output_pad)
                return pad(x, (-np.array(cut)).tolist()) + own.get("b", 0)
            case "MaxPool":
                x = pad(x, margins(x, layer.pad, layer.size, layer.stride), -np.inf)
                return channels_first(lambda x: F.max_pool2d(x, layer.size, layer.stride), x)
            case "AvgPool":  # PyTorch pads both sides alike
                geometry = layer.size, layer.stride, (layer.pad[0][0], layer.pad[1][0])
                return channels_first(lambda x: F.avg_pool2d(x, *geometry, False, False), x)
            case "GlobalAvgPool":
                return x.mean((1, 2))
            case "GlobalMaxPool":
                return channels_first(lambda x: F.adaptive_max_pool2d(x, 1), x).flatten(1)
            case "PReLU":
                return channels_first(lambda x: F.prelu(x, own["slope"]), x)
            case "Activation":
                return activate(x, layer.name, layer.alpha)
            case "Maxout":
                return x.unfold(-1, layer.group, layer.group).amax(-1)
            case "BatchNorm":
                arrays = own["mean"], own["var"], own["gamma"], own["beta"]
                options = train and layer.trainable, layer.momentum, layer.eps
                return channels_first(lambda x: F.batch_norm(x, *arrays, *options), x)
            case "LayerNorm":
                return F.layer_norm(x, x.shape[-1:], own["gamma"], own["beta"], layer.eps)
            case "RMSNorm":
                return F.rms_norm(x, x.shape[-1:], own["gamma"], layer.eps)
            case "GroupNorm":
                options = layer.groups, own["gamma"], own["beta"], layer.eps
                return channels_first(lambda x: F.group_norm(x.contiguous(), *options), x)
            case "LRN":
                return channels_first(lambda x: F.local_response_norm(x, **layer.config()), x)
            case "Residual":
                return self.row(layer.layers, x, train) + self.row(layer.shortcut, x, train)
            case "Upsample" if layer.mode == "bilinear":
                options = None, layer.factor, "bilinear", layer.align_corners
                return channels_first(lambda x: F.interpolate(x, *options), x)
            case "Upsample":
                return channels_first(lambda x: F.interpolate(x, scale_factor=layer.factor), x)
            case "Pad":
                return pad(x, layer.cells)
            case "Crop":
                return pad(x, (-np.array(layer.cells)).tolist())
            case "Reshape":
                return x.reshape(len(x), *layer.shape)
            case "Rescale":
                return x * tensor(layer.scale) + tensor(layer.offset)
            case "Standardize":
                return (x - own["mean"]) / own["std"]
        raise NotImplementedError(f"There is no twin for {layer!r}.")


def leaves(layers):
    for layer in layers:
        if type(layer).__name__ == "Residual":
            yield from leaves(layer.layers + layer.shortcut)
        else:
            yield layer
