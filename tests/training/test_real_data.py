"""Accuracy on published data."""

import os
from pathlib import Path

import pytest

import jitnet as jn
from jitnet.__main__ import demo
from jitnet.datasets.images import DEBIAN_FOLDER


@pytest.mark.parametrize("convention", ["standard", "dl4j-0.9"])
@pytest.mark.parametrize("seed", [123, 0, 1])
def test_dl4js_linear_example(convention, seed):
    if "JITNET_FIXTURES" not in os.environ:
        pytest.skip("JITNET_FIXTURES does not name a folder with DL4J's example data")
    folder = Path(os.environ["JITNET_FIXTURES"], "dl4j", "data")
    train, test = (
        jn.datasets.read_csv(folder / f"linear_data_{part}.csv", label=0)
        for part in ("train", "eval")
    )
    layers = [jn.Dense(20, activation="relu"), jn.Dense(2, activation="softmax")]
    net = jn.Net(2, layers, loss="cross_entropy", seed=seed)
    optimizer = jn.Nesterov(0.01, momentum=0.9)
    jn.Trainer(net, optimizer, batch_size=50, convention=convention).fit(*train, epochs=30)
    assert net.evaluate(*test).accuracy >= 0.99


@pytest.mark.slow
def test_a_small_conv_net_learns_fashion_mnist_in_five_epochs():
    if not DEBIAN_FOLDER.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    train, test = jn.datasets.fashion_mnist()
    layers = [
        jn.Rescale(1 / 255),
        *(jn.Conv(8, 5, pad="same", activation="relu"), jn.MaxPool(2)),
        *(jn.Conv(16, 5, pad="same", activation="relu"), jn.MaxPool(3)),
        jn.Dense(10),
    ]
    net = jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=0)
    history = jn.Trainer(net, jn.Adam(lr=2e-3), batch_size=64).fit(
        *train, epochs=5, validation=test
    )
    assert net.evaluate(*test).accuracy == history["val_accuracy"][-1] >= 0.87


@pytest.mark.slow
@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize(("recipe", "least"), [("demo", 0.91), ("manual", 0.93)])
def test_the_fashion_mnist_recipes(recipe, least, capsys):
    if recipe == "demo":
        demo("fashion-mnist")
    else:
        page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
        exec(page.split("```py\n")[1].split("```")[0], {})
    assert float(capsys.readouterr().out.split()[-1]) >= least
