"""From hidden states to what a model's `architectures` names."""

from jitnet.formats.huggingface.builder import Builder, dropped
from jitnet.formats.huggingface.config import ANSWERS, BARE, SEQUENCE, TOKENS
from jitnet.layers import Add, Dense, Embedding, Rescale, SequencePool, Slice, Unembedding
from jitnet.layers.values import Value


def with_head(builder: Builder, x: Value, words: Embedding) -> Value:
    config = builder.config
    if config.task == BARE:
        return x
    if config.task == SEQUENCE:
        return _sequence_scores(builder, x)
    if config.task == TOKENS:
        return builder.dense(dropped(x, config.head_dropout), "classifier", config.labels)
    if config.task == ANSWERS:
        return builder.dense(dropped(x, config.head_dropout), "qa_outputs", 2)
    return _word_scores(builder, x, words)


def _sequence_scores(builder: Builder, x: Value) -> Value:
    config, names = builder.config, builder.config.family.classifier
    x = dropped(SequencePool(names.step)(x), config.head_dropout if names.drops_first else 0.0)
    if names.dense:
        x = builder.dense(x, names.dense, config.width, names.activation)
    x = dropped(x, config.head_dropout)
    return builder.dense(x, names.scores, config.labels, bias=not config.family.is_decoder)


def _word_scores(builder: Builder, x: Value, words: Embedding) -> Value:
    config, names = builder.config, builder.config.family.word_scores
    if not names.dense:
        if config.is_tied:
            return Unembedding(words)(x)
        return builder.dense(x, names.table, config.ids, bias=False)

    x = builder.dense(x, names.dense, words.width, names.activation or config.activation)
    x, own = builder.norm(x, names.norm), f"{names.table}.bias"
    bias = builder.vector(own if own in builder.tensors else names.bias or own, config.ids)
    if not config.is_tied:
        table = builder.transposed(f"{names.table}.weight", words.width, config.ids)
        return builder.add(Dense(config.ids), x, {"W": table, "b": bias})
    # An Unembedding has no bias. This is one that learns: a constant 1, times a row of weights.
    scores, one = Unembedding(words)(x), Rescale(0, 1)(Slice(0, 1)(x))
    return Add()(scores, builder.add(Dense(config.ids, bias=False), one, {"W": bias}))
