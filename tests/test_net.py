import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import blobs, mlp, snapshot, unsettle
from tests.reference import assert_close


def test_params_are_flat_in_layer_order_and_shared_with_the_layers():
    inner = jn.Dense(2, bias=False)
    net = jn.Net(3, [jn.Dense(2), jn.BatchNorm(), jn.Residual([inner]), jn.Dense(1)])
    net.params = np.arange(19)
    pieces = [values.ravel().tolist() for layer in net.layers for values in layer.params.values()]
    assert pieces == [[*range(6)], [6, 7], [8, 9], [10, 11], [12, 13, 14, 15], [16, 17], [18]]
    assert net.params.dtype == net.grads.dtype == np.float32
    assert np.shares_memory(inner.grads["W"], net.grads[12:16])


def test_a_write_to_params_or_state_is_seen_by_the_next_call(rng):
    net, (x, y) = mlp(jn.BatchNorm()), blobs()
    trainer = jn.Trainer(net, jn.SGD(0))
    for _ in range(2):
        assert_close(net.predict(x), reference.run(net, x).prediction)
        assert_close(trainer.step(x, y), reference.run(net, x, y, train=True).loss)
        net.params *= 0.5
        net.layers[1].state["mean"] += 1


@pytest.mark.parametrize("values", [np.zeros(3), np.full(66, np.nan), np.full(66, 1e300)])
def test_bad_params_are_refused(values):
    net = mlp()
    before = snapshot(net)
    with pytest.raises(ValueError, match=r"^params"):
        net.params = values
    assert snapshot(net) == before


def test_forward_and_backward_fill_every_gradient(rng):
    net, (x, y) = unsettle(mlp(jn.BatchNorm()), rng), blobs()
    vol, expected = jn.Vol.from_array(x), reference.run(net, x, y, train=True)
    out = net.forward(vol, train=True)
    net.predict(2 * x), net.mean_loss(-x, y), net.activations(x + 1)  # these disturb nothing
    for _ in range(2):
        assert net.backward(y) == pytest.approx(expected.loss, rel=1e-6)
        assert_close(net.grads, expected.grads)
        assert_close(vol.dw, expected.dx)
    assert_close(out.w, expected.output)
    assert_close(out.dw, (expected.prediction - np.eye(3)[y]) / len(y))


@pytest.mark.parametrize("shape", [(24, 3), (24, 1, 1, 3), (72,)])
def test_backward_from_ones_own_gradient(rng, shape):
    net, (x, _), grad = mlp(loss=None), blobs(), rng.normal(size=shape)
    net.forward(x)
    net.backward(grad=grad)
    assert_close(net.grads, reference.run(net, x, grad=grad).grads)


