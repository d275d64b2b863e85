"""A folder's tokenizer, set up as transformers would, and texts as a net's x."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jitnet.data.inputs import IDS, MASK, TYPES
from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.folder import MERGES, PIECES, WORDS
from jitnet.formats.reading import Record, field
from jitnet.support import arguments, blaming
from jitnet.support.extras import require

ROLES = "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"
LISTS_OF_TOKENS = "additional_special_tokens", "extra_special_tokens"
TOKEN_OPTIONS = "single_word", "lstrip", "rstrip", "normalized", "special"

# The kinds that can be made of a bare vocabulary, with their usual tokens in the order of ROLES.
_BERT = None, None, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"
USUAL_TOKENS: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(("bert", "distilbert", "electra"), _BERT),
    "mpnet": ("<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"),
    "roberta": ("<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"),
    "gpt2": (*["<|endoftext|>"] * 3, *[None] * 4),
}
WITH_TYPES = "bert", "distilbert", "electra"
UNIGRAMS = "xlmroberta", "xlm-roberta", "camembert"
BERT_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Tokenizer:
    """`backend` is a `tokenizers.Tokenizer`, and `special` has the text of each role's token."""

    def __init__(self, folder: str, config: Record) -> None:
        self.settings = settings = files.read_object(folder, files.SETTINGS)
        if "added_tokens_decoder" not in settings:  # then the older file overrules, if it is there
            older = files.read_object(folder, files.SPECIAL_TOKENS)
            settings |= {role: token for role, token in older.items() if token}
        with blaming(files.SETTINGS):
            named = field(settings, "tokenizer_class", str, config.get("tokenizer_class"))
            kind = str(named or config["model_type"]).lower()
            kind = kind.removesuffix("fast").removesuffix("tokenizer")
            roles = dict(zip(ROLES, USUAL_TOKENS.get(kind, ()), strict=False)) | settings
            tokens = {role: _added_token(roles[role]) for role in ROLES if roles.get(role)}
            self.special: dict[str, str] = {role: each.content for role, each in tokens.items()}
            usual_inputs = [TYPES] if kind in WITH_TYPES else []
            self._gives_types = TYPES in field(settings, "model_input_names", list, usual_inputs)

        is_whole = files.has(folder, files.TOKENIZER)
        self.backend = _from_file(folder) if is_whole else self._from_vocabulary(folder, kind)
        self._add_tokens(folder, tokens.values())
        if not is_whole:
            self.backend.post_processor = self._framing(kind)
        with blaming(files.SETTINGS):
            self._follow_settings(kind)
        self.backend.no_padding()
        self.backend.no_truncation()

    def _from_vocabulary(self, folder: str, kind: str) -> Any:
        library = require("tokenizers", "text")
        is_bytes = kind in ("gpt2", "roberta")
        if kind not in USUAL_TOKENS or not files.has(folder, PIECES if is_bytes else WORDS):
            raise ValueError(
                f"it has no {files.TOKENIZER}, nor a vocabulary from which its {kind} tokenizer "
                "can be made. Load the tokenizer in transformers, and write it into the folder "
                "with save_pretrained."
            )
        if is_bytes:
            lines = filter(None, files.read_lines(folder, MERGES))
            merges = [tuple(line.split(" ")) for line in lines if not line.startswith("#version")]
            pieces = files.read_object(folder, PIECES)
            with _refused_as(f"{PIECES} and {MERGES}"):
                backend = library.Tokenizer(library.models.BPE(pieces, merges))
            backend.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
            backend.decoder = library.decoders.ByteLevel()
            return backend
        words = {word: number for number, word in enumerate(files.read_lines(folder, WORDS))}
        if (unknown := self.special.get("unk_token")) not in words:
            raise ValueError(f"its {WORDS} has no line that is just {unknown}.")
        backend = library.Tokenizer(library.models.WordPiece(words, unk_token=unknown))
        backend.normalizer = library.normalizers.BertNormalizer()
        backend.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        backend.decoder = library.decoders.WordPiece()
        return backend

    def _add_tokens(self, folder: str, with_roles: Iterable[Any]) -> None:
        """Add the tokens that only the other files list, in the order of their ids."""
        older = files.read_object(folder, files.ADDED_TOKENS)
        with blaming("its tokenizer's added tokens"):
            stated = field(self.settings, "added_tokens_decoder", dict, None)
            stated = stated or {number: {"content": text} for text, number in older.items()}
            numbered = {int(n): _added_token(token, False) for n, token in stated.items()}
            lists = (self.settings.get(key) or () for key in LISTS_OF_TOKENS)
            listed = (each.values() if isinstance(each, dict) else each for each in lists)
            special = [*with_roles, *(_added_token(token) for each in listed for token in each)]
        known = {each.content for each in self.backend.get_added_tokens_decoder().values()}
        by_text = {each.content: each for each in special}
        for _, token in sorted(numbered.items()):
            is_bare = "added_tokens_decoder" not in self.settings
            token = by_text.get(token.content, token) if is_bare else token
            if token.content not in known:
                known.add(token.content)
                self.backend.add_tokens([token])
        self.backend.add_special_tokens([each for each in special if each.content not in known])
        for number, token in numbered.items():
            if self.backend.token_to_id(token.content) != number:
                raise ValueError(
                    f"its tokenizer's files disagree on the id of {token.content!r}: it is "
                    f"{number}, and also {self.backend.token_to_id(token.content)}."
                )

    def _framing(self, kind: str) -> Any:
        """Return what puts special tokens around a text, or a pair."""
        processors = require("tokenizers", "text").processors
        tokens = {role: (t, self.backend.token_to_id(t)) for role, t in self.special.items()}
        if kind != "gpt2":
            frame = (
                processors.BertProcessing if kind in WITH_TYPES else processors.RobertaProcessing
            )
            return frame(tokens["sep_token"], tokens["cls_token"])
        start, end = (
            [self.special[role]] if self.settings.get(f"add_{role}") else []
            for role in ("bos_token", "eos_token")
        )
        single = [*start, "$A", *end]
        return processors.TemplateProcessing(
            single, [*single, *start, "$B", *end], list(set(tokens.values()))
        )

    def _follow_settings(self, kind: str) -> None:
        """These overrule tokenizer.json."""
        backend, settings, library = self.backend, self.settings, require("tokenizers", "text")
        splitters, normalizer = library.pre_tokenizers, backend.normalizer
        adds_space = field(settings, "add_prefix_space", bool, None)
        if kind in USUAL_TOKENS and isinstance(normalizer, library.normalizers.BertNormalizer):
            for key, attribute in BERT_NORMALIZER.items():
                if (value := field(settings, key, bool, None)) is not None:
                    setattr(normalizer, attribute, value)
        elif kind in USUAL_TOKENS and isinstance(backend.pre_tokenizer, splitters.ByteLevel):
            if adds_space is not None:
                backend.pre_tokenizer.add_prefix_space = adds_space
        elif kind == "llama" and getattr(backend.model, "byte_fallback", False):
            # Older files put a space after each special token, and so into every turn of a chat.
            where = "always" if field(settings, "legacy", bool, False) else "first"
            where = "never" if adds_space is False else where
            backend.normalizer = None
            backend.pre_tokenizer = splitters.Metaspace(prepend_scheme=where, split=False)
        elif kind in UNIGRAMS and isinstance(backend.model, library.models.Unigram):
            # Some files make an id of a space at the end.
            marks = splitters.Metaspace(prepend_scheme="never" if adds_space is False else "always")
            backend.pre_tokenizer = splitters.Sequence([splitters.WhitespaceSplit(), marks])
        backend.encode_special_tokens = field(settings, "split_special_tokens", bool, False)
        usual_side = (backend.truncation or {}).get("direction", "right")
        side = field(settings, "truncation_side", str, usual_side)
        self._cut_side = arguments.choice(side, "truncation_side", ("left", "right"))

    def lower_case(self) -> None:
        normalizers = require("tokenizers", "text").normalizers
        steps = [normalizers.Lowercase(), self.backend.normalizer]
        self.backend.normalizer = normalizers.Sequence([s for s in steps if s is not None])

    @property
    def stated_limit(self) -> float | None:
        """A tokenizer without a limit states 1e30."""
        with blaming(files.SETTINGS):
            older = field(self.settings, "max_len", float, None)
            limit: float | None = field(self.settings, "model_max_length", float, older)
        return limit

    def cut_at(self, limit: int) -> None:
        least = self.backend.num_special_tokens_to_add(False) + 1
        limit = arguments.whole(limit, "its limit on a text's ids", least=least)
        self.backend.enable_truncation(limit, direction=self._cut_side)

    def rows(self, texts: Sequence[Any], *, framed: bool = True) -> list[dict[str, list[int]]]:
        """Return what transformers gives for each text, or pair. `framed` adds special tokens."""
        if len(texts) == 1 and isinstance(texts[0], str):  # a batch would wake a pool of threads
            encodings = [self.backend.encode(texts[0], add_special_tokens=framed)]
        else:
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=framed)
        return [
            {IDS: each.ids, MASK: each.attention_mask}
            | ({TYPES: each.type_ids} if self._gives_types else {})
            for each in encodings
        ]

    def prompt_length(self, prompt: str) -> int:
        """Count the steps before a text that follows the prompt, as sentence-transformers does."""
        ids, added = self.backend.encode(prompt).ids, self.backend.get_added_tokens_decoder()
        return len(ids) - bool(ids and ids[-1] in added and added[ids[-1]].special)


