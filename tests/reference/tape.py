"""Recording operations, so that gradients can be sent back through them."""

import numpy as np

from tests.reference import layers as ops
from tests.reference.activations import activation


class Tape:
    """`noise` is None outside training. `jitter(shape)` gives relative errors, as of rounding."""

    def __init__(self, noise, jitter):
        self.noise, self.jitter, self.steps = noise, jitter, []
        self.arrays, self.frozen = {}, set()  # each layer's Variables; the layers that do not learn
        self.state = {}  # what it should now be, for each batch norm that has learned
        self.pads = {}  # by embedding
        self.updates = False  # the gradients are a Trainer's, which are of standardised targets

    def rounded(self, values):
        return values + self.error(values) if self.jitter else values

    def error(self, values):
        return values * self.jitter(np.shape(values)) if self.jitter else 0

    def backward(self):
        while self.steps:
            self.steps.pop()()


class Variable:
    """A batch. Of sequences it has a row for each step, end to end, and then it has `lengths`."""

    activation = None, None  # the name of the one that gave it, and that one's input
    pad = None  # if it holds ids
    is_pad = None  # for each row, if an embedding gave it: whether its id was the padding's
    is_exact = False  # float32 holds it without rounding

    def __init__(self, tape, value, lengths=None):
        self.tape, self.value, self.lengths = tape, value, lengths
        self.grad = np.zeros(value.shape)

    def through(self, operation, *arguments, exact=False):
        """Apply an operation to this and to further Variables or constants."""
        arguments = self, *arguments

        def rounded(values, is_exact=False):
            return values if exact or is_exact else self.tape.rounded(values)

        value, backward = operation(
            *(rounded(x.value, x.is_exact) if isinstance(x, Variable) else x for x in arguments)
        )
        y = Variable(self.tape, rounded(value), self.lengths)

        def step():
            grads = backward(rounded(y.grad))
            grads = grads if isinstance(grads, tuple | list) else [grads]
            for x, dx in zip(arguments, grads, strict=False):
                if isinstance(x, Variable):
                    x.grad += rounded(dx, x.is_exact)

        self.tape.steps.append(step)
        return y

    def activated(self, name, alpha=None):
        if name is None:
            return self

        def operation(z):
            y, backward = activation(z, name, alpha)
            cancels = name in ("tanh", "sigmoid", "softmax")  # 1 - y does, as y nears 1
            return y, lambda dy: backward(dy) + (self.tape.error(dy) if cancels else 0)

        y = self.through(operation)
        y.activation = name, self
        return y

    def __add__(self, other):
        return self.through(ops.add, other)

    def __sub__(self, other):
        return self.through(ops.subtract, other)

    def __mul__(self, other):
        return self.through(ops.multiply, other)

    # Moving numbers

    def __getitem__(self, index):
        y = Variable(self.tape, self.value[index])
        y.is_exact = self.is_exact

        def step():
            if isinstance(index, np.ndarray):  # which may repeat
                np.add.at(self.grad, index, y.grad)
            else:
                self.grad[index] += y.grad

        self.tape.steps.append(step)
        return y

    def reshaped(self, *shape):
        return self.through(
            lambda x: (x.reshape(shape), lambda dy: dy.reshape(x.shape)), exact=True
        )

    def swapped(self):
        """Exchange the first two axes."""
        return self.through(lambda x: (x.swapaxes(0, 1), lambda dy: dy.swapaxes(0, 1)), exact=True)

    def split(self, count, axis=-1):
        size, before = self.value.shape[axis] // count, [slice(None)] * (axis % self.value.ndim)
        return [self[(*before, slice(i * size, (i + 1) * size))] for i in range(count)]

    def as_steps(self, lengths):
        """Take the rows for the steps of sequences or, with None, for samples."""
        y = self[:]
        y.lengths = lengths
        return y

    @property
    def starts(self):
        return self.lengths.cumsum() - self.lengths

    def sequences(self):
        return [self[at : at + steps] for at, steps in zip(self.starts, self.lengths, strict=True)]


def end_to_end(sequences):
    lengths = np.array([len(each.value) for each in sequences])

    def operation(*xs):
        return np.concatenate(xs), lambda dy: np.split(dy, lengths.cumsum()[:-1])

    return sequences[0].through(operation, *sequences[1:], exact=True).as_steps(lengths)
