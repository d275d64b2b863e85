"""A net as boxes and arrows, from top to bottom: their layout, and the SVG that Jupyter shows.

Boxes stand in rows, and an arrow bends only between two rows. One that skips rows runs straight
down a *lane* that is free in all of them. Lengths are in pixels, and y grows downwards.
"""

from collections import Counter
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

from jitnet.layers.base import Layer
from jitnet.layers.tracing import Use
from jitnet.net.summary import value_names
from jitnet.net.wiring import Wiring
from jitnet.support.terminal import display_width, one_line

FONT_SIZE, LETTER_WIDTH, LINE_HEIGHT, MOST_LETTERS = 12, 7.4, 15, 44  # of a monospaced font
BOX_HEIGHT, ROW_HEIGHT, PADDING, GAP, ARROW_HEAD = 38, 68, 10, 14, 6
SWEEPS = 4
# Mid-tones, of which a thin wash suits any background. Text and arrows take the theme's colour.
COLORS = {"input": "#2e9e5b", "call": "#3b82d6", "shared": "#e08a1e", "output": "#a860d0"}
WASH = 0.16

Point: TypeAlias = tuple[float, float]


class Box(NamedTuple):
    kind: str  # a key of COLORS
    lines: tuple[str, str]
    sources: tuple[int, ...]  # the boxes that it reads
    x: float = 0  # of its middle
    top: float = 0

    @property
    def width(self) -> float:
        return LETTER_WIDTH * max(map(display_width, self.lines)) + 2 * PADDING

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    def placed_lines(self) -> list[tuple[str, Point]]:
        """Return each line, and the middle of its baseline."""
        return [(s, (self.x, self.top + 1 + LINE_HEIGHT * n)) for n, s in enumerate(self.lines, 1)]


class Arrow(NamedTuple):
    curves: list[Point]  # its start, and then three points for each cubic Bézier curve
    head: list[Point]  # a triangle, with the tip first


class Diagram(NamedTuple):
    boxes: list[Box]  # the inputs, the calls and then the outputs
    arrows: list[Arrow]
    width: float
    height: float


def diagram_of(wiring: Wiring, uses: Sequence[Use]) -> Diagram:
    boxes = _boxes(wiring, uses)
    rows = _rows(boxes)
    boxes = [
        box._replace(x=x, top=GAP + row * ROW_HEIGHT)
        for box, x, row in zip(boxes, _middles(boxes, rows), rows, strict=True)
    ]
    lanes = _lanes(boxes, rows)
    sides = [*lanes.values(), *(b.left for b in boxes), *(b.left + b.width for b in boxes)]
    shift = GAP - min(sides)
    boxes = [box._replace(x=box.x + shift) for box in boxes]
    arrows = _arrows(boxes, {edge: x + shift for edge, x in lanes.items()})
    height = max(box.top for box in boxes) + BOX_HEIGHT + GAP
    return Diagram(boxes, arrows, max(sides) + shift + GAP, height)


# What the boxes say


def _boxes(wiring: Wiring, uses: Sequence[Use]) -> list[Box]:
    names, shapes = value_names(wiring), [each.shape for each in wiring.inputs.values()]
    boxes = [_box("input", name, each.shape, ()) for name, each in wiring.inputs.items()]
    users = Counter(each for use in uses for each in _weight_holders(use.layer))
    for (_, *sources), use in zip(wiring.calls, uses, strict=True):
        layer, shape = use.layer, use.result.described()
        is_shared = any(users[each] > 1 for each in _weight_holders(layer))
        title = f"{names[len(boxes)]} {type(layer).__name__ if layer._children() else repr(layer)}"
        notes = ", shared" * is_shared + ", frozen" * (not layer.trainable)
        boxes.append(_box("shared" if is_shared else "call", title, f"{shape}{notes}", sources))
        shapes.append(shape)
    return boxes + [_box("output", name, shapes[n], [n]) for name, n in wiring.outputs.items()]


def _weight_holders(layer: Layer) -> set[int]:
    parts = (each for part in layer._walk() for each in (part, *part._ties()))
    return {id(part) for part in parts if part._params.size}


def _box(kind: str, title: str, detail: object, sources: Sequence[int]) -> Box:
    title = one_line(title)
    if len(title) > MOST_LETTERS:
        title = title[: MOST_LETTERS - 1] + "…"
    return Box(kind, (title, str(detail)), tuple(sources))


# Where they go


def _readers(boxes: list[Box]) -> list[list[int]]:
    readers: list[list[int]] = [[] for _ in boxes]
    for number, box in enumerate(boxes):
        for source in box.sources:
            readers[source].append(number)
    return readers


def _rows(boxes: list[Box]) -> list[int]:
    """Put each box below all that it reads, and then just above its first reader."""
    rows: list[int] = []
    for box in boxes:
        rows.append(max((rows[source] + 1 for source in box.sources), default=0))
    for number, readers in reversed(list(enumerate(_readers(boxes)))):
        rows[number] = min((rows[reader] - 1 for reader in readers), default=rows[number])
    return rows


