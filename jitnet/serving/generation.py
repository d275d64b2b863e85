"""Writing on from a prompt, one id at a time."""

from typing import Any

import numpy as np

from jitnet.data import Array, Head
from jitnet.data.samples import naming_steps
from jitnet.errors import DivergenceError
from jitnet.graph import Graph, Spec
from jitnet.layers import Activation
from jitnet.runtime import Doubles, Ints
from jitnet.serving.predictor import Predictor
from jitnet.support import arguments, as_numeric
from jitnet.support.arrays import require_ids
from jitnet.support.ragged import Ragged

__all__ = ["generate"]

NO_LANGUAGE_MODEL = "generate needs a net from one sequence of ids to a score for each of them."


def generate(
    predictor: Predictor,
    prompt: Any,
    steps: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int | None = None,
) -> Ints:
    """Return `steps` ids that follow the ids of the `prompt`, each drawn from the net's prediction.

    The `predictor`'s net takes a sequence of ids, and scores each id as the next. The prompt is
    (t,), and the result is (steps,). A `temperature` below 1 favours the likely ids, and 0 takes
    the likeliest. `top_k` draws from only so many, and `seed` makes the draws repeatable. Once the
    text outgrows the net's `Positions`, the net sees only its end. If its `classes` are numbers,
    they are the ids that its outputs stand for.

    >>> layers = [jn.Embedding(8), jn.GRU(8, sequences=True), jn.Dense(65)]
    >>> net = jn.Net(jn.Input(ids=65, sequence=True), layers, loss="cross_entropy")
    >>> jn.generate(jn.Predictor(net), [12, 40, 7], 20, temperature=0.8, seed=0).shape
    (20,)
    """
    if not isinstance(predictor, Predictor):
        raise TypeError(f"generate takes a jn.Predictor(net), got {type(predictor).__name__}.")
    steps = arguments.whole(steps, "steps", least=0)
    temperature = arguments.real(temperature, "temperature", least=0)
    top_k = None if top_k is None else arguments.whole(top_k, "top_k")
    rng, graph = np.random.default_rng(arguments.seed(seed, "seed")), predictor._inference.graph
    first, *others = (graph.nodes[n] for n in graph.inputs.values())
    last, *more = graph.outputs.values()
    if others or more or not (first.spec.steps and first.spec.ids):
        raise ValueError(NO_LANGUAGE_MODEL)
    (head,) = predictor._signature.heads.values()
    choices, ids = _ids_of_outputs(head, first.spec.ids), _checked_prompt(prompt, first.spec)

    text, fed = [int(each) for each in ids], 0
    session = predictor.session(most_steps=1 << (len(text) + steps).bit_length())
    window = predictor._streaming.most_steps or len(text) + steps
    are_chances = _gives_chances(graph, last)
    for _ in range(steps):
        if len(text) > window:  # every step's place changes, so nothing can be kept
            session, fed = predictor.session(), len(text) - window
        output, fed = session.feed(np.array(text[fed:])), len(text)
        output = next(iter(output.values())) if isinstance(output, dict) else output
        scores = _as_scores(np.atleast_2d(output)[-1].astype(np.float64), are_chances)
        if first.spec.pad is not None:
            scores[choices == first.spec.pad] = -np.inf
        text.append(int(choices[_drawn(scores, temperature, top_k, rng)]))
    return np.array(text[len(ids) :], np.int64)


def _ids_of_outputs(head: Head, count: int) -> Ints:
    """Classes that are numbers are ids. Classes that are text only name the ids, in order."""
    if head.classes is None or any(isinstance(each, str | bytes) for each in head.classes):
        ids = np.arange(count)
    else:
        ids = np.array(head.classes, np.float64)
        if (wrong := (ids < 0) | (ids >= count) | (ids != np.floor(ids))).any():
            raise ValueError(
                f"generate feeds the net its own classes, so they must be ids from 0 to "
                f"{count - 1}; one is {head.classes[wrong.argmax()]}."
            )
    if head.spec.shape != ids.shape:
        raise ValueError(NO_LANGUAGE_MODEL)
    return ids.astype(np.int64)


def _gives_chances(graph: Graph, output: int) -> bool:
    """Tell whether a value is made of probabilities alone, with no weights or logarithm since."""
    chances: set[int] = set()
    for number, node in graph.steps:
        name = node.op.name if isinstance(node.op, Activation) else None
        keeps_them = name not in ("log", "log_softmax") and not node.weights
        if name in ("softmax", "sigmoid", "exp") or (keeps_them and chances >= set(node.inputs)):
            chances.add(number)
    return output in chances


def _as_scores(output: Doubles, are_chances: bool) -> Doubles:
    """A distribution is taken for one however it was made, as by a weighted mixture."""
    if output.min() >= 0 and (are_chances or abs(output.sum() - 1) < 1e-5):
        with np.errstate(divide="ignore"):
            return np.log(output)
    return output


def _checked_prompt(prompt: Any, spec: Spec) -> Array:
    ids = as_numeric(prompt, "prompt")
    if ids.ndim != 1 or ids.size == 0:
        raise ValueError(f"prompt must be one sequence of one or more ids, got shape {ids.shape}.")
    with naming_steps(Ragged.end_to_end(ids, np.array([len(ids)])), "prompt"):
        require_ids(ids, spec.ids, "prompt")
    if spec.pad is not None and spec.pad in ids:
        step = np.argmax(ids == spec.pad)
        raise ValueError(f"prompt: step {step} holds the padding id {spec.pad}; leave it out.")
    return ids


def _drawn(scores: Doubles, temperature: float, top_k: int | None, rng: np.random.Generator) -> int:
    if not np.isfinite(scores.max()):
        raise DivergenceError("The net's output is not finite, so no id can be drawn.")
    if temperature == 0:
        return int(scores.argmax())
    ids = np.arange(len(scores))
    if top_k and top_k < len(scores):
        ids = np.argpartition(scores, -top_k)[-top_k:]
    with np.errstate(over="ignore"):
        chances = np.exp((scores[ids] - scores.max()) / temperature).cumsum()
    return int(ids[np.searchsorted(chances, rng.random() * chances[-1], "right")])
