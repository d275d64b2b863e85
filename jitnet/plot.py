"""Pictures of training, of evaluations and of what a net has learned.

Each function draws on the matplotlib Axes `ax`, or on a new figure, and returns the Axes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from jitnet.data import Array
from jitnet.data.inputs import input_batch
from jitnet.data.targets import class_count, indices_of_members
from jitnet.evaluation import Evaluation, MultiLabelEvaluation
from jitnet.layers import Conv, Dense, Layer
from jitnet.net import Net, diagram
from jitnet.support import arguments
from jitnet.support.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["activations", "confusion", "decision_boundary", "filters", "graph", "history", "roc"]

MOST_NAMED_CLASSES = 20  # beyond this, names and counts would print over each other
PIXELS_PER_INCH, POINTS_PER_INCH, MOST_INCHES = 96, 72, 200


def history(
    history: Mapping[str, Sequence[float]], metric: str = "loss", *, ax: Axes | None = None
) -> Axes:
    """Plot a logged value by epoch, beside its "val_" twin if there is one.

    `history` is what `fit` returns, and `metric` is one of its names. It draws on the matplotlib
    Axes `ax`, or on a new figure, and returns the Axes.

    >>> ax = jn.plot.history({"loss": [0.9, 0.5, 0.3], "val_loss": [1.0, 0.7, 0.6]})
    >>> ax.figure.savefig("loss.png")
    """
    _require_kind(history, Mapping, "history takes what fit returns")
    names = [name for name in (metric, f"val_{metric}") if name in history]
    if not names:
        raise ValueError(f"The history has no {metric!r}; it has {list(history)}.")
    ax = _axes(ax)
    for name in names:
        epochs = np.arange(1, len(history[name]) + 1)
        marker = "." if len(epochs) <= 50 else None
        ax.plot(epochs, history[name], marker=marker, label=_literal(name))
    ax.set(xlabel="epoch", ylabel=_literal(metric))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def confusion(evaluation: Evaluation, *, normalize: bool = False, ax: Axes | None = None) -> Axes:
    """Show the confusion matrix of an `evaluation`, with the truth in rows.

    It shows counts, or with `normalize` each row's shares. It returns `ax`, or new Axes.

    >>> evaluation = jn.Evaluation(["cat", "dog"])
    >>> evaluation.add([0, 0, 1], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]])
    >>> ax = jn.plot.confusion(evaluation, normalize=True)
    """
    _require_kind(evaluation, Evaluation, "confusion takes a single-label classifier's Evaluation")
    counts = evaluation.confusion
    cells = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) if normalize else counts
    darkest = max(cells.max(), 1)
    ax = _axes(ax)
    ax.imshow(cells, cmap="Blues", vmin=0, vmax=darkest)
    ax.set(xlabel="predicted", ylabel="truth")
    if len(cells) > MOST_NAMED_CLASSES:
        return ax

    names = [_literal(label) for label in evaluation.classes]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, **(slanted if max(map(len, names)) > 3 else {}))
    ax.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts):
        value = cells[row, column]
        text = f"{value:.2f}" if normalize else str(value)
        color = "white" if value > darkest / 2 else "black"
        ax.text(column, row, text, color=color, ha="center", va="center", fontsize="small")
    return ax


def roc(
    evaluation: Evaluation | MultiLabelEvaluation,
    *,
    labels: Iterable[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the ROC curve of each of `labels` against the rest, from a classifier's `evaluation`.

    The default is the second of two classes, or else every class that has a curve. It returns `ax`,
    or new Axes.

    >>> evaluation = jn.MultiLabelEvaluation(["beach", "dog"])
    >>> evaluation.add([[1, 0], [0, 1], [1, 1]], [[0.9, 0.2], [0.5, 0.8], [0.4, 0.7]])
    >>> ax = jn.plot.roc(evaluation, labels=["beach"])
    """
    _require_kind(
        evaluation, Evaluation | MultiLabelEvaluation, "roc takes a classifier's evaluation"
    )
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise TypeError(f"labels must be a list of classes, got {labels!r}.")
    if labels is None:
        yes_or_no = isinstance(evaluation, Evaluation) and len(evaluation.classes) == 2
        labels = evaluation.classes[1:] if yes_or_no else evaluation.classes
    areas = {label: evaluation.roc_auc(label) for label in labels}
    areas = {label: area for label, area in areas.items() if not math.isnan(area)}
    if not areas:
        raise ValueError("There is no curve to draw: one needs rows both in and out of its class.")

    ax = _axes(ax)
    for label, area in areas.items():
        false_positives, true_positives, _ = evaluation.roc_curve(label)
        ax.plot(false_positives, true_positives, label=f"{_literal(label)} (area {area:.3f})")
    ax.plot([0, 1], [0, 1], color="gray", linestyle=":")
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    if len(areas) <= MOST_NAMED_CLASSES:
        ax.legend(loc="lower right", fontsize="small")
    return ax


