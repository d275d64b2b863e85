"""What ONNX Runtime's optimiser makes of a Conv or Gemm and the activation after it."""

from collections.abc import Callable, Sequence

from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators.activations import hard_sigmoid
from jitnet.formats.onnx.reader.operators.arithmetic import activated, added, clipped
from jitnet.formats.onnx.reader.operators.products import gemm
from jitnet.formats.onnx.reader.operators.windows import conv
from jitnet.formats.onnx.reader.tensor import Tensor
from jitnet.support import arguments

PLAIN = "Relu", "Sigmoid", "Tanh"
WITH_NUMBERS: dict[str, Callable[..., Tensor]] = {
    "Clip": clipped,
    "HardSigmoid": hard_sigmoid,
    "LeakyRelu": lambda y, alpha: activated(y, "leaky_relu", alpha),
}


def _finished(node: Node, y: Tensor, numbers: Sequence[float]) -> Tensor:
    name = arguments.choice(node.attribute("activation"), "its activation", [*WITH_NUMBERS, *PLAIN])
    return activated(y, name.lower()) if name in PLAIN else WITH_NUMBERS[name](y, *numbers)


@operator("com.microsoft.FusedConv")
def _fused_conv(node: Node) -> Tensor:
    node.defaults["auto_pad"] = "NOTSET"
    y = conv(node) if (other := node.optional(3)) is None else added(conv(node), other)
    return _finished(node, y, node.attribute("activation_params", []))


@operator("com.microsoft.FusedGemm")
def _fused_gemm(node: Node) -> Tensor:
    node.defaults.update(alpha=1, beta=1)
    numbers = (node.attribute(f"activation_{name}") for name in ("alpha", "beta"))
    return _finished(node, gemm(node), [each for each in numbers if each is not None])
