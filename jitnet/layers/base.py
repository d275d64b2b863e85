"""What all layers share: their arrays, being built, and working alone on Vols."""

import copy
import math
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from jitnet.engine.cuts import Cost
from jitnet.engine.plain import Tape, as_image
from jitnet.engine.plan import Plan, Signal, Wirable
from jitnet.errors import DivergenceError, warn
from jitnet.runtime.arrays import NOTHING, Floats
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.arrays import as_numeric, require_finite
from jitnet.support.configured import Configured, constructor_defaults
from jitnet.vol import Vol

LayerT = TypeVar("LayerT", bound="Layer")
SETTINGS = "trainable", "lr_multiplier", "penalty_multiplier"
FOREIGN_SETTINGS = "requires_grad", "requires_grad_", "frozen"  # other libraries' `trainable`


def assign(target: Floats, values: Any, name: str) -> None:
    """Copy a user's values into a buffer that must stay where it is."""
    array = as_numeric(values, name)
    if array.shape != target.shape:
        raise ValueError(f"{name} has shape {target.shape}, got values of shape {array.shape}.")
    target[...] = array


class Views(dict[str, Floats]):
    """Named, writable views of a flat buffer. Assigning to a name copies into its view."""

    @classmethod
    def over(cls, flat: Floats, shapes: Mapping[str, Shape]) -> "Views":
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int)
        pieces = zip(shapes.items(), np.split(flat, ends), strict=False)
        return cls({name: piece.reshape(shape) for (name, shape), piece in pieces})

    def __missing__(self, name: str) -> Floats:
        if not self:
            raise KeyError(
                f"There is no {name!r}: the layer has no such arrays, or is not built yet. "
                "Put it in a Net or call build, and then set them."
            )
        raise KeyError(f"There is no {name!r}, only {', '.join(map(repr, self))}.")

    def __setitem__(self, name: str, values: Any) -> None:
        assign(self[name], values, name)

    def update(self, *others: Any, **named: Any) -> None:
        for name, values in dict(*others, **named).items():
            self[name] = values

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@dataclass
class Layout:
    """What a layer makes of an input shape: its output's shape, and its arrays' first values."""

    output_shape: Shape
    params: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)


