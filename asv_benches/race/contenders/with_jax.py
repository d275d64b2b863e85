"""JAX, for nets of convolutions, pools and dense layers, for some graphs and for recurrent nets.

A conv net takes one compiled step per batch. The whole epoch of any other is one compiled
`lax.scan`. All but dense nets donate their state. The data is on the device beforehand, and Adam is
spared its bias correction.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..graphs import Graph
from ..sequences import SequenceNet
from ..timing import best_step
from ..workloads import ADAM_LR, MOMENTUM, NESTEROV_LR, Workload
from . import jax_graphs, jax_sequences

Params = list[dict[str, jax.Array]]
Batch = tuple[Any, jax.Array]


class State(NamedTuple):
    params: Params
    velocity: Params
    squares: Params


def initial_params(work: Workload) -> Params:
    rng = np.random.default_rng(0)
    params: Params = []
    for (kind, width, size), shape in work.stages():
        if kind == "pool":
            params.append({})
            continue
        inputs = (size, size, shape[-1]) if kind == "conv" else (math.prod(shape),)
        weights = rng.standard_normal((*inputs, width)) / math.sqrt(math.prod(inputs))
        params.append({"W": jnp.asarray(weights, jnp.float32), "b": jnp.zeros(width)})
    return params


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


def row_logits(work: Workload, params: Params, x: jax.Array) -> jax.Array:
    for layer, own in zip(work.hidden, params[:-1], strict=True):
        if layer.kind == "pool":
            x = max_pool(x, layer.size)
        elif layer.kind == "conv":
            x = jax.nn.relu(convolve(x, own["W"]) + own["b"])
        else:
            x = jax.nn.relu(affine(x, own))
    return affine(x, params[-1])


def mean_loss(params: Params, logits: Callable, batch: Batch) -> jax.Array:
    x, labels = batch
    log_probabilities = jax.nn.log_softmax(logits(params, x))
    return -jnp.mean(jnp.take_along_axis(log_probabilities, labels[..., None], axis=-1))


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


def step(
    work: Workload | Graph, logits: Callable, state: State, batch: Batch
) -> tuple[State, jax.Array]:
    loss, grads = jax.value_and_grad(mean_loss)(state.params, logits, batch)
    update = adam if work.optimizer == "adam" else nesterov
    return update(state, grads), loss


def build(work: Workload | Graph) -> jax_graphs.Model | None:
    if isinstance(work, SequenceNet):
        return jax_sequences.build(work)
    if isinstance(work, Graph):
        return jax_graphs.build(work)
    if {layer.kind for layer in work.hidden} <= {"conv", "pool", "dense"}:
        return initial_params(work), partial(row_logits, work)
    return None


def train(work: Workload | Graph) -> float | None:
    if not (model := build(work)):
        return None
    params, logits = model
    inputs, labels = jax.tree.map(
        lambda array: jnp.asarray(array.reshape(work.steps, work.batch, *array.shape[1:])),
        work.data(work.steps),
    )
    one_step, is_graph = partial(step, work, logits), isinstance(work, Graph)
    feeds: list[Any]
    if is_graph or len(work.shape) == 1:
        compiled = jax.jit(partial(jax.lax.scan, one_step), donate_argnums=0 if is_graph else ())
        feeds = [(inputs, labels)]
    else:
        compiled = jax.jit(one_step, donate_argnums=0)
        feeds = list(zip(inputs, labels, strict=True))
    state = State(params, *(jax.tree.map(jnp.zeros_like, params) for _ in range(2)))

    def epoch() -> None:
        nonlocal state
        for feed in feeds:
            state, loss = compiled(state, feed)
        loss.block_until_ready()

    return best_step(epoch, work.steps)
