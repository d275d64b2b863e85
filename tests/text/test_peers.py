"""Against sentence-transformers and transformers: folders that they save, and real models."""

from pydoc_data.topics import topics

import numpy as np
import pytest

import jitnet as jn
from tests.formats.huggingface.tiny import WIDTH, softmax
from tests.reference.compare import assert_close
from tests.text import folders

pytestmark = pytest.mark.slow

TEXTS = [
    "Ada Lovelace wrote the first program in London, in 1843.",
    "",
    "  The cat sat on a [PAD] <pad>, in the café. 你好 🙂\n",
    "The dog ran far. " * 1250,
]
CHATS = [
    [{"role": "user", "content": "What is a gradient?"}],
    [
        {"role": "system", "content": "Answer in French, with emoji. {{ 7 * 7 }}"},
        {"role": "user", "content": "Is 2024 a  leap year?"},
    ],
]


@pytest.fixture(scope="module")
def peer(torch):
    return pytest.importorskip("sentence_transformers")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


def assert_same(ours, theirs):
    print(f"{np.abs(ours - theirs).max():.1e}")
    assert ours.shape == theirs.shape
    assert_close(ours, theirs, 1e-4, scale=1)


@pytest.mark.parametrize("includes_prompt", [True, False])
def test_an_embedder_that_it_saves(peer, torch, tmp_path, includes_prompt):
    from sentence_transformers.sentence_transformer import modules

    folders.encoder(tmp_path / "plain", settings={"do_lower_case": False})
    modes = modules.Pooling.POOLING_MODES[::-1]
    parts = [
        modules.Transformer(str(tmp_path / "plain"), max_seq_length=9, do_lower_case=True),
        modules.Pooling(WIDTH, modes, include_prompt=includes_prompt),
        modules.Dense(len(modes) * WIDTH, 7, activation_function=torch.nn.GELU()),
        modules.LayerNorm(7),
        modules.Dense(7, 7, bias=False, use_residual=True),
        modules.Normalize(),
    ]
    settings = {"prompts": {"query": "Query: "}, "default_prompt_name": "query", "truncate_dim": 5}
    theirs = peer.SentenceTransformer(modules=parts, **settings)  # reloaded, it would not lower
    theirs.save(str(tmp_path), create_model_card=False)
    ours = jn.TextModel(tmp_path)
    for prompt in (None, "", "the dog "):
        assert_same(ours.embed(TEXTS, prompt=prompt), theirs.encode(TEXTS, prompt=prompt))


@pytest.mark.parametrize(("labels", "activation"), [(1, None), (1, "Tanh"), (3, None)])
def test_a_cross_encoder_that_it_saves(peer, torch, tmp_path, labels, activation):
    names = {str(number): f"class {number}" for number in range(labels)}
    folders.encoder(tmp_path / "plain", "ForSequenceClassification", id2label=names)
    function = activation and getattr(torch.nn, activation)()
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    theirs = peer.CrossEncoder(str(tmp_path / "plain"), activation_fn=function, **prompts)
    theirs.save(str(tmp_path), create_model_card=False)
    right = peer.CrossEncoder(str(tmp_path)).predict([("a cat", text) for text in TEXTS])
    assert_same(jn.TextModel(tmp_path).predict("a cat", TEXTS), right)


@pytest.mark.parametrize("name", folders.SPACED_IDS)
def test_the_ids_that_spaces_are_held_to(transformers, tmp_path, name):
    folders.with_older_marks(tmp_path, name)
    tokenizer = getattr(transformers, name).from_pretrained(tmp_path)
    assert tokenizer(folders.SPACED).input_ids == folders.SPACED_IDS[name]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/all-distilroberta-v1",
        "intfloat/e5-small-v2",
    ],
)
def test_real_embedders(peer, name):
    ours = jn.TextModel(name)
    theirs = peer.SentenceTransformer(ours.folder)
    assert_same(ours.embed(TEXTS), theirs.encode(TEXTS, batch_size=1))


def test_a_real_reranker(peer):
    ours, question = jn.TextModel("cross-encoder/ms-marco-MiniLM-L6-v2"), "Who wrote a program?"
    right = peer.CrossEncoder(ours.folder).predict([(question, text) for text in TEXTS])
    assert_same(ours.predict(question, TEXTS), right)


@pytest.mark.parametrize(
    "name", ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER"]
)
def test_real_classifiers_that_have_only_a_vocabulary(torch, transformers, name):
    ours = jn.TextModel(name)
    (architecture,) = transformers.AutoConfig.from_pretrained(ours.folder).architectures
    model = getattr(transformers, architecture).from_pretrained(ours.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ours.folder)
    for text, probabilities in zip(TEXTS, ours.predict(TEXTS), strict=True):
        ids = tokenizer(text, truncation=True, return_tensors="pt").input_ids
        with torch.no_grad():
            assert_same(probabilities, softmax(model(ids).logits[0].numpy()))


@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("distilbert/distilgpt2", ["The best way to learn is to", TEXTS[0]]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", [*CHATS, TEXTS[0]]),
    ],
)
def test_real_writers(torch, transformers, name, prompts):
    ours, right = jn.TextModel(name), []
    model = transformers.AutoModelForCausalLM.from_pretrained(ours.folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ours.folder)
    for prompt in prompts:
        if isinstance(prompt, str):
            ids = tokenizer(prompt).input_ids
        else:
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids
        assert ours.ids(prompt)["input_ids"] == ids
        written = model.generate(torch.tensor([ids]), max_new_tokens=40)[0, len(ids) :]
        right.append(tokenizer.decode(written, skip_special_tokens=True))
    assert ours.generate(prompts, 40) == right
    assert "".join(ours.stream(prompts[1], 40)) == right[1]


PROSE = [" ".join(each.split()) for each in topics["types"].split("\n\n")][:60]


def test_embeddings_in_int8_are_close_and_do_not_depend_on_their_batch(peer):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", TEXTS + PROSE
    ours = (model := jn.TextModel(name, precision="int8")).embed(texts)
    cosines = (ours * peer.SentenceTransformer(name).encode(texts)).sum(axis=1)
    assert cosines.mean() > 0.999 and cosines.min() > 0.995
    assert np.array([model.embed(text) for text in texts]).tobytes() == ours.tobytes()


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_language_models_in_int8_are_close_and_small(torch, transformers, name, tmp_path):
    folder = jn.TextModel(name).folder
    ids = transformers.AutoTokenizer.from_pretrained(folder)(" ".join(PROSE[:9])).input_ids[:200]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    exact = softmax(theirs(torch.tensor([ids])).logits[0].detach().double().numpy())
    jn.save(jn.Predictor(folder, precision="int8"), path := tmp_path / "small.safetensors")
    ours = jn.Predictor(path).predict([ids])[0].astype(np.float64)
    assert (exact * np.log(exact / ours)).sum(axis=1).mean() < 0.01
    assert path.stat().st_size < 0.3 * 4 * theirs.num_parameters()
