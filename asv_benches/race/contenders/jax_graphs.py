"""Those nets of `graphs.py` whose steps are so small that JAX's one `lax.scan` suits them."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..graphs import Graph, Ratings

Model = tuple[Any, Callable[[Any, Any], jax.Array]]  # the parameters, and logits(parameters, x)


def ratings(work: Ratings) -> Model:
    rng = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> jax.Array:
        return jnp.asarray(rng.standard_normal((rows, columns)) / math.sqrt(rows), jnp.float32)

    def logits(params: Any, ids: dict[str, jax.Array]) -> jax.Array:
        tables, (*hidden, last) = params
        h = jnp.concatenate([table[ids[name]] for name, table in tables.items()], axis=1)
        for weights, bias in hidden:
            h = jax.nn.relu(h @ weights + bias)
        return h @ last[0] + last[1]

    tables = {name: matrix(work.ids, work.width) for name in ("user", "item")}
    dense = [(matrix(inputs, units), jnp.zeros(units)) for inputs, units in work.dense_sizes]
    return (tables, dense), logits


def build(work: Graph) -> Model | None:
    match work:
        case Ratings():
            return ratings(work)
    return None
