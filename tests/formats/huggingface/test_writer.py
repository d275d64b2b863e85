"""New heads, and nets written as folders. `test_transformers.py` opens those in transformers."""

import errno
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import jitnet as jn
from tests.formats.huggingface import tiny
from tests.formats.huggingface.tiny import LABELS, WIDTH, Tiny
from tests.text import folders
from tests.text.folders import TEXTS

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves out the Dense module")

SEQUENCE = "ForSequenceClassification"
POOLER = {"pooler.dense.weight", "pooler.dense.bias"}


@pytest.fixture
def source(tmp_path):
    """A folder of sentence-transformers."""
    folders.encoder(path := tmp_path / "source")
    dense = {"out_features": 4, "bias": False}, {"linear.weight": np.eye(4, WIDTH, dtype="f")}
    folders.add_modules(path, ("Pooling", {"pooling_mode": "max"}), ("Dense", *dense))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    paths = folder.rglob("*")
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in paths}


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def tuned(folder, **options):
    net = jn.load(folder, **options)
    net.params += np.random.default_rng(0).normal(0, 0.05, net.params.size)
    return net


@pytest.mark.parametrize(("kind", "task"), tiny.ALL)
def test_each_tensor_goes_back_where_it_came_from(tmp_path, out, kind, task):
    model = Tiny(kind, task)
    jn.save(jn.load(model.write(tmp_path / "in")), out)
    written = load_file(out / "model.safetensors")
    has_pooler = task == "Model" and ("bert" in kind or kind == "mpnet")
    has_pooler &= kind not in ("distilbert", "modernbert")
    assert written.keys() == model.tensors.keys() | (POOLER if has_pooler else set())
    for name, tensor in model.tensors.items():
        unread = int("position_embeddings" in name and model.kind in ("roberta", "mpnet"))
        np.testing.assert_allclose(written[name][unread:], tensor[unread:], rtol=0, atol=2e-7)
    assert config_in(out).items() >= model.config.items()


def test_places_that_have_learned_with_type_0_still_serve_other_types(source, out):
    net = tuned(source)
    jn.save(net, out)
    np.testing.assert_allclose(jn.load(out).params, net.params, rtol=0, atol=2e-7)
    name = "embeddings.token_type_embeddings.weight"
    before, after = (load_file(each / "model.safetensors")[name] for each in (source, out))
    assert np.array_equal(before, after)


@pytest.mark.parametrize("kind", tiny.STEMS)
def test_a_new_head_on_the_old_body(tmp_path, out, kind):
    body, classifier = Tiny(kind), Tiny(kind, SEQUENCE)
    net = jn.load(body.write(tmp_path / "in"), classes=np.array(LABELS), seed=1)
    assert (list(net.classes), net.loss.task) == (LABELS, "classes")
    jn.save(net, out)
    config, written = config_in(out), load_file(out / "model.safetensors")
    assert config.items() >= classifier.config.items()
    assert config["label2id"] == {"low": 0, "middle": 1, "high": 2}
    assert written.keys() == classifier.tensors.keys()
    for name, tensor in written.items():
        if (old := body.tensors.get(name.removeprefix(classifier.prefix))) is not None:
            np.testing.assert_allclose(tensor[1:], old[1:], rtol=0, atol=2e-7)
        elif tensor.ndim == 1:
            assert (tensor == name.endswith("weight")).all()
        else:
            spread = {"classifier.weight": WIDTH**-0.5, "head.dense.weight": 0.01}
            expected = spread[name] if kind == "modernbert" else 0.02
            assert 0.6 < tensor.std() / expected < 1.3


def test_a_new_head_keeps_all_but_the_last_layer_of_an_old_one_and_follows_the_seed(tmp_path):
    folder = Tiny("bert", SEQUENCE, problem_type="regression").write(tmp_path)
    old, (new, same, other) = (
        jn.load(folder),
        (jn.load(folder, classes=LABELS, seed=n) for n in (1, 1, 2)),
    )
    kept = old.params.size - 3 * (WIDTH + 1)
    assert np.array_equal(new.params[:kept], old.params[:kept]) and new.loss.task == "classes"
    assert abs(new.params[kept:]).max() < 0.1 < abs(old.params[kept:]).max()
    assert np.array_equal(new.params, same.params) and not np.array_equal(new.params, other.params)