def _from_file(folder: str) -> Any:
    library, text = require("tokenizers", "text"), files.read_text(folder, files.TOKENIZER)
    with _refused_as(files.TOKENIZER):
        return library.Tokenizer.from_str(text)


@contextmanager
def _refused_as(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # tokenizers raises no narrower kind
        raise ValueError(f"{culprit} cannot be read: {error}.") from error


def _added_token(token: Any, special: bool = True) -> Any:
    record = {"content": token} if isinstance(token, str) else token
    content = field(record, "content", str)
    options = {key: field(record, key, bool) for key in TOKEN_OPTIONS if key in record}
    return require("tokenizers", "text").AddedToken(content, **{"special": special} | options)


def as_texts(given: Any, name: str) -> list[str]:
    """Check one text, or any collection of them."""
    if isinstance(given, str):
        return [checked_text(given, name)]
    is_table = isinstance(given, Mapping) or hasattr(given, "columns")
    if is_table or isinstance(given, bytes | set) or not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a str or a list of them, got {type(given).__name__}.")
    return [checked_text(text, f"{name}[{row}]") for row, text in enumerate(given)]


def checked_text(text: Any, name: str) -> str:
    if not isinstance(text, str):
        advice = " Give a pair's second text in `pairs`." if isinstance(text, tuple | list) else ""
        raise TypeError(f"{name} must be a str, got {reprlib.repr(text)}.{advice}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{name} is not valid Unicode: at {error.start} it has the lone surrogate "
            f"{text[error.start]!r}. Decode its file with the right encoding."
        ) from None
    return str(text)
