"""Which id is padding.

transformers is given a mask, so a wrong pad_token_id does it no harm, and some models have one.
Ids that come without a mask lose that id at their ends, so it must be the tokenizer's.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.folder import has, read_json, read_lines
from jitnet.formats.reading import field
from jitnet.support import arguments, blaming

TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"
SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
USUAL_PAD_TOKENS = "[PAD]", "<pad>", "[pad]", "<PAD>"
USUAL_END_TOKENS = "[CLS]", "[SEP]", "<s>", "</s>", "<|endoftext|>"
END_ROLES = "cls_token", "sep_token", "bos_token", "eos_token"
XLM_ROBERTA_IDS = 250_002, 250_037  # its vocabulary, and as multilingual MiniLM extends it
ROBERTA_PAD = 1


class Padding(NamedTuple):
    id: int | None
    is_text: bool  # a text may also start or end with it


def padding_of(folder: str, config: Config) -> Padding:
    if config.family.is_decoder and config.pad is None:
        return Padding(None, False)
    tokenizer = TokenizerFiles(folder)
    ends = [tokenizer.ids.get(text) for text in tokenizer.end_tokens]
    if config.family.is_decoder:  # its classifier goes by config.json, with a mask or without
        is_other_token = config.pad in tokenizer.ids.values() and config.pad != tokenizer.pad
        return Padding(config.pad, is_other_token or config.pad in ends + config.text_ends)
    pad = tokenizer.pad
    if pad is None:  # then config.json is believed, unless its id is known to be something else
        pad = None if config.pad in tokenizer.ids.values() else _usual_pad(config, tokenizer)
    else:
        arguments.whole(pad, "its tokenizer's padding id", least=0, most=config.ids - 1)
    if config.family.places_follow_pad and pad != config.pad:
        raise ValueError(
            f"config.json: places are counted from pad_token_id = {config.pad}, "
            "which is not the id that its tokenizer pads with."
        )
    return Padding(pad, pad is not None and pad in ends)


def _usual_pad(config: Config, tokenizer: "TokenizerFiles") -> int | None:
    kind = tokenizer.kind or config.tokenizer_class
    borrows_vocabulary = "Roberta" in kind or config.ids in XLM_ROBERTA_IDS
    return ROBERTA_PAD if borrows_vocabulary and config.pad == 0 else config.pad


class TokenizerFiles:
    """What a folder says of its special tokens, in whichever of the tokenizer's files it has."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        settings, whole = self._read(SETTINGS), self._read(TOKENIZER)
        with blaming("its tokenizer"):
            self.kind: str = field(settings, "tokenizer_class", str, "")
            self.ids: dict[str, int] = dict(self._tokens(settings, whole))
            # As in transformers, the older file overrules settings that list no added tokens.
            older = {} if "added_tokens_decoder" in settings else self._read(SPECIAL_TOKENS)
            roles = settings | {role: token for role, token in older.items() if token}
            stated = _text_of(roles, "pad_token")
            used = field(field(whole, "padding", dict, {}), "pad_token", str, None)
            self.end_tokens = [
                *USUAL_END_TOKENS,
                *filter(None, (_text_of(roles, r) for r in END_ROLES)),
            ]
        names = [stated] if stated else [used, *USUAL_PAD_TOKENS]
        self.pad = next((self.ids[name] for name in names if name in self.ids), None)

    def _read(self, name: str) -> dict[str, Any]:
        record = read_json(self._folder, name) if has(self._folder, name) else {}
        if not isinstance(record, dict):
            raise ValueError(f"{name} must hold an object.")
        return record

    def _tokens(self, settings: dict[str, Any], whole: dict[str, Any]) -> Iterator[tuple[str, int]]:
        """Yield each token with its id. Of two alike, the later counts."""
        vocabulary = field(field(whole, "model", dict, {}), "vocab", object, None)
        if not whole and has(self._folder, "vocab.txt"):
            vocabulary = read_lines(self._folder, "vocab.txt")
        elif not whole:
            vocabulary = self._read("vocab.json")
        if isinstance(vocabulary, dict):
            yield from vocabulary.items()
        elif isinstance(vocabulary, list):  # a unigram model gives each token a score too
            for number, entry in enumerate(vocabulary):
                yield str(entry[0] if isinstance(entry, list) and entry else entry), number
        yield from self._read(ADDED_TOKENS).items()
        for key, token in field(settings, "added_tokens_decoder", dict, {}).items():
            yield field(token, "content", str), int(key)
        for token in field(whole, "added_tokens", list, []):
            yield field(token, "content", str), field(token, "id", int)


def _text_of(roles: dict[str, Any], role: str) -> str | None:
    token = roles.get(role)
    source, key = (token, "content") if isinstance(token, dict) else (roles, role)
    text: str | None = field(source, key, str, None)
    return text
