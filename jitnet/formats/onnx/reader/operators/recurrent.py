"""RNN, LSTM and GRU."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.sequences import FUNCTIONS, GATES, PEEPHOLES
from jitnet.formats.onnx.reader.arranging import arranged, as_sequence, each_number, made_by_layers
from jitnet.formats.onnx.reader.node import OnnxNode, numbers_of, operator
from jitnet.formats.onnx.reader.operators.arithmetic import activated, added, multiplied, subtracted
from jitnet.formats.onnx.reader.operators.layout import (
    joined,
    pooled_steps,
    require_filling,
    sliced,
)
from jitnet.formats.onnx.reader.operators.products import product
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import Array, Tracked, constant, freed, numbered
from jitnet.support import arguments

USUAL_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}
SQUASHED = {"RNN": [0], "GRU": [0, 1], "LSTM": [0, 1, 3]}  # the gates of the first activation
MOST_UNROLLED_STEPS = 100


@dataclass
class StepRule:
    """A node's arrays, each by direction and then by gate, in jitnet's order of the gates."""

    kind: str
    w: Array  # (ways, gates, units, features)
    u: Array  # (ways, gates, units, units)
    b: Array  # (ways, gates, units), as is c, the bias of the recurrent product
    c: Array
    peepholes: Array | None  # (ways, 3, units), for the input, forget and output gates
    activations: list[str]
    reset_after: bool


def _step_rule(node: OnnxNode, ways: int) -> StepRule:
    order, units = np.argsort(GATES[node.op]), node.weights(2).shape[-1]
    if node.attribute("hidden_size", units) != units:
        raise ValueError("its hidden_size is not that of its weights.")
    w, u = (numbers_of(node.constant(number)) for number in (1, 2))
    w, u = (each.reshape(ways, len(order), units, -1)[:, order] for each in (w, u))
    given = node.optional_weights(3)
    biases = numbers_of(np.zeros((ways, 2, len(order), units)) if given is None else given)
    b, c = biases.reshape(ways, 2, len(order), units)[:, :, order].swapaxes(0, 1)
    if (peepholes := node.optional_weights(7)) is not None:
        peepholes = numbers_of(peepholes).reshape(ways, 3, units)[:, np.argsort(PEEPHOLES)]

    names, gain = _activations(node, ways)
    for array in (w, u, b, c):
        array[:, SQUASHED[node.op]] *= gain
    peepholes = None if peepholes is None else peepholes * gain
    reset_after = bool(node.attribute("linear_before_reset"))
    return StepRule(node.op, w, u, b, c, peepholes, names, reset_after)


def _activations(node: OnnxNode, ways: int) -> tuple[list[str], float]:
    """Also return the factor on the first one's input that makes a HardSigmoid jitnet's."""
    usual = USUAL_ACTIVATIONS[node.op]
    node.ignore("activations")
    given = node.attributes.get("activations", [name.title() for name in usual] * ways)
    numbers = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    ours = {function[0].lower(): name for name, function in FUNCTIONS.items()}
    found = []
    for place, function in enumerate(given[: ways * len(usual)]):
        name = ours[arguments.choice(function.lower(), "its activation", ours)]
        wanted = FUNCTIONS[name][1:]
        defaults = (0.2, 0.5) if name == "hardsigmoid" else wanted
        taken = [next(each, default) for each, default in zip(numbers, defaults, strict=False)]
        is_scaled = name == "hardsigmoid" and place % len(usual) == 0
        if not np.allclose(taken[is_scaled:], wanted[is_scaled:], 2e-7, 0):
            raise ValueError(f"jitnet has its {function} only with the numbers {wanted}.")
        found.append((name, 6 * taken[0] if is_scaled else 1))
    if found != found[: len(usual)] * ways or len(found) < len(usual):
        raise ValueError("it must have the same activations in both directions.")
    return [name for name, _ in found[: len(usual)]], found[0][1]


@operator("RNN", "LSTM", "GRU")
def _recurrent(node: OnnxNode) -> tuple[Tracked, ...]:
    direction = node.choice("direction", ["forward", "reverse", "bidirectional"])
    rule = _step_rule(node, 1 + (direction == "bidirectional"))
    x, *states = (node.optional(number) for number in (0, 5, 6))
    if is_batch_first := node.attribute("layout"):
        x, *states = (each and each.transposed([1, 0, 2]) for each in (x, *states))
    assert x is not None
    x.require_fixed(*([2] if x.is_along_steps(0) else [0, 2]))
    if x.shape[2] != rule.w.shape[-1]:
        raise ValueError(
            f"its input has {x.shape[2]} features, and its weights {rule.w.shape[-1]}."
        )
    _require_real_lengths(x, node.optional(4), direction == "forward" and not any(node.is_read[1:]))
    states = [None if s is None or (s.is_constant and not s.array.any()) else s for s in states]

    x = _reversed(x) if direction == "reverse" else x
    is_plain = x.array.shape[1] == 1 and not (x.steps and x.steps.axis == 1)
    if is_plain and not any(node.is_read[2:]) and _options(rule) is not None:
        y, *lasts = _as_layer(x, rule, states, node.is_read[0])
    else:
        y, *lasts = _unrolled(x, rule, states)
    y = _reversed(y) if y and direction == "reverse" else y
    if is_batch_first:
        return y and y.transposed([2, 0, 1, 3]), *(each.transposed([1, 0, 2]) for each in lasts)
    return y, *lasts


def _reversed(x: Tracked) -> Tracked:
    return each_number(x, layers.Reverse()) if x.is_along_steps(0) else sliced(x, 0, -1, None, -1)


def _require_real_lengths(x: Tracked, lengths: Tracked | None, ignores_the_end: bool) -> None:
    real = x.steps.real if x.steps and x.steps.real else x.shape[0]
    if lengths is None and not ignores_the_end:
        require_filling(x, None)
    if lengths is not None and not (lengths.is_constant and (lengths.array == real).all()):
        raise ValueError(
            "it is told how long its sequences are, and a net takes them as a list instead; "
            "export the model without packing them."
        )


def _options(rule: StepRule) -> dict[str, Any] | None:
    """Return the layer's own arguments, or None if it has none for these activations."""
    first, *others = rule.activations
    if rule.kind == "RNN":
        return {"activation": first}
    if rule.kind == "GRU":
        is_usual = rule.activations == USUAL_ACTIVATIONS["GRU"]
        return {"reset_after": rule.reset_after} if is_usual else None
    if others[0] != others[1] or "sigmoid" not in first:
        return None
    return {
        "activation": others[0],
        "gate_activation": first,
        "peepholes": rule.peepholes is not None,
    }


