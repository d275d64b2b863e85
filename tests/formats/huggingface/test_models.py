"""Tiny folders, against the float64 statement of their architectures."""

import gc
import json
import os
import shutil
import tracemalloc
import weakref

import numpy as np
import pytest
import safetensors.numpy

import jitnet as jn
from jitnet.formats.files import opened_blueprint
from jitnet.formats.huggingface import tensors as tensor_reading
from tests.formats.huggingface import tiny
from tests.formats.huggingface.tiny import ROWS, TYPES, Tiny, softmax
from tests.reference.compare import assert_close

SEQUENCE, CAUSAL = "ForSequenceClassification", "ForCausalLM"


def assert_predicts(net, model, link=None):
    takes_types = isinstance(net.inputs, dict)
    predicted = net.predict({"ids": ROWS, "types": TYPES} if takes_types else ROWS)
    link = link or (np.asarray if model.task in ("Model", "ForQuestionAnswering") else softmax)
    for ids, types, row in zip(ROWS, TYPES, predicted, strict=True):
        assert_close(row, link(model(ids, types if takes_types else 0)))


def rates_of(net):
    """Return the rate of every dropout that training applies, in order."""
    ops = [node.op for _, node in net._graph.steps]
    return [rate for op in ops if (rate := getattr(op, "rate", getattr(op, "dropout", 0)))]


@pytest.mark.parametrize(("kind", "task"), tiny.ALL)
def test_every_family_and_head(tmp_path, kind, task):
    model = Tiny(kind, task)
    net = jn.load(model.write(tmp_path))
    assert_predicts(net, model)
    assert net.classes == (tuple(tiny.LABELS) if "Class" in task else None)
    has_types = kind in ("bert", "roberta", "xlm-roberta", "camembert", "electra")
    is_for_pairs = task in (SEQUENCE, "ForQuestionAnswering") and has_types
    assert isinstance(net.inputs, dict) == is_for_pairs


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("bert", "ForMaskedLM", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("bert", "ForMaskedLM", {"tie_word_embeddings": False}),
        ("bert", SEQUENCE, {"id2label": None, "num_labels": 4, "pad_token_id": None}),
        ("bert", "Model", {"architectures": None, "pruned_heads": {}, "is_decoder": False}),
        ("roberta", "ForMaskedLM", {"hidden_act": "gelu_new", "pad_token_id": 0}),
        ("roberta", SEQUENCE, {"type_vocab_size": 1}),
        ("xlm-roberta", "Model", {"architectures": ["RobertaModel"]}),
        ("electra", "ForMaskedLM", {"embedding_size": tiny.WIDTH}),
        ("distilbert", "ForMaskedLM", {"activation": "relu", "layer_norm_eps": 0.1}),
        ("gpt2", "LMHeadModel", {"n_inner": 5, "layer_norm_epsilon": 0.1}),
        ("gpt2", "LMHeadModel", {"tie_word_embeddings": False, "activation_function": "gelu"}),
        ("gpt2", "LMHeadModel", {"n_head": 1, "num_attention_heads": tiny.HEADS}),
        ("gpt2", "LMHeadModel", {"pad_token_id": ROWS[0][0]}),
        ("llama", CAUSAL, {"rope_theta": 100, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
        ("llama", CAUSAL, {"rope_parameters": {"rope_theta": 100}, "rope_theta": 5}),
        ("llama", "Model", {"attention_bias": True, "mlp_bias": True, "head_dim": 2}),
        (
            "qwen2",
            CAUSAL,
            {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
        ),
        ("qwen2", CAUSAL, {"sliding_window": 3, "max_window_layers": 0, "num_key_value_heads": 3}),
        ("qwen3", CAUSAL, {"attention_bias": True, "rms_norm_eps": 0.1}),
    ],
)
def test_options(tmp_path, kind, task, options):
    model = Tiny(kind, task, **options)
    assert_predicts(jn.load(model.write(tmp_path)), model)


@pytest.mark.parametrize(
    ("options", "loss", "link"),
    [
        ({"id2label": {"0": "LABEL_0"}}, jn.losses.MSE, np.asarray),
        ({"problem_type": "regression"}, jn.losses.MSE, np.asarray),
        (
            {"problem_type": "multi_label_classification"},
            jn.losses.BinaryCrossEntropy,
            lambda logits: 1 / (1 + np.exp(-logits)),
        ),
    ],
)
def test_the_problem_decides_the_loss(tmp_path, options, loss, link):
    model = Tiny("bert", SEQUENCE, **options)
    net = jn.load(model.write(tmp_path))
    assert isinstance(net.loss, loss)
    assert_predicts(net, model, link)


def test_labels_go_by_their_numbers_and_must_differ(tmp_path):
    model = Tiny("gpt2", SEQUENCE, id2label={"2": "c", "0": "a", "1": "b"})
    assert jn.load(model.write(tmp_path)).classes == ("a", "b", "c")
    model.config["id2label"]["2"] = "a"
    with pytest.warns(UserWarning, match="id2label repeats"):
        assert jn.load(model.write(tmp_path)).classes is None


@pytest.mark.parametrize(("task", "asked"), [("Model", True), (SEQUENCE, False)])
def test_token_types_can_be_chosen(tmp_path, task, asked):
    model = Tiny("bert", task)
    net = jn.load(model.write(tmp_path), token_types=asked)
    assert isinstance(net.inputs, dict) == asked
    assert_predicts(net, model)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "gpt2"])
