"""Labels, probabilities and a reranker's scores."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats.huggingface.tiny import LABELS, WIDTH, softmax
from tests.reference.compare import assert_close
from tests.text.folders import ROWS, TEXTS, add_modules, drawn, encoder, ids_of, write_json

SEQUENCE, SETTINGS = "ForSequenceClassification", "config_sentence_transformers.json"
IDENTITY, TANH = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
# "dog" with each of TEXTS. The first pair is cut to the model's 11 places, from its longer text.
PAIRS = [
    ids_of(f"dog [SEP] {words}") for words in ("the cat ##s sat on a mat", "dog", "it ran far")
]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def of_pairs(model):
    return [model(ids, [0, 0, 0] + [1] * (len(ids) - 3)) for ids in PAIRS]


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_a_classifier(tmp_path, kind):
    model, critic = encoder(tmp_path, SEQUENCE, kind), jn.TextModel(tmp_path)
    right = softmax(np.array([model(row) for row in ROWS]))
    assert_close(critic.predict(TEXTS), right)
    assert_close(critic.predict(TEXTS[0]), right[0])
    assert_close(critic.predict(["dog"] * 3, TEXTS), softmax(np.array(of_pairs(model))))
    assert list(critic.classes) == LABELS
    assert critic.classify(TEXTS).tolist() == [LABELS[n] for n in right.argmax(1)]
    assert critic.classify(TEXTS[1]) == LABELS[right[1].argmax()]
    assert critic.predict([]).shape == (0, 3)


def test_a_tagger_has_a_label_for_each_id(tmp_path):
    model, tagger = encoder(tmp_path, "ForTokenClassification"), jn.TextModel(tmp_path)
    right = [[LABELS[n] for n in model(row).argmax(1)] for row in ROWS]
    assert [labels.tolist() for labels in tagger.classify(TEXTS)] == right
    assert_close(tagger.predict(TEXTS[0]), softmax(model(ROWS[0])))
    assert tagger.tokenizer.encode("dogs").tokens == ["[CLS]", "dog", "##s", "[SEP]"]


def test_the_scores_of_answers(tmp_path):
    model, reader = encoder(tmp_path, "ForQuestionAnswering"), jn.TextModel(tmp_path)
    assert_close(reader.predict("dog", TEXTS[2]), of_pairs(model)[2])
    with pytest.raises(ValueError, match="cannot classify: it scores each id"):
        reader.classify("dog", TEXTS[2])


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({}, sigmoid),
        ({"problem_type": "regression"}, np.array),
        ({"sbert_ce_default_activation_function": IDENTITY}, np.array),
        ({"sentence_transformers": {"activation_fn": TANH}}, np.tanh),
    ],
)
def test_a_rerankers_activation(tmp_path, options, function):
    model, ranker = encoder(tmp_path, SEQUENCE, **ONE_LABEL, **options), jn.TextModel(tmp_path)
    right = function(np.ravel(of_pairs(model)))
    assert_close(ranker.predict("dog", TEXTS), right)
    assert_close(ranker.predict(["dog"], "dog"), right[1:2])
    assert isinstance(ranker.predict("dog", "dog"), np.float32)
    with pytest.raises(ValueError, match=r"cannot classify: it scores .* Use predict"):
        ranker.classify("dog", TEXTS)


def test_a_newer_cross_encoder_with_labels(tmp_path):
    model = encoder(tmp_path, SEQUENCE)
    add_modules(tmp_path, package="sentence_transformers.base.modules.transformer")
    write_json(tmp_path / SETTINGS, {"model_type": "CrossEncoder", "activation_fn": IDENTITY})
    task = {"transformer_task": "sequence-classification", "module_output_name": "scores"}
    write_json(tmp_path / "sentence_bert_config.json", task)
    judge, right = jn.TextModel(tmp_path), np.array(of_pairs(model))
    assert_close(judge.predict("dog", TEXTS), right)
    assert judge.classify("dog", TEXTS).tolist() == [LABELS[n] for n in right.argmax(1)]


def test_a_cross_encoder_whose_head_is_modules(tmp_path, rng):
    model, head = encoder(tmp_path), drawn(rng, linear_weight=(1, WIDTH), linear_bias=1)
    dense = {"out_features": 1, "activation_function": IDENTITY, "module_output_name": "scores"}
    add_modules(tmp_path, ("Pooling", {"pooling_mode": "cls"}), ("Dense", dense, head))
    write_json(tmp_path / SETTINGS, {"model_type": "CrossEncoder"})
    right = [head["linear.weight"][0] @ states[0] for states in of_pairs(model)]
    assert_close(jn.TextModel(tmp_path).predict("dog", TEXTS), sigmoid(right + head["linear.bias"]))


def test_a_tokenizer_that_gives_no_types(tmp_path):
    model = encoder(tmp_path, SEQUENCE, settings={"model_input_names": ["input_ids"]})
    assert_close(jn.TextModel(tmp_path).predict("dog", "dog"), softmax(model(PAIRS[1])))


def test_ids_are_x_for_a_net_of_the_model(tmp_path):
    encoder(tmp_path, SEQUENCE)
    critic = jn.TextModel(tmp_path)
    net, x = jn.load(critic.folder), critic.ids("dog", TEXTS)
    assert [row["input_ids"] for row in x] == PAIRS
    assert_close(net.predict(x), critic.predict("dog", TEXTS))
    assert_close(net.predict(critic.ids("dog")), critic.predict("dog"))
    before = net.mean_loss(x, LABELS)
    jn.Trainer(net, jn.Adam(0.01)).fit(x, LABELS, epochs=20)
    assert net.mean_loss(x, LABELS) < before


def test_a_new_head_is_served_with_the_default_prompt_that_it_was_trained_with(tmp_path):
    (old := tmp_path / "old").mkdir()
    encoder(old)
    add_modules(old, ("Pooling", {"pooling_mode": "mean"}))
    write_json(old / SETTINGS, {"prompts": {"q": "query: "}, "default_prompt_name": "q"})
    jn.save(net := jn.load(old, classes=["a", "b"], seed=0), tmp_path / "new")
    right = net.predict(jn.TextModel(old).ids(TEXTS))
    assert jn.TextModel(tmp_path / "new").ids("dog") == jn.TextModel(old).ids("dog")
    assert_close(jn.TextModel(tmp_path / "new").predict(TEXTS), right)
