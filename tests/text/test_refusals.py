"""What cannot be done exactly gets an error that says what to do."""

import sys

import pandas as pd
import pytest

import jitnet as jn
from tests.text.folders import add_modules, decoder, encoder, write_json

SETTINGS, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
MEAN = "Pooling", {}


@pytest.mark.parametrize(
    ("name", "record", "message"),
    [
        (SETTINGS, {"model_type": "SparseEncoder"}, "model_type .*SparseEncoder"),
        (SETTINGS, {"default_prompt_name": "query"}, "default_prompt_name"),
        (SETTINGS, {"truncate_dim": 0}, "truncate_dim"),
        (SETTINGS, {"model_type": "CrossEncoder"}, "no module so far gives 'scores'"),
        (TRANSFORMER, {"transformer_task": "fill-mask"}, "transformer_task"),
        (TRANSFORMER, {"transformer_task": "sequence-classification"}, "transformer_task"),
        (TRANSFORMER, {"modality_config": {"message": {}}}, "modality_config"),
        (TRANSFORMER, {"processing_kwargs": {"text": {"max_length": 3}}}, "processing_kwargs"),
        (TRANSFORMER, {"max_seq_length": 2}, "limit on a text's ids"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "1_Pooling: pooling_mode"),
        ("tokenizer.json", {"model": 3}, r"tokenizer\.json cannot be read"),
        ("tokenizer_config.json", {"do_lower_case": "no"}, "'do_lower_case' must be true or"),
        ("config.json", {"model_type": "vit"}, "ONNX"),
        ("config.json", {"model_type": "whisper"}, "ONNX"),
    ],
)
def test_a_field_is_refused_by_name(tmp_path, name, record, message):
    encoder(tmp_path)
    add_modules(tmp_path, MEAN)
    write_json(tmp_path / name, record)
    with pytest.raises(jn.FormatError, match=message):
        jn.TextModel(tmp_path)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([("CNN",), MEAN], r"module 1, sentence_transformers\.models\.CNN, is not supported"),
        ([("Normalize",)], "no module so far gives 'sentence_embedding'"),
        ([MEAN, MEAN], "only one Pooling"),
        ([("Pooling",)], r"1_Pooling: it has no file config\.json"),
        ([MEAN, ("Dense", {"out_features": 3})], r"2_Dense: it has no model\.safetensors"),
        ([MEAN, ("Dense", {"out_features": 3, "activation_function": "mine.Tanh"})], "mine.Tanh"),
    ],
)
def test_a_module_is_refused_by_name(tmp_path, modules, message):
    encoder(tmp_path)
    add_modules(tmp_path, *modules)
    with pytest.raises(jn.FormatError, match=message):
        jn.TextModel(tmp_path)


def test_a_folder_without_a_tokenizer_that_can_be_made(tmp_path):
    encoder(tmp_path, settings={"tokenizer_class": "BertJapaneseTokenizer"})
    (tmp_path / "tokenizer.json").rename(tmp_path / "vocab.txt")
    with pytest.raises(jn.FormatError, match=r"no tokenizer\.json.*bertjapanese.*save_pretrained"):
        jn.TextModel(tmp_path)


def test_a_method_that_the_model_cannot_do(tmp_path):
    encoder(tmp_path / "embed")
    encoder(tmp_path / "predict", "ForSequenceClassification")
    decoder(tmp_path / "generate")
    for able, other in {"embed": "classify", "predict": "stream", "generate": "embed"}.items():
        with pytest.raises(ValueError, match=f"This model cannot {other}: .* Use {able}"):
            getattr(jn.TextModel(tmp_path / able), other)("a")


@pytest.mark.parametrize(
    ("texts", "pairs", "message"),
    [
        (["a", None], None, r"texts\[1\] must be a str, got None"),
        (pd.Series(["a", float("nan")]), None, r"texts\[1\] must be a str, got nan"),
        (pd.DataFrame({"text": ["a"]}), None, "a str or a list of them, got DataFrame"),
        (b"a", None, "a str or a list of them, got bytes"),
        ([("a", "dog")], None, "second text in `pairs`"),
        (["a", "dog\udce9"], None, r"texts\[1\] is not valid Unicode: at 3"),
        (["a", "dog"], ["cat"], "There are 2 texts, but pairs has 1"),
    ],
)
def test_bad_texts(tmp_path, texts, pairs, message):
    encoder(tmp_path, "ForSequenceClassification")
    with pytest.raises((TypeError, ValueError), match=message):
        jn.TextModel(tmp_path).predict(texts, pairs)


@pytest.mark.parametrize("package", ["tokenizers", "huggingface_hub", "jinja2"])
def test_a_missing_extra(tmp_path, monkeypatch, package):
    decoder(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    source = "some/model" if package == "huggingface_hub" else tmp_path
    with pytest.raises(ImportError, match=f"needs {package}, from jitnet's 'text' extra"):
        jn.TextModel(source).generate([{"role": "user", "content": "a"}])


def test_an_id_that_the_model_has_no_row_for(tmp_path):
    encoder(tmp_path, settings={"additional_special_tokens": ["<new>"]})
    search = jn.TextModel(tmp_path)
    assert search.embed("a").ndim == 1
    with pytest.raises(ValueError, match=r"row 1.* the id 23"):
        search.embed(["a", "<new>"])
