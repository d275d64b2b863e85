"""From ids to hidden states: the embeddings and the blocks."""

import functools

import numpy as np

from jitnet.formats.huggingface.builder import Builder, Fill, Fills, dropped
from jitnet.formats.huggingface.tensors import Tensor
from jitnet.formats.reading import as_weights
from jitnet.layers import Add, Embedding, Positions, TransformerBlock
from jitnet.layers.values import Input, Value
from jitnet.runtime import Floats

TYPES = "embeddings.token_type_embeddings.weight"
PROJECTION = "embeddings_project"
QKV = "attention.query", "attention.key", "attention.value"


def hidden_states(builder: Builder, words: Embedding, ids: Input, types: Input | None) -> Value:
    config, family = builder.config, builder.config.family
    x = builder.add(words, ids, {"W": _word_table(builder).fill})
    x = _with_places(builder, x, types)
    if not family.is_decoder:
        x = builder.norm(x, "embeddings.LayerNorm")
    x = dropped(x, config.embedding_dropout)
    if config.embedding_width != config.width:
        x = builder.dense(x, PROJECTION, config.width)
    for number in range(config.blocks):
        x = _block(builder, x, f"{family.block.stem}.{number}")
    if family.is_decoder:
        x = builder.norm(x, "ln_f")
    builder.tensors.require_none_left(family.words, family.block.stem, PROJECTION)
    return x


def _word_table(builder: Builder) -> Tensor:
    """A table that is tied to the head's may be stored under either name, or under both."""
    config, tensors, family = builder.config, builder.tensors, builder.config.family
    own, heads = f"{family.words}.weight", f"{family.word_scores.table}.weight"
    shape, is_shared = (config.ids, config.embedding_width), config.is_tied and heads in tensors
    table = tensors.take(heads if is_shared and own not in tensors else own, shape)
    has_both = is_shared and own in tensors and config.task == family.word_scores.architecture
    if has_both and not table.equals(tensors.take(heads, shape)):
        raise ValueError(f"its tensors {own!r} and {heads!r} differ, despite tie_word_embeddings.")
    return table


def _with_places(builder: Builder, x: Value, types: Input | None) -> Value:
    config, width = builder.config, x.shape[-1]
    places = builder.tensors.take(f"{config.family.positions}.weight", (config.places, width))
    kinds = builder.tensors.take(TYPES, (config.types, width)) if config.types else None
    skips_pad = config.family.places_follow_pad
    first = (config.pad or 0) + 1 if skips_pad else 0
    if first >= config.places:
        raise ValueError(f"config.json: no place comes after pad_token_id = {config.pad}.")

    def fill(out: Floats) -> None:
        out[...] = np.roll(places.values()[first - skips_pad :], -skips_pad, axis=0)
        if kinds and not types:  # every step is of type 0, so each place takes in that row
            out[...] = as_weights(out + kinds.values()[0].astype(np.float64))

    if kinds and types:
        x = Add()(x, builder.add(Embedding(width), types, {"W": kinds.fill}))
    return builder.add(Positions(config.places - first, skips_pad=skips_pad), x, {"W": fill})


def _block(builder: Builder, x: Value, stem: str) -> Value:
    config, family, width = builder.config, builder.config.family, builder.config.width
    names = family.block
    dense = functools.partial(_untransposed, builder) if family.is_decoder else builder.dense_fills
    qkv = [f"{stem}.{name}" for name in names.attention]
    projections = (
        _thirds(builder, qkv[0], width) if len(qkv) == 1 else [dense(n, width, width) for n in qkv]
    )
    parts = dict(zip(QKV, projections, strict=True)) | {
        "attention.output": dense(f"{stem}.{names.attention_output}", width, width),
        "hidden": dense(f"{stem}.{names.hidden}", width, config.hidden),
        "output": dense(f"{stem}.{names.output}", config.hidden, width),
        "norm1": builder.norm_fills(f"{stem}.{names.norm1}", width),
        "norm2": builder.norm_fills(f"{stem}.{names.norm2}", width),
    }
    after_attention = config.dropout if family.drops_attention_output else 0.0
    block = TransformerBlock(
        config.heads,
        hidden=config.hidden,
        causal=family.is_decoder,
        norm_first=family.is_decoder,
        activation=config.activation,
        dropout=(config.attention_dropout, after_attention, 0.0, config.dropout),
        eps=config.eps,
    )
    fills = {f"{part}.{name}": fill for part in parts for name, fill in parts[part].items()}
    return builder.add(block, x, fills)


def _untransposed(builder: Builder, name: str, inputs: int, units: int) -> Fills:
    """GPT-2's blocks keep a matrix as jitnet does."""
    matrix = builder.tensors.take(f"{name}.weight", (inputs, units))
    return {"W": matrix.fill, "b": builder.vector(f"{name}.bias", units)}


def _thirds(builder: Builder, name: str, width: int) -> list[Fills]:
    """Split one dense layer into those for the query, the key and the value."""
    matrix = builder.tensors.take(f"{name}.weight", (width, 3 * width))
    bias = builder.tensors.take(f"{name}.bias", (3 * width,))

    def third(tensor: Tensor, number: int) -> Fill:
        return lambda out: np.copyto(out, np.split(tensor.values(), 3, axis=-1)[number])

    return [{"W": third(matrix, number), "b": third(bias, number)} for number in range(3)]
