"""A whole Net, forward and backward, from its layers' arguments and arrays."""

from dataclasses import dataclass

import numpy as np

from tests.reference import layers as ops
from tests.reference import losses
from tests.reference.activations import activation

LINKS = {"CrossEntropy": "softmax", "BinaryCrossEntropy": "sigmoid"}


@dataclass
class Result:
    outputs: list  # each layer's
    output: np.ndarray  # as `Net.forward` gives it
    prediction: np.ndarray  # as `Net.predict` gives it
    state: dict  # layer -> what its state should now be, for each batch norm that learned
    loss: float | None = None
    grads: np.ndarray | None = None  # flat, like `Net.grads`; frozen layers have theirs too
    dx: np.ndarray | None = None


def run(
    net,
    x,
    y=None,
    *,
    grad=None,
    train=False,
    sample_weight=None,
    mask=None,
    dropout=(),
    jitter=None,
):
    """Run a net forward and, given targets y or the output's gradient, backward. It is not changed.

    y is class indices or has a value for each output. In training, `dropout` gives each Dropout's
    mask of kept values, in order. `jitter(shape)` gives relative errors, to be put on all that a
    layer hands on, as rounding would.
    """
    x = np.asarray(x, np.float64).reshape(-1, *net.input_shape)
    tape = Tape(train, dropout, jitter)
    outputs, backward = tape.row(net.layers, x, frozen=False)
    output, link = outputs[-1], LINKS.get(type(net.loss).__name__)
    merged = link is not None and final_activation(net.layers) == link
    prediction = output if merged else activation(output, link)[0]
    result = Result(outputs[1:], output, prediction, tape.state)
    if y is None and grad is None:
        return result

    if grad is None:
        z = tape.last_activated if merged else output
        targets = y if np.size(y) == z.size else np.eye(z.shape[-1])[np.asarray(y, int)]
        kind, options = type(net.loss).__name__, net.loss.config()
        each, grad = losses.score(kind, z, targets, sample_weight, mask, **options)
        if link and jitter:  # it is probabilities less targets, which may nearly cancel
            grad = grad + jitter(grad.shape) * np.reshape(targets, grad.shape) / len(x)
        result.loss, tape.skip_next_activation = each.mean(), merged
    result.dx, grads = backward(np.asarray(grad, np.float64).reshape(output.shape))
    result.grads = np.concatenate([[], *map(np.ravel, grads)])
    return result


def final_activation(layers):
    config = layers[-1].config() if layers else {}
    return config.get("name") or config.get("activation")


