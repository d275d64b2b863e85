"""A tokenizer and a Predictor."""

from collections.abc import Iterator
from itertools import chain, takewhile
from typing import Any

import numpy as np

from jitnet.data.inputs import IDS, MASK, TYPES, Sequences
from jitnet.formats.reading import Path, refusing, warn_of
from jitnet.serving.generation import stream_ids
from jitnet.serving.predictor import PRECISIONS
from jitnet.support import arguments, blaming
from jitnet.support.configured import Guarded
from jitnet.support.ragged import Ragged
from jitnet.text.download import local_folder
from jitnet.text.loading import ANSWERER, CLASSIFIER, EMBEDDER, SCORER, WRITER, Loaded
from jitnet.text.modules import STEP_WEIGHTS
from jitnet.text.tokenizer import as_texts, checked_text
from jitnet.text.writing import Transcript, chat_as_text, is_chat

TEXTS_AT_ONCE = 4096  # their ids take far more memory than they do
STAND_IN = {IDS: 0, TYPES: 0, MASK: 1}
CONTEXT_IDS = 8  # of a prompt, which are decoded with the new ones
ADVICE = {
    EMBEDDER: "it has no head, and gives embeddings. Use embed",
    CLASSIFIER: "it is a classifier. Use predict or classify",
    SCORER: "it scores texts, or pairs of them. Use predict",
    ANSWERER: "it scores each id as an answer's start and end. Use predict",
    WRITER: "it is a language model. Use generate or stream",
}


