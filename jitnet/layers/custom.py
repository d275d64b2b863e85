"""The base of users' own layers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet.engine.plan import Plan, Signal
from jitnet.layers.base import Layer, Layout, assign
from jitnet.runtime.arrays import Floats
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.arrays import as_numeric


def read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


class CustomLayer(Layer):
    """Subclass this and write `output` and `gradient`, in NumPy or with Numba functions.

    Arrays are float32, with the batch on axis 0. Keep each constructor argument in an attribute of
    the same name, so that the layer can be printed and saved. A parameter named "W" is penalised.
    """

    _draft: Layout | None = None

    def setup(self, input_shape: Shape, rng: np.random.Generator) -> int | Shape:
        """Call `add_param` and `add_state` as needed, and return the shape of one output."""
        return input_shape

    def output(self, x: Floats, train: bool) -> ArrayLike:
        """Return y for a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define output(x, train).")

    def gradient(self, x: Floats, y: Floats, dy: Floats) -> ArrayLike:
        """Return dx, and set each of `self.grads`, given the gradient dy of the output."""
        raise NotImplementedError(f"{type(self).__name__} must define gradient(x, y, dy).")

    def add_param(self, name: str, values: ArrayLike) -> None:
        """Declare `params[name]` and `grads[name]`, from within `setup`."""
        self._declaring(name).params[name] = as_numeric(values, name)

    def add_state(self, name: str, values: ArrayLike) -> None:
        """Declare `state[name]`, which is saved but not trained, from within `setup`."""
        self._declaring(name).state[name] = as_numeric(values, name)

    def _declaring(self, name: str) -> Layout:
        if self._draft is None:
            raise ValueError(f"{type(self).__name__}: declare arrays inside setup.")
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f'an array\'s name must be a word such as "W", got {name!r}.')
        if name in self._draft.params or name in self._draft.state:
            raise ValueError(f"it declares {name!r} twice.")
        return self._draft

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        self._draft = layout = Layout(shape)
        try:
            layout.output_shape = arguments.shape(self.setup(shape, rng), "the result of setup")
        finally:
            self._draft = None
        return layout

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        kind, train = type(self).__name__, plan.train
        y = plan.output(x, self.output_shape, has_params=self._params.size > 0)
        y.spare = False
        inputs, outputs = read_only(plan.expose(x.w, x.shape)), plan.expose(y.w, y.shape)
        plan.forward(lambda: assign(outputs, self.output(inputs, train), f"{kind}'s output"))
        if y.dw is None:
            return y
        dy = read_only(plan.expose(y.dw, y.shape))
        dx: Any = None if x.dw is None else plan.expose(x.dw, x.shape)

        def backward() -> None:
            self._grads[:] = 0
            gradient = self.gradient(inputs, read_only(outputs), dy)
            if dx is not None:
                assign(dx, gradient, f"{kind}'s gradient")

        plan.backward(backward)
        return y
