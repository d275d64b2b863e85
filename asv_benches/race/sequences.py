"""The timed sequence networks, described without reference to any library.

Each is a row of stages, which `contenders/*_sequences.py` translate one by one. The sequences of a
net are all equally long. That favours the peers, which would spend time on padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from .graphs import Graph

Cell = Literal["RNN", "LSTM", "GRU"]
GATES = {"RNN": 1, "LSTM": 4, "GRU": 3}


class Extent(NamedTuple):
    """One sample between two stages. Its length is None once it has become a single row."""

    length: int | None
    width: int

    @property
    def rows(self) -> int:
        return self.length or 1


class Stage(ABC):
    @abstractmethod
    def output(self, x: Extent) -> Extent: ...

    def parameters(self, x: Extent) -> int:
        return 0

    def products(self, x: Extent) -> int:
        """Count the multiply-adds of one sample's forward pass."""
        return 0


@dataclass(frozen=True)
class Embed(Stage):
    """A learned row for each id. The width of its input is the number of ids."""

    width: int

    def output(self, x: Extent) -> Extent:
        return Extent(x.length, self.width)

    def parameters(self, x: Extent) -> int:
        return x.width * self.width

    def __str__(self) -> str:
        return f"embed:{self.width}"


@dataclass(frozen=True)
class Linear(Stage):
    """A dense layer on each step, with no activation."""

    units: int

    def output(self, x: Extent) -> Extent:
        return Extent(x.length, self.units)

    def parameters(self, x: Extent) -> int:
        return (x.width + 1) * self.units

    def products(self, x: Extent) -> int:
        return x.rows * x.width * self.units

    def __str__(self) -> str:
        return f"linear:{self.units}"


@dataclass(frozen=True)
class Recur(Stage):
    """A recurrent layer, which gives its last state or the state at every step."""

    cell: Cell
    units: int
    bidirectional: bool = False
    every_step: bool = False

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def gate_width(self) -> int:
        return GATES[self.cell] * self.units

    def output(self, x: Extent) -> Extent:
        return Extent(x.length if self.every_step else None, self.directions * self.units)

    def parameters(self, x: Extent) -> int:
        biases = 2 if self.cell == "GRU" else 1  # the reset gate keeps a GRU's two from merging
        return self.directions * (x.width + self.units + biases) * self.gate_width

    def products(self, x: Extent) -> int:
        return x.rows * self.directions * (x.width + self.units) * self.gate_width

    def __str__(self) -> str:
        name = "bi" * self.bidirectional + self.cell.lower()
        return f"{name}:{self.units}" + ("" if self.every_step else " last")