def _as_layer(
    x: Tracked, rule: StepRule, states: list[Tracked | None], sequences: bool
) -> list[Any]:
    """Return any `sequences`, (steps, ways, batch, units), and the last (ways, batch, units)."""
    ways, _, units, features = rule.w.shape
    weights = {
        "W": rule.w.reshape(-1, features).T,
        "U": rule.u.reshape(ways, -1, units).swapaxes(1, 2).reshape(ways * units, -1),
        "b": (rule.b if rule.reset_after else rule.b + rule.c).ravel(),
    }
    weights |= {"c": rule.c.ravel()} if rule.reset_after else {}
    weights |= {} if rule.peepholes is None else {"P": rule.peepholes.ravel()}
    sequence = as_sequence(x, x.array[:, 0])
    last = replace(x.with_steps(None), array=numbered((ways, 1, units)), channels=2, filling=None)
    while states and states[-1] is None:
        states.pop()
    starts = [
        _start(state or Tracked(np.zeros(last.array.shape)), last, sequence) for state in states
    ]
    options = {"sequences": sequences, "bidirectional": ways > 1} | (_options(rule) or {})
    layer = getattr(layers, rule.kind)(units, **options)
    source = Source(layer, sequence, *starts, weights=weights)
    if not sequences:
        return [None, replace(last, source=source)]
    y = replace(x.unsqueezed(1), channels=3).holding(source, (x.array.shape[0], ways, 1, units))
    return [y, joined([_last(y, way) for way in range(ways)], 1).squeezed(0)]


