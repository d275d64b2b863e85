"""What tokenizers give, and which id they pad with."""

import json
import pickle
from collections import UserDict
from types import SimpleNamespace

import numpy as np
import pytest

import jitnet as jn
from tests.formats.huggingface.tiny import Tiny, softmax
from tests.reference.compare import assert_close

SEQUENCE = "ForSequenceClassification"
ROWS = [[4, 0, 9, 1, 1, 5, 3], [6], [8, 1, 0, 21]]  # BERT pads with 0, and RoBERTa with 1
TYPES = [[0, 0, 0, 1, 1, 1, 1], [0], [0, 1, 1, 1]]


def encoded(rows=ROWS, types=TYPES, side="right", pad=0):
    def filled(row, filler):
        spare = [filler] * (8 - len(row) if side else 0)
        return spare + row if side == "left" else row + spare

    return {
        "input_ids": [filled(row, pad) for row in rows],
        "attention_mask": [filled([1] * len(row), 0) for row in rows],
        "token_type_ids": [filled(row, 0) for row in types],
    }


def forms_of(x):
    each = [dict(zip(x, row, strict=True)) for row in zip(*x.values(), strict=True)]
    names = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}
    yield from (x, each, [SimpleNamespace(**{names[k]: v for k, v in r.items()}) for r in each])
    if len(set(map(len, x["input_ids"]))) == 1:
        yield UserDict({key: np.array(rows) for key, rows in x.items()}, length=[8] * 3)


@pytest.fixture
def bert(tmp_path):
    model = Tiny("bert", SEQUENCE)
    return model, jn.load(model.write(tmp_path / "bert"))


@pytest.mark.parametrize("side", ["right", "left", None])
def test_a_tokenizers_output_in_every_form(bert, path, side):
    (model, net), x = bert, encoded(side=side)
    expected = [softmax(model(*each)) for each in zip(ROWS, TYPES, strict=True)]
    jn.save(net, path)
    for given in forms_of(x):
        assert_close(net.predict(given), expected)
    for like in (jn.load(path), pickle.loads(pickle.dumps(jn.Predictor(net)))):
        assert_close(like.predict(x), expected)
    assert_close(net.predict({key: rows[2] for key, rows in x.items()}), expected[2])
    assert_close(net.predict({"ids": x["input_ids"], "types": x["token_type_ids"]}), expected)
    assert_close(net.predict({"input_ids": x["input_ids"]}), [softmax(model(r)) for r in ROWS])


def test_training_on_a_tokenizers_output_is_training_on_its_real_steps(bert):
    (_, net), y = bert, ["low", "high", "middle"]
    other = pickle.loads(pickle.dumps(net))
    jn.Trainer(net, jn.SGD(0.1)).fit(encoded(side="left"), y, epochs=2, validation=(encoded(), y))
    jn.Trainer(other, jn.SGD(0.1)).fit({"ids": ROWS, "types": TYPES}, y, epochs=2)
    assert_close(net.params, other.params)
    assert net.evaluate(encoded(), y).accuracy == np.mean(net.classify(encoded()) == y)


@pytest.mark.parametrize(("kind", "pad"), [("bert", 0), ("roberta", 1), ("distilbert", 0)])
def test_a_padding_id_within_a_text_is_a_step(tmp_path, kind, pad):
    model = Tiny(kind)
    net, x = jn.load(model.write(tmp_path)), encoded(pad=pad)["input_ids"]
    for ids, alone, padded in zip(ROWS, net.predict(ROWS), net.predict(np.array(x)), strict=True):
        assert_close(alone, model(ids))
        assert_close(padded[: len(ids)], model(ids))


def test_the_mask_alone_says_what_is_real(tmp_path):
    model, rows = Tiny("distilbert"), [[0, 7, 0], [0]]
    x = encoded(rows, [[0, 1, 1], [0]], "left", pad=5)  # DistilBERT has no types to tell apart
    for ids, row in zip(rows, jn.load(model.write(tmp_path)).predict(x), strict=True):
        assert_close(row[-len(ids) :], model(ids))


def test_an_answer_never_starts_in_the_padding(tmp_path):
    model = Tiny("distilbert", "ForQuestionAnswering")
    model.tensors["qa_outputs.bias"] -= 50
    net, x = jn.load(model.write(tmp_path)), np.array(encoded()["input_ids"])
    assert np.array_equal(net.predict(x).argmax(1), [model(row).argmax(0) for row in ROWS])


