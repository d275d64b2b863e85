"""What a net takes and gives, which is what its data is checked against."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from jitnet.data.columns import Names
from jitnet.data.targets import Classes
from jitnet.graph import Spec
from jitnet.graph.timing import Timing
from jitnet.layers.values import Input
from jitnet.losses import Loss
from jitnet.support import Shape

T = TypeVar("T")


class Head(NamedTuple):
    """An output, the loss that trains it, and the labels that it stands for."""

    spec: Spec
    loss: Loss | None
    classes: Classes | None = None
    weight: float = 1.0  # of its loss in the net's

    @property
    def link(self) -> str | None:
        return self.loss._link if self.loss else None

    @property
    def target_shape(self) -> Shape:
        """That of one sample's target, or (0,) under a loss that takes none."""
        return self.loss._target_shape(self.spec.shape) if self.loss else self.spec.shape

    @property
    def has_image_targets(self) -> bool:
        """Augmentation moves these with the input."""
        return self.spec.pixels > 1 and len(self.target_shape) == 3


class Signature(NamedTuple):
    """A lone input or output has a name inside too, but users give and get it without one."""

    inputs: Mapping[str, Input]
    heads: Mapping[str, Head]
    names_inputs: bool = False
    names_outputs: bool = False
    # Those of the frames that the net was fitted on, by input and by output.
    input_columns: Mapping[str, Names] = {}
    target_columns: Mapping[str, Names] = {}
    timing: Timing | None = None  # if it takes sequences

    @property
    def scored(self) -> dict[str, Head]:
        """The heads that have a loss."""
        return {name: head for name, head in self.heads.items() if head.loss}

    def for_inputs(self, values: Mapping[str, T]) -> Any:
        """Return something for each input as users get it: a dict, or the lone one."""
        return dict(values) if self.names_inputs else next(iter(values.values()))

    def for_outputs(self, values: Mapping[Any, T]) -> Any:
        return dict(values) if self.names_outputs else next(iter(values.values()))

    def logged_as(self, name: str, measure: str) -> str:
        return f"{name}_{measure}" if len(self.heads) > 1 else measure
