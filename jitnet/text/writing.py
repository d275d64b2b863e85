"""A language model's chat template, its usual way of sampling, and its ids as text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jitnet.errors import FormatError
from jitnet.formats.huggingface import folder as files
from jitnet.formats.reading import Record, field
from jitnet.support import arguments, blaming
from jitnet.support.extras import require
from jitnet.text.tokenizer import Tokenizer, checked_text

OPTIONS = "temperature", "top_k", "top_p", "repetition_penalty", "stop", "seed"
USUAL_TOP_K = 50  # in transformers
# Settings that would change the text, each with the value that does not.
NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_length", "min_new_tokens", "penalty_alpha"), 0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "sequence_bias", "stop_strings")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "watermarking_config")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "dola_layers")),
    "exponential_decay_length_penalty": None,
    "token_healing": False,
}
NEUTRAL_IN_SAMPLING = {"typical_p": 1, "min_p": 0, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": 0}
UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class SamplingDefaults:
    """Older folders keep them in config.json."""

    def __init__(self, folder: str) -> None:
        self._name = files.GENERATION if files.has(folder, files.GENERATION) else files.CONFIG
        self._record = record = files.read_object(folder, self._name)
        self._require(NEUTRAL)
        with blaming(self._name):
            self._samples: bool = field(record, "do_sample", bool, False)
            self._options = {
                "temperature": field(record, "temperature", float, 1.0),
                "top_k": field(record, "top_k", int, USUAL_TOP_K) or None,
                "top_p": field(record, "top_p", float, None),
                "repetition_penalty": field(record, "repetition_penalty", float, 1.0),
            }

    def _require(self, neutral: Record) -> None:
        for key, value in neutral.items():
            if (stated := self._record.get(key)) not in (None, [], value):
                raise ValueError(
                    f"{self._name}: {key} = {json.dumps(stated)[:80]} is not supported. To write "
                    "without it, remove it from a copy of the folder."
                )

    def under(self, given: Record) -> Record:
        """Return `generate`'s options. Any that shapes a draw turns sampling on."""
        if unknown := [name for name in given if name not in OPTIONS]:
            raise TypeError(
                f"There is no option {unknown[0]!r}; the options are steps, {', '.join(OPTIONS)}."
            )
        options = self._options | given
        if given.get("temperature") is None:
            samples = self._samples or given.get("top_k") or given.get("top_p")
            options["temperature"] = self._options["temperature"] if samples else 0
        if arguments.real(options["temperature"], "temperature", least=0):
            self._require(NEUTRAL_IN_SAMPLING)
        return options


def template_of(folder: str, tokenizer: Tokenizer) -> str | None:
    if files.has(folder, files.TEMPLATE):
        return files.read_text(folder, files.TEMPLATE)
    with blaming(files.SETTINGS):
        if isinstance(several := tokenizer.settings.get("chat_template"), list):
            named = {field(each, "name", str): field(each, "template", str) for each in several}
            return named.get("default")
        template: str | None = field(tokenizer.settings, "chat_template", str, None)
    return template


def is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def chat_as_text(
    template: str, messages: Sequence[Any], special: Mapping[str, str], *, wants_answer: bool
) -> str:
    """The messages are only ever the template's data."""
    for number, message in enumerate(messages):
        is_whole = isinstance(message, Mapping) and "role" in message
        if not is_whole or not ("content" in message or "tool_calls" in message):
            raise ValueError(f"Message {number} must be a dict with a 'role' and a 'content'.")
        checked_text(message["role"], f"Message {number}'s role")
        if "tool_calls" not in message:
            checked_text(message["content"], f"Message {number}'s content")
    compiled = _compiled(template)
    known = {"tools": None, "documents": None, **special}
    try:
        return str(compiled.render(known, messages=messages, add_generation_prompt=wants_answer))
    except Exception as error:  # a template can raise whatever an expression can
        raise ValueError(f"The model's chat template fails on these messages: {error}") from error


@lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    """It has the options, functions and tags that templates for transformers count on."""
    jinja, sandbox = require("jinja2", "text"), require("jinja2.sandbox", "text")
    extensions = require("jinja2.ext", "text")

    class Generation(extensions.Extension):  # type: ignore[name-defined,misc]
        """This tag only marks the assistant's words, for training."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(["name:endgeneration"], drop_needle=True)

    def raise_exception(message: str) -> NoReturn:
        raise jinja.TemplateError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, extensions.loopcontrols]
    )
    environment.filters["tojson"] = _as_json  # Jinja's own escapes HTML
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    try:
        return environment.from_string(template)
    except jinja.TemplateSyntaxError as error:
        message = f"The model's chat template is damaged at line {error.lineno}: {error}"
        raise FormatError(message) from error


def _as_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Transcript:
    """New ids as text. Those `before` them decide whether it starts with a space."""

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._decode, self._ids = tokenizer.backend.decode, list(before)
        self._told = len(self._decode(self._ids))

    def whole(self, ids: Iterable[int]) -> str:
        return str(self._decode([*self._ids, *ids])[self._told :])

    def pieces(self, ids: Iterable[int]) -> Iterator[str]:
        """A character may span several ids, and is held back until its last."""
        for each in ids:
            self._ids.append(each)
            if piece := self.whole([]).rstrip(UNFINISHED):
                self._told += len(piece)
                yield piece
        if rest := self.whole([]):
            yield rest
