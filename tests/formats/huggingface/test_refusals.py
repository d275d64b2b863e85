"""A folder gives the right net, or a FormatError that names the cause."""

import json
import random

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats import limits
from tests.formats.huggingface import tiny
from tests.formats.huggingface.tiny import Tiny
from tests.formats.test_bad_files import (
    assert_refused_cheaply,
    outcome,
    with_a_changed_field,
    with_changed_bytes,
)

SEQUENCE = "ForSequenceClassification"
BIAS = "encoder.layer.1.output.dense.bias"


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("bert", "model_type", "albert"),
        ("bert", "model_type", None),
        ("bert", "architectures", ["BertForMultipleChoice"]),
        ("bert", "architectures", ["BertLMHeadModel"]),
        ("bert", "architectures", ["BertModel", "BertForMaskedLM"]),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "is_causal", True),
        ("bert", "add_cross_attention", True),
        ("bert", "pruned_heads", {"0": [1]}),
        ("bert", "auto_map", {"AutoModel": "modeling.Mine"}),
        ("bert", "quantization_config", {"load_in_8bit": True}),
        ("bert", "transformers_weights", "other.safetensors"),
        ("bert", "hidden_act", "quick_gelu"),
        ("bert", "hidden_size", "12"),
        ("bert", "layer_norm_eps", 0),
        ("bert", "hidden_dropout_prob", 1),
        ("bert", "pad_token_id", tiny.IDS),
        ("bert", "id2label", {"1": "a", "2": "b", "3": "c"}),
        ("bert", "problem_type", "ranking"),
        ("distilbert", "n_layers", 0),
        ("roberta", "pad_token_id", tiny.PLACES - 1),
        ("gpt2", "scale_attn_weights", False),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("gpt2", "is_causal", False),
        ("gpt2", "activation_function", "relu2"),
        ("llama", "rope_scaling", {"type": "linear", "factor": 2}),
        ("llama", "rope_scaling", {"rope_type": "llama3", "factor": 8}),
        ("llama", "rope_parameters", {"rope_type": "yarn", "factor": 2}),
        ("llama", "rope_parameters", {"partial_rotary_factor": 0.5}),
        ("llama", "rope_theta", 0),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "rope_interleaved", True),
        ("llama", "sliding_window", 4),
        ("llama", "architectures", ["LlamaForQuestionAnswering"]),
        ("qwen2", "rope_parameters", {"full_attention": {"rope_theta": 5}}),
        ("qwen2", "layer_types", ["full_attention"]),
        ("qwen2", "layer_types", ["full_attention", "sliding_attention"]),
        ("qwen3", "layer_types", ["full_attention", "linear_attention"]),
        ("qwen3", "per_layer_config", {"0": {"head_dim": 2}}),
        ("qwen3", "is_causal", False),
        ("mpnet", "pad_token_id", 0),
        ("mpnet", "relative_attention_num_buckets", 64),
        ("modernbert", "classifier_pooling", "max"),
        ("modernbert", "rope_parameters", {"rope_theta": 5}),
    ],
)
def test_an_option_is_refused_by_name(tmp_path, kind, key, value):
    model = Tiny(kind, SEQUENCE)
    model.config[key] = value
    with pytest.raises(jn.FormatError, match=rf"config\.json: .*\b{key}\b"):
        jn.load(model.write(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 2**24}, "word_embeddings.weight' has shape"),
        ({"vocab_size": 2**40}, "vocab_size must be at most"),
        ({"hidden_size": 3 << 22}, "word_embeddings.weight' has shape"),
        ({"intermediate_size": 2**24}, "intermediate.dense.weight' has shape"),
        ({"max_position_embeddings": 2**24}, "position_embeddings.weight' has shape"),
        ({"type_vocab_size": 2**24}, "token_type_embeddings.weight' has shape"),
        ({"id2label": None, "num_labels": 2**24}, "classifier.weight' has shape"),
        ({"num_hidden_layers": 2**24}, "layer.2.attention.self.query.weight' is missing"),
        ({"num_hidden_layers": 1}, r"layer\.1\..* has no place"),
        ({"num_attention_heads": 5}, "5 heads must divide"),
    ],
)
def test_sizes_are_held_to_the_tensors(tmp_path, options, message):
    model = Tiny("bert", SEQUENCE)
    assert_refused_cheaply(tiny.write(tmp_path, model.config | options, model.tensors), message)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (BIAS, np.full(tiny.WIDTH, np.nan), "NaN"),
        (BIAS, np.full(tiny.WIDTH, 1e300), "beyond float32"),
        (BIAS, np.zeros(tiny.WIDTH, np.int8), "must be floats"),
        (BIAS, np.zeros(tiny.WIDTH, np.complex64), "C64, is not supported"),
        (f"bert.{BIAS}", np.zeros(tiny.WIDTH), "repeats"),
        ("encoder.layer.0.attention.self.distance_embedding.weight", np.zeros(3), "no place"),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, name, tensor, message):
    model = Tiny()
    with pytest.raises(jn.FormatError, match=message) as caught:
        jn.load(tiny.write(tmp_path, model.config, model.tensors | {name: tensor}))
    assert repr(name) in str(caught.value)