class TextModel(Guarded):
    """A pretrained model with its tokenizer, which takes text and is safe on many threads at once.

    `source` is a Hugging Face folder, or the name of a model on the hub, which is then downloaded
    and cached. The folder says what the model does: it embeds, classifies or writes. One text gives
    one result, and a list gives a batch. It needs the extra `text`. `precision` is a Predictor's.

    >>> search = jn.TextModel("sentence-transformers/all-MiniLM-L6-v2")  # doctest: +SKIP
    >>> search.embed(["A cat sits on the mat.", "Shares fell sharply."]).shape  # doctest: +SKIP
    (2, 384)
    """

    def __init__(self, source: Path, *, precision: str = "float32") -> None:
        precision = arguments.choice(precision, "precision", PRECISIONS)
        self._folder, notes = local_folder(source), list[str]()
        with refusing(source):
            self._model = Loaded(self._folder, notes, precision=precision)
        warn_of(notes, source)

    def __repr__(self) -> str:
        return f"TextModel({self._folder!r})"

    @property
    def folder(self) -> str:
        """Where the model's files are, from which `load` makes a net to train."""
        return self._folder

    @property
    def classes(self) -> Any:
        """A classifier's labels, in the order of its probabilities."""
        return self._model.predictor.classes or self._model.classes

    @property
    def tokenizer(self) -> Any:
        """The `tokenizers.Tokenizer`, which tells what part of a text each id stands for."""
        return self._model.tokenizer.backend

    def embed(self, texts: Any, *, prompt: str | None = None) -> Any:
        """Return a vector for each of the `texts`, pooled and scaled as the folder says.

        `prompt` goes before each text. It is such a text as "query: ", or the name of one that the
        folder has. By default it is the folder's default prompt, if any.
        """
        self._require("embed", EMBEDDER)
        return self._answers(self._model.predictor.predict, texts, None, self._prompt(prompt))

    def predict(self, texts: Any, pairs: Any = None) -> Any:
        """Return a classifier's probabilities for the `texts`, or a reranker's scores.

        `pairs` has the second text of each pair. One text on either side is paired with all those
        on the other, as a query with its passages.
        """
        self._require("predict", CLASSIFIER, SCORER, ANSWERER)
        scores = self._answers(self._model.predictor.predict, texts, pairs, self._prompt(None))
        is_one_score = self._model.kind == SCORER and scores.shape[-1] == 1
        return scores[..., 0][()] if is_one_score else scores

    def classify(self, texts: Any, pairs: Any = None) -> Any:
        """Return the likeliest label for each of the `texts`, or for each of their ids.

        `pairs` is as in `predict`.
        """
        self._require("classify", CLASSIFIER, SCORER)
        return self._answers(self._labels, texts, pairs, self._prompt(None))

    def ids(self, texts: Any, pairs: Any = None) -> Any:
        """Return `texts`, or chats, as `x` for a net of this model: a dict for each, with its ids.

        `pairs` is as in `predict`. Texts get the default prompt, and are cut, as in the others.
        """
        if self._model.kind == WRITER and pairs is None:
            prompts, is_one = _as_prompts(texts)
            rows = [self._prompt_row(each, is_example=True) for each in prompts]
        else:
            inputs, is_one = _as_inputs(texts, pairs, self._prompt(None))
            rows = self._model.tokenizer.rows(inputs)
        return rows[0] if is_one else rows

    def examples(self, chats: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """Return `x, y, mask`, on which a net of this model learns to answer as the `chats` do.

        y has the id that follows each of x. The mask is 1 in the assistant's answers, with the id
        that ends each, and 0 elsewhere. Of a plain text, all counts.
        """
        self._require("make examples", WRITER)
        x, y, mask = [], [], []
        for number, chat in enumerate(_as_prompts(chats)[0]):
            with blaming(f"chats[{number}]"):
                for ids, counts in self._lessons(chat):
                    if len(ids) - 1 > self._model.limit:
                        raise ValueError(
                            f"it has {len(ids):,} ids, but this model takes at most "
                            f"{self._model.limit:,}. Shorten it."
                        )
                    x.append(ids[:-1])
                    y.append(ids[1:])
                    mask.append(counts[1:])
        return x, y, mask

    def generate(self, prompt: Any, steps: int = 256, **options: Any) -> Any:
        """Return the text that the model writes after the `prompt`, in at most `steps` ids.

        A prompt is a text, or a chat: a list of dicts with a "role" and a "content". A list of
        prompts gives a list. The `options` are those of `jn.generate`, and default to the folder's.
        """
        self._require("generate", WRITER)
        prompts, is_one = _as_prompts(prompt)
        transcripts, drawn = self._write(prompts, steps, options)
        texts: list[list[int]] = [[] for _ in prompts]
        for row, each in drawn:
            texts[row].append(each)
        results = list(map(Transcript.whole, transcripts, texts))
        return results[0] if is_one else results

    def stream(self, prompt: Any, steps: int = 256, **options: Any) -> Iterator[str]:
        """Yield `generate`'s text for one `prompt`, `steps` and `options`, as it is written."""
        self._require("stream", WRITER)
        prompts, is_one = _as_prompts(prompt)
        if not is_one:
            raise TypeError("stream takes one text or one chat. For a list of them, use generate.")
        (transcript,), drawn = self._write(prompts, steps, options)
        return transcript.pieces(each for _, each in drawn)

    def _require(self, method: str, *kinds: str) -> None:
        if self._model.kind not in kinds:
            raise ValueError(f"This model cannot {method}: {ADVICE[self._model.kind]}.")

    def _prompt(self, given: Any) -> str:
        settings = self._model.settings
        if given is None:
            return settings.usual_prompt
        if (text := checked_text(given, "prompt")) in settings.prompts:
            return settings.prompts[text]
        if text.isascii() and text.isidentifier():  # as text, it would run into the first word
            names = ", ".join(map(repr, settings.prompts)) or "none"
            raise ValueError(
                f"The model has no prompt named {text!r}; it names {names}. Give the prompt's own "
                f"text, such as '{text}: '."
            )
        return text

    def _answers(self, method: Any, texts: Any, pairs: Any, prompt: str) -> Any:
        inputs, is_one = _as_inputs(texts, pairs, prompt)
        if not inputs:  # only an answer tells the shape of none
            return method(self._x([""], prompt))[:0]
        starts = range(0, len(inputs), TEXTS_AT_ONCE)
        parts = [method(self._x(inputs[at : at + TEXTS_AT_ONCE], prompt)) for at in starts]
        if is_one:
            return parts[0][0]
        is_per_id = isinstance(parts[0], list)
        return [row for part in parts for row in part] if is_per_id else np.concatenate(parts)

    def _x(self, inputs: list[Any], prompt: str) -> Any:
        model = self._model
        rows = model.tokenizer.rows(inputs)
        # A net takes no empty sequence, so such a text gets one step.
        x: dict[str, Any] = {key: [row[key] or [STAND_IN[key]] for row in rows] for key in rows[0]}
        if model.pooling and not model.pooling.is_plain:
            skipped = model.tokenizer.prompt_length(prompt) if prompt else 0
            x[STEP_WEIGHTS] = [model.pooling.step_weights(len(row[IDS]), skipped) for row in rows]
        elif model.kind == EMBEDDER:  # reading a mask and types would add 4% to a query's time
            ids = np.array(list(chain.from_iterable(x[IDS])), np.float32)[:, None]
            if ids.max() < model.ids:  # or else the Predictor says which id is wrong
                return Sequences(Ragged.end_to_end(ids, np.array(list(map(len, x[IDS])))), False)
        return x

    def _labels(self, x: Any) -> Any:
        model = self._model
        if model.kind == CLASSIFIER:
            return model.predictor.classify(x)
        scores = model.predictor.predict(x)
        if scores.shape[-1] == 1:
            raise ValueError(f"This model cannot classify: {ADVICE[SCORER]}.")
        return np.asarray(model.classes or range(scores.shape[-1]))[scores.argmax(axis=-1)]

    def _prompt_row(self, prompt: Any, *, is_example: bool = False) -> dict[str, list[int]]:
        """An example to learn from may end with its answer, and then asks for no other."""
        tokenizer = self._model.tokenizer
        if isinstance(prompt, str):
            return tokenizer.rows([prompt])[0]
        text = self._chat_text(prompt, not (is_example and _is_answered(prompt)))
        return tokenizer.rows([text], framed=False)[0]  # the template writes the start id itself

    def _chat_text(self, chat: Any, wants_answer: bool) -> str:
        if not (template := self._model.template):
            raise ValueError("This model has no chat template, so give its prompt as one text.")
        special = self._model.tokenizer.special
        return chat_as_text(template, chat, special, wants_answer=wants_answer)

    def _lessons(self, chat: Any) -> list[tuple[list[int], list[int]]]:
        """Return ids, with a 1 for each that is to be learned."""
        if isinstance(chat, str):
            ids = self._prompt_row(chat)[IDS]
            lessons = [(ids, [1] * len(ids))] if len(ids) > 1 else []
        else:
            lessons = self._answer_lessons(chat)
        if not lessons:
            raise ValueError(
                "it has nothing to learn: no answer with the role 'assistant' follows a message, "
                "or it is a text of less than two ids."
            )
        return lessons

    def _answer_lessons(self, chat: Any) -> list[tuple[list[int], list[int]]]:
        """Each answer follows the very ids that would ask for it.

        So if the template rewrites earlier answers, as to drop their reasoning, a chat takes
        several rows.
        """
        self._chat_text(chat, not _is_answered(chat))  # which checks every message
        lessons: list[tuple[list[int], list[int]]] = []
        for at in range(1, len(chat)):
            if chat[at]["role"] == "assistant":
                asked = self._prompt_row(chat[:at])[IDS]
                told = self._chat_text(chat[: at + 1], False).rstrip()
                ids = self._model.tokenizer.rows([told], framed=False)[0][IDS]
                start = len(list(takewhile(bool, map(int.__eq__, asked, ids))))
                goes_on = lessons and ids[: len(lessons[-1][0])] == lessons[-1][0]
                counts = lessons.pop()[1] if goes_on else []
                counts += [int(place >= start) for place in range(len(counts), len(ids))]
                lessons.append((ids, counts))
        return lessons

    def _write(
        self, prompts: list[Any], steps: int, options: dict[str, Any]
    ) -> tuple[list[Transcript], Iterator[tuple[int, int]]]:
        """Check everything now. The ids are drawn as they are asked for."""
        model, steps = self._model, arguments.whole(steps, "steps", least=0)
        assert model.sampling
        options = model.sampling.under(options)
        rows = [self._prompt_row(prompt)[IDS] for prompt in prompts]
        for number, ids in enumerate(rows):
            name = f"Prompt {number}" if len(rows) > 1 else "The prompt"
            if not ids:
                raise ValueError(f"{name} is empty, and this model needs some text to go on from.")
            if len(ids) > model.limit:
                raise ValueError(
                    f"{name} has {len(ids):,} ids, but this model takes at most {model.limit:,}. "
                    "Shorten it, or leave out a chat's oldest messages."
                )
        transcripts = [
            Transcript(model.tokenizer, ids[-CONTEXT_IDS:] if isinstance(prompt, str) else [])
            for prompt, ids in zip(prompts, rows, strict=True)
        ]
        rooms = [min(steps, model.limit + 1 - len(ids)) for ids in rows]  # the last is never fed
        return transcripts, stream_ids(model.predictor, rows, rooms, **options)


def _is_answered(chat: Any) -> bool:
    return is_chat(chat[-1:]) and chat[-1].get("role") == "assistant"


def _as_inputs(texts: Any, pairs: Any, prompt: str) -> tuple[list[Any], bool]:
    """Return texts or pairs for the tokenizer, and whether one was given with no list."""
    firsts = [prompt + text for text in as_texts(texts, "texts")]
    if pairs is None:
        return firsts, isinstance(texts, str)
    seconds = as_texts(pairs, "pairs")
    if isinstance(texts, str):
        firsts *= len(seconds)
    elif isinstance(pairs, str):
        seconds *= len(firsts)
    elif len(firsts) != len(seconds):
        raise ValueError(f"There are {len(firsts)} texts, but pairs has {len(seconds)}.")
    is_one = isinstance(texts, str) and isinstance(pairs, str)
    return list(zip(firsts, seconds, strict=True)), is_one


def _as_prompts(given: Any) -> tuple[list[Any], bool]:
    """Return texts and chats, and whether one was given with no list."""
    if is_chat(given):
        return [given], True
    if isinstance(given, dict):
        raise TypeError("A chat is a list of messages, so put this one in a list.")
    if not isinstance(given, list | tuple):
        return as_texts(given, "prompt"), isinstance(given, str)
    named = ((each, f"prompt[{row}]") for row, each in enumerate(given))
    return [each if is_chat(each) else checked_text(each, name) for each, name in named], False