def _start(state: Tracked, like: Tracked, sequence: Source) -> Source:
    state = freed(state, like.free_axes)
    is_by_sample = all(free.is_batch and free.axis == 1 for free in state.free_axes)
    if state.array.shape != like.array.shape or not is_by_sample:
        raise ValueError(f"its first state is not one row of {like.array.size} for each sample.")
    if state.is_constant:
        state = made_by_layers(state, sequence.then(layers.SequencePool("first")))
    return arranged(state.computed, state.array.ravel())


def _last(y: Tracked, way: int) -> Tracked:
    """Return a direction's last state, which for the backward one is at the first step."""
    y = sliced(y, 1, way, way + 1)
    if y.is_along_steps(0):
        return pooled_steps(y, "first" if way else "last")
    return sliced(y, 0, *((0, 1) if way else (-1, None)))


def _unrolled(x: Tracked, rule: StepRule, states: list[Tracked | None]) -> list[Tracked]:
    """Write each step out in dense layers that share their weights."""
    if x.is_along_steps(0) or x.shape[0] > MOST_UNROLLED_STEPS:
        raise ValueError(
            "jitnet's layer gives no cell state, has few activations and takes one sequence from "
            f"each sample. Other uses need a fixed length of at most {MOST_UNROLLED_STEPS} steps."
        )
    ways, _, units, _ = rule.w.shape
    results = []
    for way in range(ways):
        zeros = Tracked(np.zeros((ways, 1, units), np.float32))
        h, c = (sliced(each or zeros, 0, way, way + 1) for each in states)
        outputs: list[Tracked] = []
        for step in range(x.shape[0])[:: -1 if way else 1]:
            h, c = _step(rule, way, sliced(x, 0, step, step + 1), h, c)
            outputs.insert(0 if way else step, h)
        results.append((joined(outputs, 0).unsqueezed(1), h, c))
    ys, hs, cs = zip(*results, strict=True)
    return [joined(ys, 1), joined(hs, 0), *([joined(cs, 0)] if rule.kind == "LSTM" else [])]


def _step(rule: StepRule, way: int, x: Tracked, h: Tracked, c: Tracked) -> tuple[Tracked, Tracked]:
    gate, *others = rule.activations

    def linear(x: Tracked, w: Array, b: Array) -> list[Tracked]:
        """Return each gate's x W + b."""
        matrix, units = w.reshape(-1, w.shape[-1]).T, w.shape[1]
        z = added(product(x, matrix), constant(b.ravel()))
        return [sliced(z, 2, at, at + units) for at in range(0, matrix.shape[1], units)]

    xw, hu = linear(x, rule.w[way], rule.b[way]), linear(h, rule.u[way], rule.c[way])
    z = [added(*terms) for terms in zip(xw, hu, strict=True)]
    if rule.kind == "RNN":
        return activated(z[0], gate), c
    if rule.kind == "GRU":
        reset, update = activated(z[0], gate), activated(z[1], gate)
        if rule.reset_after:
            recalled = multiplied(reset, hu[2])
        else:
            (recalled,) = linear(multiplied(reset, h), rule.u[way, 2:], rule.c[way, 2:])
        candidate = activated(added(xw[2], recalled), others[0])
        return added(candidate, multiplied(update, subtracted(h, candidate))), c

    def gated(number: int, peephole: int, c: Tracked) -> Tracked:
        if rule.peepholes is None:
            return activated(z[number], gate)
        seen = multiplied(c, constant(rule.peepholes[way, peephole]))
        return activated(added(z[number], seen), gate)

    c = added(multiplied(gated(0, 0, c), activated(z[2], others[0])), multiplied(gated(1, 1, c), c))
    return multiplied(gated(3, 2, c), activated(c, others[1])), c
