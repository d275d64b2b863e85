"""The reference as a function of PyTorch's tensors, so that PyTorch's optimizers can train it.

Import it only from a test that has the `torch` fixture.
"""

import numpy as np
import torch

from tests.reference.net import arrays_of, run


class Passes(torch.autograd.Function):
    @staticmethod
    def forward(context, twin, train, x, *parameters):
        arrays = {
            layer: {name: tensor.detach().numpy().copy() for name, tensor in own.items()}
            for layer, own in twin.arrays.items()
        }
        x, context.shapes = x.detach().numpy(), [each.shape for each in (x, *parameters)]
        context.run = lambda dy: run(twin.net, x, grad=dy, train=train, arrays=arrays)
        result = context.run(None)
        for layer, state in result.state.items():
            twin.arrays[layer] |= {name: torch.tensor(values) for name, values in state.items()}
        return torch.tensor(result.output)

    @staticmethod
    def backward(context, dy):
        result, shapes = context.run(dy.numpy()), context.shapes
        flat = torch.tensor(np.append(result.dx, result.grads))
        return None, None, *map(torch.reshape, flat.split([s.numel() for s in shapes]), shapes)


class Twin:
    """Has its own copies of a net's arrays, as `arrays[layer][name]`."""

    def __init__(self, net):
        self.net, self.arrays = (
            net,
            {
                layer: {k: torch.tensor(v, requires_grad=k in layer.params) for k, v in own.items()}
                for layer, own in arrays_of(net).items()
            },
        )
        self.parameters = [own[name] for layer, own in self.arrays.items() for name in layer.params]

    @property
    def params(self):
        return np.concatenate([p.detach().numpy().ravel() for p in self.parameters])

    @property
    def grads(self):
        return np.concatenate([p.grad.numpy().ravel() for p in self.parameters])

    def penalty(self, l1, l2):
        weights = [own["W"] for own in self.arrays.values() if "W" in own]
        return sum(l1 * w.abs().sum() + l2 / 2 * w.square().sum() for w in weights)

    def __call__(self, x, train=True):
        return Passes.apply(self, train, torch.as_tensor(x).double(), *self.parameters)
