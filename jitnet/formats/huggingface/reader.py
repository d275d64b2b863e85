"""A folder as a Net."""

from typing import Any

from jitnet.data.inputs import IDS, TYPES
from jitnet.formats.huggingface.body import hidden_states
from jitnet.formats.huggingface.builder import Builder
from jitnet.formats.huggingface.config import ANSWERS, SEQUENCE, Config
from jitnet.formats.huggingface.folder import CONFIG, read_json, transformer_folder
from jitnet.formats.huggingface.heads import with_head
from jitnet.formats.huggingface.padding import padding_of
from jitnet.formats.huggingface.tensors import opened_tensors
from jitnet.layers import Embedding
from jitnet.layers.values import Input, Tokens
from jitnet.net import Net
from jitnet.support import blaming


def read(folder: str, head: bool, token_types: bool | None, notes: list[str]) -> Net:
    folder = transformer_folder(folder, notes)
    record = read_json(folder, CONFIG)
    with blaming(CONFIG):
        config = Config(record, head)
    ids, types = _inputs(folder, config, _takes_types(config, token_types))
    with opened_tensors(folder, config.family.prefix) as tensors:
        builder, words = Builder(config, tensors), Embedding(config.embedding_width)
        output = with_head(builder, hidden_states(builder, words, ids, types), words)
        inputs = {"ids": ids, "types": types} if types else ids
        return builder.net(inputs, output, _classes(config, notes))


def _inputs(folder: str, config: Config, takes_types: bool) -> tuple[Input, Input | None]:
    pad, pad_is_text = padding_of(folder, config)
    tokens = Tokens(
        IDS,
        pad_is_text=pad_is_text,
        ends_before_pad=config.family.is_decoder and pad is not None,
        is_all_type_0=bool(config.types) and not takes_types,
    )
    ids = Input(ids=config.ids, sequence=True, pad=pad, tokens=tokens._asdict())
    if not takes_types:
        return ids, None
    return ids, Input(ids=config.types, sequence=True, tokens={"key": TYPES})


def _takes_types(config: Config, asked: bool | None) -> bool:
    """A head that may be given pairs asks for types: without, it would be wrong, and not say so."""
    if asked and not config.types:
        raise ValueError(f"{config.model_type} has no token types, so its pairs need only ids.")
    return config.types > 1 and config.task in (SEQUENCE, ANSWERS) if asked is None else asked


def _classes(config: Config, notes: list[str]) -> list[Any] | None:
    if config.classes is None or config.labels == 1 or config.loss == "mse":
        return None
    if len(set(config.classes)) < config.labels:
        notes.append("id2label repeats a name, so the net's classes are numbers.")
        return None
    return config.classes
