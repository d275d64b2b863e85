"""Against transformers itself: tiny random models that it writes, and real ones from the hub."""

import json
from pathlib import Path

import numpy as np
import pytest

import jitnet as jn
from jitnet.formats.huggingface.config import ACTIVATIONS
from jitnet.formats.huggingface.reader import FAMILIES
from tests.formats.huggingface import tiny
from tests.formats.huggingface.test_tokens import encoded
from tests.formats.huggingface.tiny import ROWS, TYPES, softmax
from tests.reference.compare import assert_close

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "Hello.",
    "Ada Lovelace wrote the first program in London, for an engine that was never built.",
    "The film was a delight from start to finish!",
]
CAUSAL, SMOLLM = "ForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"
BIASES = "norm", "attention", "mlp", "classifier", "decoder"
LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "original_max_position_embeddings": 10}
LLAMA3 |= {"factor": 8.0, "low_freq_factor": 0.3, "high_freq_factor": 1.0}
PAIRS = [(question, TEXTS[1]) for question in ("Who wrote the first program?", "Is it raining?")]


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def download(name):
    hub = pytest.importorskip("huggingface_hub")
    return hub.snapshot_download(name, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])


def encode(name, texts):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        f"{download(name)}/tokenizer.json"
    )
    tokenizer.no_padding()
    encodings = tokenizer.encode_batch(texts)
    return [each.ids for each in encodings], [each.type_ids for each in encodings]


def original(transformers, folder):
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    name = "AutoModel" if Path(folder, "1_Pooling").exists() else name
    return getattr(transformers, name).from_pretrained(folder).double().eval()


def compared(torch, net, model, rows, types):
    """Yield the net's results for a ragged batch, each with the model's for that row alone."""
    takes_types = isinstance(net.inputs, dict)
    predicted = net.predict({"ids": rows, "types": types} if takes_types else rows)
    for ids, kinds, ours in zip(rows, types, predicted, strict=True):
        given = {"token_type_ids": torch.tensor([kinds])} if takes_types else {}
        with torch.no_grad():
            output = model(torch.tensor([ids]), **given)
        theirs = torch.stack(output[:2], -1) if "start_logits" in output else output[0]
        is_softmax = isinstance(net.loss, jn.losses.CrossEntropy)
        yield ours, softmax(theirs[0].numpy()) if is_softmax else theirs[0].numpy()