def test_a_new_head_does_not_hide_a_missing_tensor(tmp_path):
    model = Tiny()
    del model.tensors["encoder.layer.1.output.dense.bias"]
    with pytest.raises(jn.FormatError, match=r"output\.dense\.bias' is missing"):
        jn.load(model.write(tmp_path), classes=LABELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 3}, "list of labels"),
        ({"classes": "ab"}, "list of labels"),
        ({"classes": []}, "two or more"),
        ({"classes": ["a", "b", "a"]}, "must differ"),
        ({"classes": LABELS, "head": False}, "cannot go with head=False"),
    ],
)
def test_bad_classes(source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jn.load(source, **options)


def test_only_a_folder_takes_classes_or_gives_one(tmp_path, out):
    jn.save(net := jn.Net(2, [jn.Dense(2)]), path := tmp_path / "net.safetensors")
    with pytest.raises(jn.FormatError, match="only for a Hugging Face folder"):
        jn.load(path, classes=LABELS)
    with pytest.raises(ValueError, match="its suffix must be"):
        jn.save(net, out)
    assert not out.exists()


def test_a_classifier_learns_from_texts_and_replaces_the_embedder_that_it_came_from(source):
    folders.encoder(source, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    x, y = jn.TextModel(source).ids(TEXTS), [7, 3, 5]
    trainer = jn.Trainer(net := jn.load(source, classes=[3, 5, 7], seed=0), jn.Adam(0.003))
    trainer.fit(x, y, epochs=400)
    (source / "notes.txt").write_text("mine")
    jn.save(trainer, source)
    model = jn.TextModel(source)
    assert model.classify(TEXTS).tolist() == y and config_in(source)["id2label"]["0"] == "3"
    np.testing.assert_allclose(model.predict(TEXTS), net.predict(x), rtol=0, atol=1e-5)
    assert (source / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("kind", ["bert", "gpt2", "modernbert", "qwen3"])
def test_adapters_are_merged_and_a_new_head_learns_with_them(tmp_path, out, rng, kind):
    net = jn.lora(jn.load(Tiny(kind).write(tmp_path / "in"), classes=LABELS))
    assert net.layers[-1].trainable and not net.layers[0].trainable
    for layer in net.layers:
        for name in (name for name in layer.params if name.endswith("adapter.B")):
            layer.params[name] = rng.normal(size=layer.params[name].shape)
    net.layers[-1].params["W"] *= 50
    jn.save(net, path := tmp_path / "net.safetensors")
    jn.save(jn.load(path), out)
    x = {"input_ids": tiny.ROWS}
    np.testing.assert_allclose(jn.load(out).predict(x), net.predict(x), rtol=0, atol=1e-5)


def test_the_folder_goes_with_the_net_through_files_and_copies(source, tmp_path, out):
    expected, files, net = jn.TextModel(source).embed(TEXTS), contents(source), jn.load(source)
    shutil.rmtree(source)
    jn.save(net, path := tmp_path / "net.safetensors")
    net = pickle.loads(pickle.dumps(jn.load(path)))
    jn.save(jn.Trainer(jn.Net(net.inputs, net.layers, loss="mse"), jn.Adam()), path)
    jn.save(jn.load_trainer(path).net, out)
    written = contents(out)
    assert written.keys() == files.keys() and written["tokenizer.json"] == files["tokenizer.json"]
    np.testing.assert_allclose(jn.TextModel(out).embed(TEXTS), expected, rtol=0, atol=1e-5)
    assert "array" not in repr(net)


def test_a_transformer_in_a_subfolder_moves_to_the_top(tmp_path, out):
    (source := tmp_path / "in").mkdir()
    folders.add_modules(source, ("Pooling", {"pooling_mode": "max"}))
    folders.encoder(source / "0_Transformer")
    own, pooling = json.loads((source / "modules.json").read_text())
    folders.write_json(source / "modules.json", [own | {"path": "0_Transformer"}, pooling])
    jn.save(jn.load(source), out)
    theirs, ours = (jn.TextModel(each).embed(TEXTS) for each in (source, out))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def test_a_language_model_keeps_its_template_and_options_and_is_widened(tmp_path, out):
    folders.decoder(source := tmp_path / "in", torch_dtype="bfloat16")
    folders.write_json(source / "generation_config.json", {"eos_token_id": 2})
    (source / "chat_template.jinja").write_text(folders.TEMPLATE)
    jn.save(jn.load(source), out)
    before, after = contents(source), contents(out)
    assert {name for name in before if before[name] != after[name]} == {
        "config.json",
        "model.safetensors",
    }
    assert config_in(out)["dtype"] == config_in(out)["torch_dtype"] == "float32"


def test_a_decoder_that_classifies_gets_its_tokenizers_padding_id(tmp_path, out):
    folders.decoder(source := tmp_path / "in")
    folders.write_json(source / "tokenizer_config.json", {"pad_token": "<eot>"})
    jn.save(jn.load(source, classes=LABELS), out)
    assert config_in(out)["pad_token_id"] == 2


def test_other_labels_and_another_loss_are_written(tmp_path, out):
    old = jn.load(Tiny("distilbert", SEQUENCE).write(tmp_path / "in"))
    layers = [*old.layers[:-1], jn.Dense(2, init=0.5)]
    jn.save(jn.Net(old.inputs, layers, loss="binary_cross_entropy", classes=["x", "y"]), out)
    new = jn.load(out)
    assert (list(new.classes), new.loss.task) == (["x", "y"], "labels")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: [*old, jn.SequencePool("mean")], r"SequencePool \(layer 6\).* has ended"),
        (lambda old: [*old[:2], jn.LayerNorm(eps=0.1), *old[3:]], r"LayerNorm \(layer 2\).*1e-12"),
        (lambda old: old[:-1], "it ends where transformers' BertModel has TransformerBlock"),
    ],
)
def test_what_transformers_cannot_express_is_refused(source, out, change, message):
    net = jn.load(source)
    with pytest.raises(ValueError, match=message):
        jn.save(jn.Net(net.inputs, change(net.layers)), out)
    assert not out.exists()


