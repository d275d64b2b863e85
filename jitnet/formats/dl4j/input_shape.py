"""DL4J stores no input shape, but a reshaping step or a dense layer may give it away."""

from collections.abc import Sequence

from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.settings import Typed
from jitnet.formats.reading import field
from jitnet.runtime import ceil_div
from jitnet.support import Shape, arguments

SLIDING = "convolution", "depthwiseconvolution2d", "separableconvolution2d", "subsampling"
ADVICE = "pass input_shape=(height, width, channels)."


def inferred(layers: Sequence[Typed], preprocessors: dict[int, Typed]) -> Shape:
    channels = None
    for number, layer in enumerate(layers):
        if number in preprocessors and all(image := settings.image_shape(preprocessors[number])):
            height, width = (_input_side(layers[:number], image[axis], axis) for axis in (0, 1))
            return arguments.shape((height, width, channels or image[2]), "its input")
        kind = settings.kind_of(layer)
        if kind in ("dense", "output") and number == _count_elementwise(layers):
            return arguments.shape(field(layer.fields, "nin", int), "nin")
        if kind in SLIDING:
            channels = channels or field(layer.fields, "nin", int, None)
    raise ValueError(f"it does not say how large its input is; {ADVICE}")


def _count_elementwise(layers: Sequence[Typed]) -> int:
    """Count the layers at the start that serve flat rows and images alike."""
    kinds = map(settings.kind_of, layers)
    return next(i for i, kind in enumerate(kinds) if kind not in ("activation", "dropout"))


def _input_side(layers: Sequence[Typed], side: int, axis: int) -> int:
    """Follow the least and the greatest side that give this one back to the input."""
    least = most = side
    for layer in reversed(layers):
        kind, spec = settings.kind_of(layer), layer.fields
        if kind in SLIDING:
            size, stride, dilation, pad = settings.window(spec)
            reach = 1 if isinstance(pad, str) else (size[axis] - 1) * dilation[axis] + 1
            first = reach - (0 if isinstance(pad, str) else sum(pad[axis]))
            slack = 0 if spec.get("convolutionMode") == "Strict" else stride[axis] - 1
            least = (least - 1) * stride[axis] + first
            most = (most - 1) * stride[axis] + first + slack
        elif kind == "upsampling2d":
            factor = settings.upsampling(spec)[axis]
            least, most = ceil_div(least, factor), most // factor
        elif kind in ("zeropadding", "cropping2d"):
            name, sign = ("padding", -1) if kind == "zeropadding" else ("cropping", 1)
            cells = sign * sum(settings.margins(spec, name)[axis])
            least, most = least + cells, most + cells
        least = max(least, 1)
    if least != most:
        what = f"from {least} to {most}" if least < most else "of no size"
        raise ValueError(f"its layers fit an input {('height', 'width')[axis]} {what}; {ADVICE}")
    return least
