"""DL4J stores no input shape, but what each layer needs can be followed back to the inputs."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.conversion import flat_order
from jitnet.formats.dl4j.converters import FORMS
from jitnet.formats.dl4j.description import DENSE, FOLD, UNFOLD, Vertex
from jitnet.formats.reading import field
from jitnet.layers.values import Input
from jitnet.runtime import ceil_div
from jitnet.support import Shape, arguments, blaming

Side = tuple[int, int]  # the least and the most that fit
AXES = {"image": ("height", "width"), "sequence": ("length",)}
SHAPES = {"image": "(height, width, channels)", "sequence": "(steps, features)", "flat": "features"}


class Need(NamedTuple):
    """What a value's readers say of it. Whatever is false is unknown."""

    form: str = ""
    depth: int = 0
    sides: tuple[Side, ...] = ()
    channels_last: bool = False
    ids: int = 0
    takes_rows: bool = False  # of an image: DL4J also takes it flattened


def needs_of(vertices: list[Vertex]) -> dict[Hashable, Need]:
    needs: dict[Hashable, Need] = defaultdict(Need)
    for vertex in reversed(vertices):
        with blaming(vertex.label):
            need = _before(vertex, needs[vertex.name])
        for source in vertex.sources:
            needs[source] = _both(need, needs[source])
    return needs


def input_for(need: Need, given: Shape | None, advice: str) -> Input:
    """`advice` says how to pass a shape, which takes the place of its {}."""
    if given is None:
        given = _only_shape(need, advice.replace("{}", SHAPES[need.form or "image"]))
        # A net takes rows for images and images for rows, so a wrong guess would go unnoticed.
        if need.takes_rows and flat_order(given, need.channels_last) is not None:
            raise ValueError(
                "DL4J took flat rows with the channels first. For those, "
                f"{advice.replace('{}', str(math.prod(given)))} For images with the channels "
                f"last, {advice.replace('{}', str(given))}"
            )
    elif need.ids and given[need.form == "sequence" :] not in ((), (1,), (1, 1)):
        raise ValueError(f"it takes one id at a time, but input_shape is {given}.")
    elif need.form == "sequence" and not need.ids and given[2:] not in ((), (1,)):
        raise ValueError(f"it takes (steps, features), but input_shape is {given}.")
    if need.form != "sequence":
        return Input(ids=need.ids) if need.ids else Input(given)
    if need.ids:
        return Input(ids=need.ids, sequence=True, steps=given[0] if given else None)
    return Input(given[:2][-1], sequence=True, steps=given[0] if len(given) > 1 else None)


def _only_shape(need: Need, advice: str) -> Shape:
    if not (need.depth or need.ids) or (need.form == "image" and not need.sides) or not need.form:
        raise ValueError(f"it does not say how large its input is; {advice}")
    sides = []
    for axis, (least, most) in zip(AXES.get(need.form, ()), need.sides, strict=False):
        if least != most:
            what = f"from {least} to {most}" if least < most else "of no size"
            raise ValueError(f"its layers fit an input {axis} {what}; {advice}")
        sides.append(least)
    return tuple(sides) if need.ids else (*sides, need.depth)


def _both(a: Need, b: Need) -> Need:
    if a.form and b.form and a.form != b.form:  # a dense layer can flatten for itself
        return b if a.form == "flat" else a
    pairs = zip(a.sides, b.sides, strict=False)
    sides = tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in pairs) or a.sides or b.sides
    form, depth, last = a.form or b.form, a.depth or b.depth, a.channels_last or b.channels_last
    return Need(form, depth, sides, last, a.ids or b.ids, a.takes_rows or b.takes_rows)