def test_any_head_can_be_left_out(tmp_path, kind):
    model = Tiny(kind, SEQUENCE, architectures=["BertForPreTraining"])
    net = jn.load(model.write(tmp_path), head=False)
    assert net.loss is None
    assert_close(net.predict(ROWS[0]), model.hidden_states(ROWS[0]))


@pytest.mark.parametrize(
    ("kind", "options", "rates"),
    [
        ("bert", {"classifier_dropout": 0.4}, [0.2, *[0.3, 0.2, 0.2] * 2, 0.4]),
        ("roberta", {}, [0.2, *[0.3, 0.2, 0.2] * 2, 0.2, 0.2]),
        ("distilbert", {"attention_dropout": 0.5}, [0.1, *[0.5, 0.1] * 2, 0.2]),
        ("gpt2", {"embd_pdrop": 0.5, "attn_pdrop": 0.4}, [0.5, *[0.4, 0.1, 0.1] * 2]),
    ],
)
def test_dropout_is_where_the_original_has_it(tmp_path, kind, options, rates):
    berts = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3}
    assert rates_of(jn.load(Tiny(kind, SEQUENCE, **berts, **options).write(tmp_path))) == rates


def test_a_block_takes_one_rate_or_four():
    def rates(dropout):
        block = jn.TransformerBlock(1, dropout=dropout)
        return rates_of(jn.Net(jn.Input(2, sequence=True), [block]))

    assert rates(0.5) == [0.5] * 4 and rates([0.1, 0.2, 0.3, 0.4]) == [0.1, 0.2, 0.3, 0.4]
    for options in ({"dropout": (0.1, 0.2)}, {"dropout": (0, 0, 1, 0)}, {"eps": 0}):
        with pytest.raises(ValueError, match=f"TransformerBlock: {next(iter(options))} must"):
            jn.TransformerBlock(1, **options)


# Padding


@pytest.mark.parametrize(
    ("kind", "options", "pad"),
    [("bert", {}, 0), ("roberta", {}, 1), ("gpt2", {"pad_token_id": 20}, 20)],
)
def test_padded_rows(tmp_path, kind, options, pad):
    model = Tiny(kind, SEQUENCE, **options)
    net = jn.load(model.write(tmp_path), token_types=False)
    padded = np.array([row + [pad] * (8 - len(row)) for row in ROWS])
    assert_close(net.predict(padded), [softmax(model(row)) for row in ROWS])


def tokenizer(*tokens, **rest):
    return {"added_tokens": [{"id": n, "content": text} for n, text in enumerate(tokens)], **rest}


