"""Convolutions, pools and resizing, over images or along sequences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.windows import reach_of
from jitnet.formats.onnx.reader.arranging import as_sequence
from jitnet.formats.onnx.reader.node import OnnxNode, idiom, operator
from jitnet.formats.onnx.reader.operators.arithmetic import reduced
from jitnet.formats.onnx.reader.operators.layout import padded, require_filling
from jitnet.formats.onnx.reader.operators.products import product
from jitnet.formats.onnx.reader.tracked import ZERO, Array, Tracked, is_free, require_room
from jitnet.kernels.sequence.steps import Slide

AUTO_PADS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"
POOLS: dict[str, tuple[type, type]] = {
    "MaxPool": (layers.MaxPool1D, layers.MaxPool),
    "AveragePool": (layers.AvgPool1D, layers.AvgPool),
}


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def given_slides(node: OnnxNode, sizes: Sequence[int]) -> list[Slide]:
    """Return a slide for each axis after the channels, with the pads that the node lists."""
    rank, ones = len(sizes), [1] * len(sizes)
    if rank not in (1, 2):
        raise ValueError(f"its window has {rank} axes, and jitnet's have one or two.")
    if list(node.attribute("kernel_shape", sizes)) != list(sizes):
        raise ValueError("its kernel_shape is not that of its weights.")
    pads = node.attribute("pads", [0] * 2 * rank)
    columns = sizes, node.attribute("strides", ones), node.attribute("dilations", ones)
    slides = [Slide(*each) for each in zip(*columns, pads[:rank], pads[rank:], strict=True)]
    if any(min(slide[:3]) < 1 or min(slide[3:]) < 0 for slide in slides):
        raise ValueError("its sizes, strides and dilations must be above 0, and no pad below 0.")
    return slides


def _slides(node: OnnxNode, sizes: Sequence[int]) -> list[Slide]:
    """The same, with any `auto_pad` worked out."""
    auto_pad = node.choice("auto_pad", AUTO_PADS)
    slides = given_slides(node, sizes)
    for number, (slide, side) in enumerate(zip(slides, node[0].shape[2:], strict=True)):
        if auto_pad.startswith("SAME"):
            depends = is_free(side) and slide.stride > 1
            spare = slide.stride if depends else (side - 1) % slide.stride + 1
            if reach_of(slide) - spare < -1 or (depends and auto_pad == "SAME_LOWER"):
                raise ValueError("runtimes differ on its auto_pad at this stride; give it pads.")
            total = max(reach_of(slide) - spare, 0)
            before, after = (-1, -1) if depends else _halves(total, auto_pad)
            slides[number] = slide._replace(before=before, after=after)
    return slides


def _geometry(x: Tracked, slides: list[Slide]) -> dict[str, Any]:
    """Return a layer's size, stride and pad: one of each along a sequence, or pairs on an image."""
    sizes, strides, *_ = zip(*slides, strict=True)
    pads = tuple("same" if slide.before < 0 else (slide.before, slide.after) for slide in slides)
    if len(slides) == 1:
        return {"size": sizes[0], "stride": strides[0], "pad": pads[0]}
    x.require_fixed(2, 3)
    return {"size": sizes, "stride": strides, "pad": pads}


def _by_windows(x: Tracked, layer: Any, **weights: Array) -> Tracked:
    """x is (batch, channels, height, width) or (batch, channels, steps)."""
    # Samples must lie along the first axis, and nothing else may.
    x.require_fixed(*(free.axis for free in x.free_axes if free.is_batch and free.axis))
    x.require_fixed(1)
    if x.array.shape[0] > 1 or (x.steps and x.steps.axis == 0):
        raise ValueError(
            "it takes several images or sequences from each sample, and no layer does."
        )
    if x.rank == 4 or not x.is_along_steps(2):
        x.require_fixed(*range(2, x.rank))
    order = [0, *range(2, x.rank), 1]
    x = replace(x, channels=1).transposed(order)
    source = as_sequence(x, x.array[0]).then(layer, **weights)
    y = x.holding(source, (1, 1, *source.shape) if source.varies else (1, *source.shape))
    y = y.with_steps(x.steps and x.steps.slid(layer._slide))
    return y.transposed(np.argsort(order).tolist())


def _filters(w: Array, b: Array | None) -> dict[str, Array]:
    """Return a convolution's arrays, with the window's axes first."""
    return {"W": np.moveaxis(w, (0, 1), (-1, -2))} | ({} if b is None else {"b": b})