def test_a_padding_id_that_starts_and_ends_texts(tmp_path):
    model = Tiny("gpt2", SEQUENCE, pad_token_id=2, bos_token_id=2, eos_token_id=2)
    net, rows = jn.load(model.write(tmp_path)), [[2, 7, 2, 9], [2, 5, 2], [2]]
    expected = [softmax(model(row)) for row in ([2, 7, 2, 9], [2, 5], [2])]  # to the last other id
    assert_close(net.predict(rows), expected)
    assert_close(net.predict(rows[0]), expected[0])
    for side in ("left", "right"):
        x = encoded(rows, [[0] * len(row) for row in rows], side, pad=2)
        assert_close(net.predict(x), expected)
    with pytest.raises(ValueError, match=r"both as padding and as a part of texts.*attention_mask"):
        net.predict([[2, 2, 7], [2, 5, 6]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention_mask": [[1, 0, 1]]}, "row 0 has a 0 between its 1s"),
        ({"attention_mask": [[0, 0, 0]]}, "row 0 is all padding"),
        ({"attention_mask": [[1, 2, 1]]}, "a 0 or a 1 for each id"),
        ({"attention_mask": [[1, 1]]}, "row 0 has 2 steps"),
        ({"token_type_ids": [[0, 0, 1]]}, "token_types=True"),
        ({"position_ids": [[2, 1, 0]]}, "unknown key 'position_ids'"),
    ],
)
def test_what_the_net_cannot_follow_is_refused(tmp_path, changes, message):
    net = jn.load(Tiny().write(tmp_path))
    with pytest.raises(ValueError, match=message):
        net.predict({"input_ids": [[4, 5, 6]]} | changes)


def added(*tokens):
    return {"added_tokens": [{"id": n, "content": text} for n, text in enumerate(tokens)]}


SETTINGS, FILL = "tokenizer_config.json", {"pad_token": "<|pad|>"}


@pytest.mark.parametrize("configured", [0, 1, None])
@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer.json": added("[CLS]", "<|pad|>", "[PAD]"), SETTINGS: FILL},
        {"tokenizer.json": {"model": {"vocab": {"[CLS]": 0, "<|pad|>": 1}}}, SETTINGS: FILL},
        {"tokenizer.json": {"model": {"vocab": [["<s>", 0.0], ["<pad>", 0.0]]}}},
        {"vocab.txt": "[CLS]\n[PAD]\n[SEP]\n"},
        {"vocab.txt": "\u2028\r\n<|pad|>\r\n", SETTINGS: {"pad_token": {"content": "<|pad|>"}}},
        {"vocab.json": {"<s>": 0, "<|pad|>": 1}, "special_tokens_map.json": FILL},
        {"vocab.txt": "[CLS]\n", "added_tokens.json": {"<|pad|>": 1}, SETTINGS: FILL},
        {SETTINGS: FILL | {"added_tokens_decoder": {"1": {"content": "<|pad|>"}}}},
    ],
)
def test_the_tokenizers_files_name_the_padding(tmp_path, files, configured):
    model = Tiny(pad_token_id=configured)
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
    hidden = jn.load(model.write(tmp_path)).predict([0, 7, 2, 1, 1])
    assert_close(hidden[:3], model([0, 7, 2]))


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_exported_model_treats_padding_alike(tmp_path, side):
    runtime, model = pytest.importorskip("onnxruntime"), Tiny("roberta", "ForQuestionAnswering")
    net = jn.load(model.write(tmp_path), token_types=False)
    jn.save(net, tmp_path / "net.onnx")
    x = encoded(side=side, pad=1)
    ids, is_real = np.array(x["input_ids"]), np.array(x["attention_mask"]) > 0
    (scores,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": ids})
    assert_close(scores[is_real], np.concatenate([model(row) for row in ROWS]))
    assert np.array_equal(scores[~is_real], net.predict(ids)[~is_real])
    again = jn.load(tmp_path / "net.onnx")
    assert_close(again.predict([4, 9, 2]), model([4, 9, 2]))
    assert np.array_equal(scores[~is_real], again.predict(ids)[~is_real])
