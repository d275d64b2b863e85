"""A whole Net, forward and backward, from its layers' arguments and arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tests.reference import losses, noise, rules
from tests.reference.activations import activation
from tests.reference.tape import Tape, Variable

LINKS = {"CrossEntropy": "softmax", "BinaryCrossEntropy": "sigmoid"}


@dataclass
class Result:
    """Where the net has names, these are dicts. Sequences are lists of their real steps."""

    outputs: list  # each call's
    output: Any  # as `Net.forward` gives it
    prediction: Any  # as `Net.predict` gives it
    state: dict  # layer -> what its state should now be, for each batch norm that learned
    loss: float | None = None
    grads: np.ndarray | None = None  # flat, like `Net.grads`; frozen layers have theirs too
    learns: np.ndarray | None = None  # for each of those, whether its parameter is to be updated
    dx: Any = None


def leaves(layers, frozen=False):
    """Yield the layers that hold the arrays, in order, each with whether it is frozen."""
    for layer in layers:
        if type(layer).__name__ in ("Block", "Residual"):
            inner = layer.layers + getattr(layer, "shortcut", [])
            yield from leaves(inner, frozen or not layer.trainable)
        else:
            yield layer, frozen or not layer.trainable


def arrays_of(net):
    """Return copies of the parameters and the state, as `arrays[layer][name]`."""
    return {
        layer: {name: v.astype(np.float64) for name, v in {**layer.params, **layer.state}.items()}
        for layer, _ in leaves(net.layers)
    }


@ThreadpoolController().wrap(limits=1, user_api="blas")  # threads only slow such small products
def run(
    net,
    x,
    y=None,
    *,
    grad=None,
    train=False,
    updates=False,
    step=0,
    arrays=None,
    jitter=None,
    **factors,
):
    """Run a net forward and, given targets y or the output's gradient, backward. It is not changed.

    y is class indices or has a value for each output, and `factors` are its `sample_weight` and
    `mask`. In training, noise is that of the net's `step`. `arrays` stand in for the net's own.
    With `updates`, the gradients are a Trainer's, which differ where targets are scaled.
    `jitter(shape)` gives relative errors, to be put on all that is handed on, as rounding would.
    """
    wiring, tape = net._wiring, Tape(noise.streams(net.seed, step) if train else None, jitter)
    tape.updates = updates
    tape.frozen = {layer for layer, frozen in leaves(net.layers) if frozen}
    for layer, own in (arrays or arrays_of(net)).items():
        tape.arrays[layer] = {name: Variable(tape, values) for name, values in own.items()}
        for variable in tape.arrays[layer].values():
            variable.is_exact = True

    def by_output(given):
        return given if wiring.names_outputs else dict.fromkeys(wiring.outputs, given)

    def as_given(values, has_names=wiring.names_outputs):
        return values if has_names else next(iter(values.values()))

    inputs = {
        name: read(tape, input_, x[name] if wiring.names_inputs else x)
        for name, input_ in wiring.inputs.items()
    }
    values = list(inputs.values())
    for number, *sources in wiring.calls:
        values.append(rules.call(wiring.layers[number], *(values[n] for n in sources)))
    ends = {name: values[number] for name, number in wiring.outputs.items()}
    scored = by_output(net.loss) if net.loss else {}
    heads = {name: Head(end, scored.get(name)) for name, end in ends.items()}
    result = Result(
        [framed(each.value, each) for each in values[len(inputs) :]],
        as_given({name: framed(end.value, end) for name, end in ends.items()}),
        as_given({name: head.prediction() for name, head in heads.items()}),
        tape.state,
    )
    if grad is not None:
        for name, dy in by_output(grad).items():
            ends[name].grad += unframed(dy, ends[name]).reshape(ends[name].grad.shape)
    elif y is not None:
        weights = by_output(net.loss_weights).items()
        result.loss = sum(heads[n].score(by_output(y).get(n), w, **factors) for n, w in weights)
    else:
        return result

    tape.backward()
    params = [(layer, own[name]) for layer, own in tape.arrays.items() for name in layer.params]
    result.grads = np.concatenate([[], *(each.grad.ravel() for _, each in params)])
    learns = np.array([layer not in tape.frozen for layer, _ in params], bool)
    result.learns = learns.repeat([each.grad.size for _, each in params])
    result.dx = as_given({n: framed(x.grad, x) for n, x in inputs.items()}, wiring.names_inputs)
    return result


def read(tape, input_, x):
    if not input_.sequence:
        x = np.asarray(x.toarray() if hasattr(x, "toarray") else x, np.float64)
        variable = Variable(tape, x.reshape(-1, *input_.shape))
    else:
        rows = [np.asarray(row, np.float64).reshape(-1, input_.shape[-1]) for row in x]
        real = [np.flatnonzero(row[:, 0] != input_.pad) for row in rows]
        rows = [row[at[0] : at[-1] + 1] for row, at in zip(rows, real, strict=True)]
        variable = Variable(tape, np.concatenate(rows), np.array([len(row) for row in rows]))
    variable.pad = input_.pad
    return variable


def framed(rows, like):
    return rows if like.lengths is None else np.split(rows, like.starts[1:])


def unframed(given, like):
    return np.asarray(given) if like.lengths is None else np.concatenate(given)


class Head:
    """An output and its loss. If it ends in that loss's link, the loss reads what came before."""

    def __init__(self, output, loss):
        self.loss, self.link = loss, LINKS.get(type(loss).__name__)
        name, before = output.activation
        self.z = before if self.link and name == self.link else output

    def prediction(self):
        return framed(activation(self.z.value, self.link)[0], self.z)

    def score(self, y, weight, sample_weight=None, mask=None):
        """Return the weighted loss, and give the output its gradient."""
        z, t = self.z.value, None if y is None else unframed(y, self.z)
        if self.loss.task == "classes" and t.size != z.size:
            t = np.eye(z.shape[-1])[t.astype(int)]
        kind, options = type(self.loss).__name__, self.loss.config()
        each, grad = losses.score(kind, z, t, sample_weight, mask, **options)
        if self.link:  # it is probabilities less targets, which may nearly cancel
            grad = grad + self.z.tape.error(t.reshape(z.shape)) / len(z)
        self.z.grad += weight * grad
        return weight * each.mean()
