"""Graphs, sequences, tables and metadata in native files, which version 2 of the format added."""

import copy
import functools
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.native import container
from tests.formats import nets
from tests.formats.test_native import COPIERS, VERSION_1, assert_same_net, reloaded

VERSION_2 = Path(__file__).with_name("version_2")
OLD_FILES = sorted([*VERSION_1.glob("*.safetensors"), *VERSION_2.glob("*.safetensors")])


def description_of(path):
    return container.read(io.BytesIO(path.read_bytes()))[0]


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize(
    ("make", "x"),
    [
        (nets.every_graph_layer, nets.graph_data()[0]),
        (nets.every_sequence_layer, nets.sequence_data()[0]),
        (nets.every_rearranging_layer, nets.graph_data()[0]["image"]),
        (nets.on_a_table, nets.FRAME),
    ],
)
def test_a_net_comes_back(path, how, make, x):
    net = make()
    again = COPIERS[how](net, path)
    assert_same_net(again, net)
    assert (again.loss_weights, repr(again.metadata)) == (net.loss_weights, repr(net.metadata))
    np.testing.assert_equal(again.predict(x), net.predict(x))


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize(
    ("make", "data"),
    [(nets.every_graph_layer, nets.graph_data), (nets.every_sequence_layer, nets.sequence_data)],
)
def test_a_graphs_trainer_resumes_with_the_same_bits(path, how, make, data):
    def trainer():
        rate = jn.schedules.Cosine(0.05, 20)
        return jn.Trainer(make(), jn.AdamW(rate), batch_size=4, clip_norm=2)

    whole, pieces, (x, y) = trainer(), trainer(), data(11)
    for epoch in range(5):
        for each in (whole, pieces):
            each.net.layers[0].trainable = epoch != 2
        assert whole.fit(x, y)["loss"] == pieces.fit(x, y)["loss"]
        pieces = COPIERS[how](pieces, path)
    assert_same_net(pieces.net, whole.net)


@pytest.mark.parametrize("make", [nets.every_graph_layer, nets.every_sequence_layer])
def test_saving_again_gives_the_same_bytes(path, make):
    jn.save(make(), path)
    first = path.read_bytes()
    jn.save(jn.load(path), path)
    assert path.read_bytes() == first


def test_a_tie_into_a_block_comes_back(path):
    table = jn.Embedding(2)
    layers = [jn.Block([table, jn.Dense(2)]), jn.Block([jn.Unembedding(table)])]
    net = reloaded(jn.Net(jn.Input(ids=3), layers), path)
    assert net.layers[1].layers[0].embedding is net.layers[0].layers[0]


@pytest.mark.parametrize("metadata", [{"a": {1, 2}}, {"a": np.array(["text"])}, [1], {"a": len}])
def test_metadata_that_is_not_data_is_refused(path, metadata):
    net = nets.small()
    net.metadata = metadata
    with pytest.raises(TypeError, match="metadata must be a dict of"):
        jn.save(net, path)


@pytest.mark.parametrize("old", OLD_FILES, ids=lambda old: f"{old.parent.name}-{old.stem}")
def test_an_old_file_is_saved_again_in_the_current_version(path, old):
    model = (jn.load_trainer if "trainer" in description_of(old) else jn.load)(old)
    jn.save(model, path)
    assert (
        description_of(path)["version"] == container.FORMAT_VERSION > description_of(old)["version"]
    )
    assert_same_net(jn.load(path), jn.load(old))


def row_as_a_graph(**options):
    x = jn.Input(3)
    return jn.Net.from_graph(x, jn.Dense(2)(jn.Dense(3)(x)), loss="mse", **options)


def with_metadata():
    net = nets.small()
    net.metadata["a"] = 1
    return net


@pytest.mark.parametrize(
    "make",
    [
        row_as_a_graph,
        lambda: jn.Net(2, [jn.Clip(0, 1)]),
        lambda: jn.Net(2, [jn.Activation("erf")]),
        lambda: jn.Net(2, [jn.Dense(2, activation="log_softmax")]),
        lambda: jn.Net(jn.Input((2, 2, 1)), [jn.Upsample(2)]),
        lambda: row_as_a_graph(loss_weights=2),
        lambda: jn.Net((2, 2, 1), [jn.Upsample(2, mode="bilinear")]),
        lambda: jn.Net(2, [jn.Residual([jn.Dense(2, activation="exp")])]),
        lambda: jn.Net(2, [jn.Residual([], shortcut=[jn.PReLU()])]),
        lambda: jn.Net(2, [jn.Activation("hardswish")]),
        lambda: jn.Net(2, [], loss="gaussian_nll"),
        lambda: jn.Net(jn.Input(ids=2), [jn.Embedding(1)]),
        lambda: jn.Net(2, [jn.LayerNorm(eps=0.1)]),
        lambda: jn.Net(2, [jn.LayerNorm(bias=False)]),
        lambda: jn.Net(jn.Input(2, sequence=True), [jn.Dense(2)]),
        lambda: jn.Net(jn.Input(2, steps=3), [jn.Dense(2)]),
        lambda: jn.Net(jn.Input(ids=2, steps=3, pad=1), [jn.Embedding(1)]),
        with_metadata,
        nets.on_a_table,
    ],
)
def test_options_and_kinds_of_input_come_back(path, make):
    net = make()
    again = reloaded(net, path)
    assert (repr(again), again.loss_weights) == (repr(net), net.loss_weights)


