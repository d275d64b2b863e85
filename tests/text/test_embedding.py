"""The folder decides how a text becomes ids, and how their states become one vector."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jitnet as jn
from tests.formats.huggingface.tiny import PLACES, WIDTH
from tests.reference.compare import assert_close
from tests.text import folders
from tests.text.folders import ROWS, TEXTS, WORDS, add_modules, drawn, encoder, ids_of, write_json

SETTINGS, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
MEAN = "Pooling", {"pooling_mode": "mean"}


def pooled(states, mode, first=0):
    kept = states[first:]
    return {
        "cls": kept[0],
        "max": kept.max(0),
        "mean": kept.mean(0),
        "mean_sqrt_len_tokens": kept.sum(0) / np.sqrt(len(kept)),
        "weightedmean": np.average(kept, 0, np.arange(first, len(states)) + 1),
        "lasttoken": kept[-1],
    }[mode]


def means(model, rows):
    return np.array([model(row).mean(0) for row in rows])


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("flag", "mode"),
    [
        ("cls_token", "cls"),
        ("max_tokens", "max"),
        ("mean_tokens", "mean"),
        ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
        ("weightedmean_tokens", "weightedmean"),
        ("lasttoken", "lasttoken"),
    ],
)
def test_each_pooling_of_an_older_folder(tmp_path, flag, mode):
    model = encoder(tmp_path, settings={"padding_side": "left"})
    flags = {"pooling_mode_mean_tokens": False, f"pooling_mode_{flag}": True}
    add_modules(tmp_path, ("Pooling", flags))
    assert_close(jn.TextModel(tmp_path).embed(TEXTS), [pooled(model(row), mode) for row in ROWS])


@pytest.mark.parametrize("includes", [True, False])
def test_several_poolings_with_or_without_the_prompt(tmp_path, includes):
    model = encoder(tmp_path)
    modes = ["lasttoken", "weightedmean", "max", "mean", "cls", "mean_sqrt_len_tokens"]
    pooling = "Pooling", {"pooling_mode": modes, "include_prompt": includes}
    add_modules(tmp_path, pooling, package="sentence_transformers.sentence_transformer.modules")
    states = [model(ids_of(f"query : {text}")) for text in TEXTS[1:]]
    first = 0 if includes else 3
    right = [np.concatenate([pooled(each, mode, first) for mode in modes]) for each in states]
    assert_close(jn.TextModel(tmp_path).embed(TEXTS[1:], prompt="query: "), right)


def test_further_modules_and_then_truncate_dim(tmp_path, rng):
    model = encoder(tmp_path)
    first = drawn(rng, linear_weight=(7, WIDTH), linear_bias=7)
    norm = drawn(rng, norm_weight=7, norm_bias=7)
    last = drawn(rng, linear_weight=(5, 7), residual_weight=(5, 7))
    relu = {"activation_function": "torch.nn.modules.activation.ReLU", "bias": False}
    add_modules(
        tmp_path,
        MEAN,
        ("Dense", {"out_features": 7}, first),
        ("Dropout", {"dropout": 0.5}),
        ("LayerNorm", {"dimension": 7}, norm),
        ("Dense", {"out_features": 5, "use_residual": True} | relu, last),
        ("Normalize",),
    )
    write_json(tmp_path / SETTINGS, {"truncate_dim": 3})
    x = np.tanh(means(model, ROWS) @ first["linear.weight"].T + first["linear.bias"])
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    x = x * norm["norm.weight"] + norm["norm.bias"]
    x = np.maximum(x @ last["linear.weight"].T, 0) + x @ last["residual.weight"].T
    assert_close(jn.TextModel(tmp_path).embed(TEXTS), unit(x)[:, :3])


def test_prompts(tmp_path):
    model = encoder(tmp_path)
    add_modules(tmp_path, MEAN)
    prompts = {"query": "query: ", "passage": "the ", "document": None}
    write_json(tmp_path / SETTINGS, {"prompts": prompts, "default_prompt_name": "passage"})
    search = jn.TextModel(tmp_path)
    for prompt, words in {
        None: "the",
        "query": "query :",
        "document": "",
        "": "",
        "a ": "a",
    }.items():
        assert_close(search.embed("dog", prompt=prompt), model(ids_of(f"{words} dog")).mean(0))
    assert search.ids("dog")["input_ids"] == ids_of("the dog")
    with pytest.raises(ValueError, match="no prompt named 'qeury'; it names 'query', 'passage'"):
        search.embed("dog", prompt="qeury")


@pytest.mark.parametrize(
    ("tokenizer", "transformer", "steps"),
    [
        ({}, {}, PLACES),
        ({"model_max_length": 1e30}, {}, PLACES),
        ({"model_max_length": 7}, {"max_seq_length": None}, 7),
        ({"max_len": 5}, {}, 5),
        ({"model_max_length": 7}, {"max_seq_length": 8}, 8),
        ({}, {"max_seq_length": 512}, PLACES),
    ],
)
def test_odd_texts_and_the_length_limit(tmp_path, tokenizer, transformer, steps):
    model = encoder(tmp_path, settings=tokenizer)
    add_modules(tmp_path, MEAN, ("Normalize",))
    write_json(tmp_path / TRANSFORMER, transformer)
    texts = ["", "dog " + "cat " * 5000, "[PAD] a [PAD]", "\0 ☃"]
    rows = map(ids_of, ["", "dog" + " cat" * (steps - 3), "[PAD] a [PAD]", "[UNK]"])
    assert_close(jn.TextModel(tmp_path).embed(texts), unit(means(model, rows)))


def test_a_decoder_pools_its_last_real_step_and_an_empty_text_gives_zeros(tmp_path):
    model = folders.decoder(tmp_path, start=False)
    add_modules(tmp_path, ("Pooling", {"pooling_mode": "lasttoken"}), ("Normalize",))
    right = [unit(model.hidden_states(folders.spelt(text))[-1]) for text in ("ab", "clause")]
    assert_close(jn.TextModel(tmp_path).embed(["ab", "clause", ""]), [*right, np.zeros(WIDTH)])


def test_a_classifier_whose_head_has_no_weights_embeds(tmp_path):
    model = encoder(tmp_path, architectures=["BertForSequenceClassification"])
    with pytest.warns(UserWarning, match="no weights for a head"):
        search = jn.TextModel(tmp_path)
    assert_close(search.embed(TEXTS), means(model, ROWS))
    with pytest.raises(ValueError, match="cannot predict: it has no head"):
        search.predict(TEXTS)


def test_a_head_that_is_only_named_and_a_transformer_one_level_down(tmp_path):
    model = encoder(tmp_path / "0_Transformer", architectures=["BertForMaskedLM"])
    assert_close(jn.TextModel(tmp_path / "0_Transformer").embed(TEXTS), means(model, ROWS))
    add_modules(tmp_path, MEAN)
    listed = tmp_path / "modules.json"
    listed.write_text(listed.read_text().replace('""', '"0_Transformer"'))
    assert_close(jn.TextModel(tmp_path).embed(TEXTS), means(model, ROWS))


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("settings", "lowers", "words"),
    [
        ({}, False, "the cafe [MASK]"),
        ({"do_lower_case": False}, False, "The café [MASK]"),
        ({"do_lower_case": False}, True, "the café [MASK]"),
        ({"strip_accents": False}, False, "the café [MASK]"),
        ({"split_special_tokens": True}, False, "the cafe [UNK] [UNK] [UNK]"),
        ({"model_max_length": 4, "truncation_side": "left"}, False, "cafe [MASK]"),
    ],
)
def test_the_tokenizers_settings(tmp_path, older, settings, lowers, words):
    encoder(tmp_path, settings=settings)
    add_modules(tmp_path, MEAN)
    write_json(tmp_path / TRANSFORMER, {"do_lower_case": lowers})
    if older:  # and as Notepad saves it
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "vocab.txt").write_bytes("\r\n".join(WORDS).encode("utf-8-sig"))
    assert jn.TextModel(tmp_path).ids("The café [MASK]")["input_ids"] == ids_of(words)


def test_an_older_folders_added_tokens(tmp_path):
    encoder(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS[:-2]), encoding="utf-8")
    write_json(tmp_path / "added_tokens.json", {"<b>": 22, "covid": 21})
    assert jn.TextModel(tmp_path).ids("COVID<b>")["input_ids"] == [2, 21, 22, 3]
    write_json(tmp_path / "added_tokens.json", {"<b>": 22})
    with pytest.raises(jn.FormatError, match="disagree on the id of '<b>': it is 22, and also 21"):
        jn.TextModel(tmp_path)


def test_an_older_folder_of_merges(tmp_path):
    encoder(tmp_path, kind="roberta", settings={"add_prefix_space": True})
    (tmp_path / "tokenizer.json").unlink()
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "a", "b", "Ġa", "Ġab"]
    write_json(tmp_path / "vocab.json", {piece: n for n, piece in enumerate(pieces)})
    (tmp_path / "merges.txt").write_text("#version: 0.2\nĠ a\nĠa b\n", encoding="utf-8")
    assert jn.TextModel(tmp_path).ids("ab", "b")["input_ids"] == [0, 9, 2, 2, 5, 7, 2]


@pytest.mark.parametrize("name", folders.SPACED_IDS)
def test_spaces_in_an_older_sentencepiece_tokenizer(tmp_path, name):
    encoder(tmp_path)
    folders.with_older_marks(tmp_path, name)
    assert jn.TextModel(tmp_path).ids(folders.SPACED)["input_ids"] == folders.SPACED_IDS[name]


def test_any_collection_of_texts_on_any_thread_after_the_folder_is_gone(tmp_path, monkeypatch):
    right = means(encoder(tmp_path / "model"), ROWS)
    search = jn.TextModel(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    monkeypatch.setattr("jitnet.text.model.TEXTS_AT_ONCE", 2)
    for texts in (tuple(TEXTS), np.array(TEXTS), pd.Series(TEXTS, [7, 1, 4]), iter(TEXTS)):
        assert_close(search.embed(texts), right)
    assert search.embed([]).shape == (0, WIDTH)
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(search.embed, TEXTS * 5)), np.tile(right, (5, 1)))
    assert_close(pickle.loads(pickle.dumps(search)).embed(TEXTS), right)


def test_it_imports_only_what_it_needs(tmp_path):
    encoder(tmp_path)
    script = "import sys, jitnet as jn; print(*sys.modules); jn.TextModel('.'); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    before, after = (set(line.split()) for line in output.splitlines())
    assert {"jitnet.text", "tokenizers"} <= after - before
    assert not {"torch", "transformers", "huggingface_hub", "jinja2"} & after
