"""What the nodes that read an input take it for: its batch, its channels, and any ids."""

from dataclasses import dataclass, replace

import numpy as np

from jitnet.formats.onnx.reader.file import Body
from jitnet.formats.onnx.reader.node import Node

# ruff: noqa: SIM905
CHANNELS_FIRST = {
    *"Conv ConvTranspose MaxPool AveragePool GlobalAveragePool GlobalMaxPool LRN".split(),
    *"BatchNormalization InstanceNormalization GroupNormalization DepthToSpace".split(),
    *"SpaceToDepth com.microsoft.FusedConv".split(),
}
RECURRENT = "RNN", "LSTM", "GRU"
LOSE_THE_AXES = "Reshape", "Flatten", "Shape", "Size", "Gemm", "Einsum"


@dataclass
class Usage:
    batch: int | None = None
    channels: int | None = None
    is_told: bool = False  # by a window or a recurrent layer
    ids: int = 0
    pad: int | None = None


def usage_of(name: str, rank: int, body: Body) -> Usage:
    """Follow an input's axes, in the model's order, to the nodes that give them a meaning."""
    usage, are_ids = Usage(), {name}
    axes_of: dict[str, list[int | None]] = {name: list(range(rank))}
    for node in body.nodes:
        known = [(n, axes_of[each]) for n, each in enumerate(node.input_names) if each in axes_of]
        if not node.input_names:
            continue
        table = body.constants.get(node.input_names[0])
        if node.op == "Gather" and table is not None and node.input_names[1] in are_ids:
            usage.ids = max(usage.ids, len(np.atleast_1d(table)))
        elif node.input_names[0] in are_ids and node.op != "Shape":
            are_ids.update(node.output_names)
        if not known or usage.is_told or node.op in LOSE_THE_AXES:
            continue
        number, axes = known[0]
        if node.op in CHANNELS_FIRST and number == 0 and len(axes) > 1:
            usage = replace(usage, batch=axes[0], channels=usage.channels or axes[1], is_told=True)
        elif node.op in RECURRENT and len(axes) == 3:
            batch = axes[0 if node.attributes.get("layout") else 1]
            channels = axes[2] if rank == 3 else None
            usage = replace(usage, batch=batch, channels=channels, is_told=True)
        else:
            if node.op == "MatMul" and number == 0 and rank == 3 and axes[-1:] == [2]:
                usage.channels = 2  # whatever follows, such as Keras's layer norm by a pool
            axes_of |= dict.fromkeys(node.output_names, _axes_after(node, number, axes, body))
    return replace(usage, pad=_pad_of(name, body))


def _axes_after(node: Node, number: int, axes: list[int | None], body: Body) -> list[int | None]:
    first, last = (body.constants.get(node.input_names[n]) for n in (0, -1))
    named = node.attributes.get("axes", [] if last is None else np.ravel(last).tolist())
    if node.op == "Transpose":
        order = node.attributes.get("perm", range(len(axes))[::-1])
        return [axes[axis] for axis in order if 0 <= axis < len(axes)]
    if node.op == "Unsqueeze":
        rank, old = len(axes) + len(named), iter(axes)
        return [None if {n, n - rank} & set(named) else next(old, None) for n in range(rank)]
    if node.op == "Gather" and number == 1:
        return [*axes, *[None] * (0 if first is None else first.ndim - 1)]
    if node.op == "Gather":
        named = [node.attributes.get("axis", 0)] if last is not None and not last.ndim else []
    if node.op in ("Squeeze", "Gather") or node.attributes.get("keepdims") == 0:
        return [axis for n, axis in enumerate(axes) if not {n, n - len(axes)} & set(named)]
    return [*axes[:-1], None] if node.op == "MatMul" else axes


def _pad_of(name: str, body: Body) -> int | None:
    """jitnet's own models find their padding by comparing with its id, and move it at once."""
    readers = {node.op: node for node in body.nodes if node.input_names[:1] == [name]}
    if "Equal" not in readers or "GatherElements" not in readers:
        return None
    pad = body.constants.get(readers["Equal"].input_names[1])
    return int(pad.item()) if pad is not None and pad.size == 1 else None