@pytest.fixture(scope="module")
def expected():
    return json.loads((VERSION_2 / "expected.json").read_text())


def test_the_version_2_row_opens(expected):
    x = np.sin(np.arange(2 * 7 * 6 * 3)).reshape(2, 7, 6, 3)
    found = jn.load(VERSION_2 / "row.safetensors").predict(x)
    np.testing.assert_allclose(found, expected["row"], atol=1e-5)


def test_the_version_2_graph_opens(expected):
    net = jn.load(VERSION_2 / "graph.safetensors")
    found = net.predict(nets.graph_data()[0])
    assert list(found) == list(expected["graph"])
    for name, values in expected["graph"].items():
        np.testing.assert_allclose(found[name], values, atol=1e-5)
    assert net.classes == {"next": tuple("-abcde")}
    metadata = {"words": {"a": 1, "猫": 2}, 7: [None, (0.5, True)], "counts": np.arange(3)}
    np.testing.assert_equal(net.metadata, metadata)


def test_the_version_2_table_opens(expected):
    found = jn.load(VERSION_2 / "table.safetensors").predict(nets.FRAME)
    np.testing.assert_allclose(found, expected["table"], atol=1e-5)


def test_the_version_2_trainer_resumes(expected):
    trainer = jn.load_trainer(VERSION_2 / "trainer.safetensors")
    assert (trainer.steps, trainer.epochs) == (4, 2)
    trainer.fit(*nets.graph_data())
    np.testing.assert_allclose(trainer.net.params, expected["trainer"], atol=1e-5)


def test_the_version_2_sequences_open_and_resume():
    expected = json.loads((VERSION_2 / "sequences.json").read_text())
    trainer, (x, y) = jn.load_trainer(VERSION_2 / "sequences.safetensors"), nets.sequence_data()
    found = trainer.net.predict(x)
    np.testing.assert_allclose(np.concatenate(found["next"]), expected["next"], atol=1e-5)
    np.testing.assert_allclose(found["kind"], expected["kind"], atol=1e-5)
    trainer.fit(x, y)
    np.testing.assert_allclose(trainer.net.params, expected["trainer"], atol=1e-5)


@pytest.mark.parametrize("kind", [jn.RNN, jn.LSTM, jn.GRU, functools.partial(jn.Conv1D, size=2)])
def test_a_sequence_layers_callable_init_is_not_needed(path, kind):
    net = jn.Net(jn.Input(2, sequence=True), [kind(3, init=lambda shape, rng: np.ones(shape))])
    assert (reloaded(net, path).layers[0].params["W"] == 1).all()


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("block", [jn.TransformerBlock(2), jn.Attention(2)], ids=repr)
def test_shared_and_frozen_attention_comes_back(path, rng, how, block):
    x, block, steps = jn.Input(4, sequence=True), copy.deepcopy(block), rng.normal(size=(1, 3, 4))
    block.trainable = False
    net = jn.Net.from_graph(x, block(block(x)), seed=0)
    again = COPIERS[how](net, path)
    assert_same_net(again, net)
    assert [layer.trainable for layer in again.layers] == [False]
    np.testing.assert_array_equal(again.predict(steps), net.predict(steps))


def test_a_predictor_of_sequences_is_pickled():
    predictor, (x, _) = jn.Predictor(nets.every_sequence_layer()), nets.sequence_data()
    before = predictor.predict(x)
    np.testing.assert_equal(pickle.loads(pickle.dumps(predictor)).predict(x), before)


@pytest.mark.parametrize("input_", [jn.Input(2, sequence=True), jn.Input(2, steps=3)], ids=repr)
def test_convnetjs_refuses_sequences(tmp_path, input_):
    with pytest.raises(ValueError, match="ConvNetJS has no sequences"):
        jn.save(jn.Net(input_, [jn.Dense(2)]), tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
