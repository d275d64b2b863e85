"""What all layers share: their arrays, being built, and working alone on Vols."""

import copy
import math
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.tape import Tape, as_steps
from jitnet.errors import DivergenceError
from jitnet.graph import INPUT, OUTPUT, Spec, as_image
from jitnet.graph.timing import Timing
from jitnet.layers.arrays import Layout, Views
from jitnet.layers.tracing import Parameters, Tracer, Use, store_of
from jitnet.layers.values import Input, Value, as_input, result_of
from jitnet.runtime import Floats
from jitnet.support import Configured, Shape, arguments, constructor_defaults, pickles
from jitnet.support.arrays import require_ids
from jitnet.support.configured import built_in_kind
from jitnet.vol import Vol
from jitnet.weights import NO_WEIGHTS, Shapes, Weights
from jitnet.weights.memory import idle_zeros
from jitnet.weights.store import views_of

LayerT = TypeVar("LayerT", bound="Layer")
SETTINGS = "trainable", "lr_multiplier", "penalty_multiplier"
# What other libraries call those.
FOREIGN_SETTINGS = {
    **dict.fromkeys(("requires_grad", "freeze", "frozen", "is_trainable"), "trainable"),
    **dict.fromkeys(("learning_rate", "lr_mult", "lr_scale"), "lr_multiplier"),
    **dict.fromkeys(("weight_decay", "l1_decay_mul", "l2_decay_mul"), "penalty_multiplier"),
}


class Alert:
    """Shared by a net and its layers. While it is down, a step of training need not visit them."""

    is_raised = True
    # The tables whose gradient is 0 outside the rows of the last lazy step. Whatever else may write
    # to a gradient empties this.
    lazy_tables: tuple[object, ...] | None = None  # None: no gradient was ever written


