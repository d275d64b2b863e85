"""The base of users' own layers."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet.engine import NodePlan, Signal
from jitnet.graph import Spec
from jitnet.layers.arrays import Declared, Layout, assign
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Use
from jitnet.runtime import Floats
from jitnet.support import Shape, arguments, as_numeric, require_finite
from jitnet.support.configured import Guarded

DATA = np.ndarray, np.generic, int, float, list, tuple, dict, type(None)


def read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


class CustomLayer(Layer):
    """The base of your own layers: write `output` and `gradient`, in NumPy or with Numba functions.

    Arrays are float32, with the batch on axis 0; of sequences, each step is a row. Override `setup`
    to declare parameters or another output shape. Keep each constructor argument in an attribute of
    the same name, so that the layer can be printed and saved. A parameter named "W" is penalised.

    >>> class Square(jn.CustomLayer):
    ...     def output(self, x, train):
    ...         return x * x
    ...
    ...     def gradient(self, x, y, dy):
    ...         return 2 * x * dy
    >>> print(jn.Net(2, [Square()]).predict([2, 3]))
    [4. 9.]
    """

    _has_setup = True
    _draft: dict[str, dict[str, Declared]] | None = None  # what `setup` has declared so far
    _as_set_up: dict[str, Any] | None = None  # its undeclared data, as `setup` left them

    def setup(self, input_shape: Shape, rng: np.random.Generator) -> int | Shape:
        """Call `add_param` and `add_state` as needed, and return the shape of one output.

        `input_shape` is that of one sample. Draw any random first values from `rng`.
        """
        return input_shape

    def output(self, x: Floats, train: bool) -> ArrayLike:
        """Return y, (n, *output_shape), for the batch `x`. `train` is true in training."""
        raise NotImplementedError(f"{type(self).__name__} must define output(x, train).")

    def gradient(self, x: Floats, y: Floats, dy: Floats) -> ArrayLike:
        """Return dx, shaped like `x`, and set each of `self.grads`, summed over the batch.

        `y` is the output for that x, and `dy` is its gradient.
        """
        raise NotImplementedError(f"{type(self).__name__} must define gradient(x, y, dy).")

    def add_param(self, name: str, values: ArrayLike) -> None:
        """Declare `params[name]`, which starts as `values`, and its gradient, within `setup`."""
        self._declare("params", name, values)

    def add_state(self, name: str, values: ArrayLike) -> None:
        """Declare `state[name]`, saved but not trained, with its first `values`, within `setup`."""
        self._declare("state", name, values)

    def _declare(self, kind: str, name: str, values: ArrayLike) -> None:
        if self._draft is None:
            raise ValueError(f"{type(self).__name__}: declare arrays inside setup.")
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f'an array\'s name must be a word such as "W", got {name!r}.')
        if any(name in arrays for arrays in self._draft.values()):
            raise ValueError(f"it declares {name!r} twice.")
        array = as_numeric(values, name)
        require_finite(array, name)
        self._draft[kind][name] = Declared(array.shape, array, penalised=name == "W")

    def _layout(self, x: Spec) -> Layout:
        """Only shapes count here. What `setup` draws, it draws again from the net's seed."""
        if self._specs[:1] != (x,):
            return self._set_up(x, np.random.default_rng(0))
        params, state = (
            {name: Declared(shape, penalised=name == "W") for name, shape in shapes.items()}
            for shapes in self._own_weights.shapes
        )
        return Layout(self._specs[-1], params, state)

    def _first_arrays(self, use: Use, rng: np.random.Generator) -> Layout:
        return self._set_up(use.specs[0], rng)

    def _set_up(self, x: Spec, rng: np.random.Generator) -> Layout:
        draft: dict[str, dict[str, Declared]] = {"params": {}, "state": {}}
        self._draft = draft
        try:
            shape = arguments.shape(self.setup(x.shape, rng), "the result of setup")
        finally:
            self._draft = None
        self._as_set_up = {k: copy.copy(value) for k, value in self._undeclared().items()}
        return Layout(x.shaped(*shape), **draft)

    def _held(self) -> list[Any]:
        found: list[Any] = []
        for value in vars(self).values():
            items = list(value.values()) if isinstance(value, dict) else value
            found += items if isinstance(items, list | tuple) else [items]
        return [each for each in found if isinstance(each, Guarded) and hasattr(each, "params")]

    def _undeclared(self) -> dict[str, Any]:
        """Return the data in the user's own attributes, other than the arguments."""
        config = self.config()
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, DATA) and name not in config and not hasattr(CustomLayer, name)
        }

    def _require_declared_state(self) -> None:
        """Refuse a layer that would answer otherwise with only what a file holds of it.

        Many attributes change and do no harm, such as a mask kept for `gradient`. So it is tried.
        """
        if (first := self._as_set_up) is None or not (now := self._undeclared()):
            return
        x = np.random.default_rng(0).standard_normal((4, *self._specs[0].shape), np.float32)

        def output(reverted: str = "") -> bytes | None:
            try:
                twin = copy.deepcopy(self)
                vars(twin).pop(reverted, None)
                if reverted in first:
                    vars(twin)[reverted] = copy.copy(first[reverted])
                with np.errstate(all="ignore"):
                    return np.asarray(twin.output(read_only(x), False), np.float32).tobytes()
            except Exception:  # made-up input may not suit it, and an attribute may be missed
                return None

        if (expected := output()) is None or expected != output():
            return  # nothing can be told
        for name in now:
            if output(reverted=name) != expected:
                raise ValueError(
                    f"{type(self).__name__}'s output depends on self.{name}, which has changed "
                    "since setup, and a file would not hold it. Declare it there with add_state, "
                    "or make it an argument of __init__. A pickle keeps the net as it is."
                )

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        kind, train = type(self).__name__, plan.train
        inputs, outputs = read_only(plan.expose(x.w, x.shape)), plan.expose(y.w, y.shape)
        real = plan.real_rows()
        plan.forward(
            lambda: assign(real(outputs), self.output(real(inputs), train), f"{kind}'s output")
        )
        if y.dw is None:
            return
        dy = read_only(plan.expose(y.dw, y.shape))
        dx: Any = None if x.dw is None else plan.expose(x.dw, x.shape)
        grads = plan.grads

        def backward() -> None:
            self._own_weights.grads[:] = 0
            gradient = self.gradient(real(inputs), read_only(real(outputs)), real(dy))
            grads[:] = self._own_weights.grads
            if dx is not None:
                assign(real(dx), gradient, f"{kind}'s gradient")

        plan.backward(backward)
