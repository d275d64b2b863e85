"""A growing list of ONNX nodes and constants, each known by the name of its value."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Nodes:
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
