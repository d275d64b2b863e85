"""JAX, for nets of convolutions, pools and dense layers.

A dense net's whole epoch is one compiled `lax.scan`. A conv net takes one compiled step per batch
and donates its state. The data is on the device beforehand, and Adam is spared its bias correction.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..timing import best_step
from ..workloads import ADAM_LR, MOMENTUM, NESTEROV_LR, Workload

Params = list[dict[str, jax.Array]]
Batch = tuple[jax.Array, jax.Array]


class State(NamedTuple):
    params: Params
    velocity: Params
    squares: Params


def initial_state(work: Workload) -> State:
    rng = np.random.default_rng(0)
    params: Params = []
    for (kind, width, size), shape in work.stages():
        if kind == "pool":
            params.append({})
            continue
        inputs = (size, size, shape[-1]) if kind == "conv" else (math.prod(shape),)
        weights = rng.standard_normal((*inputs, width)) / math.sqrt(math.prod(inputs))
        params.append({"W": jnp.asarray(weights, jnp.float32), "b": jnp.zeros(width)})
    return State(params, jax.tree.map(jnp.zeros_like, params), jax.tree.map(jnp.zeros_like, params))


def max_pool(x: jax.Array, size: int) -> jax.Array:
    """Pool by a reshape, which keeps the backward pass clear of XLA's select-and-scatter."""
    n, height, width, channels = x.shape
    rows, columns = height // size, width // size
    blocks = x[:, : rows * size, : columns * size].reshape(n, rows, size, columns, size, channels)
    return blocks.max(axis=(2, 4))


def convolve(x: jax.Array, weights: jax.Array) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def affine(x: jax.Array, own: dict[str, jax.Array]) -> jax.Array:
    return x.reshape(x.shape[0], -1) @ own["W"] + own["b"]


def mean_loss(params: Params, work: Workload, batch: Batch) -> jax.Array:
    x, labels = batch
    for layer, own in zip(work.hidden, params[:-1], strict=True):
        if layer.kind == "pool":
            x = max_pool(x, layer.size)
        elif layer.kind == "conv":
            x = jax.nn.relu(convolve(x, own["W"]) + own["b"])
        else:
            x = jax.nn.relu(affine(x, own))
    log_probabilities = jax.nn.log_softmax(affine(x, params[-1]))
    return -jnp.mean(jnp.take_along_axis(log_probabilities, labels[:, None], axis=1))


def adam(state: State, grads: Params) -> State:
    velocity = jax.tree.map(lambda old, g: 0.9 * old + 0.1 * g, state.velocity, grads)
    squares = jax.tree.map(lambda old, g: 0.999 * old + 0.001 * g * g, state.squares, grads)
    params = jax.tree.map(
        lambda w, v, s: w - ADAM_LR * v / (jnp.sqrt(s) + 1e-8), state.params, velocity, squares
    )
    return State(params, velocity, squares)


def nesterov(state: State, grads: Params) -> State:
    velocity = jax.tree.map(lambda old, g: MOMENTUM * old + g, state.velocity, grads)
    params = jax.tree.map(
        lambda w, v, g: w - NESTEROV_LR * (MOMENTUM * v + g), state.params, velocity, grads
    )
    return State(params, velocity, state.squares)


def step(work: Workload, state: State, batch: Batch) -> tuple[State, jax.Array]:
    loss, grads = jax.value_and_grad(mean_loss)(state.params, work, batch)
    update = adam if work.optimizer == "adam" else nesterov
    return update(state, grads), loss


def train(work: Workload) -> float | None:
    if not {layer.kind for layer in work.hidden} <= {"conv", "pool", "dense"}:
        return None
    inputs, labels = (
        jnp.asarray(array.reshape(work.steps, work.batch, *array.shape[1:]))
        for array in work.data(work.steps)
    )
    feeds: list[Any]
    if len(work.shape) == 1:
        compiled = jax.jit(partial(jax.lax.scan, partial(step, work)))
        feeds = [(inputs, labels)]
    else:
        compiled = jax.jit(partial(step, work), donate_argnums=0)
        feeds = list(zip(inputs, labels, strict=True))
    state = initial_state(work)

    def epoch() -> None:
        nonlocal state
        for feed in feeds:
            state, loss = compiled(state, feed)
        loss.block_until_ready()

    return best_step(epoch, work.steps)
