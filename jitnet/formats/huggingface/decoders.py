"""The families in which each step sees only those before it, each as a few short functions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.folder import CONFIG
from jitnet.formats.huggingface.model import (
    ANSWERS,
    SEQUENCE,
    TOKENS,
    Family,
    Model,
    answer_scores,
    block_modules,
    projections,
    thirds,
    token_scores,
    within,
)
from jitnet.formats.huggingface.tensors import Stored
from jitnet.layers import (
    Attention,
    Dense,
    GatedDense,
    LayerNorm,
    Positions,
    Residual,
    RMSNorm,
    SequencePool,
    TransformerBlock,
)
from jitnet.layers.values import Value

# GPT-2, whose blocks keep a matrix as jitnet does

GPT2_BLOCK = block_modules(
    *thirds("attn.c_attn", transposed=False),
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
        TOKENS: partial(token_scores, rates=DECODER_RATES),
        ANSWERS: answer_scores,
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


# Llama, and Qwen2 and Qwen3, which differ from it only in their attention

LLAMA_ATTENTION = {"layers.0": "input_layernorm"} | within(
    "layers.1",
    {
        **projections(*(f"self_attn.{name}_proj" for name in "qkvo")),
        "query_norm": "self_attn.q_norm",
        "key_norm": "self_attn.k_norm",
    },
)
LLAMA_DENSE = {"layers.0": "post_attention_layernorm"} | within(
    "layers.1", {"gate": "mlp.gate_proj", "hidden": "mlp.up_proj", "output": "mlp.down_proj"}
)


def llama(m: Model, ids: Value) -> Value:
    bias = m.config.flag("attention_bias")
    return _llama_blocks(m, ids, lambda _: {"bias": bias}, m.config.flag("mlp_bias"))


def qwen2(m: Model, ids: Value) -> Value:
    return _llama_blocks(m, ids, lambda n: {"output_bias": False, "window": _window(m.config, n)})


def qwen3(m: Model, ids: Value) -> Value:
    c = m.config
    options = {"bias": c.flag("attention_bias"), "head_norm_eps": c.positive("rms_norm_eps")}
    return _llama_blocks(m, ids, lambda n: options | {"window": _window(c, n)})


def _llama_blocks(
    m: Model, ids: Value, options: Callable[[int], Mapping[str, Any]], dense_bias: bool = False
) -> Value:
    """`options` gives those of the attention in the block of some number."""
    c, x = m.config, m.words(ids)
    eps, heads = c.positive("rms_norm_eps"), c.size("num_attention_heads")
    kv_heads = None if c.is_null("num_key_value_heads") else c.size("num_key_value_heads")
    stated = c.get("rope_scaling", dict) or c.get("rope_parameters", dict) or {}
    for number, at in enumerate(m.blocks("layers")):
        attention = Attention(
            heads,
            kv_heads=kv_heads or None,
            head_width=c.size("head_dim") or c.size("hidden_size") // heads,
            causal=True,
            dropout=c.rate("attention_dropout"),
            **c.rotation(stated, c.positive("rope_theta")),
            **options(number),
        )
        x = m.add(Residual([RMSNorm(eps=eps), attention]), x, at, LLAMA_ATTENTION)
        dense = GatedDense(
            c.size("intermediate_size"), activation=c.activation("hidden_act"), bias=dense_bias
        )
        x = m.add(Residual([RMSNorm(eps=eps), dense]), x, at, LLAMA_DENSE)
    return m.add(RMSNorm(eps=eps), x, "norm")


def _window(c: Config, number: int) -> int | None:
    has_window = c.flag("use_sliding_window") and not c.is_null("sliding_window")
    if not c.slides(number, has_window and number >= c.get("max_window_layers", int)):
        return None
    if not has_window:
        raise ValueError(f"{CONFIG}: layer_types needs use_sliding_window and a sliding_window.")
    return c.size("sliding_window")


LLAMA = Family(
    "Llama",
    "model",
    ("embed_tokens", "layers", "norm"),
    {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "intermediate_size": 11008,
        "max_position_embeddings": 2048,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "hidden_dropout": 0.1,
    },
    llama,
    {
        SEQUENCE: _decoder_classifier,
        TOKENS: partial(token_scores, rates=DECODER_RATES, at="score"),
        "ForCausalLM": Model.word_scores,
    },
    "embed_tokens",
    "lm_head",
    only={"sliding_window": None},
    is_decoder=True,
)
QWEN2 = LLAMA._replace(
    stem="Qwen2",
    defaults={
        **LLAMA.defaults,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    body=qwen2,
    only={},
)
QWEN3 = QWEN2._replace(stem="Qwen3", defaults={**QWEN2.defaults, "head_dim": 128}, body=qwen3)