@pytest.mark.parametrize(
    ("content", "options", "pad"),
    [
        (tokenizer("<s>", "<pad>"), {}, 1),
        (tokenizer("<s>", "fill", padding={"pad_id": 1, "pad_token": "fill"}), {}, 1),
        (tokenizer("<s>", padding={"pad_id": 0, "pad_token": "[PAD]"}), {}, None),
        (None, {"tokenizer_class": "XLMRobertaTokenizer"}, 1),
    ],
)
def test_a_wrong_pad_id_does_not_swallow_the_first_token(tmp_path, content, options, pad):
    model = Tiny(pad_token_id=0, **options)
    if content:
        (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    net = jn.load(model.write(tmp_path))
    assert net.inputs.pad == pad
    assert_close(net.predict([0, 7, 2]), model([0, 7, 2]))


# Files


def test_old_names_and_stored_buffers(tmp_path):
    model = Tiny("bert", "ForMaskedLM")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in model.tensors.items()
    }
    old["bert.embeddings.position_ids"] = np.arange(tiny.PLACES)[np.newaxis]
    old["bert.pooler.dense.bias"] = old["cls.seq_relationship.bias"] = np.ones(2, np.float32)
    assert_predicts(jn.load(tiny.write(tmp_path, model.config, old)), model)


def test_gpt2_without_its_prefix_and_with_masks(tmp_path):
    model = Tiny("gpt2", "LMHeadModel")
    bare = {name.removeprefix("transformer."): tensor for name, tensor in model.tensors.items()}
    bare["h.0.attn.bias"], bare["h.0.attn.masked_bias"] = np.tri(3, dtype=bool), np.array(-np.inf)
    assert_predicts(jn.load(tiny.write(tmp_path, model.config, bare)), model)


@pytest.mark.parametrize("keeps_own", [True, False])
def test_a_tied_table_is_held_once_under_whichever_names(tmp_path, keeps_own):
    model, own = Tiny("bert", "ForMaskedLM"), "bert.embeddings.word_embeddings.weight"
    tensors = {name: each for name, each in model.tensors.items() if keeps_own or name != own}
    tensors["cls.predictions.decoder.weight"] = model.tensors[own]
    tensors["cls.predictions.decoder.bias"] = tensors.pop("cls.predictions.bias")
    net = jn.load(tiny.write(tmp_path, model.config, tensors), token_types=True)
    assert_predicts(net, model)
    assert net.params.size == sum(tensor.size for tensor in model.tensors.values())


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types(tmp_path, dtype):
    model = Tiny()
    model.tensors = {name: tensor.astype(dtype) for name, tensor in model.tensors.items()}
    assert_predicts(jn.load(model.write(tmp_path)), model)


def test_bfloat16(tmp_path):
    model, halves = Tiny(), {}
    for name, tensor in model.tensors.items():
        pairs = tensor.view("<u2").reshape(*tensor.shape, 2)
        pairs[..., 0], halves[name] = 0, pairs[..., 1].copy()
    path = tiny.write(tmp_path, model.config, halves) / "model.safetensors"
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    assert_predicts(jn.load(tmp_path), model)


@pytest.mark.parametrize(("dtype", "narrow"), [(np.float16, "float16"), (np.float64, "float32")])
def test_a_supply_says_whether_16_bits_hold_it(tmp_path, dtype, narrow):
    model = Tiny()
    model.tensors = {name: tensor.astype(dtype) for name, tensor in model.tensors.items()}
    with opened_blueprint(model.write(tmp_path)) as blueprint:
        words, places, *others = map(blueprint.supplies.get, blueprint.wiring.layers)
    assert {each.stored_as for layer in (words, *others) for each in layer.values()} == {narrow}
    assert places["W"].stored_as == "float32"  # it is a sum, with the row of type 0


@pytest.mark.parametrize(("kind", "task"), [("roberta", "ForMaskedLM"), ("gpt2", "LMHeadModel")])
def test_tensors_of_many_pieces(tmp_path, monkeypatch, kind, task):
    monkeypatch.setattr(tensor_reading, "PIECE_VALUES", 1)
    monkeypatch.setattr(tensor_reading, "FEWEST_ROWS", 5)
    model = Tiny(kind, task)
    assert_predicts(jn.load(model.write(tmp_path)), model)


