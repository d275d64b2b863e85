"""Accuracy on published tables, read as they are."""

import os
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn


@pytest.fixture
def data():
    if not os.environ.get("JITNET_FIXTURES"):
        pytest.skip("JITNET_FIXTURES does not name the folder with the Adult and ratings data")
    return Path(os.environ["JITNET_FIXTURES"], "data")


@pytest.fixture
def adult(data):
    train, (x, y) = (jn.datasets.read_table(data / f"adult-{s}.csv") for s in ("train", "test"))
    return train, (x, np.char.rstrip(y, "."))  # Only the test file's labels end in a full stop.


def test_adult_is_served_from_one_file(adult, tmp_path):
    (x, y), (x_test, y_test) = adult
    layers = [jn.Dense(64, activation="relu"), jn.Dense(2)]
    net = jn.Net(jn.Table(x), layers, loss="cross_entropy", seed=0)
    trainer = jn.Trainer(net, jn.Adam(), batch_size=128)
    trainer.fit(x, y, epochs=20, validation=0.1, callbacks=[jn.EarlyStopping(patience=3)])
    jn.save(net, tmp_path / "adult.safetensors")

    predictor = jn.Predictor(jn.load(tmp_path / "adult.safetensors"))
    labels = predictor.classify(x_test)
    assert np.mean(labels == y_test) >= 0.85
    for row in range(20):
        assert predictor.classify({name: x_test[name][row] for name in x_test}) == labels[row]


def test_adult_through_the_estimator(adult):
    pytest.importorskip("sklearn", reason="scikit-learn is not installed")
    pandas = pytest.importorskip("pandas", reason="pandas is not installed")
    (x, y), (x_test, y_test) = adult
    model = jn.sklearn.NetClassifier(early_stopping=True, n_iter_no_change=3, random_state=0)
    model.fit(pandas.DataFrame(x), y)
    assert model.score(pandas.DataFrame(x_test), y_test) >= 0.85


def test_film_ratings(data):
    lines = (data / "movietweetings_100k_ratings.dat").read_text().splitlines()
    cells = np.array([line.split("::") for line in lines], np.int64)
    users, films = (np.unique(codes, return_inverse=True)[1] for codes in cells.T[:2])
    test, train = np.split(np.random.default_rng(0).permutation(len(cells)), [len(cells) // 10])

    def pairs(rows):
        return {"user": users[rows], "film": films[rows]}, cells[rows, 2].astype(float)

    user, film = jn.Input(ids=users.max() + 1), jn.Input(ids=films.max() + 1)
    both = jn.Concat()(jn.Embedding(8)(user), jn.Embedding(8)(film))
    offset = jn.Dense(1)(jn.Dense(32, activation="relu")(both))
    rating = jn.Rescale(1, cells[train, 2].mean())(offset)
    net = jn.Net.from_graph({"user": user, "film": film}, rating, loss="mse", seed=0)
    trainer = jn.Trainer(net, jn.Adam(0.003), batch_size=256, l2=1e-3)
    trainer.fit(*pairs(train), epochs=20, validation=0.1, callbacks=[jn.EarlyStopping(patience=2)])
    assert net.evaluate(*pairs(test)).rmse <= 1.60