def _before(vertex: Vertex, after: Need) -> Need:
    """Return what a vertex needs of its inputs, given what is needed of its output."""
    kind, spec, last = vertex.kind, vertex.spec, settings.channels_last(vertex.spec)
    steps = after.sides if len(after.sides) == 1 else ()
    nin = field(spec, "nin", int, 0)
    if kind in FORMS:
        form = FORMS[kind]
        sides = after.sides if len(after.sides) == len(AXES[form]) and not vertex.last_step else ()
        sides = tuple(_side_before(vertex, side, axis) for axis, side in enumerate(sides))
        return Need(form, nin or after.depth, sides, last)
    match kind.removesuffix("preprocessor"):
        case _ if kind in DENSE:
            return Need("flat", arguments.whole(field(spec, "nin", int), "nin"), steps)
        case _ if kind == FOLD:
            return after._replace(form="sequence", sides=steps, channels_last=last)
        case _ if kind == UNFOLD:
            return Need("flat", after.depth, steps)
        case "embedding":
            return Need("flat", sides=steps, ids=arguments.whole(nin, "nin"))
        case "embeddingsequence":
            length = field(spec, "inputLength", int, 0)
            steps = ((length, length),) if steps and steps[0][0] <= length <= steps[0][1] else steps
            return Need("sequence", sides=steps, ids=arguments.whole(nin, "nin"))
        case "cnntofeedforward" | "tensorflowcnntofeedforward" | "feedforwardtocnn" | "cnntornn":
            height, width, depth = settings.image_shape(spec)
            sides = ((height, height), (width, width)) if height and width else ()
            takes_rows = kind.startswith("feedforward")
            last |= takes_rows and after.channels_last
            return Need("image", depth, sides, last, takes_rows=takes_rows)
        case "kerasflattenrnn":
            length = field(spec, "tsLength", int, 0)
            sides = ((length, length),) if length > 0 else ()
            return Need("sequence", field(spec, "depth", int, 0), sides)
        case "globalpooling":
            axes = field(spec, "poolingDimensions", list, [])
            form = {1: "sequence", 2: "image"}.get(len(axes), "")
            return Need(form, after.depth, (), 1 in axes)
        case "lasttimestepvertex":
            return Need("sequence", after.depth)
        case "duplicatetotimeseriesvertex" | "repeatvector":
            return Need("flat", after.depth)
        case "loss":
            return after._replace(form="flat")
        case "batchnormalization":
            depth = field(spec, "nout", int)
            is_row = after.form == "image" and after.depth not in (0, depth)
            return Need("flat", depth) if is_row else after._replace(depth=depth)
        case "mergevertex" | "subsetvertex":
            return after._replace(depth=0, ids=0)
        case "reshape" | "reshapevertex" | "l2vertex":
            return Need()
    return after


def _side_before(vertex: Vertex, side: Side, axis: int) -> Side:
    (least, most), spec, of_steps = side, vertex.spec, FORMS[vertex.kind] == "sequence"
    if "kernelSize" in spec:
        window = settings.window_of_steps(spec, causal=True) if of_steps else settings.window(spec)
        size, stride, dilation, pad = window
        reach = 1 if isinstance(pad, str) else (size[axis] - 1) * dilation[axis] + 1
        first = reach - (0 if isinstance(pad, str) else sum(pad[axis]))
        slack = 0 if spec.get("convolutionMode") == "Strict" else stride[axis] - 1
        least = (least - 1) * stride[axis] + first
        most = (most - 1) * stride[axis] + first + slack
    elif vertex.kind == "upsampling2d":
        factor = settings.upsampling(spec)[axis]
        least, most = ceil_div(least, factor), most // factor
    elif vertex.kind == "poolhelpervertex":
        least, most = least + 1, most + 1
    elif vertex.kind.startswith(("zeropadding", "cropping")):
        name, sign = ("cropping", 1) if vertex.kind.startswith("cropping") else ("padding", -1)
        cells = settings.ends(spec, name) if of_steps else settings.margins(spec, name)[axis]
        least, most = least + sign * sum(cells), most + sign * sum(cells)
    return max(least, 1), most
