"""A net as a diagram: its layout, the SVG for Jupyter, and `jn.plot.graph`."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import jitnet as jn
from jitnet.net.diagram import BOX_HEIGHT, diagram_of

AWKWARD = "$5 \\bad$ </svg><b>&\n"


def unet():
    h = image = jn.Input((16, 16, 1))
    skips = []
    for filters in (4, 8):
        skips.append(jn.Conv(filters, 3, pad=1, activation="relu")(h))
        h = jn.MaxPool(2)(skips[-1])
    for skip in reversed(skips):
        h = jn.Concat()(jn.ConvTranspose(skip.shape[-1], 2, stride=2)(h), skip)
    return jn.Net.from_graph(image, jn.Conv(3, 1)(h))


def siamese(name="a"):
    a, b = jn.Input((8, 8, 1)), jn.Input((8, 8, 1))
    tower = jn.Block([jn.Conv(8, 3, activation="relu"), jn.Dense(6)])
    h = jn.Concat()(tower(a), tower(b))
    return jn.Net.from_graph({name: a, "b": b}, {"same": jn.Dense(1)(h), name: jn.Dense(10)(h)})


def vae():
    x = jn.Input(64)
    code = jn.Dense(4)(jn.Dense(32, activation="relu")(x))
    h = jn.Dense(32, activation="relu")(jn.GaussianSample()(code))
    return jn.Net.from_graph(x, {"image": jn.Dense(64)(h), "code": code})


def row():
    return jn.Net(jn.Table({"age": [1, 2], "job": ["a", "b"]}), [jn.Dense(4), jn.Dropout(0.1)])


def tangle(seed):
    rng, inputs = np.random.default_rng(seed), {name: jn.Input(3) for name in "abc"}
    values, unread = list(inputs.values()), set(range(3))
    for _ in range(20):
        chosen = rng.integers(len(values), size=rng.integers(1, 4)).tolist()
        layer = jn.Add() if len(chosen) > 1 else jn.Dense(3, activation="relu")
        unread = unread - set(chosen) | {len(values)}
        values.append(layer(*(values[n] for n in chosen)))
    return jn.Net.from_graph(inputs, {f"y{n}": values[n] for n in sorted(unread | {5})})


def laid_out(net):
    return diagram_of(net._wiring, net._uses)


def points_along(curves):
    t = np.linspace(0, 1, 100)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.vstack([weights @ curves[at : at + 4] for at in range(0, len(curves) - 1, 3)])


def test_the_boxes_give_names_shapes_and_sharing():
    assert [(box.kind, *box.lines, box.sources) for box in laid_out(siamese()).boxes] == [
        ("input", "a", "(8, 8, 1)", ()),
        ("input", "b", "(8, 8, 1)", ()),
        ("shared", "0 Block", "(6,), shared", (0,)),
        ("shared", "0' Block", "(6,), shared", (1,)),
        ("call", "1 Concat()", "(12,)", (2, 3)),
        ("call", "2 Dense(1)", "(1,)", (4,)),
        ("call", "3 Dense(10)", "(10,)", (4,)),
        ("output", "same", "(1,)", (5,)),
        ("output", "a", "(10,)", (6,)),
    ]


def test_a_tied_table_is_shared_and_a_layer_without_weights_is_not():
    ids, table, relu = jn.Input(ids=5), jn.Embedding(3), jn.Activation("relu")
    net = jn.Net.from_graph(ids, jn.Unembedding(table)(relu(relu(table(ids)))))
    assert [box.kind for box in laid_out(net).boxes[1:-1]] == ["shared", "call", "call", "shared"]


@pytest.mark.parametrize(
    "make",
    [unet, siamese, vae, row, lambda: jn.Net(2, []), *(lambda n=n: tangle(n) for n in range(12))],
)
def test_arrows_join_the_right_boxes_and_nothing_runs_through_a_box(make):
    boxes, arrows, width, height = laid_out(make())
    for a, b in combinations(boxes, 2):
        assert abs(a.x - b.x) > (a.width + b.width) / 2 or abs(a.top - b.top) > BOX_HEIGHT
    edges = [(boxes[source], box) for box in boxes for source in box.sources]
    for (source, reader), arrow in zip(edges, arrows, strict=True):
        for (x, y), box, down in (arrow.curves[0], source, BOX_HEIGHT), (arrow.head[0], reader, 0):
            assert abs(x - box.x) < box.width / 2
            assert y == box.top + down

    xs, ys = np.vstack([points_along(arrow.curves) for arrow in arrows]).T
    assert 0 < xs.min() <= xs.max() < width
    for box in boxes:
        assert 0 < box.left < width - box.width
        assert 0 < box.top < height - BOX_HEIGHT
        is_level = abs(ys - box.top - BOX_HEIGHT / 2) < BOX_HEIGHT / 2 - 0.01
        assert not (is_level & (abs(xs - box.x) < box.width / 2)).any()


def test_jupyter_gets_a_graphs_diagram_above_its_table_with_names_as_text():
    net = siamese(AWKWARD)
    picture, table = ElementTree.fromstring(f"<root>{net._repr_html_()}</root>")
    assert (picture.get("class"), table.tag) == ("tex2jax_ignore mathjax_ignore", "table")
    texts = [text.text for text in picture.findall(".//{*}text")]
    assert texts == [line for box in laid_out(net).boxes for line in box.lines]
    assert texts.count(AWKWARD.replace("\n", "\\n")) == 2
    assert picture[0].get("fill") == "currentColor"
    assert row()._repr_html_().startswith("<table")


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib", reason="matplotlib is not installed").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


@pytest.mark.parametrize("size", [None, (4, 6), (20, 12)])
@pytest.mark.parametrize("make", [unet, row, lambda: siamese(AWKWARD)])
def test_matplotlib_draws_each_line_as_written_inside_its_box(make, size, pyplot):
    net, given = make(), size and pyplot.subplots(1, 2, figsize=size)[1][0]
    ax = jn.plot.graph(net, ax=given)
    assert given in (None, ax)
    ax.figure.canvas.draw()
    lines = [(box, line) for box in laid_out(net).boxes for line in box.lines]
    for (box, line), text in zip(lines, ax.texts, strict=True):
        extent = text.get_window_extent().transformed(ax.transData.inverted())
        assert text.get_text() == line
        assert box.left < extent.xmin < extent.xmax < box.left + box.width
        assert extent.width > 5 * len(line)


def test_matplotlib_follows_a_dark_style_and_refuses_what_is_no_net(pyplot):
    with pyplot.style.context("dark_background"):
        ax = jn.plot.graph(vae())
    assert (ax.texts[0].get_color(), ax.patches[0].get_edgecolor()[:3]) == ("white", (1, 1, 1))
    with pytest.raises(TypeError, match="graph takes a Net"):
        jn.plot.graph(jn.Dense(2))
