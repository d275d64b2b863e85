"""The value that a layer's entry works on, and the nodes that it adds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from jitnet.formats.onnx.export.nodes import Nodes
from jitnet.formats.onnx.export.steps import Steps
from jitnet.graph import VARYING, Spec
from jitnet.layers import Layer
from jitnet.support import Shape

# An entry is called with the Writer, the layer, and a Value for each input after the first.
Entries: TypeAlias = dict[type, Callable[..., None]]


class Value(NamedTuple):
    name: str
    spec: Spec
    transposed: bool  # it is an image whose channels come first


class Writer(Nodes):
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
    def value(self) -> Value:
        return Value(self.x, self.input_spec, self.transposed)

    @value.setter
    def value(self, value: Value) -> None:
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

    def alike(self, other: Value) -> str:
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
    def steps_last(self) -> Iterator[None]:
        """Within this, a sequence is (batch, features, steps). Other values stay as they are."""
        if self.input_spec.steps:
            self.apply("Transpose", perm=[0, 2, 1])
        yield
        if self.input_spec.steps:
            self.apply("Transpose", perm=[0, 2, 1])
