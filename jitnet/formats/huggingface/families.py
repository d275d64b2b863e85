"""Each family of models as a few short functions, which add the layers that transformers has."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from jitnet.formats.builder import Builder
from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.tensors import Stored
from jitnet.layers import (
    Add,
    Dense,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Positions,
    Rescale,
    SequencePool,
    Slice,
    TransformerBlock,
    Unembedding,
)
from jitnet.layers.values import Value
from jitnet.support import Shape
from jitnet.weights import Supply

# How the names in "architectures" end.
BARE = "Model"
SEQUENCE = "ForSequenceClassification"
TOKENS = "ForTokenClassification"
ANSWERS = "ForQuestionAnswering"
MASKED = "ForMaskedLM"

ENDINGS = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}
Step: TypeAlias = Callable[["Model", Value], Value]
Modules: TypeAlias = Mapping[str, str | Stored]  # by the path of a layer within another


class Family(NamedTuple):
    stem: str  # of the names in "architectures"
    prefix: str  # that a model with a head puts before the names of its body
    modules: tuple[str, ...]  # of the body
    defaults: Mapping[str, Any]
    body: Step  # from ids to hidden states
    heads: Mapping[str, Step]
    words: str  # the module of the ids' table
    word_scores: str  # and that of the head's, which may be tied to it
    aliases: Mapping[str, str] = {}
    is_decoder: bool = False
    has_types: bool = False
    places_follow_pad: bool = False  # the first place is the pad id plus 1


class Model:
    """A model so far. `names` says where a folder keeps each weight of each of its layers."""

    table: Embedding

    def __init__(
        self, family: Family, config: Config, supply: Callable[[Stored, Shape], Supply]
    ) -> None:
        self.family, self.config, self._supply = family, config, supply
        self.builder = Builder(sys.maxsize)  # `supply` holds each weight to a tensor of its own
        self.names: dict[Layer, dict[str, Stored]] = {}
        self.types: Value | None = None

    def add_stored(self, layer: Layer, x: Value, stored: Callable[[str], Stored]) -> Value:
        y = self.builder.add(layer, x)
        shapes = self.builder.shapes[layer]
        names = self.names[layer] = {name: stored(name) for name in shapes}
        self.builder.weights[layer] |= {n: self._supply(names[n], shapes[n]) for n in names}
        return y

    def add(self, layer: Layer, x: Value, at: str = "", modules: Modules | None = None) -> Value:
        """Add the module `at`. If the layer contains others, these are its `modules`."""

        def stored(name: str) -> Stored:
            path, _, role = name.rpartition(".")
            module = modules[path] if modules else ""
            module = Stored(module, transposed=True) if isinstance(module, str) else module
            return module._replace(name=".".join(filter(None, [at, module.name, ENDINGS[role]])))

        return self.add_stored(layer, x, stored)

    def add_table(self, layer: Layer, x: Value, at: str, **arrangement: Any) -> Value:
        return self.add_stored(layer, x, lambda _: Stored(f"{at}.weight", **arrangement))

    def dropped(self, x: Value, *keys: str) -> Value:
        return self.add(Dropout(rate), x) if (rate := self.config.rate(*keys)) else x

    def blocks(self, at: str, count: str = "num_hidden_layers") -> Iterator[str]:
        return (f"{at}.{number}" for number in range(self.config.size(count)))

    def words(self, ids: Value, width: str = "hidden_size") -> Value:
        self.table = Embedding(self.config.size(width))
        return self.add_table(self.table, ids, self.family.words)

    def word_scores(self, x: Value, bias: str = "") -> Value:
        """Score each id. `bias` is the module that may hold a bias in the place of the table's."""
        ids, at = self.config.size("vocab_size"), self.family.word_scores
        offsets = Stored(f"{bias}.bias", rather=f"{at}.bias")
        if not self.config.flag("tie_word_embeddings"):
            names = {"W": Stored(f"{at}.weight", transposed=True), "b": offsets}
            return self.add_stored(Dense(ids, bias=bool(bias)), x, names.__getitem__)
        scores = self.add(Unembedding(self.table), x)
        if not bias:
            return scores
        # An Unembedding has no bias. This is one that learns: a constant 1, times a row of weights.
        one = self.add(Rescale(0, 1), self.add(Slice(0, 1), x))
        row = self.add_stored(Dense(ids, bias=False), one, lambda _: offsets._replace(as_row=True))
        return self.builder.add(Add(), scores, row)


