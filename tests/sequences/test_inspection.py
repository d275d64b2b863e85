"""Looking into a net of sequences, and taking its parts out to use them alone."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.reference import assert_close

STEPS = jn.Input(4, sequence=True)
LAYERS = [
    jn.LSTM(3, bidirectional=True),
    jn.GRU(3, sequences=True),
    jn.Conv1D(3, 3, stride=2, pad="same"),
    jn.MaxPool1D(2),
    jn.SequencePool("last"),
    jn.Positions(5),
    jn.TransformerBlock(2, hidden=3, causal=True),
]


def row():
    layers = [jn.Conv1D(4, 3), jn.Attention(2, bias=False), jn.LSTM(3), jn.Dense(2)]
    return jn.Net(STEPS, layers, loss="mse", seed=0)


def test_the_summary_has_the_steps_and_the_parts_of_attention():
    lines = [" ".join(line.split()) for line in row().summary().splitlines()[2:]]
    assert lines == [
        "input (None, 4)",
        "0 Conv1D(4, 3) (None, 4) 52",
        "1 Attention (None, 4) 0",
        *(f"{n} Projection(bias=False) (None, 4) 16" for n in ("query", "key", "value", "output")),
        "2 LSTM(3) (3,) 96",
        "3 Dense(2) (2,) 8",
        "total 220",
    ]


def test_nets_and_layers_print_as_their_constructors():
    assert repr(row()).startswith("Net(Input(shape=4, sequence=True), [Conv1D(4, 3), Attention(2,")
    for layer in nets.every_sequence_layer().layers:
        if not layer._ties():
            assert eval(repr(layer), vars(jn).copy()).config() == layer.config()


def test_the_diagram_has_the_steps():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    net = jn.Net(jn.Input(2, steps=9), [jn.Conv1D(4, 3), jn.GRU(3)])
    drawn = [text.get_text() for text in jn.plot.graph(net, ax=Figure().subplots()).texts]
    assert drawn[1::2] == ["(9, 2)", "(7, 4)", "(3,)", "(3,)"]
    graph = jn.Net.from_graph(STEPS, jn.Add()(STEPS, jn.Dense(4)(STEPS)))
    assert graph._repr_html_().count(">(None, 4)</text>") == 4


@pytest.mark.parametrize("given", [lambda x: x, lambda x: x[None], lambda x: [x]])
def test_a_sequences_activations_are_one_picture(rng, given):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    net, x = row(), rng.normal(size=(7, 4))
    (image,) = jn.plot.activations(net, given(x), 0, ax=Figure().subplots()).images
    assert_close(image.get_array(), net.subnet("input", net.layers[0]).predict(x).T)


def test_subnets_join_up_to_the_whole(rng):
    net, x = row(), [rng.normal(size=(steps, 4)) for steps in (3, 8)]
    middle = net.subnet("input", net.layers[0]).predict(x)
    assert [each.shape for each in middle] == [(1, 4), (6, 4)]
    assert_close(net.subnet(net.layers[0], "output").predict(middle), net.predict(x))


def test_a_subnet_needs_only_its_own_sequences():
    net, (x, _) = nets.every_sequence_layer(), nets.sequence_data()
    pooled = net.subnet("series", net.layers[3])
    assert pooled.output_shape == (3, 4)
    assert_close(pooled.predict(x["series"]), net.activations(x)[3])


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_a_layer_alone_does_what_it_does_in_a_net(rng, layer):
    net = jn.Net(STEPS, [copy.deepcopy(layer)], seed=0)
    alone = copy.deepcopy(layer).build(STEPS)
    alone.params.update(net.layers[0].params)
    for rows, steps in [(2, 5), (1, 3)]:
        x = rng.normal(size=(rows, 1, steps, 4))
        own, nets_own = jn.Vol.from_array(x), jn.Vol.from_array(x)
        y = alone.forward(own, train=True)
        assert (y.n, y.sy) == (rows, 1)
        assert_close(y.w, expected := net.predict(x[:, 0]))
        y.dw[:] = rng.normal(size=y.w.size)
        alone.backward()
        net.forward(nets_own, train=True)
        net.backward(grad=y.dw.reshape(expected.shape))
        assert own.dw.any()
        assert_close(own.dw, nets_own.dw)
        for name, gradient in alone.grads.items():
            assert_close(gradient, net.layers[0].grads[name])
        alone = pickle.loads(pickle.dumps(alone))


def test_a_vol_of_several_rows_is_no_sequence():
    with pytest.raises(ValueError, match=r"\(1, 5, 4\), got \(2, 5, 4\)"):
        jn.GRU(2).build(STEPS).forward(jn.Vol.from_array(np.zeros((1, 2, 5, 4))))


@pytest.mark.filterwarnings("error")
class TestCheckingGradients:
    @pytest.mark.parametrize("layer", LAYERS, ids=repr)
    def test_of_a_layer_that_is_not_built(self, rng, layer):
        assert jn.check_gradients(layer, rng.normal(size=(2, 5, 4)), entries=4) < 1e-2

    def test_on_ragged_lists_and_on_several_values(self, rng):
        ragged, state = [rng.normal(size=(n, 4)) for n in (5, 2)], rng.normal(size=(2, 3))
        assert jn.check_gradients(jn.GRU(3), {"x": ragged, "h": state}, entries=2) < 1e-2
        pair = {"a": ragged, "b": rng.normal(size=(2, 3, 5))}
        assert jn.check_gradients(jn.Attention(2), pair, entries=1) < 1e-2

    @pytest.mark.parametrize("layer", [jn.Positions(3), jn.Conv1D(2, 12)], ids=repr)
    def test_on_noise_of_a_length_that_fits(self, layer):
        assert jn.check_gradients(copy.deepcopy(layer).build(STEPS, seed=0), entries=2) < 1e-2

    @pytest.mark.slow
    @pytest.mark.parametrize("data", [(), nets.sequence_data(3)], ids=["noise", "targets"])
    def test_of_every_sequence_layer_with_dropout(self, data):
        assert jn.check_gradients(nets.every_sequence_layer(), *data, entries=2) < 1e-2

    def test_finds_a_wrong_one(self, rng):
        class Wrong(jn.CustomLayer):
            def output(self, x, train):
                return 2 * x

            def gradient(self, x, y, dy):
                return dy

        with pytest.raises(AssertionError, match="The gradient of the input at"):
            jn.check_gradients(
                jn.Block([Wrong(), jn.SequencePool("mean")]), rng.normal(size=(2, 5, 4))
            )
