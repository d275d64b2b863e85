"""`python -m jitnet demo`: two conv nets, trained through the public API. Copy from them freely."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jitnet as jn

CLOTHES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


def digits_net(seed: int) -> jn.Net:
    layers: list[jn.Layer] = [
        jn.Rescale(1 / 16),
        jn.Conv(16, 3, pad="same", activation="relu"),
        jn.Conv(32, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Dropout(0.3),
        jn.Dense(10),
    ]
    return jn.Net((8, 8, 1), layers, loss="cross_entropy", seed=seed)


def fashion_net(seed: int) -> jn.Net:
    layers: list[jn.Layer] = [
        jn.Rescale(1 / 255),
        jn.Conv(16, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Conv(32, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Dropout(0.25),
        jn.Dense(128, activation="relu"),
        jn.Dropout(0.25),
        jn.Dense(10),
    ]
    return jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=seed)


class Demo(NamedTuple):
    load: Callable[[], Any]
    build: Callable[[int], jn.Net]
    class_names: list[str]
    epochs: int
    batch_size: int
    peak_lr: float


DEMOS = {
    "digits": Demo(jn.datasets.digits, digits_net, list("0123456789"), 30, 32, 1e-2),
    "fashion-mnist": Demo(jn.datasets.fashion_mnist, fashion_net, CLOTHES.split(), 12, 128, 5e-3),
}


def run(name: str, *, epochs: int | None = None, seed: int = 0) -> None:
    """Train the named demo's net, and print how it does on the test images."""
    demo = DEMOS[name]
    epochs = demo.epochs if epochs is None else epochs
    (x, y), (x_test, y_test) = demo.load()
    net = demo.build(seed)
    print(net.summary(), end="\n\n")
    print(f"Training on {len(x):,} images, epochs: {epochs}.", flush=True)

    steps = epochs * math.ceil(len(x) / demo.batch_size)
    optimizer = jn.Adam(jn.schedules.OneCycle(demo.peak_lr, steps))
    jn.Trainer(net, optimizer, batch_size=demo.batch_size).fit(x, y, epochs=epochs)

    evaluation = jn.Evaluation(demo.class_names)
    evaluation.add(y_test, net.predict(x_test))
    print(f"\n{evaluation}\n\ntest accuracy {evaluation.accuracy:.3f}")