def test_shards(tmp_path):
    model = Tiny()
    (model.write(tmp_path) / "model.safetensors").unlink()
    places = {name: f"model-{n % 3}-of-3.safetensors" for n, name in enumerate(model.tensors)}
    for shard in set(places.values()):
        part = {name: model.tensors[name] for name in places if places[name] == shard}
        safetensors.numpy.save_file(part, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for name in ("", "model.safetensors.index.json", "model-1-of-3.safetensors"):
        assert_predicts(jn.load(tmp_path / name), model)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links")
def test_the_links_of_the_hubs_cache(tmp_path, monkeypatch):
    model, snapshot = Tiny(), tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(model.write(tmp_path / "blobs").iterdir())):
        file.rename(file.with_name(str(number)))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    monkeypatch.chdir(snapshot)
    for path in (snapshot, snapshot / "model.safetensors", "config.json"):
        assert_predicts(jn.load(path), model)
    with pytest.raises(jn.FormatError, match="under its snapshots"):
        jn.load(tmp_path)
    shutil.rmtree(tmp_path / "blobs")
    with pytest.raises(jn.FormatError, match=r"config\.json is a link to nothing"):
        jn.load(snapshot)


def test_a_native_file_among_the_originals_is_still_itself(tmp_path):
    path = Tiny().write(tmp_path) / "model.safetensors"
    jn.save(jn.Net(2, [jn.Dense(3)]), path)
    assert jn.load(path).output_shape == (3,)
    with pytest.raises(jn.FormatError, match="native file"):
        jn.load(tmp_path)


@pytest.mark.parametrize("inner", ["", "0_Transformer"])
def test_sentence_transformers(tmp_path, inner):
    model = Tiny()
    model.write(tmp_path / inner)
    kinds = {inner: "Transformer", "1": "Pooling", "2": "Dense", "3": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.warns(UserWarning, match="leaves out the Dense module") as caught:
        assert_predicts(jn.load(tmp_path), model)
    assert len(caught) == 1


@pytest.mark.parametrize(("kind", "task"), [("roberta", "ForMaskedLM"), ("llama", CAUSAL)])
def test_a_head_that_has_no_weights_is_left_out(tmp_path, kind, task):
    model = Tiny(kind, architectures=[tiny.STEMS[kind] + task])
    with pytest.warns(UserWarning, match=f"no weights for a head {task}"):
        assert_predicts(jn.load(model.write(tmp_path)), model)


@pytest.mark.parametrize(("kind", "task"), [("roberta", "ForMaskedLM"), ("qwen3", CAUSAL)])
def test_a_folder_that_pools_gives_hidden_states_whichever_head_it_names(tmp_path, kind, task):
    model = Tiny(kind, architectures=[tiny.STEMS[kind] + task], tie_word_embeddings=True)
    modules = [{"type": "models.Transformer"}, {"type": "models.Pooling", "path": "1_Pooling"}]
    (model.write(tmp_path) / "modules.json").write_text(json.dumps(modules))
    assert_predicts(jn.load(tmp_path), model)


def test_loading_holds_no_second_copy(tmp_path):
    model = Tiny("gpt2", "LMHeadModel")
    model.config["vocab_size"] = 200_000
    table = model.tensors["transformer.wte.weight"] = np.ones((200_000, tiny.WIDTH), np.float32)
    model.write(tmp_path)
    tracemalloc.start()
    try:
        net = jn.load(tmp_path)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert net.params.nbytes < 1.1 * table.nbytes and peak - kept < table.nbytes / 4


# Using the net


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("gpt2", "LMHeadModel", {}),
        ("llama", CAUSAL, {"tie_word_embeddings": True}),
        (
            "qwen3",
            CAUSAL,
            {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
        ),
    ],
)
def test_a_language_model_continues_a_text(tmp_path, kind, task, options):
    model, text = Tiny(kind, task, **options), [4, 9, 2]
    predictor = jn.Predictor(model.write(tmp_path))
    for _ in range(8):
        text.append(int(model(text)[-1].argmax()))
    assert list(jn.generate(predictor, text[:3], 8, temperature=0)) == text[3:]
    session = predictor.session()
    fed = [session.feed(text[:5]), session.feed(text[5:])]
    assert_close(np.concatenate(fed), softmax(model(text)))