@dataclass(frozen=True)
class Convolve(Stage):
    """A convolution and a ReLU. With an odd size and a stride of 1, it keeps the length."""

    filters: int
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def pad(self) -> int:
        """The steps of zeros at each end."""
        return self.dilation * (self.size - 1) // 2

    def output(self, x: Extent) -> Extent:
        span = self.dilation * (self.size - 1) + 1
        return Extent((x.rows + 2 * self.pad - span) // self.stride + 1, self.filters)

    def parameters(self, x: Extent) -> int:
        return (self.size * x.width + 1) * self.filters

    def products(self, x: Extent) -> int:
        return self.output(x).rows * self.size * x.width * self.filters

    def __str__(self) -> str:
        stride = f"s{self.stride}" if self.stride > 1 else ""
        dilation = f"d{self.dilation}" if self.dilation > 1 else ""
        return f"conv{self.size}{stride}{dilation}:{self.filters}"


@dataclass(frozen=True)
class Pool(Stage):
    """The maximum or mean of each `size` steps or, without a size, of all of them as one row."""

    how: Literal["max", "mean"]
    size: int | None = None

    def output(self, x: Extent) -> Extent:
        return Extent(x.rows // self.size if self.size else None, x.width)

    def __str__(self) -> str:
        return f"{self.how}:{self.size or 'all'}"


@dataclass(frozen=True)
class Transform(Stage):
    """Learned positions, transformer blocks and a layer norm.

    A block has its norms first, and a GELU between dense layers four times as wide as its input.
    """

    blocks: int
    heads: int
    causal: bool

    def output(self, x: Extent) -> Extent:
        return x

    def parameters(self, x: Extent) -> int:
        weights, biases, norm = 12 * x.width**2, 9 * x.width, 2 * x.width
        return x.rows * x.width + self.blocks * (weights + biases + 2 * norm) + norm

    def products(self, x: Extent) -> int:
        pairs = x.rows * (x.rows + 1) // 2 if self.causal else x.rows**2
        return self.blocks * (12 * x.rows * x.width**2 + 2 * pairs * x.width)

    def __str__(self) -> str:
        return f"{'causal-' * self.causal}blocks:{self.blocks} heads:{self.heads}"


@dataclass(frozen=True, kw_only=True)
class SequenceNet(Graph):
    """`hidden`, and then logits for each row that it gives: one for a sample, or one for a step.

    A sample has `length` steps. Each is `inputs` features or, before an `Embed`, one of that many
    ids. With `compiled`, `torch.compile` joins the peers.
    """

    length: int
    inputs: int
    hidden: tuple[Stage, ...]
    compiled: bool = False

    @property
    def takes_ids(self) -> bool:
        return isinstance(self.hidden[0], Embed)

    def stages(self) -> Iterator[tuple[Stage, Extent]]:
        """Yield every stage, the logits included, with the extent of its input."""
        x = Extent(self.length, self.inputs)
        for stage in (*self.hidden, Linear(self.classes)):
            yield stage, x
            x = stage.output(x)

    def parameters(self) -> int:
        return sum(stage.parameters(x) for stage, x in self.stages())

    def check_parameters(self, library: str, count: int) -> None:
        """Hold every contender to one count, so that none can race a different net."""
        if count != self.parameters():
            raise RuntimeError(
                f"{library} built {count} parameters, but the net has {self.parameters()}; "
                f"correct its translation of: {self}"
            )

    def data(self, batches: int) -> tuple[np.ndarray, np.ndarray]:
        rng, samples = np.random.default_rng(0), batches * self.batch
        if self.takes_ids:
            x = rng.integers(self.inputs, size=(samples, self.length))
        else:
            x = rng.standard_normal((samples, self.length, self.inputs), np.float32)
        *_, (_, last) = self.stages()
        labels = (samples, last.length) if last.length else samples
        return x, rng.integers(self.classes, size=labels)  # to be learned by heart

    def train_flops(self) -> int:
        first, given = next(self.stages())
        if isinstance(first, Recur):
            without_dx = given.rows * given.width * first.directions * first.gate_width
        else:
            without_dx = first.products(given)
        forward = sum(stage.products(x) for stage, x in self.stages())
        return 2 * self.batch * (3 * forward - without_dx)

    def __str__(self) -> str:
        step = f"{self.inputs} {'ids' if self.takes_ids else 'features'}"
        stages = " ".join(str(stage) for stage, _ in self.stages())
        return f"batch {self.batch} of {self.length} steps, {step}, {stages}"


SEQUENCES = {
    "gru": SequenceNet(
        length=50, inputs=3, hidden=(Recur("GRU", 32),), classes=6, batch=32, steps=40
    ),
    "lstm": SequenceNet(
        length=64, inputs=32, hidden=(Recur("LSTM", 128),), classes=6, batch=32, steps=6
    ),
    "text": SequenceNet(
        length=80,
        inputs=20_000,
        hidden=(Embed(64), Recur("LSTM", 64, bidirectional=True)),
        classes=6,
        batch=32,
        steps=6,
    ),
    "conv1d": SequenceNet(
        length=128,
        inputs=9,
        hidden=(Convolve(64, 5), Convolve(64, 5), Pool("max", 2), Convolve(64, 3), Pool("mean")),
        classes=6,
        batch=64,
        steps=6,
    ),
    "gpt": SequenceNet(
        length=64,
        inputs=65,
        hidden=(Embed(128), Transform(blocks=4, heads=4, causal=True)),
        classes=65,
        batch=12,
        steps=3,
        compiled=True,
    ),
}