def filters(layer: Layer, *, ax: Axes | None = None) -> Axes:
    """Show the weights of a `layer`, with red positive and blue negative.

    It must be a Conv, or a Dense on images. Filters over three channels are shown in colour. Over
    any other number above one, each filter is a row of tiles, one for each channel. It returns
    `ax`, or new Axes.

    >>> net = jn.Net((28, 28, 1), [jn.Conv(16, 5), jn.Dense(10)])
    >>> ax = jn.plot.filters(net.layers[0])
    """
    _require_kind(layer, Conv | Dense, "filters takes a Conv or a Dense, such as net.layers[0]")
    if len(layer.input_shape) < 3:
        raise ValueError(f"{layer} takes vectors, so its weights have no shape to show.")
    weights = layer.params["W"]
    if isinstance(layer, Dense):
        weights = weights.reshape(*layer.input_shape, layer.units)
    height, width, channels, _ = weights.shape
    limit = float(np.abs(weights).max()) or 1.0

    ax = _axes(ax)
    if channels == 3:
        colors = 0.5 + np.moveaxis(weights, -1, 0) / (2 * limit)
        ax.imshow(_mosaic(colors).filled(1), interpolation="nearest")
        ax.set_axis_off()
    else:
        tiles = weights.transpose(3, 2, 0, 1).reshape(-1, height, width)
        _show(ax, _mosaic(tiles, channels if channels > 1 else None), "RdBu_r", -limit, limit)
    return ax


def activations(net: Net, x: ArrayLike, layer: int, *, ax: Axes | None = None) -> Axes:
    """Show a layer's output for one sample, `x`: a tile for each channel, or bars.

    `layer` is an index into the `net`'s layers. A sequence is one picture, with a row for each
    feature. It returns `ax`, or new Axes.

    >>> net = jn.Net(4, [jn.Dense(8), jn.Dense(3)])
    >>> jn.plot.activations(net, np.ones(4), -1).get_title()
    'Dense (layer 1)'
    """
    _require_kind(net, Net, "activations takes a Net")
    layer = arguments.whole(layer, "layer", least=-len(net.layers), most=len(net.layers) - 1)
    batch, single = input_batch(net._signature, x, finite=False)
    if batch.rows != 1:
        raise ValueError(f"activations shows one sample, got {batch.rows}; pass x[0].")
    first_call = [call[0] for call in net._wiring.calls].index(layer % len(net.layers))
    output = net.activations(x)[first_call][... if single else 0]

    ax = _axes(ax)
    if output.size == output.shape[-1]:
        ax.bar(range(output.size), output.ravel())
        ax.set(xlabel="unit", ylabel="output")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    elif output.ndim == 2:
        ax.imshow(output.T, aspect="auto", interpolation="nearest")
        ax.set(xlabel="step", ylabel="feature")
        ax.locator_params(integer=True, min_n_ticks=1)
    else:
        _show(ax, _mosaic(np.moveaxis(output, -1, 0)), "viridis", output.min(), output.max())
    ax.set_title(f"{type(net.layers[layer]).__name__} (layer {layer % len(net.layers)})")
    return ax


def decision_boundary(
    net: Net, x: ArrayLike, y: ArrayLike, *, resolution: int = 200, ax: Axes | None = None
) -> Axes:
    """Colour the plane by the class that a `net` of two inputs gives it, under some points.

    The points `x` are (n, 2), and `y` is their (n,) labels or one-hot rows. The plane is a grid
    with `resolution` cells along each side. It returns `ax`, or new Axes.

    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> net = jn.Net(2, [jn.Dense(2)], loss="cross_entropy")
    >>> ax = jn.plot.decision_boundary(net, x, x.argmax(axis=1))
    """
    _require_kind(net, Net, "decision_boundary takes a Net")
    if net._array_shape != (2,) or len(net.output_shape) != 1:
        raise ValueError(
            "decision_boundary needs a net of 2 inputs and a score for each class; "
            f"this takes {net.input_shape} and gives {net.output_shape}."
        )
    resolution = arguments.whole(resolution, "resolution", least=2)
    points = input_batch(net._signature, x, finite=True)[0].arrays[0].reshape(-1, 2).astype(float)
    classes = net.classes or tuple(range(class_count(net.output_shape)))
    truth = _positions(y, classes, len(points))

    margin = np.where(np.ptp(points, axis=0) > 0, 0.1 * np.ptp(points, axis=0), 1)
    ticks = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, resolution)
    across, up = np.meshgrid(*ticks.T)
    grid = np.column_stack([across.ravel(), up.ravel()])
    regions = _positions(net.classify(grid), classes, len(grid)).reshape(across.shape)

    ax = _axes(ax)
    for number, label in enumerate(classes):
        color, (xs, ys) = f"C{number}", points[truth == number].T
        ax.contourf(across, up, regions == number, [0.5, 1.5], colors=color, alpha=0.2)
        ax.scatter(xs, ys, s=14, c=color, edgecolors="white", lw=0.4, label=_literal(label))
    if names := next(iter(net._signature.input_columns.values()), None):
        ax.set(xlabel=_literal(names[0]), ylabel=_literal(names[1]))
    if len(classes) <= MOST_NAMED_CLASSES:
        ax.legend(loc="upper right", fontsize="small")
    return ax