def test_tied_tables_must_agree(tmp_path):
    model = Tiny("gpt2", "LMHeadModel", tie_word_embeddings=False)
    del model.config["tie_word_embeddings"]
    with pytest.raises(jn.FormatError, match="differ, despite tie_word_embeddings"):
        jn.load(model.write(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": None}, "no config.json"),
        ({"config.json": "{"}, "config.json: its JSON is truncated"),
        ({"config.json": "[" * 100_000}, "config.json: its JSON nests deeper"),
        ({"config.json": "[]"}, "config.json: expected an object"),
        ({"model.safetensors": None}, r"no model\.safetensors\.$"),
        ({"model.safetensors": None, "pytorch_model.bin": ""}, "pickle.*save_pretrained"),
        ({"model.safetensors": "version https://git-lfs"}, "model.safetensors: .*git lfs pull"),
        ({"model.safetensors": "{}"}, "not a safetensors file"),
        ({"adapter_config.json": "{}"}, "adapter"),
        ({"modules.json": '[{"type": "a.StaticEmbedding"}]'}, "start with a Transformer"),
        ({"modules.json": '[{"type": "a.Transformer", "path": ".."}]'}, "not the plain name"),
        ({"tokenizer.json": '{"added_tokens": [{"id": 0, "content": "<pad>"}]}'}, "pads with"),
    ],
)
def test_a_bad_folder(tmp_path, files, message):
    Tiny("roberta").write(tmp_path)
    for name, text in files.items():
        (tmp_path / name).unlink(missing_ok=True)
        if text is not None:
            (tmp_path / name).write_text(text)
    assert_refused_cheaply(tmp_path, message)


def test_good_weights_are_not_blamed_for_their_configuration(tmp_path):
    (Tiny().write(tmp_path) / "config.json").write_text("{")
    assert_refused_cheaply(tmp_path / "model.safetensors", "config.json: its JSON is truncated")


def test_shards_cannot_leave_the_folder(tmp_path):
    folder = Tiny().write(tmp_path / "model")
    outside = (folder / "model.safetensors").rename(tmp_path / "outside")
    for names, message in [
        *(([name], "plain name") for name in ("../outside", str(outside), "..\\outside", "C:x")),
        *(([name], "plain name") for name in ("..", "", "a\0", 3)),
        (["absent"], "no file absent"),
        (list(map(str, range(999))), "999 shards"),
    ]:
        index = json.dumps({"weight_map": dict(enumerate(names))})
        (folder / "model.safetensors.index.json").write_text(index)
        assert_refused_cheaply(folder, message)


@pytest.mark.parametrize("limit", ["MOST_FILE_BYTES", "MOST_DESCRIPTION_BYTES", "MOST_LAYERS"])
def test_the_limits_hold(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 9)
    assert_refused_cheaply(Tiny().write(tmp_path), "limit is 9")


def test_options_of_load_that_do_not_apply(tmp_path, path):
    folder = Tiny("distilbert").write(tmp_path / "model")
    jn.save(jn.Net(2, []), path)
    for given, options, message in [
        (folder, {"token_types": True}, "distilbert has no token types"),
        (folder, {"input_shape": 3}, "input_shape does not apply"),
        (path, {"head": False}, "only for a Hugging Face folder"),
    ]:
        with pytest.raises(jn.FormatError, match=message):
            jn.load(given, **options)
    with pytest.raises(TypeError, match="head must be True or False"):
        jn.load(folder, head="no")


@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("roberta", SEQUENCE),
        ("electra", "ForMaskedLM"),
        ("gpt2", "LMHeadModel"),
        ("qwen3", "Model"),
    ],
)
def test_changed_fields(tmp_path, kind, task):
    unread = ["problem_type", "tokenizer_class", "tie_word_embeddings", "auto_map", "n_inner"]
    model, chance, refused = Tiny(kind, task, pad_token_id=1), random.Random(0), 0
    path, config = model.write(tmp_path) / "config.json", model.config | dict.fromkeys(unread)
    for _ in range(150):
        changed = json.dumps(with_a_changed_field(config, chance)).encode()
        refused += outcome(path, changed, jn.load) is None
    assert 75 < refused < 150


def test_changed_bytes_of_the_header(tmp_path):
    path, chance, refused = Tiny().write(tmp_path) / "model.safetensors", random.Random(0), 0
    content, whole = path.read_bytes(), jn.load(path)
    end = 8 + int.from_bytes(content[:8], "little")
    for _ in range(300):
        net = outcome(path, with_changed_bytes(content[:end], chance) + content[end:], jn.load)
        assert net is None or np.array_equal(net.params, whole.params)
        refused += net is None
    assert refused > 250
