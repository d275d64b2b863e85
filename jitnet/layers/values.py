"""What layers are called on to build a graph: an `Input`, and then each other's results."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.graph import VARYING, Spec
from jitnet.layers.tracing import Tracer
from jitnet.support import Fixed, Shape, arguments
from jitnet.support.arrays import MOST_IDS

_serial_numbers = itertools.count()


class Value:
    """Stands for what a layer will give, once there is data. It knows only its shape."""

    def __init__(self, spec: Spec, layer: Any = None, sources: tuple["Value", ...] = ()) -> None:
        self._spec, self._layer, self._sources = spec, layer, sources
        self._serial_number = next(_serial_numbers)  # a net runs its calls in the order written

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of one sample. A sequence's starts with its steps: None, if they vary."""
        return self._spec.described()

    def __repr__(self) -> str:
        return f"<the output of {type(self._layer).__name__}, of shape {self.shape}>"

    def _read_by(self, layer: Any) -> "Value":
        """Return what a layer that is called on this really reads."""
        return self


class Tokens(NamedTuple):
    """How an input of a pretrained model reads what its tokenizer gives."""

    key: str  # "input_ids" or "token_type_ids"
    pad_is_text: bool = False  # a text may start or end with the padding id
    ends_before_pad: bool = False  # the model reads no further than the last other id
    is_all_type_0: bool = False  # the model has token types, and the net no input for them
    ends: tuple[int, ...] = ()  # the ids with which a language model ends a text
    folder: Mapping[str, Any] = {}  # as arrays, all else that writing the model's folder needs


TOKEN_FLAGS = Tokens._fields[1:-2]


def _checked_tokens(given: Any, takes_ids: bool) -> Tokens:
    is_dict = isinstance(given, Mapping) and given.keys() <= set(Tokens._fields)
    if not (is_dict and takes_ids):
        raise ValueError(
            f"Input: tokens is a dict of {Tokens._fields}, for a sequence of ids of any length."
        )
    key = arguments.choice(given.get("key"), "Input: tokens' key", ["input_ids", "token_type_ids"])
    flags = {n: arguments.flag(given.get(n, False), f"Input: tokens' {n}") for n in TOKEN_FLAGS}
    ends = [arguments.whole(n, "Input: tokens' ends", least=0) for n in given.get("ends", ())]
    folder = dict(given.get("folder", {}))
    if not all(type(name) is str and type(each) is np.ndarray for name, each in folder.items()):
        raise ValueError("Input: tokens' folder must be a dict of arrays by name.")
    return Tokens(key, **flags, ends=tuple(ends), folder=folder)


class Input(Fixed, Value):
    """One input of a net: numbers of some `shape`, or one of `ids` whole numbers, counted from 0.

    Ids go to an `Embedding`. A `sequence` has any number of steps, each of them such numbers or
    such an id; with `steps`, it has exactly that many. The id `pad` stands for nothing: at either
    end of a sequence it is padding, and its row in an embedding never learns. `tokens` is how
    `load` marks an input that takes a Hugging Face tokenizer's output.

    >>> image = jn.Input((28, 28, 1))  # x is (n, 28, 28, 1)
    >>> user = jn.Input(ids=1000)  # x is (n,)
    >>> series = jn.Input(3, steps=96)  # x is (n, 96, 3)
    >>> text = jn.Input(ids=5000, sequence=True, pad=0)  # x is (n, steps), or a list of lists
    >>> series.shape, jn.Embedding(16)(text).shape
    ((96, 3), (None, 16))
    """

    def __init__(
        self,
        shape: int | Shape | None = None,
        *,
        ids: int | None = None,
        sequence: bool = False,
        steps: int | None = None,
        pad: int | None = None,
        tokens: Mapping[str, Any] | None = None,
    ) -> None:
        if (shape is None) == (ids is None):
            raise ValueError("Input takes either the shape of a sample or ids=, their count.")
        self.ids = None if ids is None else arguments.whole(ids, "Input: ids", most=MOST_IDS)
        self.steps = None if steps is None else arguments.whole(steps, "Input: steps")
        self.sequence = arguments.flag(sequence, "Input: sequence") or steps is not None
        if pad is not None:
            if self.ids is None:
                raise ValueError("Input: pad is an id, so it needs ids=.")
            pad = arguments.whole(pad, "Input: pad", least=0, most=self.ids - 1)
        self.pad = pad
        takes_ids = bool(self.ids and self.sequence and not self.steps)
        self.tokens = None if tokens is None else _checked_tokens(tokens, takes_ids)
        sides = (1,) if shape is None else arguments.shape(shape, "Input: shape")
        if self.sequence and len(sides) > 1:
            raise ValueError(
                "Input: a sequence takes the features of one step, as in Input(3, steps=96); "
                f"got {shape}."
            )
        length = self.steps if self.steps and pad is None else VARYING
        super().__init__(Spec(sides, self.ids or 0, pad, length if self.sequence else 0))

    def config(self) -> dict[str, Any]:
        shape = None if self.ids else self._spec.size if self.sequence else self._spec.shape
        given = self.tokens._asdict().items() if self.tokens else ()
        return super().config() | {
            "shape": shape,
            "sequence": self.sequence and not self.steps,
            "tokens": {name: value for name, value in given if value} or None,
        }

    def _with_folder(self, folder: Mapping[str, Any]) -> "Input":
        config = self.config()
        return Input(**config | {"tokens": config["tokens"] | {"folder": folder}})

    def __repr__(self) -> str:
        is_long = self.tokens and self.tokens.folder
        return repr(self._with_folder({})) if is_long else super().__repr__()

    def __getstate__(self) -> dict[str, Any]:
        return self.config()

    def __setstate__(self, config: dict[str, Any]) -> None:
        Input.__init__(self, **config)


def as_input(given: Any, name: str) -> Input:
    return given if isinstance(given, Input) else Input(arguments.shape(given, name))


def input_of(spec: Spec) -> Input:
    shape, ids = (None, spec.ids) if spec.ids else (spec.shape, None)
    steps = spec.steps if spec.steps > 0 else None
    return Input(shape, ids=ids, sequence=bool(spec.steps), steps=steps, pad=spec.pad)


def upstream(values: list[Value], ends: Any = ()) -> list[Value]:
    """Return these values and all that they are made of, oldest first. Look past none of `ends`."""
    found, waiting = set(values), list(values)
    while waiting:
        value = waiting.pop()
        for source in () if value in ends else value._sources:
            if source not in found:
                found.add(source)
                waiting.append(source)
    return sorted(found, key=lambda value: value._serial_number)


def result_of(layer: Any, values: tuple[Any, ...]) -> Value:
    """Record a call. Its shapes are checked now, so that an error points at the user's line."""
    tracer = Tracer()
    with tracer.naming(type(layer).__name__):
        if len(values) == 1 and isinstance(values[0], list | tuple):  # as Keras users write
            values = tuple(values[0])
        for value in values:
            if not isinstance(value, Value):
                raise TypeError(
                    "a layer is called on an Input or on another layer's result, not on a "
                    f"{type(value).__name__}. To run it on data, put it in a Net."
                )
        sources = tuple(value._read_by(layer) for value in values)

        def traced(layer: Any, sources: tuple[Value, ...]) -> int:
            return tracer.call(layer, *(tracer.input("", source._spec) for source in sources))

        if ties := [tie for part in layer._walk() for tie in part._ties()]:
            for value in upstream(list(sources)):
                if value._layer and any(part in ties for part in value._layer._walk()):
                    traced(value._layer, value._sources)
        return Value(tracer.spec(traced(layer, sources)), layer, sources)
