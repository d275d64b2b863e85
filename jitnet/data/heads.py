"""What a net takes and gives, which is what its data is checked against."""

from collections.abc import Mapping
from typing import NamedTuple

from jitnet.data.targets import Classes
from jitnet.graph import Spec
from jitnet.losses import Loss


class Head(NamedTuple):
    """An output, the loss that trains it, and the labels that it stands for."""

    spec: Spec
    loss: Loss | None
    classes: Classes | None = None

    @property
    def link(self) -> str | None:
        return self.loss._link if self.loss else None


class Signature(NamedTuple):
    inputs: Mapping[str, Spec]
    heads: Mapping[str, Head]
    columns: tuple[str, ...] | None = None  # of the frame that the net was fitted on
