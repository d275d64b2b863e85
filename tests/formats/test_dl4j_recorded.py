"""Real files with recurrent layers or graphs, against what DL4J recorded for them."""

import json

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.formats.test_dl4j import recorded

UNTRAINED = "Model_RANDOM_INIT_UNTRAINED.zip"


@pytest.fixture
def folder(fixtures):
    return fixtures / "dl4j"


def steps_first(array):
    return array.transpose(0, 2, 1) if array.ndim == 3 else array


def assert_within(actual, expected, most):
    np.testing.assert_allclose(actual, expected, atol=most, rtol=0)


def in_dl4j_order(views):
    """Lay out an LSTM's and a dense layer's arrays as DL4J does."""
    lstm, dense = (each for each in views if each)
    units = lstm["U"].shape[1] // 4
    ways = len(lstm["U"]) // units
    directions = np.split(lstm["W"], ways, 1), np.split(lstm["U"], ways), np.split(lstm["b"], ways)
    arrays = [
        a.T.reshape(4, -1)[[2, 1, 3, 0]] for way in zip(*directions, strict=True) for a in way
    ]
    return np.concatenate([each.ravel() for each in (*arrays, dense["W"].T, dense["b"])])


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    [
        "graves_lstm_100a/GravesLSTMCharModelingExample%s_100a.bin",
        "graph_birnn_100b4/SyntheticBidirectionalRNNGraph%s_100b4.bin",
    ],
)
def test_recorded_outputs(folder, pattern):
    x, y = (steps_first(recorded(folder / (pattern % part))) for part in ("_Input", "_Output"))
    assert_within(jn.load(folder / (pattern % "")).predict(x), y, 1e-6)


@pytest.mark.slow
def test_the_graph_of_1d_convolutions(folder):
    net = jn.load(folder / "graph_conv1d_2018" / UNTRAINED)
    ids = np.loadtxt(folder / "graph_conv1d_2018/input_recovered.csv", int, delimiter=",")
    x = np.pad(np.eye(77)[ids], [(0, 0), (0, 1), (0, 0)])
    y = recorded(folder / "graph_conv1d_2018/predictions/output_0_0.bin")
    assert net.input_shape == (None, 77)
    assert_within(net.predict(x), steps_first(y), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "bilstm"])
def test_the_lstm_trainings_replay(folder, name):
    rows = np.loadtxt(folder / "uci_seq_train.csv", delimiter=",")
    x, y, folder = rows[:, 1:, None], rows[:, 0].astype(int), folder / f"{name}_uci_2018"
    x = (x - x.mean()) / x.std() if name == "lstm" else (x - x.min()) / np.ptp(x)
    net = jn.load(folder / UNTRAINED)
    assert_within(net.predict(x[:10]), recorded(folder / "predictions/output_0_0.bin"), 1e-6)
    gradient = 10 * in_dl4j_order(net.gradient_and_score(x[:10], y[:10])[0])
    assert_within(gradient, recorded(folder / "flattenedGradients.bin")[0], 5e-5)

    trainer = jn.Trainer(net, jn.Adam(0.05), batch_size=10, l1=1e-3, l2=1e-3, convention="dl4j-0.9")
    scores = []
    for step in range(45):
        # DL4J adds eps before it corrects the mean square for its zero start, and we after.
        trainer.optimizer.eps = 1e-8 / np.sqrt(1 - 0.999 ** (step + 1))
        scores.append(trainer.step(x[10 * step :][:10], y[10 * step :][:10]))
    assert_within(scores, np.loadtxt(folder / "trainingCurve.csv", delimiter=","), 1e-5)
    weights = in_dl4j_order(layer.params for layer in net.layers)
    assert_within(weights, recorded(folder / "paramsPostTrain.bin")[0], 1e-5)


@pytest.mark.parametrize("name", ["060_%s_LSTM", "060_%s_CG_LSTM", "080_%s_LSTM", "080_%s_CG_LSTM"])
def test_the_oldest_recurrent_nets(folder, name):
    net = jn.load(folder / "linspace_rnn" / f"{name % 'ModelSerializer_Regression'}_1.zip")
    first, second = (layer for layer in net.layers if isinstance(layer, jn.LSTM))
    assert (first.activation, second.activation, second.bidirectional) == ("tanh", "softsign", True)
    assert first.params["P"].tolist() == [*range(121, 125), *range(113, 121)]
    assert sorted(net.params) == list(range(1, 478))


def test_resnet50_takes_its_weights_in_dl4js_order(folder, path):
    configuration = json.loads((folder / "resnet50_config_only/configuration.json").read_text())
    # Each weight is 1 more than the number of thousands before it, which deflates well.
    weights = 1 + np.arange(23_591_810) // 1000
    path.write_bytes(nets.zipped(nets.dl4j_entries(configuration, weights)))
    with pytest.raises(jn.FormatError, match=r"height from 197 to \d+; pass input_shape="):
        jn.load(path)
    net = jn.load(path, input_shape=(224, 224, 3))
    assert [layer.trainable for layer in net.layers if layer.params] == [False] * 106 + [True]
    convs = sorted(
        (c for c in net.layers if isinstance(c, jn.Conv)), key=lambda c: c.params["b"][0]
    )
    # At each stage, the strided shortcut and the strided branch share an input. DL4J's hash set
    # has the shortcut, which is the wider, first only at the last.
    strided = [conv.filters for conv in convs if conv.stride == (2, 2)]
    assert strided == [64, 128, 512, 256, 1024, 2048, 512]
    assert net.layers[-1].params["b"].tolist() == [23_592] * 2


@pytest.mark.slow
def test_a_new_head_trains_and_saves(folder, path, rng):
    loaded = jn.load(folder / "lstm_uci_2018" / UNTRAINED)
    net = jn.Net(loaded.inputs, [*loaded.layers[:-1], jn.Dense(2)], loss="cross_entropy", seed=0)
    y = np.arange(40) % 2
    x = [rng.normal(label, 0.3, (rng.integers(3, 9), 1)) for label in y]
    jn.Trainer(net, jn.Adam(0.05), batch_size=10).fit(x, y, epochs=10)
    jn.save(net, path)
    assert jn.load(path).evaluate(x, y).accuracy == 1