def graph(net: Net, *, ax: Axes | None = None) -> Axes:
    """Draw a `net`'s inputs, calls of layers and outputs as boxes, with their shapes.

    A new figure is as large as the net needs. On `ax`, the text is scaled to fit. It returns the
    Axes.

    >>> x = jn.Input(16)
    >>> ax = jn.plot.graph(jn.Net.from_graph(x, jn.Add()(x, jn.Dense(16)(x))))
    """
    _require_kind(net, Net, "graph takes a Net")
    boxes, arrows, width, height = diagram.diagram_of(net._wiring, net._uses)
    if ax is None:
        inches = min(1 / PIXELS_PER_INCH, MOST_INCHES / max(width, height))
        pyplot = require("matplotlib.pyplot", "plot")
        ax = pyplot.figure(figsize=(width * inches, height * inches)).add_axes((0, 0, 1, 1))
    ax = _axes(ax)
    from matplotlib import patches, path, rcParams

    ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    ax.set_axis_off()
    ax.apply_aspect()
    points = POINTS_PER_INCH * ax.bbox.width / ax.figure.dpi / width  # in one of its pixels
    ink = {"color": rcParams["text.color"], "alpha": 0.7}
    for curves, head in arrows:
        codes = [path.Path.MOVETO, *[path.Path.CURVE4] * (len(curves) - 1)]
        ax.add_patch(patches.PathPatch(path.Path(curves, codes), fill=False, lw=points, **ink))
        ax.add_patch(patches.Polygon(head, lw=0, **ink))
    font: dict[str, Any] = {"family": "monospace", "size": diagram.FONT_SIZE * points}
    for box in boxes:
        color, dashes = diagram.COLORS[box.kind], "--" if box.kind == "shared" else "-"
        frame = (box.left, box.top), box.width, diagram.BOX_HEIGHT, "round,pad=0,rounding_size=5"
        wash = f"{color}{round(255 * diagram.WASH):02x}"
        ax.add_patch(patches.FancyBboxPatch(*frame, fc=wash, ec=color, lw=points, ls=dashes))
        for line, place in box.placed_lines():
            ax.text(*place, line, ha="center", parse_math=False, usetex=False, **font)
    return ax


def _positions(y: ArrayLike, classes: tuple[Hashable, ...], rows: int) -> Array:
    """Return where each label, or each one-hot row's, stands among the classes."""
    labels = np.asarray(y, object)
    if labels.shape == (rows, len(classes)):
        return np.asarray(labels.argmax(axis=1))
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y has shape {labels.shape}; expected a label for each of {rows} rows.")
    return indices_of_members(labels.reshape(rows), classes, y)


def _mosaic(tiles: Array, columns: int | None = None) -> np.ma.MaskedArray[Any, Any]:
    """Lay (count, height, width, ...) tiles out in rows, with a masked line between them."""
    count, height, width, *color = tiles.shape
    columns = columns or math.ceil(math.sqrt(count))
    shape = math.ceil(count / columns) * (height + 1) - 1, columns * (width + 1) - 1, *color
    picture = np.ma.masked_array(np.zeros(shape), mask=True)
    for number, tile in enumerate(tiles):
        top, left = number // columns * (height + 1), number % columns * (width + 1)
        picture[top : top + height, left : left + width] = tile
    return picture


def _show(ax: Axes, picture: Array, colormap: str, low: float, high: float) -> None:
    ax.imshow(picture, cmap=colormap, vmin=low, vmax=high, interpolation="nearest")
    ax.set(xticks=[], yticks=[], facecolor="0.6")  # the background shows between the tiles


def _axes(ax: Any) -> Axes:
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    _require_kind(ax, require("matplotlib.axes", "plot").Axes, "ax must be one matplotlib Axes")
    return cast("Axes", ax)


def _literal(text: object) -> str:
    """Keep matplotlib from typesetting $...$, and from hiding a label that starts with _."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def _require_kind(value: object, kind: Any, expected: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{expected}, got {type(value).__name__}.")