def random_model(torch, transformers, kind, task, **options):
    settings = tiny.config_of(kind, task) | options
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    model = getattr(transformers, tiny.STEMS[kind] + task)(config)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), 0.3, generator=generator)
    return model


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        *((kind, task, {}) for kind, task in tiny.ALL),
        *(
            (kind, task, {"tie_word_embeddings": False, "hidden_act": "relu"})
            for kind, task in tiny.ALL
            if "LM" in task
        ),
        *(("bert", "Model", {"hidden_act": name}) for name in ACTIVATIONS),
        ("gpt2", "Model", {"reorder_and_upcast_attn": True, "n_inner": 5}),
        ("distilbert", "Model", {"sinusoidal_pos_embds": True}),
        ("llama", CAUSAL, {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", CAUSAL, {"rope_parameters": LLAMA3, "head_dim": 8}),
        (
            "qwen2",
            CAUSAL,
            {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
        ),
        (
            "qwen3",
            CAUSAL,
            {"use_sliding_window": True, "sliding_window": 2, "max_window_layers": 0},
        ),
        ("modernbert", "ForMaskedLM", {f"{n}_bias": n != "decoder" for n in BIASES}),
        ("modernbert", "ForSequenceClassification", {"classifier_pooling": "mean"}),
        ("modernbert", "Model", {"global_rope_theta": 30.0, "local_rope_theta": 5.0}),
        ("modernbert", "Model", {"layer_types": ["sliding_attention"] * 2, "local_attention": 7}),
    ],
)
def test_random_models(torch, transformers, tmp_path, kind, task, options):
    random_model(torch, transformers, kind, task, **options).save_pretrained(tmp_path)
    model = original(transformers, tmp_path)
    for ours, theirs in compared(torch, jn.load(tmp_path), model, ROWS, TYPES):
        assert_close(ours, theirs)


def assert_opens_alike(torch, transformers, net, folder):
    """Change every weight, as training would, and write the net."""
    net.params += np.random.default_rng(0).normal(0, 0.1, net.params.size)
    jn.save(net, folder)
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()) and model.dtype == torch.float32
    for ours, theirs in compared(torch, net, model.double().eval(), ROWS, TYPES):
        assert_close(ours, theirs)
    np.testing.assert_allclose(jn.load(folder).params, net.params, rtol=0, atol=3e-7)


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        *((kind, task, {}) for kind, task in tiny.ALL),
        *(
            (kind, task, {"tie_word_embeddings": kind in tiny.LLAMAS})
            for kind, task in tiny.ALL
            if "LM" in task
        ),
        ("modernbert", "ForMaskedLM", {f"{n}_bias": n != "decoder" for n in BIASES}),
    ],
)
def test_written_folders(torch, transformers, tmp_path, kind, task, options):
    model = random_model(torch, transformers, kind, task, **options).to(torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    for name, how in {"bare": {"head": False}, "new": {"classes": [1, 5]}, "": {}}.items():
        assert_opens_alike(torch, transformers, jn.load(tmp_path, **how), tmp_path / name)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_in_shards(torch, transformers, tmp_path, dtype):
    model = random_model(torch, transformers, "gpt2", "LMHeadModel").to(getattr(torch, dtype))
    model.save_pretrained(tmp_path, max_shard_size="2KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    for ours, theirs in compared(torch, jn.load(tmp_path), model.double().eval(), ROWS, TYPES):
        assert_close(ours, theirs)


@pytest.mark.parametrize("kind", FAMILIES)
def test_defaults(transformers, kind):
    theirs = transformers.AutoConfig.for_model(kind, use_sliding_window=True)
    defaults = FAMILIES[kind].defaults
    shared = {key: getattr(theirs, key) for key in defaults if hasattr(theirs, key)}
    assert shared.items() <= defaults.items() and len(shared) >= len(defaults) - 3


@pytest.mark.parametrize(("kind", "task"), [("bert", "ForMaskedLM"), ("gpt2", "LMHeadModel")])
def test_the_gradient_of_a_tied_table(torch, transformers, tmp_path, kind, task):
    model = random_model(torch, transformers, kind, task)
    model.save_pretrained(tmp_path)
    net, ids, targets = jn.load(tmp_path), ROWS[0], ROWS[0][::-1]
    logits = model.double().eval()(torch.tensor([ids])).logits[0]
    torch.nn.functional.cross_entropy(logits, torch.tensor(targets)).backward()
    net.forward([ids])
    net.backward([targets])
    theirs = model.get_input_embeddings().weight.grad.numpy()
    assert_close(net.layers[0].grads["W"][1:], theirs[1:])  # a padding row never learns


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "mpnet", "modernbert"])
def test_every_weights_gradient(torch, transformers, tmp_path, rng, kind):
    """Their gradients are saved as a model's weights, so that loading puts them beside ours."""
    model = random_model(torch, transformers, kind, "Model", max_position_embeddings=140)
    model.save_pretrained(tmp_path / "weights")
    net, ids = jn.load(tmp_path / "weights"), rng.integers(2, tiny.IDS, (2, 135))
    upstream = rng.normal(size=(*ids.shape, tiny.WIDTH))
    theirs = model.double().eval()(torch.tensor(ids)).last_hidden_state
    theirs.backward(torch.tensor(upstream))
    for weight in model.parameters():
        weight.data = weight.data if weight.grad is None else weight.grad
    model.save_pretrained(tmp_path / "gradients")
    assert_close(net.predict(ids), theirs.detach().numpy())
    net.forward(ids)
    net.backward(grad=upstream)
    for ours, layer in zip(net.layers, jn.load(tmp_path / "gradients").layers, strict=True):
        largest = max((abs(each).max() for each in layer.params.values()), default=1)
        for name, gradient in layer.params.items():
            assert_close(ours.grads[name], gradient, 1e-4, scale=largest)


