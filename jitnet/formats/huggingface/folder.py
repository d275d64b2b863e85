"""Finding a model's files in its folder, and what its tokenizer's files say of special tokens."""

import os
import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from jitnet.formats import limits
from jitnet.formats.native import container
from jitnet.formats.reading import field, parse_json
from jitnet.support import blaming

CONFIG, MODULES, GENERATION = "config.json", "modules.json", "generation_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
WEIGHTS_OR_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
PLAIN_NAME = re.compile(r"\w[\w.+ -]*")  # on no system does it lead out of a folder
MOST_SHARDS = 200  # all are open at once
MODULES_THAT_USERS_ADD = "Pooling", "Normalize"
TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"
SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
TEMPLATE, ADAPTER = "chat_template.jinja", "adapter_config.json"
TOKENIZER_FILES = TOKENIZER, SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS, TEMPLATE
WORDS, PIECES, MERGES = VOCABULARY_FILES = "vocab.txt", "vocab.json", "merges.txt"
MODEL_SETTINGS = "config_sentence_transformers.json"
TRANSFORMER_SETTINGS = tuple(
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")
)
USUAL_PAD_TOKENS = "[PAD]", "<pad>", "[pad]", "<PAD>"
USUAL_END_TOKENS = "[CLS]", "[SEP]", "<s>", "</s>", "<|endoftext|>"
END_ROLES = "cls_token", "sep_token", "bos_token", "eos_token"


def folder_of(path: str) -> str | None:
    """Return the folder that a path is, or whose configuration or weights it is.

    Links are not followed, since those in the hub's cache lead away from the other files.
    """
    if os.path.isdir(path):
        return path
    folder, name = os.path.split(path)
    is_part = False
    if os.path.isfile(path) and os.path.lexists(os.path.join(folder, CONFIG)):
        with suppress(ValueError):  # the reader of single files then says what is wrong
            if name == CONFIG:  # which may also be the name of a ConvNetJS file
                is_part = _names_a_family(folder)
            elif name == INDEX or WEIGHTS_OR_SHARD.fullmatch(name):
                is_part = name == INDEX or not _is_native(path)
    return (folder or os.curdir) if is_part else None


def holds_model(folder: str) -> bool:
    with suppress(ValueError):
        return bool(modules_of(folder)) or _names_a_family(folder)
    return False


def _names_a_family(folder: str) -> bool:
    return bool(field(read_json(folder, CONFIG), "model_type", str))


def _is_native(path: str) -> bool:
    with open(path, "rb") as file:
        return container.is_native(container.read_header(file, os.path.getsize(path)))


def has(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name))


