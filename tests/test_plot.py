import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import jitnet as jn

matplotlib = pytest.importorskip("matplotlib", reason="matplotlib is not installed")
matplotlib.use("agg")

from matplotlib import pyplot  # noqa: E402

AWKWARD = ["$5 or $\\bad", "_hidden", "<b>"]
POINTS = np.array([[-2.0, 0], [-1, 1], [1, 5], [3, -1]])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(ax):
    """Draw the figure, which is when text that is taken for a formula fails."""
    ax.figure.canvas.draw()
    return ax


def legend_of(ax):
    return [text.get_text() for text in drawn(ax).get_legend().get_texts()]


def evaluation_of(classes, truth=(0, 0, 0, 1)):
    evaluation = jn.Evaluation(classes)
    scores = np.array([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.6, 0.1]])
    evaluation.add(truth, scores[:, : len(classes)])
    return evaluation


def left_or_right(classes=None):
    net = jn.Net(2, [jn.Dense(2)], loss="cross_entropy", classes=classes)
    net.layers[0].params["W"] = [[-1, 1], [0, 0]]
    return net


def test_importing_jitnet_loads_no_extra_until_it_is_used():
    pytest.importorskip("sklearn", reason="scikit-learn is not installed")
    script = (
        "import sys, jitnet as jn; jn.plot.history\n"
        "assert not {'matplotlib', 'sklearn'} & set(sys.modules)\n"
        "assert jn.sklearn.NetClassifier and not hasattr(jn, 'nothing')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        jn.plot.history({"loss": [1]})


def test_history_draws_training_and_validation_on_the_given_axes():
    _, ax = pyplot.subplots()
    history = {"loss": [3, 2], "val_loss": [4, 5], "val_accuracy": [0.1, 0.2]}
    assert jn.plot.history(history, ax=ax) is ax
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2]], [[1, 4], [2, 5]]]
    assert len(pyplot.get_fignums()) == 1
    assert legend_of(jn.plot.history(history, "accuracy")) == ["val_accuracy"]


def test_confusion_has_the_truth_in_rows():
    ax = jn.plot.confusion(evaluation_of(["a", "b", "c"]))
    assert ax.images[0].get_array().tolist() == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "1"
    shares = jn.plot.confusion(evaluation_of(["a", "b", "c"]), normalize=True).images[0].get_array()
    np.testing.assert_allclose(shares, [[2 / 3, 1 / 3, 0], [0, 1, 0], [0, 0, 0]])


def test_roc_draws_the_classes_that_have_a_curve():
    ax = jn.plot.roc(evaluation_of(["no", "yes"]))
    assert legend_of(ax) == ["yes (area 0.667)"]
    assert [1 / 3, 1] in ax.lines[0].get_xydata().tolist()
    three = evaluation_of(["a", "b", "absent"])
    assert [name[0] for name in legend_of(jn.plot.roc(three))] == ["a", "b"]
    assert legend_of(jn.plot.roc(three, labels=["b"])) == ["b (area 0.667)"]


def test_filters_have_a_row_each_and_a_column_for_each_channel():
    conv = jn.Conv(5, (2, 3)).build((4, 4, 2), seed=0)
    picture = jn.plot.filters(conv).images[0].get_array()
    assert picture.shape == (5 * 3 - 1, 2 * 4 - 1)
    assert (picture[9:11, 4:7] == conv.params["W"][:, :, 1, 3]).all()
    assert picture.mask[2].all()


def test_filters_over_three_channels_are_in_colour():
    dense = jn.Dense(2, init=0.0).build((2, 3, 3))
    dense.params["W"][(1 * 3 + 2) * 3, 1] = -4  # red, at the bottom right of the second unit
    picture = jn.plot.filters(dense).images[0].get_array()
    assert picture[1, 6].tolist() == [0, 0.5, 0.5]


def test_activations_are_tiles_or_bars():
    net = jn.Net((2, 3, 2), [jn.Rescale(2), jn.GlobalAvgPool()])
    image = np.arange(12.0).reshape(2, 3, 2)
    picture = jn.plot.activations(net, image, 0).images[0].get_array()
    assert (picture[:, 4:] == 2 * image[..., 1]).all()
    assert [bar.get_height() for bar in jn.plot.activations(net, image, -1).patches] == [10, 12]


@pytest.mark.parametrize(
    ("classes", "y"),
    [(None, [0, 0, 1, 0]), (None, np.eye(2)[[0, 0, 1, 0]]), (["z", "a"], list("zzaz"))],
)
def test_decision_boundary_colours_regions_and_points_alike(classes, y):
    ax = jn.plot.decision_boundary(left_or_right(classes), POINTS, y, resolution=50)
    left, first, right, second = ax.collections
    assert left.get_paths()[0].vertices[:, 0].max() == pytest.approx(0, abs=0.1)
    assert right.get_paths()[0].vertices[:, 0].min() == pytest.approx(0, abs=0.1)
    assert (len(first.get_offsets()), second.get_offsets().tolist()) == (3, [[1, 5]])
    assert (right.get_facecolor()[0, :3] == second.get_facecolor()[0, :3]).all()


def test_labels_stay_text():
    evaluation = evaluation_of(AWKWARD, truth=(0, 2, 0, 1))
    assert len(drawn(jn.plot.confusion(evaluation)).get_xticklabels()) == 3
    assert len(legend_of(jn.plot.roc(evaluation))) == 3
    net = left_or_right(AWKWARD[:2])
    net.columns = AWKWARD[0], "b"
    assert len(legend_of(jn.plot.decision_boundary(net, POINTS, AWKWARD[:2] * 2))) == 2
    assert len(legend_of(jn.plot.history({AWKWARD[0]: [1]}, AWKWARD[0]))) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jn.plot.history({"loss": [1]}, "accuracy"), r"no 'accuracy'; it has \['loss'\]"),
        (lambda: jn.plot.history([1, 2]), "what fit returns"),
        (lambda: jn.plot.confusion(jn.RegressionEvaluation()), "RegressionEvaluation"),
        (lambda: jn.plot.roc(evaluation_of(["a", "b"], truth=[0] * 4)), "no curve"),
        (lambda: jn.plot.roc(evaluation_of(["a", "b"]), labels=["c"]), "'c'"),
        (lambda: jn.plot.filters(left_or_right()), r"net.layers\[0\]"),
        (lambda: jn.plot.filters(left_or_right().layers[0]), "takes vectors"),
        (lambda: jn.plot.activations(left_or_right(), POINTS, 0), "one sample"),
        (lambda: jn.plot.activations(left_or_right(), POINTS[0], 1), "at most 0"),
        (lambda: jn.plot.decision_boundary(jn.Net(3, []), POINTS, [0] * 4), "2 inputs"),
        (lambda: jn.plot.decision_boundary(left_or_right(), POINTS, [0, 1, 2, 0]), "row 2 holds 2"),
        (lambda: jn.plot.decision_boundary(left_or_right(), POINTS, [0]), "each of 4 rows"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_a_nets_html_keeps_users_text_as_text():
    attack = "</td><script>alert('&')</script>"

    class Named(jn.CustomLayer):
        def __init__(self, name):
            self.name = name

    class NamedLoss(jn.CustomLoss):
        def __init__(self, name):
            self.name = name

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    net = jn.Net(2, [Named(attack), jn.Residual([Named(attack)])], loss=NamedLoss(attack))
    parser.feed(net._repr_html_())
    assert tags == {"table", "caption", "thead", "tbody", "tr", "th", "td"}
    assert sum(attack in text for text in texts) == 3