def _steps_side(x: Tracked, slides: list[Slide]) -> int | None:
    """Exporters make a sequence an image, whose other side a window covers at once.

    Return which side of the window goes along the steps, if x is such an image.
    """
    for side, other in ((0, 1), (1, 0)) if len(slides) == 2 else ():
        across = slides[other]
        is_covered = across.size == reach_of(across) == x.shape[2 + other] and not any(across[3:])
        is_sequence = x.is_along_steps(2 + side) or (x.computed.spec.steps and across.size == 1)
        if is_covered and is_sequence:
            return side
    return None


def convolved(x: Tracked, slides: list[Slide], groups: int, w: Array, b: Array | None) -> Tracked:
    """w is (filters, channels / groups, *sizes)."""
    if x.shape[1] != w.shape[1] * groups or (b is not None and b.shape != w.shape[:1]):
        raise ValueError("its weights do not fit its input's channels, or its bias its weights.")
    if (side := _steps_side(x, slides)) is not None:
        order = [0, 1, 3 - side, 2 + side]
        batch, channels, across, length = (x := x.transposed(order)).shape
        x = x.reshaped([batch, channels * across, length])
        w = w.transpose(order).reshape(len(w), -1, slides[side].size)
        return convolved(x, [slides[side]], groups, w, b).unsqueezed(3 - side)
    options = _geometry(x, slides)
    options.update(groups=groups, bias=b is not None)
    if len(slides) == 1:
        layer: layers.Layer = layers.Conv1D(len(w), dilation=slides[0].dilation, **options)
    else:
        layer = layers.Conv(len(w), dilation=(slides[0].dilation, slides[1].dilation), **options)
    return _by_windows(x, layer, **_filters(w, b))


@operator("Conv")
def conv(node: OnnxNode) -> Tracked:
    x, w, b, groups = node[0], node.weights(1), node.optional_weights(2), node.attribute("group", 1)
    slides = _slides(node, w.shape[2:])
    is_plain = b is None and all(slide[:3] == (1, 1, 1) for slide in slides)
    if is_plain and w.shape[:2] == (groups, 1) and groups == x.shape[1] and (w == 1).all():
        return _zero_padded(replace(x, channels=1), slides)  # as jitnet writes a Pad
    if any(slide.after for slide in slides):
        require_filling(x, 0)
    return convolved(x, slides, groups, w, b)


def _zero_padded(x: Tracked, slides: list[Slide]) -> Tracked:
    for axis, slide in enumerate(slides, 2):
        if slide.before < 0:
            x.require_fixed(axis)
        x = padded(x, axis, slide.before, slide.after)
    return x


@operator("ConvTranspose")
def _conv_transpose(node: OnnxNode) -> Tracked:
    x, w, b, groups = node[0], node.weights(1), node.optional_weights(2), node.attribute("group")
    x.require_fixed(*range(1, x.rank))
    slides, extras = _spreads(node, given_slides(node, w.shape[2:]))
    if x.shape[1] != len(w):
        raise ValueError("its weights do not fit its input's channels.")
    overshoots = any(extra >= slide.stride for slide, extra in zip(slides, extras, strict=True))
    if groups > 1 or overshoots or any(slide.dilation > 1 for slide in slides):
        # It is a convolution by the mirrored filters, of the input with zeros between its pixels.
        for axis, (slide, extra) in enumerate(zip(slides, extras, strict=True), 2):
            require_room([length := (x.shape[axis] - 1) * slide.stride + 1])
            places = np.full(length, ZERO)
            places[:: slide.stride] = range(x.shape[axis])
            edge = reach_of(slide) - 1
            x = padded(x.taken(places, axis), axis, edge - slide.before, edge - slide.after + extra)
        w = np.flip(w, tuple(range(2, w.ndim))).reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
        plain = [Slide(slide.size, 1, slide.dilation, 0, 0) for slide in slides]
        return convolved(x, plain, groups, w.reshape(-1, *w.shape[2:]), b)
    if is_sequence := len(slides) == 1:
        x, w = x.unsqueezed(2), w[:, :, None]
        slides, extras = [Slide(1, 1, 1, 0, 0), *slides], [0, *extras]
    options = _geometry(x, slides)
    options.update(output_pad=tuple(extras), bias=b is not None)
    y = _by_windows(x, layers.ConvTranspose(w.shape[1], **options), **_filters(w, b))
    return y.squeezed(2) if is_sequence else y