def test_misuse_of_backward_is_explained():
    net, (x, y) = mlp(loss=None), blobs()
    with pytest.raises(ValueError, match="needs a forward pass first"):
        net.backward(grad=np.ones((24, 3)))
    net.forward(x)
    for arguments, message in [
        ({}, "either the targets y or grad="),
        ({"y": y}, "This net has no loss"),
        ({"grad": np.ones((3, 24))}, r"grad has shape \(3, 24\), but the output \(24, 3\)"),
        ({"grad": np.full((24, 3), np.inf)}, "grad: row 0 holds inf"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.backward(**arguments)


def test_gradient_and_score_against_pytorch(torch, Twin, rng):
    net, (x, y) = unsettle(mlp(jn.LayerNorm(), jn.Residual([jn.Dense(7)])), rng), blobs()
    twin = Twin(net)
    expected = torch.nn.functional.cross_entropy(twin(x), torch.tensor(y)) + twin.penalty(0.01, 0.1)
    expected.backward()
    gradient, score = net.gradient_and_score(x, y, l1=0.01, l2=0.1)
    assert score == pytest.approx(expected.item(), rel=1e-6)
    assert_close(gradient.flat, twin.grads)


def test_the_gradient_is_one_memory_and_the_callers_own():
    net, (x, y) = mlp(jn.Dropout(0.5)), blobs()
    gradient, _ = net.gradient_and_score(x, y)
    assert [list(part) for part in gradient] == [["W", "b"], [], ["W", "b"]]
    gradient[2]["b"][:] = 7
    net.gradient_and_score(x, y)
    assert gradient.flat[-3:].tolist() == [7, 7, 7]


def test_a_score_takes_one_forward_pass():
    class Spy(jn.CustomLayer):
        calls = 0

        def output(self, x, train):
            self.calls += 1
            return x

        def gradient(self, x, y, dy):
            return dy

    net = mlp(Spy())
    net.gradient_and_score(*blobs())
    assert net.layers[1].calls == 1


def test_an_overflow_is_a_divergence_and_moves_no_statistics():
    net = jn.Net(1, [jn.BatchNorm(), jn.Dense(1, init=1e30)], loss="mse")
    before, x = snapshot(net), [1.0, 2.0]
    for use in (net.mean_loss, net.evaluate, lambda *a: net.gradient_and_score(*a, train=True)):
        with pytest.raises(jn.DivergenceError):
            use(x, x)
    assert snapshot(net) == before


def test_activations_and_shapes_of_results(rng):
    net = jn.Net((4, 5, 2), [jn.Conv(3, 2), jn.Activation("relu"), jn.MaxPool(2)], seed=0)
    x = rng.normal(size=(2, 4, 5, 2))
    for actual, expected in zip(net.activations(x), reference.run(net, x).outputs, strict=True):
        assert_close(actual, expected)
    assert [a.shape for a in net.activations(x[0])] == [(3, 4, 3), (3, 4, 3), (1, 2, 3)]
    assert (net.predict(x).shape, net.predict(x[0]).shape) == ((2, 1, 2, 3), (1, 2, 3))
    assert (net.classify(x).shape, net.predict(x[:0]).shape) == ((2, 1, 2), (0, 1, 2, 3))


@pytest.mark.parametrize("rows", [1, 9, 2048, 4500])
def test_predictions_are_fresh_and_right_for_any_number_of_rows(rows):
    net, (x, y) = mlp(), blobs(rows)
    first, expected = net.predict(x), reference.run(net, x, y)
    net.predict(-x)
    assert first.dtype == np.float32
    assert_close(first, expected.prediction)
    assert net.mean_loss(x, y) == pytest.approx(expected.loss, rel=1e-6)
    assert net.evaluate(x, y).accuracy == (net.classify(x) == y).mean()


def test_the_evaluation_suits_the_task():
    scores, truth = np.float32([[2, -1], [-3, 1], [0.25, -1]]), [0, 1, 1]

    def evaluate(loss, y, columns=slice(None), **options):
        x = scores[:, columns]
        return jn.Net(x.shape[1], [], loss=loss, **options).evaluate(x, y)

    for loss in ("cross_entropy", "svm", "hinge", "binary_cross_entropy", None):
        assert evaluate(loss, truth).confusion.tolist() == [[1, 0], [1, 1]]
    for loss in ("hinge", "binary_cross_entropy"):
        assert evaluate(loss, truth, [0]).confusion.tolist() == [[0, 1], [1, 1]]
        labels = evaluate(loss, [[1, 0], [1, 1], [1, 0]])
        assert isinstance(labels, jn.MultiLabelEvaluation)
        assert labels.accuracy == pytest.approx(2 / 3)
    for loss in ("mse", None):
        assert evaluate(loss, scores + 2).mse == 4
    assert evaluate("mse", ["a", "b", "b"], classes=["a", "b"]).accuracy == pytest.approx(2 / 3)


def test_a_free_layer_is_adopted_and_an_owned_one_is_copied_with_its_arrays(rng):
    layers = [jn.Dense(5).build(5, seed=1), jn.Residual([jn.BatchNorm()])]
    weights = layers[0].params["W"].copy()
    first = unsettle(jn.Net(5, layers), rng)
    second = jn.Net(5, layers)
    assert first.layers == tuple(layers)
    assert np.array_equal(layers[0].params["W"], weights)
    assert snapshot(second) == snapshot(first)
    before = snapshot(first)
    unsettle(second, rng)
    assert snapshot(first) == before


def test_one_layer_in_two_places_is_refused():
    layer = jn.Dense(2)
    with pytest.raises(ValueError, match="layer 1 uses the same Dense object"):
        jn.Net(2, [layer, layer])
    with pytest.raises(ValueError, match="layer 1 uses the same Dense object"):
        jn.Net(2, [jn.Residual([layer]), jn.Residual([layer])])


def test_layers_stay_free_when_a_net_cannot_be_built():
    layer = jn.Dense(2)
    with pytest.raises(ValueError, match="Conv"):
        jn.Net(3, [layer, jn.Conv(1, 1)])
    assert jn.Net(4, [layer]).layers[0] is layer
    with pytest.raises(ValueError, match=r"made for an input of shape \(4,\), and do not fit \(3,"):
        jn.Net(3, [layer], weights="keep")


def test_trained_convolutions_fit_another_image_size(rng):
    small = jn.Net((4, 4, 1), [jn.Conv(2, 3, pad="same"), jn.GlobalAvgPool(), jn.Dense(2)])
    large, x = jn.Net((5, 9, 1), small.layers, weights="keep"), rng.normal(size=(2, 5, 9, 1))
    assert np.array_equal(large.params, small.params)
    assert_close(large.predict(x), reference.run(large, x).prediction)


def test_copy_from_blends_weights_and_state(rng):
    target, source = (unsettle(mlp(jn.BatchNorm(), seed=seed), rng) for seed in (1, 2))
    params = 0.75 * target.params + 0.25 * source.params
    mean = 0.75 * target.layers[1].state["mean"] + 0.25 * source.layers[1].state["mean"]
    target.copy_from(source, tau=0.25)
    assert_close(target.params, params)
    assert_close(target.layers[1].state["mean"], mean)
    target.copy_from(source)
    assert snapshot(target) == snapshot(source)
    with pytest.raises(ValueError, match="needs a like net"):
        target.copy_from(mlp(jn.LayerNorm()))
    with pytest.raises(ValueError, match="tau must be at least 0 and at most 1"):
        target.copy_from(source, tau=2)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_trains_alike_and_apart(clone):
    net, data = mlp(jn.Residual([jn.BatchNorm(), jn.Dropout(0.2)])), blobs()
    net.gradient_and_score(*data, train=True)
    other, before = clone(net), snapshot(net)
    jn.Trainer(other, jn.Adam()).fit(*data)
    assert snapshot(net) == before
    jn.Trainer(net, jn.Adam()).fit(*data)
    assert snapshot(net) == snapshot(other) != before


def test_the_summary_lists_every_layer():
    net = mlp(jn.Residual([jn.Dense(7, bias=False)]))
    net.layers[0].trainable = False
    assert [" ".join(line.split()) for line in net.summary().splitlines()[2:]] == [
        "input (5,)",
        "0 Dense(7, activation='tanh'), frozen (7,) 42",
        "1 Residual (7,) 0",
        "layers.0 Dense(7, bias=False) (7,) 49",
        "2 Dense(3) (3,) 24",
        "total 115",
    ]


def test_a_layers_text_stays_text_in_html():
    class Named(jn.CustomLayer):
        def __init__(self, name):
            self.name = name

    assert "Named(&#x27;&lt;b&gt;&#x27;)" in mlp(Named("<b>"))._repr_html_()