def _block_modules(*names: str | Stored) -> Modules:
    attention = (f"attention.{name}" for name in ("query", "key", "value", "output"))
    return dict(zip((*attention, "norm1", "hidden", "output", "norm2"), names, strict=True))


def _thirds(name: str, transposed: bool) -> list[Stored]:
    """One module has the queries', the keys' and the values' projections side by side."""
    return [Stored(name, transposed, part, 3) for part in range(3)]


def _token_scores(m: Model, x: Value, rates: tuple[str, ...], at: str = "classifier") -> Value:
    return m.add(Dense(m.config.labels), m.dropped(x, *rates), at)


def _answer_scores(m: Model, x: Value, rates: tuple[str, ...] = ()) -> Value:
    return m.add(Dense(2), m.dropped(x, *rates), "qa_outputs")


# BERT, and RoBERTa and ELECTRA, which have its blocks

BERT_BLOCK = _block_modules(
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
    places = Positions(steps, skips_pad=pad is not None)
    return m.add_table(places, x, "embeddings.position_embeddings", pad_row=pad, plus=plus)


def _bert_classifier(m: Model, x: Value) -> Value:
    x = m.add(
        Dense(x.shape[-1], activation="tanh"), m.add(SequencePool("first"), x), "pooler.dense"
    )
    return _token_scores(m, x, BERT_RATES)


def _roberta_classifier(m: Model, x: Value, activation: str = "tanh") -> Value:
    x = m.dropped(m.add(SequencePool("first"), x), *BERT_RATES)
    x = m.add(Dense(x.shape[-1], activation=activation), x, "classifier.dense")
    return _token_scores(m, x, BERT_RATES, "classifier.out_proj")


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
        TOKENS: partial(_token_scores, rates=BERT_RATES),
        ANSWERS: _answer_scores,
        MASKED: _bert_words,
    },
    "embeddings.word_embeddings",
    "cls.predictions.decoder",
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
)


# DistilBERT

DISTILBERT_BLOCK = _block_modules(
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
    return _token_scores(m, x, ("seq_classif_dropout",))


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
        TOKENS: partial(_token_scores, rates=("dropout",)),
        ANSWERS: partial(_answer_scores, rates=("qa_dropout",)),
        MASKED: _distilbert_words,
    },
    "embeddings.word_embeddings",
    "vocab_projector",
    {"dim": "hidden_size", "n_layers": "num_hidden_layers", "n_heads": "num_attention_heads"},
)


# GPT-2, whose blocks keep a matrix as jitnet does

GPT2_BLOCK = _block_modules(
    *_thirds("attn.c_attn", transposed=False),
    *map(Stored, ("attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2")),
)
DECODER_RATES = "classifier_dropout", "hidden_dropout"


def gpt2(m: Model, ids: Value) -> Value:
    c, x = m.config, m.words(ids, "n_embd")
    x = m.dropped(m.add_table(Positions(c.size("n_positions")), x, "wpe"), "embd_pdrop")
    eps, rate = c.positive("layer_norm_epsilon"), c.rate("resid_pdrop")
    for at in m.blocks("h", "n_layer"):
        block = TransformerBlock(
            c.size("n_head"),
            hidden=c.size("n_inner") or 4 * c.size("n_embd"),
            causal=True,
            activation=c.activation("activation_function"),
            dropout=(c.rate("attn_pdrop"), rate, 0.0, rate),
            eps=eps,
        )
        x = m.add(block, x, at, GPT2_BLOCK)
    return m.add(LayerNorm(eps=eps), x, "ln_f")


def _decoder_classifier(m: Model, x: Value) -> Value:
    return m.add(Dense(m.config.labels, bias=False), m.add(SequencePool("last"), x), "score")


GPT2 = Family(
    "GPT2",
    "transformer",
    ("wte", "wpe", "h", "ln_f"),
    {
        "vocab_size": 50257,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_positions": 1024,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
        **dict.fromkeys(("embd_pdrop", "resid_pdrop", "attn_pdrop", "hidden_dropout"), 0.1),
    },
    gpt2,
    {
        SEQUENCE: _decoder_classifier,
        TOKENS: partial(_token_scores, rates=DECODER_RATES),
        ANSWERS: _answer_scores,
        "LMHeadModel": Model.word_scores,
    },
    "wte",
    "lm_head",
    {
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_positions": "max_position_embeddings",
    },
    is_decoder=True,
)

# By "model_type".
FAMILIES = {
    "bert": BERT,
    "camembert": XLM_ROBERTA._replace(stem="Camembert"),
    "distilbert": DISTILBERT,
    "electra": ELECTRA,
    "gpt2": GPT2,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
}