class Layer(Configured):
    """The base of all layers. To write one of your own, subclass `CustomLayer`.

    A layer gets its arrays from a `Net`, or from `build`. Its shapes are those of one sample:
    (features,), (height, width, channels), or for a sequence (steps, features), where steps is None
    if it varies. The last axis is called the channels in all three.

    With `trainable = False`, a layer and all that it contains stop learning. `lr_multiplier` scales
    its learning rate, and `penalty_multiplier` its L1, L2 and weight decay.

    >>> layer = jn.Net(4, [jn.Dense(8), jn.Dense(1)]).layers[0]
    >>> layer.input_shape, layer.output_shape, list(layer.params)
    ((4,), (8,), ['W', 'b'])
    >>> layer.trainable = False
    """

    trainable: bool = True
    lr_multiplier: float = 1.0
    penalty_multiplier: float = 1.0

    _input_counts: tuple[int, float] = 1, 1  # the fewest and the most values that it is called on
    _specs: tuple[Spec, ...] = ()  # once built: its inputs, and then its output
    _own_weights: Weights = NO_WEIGHTS  # in a store. Passes get theirs from their plan.
    _adapter: Any = None  # `lora` may give a Dense one, which learns in the place of its weights
    _has_setup = False  # a user's code runs when it is built
    _tape: Tape | None = None  # for use alone
    _randomness = 0, 0  # the seed and the count of training passes that a new tape starts from
    _owned = False
    # Checksums of its arrays: as a net's seed drew them, until that net trains; and as they were
    # before a net could first learn. They tell where the arrays came from, however they changed.
    _drawn: int | None = None
    _unlearned: int | None = None
    _fitted_columns: Mapping[tuple[int, str], Any] = {}  # of the frames that it has met
    _target_scale: Any = None  # a `TargetScale` after it, if it gives an output that has one
    _copies: tuple["weakref.ref[Layer]", ...] = ()  # those that other nets have made of it
    _missed: Mapping[str, Any] = {}  # in such a copy: what has since been set on the original
    _alert = Alert()
    _set_instead: ClassVar[Mapping[str, str]] = FOREIGN_SETTINGS
    _otherwise = ". Its arrays are in params"

    # What each kind of layer provides

    def _layout(self, *xs: Any, **_: Any) -> Layout:
        """Check the `Spec` of each input, and declare the output and the arrays."""
        return Layout(*xs)

    def _wire(self, plan: NodePlan, y: Signal, *xs: Any, **_: Any) -> None:
        """Add the calls that write `y.w`, and for each input `x.dw`, unless that is None."""
        raise NotImplementedError

    @property
    def _traits(self) -> Traits:
        return Traits()

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        return Cost(max(spec.size for spec in (y, *xs)))

    def _expand(self, tracer: Tracer, *xs: Any, **sizes: Any) -> int:
        """Add this layer's nodes to a graph, and return its output."""
        if type(self)._wire is Layer._wire and not self._traits.is_view:
            raise TypeError("a layer of your own must subclass CustomLayer, not Layer.")
        return tracer.node(self, *xs, **sizes)

    def _children(self) -> Mapping[str, "Layer"]:
        return {}

    def _ties(self) -> tuple["Layer", ...]:
        """Return the other layers whose weights this one uses."""
        return ()

    def _held(self) -> list[Any]:
        """Return the layers and nets whose `params` a user's code in this layer may read."""
        return []

    # Public

    def __call__(self, *values: Value) -> Value:
        """Record a step of a graph, for `Net.from_graph`, and return the value that it gives.

        `values` are Inputs, or other layers' results. Called again, a layer shares its weights.
        """
        return result_of(self, values)

    @property
    def input_shape(self) -> Shape:
        """The shape of one sample of the input, once the layer is built."""
        return self._built_specs()[0].described()

    @property
    def output_shape(self) -> Shape:
        """The shape of one sample of the output, once the layer is built."""
        return self._built_specs()[-1].described()

    @property
    def params(self) -> Views:
        """The parameters by name. A layer that contains others has theirs, as "layers.0.W"."""
        return self._named(lambda layer: views_of(layer._params, layer._own_weights.shapes.params))

    @property
    def grads(self) -> Views:
        """The gradients from the last backward pass, named and shaped as `params` are."""
        return self._named(
            lambda layer: views_of(layer._lent_grads(), layer._own_weights.shapes.params)
        )

    @property
    def state(self) -> Views:
        """What is learned, but not from gradients, such as running statistics."""
        return self._named(lambda layer: views_of(layer._state, layer._own_weights.shapes.state))

    def build(self: LayerT, input_shape: int | Shape | Input, seed: int | None = None) -> LayerT:
        """Give the layer fresh parameters, for use without a Net, and return it.

        `input_shape` is the shape of one sample, or an `Input`. `seed` decides the first weights.
        """
        kind = type(self).__name__
        if self._owned:
            raise ValueError(f"{kind} is part of a Net or of another layer, which has built it.")
        spec = as_input(input_shape, f"{kind}: input_shape")._spec
        rng = np.random.default_rng(arguments.seed(seed, f"{kind}: seed"))
        with restored_on_error([self]):
            for part in self._walk():
                part._start_anew()
            Parameters(self._traced(spec).uses, rng)
        return self

    def forward(self, vol: Vol, train: bool = False) -> Vol:
        """Return a new Vol of the output for the samples in `vol`, in training mode if `train`.

        >>> layer, x = jn.Dense(1, init=3.0).build(2), jn.Vol(1, 1, 2, fill=1)
        >>> y = layer.forward(x)
        >>> y.dw = [1]
        >>> layer.backward()
        >>> print(y.w, x.dw)
        [6.] [3. 3.]
        """
        kind, spec = type(self).__name__, self._built_specs()[0]
        if not isinstance(vol, Vol):
            raise TypeError(f"{kind}.forward takes a Vol, got {type(vol).__name__}.")
        given, expected = (vol.sy, vol.sx, vol.depth), as_image(spec.shape)
        if spec.steps:  # a sequence is a Vol one row high
            expected = 1, spec.steps if spec.steps > 0 else vol.sx, spec.size
        if given != expected and (math.prod(given),) != self.input_shape:
            raise ValueError(f"{kind} was built for (sy, sx, depth) = {expected}, got {given}.")
        if spec.ids:
            require_ids(vol.w, spec.ids, kind)
        if spec.steps:
            Timing(self._own_tape().graph).check({INPUT: as_steps(vol)}, vol.n)
        with kept_finite([part._state for part in self._walk()] if train else [], kind):
            return self._own_tape().forward({INPUT: vol}, bool(train))[OUTPUT]

    def backward(self) -> None:
        """From `dw` of the last output, overwrite `dw` of the last input, and `grads`."""
        tape = self._own_tape()
        passes, outputs = tape.pending(type(self).__name__)
        passes.set_gradients({OUTPUT: passes.real_steps(OUTPUT, outputs[OUTPUT].dw)})
        self._alert.lazy_tables = ()
        passes.backward()
        tape.hand_back(passes)

    # Shared workings

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "trainable":
            value = arguments.flag(value, f"{type(self).__name__}.trainable")
        elif name in ("lr_multiplier", "penalty_multiplier"):
            value = arguments.real(value, f"{type(self).__name__}.{name}", least=0)
        if name in SETTINGS:
            if name in self._missed:
                self._missed = {key: each for key, each in self._missed.items() if key != name}
            for layer in self._live_copies():
                layer._missed = {**layer._missed, name: value}
                layer._alert.is_raised = self._alert.is_raised = True
        super().__setattr__(name, value)

    def _live_copies(self) -> list["Layer"]:
        copies = [layer for ref in self._copies if (layer := ref()) is not None]
        for layer in copies:  # it grows by the copies of copies
            copies += [each for ref in layer._copies if (each := ref()) is not None]
        return copies

    def _require_no_missed_setting(self) -> None:
        for name, value in self._missed.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} = {value} was set on a {type(self).__name__} of which this net has "
                    f"only a copy, so it has no effect here. Set {name}, to either value, on this "
                    "net's own layer, which is in its `layers`."
                )

    def _copy_for_another(self: LayerT, memo: dict[int, Any]) -> LayerT:
        made = copy.deepcopy(self, memo)
        for part, its_copy in zip(self._walk(), made._walk(), strict=True):
            part._copies = (*(ref for ref in part._copies if ref()), weakref.ref(its_copy))
        return made

    def __getstate__(self) -> dict[str, Any]:
        """Describe it by its arguments and arrays. What a user's subclass has added is kept too."""
        kind = built_in_kind(self)
        config = {name: getattr(self, name) for name in constructor_defaults(kind)}
        parts = [part._description() for part in self._own_parts(config)]
        added = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") and (kind is type(self) or hasattr(kind, name)))
            and name not in (*config, *SETTINGS)
        }
        return added | {pickles.DESCRIPTION: {"config": config, "parts": parts}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_own_weights" in state:  # a subclass's own __getstate__ gave its attributes as they are
            vars(self).update(state, _owned=False, _tape=None, _copies=())
            return
        kind: Any = built_in_kind(self)
        if pickles.DESCRIPTION not in state:
            state = pickles.old_layer(state, list(constructor_defaults(kind)), self._has_setup)
        description = (added := dict(state)).pop(pickles.DESCRIPTION)
        kind.__init__(self, **description["config"])
        vars(self).update(added)
        parts = self._own_parts(description["config"])
        for part, described in zip(parts, description["parts"], strict=True):
            part._restore(described)

    def _own_parts(self, config: Mapping[str, Any]) -> list["Layer"]:
        """Return this layer and those within it, but for adapters and any in its arguments."""
        is_given_them = "layers" in config
        parts = [self] if is_given_them or self._has_setup else list(self._walk())
        adapters = {id(part._adapter) for part in parts}
        return [part for part in parts if id(part) not in adapters]

    def _description(self) -> dict[str, Any]:
        (shapes, params, state, grads), tape = self._own_weights[:4], self._tape
        return {
            "specs": [spec._asdict() for spec in self._specs],
            "shapes": tuple(shapes),
            "params": params,
            "state": state,
            "grads": grads if grads.any() else None,
            "randomness": (tape.seed, tape.training_passes) if tape else self._randomness,
            "settings": {name: getattr(self, name) for name in SETTINGS},
            "checksums": (self._drawn, self._unlearned),
            "columns": dict(self._fitted_columns),
            "target_scale": self._target_scale,
            "adapter": self._adapter,
        }

    def _restore(self, described: Mapping[str, Any]) -> None:
        self._specs = tuple(Spec(**fields) for fields in described["specs"])
        params, state, grads = (described[name] for name in ("params", "state", "grads"))
        arrays = params, state, idle_zeros(params.size) if grads is None else grads
        # joblib and Ray hand over arrays on read-only memory, and kernels write regardless.
        params, state, grads = (np.require(each, np.float32, ["C", "A", "W"]) for each in arrays)
        self._own_weights = Weights(Shapes(*described["shapes"]), params, state, grads)
        self._randomness = described["randomness"]
        self._drawn, self._unlearned = described.get("checksums", (None, None))
        self._fitted_columns = described.get("columns", {})
        self._target_scale, self._adapter = described.get("target_scale"), described.get("adapter")
        vars(self).update(described["settings"])

    def __copy__(self: LayerT) -> LayerT:
        return copy.deepcopy(self)  # two layers must never share a tape or children

    def _built_specs(self) -> tuple[Spec, ...]:
        if not self._specs:
            raise ValueError(f"{type(self).__name__} is not built: call build, or put it in a Net.")
        return self._specs

    def _traced(self, x: Spec) -> Tracer:
        tracer = Tracer()
        with tracer.naming(type(self).__name__):
            tracer.call(self, tracer.input(INPUT, x))
        return tracer

    def _own_tape(self) -> Tape:
        if self._tape is None:
            tracer = self._traced(self._built_specs()[0])
            graph = tracer.graph({OUTPUT: tracer.uses[-1].output})
            self._tape = Tape(graph, store_of(graph), *self._randomness)
        return self._tape

    def _walk(self) -> Iterator["Layer"]:
        yield self
        for child in self._children().values():
            yield from child._walk()

    def _named(self, own: Any) -> Views:
        views: dict[str, Floats] = {}
        for path, child in self._children().items():
            views |= {f"{path}.{name}": view for name, view in child._named(own).items()}
        return Views(views | own(self))  # in the order of a net's buffer

    @property
    def _params(self) -> Floats:
        return self._own_weights.params

    @property
    def _state(self) -> Floats:
        return self._own_weights.state

    def _lent_grads(self) -> Floats:
        if self._traits.takes_ids or self._traits.takes_sparse:
            self._alert.lazy_tables = ()
        return self._own_weights.grads

    def _take_ownership(self, alert: Alert | None = None) -> None:
        self._owned, self._alert = True, alert or self._alert

    # Where its own arrays came from

    def _checksum(self) -> int:
        return zlib.crc32(self._state.data, zlib.crc32(self._params.data))

    @property
    def _is_as_drawn(self) -> bool:
        return self._drawn is not None and self._drawn == self._checksum()

    @property
    def _is_set_by_hand(self) -> bool:
        return self._drawn is not None and not self._is_as_drawn

    @property
    def _has_learned(self) -> bool:
        return self._unlearned is not None and self._unlearned != self._checksum()

    def _note_origin(self, *, drawn: int | None = None, unlearned: int | None = None) -> None:
        """With neither checksum, the arrays count as the user's own."""
        self._drawn, self._unlearned = drawn, unlearned

    def _note_training(self) -> None:
        """Its net has trained: the other weights rely on these, and its settings were for it."""
        self._drawn = None
        for layer in self._live_copies():
            layer._missed = {}

    def _keep_columns(self, columns: Mapping[tuple[int, str], Any]) -> None:
        self._fitted_columns = columns

    def _scale_result(self, scale: Any) -> None:
        self._target_scale = scale

    def _start_anew(self) -> None:
        """Have the next build draw its arrays."""
        self._specs, self._fitted_columns, self._target_scale = (), {}, None
        self._note_origin()

    def _first_arrays(self, use: Use, rng: np.random.Generator) -> Layout:
        return use.layout

    def _seed_passes(self, seed: int) -> None:
        self._randomness = seed, 0

    def _move_into(self, use: Use, weights: Weights) -> None:
        """Keep this layer's own arrays there from now on."""
        self._own_weights, self._tape = weights, None
        self._specs = *use.specs, use.layout.output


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
