"""The families in which each step sees the whole text, each as a few short functions."""

from functools import partial
from typing import Any

import numpy as np

from jitnet.formats.huggingface.config import LAYER_TYPES, Config
from jitnet.formats.huggingface.model import (
    ANSWERS,
    MASKED,
    SEQUENCE,
    TOKENS,
    Family,
    Model,
    Modules,
    answer_scores,
    block_modules,
    projections,
    thirds,
    token_scores,
    within,
)
from jitnet.formats.huggingface.tensors import Stored
from jitnet.formats.reading import Record, field
from jitnet.layers import (
    Add,
    Attention,
    Dense,
    Embedding,
    GatedDense,
    LayerNorm,
    Positions,
    RelativePositions,
    Residual,
    SequencePool,
    TransformerBlock,
)
from jitnet.layers.values import Value
from jitnet.runtime import Doubles
from jitnet.support import Shape

# BERT, and RoBERTa and ELECTRA, which have its blocks

BERT_BLOCK = block_modules(
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
BERT_RATES = "classifier_dropout", "hidden_dropout_prob"


def bert(m: Model, ids: Value, width: str = "hidden_size") -> Value:
    c = m.config
    x = _bert_norm(m, _with_places(m, m.words(ids, width)), "embeddings.LayerNorm")
    x = m.dropped(x, "hidden_dropout_prob")
    if c.size(width) != c.size("hidden_size"):
        x = m.add(Dense(c.size("hidden_size")), x, "embeddings_project")
    rate = c.rate("hidden_dropout_prob")
    for at in m.blocks("encoder.layer"):
        block = TransformerBlock(
            c.size("num_attention_heads"),
            hidden=c.size("intermediate_size"),
            norm_first=False,
            activation=c.activation("hidden_act"),
            dropout=(c.rate("attention_probs_dropout_prob"), rate, 0.0, rate),
            eps=c.positive("layer_norm_eps"),
        )
        x = m.add(block, x, at, BERT_BLOCK)
    return x


def _bert_norm(m: Model, x: Value, at: str) -> Value:
    return m.add(LayerNorm(eps=m.config.positive("layer_norm_eps")), x, at)


def _with_places(m: Model, x: Value) -> Value:
    c, width, types = m.config, x.shape[-1], "embeddings.token_type_embeddings"
    pad, plus = c.pad if m.family.places_follow_pad else None, None
    steps = c.size("max_position_embeddings") - (0 if pad is None else pad + 1)
    if steps < 1:
        raise ValueError(f"config.json: no place comes after pad_token_id = {pad}.")
    if m.types:
        x = m.builder.add(Add(), x, m.add_table(Embedding(width), m.types, types))
    elif m.family.has_types:  # every step is of type 0, so each place takes in that row
        plus = f"{types}.weight", (c.size("type_vocab_size"), width)
        m.unheld.update([plus])
    places = Positions(steps, skips_pad=pad is not None)
    return m.add_table(places, x, "embeddings.position_embeddings", pad_row=pad, plus=plus)


def _bert_classifier(m: Model, x: Value) -> Value:
    x = m.add(
        Dense(x.shape[-1], activation="tanh"), m.add(SequencePool("first"), x), "pooler.dense"
    )
    return token_scores(m, x, BERT_RATES)


def _roberta_classifier(m: Model, x: Value, activation: str = "tanh") -> Value:
    x = m.dropped(m.add(SequencePool("first"), x), *BERT_RATES)
    x = m.add(Dense(x.shape[-1], activation=activation), x, "classifier.dense")
    return token_scores(m, x, BERT_RATES, "classifier.out_proj")


def _bert_words(m: Model, x: Value) -> Value:
    at, activation = "cls.predictions", m.config.activation("hidden_act")
    x = m.add(Dense(m.table.width, activation=activation), x, f"{at}.transform.dense")
    return m.word_scores(_bert_norm(m, x, f"{at}.transform.LayerNorm"), at)


def _roberta_words(m: Model, x: Value) -> Value:
    x = m.add(Dense(m.table.width, activation="gelu"), x, "lm_head.dense")
    return m.word_scores(_bert_norm(m, x, "lm_head.layer_norm"), "lm_head")


def _electra_words(m: Model, x: Value) -> Value:
    x = m.add(Dense(m.table.width, activation="gelu"), x, "generator_predictions.dense")
    return m.word_scores(_bert_norm(m, x, "generator_predictions.LayerNorm"), "generator_lm_head")


BERT = Family(
    "Bert",
    "bert",
    ("embeddings", "embeddings_project", "encoder"),
    {
        "vocab_size": 30522,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
        "pad_token_id": 0,
        "tie_word_embeddings": True,
    },
    bert,
    {
        SEQUENCE: _bert_classifier,
        TOKENS: partial(token_scores, rates=BERT_RATES),
        ANSWERS: answer_scores,
        MASKED: _bert_words,
    },
    "embeddings.word_embeddings",
    "cls.predictions.decoder",
    only={"position_embedding_type": "absolute"},
    has_pooler=True,
    has_types=True,
)
XLM_ROBERTA = BERT._replace(
    stem="XLMRoberta",
    prefix="roberta",
    defaults={**BERT.defaults, "pad_token_id": 1},
    heads={**BERT.heads, SEQUENCE: _roberta_classifier, MASKED: _roberta_words},
    word_scores="lm_head.decoder",
    places_follow_pad=True,
)
ROBERTA = XLM_ROBERTA._replace(
    stem="Roberta", defaults={**XLM_ROBERTA.defaults, "vocab_size": 50265}
)
ELECTRA = BERT._replace(
    stem="Electra",
    prefix="electra",
    defaults={**BERT.defaults, "embedding_size": 128, "hidden_size": 256}
    | {"num_attention_heads": 4, "intermediate_size": 1024},
    body=partial(bert, width="embedding_size"),
    heads={**BERT.heads, MASKED: _electra_words}
    | {SEQUENCE: partial(_roberta_classifier, activation="gelu")},
    word_scores="generator_lm_head",
    has_pooler=False,
)


# DistilBERT

DISTILBERT_BLOCK = block_modules(
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
DISTILBERT_EPS = 1e-12


def distilbert(m: Model, ids: Value) -> Value:
    c, x = m.config, _with_places(m, m.words(ids, "dim"))
    x = m.dropped(m.add(LayerNorm(eps=DISTILBERT_EPS), x, "embeddings.LayerNorm"), "dropout")
    for at in m.blocks("transformer.layer", "n_layers"):
        block = TransformerBlock(
            c.size("n_heads"),
            hidden=c.size("hidden_dim"),
            norm_first=False,
            activation=c.activation("activation"),
            dropout=(c.rate("attention_dropout"), 0.0, 0.0, c.rate("dropout")),
            eps=DISTILBERT_EPS,
        )
        x = m.add(block, x, at, DISTILBERT_BLOCK)
    return x


def _distilbert_classifier(m: Model, x: Value) -> Value:
    x = m.add(SequencePool("first"), x)
    x = m.add(Dense(x.shape[-1], activation="relu"), x, "pre_classifier")
    return token_scores(m, x, ("seq_classif_dropout",))


def _distilbert_words(m: Model, x: Value) -> Value:
    x = m.add(
        Dense(x.shape[-1], activation=m.config.activation("activation")), x, "vocab_transform"
    )
    x = m.add(LayerNorm(eps=DISTILBERT_EPS), x, "vocab_layer_norm")
    return m.word_scores(x, "vocab_projector")


DISTILBERT = Family(
    "DistilBert",
    "distilbert",
    ("embeddings", "transformer"),
    {
        "vocab_size": 30522,
        "dim": 768,
        "n_layers": 6,
        "n_heads": 12,
        "hidden_dim": 3072,
        "max_position_embeddings": 512,
        "activation": "gelu",
        "dropout": 0.1,
        "attention_dropout": 0.1,
        "seq_classif_dropout": 0.2,
        "qa_dropout": 0.1,
        "pad_token_id": 0,
        "tie_word_embeddings": True,
    },
    distilbert,
    {
        SEQUENCE: _distilbert_classifier,
        TOKENS: partial(token_scores, rates=("dropout",)),
        ANSWERS: partial(answer_scores, rates=("qa_dropout",)),
        MASKED: _distilbert_words,
    },
    "embeddings.word_embeddings",
    "vocab_projector",
    {"dim": "hidden_size", "n_layers": "num_hidden_layers", "n_heads": "num_attention_heads"},
)


# MPNet

MPNET_ATTENTION = within("layers.0", projections(*(f"attn.{name}" for name in "qkvo")))
MPNET_DENSE = {"layers.0": "intermediate.dense", "layers.1": "output.dense"}


def mpnet(m: Model, ids: Value) -> Value:
    c, heads = m.config, m.config.size("num_attention_heads")
    x = _bert_norm(m, _with_places(m, m.words(ids)), "embeddings.LayerNorm")
    x, relative = m.dropped(x, "hidden_dropout_prob"), RelativePositions(heads)
    x = m.add_table(relative, x, "encoder.relative_attention_bias")
    for at in m.blocks("encoder.layer"):
        attention = Attention(
            heads, relative=relative, dropout=c.rate("attention_probs_dropout_prob")
        )
        part = Residual([attention, *m.dropout("hidden_dropout_prob")])
        x = m.add(part, x, f"{at}.attention", MPNET_ATTENTION)
        x = _bert_norm(m, x, f"{at}.attention.LayerNorm")
        hidden = Dense(c.size("intermediate_size"), activation=c.activation("hidden_act"))
        part = Residual([hidden, Dense(x.shape[-1]), *m.dropout("hidden_dropout_prob")])
        x = _bert_norm(m, m.add(part, x, at, MPNET_DENSE), f"{at}.output.LayerNorm")
    return x


MPNET = XLM_ROBERTA._replace(
    stem="MPNet",
    prefix="mpnet",
    defaults={**XLM_ROBERTA.defaults, "vocab_size": 30527},
    body=mpnet,
    only={"pad_token_id": 1, "relative_attention_num_buckets": 32},  # whatever else is stated
    has_types=False,
)


# ModernBERT

MODERNBERT_ATTENTION = projections(*thirds("attn.Wqkv", transposed=True), "attn.Wo")
MODERNBERT_DENSE: Modules = {
    "layers.0": "mlp_norm",
    "layers.1.gate": Stored("mlp.Wi", transposed=True, part=0, parts=2),
    "layers.1.hidden": Stored("mlp.Wi", transposed=True, part=1, parts=2),
    "layers.1.output": "mlp.Wo",
}


def modernbert(m: Model, ids: Value) -> Value:
    c = m.config
    x = m.dropped(m.add(_modernbert_norm(c), m.words(ids), "embeddings.norm"), "embedding_dropout")
    for number, at in enumerate(m.blocks("layers")):
        is_local = c.slides(number, number % c.size("global_attn_every_n_layers") > 0)
        reach = c.size("sliding_window") or c.size("local_attention") // 2
        attention = Attention(
            c.size("num_attention_heads"),
            window=reach + 1 if is_local else None,
            dropout=c.rate("attention_dropout"),
            bias=c.flag("attention_bias"),
            **_modernbert_rotation(c, is_local),
        )
        norms = [_modernbert_norm(c)] if number else []  # the first block has the embedding's
        modules = {"layers.0": "attn_norm"} | within(f"layers.{len(norms)}", MODERNBERT_ATTENTION)
        x = m.add(Residual([*norms, attention, *m.dropout("attention_dropout")]), x, at, modules)
        dense = GatedDense(
            c.size("intermediate_size"),
            activation=c.activation("hidden_activation"),
            dropout=c.rate("mlp_dropout"),
            bias=c.flag("mlp_bias"),
        )
        x = m.add(Residual([_modernbert_norm(c), dense]), x, at, MODERNBERT_DENSE)
    return m.add(_modernbert_norm(c), x, "final_norm")


def _modernbert_norm(c: Config) -> LayerNorm:
    return LayerNorm(eps=c.positive("norm_eps"), bias=c.flag("norm_bias"))


def _modernbert_rotation(c: Config, is_local: bool) -> dict[str, Any]:
    has_own = is_local and not c.is_null("local_rope_theta")
    base = c.positive("local_rope_theta" if has_own else "global_rope_theta")
    stated = c.get("rope_parameters", dict, _part_of, layers=LAYER_TYPES[is_local]) or {}
    return c.rotation(stated | (c.get("rope_scaling", dict) or {}), base)


def _part_of(parameters: Record, key: str, layers: str) -> Any:
    if strays := parameters.keys() - set(LAYER_TYPES):
        raise ValueError(f"{key} must be by kind of layer, and has {min(strays)[:80]!r}.")
    return field(parameters, layers, dict, {})


def _modernbert_head(m: Model, x: Value) -> Value:
    activation, bias = (
        m.config.activation("classifier_activation"),
        m.config.flag("classifier_bias"),
    )
    x = m.add(Dense(x.shape[-1], activation=activation, bias=bias), x, "head.dense")
    return m.add(_modernbert_norm(m.config), x, "head.norm")


def _modernbert_tokens(m: Model, x: Value) -> Value:
    return token_scores(m, _modernbert_head(m, x), ("classifier_dropout",))


def _modernbert_classifier(m: Model, x: Value) -> Value:
    is_first = m.config.choice("classifier_pooling", ("cls", "mean")) == "cls"
    return _modernbert_tokens(m, m.add(SequencePool("first" if is_first else "mean"), x))


def _modernbert_answers(m: Model, x: Value) -> Value:
    return m.add(Dense(2), m.dropped(_modernbert_head(m, x), "classifier_dropout"), "classifier")


def _modernbert_words(m: Model, x: Value) -> Value:
    return m.word_scores(_modernbert_head(m, x), "decoder" if m.config.flag("decoder_bias") else "")


def _modernbert_draw(c: Config, name: str, shape: Shape, rng: np.random.Generator) -> Doubles:
    inner = c.positive("initializer_range") / (2 * c.size("num_hidden_layers")) ** 0.5
    spread: float = c.size("hidden_size") ** -0.5 if name == "classifier.weight" else inner
    return spread * np.fmod(rng.normal(size=shape), c.positive("initializer_cutoff_factor"))


MODERNBERT = Family(
    "ModernBert",
    "model",
    ("embeddings", "layers", "final_norm"),
    {
        "vocab_size": 50368,
        "hidden_size": 768,
        "num_hidden_layers": 22,
        "num_attention_heads": 12,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        "local_attention": 128,
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
        "classifier_pooling": "cls",
        "classifier_activation": "gelu",
        "decoder_bias": True,
        "initializer_range": 0.02,
        "initializer_cutoff_factor": 2.0,
        "pad_token_id": 50283,
        "tie_word_embeddings": True,
    },
    modernbert,
    {
        SEQUENCE: _modernbert_classifier,
        TOKENS: _modernbert_tokens,
        ANSWERS: _modernbert_answers,
        MASKED: _modernbert_words,
    },
    "embeddings.tok_embeddings",
    "decoder",
    draw=_modernbert_draw,
)