def path_in(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        is_broken = os.path.islink(path) and not os.path.exists(path)
        why = " is a link to nothing; copy what a cache's links lead to, as `cp -rL` does"
        raise ValueError(f"its {name}{why}." if is_broken else f"it has no file {name}.")
    return path


def read_json(folder: str, name: str) -> Any:
    path, most = path_in(folder, name), limits.MOST_DESCRIPTION_BYTES
    with blaming(name), open(path, "rb") as file:
        limits.require_at_most(os.path.getsize(path), most, "bytes of JSON")
        return parse_json(file.read(), most)


def read_object(folder: str, name: str) -> dict[str, Any]:
    """Read a JSON object. If there is no such file, it is empty."""
    record = read_json(folder, name) if has(folder, name) else {}
    if not isinstance(record, dict):
        raise ValueError(f"{name} must hold an object.")
    return record


def read_text(folder: str, name: str) -> str:
    path = path_in(folder, name)
    with blaming(name), open(path, encoding="utf-8-sig") as file:
        limits.require_at_most(os.path.getsize(path), limits.MOST_DESCRIPTION_BYTES, "bytes")
        return file.read()


def read_lines(folder: str, name: str) -> list[str]:
    return read_text(folder, name).removesuffix("\n").split("\n")


def plain_name(name: Any) -> str:
    if not (isinstance(name, str) and PLAIN_NAME.fullmatch(name)):
        raise ValueError(f"{reprlib.repr(name)} is not the plain name of something in the folder.")
    return name


class Module(NamedTuple):
    """A part of a sentence-transformers model."""

    class_name: str  # with its package
    path: str

    @property
    def kind(self) -> str:
        return self.class_name.rpartition(".")[2]


def modules_of(folder: str) -> list[Module]:
    """A plain folder has none."""
    if not has(folder, MODULES):
        return []
    records = read_json(folder, MODULES)
    with blaming(MODULES):
        if not isinstance(records, list):
            raise ValueError("it must be a list of modules.")
        modules = [
            Module(field(each, "type", str), field(each, "path", str, "")) for each in records
        ]
        if (kinds := [module.kind for module in modules])[:1] != ["Transformer"]:
            raise ValueError(f"it must start with a Transformer, got {reprlib.repr(kinds)}.")
    return modules


def is_pooled(folder: str) -> bool:
    """Whether its hidden states are to be pooled, whichever head its configuration names."""
    return any(module.kind == "Pooling" for module in modules_of(folder))


def transformer_folder(folder: str, notes: list[str]) -> str:
    """Return where config.json is, which sentence-transformers may keep one level down."""
    if has(folder, ADAPTER):
        raise ValueError(f"it holds an adapter ({ADAPTER}); merge that into its model.")
    if modules := modules_of(folder):
        (_, inner), *further = modules
        with blaming(MODULES):
            folder = os.path.join(folder, plain_name(inner)) if inner else folder
        notes += [
            f"the net gives hidden states, and leaves out the {kind} module that {MODULES} lists."
            for kind in (module.kind for module in further)
            if kind not in MODULES_THAT_USERS_ADD
        ]
    if not os.path.lexists(os.path.join(folder, CONFIG)):
        is_cache = os.path.isdir(os.path.join(folder, "snapshots"))
        advice = "a folder under its snapshots/" if is_cache else "a Hugging Face folder, or a file"
        raise ValueError(f"it is a folder with no {CONFIG}; name {advice}.")
    return folder


def weight_files(folder: str) -> list[str]:
    """Return the names of the safetensors files."""
    if os.path.lexists(os.path.join(folder, WEIGHTS)):
        return [WEIGHTS]
    if not os.path.lexists(os.path.join(folder, INDEX)):
        is_pickled = any(name.startswith("pytorch_model") for name in os.listdir(folder))
        advice = (
            ", and pytorch_model.bin is a pickle, which could run code and is never opened. Load "
            "the model in transformers, and write it with save_pretrained"
        )
        raise ValueError(f"it has no {WEIGHTS}{advice if is_pickled else ''}.")
    index = read_json(folder, INDEX)
    with blaming(INDEX):
        names = sorted(set(map(plain_name, field(index, "weight_map", dict).values())))
        limits.require_at_most(len(names), MOST_SHARDS, "shards")
    return names


class TokenizerFiles:
    """What a folder says of its special tokens, in whichever of the tokenizer's files it has."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        settings, whole = read_object(folder, SETTINGS), read_object(folder, TOKENIZER)
        with blaming("its tokenizer"):
            self.kind: str = field(settings, "tokenizer_class", str, "")
            self.ids: dict[str, int] = dict(self._tokens(settings, whole))
            # As in transformers, the older file overrules settings that list no added tokens.
            older = (
                {} if "added_tokens_decoder" in settings else read_object(folder, SPECIAL_TOKENS)
            )
            roles = settings | {role: token for role, token in older.items() if token}
            stated = _text_of(roles, "pad_token")
            used = field(field(whole, "padding", dict, {}), "pad_token", str, None)
            self.end_tokens = [
                *USUAL_END_TOKENS,
                *filter(None, (_text_of(roles, r) for r in END_ROLES)),
            ]
        names = [stated] if stated else [used, *USUAL_PAD_TOKENS]
        self.pad = next((self.ids[name] for name in names if name in self.ids), None)

    def _tokens(self, settings: dict[str, Any], whole: dict[str, Any]) -> Iterator[tuple[str, int]]:
        """Yield each token with its id. Of two alike, the later counts."""
        vocabulary = field(field(whole, "model", dict, {}), "vocab", object, None)
        if not whole and has(self._folder, WORDS):
            vocabulary = read_lines(self._folder, WORDS)
        elif not whole:
            vocabulary = read_object(self._folder, PIECES)
        if isinstance(vocabulary, dict):
            yield from vocabulary.items()
        elif isinstance(vocabulary, list):  # a unigram model gives each token a score too
            for number, entry in enumerate(vocabulary):
                yield str(entry[0] if isinstance(entry, list) and entry else entry), number
        yield from read_object(self._folder, ADDED_TOKENS).items()
        for key, token in field(settings, "added_tokens_decoder", dict, {}).items():
            yield field(token, "content", str), int(key)
        for token in field(whole, "added_tokens", list, []):
            yield field(token, "content", str), field(token, "id", int)


def _text_of(roles: dict[str, Any], role: str) -> str | None:
    token = roles.get(role)
    source, key = (token, "content") if isinstance(token, dict) else (roles, role)
    text: str | None = field(source, key, str, None)
    return text
