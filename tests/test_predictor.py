import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import blobs, mlp, snapshot, unsettle
from tests.reference import assert_close


def test_it_is_a_snapshot_and_leaves_the_net_alone(rng):
    net, (x, y) = unsettle(mlp(jn.Dense(4, bias=False), jn.BatchNorm()), rng), blobs()
    before, expected = snapshot(net), reference.run(net, x).prediction
    predictor = jn.Predictor(net)
    assert snapshot(net) == before
    jn.Trainer(net, jn.SGD(1)).fit(x, y)
    assert_close(predictor.predict(x), expected)
    assert_close(pickle.loads(pickle.dumps(predictor)).predict(x[0]), expected[0])


def test_many_threads_at_once():
    predictor, (x, _) = jn.Predictor(mlp(jn.BatchNorm())), blobs(40)
    batches = [x[start : start + 1 + start % 5] for start in range(36)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.predict, batches))
    for batch, result in zip(batches, results, strict=True):
        assert np.array_equal(result, predictor.predict(batch))


def test_subclasses_with_constructors_of_their_own_are_folded(rng):
    class Linear(jn.Dense):
        def __init__(self, width):
            super().__init__(width, bias=False)

    class MemoryBlock(jn.Residual):
        def __init__(self, width):
            super().__init__([Linear(width), jn.BatchNorm()], activation="relu")

    net, (x, _) = unsettle(mlp(MemoryBlock(7)), rng), blobs()
    assert_close(jn.Predictor(net).predict(x), net.predict(x))


def test_it_takes_a_net_or_a_path():
    with pytest.raises(TypeError, match="Predictor takes a Net or a path, got Dense"):
        jn.Predictor(jn.Dense(3))
    with pytest.raises(TypeError, match="Predictor has no option 'heads'; it has input_shape"):
        jn.Predictor("model", heads=False)
    with pytest.raises(TypeError, match="head is for reading a path"):
        jn.Predictor(mlp(), head=False)
    with pytest.raises(TypeError, match="heads"):
        jn.Predictor("model.safetensors", heads=False)
    with pytest.raises(FileNotFoundError):
        jn.Predictor("model.safetensors")


@pytest.mark.parametrize("suffix", ["safetensors", "onnx", "json"])
def test_from_a_path_it_builds_no_net_and_outlives_the_file(rng, tmp_path, suffix):
    if suffix == "onnx":
        pytest.importorskip("onnx")
    net, (x, _) = unsettle(mlp(jn.Dense(4), jn.BatchNorm()), rng), blobs()
    jn.save(net, path := tmp_path / f"model.{suffix}")
    with mock.patch.object(jn.Net, "_take_layers", side_effect=AssertionError):
        predictor = jn.Predictor(path)
    path.write_bytes(bytes(path.stat().st_size))
    path.unlink()
    assert_close(predictor.predict(x), reference.run(net, x).prediction)


def test_from_a_path_it_has_the_classes_columns_and_metadata(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 0, 0, 5]})
    net = jn.Net(2, [jn.Standardize(), jn.Dense(2)], loss="cross_entropy")
    net.metadata["words"] = ["x"]
    jn.save(net, path := tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="fit the net first"):
        jn.Predictor(path)
    jn.save(trainer := jn.Trainer(net, jn.SGD(0.1)), path)
    trainer.fit(frame, ["no", "no", "yes", "yes"])
    jn.save(trainer, path)
    for predictor in (jn.Predictor(path), jn.Predictor(net)):
        assert (predictor.classes, predictor.metadata) == (net.classes, {"words": ["x"]})
        assert predictor.metadata["words"] is not net.metadata["words"]
        assert_close(predictor.predict(frame), net.predict(frame))
        with pytest.raises(ValueError, match="in another order"):
            predictor.predict(frame[["b", "a"]])


def towers(first_norm, second_norm):
    a, b, dense = jn.Input(5), jn.Input(5), jn.Dense(4)
    return jn.Net.from_graph(
        {"a": a, "b": b}, jn.Add()(first_norm(dense(a)), second_norm(dense(b)))
    )


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_layer_that_is_called_twice_is_folded_only_with_one_norm(rng, is_shared):
    norm, x = jn.BatchNorm(), {name: rng.normal(size=(3, 5)) for name in "ab"}
    net = unsettle(towers(norm, norm if is_shared else jn.BatchNorm()), rng)
    predictor = jn.Predictor(net)
    norms = [node for _, node in predictor._inference.graph.steps if type(node.op) is jn.BatchNorm]
    assert len(norms) == (0 if is_shared else 2)
    assert_close(predictor.predict(x), reference.run(net, x).prediction)


def test_a_pickle_of_a_folded_predictor_gives_the_same_bits(rng):
    layers = (
        jn.Dense(300, bias=False),
        jn.BatchNorm(),
        jn.BatchNorm(),
        jn.Dense(200),
        jn.BatchNorm(),
    )
    net, (x, _) = unsettle(mlp(*layers), rng), blobs()
    predictor = again = jn.Predictor(net)
    for _ in range(2):
        again = pickle.loads(pickle.dumps(again))
        assert again.predict(x).tobytes() == predictor.predict(x).tobytes()
    assert_close(again.predict(x), reference.run(net, x).prediction)


@pytest.mark.parametrize("steps", [None, 5, 8])
@pytest.mark.parametrize("bias", [True, False])
def test_a_norm_is_folded_into_the_last_projection_of_attention(rng, steps, bias):
    layers = [jn.Attention(2, bias=bias), jn.BatchNorm()]
    net = unsettle(jn.Net(jn.Input(8, sequence=True, steps=steps), layers, seed=0), rng)
    x = rng.normal(size=(3, steps or 4, 8))
    assert_close(jn.Predictor(net).predict(x), net.predict(x))