def _middles(boxes: list[Box], rows: list[int]) -> list[float]:
    """Sweep down and up, moving each box toward its neighbours in the row before."""
    members: list[list[int]] = [[] for _ in range(max(rows) + 1)]
    for number, row in enumerate(rows):
        members[row].append(number)
    xs = [0.0] * len(boxes)
    down = [list(box.sources) for box in boxes], members
    up = _readers(boxes), members[::-1]
    for neighbours, sweep in [down, up] * SWEEPS + [down]:
        for numbers in sweep:
            for n in numbers:
                near = [xs[other] for other in neighbours[n] if abs(rows[other] - rows[n]) == 1]
                xs[n] = fmean(near) if near else xs[n]
            numbers.sort(key=xs.__getitem__)
            spread = _spread([xs[n] for n in numbers], [boxes[n].width for n in numbers])
            for n, x in zip(numbers, spread, strict=True):
                xs[n] = x
    return xs


def _spread(wishes: list[float], widths: list[float]) -> list[float]:
    """Push boxes apart, with room for a lane between two, and keep their mean where it was."""
    xs = wishes[:1]
    for wish, pair in zip(wishes[1:], pairwise(widths), strict=True):
        xs.append(max(wish, xs[-1] + sum(pair) / 2 + 2 * GAP))
    drift = fmean(xs) - fmean(wishes)
    return [x - drift for x in xs]


def _lanes(boxes: list[Box], rows: list[int]) -> dict[tuple[int, int], float]:
    """Give each arrow that skips rows the nearest free x. The shortest choose first."""
    taken: list[list[Point]] = [[] for _ in range(max(rows) + 1)]  # each row's spans of x
    for box, row in zip(boxes, rows, strict=True):
        taken[row].append((box.left - GAP, box.left + box.width + GAP))
    skips = {(a, b) for b, box in enumerate(boxes) for a in box.sources if rows[b] > rows[a] + 1}
    lanes = {}
    for a, b in sorted(skips, key=lambda edge: (rows[edge[1]] - rows[edge[0]], edge)):
        crossed, wish = taken[rows[a] + 1 : rows[b]], (boxes[a].x + boxes[b].x) / 2
        spans = sorted(span for row in crossed for span in row)
        right = left = wish
        for start, stop in spans:
            right = stop if start < right < stop else right
        for start, stop in sorted(spans, key=lambda span: -span[1]):
            left = start if start < left < stop else left
        lanes[a, b] = lane = right if right - wish <= wish - left + 1 else left
        for each in crossed:
            each.append((lane - GAP, lane + GAP))
    return lanes


def _arrows(boxes: list[Box], lanes: dict[tuple[int, int], float]) -> list[Arrow]:
    def beside(box: Box, toward: list[float]) -> list[float]:
        """Space the ends of arrows along a box, in the order of where they lead."""
        order = sorted(range(len(toward)), key=toward.__getitem__)
        step = box.width / (len(toward) + 1)
        return [box.left + step * (1 + order.index(n)) for n in range(len(toward))]

    starts = [
        iter(beside(boxes[a], [lanes.get((a, b), boxes[b].x) for b in readers]))
        for a, readers in enumerate(_readers(boxes))
    ]
    arrows = []
    for b, box in enumerate(boxes):
        ends = beside(box, [lanes.get((a, b), boxes[a].x) for a in box.sources])
        for a, x in zip(box.sources, ends, strict=True):
            top, neck = boxes[a].top, box.top - ARROW_HEAD
            stops = [(next(starts[a]), top + BOX_HEIGHT), (x, neck)]
            if (lane := lanes.get((a, b))) is not None:
                stops[1:1] = (lane, top + ROW_HEIGHT), (lane, box.top - ROW_HEIGHT + BOX_HEIGHT)
            curves = stops[:1]
            for (x0, y0), (x1, y1) in pairwise(stops):
                curves += (x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)
            head = [(x, box.top), (x - ARROW_HEAD / 2, neck), (x + ARROW_HEAD / 2, neck)]
            arrows.append(Arrow(curves, head))
    return arrows


# SVG


def as_html(diagram: Diagram) -> str:
    """Return an inline SVG in which all names stay text. A wide one scrolls."""
    parts = []
    for (start, *rest), head in diagram.arrows:
        path = f"M{_points([start])} C{_points(rest)}"
        parts.append(f'<path d="{path}" fill="none" stroke="currentColor" opacity="0.7"/>')
        parts.append(f'<polygon points="{_points(head)}" opacity="0.7"/>')
    for box in diagram.boxes:
        color, dashes = COLORS[box.kind], "5 3" if box.kind == "shared" else "none"
        parts.append(
            f'<rect x="{box.left:.1f}" y="{box.top}" width="{box.width:.1f}" height="{BOX_HEIGHT}" '
            f'rx="5" fill="{color}" fill-opacity="{WASH}" stroke="{color}" '
            f'stroke-dasharray="{dashes}"/>'
        )
        for line, (x, y) in box.placed_lines():
            parts.append(f'<text x="{x:.1f}" y="{y}">{escape(line)}</text>')
    # The classes stop Jupyter from typesetting what lies between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{diagram.width:.0f}" '
        f'height="{diagram.height:.0f}" style="max-width:none" fill="currentColor" '
        f'font-family="monospace" font-size="{FONT_SIZE}" text-anchor="middle">'
        f"{''.join(parts)}</svg></div>"
    )


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
