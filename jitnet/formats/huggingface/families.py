"""What differs between the families: their names for settings and tensors, and their defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class BlockNames(NamedTuple):
    stem: str  # before the block's number
    attention: tuple[str, ...]  # query, key and value, or one tensor that has them side by side
    attention_output: str
    norm1: str
    hidden: str
    output: str
    norm2: str


class Classifier(NamedTuple):
    """The head for a whole sequence: one step, perhaps a dense layer, and then the scores."""

    step: str
    dense: str | None
    activation: str | None
    scores: str
    drops_first: bool = False


class WordScores(NamedTuple):
    """The head that scores each id: perhaps a dense layer and a norm, and then a table."""

    architecture: str
    table: str
    dense: str | None = None
    activation: str | None = None  # by default, that of the blocks
    norm: str = ""
    bias: str = ""  # its other name, beside the table's own


class Family(NamedTuple):
    stem: str  # of the names in "architectures"
    prefix: str
    defaults: Mapping[str, Any]  # by BERT's keys. A family has no setting that is not here.
    block: BlockNames
    classifier: Classifier
    word_scores: WordScores
    keys: Mapping[str, tuple[str, ...]] = {}  # its own for BERT's; the first that is there counts
    words: str = "embeddings.word_embeddings"
    positions: str = "embeddings.position_embeddings"
    is_decoder: bool = False  # causal, with norms first and matrices as (inputs, units)
    places_follow_pad: bool = False  # the first place is the pad id plus 1
    drops_attention_output: bool = True


_ENCODER = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "max_position_embeddings": 512,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "classifier_dropout": None,
    "pad_token_id": 0,
}

BERT = Family(
    "Bert",
    "bert",
    _ENCODER | {"type_vocab_size": 2},
    BlockNames(
        "encoder.layer",
        ("attention.self.query", "attention.self.key", "attention.self.value"),
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ),
    Classifier("first", "pooler.dense", "tanh", "classifier"),
    WordScores(
        "ForMaskedLM",
        "cls.predictions.decoder",
        dense="cls.predictions.transform.dense",
        norm="cls.predictions.transform.LayerNorm",
        bias="cls.predictions.bias",
    ),
)

ROBERTA = Family(
    "Roberta",
    "roberta",
    {**BERT.defaults, "vocab_size": 50265, "pad_token_id": 1},
    BERT.block,
    Classifier("first", "classifier.dense", "tanh", "classifier.out_proj", drops_first=True),
    WordScores(
        "ForMaskedLM",
        "lm_head.decoder",
        dense="lm_head.dense",
        activation="gelu",
        norm="lm_head.layer_norm",
        bias="lm_head.bias",
    ),
    places_follow_pad=True,
)
XLM_ROBERTA = ROBERTA._replace(stem="XLMRoberta", defaults={**BERT.defaults, "pad_token_id": 1})

ELECTRA = Family(
    "Electra",
    "electra",
    {
        **BERT.defaults,
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    BERT.block,
    ROBERTA.classifier._replace(activation="gelu"),
    WordScores(
        "ForMaskedLM",
        "generator_lm_head",
        dense="generator_predictions.dense",
        activation="gelu",
        norm="generator_predictions.LayerNorm",
    ),
)

DISTILBERT = Family(
    "DistilBert",
    "distilbert",
    _ENCODER | {"num_hidden_layers": 6, "seq_classif_dropout": 0.2, "qa_dropout": 0.1},
    BlockNames(
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    ),
    Classifier("first", "pre_classifier", "relu", "classifier"),
    WordScores("ForMaskedLM", "vocab_projector", dense="vocab_transform", norm="vocab_layer_norm"),
    keys={
        "hidden_size": ("hidden_size", "dim"),
        "num_hidden_layers": ("num_hidden_layers", "n_layers"),
        "num_attention_heads": ("num_attention_heads", "n_heads"),
        "intermediate_size": ("hidden_dim",),
        "hidden_act": ("activation",),
        "hidden_dropout_prob": ("dropout",),
        "attention_probs_dropout_prob": ("attention_dropout",),
        "layer_norm_eps": (),
        "classifier_dropout": (),
    },
    drops_attention_output=False,
)

GPT2 = Family(
    "GPT2",
    "transformer",
    _ENCODER
    | {
        "vocab_size": 50257,
        "intermediate_size": None,
        "max_position_embeddings": 1024,
        "hidden_act": "gelu_new",
        "layer_norm_eps": 1e-5,
        "embd_pdrop": 0.1,
        "classifier_dropout": 0.1,
        "seq_classif_dropout": 0.0,
        "pad_token_id": None,
    },
    BlockNames("h", ("attn.c_attn",), "attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2"),
    Classifier("last", None, None, "score"),
    WordScores("LMHeadModel", "lm_head"),
    keys={
        "hidden_size": ("hidden_size", "n_embd"),
        "num_hidden_layers": ("num_hidden_layers", "n_layer"),
        "num_attention_heads": ("num_attention_heads", "n_head"),
        "max_position_embeddings": ("max_position_embeddings", "n_positions"),
        "intermediate_size": ("n_inner",),
        "hidden_act": ("activation_function",),
        "layer_norm_eps": ("layer_norm_epsilon",),
        "hidden_dropout_prob": ("resid_pdrop",),
        "attention_probs_dropout_prob": ("attn_pdrop",),
        "classifier_dropout": ("classifier_dropout", "hidden_dropout"),
        "seq_classif_dropout": (),
    },
    words="wte",
    positions="wpe",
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
