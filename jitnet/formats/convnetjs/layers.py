"""ConvNetJS's layer types as ours: what its saved models and its definitions have in common."""

from jitnet.formats.assembly import RowAssembly
from jitnet.formats.reading import Record, field
from jitnet.graph import as_image
from jitnet.layers import LRN, Activation, Conv, Dense, Maxout
from jitnet.support import Shape, arguments

LOSSES = {"softmax": "cross_entropy", "svm": "svm", "regression": "half_squared_error"}
ACTIVATIONS = "relu", "sigmoid", "tanh"
TYPES = "input", "fc", "conv", "pool", "maxout", "dropout", "lrn", *ACTIVATIONS, *LOSSES
DEFAULT_STRIDES = {"conv": 1, "pool": 2}
TINY_K = 1e-30  # stands in for an LRN's k of 0, with which ConvNetJS gives NaN on zeros


def input_shape(sy: int, sx: int, depth: int) -> Shape:
    return arguments.shape(depth if (sy, sx) == (1, 1) else (sy, sx, depth), "its size")


def window(kind: str, spec: Record) -> tuple[tuple[int, int], int, int]:
    """Return the size, stride and pad of a "conv" or a "pool"."""
    sx = field(spec, "sx", int)
    size = arguments.pair((field(spec, "sy", int, sx), sx), "sx and sy")
    stride = arguments.whole(field(spec, "stride", int, DEFAULT_STRIDES[kind]), "stride")
    return size, stride, arguments.whole(field(spec, "pad", int, 0), "pad", least=0)


def make_image(assembly: RowAssembly) -> None:
    """To ConvNetJS a flat signal is an image of one pixel."""
    assembly.reshape(as_image(assembly.shape))


def set_penalty(layer: Conv | Dense, spec: Record) -> None:
    multiplier = field(spec, "l2_decay_mul", float, 1.0)
    layer.penalty_multiplier = arguments.real(multiplier, "l2_decay_mul", least=0)


def add_plain(assembly: RowAssembly, kind: str, spec: Record, is_last: bool) -> None:
    """Add a layer of one of the types that have no weights, window or dropout."""
    if kind in ACTIVATIONS:
        assembly.add(Activation(kind))
    elif kind == "maxout":
        assembly.add(Maxout(field(spec, "group_size", int, 2)))
    elif kind == "lrn":
        assembly.add(_lrn(spec))
    elif kind in LOSSES:
        assembly.flatten()
        if kind == "softmax" and not (is_last and loss_of(kind, assembly.shape)):
            assembly.add(Activation("softmax"))
    elif kind == "input":
        raise ValueError("only the first layer may be an input.")
    else:
        raise ValueError(f"jitnet does not know this type; it knows {', '.join(TYPES)}.")


def loss_of(last_kind: str, output_shape: Shape) -> str | None:
    """Return the loss that a last layer stands for. A choice among one class has none."""
    return LOSSES.get(last_kind) if output_shape != (1,) or last_kind == "regression" else None


def _lrn(spec: Record) -> LRN:
    """For an even n, ConvNetJS sums over n + 1 channels and still divides by n."""
    n = arguments.whole(field(spec, "n", int), "n")
    size = n // 2 * 2 + 1
    alpha, beta, k = (field(spec, name, float) for name in ("alpha", "beta", "k"))
    return LRN(size, alpha=alpha * (size / n), beta=beta, k=k or TINY_K)