def _spreads(node: OnnxNode, slides: list[Slide]) -> tuple[list[Slide], list[int]]:
    """Return a transposed convolution's slides, and the pixels added at the end of each axis."""
    auto_pad = node.choice("auto_pad", AUTO_PADS)
    sides, extras = node[0].shape[2:], list(node.attribute("output_padding", [0] * len(slides)))
    same = [side * slide.stride for side, slide in zip(sides, slides, strict=True)]
    wanted = node.attribute("output_shape", same if auto_pad.startswith("SAME") else [])
    for number, size in enumerate(wanted[-len(slides) :]):
        slide = slides[number]
        total = (sides[number] - 1) * slide.stride + reach_of(slide) + extras[number] - size
        if total < 0 and wanted is same:
            raise ValueError("runtimes differ on its auto_pad at this stride; give it pads.")
        before, after = _halves(max(total, 0), auto_pad)
        slides[number] = slide._replace(before=before, after=after)
        extras[number] += max(-total, 0)
    return slides, extras


def _overhang(slide: Slide, side: int) -> int:
    """Return how far `ceil_mode` lets the last window reach beyond the padding."""
    spare = slide.before + side + slide.after - slide.size
    last = -(spare // -slide.stride) * slide.stride
    return 0 if last >= slide.before + side else last - spare


def _is_bare(node: OnnxNode) -> bool:
    """Whether a pool visits every place, and has no pads or gaps."""
    node.ignore("count_include_pad", "ceil_mode")
    gaps = {*node.attribute("strides", []), *node.attribute("dilations", [])}
    return gaps <= {1} and not any(node.attribute("pads", []))


@operator(*POOLS)
def _pool(node: OnnxNode) -> Tracked:
    x, sizes, op = node[0], node.attribute("kernel_shape"), node.op
    if sizes[1:] == [1, 1] and _is_bare(node):
        # PyTorch's LocalResponseNorm pools the channels so, as the first of three axes.
        x.require_fixed(2, 3, 4)
        rows = x.reshaped([*x.shape[:3], math.prod(x.shape[3:])])
        y = _pooled(rows, [Slide(sizes[0], 1, 1, 0, 0), Slide(1, 1, 1, 0, 0)], op)
        return y.reshaped([*y.shape[:3], *x.shape[3:]])
    slides = _slides(node, sizes)
    node.ignore("storage_order")
    if any(slide.dilation > 1 for slide in slides):
        raise ValueError("jitnet's pools have no dilation.")
    overhangs = [0] * len(slides)
    if node.attribute("ceil_mode"):
        x.require_fixed(*(axis for axis, slide in enumerate(slides, 2) if slide.stride > 1))
        overhangs = [_overhang(*each) for each in zip(slides, x.shape[2:], strict=True)]
    if node.attribute("count_include_pad"):
        x = _zero_padded(x, slides)
        slides = [slide._replace(before=0, after=0) for slide in slides]
    elif any(slide.after for slide in slides):
        require_filling(x, -math.inf if op == "MaxPool" else None)
    slides = [s._replace(after=s.after + more) for s, more in zip(slides, overhangs, strict=True)]
    return _pooled(x, slides, op)


def _pooled(x: Tracked, slides: list[Slide], op: str) -> Tracked:
    if (side := _steps_side(x, slides)) is not None and x.shape[3 - side] == 1:
        return _pooled(x.squeezed(3 - side), [slides[side]], op).unsqueezed(3 - side)
    of_steps, of_image = POOLS[op]
    return _by_windows(x, (of_steps if len(slides) == 1 else of_image)(**_geometry(x, slides)))


@idiom(("MaxPool:pool", ("Pad:pad", "x", ..., {"mode": "constant"}), {"auto_pad": "NOTSET"}))
def _pool_of_padded(pool: OnnxNode, pad: OnnxNode, x: Tracked) -> Tracked | None:
    """Padding by -inf is what a max pool's own pads are."""
    (value,), amounts = pad.setting("value", 2, [0]) or [0], pad.setting("pads", 1)
    if value > np.finfo(np.float32).min or pad.optional(3) or pool.attribute("ceil_mode"):
        return None
    by_axis = np.reshape(amounts, (2, x.rank))
    pads = by_axis[:, 2:].ravel() + pool.attribute("pads", 0)
    sizes = np.tile(pool.attribute("kernel_shape"), 2)
    if by_axis.min() < 0 or by_axis[:, :2].any() or (pads >= sizes).any():
        return None
    return _pool(replace(pool, inputs=[x], attributes=pool.attributes | {"pads": pads.tolist()}))


@operator("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Tracked:
    x = replace(node[0], channels=1)
    return reduced(x, range(2, x.rank), "max" if node.op == "GlobalMaxPool" else "mean")


# Where outputs lie among the input's pixels, given their numbers, the scale and the input's side.
GRIDS: dict[str, Callable[[Array, np.float32, int], Array]] = {
    "asymmetric": lambda at, scale, _: at / scale,
    "half_pixel": lambda at, scale, _: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, _: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "tf_half_pixel_for_nn": lambda at, scale, _: (at + 0.5) / scale,
    "align_corners": lambda at, _, side: at * (side - 1) / max(len(at) - 1, 1),
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@operator("Upsample", "Resize")
def _resize_by_scales(node: OnnxNode) -> Tracked:
    scales = dict(enumerate(node.setting("scales", 1)))
    if min(scales.values()) < 1 and node.attribute("mode") == "nearest":
        raise ValueError("runtimes differ on shrinking before opset 11; export with a later one.")
    return _resized(node, scales, {}, "asymmetric", "floor")


@operator("Resize", since=11)
def _resize(node: OnnxNode) -> Tracked:
    x = node[0]
    axes = [x.axis(axis) for axis in node.attribute("axes", range(x.rank))]
    grid = node.choice("coordinate_transformation_mode", GRIDS)
    rounding = node.choice("nearest_mode", ROUNDINGS)
    node.ignore(1, "extrapolation_value")  # they serve only a grid that crops
    scales, sizes = node.setting("scales", 2), node.setting("sizes", 3)
    if not sizes:
        return _resized(node, dict(zip(axes, scales, strict=True)), {}, grid, rounding)
    wanted = dict(zip(axes, sizes, strict=True))
    x.require_fixed(*(axis for axis, size in wanted.items() if size != x.shape[axis]))
    implied = {axis: size / x.shape[axis] for axis, size in wanted.items()}
    return _resized(node, implied, wanted, grid, rounding)


def _resized(
    node: OnnxNode, scales: dict[int, float], sizes: dict[int, int], grid: str, rounding: str
) -> Tracked:
    x, steepness = node[0], node.attribute("cubic_coeff_a", 0)
    mode = node.choice("mode", ["nearest", "linear", "cubic"])
    scales = {axis: scale for axis, scale in scales.items() if scale != 1}
    x.require_fixed(*scales)
    exacts = {n: sizes.get(n, np.float32(by) * np.float32(x.shape[n])) for n, by in scales.items()}
    if scales and all(int(exact) == x.shape[axis] for axis, exact in exacts.items()):
        raise ValueError("runtimes differ on scales that change no size; give it sizes.")
    if x.rank == 4 and scales.keys() <= {2, 3}:
        x, down, across = replace(x, channels=1), scales.get(2, 1), scales.get(3, 1)
        is_usual = grid in ("half_pixel", "pytorch_half_pixel", "align_corners")
        if mode == "linear" and is_usual and down % 1 == across % 1 == 0:
            factor, aligns = (int(down), int(across)), grid == "align_corners"
            return _by_windows(x, layers.Upsample(factor, mode="bilinear", align_corners=aligns))
    for axis, scale in scales.items():
        side, exact = x.shape[axis], exacts[axis]
        if grid == "align_corners" and exact != int(exact):
            raise ValueError("runtimes differ on align_corners at this scale; give it sizes.")
        require_room([size := int(exact), 1 if mode == "nearest" else side])
        # In float32, as runtimes work, since rounding decides between two equally near pixels.
        places = GRIDS[grid](np.arange(size, dtype=np.float32), np.float32(scale), side)
        if mode == "nearest":
            x = x.taken(np.clip(ROUNDINGS[rounding](places), 0, side - 1).astype(int), axis)
        else:
            x = product(x, _blends(places, side, mode, steepness), axis, trainable=False)
    return x


def _blends(places: Array, side: int, mode: str, steepness: float) -> Array:
    """Return each input pixel's weight in each output. Pixels beyond an edge repeat it."""
    weights = np.zeros((side, len(places)))
    for offset in (-1, 0, 1, 2):
        pixels = np.floor(places).astype(int) + offset
        gap = np.abs(places.astype(np.float64) - pixels)
        near = (steepness + 2) * gap**3 - (steepness + 3) * gap**2 + 1
        cubic = np.where(gap <= 1, near, steepness * (gap - 1) * (gap - 2) ** 2)
        shares = cubic if mode == "cubic" else np.maximum(1 - gap, 0)
        np.add.at(weights, (np.clip(pixels, 0, side - 1), np.arange(len(places))), shares)
    return weights
