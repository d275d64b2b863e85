"""A growing list of ONNX nodes, and the value that a layer's entry works on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jitnet.graph import VARYING, Spec
from jitnet.kernels.sequence.steps import Slide, output_steps
from jitnet.layers import Layer
from jitnet.support import Shape


class Nodes:
    """ONNX nodes and constants, each known by the name of its value."""

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: ArrayLike, dtype: type = np.float32, owner: str = "") -> str:
        name = f"{owner}/constant_{len(self.constants)}"
        array: Any = np.array(values, dtype, order="C")
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def node(self, operator: str, *inputs: str | int, output: int = 0, **attributes: Any) -> str:
        """Add a node, and return the name of one output. An input that is an int is a constant."""
        name = f"/{operator}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self.integers(each) for each in inputs]
        outputs = [*(f"{name}_unused_{number}" for number in range(output)), name]
        self.nodes.append(self._onnx.helper.make_node(operator, names, outputs, name, **attributes))
        return name

    def cast(self, x: str, dtype: type) -> str:
        return self.node("Cast", x, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def squeezed(self, x: str, *axes: int) -> str:
        return self.node("Squeeze", x, self.integers(axes))

    def unsqueezed(self, x: str, *axes: int) -> str:
        return self.node("Unsqueeze", x, self.integers(axes))


class Steps:
    """Which steps of a sequence are real, worked out by the model from the ids that it is given.

    A sequence is (batch, steps, features). Padding is moved to the end as soon as it comes in,
    since ONNX's recurrent operators know only lengths, and a step's index is then its place. What
    padded steps hold after that is arbitrary, even NaN, so a layer that looks along them masks it.

    Counts are int64. Each is worked out once for a timeline, which decides a value's length.
    """

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._totals: dict[tuple[Any, ...], str] = {}
        self._lengths: dict[tuple[Any, ...], str] = {}
        self._offsets: dict[tuple[Any, ...], str] = {}  # the padding before an input's real steps
        self.padded_ids: dict[tuple[Any, ...], tuple[str, int]] = {}  # with the padding id

    def is_padded(self, spec: Spec) -> bool:
        return spec.timeline[:1] in self._offsets

    def total(self, spec: Spec) -> str:
        """Return the number of steps with any padding, as (1,)."""
        if spec.is_cut_from_sample:
            return self._nodes.integers([spec.steps])
        if spec.timeline[:1] not in self._totals:
            shape = self._nodes.node("Shape", spec.timeline[0], start=1, end=2)
            self._totals[spec.timeline[:1]] = shape
        return self._slid(self._totals, spec.timeline)

    def lengths(self, spec: Spec) -> str:
        """Return the number of real steps, as (batch, 1), or as (1,) if there is no padding."""
        if not self.is_padded(spec):
            return self.total(spec)
        return self._slid(self._lengths, spec.timeline)

    def _slid(self, counts: dict[tuple[Any, ...], str], timeline: tuple[Any, ...]) -> str:
        """Take a count through `output_steps` for each slide."""
        if timeline not in counts:
            node, slide = self._nodes.node, Slide(*timeline[-1])
            spare = output_steps(slide._replace(stride=1), 0) + slide.stride - 1
            steps = node("Add", self._slid(counts, timeline[:-1]), spare)
            counts[timeline] = node("Div", steps, slide.stride)
        return counts[timeline]

    def up_to(self, count: str) -> str:
        return self._nodes.node("Range", 0, self._nodes.squeezed(count, 0), 1)

    def places(self, spec: Spec) -> str:
        """Return 0, 1, 2 and so on, as (steps,)."""
        return self.up_to(self.total(spec))

    def is_real(self, spec: Spec) -> str:
        """Return a mask of (batch, steps) for a padded sequence."""
        return self._nodes.node("Less", self.places(spec), self.lengths(spec))

    def masked(self, x: str, spec: Spec, filling: float = 0) -> str:
        """Return x with `filling` at any padded steps."""
        return self._where(self.is_real(spec), x, filling) if self.is_padded(spec) else x

    def _where(self, mask: str, x: str, filling: float) -> str:
        nodes = self._nodes
        return nodes.node("Where", nodes.unsqueezed(mask, -1), x, nodes.constant(filling))

    def shifted(self, x: str, spec: Spec, zeros: str, total: str, filling: float = 0) -> str:
        """Return `total` steps: for each sample so many `zeros`, its real steps, and more zeros."""
        node = self._nodes.node
        places = node("Sub", self.up_to(total), zeros)
        started, unfinished = node("Greater", places, -1), node("Less", places, self.lengths(spec))
        is_real = node("And", started, unfinished)
        places = node("Where", is_real, places, 0)
        if self.is_padded(spec):  # each sample has its own row of places
            x = node("GatherND", x, self._nodes.unsqueezed(places, -1), batch_dims=1)
        else:
            x = node("Gather", x, places, axis=1)
        return self._where(is_real, x, filling)

    def as_long_as(self, like: str, wanted: Spec, x: str, spec: Spec) -> str:
        """Sequences that are joined have the same real steps, but may differ in their padding."""
        node = self._nodes.node
        if wanted.timeline != spec.timeline and (self.is_padded(wanted) or self.is_padded(spec)):
            places = node("Min", self.places(wanted), node("Sub", self.total(spec), 1))
            x = node("Gather", x, places, axis=1)
        if wanted.steps != spec.steps:  # one length is fixed, and a single step must not broadcast
            depth = self._nodes.integers([spec.depth])
            x = node("Reshape", x, node("Concat", node("Shape", like, end=2), depth, axis=0))
        return x

    def padded_last(self, ids: str, spec: Spec) -> str:
        """Return an input of the model, with any padding moved to the end."""
        if not spec.steps or spec.pad is None:
            return ids
        nodes, node = self._nodes, self._nodes.node
        is_real = nodes.cast(node("Not", node("Equal", ids, spec.pad)), np.int32)
        offsets = self._offsets[spec.timeline] = node("ArgMax", is_real, axis=1)  # the first 1
        lasts = node("ArgMax", is_real, axis=1, select_last_index=1)
        self._lengths[spec.timeline] = node("Add", node("Sub", lasts, offsets), 1)
        places = node("Mod", node("Add", self.places(spec), offsets), self.total(spec))
        moved = node("GatherElements", ids, places, axis=1)
        self.padded_ids[spec.timeline] = moved, spec.pad
        return moved

    def padded_as_given(self, x: str, spec: Spec, filling: float) -> str:
        """Return an output of the model. As in `predict`, padding stays last after a slide."""
        if spec.timeline not in self._offsets:
            return self.masked(x, spec, filling)
        return self.shifted(x, spec, self._offsets[spec.timeline], self.total(spec), filling)


# An entry is called with the writer, the layer, and a `Written` for each input after the first.
Entries: TypeAlias = dict[type, Callable[..., None]]


class Written(NamedTuple):
    name: str
    spec: Spec
    transposed: bool  # it is an image whose channels come first


class OnnxWriter(Nodes):
    """`x` names the current value, which an entry turns from its layer's input into its output.

    ONNX's windows want channels first, so an image is transposed only when the next node minds.
    """

    def __init__(self, onnx: Any) -> None:
        super().__init__(onnx)
        self.steps = Steps(self)
        self.x, self.transposed = "", False
        self.input_spec = self.output_spec = Spec(())  # of the layer that is being written
        self._weights: dict[Layer, list[str]] = {}

    def weights(self, layer: Layer, *arrays: ArrayLike) -> list[str]:
        """Write a layer's arrays once for all its calls, under names that show whose they are."""
        if layer not in self._weights:
            owner = f"/{type(layer).__name__}_{len(self._weights)}"
            self._weights[layer] = [self.constant(array, owner=owner) for array in arrays]
        return self._weights[layer]

    def declared(self, name: str, spec: Spec) -> Any:
        """Describe an input or an output of the model. Axes of one name must be equally long."""
        types = self._onnx.TensorProto
        kind, shape = (types.INT64, ()) if spec.ids else (types.FLOAT, spec.shape)
        steps: list[int | str] = [spec.steps] if spec.steps else []
        if spec.steps == VARYING:
            steps = [f"{spec.timeline[0] if len(spec.timeline) == 1 else name}_steps"]
        return self._onnx.helper.make_tensor_value_info(name, kind, ["batch", *steps, *shape])

    @property
    def value(self) -> Written:
        return Written(self.x, self.input_spec, self.transposed)

    @value.setter
    def value(self, value: Written) -> None:
        self.x, self.input_spec, self.transposed = value

    @property
    def input_shape(self) -> Shape:
        return self.input_spec.shape

    @property
    def output_shape(self) -> Shape:
        return self.output_spec.shape

    @property
    def is_image(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def channel_axis(self) -> int:
        return 1 if self.transposed else -1

    @property
    def side_axes(self) -> list[int]:
        return [2, 3] if self.transposed else [1, 2]

    def by_channel(self, vector: str) -> str:
        return self.unsqueezed(vector, 1, 2) if self.transposed else vector

    def apply(self, operator: str, *others: str, **attributes: Any) -> None:
        """Replace the current value by `operator(x, *others)`."""
        self.x = self.node(operator, self.x, *others, **attributes)

    def reshape(self, shape: Shape) -> None:
        """Give each sample this shape, or each step if the layer gives a sequence."""
        outer = [0, 0] if self.output_spec.steps else [-1]  # a 0 keeps an axis as it is
        self.apply("Reshape", self.integers([*outer, *shape]))

    def slice(self, axes: list[int], starts: list[int], ends: list[int]) -> None:
        self.apply("Slice", *map(self.integers, (starts, ends, axes)))

    def alike(self, other: Written) -> str:
        """Return the name of another value, with its channels and steps as the current one has."""
        current, self.value = self.value, other
        if current.transposed:
            self.channels_first()
        else:
            self.channels_last()
        name, self.value = self.x, current
        return self.steps.as_long_as(current.name, current.spec, name, other.spec)

    def channels_first(self) -> None:
        if self.is_image and not self.transposed:
            self.apply("Transpose", perm=[0, 3, 1, 2])
            self.transposed = True

    def channels_last(self) -> None:
        if self.transposed:
            self.apply("Transpose", perm=[0, 2, 3, 1])
            self.transposed = False

    @contextmanager
    def channels_second(self) -> Iterator[None]:
        """Within this, the channels come right after the batch. An image then stays so."""
        self.channels_first()
        if self.input_spec.steps:
            self.apply("Transpose", perm=[0, 2, 1])
        yield
        if self.input_spec.steps:
            self.apply("Transpose", perm=[0, 2, 1])