def test_a_language_model_knows_the_ids_that_end_a_text(tmp_path):
    Tiny("gpt2", "LMHeadModel", eos_token_id=3).write(tmp_path)
    assert jn.load(tmp_path).inputs.tokens.ends == (3,)
    assert jn.load(tmp_path, head=False).inputs.tokens.ends == ()
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [5, 0]}')
    assert jn.load(tmp_path).inputs.tokens.ends == (5, 0)


@pytest.mark.parametrize("kind", ["roberta", "mpnet", "modernbert", "qwen3"])
def test_a_predictor_straight_from_the_folder(tmp_path, kind):
    model = Tiny(kind)
    for ids, row in zip(ROWS, jn.Predictor(model.write(tmp_path)).predict(ROWS), strict=True):
        assert_close(row, model(ids))


def test_a_rotary_model_takes_no_more_steps_than_it_was_made_for(tmp_path):
    with pytest.raises(ValueError, match=f"takes at most {tiny.PLACES}"):
        jn.load(Tiny("llama").write(tmp_path)).predict([4] * (tiny.PLACES + 1))


def test_llama3s_scaling_is_read_under_either_key(tmp_path):
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling |= {"original_max_position_embeddings": 8192}
    for options in (
        {"rope_scaling": scaling, "rope_theta": 5e5},
        {"rope_parameters": scaling | {"rope_theta": 5e5}},
    ):
        _, attention = jn.load(Tiny("llama", **options).write(tmp_path)).layers[1].layers
        assert (attention.rotary_base, attention.rotary_scaling) == (5e5, (8, 1, 4, 8192))


def test_mpnets_buckets_of_far_steps(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(tiny, "PLACES", 140)
    model, ids = Tiny("mpnet"), rng.integers(2, tiny.IDS, 135)
    assert_close(jn.load(model.write(tmp_path)).predict(ids), model(ids))


@pytest.mark.parametrize("kind", ["bert", "mpnet", "modernbert", "qwen3"])
def test_a_new_head_trains_and_saves(tmp_path, path, kind):
    encoder = jn.load(Tiny(kind).write(tmp_path / "model"))
    layers = [*encoder.layers, jn.SequencePool("mean"), jn.Dense(3)]
    net = jn.Net(encoder.inputs, layers, loss="cross_entropy", seed=0)
    jn.Trainer(net, jn.Adam(0.02)).fit(ROWS, ["c", "a", "b"], epochs=60)
    jn.save(net, path)
    again = jn.load(path)
    assert list(again.classify(ROWS)) == ["c", "a", "b"]
    assert repr(again) == repr(net) and np.array_equal(again.predict(ROWS), net.predict(ROWS))
    assert not np.array_equal(net.layers[0].params["W"], encoder.layers[0].params["W"])


def test_a_masked_lm_stays_tied_through_training_and_saving(tmp_path, path):
    net = jn.load(Tiny("bert", "ForMaskedLM").write(tmp_path / "bert"))
    before, bias = net.mean_loss(ROWS, ROWS), net.layers[-2].params["W"].copy()
    jn.Trainer(net, jn.Adam(0.02)).fit(ROWS, ROWS, epochs=30)
    jn.save(net, path)
    again = jn.load(path)
    assert again.mean_loss(ROWS, ROWS) == net.mean_loss(ROWS, ROWS) < before / 1.2
    assert again.params.size == net.params.size
    assert (again.layers[-2].params["W"] != bias).all()


def test_a_loaded_net_is_freed_without_the_garbage_collector(tmp_path):
    folder = Tiny("bert", "Model").write(tmp_path)
    gc.disable()
    try:
        layer = weakref.ref(jn.load(folder).layers[0])
        assert layer() is None
    finally:
        gc.enable()
