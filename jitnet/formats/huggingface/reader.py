"""A folder as a blueprint: its inputs, its family's body and head, and its loss."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.inputs import IDS, TYPES
from jitnet.formats.huggingface import decoders, encoders
from jitnet.formats.huggingface.config import ONLY, Config
from jitnet.formats.huggingface.folder import (
    CONFIG,
    GENERATION,
    TokenizerFiles,
    is_pooled,
    read_json,
    read_object,
    transformer_folder,
)
from jitnet.formats.huggingface.model import (
    ANSWERS,
    BARE,
    SEQUENCE,
    TOKENS,
    Family,
    Model,
)
from jitnet.formats.huggingface.origin import origin_of
from jitnet.formats.huggingface.tensors import Stored, Tensors, opened_tensors
from jitnet.formats.reading import field
from jitnet.layers.values import Input, Tokens
from jitnet.net.blueprint import Blueprint, Drawn
from jitnet.support import Shape, arguments, blaming
from jitnet.weights import Supply

# By "model_type".
FAMILIES = {
    "bert": encoders.BERT,
    "camembert": encoders.XLM_ROBERTA._replace(stem="Camembert"),
    "distilbert": encoders.DISTILBERT,
    "electra": encoders.ELECTRA,
    "gpt2": decoders.GPT2,
    "llama": decoders.LLAMA,
    "modernbert": encoders.MODERNBERT,
    "mpnet": encoders.MPNET,
    "qwen2": decoders.QWEN2,
    "qwen3": decoders.QWEN3,
    "roberta": encoders.ROBERTA,
    "xlm-roberta": encoders.XLM_ROBERTA,
}
STEM = re.compile("^(" + "|".join(family.stem for family in FAMILIES.values()) + ")")
NOT_OF_WORDS = BARE, SEQUENCE, TOKENS, ANSWERS  # the tasks whose heads score no ids
LAST_MODULES = "classifier", "classifier.out_proj", "score"  # of the heads that classify
OLD_HEAD_SETTINGS = "sentence_transformers", "sbert_ce_default_activation_function"
NO_HEAD = "it has no weights for a head"
XLM_ROBERTA_IDS = 250_002, 250_037  # its vocabulary, and as multilingual MiniLM extends it
ROBERTA_PAD = 1


@contextmanager
def opened(
    folder: str,
    head: bool,
    token_types: bool | None,
    notes: list[str],
    *,
    masked: bool = False,
    classes: Sequence[Any] | None = None,
    seed: int | None = None,
    keeps_origin: bool = False,
) -> Iterator[Blueprint]:
    """Every size is held to a tensor's header. No weight is read until its supply is used.

    `masked` is for a caller that reads the folder's tokenizer and further modules itself, and gives
    a mask with all ids. With `classes`, the model gets a new head for those.
    """
    is_whole = not classes and (head or is_pooled(folder))
    inner = transformer_folder(folder, [] if masked or classes else notes)
    record = read_json(inner, CONFIG)
    family = family_of(record)
    config = Config(record, family.defaults, family.aliases)
    config.require({**ONLY, **family.only, "is_causal": family.is_decoder})
    if not family.is_decoder:
        config.require({"is_decoder": False})
    if classes:
        task = SEQUENCE
        _make_classifier(inner, family, config, classes)
    else:
        task = task_of(family, config) if head and not is_pooled(folder) else BARE

    with opened_tensors(inner, family.prefix) as tensors:
        if not classes and _lacks_head(family, config, task, tensors):
            notes.append(f"{NO_HEAD} {task}, so the net gives hidden states.")
            task = BARE
        inputs = _inputs(inner, family, config, task, token_types, masked)
        if config.flag("tie_word_embeddings"):
            tables = (f"{module}.weight" for module in (family.words, family.word_scores))
            tensors.tie(*tables, compares=task not in NOT_OF_WORDS)
        rng = np.random.default_rng(seed := arguments.seed(seed, "seed"))

        def supply(stored: Stored, shape: Shape) -> Supply:
            if classes and _is_new(stored.name, family, tensors):
                return Drawn.of(family.drawn(config, stored.name, shape, rng))
            return tensors.supply(stored, shape)

        model = Model(family, config, supply)
        blueprint = model.build(inputs, task)
        tensors.require_none_left(family.modules)
        loss, wiring = _loss(config, task), blueprint.wiring
        if not classes and task in (SEQUENCE, TOKENS) and loss != "mse":
            classes = _classes(config, notes)
        if keeps_origin:
            record["architectures"] = [family.stem + task]
            origin = origin_of(folder, model, tensors, is_whole=is_whole)
            name, ids = next(iter(wiring.inputs.items()))
            wiring = wiring._replace(inputs={**wiring.inputs, name: ids._with_folder(origin)})
        yield blueprint._replace(wiring=wiring, loss=loss, classes=classes, seed=seed)


def _make_classifier(folder: str, family: Family, config: Config, classes: Sequence[Any]) -> None:
    config.name_labels(classes)
    config.record["problem_type"] = "single_label_classification"
    for key in OLD_HEAD_SETTINGS:
        config.record.pop(key, None)
    if family.is_decoder and config.pad is None:  # without one, transformers takes no batch
        config.record["pad_token_id"] = TokenizerFiles(folder).pad


def _is_new(name: str, family: Family, tensors: Tensors) -> bool:
    """As in transformers, a new head keeps what the folder has of its layers before the last."""
    is_lacking = name not in tensors and name.partition(".")[0] not in family.modules
    return is_lacking or name.rpartition(".")[0] in LAST_MODULES


def family_of(record: Any) -> Family:
    with blaming(CONFIG):
        if (kind := field(record, "model_type", str)) not in FAMILIES:
            raise ValueError(
                f"model_type must be one of {', '.join(FAMILIES)}; got {kind[:80]!r}. Export any "
                "other model, such as one for images or speech, to ONNX, and load that file."
            )
    return FAMILIES[kind]


def task_of(family: Family, config: Config) -> str:
    """As in transformers, model_type decides the family, whichever the name starts with."""
    names = config.get("architectures", list) or []
    tasks, known = {STEM.sub("", str(name)) for name in names} or {BARE}, (BARE, *family.heads)
    if len(tasks) > 1 or not tasks.issubset(known):
        supported = ", ".join(family.stem + task for task in known)
        raise ValueError(
            f"{CONFIG}: architectures = {json.dumps(names)[:80]} is not supported; it must name "
            f"one of {supported}. Pass head=False for the hidden states alone."
        )
    return tasks.pop()


def _lacks_head(family: Family, config: Config, task: str, tensors: Tensors) -> bool:
    """A body that was saved alone may keep the architecture of the model that it came from."""
    is_tied = family.is_decoder and task not in NOT_OF_WORDS and config.flag("tie_word_embeddings")
    return task != BARE and not is_tied and tensors.modules <= {*family.modules, "pooler"}


def _loss(config: Config, task: str) -> str | None:
    """Answers need a softmax over the steps, which no loss has."""
    if task == SEQUENCE:
        return config.sequence_loss
    has_none = task in (BARE, ANSWERS) or (task == TOKENS and config.labels == 1)
    return None if has_none else "cross_entropy"


def _classes(config: Config, notes: list[str]) -> list[Any] | None:
    if (classes := config.classes) is None or len(classes) == 1:
        return None
    if len(set(classes)) < len(classes):
        notes.append("id2label repeats a name, so the net's classes are numbers.")
        return None
    return classes


def _inputs(
    folder: str, family: Family, config: Config, task: str, takes_types: bool | None, masked: bool
) -> dict[str, Input]:
    types = config.size("type_vocab_size") if family.has_types else 0
    if takes_types and not types:
        kind = config.record["model_type"]
        raise ValueError(f"{kind} has no token types, so its pairs need only ids.")
    if takes_types is None:  # without them, a head for pairs would be wrong, and not say so
        takes_types = types > 1 and task in (SEQUENCE, ANSWERS)
    pad, pad_is_text = _padding(folder, family, config, task, masked)
    is_writer = family.is_decoder and task not in NOT_OF_WORDS
    tokens = Tokens(
        IDS,
        pad_is_text=pad_is_text,
        ends_before_pad=family.is_decoder and pad is not None,
        is_all_type_0=bool(types) and not takes_types,
        ends=_end_ids(folder, config) if is_writer else (),
    )
    ids = Input(ids=config.size("vocab_size"), sequence=True, pad=pad, tokens=tokens._asdict())
    if not takes_types:
        return {"ids": ids}
    return {"ids": ids, "types": Input(ids=types, sequence=True, tokens={"key": TYPES})}


def _end_ids(folder: str, config: Config) -> tuple[int, ...]:
    for name, record in ((GENERATION, read_object(folder, GENERATION)), (CONFIG, config.record)):
        if (ids := record.get("eos_token_id")) is not None:
            ids = ids if isinstance(ids, list) else [ids]
            return tuple(arguments.whole(each, f"{name}: eos_token_id", least=0) for each in ids)
    return ()


class Padding(NamedTuple):
    id: int | None
    is_text: bool  # a text may also start or end with it


def _padding(folder: str, family: Family, config: Config, task: str, masked: bool) -> Padding:
    """transformers is given a mask, so a wrong pad_token_id does it no harm, and some have one.

    Ids that come without a mask lose that id at their ends, so it must be the tokenizer's.
    """
    if family.is_decoder and (task != SEQUENCE or config.pad is None):
        return Padding(None, False)  # it is usually the end of text, which is a real step too
    if masked:
        return Padding(config.pad if family.places_follow_pad or family.is_decoder else None, True)
    is_unset = config.is_null("pad_token_id") and not family.places_follow_pad
    stated, tokenizer = None if is_unset else config.pad, TokenizerFiles(folder)
    ends = [tokenizer.ids.get(text) for text in tokenizer.end_tokens]
    is_known = stated in tokenizer.ids.values()
    if family.is_decoder:  # its classifier goes by config.json, with a mask or without
        for ids in map(config.record.get, ("bos_token_id", "eos_token_id")):
            ends += ids if isinstance(ids, list) else [ids]
        return Padding(stated, (is_known and stated != tokenizer.pad) or stated in ends)
    pad, count = tokenizer.pad, config.size("vocab_size")
    if pad is not None:
        arguments.whole(pad, "its tokenizer's padding id", least=0, most=count - 1)
    elif not is_known:  # config.json is believed, unless its id is known to be something else
        kind = tokenizer.kind or config.get("tokenizer_class", str) or ""
        borrows_vocabulary = "Roberta" in kind or count in XLM_ROBERTA_IDS
        pad = ROBERTA_PAD if borrows_vocabulary and stated == 0 else stated
    if family.places_follow_pad and pad != stated:
        raise ValueError(
            f"{CONFIG}: places are counted from pad_token_id = {stated}, "
            "which is not the id that its tokenizer pads with."
        )
    return Padding(pad, pad is not None and pad in ends)