@pytest.mark.parametrize(
    ("name", "texts", "tokenizer"),
    [
        (MINILM, TEXTS, None),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", TEXTS, None),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", PAIRS, None),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS, MINILM),
        ("distilbert/distilbert-base-cased-distilled-squad", PAIRS, None),
        ("dslim/bert-base-NER", TEXTS, "distilbert/distilbert-base-cased-distilled-squad"),
        ("google-bert/bert-base-uncased", TEXTS, None),
        ("FacebookAI/roberta-base", TEXTS, None),
        ("distilbert/distilgpt2", TEXTS, None),
        ("sentence-transformers/all-mpnet-base-v2", [*TEXTS, TEXTS[1] * 9], None),
        (SMOLLM, TEXTS, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_real_models(torch, transformers, name, texts, tokenizer):
    folder = download(name)
    model, x = original(transformers, folder), encode(tokenizer or name, texts)
    results = list(compared(torch, jn.load(folder), model, *x))
    print(f"\n{name}: {max(np.abs(ours - theirs).max() for ours, theirs in results):.1e}")
    for ours, theirs in results:
        assert_close(ours, theirs, 1e-4, scale=1)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", SMOLLM])
def test_the_greedy_continuation(torch, transformers, name):
    ((prompt,), _), folder = encode(name, TEXTS[1:2]), download(name)
    theirs = original(transformers, folder).generate(
        torch.tensor([prompt]), max_new_tokens=40, do_sample=False
    )
    ours = jn.generate(
        jn.Predictor(folder), prompt, theirs.shape[1] - len(prompt) - 1, temperature=0
    )
    assert len(ours) > 5 and ours.tolist() == theirs[0, len(prompt) : -1].tolist()


def test_minilm_with_a_new_head_trains_and_saves(path):
    encoder, (x, _) = jn.load(download(MINILM)), encode(MINILM, TEXTS)
    layers = [*encoder.layers, jn.SequencePool("mean"), jn.Dense(3)]
    net, y = jn.Net(encoder.inputs, layers, loss="cross_entropy", seed=0), ["c", "a", "b"]
    jn.Trainer(net, jn.AdamW(1e-4)).fit(x, y, epochs=10)
    jn.save(net, path)
    assert net.mean_loss(x, y) < 0.1
    assert np.array_equal(jn.load(path).predict(x), net.predict(x))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_padding_ids_that_are_real_steps(torch, transformers, tmp_path, kind, side):
    task, rows = "ForSequenceClassification", [[1, 4, 1, 1, 9, 1], [1, 6], [5, 1, 7]]
    random_model(torch, transformers, kind, task, pad_token_id=1).save_pretrained(tmp_path)
    model, x = original(transformers, tmp_path), encoded(rows, rows, side, pad=1)
    del x["token_type_ids"]
    ours = jn.load(tmp_path).predict({key: torch.tensor(each) for key, each in x.items()})
    with torch.no_grad():
        assert_close(ours, [softmax(model(torch.tensor([row])).logits[0].numpy()) for row in rows])


def test_a_batch_encoding_for_question_answering(torch, transformers):
    folder = download("distilbert/distilbert-base-cased-distilled-squad")
    questions = ["What is the capital of Peru?", "What fills short rows?"]
    passages = ["The cat sat on the mat.", "BERT fills short rows with [PAD] tokens. " * 3]
    tokenizer, net = transformers.AutoTokenizer.from_pretrained(folder), jn.load(folder)
    x = tokenizer(questions, passages, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = original(transformers, folder)(x.input_ids, x.attention_mask)
    logits, is_real = torch.stack(output[:2], -1).numpy(), x.attention_mask.numpy() > 0
    for given in (x, x.input_ids.numpy()):
        ours = net.predict(given)
        assert_close(ours[is_real], logits[is_real], 1e-4, scale=1)
        assert ours[0, :, 0].argmax() == 9


def test_the_manuals_embeddings_of_long_texts():
    peer, folder = pytest.importorskip("sentence_transformers"), download(MINILM)
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(f"{folder}/tokenizer.json")
    settings = json.loads(Path(folder, "sentence_bert_config.json").read_text())
    tokenizer.enable_truncation(settings["max_seq_length"])
    encoder, texts = jn.load(folder), [TEXTS[1] * n + TEXTS[2] * n for n in (1, 7, 30)]
    embedder = jn.Net(encoder.inputs, [*encoder.layers, jn.SequencePool("mean"), jn.Normalize()])
    theirs = peer.SentenceTransformer(folder, device="cpu").encode(texts)
    assert_close(embedder.predict(tokenizer.encode_batch(texts)), theirs, 1e-5, scale=1)