class Tape:
    """Runs layers. Here a backward function returns dx and a list of the parameters' gradients."""

    def __init__(self, train, dropout, jitter):
        self.rounded = (lambda v: v * (1 + jitter(v.shape))) if jitter else (lambda v: v)
        self.train, self.dropout, self.state = train, iter(dropout), {}
        self.last_activated, self.skip_next_activation = None, False

    def row(self, layers, x, frozen):
        """Return the input followed by every output, and the backward function."""
        values, steps = [x], []
        for layer in layers:
            y, step = self.activated(layer, values[-1], frozen or not layer.trainable)
            values.append(y)
            steps.append(step)

        def backward(dy):
            grads = []
            for step in reversed(steps):
                dy, own = step(dy)
                grads = own + grads
            return dy, grads

        return values, backward

    def activated(self, layer, x, frozen):
        z, inner = self.unactivated(layer, self.rounded(x), frozen)
        z = self.rounded(z)
        y, outer = activation(z, final_activation([layer]), layer.config().get("alpha"))
        self.last_activated = z

        def backward(dy):
            skip, self.skip_next_activation = self.skip_next_activation, False
            dz = dy if skip else outer(self.rounded(dy))
            if final_activation([layer]) in ("tanh", "sigmoid"):  # 1 - y cancels as y nears 1
                dz = dz + (self.rounded(dy) - dy)
            result = inner(self.rounded(dz))
            dx, *grads = result if isinstance(result, tuple) else [result]
            return dx, grads[: len(layer.params)]  # a layer may lack a bias

        return y, backward

    def norm_by_batch(self, x, gamma, beta, eps):
        """A channel's mean gradient is rounded once, so all its cells share that error."""
        y, exact = ops.batch_norm(x, gamma, beta, eps)
        cells = ops.all_but_channels(x)

        def backward(dy):
            dx, *grads = exact(dy)
            shared = dy.mean(cells) * gamma / np.sqrt(x.var(cells) + eps)
            return dx + (self.rounded(shared) - shared), *grads

        return y, backward

    def unactivated(self, layer, x, frozen):
        arrays = {k: v.astype(np.float64) for k, v in {**layer.params, **layer.state}.items()}
        match type(layer).__name__:
            case "Dense":
                return ops.dense(x, arrays["W"], arrays.get("b", 0))
            case "Conv":
                geometry = layer.stride, layer.pad, layer.dilation, layer.groups
                return ops.conv(x, arrays["W"], arrays.get("b", 0), *geometry)
            case "ConvTranspose":
                geometry = layer.stride, layer.pad, layer.output_pad
                return ops.conv_transpose(x, arrays["W"], arrays.get("b", 0), *geometry)
            case "MaxPool":
                return ops.max_pool(x, layer.size, layer.stride, layer.pad)
            case "AvgPool":
                return ops.avg_pool(x, layer.size, layer.stride, layer.pad)
            case "GlobalAvgPool":
                return ops.global_avg_pool(x)
            case "GlobalMaxPool":
                return ops.global_max_pool(x)
            case "PReLU":
                return ops.prelu(x, arrays["slope"])
            case "Maxout":
                return ops.maxout(x, layer.group)
            case "Dropout" if self.train and layer.rate > 0:
                return ops.affine(x, np.reshape(next(self.dropout), x.shape) / (1 - layer.rate))
            case "Dropout" | "Activation":
                return ops.affine(x, 1)
            case "BatchNorm":
                moments = arrays["mean"], arrays["var"]
                if self.train and not frozen and x.size > x.shape[-1]:
                    so_far = self.state.get(layer, arrays)  # a shared one learns from each call
                    moments = so_far["mean"], so_far["var"]
                    mean, variance = ops.running_moments(x, *moments, layer.momentum)
                    self.state[layer] = {"mean": mean, "var": variance}
                    return self.norm_by_batch(x, arrays["gamma"], arrays["beta"], layer.eps)
                return ops.batch_norm(x, arrays["gamma"], arrays["beta"], layer.eps, moments)
            case "LayerNorm":
                return ops.layer_norm(x, arrays["gamma"], arrays["beta"], layer.eps)
            case "RMSNorm":
                return ops.rms_norm(x, arrays["gamma"], layer.eps)
            case "GroupNorm":
                return ops.group_norm(x, arrays["gamma"], arrays["beta"], layer.groups, layer.eps)
            case "LRN":
                return ops.lrn(x, layer.size, layer.alpha, layer.beta, layer.k)
            case "Residual":
                return self.residual(layer, x, frozen)
            case "Upsample" if layer.mode == "bilinear":
                return ops.bilinear(x, layer.factor, layer.align_corners)
            case "Upsample":
                return ops.upsample(x, layer.factor)
            case "Pad":
                return ops.pad(x, layer.cells)
            case "Crop":
                return ops.crop(x, layer.cells)
            case "Reshape":
                return ops.reshape(x, layer.shape)
            case "Gather":
                return ops.gather(x, layer.indices)
            case "Clip":
                return ops.clip(x, layer.low, layer.high)
            case "Rescale":
                return ops.affine(x, np.array(layer.scale), np.array(layer.offset))
            case "Standardize":
                return ops.affine(x, 1 / arrays["std"], -arrays["mean"] / arrays["std"])
        raise NotImplementedError(f"There is no reference for {layer!r}.")

    def residual(self, layer, x, frozen):
        main, main_backward = self.row(layer.layers, x, frozen)
        side, side_backward = self.row(layer.shortcut, x, frozen)

        def backward(dy):
            (main_dx, main_grads), (side_dx, side_grads) = main_backward(dy), side_backward(dy)
            return main_dx + side_dx, *main_grads, *side_grads

        return main[-1] + side[-1], backward
