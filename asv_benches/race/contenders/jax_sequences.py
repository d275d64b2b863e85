"""The recurrent nets of `sequences.py` in JAX.

Values are (steps, batch, features) between the input and the logits. A layer multiplies all its
inputs at once, so only the product with the state is inside its `lax.scan`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..sequences import Embed, Extent, Linear, Recur, SequenceNet, Stage
from .jax_graphs import Model

Params = dict[str, jax.Array]
State = tuple[jax.Array, ...]  # h, and then an LSTM's c


def rnn(own: Params, state: State, z: jax.Array) -> State:
    return (jnp.tanh(z + state[0] @ own["U"]),)


def lstm(own: Params, state: State, z: jax.Array) -> State:
    h, c = state
    admit, keep, candidate, show = jnp.split(z + h @ own["U"], 4, axis=1)
    c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return jax.nn.sigmoid(show) * jnp.tanh(c), c


def gru(own: Params, state: State, z: jax.Array) -> State:
    (h,) = state
    new, old = jnp.split(z, 3, axis=1), jnp.split(h @ own["U"] + own["c"], 3, axis=1)
    reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
    return (keep * h + (1 - keep) * jnp.tanh(new[2] + reset * old[2]),)


CELLS = {"RNN": rnn, "LSTM": lstm, "GRU": gru}


def walk(stage: Recur, own: Params, x: jax.Array, reverse: bool) -> jax.Array:
    def advance(state: State, z: jax.Array) -> tuple[State, jax.Array | None]:
        state = CELLS[stage.cell](own, state, z)
        return state, state[0] if stage.every_step else None

    start = (jnp.zeros((x.shape[1], stage.units)),) * (2 if stage.cell == "LSTM" else 1)
    last, states = jax.lax.scan(advance, start, x @ own["W"] + own["b"], reverse=reverse)
    return states if stage.every_step else last[0]


def initial_params(stage: Stage, x: Extent, rng: np.random.Generator) -> Any:
    def matrix(rows: int, columns: int) -> jax.Array:
        return jnp.asarray(rng.standard_normal((rows, columns)) / math.sqrt(rows), jnp.float32)

    def affine(units: int) -> Params:
        return {"W": matrix(x.width, units), "b": jnp.zeros(units)}

    def direction(stage: Recur) -> Params:
        own = affine(stage.gate_width) | {"U": matrix(stage.units, stage.gate_width)}
        return own | ({"c": jnp.zeros(stage.gate_width)} if stage.cell == "GRU" else {})

    match stage:
        case Embed(width):
            return matrix(x.width, width)
        case Linear(units):
            return affine(units)
        case Recur():
            return [direction(stage) for _ in range(stage.directions)]


def build(work: SequenceNet) -> Model | None:
    if not all(isinstance(stage, Embed | Recur) for stage in work.hidden):
        return None

    def logits(params: Any, x: jax.Array) -> jax.Array:
        *hidden, last = params
        h = x.swapaxes(0, 1)
        for stage, own in zip(work.hidden, hidden, strict=True):
            if isinstance(stage, Recur):
                ways = [walk(stage, each, h, reverse=way == 1) for way, each in enumerate(own)]
                h = jnp.concatenate(ways, axis=-1)
            else:
                h = own[h]
        return (h.swapaxes(0, 1) if h.ndim == 3 else h) @ last["W"] + last["b"]

    rng = np.random.default_rng(0)
    params = [initial_params(stage, x, rng) for stage, x in work.stages()]
    work.check_parameters("JAX", sum(values.size for values in jax.tree.leaves(params)))
    return params, logits
