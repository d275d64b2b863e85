"""Writing on from prompts, one id at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitnet.data import Head
from jitnet.data.samples import naming_steps
from jitnet.errors import DivergenceError
from jitnet.graph import Graph
from jitnet.layers import Activation
from jitnet.layers.values import Input
from jitnet.runtime import Doubles, Floats, Ints
from jitnet.serving.predictor import Predictor
from jitnet.serving.session import Streaming, Streams
from jitnet.support import arguments, as_numeric
from jitnet.support.arrays import require_ids
from jitnet.support.ragged import Ragged

__all__ = ["generate"]

NO_LANGUAGE_MODEL = "generate needs a net from one sequence of ids to a score for each of them."
MOST_TOGETHER = 16  # prompts. More would gain little, and each has its own cache.


def generate(
    predictor: Predictor,
    prompt: Any,
    steps: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    stop: Iterable[int] | None = None,
    seed: int | None = None,
) -> Any:
    """Return up to `steps` ids that follow those of the `prompt`, each drawn from a prediction.

    The `predictor`'s net takes a sequence of ids, and scores each id as the next. A list of prompts
    is decoded together, and gives a list.

    - A `temperature` below 1 favours the likely ids, and 0 takes the likeliest.
    - `top_k` draws from only so many of the likeliest, and `top_p` from the fewest whose
      probabilities reach that sum.
    - A `repetition_penalty` above 1 makes the ids of the text so far less likely.
    - `stop` lists the ids that end a text, which are not returned. None means a pretrained model's
      own, and () none.
    - `seed` makes the draws repeatable.

    >>> layers = [jn.Embedding(8), jn.GRU(8, sequences=True), jn.Dense(65)]
    >>> net = jn.Net(jn.Input(ids=65, sequence=True), layers, loss="cross_entropy")
    >>> jn.generate(jn.Predictor(net), [12, 40, 7], 20, temperature=0.8, seed=0).shape
    (20,)
    """
    is_list = _is_list_of_prompts(prompt)
    prompts = list(prompt) if is_list else [prompt]
    options = temperature, top_k, top_p, repetition_penalty, stop, seed
    texts: list[list[int]] = [[] for _ in prompts]
    rooms = [arguments.whole(steps, "steps", least=0)] * len(prompts)
    for row, drawn in stream_ids(predictor, prompts, rooms, *options):
        texts[row].append(drawn)
    results = [np.array(text, np.int64) for text in texts]
    return results if is_list else results[0]


def _is_list_of_prompts(prompt: Any) -> bool:
    if isinstance(prompt, list | tuple):
        return bool(prompt) and np.iterable(prompt[0]) and not isinstance(prompt[0], str)
    return getattr(prompt, "ndim", 1) == 2


def stream_ids(
    predictor: Predictor,
    prompts: list[Any],
    rooms: list[int],
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    stop: Iterable[int] | None = None,
    seed: int | None = None,
) -> Iterator[tuple[int, int]]:
    """Check the arguments now, and then yield each prompt's number with each id as it is drawn.

    `rooms` has the most ids that each prompt may get.
    """
    if not isinstance(predictor, Predictor):
        raise TypeError(f"generate takes a jn.Predictor(net), got {type(predictor).__name__}.")
    sampling = Sampling(
        arguments.real(temperature, "temperature", least=0),
        None if top_k is None else arguments.whole(top_k, "top_k"),
        1.0 if top_p is None else arguments.real(top_p, "top_p", above=0, most=1),
        arguments.real(repetition_penalty, "repetition_penalty", above=0),
    )
    model = LanguageModel(predictor, sampling, stop)
    labels = [f"prompt {row}" for row in range(len(prompts))] if len(prompts) > 1 else ["prompt"]
    checked = list(map(model.checked, prompts, labels))
    rngs = _generators(checked, seed)
    texts = [Text(row, *each) for row, each in enumerate(zip(checked, rngs, rooms, strict=True))]
    return model.write([text for text in texts if text.room])


def _generators(prompts: list[list[int]], seed: int | None) -> Iterator[np.random.Generator]:
    """With a seed, a prompt gives what it would alone, and each repeat of it another draw."""
    repeats = Counter[tuple[int, ...]]()
    for ids in map(tuple, prompts):
        yield np.random.default_rng([arguments.seed(seed, "seed"), repeats[ids]])
        repeats[ids] += 1


class Sampling(NamedTuple):
    """The options act in the order, and with the formulas, that transformers has."""

    temperature: float
    top_k: int | None
    top_p: float
    repetition_penalty: float

    def penalise(self, scores: Doubles, seen: Any) -> None:
        penalty = self.repetition_penalty
        scores[seen] *= np.where(scores[seen] > 0, 1 / penalty, penalty)

    def draw(self, scores: Doubles, rng: np.random.Generator) -> int:
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            raise DivergenceError("The net's output is not finite, so no id can be drawn.")
        if self.temperature == 0:
            return best
        ids = np.arange(len(scores))
        if self.top_k and self.top_k < len(scores):
            ids = np.argpartition(scores, -self.top_k)[-self.top_k :]
        with np.errstate(over="ignore"):
            chances = np.exp((scores[ids] - scores[best]) / self.temperature)
        if self.top_p < 1:
            kept = _nucleus(chances / chances.sum(), self.top_p)
            ids, chances = ids[kept], chances[kept]
        sums = chances.cumsum()
        return int(ids[np.searchsorted(sums, rng.random() * sums[-1], "right")])


def _nucleus(chances: Doubles, share: float) -> Ints:
    """Return where the fewest chances are whose sum reaches the share."""
    # Those below this add up to less than is left out, so they need no sorting.
    likely = np.flatnonzero(chances >= min((1 - share) / len(chances), chances.max()))
    likely = likely[np.argsort(-chances[likely], kind="stable")]
    return likely[: np.searchsorted(chances[likely].cumsum(), share) + 1]


@dataclass
class Text:
    row: int
    ids: list[int]  # the prompt's, and those drawn so far
    rng: np.random.Generator
    room: int  # for further ids


class LanguageModel:
    """A Predictor as a language model."""

    def __init__(self, predictor: Predictor, sampling: Sampling, stop: Any) -> None:
        signature = predictor._signature
        (self._input, *others), (head, *more) = signature.inputs.values(), signature.heads.values()
        if others or more or not (self._input.sequence and self._input.ids):
            raise ValueError(NO_LANGUAGE_MODEL)
        self._sampling, self._choices = sampling, _ids_of_outputs(head, self._input.ids)
        self._streaming: Streaming = predictor._streaming.for_next_step
        self._are_logits = head.link == "softmax"
        self._are_chances = _gives_chances(self._streaming.inference.graph)
        self._stop = _checked_stop(stop, self._input)
        # A pretrained model's padding id may be a part of texts, or their end.
        self._pad = None if self._input.tokens else self._input.pad
        self._banned = np.flatnonzero((self._choices == self._pad) & (self._pad not in self._stop))

    def checked(self, prompt: Any, label: str) -> list[int]:
        if isinstance(prompt, str):
            raise TypeError(f"{label} must be ids. To write on from text, use jn.TextModel.")
        ids = as_numeric(prompt, label)
        if ids.ndim != 1 or ids.size == 0:
            raise ValueError(
                f"{label} must be one sequence of one or more ids, got shape {ids.shape}."
            )
        with naming_steps(Ragged.end_to_end(ids, np.array([len(ids)])), label):
            require_ids(ids, self._input.ids or 0, label)
        if self._pad is not None and self._pad in ids:
            step = np.argmax(ids == self._pad)
            raise ValueError(
                f"{label}: step {step} holds the padding id {self._pad}; leave it out."
            )
        return [int(each) for each in ids]

    def write(self, texts: list[Text]) -> Iterator[tuple[int, int]]:
        together = MOST_TOGETHER if self._streaming.takes_several else 1
        for first in range(0, len(texts), together):
            yield from self._write_together(texts[first : first + together])

    def _write_together(self, texts: list[Text]) -> Iterator[tuple[int, int]]:
        streams, window = Streams(self._streaming, len(texts)), self._streaming.most_steps
        while True:
            unfed = []
            for row, text in enumerate(texts):
                first = int(streams.steps[row])
                if window and len(text.ids) > window:  # every place changes, so nothing can be kept
                    streams.restart(row)
                    first = -window
                unfed.append(text.ids[first:])
            for text, output in zip(texts, streams.feed_ids(unfed), strict=True):
                text.ids.append(self._next_id(text, output))
                if text.ids[-1] in self._stop:
                    text.room = 0
                else:
                    text.room -= 1
                    yield text.row, text.ids[-1]
            going_on = [row for row, text in enumerate(texts) if text.room]
            if not (texts := [texts[row] for row in going_on]):
                return
            streams.keep(going_on)

    def _next_id(self, text: Text, output: Floats) -> int:
        scores = output.astype(np.float64)
        if not self._are_logits:
            scores = _as_scores(scores, self._are_chances)
        scores[self._banned] = -np.inf
        if self._sampling.repetition_penalty != 1:
            self._sampling.penalise(scores, np.isin(self._choices, text.ids))
        return int(self._choices[self._sampling.draw(scores, text.rng)])


def _checked_stop(stop: Any, input_: Input) -> frozenset[int]:
    if stop is None:
        return frozenset(input_.tokens.ends if input_.tokens else ())
    most = (input_.ids or 0) - 1
    listed = stop if np.iterable(stop) and not isinstance(stop, str) else [stop]
    return frozenset(
        arguments.whole(each, "Each id in stop", least=0, most=most) for each in listed
    )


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


def _gives_chances(graph: Graph) -> bool:
    """Tell if the output is made of probabilities alone, with no weights or logarithm since."""
    chances: set[int] = set()
    for number, node in graph.steps:
        name = node.op.name if isinstance(node.op, Activation) else None
        keeps_them = name not in ("log", "log_softmax") and not node.weights
        if name in ("softmax", "sigmoid", "exp") or (keeps_them and chances >= set(node.inputs)):
            chances.add(number)
    return chances >= set(graph.outputs.values())


def _as_scores(output: Doubles, are_chances: bool) -> Doubles:
    """A distribution is taken for one however it was made, as by a weighted mixture."""
    if output.min() >= 0 and (are_chances or abs(output.sum() - 1) < 1e-5):
        with np.errstate(divide="ignore"):
            return np.log(output)
    return output
