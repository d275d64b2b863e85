"""Layers, each with the tensors that will fill it once the net is built."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from jitnet.formats.assembly import GraphAssembly
from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.tensors import Tensors
from jitnet.layers import Dense, Dropout, Layer, LayerNorm
from jitnet.layers.values import Value
from jitnet.net import Net
from jitnet.runtime import Floats

Fill: TypeAlias = Callable[[Floats], None]  # overwrites one of a layer's `params`
Fills: TypeAlias = dict[str, Fill]


class Builder:
    """Every size is checked against a tensor's header as it is used. No weight is read before
    `net`, and then each goes straight to its place, so that the model is in memory only once.
    """

    def __init__(self, config: Config, tensors: Tensors) -> None:
        self.config, self.tensors = config, tensors
        self._fills: dict[Layer, Mapping[str, Fill]] = {}

    def add(self, layer: Layer, x: Value, fills: Mapping[str, Fill]) -> Value:
        self._fills[layer] = fills
        return layer(x)

    def transposed(self, name: str, inputs: int, units: int) -> Fill:
        """PyTorch keeps a matrix as (units, inputs)."""
        tensor = self.tensors.take(name, (units, inputs))

        def fill(out: Floats) -> None:
            out[...] = tensor.values().T

        return fill

    def vector(self, name: str, size: int) -> Fill:
        return self.tensors.take(name, (size,)).fill

    def dense_fills(self, name: str, inputs: int, units: int, bias: bool = True) -> Fills:
        fills = {"W": self.transposed(f"{name}.weight", inputs, units)}
        return fills | {"b": self.vector(f"{name}.bias", units)} if bias else fills

    def norm_fills(self, name: str, width: int) -> Fills:
        gamma, beta = (self.vector(f"{name}.{part}", width) for part in ("weight", "bias"))
        return {"gamma": gamma, "beta": beta}

    def dense(
        self, x: Value, name: str, units: int, activation: str | None = None, bias: bool = True
    ) -> Value:
        fills = self.dense_fills(name, x.shape[-1], units, bias)
        return self.add(Dense(units, activation=activation, bias=bias), x, fills)

    def norm(self, x: Value, name: str) -> Value:
        return self.add(LayerNorm(eps=self.config.eps), x, self.norm_fills(name, x.shape[-1]))

    def net(self, inputs: Any, output: Value, classes: Any) -> Net:
        net = GraphAssembly().net(inputs, output, self.tensors.size, self.config.loss, classes)
        for layer, fills in self._fills.items():
            for name, view in layer.params.items():
                fills[name](view)
        return net


def dropped(x: Value, rate: float) -> Value:
    return Dropout(rate)(x) if rate else x