class Layer(Configured):
    """The base of all layers. To write one of your own, subclass `CustomLayer`.

    With `trainable = False`, a layer and all that it contains stop learning. `lr_multiplier` scales
    its learning rate, and `penalty_multiplier` its L1, L2 and weight decay.
    """

    trainable: bool = True
    lr_multiplier: float = 1.0
    penalty_multiplier: float = 1.0

    _shapes: tuple[Shape, Shape] | None = None
    _param_shapes: Mapping[str, Shape] = {}
    _state_shapes: Mapping[str, Shape] = {}
    _params: Floats = NOTHING
    _grads: Floats = NOTHING
    _state: Floats = NOTHING
    _tape: Tape | None = None
    _owned = False
    _trained_in: tuple[str, int] | None = None  # a token of that net, and its layers with weights
    _copies: tuple["weakref.ref[Layer]", ...] = ()  # those that other nets have made of it

    # What each kind of layer provides

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        return Layout(shape)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        """Add this layer's forward and backward calls to a plan, and return its output."""
        raise NotImplementedError

    def _wire_together(
        self, plan: Plan, x: Signal, following: Sequence[Wirable]
    ) -> tuple[Signal, int] | None:
        """Add this layer and some that follow as one, if that is quicker. Say how many it took."""
        return None

    def _costs(self) -> list[Cost]:
        return [Cost(max(math.prod(self.input_shape), math.prod(self.output_shape)))]

    def _children(self) -> dict[str, "Layer"]:
        return {}

    # Public

    @property
    def input_shape(self) -> Shape:
        return self._built_shapes()[0]

    @property
    def output_shape(self) -> Shape:
        return self._built_shapes()[1]

    @property
    def params(self) -> Views:
        """The parameters by name. A layer that contains others has theirs, as "layers.0.W"."""
        return self._named(lambda layer: Views.over(layer._params, layer._param_shapes))

    @property
    def grads(self) -> Views:
        return self._named(lambda layer: Views.over(layer._grads, layer._param_shapes))

    @property
    def state(self) -> Views:
        """What is learned, but not from gradients, such as running statistics."""
        return self._named(lambda layer: Views.over(layer._state, layer._state_shapes))

    def build(self: LayerT, input_shape: int | Shape, seed: int | None = None) -> LayerT:
        """Give the layer fresh parameters for samples of this shape, and return it."""
        kind = type(self).__name__
        if self._owned:
            raise ValueError(f"{kind} is part of a Net or a Residual, which has built it.")
        shape = arguments.shape(input_shape, f"{kind}: input_shape")
        rng = np.random.default_rng(arguments.seed(seed, f"{kind}: seed"))
        with restored_on_error([self]), blaming(kind):
            for layer in self._walk():
                layer._shapes = layer._trained_in = None
            self._build(shape, rng)
        return self

    def forward(self, vol: Vol, train: bool = False) -> Vol:
        """Return a new Vol of this layer's output for the samples in `vol`."""
        kind, expected = type(self).__name__, as_image(self.input_shape)
        if not isinstance(vol, Vol):
            raise TypeError(f"{kind}.forward takes a Vol, got {type(vol).__name__}.")
        given = vol.sy, vol.sx, vol.depth
        if given != expected and (math.prod(given),) != self.input_shape:
            raise ValueError(f"{kind} was built for (sy, sx, depth) = {expected}, got {given}.")
        assert self._tape is not None
        parts = list(self._walk())
        with kept_finite([part._state for part in parts] if train else [], kind):
            return self._tape.forward([self], vol, bool(train), [part.trainable for part in parts])

    def backward(self) -> None:
        """From `dw` of the last output, overwrite `dw` of the last input, and `grads`."""
        self._built_shapes()
        assert self._tape is not None
        passes, output = self._tape.pending(type(self).__name__)
        passes.backward(output.dw)
        self._tape.hand_back()

    # Shared workings

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainable":
            value = arguments.flag(value, f"{type(self).__name__}.trainable")
        elif name in ("lr_multiplier", "penalty_multiplier"):
            value = arguments.real(value, f"{type(self).__name__}.{name}", least=0)
        elif name in FOREIGN_SETTINGS and name not in constructor_defaults(type(self)):
            message = f"{type(self).__name__}.{name} changes nothing; set trainable instead."
            warn(message)
        if name in SETTINGS and any(getattr(ref(), name, value) != value for ref in self._copies):
            warn(
                f"A newer net has a copy of this {type(self).__name__}, which {name} does not "
                f"reach. To change that net, set {name} on its own layer, in its `layers`."
            )
        super().__setattr__(name, value)

    def _copy_for_another(self: LayerT) -> LayerT:
        made = copy.deepcopy(self)
        for part, its_copy in zip(self._walk(), made._walk(), strict=True):
            part._copies = (*(ref for ref in part._copies if ref()), weakref.ref(its_copy))
        return made

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_owned": False, "_copies": ()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        # joblib and Ray hand over arrays on read-only memory, and kernels write regardless.
        for name in ("_params", "_grads", "_state"):
            vars(self)[name] = np.require(getattr(self, name), np.float32, ["C", "A", "W"])

    def __copy__(self: LayerT) -> LayerT:
        return copy.deepcopy(self)  # two layers must never share a tape or children

    def _built_shapes(self) -> tuple[Shape, Shape]:
        if self._shapes is None:
            raise ValueError(f"{type(self).__name__} is not built: call build, or put it in a Net.")
        return self._shapes

    def _walk(self) -> Iterator["Layer"]:
        yield self
        for child in self._children().values():
            yield from child._walk()

    def _named(self, own: Any) -> Views:
        views = dict(own(self))
        for path, child in self._children().items():
            views |= {f"{path}.{name}": view for name, view in child._named(own).items()}
        return Views(views)

    def _build(self, shape: Shape, rng: np.random.Generator) -> None:
        """Lay the layer out for an input shape. If it was built before, it keeps its arrays."""
        if type(self)._wire is Layer._wire:
            raise TypeError("a layer of your own must subclass CustomLayer, not Layer.")
        layout = self._layout(shape, rng)
        param_shapes = {name: np.shape(values) for name, values in layout.params.items()}
        state_shapes = {name: np.shape(values) for name, values in layout.state.items()}
        if self._shapes is None:
            self._params, self._state = _flatten(layout.params), _flatten(layout.state)
            self._grads = np.zeros_like(self._params)
        elif (param_shapes, state_shapes) != (self._param_shapes, self._state_shapes):
            raise ValueError(
                f"its weights were made for an input of shape {self.input_shape}, "
                f"and do not fit {shape}; use a new layer here."
            )
        self._param_shapes, self._state_shapes = param_shapes, state_shapes
        self._shapes = shape, layout.output_shape
        self._tape = Tape(shape, int(rng.integers(2**63)))

    def _move_into(self, params: Floats, grads: Floats, state: Floats) -> None:
        """Keep this layer's own arrays in slices of a Net's buffers from now on."""
        params[:], grads[:], state[:] = self._params, self._grads, self._state
        self._params, self._grads, self._state, self._owned = params, grads, state, True


def _flatten(arrays: Mapping[str, Any]) -> Floats:
    for name, values in arrays.items():
        require_finite(np.asarray(values), name)
    return np.concatenate([NOTHING, *map(np.ravel, arrays.values())], dtype=np.float32)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put a name before the message of a bad argument's error, keeping its type and traceback."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(error.args[0], str):
            error.args = f"{culprit}: {error.args[0]}", *error.args[1:]
        raise


@contextmanager
def kept_finite(states: Sequence[Floats], owner: str) -> Iterator[None]:
    """Undo a forward pass's change to running statistics if it fails or makes them infinite."""
    saved = [state.copy() for state in states]
    try:
        yield
        if not all(np.isfinite(state).all() for state in states):
            raise DivergenceError(
                f"{owner}: this batch's statistics are not finite; check the data's scale."
            )
    except BaseException:
        for state, values in zip(states, saved, strict=True):
            state[:] = values
        raise


@contextmanager
def restored_on_error(layers: Iterable[Layer]) -> Iterator[None]:
    """Leave layers as they were if building them fails halfway."""
    saved = [(part, dict(vars(part))) for layer in layers for part in layer._walk()]
    try:
        yield
    except BaseException:
        for part, attributes in saved:
            part.__dict__ = attributes
        raise