def test_a_further_input_or_output_is_refused(source, out):
    net, extra = jn.load(source), jn.Input(2)
    outputs = {"states": net.outputs, "again": net.outputs}
    with pytest.raises(ValueError, match="BertModel has one"):
        jn.save(jn.Net.from_graph(net.inputs, outputs), out)
    with pytest.raises(ValueError, match="no place for its input 'extra'"):
        jn.save(jn.Net.from_graph({"ids": net.inputs, "extra": extra}, outputs | {"b": extra}), out)


def test_whichever_step_of_a_write_fails_the_old_folder_is_whole(source, monkeypatch):
    net, before, replace = jn.load(source, classes=LABELS), contents(source), os.replace
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for failing in range(100):
        calls = iter(range(1000))

        def flaky(*paths, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(*paths)

        monkeypatch.setattr(os, "replace", flaky)
        try:
            jn.save(net, source)
            break
        except OSError:
            assert contents(source) == before
    assert failing > 10 and list(jn.load(source).classes) == LABELS


def test_a_weight_that_is_not_finite_leaves_no_folder(source, out):
    net = jn.load(source)
    net.params[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        jn.save(net, out)
    assert not out.exists()


def test_links_are_replaced_and_an_old_models_files_go(source, tmp_path, out):
    shutil.copytree(source, out, copy_function=os.symlink)
    before, stale = contents(source), ["vocab.txt", "model-00001-of-00002.safetensors"]
    net = tuned(out)
    for name in stale:
        (out / name).write_text("old")
    jn.save(net, out)
    assert contents(source) == before and contents(out).keys() == before.keys()
    assert not np.array_equal(jn.load(out).params, jn.load(source).params)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "adapter_config.json"])
def test_files_that_are_no_models_are_never_replaced(source, out, name):
    folders.write_json(out / name, {"mine": 1})
    with pytest.raises(ValueError, match=name):
        jn.save(jn.load(source), out)
    assert contents(out) == {name: b'{"mine": 1}'}


def test_a_version_is_no_suffix_but_a_wrong_suffix_is(source, tmp_path):
    jn.save(net := jn.load(source), tmp_path / "runs" / "bert-1.5b")
    assert (tmp_path / "runs" / "bert-1.5b" / "config.json").exists()
    with pytest.raises(ValueError, match="its suffix must be"):
        jn.save(net, tmp_path / "model.pt")


def test_a_native_file_cannot_name_files_beyond_a_models_own(source, tmp_path, out):
    net, text = jn.load(source), np.frombuffer(b"{}", np.uint8)
    strays = dict.fromkeys(["../config.json", str(tmp_path / "config.json"), "run.py"], text)
    inputs = net.inputs._with_folder(net.inputs.tokens.folder | strays)
    jn.save(jn.Net(inputs, net.layers), out)
    assert contents(out).keys() == contents(source).keys()
    assert not (tmp_path / "config.json").exists()
