"""The nets of `graphs.py` in jitnet."""

import jitnet as jn

from ..graphs import Graph, Ratings, UNet


def ratings(work: Ratings) -> tuple:
    inputs = {name: jn.Input(ids=work.ids) for name in ("user", "item")}
    h = jn.Concat()(*(jn.Embedding(work.width)(ids) for ids in inputs.values()))
    for units in work.hidden:
        h = jn.Dense(units, activation="relu")(h)
    return inputs, jn.Dense(work.classes)(h)


def unet(work: UNet) -> tuple:
    def level(filters: int) -> jn.Block:
        return jn.Block([jn.Conv(filters, 3, pad="same", activation="relu") for _ in range(2)])

    image, skips = jn.Input(work.shape), []
    h = level(work.filters[0])(image)
    for filters in work.filters[1:]:
        skips.append(h)
        h = level(filters)(jn.MaxPool(2)(h))
    for filters in reversed(work.filters[:-1]):
        h = level(filters)(jn.Concat()(jn.ConvTranspose(filters, 2, stride=2)(h), skips.pop()))
    return image, jn.Conv(work.classes, 1)(h)


def build(work: Graph) -> jn.Net:
    match work:
        case Ratings():
            inputs, logits = ratings(work)
        case UNet():
            inputs, logits = unet(work)
    return jn.Net.from_graph(inputs, logits, loss="cross_entropy", seed=0)
