"""DL4J's JSON, which spells one thing in up to three ways, depending on the release."""

import reprlib
from typing import Any, NamedTuple

from jitnet.formats.reading import Record, field
from jitnet.layers import Activation
from jitnet.support import Margins, arguments

ACTIVATIONS = {
    **{name: name for name in "cube elu hardtanh identity mish relu relu6 selu".split()},  # noqa: SIM905
    **{name: name for name in ("sigmoid", "softmax", "softplus", "softsign", "tanh")},
    "hardsigmoid": "hardsigmoid",  # whose input must be scaled
    "lrelu": "leaky_relu",
    "leakyrelu": "leaky_relu",
    "swish": "silu",
}
LOSSES = {
    **dict.fromkeys(("mcxent", "sparsemcxent", "negativeloglikelihood"), "cross_entropy"),
    **dict.fromkeys(("xent", "binaryxent"), "binary_cross_entropy"),
    **dict.fromkeys(("mse", "l2", "squaredloss"), "mse"),
    **dict.fromkeys(("mae", "l1", "meanabsoluteerror"), "mae"),
    **dict.fromkeys(("kld", "kldivergence"), "kl_divergence"),
    "hinge": "hinge",
    "squaredhinge": "squared_hinge",
    "poisson": "poisson",
    "cosineproximity": "cosine",
}

# The first of these that a layer has says where its channels are.
FORMAT_KEYS = "rnnDataFormat outputFormat cnn2dDataFormat cnn2DFormat dataFormat format".split()  # noqa: SIM905


class Typed(NamedTuple):
    """An object of some Java class."""

    name: str  # as the file has it
    fields: Record

    def key(self, prefix: str = "", suffix: str = "") -> str:
        """Return the name in the form that all releases share."""
        return self.name.lower().replace("_", "").removeprefix(prefix).removesuffix(suffix)


def typed(value: Any) -> Typed:
    """Read "name", {"name": {fields}} or {"@class": "package.Name", fields}."""
    if isinstance(value, str):
        return Typed(value, {})
    if isinstance(value, dict) and "@class" in value:
        return Typed(field(value, "@class", str).rpartition(".")[2], value)
    if isinstance(value, dict) and len(value) == 1:
        (name,) = value
        return Typed(name, field(value, name, dict))
    raise ValueError(f"expected an object with its class, got {reprlib.repr(value)}.")


def number(spec: Record, name: str) -> float | None:
    """Read a number that may be unset, which is null or "NaN"."""
    return None if spec.get(name) == "NaN" else field(spec, name, float, None)


def activation(spec: Record, role: str = "activationFn") -> Activation:
    function = typed(spec.get(role) or field(spec, "activationFunction", str))
    name = ACTIVATIONS.get(function.key(prefix="activation"))
    if name is None:
        raise ValueError(
            f"jitnet has no activation that computes what DL4J's {function.name} does."
        )
    options = {key: number(function.fields, key) for key in ("max", "threshold", "negativeSlope")}
    match list(options.values()):
        case [None, None | 0, None | 0]:
            alpha = number(function.fields, "alpha")
            usual = {"leaky_relu": 0.01, "elu": 1.0}.get(name, alpha)
            return Activation(name, alpha=None if alpha == usual else alpha)
        case [6, None | 0, None | 0]:
            return Activation("relu6")
        case [None, None | 0, slope]:
            return Activation("leaky_relu", alpha=slope)
    raise ValueError(f"jitnet has no activation like DL4J's {function.name} with {options}.")


def require_no_layer_norm(spec: Record) -> None:
    if field(spec, "hasLayerNorm", bool, False):
        raise ValueError("jitnet cannot read its layer norm, hasLayerNorm.")


def channels_last(spec: Record) -> bool:
    key = next((key for key in FORMAT_KEYS if spec.get(key) is not None), "format")
    form = arguments.choice(field(spec, key, str, "NCHW"), key, ["NCHW", "NHWC", "NCW", "NWC"])
    return form.endswith("C")


class WindowSettings(NamedTuple):
    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    pad: Margins | str


def window(spec: Record) -> WindowSettings:
    size, stride, dilation = (
        arguments.pair(field(spec, name, list, default), name)
        for name, default in (("kernelSize", None), ("stride", 1), ("dilation", 1))
    )
    mode = field(spec, "convolutionMode", str, "Truncate")
    arguments.choice(mode, "convolutionMode", ["Same", "Strict", "Truncate"])
    return WindowSettings(
        size, stride, dilation, "same" if mode == "Same" else margins(spec, "padding")
    )


def window_of_steps(spec: Record, causal: bool = False) -> WindowSettings:
    """Read a 1-D window as one that is one column wide. With `causal`, that mode is allowed."""
    usual = {"kernelSize": 1, "stride": 1, "dilation": 1, "padding": 0}
    column = {key: [*field(spec, key, list)[:1], usual[key]] for key in usual if spec.get(key)}
    if causal and spec.get("convolutionMode") == "Causal":
        return window(column)._replace(pad="causal")
    return window(spec | column)


def ends(spec: Record, name: str) -> tuple[int, int]:
    return arguments.pair(field(spec, name, list), name, least=0)


def margins(spec: Record, name: str) -> Margins:
    """Read [vertical, horizontal] or [top, bottom, left, right]."""
    cells = field(spec, name, list, [0, 0])
    return arguments.margins([cells[:2], cells[2:]] if len(cells) == 4 else cells, name)


def upsampling(spec: Record) -> tuple[int, int]:
    return arguments.pair(field(spec, "size", object), "size")


def image_shape(preprocessor: Record) -> tuple[int, int, int]:
    height, width, channels = (
        field(preprocessor, name, int, 0) for name in ("inputHeight", "inputWidth", "numChannels")
    )
    return height, width, channels
