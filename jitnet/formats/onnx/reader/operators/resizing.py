"""Resizing, by the nearest pixel or by blending."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators.products import product
from jitnet.formats.onnx.reader.operators.windows import over_image
from jitnet.formats.onnx.reader.sizes import require_room
from jitnet.formats.onnx.reader.tensor import Cells, Tensor
from jitnet.support import arguments

# Where outputs lie among the input's pixels, given their numbers, the scale and the input's side.
GRIDS: dict[str, Callable[[Cells, np.float32, int], Cells]] = {
    "asymmetric": lambda at, scale, _: at / scale,
    "half_pixel": lambda at, scale, _: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, _: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "tf_half_pixel_for_nn": lambda at, scale, _: (at + 0.5) / scale,
    "align_corners": lambda at, _, side: at * (side - 1) / max(len(at) - 1, 1),
}
ROUNDINGS: dict[str, Callable[[Cells], Cells]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@operator("Upsample", "Resize")
def _resize_by_scales(node: Node) -> Tensor:
    scales = dict(enumerate(node.setting("scales", 1)))
    if min(scales.values()) < 1 and node.attribute("mode") == "nearest":
        raise ValueError("runtimes differ on shrinking before opset 11; export with a later one.")
    return _resized(node, scales, {}, "asymmetric", "floor")


@operator("Resize", since=11)
def _resize(node: Node) -> Tensor:
    x = node[0]
    axes = [x.axis(axis) for axis in node.attribute("axes", range(x.rank))]
    grid = arguments.choice(node.attribute("coordinate_transformation_mode"), "its grid", GRIDS)
    rounding = arguments.choice(node.attribute("nearest_mode"), "its nearest_mode", ROUNDINGS)
    node.ignore(1, "extrapolation_value")  # they serve only a grid that crops
    scales, sizes = node.setting("scales", 2), node.setting("sizes", 3)
    if not sizes:
        return _resized(node, dict(zip(axes, scales, strict=True)), {}, grid, rounding)
    wanted = dict(zip(axes, sizes, strict=True))
    x.require_fixed(*(axis for axis, size in wanted.items() if size != x.shape[axis]))
    implied = {axis: size / x.shape[axis] for axis, size in wanted.items()}
    return _resized(node, implied, wanted, grid, rounding)


def _resized(
    node: Node, scales: dict[int, float], sizes: dict[int, int], grid: str, rounding: str
) -> Tensor:
    x, steepness = node[0], node.attribute("cubic_coeff_a", 0)
    mode = arguments.choice(node.attribute("mode"), "its mode", ["nearest", "linear", "cubic"])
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
            return over_image(x, layers.Upsample(factor, mode="bilinear", align_corners=aligns))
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


def _blends(places: Cells, side: int, mode: str, steepness: float) -> Cells:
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
